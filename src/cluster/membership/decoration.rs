//! Labels and taints, and what kubeadm puts on a Node. An annotation lists the ones that kbs set, so that it removes no others.

use crate::facts::KUBELET_FLAGS;
use crate::graph::converge::text_diff;
use crate::graph::{Context, Step, Work};
use crate::host::kubeadm;
use crate::inventory::Taint;
use crate::kube::{CONTROL_PLANE, Node, control_plane_taint};
use crate::model::{Machine, World};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

const OUR_LABELS: &str = "kbs/labels";
const OUR_TAINTS: &str = "kbs/taints";
/// kubeadm puts it on each master, and MetalLB announces no address from a node that has it.
pub const NO_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const CRI_SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

#[derive(Clone, Debug, Default)]
pub struct Decoration {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    /// Whether a master carries the control plane's taint. `None` leaves it as it is.
    reserved: Option<bool>,
    /// For a master: whether it gets that taint when its Node has lost the role.
    reserved_at_first: Option<bool>,
    /// For a Node that has lost kubeadm's annotation.
    socket: Option<String>,
    /// An adopted node that already matches is not even annotated.
    own: bool,
}

fn identity(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

/// Before 1.34, `kubeadm upgrade` fails on a Node that does not name its runtime's socket.
fn socket(world: &World, machine: &Machine) -> Option<String> {
    let version = machine.node.and_then(|node| node.version).unwrap_or(world.spec.version);
    let is_local = world.spec.config["featureGates"]["NodeLocalCRISocket"].as_bool().unwrap_or(version.minor >= 34);
    let mut flags = machine.facts.text(KUBELET_FLAGS).unwrap_or("").split([' ', '"', '\n']);
    let given = flags.find_map(|flag| flag.strip_prefix("--container-runtime-endpoint="));
    let is_known = machine.uses_containerd() || machine.remembered.socket.is_some();
    given.or(is_known.then(|| machine.socket())).filter(|_| !is_local).map(Into::into)
}

/// What `patch` changes on `node`, line by line.
fn diff(node: &Node, patch: &Value) -> String {
    let (mut old, mut new) = (String::new(), String::new());
    for (kind, present) in [("label", &node.labels), ("annotation", &node.annotations)] {
        for (key, value) in patch["metadata"][format!("{kind}s")].as_object().into_iter().flatten() {
            let line = |value: &str| format!("{kind} {key}={value}\n");
            let (before, after) = (present.get(key).map(String::as_str), value.as_str());
            old.extend(before.filter(|_| before != after).map(line));
            new.extend(after.filter(|_| before != after).map(line));
        }
    }
    if let Ok(taints) = serde_json::from_value::<Vec<Taint>>(patch["spec"]["taints"].clone()) {
        let line = |Taint { key, value, effect }: &Taint| {
            format!("taint {key}{}{value}:{effect}\n", if value.is_empty() { "" } else { "=" })
        };
        old.extend(node.taints.iter().filter(|taint| !taints.contains(taint)).map(line));
        new.extend(taints.iter().filter(|taint| !node.taints.contains(taint)).map(line));
    }
    text_diff("Node", &old, &new)
}

pub fn step(world: &World, machine: &Machine) -> Option<Step> {
    let wanted = Decoration::of(world, machine);
    // A join does kubeadm's part. A kubelet that registers by itself makes a blank Node.
    let blank = Node::default();
    let node = machine.node.unwrap_or(&blank);
    let diff = match machine.is_member() {
        true => Some(diff(node, &wanted.patch(node)?)),
        false if !wanted.labels.is_empty() || !wanted.taints.is_empty() || wanted.reserved_at_first == Some(false) => {
            None
        }
        false => return None,
    };
    let work = Decorate { node: machine.name.clone(), wanted };
    Some(Step::new(machine.index, "labels", "set labels and taints", work).showing(diff))
}

impl Decoration {
    pub fn of(world: &World, machine: &Machine) -> Self {
        let by_default = (machine.is_own()
            && kubeadm::is_schedulable(world, machine)
            && world.nodes().all(|node| node.labels.contains_key(CONTROL_PLANE)))
        .then_some(true);
        let schedulable = machine.settings.schedulable.or(by_default).filter(|_| machine.is_master());
        Self {
            labels: machine.settings.labels.clone(),
            taints: machine.settings.taints.clone(),
            reserved: schedulable.map(|yes| !yes),
            reserved_at_first: machine.is_master().then(|| !kubeadm::is_schedulable(world, machine)),
            socket: socket(world, machine),
            own: machine.is_own(),
        }
    }

    /// The change to a master's [`NO_BALANCERS`], which follows the control plane's taint. A value of the user's stays,
    /// and so does its absence from a master that was tainted already.
    fn balancer_label(&self, node: &Node, taints: &[Taint], has_lost_role: bool) -> Option<Value> {
        self.reserved_at_first.filter(|_| !self.labels.contains_key(NO_BALANCERS))?;
        let [was_reserved, is_reserved] = [&node.taints, taints].map(|all| all.contains(&control_plane_taint()));
        match node.labels.get(NO_BALANCERS).map(String::as_str) {
            None if is_reserved && (!was_reserved || has_lost_role) => Some("".into()),
            Some("") if !is_reserved && (self.own || was_reserved) => Some(Value::Null),
            _ => None,
        }
    }

    /// The merge patch that makes `node` match. It fails if the node has changed since it was read.
    pub fn patch(&self, node: &Node) -> Option<Value> {
        let listed = |key| node.annotations.get(key).map_or("", String::as_str);
        let dropped = listed(OUR_LABELS)
            .split(',')
            .filter(|key| node.labels.contains_key(*key) && !self.labels.contains_key(*key));
        let mut labels: Map<String, Value> = dropped.map(|key| (key.into(), Value::Null)).collect();
        let differing = self.labels.iter().filter(|(key, value)| node.labels.get(*key) != Some(value));
        labels.extend(differing.map(|(key, value)| (key.clone(), value.as_str().into())));
        let has_lost_role = self.reserved_at_first.is_some() && !node.labels.contains_key(CONTROL_PLANE);
        if has_lost_role {
            labels.entry(CONTROL_PLANE).or_insert("".into());
        }
        let reserved = if has_lost_role { self.reserved_at_first } else { self.reserved };

        let mut wanted = self.taints.clone();
        wanted.extend((reserved == Some(true) && !wanted.contains(&control_plane_taint())).then(control_plane_taint));
        let replaced = |taint: &Taint| {
            let is_ours = listed(OUR_TAINTS).split(',').any(|ours| ours == identity(taint))
                || reserved.is_some() && *taint == control_plane_taint();
            !wanted.contains(taint) && (is_ours || wanted.iter().any(|other| identity(other) == identity(taint)))
        };
        let mut taints: Vec<_> = node.taints.iter().filter(|taint| !replaced(taint)).cloned().collect();
        taints.extend(wanted.iter().filter(|taint| !node.taints.contains(taint)).cloned());
        labels.extend(self.balancer_label(node, &taints, has_lost_role).map(|value| (NO_BALANCERS.into(), value)));

        let lists = [
            (OUR_LABELS, crate::base::joined(self.labels.keys(), ",")),
            (OUR_TAINTS, crate::base::joined(self.taints.iter().map(identity), ",")),
        ];
        let is_unlisted = self.own && lists.iter().any(|(key, list)| listed(key) != list);
        let socket = self.socket.as_ref().filter(|_| !node.annotations.contains_key(CRI_SOCKET));
        if labels.is_empty() && taints == node.taints && !is_unlisted && socket.is_none() {
            return None;
        }
        let mut annotations: Map<String, Value> =
            lists.into_iter().map(|(key, list)| (key.into(), json!((!list.is_empty()).then_some(list)))).collect();
        annotations.extend(socket.map(|socket| (CRI_SOCKET.into(), json!(socket))));
        let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        if taints != node.taints {
            patch["metadata"]["resourceVersion"] = node.resource_version.as_str().into();
            patch["spec"] = json!({"taints": taints});
        }
        Some(patch)
    }
}

pub struct Decorate {
    pub node: String,
    pub wanted: Decoration,
}

impl Work for Decorate {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Self { node: name, wanted } = self;
        cx.until(cx.nodes(), |nodes| nodes.get(name).map(drop).ok_or(format!("{name} has not registered"))).await?;
        let attempt = async || match wanted.patch(&cx.kube().get::<Node>(&format!("/api/v1/nodes/{name}")).await?) {
            Some(patch) => cx.kube().patch(&["node", name], &patch).await,
            None => Ok(()),
        };
        cx.retry_briefly(attempt).await
    }
}

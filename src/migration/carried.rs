//! A Node's name and pod ranges cannot be edited, so it is created again. A note carries what it had meanwhile.

use super::course::{read_note, write_note};
use super::remake::{self, Remake};
use crate::base::{items, sha256};
use crate::cluster::membership::decoration::NO_BALANCERS;
use crate::graph::{Context, Disturbs, Step, Work};
use crate::host::storage::Owners;
use crate::kube::batch::Call;
use crate::kube::{CONTROL_PLANE, Node};
use crate::model::notes::VOLUME_OWNERS;
use crate::model::{Machine, World};
use anyhow::{Context as _, Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// What pod networks and Kubernetes write on a Node, and would be wrong on the next.
const OF_THE_MOMENT: [&str; 6] =
    ["flannel.alpha.", "projectcalico.org/", "io.cilium.", "network.cilium.io/", "node.cilium.io/", "csi.volume."];
/// A kubelet that finds no resources on its Node refuses every pod, the control plane's too.
const KEPT_STATUS: [&str; 3] = ["capacity", "allocatable", "nodeInfo"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Carried {
    /// The Node as it was.
    pub node: Value,
    /// Its name, and then each that a run has tried to give it.
    pub names: Vec<String>,
    /// The name that its local volumes are called after.
    pub owner: String,
    /// Whether its host leaves and joins again.
    pub rejoins: bool,
    pub was_master: bool,
}

pub fn key(machine: &Machine) -> String {
    format!("migrating-node-{}", &sha256(format!("{} {:?}", machine.host.host, machine.host.port))[..16])
}

impl Carried {
    pub fn of(world: &World, machine: &Machine) -> Option<Self> {
        serde_json::from_str(world.cluster?.noted(&key(machine))?).ok()
    }

    pub fn pod_ranges(&self) -> Vec<IpNet> {
        items(&self.node["spec"]["podCIDRs"]).filter_map(|range| range.as_str()?.parse().ok()).collect()
    }

    /// What the new Node `name` takes over. The kubelet and kubeadm add the rest.
    pub fn successor(&self, name: &str, blocks: &[IpNet]) -> Value {
        let is_kept = |key: &str| {
            let is_of_role = self.rejoins && [CONTROL_PLANE, NO_BALANCERS].contains(&key);
            !is_of_role && !OF_THE_MOMENT.iter().any(|start| key.starts_with(start))
        };
        let kept = |field: &str| -> Value {
            let all = self.node["metadata"][field].as_object().into_iter().flatten();
            all.filter(|(key, _)| is_kept(key)).map(|(key, value)| (key, value.clone())).collect()
        };
        let is_set_by_hand = |key: &str| is_kept(key) && !key.starts_with("node.kubernetes.io/");
        let (old, mut labels) = (&self.node["spec"], kept("labels"));
        let taints = items(&old["taints"]).filter(|taint| taint["key"].as_str().is_some_and(is_set_by_hand));
        labels[HOSTNAME] = name.into();
        let mut spec = json!({"taints": Vec::from_iter(taints), "unschedulable": old["unschedulable"]});
        if !old["providerID"].is_null() {
            spec["providerID"] = old["providerID"].clone();
        }
        if let Some(first) = blocks.first() {
            (spec["podCIDR"], spec["podCIDRs"]) = (json!(first), json!(blocks));
        }
        json!({"metadata": {"name": name, "labels": labels, "annotations": kept("annotations")}, "spec": spec, "status": self.node["status"]})
    }
}

/// With no `nodename`, the one that it had when its turn began.
pub fn wanted_name(world: &World, machine: &Machine) -> String {
    let first = || Carried::of(world, machine)?.names.into_iter().next();
    machine.host.nodename.clone().or_else(first).unwrap_or(machine.name.clone())
}

/// The steps that take a Node through its turn, in their order.
#[derive(Clone)]
pub struct Passage {
    pub host: usize,
    pub key: String,
    pub from: String,
    pub to: String,
}

impl Passage {
    pub fn new(world: &World, machine: &Machine) -> Self {
        Self { host: machine.index, key: key(machine), from: machine.name.clone(), to: wanted_name(world, machine) }
    }

    pub fn keep(&self, rejoins: bool) -> Step {
        let summary = "note its Node's labels, annotations and taints";
        Step::new(self.host, "carry", summary, Keep(self.clone(), rejoins)).unchanging()
    }

    pub fn move_volumes(&self) -> Step {
        let summary = format!("tie its local volumes to the name {}", self.to);
        Step::new(self.host, "volumes", summary, MoveVolumes(self.clone())).disturbing(Disturbs::Stored)
    }

    /// A Node that has the name and the `blocks` already, and is not the old one, stays.
    pub fn unregister(&self, blocks: &[IpNet]) -> Step {
        let work = Unregister(self.clone(), blocks.into());
        Step::new(self.host, "delete-node", "delete its old Node", work).disturbing(Disturbs::Stored)
    }

    /// With no `blocks`, the Node has or gets its own.
    pub fn register(&self, blocks: &[IpNet]) -> Step {
        let with =
            if blocks.is_empty() { String::new() } else { format!(", and {}", crate::base::joined(blocks, " and ")) };
        let summary = format!("give the Node {} what the old one had{with}", self.to);
        Step::new(self.host, "register", summary, Register(self.clone(), blocks.into()))
    }

    pub fn forget(&self) -> Step {
        Step::new(self.host, "carry", "note that its turn is over", Forget(self.key.clone())).unchanging()
    }

    async fn carried(&self, cx: &Context<'_>) -> Result<Carried> {
        read_note(cx, &self.key).await?.with_context(|| format!("the note {} is gone", self.key))
    }
}

fn path(node: &str) -> String {
    format!("/api/v1/nodes/{node}")
}

async fn owners(cx: &Context<'_>) -> Result<Owners> {
    Ok(read_note(cx, VOLUME_OWNERS).await?.unwrap_or_default())
}

pub struct Keep(pub Passage, pub bool);

impl Work for Keep {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Self(Passage { key, from, to, .. }, rejoins) = self;
        let mut carried = match read_note(cx, key).await? {
            Some(carried) => carried,
            None => {
                let mut node: Value = cx.retry(async || cx.kube().get(&path(from)).await).await?;
                node["metadata"]["managedFields"] = Value::Null;
                node["status"] = KEPT_STATUS.into_iter().map(|key| (key, node["status"][key].take())).collect();
                let (owner, was_master) = (owners(cx).await?.of(from).into(), cx.facts()?.is_control_plane());
                Carried { node, names: vec![from.clone()], owner, rejoins: *rejoins, was_master }
            }
        };
        carried.rejoins |= rejoins;
        carried.was_master |= cx.facts()?.is_control_plane();
        carried.names.extend((!carried.names.contains(to)).then(|| to.clone()));
        write_note(cx, key, Some(carried)).await
    }
}

pub struct Unregister(pub Passage, Vec<IpNet>);

impl Work for Unregister {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (Self(passage, blocks), carried) = (self, self.0.carried(cx).await?);
        let looks: Vec<_> = carried.names.iter().map(|name| Call::get(path(name))).collect();
        let is_gone = async || {
            let is_wrong = |found: &Value| {
                let ranges = &found["spec"]["podCIDRs"];
                found["metadata"]["uid"] == carried.node["metadata"]["uid"]
                    || found["metadata"]["name"] != passage.to
                    || !blocks.is_empty() && !ranges.is_null() && *ranges != json!(blocks)
            };
            let wrong = cx.kube().all(&looks).await?.into_iter().flatten().filter(is_wrong);
            let names: Vec<_> = wrong.filter_map(|found| found["metadata"]["name"].as_str().map(path)).collect();
            cx.kube().all(&names.iter().map(|path| Call::delete(path, &json!({}))).collect::<Vec<_>>()).await?;
            ensure!(names.is_empty(), "{} is still there. Look at its finalizers", names.join(", "));
            Ok(())
        };
        cx.retry(is_gone).await
    }
}

pub struct Register(pub Passage, pub Vec<IpNet>);

impl Work for Register {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Self(passage, blocks) = self;
        let wanted = passage.carried(cx).await?.successor(&passage.to, blocks);
        let attempt = async || {
            let Some(found) = cx.kube().all(&[Call::get(path(&passage.to))]).await?.pop().flatten() else {
                return cx.kube().all(&[Call::create("/api/v1/nodes", &wanted)]).await.map(drop);
            };
            // A join or a reboot has registered it, and a list is replaced whole.
            let (mut patch, own) = (wanted.clone(), || items(&found["spec"]["taints"]));
            let is_new =
                |taint: &&Value| own().all(|one| (&one["key"], &one["effect"]) != (&taint["key"], &taint["effect"]));
            patch["spec"]["taints"] = own().chain(items(&wanted["spec"]["taints"]).filter(is_new)).cloned().collect();
            patch["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"].clone();
            cx.kube().all(&[Call::merge(&path(&passage.to), &patch)]).await.map(drop)
        };
        cx.retry(attempt).await
    }
}

/// `None` for a volume that is tied to none of the `names`, or only to `to`.
pub fn retied(volume: &Value, names: &[String], to: &str) -> Option<Value> {
    let mut new = volume.clone();
    for term in new.pointer_mut("/spec/nodeAffinity/required/nodeSelectorTerms")?.as_array_mut()? {
        let rules = term.as_object_mut()?.values_mut().filter_map(Value::as_array_mut).flatten();
        let by_name = rules.filter(|rule| rule["key"] == HOSTNAME || rule["key"] == "metadata.name");
        let values = by_name.filter_map(|rule| rule.get_mut("values")?.as_array_mut()).flatten();
        values.filter(|value| names.iter().any(|name| **value == *name)).for_each(|value| *value = to.into());
    }
    (new != *volume).then_some(new)
}

struct MoveVolumes(Passage);

impl Work for MoveVolumes {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (to, carried) = (&self.0.to, self.0.carried(cx).await?);
        remake::resume(cx).await?;
        let volumes: Vec<Value> = cx.retry(async || cx.kube().list("/api/v1/persistentvolumes").await).await?;
        // Each keeps its name and its claim's UID, so the claim binds to it again.
        for volume in volumes.iter().filter_map(|volume| retied(volume, &carried.names, to)) {
            remake::remake(cx, &[Remake::new("api/v1", "persistentvolumes", volume)], &[]).await?;
        }
        let mut owners = owners(cx).await?;
        owners.give(&carried.owner, to);
        write_note(cx, VOLUME_OWNERS, Some(owners)).await
    }
}

pub struct Forget(pub String);

impl Work for Forget {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        write_note(cx, &self.0, None::<()>).await
    }
}

/// Its Node, or where a run was cut off between two, what is known of that.
pub fn node_of(world: &World, machine: &Machine) -> Node {
    let mut node = machine.node.cloned().unwrap_or_default();
    if node.pod_ranges.is_empty() {
        node.pod_ranges = Carried::of(world, machine).map(|carried| carried.pod_ranges()).unwrap_or_default();
    }
    Node { name: machine.name.clone(), addresses: machine.addresses.clone(), ..node }
}

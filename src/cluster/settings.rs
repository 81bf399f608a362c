//! Rolls changed settings out to members, one at a time, and then makes kubeadm's ConfigMaps agree.

mod additions;
pub mod keys;

use super::control_plane::{self, Renderings};
use super::etcd_space;
use super::notes::Patch;
use super::roll::{Roll, in_safe_order};
use super::serving;
use crate::base::merge::{equivalent, merged};
use crate::base::{Problem, sha256, yaml};
use crate::facts::ClusterFacts;
use crate::graph::converge::config_diff;
use crate::graph::{Disturbs, Plan, Step, StepId};
use crate::host::{kubeadm, kubelet};
use crate::kube::documents::document;
use crate::model::spec::{api_flag, settings_hash, zeros};
use crate::model::{Finding, Machine, World};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// What was changed by hand on `members` and in kube-proxy, and is kept.
pub fn hand_edits<'w>(
    world: &World,
    members: impl Iterator<Item = &'w Machine<'w>>,
    renderings: &Renderings,
) -> Vec<Finding> {
    let Some(cluster) = world.cluster else { return Vec::new() };
    let of = |machine: &Machine| {
        let manifests =
            renderings.get(&machine.index).map(|rendering| control_plane::hand_edits(world, machine, rendering));
        let all = manifests.into_iter().flatten().chain(kubelet::hand_edits(world, machine));
        all.map(|finding| finding.on(&machine.host.host)).collect::<Vec<_>>()
    };
    let variables = cluster.daemon_sets.iter().filter(|set| set.is_proxy()).flat_map(|set| &set.variables);
    let proxies: Vec<_> =
        variables.filter(|name| name.to_lowercase().ends_with("_proxy")).map(String::as_str).collect();
    let proxied = (!proxies.is_empty()).then(|| {
        let message =
            format!("kube-proxy's pods hold a proxy that the inventory does not declare: {}", proxies.join(", "));
        let fix =
            format!("to remove it, run `kubectl -n kube-system set env daemonset/kube-proxy {}-`", proxies.join("- "));
        Finding::warning("HandEdit", message, fix)
    });
    members.flat_map(of).chain(proxied).collect()
}

/// Makes kubeadm's ConfigMaps say what the inventory does, so that a later join or upgrade agrees.
pub fn upload(world: &World, cluster: &ClusterFacts) -> Option<Step> {
    let spec = &world.spec;
    let stored = |config: &Value| document("ClusterConfiguration", config.clone(), cluster.version);
    let maps = [
        ("kubeadm-config", "ClusterConfiguration", stored(&cluster.config), stored(&spec.config)),
        ("kubelet-config", "kubelet", cluster.kubelet_config.clone(), spec.kubelet.clone()),
        ("kube-proxy", "config.conf", cluster.proxy_config.clone(), spec.proxy.clone()),
    ];
    let (mut patches, mut names, mut diffs) = (Vec::new(), Vec::new(), String::new());
    for (name, key, old, new) in maps.iter().filter(|(_, _, old, new)| !equivalent(old, new, zeros(world, cluster))) {
        patches.push((target("configmap", name), json!({"data": {*key: yaml(new)}})));
        diffs.extend(config_diff(name, old, new));
        names.push(*name);
        if *name == "kube-proxy" {
            let rolled =
                json!({"spec": {"template": {"metadata": {"annotations": {"kbs/settings": sha256(new.to_string())}}}}});
            patches.push((target("daemonset", name), rolled));
        }
    }
    let (restart, disturbs) = match names.contains(&"kube-proxy") {
        true => ("; restart kube-proxy, a node at a time", Disturbs::Service),
        false => ("", Disturbs::Nothing),
    };
    let mut notes = vec![("settings".into(), settings_hash(world.inventory))];
    if let Some(mtu) = spec
        .mtu
        .map(|mtu| mtu.to_string())
        .filter(|mtu| cluster.settings.contains_key("cni") && cluster.settings.get("mtu") != Some(mtu))
        .filter(|_| super::network::unapplied(world).is_none())
    {
        notes.push(("mtu".into(), mtu));
        names.push("kbs");
    }
    let summary = format!("update the ConfigMaps {}{restart}", names.join(", "));
    (!names.is_empty())
        .then(|| Step::new(None, "settings", summary, Patch { patches, notes }).showing(diffs).disturbing(disturbs))
}

/// Sets or removes one of the API server's flags in kubeadm's ConfigMap, and nothing else.
pub fn store_api_flag(cluster: &ClusterFacts, name: &str, value: Option<&str>) -> Option<Step> {
    let overlay = json!({"apiServer": {"extraArgs": [{"name": name, "value": value}]}});
    let config = merged(cluster.config.clone(), overlay.as_object()?);
    let text = yaml(&document("ClusterConfiguration", config, cluster.version));
    let patch = (target("configmap", "kubeadm-config"), json!({"data": {"ClusterConfiguration": text}}));
    let summary =
        format!("{} --{name} in the ConfigMap kubeadm-config", if value.is_some() { "set" } else { "remove" });
    (api_flag(&cluster.config, name) != value)
        .then(|| Step::new(None, "settings", summary, Patch { patches: vec![patch], notes: Vec::new() }))
}

fn target(kind: &str, name: &str) -> Vec<String> {
    ["-n", "kube-system", kind, name].map(String::from).to_vec()
}

/// Each master's change.
fn control_planes(
    world: &World,
    cluster: &ClusterFacts,
    members: &[(&Machine, Option<StepId>)],
    renderings: &Renderings,
) -> Result<Vec<Step>, Problem> {
    let mut changes = Vec::new();
    for (machine, mended) in members.iter().filter(|(machine, _)| machine.is_master()) {
        let rendering = match renderings.get(&machine.index) {
            Some(Err(why)) if control_plane::is_behind(world, machine, zeros(world, cluster)) => {
                let message = format!("the changed settings are not applied, since kubeadm refuses them: {why}");
                return Err(Problem::failed("plan", message).coded("KubeadmSettings").on(&machine.host.host));
            }
            found => found.and_then(|rendering| rendering.as_ref().ok()),
        };
        changes.extend(control_plane::change(world, machine, rendering, &|_| true).map(|step| step.needs(*mended)));
    }
    in_safe_order(world, changes, &[])
        .map_err(|why| Problem { message: format!("the changed settings are not applied: {why}"), ..why })
}

/// Returns the step that gives each kubelet new settings, by host.
fn kubelets(
    plan: &mut Plan,
    world: &World,
    cluster: &ClusterFacts,
    members: &[(&Machine, Option<StepId>)],
    roll: &mut Roll,
) -> BTreeMap<usize, StepId> {
    let mut reconfigured = BTreeMap::new();
    for (machine, mended) in members {
        let Some(step) = kubelet::config(world, cluster, machine) else { continue };
        reconfigured.insert(machine.index, roll.add(plan, world, step.needs(*mended)));
        // Until then it serves no logs.
        roll.then(plan, [serving::step(world, &[(*machine, None)], &reconfigured).filter(|_| serving::is_new(world))]);
    }
    reconfigured
}

/// `members` come with the steps that fix them, which go first. `whole` says that they are all the cluster has.
/// Returns the step that gives each kubelet new settings, by host.
pub fn roll_out(
    plan: &mut Plan,
    world: &World,
    cluster: &ClusterFacts,
    members: &[(&Machine, Option<StepId>)],
    renderings: &Renderings,
    whole: bool,
    roll: &mut Roll,
) -> BTreeMap<usize, StepId> {
    let mut reconfigured = BTreeMap::new();
    let changes = match control_planes(world, cluster, members, renderings) {
        Ok(changes) => changes,
        Err(problem) => {
            plan.problems.push(problem);
            return reconfigured;
        }
    };
    let restarts_etcd = changes.iter().any(|change| change.disturbs == Disturbs::Etcd);
    // An API server that checks the kubelets' certificates reaches only those that have one already.
    let kubelets_first = serving::is_new(world);
    if kubelets_first {
        reconfigured = kubelets(plan, world, cluster, members, roll);
    }
    for (machine, mended) in members {
        roll.then(plan, [additions::etcd_certificates(world, machine).map(|step| step.needs(*mended))]);
    }
    for change in changes {
        roll.add(plan, world, change);
    }
    // The new settings may be a higher quota, and the ConfigMaps cannot be written while the alarm stands.
    if let Some(step) = etcd_space::disarm(world).filter(|_| restarts_etcd && whole) {
        roll.add(plan, world, step);
    }
    if !kubelets_first {
        reconfigured = kubelets(plan, world, cluster, members, roll);
    }
    if let Some(step) = additions::dns_image(world, cluster).filter(|_| whole) {
        roll.add(plan, world, step);
    }
    match upload(world, cluster) {
        Some(step) if whole => _ = roll.add(plan, world, step),
        Some(_) => plan.warn(
            "PartlyApplied",
            None,
            "kubeadm's ConfigMaps keep their old settings until `kbs up` has reached every master",
        ),
        None => {}
    }
    // kubeadm patches the configuration that it reads from the cluster, so this comes after the upload.
    for (machine, _) in members.iter().filter(|(machine, _)| kubeadm::patches_differ(world, machine, true)) {
        let script = kubelet::configuring(world, machine, "", "");
        let summary = "apply the kubelet's patches; restart the kubelet";
        roll.add(
            plan,
            world,
            Step::script(machine.index, "kubelet-patches", summary, script).disturbing(Disturbs::Service),
        );
    }
    reconfigured
}

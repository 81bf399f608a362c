//! Why an upgrade may not begin.

use super::{Request, Way, is_midway};
use crate::artifacts::newest_known;
use crate::base::{Exit, Problem, Version, joined};
use crate::cluster::control_plane::{self, Renderings};
use crate::cluster::settings::keys::unchangeable;
use crate::facts::{ClusterFacts, KUBELET_CONFIG};
use crate::graph::Plan;
use crate::host::{install, kubelet, upkeep};
use crate::inventory::{Endpoint, InstallMethod, Role};
use crate::kube::Component;
use crate::kube::static_pod::Setting;
use crate::model::{Machine, World, layout};

/// Why the cluster cannot go to `target` in one step.
pub fn skew_obstacle(
    oldest_master: Version,
    newest: Version,
    oldest_kubelet: Version,
    target: Version,
) -> Option<String> {
    if target < newest {
        return Some(format!(
            "the cluster runs {newest}, and cannot go down to {target}. `kbs upgrade --rollback` goes back to the release before the last upgrade"
        ));
    }
    if target.minor > oldest_master.minor + 1 {
        let step = |minor| newest_known(minor).map_or(format!("1.{minor}"), |version| version.to_string());
        let path = joined((oldest_master.minor + 1..target.minor).map(step), ", then ");
        return Some(format!(
            "an upgrade moves one minor at a time. From {oldest_master}, go to {path}, then {target}; or pass --through-minors"
        ));
    }
    (target.minor > oldest_kubelet.minor + 3)
        .then(|| format!("a kubelet at {oldest_kubelet} would be too old for {target}. Upgrade to {newest} first"))
}

pub(super) fn refusals(world: &World, cluster: &ClusterFacts, request: &Request, way: Way) -> Vec<Problem> {
    let target = world.spec.version;
    let servers = || world.machines.iter().filter_map(|machine| machine.facts.api_version()).chain([cluster.version]);
    let kubelets = || world.nodes().filter_map(|node| node.version);
    let (oldest, newest) = (servers().min().unwrap_or(target), servers().chain(kubelets()).max().unwrap_or(target));
    let skew = skew_obstacle(oldest, newest, kubelets().min().unwrap_or(target), target);
    let mut problems = Vec::from_iter(skew.filter(|_| !way.is_back).map(|why| Problem::refused("VersionSkew", why)));
    let is_involved = |index: usize| request.scope.covers(index) || world.inventory.hosts[index].role == Role::Master;
    problems.extend(world.absent.iter().filter(|(index, ..)| is_involved(*index)).map(|(_, why, _)| (*why).clone()));
    problems.extend(unchangeable(world, cluster, &is_involved));
    for machine in world.machines.iter().filter(|machine| is_involved(machine.index)) {
        let obstacles = upkeep::obstacles(world, machine).into_iter();
        problems.extend(obstacles.map(|finding| finding.on(&machine.host.host).problem(Exit::Refused)));
        let preinstalled = machine.settings.install.method == InstallMethod::Preinstalled
            && !install::kubernetes_artifacts(machine, target, false).is_empty();
        let takes_the_kubelet_along = matches!(machine.settings.install.method, InstallMethod::Script(_))
            && !request.scope.covers(machine.index)
            && machine.facts.api_version() != Some(target);
        problems.extend(match machine.node {
            _ if takes_the_kubelet_along => Some(machine.refusal("InstallMethod", "its `install.script` replaces the kubelet too. Add `masters` to --limit")),
            _ if !machine.is_member() => machine.foreign_refusal().or_else(|| Some(machine.refusal("NotANode", "is not a healthy member. Run `kbs up` at the running version first, or take it out of the inventory"))),
            _ if preinstalled => Some(machine.refusal("InstallMethod", format!("`install.auto` is false, so put kubeadm, kubelet and kubectl {target} on it first"))),
            Some(node) if node.ready || is_midway(machine) || way.is_back => None,
            _ => Some(machine.refusal("NodeReady", "is not Ready. Fix it first; `kbs doctor` looks for the cause")),
        });
    }
    // Beside restored settings, all that has changed since the backup would pass for an edit.
    let is_restored = way.is_back && way.noted.is_some_and(|last| last.crosses_minors());
    let chosen = world.members().filter(|machine| request.scope.covers(machine.index) && !is_restored);
    for machine in chosen.filter(|machine| machine.node.is_some_and(|node| node.version != Some(target))) {
        let edits = kubelet::edits(world, machine);
        if !edits.is_empty() && !is_midway(machine) {
            let advice = "Add them under kubeadm.kubelet or kubeadm.patches in the inventory";
            problems.push(would_drop(machine, KUBELET_CONFIG, &edits.join(", "), advice));
        }
    }
    for node in world.unlisted().into_iter().filter(|node| node.role() == Role::Master) {
        let message = format!("the master {} is not in the inventory. List it or drain it", node.name);
        problems.push(Problem::refused("Unlisted", message));
    }
    for member in cluster.etcd_on_nodes().iter().filter(|member| !member.healthy) {
        let message = format!("the etcd member {} is not healthy. `kbs status` says how to mend it", member.label());
        problems.push(Problem::refused("EtcdMember", message));
    }
    problems
}

fn would_drop(machine: &Machine, path: &str, edits: &str, advice: &str) -> Problem {
    let message = format!("{path} has settings that were made by hand, which kubeadm would drop: {edits}\n{advice}");
    machine.refusal("HandEdit", message)
}

/// kubeadm writes kube-proxy's kubeconfig afresh, with the cluster's endpoint, or with none a master's address.
pub fn refuse_repointing(world: &World, cluster: &ClusterFacts) -> Option<Problem> {
    let server = cluster.proxy_server.as_ref().filter(|_| world.spec.config["proxy"]["disabled"] != true)?;
    let own = world.members().filter_map(|machine| machine.facts.api_endpoint());
    let written: Vec<_> = world.spec.endpoint.clone().map_or_else(|| own.collect(), |endpoint| vec![endpoint]);
    // An endpoint with no port gets the API server's.
    let has_no_port = cluster.config["controlPlaneEndpoint"].as_str().is_some_and(|text| text == server.host);
    let is_same = |one: &Endpoint| one == server || has_no_port && server.port == world.api_port();
    let new = written.first().filter(|_| !written.iter().any(is_same))?;
    let message = format!(
        "kube-proxy calls the API at {server}, and kubeadm's upgrade would point it at {new}. If that is wanted, set \
         `server: https://{new}` with `kubectl -n kube-system edit configmap kube-proxy`. If not, upgrade with the tool that set it{}",
        layout::advice(world)
    );
    Some(Problem::refused("Endpoint", message))
}

/// Whether a part of a manifest that differs from kubeadm's can only have been set by hand.
fn is_by_hand(component: Component, field: &str, same_release: bool) -> bool {
    // An upgrade may have passed etcd over, and left it what an older kubeadm wrote.
    let may_be_old = component == Component::Etcd && (field == "ports" || field.contains(".httpGet."));
    // Another release of kubeadm writes other defaults, but the same resources. The last follows `timeouts` at a join.
    field.starts_with("resources") || same_release && !may_be_old && field != "startupProbe.failureThreshold"
}

/// kubeadm writes a master's manifests afresh. One that is midway has passed this check, and may hold both versions.
pub fn refuse_hand_edits(plan: &mut Plan, world: &World, machine: &Machine, renderings: &Renderings) -> Vec<Problem> {
    let comparisons = match renderings.get(&machine.index).filter(|_| !is_midway(machine)) {
        Some(Ok(rendering)) => control_plane::compare(world, machine, Some(rendering)),
        Some(Err(why)) => {
            let message = format!("kubeadm refuses the settings: {why}");
            return vec![Problem::failed("plan", message).coded("KubeadmSettings").on(&machine.host.host)];
        }
        None => Vec::new(),
    };
    let mut problems = Vec::new();
    for comparison in comparisons.iter().filter(|comparison| !comparison.merged.kept.is_empty()) {
        let (added, path, key) =
            (comparison.added_by_hand(), comparison.component.manifest(), comparison.component.key());
        if !added.is_empty() {
            let advice = format!(
                "Add them to extraArgs, extraEnvs or extraVolumes under kubeadm.cluster.{key} in the inventory, or set them to null there"
            );
            problems.push(would_drop(machine, &path, &joined(&added, ", "), &advice));
        }
        let same_release = machine.facts.version_of("kubeadm") == machine.facts.api_version();
        let fields = comparison.merged.kept.iter().filter_map(|(setting, is_there)| match setting {
            Setting::Field(field) if *is_there && is_by_hand(comparison.component, field, same_release) => Some(field),
            _ => None,
        });
        let fields = joined(fields, ", ");
        if !fields.is_empty() {
            let advice = format!(
                "Add them to a file {}.yaml in the folder of kubeadm.patches in the inventory, or undo them in the manifest",
                comparison.component.name()
            );
            problems.push(would_drop(machine, &path, &fields, &advice));
        } else if same_release && added.is_empty() {
            let edits = joined(comparison.merged.kept.iter().map(|(setting, _)| setting), ", ");
            let message = format!("the upgrade undoes these edits to {path}: {edits}. kubeadm.patches would keep them");
            plan.warn("HandEdit", Some(&machine.host.host), message);
        }
    }
    problems
}

//! Where NetworkPolicies are not enforced. That is no fault of a node's health, so it holds up no gate.

use super::host::Seen;
use super::objects::{NAME, NAMESPACE};
use super::{TURN_ON, has_another, is_declined, is_installed, pod_on};
use crate::artifacts::POLICY_ENFORCER;
use crate::facts::HostFacts;
use crate::kube::Pod;
use crate::model::{Finding, Severity, World};

pub const CHECK: &str = "NetworkPolicy";
pub const NO_QUEUE: &str = "cannot load nft_queue (CONFIG_NFT_QUEUE)";
pub const GET_QUEUE: &str = "boot a kernel that has that module, or decline with `network: {policies: false}`";
const RUN_UP: &str = "run `kbs up`";

/// A cause, and its fix.
pub type Lapse = (String, String);

/// Why the enforcer's `pod` on a node does not work.
pub fn of_pod(pod: Option<&Pod>, seen: Seen) -> Option<Lapse> {
    let Some(pod @ Pod { name, trouble, .. }) = pod else {
        let fix = format!("`kubectl -n {NAMESPACE} describe daemonset {NAME}` says why");
        return Some(("the enforcer has no pod there".into(), fix));
    };
    if !pod.ready {
        let fix = match trouble.contains("Image") {
            true => format!("let the node pull {POLICY_ENFORCER}, through `registry.mirrors` if need be"),
            false => format!("`kubectl -n {NAMESPACE} describe pod {name}` says more"),
        };
        return Some((format!("the pod {NAMESPACE}/{name} is not ready: {trouble}"), fix));
    }
    seen.is_idle().then(|| {
        let cause = format!("the pod {NAMESPACE}/{name} reads no packets, so it may not have reached the API");
        (cause, format!("`kubectl -n {NAMESPACE} logs {name}` says why"))
    })
}

fn of_host(world: &World, host: &HostFacts) -> Option<Lapse> {
    const BRIDGED: &str = "net/bridge/bridge-nf-call-iptables";
    let seen = Seen::on(host);
    let skips_rules =
        host.unloaded_modules.contains("br_netfilter") || host.sysctls.get(BRIDGED).is_some_and(|value| value == "0");
    let bridge = "give the host `modules: [br_netfilter]` and `sysctls: {net.bridge.bridge-nf-call-iptables: 1}`, and run `kbs up`";
    let lapses = [
        (seen.is_unloaded(), "the module nft_queue is not loaded", RUN_UP),
        (seen.has_lost_rules(), "the enforcer's nftables rules are gone", RUN_UP),
        (skips_rules && world.spec.has_own_network(), "packets between its own pods bypass netfilter", bridge),
    ];
    lapses.into_iter().find(|(holds, ..)| *holds).map(|(_, cause, fix)| (cause.into(), fix.into()))
}

fn on_nodes(world: &World) -> Vec<Finding> {
    // A node that is down or away has a finding of its own.
    let nodes = world.members().filter_map(|machine| Some((Some(machine), machine.node?)));
    let nodes = nodes.chain(world.unlisted().into_iter().map(|node| (None, node)));
    let nodes =
        nodes.filter(|(_, node)| node.ready && node.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux"));
    let found = nodes.filter_map(|(machine, node)| {
        let seen = machine.map_or(Seen(""), |machine| Seen::on(machine.facts));
        let (cause, fix) = (seen.kernel_cannot().then(|| (format!("its kernel {NO_QUEUE}"), GET_QUEUE.into())))
            .or_else(|| of_pod(pod_on(world, &node.name), seen))
            .or_else(|| of_host(world, machine?.facts))?;
        let host = machine.map_or(&node.name, |machine| &machine.host.host);
        Some(on_node(&node.name, (cause, fix)).on(host))
    });
    found.collect()
}

pub fn on_node(node: &str, (cause, fix): Lapse) -> Finding {
    Finding::warning(CHECK, format!("NetworkPolicies are not enforced on {node}: {cause}"), fix)
}

/// Warnings, whether or not the cluster has a policy.
fn lapses(world: &World) -> Vec<Finding> {
    if world.cluster.is_none() || is_declined(world) || has_another(world) {
        return Vec::new();
    }
    if is_installed(world) {
        return on_nodes(world);
    }
    let whole = |message: String, fix: String| vec![Finding::warning(CHECK, message, fix)];
    if world.spec.policies {
        whole(format!("NetworkPolicies are not enforced: the DaemonSet {NAMESPACE}/{NAME} is missing"), RUN_UP.into())
    } else if world.spec.has_own_network() {
        let fix = format!(
            "add `{TURN_ON}` to the inventory, and run `kbs up`. To do without, or with an enforcer of your own, write `policies: false`"
        );
        whole(format!("the pod network, {}, does not enforce NetworkPolicies", world.spec.cni), fix)
    } else {
        Vec::new()
    }
}

fn policies<'a>(world: &World<'a>) -> &'a [String] {
    world.cluster.map_or(&[], |cluster| &cluster.policies)
}

/// For `status`: the policies that block nothing, or not everywhere.
pub fn errors(world: &World) -> Vec<Finding> {
    let Some(first) = policies(world).first() else { return Vec::new() };
    let names = if policies(world).len() > 1 { format!("{first} and more") } else { first.clone() };
    let error = |lapse: Finding| Finding {
        severity: Severity::Error,
        message: format!("{}. The cluster has {names}", lapse.message),
        ..lapse
    };
    lapses(world).into_iter().map(error).collect()
}

/// For `doctor`: what would keep a first policy from working, where enforcement is the default or was asked for.
pub fn warnings(world: &World) -> Vec<Finding> {
    let is_expected = world.spec.policies || world.spec.cni == "flannel";
    if is_expected && policies(world).is_empty() { lapses(world) } else { Vec::new() }
}

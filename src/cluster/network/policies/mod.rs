//! `network.policies`: kube-network-policies, beside a pod network that enforces no NetworkPolicy itself.

pub mod findings;
pub mod host;
pub mod objects;
pub mod steps;

use crate::artifacts::POLICY_ENFORCER;
use crate::kube::Pod;
use crate::kube::policies::Enforcer;
use crate::model::World;

/// In kbs's ConfigMap, holds the hash of its objects as last applied.
pub const APPLIED: &str = "applied-policies";

/// The line for the inventory.
pub const TURN_ON: &str = "network: {policies: true}";

fn enforcers<'a>(world: &World<'a>) -> impl Iterator<Item = &'a Enforcer> + use<'a> {
    world.cluster.into_iter().flat_map(|cluster| &cluster.enforcers)
}

fn is_kbss(enforcer: &Enforcer) -> bool {
    (enforcer.namespace.as_str(), enforcer.name.as_str()) == (objects::NAMESPACE, objects::NAME)
}

/// Whether the cluster has kbs's enforcer.
pub fn is_installed(world: &World) -> bool {
    enforcers(world).any(is_kbss)
}

/// Whether the pod network enforces policies, or something that the user brought.
pub fn has_another(world: &World) -> bool {
    super::is_chart(&world.spec)
        || !world.spec.has_own_network() && super::brought_ports(world).is_some()
        || enforcers(world).any(|enforcer| !is_kbss(enforcer))
}

/// kbs adds no second enforcer, and takes its own away only when told to.
pub fn is_wanted(world: &World) -> bool {
    world.spec.policies && (is_installed(world) || !has_another(world))
}

fn is_declined(world: &World) -> bool {
    world.inventory.network.policies == Some(false)
}

fn pod_on<'a>(world: &World<'a>, node: &str) -> Option<&'a Pod> {
    let own = enforcers(world).find(|enforcer| is_kbss(enforcer))?;
    world.cluster?.host_pods.get(node)?.iter().find(|pod| own.owns(pod))
}

/// Why the inventory's key cannot be applied.
pub fn refusal(world: &World) -> Option<String> {
    match world.inventory.network.policies? {
        false => super::is_chart(&world.spec).then(|| {
            format!("`network.policies` cannot be false, since {} enforces them itself. Leave it out", world.spec.cni)
        }),
        true => (world.setting.lacks_enforcer && is_wanted(world) && !is_installed(world)).then(|| {
            format!(
                "`network.policies` needs {POLICY_ENFORCER}, which the bundle lacks. Run `kbs bundle` again with this inventory"
            )
        }),
    }
}

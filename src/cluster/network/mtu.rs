//! A new MTU for the links and pods that are there already. The pod network's settings reach only new ones.

use crate::graph::Step;
use crate::model::{Machine, World};
use crate::remote::script;

/// Whether a link on the host has another MTU than the inventory's.
pub fn is_behind(world: &World, machine: &Machine) -> bool {
    world.spec.mtu.is_some_and(|mtu| machine.facts.pod_mtus.iter().any(|now| *now != mtu))
}

pub fn step(world: &World, machine: &Machine) -> Option<Step> {
    let mtu = world.spec.mtu.filter(|_| world.spec.has_own_network() && machine.is_member() && machine.is_own());
    let mtu = mtu.filter(|_| !super::is_chart(&world.spec))?;
    // A tunnel cannot be judged by its MTU, which the kernel caps. So each node is told of a change.
    let is_new = world.cluster?.settings.get("mtu") != Some(&mtu.to_string());
    let script = script!("cluster/network/mtu").var("mtu", mtu).list("cluster", &world.spec.pods);
    let summary = format!("set the MTU of the pod network's links and running pods to {mtu}");
    (is_new || is_behind(world, machine)).then(|| Step::script(machine.index, "mtu", summary, script))
}

//! The plan of `etcd defrag`, which works while etcd refuses writes.

use super::etcd_space::{disarm, purge};
use super::health::gate::Gate;
use crate::base::{Failure, Problem};
use crate::graph::Plan;
use crate::model::{World, quorum};

pub fn plan(world: &World) -> Result<Plan, Failure> {
    let cluster = world.running().map_err(Failure)?;
    let members = world.etcd();
    if members.is_empty() {
        let message = "this cluster's etcd is external. Run `etcdctl defrag` on its members";
        return Err(Problem::refused("ExternalEtcd", message).into());
    }
    if let Some(why) = quorum::restart_obstacle(&members) {
        return Err(Problem::refused("Quorum", why).into());
    }
    let (mut plan, mut last) = (Plan { via: cluster.via, ..Plan::default() }, None);
    for member in members.iter().filter(|member| !member.healthy) {
        plan.warn(
            "EtcdMember",
            None,
            format!("the etcd member {} is not healthy, and is not defragmented", member.label()),
        );
    }
    for step in purge(world).into_iter().chain(disarm(world)).chain([Gate::last(world, &[]).briefly().step()]) {
        plan.chain(&mut last, step);
    }
    Ok(plan)
}

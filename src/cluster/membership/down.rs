//! The plan of `down`: reset every host.

use super::destroy::{Depth, mention_what_stays, remains, reset};
use crate::base::{Failure, Problem, joined};
use crate::graph::Plan;
use crate::model::standing::kinship;
use crate::model::{Machine, World};

/// A worker whose masters were all wiped is known by where it looks for them. If it finds any, they are not those listed.
fn looks_to_our_masters(world: &World, machine: &Machine) -> bool {
    let masters = world.machines.iter().filter(|master| master.is_master());
    world.facts.identity.is_none()
        && !machine.facts.is_control_plane()
        && !machine.facts.etcd_data
        && !remains::reaches_an_api(machine.facts)
        && kinship::looks_to(machine.facts, masters.map(|master| master.facts), &world.spec)
}

/// With `force`, hosts that cannot be reached are passed over.
pub fn plan(world: &World, force: bool) -> Result<Plan, Failure> {
    let mut plan = Plan { without_majority: true, ..Plan::default() };
    let strangers = world.machines.iter().filter(|machine| !looks_to_our_masters(world, machine));
    let mut problems: Vec<_> = strangers.filter_map(Machine::foreign_refusal).collect();
    for (_, why, _) in &world.absent {
        let message = format!("{}\nPass --force to reset the other hosts without it", why.message);
        match force {
            true => plan.warn("Unreachable", why.host.as_deref(), "cannot be reached, and was not reset"),
            false => problems.push(Problem { message, ..(*why).clone() }),
        }
    }
    Failure::unless_empty(problems)?;

    world.machines.iter().for_each(|machine| mention_what_stays(&mut plan, world, machine));
    let (masters, workers): (Vec<&Machine>, Vec<&Machine>) =
        world.machines.iter().filter(|machine| !machine.is_bare()).partition(|machine| machine.is_master());
    let unlisted = joined(world.unlisted().iter().map(|node| &node.name), ", ");
    if !unlisted.is_empty() {
        plan.warn("Unlisted", None, format!("these nodes are not in the inventory, and are not reset: {unlisted}"));
    }
    let reset = |machine: &&Machine| reset(world, machine, Depth::Everything, "reset the host");
    // Masters go last, so that a run which is cut off can still tell whose the other hosts are.
    let mut workers_done = None;
    plan.side_by_side(&mut workers_done, workers.iter().map(reset));
    masters.iter().for_each(|machine| _ = plan.add(reset(machine).needs(workers_done)));
    Ok(plan)
}

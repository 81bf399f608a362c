//! A host between `workers` and `masters`. It leaves, and joins as `add-master` and `add-worker` would have it.

use super::carried::{self, Carried, Passage};
use crate::base::{Failure, Problem};
use crate::cluster::evict::workloads::EVICTED;
use crate::cluster::membership::destroy::{self, Depth};
use crate::cluster::notes::Patch;
use crate::cluster::roll::{Pace, Roll, visit};
use crate::cluster::timers::backups;
use crate::facts::Membership;
use crate::graph::{Plan, Step};
use crate::host::kubeadm;
use crate::kube::etcd::Member;
use crate::model::standing::{Standing, member_on};
use crate::model::{Machine, World, quorum};
use serde_json::json;

fn has_other_role(machine: &Machine) -> bool {
    let is_settled = matches!(machine.standing, Standing::Member | Standing::Outside);
    is_settled && machine.facts.is_control_plane() != machine.is_master()
}

pub fn is_due(world: &World, machine: &Machine) -> bool {
    has_other_role(machine) || Carried::of(world, machine).is_some_and(|carried| carried.rejoins)
}

/// One that is halfway comes first, and new masters before old ones go.
pub fn in_order<'w, 'a>(world: &'w World<'a>) -> Vec<&'w Machine<'a>> {
    let mut due: Vec<_> = world.machines.iter().filter(|machine| is_due(world, machine)).collect();
    due.sort_by_key(|machine| (Carried::of(world, machine).is_none(), !machine.is_master()));
    due
}

fn member<'a>(world: &World<'a>, machine: &Machine) -> Option<&'a Member> {
    member_on(machine.facts, world.cluster?).filter(|_| !machine.is_master())
}

/// Why etcd cannot spare a master that is to become a worker, once the new masters have joined.
pub fn quorum_refusal(world: &World) -> Option<Problem> {
    let mut members = world.etcd();
    for machine in in_order(world).into_iter().filter(|_| !world.etcd().is_empty()) {
        if let Some(leaving) = member(world, machine) {
            if let Some(why) = quorum::removal_obstacle(&members, leaving) {
                return Some(machine.refusal("Quorum", format!("it cannot become a worker: {why}")));
            }
            members.retain(|other| other.id != leaving.id);
        } else if has_other_role(machine) && machine.is_master() {
            if let Some(why) = quorum::addition_obstacle(members.iter().filter(|member| !member.learner)) {
                return Some(machine.refusal("Quorum", why));
            }
            members.push(Member { id: machine.name.clone(), healthy: true, ..Member::default() });
        }
    }
    None
}

pub fn leave(world: &World, machine: &Machine, pace: Pace) -> Result<Plan, Failure> {
    let (mut plan, mut roll) = (Plan::running(world)?, Roll::default());
    let (passage, carried) = (Passage::new(world, machine), Carried::of(world, machine));
    let state = machine.facts.record.membership();
    let is_leaving = has_other_role(machine) || carried.is_some() && state == Some(Membership::Leaving);
    if !is_leaving && (carried.is_none() || machine.standing != Standing::Fresh) {
        return Ok(plan);
    }
    let staying: Vec<_> = world.members().filter(|other| other.index != machine.index).collect();
    if plan.via == machine.index {
        let serves = |other: &&&Machine| other.facts.is_control_plane() && other.node.is_some_and(|node| node.ready);
        plan.via = staying.iter().find(serves).map_or(plan.via, |heir| heir.index);
    }
    roll.turns(&mut plan, world, &[machine], 1, |plan, lane, _| {
        lane.then(plan, [visit::evict(machine, pace).filter(|_| carried.is_none()), Some(passage.keep(true))]);
    });
    if is_leaving {
        let was_master = machine.facts.is_control_plane() || carried.as_ref().is_some_and(|carried| carried.was_master);
        let depth = if was_master && !machine.is_master() { Depth::Mastery } else { Depth::Membership };
        let saving = backups::before_leaving(world, std::slice::from_ref(&machine.name), &staying);
        let removal = member(world, machine).map(|member| destroy::remove_member(Some(machine.index), member, None));
        let summary = format!("reset the host, to join as a {}", machine.host.role.as_str());
        roll.then(&mut plan, [saving, removal, Some(destroy::reset(world, machine, depth, &summary))]);
        if depth == Depth::Mastery {
            destroy::mention_what_stays(&mut plan, world, machine);
        }
    }
    let is_renamed = passage.from != passage.to || carried.is_some_and(|carried| carried.names.len() > 1);
    roll.then(&mut plan, [Some(passage.unregister(&[])), is_renamed.then(|| passage.move_volumes())]);
    Ok(plan)
}

/// Whether it will have the control plane's taint.
pub fn is_reserved(world: &World, machine: &Machine) -> bool {
    machine.is_master() && !kubeadm::is_schedulable(world, machine)
}

/// Follows the join in `plan`, if there is one.
pub fn restore(plan: &mut Plan, world: &World, machine: &Machine) {
    let (passage, mut last) = (Passage::new(world, machine), plan.all_of(0..plan.steps.len()));
    if Carried::of(world, machine).is_none() {
        return;
    }
    let settled = match is_reserved(world, machine) {
        // A pod that needs this host's volume now lacks a toleration, and no wait would help.
        true => {
            let patch = (
                vec!["node".into(), carried::wanted_name(world, machine)],
                json!({"metadata": {"annotations": {EVICTED: null}}}),
            );
            Step::new(
                machine.index,
                "carry",
                "forget what ran on it",
                Patch { patches: vec![patch], notes: Vec::new() },
            )
            .unchanging()
        }
        false => visit::settle(machine),
    };
    plan.chain_all(&mut last, [passage.register(&[]), visit::uncordon(machine), settled, passage.forget()]);
}

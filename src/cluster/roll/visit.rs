//! A node's turn: drain it, work on it, see it healthy, uncordon it, and wait for what ran there.

use super::{Pace, Roll, rank};
use crate::base::{Exit, Failure, Problem};
use crate::cluster::evict::workloads::Settle;
use crate::cluster::evict::{Evict, Uncordon};
use crate::cluster::health::Health;
use crate::cluster::health::gate::Gate;
use crate::graph::{Disturbs, Plan, Step, guard_quorum};
use crate::host::upkeep;
use crate::model::standing::Standing;
use crate::model::{Machine, Scope, World};

/// A kubelet that is not Ready stops no pod.
pub fn evict(machine: &Machine, pace: Pace) -> Option<Step> {
    let node = machine.node.filter(|node| pace.drain && node.ready)?.name.clone();
    Some(Evict { node, ignore_budgets: pace.ignore_budgets, temporary: true }.step(Some(machine.index)))
}

pub fn uncordon(machine: &Machine) -> Step {
    let work = Uncordon { node: machine.name.clone(), only_ours: true };
    Step::new(machine.index, "uncordon", "uncordon it, unless it was cordoned before", work)
}

/// After `uncordon`, since some pods can run nowhere else.
pub fn settle(machine: &Machine) -> Step {
    let summary = "wait until what ran on it is available again";
    Step::new(machine.index, "workloads", summary, Settle(machine.name.clone())).unchanging()
}

/// The nodes in `scope`, those with a sick control plane first.
pub fn nodes<'w, 'a>(plan: &mut Plan, world: &'w World<'a>, scope: &Scope) -> Result<Vec<&'w Machine<'a>>, Failure> {
    plan.via = world.running().map_err(Failure)?.via;
    let absent = world.absent.iter().filter(|(index, ..)| scope.covers(*index));
    let mut problems: Vec<_> = absent.map(|(_, why, _)| (*why).clone()).collect();
    let mut nodes = Vec::new();
    for machine in world.machines.iter().filter(|machine| scope.covers(machine.index)) {
        problems.extend(machine.foreign_refusal());
        let obstacles = upkeep::obstacles(world, machine).into_iter();
        problems.extend(obstacles.map(|finding| finding.on(&machine.host.host).problem(Exit::Refused)));
        match machine.standing {
            Standing::Member | Standing::Outside if machine.node.is_some() => nodes.push(machine),
            _ => plan.warn("NotANode", Some(&machine.host.host), "is no node of the cluster, and is passed over"),
        }
    }
    nodes.sort_by_key(|machine| rank(world, machine));
    Failure::unless_empty(problems).map(|()| nodes)
}

/// `work` gives a node's steps. With none, only a turn that was cut off is finished.
pub fn all(
    plan: &mut Plan,
    world: &World,
    roll: &mut Roll,
    nodes: &[&Machine],
    pace: Pace,
    work: impl Fn(&Machine) -> Vec<Step>,
) -> Result<(), Problem> {
    roll.turns(plan, world, nodes, pace.workers_at_once, |plan, lane, machine| {
        let steps = work(machine);
        evict(machine, pace)
            .filter(|_| steps.iter().any(|step| step.disturbs >= Disturbs::Pods))
            .map(|step| lane.add(plan, world, step));
        for step in steps {
            // Another master may have failed since its own turn.
            if step.disturbs >= Disturbs::ControlPlane {
                let has_no_turn = |name: &str| nodes.iter().all(|node| node.name != name);
                let excused = |node: &str, component| has_no_turn(node) || world.is_sick(&machine.name, component);
                lane.check(plan, Gate::excusing(world, &[], excused));
            }
            lane.add(plan, world, step);
        }
        lane.check(plan, Gate::excusing(world, &[machine], |node, _| node != machine.name));
        plan.chain_all(&mut lane.last, [uncordon(machine), settle(machine)]);
    });
    guard_quorum(world, &plan.steps, nodes)
}

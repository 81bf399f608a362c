//! Rolls work over nodes, for upgrades, reboots, settings and certificates alike. A failure stops the rest.
//! The order of nodes and the waits between them follow from what each step disturbs.

pub mod gates;
pub mod visit;

use super::evict::is_held;
use super::health::Health;
use super::health::gate::Gate;
use crate::base::Problem;
use crate::graph::{Disturbs, Plan, Step, StepId, guard_quorum};
use crate::kube::Component;
use crate::model::{Machine, World};

/// What the operator says of a roll that drains its nodes.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub drain: bool,
    pub ignore_budgets: bool,
    pub workers_at_once: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { drain: true, ignore_budgets: false, workers_at_once: 1 }
    }
}

#[derive(Default)]
pub struct Roll {
    pub last: Option<StepId>,
    /// The host of the last restart, until it has been seen healthy.
    unchecked: Option<usize>,
    /// The same, until the inventory's gates have passed.
    ungated: Option<usize>,
    /// For work that mends a broken cluster, whose gates could pass only afterwards.
    skips_gates: bool,
}

/// A node that is out of service may be what fails a gate, and its turn takes nothing more away.
fn is_out(machine: &Machine) -> bool {
    machine.node.is_none_or(|node| is_held(node) || !node.ready)
}

/// The order of nodes: the sick come first, etcd's before the rest, since a restart takes nothing from them.
/// A healthy one then restarts beside as many others as can be had.
fn rank(world: &World, machine: &Machine) -> impl Ord + use<> {
    let etcd_is_down = machine.facts.is_control_plane() && !machine.facts.etcd_healthy;
    (!etcd_is_down, Component::CONTROL_PLANE.map(|component| !world.is_sick(&machine.name, component)))
}

/// The masters' `steps` in the order in which a roll may add them, unless they would cost etcd its quorum.
pub fn in_safe_order(world: &World, mut steps: Vec<Step>, mended: &[&Machine]) -> Result<Vec<Step>, Problem> {
    steps.sort_by_key(|step| step.host.and_then(|index| world.machine(index)).map(|machine| rank(world, machine)));
    guard_quorum(world, &steps, mended).map(|()| steps)
}

impl Roll {
    pub fn after(last: Option<StepId>) -> Self {
        Self { last, ..Self::default() }
    }

    pub fn without_gates(self) -> Self {
        Self { skips_gates: true, ..self }
    }

    /// `step` waits until the host that was disturbed before it is healthy again, and for the gates.
    pub fn add(&mut self, plan: &mut Plan, world: &World, step: Step) -> StepId {
        // While the cluster does not answer there is no health to lose, and no master to stand in.
        if world.cluster.is_some() {
            let previous = self.unchecked.filter(|previous| Some(*previous) != step.host);
            if let Some(machine) = previous.and_then(|index| world.machine(index)) {
                self.check(plan, Gate::between(world, &[(machine, None)]));
            }
            if self.ungated.zip(step.host).is_some_and(|(previous, next)| previous != next) {
                self.pass_gates(plan, world);
            }
            let is_sound = |machine: &&Machine| machine.is_master() && !world.is_sick(&machine.name, Component::Etcd);
            plan.stand_ins
                .get_or_insert_with(|| world.members().filter(is_sound).map(|machine| machine.index).collect());
        }
        if step.disturbs >= Disturbs::Service {
            (self.unchecked, self.ungated) = (step.host, step.host.or(self.ungated));
        }
        plan.chain(&mut self.last, step)
    }

    /// Steps that need not wait for health.
    pub fn then(&mut self, plan: &mut Plan, steps: impl IntoIterator<Item = Option<Step>>) {
        plan.chain_all(&mut self.last, steps.into_iter().flatten());
    }

    /// Takes the place of the wait that `add` would put after the last restart.
    pub fn check(&mut self, plan: &mut Plan, gate: Gate) {
        self.unchecked = None;
        plan.chain(&mut self.last, gate.step());
    }

    fn pass_gates(&mut self, plan: &mut Plan, world: &World) {
        self.ungated = None;
        if !self.skips_gates {
            plan.chain_all(&mut self.last, gates::steps(world));
        }
    }

    /// Gives masters their turn one at a time, then workers `at_once` side by side. Each turn must `check` what it restarts.
    /// Nodes that are out go first. The gates come before every other turn, so a second run gets no further than the first.
    pub fn turns<'w, 'a>(
        &mut self,
        plan: &mut Plan,
        world: &World,
        nodes: &[&'w Machine<'a>],
        at_once: usize,
        turn: impl Fn(&mut Plan, &mut Self, &'w Machine<'a>),
    ) {
        let (mut nodes, group) = (nodes.to_vec(), |machine: &Machine| (!is_out(machine), !machine.is_master()));
        nodes.sort_by_key(|machine| (group(machine), rank(world, machine)));
        for alike in nodes.chunk_by(|a, b| group(a) == group(b)) {
            for batch in alike.chunks(if alike[0].is_master() { 1 } else { at_once.max(1) }) {
                if !is_out(batch[0]) {
                    self.pass_gates(plan, world);
                }
                let ends = batch.iter().filter_map(|node| {
                    let mut lane = Self::after(self.last);
                    turn(plan, &mut lane, node);
                    lane.last
                });
                let ends: Vec<_> = ends.collect();
                self.last = plan.all_of(ends);
            }
        }
    }
}

//! Rolls work over nodes, for upgrades, reboots, settings and certificates alike. A failure stops the rest.

pub mod gates;
pub mod visit;

use super::evict::is_held;
use super::health::Health;
use super::health::gate::Gate;
use crate::graph::{Plan, Step, StepId};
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

impl Roll {
    pub fn after(last: Option<StepId>) -> Self {
        Self { last, ..Self::default() }
    }

    pub fn without_gates(self) -> Self {
        Self { skips_gates: true, ..self }
    }

    /// A step that restarts something. It waits until the host before it is healthy again, and for the gates.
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
            let is_sound = |machine: &&Machine| {
                machine.is_master() && !world.faults().contains(&(machine.name.clone(), Component::Etcd))
            };
            plan.stand_ins
                .get_or_insert_with(|| world.members().filter(is_sound).map(|machine| machine.index).collect());
        }
        (self.unchecked, self.ungated) = (step.host, step.host.or(self.ungated));
        plan.chain(&mut self.last, step)
    }

    /// Steps that restart nothing.
    pub fn then(&mut self, plan: &mut Plan, steps: impl IntoIterator<Item = Option<Step>>) {
        steps.into_iter().flatten().for_each(|step| _ = plan.chain(&mut self.last, step));
    }

    /// Takes the place of the wait that `add` would put after the last restart.
    pub fn check(&mut self, plan: &mut Plan, gate: Gate) {
        self.unchecked = None;
        plan.chain(&mut self.last, gate.step());
    }

    fn pass_gates(&mut self, plan: &mut Plan, world: &World) {
        self.ungated = None;
        if !self.skips_gates {
            self.then(plan, gates::steps(world).map(Some));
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
        let (mut nodes, rank) = (nodes.to_vec(), |machine: &&Machine| (!is_out(machine), !machine.is_master()));
        nodes.sort_by_key(rank);
        for alike in nodes.chunk_by(|a, b| rank(a) == rank(b)) {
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

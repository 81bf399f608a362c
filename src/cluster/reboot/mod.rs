//! The plan of `reboot`: each node's turn, with its updates first if they are asked for.

mod cycle;
pub mod updates;

use super::evict::is_held;
use super::health::Health;
use super::health::gate::Gate;
use super::roll::{Pace, Roll, visit};
use super::{notes, restored};
use crate::base::{Failure, sha256, timestamp};
use crate::facts::Key;
use crate::graph::{Consent, Plan, Step};
use crate::kube::Component;
use crate::model::notes::REBOOTING;
use crate::model::{Machine, Scope, World, some_of};
pub use cycle::Reboot;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use updates::Needs;

/// After so long, a command means a new reboot, and not the end of an old one.
const FORGOTTEN: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Debug)]
pub struct Request {
    pub scope: Scope,
    /// `--limit` as it was typed. A run goes on where one with the same stopped.
    pub selection: String,
    pub now: SystemTime,
    pub if_needed: bool,
    pub pace: Pace,
}

/// One pass over the nodes, however many commands it takes.
struct Run {
    selection: String,
    began: String,
    /// Those with another `--limit`.
    others: BTreeMap<String, String>,
}

impl Run {
    fn of(world: &World, request: &Request) -> Self {
        let noted =
            world.cluster.and_then(|cluster| cluster.noted(REBOOTING)).filter(|_| restored::seed(world).is_none());
        let mut others: BTreeMap<String, String> =
            noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        others.retain(|_, began| *began > timestamp(request.now - FORGOTTEN));
        let selection = sha256(&request.selection)[..8].to_owned();
        Self { began: others.remove(&selection).unwrap_or_else(|| timestamp(request.now)), selection, others }
    }

    fn has_rebooted(&self, machine: &Machine) -> bool {
        let own = format!("{} {} ", self.selection, self.began);
        let from = machine.facts.record.all(Key::Rebooted).find_map(|line| line.strip_prefix(&own));
        from.is_some_and(|from| from != machine.facts.boot_id)
    }

    fn note(&self, is_open: bool) -> String {
        let mut all = self.others.clone();
        all.extend(is_open.then(|| (self.selection.clone(), self.began.clone())));
        if all.is_empty() { String::new() } else { serde_json::json!(all).to_string() }
    }
}

/// When the run began that this request goes on with, if it does.
pub fn resumed(world: &World, request: &Request) -> Option<String> {
    let run = Run::of(world, request);
    world.members().any(|machine| run.has_rebooted(machine)).then_some(run.began)
}

/// Whether no other master serves the API while `machine` is down.
fn takes_the_api_away(world: &World, machine: &Machine, nodes: &[&Machine]) -> bool {
    let serves = |other: &&Machine| {
        let is_well = !visit::is_sick(world, &other.name, Component::ApiServer);
        other.is_master()
            && other.index != machine.index
            && (is_well || nodes.iter().any(|one| one.index == other.index))
    };
    let voters = world.etcd().iter().filter(|member| !member.learner).count();
    machine.is_master() && ((1..=2).contains(&voters) || !world.members().any(|other| serves(&other)))
}

/// `needs` has what the hosts said, where the request asks for that.
pub fn plan(world: &World, request: &Request, needs: &BTreeMap<usize, Needs>) -> Result<Plan, Failure> {
    let (mut plan, run) = (Plan::default(), Run::of(world, request));
    let chosen = visit::nodes(&mut plan, world, &request.scope)?;
    let done: Vec<_> = chosen.iter().filter(|machine| run.has_rebooted(machine)).map(|machine| &machine.name).collect();
    if !done.is_empty() {
        plan.warn(None, format!("going on with the reboot of {}, which has done {}", run.began, some_of(done)));
    }
    let steps = |machine: &Machine| {
        let (needs, is_done) = (needs.get(&machine.index).copied().unwrap_or_default(), run.has_rebooted(machine));
        let patch = (needs.updates > 0).then(|| updates::install(world, machine, needs.updates));
        let is_certain = !is_done && (!request.if_needed || needs.reboot);
        let reboot = (is_certain || patch.is_some()).then(|| {
            let away = takes_the_api_away(world, machine, &chosen);
            let consent = Consent::new("reboot", &machine.name, ", and the API will be away meanwhile");
            cycle::step(machine, &run.selection, &run.began, !is_certain).asking(away.then_some(consent))
        });
        patch.into_iter().chain(reboot).collect::<Vec<Step>>()
    };
    // One that has not come back well from its reboot stops the second run as it did the first.
    let is_unwell = |machine: &Machine| world.faults().iter().any(|(node, _)| *node == machine.name);
    let has_turn = |machine: &&Machine| {
        machine.node.is_some_and(is_held)
            || run.has_rebooted(machine) && is_unwell(machine)
            || !steps(machine).is_empty()
    };
    let nodes: Vec<_> = chosen.iter().copied().filter(has_turn).collect();

    let mut roll = Roll::default();
    let begin = notes::noting("note that a reboot has begun", &[(REBOOTING, &run.note(true))]);
    roll.then(&mut plan, [(!nodes.is_empty()).then(|| begin.unchanging())]);
    visit::all(&mut plan, world, &mut roll, &nodes, request.pace, steps)?;
    plan.outage = plan.steps.iter().any(|step| !step.consent.is_empty()).then_some(world.setting.timeouts.step);
    let placed: Vec<_> = chosen.iter().map(|machine| (*machine, None)).collect();
    roll.check(&mut plan, Gate { dns: true, ..Gate::last(world, &placed).briefly() });
    // Last of all, since the next run starts from the first node once this is written.
    let end = notes::noting("note that the reboot is over", &[(REBOOTING, &run.note(false))]);
    let is_noted = !nodes.is_empty() || run.began != timestamp(request.now);
    roll.then(&mut plan, [is_noted.then(|| end.unchanging())]);
    Ok(plan)
}

//! A plan: steps as plain data, and what each has to wait for.

use super::execute::{AnyWork, Work};
use super::{Consent, Disturbs};
use crate::base::{Code, Exit, Failure, Problem, Warning};
use crate::model::{Finding, Severity, World};
use crate::remote::Script;
use std::any::Any;
use std::rc::Rc;

pub type StepId = usize;

#[derive(Clone, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The master through which the steps reach the cluster.
    pub via: usize,
    /// Of a plan that rolls over nodes: the masters that may take over from `via`. It also outlasts a lapse of the lock.
    pub stand_ins: Option<Vec<usize>>,
    /// How long it may itself keep a majority of the masters down, and the lock with them.
    pub outage: Option<std::time::Duration>,
    /// Whether it exists to bring a majority of the masters back or to end the cluster, so that it cannot ask for one.
    pub without_majority: bool,
    pub warnings: Vec<Warning>,
    /// What makes the command fail although the steps can run.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Default)]
pub struct Step {
    /// The inventory's index of the host; `None` for the cluster as a whole.
    pub host: Option<usize>,
    pub name: &'static str,
    pub summary: String,
    /// Shared, since plans are cloned and a fleet's diffs are most of their size.
    pub diff: Option<Rc<str>>,
    /// `None` stands for all that the step waits for, which keeps the graph's edges linear in the hosts.
    pub work: Option<Rc<dyn AnyWork>>,
    /// These must have succeeded.
    pub needs: Vec<StepId>,
    /// These must have ended, well or badly.
    pub after: Vec<StepId>,
    /// False for a wait or a check.
    pub changes: bool,
    pub disturbs: Disturbs,
    /// What the operator must agree to before any step of the plan runs.
    pub consent: Vec<Consent>,
    /// Whether it gets a moment to run even when the command is stopped.
    pub tidies: bool,
}

impl Step {
    pub fn new(
        host: impl Into<Option<usize>>,
        name: &'static str,
        summary: impl Into<String>,
        work: impl Work,
    ) -> Self {
        Self {
            host: host.into(),
            name,
            summary: summary.into(),
            work: Some(Rc::new(work)),
            changes: true,
            ..Self::default()
        }
    }

    pub fn script(
        host: impl Into<Option<usize>>,
        name: &'static str,
        summary: impl Into<String>,
        script: Script,
    ) -> Self {
        Self::new(host, name, summary, script.named(name))
    }

    pub fn barrier() -> Self {
        Self { name: "wait", ..Self::default() }
    }

    /// Its work, if that is of this kind.
    pub fn does<W: Work>(&self) -> Option<&W> {
        (self.work.as_deref()? as &dyn Any).downcast_ref()
    }

    pub fn unchanging(self) -> Self {
        Self { changes: false, ..self }
    }

    pub fn disturbing(self, disturbs: Disturbs) -> Self {
        Self { disturbs: disturbs.max(self.disturbs), ..self }
    }

    pub fn showing(self, diff: impl Into<Option<String>>) -> Self {
        Self { diff: diff.into().filter(|diff| !diff.is_empty()).map(Rc::from), ..self }
    }

    pub fn asking(mut self, consent: impl IntoIterator<Item = Consent>) -> Self {
        self.consent.extend(consent);
        self
    }

    pub fn needs(mut self, steps: impl IntoIterator<Item = StepId>) -> Self {
        self.needs.extend(steps);
        self
    }

    pub fn after(mut self, steps: impl IntoIterator<Item = StepId>) -> Self {
        self.after.extend(steps);
        self
    }
}

impl Plan {
    /// Its steps reach the cluster through the master that answered for it, if one did.
    pub fn new(world: &World) -> Self {
        Self { via: world.cluster.map_or(0, |cluster| cluster.via), ..Self::default() }
    }

    /// For work that needs the API.
    pub fn running(world: &World) -> Result<Self, Failure> {
        world.running().map(|_| Self::new(world)).map_err(Failure)
    }

    pub fn add(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    pub fn add_some(&mut self, step: Option<Step>, needs: impl IntoIterator<Item = StepId>) -> Option<StepId> {
        Some(self.add(step?.needs(needs)))
    }

    /// Adds `step` to run once all steps so far have ended, well or badly.
    pub fn add_last(&mut self, step: Step) -> StepId {
        self.add(step.after(0..self.steps.len()))
    }

    /// Adds `step`, which runs only if every step so far succeeds.
    pub fn add_on_success(&mut self, step: Step) -> StepId {
        self.add(step.needs(0..self.steps.len()))
    }

    /// Adds `step` behind the chain that ends at `last`, and makes it the new end.
    pub fn chain(&mut self, last: &mut Option<StepId>, step: Step) -> StepId {
        *last.insert(self.add(step.needs(*last)))
    }

    pub fn chain_all(&mut self, last: &mut Option<StepId>, steps: impl IntoIterator<Item = Step>) {
        steps.into_iter().for_each(|step| _ = self.chain(last, step));
    }

    /// The same for steps that do not wait for each other.
    pub fn side_by_side(&mut self, last: &mut Option<StepId>, steps: impl IntoIterator<Item = Step>) {
        let added: Vec<_> = steps.into_iter().map(|step| self.add(step.needs(*last))).collect();
        *last = self.all_of(added).or(*last);
    }

    /// One step that stands for all of `steps` having succeeded.
    pub fn all_of(&mut self, steps: impl IntoIterator<Item = StepId>) -> Option<StepId> {
        let steps: Vec<_> = steps.into_iter().collect();
        if steps.len() > 1 { Some(self.add(Step::barrier().needs(steps))) } else { steps.first().copied() }
    }

    pub fn warn(&mut self, code: Code, host: Option<&str>, message: impl Into<String>) {
        self.warnings.push(Warning::new(code, host, message));
    }

    pub fn consent(&self) -> impl Iterator<Item = &Consent> {
        self.steps.iter().flat_map(|step| &step.consent)
    }

    /// A finding that does not stop the plan.
    pub fn mention(&mut self, finding: Finding) {
        self.warnings.push(finding.as_warning());
    }

    /// Mentions the warnings among `findings`, and returns the errors as refusals.
    pub fn judge(&mut self, findings: impl IntoIterator<Item = Finding>) -> Vec<Problem> {
        let (errors, warnings): (Vec<_>, _) = findings.into_iter().partition(|one| one.severity == Severity::Error);
        warnings.into_iter().for_each(|finding| self.mention(finding));
        errors.iter().map(|finding| finding.problem(Exit::Refused)).collect()
    }

    pub fn changes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.changes)
    }
}

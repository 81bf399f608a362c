//! Takes a procedure through its stages: plan as far as can be seen, ask, run one stage, and survey again.

use crate::base::{Failure, Problem};
use crate::cluster::revive::GRACE;
use crate::facts::Facts;
use crate::graph::{Consent, Plan};
use crate::model::{Scope, World};
use crate::procedure::{Look, Procedure, Reader, journal};
use std::cell::OnceCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// What only the driver may do.
pub trait Runner: Reader {
    /// `needed` picks the hosts that are waited for.
    fn survey(&self, needed: &dyn Fn(usize) -> bool) -> impl Future<Output = Result<Facts, Failure>>;
    /// Whether the last facts were read without the lock, which the next survey takes.
    fn is_unlocked(&self) -> impl Future<Output = bool> {
        async { false }
    }
    /// Shows the plan's warnings, and gets all that must hold before its first step, and consent to what comes `later`.
    fn agree(&self, facts: &Facts, plan: &Plan, later: &[Consent]) -> impl Future<Output = Result<(), Failure>>;
    fn execute(&self, facts: &Facts, plan: &Plan) -> impl Future<Output = Result<(), Failure>>;
}

pub struct Driver<'a, R> {
    runner: &'a R,
    pub procedure: &'a dyn Procedure,
    limit: &'a dyn Fn(&World) -> Result<Scope, Problem>,
    /// The limit's first answer, so that all stages mean the same hosts.
    scope: OnceCell<Scope>,
    /// Those of the last survey.
    pub facts: Rc<Facts>,
    /// Of the stages that have begun, in order.
    pub plans: Vec<Plan>,
}

impl<'a, R: Runner> Driver<'a, R> {
    pub fn new(
        runner: &'a R,
        procedure: &'a dyn Procedure,
        facts: impl Into<Rc<Facts>>,
        limit: &'a dyn Fn(&World) -> Result<Scope, Problem>,
    ) -> Self {
        Self { runner, procedure, limit, scope: OnceCell::new(), facts: facts.into(), plans: Vec::new() }
    }

    /// The plan of the stage with this name, if that has begun.
    pub fn plan_of(&self, name: &str) -> Option<&Plan> {
        self.plans.get(self.procedure.stages().iter().position(|stage| stage.name == name)?)
    }

    /// The master through which the last facts reached the cluster.
    pub fn via(&self) -> usize {
        self.facts.cluster.as_ref().map_or(0, |cluster| cluster.via)
    }

    fn scope(&self, world: &World) -> Result<Scope, Problem> {
        let scope = self.scope.get().cloned().map_or_else(|| (self.limit)(world), Ok)?;
        Ok(self.scope.get_or_init(|| scope).clone())
    }

    /// The plans of the stages that have not begun, up to the first that `hides` those after it.
    async fn drafts(&self, hides: fn(&Plan) -> bool) -> Result<VecDeque<Plan>, Failure> {
        let limit = |world: &World| self.scope(world);
        let look =
            Look { reader: self.runner, facts: &self.facts, world: self.runner.world(&self.facts), limit: &limit };
        if self.plans.is_empty() {
            let touches = |index| look.scope().map_or(true, |scope| scope.covers(index));
            journal::admit(&look.world, self.procedure.name(), &touches)?;
        }
        let mut drafts = VecDeque::new();
        // The list is asked for each time, since a stage may find out how many follow it.
        while let Some(stage) = self.procedure.stages().into_iter().nth(self.plans.len() + drafts.len()) {
            let is_due = drafts.is_empty()
                || self.plans.iter().chain(&drafts).any(|plan| (stage.is_due_after)(&look.world, plan));
            let plan = if is_due { stage.plan(&look).await? } else { Plan::default() };
            let is_last = hides(&plan) && !stage.is_transparent;
            drafts.push_back(plan);
            if is_last {
                break;
            }
        }
        Ok(drafts)
    }

    /// Each stage's plan, as far as it can be told with nothing changed. The later stages have none.
    pub async fn preview(&mut self) -> Result<(), Failure> {
        self.plans = self.drafts(|plan| plan.changes().next().is_some()).await?.into();
        self.pass_over_idle_stages();
        Ok(())
    }

    pub async fn run(&mut self) -> Result<(), Failure> {
        // A stage that only has a problem keeps no later one from its work.
        let mut problems = Vec::new();
        let failure = self.run_stages(&mut problems).await.err().unwrap_or_default();
        Failure::unless_empty([failure.0, problems].concat())
    }

    async fn run_stages(&mut self, problems: &mut Vec<Problem>) -> Result<(), Failure> {
        let has_steps = |plan: &Plan| !plan.steps.is_empty();
        let mut drafts = self.drafts(has_steps).await?;
        if drafts.iter().any(has_steps) && self.runner.is_unlocked().await {
            // Another run may have come between.
            self.scope.take();
            self.facts = self.survey_again(|_, _| false).await?.into();
            drafts = self.drafts(has_steps).await?;
        }
        while let Some(plan) = drafts.pop_front() {
            let later = drafts.iter().flat_map(Plan::consent).filter(|_| has_steps(&plan));
            self.runner.agree(&self.facts, &plan, &Vec::from_iter(later.cloned())).await?;
            let stage = self.procedure.stages().swap_remove(self.plans.len());
            self.plans.push(plan.clone());
            if !has_steps(&plan) {
                problems.extend(plan.problems);
                continue;
            }
            self.runner.execute(&self.facts, &plan).await?;
            let outdates_drafts = !stage.is_transparent || plan.changes().next().is_some();
            if outdates_drafts && self.pass_over_idle_stages() {
                self.facts = self.survey_again(stage.is_catching_up).await?.into();
                drafts = self.drafts(has_steps).await?;
            }
        }
        Ok(())
    }

    /// Returns whether a stage is left.
    fn pass_over_idle_stages(&mut self) -> bool {
        let world = self.runner.world(&self.facts);
        for stage in self.procedure.stages().into_iter().skip(self.plans.len()) {
            if self.plans.iter().any(|plan| (stage.is_due_after)(&world, plan)) {
                return true;
            }
            self.plans.push(Plan::default());
        }
        false
    }

    async fn survey_again(&self, is_catching_up: fn(&Facts, &Facts) -> bool) -> Result<Facts, Failure> {
        let deadline = Instant::now() + self.runner.world(&self.facts).setting.timeouts.wait.min(GRACE);
        loop {
            let now = self.runner.survey(&|index| self.facts.host(index).is_some()).await?;
            if !is_catching_up(&self.facts, &now) || Instant::now() >= deadline {
                return Ok(now);
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

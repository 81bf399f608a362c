//! Carries a plan out.

use super::{Ended, Plan, Step, StepId, run_graph};
use crate::artifacts::Store;
use crate::base::{Activity, Code, Event, Failure, Problem, TaskId};
use crate::facts::{ClusterFacts, Facts, Fleet, HostFacts};
use crate::kube::{Kube, Node, Watch};
use crate::remote::{Remote, Script};
use anyhow::{Context as _, Result};
use futures_util::future::{LocalBoxFuture, join_all};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// What is left untidy expires by itself, so an interruption does not wait long.
const TIDYING: Duration = Duration::from_secs(3);
/// Rides out an etcd election, or a controller that edits the same object.
pub const BRIEFLY: Duration = Duration::from_secs(30);

/// What a step does: data that the plan has decided, and how to carry it out. Each feature brings its own kinds.
pub trait Work: Any {
    fn perform(&self, cx: &Context) -> impl Future<Output = Result<()>>;
}

/// [`Work`] of any kind.
pub trait AnyWork: Any {
    fn start<'a>(&'a self, cx: &'a Context) -> LocalBoxFuture<'a, Result<()>>;
}

impl<W: Work> AnyWork for W {
    fn start<'a>(&'a self, cx: &'a Context) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(self.perform(cx))
    }
}

/// On the step's host, or for the cluster on the plan's master.
impl Work for Script {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        cx.change(self).await
    }
}

/// What the steps of one plan share.
pub struct Run<'a> {
    pub fleet: &'a Fleet,
    pub store: &'a Store,
    pub facts: &'a Facts,
    pub plan: &'a Plan,
    pub succeeded: Vec<Cell<bool>>,
    pub failed_hosts: RefCell<BTreeSet<usize>>,
    pub step_ended: tokio::sync::Notify,
    kube: Kube,
    nodes: OnceCell<Watch<Node>>,
}

/// One step at work.
pub struct Context<'a> {
    pub run: &'a Run<'a>,
    pub step: &'a Step,
    pub activity: &'a Activity,
}

impl Context<'_> {
    pub fn index(&self) -> usize {
        self.step.host.unwrap_or(self.run.plan.via)
    }

    pub fn remote(&self) -> &Remote {
        &self.run.fleet.remotes[self.index()]
    }

    /// About the step's host.
    pub fn warn(&self, code: Code, message: String) {
        self.run.fleet.events.warn(code, Some(self.remote().name()), &message);
    }

    pub fn warn_of_cluster(&self, code: Code, message: String) {
        self.run.fleet.events.warn(code, None, &message);
    }

    /// As it was before the plan's first step.
    pub fn cluster(&self) -> Option<&ClusterFacts> {
        self.run.facts.cluster.as_ref()
    }

    pub fn facts(&self) -> Result<&HostFacts> {
        self.run.facts.host(self.index()).context("the host was not reached")
    }

    pub fn kube(&self) -> &Kube {
        &self.run.kube
    }

    pub fn nodes(&self) -> &Watch<Node> {
        self.run.nodes.get_or_init(|| Watch::start(self.kube(), "/api/v1/nodes"))
    }

    pub fn patience(&self) -> Duration {
        self.run.fleet.timeouts.wait
    }

    pub fn succeeded(&self, step: StepId) -> bool {
        self.run.succeeded[step].get()
    }

    pub async fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        retry(self.patience(), attempt).await
    }

    pub async fn retry_briefly<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        retry(self.patience().min(BRIEFLY), attempt).await
    }

    /// Waits until `check` no longer says what is missing.
    pub async fn until<T: DeserializeOwned + Send + Sync + 'static, R>(
        &self,
        watch: &Watch<T>,
        check: impl Fn(&BTreeMap<String, T>) -> Result<R, String>,
    ) -> Result<R> {
        watch.until(self.patience(), check).await.map_err(|missing| late(self.patience(), missing))
    }

    /// This and the next three are [`Kube`]'s calls, tried until the time is up.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<()> {
        self.retry(async || self.kube().run(arguments, "").await.map(drop)).await
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        self.retry(async || self.kube().get(&format!("/api/v1/nodes/{name}")).await).await
    }

    pub async fn patch(&self, target: &[&str], merge: &Value) -> Result<()> {
        self.retry(async || self.kube().patch(target, merge).await).await
    }

    pub async fn note_setting(&self, key: &str, value: &str) -> Result<()> {
        self.retry(async || self.kube().note_setting(key, value).await).await
    }

    pub async fn change(&self, script: &Script) -> Result<()> {
        self.remote().change(script, &|text| self.activity.say(text)).await
    }

    /// For a script that may run on any master, and may run again.
    pub async fn change_cluster(&self, script: &Script) -> Result<()> {
        let (used, on_said) = (self.kube().master(), |text: &str| self.activity.say(text));
        match used.change(script, &on_said).await {
            Err(_) if self.kube().switch_from(used).await => self.kube().master().change(script, &on_said).await,
            result => result,
        }
    }
}

/// Runs every step that it can. Returns those that succeeded, and what went wrong.
/// None starts while `pause` is held, and `stop` ends the run early.
pub async fn execute(
    fleet: &Fleet,
    store: &Store,
    facts: &Facts,
    plan: &Plan,
    pause: &tokio::sync::Mutex<()>,
    stop: impl Future<Output = Problem>,
) -> (Vec<StepId>, Vec<Problem>) {
    let remote = |index: &usize| fleet.remotes[*index].clone();
    let run = Run {
        fleet,
        store,
        facts,
        plan,
        succeeded: vec![Cell::new(false); plan.steps.len()],
        failed_hosts: RefCell::default(),
        step_ended: tokio::sync::Notify::new(),
        kube: Kube::new(remote(&plan.via), plan.stand_ins.iter().flatten().map(remote)),
        nodes: OnceCell::new(),
    };

    fleet.events.emit(Event::Planned { steps: plan.steps.iter().filter(|step| step.work.is_some()).count() });

    let problems = RefCell::new(Vec::new());
    // A barrier stands for the displayed steps behind it; the one that started last is enough for the critical path.
    let displayed = vec![Cell::new(None::<TaskId>); plan.steps.len()];
    let start = async |id: StepId| {
        let step = &plan.steps[id];
        let waited_for: Vec<_> =
            step.needs.iter().chain(&step.after).filter_map(|earlier| displayed[*earlier].get()).collect();
        let Some(work) = &step.work else {
            displayed[id].set(waited_for.into_iter().max());
            run.succeeded[id].set(true);
            return true;
        };
        drop(pause.lock().await);
        let host = step.host.map(|index| fleet.remotes[index].name());
        let activity = Activity::start(&fleet.events, host, step.name, &step.summary, waited_for);
        displayed[id].set(Some(activity.id()));
        let result = work.start(&Context { run: &run, step, activity: &activity }).await;
        match activity.end(result) {
            Ok(()) => run.succeeded[id].set(true),
            Err(error) => {
                run.failed_hosts.borrow_mut().extend(step.host);
                let found =
                    error.downcast::<Failure>().unwrap_or_else(|error| Problem::from_error(step.name, &error).into());
                let placed =
                    |problem: Problem| Problem { host: host.map(Into::into).or(problem.host.clone()), ..problem };
                problems.borrow_mut().extend(found.0.into_iter().map(placed));
            }
        }
        run.step_ended.notify_waiters();
        run.succeeded[id].get()
    };
    let stopped = tokio::select! {
        ended = run_graph(&plan.steps, fleet.parallel, &start) => {
            let is_skipped = |(ended, step): &(&Ended, &Step)| **ended == Ended::Skipped && step.work.is_some();
            fleet.events.emit(Event::Skipped { steps: ended.iter().zip(&plan.steps).filter(is_skipped).count() });
            None
        }
        problem = stop => Some(problem),
    };
    if let Some(problem) = stopped {
        problems.borrow_mut().push(problem);
        let is_owed = |id: &StepId| {
            let step = &plan.steps[*id];
            step.tidies && !run.succeeded[*id].get() && step.needs.iter().all(|need| run.succeeded[*need].get())
        };
        let _ = tokio::time::timeout(TIDYING, join_all((0..plan.steps.len()).filter(is_owed).map(start))).await;
    }
    ((0..plan.steps.len()).filter(|id| run.succeeded[*id].get()).collect(), problems.take())
}

/// Tries `attempt` until it succeeds or the time is up, for what no watch can tell.
pub async fn retry<T>(limit: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = tokio::time::Instant::now() + limit;
    loop {
        match attempt().await {
            Err(_) if tokio::time::Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(500)).await,
            result => return result,
        }
    }
}

/// The error of a watch that timed out.
pub fn late(limit: Duration, missing: Option<String>) -> anyhow::Error {
    let missing = missing.unwrap_or("the API server does not answer".into());
    anyhow::anyhow!("after {}: {missing}\n`kbs doctor` looks for the cause", humantime::format_duration(limit))
}

//! The real driver and the real procedures, over a simulated site. The judge sees every step.

use super::judge::Judge;
use super::{Command, adoptions, marks, outer_etcd, rules};
use crate::simulation::{Outcome, Site, Survey, renderings};
use futures_util::FutureExt;
use kbs::artifacts::Store;
use kbs::base::{Failure, Problem, Version};
use kbs::cluster::addons::{Addon, Id};
use kbs::cluster::control_plane::Renderings;
use kbs::cluster::security::encryption::Reading;
use kbs::cluster::up::Request;
use kbs::facts::Facts;
use kbs::graph::{Consent, Plan};
use kbs::inventory::Inventory;
use kbs::model::{Scope, Setting, World};
use kbs::procedure::driver::{Driver, Runner};
use kbs::procedure::{Later, Procedure, Reader};
use kbs::remote::{Script, Timeouts};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

/// Where a run ends: in which of the plans that it executes, at which step, and how that step fares.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub round: usize,
    pub step: usize,
    pub outcome: Outcome,
}

/// One command's run.
pub struct Rehearsal {
    pub site: RefCell<Site>,
    pub start: Survey,
    /// How many steps that change something have begun.
    pub changes: Cell<usize>,
    /// How the judge takes plans that restore nothing.
    command: Command,
    /// Likewise, for the plan in which `replace` takes its old node out.
    removal: Option<Command>,
    cut: Option<Cut>,
    rounds: Cell<usize>,
    agreed: RefCell<Vec<Consent>>,
    store: Store,
}

impl Rehearsal {
    pub fn new(site: &Site, command: Command, cut: Option<Cut>) -> Self {
        let start = marks::survey(site);
        let store = Store::new(&start.inventory, None, Duration::ZERO).unwrap();
        let (changes, rounds, agreed) = Default::default();
        Self { site: site.clone().into(), start, changes, command, removal: None, cut, rounds, agreed, store }
    }

    pub fn also_removing(self, index: usize) -> Self {
        Self { removal: Some(Command::Drain([index].into())), ..self }
    }

    /// Also returns the plan of each stage that has begun.
    pub fn drive(&self, procedure: &dyn Procedure) -> (Result<(), Failure>, Vec<Plan>) {
        let limit = |_: &World| Ok(Scope(if let Command::Add(new) = &self.command { Some(new.clone()) } else { None }));
        let mut driver = Driver::new(self, procedure, self.start.facts.clone(), &limit);
        (driver.run().now_or_never().unwrap(), driver.plans)
    }

    pub fn apply(&self, plan: &Plan) -> Result<(), Failure> {
        self.execute(&self.start.facts, plan).now_or_never().unwrap()
    }
}

impl Reader for Rehearsal {
    fn inventory(&self) -> &Inventory {
        &self.start.inventory
    }

    fn store(&self) -> &Store {
        &self.store
    }

    fn setting(&self, version: Version) -> Setting {
        Setting { version, timeouts: Timeouts::new(Some(Duration::ZERO)), ..self.start.setting() }
    }

    fn read<'a>(
        &'a self,
        _: Option<&'a str>,
        scripts: BTreeMap<usize, Script>,
    ) -> Later<'a, Result<BTreeMap<usize, String>, Failure>> {
        let answer = |(index, script): (usize, Script)| match script.name() == Reading::script().name() {
            true => (index, marks::keys_on(&self.site.borrow(), self.start.hosts[index])),
            false if script.name().ends_with("look") => {
                (index, adoptions::look() + outer_etcd::look(&self.site.borrow().hosts[self.start.hosts[index]]))
            }
            false => (index, String::new()),
        };
        Box::pin(std::future::ready(Ok(scripts.into_iter().map(answer).collect())))
    }

    fn renderings<'a>(&'a self, world: &'a World) -> Later<'a, Renderings> {
        Box::pin(async { renderings(world) })
    }

    /// A cluster with a pod on a host's port is always owed a manifest.
    fn reviewed<'a>(&'a self, world: &'a World, request: &'a Request) -> Later<'a, Result<Request, Problem>> {
        let text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
        let has_ports = world.cluster.is_some_and(|cluster| !cluster.host_ports.is_empty());
        let addons = Vec::from_iter(has_ports.then(|| Addon::of_manifest(Id::Manifest("a".into()), text.into())));
        Box::pin(async { Ok(Request { addons, ..request.clone() }) })
    }

    fn mind_evictions<'a>(&'a self, _: &'a mut Plan) -> Later<'a, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }
}

impl Runner for Rehearsal {
    async fn survey(&self, _: &dyn Fn(usize) -> bool) -> Result<Facts, Failure> {
        Ok(marks::survey(&self.site.borrow()).facts)
    }

    async fn agree(&self, _: &Facts, _: &Plan, _: &[Consent]) -> Result<(), Failure> {
        Ok(())
    }

    async fn execute(&self, facts: &Facts, plan: &Plan) -> Result<(), Failure> {
        let (site, agreed) = (&mut *self.site.borrow_mut(), &mut *self.agreed.borrow_mut());
        agreed.extend(plan.consent().cloned());
        let (before, round) = (site.clone(), self.rounds.replace(self.rounds.get() + 1));
        let survey = Survey { facts: facts.clone(), ..marks::survey(site) };
        let restores = plan.steps.iter().any(|step| step.name == "restore");
        let removes = |drain: &&Command| {
            let is_old = |host| matches!(drain, Command::Drain(old) if old.contains(&host));
            plan.steps.iter().any(|step| ["reset", "delete-node"].contains(&step.name) && step.host.is_some_and(is_old))
        };
        let command = self.removal.as_ref().filter(removes).unwrap_or(&self.command);
        let command = if restores { &Command::Restore(None) } else { command };
        rules::check(plan);
        let judge = Judge { before: &before, survey: &survey, command, force: false, plan, agreed };
        for (id, step) in plan.steps.iter().enumerate() {
            let cut = self.cut.filter(|cut| (cut.round, cut.step) == (round, id));
            let outcome = cut.map_or(Outcome::Done, |cut| cut.outcome);
            judge.step(site, step).unwrap_or_else(|why| panic!("{why}, at `{}`", step.summary));
            // `stop` ends etcd on purpose.
            let protected = if step.name == "end-etcd" { Vec::new() } else { judge.protected(site) };
            self.changes.set(self.changes.get() + usize::from(step.changes));
            let succeeded = site.perform(&survey, plan, step, outcome);
            if outcome != Outcome::Failed {
                marks::leave(site, survey.hosts[step.host.unwrap_or(plan.via)], step, outcome == Outcome::Done);
            }
            assert!(protected.into_iter().all(|cluster| site.has_quorum(cluster)), "quorum lost at `{}`", step.summary);
            if !succeeded || cut.is_some() {
                return Err(Problem::failed(step.name, &step.summary).into());
            }
        }
        Failure::unless_empty(plan.problems.clone())
    }
}

//! A command's time with the hosts: the lock, then rounds of facts, plan and run.

mod admission;
pub mod app;
pub mod closing;
mod driving;
mod edits;
pub mod flags;
pub mod git;
pub mod limit;
mod rolling;
pub mod shown;

use crate::artifacts::Store;
use crate::base::{Exit, Failure, InStep, Problem};
use crate::cluster::membership::destroy::remains;
use crate::cluster::membership::prepare;
use crate::facts::{Facts, Fleet, HostFacts, Questions};
use crate::graph::{Consent, Plan, Step};
use crate::inventory::{Host, Inventory};
use crate::model::World;
use crate::model::quorum::Electorate;
use crate::procedure::Reader;
use crate::procedure::driver::Runner;
use crate::remote::{Budget, ClusterLock, Dialer, Held, Script, Timeouts, Traffic, lock_probe, raise_open_files};
use app::{App, is_called};
use flags::{Format, InventoryArg};
use itertools::Itertools;
use serde_json::{Value, json};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use tokio::sync::Mutex;

/// About the most that fit in 1,024 open files.
const PARALLEL: usize = 40;

pub struct Session<'a> {
    pub app: &'a App,
    pub fleet: Fleet,
    pub store: Store,
    lock: Mutex<Option<ClusterLock>>,
    agreed: RefCell<BTreeSet<Consent>>,
    /// Whether the inventory's name has been found to fit, or may replace the cluster's.
    is_named: Cell<bool>,
    /// The command's name, where unfinished work may admit it.
    command: &'static str,
    /// Whether procedures are only printed, which takes no lock.
    is_preview: bool,
    /// What this command's surveys add to the probe.
    extra_probe: Option<Script>,
}

fn asking_also(extra: Option<Script>) -> impl Fn(&Host) -> Questions {
    move |host| {
        let mut questions = prepare::questions(host);
        questions.extra.extend(extra.clone());
        questions
    }
}

impl<'a> Session<'a> {
    pub fn new(app: &'a App, inventory: Inventory) -> Result<Self, Failure> {
        Self::open(app, inventory, app.global.parallel.map(usize::from), Traffic::Text)
    }

    pub fn for_backups(app: &'a App, inventory: Inventory) -> Result<Self, Failure> {
        Self::open(app, inventory, app.global.parallel.map(usize::from), Traffic::LargeFiles)
    }

    /// Here `--parallel` counts workers that are down at once. Logins and downloads keep the usual width.
    pub fn for_a_roll(app: &'a App, source: &InventoryArg) -> Result<Self, Failure> {
        Self::open(app, app.load(source)?, None, Traffic::Text)
    }

    /// Its facts also say what a reset for good has to erase.
    pub fn erasing(self, keeps_backups: bool) -> Self {
        Self { extra_probe: Some(remains::probe(self.inventory(), keeps_backups)), ..self }
    }

    fn open(app: &'a App, inventory: Inventory, parallel: Option<usize>, traffic: Traffic) -> Result<Self, Failure> {
        let timeouts = Timeouts::new(app.global.timeout);
        let store = Store::new(&inventory, app.global.bundle.as_deref(), timeouts.step);
        let store = store.map_err(|error| Problem::usage("bundle", format!("{error:#}")))?;
        let open_files = raise_open_files();
        let budget = Budget::within(open_files, parallel.unwrap_or(PARALLEL));
        if budget.hosts < parallel.unwrap_or(0).min(inventory.hosts.len()) {
            let hosts = budget.hosts;
            let message =
                format!("--parallel is lowered to {hosts}, to fit in {open_files} open files. Raise `ulimit -n`");
            app.warn("OpenFiles", None, message);
        }
        let uploads = store.has_bundle() || inventory.hosts.iter().any(|host| host.settings.install.upload);
        let traffic = if uploads { Traffic::LargeFiles } else { traffic };
        let dialer =
            Dialer::new(app.sudo_password()?, timeouts, budget, traffic, app.events.clone()).in_step("connect")?;
        let fleet = Fleet::new(inventory, dialer, app.events.clone(), timeouts, budget.hosts, prepare::questions);
        Ok(Self {
            app,
            fleet,
            store,
            lock: Mutex::default(),
            agreed: RefCell::default(),
            is_named: false.into(),
            command: "",
            is_preview: false,
            extra_probe: None,
        })
    }

    pub fn inventory(&self) -> &Inventory {
        &self.fleet.inventory
    }

    /// Facts for a command that changes nothing: no lock, and no wait for a dead host.
    pub async fn look(&self) -> Facts {
        self.fleet.survey(&prepare::questions, &|_| false, false).await
    }

    /// Facts for a run that may have nothing to do. Where the cluster is at rest, the lock is left for the driver to take.
    pub async fn glance(&self, needed: &dyn Fn(usize) -> bool) -> Result<Facts, Failure> {
        let facts = self.fleet.survey(&asking_also(Some(lock_probe())), needed, false).await;
        let is_at_rest = |host: &HostFacts| {
            let is_free = host.extra.get("lock").is_some_and(|held| held.trim().is_empty());
            is_free && host.busy.is_empty() && host.has_cluster_state()
        };
        if facts.cluster.is_some() && facts.hosts.iter().all(|host| host.as_ref().is_ok_and(is_at_rest)) {
            self.app.extend_field("changes", []);
            let (was_named, admitted) = (self.is_named.get(), self.admit(&facts));
            // Until the lock is taken, another run may put a cluster of another name there.
            self.is_named.set(was_named);
            return admitted.map(|()| facts);
        }
        self.fleet.keep_failed_logins(&facts);
        self.survey(needed).await
    }

    /// Facts under the lock. `needed` picks the hosts that are waited for.
    pub async fn survey(&self, needed: &dyn Fn(usize) -> bool) -> Result<Facts, Failure> {
        if self.is_preview {
            let facts = self.look().await;
            return self.admit(&facts).map(|()| facts);
        }
        self.app.extend_field("changes", []);
        let (mut slot, wait) = (self.lock.lock().await, self.app.global.wait_lock.unwrap_or_default());
        let lock = match &mut *slot {
            Some(lock) => lock,
            None => {
                let lock = slot.insert(self.fleet.lock(needed, wait).await?);
                self.app.ensure_inventory_is_current()?;
                lock
            }
        };
        lock.forget_lapses();
        let facts = self.fleet.survey(&asking_also(self.extra_probe.clone()), needed, true).await;
        self.admit(&facts)?;
        self.fleet.widen_lock(lock, &facts, wait).await?;
        Ok(facts)
    }

    /// The one host that `text` names. The hosts are asked only for a name that the inventory does not have.
    pub async fn host_called(&self, text: &str) -> Result<usize, Problem> {
        let is_written = self.inventory().hosts.iter().any(|host| is_called(host, text));
        let facts = if is_written { Facts::default() } else { self.look().await };
        let unknown = || Problem::usage("usage", format!("`{text}` is not a host or a node of the inventory"));
        let unseen = facts.unreachable().next().filter(|_| facts.cluster.is_none()).map(|(_, why)| why.clone());
        self.find(&self.world(&facts), text)?.ok_or_else(|| unseen.unwrap_or_else(unknown))
    }

    /// The world at the version that runs.
    pub fn world<'w>(&'w self, facts: &'w Facts) -> World<'w> {
        Reader::world(self, facts)
    }

    /// The listed host that `text` names: as written, by its node's name, or by its address.
    pub fn find(&self, world: &World, text: &str) -> Result<Option<usize>, Problem> {
        let written: Vec<_> = self.inventory().hosts.iter().positions(|host| is_called(host, text)).collect();
        if written.len() > 1 {
            let message = format!("`{text}` matches several hosts. Name one, with its port, or use its node name");
            return Err(Problem::usage("usage", message));
        }
        let address = text.parse().ok();
        let reached = world.machines.iter().find(|machine| {
            machine.name == text || address.is_some_and(|address| machine.addresses.contains(&address))
        });
        let absent = world.absent.iter().find(|(_, _, node)| node.is_some_and(|node| node.name == text));
        Ok(written.first().copied().or(reached.map(|machine| machine.index)).or(absent.map(|(index, ..)| *index)))
    }

    fn change(&self, step: &Step) -> Value {
        json!({"host": step.host.map(|index| &self.inventory().hosts[index].host), "step": step.name, "summary": step.summary})
    }

    fn warn(&self, plan: &Plan) {
        plan.warnings.iter().for_each(|warning| self.app.mention(warning.clone()));
    }

    /// Lists the plan's changes by host, with their diffs.
    pub fn show(&self, facts: &Facts, plan: &Plan) {
        self.warn(plan);
        let with_diff = |step: &Step| {
            let mut change = self.change(step);
            change["diff"] = json!(step.diff.as_deref());
            change
        };
        // Text never prints these copies, and a fleet's take many megabytes.
        if self.app.global.output != Format::Text {
            self.app.extend_field("changes", plan.changes().map(with_diff));
        }
        let hosts = &self.inventory().hosts;
        let unseen: Vec<_> = facts.unreachable().map(|(index, _)| &hosts[index].host).collect();
        let count = shown::count(plan).unwrap_or_else(|| match () {
            _ if !unseen.is_empty() => "The hosts that answered need nothing.".into(),
            _ if !plan.problems.is_empty() => "Nothing can be changed until the errors are fixed.".into(),
            _ => "No changes.".into(),
        });
        self.app.remark(shown::changes(plan, hosts, self.app.global.verbose) + &count);
        if !unseen.is_empty() {
            self.app.remark(format!("kbs could not look at {}.", crate::base::joined(unseen, ", ")));
        }
    }

    /// Asks for what the operator has not yet agreed to in this command.
    pub async fn ask<'c>(&self, consent: impl IntoIterator<Item = &'c Consent>) -> Result<(), Problem> {
        let new: Vec<_> =
            consent.into_iter().filter(|one| !self.agreed.borrow().contains(one)).unique().cloned().collect();
        self.app.consent(&Consent::lines(&new)).await?;
        self.agreed.borrow_mut().extend(new);
        Ok(())
    }

    /// Those whose lock the plan needs, if this run holds it.
    async fn electorate(&self, facts: &Facts, plan: &Plan) -> Result<Electorate, Failure> {
        let exempt = plan.without_majority || plan.changes().next().is_none();
        let electorate = if exempt { Electorate::anyone() } else { Electorate::of(&self.world(facts)) };
        let held = self.lock.lock().await.as_ref().map(ClusterLock::held).unwrap_or_default();
        match electorate.lock_obstacle(&held) {
            Some(why) => Err(Failure(
                [Problem::refused("LockMajority", why).during("lock")]
                    .into_iter()
                    .chain(plan.problems.clone())
                    .collect(),
            )),
            None => Ok(electorate),
        }
    }

    /// For a command of one round.
    pub async fn apply(&self, facts: &Facts, plan: &Plan) -> Result<(), Failure> {
        let mut plan = plan.clone();
        self.mind_evictions(&mut plan).await?;
        self.agree(facts, &plan, &[]).await?;
        self.execute(facts, &plan).await
    }

    /// Ends when the lock is lost for good. Rolling work starts no step while it waits to have the lock back.
    async fn guard_lock(
        &self,
        lock: Option<&ClusterLock>,
        electorate: &Electorate,
        plan: &Plan,
        pause: &Mutex<()>,
    ) -> Problem {
        let Some(lock) = lock else { return std::future::pending().await };
        let enough = |held: &Held| !held.is_empty() && electorate.lock_obstacle(held).is_none();
        let why = loop {
            lock.lost(enough).await;
            let _paused = pause.lock().await;
            if plan.stand_ins.is_some() {
                if plan.outage.is_none() {
                    self.app.warn("LockLost", None, "the lock was lost, so no step starts until kbs has it again");
                }
                let patience = self.fleet.timeouts.wait + plan.outage.unwrap_or_default();
                match tokio::time::timeout(patience, lock.retaken(enough)).await {
                    Ok(true) => continue,
                    Ok(false) => break "the lock was lost, and another run has had it since",
                    Err(_) => {}
                }
            }
            break "the connection to too many masters was lost, and the lock with it";
        };
        Problem::new(Exit::Unreachable, "lock", format!("{why}. Run the command again")).coded("LockLost")
    }

    /// The only way to run a step.
    pub async fn execute(&self, facts: &Facts, plan: &Plan) -> Result<(), Failure> {
        let electorate = self.electorate(facts, plan).await?;
        self.ask(plan.consent()).await?;
        let lock = self.lock.lock().await;
        let pause = Mutex::new(());
        let lost = self.guard_lock(lock.as_ref(), &electorate, plan, &pause);
        let stop = async {
            tokio::select! { problem = lost => problem, problem = self.app.interruption() => problem }
        };

        self.app.executing.set(true);
        let (done, mut problems) = crate::graph::execute(&self.fleet, &self.store, facts, plan, &pause, stop).await;
        self.app.executing.set(false);

        let changes = done.iter().map(|id| &plan.steps[*id]).filter(|step| step.changes);
        self.app.extend_field("changes", changes.map(|step| self.change(step)));
        problems.extend(plan.problems.iter().cloned());
        Failure::unless_empty(problems)
    }
}

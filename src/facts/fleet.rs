//! The inventory's hosts with their connections: logs in, locks, and gathers facts in parallel.

use super::{ClusterFacts, Facts, HostFacts, Identity, Questions, cluster, needed, probe};
use crate::base::{Activity, Events, Exit, InStep, Problem};
use crate::inventory::{Host, Inventory, Role};
use crate::kube::{Component, Kube};
use crate::remote::{ClusterLock, Dialer, Login, Remote, Timeouts, script};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// How much older than the last host's facts the cluster's may be.
const FRESH: Duration = Duration::from_secs(2);

/// The cluster's probe through the first master, begun before it is known which master can speak for the cluster.
struct EarlyProbe {
    began: Instant,
    answer: AbortOnDropHandle<anyhow::Result<ClusterFacts>>,
}

pub struct Fleet {
    pub inventory: Inventory,
    pub remotes: Vec<Arc<Remote>>,
    pub events: Events,
    pub timeouts: Timeouts,
    pub parallel: usize,
    /// Listed workers that still run a control plane, and so hold the lock and speak for the cluster.
    pub demoted: Vec<usize>,
    dialer: Arc<Dialer>,
    /// What every probe asks.
    usual_questions: fn(&Host) -> Questions,
    /// Logins that have just failed, so that the next survey does not wait for them again.
    failed: RefCell<BTreeMap<usize, Problem>>,
}

impl Fleet {
    pub fn new(
        inventory: Inventory,
        dialer: Arc<Dialer>,
        events: Events,
        timeouts: Timeouts,
        parallel: usize,
        usual_questions: fn(&Host) -> Questions,
    ) -> Self {
        let remotes = inventory.hosts.iter().map(|host| dialer.remote(host)).collect();
        let (demoted, failed) = Default::default();
        Self { inventory, remotes, events, timeouts, parallel, demoted, dialer, usual_questions, failed }
    }

    /// Adds a host that the inventory does not list, and returns its index.
    pub fn push(&mut self, host: Host) -> usize {
        self.remotes.push(self.dialer.remote(&host));
        self.inventory.hosts.push(host);
        self.remotes.len() - 1
    }

    /// Goes on with another inventory.
    pub fn adopt(&mut self, inventory: Inventory) {
        self.remotes = inventory.hosts.iter().map(|host| self.dialer.remote(host)).collect();
        self.inventory = inventory;
    }

    pub fn kube(&self, master: usize) -> Kube {
        Kube::new(self.remotes[master].clone(), [])
    }

    fn is_master(&self, index: usize) -> bool {
        self.inventory.hosts[index].role == Role::Master || self.demoted.contains(&index)
    }

    /// Runs `work` for each index, `--parallel` at a time, and returns the results in order.
    pub async fn each<T>(&self, indices: impl IntoIterator<Item = usize>, work: impl AsyncFn(usize) -> T) -> Vec<T> {
        let work = &work;
        let running = stream::iter(indices).map(|index| async move { (index, work(index).await) });
        let results: Vec<_> = running.buffer_unordered(self.parallel).collect().await;
        results.into_iter().sorted_by_key(|(index, _)| *index).map(|(_, result)| result).collect()
    }

    /// `needed` picks the hosts that are worth waiting for.
    pub async fn lock(&self, needed: &dyn Fn(usize) -> bool, wait: Duration) -> Result<ClusterLock, Problem> {
        let deadline = Instant::now() + self.timeouts.login;
        // The first workers log in meanwhile, which costs nothing.
        let early = (0..self.remotes.len()).filter(|&index| self.is_master(index) || index < self.parallel);
        let early: Vec<_> = early.filter(|index| !self.failed.borrow().contains_key(index)).collect();
        let log_in = async |index: usize| {
            let login = self.connect(index, needed(index).then_some(deadline)).await;
            // For the probe, on a master for the lock, and on the first one for the calls to its API.
            self.remotes[index].open_shells(1 + usize::from(self.is_master(index)) + usize::from(index == 0)).await;
            (index, login)
        };
        let mut masters = Vec::new();
        for (index, login) in self.each(early, log_in).await {
            match login {
                Ok(login) if self.is_master(index) => masters.push((login, self.remotes[index].clone())),
                Ok(_) => {}
                Err(problem) => drop(self.failed.borrow_mut().insert(index, problem)),
            }
        }
        let activity = Activity::start(&self.events, None, "lock", "take the cluster lock", Vec::new());
        // A master that cannot hold the lock counts as one that was not reached.
        let on_unusable = |master: &Arc<Remote>, problem| {
            let index = self.remotes.iter().position(|remote| Arc::ptr_eq(remote, master));
            self.failed.borrow_mut().extend(index.map(|index| (index, problem)));
        };
        let mut lock = ClusterLock::default();
        let taken = lock.take(masters, wait, |text| activity.say(text), on_unusable).await;
        activity.end(taken).map(|()| lock)
    }

    /// For a survey that follows this one at once.
    pub fn keep_failed_logins(&self, facts: &Facts) {
        let failed = facts.unreachable().filter(|(_, why)| why.step == "connect");
        self.failed.borrow_mut().extend(failed.map(|(index, why)| (index, why.clone())));
    }

    /// Adds the masters that have come within reach since the lock was taken.
    pub async fn widen_lock(&self, lock: &mut ClusterLock, facts: &Facts, wait: Duration) -> Result<(), Problem> {
        let masters = facts.reached().filter(|(index, _)| self.is_master(*index));
        let login = |host: &HostFacts| Login {
            machine_id: host.machine_id.clone(),
            address: host.login_address,
            caller: host.operator,
        };
        let masters = masters.map(|(index, host)| (login(host), self.remotes[index].clone()));
        lock.take(masters.collect(), wait, |_| {}, |_, _| {}).await
    }

    async fn connect(&self, index: usize, deadline: Option<Instant>) -> Result<Login, Problem> {
        let remote = &self.remotes[index];
        let activity = Activity::start(&self.events, Some(remote.name()), "connect", "log in", Vec::new());
        activity.end(remote.connect(deadline).await)
    }

    /// With `settle`, waits for steps that an earlier run left, so that the facts stay true.
    pub async fn survey(
        &self,
        questions: &dyn Fn(&Host) -> Questions,
        needed: &dyn Fn(usize) -> bool,
        settle: bool,
    ) -> Facts {
        let deadline = Instant::now() + self.timeouts.login;
        let early = RefCell::new(None);
        let probe_host = async |index: usize| {
            if let Some(problem) = self.failed.borrow_mut().remove(&index) {
                return Err(problem);
            }
            self.connect(index, needed(index).then_some(deadline)).await?;
            if index == 0 && !settle {
                let kube = self.kube(index);
                let answer = AbortOnDropHandle::new(tokio::spawn(async move { cluster::probe(&kube, index).await }));
                early.replace(Some(EarlyProbe { began: Instant::now(), answer }));
            }
            let questions = questions(&self.remotes[index].host);
            self.probe(index, questions, settle).await.map_err(|problem| problem.on(self.remotes[index].name()))
        };
        let mut facts = Facts { hosts: self.each(0..self.remotes.len(), probe_host).await, ..Facts::default() };
        self.ask_cluster(&mut facts, early.take().filter(|early| early.began.elapsed() < FRESH)).await;
        self.ask_newcomers(&mut facts).await;
        facts.migrate(&self.inventory);
        facts
    }

    /// Only the cluster can tell which files a host needs before it joins. With kubeadm's defaults there are none.
    async fn ask_newcomers(&self, facts: &mut Facts) {
        let Some(cluster) = &facts.cluster else { return };
        let is_new = |host: &HostFacts| host.record.is_unfinished() || !host.has_cluster_state();
        let is_promoted = |index: usize, host: &HostFacts| self.is_master(index) && !host.is_control_plane();
        let paths = |index: usize| needed::files(&cluster.config, &cluster.kubelet_config, self.is_master(index));
        let asked = facts
            .reached()
            .filter(|(index, host)| (is_new(host) || is_promoted(*index, host)) && !paths(*index).is_empty());
        let ask = async |index: usize| (index, needed::lacking(&self.remotes[index], &paths(index)).await);
        let answers = self.each(asked.map(|(index, _)| index).collect::<Vec<_>>(), ask).await;
        for (index, answer) in answers {
            match (answer.in_step("probe"), &mut facts.hosts[index]) {
                (Ok(lacking), Ok(host)) => host.lacking = lacking,
                (Err(problem), host) => *host = Err(problem.on(self.remotes[index].name())),
                (Ok(_), Err(_)) => {}
            }
        }
    }

    async fn probe(&self, index: usize, questions: Questions, settle: bool) -> Result<HostFacts, Problem> {
        let remote = &self.remotes[index];
        let activity = Activity::start(&self.events, Some(remote.name()), "probe", "read the host's facts", Vec::new());
        let look = async || probe::probe(remote, questions.clone()).await.in_step("probe");
        let mut facts = look().await?;
        if settle && facts.cloud_init && !facts.has_cluster_state() && !remote.host.settings.ignores("CloudInit") {
            activity.say("waiting for cloud-init");
            self.await_cloud_init(remote).await?;
            facts = look().await?;
        }
        if settle && !facts.busy.is_empty() {
            activity.say(&format!("waiting for {}, left running by an earlier run", facts.busy.join(", ")));
            let wait = script!("facts/await-steps").var("patience", self.timeouts.wait.as_secs());
            remote.read(&wait).await.in_step("probe")?;
            facts = look().await?;
        }
        activity.end(Ok(facts))
    }

    /// cloud-init may reboot the host, and go on afterwards.
    async fn await_cloud_init(&self, remote: &Remote) -> Result<(), Problem> {
        let script = script!("facts/await-cloud-init").var("patience", self.timeouts.step.as_secs().max(1));
        let deadline = Instant::now() + self.timeouts.step;
        loop {
            let waited = async { remote.start(&script).await?.output().await }.await;
            match waited.in_step("cloud-init") {
                Err(cut) if cut.exit == Exit::Unreachable && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    remote.connect(Some(deadline)).await?;
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    async fn ask_cluster(&self, facts: &mut Facts, mut early: Option<EarlyProbe>) {
        let masters: Vec<_> = facts.reached().filter(|(index, _)| self.is_master(*index)).collect();
        let claimants: Vec<_> = masters.iter().map(|(_, host)| *host).collect();
        let Some(identity) = Identity::chosen(&claimants, &facts.all_reached().collect_vec()) else { return };
        let activity = Activity::start(&self.events, None, "probe", "read the cluster's facts", Vec::new());
        let mut outcome = Err(Problem::failed("probe", "no master has a healthy etcd member, so etcd has no quorum"));
        let mut api_works = masters.iter().any(|(_, host)| host.vitals.is_well(Component::ApiServer));
        for (index, host) in witnesses(&masters, &identity) {
            let found = match early.take().filter(|_| index == 0) {
                Some(early) => early.answer.await.map_err(anyhow::Error::from).flatten(),
                None => cluster::probe(&self.kube(index), index).await,
            };
            // A master that lost etcd's data serves a new, empty cluster under the old CA.
            let empty = found.as_ref().err().and_then(|error| error.downcast_ref::<cluster::Empty>());
            outcome = if empty.is_some_and(|empty| host.record.cluster_id() != Some(&empty.id)) {
                api_works = false;
                Err(Problem::failed("probe", "its etcd has lost the cluster's data"))
            } else {
                found.in_step("probe")
            }
            .map_err(|problem| problem.on(self.remotes[index].name()));
            // Every master would give the same answer, and the next one's silence must not hide it.
            if outcome.as_ref().err().is_none_or(|problem| problem.exit == Exit::Refused) {
                break;
            }
        }
        let outcome = activity.end(outcome);
        facts.identity =
            Some(Identity { id: outcome.as_ref().ok().map(|found| found.id.clone()).or(identity.id), ca: identity.ca });
        (facts.silence, facts.cluster) = (outcome.as_ref().err().cloned(), outcome.ok());
        facts.api_works = api_works;
        facts.correct_records();
    }

    /// One host's facts again, with no word on the display.
    pub async fn probe_again(&self, index: usize) -> Result<HostFacts, Problem> {
        probe::probe(&self.remotes[index], (self.usual_questions)(&self.inventory.hosts[index])).await.in_step("probe")
    }

    /// The cluster's facts again, likewise.
    pub async fn ask_again(&self, via: usize) -> Result<ClusterFacts, Problem> {
        cluster::probe(&self.kube(via), via).await.in_step("probe")
    }
}

/// The masters that can speak for the cluster, best first.
pub fn witnesses<'a>(masters: &[(usize, &'a HostFacts)], identity: &Identity) -> Vec<(usize, &'a HostFacts)> {
    let able = |host: &HostFacts| {
        let stacked = host.files.contains_key(super::ETCD_MANIFEST)
            || host.api_flag("etcd-servers").is_some_and(|url| url.contains("127.0.0.1") || url.contains("[::1]"));
        identity.is_that_of(host) && host.api_endpoint().is_some() && (host.etcd_healthy || !stacked)
    };
    let rank = |&(index, host): &(usize, &HostFacts)| {
        let is_serving = host.vitals.is_well(Component::ApiServer);
        (Reverse(host.etcd_members.len()), host.record.is_unfinished(), !is_serving, index)
    };
    masters.iter().copied().filter(|(_, host)| able(host)).sorted_by_key(rank).collect()
}

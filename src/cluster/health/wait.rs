//! Looks at the cluster until it is healthy, and says what is wrong if it does not become so.

use super::gate::{Awaited, Gate};
use super::{Subject, elections, examine, ready};
use crate::base::{Event, Exit, Failure, Problem};
use crate::facts::{ClusterFacts, Fleet, HostFacts};
use crate::graph::Context;
use crate::inventory::Role;
use crate::kube::{Component, Node};
use crate::model::{Fault, Finding, Kind, State, some_of};
use crate::remote::script;
use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use k8s_openapi::api::core::v1;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// How often to look while the nodes are not even Ready. Each look takes time from hosts that are busy starting.
const SLOW_POLL: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(1);
/// A pod may fail twice while what it needs is still starting.
const CRASH_LOOP: u64 = 3;
/// That count also holds a pod's past, and a controller exits once whenever its API server restarts.
const SEEN_FAILING: u32 = 2;
/// For a pod whose next try is minutes away, or whose image cannot be pulled.
const LONG_BACK_OFF: Duration = Duration::from_secs(75);
/// Long enough for a master that has just booted.
const BRIEFLY: Duration = Duration::from_secs(60);
const MOST_QUOTED: usize = 10;
/// Stands between a finding and the lines of a pod's log that end it.
pub const LOG_QUOTE: &str = "\nits log ends: ";

/// The faults as findings, each with its program's last errors, or for a pod that never started, the kubelet's.
pub async fn explained<'s>(
    fleet: &Fleet,
    via: Option<usize>,
    states: impl IntoIterator<Item = &'s State>,
) -> Vec<Finding> {
    let faulty: Vec<_> = states.into_iter().filter_map(|state| state.finding().zip(state.fault.as_ref())).collect();
    let quote = async |at: usize| {
        let (finding, fault) = &faulty[at];
        let said = if at < MOST_QUOTED { last_words(fleet, via, fault).await } else { None };
        Finding { message: finding.message.clone() + said.as_deref().unwrap_or(""), ..finding.clone() }
    };
    fleet.each(0..faulty.len(), quote).await
}

/// `None` also where they cannot be read, which must not hide the fault.
async fn last_words(fleet: &Fleet, via: Option<usize>, fault: &Fault) -> Option<String> {
    if let Some((index, pod)) = &fault.log {
        let log = fleet.remotes[*index].read(&script!("cluster/health/pod-log").var("pod", pod)).await.ok()?;
        if !log.trim().is_empty() {
            return Some(format!("{LOG_QUOTE}{}", log.trim()));
        }
    }
    let (namespace, name) = fault.replaceable.as_ref()?;
    let path =
        format!("/api/v1/namespaces/{namespace}/events?fieldSelector=type%3DWarning,involvedObject.name%3D{name}");
    let events: Vec<v1::Event> = fleet.kube(via?).list(&path).await.ok()?;
    Some(format!(
        "\nits last warning: {}",
        events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message?
    ))
}

/// What earlier looks saw of one fault.
struct Seen {
    restarts: u64,
    /// At how many looks that count had risen.
    rises: u32,
    backing_off_since: Option<Instant>,
}

impl Seen {
    fn first(fault: &Fault) -> Self {
        Self { restarts: fault.restarts, rises: 0, backing_off_since: None }
    }

    /// Whether waiting longer is of no use.
    fn is_hopeless(&mut self, fault: &Fault, now: Instant) -> bool {
        self.rises += u32::from(fault.restarts > self.restarts);
        self.restarts = fault.restarts;
        if !fault.backing_off {
            return false;
        }
        let since = *self.backing_off_since.get_or_insert(now);
        fault.restarts >= CRASH_LOOP && self.rises >= SEEN_FAILING || now - since >= LONG_BACK_OFF
    }
}

struct Look {
    states: Vec<State>,
    cluster: Option<ClusterFacts>,
    /// What kept kbs from looking, and nodes of the wrong version.
    problems: Vec<Problem>,
}

struct Waiter<'a> {
    cx: &'a Context<'a>,
    gate: &'a Gate,
    hosts: Vec<&'a Awaited>,
    dns: bool,
    facts: BTreeMap<usize, HostFacts>,
    /// Nodes that were healthy at the last look, and are not asked again.
    settled: BTreeSet<usize>,
    orphans: elections::Orphans,
}

impl Waiter<'_> {
    async fn look(&mut self) -> Look {
        let fleet = self.cx.run.fleet;
        let due = self.hosts.iter().filter(|host| host.as_master || !self.settled.contains(&host.index));
        let probe = async |index: usize| (index, fleet.probe_again(index).await);
        let mut problems = Vec::new();
        for (index, probed) in fleet.each(due.map(|host| host.index).collect::<Vec<_>>(), probe).await {
            self.facts.remove(&index);
            match probed {
                Ok(facts) => drop(self.facts.insert(index, facts)),
                Err(problem) => problems.push(problem.on(fleet.remotes[index].name())),
            }
        }
        let serves =
            |index: &usize| self.facts.get(index).is_some_and(|facts| facts.vitals.is_well(Component::ApiServer));
        // Another master may serve an empty cluster of its own, so only one that was a member stands in.
        let is_sound = |host: &&&Awaited| !self.gate.old_faults.contains(&(host.name.clone(), Component::Etcd));
        let others = self.hosts.iter().filter(is_sound).map(|host| host.index);
        let via = [self.cx.run.plan.via].into_iter().chain(others).find(serves).unwrap_or(self.cx.run.plan.via);
        let mut cluster =
            fleet.ask_again(via).await.map_err(|problem| problems.push(problem.on(fleet.remotes[via].name()))).ok();
        let has_departed = |holder: &str| self.gate.departed.iter().any(|name| name.eq_ignore_ascii_case(holder));
        cluster.iter_mut().for_each(|cluster| cluster.leases.retain(|lease| !has_departed(&lease.holder)));
        if let Some(cluster) = &cluster {
            self.end_orphaned_leases(cluster, via).await;
        }

        let subjects = self.hosts.iter().map(|host| Subject {
            host: fleet.remotes[host.index].name(),
            index: Some(host.index),
            name: &host.name,
            facts: self.facts.get(&host.index),
            as_master: host.as_master,
            as_node: host.as_node,
        });
        let subjects: Vec<_> = subjects.collect();
        let states = examine(&self.gate.expected, cluster.as_ref(), &subjects, self.dns);
        for subject in subjects.iter().filter(|subject| subject.as_node) {
            let node = cluster.as_ref().and_then(|cluster| cluster.nodes.get(subject.name));
            let old = node.filter(|node| !self.gate.versions.are_reported_by(node));
            let message = format!("{} still reports its old version", subject.name);
            problems.extend(old.map(|_| Problem::failed("", message).on(subject.host)));
        }
        let faulty: BTreeSet<_> =
            states.iter().filter(|state| state.fault.is_some()).map(|state| state.node.as_str()).collect();
        let is_settled = |host: &&&Awaited| cluster.is_some() && !faulty.contains(host.name.as_str());
        self.settled = self.hosts.iter().filter(is_settled).map(|host| host.index).collect();
        Look { states, cluster, problems }
    }

    async fn end_orphaned_leases(&mut self, cluster: &ClusterFacts, via: usize) {
        let facts_of = |node: &Node| self.facts.get(&self.hosts.iter().find(|host| host.name == node.name)?.index);
        // One that was not seen may have the holder's hostname.
        let masters = cluster.nodes.values().filter(|node| node.role() == Role::Master).map(facts_of);
        let Some(masters) = masters.collect::<Option<Vec<_>>>() else { return };
        let releases = self.orphans.look(&cluster.leases, &masters, Instant::now()).into_iter().map(elections::release);
        // The lease runs out either way.
        let _ = self.cx.run.fleet.kube(via).batch(&Vec::from_iter(releases)).await;
    }

    /// A pod that has failed for long waits minutes for its next try, though the cause may be gone.
    async fn hasten(&self, fault: &Fault) {
        if let Some((namespace, name)) = fault.replaceable.as_ref().filter(|_| fault.backing_off && self.gate.is_last) {
            // The wait goes on either way.
            let _ = self.cx.kube().run(&["-n", namespace, "delete", "pod", "--wait=false", "--", name], "").await;
        }
    }

    fn warn(&self, finding: Finding) {
        self.cx.run.fleet.events.emit(Event::Warning(finding.as_warning()));
    }

    /// Of the nodes that the command did not touch.
    fn mention_others(&self, cluster: &ClusterFacts) {
        let awaited: BTreeMap<_, _> = self.hosts.iter().map(|host| (&host.name, host.as_node)).collect();
        let is_other = |node: &&Node| awaited.get(&node.name).is_none_or(|as_node| !as_node && !node.ready);
        let faulty = self.gate.old_faults.iter().filter_map(|(name, _)| cluster.nodes.get(name));
        let names: BTreeSet<_> = faulty.filter(is_other).map(|node| &node.name).collect();
        if !names.is_empty() {
            let message = format!("these other nodes were not healthy: {}", some_of(names));
            self.warn(Finding::warning("OtherNodes", message, "`kbs status` says why"));
        }
    }
}

pub async fn wait(cx: &Context<'_>, gate: &Gate) -> Result<()> {
    // A host where a step failed has an error of its own, and DNS may have nowhere to run without it.
    let is_due = |host: &&Awaited| {
        host.after.is_none_or(|step| cx.succeeded(step)) && !cx.run.failed_hosts.borrow().contains(&host.index)
    };
    let hosts: Vec<_> = gate.hosts.iter().filter(is_due).collect();
    if hosts.is_empty() {
        return Ok(());
    }
    let dns = gate.dns && hosts.len() == gate.hosts.len();
    let names: Vec<_> = hosts.iter().filter(|host| host.as_node).map(|host| host.name.clone()).collect();
    let mut likely = Box::pin(ready::nodes_and_dns(cx, &names, gate.versions, dns).fuse());
    let (facts, settled, orphans) = Default::default();
    let mut waiter = Waiter { cx, gate, hosts, dns, facts, settled, orphans };
    let (began, mut seen, mut told) = (Instant::now(), BTreeMap::new(), String::new());
    let dns_pods = cx.cluster().into_iter().flat_map(|cluster| &cluster.dns_pods);
    let mut old_dns_pods: BTreeSet<_> = dns_pods.map(|pod| pod.name.clone()).collect();
    loop {
        match likely.is_terminated() {
            true => sleep(POLL).await,
            false => drop(timeout(SLOW_POLL.min(cx.patience()), &mut likely).await),
        }
        let look = waiter.look().await;
        let is_old = |state: &State| gate.old_faults.contains(&state.key());
        let holds_up = |state: &&State| match state.fault.as_ref().map(|fault| fault.kind) {
            None | Some(Kind::NoRoom) => false,
            Some(Kind::Outdated) => gate.is_last,
            Some(Kind::Broken | Kind::Follows) => gate.is_last || !is_old(state),
        };
        let pending: Vec<_> = look.states.iter().filter(holds_up).collect();
        let has_no_room = |state: &&State| state.fault.as_ref().is_some_and(|fault| fault.kind == Kind::NoRoom);
        // A new cluster is whole only with every CoreDNS pod.
        let replicas = look.cluster.as_ref().map(|cluster| cluster.dns.unwrap_or_default());
        let dns_is_whole =
            !dns || cx.cluster().is_some() || replicas.is_some_and(|(available, wanted)| available >= wanted);
        let (now, is_late) = (Instant::now(), began.elapsed() >= cx.patience());
        if pending.is_empty() && look.problems.is_empty() && (dns_is_whole || is_late) {
            look.states.iter().filter(has_no_room).filter_map(State::finding).for_each(|finding| waiter.warn(finding));
            look.cluster.iter().filter(|_| gate.is_last).for_each(|cluster| waiter.mention_others(cluster));
            return Ok(());
        }

        seen.retain(|key, _| pending.iter().any(|state| state.key() == *key));
        let mut is_hopeless = false;
        for (state, fault) in pending.iter().filter_map(|state| Some((state, state.fault.as_ref()?))) {
            // CoreDNS is one component with several pods, which show one after another.
            let old_dns =
                fault.backing_off && fault.replaceable.as_ref().is_some_and(|(_, name)| old_dns_pods.remove(name));
            if (old_dns || !seen.contains_key(&state.key())) && is_old(state) {
                waiter.hasten(fault).await;
            }
            is_hopeless |= seen.entry(state.key()).or_insert(Seen::first(fault)).is_hopeless(fault, now);
        }
        let only_old = look.problems.is_empty() && !pending.is_empty() && pending.iter().all(|state| is_old(state));
        let has_waited = gate.is_brief && only_old && began.elapsed() >= BRIEFLY;
        if is_hopeless || is_late || has_waited {
            return Err(failure(cx, &pending, look.problems.clone(), began.elapsed()).await.into());
        }
        let waiting =
            some_of(pending.iter().map(|state| format!("{} {}", state.node, state.component.name()).trim().to_owned()));
        if waiting != told && !waiting.is_empty() && began.elapsed() >= SLOW_POLL {
            cx.activity.say(&format!("waiting for {waiting}"));
            told = waiting;
        }
    }
}

async fn failure(cx: &Context<'_>, pending: &[&State], others: Vec<Problem>, waited: Duration) -> Failure {
    let mut findings = explained(cx.run.fleet, Some(cx.run.plan.via), pending.iter().copied()).await;
    if findings.is_empty() && others.is_empty() {
        let unexplained = |state: &&State| Some(Finding { host: state.host.clone(), ..state.fault.clone()?.finding });
        findings.extend(pending.iter().filter_map(unexplained));
    }
    let waited = humantime::format_duration(Duration::from_secs(waited.as_secs()));
    let problems = findings.iter().map(|finding| finding.problem(Exit::Failed)).chain(others);
    let late = |one: Problem| Problem { step: cx.step.name.into(), message: format!("after {waited}: {one}"), ..one };
    Failure(problems.map(late).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_hopeless(looks: &[(u64, u64, bool)]) -> bool {
        let (start, mut seen) = (Instant::now(), None);
        looks.iter().any(|&(second, restarts, backing_off)| {
            let finding = Finding::error("", "", "");
            let fault = Fault { kind: Kind::Broken, finding, log: None, restarts, backing_off, replaceable: None };
            seen.get_or_insert(Seen::first(&fault)).is_hopeless(&fault, start + Duration::from_secs(second))
        })
    }

    #[test]
    fn a_wait_ends_early_only_for_a_pod_that_goes_on_failing() {
        assert!(is_hopeless(&[(0, 0, false), (5, 1, true), (35, 3, true)]));
        assert!(is_hopeless(&[(0, 0, true), (80, 0, true)]));
        assert!(!is_hopeless(&[(0, 0, false), (5, 1, true), (15, 2, true), (200, 3, false)]));
        assert!(!is_hopeless(&[(0, 9, true), (30, 9, true), (40, 10, false)]));
        assert!(!is_hopeless(&[(0, 4, true), (2, 5, false), (12, 5, true)]));
        assert!(is_hopeless(&[(0, 4, true), (2, 5, true), (22, 6, true)]));
    }
}

//! Keeps CoreDNS on more than one node. Its pods all go to the first node that turns Ready, and nothing else moves them.

use super::dns::{PODS, WHY, hasten_probes};
use super::health::Health;
use crate::base::{joined, sha256};
use crate::facts::ClusterFacts;
use crate::graph::{Context, Plan, Step, Work};
use crate::inventory::Role;
use crate::kube::placement::{admits, is_arriving};
use crate::kube::{Component, Node, Pod, pod_template, replicas};
use crate::model::{Finding, Machine, World};
use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PodSpec;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// On a pod that the scheduler put back beside the others: a hash of the nodes that it passed over.
pub const PASSED_OVER: &str = "kbs/passed-over";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments?fieldSelector=metadata.name=coredns";
const TRIES: usize = 2;
const TO_SETTLE: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They are spread, or have a fault that moving one would not mend.
    Leave,
    /// Pods or nodes are on their way.
    Unsettled,
    /// All are on this node, and no other would take one.
    Confined(String),
    /// All are on `home`. Deleting `pod` leaves a ready one, if there is any.
    Crowded { home: String, pod: String, others: String },
}

fn is_live(pod: &&Pod) -> bool {
    !pod.stopping && !pod.ended
}

fn judge<'n>(wanted: u32, template: &PodSpec, pods: &[Pod], nodes: impl Iterator<Item = &'n Node>) -> Verdict {
    let pods: Vec<_> = pods.iter().filter(is_live).collect();
    let homes: BTreeSet<_> = pods.iter().map(|pod| &pod.node).filter(|node| !node.is_empty()).collect();
    let Some(pod) = pods.iter().min_by_key(|pod| pod.ready) else { return Verdict::Leave };
    let is_rolling = pods.len() > wanted as usize || pods.iter().any(|other| other.owner != pod.owner);
    if wanted == 0 || homes.len() > 1 && !is_rolling || pods.iter().any(|pod| pod.keeps_failing()) {
        return Verdict::Leave;
    }
    let rooms: Vec<_> = nodes.filter(|node| admits(node, template)).collect();
    if is_rolling || pods.len() < wanted as usize || pods.iter().any(|pod| pod.node.is_empty()) {
        return if rooms.len() > 1 { Verdict::Unsettled } else { Verdict::Leave };
    }
    let home = pod.node.clone();
    let spare: Vec<_> = rooms.into_iter().filter(|node| node.name != home).collect();
    let others = sha256(joined(spare.iter().map(|node| &node.name), " "))[..16].to_owned();
    match () {
        () if wanted < 2 || spare.is_empty() => Verdict::Confined(home),
        () if pods.iter().any(|pod| pod.labels.get(PASSED_OVER) == Some(&others)) => Verdict::Confined(home),
        () if spare.iter().all(|node| is_arriving(node)) => Verdict::Unsettled,
        () => Verdict::Crowded { home, pod: pod.name.clone(), others },
    }
}

pub fn verdict(cluster: &ClusterFacts) -> Verdict {
    let wanted = cluster.dns.map_or(0, |(_, wanted)| wanted);
    judge(wanted, &cluster.dns_template, &cluster.dns_pods, cluster.nodes.values())
}

fn masters(world: &World) -> usize {
    world.nodes().filter(|node| node.role() == Role::Master).count()
}

/// An error only where `status` promises that any master may be switched off, and `up` can make that so.
pub fn finding(world: &World) -> Option<Finding> {
    let cluster = world.cluster.filter(|_| masters(world) > 1)?;
    let is_promised =
        |home: &str| masters(world) > 2 && cluster.nodes.get(home).is_some_and(|node| node.role() == Role::Master);
    let message = |home: &str| format!("CoreDNS runs only on {home}, so lookups would fail with that node");
    match verdict(cluster) {
        Verdict::Crowded { home, .. } => {
            Some(Finding::error_if(is_promised(&home), "CoreDNS", message(&home), "run `kbs up`"))
        }
        Verdict::Confined(home) if is_promised(&home) => {
            let fix = "give its Deployment two replicas, and another node that takes one. Then run `kbs up`";
            Some(Finding::warning("CoreDNS", message(&home), fix))
        }
        _ => None,
    }
}

fn step(work: impl Work + 'static) -> Step {
    Step::new(None, "dns-spread", "spread CoreDNS over two nodes", work).unchanging()
}

/// Ends a plan that may have moved CoreDNS's pods, or made room for one.
pub fn afterwards(plan: &mut Plan) {
    plan.add(step(Spread).needs(0..plan.steps.len()));
}

/// No wait for health comes first here, and a cluster with a fault may not replace the pod.
pub fn after_uncordon(plan: &mut Plan, world: &World) {
    let is_sound = world.faults().iter().all(|(_, component)| *component == Component::Dns);
    if is_sound && plan.changes().next().is_some() {
        afterwards(plan);
    }
}

/// Ends the plan of `up`. With one master no promise rests on it, so the pods move only when a node joins a running
/// cluster that kbs built. A first `up` would wait up to 10 s for a new kubelet's first probe.
pub fn after_up(plan: &mut Plan, world: &World, joining: &[&Machine]) {
    let grows = world.cluster.is_some() && !joining.is_empty();
    let is_own = world.members().any(|machine| machine.is_master() && machine.is_own());
    if !(grows && is_own) && masters(world) + joining.iter().filter(|machine| machine.is_master()).count() < 2 {
        return;
    }
    let found = world.cluster.map_or(Verdict::Leave, verdict);
    let has_two = world.cluster.and_then(|cluster| cluster.dns).is_some_and(|(_, wanted)| wanted > 1);
    let changes = match found {
        Verdict::Crowded { .. } => true,
        Verdict::Confined(_) => grows && has_two,
        Verdict::Leave | Verdict::Unsettled => false,
    };
    if changes || found == Verdict::Unsettled || !plan.steps.is_empty() {
        plan.add(Step { changes, ..step(Spread) }.needs(0..plan.steps.len()));
    }
}

/// In a new cluster, as soon as `node` takes pods, so that the wait for health covers the pod's start.
pub fn early(node: &str) -> Step {
    Step { name: "dns", ..step(SpreadEarly(node.into())) }
}

async fn look(cx: &Context<'_>) -> Result<(Verdict, Vec<Pod>, Vec<Node>)> {
    let kube = cx.kube();
    let (deployments, pods, nodes) = tokio::try_join!(
        kube.list::<Deployment>(DEPLOYMENTS),
        kube.list::<Pod>(PODS),
        kube.list::<Node>("/api/v1/nodes")
    )?;
    let judged = |one: &Deployment| judge(replicas(one).1, &pod_template(one), &pods, nodes.iter());
    Ok((deployments.first().map_or(Verdict::Leave, judged), pods, nodes))
}

/// What does not settle is for the wait for health, and for `status`, to explain.
async fn settled(cx: &Context<'_>) -> Result<(Verdict, Vec<Pod>)> {
    let deadline = Instant::now() + cx.patience().min(TO_SETTLE);
    loop {
        let (verdict, pods, _) = cx.retry_briefly(async || look(cx).await).await?;
        if verdict != Verdict::Unsettled || Instant::now() >= deadline {
            return Ok((verdict, pods));
        }
        sleep(Duration::from_millis(500)).await;
    }
}

async fn move_from(cx: &Context<'_>, home: &str, pod: &str) -> Result<()> {
    cx.activity.say(&format!("moving a pod of CoreDNS from {home}"));
    let delete = ["-n", "kube-system", "delete", "pod", "--ignore-not-found", "--wait=false", "--", pod];
    cx.retry_briefly(async || cx.kube().run(&delete, "").await).await.map(drop)
}

/// Returns once the pod `name`, one of `before`, has gone, and its replacement is ready.
async fn await_replacement(cx: &Context<'_>, name: &str, before: &[Pod]) -> Result<()> {
    let count = |pods: &[Pod]| pods.iter().filter(is_live).filter(|pod| !pod.node.is_empty()).count();
    let replaced = async || {
        let (_, pods, nodes) = look(cx).await?;
        // A node that has died, or that restored data names, seems Ready for most of a minute.
        let is_lost = |pod: &Pod| !nodes.iter().any(|node| node.name == pod.node && node.ready);
        let has_gone = pods.iter().all(|pod| pod.name != name || pod.stopping && is_lost(pod));
        let is_up = |pod: &Pod| pod.ready || is_lost(pod);
        let is_failing = pods.iter().any(|pod| pod.keeps_failing() && pod.restarts > 2);
        let is_done = has_gone && count(&pods) >= count(before) && pods.iter().filter(is_live).all(is_up);
        ensure!(is_done || is_failing, "CoreDNS's new pod is not ready. {WHY}");
        Ok(is_done)
    };
    let is_done = tokio::select! {
        biased;
        result = cx.retry(replaced) => result?,
        never = hasten_probes(cx) => match never {},
    };
    ensure!(is_done, "CoreDNS's new pod keeps failing. {WHY}");
    Ok(())
}

/// It judges again as it runs, since the steps before it decide where the pods are.
struct Spread;

impl Work for Spread {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        for tried in 0..=TRIES {
            let (Verdict::Crowded { home, pod, others }, before) = settled(cx).await? else { break };
            if tried == TRIES {
                // The scheduler knows of more than kbs does, such as a node's free CPU.
                let label = format!("{PASSED_OVER}={others}");
                cx.kube().run(&["-n", "kube-system", "label", "--overwrite", "pod", &pod, &label], "").await?;
                cx.activity.say(&format!("the scheduler keeps every pod of CoreDNS on {home}"));
                break;
            }
            move_from(cx, &home, &pod).await?;
            await_replacement(cx, &pod, &before).await?;
        }
        Ok(())
    }
}

/// Moves one pod once this node takes pods, and does not wait for the new one.
struct SpreadEarly(String);

impl Work for SpreadEarly {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let takes_pods = cx.nodes().until(cx.patience().min(Duration::from_secs(60)), |nodes| {
            nodes.get(&self.0).filter(|node| node.ready && !is_arriving(node)).map(drop).ok_or(())
        });
        // If the node is late, the wait for Ready says why.
        if takes_pods.await.is_ok()
            && let (Verdict::Crowded { home, pod, .. }, _) = settled(cx).await?
        {
            move_from(cx, &home, &pod).await?;
        }
        Ok(())
    }
}

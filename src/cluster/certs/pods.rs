//! Replaces the pods that may have read the cluster's CA, since programs read it only when they start.

use super::kubelet::is_ready;
use crate::cluster::evict::losses::{self, controller, is_alive, label};
use crate::graph::{Context, Work, late};
use crate::model::some_of;
use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const PAUSE: Duration = Duration::from_secs(2);
/// How many workloads may each lack a pod at once.
const AT_ONCE: usize = 10;

pub struct Replace {
    /// Pods that were made later have the right files from their start.
    pub until: Rc<Cell<i64>>,
    /// Nodes whose pods cannot end just now.
    pub away: BTreeSet<String>,
    pub keeps_data: bool,
    pub ignore_budgets: bool,
    /// Whether pods that have no token count too. The caller then sees to those that are spared.
    pub takes_all: bool,
}

/// How many pods each workload had in the last round, and how many of its old ones were not ready in the first.
pub type Baselines = BTreeMap<String, (usize, usize)>;

#[derive(Default)]
pub struct Round<'p> {
    pub evicting: Vec<&'p Pod>,
    /// A pod of each workload that is not whole yet.
    pub awaited: Vec<String>,
}

impl Replace {
    fn is_outdated(&self, pod: &Pod) -> bool {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let mut sources = volumes.flat_map(|volume| &volume.projected).flat_map(|all| all.sources.iter().flatten());
        let is_old = pod.metadata.creation_timestamp.iter().any(|at| at.0.as_second() <= self.until.get());
        let is_static = controller(pod).is_some_and(|owner| owner.kind == "Node");
        let counts = self.takes_all && !is_static || sources.any(|source| source.service_account_token.is_some());
        is_old && is_alive(pod) && counts
    }

    fn is_spared(&self, pod: &Pod) -> bool {
        controller(pod).is_none_or(|owner| owner.kind == "Job") || self.keeps_data && !losses::of(pod).is_empty()
    }

    fn is_away(&self, pod: &Pod) -> bool {
        pod.spec.iter().flat_map(|spec| &spec.node_name).any(|node| self.away.contains(node))
    }

    /// Each workload loses one pod at a time, and only once all that came in place of the others are ready.
    pub fn round<'p>(&self, pods: &'p [Pod], baselines: &mut Baselines) -> Round<'p> {
        let counts = |pod: &&Pod| !self.is_away(pod) && (is_alive(pod) || pod.metadata.deletion_timestamp.is_some());
        let by_owner = pods.iter().filter(counts).filter_map(|pod| Some((controller(pod)?.uid.clone(), pod)));
        let (mut round, workloads) = (Round::default(), BTreeMap::from_iter(by_owner.into_group_map()));
        for (owner, own) in workloads {
            let old = own.iter().copied().filter(|pod| self.is_outdated(pod) && !self.is_spared(pod)).collect_vec();
            if old.is_empty() && !baselines.contains_key(&owner) {
                continue;
            }
            let alive = own.iter().filter(|pod| is_alive(pod)).count();
            let sick = old.iter().filter(|pod| !is_ready(pod)).count();
            let (size, sick) = baselines.entry(owner).or_insert((alive, sick));
            let unready = own.iter().filter(|pod| !is_alive(pod) || !is_ready(pod)).collect_vec();
            if alive < *size || own.len() > alive || unready.len() > *sick {
                round.awaited.push(label(unready.first().map_or(own[0], |pod| pod)));
            } else {
                round.evicting.extend(old.into_iter().min_by_key(|pod| is_ready(pod)));
            }
            // An autoscaler may have made it smaller, so a pod that is only missing holds up one round.
            *size = own.len();
        }
        round.evicting.truncate(AT_ONCE.saturating_sub(round.awaited.len()).max(1));
        round
    }

    async fn end(&self, cx: &Context<'_>, pod: &Pod, is_forced: bool) -> Result<String> {
        let (namespace, name) = (pod.metadata.namespace.as_deref().unwrap_or(""), pod.metadata.name.as_deref());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{}", name.unwrap_or(""));
        // A StatefulSet's new pod has the old one's name.
        let options = json!({"preconditions": {"uid": pod.metadata.uid}});
        if is_forced {
            return cx.kube().run(&["delete", "--raw", &path, "-f", "-"], &options.to_string()).await;
        }
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        cx.kube().run(&["create", "--raw", &format!("{path}/eviction"), "-f", "-"], &eviction.to_string()).await
    }
}

impl Work for Replace {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let list = async || cx.retry(async || cx.kube().list::<Pod>("/api/v1/pods").await).await;
        let (mut baselines, mut deadline) = (Baselines::new(), Instant::now() + cx.patience());
        let pods = loop {
            let pods = list().await?;
            let Round { evicting, awaited } = self.round(&pods, &mut baselines);
            if evicting.is_empty() && awaited.is_empty() {
                break pods;
            }
            let mut holdup = awaited.first().map(|pod| format!("the workload of the pod {pod} is not whole again"));
            for pod in evicting {
                match self.end(cx, pod, self.ignore_budgets).await {
                    Ok(_) => deadline = Instant::now() + cx.patience(),
                    Err(why) => holdup = Some(format!("{} stays: {why:#}\n--ignore-budgets deletes it", label(pod))),
                }
            }
            holdup.iter().for_each(|why| cx.activity.say(why));
            if Instant::now() >= deadline {
                return Err(late(cx.patience(), holdup));
            }
            sleep(PAUSE).await;
        };
        let left = pods.iter().filter(|pod| self.is_outdated(pod));
        let (away, spared): (Vec<_>, Vec<_>) = left.partition(|pod| self.is_away(pod));
        // Kubernetes itself moves the others off such a node.
        for pod in away.into_iter().filter(|pod| controller(pod).is_some_and(|owner| owner.kind == "DaemonSet")) {
            self.end(cx, pod, true).await?;
        }
        if !spared.is_empty() && !self.takes_all {
            let names = some_of(spared.into_iter().map(label));
            let message = format!(
                "these pods would lose work or data, and keep running: {names}. Restart those that call the API"
            );
            cx.warn_of_cluster("LeftToYou", message);
        }
        Ok(())
    }
}

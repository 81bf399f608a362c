//! What ran on a node before it was drained, and the wait until all of it runs again.

use super::losses::controller;
use crate::graph::{Context, Work};
use crate::kube::{Kube, Node};
use crate::model::some_of;
use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{self, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Holds [`Evicted`] on a Node, so that a second run waits for the same.
pub const EVICTED: &str = "kbs/evicted";
const WARNINGS: &str = "events?fieldSelector=type%3DWarning,involvedObject.kind!%3DPod";
/// The kinds whose `replicas` may be lowered meanwhile, each with its API.
const SCALED: [(&str, &str); 3] =
    [("ReplicaSet", "apis/apps/v1"), ("StatefulSet", "apis/apps/v1"), ("ReplicationController", "api/v1")];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    namespace: String,
    kind: String,
    name: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Evicted {
    /// Each with the number of its pods that were ready. Of a DaemonSet, only on this node.
    workloads: Vec<(Owner, usize)>,
    /// Namespaces and names.
    claims: BTreeSet<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replicas {
    replicas: usize,
    available_replicas: usize,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    message: String,
}

/// What the kinds of [`SCALED`] have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scaled {
    metadata: ObjectMeta,
    spec: Replicas,
    status: Replicas,
}

/// The cluster, as far as it bears on one [`Evicted`].
#[derive(Default)]
pub struct Sight {
    pub pods: Vec<Pod>,
    /// By namespace and kind.
    pub scaled: BTreeMap<(String, String), Vec<Scaled>>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub attachments: Vec<VolumeAttachment>,
    /// The warnings of everything but pods.
    pub warnings: Vec<v1::Event>,
}

/// `None` for a pod that nothing brings back: a static one, one with no controller, or a Job's.
fn owner(pod: &Pod) -> Option<Owner> {
    let lasts = pod.spec.as_ref()?.restart_policy.as_deref().is_none_or(|policy| policy == "Always");
    let controller = controller(pod).filter(|one| lasts && one.kind != "Node")?;
    let namespace = pod.metadata.namespace.clone()?;
    Some(Owner { namespace, kind: controller.kind.clone(), name: controller.name.clone() })
}

fn is_on(pod: &Pod, node: &str) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node))
}

pub fn has_condition(pod: &Pod, name: &str, status: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|one| one.type_ == name && one.status == status)
}

fn is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && has_condition(pod, "Ready", "True")
}

impl Owner {
    fn pods<'p>(&self, node: &str, all: &'p [Pod]) -> Vec<&'p Pod> {
        let counts = |pod: &&Pod| owner(pod).as_ref() == Some(self) && (self.kind != "DaemonSet" || is_on(pod, node));
        all.iter().filter(counts).collect()
    }

    /// Why it has made no pod, in its own words. A StatefulSet has them only in an event.
    fn complaint<'s>(&self, sight: &'s Sight) -> Option<&'s String> {
        let alike = sight.scaled.get(&(self.namespace.clone(), self.kind.clone())).into_iter().flatten();
        let own = alike.filter(|one| one.metadata.name.as_ref() == Some(&self.name));
        let failure = own.flat_map(|one| &one.status.conditions).find(|one| one.r#type == "ReplicaFailure");
        let is_own = |event: &&v1::Event| {
            let v1::ObjectReference { namespace, kind, name, .. } = &event.involved_object;
            [namespace, kind, name].map(Option::as_ref) == [&self.namespace, &self.kind, &self.name].map(Some)
        };
        let warning = || sight.warnings.iter().filter(is_own).max_by_key(|event| event.last_timestamp.clone());
        failure.map(|one| &one.message).or_else(|| warning()?.message.as_ref())
    }
}

impl Evicted {
    /// `pods` are all those of the namespaces that have one on `node`.
    pub fn of(node: &str, pods: &[Pod]) -> Self {
        let here = || pods.iter().filter(|pod| is_on(pod, node) && is_ready(pod) && owner(pod).is_some());
        let counted = |owner: Owner| {
            let ready = owner.pods(node, pods).into_iter().filter(|pod| is_ready(pod)).count();
            (owner, ready)
        };
        let claims = here().flat_map(|pod| {
            let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
            let names = volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()));
            names.filter_map(|name| Some((pod.metadata.namespace.clone()?, name)))
        });
        let owners = BTreeSet::from_iter(here().filter_map(owner));
        Self { workloads: owners.into_iter().map(counted).collect(), claims: claims.collect() }
    }

    pub async fn read(kube: &Kube, node: &str) -> Result<Self> {
        let own: Vec<Pod> = kube.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}")).await?;
        let namespaces = own.iter().filter_map(owner).map(|owner| owner.namespace);
        Ok(Self::of(node, &listed(kube, "pods", namespaces.collect()).await?))
    }

    async fn look(&self, kube: &Kube) -> Result<Sight> {
        let owners = || self.workloads.iter().map(|(owner, _)| owner);
        let namespaces = || owners().map(|owner| owner.namespace.clone()).collect();
        let mut sight = Sight { pods: listed(kube, "pods", namespaces()).await?, ..Sight::default() };
        for (namespace, kind) in BTreeSet::from_iter(owners().map(|owner| (&owner.namespace, &owner.kind))) {
            if let Some((_, api)) = SCALED.iter().find(|(known, _)| known == kind) {
                let all = kube.list(&format!("/{api}/namespaces/{namespace}/{}s", kind.to_lowercase())).await?;
                sight.scaled.insert((namespace.clone(), kind.clone()), all);
            }
        }
        // They only explain, so the wait goes on without them.
        sight.warnings = listed(kube, WARNINGS, namespaces()).await.unwrap_or_default();
        if !self.claims.is_empty() {
            let namespaces = self.claims.iter().map(|(namespace, _)| namespace.clone());
            sight.claims = listed(kube, "persistentvolumeclaims", namespaces.collect()).await?;
            sight.attachments = kube.list("/apis/storage.k8s.io/v1/volumeattachments").await?;
        }
        Ok(sight)
    }

    /// What is still missing, and apart from that, what has no room since the operator keeps `node` cordoned.
    pub fn missing(&self, node: &Node, sight: &Sight) -> (Vec<String>, Vec<String>) {
        let (mut missing, mut homeless) = (self.unattached(sight), Vec::new());
        for (owner @ Owner { namespace, kind, name }, before) in &self.workloads {
            let (ready, others): (Vec<_>, Vec<_>) =
                owner.pods(&node.name, &sight.pods).into_iter().partition(|pod| is_ready(pod));
            let (available, wanted) = match sight.scaled.get(&(namespace.clone(), kind.clone())) {
                Some(all) => (all.iter().find(|one| one.metadata.name.as_ref() == Some(name))).map_or((0, 0), |one| {
                    (ready.len().min(one.status.available_replicas), one.spec.replicas.min(*before))
                }),
                // A DaemonSet with no pod here no longer wants one.
                None if kind == "DaemonSet" && others.is_empty() => continue,
                None => (ready.len(), *before),
            };
            if available >= wanted {
                continue;
            }
            let cause = others.first().map(|pod| crate::kube::Pod::from((*pod).clone()));
            let cause = cause.map(|pod| format!(" (the pod {}: {})", pod.name, pod.trouble));
            let cause = cause.or_else(|| Some(format!(" (it says: {})", owner.complaint(sight)?))).unwrap_or_default();
            let text = format!("the {kind} {namespace}/{name} has {available} of {wanted} pods available{cause}");
            let has_no_room = node.cordoned && others.iter().any(|pod| has_condition(pod, "PodScheduled", "False"));
            if has_no_room { homeless.push(text) } else { missing.push(text) }
        }
        (missing, homeless)
    }

    fn unattached(&self, sight: &Sight) -> Vec<String> {
        let waiting = |claim: &PersistentVolumeClaim| {
            let key = claim.metadata.namespace.clone().zip(claim.metadata.name.clone());
            let (namespace, name) = key.filter(|key| self.claims.contains(key))?;
            let volume = claim.spec.as_ref()?.volume_name.as_ref()?;
            let attachment = sight.attachments.iter().find(|one| {
                one.spec.source.persistent_volume_name.as_ref() == Some(volume)
                    && one.metadata.deletion_timestamp.is_none()
                    && one.status.as_ref().is_none_or(|status| !status.attached)
            })?;
            let error = attachment.status.as_ref().and_then(|status| status.attach_error.as_ref()?.message.as_ref());
            let cause = error.map(|message| format!(" ({message})")).unwrap_or_default();
            Some(format!("the volume of {namespace}/{name} is not attached to {}{cause}", attachment.spec.node_name))
        };
        sight.claims.iter().filter_map(waiting).collect()
    }
}

/// The objects of one kind in each of `namespaces`.
async fn listed<T: DeserializeOwned>(kube: &Kube, kind: &str, namespaces: BTreeSet<String>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    for namespace in namespaces {
        all.extend(kube.list(&format!("/api/v1/namespaces/{namespace}/{kind}")).await?);
    }
    Ok(all)
}

/// Waits for what was evicted from this node.
pub struct Settle(pub String);

impl Work for Settle {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (name, deadline) = (&self.0, Instant::now() + cx.patience());
        let node = cx.node(name).await?;
        let Some(annotation) = node.annotations.get(EVICTED) else { return Ok(()) };
        let advice = format!("To go on without that, run `kbs uncordon {name}` first");
        let evicted: Evicted = serde_json::from_str(annotation)
            .map_err(|why| anyhow!("its annotation {EVICTED} is damaged: {why}. {advice}"))?;
        loop {
            let (missing, homeless) = evicted.missing(&node, &cx.retry(async || evicted.look(cx.kube()).await).await?);
            if missing.is_empty() {
                for text in homeless {
                    cx.warn("NoRoom", format!("{text}. {name} stays cordoned, as it was before"));
                }
                return cx.patch(&["node", name], &json!({"metadata": {"annotations": {EVICTED: null}}})).await;
            }
            if Instant::now() >= deadline {
                let (waited, missing) = (humantime::format_duration(cx.patience()), missing.join("\n"));
                return Err(anyhow!("after {waited}: {missing}\nFix that, and run the command again. {advice}"));
            }
            cx.activity.say(&format!("waiting: {}", some_of(missing)));
            sleep(Duration::from_secs(2)).await;
        }
    }
}

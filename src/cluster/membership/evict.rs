//! Cordoning a node and evicting its pods.

use crate::base::Problem;
use crate::cluster::roll::workloads::{EVICTED, Evicted};
use crate::graph::{BRIEFLY, Context, Work, retry};
use crate::kube::batch::Call;
use crate::kube::selector::selects;
use crate::kube::{Kube, Node, Pod, webhooks};
use crate::remote::script;
use anyhow::{Error, Result, anyhow};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use std::time::Duration;

/// How long pods get to leave while a dead webhook stands in the way, since no wait would help.
const BESIDE_A_DEAD_WEBHOOK: Duration = Duration::from_secs(15);

/// On a node that kbs cordoned for its turn, so that a second run knows to uncordon it.
const CORDONED: &str = "kbs/cordoned";

/// Whether a roll has begun this node's turn, and not finished it.
pub fn is_held(node: &Node) -> bool {
    [CORDONED, EVICTED].iter().any(|key| node.annotations.contains_key(*key))
}

async fn cordon(kube: &Kube, node: &str, on: bool, annotations: Value) -> Result<()> {
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": on.then_some(true)}});
    retry(BRIEFLY, async || kube.patch(&["node", node], &patch).await).await
}

/// What the operator does ends any turn.
fn no_turn() -> Value {
    json!({CORDONED: null, EVICTED: null})
}

async fn read(cx: &Context<'_>, node: &str) -> Result<Node> {
    retry(cx.patience(), async || cx.kube().get(&format!("/api/v1/nodes/{node}")).await).await
}

/// The running pods with no controller, each with its node. A few nodes at a time, so that a large cluster costs no more memory.
pub async fn bare_pods(kube: &Kube, nodes: &[&str]) -> Result<Vec<(String, String)>> {
    const NAMES_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    // The API server's cache has pods by node. Without `resourceVersion`, one before 1.31 would read all pods from etcd each time.
    let call = |node: &&str| {
        Call::get(format!("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName={node},status.phase=Running"))
            .accepting(NAMES_ONLY)
    };
    let mut bare = Vec::new();
    for some in nodes.chunks(20) {
        let (replies, _) = kube.send(&some.iter().map(call).collect::<Vec<_>>(), 40, None).await?;
        for (node, reply) in some.iter().zip(replies) {
            let pods: Names = serde_json::from_str(reply.text().map_err(Error::msg)?)?;
            let unowned = pods.items.into_iter().flatten().map(|pod| pod.metadata);
            let unowned = unowned.filter(|pod| pod.owner_references.as_ref().is_none_or(Vec::is_empty));
            bare.extend(unowned.filter_map(|pod| Some((format!("{}/{}", pod.namespace?, pod.name?), (*node).into()))));
        }
    }
    Ok(bare)
}

/// Unlike other lists, an empty one has null for its items.
#[derive(serde::Deserialize)]
struct Names {
    items: Option<Vec<Named>>,
}

#[derive(serde::Deserialize)]
struct Named {
    metadata: ObjectMeta,
}

pub struct Evict {
    pub node: String,
    pub ignore_budgets: bool,
    /// Notes that kbs cordoned the node, so that only then does it uncordon it.
    pub temporary: bool,
}

impl Work for Evict {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (kube, node) = (cx.kube(), self.node.as_str());
        let before = read(cx, node).await?;
        // A webhook that cannot be looked at is no reason not to try.
        let dead = webhooks::dead(kube).await.unwrap_or_default();
        let blocking: Vec<_> = dead
            .iter()
            .filter(|webhook| webhook.guards_pods)
            .map(|one| format!("{}: {}", one.message(), one.fix()))
            .collect();
        blocking.iter().for_each(|message| cx.activity.note(message));
        let was_ours = !before.cordoned || before.annotations.contains_key(CORDONED);
        let annotations = match before.annotations.get(EVICTED) {
            _ if !self.temporary => no_turn(),
            Some(noted) => json!({CORDONED: was_ours.then_some("true"), EVICTED: noted}),
            None => {
                let evicted = retry(BRIEFLY, async || Evicted::read(kube, node).await).await?;
                json!({CORDONED: was_ours.then_some("true"), EVICTED: serde_json::to_string(&evicted)?})
            }
        };
        cordon(kube, node, true, annotations).await?;
        let patience = if blocking.is_empty() { cx.patience() } else { cx.patience().min(BESIDE_A_DEAD_WEBHOOK) };
        let script = script!("cluster/membership/evict")
            .var("node", node)
            .var("patience", patience.as_secs().max(1))
            .flag("ignore_budgets", self.ignore_budgets);
        let Err(error) = cx.change_cluster(&script.safe_to_cut()).await else { return Ok(()) };

        let uncordoned = cordon(kube, node, !was_ours, no_turn()).await;
        Err(explained(node, error, &blocking, holdups(kube, node).await, uncordoned))
    }
}

async fn holdups(kube: &Kube, node: &str) -> Result<Vec<String>> {
    let pods: Vec<Pod> = kube.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}")).await?;
    let budgets: Vec<PodDisruptionBudget> = kube.list("/apis/policy/v1/poddisruptionbudgets").await?;
    let holdup = |Pod { namespace, name, labels, stopping, .. }: &Pod| {
        if *stopping {
            return Some(format!("the pod {namespace}/{name} has not stopped yet"));
        }
        let beside = budgets.iter().filter(|budget| budget.metadata.namespace.as_ref() == Some(namespace));
        let mut selectors =
            beside.filter_map(|one| Some((one.metadata.name.as_ref()?, one.spec.as_ref()?.selector.as_ref()?)));
        let (budget, _) = selectors.find(|(_, selector)| selects(selector, labels))?;
        Some(format!("the disruption budget {namespace}/{budget} holds the pod {namespace}/{name}"))
    };
    Ok(pods.iter().filter_map(holdup).collect())
}

/// The eviction's own error stays unless a better cause is found, whatever fails afterwards.
fn explained(
    node: &str,
    error: Error,
    webhooks: &[String],
    held: Result<Vec<String>>,
    uncordoned: Result<()>,
) -> Error {
    let cause = match held.unwrap_or_default() {
        held if !webhooks.is_empty() => {
            anyhow!("{}\n{node} stays in the cluster", [webhooks, &held].concat().join("\n"))
        }
        held if held.is_empty() => error,
        held => anyhow!(
            "{}\n{node} stays in the cluster. Pass a longer --timeout, make room for the pods elsewhere, or pass --ignore-budgets",
            held.join("\n")
        ),
    };
    if uncordoned.is_ok() {
        return cause;
    }
    let problem = Problem::from_error("", &cause);
    Problem { message: format!("{problem}\n{node} is still cordoned. Run `kbs uncordon {node}`"), ..problem }.into()
}

pub struct Uncordon {
    pub node: String,
    pub only_ours: bool,
}

impl Work for Uncordon {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        if !self.only_ours {
            cordon(cx.kube(), &self.node, false, no_turn()).await?;
        } else if read(cx, &self.node).await?.annotations.contains_key(CORDONED) {
            cordon(cx.kube(), &self.node, false, json!({CORDONED: null})).await?;
        }
        Ok(())
    }
}

/// For good: no roll uncordons it.
pub struct Cordon(pub String);

impl Work for Cordon {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        cordon(cx.kube(), &self.0, true, no_turn()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_failure_does_not_replace_the_evictions_own() {
        let later = || anyhow!("second");
        let said = |held, uncordoned| explained("w1", anyhow!("first"), &[], held, uncordoned).to_string();
        assert_eq!(said(Err(later()), Ok(())), "first");
        assert_eq!(said(Err(later()), Err(later())), "first\nw1 is still cordoned. Run `kbs uncordon w1`");
    }
}

//! Cordoning a node and evicting its pods.

pub mod holdups;
pub mod losses;
pub mod replacements;
pub mod workloads;

use crate::base::Problem;
use crate::graph::{BRIEFLY, Context, Disturbs, Step, Work, retry};
use crate::kube::{Kube, Node, webhooks};
use crate::remote::script;
use anyhow::{Error, Result, anyhow, ensure};
use serde_json::{Value, json};
use std::time::Duration;
use workloads::{EVICTED, Evicted};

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

/// Repeats the plan's trial, since admission may have changed. A webhook may still be starting after the last turn.
async fn ensure_replaceable(cx: &Context<'_>, node: &str, patience: Duration) -> Result<()> {
    let trial = async || {
        let objections = replacements::objections(cx.kube(), &losses::pods_on(cx.kube(), &[node]).await?).await?;
        ensure!(objections.is_empty(), replacements::advice(&objections));
        Ok(())
    };
    if replacements::is_wanted(&cx.run.fleet.inventory, cx.step.host) { retry(patience, trial).await } else { Ok(()) }
}

pub struct Evict {
    pub node: String,
    pub ignore_budgets: bool,
    /// Marks the node as cordoned by kbs, so that only then does it uncordon it.
    pub temporary: bool,
}

impl Evict {
    pub fn step(self, host: Option<usize>) -> Step {
        Step::new(host, "evict", format!("cordon {} and evict its pods", self.node), self).disturbing(Disturbs::Pods)
    }
}

impl Work for Evict {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (kube, node) = (cx.kube(), self.node.as_str());
        let before = cx.node(node).await?;
        // A webhook that cannot be looked at is no reason not to try.
        let dead = webhooks::dead(kube).await.unwrap_or_default();
        let blocking = dead.iter().filter(|webhook| webhook.guards_pods);
        let blocking: Vec<_> = blocking.map(|one| format!("{}: {}", one.message(), one.fix())).collect();
        blocking.iter().for_each(|message| cx.activity.say(message));
        let patience = if blocking.is_empty() { cx.patience() } else { cx.patience().min(BESIDE_A_DEAD_WEBHOOK) };
        if let Err(error) = ensure_replaceable(cx, node, patience.min(BRIEFLY)).await {
            let causes: String = blocking.iter().map(|message| format!("{message}\n")).collect();
            return Err(anyhow!("{causes}no pod was evicted from {node}: {error:#}"));
        }
        let was_ours = !before.cordoned || before.annotations.contains_key(CORDONED);
        let evicted = match before.annotations.get(EVICTED).cloned() {
            _ if !self.temporary => None,
            None => Some(serde_json::to_string(&retry(BRIEFLY, async || Evicted::read(kube, node).await).await?)?),
            earlier => earlier,
        };
        let annotations = json!({CORDONED: (self.temporary && was_ours).then_some("true"), EVICTED: evicted});
        cordon(kube, node, true, annotations).await?;
        let script = script!("cluster/membership/evict")
            .var("node", node)
            .var("patience", patience.as_secs().max(1))
            .flag("ignore_budgets", self.ignore_budgets);
        let Err(error) = cx.change_cluster(&script.safe_to_cut()).await else { return Ok(()) };

        let uncordoned = cordon(kube, node, !was_ours, no_turn()).await;
        Err(explained(node, error, &blocking, holdups::on(kube, node, self.ignore_budgets).await, uncordoned))
    }
}

/// The eviction's own error stays unless a better cause is found, whatever fails afterwards.
fn explained(
    node: &str,
    error: Error,
    webhooks: &[String],
    held: Result<Vec<String>>,
    uncordoned: Result<()>,
) -> Error {
    let causes = [webhooks, &held.unwrap_or_default()].concat();
    let cause = if causes.is_empty() { error } else { anyhow!("{}\n{node} stays in the cluster", causes.join("\n")) };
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
        } else if cx.node(&self.node).await?.annotations.contains_key(CORDONED) {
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

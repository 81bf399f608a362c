//! What a plan's evictions would lose.

use super::Session;
use crate::base::{InStep, Problem};
use crate::cluster::evict::replacements::{self, Verdict};
use crate::cluster::evict::{Evict, losses};
use crate::graph::{Consent, Plan};

/// So that a large cluster costs no more memory.
const NODES_AT_ONCE: usize = 10;

impl Session<'_> {
    /// What the plan's evictions would lose, by node. Refuses those whose pods could not be replaced.
    pub async fn losses(&self, plan: &Plan) -> Result<Vec<(String, Consent)>, Problem> {
        let evictions = plan.steps.iter().filter_map(|step| Some((step.host, step.does::<Evict>()?.node.as_str())));
        let (mut lost, mut refused) = (Vec::new(), Vec::new());
        for some in evictions.collect::<Vec<_>>().chunks(NODES_AT_ONCE) {
            let (kube, nodes) = (self.fleet.kube(plan.via), some.iter().map(|(_, node)| *node).collect::<Vec<_>>());
            let mut tried = Vec::new();
            for pod in losses::pods_on(&kube, &nodes).await.in_step("plan")? {
                let home = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
                lost.extend(losses::of(&pod).into_iter().map(|consent| (home.clone(), consent)));
                let is_checked =
                    |(host, node): &(_, &str)| *node == home && replacements::is_wanted(self.inventory(), *host);
                tried.extend(some.iter().any(is_checked).then_some(pod));
            }
            // What is undecided now may be mended by an earlier step, and the eviction tries again.
            let objections = replacements::objections(&kube, &tried).await.in_step("plan")?;
            refused.extend(objections.into_iter().filter(|objection| objection.verdict == Verdict::Refused));
        }
        if refused.is_empty() {
            Ok(lost)
        } else {
            Err(Problem::refused("ReplacementPods", replacements::advice(&refused)))
        }
    }
}

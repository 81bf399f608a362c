//! The steps that write notes into kbs's ConfigMap, and patch other objects.

use crate::facts::ClusterFacts;
use crate::graph::{BRIEFLY, Context, Step, Work, retry};
use anyhow::Result;
use serde_json::Value;

/// Writes those of `notes` that kbs's ConfigMap does not have. An empty value stands for none.
pub fn note(cluster: &ClusterFacts, summary: &str, notes: &[(&str, &str)]) -> Option<Step> {
    let new: Vec<_> = notes.iter().copied().filter(|(key, value)| cluster.noted(key).unwrap_or("") != *value).collect();
    (!new.is_empty()).then(|| noting(summary, &new))
}

pub fn noting(summary: &str, notes: &[(&str, &str)]) -> Step {
    let notes = notes.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
    Step::new(None, "note", summary, Patch { patches: Vec::new(), notes })
}

/// Merge patches, each with its target's kubectl arguments, then notes for kbs's ConfigMap.
pub struct Patch {
    pub patches: Vec<(Vec<String>, Value)>,
    pub notes: Vec<(String, String)>,
}

impl Work for Patch {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        for (target, patch) in &self.patches {
            let target: Vec<_> = target.iter().map(String::as_str).collect();
            retry(cx.patience().min(BRIEFLY), async || cx.kube().patch(&target, patch).await).await?;
        }
        for (key, value) in &self.notes {
            cx.note_setting(key, value).await?;
        }
        Ok(())
    }
}

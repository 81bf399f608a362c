//! Work for a backup that nobody asked for. Its failure is a warning, and stops nothing.

use super::{ERROR, SINCE};
use crate::graph::{Context, Step, Work};
use crate::remote::Script;
use anyhow::Result;

pub struct Attempt {
    pub script: Script,
    /// Whether `status` is to quote a failure.
    pub is_noted: bool,
    /// Of a schedule's first backup: the time from which its periods count if this fails.
    pub since: Option<i64>,
}

/// Returns what went wrong, once that has been shown.
pub(super) fn tolerate(cx: &Context, result: Result<()>) -> Option<String> {
    let why = format!("{:#}", result.err()?);
    cx.warn("BackupSchedule", format!("kbs goes on, though it could not {}: {why}", cx.step.summary));
    Some(why)
}

impl Work for Attempt {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Some(why) = tolerate(cx, cx.change(&self.script).await).filter(|_| self.is_noted) else { return Ok(()) };
        if let Some(time) = self.since {
            cx.note_setting(SINCE, &time.to_string()).await?;
        }
        cx.note_setting(ERROR, &format!("{} says: {}", cx.remote().name(), why.lines().last().unwrap_or(""))).await
    }
}

/// The same script, as an attempt.
pub(super) fn attempted(step: Step) -> Step {
    let Some(script) = step.does::<Script>().cloned() else { return step };
    Step::new(step.host, step.name, step.summary, Attempt { script, is_noted: false, since: None })
}

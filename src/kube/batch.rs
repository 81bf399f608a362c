//! Many calls to the API in one round trip.

use super::Kube;
use crate::remote::{Script, script};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::time::Duration;

const JSON: &str = "application/json";
/// An API server that has just started, or is overloaded, does nothing with a call and asks for it again.
const TRY_AGAIN: u16 = 429;
const MOST_TRIES: usize = 10;

/// Shown as its line in batch.sh.
#[derive(derive_more::Display)]
#[display("{method} {path} {media} {}", body.as_deref().unwrap_or(""))]
pub struct Call {
    method: &'static str,
    path: String,
    /// What a read accepts, or what a body is.
    media: &'static str,
    body: Option<String>,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: "GET", path: path.into(), media: JSON, body: None }
    }

    pub fn accepting(self, media: &'static str) -> Self {
        Self { media, ..self }
    }

    /// A server-side apply that takes fields from other managers.
    pub fn apply(path: &str, manager: &str, object: &Value) -> Self {
        let path = format!("{path}?fieldManager={manager}&force=true");
        Self { method: "PATCH", path, media: "application/apply-patch+yaml", body: Some(object.to_string()) }
    }

    pub fn dry_run(path: &str, manager: &str, object: &Value) -> Self {
        let call = Self::apply(path, manager, object);
        Self { path: call.path + "&dryRun=All", ..call }
    }

    pub fn create(collection: &str, object: &Value) -> Self {
        Self { method: "POST", path: collection.into(), media: JSON, body: Some(object.to_string()) }
    }

    /// A dry run of a creation, through admission.
    pub fn try_creating(collection: &str, object: &Value) -> Self {
        Self::create(&format!("{collection}?dryRun=All"), object)
    }

    /// Under a manager of its own, so that no later apply takes it back.
    pub fn merge(path: &str, patch: &Value) -> Self {
        let path = format!("{path}?fieldManager=kbs-patch");
        Self { method: "PATCH", path, media: "application/merge-patch+json", body: Some(patch.to_string()) }
    }

    pub fn delete(path: impl Into<String>, options: &Value) -> Self {
        Self { method: "DELETE", path: path.into(), media: JSON, body: Some(options.to_string()) }
    }
}

/// `None` where there is no such thing, and the server's own words for any other refusal.
pub type Answer = Result<Option<Value>, String>;

/// One answer, before it is read.
pub struct Reply {
    pub status: u16,
    text: String,
}

impl Reply {
    /// An error has the server's own words.
    pub fn text(&self) -> Result<&str, String> {
        let said = || Some(serde_json::from_str::<Value>(&self.text).ok()?["message"].as_str()?.to_owned());
        match self.status {
            200..300 => Ok(&self.text),
            status => Err(said().unwrap_or(format!("HTTP {status}"))),
        }
    }

    fn answer(&self) -> Answer {
        if self.status == 404 {
            return Ok(None);
        }
        serde_json::from_str(self.text()?).map(Some).map_err(|error| format!("the answer is not JSON: {error}"))
    }
}

/// The first `count` replies in the script's output, and what follows them.
fn replies(output: &str, count: usize) -> Result<(Vec<Reply>, &str)> {
    let (mut replies, mut rest) = (Vec::new(), output);
    while let Some((text, after)) = rest.split_once("\n@@").filter(|_| replies.len() < count) {
        let status;
        (status, rest) = after.split_once('\n').unwrap_or((after, ""));
        replies.push(Reply { status: status.parse().unwrap_or(0), text: text.into() });
    }
    ensure!(replies.len() == count, "the API server answered {} of {count} calls", replies.len());
    Ok((replies, rest))
}

impl Kube {
    /// Gives each call `seconds`. Also returns the output of `then`, which shares the round trip.
    pub async fn send(&self, calls: &[Call], seconds: u64, then: Option<Script>) -> Result<(Vec<Reply>, String)> {
        let script = script!("kube/batch").list("calls", calls).var("seconds", seconds);
        let (script, mut tries) = (then.into_iter().fold(script, Script::then), 1);
        loop {
            let used = self.master();
            let output = self.read(&script).await?;
            let (replies, rest) = replies(&output, calls.len())?;
            // A server that has lost its etcd still answers.
            let has_switched = replies.iter().any(|reply| reply.status >= 500) && self.switch_from(used).await;
            if tries == MOST_TRIES || !has_switched && replies.iter().all(|reply| reply.status != TRY_AGAIN) {
                return Ok((replies, rest.into()));
            }
            tries += 1;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// One answer for each call, in their order. Each must be safe to repeat.
    pub async fn batch(&self, calls: &[Call]) -> Result<Vec<Answer>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.send(calls, 40, None).await?.0.iter().map(Reply::answer).collect())
    }

    /// The same, where any refusal is an error.
    pub async fn all(&self, calls: &[Call]) -> Result<Vec<Option<Value>>> {
        let answers = self.batch(calls).await?.into_iter().zip(calls);
        let failed = |call: &Call| format!("{} {}", call.method, call.path.split('?').next().unwrap_or(""));
        answers.map(|(answer, call)| answer.map_err(anyhow::Error::msg).with_context(|| failed(call))).collect()
    }
}

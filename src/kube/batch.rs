//! Many calls to the API in one round trip.

use super::Kube;
use crate::remote::script;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fmt;

const JSON: &str = "application/json";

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

    /// Under a manager of its own, so that no later apply takes it back.
    pub fn merge(path: &str, patch: &Value) -> Self {
        let path = format!("{path}?fieldManager=kbs-patch");
        Self { method: "PATCH", path, media: "application/merge-patch+json", body: Some(patch.to_string()) }
    }

    pub fn delete(path: impl Into<String>, options: &Value) -> Self {
        Self { method: "DELETE", path: path.into(), media: JSON, body: Some(options.to_string()) }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.method, self.path, self.media, self.body.as_deref().unwrap_or(""))
    }
}

/// `None` where there is no such thing, and the server's own words for any other refusal.
pub type Answer = Result<Option<Value>, String>;

fn answer(status: &str, text: &str) -> Answer {
    let body = serde_json::from_str::<Value>(text);
    match status.parse().unwrap_or(0) {
        200..300 => body.map(Some).map_err(|error| format!("the answer is not JSON: {error}")),
        404 => Ok(None),
        _ => Err(body.ok().and_then(|body| Some(body["message"].as_str()?.into())).unwrap_or(format!("HTTP {status}"))),
    }
}

impl Kube {
    /// One answer for each call, in their order.
    pub async fn batch(&self, calls: &[Call]) -> Result<Vec<Answer>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let output = self.read(&script!("kube/batch").list("calls", calls)).await?;
        let (mut answers, mut rest) = (Vec::new(), output.as_str());
        while let Some((text, after)) = rest.split_once("\n@@") {
            let status;
            (status, rest) = after.split_once('\n').unwrap_or((after, ""));
            answers.push(answer(status, text));
        }
        ensure!(answers.len() == calls.len(), "the API server answered {} of {} calls", answers.len(), calls.len());
        Ok(answers)
    }

    /// The same, where any refusal is an error.
    pub async fn all(&self, calls: &[Call]) -> Result<Vec<Option<Value>>> {
        let answers = self.batch(calls).await?.into_iter().zip(calls);
        let failed = |call: &Call| format!("{} {}", call.method, call.path.split('?').next().unwrap_or(""));
        answers.map(|(answer, call)| answer.map_err(anyhow::Error::msg).with_context(|| failed(call))).collect()
    }
}

//! A unit's journal or a control-plane pod's log, read on the host, so that it needs no API.

use crate::remote::{Remote, script};
use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;

pub struct Request<'a> {
    pub what: &'a str,
    pub since: Option<Duration>,
    pub follow: bool,
}

/// A line as the runtime stores it: its time, whether the next goes on with it, and its text.
fn of_a_pod(line: &str) -> Option<(i64, bool, &str)> {
    let mut fields = line.splitn(4, ' ');
    let time: Timestamp = fields.next()?.parse().ok()?;
    fields.next().filter(|stream| ["stdout", "stderr"].contains(stream))?;
    Some((time.as_second(), fields.next()? == "P", fields.next().unwrap_or("")))
}

/// Gives `take` each line, until it wants no more.
pub async fn read(remote: &Remote, request: &Request<'_>, mut take: impl FnMut(String) -> bool) -> Result<()> {
    let since = request.since.map(|time| time.as_secs());
    let script = script!("doctor/logs")
        .var("what", request.what)
        .var("since", since.map(|seconds| seconds.to_string()).unwrap_or_default())
        .flag("follow", request.follow);
    let mut process = remote.start(&script.behind(script!("facts/static-pods"))).await?;
    let now: i64 = process.next_line().await.and_then(|line| line.parse().ok()).unwrap_or(0);
    let (first, mut text) = (since.map_or(0, |seconds| now.saturating_sub_unsigned(seconds)), String::new());
    while let Some(line) = process.next_line().await {
        let (time, goes_on, piece) = of_a_pod(&line).unwrap_or((now, false, &line));
        if time >= first {
            text += piece;
            if !goes_on && !take(std::mem::take(&mut text)) {
                return Ok(());
            }
        }
    }
    process.output().await.map(drop)
}

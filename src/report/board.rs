//! What is running now, and how that looks on a terminal.

use super::text::{CLUSTER, duration};
use super::timeline::Span;
use crate::base::{TaskId, one_line};
use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indicatif::HumanBytes;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::time::Duration;

const BAR_WIDTH: usize = 16;

#[derive(Default)]
pub struct Board {
    pub running: BTreeMap<TaskId, Span>,
    pub planned: usize,
    pub done: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl Board {
    /// The hosts that have been at a step longest come first, since they are the ones to watch.
    pub fn frame(&self, now: Duration, height: usize, width: usize) -> Vec<String> {
        if self.running.is_empty() {
            return Vec::new();
        }
        let since = |steps: &[&Span]| steps.iter().map(|step| step.start).min().unwrap_or(now);
        let mut hosts = Vec::from_iter(self.running.values().into_group_map_by(|step| step.host.as_deref()));
        hosts.sort_by_cached_key(|(host, steps)| (host.is_some(), since(steps), *host));
        // One row is the summary's and one the cursor's.
        let hidden = hosts.len().saturating_sub(height.saturating_sub(2));
        hosts.truncate(hosts.len() - hidden);
        hosts.sort_by_key(|(host, _)| *host);

        let names = hosts.iter().map(|(host, _)| measure_text_width(host.unwrap_or(CLUSTER))).max().unwrap_or(0);
        let lines = hosts.iter().map(|(host, steps)| {
            let name = pad_str(host.unwrap_or(CLUSTER), names, Alignment::Left, None);
            format!("{name} {:>6}  {}", duration(now.saturating_sub(since(steps))), activity(steps))
        });
        let fit = |line: String| truncate_str(&line, width.saturating_sub(1).max(1), "…").into_owned();
        lines.chain([self.summary(now, hidden)]).map(fit).collect()
    }

    fn summary(&self, now: Duration, hidden: usize) -> String {
        let total = self.planned.max(self.done + self.failed + self.skipped + self.running.len());
        let mut line = format!("{}/{total} steps done", self.done);
        for (count, what) in [(self.failed, "failed"), (self.skipped, "skipped"), (hidden, "more hosts busy")] {
            if count > 0 {
                line += &format!(", {count} {what}");
            }
        }
        format!("{line} ({})", duration(now))
    }
}

fn activity(steps: &[&Span]) -> String {
    let mut text = steps.iter().map(|step| step.step.as_str()).join(", ");
    let transfers = steps.iter().filter_map(|step| step.transferred);
    let sum = |a: (u64, Option<u64>), b: (u64, Option<u64>)| {
        (a.0.saturating_add(b.0), a.1.zip(b.1).map(|(a, b)| a.saturating_add(b)))
    };
    match transfers.reduce(sum) {
        Some((bytes, Some(total))) if total > 0 => {
            let filled = "=".repeat((bytes.min(total) as f64 / total as f64 * BAR_WIDTH as f64) as usize);
            text += &format!(" [{filled:BAR_WIDTH$}] {}/{}", HumanBytes(bytes), HumanBytes(total));
        }
        Some((bytes, _)) => text += &format!(" {}", HumanBytes(bytes)),
        None => {}
    }
    match steps.iter().filter_map(|step| step.said.as_ref()).max() {
        Some((_, said)) => format!("{text}: {}", one_line(said)),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(host: Option<String>, step: &str) -> Span {
        Span { host, step: step.into(), ..Span::default() }
    }

    #[test]
    fn a_host_has_one_line() {
        let mut board = Board { planned: 9, done: 2, failed: 1, ..Board::default() };
        board.running.insert(0, Span { transferred: Some((5, Some(10))), ..running(Some("a".into()), "upload") });
        let said = Some((Duration::ZERO, "waiting\nfor apt".into()));
        board.running.insert(1, Span { said, ..running(Some("a".into()), "install") });
        board.running.insert(2, running(None, "ready"));
        assert_eq!(
            board.frame(Duration::from_secs(3), 24, 80),
            [
                "cluster   3.0s  ready",
                "a         3.0s  upload, install [========        ] 5 B/10 B: waiting for apt",
                "2/9 steps done, 1 failed (3.0s)"
            ]
        );
    }

    #[test]
    fn a_thousand_hosts_fit_any_terminal() {
        let running = (0..1000).map(|id| (id, running(Some(format!("node{id}")), &"long".repeat(30)))).collect();
        let board = Board { running, ..Board::default() };
        for (height, width) in [(0, 0), (1, 1), (3, 10), (24, 80)] {
            let frame = board.frame(Duration::ZERO, height, width);
            assert_eq!(frame.len(), height.max(2) - 1);
            assert!(frame.iter().all(|line| measure_text_width(line) <= width.max(1)));
        }
        assert!(board.frame(Duration::ZERO, 24, 80)[22].contains("978 more hosts busy"));
    }
}

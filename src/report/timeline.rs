//! When each step ran: the critical path and the trace file.

use super::text::{CLUSTER, duration};
use crate::base::{TaskId, table};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Span {
    pub host: Option<String>,
    pub step: String,
    pub summary: String,
    pub start: Duration,
    pub end: Duration,
    pub ok: bool,
    pub waited_for: Vec<TaskId>,
    /// The last one, after its time.
    pub said: Option<(Duration, String)>,
    pub transferred: Option<(u64, Option<u64>)>,
}

impl Span {
    pub fn host(&self) -> &str {
        self.host.as_deref().unwrap_or(CLUSTER)
    }

    pub fn length(&self) -> Duration {
        self.end.saturating_sub(self.start)
    }
}

/// The steps that have ended, in the order of their ending.
#[derive(Default)]
pub struct Timeline {
    pub spans: IndexMap<TaskId, Span>,
}

impl Timeline {
    fn critical_path(&self) -> Vec<&Span> {
        let mut path = Vec::new();
        let mut next = self.spans.len().checked_sub(1);
        while let Some(at) = next {
            let span = &self.spans[at];
            path.push(span);
            let waited = span.waited_for.iter().filter_map(|id| self.spans.get_index_of(id));
            let latest_before = || self.spans[..at].partition_point(|_, other| other.end <= span.start).checked_sub(1);
            next = waited.filter(|&other| other < at).max().or_else(latest_before);
        }
        path.reverse();
        path
    }

    pub fn timings(&self, total: Duration) -> String {
        let (mut rows, mut reached, mut working) = (Vec::new(), Duration::ZERO, Duration::ZERO);
        for span in self.critical_path() {
            let times = [span.start, span.length(), span.start.saturating_sub(reached)].map(duration);
            rows.push(times.into_iter().chain([span.host().into(), span.step.clone()]).collect());
            reached = span.end;
            working += span.length();
        }
        format!(
            "Critical path: {} in steps, {} in gaps, {} in all\n{}",
            duration(working),
            duration(total.saturating_sub(working)),
            duration(total),
            table(&["START", "DURATION", "GAP BEFORE", "HOST", "STEP"], &rows)
        )
    }

    /// Chrome's trace format, with a process for each host and a thread for each lane.
    pub fn trace(&self) -> Value {
        let hosts = BTreeMap::from_iter(self.spans.values().into_group_map_by(|span| span.host.as_deref()));
        let micros = |time: Duration| time.as_micros() as u64;
        let (mut events, mut threads) = (Vec::new(), hosts.len());
        for (pid, (host, mut spans)) in (1..).zip(hosts) {
            let name = host.unwrap_or(CLUSTER);
            events.push(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
            spans.sort_by_key(|span| span.start);
            // Viewers take thread ids to be unique across processes.
            let first_tid = threads + 1;
            let mut free_from: Vec<Duration> = Vec::new();
            for span in spans {
                let lane = free_from.iter().position(|&free| free <= span.start).unwrap_or(free_from.len());
                let tid = first_tid + lane;
                if lane == free_from.len() {
                    free_from.push(span.end);
                    threads += 1;
                    let args = json!({"name": format!("lane {}", lane + 1)});
                    events.push(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args}));
                }
                free_from[lane] = span.end;
                events.push(json!({
                    "ph": "X", "name": span.step, "cat": "step", "pid": pid, "tid": tid,
                    "ts": micros(span.start), "dur": micros(span.end) - micros(span.start),
                    "args": {"summary": span.summary, "ok": span.ok},
                }));
            }
        }
        json!({"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"schema": 1}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline() -> Timeline {
        let mut timeline = Timeline::default();
        for (id, host, step, start, end, waited_for) in [
            (0, "a", "probe", 0, 1, vec![]),
            (1, "a", "install", 2, 4, vec![]),
            (2, "a", "pull", 3, 6, vec![]),
            (3, "b", "other", 2, 7, vec![]),
            (4, "a", "init", 8, 70, vec![1, 2, 99]),
        ] {
            let (start, end) = (Duration::from_secs(start), Duration::from_secs(end));
            let (host, step) = (Some(host.into()), step.into());
            timeline.spans.insert(id, Span { host, step, start, end, ok: true, waited_for, ..Span::default() });
        }
        timeline
    }

    #[test]
    fn the_critical_path_follows_the_last_dependency_then_the_clock() {
        assert_eq!(
            timeline().timings(Duration::from_secs(71)),
            "Critical path: 1m06s in steps, 5.0s in gaps, 1m11s in all\n\
             START  DURATION  GAP BEFORE  HOST  STEP\n\
             0.0s   1.0s      0.0s        a     probe\n\
             3.0s   3.0s      2.0s        a     pull\n\
             8.0s   1m02s     2.0s        a     init\n"
        );
    }

    #[test]
    fn overlapping_steps_get_their_own_lanes() {
        let trace = timeline().trace();
        let steps = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        let places: Value = steps.map(|event| json!([event["name"], event["pid"], event["tid"]])).collect();
        assert_eq!(
            places,
            json!([["probe", 1, 3], ["install", 1, 3], ["pull", 1, 4], ["init", 1, 3], ["other", 2, 5]])
        );
    }
}

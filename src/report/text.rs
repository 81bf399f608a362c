//! Small pieces of formatting that the displays share.

use crate::base::Warning;
use indexmap::IndexMap;
use std::time::Duration;

/// What a step with no host is shown under.
pub const CLUSTER: &str = "cluster";

/// The warnings again, since the steps have pushed them out of sight, and what to run next.
pub fn ending(warnings: &[Warning], next: &[String]) -> String {
    let mut hosts: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for Warning { host, message, .. } in warnings {
        hosts.entry(message.lines().next().unwrap_or("")).or_default().extend(host.as_deref());
    }
    let line = |(message, hosts): (&&str, &Vec<&str>)| match hosts[..] {
        [] => format!("  {message}\n"),
        [host] => format!("  {host}: {message}\n"),
        _ => format!("  {} hosts: {message}\n", hosts.len()),
    };
    let title = if hosts.is_empty() { "" } else { "\nWarnings:\n" };
    format!("{title}{}\nNext:\n{}\n", hosts.iter().map(line).collect::<String>(), next.join("\n"))
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

//! `kbs status -o prometheus`. The masters' timers write some of the same names, with the same help.

use crate::cluster::health::Health;
use crate::cluster::outage;
use crate::cluster::timers::backups::{self, Schedule};
use crate::model::{Finding, Severity, World, owners};
use crate::procedure::journal;
use itertools::Itertools;
use serde_json::json;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    /// One with no samples is left out. Prometheus refuses two with the same labels.
    fn gauges(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, impl Into<i64>)>) {
        let label = |(key, value): &(&str, String)| {
            format!("{key}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
        };
        let line = |(labels, value): (Labels, i64)| match labels.is_empty() {
            true => format!("kbs_{name} {value}\n"),
            false => format!("kbs_{name}{{{}}} {value}\n", labels.iter().map(label).join(",")),
        };
        let samples = samples.into_iter().map(|(labels, value)| (labels, value.into()));
        let lines: String = samples.unique_by(|(labels, _)| labels.clone()).map(line).collect();
        if !lines.is_empty() {
            self.0 += &format!("# HELP kbs_{name} {help}\n# TYPE kbs_{name} gauge\n{lines}");
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<i64>) {
        self.gauges(name, help, [(Labels::new(), value)]);
    }
}

/// `last_backup` and `now` are in seconds since 1970. `is_shown` picks hosts.
pub fn metrics(
    world: &World,
    findings: &[Finding],
    last_backup: Option<i64>,
    now: i64,
    is_shown: &dyn Fn(Option<&str>) -> bool,
) -> String {
    let mut all = Metrics::default();
    let is_healthy = findings.iter().all(|finding| finding.severity != Severity::Error);
    all.gauge("healthy", "Whether kbs status finds no error.", is_healthy);
    all.gauge("stopped", "Whether kbs stop has stopped the cluster.", outage::is_stopped(world));
    all.gauge("status_timestamp_seconds", "When kbs status looked.", now);
    let version = world.facts.running_version().map(|version| version.to_string()).unwrap_or_default();
    let info = vec![("name", world.inventory.name().into()), ("version", version)];
    all.gauges("cluster_info", "The cluster's name and version.", [(info, 1)]);
    let counts = findings.iter().counts_by(|finding| (finding.severity, finding.code)).into_iter().sorted();
    let counts = counts.map(|((severity, code), count)| {
        let severity = json!(severity).as_str().unwrap_or("").into();
        (vec![("severity", severity), ("code", code.into())], i64::try_from(count).unwrap_or(i64::MAX))
    });
    all.gauges("findings", "How many errors or warnings have this code.", counts);
    let unfinished = journal::read(world).into_iter().filter(|entry| is_shown(entry.finding.host.as_deref()));
    let unfinished =
        unfinished.map(|entry| (vec![("procedure", entry.procedure.into()), ("stage", entry.stage.into())], 1));
    all.gauges("unfinished", "A procedure that has not been finished.", unfinished);
    add_nodes(&mut all, world, is_shown);

    if let Some(cluster) = world.cluster {
        let every = i64::try_from(Schedule::noted(Some(cluster)).every).unwrap_or(i64::MAX);
        all.gauge("backup_interval_seconds", "Time between two scheduled backups, or 0 with no schedule.", every);
        let help = "When the last backup was taken, or 0 with none.";
        all.gauge("backup_last_success_timestamp_seconds", help, last_backup.unwrap_or(0));
        all.gauge("backup_failed", "Whether the last try at a backup failed.", cluster.noted(backups::ERROR).is_some());
    }
    all.0
}

fn add_nodes(all: &mut Metrics, world: &World, is_shown: &dyn Fn(Option<&str>) -> bool) {
    let hosts = world.inventory.hosts.iter().zip(&world.facts.hosts).filter(|(host, _)| is_shown(Some(&host.host)));
    let reachable = hosts.clone().map(|(host, facts)| (vec![("host", host.host.clone())], facts.is_ok()));
    all.gauges("host_reachable", "Whether kbs could log in to the host.", reachable);

    let owners = world.cluster.map(|cluster| owners(world.inventory, world.facts, cluster));
    let nodes = || world.nodes().filter(|node| is_shown(owners.as_ref().map(|owners| owners.of(&node.name))));
    let of = |node: &crate::kube::Node| vec![("node", node.name.clone()), ("role", node.role().as_str().into())];
    all.gauges("node_ready", "Whether the Node is Ready.", nodes().map(|node| (of(node), node.ready)));
    all.gauges("node_cordoned", "Whether the Node is cordoned.", nodes().map(|node| (of(node), node.cordoned)));
    let members =
        world.etcd_on_nodes().into_iter().map(|member| (vec![("member", member.label().into())], member.healthy));
    all.gauges("etcd_member_healthy", "Whether the member of etcd is healthy.", members);
    let states = world.health().iter().filter(|state| is_shown(state.host.as_deref()));
    let states = states.map(|state| {
        (vec![("node", state.node.clone()), ("component", state.component.name().into())], state.is_ready())
    });
    all.gauges("component_ready", "Whether the component works.", states);

    let reached = hosts.filter_map(|(host, facts)| Some((host, facts.as_ref().ok()?)));
    let certificates = reached.flat_map(|(host, facts)| {
        let sample = |(name, found): (_, crate::facts::Certificate)| {
            (vec![("host", host.host.clone()), ("name", name)], found.expires)
        };
        facts.certificates().into_iter().map(sample)
    });
    all.gauges("certificate_expiry_timestamp_seconds", "When the certificate expires.", certificates);
}

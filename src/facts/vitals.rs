//! What runs on a node right now, as probe-vitals.sh prints it.

use crate::base::items;
use crate::kube::Component;
use itertools::Itertools;
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    /// The host's clock when the rest was read, in seconds since 1970.
    pub time: f64,
    pub processes: BTreeMap<Component, Process>,
    /// Why a component's own health check fails. One that passes, or was not asked, has no entry.
    pub complaints: BTreeMap<Component, String>,
    /// How often the kubelet has restarted a static pod that is not running.
    pub restarts: BTreeMap<Component, u64>,
    /// Whether kube-proxy has written no rules since it started, as when it cannot reach the API.
    pub proxy_is_unsynced: bool,
    /// The file that the kubelet was started with, where that is not kubeadm's. Empty for none at all.
    pub other_kubelet_config: Option<String>,
    /// The settings that files in the kubelet's `--config-dir` override, each with its file.
    pub kubelet_drop_ins: BTreeMap<String, String>,
    /// Whether the API server turns away a caller with no certificate, as the kubelet's probes are.
    pub refuses_anonymous: bool,
    /// Where etcd's open database is, if not in its folder. Empty where kbs cannot find it.
    pub etcd_astray: Option<String>,
    /// Each of etcd's alarms: the member's ID, and the alarm's name.
    pub alarms: Vec<(String, String)>,
    /// The cluster's DNS Service, if this host cannot connect to it.
    pub unreached_dns: Option<String>,
    /// Whether pods run here while their bridge is gone or down.
    pub bridge_is_down: bool,
    /// The addresses that the bridge has given to pods.
    pub pod_addresses: Vec<IpAddr>,
    /// Those of the bridge's plugins that are not in /opt/cni/bin.
    pub missing_plugins: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Seconds since 1970.
    pub started: f64,
    /// Without the program's name.
    pub arguments: Vec<String>,
}

impl Process {
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags().filter(|(found, _)| *found == name).last().map(|(_, value)| value)
    }

    /// Names and values, whether they are one word or two.
    pub fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.arguments.iter().enumerate().filter_map(|(at, word)| {
            let flag = word.strip_prefix("--")?;
            let next = self.arguments.get(at + 1).filter(|next| !next.starts_with('-'));
            Some(flag.split_once('=').unwrap_or((flag, next.map_or("true", String::as_str))))
        })
    }
}

/// The kernel keeps only the start of a process's name.
fn component(name: &str) -> Option<Component> {
    let mut known = Component::CONTROL_PLANE.into_iter().chain([Component::Kubelet, Component::Proxy]);
    known.find(|component| component.name().starts_with(name))
}

/// `NAME TICKS COMMAND`, where the ticks count hundredths of a second from `booted` and tabs part the words.
fn process(line: &str, booted: f64) -> Option<(Component, Process)> {
    let (name, ticks, command) = line.splitn(3, ' ').collect_tuple()?;
    let started = booted + ticks.parse::<f64>().ok()? / 100.0;
    let arguments = command.split_terminator('\t').skip(1).map(Into::into).collect();
    (!command.is_empty()).then_some((component(name)?, Process { started, arguments }))
}

fn alarms(answer: &str) -> Vec<(String, String)> {
    let answer: Value = serde_json::from_str(answer).unwrap_or_default();
    let pair = |alarm: &Value| Some((alarm["memberID"].as_str()?.into(), alarm["alarm"].as_str()?.into()));
    items(&answer["alarms"]).filter_map(pair).collect()
}

impl Vitals {
    pub fn parse(text: &str) -> Self {
        let (mut vitals, mut booted) = (Self::default(), 0.0);
        for (key, rest) in text.lines().filter_map(|line| line.split_once(' ')) {
            let (first, others) = rest.split_once(' ').unwrap_or((rest, ""));
            match key {
                "clock" => {
                    vitals.time = first.parse().unwrap_or(0.0);
                    booted = vitals.time - others.parse().unwrap_or(0.0);
                }
                // A child that has not yet run its own program has its parent's name, so the oldest counts.
                "process" => vitals.processes.extend(process(rest, booted).filter(|(component, new)| {
                    vitals.processes.get(component).is_none_or(|known| new.started < known.started)
                })),
                "complaint" => vitals.complaints.extend(component(first).zip(Some(others.into()))),
                "restarts" => vitals.restarts.extend(component(first).zip(others.parse().ok())),
                "unsynced" => vitals.proxy_is_unsynced = true,
                "kubelet-config" => vitals.other_kubelet_config = Some(rest.into()),
                "kubelet-drop-in" => {
                    vitals.kubelet_drop_ins.extend(rest.rsplit_once(':').map(|(file, key)| (key.into(), file.into())))
                }
                "etcd-astray" => vitals.etcd_astray = Some(rest.into()),
                "refuses" => vitals.refuses_anonymous = true,
                "alarms" => vitals.alarms = alarms(rest),
                "unreached-dns" => vitals.unreached_dns = Some(rest.into()),
                "bridge" => vitals.bridge_is_down = true,
                "pod-address" => vitals.pod_addresses.extend(rest.parse::<IpAddr>()),
                "missing-plugin" => vitals.missing_plugins.push(rest.into()),
                _ => {}
            }
        }
        vitals
    }

    pub fn is_well(&self, component: Component) -> bool {
        self.processes.contains_key(&component) && !self.complaints.contains_key(&component)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_the_oldest_of_its_name_that_is_alive() {
        let vitals = Vitals::parse(
            "clock 1000.5 100.5\nprocess kube-controller 900 \nprocess kube-controller 5000 kcm\t--v=9\t\n\
             process kube-controller 2000 kcm\t--v=1\t--name=a b\t--v=2\t\ncomplaint kube-scheduler answers HTTP 500\n",
        );
        let manager = &vitals.processes[&Component::ControllerManager];
        assert_eq!((manager.started, manager.flag("v"), manager.flag("name")), (920.0, Some("2"), Some("a b")));
        assert!(vitals.is_well(Component::ControllerManager) && !vitals.is_well(Component::Scheduler));
    }
}

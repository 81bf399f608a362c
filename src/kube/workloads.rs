//! The parts of pods, DaemonSets and leases that tell whether the cluster's own programs run.

use crate::base::joined;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::{apps, coordination};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "v1::Pod")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub labels: BTreeMap<String, String>,
    /// The name of the DaemonSet or other controller that made it.
    pub owner: String,
    /// Which template of its DaemonSet it came from.
    pub generation: String,
    pub ready: bool,
    pub stopping: bool,
    /// Whether it has succeeded or failed for good.
    pub ended: bool,
    pub restarts: u64,
    /// When its kubelet took it on, in seconds since 1970. `None` before that, and once it has ended for good.
    pub started: Option<i64>,
    /// Why it is not ready, in Kubernetes' words.
    pub trouble: String,
    /// Whether it waits after a failure, rather than for its turn.
    pub backing_off: bool,
    /// When a container that kept failing soon after its start will have outlived its last try. In seconds since 1970.
    pub proven_at: Option<i64>,
}

/// With no probe, a container in a crash loop is ready for as long as each try lasts.
fn proven_at(container: &v1::ContainerStatus) -> Option<i64> {
    const SOON: i64 = 60;
    const MARGIN: i64 = 10;
    let last = container.last_state.as_ref()?.terminated.as_ref()?;
    let lasted = last.finished_at.as_ref()?.0.as_second() - last.started_at.as_ref()?.0.as_second();
    let started = container.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0.as_second();
    (container.restart_count > 1 && lasted < SOON).then_some(started + lasted + MARGIN)
}

impl Pod {
    /// Whether it is meant to run, has tried, and does not. That holds during each new try too.
    pub fn keeps_failing(&self) -> bool {
        self.started.is_some() && !self.ready && !self.stopping && (self.backing_off || self.restarts > 0)
    }
}

impl From<v1::Pod> for Pod {
    fn from(v1::Pod { metadata, spec, status }: v1::Pod) -> Self {
        let (status, labels) = (status.unwrap_or_default(), metadata.labels.unwrap_or_default());
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let conditions = || status.conditions.iter().flatten();
        let unready = containers().find(|one| !one.ready).and_then(|one| one.state.clone()).unwrap_or_default();
        let waiting = unready.waiting.map(|state| [state.reason, state.message]);
        let cause = waiting.or(unready.terminated.map(|state| [state.reason, state.message]));
        let is_starting = |reason: &str| matches!(reason, "ContainerCreating" | "PodInitializing");
        let unmet = conditions().find(|one| one.status != "True" && one.message.is_some());
        let words = cause.clone().or(unmet.map(|one| [one.reason.clone(), one.message.clone()]));
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            node: spec.and_then(|spec| spec.node_name).unwrap_or_default(),
            owner: metadata.owner_references.into_iter().flatten().next().unwrap_or_default().name,
            generation: labels.get("pod-template-generation").cloned().unwrap_or_default(),
            ready: conditions().any(|one| one.type_ == "Ready" && one.status == "True"),
            stopping: metadata.deletion_timestamp.is_some(),
            ended: has_ended,
            restarts: containers().map(|one| one.restart_count.unsigned_abs().into()).max().unwrap_or(0),
            started: status.start_time.as_ref().filter(|_| !has_ended).map(|time| time.0.as_second()),
            trouble: joined(words.unwrap_or([status.phase.clone(), None]).iter().flatten(), ": "),
            backing_off: cause.is_some_and(|[reason, _]| !reason.as_deref().is_some_and(is_starting)),
            proven_at: status.container_statuses.iter().flatten().filter_map(proven_at).max(),
            labels,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "apps::v1::DaemonSet")]
pub struct DaemonSet {
    pub namespace: String,
    pub name: String,
    /// What its pods will have once it has rolled. `None` for one that does not roll by itself.
    pub generation: Option<String>,
    pub wants_pods: bool,
    /// Whatever its maker, a pod network runs on the host's network and writes to the CNI's folders.
    pub is_pod_network: bool,
    /// The names of its containers' environment variables.
    pub variables: Vec<String>,
    /// Those that its containers declare on the host's network. None of a pod network, whose ports go by its name.
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostPort {
    Tcp(u16),
    Udp(u16),
}

impl HostPort {
    fn of(port: &v1::ContainerPort) -> Option<Self> {
        let number = u16::try_from(port.container_port).ok().filter(|number| *number > 0)?;
        match port.protocol.as_deref().unwrap_or("TCP") {
            "TCP" => Some(Self::Tcp(number)),
            "UDP" => Some(Self::Udp(number)),
            _ => None,
        }
    }
}

impl From<apps::v1::DaemonSet> for DaemonSet {
    fn from(apps::v1::DaemonSet { metadata, spec, status }: apps::v1::DaemonSet) -> Self {
        let spec = spec.unwrap_or_default();
        let rolls = spec.update_strategy.and_then(|strategy| strategy.type_).as_deref() == Some("RollingUpdate");
        let pod = spec.template.spec.unwrap_or_default();
        let on_host = pod.containers.iter().filter(|_| pod.host_network == Some(true));
        let host_ports = on_host.flat_map(|one| one.ports.iter().flatten()).filter_map(HostPort::of).collect();
        let mut folders = pod.volumes.into_iter().flatten().filter_map(|volume| Some(volume.host_path?.path));
        let is_pod_network =
            pod.host_network == Some(true) && folders.any(|path| path.split('/').any(|part| part == "cni"));
        let generation = metadata.annotations.unwrap_or_default().remove("deprecated.daemonset.template.generation");
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            generation: generation.filter(|_| rolls),
            wants_pods: status.is_some_and(|status| status.desired_number_scheduled > 0),
            is_pod_network,
            host_ports: if is_pod_network { Vec::new() } else { host_ports },
            variables: pod.containers.into_iter().filter_map(|one| one.env).flatten().map(|one| one.name).collect(),
        }
    }
}

impl DaemonSet {
    pub fn is_proxy(&self) -> bool {
        (self.namespace.as_str(), self.name.as_str()) == ("kube-system", "kube-proxy")
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        (&self.namespace, &self.name) == (&pod.namespace, &pod.owner)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "coordination::v1::Lease")]
pub struct Lease {
    pub name: String,
    /// The hostname of the master that holds it.
    pub holder: String,
    /// Seconds since 1970, by the holder's clock.
    pub renewed: f64,
    pub seconds: f64,
    pub resource_version: String,
}

impl From<coordination::v1::Lease> for Lease {
    fn from(lease: coordination::v1::Lease) -> Self {
        let spec = lease.spec.unwrap_or_default();
        Self {
            name: lease.metadata.name.unwrap_or_default(),
            resource_version: lease.metadata.resource_version.unwrap_or_default(),
            holder: spec.holder_identity.unwrap_or_default().rsplit_once('_').map_or("", |(host, _)| host).into(),
            renewed: spec.renew_time.map_or(0.0, |time| time.0.as_duration().as_secs_f64()),
            seconds: spec.lease_duration_seconds.unwrap_or(0).into(),
        }
    }
}

/// Available and wanted.
pub fn replicas(deployment: &apps::v1::Deployment) -> (u32, u32) {
    let available = deployment.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0);
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    (available.unsigned_abs(), wanted.unsigned_abs())
}

pub fn pod_template(deployment: &apps::v1::Deployment) -> v1::PodSpec {
    deployment.spec.as_ref().and_then(|spec| spec.template.spec.clone()).unwrap_or_default()
}

/// Such as `10Gi` or `500m`.
pub fn quantity(written: &str) -> Option<f64> {
    let number = written.trim_end_matches(char::is_alphabetic);
    let suffix = &written[number.len()..];
    let (prefix, base) = suffix.strip_suffix('i').map_or((suffix, 1000_f64), |prefix| (prefix, 1024.0));
    let (_, power) = ["m", "", "K", "M", "G", "T", "P", "E"]
        .into_iter()
        .zip(-1..)
        .find(|(known, _)| *known == prefix.replace('k', "K"))?;
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

//! The parts of a Node object that kbs reads.

use crate::base::Version;
use crate::inventory::{Role, Taint};
use ipnet::IpNet;
use k8s_openapi::api::core::v1;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "v1::Node")]
pub struct Node {
    pub name: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub pod_ranges: Vec<IpNet>,
    /// Internal addresses.
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
    /// The kubelet's words on its Ready condition.
    pub reason: String,
    pub version: Option<Version>,
    pub machine_id: String,
    pub boot_id: String,
    /// Such as `containerd://1.7.24`.
    pub runtime: String,
}

impl From<v1::Node> for Node {
    fn from(v1::Node { metadata, spec, status }: v1::Node) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let ready = status.conditions.into_iter().flatten().find(|one| one.type_ == "Ready").unwrap_or_default();
        let internal = status.addresses.into_iter().flatten().filter(|one| one.type_ == "InternalIP");
        let taint = |v1::Taint { key, value, effect, .. }| Taint { key, value: value.unwrap_or_default(), effect };
        let system = status.node_info.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            taints: spec.taints.into_iter().flatten().map(taint).collect(),
            cordoned: spec.unschedulable == Some(true),
            pod_ranges: spec.pod_cidrs.iter().flatten().filter_map(|range| range.parse().ok()).collect(),
            addresses: internal.filter_map(|one| one.address.parse().ok()).collect(),
            ready: ready.status == "True",
            reason: ready.message.unwrap_or_default(),
            version: Version::find_in(&system.kubelet_version),
            machine_id: system.machine_id,
            boot_id: system.boot_id,
            runtime: system.container_runtime_version,
        }
    }
}

impl Node {
    pub fn role(&self) -> Role {
        if self.labels.contains_key(CONTROL_PLANE) { Role::Master } else { Role::Worker }
    }
}

pub fn control_plane_taint() -> Taint {
    Taint { key: CONTROL_PLANE.into(), value: String::new(), effect: "NoSchedule".into() }
}

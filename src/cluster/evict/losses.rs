//! The pods that an eviction takes, and what is lost with them.

use crate::graph::Consent;
use crate::kube::batch::Call;
use crate::kube::{Kube, List};
use anyhow::{Error, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

pub fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// `NAMESPACE/NAME`.
pub fn label(pod: &Pod) -> String {
    format!("{}/{}", pod.metadata.namespace.as_deref().unwrap_or(""), pod.metadata.name.as_deref().unwrap_or(""))
}

/// `kubectl drain` leaves static pods and those of DaemonSets.
pub fn is_evicted(pod: &Pod) -> bool {
    controller(pod).is_none_or(|owner| owner.kind != "Node" && owner.kind != "DaemonSet")
}

/// Whether it would go on without the eviction.
pub fn is_alive(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
}

/// The pods that an eviction takes from `nodes`.
pub async fn pods_on(kube: &Kube, nodes: &[&str]) -> Result<Vec<Pod>> {
    // The API server's cache has pods by node. Without `resourceVersion`, one before 1.31 would read all pods from etcd each time.
    let call = |node: &&str| Call::get(format!("/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName={node}"));
    let mut pods = Vec::new();
    for reply in kube.send(&nodes.iter().map(call).collect::<Vec<_>>(), 40, None).await?.0 {
        let list: List<Pod> = serde_json::from_str(reply.text().map_err(Error::msg)?)?;
        pods.extend(list.items.into_iter().filter(is_evicted));
    }
    Ok(pods)
}

/// What the operator must agree to before this pod is evicted.
pub fn of(pod: &Pod) -> Vec<Consent> {
    let has_data = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(|one| one.empty_dir.is_some());
    let bare = Consent::new("delete the pod", label(pod), ", which no controller brings back");
    let data = Consent::new("erase the emptyDir data of the pod", label(pod), "");
    let losses = controller(pod).is_none().then_some(bare).into_iter().chain(has_data.then_some(data));
    losses.filter(|_| is_evicted(pod) && is_alive(pod)).collect()
}

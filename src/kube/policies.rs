//! NetworkPolicies, and the DaemonSets that are known to enforce them.

use super::Pod;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Container;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

/// In a DaemonSet's name, or in that of one of its images.
const ENFORCERS: [&str; 13] = [
    "network-polic",
    "networkpolic",
    "netpol",
    "antrea",
    "azure-npm",
    "calico",
    "canal",
    "cilium",
    "kindnet",
    "kube-ovn",
    "kube-router",
    "ovnkube",
    "weave-n",
];

#[derive(Deserialize)]
pub struct NetworkPolicy {
    metadata: ObjectMeta,
}

impl NetworkPolicy {
    /// `NAMESPACE/NAME`.
    pub fn name(self) -> String {
        format!("{}/{}", self.metadata.namespace.unwrap_or_default(), self.metadata.name.unwrap_or_default())
    }
}

#[derive(Clone, Debug)]
pub struct Enforcer {
    pub namespace: String,
    pub name: String,
}

impl Enforcer {
    pub fn of(set: &DaemonSet) -> Option<Self> {
        let pod = set.spec.as_ref()?.template.spec.as_ref().filter(|pod| pod.host_network == Some(true))?;
        let name = set.metadata.name.clone()?;
        let is_known = |name: &str| ENFORCERS.iter().any(|word| name.contains(word));
        // The registry's own name says nothing.
        let runs_one = |one: &Container| one.image.iter().flat_map(|image| image.rsplit('/').take(2)).any(is_known);
        // kube-router may be there only as a proxy or a router.
        let is_off = |one: &Container| one.args.iter().flatten().any(|flag| flag == "--run-firewall=false");
        let enforces = (is_known(&name) || pod.containers.iter().any(runs_one)) && !pod.containers.iter().any(is_off);
        enforces.then(|| Self { namespace: set.metadata.namespace.clone().unwrap_or_default(), name })
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        (&self.namespace, &self.name) == (&pod.namespace, &pod.owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn enforces(name: &str, image: &str, flag: &str, on_host: bool) -> bool {
        let pod = json!({"hostNetwork": on_host, "containers": [{"name": "a", "image": image, "args": [flag]}]});
        let set = json!({"metadata": {"name": name}, "spec": {"selector": {}, "template": {"spec": pod}}});
        Enforcer::of(&serde_json::from_value(set).unwrap()).is_some()
    }

    #[test]
    fn an_enforcer_is_known_by_its_name_or_its_image() {
        assert!(enforces("canal", "example.com/node:1", "", true));
        assert!(enforces("agent", "quay.io/calico/node:v3", "", true));
        assert!(enforces("kube-flannel-ds", "registry.k8s.io/networking/kube-network-policies:v1", "", true));
        assert!(enforces("kube-router", "example.com/router", "--run-firewall=true", true));
        assert!(!enforces("kube-router", "example.com/router", "--run-firewall=false", true));
        assert!(!enforces("kube-flannel-ds", "canal.example.com/flannel-io/flannel:v1", "", true));
        assert!(!enforces("csi-node-driver", "quay.io/calico/csi:v3", "", false));
    }
}

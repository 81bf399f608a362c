//! Whether the NetworkPolicies that exist do anything.

use super::gather;
use super::pods::NAMESPACE;
use crate::cluster::network;
use crate::kube::Kube;
use crate::model::spec::Spec;
use crate::model::{Finding, some_of};
use anyhow::Result;
use serde_json::Value;

pub struct Policies {
    names: Vec<String>,
    /// Policies add up, so one that admits callers to every pod of the probe's namespace would hide a denial.
    admits_the_probe: bool,
}

impl Policies {
    pub async fn read(kube: &Kube) -> Result<Self> {
        let read = |policy: Value| {
            let (metadata, spec) = (&policy["metadata"], &policy["spec"]);
            let admits = metadata["namespace"] == NAMESPACE
                && spec["podSelector"]["matchLabels"].is_null()
                && spec["ingress"].is_array();
            let name = format!("{}/{}", metadata["namespace"].as_str()?, metadata["name"].as_str()?);
            // Those of a probe that has yet to expire do not count.
            metadata["labels"][super::pods::LABEL].is_null().then_some((name, admits))
        };
        let found = gather::list(kube, "/apis/networking.k8s.io/v1/networkpolicies", read).await?;
        Ok(Self {
            admits_the_probe: found.iter().any(|(_, admits)| *admits),
            names: found.into_iter().map(|(name, _)| name).collect(),
        })
    }

    pub fn can_be_tried(&self) -> bool {
        !self.names.is_empty() && !self.admits_the_probe
    }

    /// `enforced` is what a trial showed. Without one, only the pod network's name tells.
    pub fn finding(&self, spec: &Spec, enforced: Option<bool>) -> Option<Finding> {
        let (names, name) =
            (some_of(&self.names), if spec.has_own_network() { format!(", {},", spec.cni) } else { String::new() });
        let idle = format!("the pod network{name} does not enforce these NetworkPolicies: {names}");
        let (message, fix) = match enforced {
            _ if self.names.is_empty() => return None,
            Some(true) => return None,
            Some(false) => (
                idle,
                "a probe pod reached a pod that a policy closes. Add a controller that enforces them, or build the cluster with `cni: cilium` or `cni: calico`",
            ),
            None if spec.has_own_network() && !network::is_chart(spec) => {
                (idle, "they block nothing unless you have added a controller that enforces them")
            }
            None => (
                format!("it is not known whether these NetworkPolicies are enforced: {names}"),
                "the trial needs probe pods that reach each other, and no policy that opens every pod in kube-system",
            ),
        };
        Some(Finding::warning("NetworkPolicy", message, fix))
    }
}

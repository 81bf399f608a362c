//! Whether the NetworkPolicies that exist do anything.

use super::gather;
use super::pods::NAMESPACE;
use crate::cluster::network::policies;
use crate::kube::Kube;
use crate::model::{Finding, World, some_of};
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

    /// `enforced` is what a trial showed.
    pub fn finding(&self, world: &World, enforced: Option<bool>) -> Option<Finding> {
        let (names, spec) = (some_of(&self.names), &world.spec);
        let has_enforcer = policies::is_installed(world) || policies::has_another(world);
        let (message, fix) = match enforced {
            _ if self.names.is_empty() => return None,
            Some(true) => return None,
            Some(false) => {
                let name = if spec.has_own_network() { format!(", {},", spec.cni) } else { String::new() };
                let next = match has_enforcer {
                    true => "Look at the other findings, and at the log of the cluster's enforcer".into(),
                    false => format!("Put `{}` in the inventory, and run `kbs up`", policies::TURN_ON),
                };
                (
                    format!("the pod network{name} does not enforce these NetworkPolicies: {names}"),
                    format!("a probe pod reached a pod that a policy closes. {next}"),
                )
            }
            // The ordinary survey has told, or the inventory declines.
            None if spec.has_own_network() && !has_enforcer => return None,
            None => (
                format!("it is not known whether these NetworkPolicies are enforced: {names}"),
                "the trial needs probe pods that reach each other, and no policy that opens every pod in kube-system"
                    .into(),
            ),
        };
        Some(Finding::warning(policies::findings::CHECK, message, fix))
    }
}

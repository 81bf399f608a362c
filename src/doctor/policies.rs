//! Whether the NetworkPolicies that exist do anything.

use super::pods::{self, LABEL, NAMESPACE, Verdict};
use super::volumes::{full_name, namespace};
use super::{gather, unchecked};
use crate::cluster::network::policies;
use crate::facts::Fleet;
use crate::model::{Finding, World, some_of};
use serde_json::Value;

/// Runs the probe pods. They try a policy where the cluster has any.
pub async fn with_pods(fleet: &Fleet, world: &World<'_>, image: &str) -> Verdict {
    let Some(cluster) = world.cluster else { return Default::default() };
    // Those of a probe that has yet to expire do not count.
    let is_users = |policy: &Value| policy["metadata"]["labels"][LABEL].is_null();
    let path = "/apis/networking.k8s.io/v1/networkpolicies";
    let all = gather::list(&fleet.kube(cluster.via), path, |policy| Some(policy).filter(is_users)).await;
    let can_be_tried = all.as_ref().is_ok_and(|all| !all.is_empty() && !all.iter().any(admits_the_probe));
    let (mut found, enforced) = pods::probe(fleet, world.facts, cluster, image, can_be_tried).await;
    found.extend(match all {
        Ok(all) if all.is_empty() => None,
        Ok(all) => finding(world, &some_of(all.iter().map(full_name)), enforced),
        Err(error) => Some(unchecked("network policies", &error)),
    });
    (found, enforced)
}

/// Policies add up, so one that admits callers to every pod of the probe's namespace would hide a denial.
fn admits_the_probe(policy: &Value) -> bool {
    let spec = &policy["spec"];
    namespace(policy) == NAMESPACE && spec["podSelector"]["matchLabels"].is_null() && spec["ingress"].is_array()
}

/// `enforced` is what a trial showed.
fn finding(world: &World, names: &str, enforced: Option<bool>) -> Option<Finding> {
    let spec = &world.spec;
    let has_enforcer = policies::is_installed(world) || policies::has_another(world);
    let (message, fix) = match enforced {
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

//! The scheduler's rules for whether a pod may go to a node, as far as the two objects tell.

use super::Node;
use super::selector::holds;
use crate::inventory::Taint;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;

/// A controller takes these off a moment after their cause has gone.
fn is_passing(taint: &Taint) -> bool {
    let name = taint.key.strip_prefix("node.kubernetes.io/");
    name.is_some_and(|name| ["not-ready", "unreachable", "unschedulable"].contains(&name))
}

pub fn is_arriving(node: &Node) -> bool {
    node.taints.iter().any(is_passing)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let fits = |own: &Option<String>, other: &str| own.as_deref().is_none_or(|own| own.is_empty() || own == other);
    let is_any_value = toleration.operator.as_deref() == Some("Exists");
    fits(&toleration.key, &taint.key)
        && fits(&toleration.effect, &taint.effect)
        && (is_any_value || toleration.value.as_deref().unwrap_or("") == taint.value)
}

fn is_picked(node: &Node, term: &NodeSelectorTerm) -> bool {
    let rule = |own: &NodeSelectorRequirement| {
        let NodeSelectorRequirement { key, operator, values } = own.clone();
        LabelSelectorRequirement { key, operator, values }
    };
    term.match_expressions.iter().flatten().all(|own| holds(&rule(own), node.labels.get(&own.key)))
        && term.match_fields.iter().flatten().all(|own| holds(&rule(own), Some(&node.name)))
}

/// Now, or once it [has arrived](is_arriving).
pub fn admits(node: &Node, pod: &PodSpec) -> bool {
    let is_borne = |taint: &Taint| {
        taint.effect == "PreferNoSchedule"
            || is_passing(taint)
            || pod.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint))
    };
    let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    node.ready
        && !node.cordoned
        && node.taints.iter().all(is_borne)
        && pod.node_name.as_ref().is_none_or(|name| *name == node.name)
        && pod.node_selector.iter().flatten().all(|(key, value)| node.labels.get(key) == Some(value))
        && required.is_none_or(|required| required.node_selector_terms.iter().any(|term| is_picked(node, term)))
}

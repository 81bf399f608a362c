//! A host's own `kubelet` fields, from its join until they leave the inventory.

use super::value;
use crate::simulation::{Host, Site, Survey, file};
use crate::values;
use kbs::base::Version;
use kbs::base::merge::merged;
use kbs::facts::KUBELET_CONFIG;
use kbs::host::kubelet;
use kbs::inventory::Role;
use kbs::model::Setting;
use serde_json::{Value, json};
use std::sync::Arc;

const SHARED: &str = "kubeadm: {kubelet: {maxPods: 200}}";

fn own() -> Value {
    json!({"maxPods": 50, "evictionHard": {"memory.available": "1Gi"}})
}

/// The worker is the second host, and the inventory gives it `fields`.
fn declaring(site: &Site, fields: &Value) -> Survey {
    let mut survey = site.survey();
    Arc::make_mut(&mut survey.inventory.hosts[1].settings).kubelet = fields.as_object().unwrap().clone();
    survey
}

/// The same where the worker's file has [`own`].
fn running(is_recorded: bool, fields: &Value) -> Survey {
    let mut site = Site::running(1, 1, SHARED);
    site.hosts[1].noted.extend(is_recorded.then(|| format!("kubelet-declared {}", own())));
    let config = merged(site.clusters[0].stored.kubelet_config.clone(), own().as_object().unwrap());
    let mut survey = declaring(&site, fields);
    survey.facts.hosts[1].as_mut().unwrap().files.insert(KUBELET_CONFIG.into(), file(&config.to_string()));
    survey
}

fn changes(survey: &Survey) -> Vec<(Option<usize>, &'static str)> {
    survey.up().unwrap().changes().map(|step| (step.host, step.name)).collect()
}

fn written(survey: &Survey) -> Value {
    assert_eq!(changes(survey), [(Some(1), "kubelet-config")]);
    serde_yaml::from_str(value(&survey.up().unwrap(), 1, "kubelet-config", "text")).unwrap()
}

#[test]
fn kubeadm_gets_them_as_a_patch_at_a_join_and_an_upgrade() {
    let mut site = Site::running(1, 0, SHARED);
    site.hosts.push(Host::new(1, Role::Worker));
    let joining = declaring(&site, &own()).up().unwrap();
    assert_eq!(value(&joining, 1, "join", "own_kubelet"), own().to_string());

    let survey = running(true, &own());
    let version = Version { patch: survey.version.patch + 1, ..survey.version };
    let upgrade = survey.upgrade(Setting { version, ..survey.setting() }).unwrap();
    assert_eq!(value(&upgrade, 1, "upgrade", "own_kubelet"), own().to_string());
    assert_eq!(values(&upgrade, 0, "own_kubelet").trim(), "");
}

#[test]
fn in_effect_they_are_neither_a_change_nor_a_hand_edit() {
    let survey = running(true, &own());
    let world = survey.world();
    assert!(changes(&survey).is_empty() && kubelet::hand_edits(&world, &world.machines[1]).is_empty());
}

#[test]
fn a_change_is_applied_and_a_removal_is_taken_back() {
    let changed = written(&running(true, &json!({"maxPods": 60})));
    assert_eq!((&changed["maxPods"], changed.get("evictionHard")), (&json!(60), None));
    assert_eq!(written(&running(true, &json!({})))["maxPods"], 200);
}

#[test]
fn a_hand_edit_that_is_declared_is_recorded_without_a_restart() {
    assert_eq!(changes(&running(false, &own())), [(Some(1), "kubelet-declared")]);
}

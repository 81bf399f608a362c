//! A Node that was deleted, or whose labels and taints differ.

use crate::simulation::{Site, Survey};
use crate::{step, waits_for};
use kbs::cluster::membership::decoration::{CRI_SOCKET, NO_BALANCERS};
use kbs::cluster::serving::ApproveServing;
use kbs::kube::{CONTROL_PLANE, Node, control_plane_taint};
use std::collections::BTreeMap;

fn nodes(survey: &mut Survey) -> &mut BTreeMap<String, Node> {
    &mut survey.facts.cluster.as_mut().unwrap().nodes
}

fn changed_lines(survey: &Survey, host: usize) -> Vec<String> {
    let plan = survey.up().unwrap();
    let diff = plan.steps[step(&plan, host, "labels")].diff.as_ref().unwrap();
    diff.lines().skip(3).map(Into::into).collect()
}

#[test]
fn a_master_whose_node_was_deleted_gets_its_role_back_whoever_registers_it() {
    let role = format!("+label {CONTROL_PLANE}=");
    let taint = format!("+taint {CONTROL_PLANE}:NoSchedule");
    for (workers, settings, is_reserved) in [(1, "", true), (0, "", false), (1, "schedulable: true", false)] {
        let mut survey = Site::running(1, workers, settings).survey();
        nodes(&mut survey).get_mut("node1").unwrap().labels.clear();
        let registered = changed_lines(&survey, 0);
        nodes(&mut survey).remove("node1");
        for lines in [registered, changed_lines(&survey, 0)] {
            assert_eq!((lines.contains(&role), lines.contains(&taint)), (true, is_reserved), "{lines:?}");
        }
        let plan = survey.up().unwrap();
        assert!(waits_for(&plan, step(&plan, 0, "labels"), step(&plan, 0, "register")));
    }
}

#[test]
fn a_master_takes_a_balancers_traffic_while_it_takes_workloads() {
    let listed = format!("labels: {{{NO_BALANCERS}: ''}}");
    for (workers, settings, is_tainted, label, change) in [
        (0, "", false, Some(""), Some('-')),
        (1, "schedulable: true", true, Some(""), Some('-')),
        (0, "schedulable: false", false, None, Some('+')),
        (1, "", true, Some(""), None),
        (1, "", true, None, None),
        (0, "", false, Some("true"), None),
        (0, &listed, false, Some(""), None),
    ] {
        let mut site = Site::running(1, workers, "");
        site.configure(settings);
        let mut survey = site.survey();
        let node = nodes(&mut survey).get_mut("node1").unwrap();
        node.labels.extend(label.map(|value| (NO_BALANCERS.into(), value.into())));
        node.taints.extend(is_tainted.then(control_plane_taint));
        let plan = survey.up().unwrap();
        let mut lines = plan.steps.iter().flat_map(|step| step.diff.iter().flat_map(|diff| diff.lines()));
        let line = lines.find(|line| line.ends_with(&format!("label {NO_BALANCERS}=")));
        assert_eq!(line.and_then(|line| line.chars().next()), change, "{settings} {label:?}");
    }
    for (workers, is_planned) in [(0, true), (1, false)] {
        let plan = Site::fresh(1, workers, "").survey().up().unwrap();
        assert_eq!(plan.steps.iter().any(|step| step.name == "labels"), is_planned);
    }
}

#[test]
fn a_node_gets_the_annotation_back_that_an_older_kubeadm_needs() {
    let mut survey = Site::running(1, 1, "").survey();
    nodes(&mut survey).get_mut("node2").unwrap().annotations.clear();
    assert_eq!(survey.up().unwrap().changes().count(), 0);
    nodes(&mut survey).get_mut("node2").unwrap().version = Some("1.33.5".parse().unwrap());
    assert_eq!(changed_lines(&survey, 1), [format!("+annotation {CRI_SOCKET}=unix:///run/containerd/containerd.sock")]);
}

#[test]
fn a_kubelet_that_only_registers_again_is_not_expected_to_ask_for_a_certificate() {
    let mut survey = Site::running(1, 1, "kubeadm: {kubelet: {serverTLSBootstrap: true}}").survey();
    survey.facts.cluster.as_mut().unwrap().kubelet_config["serverTLSBootstrap"] = true.into();
    nodes(&mut survey).remove("node1");
    let plan = survey.up().unwrap();
    assert_eq!(plan.steps.iter().find_map(|step| step.does::<ApproveServing>()).unwrap().expected, []);
}

#[test]
fn the_plan_says_which_labels_taints_and_annotations_differ() {
    let mut site = Site::running(1, 1, "");
    site.configure("labels: {zone: b, same: '1'}\ntaints: ['gpu=2:NoSchedule']");
    let mut survey = site.survey();
    let node = nodes(&mut survey).get_mut("node2").unwrap();
    node.labels = [("zone", "a"), ("same", "1"), ("old", "1")].map(|(key, value)| (key.into(), value.into())).into();
    node.annotations.insert("kbs/labels".into(), "old,same,zone".into());
    let expected = [
        "-label old=1",
        "-label zone=a",
        "-annotation kbs/labels=old,same,zone",
        "+label zone=b",
        "+annotation kbs/labels=same,zone",
        "+annotation kbs/taints=gpu:NoSchedule",
        "+taint gpu=2:NoSchedule",
    ];
    assert_eq!(changed_lines(&survey, 1), expected);
}

//! CoreDNS is spread where it can be, and left alone where it cannot.

use crate::simulation::{Host, Site, Survey};
use crate::waits_for;
use kbs::cluster::membership::remove;
use kbs::cluster::spread::{self, PASSED_OVER, Verdict};
use kbs::facts::ClusterFacts;
use kbs::inventory::Role;
use kbs::kube::{Node, Pod, control_plane_taint};
use kbs::model::Severity;

fn pod(name: &str, node: &str) -> Pod {
    Pod { name: name.into(), node: node.into(), ready: true, started: Some(1), ..Pod::default() }
}

fn crowded(masters: usize, workers: usize) -> Site {
    let mut site = Site::running(masters, workers, "");
    site.clusters[0].stored.dns_pods = vec![pod("a", "node1"), pod("b", "node1")];
    site
}

fn after(change: impl Fn(&mut ClusterFacts)) -> Survey {
    let mut survey = crowded(3, 0).survey();
    change(survey.facts.cluster.as_mut().unwrap());
    survey
}

fn on_the_others(cluster: &mut ClusterFacts, change: impl Fn(&mut Node)) {
    cluster.nodes.values_mut().filter(|node| node.name != "node1").for_each(change);
}

fn template(cluster: &mut ClusterFacts, yaml: &str) {
    cluster.dns_template = serde_yaml::from_str(&format!("{{containers: [], {yaml}}}")).unwrap();
}

/// Whether `up` moves a pod, and what `status` says.
fn outcome(survey: &Survey) -> (bool, Option<Severity>) {
    let moves = survey.up().unwrap().changes().any(|step| step.name == "dns-spread");
    (moves, spread::finding(&survey.world()).map(|finding| finding.severity))
}

fn verdict(survey: &Survey) -> Verdict {
    spread::verdict(survey.facts.cluster.as_ref().unwrap())
}

#[test]
fn status_fails_only_where_a_master_may_be_switched_off() {
    assert_eq!(outcome(&crowded(3, 0).survey()), (true, Some(Severity::Error)));
    assert_eq!(outcome(&crowded(2, 0).survey()), (true, Some(Severity::Warning)));
    assert_eq!(outcome(&crowded(1, 1).survey()), (false, None));
    let spread = after(|cluster| cluster.dns_pods[1].node = "node2".into());
    assert_eq!((outcome(&spread), spread.up().unwrap().steps.len()), ((false, None), 0));
}

#[test]
fn a_node_that_joins_gets_a_pod_once_all_is_healthy() {
    for role in [Role::Master, Role::Worker] {
        let mut site = crowded(1, 0);
        site.hosts.push(Host::new(1, role));
        let plan = site.survey().up().unwrap();
        let at = |name| plan.steps.iter().position(|step| step.name == name).unwrap();
        assert!(plan.steps[at("dns-spread")].changes && waits_for(&plan, at("dns-spread"), at("ready")));
    }
}

#[test]
fn an_adopted_cluster_with_one_master_keeps_its_pods_when_a_worker_joins() {
    let mut site = crowded(1, 0);
    site.tie(0).recorded = false;
    site.hosts.push(Host::new(1, Role::Worker));
    assert_eq!(outcome(&site.survey()), (false, None));
}

#[test]
fn no_rerun_has_a_step_where_no_other_node_takes_a_pod() {
    let required = "{nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [node1]}]}]}";
    let affinity =
        format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {required}}}}}");
    for survey in [
        after(|cluster| on_the_others(cluster, |node| node.cordoned = true)),
        after(|cluster| on_the_others(cluster, |node| node.taints.push(control_plane_taint()))),
        after(|cluster| template(cluster, "nodeSelector: {dns: here}")),
        after(|cluster| template(cluster, &affinity)),
        after(|cluster| (cluster.dns, cluster.dns_pods) = (Some((1, 1)), vec![pod("a", "node1")])),
    ] {
        assert_eq!(outcome(&survey), (false, Some(Severity::Warning)));
    }
    let tolerated = after(|cluster| {
        on_the_others(cluster, |node| node.taints.push(control_plane_taint()));
        template(cluster, "tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]");
    });
    assert_eq!(outcome(&tolerated), (true, Some(Severity::Error)));
}

#[test]
fn nodes_that_the_scheduler_passed_over_are_tried_again_only_when_they_change() {
    let Verdict::Crowded { others, .. } = verdict(&after(|_| {})) else { panic!() };
    let mut survey = after(|cluster| drop(cluster.dns_pods[0].labels.insert(PASSED_OVER.into(), others.clone())));
    assert_eq!(outcome(&survey), (false, Some(Severity::Warning)));
    survey.facts.cluster.as_mut().unwrap().nodes.get_mut("node3").unwrap().cordoned = true;
    assert!(outcome(&survey).0);
}

#[test]
fn the_only_ready_pod_is_never_the_one_to_go_and_a_rollout_is_waited_for() {
    for (unready, name) in [(0, "a"), (1, "b")] {
        let found = verdict(&after(|cluster| cluster.dns_pods[unready].ready = false));
        assert!(matches!(found, Verdict::Crowded { pod, .. } if pod == name));
    }
    assert_eq!(verdict(&after(|cluster| cluster.dns_pods.push(pod("c", "node2")))), Verdict::Unsettled);
    assert_eq!(verdict(&after(|cluster| cluster.dns_pods[1].stopping = true)), Verdict::Unsettled);
    let with_a_corpse = after(|cluster| cluster.dns_pods.push(Pod { ended: true, ..pod("c", "node2") }));
    assert!(matches!(verdict(&with_a_corpse), Verdict::Crowded { .. }));
}

#[test]
fn uncordon_deletes_no_pod_in_a_cluster_with_a_fault() {
    for is_sound in [true, false] {
        let survey = after(|cluster| {
            cluster.nodes.get_mut("node2").unwrap().cordoned = true;
            cluster.nodes.get_mut("node3").unwrap().ready = is_sound;
        });
        let world = survey.world();
        let mut plan = remove::uncordon(&world, &[remove::listed(&world, 1)]).unwrap();
        spread::after_uncordon(&mut plan, &world);
        assert_eq!(plan.steps.iter().any(|step| step.name == "dns-spread"), is_sound);
    }
}

//! The key `monitoring`, and the metrics of `status`.

use crate::simulation::{Link, Site};
use kbs::kube::Component;
use kbs::kube::etcd::Member;
use kbs::model::Finding;
use kbs::ops::status::prometheus::metrics;
use serde_json::{Value, json};

const WORKER: usize = 3;

fn watched() -> Site {
    let mut site = Site::fresh(3, 1, "monitoring: true");
    site.hosts.iter_mut().for_each(|host| host.system.firewall.ufw = true);
    site.settle();
    site
}

#[test]
fn the_components_listen_beyond_loopback_and_the_users_own_flag_wins() {
    let survey =
        Site::fresh(1, 0, "monitoring: true\nkubeadm: {cluster: {scheduler: {extraArgs: {bind-address: '::'}}}}")
            .survey();
    let spec = survey.world().spec;
    let flag = |component: Component| component.settings(&spec.config)["extraArgs"][0]["value"].clone();
    assert_eq!(
        [Component::Etcd, Component::ControllerManager, Component::Scheduler].map(flag),
        ["http://0.0.0.0:2381", "0.0.0.0", "::"]
    );
    assert_eq!(
        (&spec.proxy["metricsBindAddress"], &spec.kubelet["serverTLSBootstrap"]),
        (&json!("0.0.0.0:10249"), &json!(true))
    );
}

#[test]
fn what_a_cluster_does_not_run_gets_no_setting() {
    let mut site =
        Site::running(1, 0, "etcd: {endpoints: 'https://192.0.2.5:2379'}\nnetwork: {cni: none, kube_proxy: false}");
    site.configure("monitoring: true");
    let survey = site.survey();
    let spec = survey.world().spec;
    assert_eq!((&spec.config["etcd"]["local"], &spec.proxy), (&Value::Null, &Value::Null));
    assert!(survey.up().unwrap().problems.is_empty());
}

#[test]
fn the_users_own_settings_for_an_etcd_that_is_a_service_are_refused_beside_monitoring() {
    let mut site = Site::running(1, 0, "etcd: {endpoints: 'https://192.0.2.5:2379'}");
    let mut refusals = |settings: &str| {
        site.configure(&format!("monitoring: true\n{settings}"));
        let mut survey = site.survey();
        survey.facts.cluster.as_mut().unwrap().outer_etcd = vec![Default::default()];
        let world = survey.world();
        world.spec.refusals(&survey.inventory, world.cluster.unwrap()).len()
    };
    assert_eq!(refusals(""), 0);
    assert_eq!(refusals("kubeadm: {cluster: {etcd: {local: {imageTag: 3.6.0-0}}}}"), 1);
}

#[test]
fn the_ports_are_open_to_nodes_and_not_to_the_operator() {
    let site = watched();
    let callers = |host: usize, port: u16| -> Vec<_> {
        let rules = site.hosts[host].system.text("/etc/kbs/firewall").unwrap().lines();
        rules.filter(|rule| rule.contains(&format!(" {port}"))).map(|rule| rule.split(' ').nth(3).unwrap()).collect()
    };
    for port in [2381, 10257, 10259, 10249, 9100] {
        assert_eq!(callers(0, port), ["10.0.0.2", "10.0.0.3", "10.0.0.4"], "{port}");
    }
    assert_eq!([2381, 10249, 9100].map(|port| callers(WORKER, port).len()), [0, 3, 3]);
}

#[test]
fn it_stays_on_without_the_key_and_false_takes_it_back() {
    let mut site = watched();
    let has_timer =
        |site: &Site| Vec::from_iter(site.hosts.iter().map(|host| host.system.is_active("kbs-metrics.timer")));
    assert_eq!(has_timer(&site), [true, true, true, false]);
    site.configure("");
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);

    site.configure("monitoring: false");
    let plan = site.survey().up().unwrap();
    let count = |name: &str| plan.changes().filter(|step| step.name == name).count();
    assert_eq!(["firewall", "control-plane", "metrics-timer", "settings"].map(count), [4, 3, 3, 1]);
}

#[test]
fn the_metrics_have_what_status_shows() {
    let mut site = Site::running(3, 1, "");
    let healthy = metrics(&site.survey().world(), &[], Some(7), 9, &|_| true);
    for line in [
        "kbs_healthy 1",
        "kbs_stopped 0",
        "kbs_backup_last_success_timestamp_seconds 7",
        "kbs_backup_interval_seconds 21600",
    ] {
        assert!(healthy.lines().any(|own| own == line), "no {line} in {healthy}");
    }
    site.hosts[2].link = Link::Off;
    site.settings.name = Some("a\"b".into());
    let findings = [Finding::error("Unreachable", "", ""), Finding::error("Unreachable", "", "")];
    let sick = metrics(&site.survey().world(), &findings, None, 9, &|_| true);
    let lines = [
        "kbs_healthy 0",
        r#"kbs_findings{severity="error",code="Unreachable"} 2"#,
        r#"kbs_host_reachable{host="10.0.0.3"} 0"#,
        r#"kbs_node_ready{node="node3",role="master"} 0"#,
        r#"kbs_etcd_member_healthy{member="node3"} 0"#,
        r#"kbs_component_ready{node="node1",component="etcd"} 1"#,
        r#"kbs_cluster_info{name="a\"b","#,
    ];
    lines.into_iter().for_each(|line| assert!(sick.contains(line), "no {line} in {sick}"));
}

#[test]
fn the_metrics_have_an_etcd_that_is_a_service_on_a_node() {
    let mut survey = Site::running(1, 0, "etcd: {endpoints: 'https://192.0.2.5:2379'}").survey();
    survey.facts.cluster.as_mut().unwrap().outer_etcd = vec![Member { name: "etcd1".into(), ..Member::default() }];
    let said = metrics(&survey.world(), &[], None, 9, &|_| true);
    assert!(said.contains(r#"kbs_etcd_member_healthy{member="etcd1"} 0"#), "{said}");
}

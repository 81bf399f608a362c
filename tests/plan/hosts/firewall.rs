//! Which hosts' firewalls kbs manages, and what it opens there.

use crate::simulation::{Host, Site};
use crate::{refused, step, waits_for, warns};
use kbs::base::Exit;
use kbs::cluster::addons::{Addon, Id, may_change_ports};
use kbs::cluster::membership::remove::{self, Removal};
use kbs::cluster::revive;
use kbs::cluster::up::{Request, open_ports};
use kbs::graph::Plan;
use kbs::host::upkeep;
use kbs::inventory::Role;
use kbs::kube::HostPort;

fn behind_ufw(mut site: Site) -> Site {
    site.hosts.iter_mut().for_each(|host| host.system.firewall.ufw = true);
    site.hosts.iter_mut().for_each(|host| host.system.operator = "192.0.2.9".parse().ok());
    site
}

/// The rules that come and go.
fn changes(plan: &Plan, host: usize) -> Vec<String> {
    let steps = plan.steps.iter().filter(|step| step.host == Some(host) && step.name == "firewall");
    let lines = steps.flat_map(|step| step.diff.iter().flat_map(|diff| diff.lines()));
    lines.filter(|line| line.starts_with("+ufw") || line.starts_with("-ufw")).map(Into::into).collect()
}

#[test]
fn each_port_is_opened_to_those_who_need_it() {
    let plan =
        behind_ufw(Site::fresh(2, 1, "api: {vip: 10.0.0.100}\nnetwork: {pods: 10.128.0.0/16}")).survey().up().unwrap();
    let master = [
        "allow from 10.0.0.2 to 224.0.0.18",
        "allow from 10.0.0.2 to any port 10250 proto tcp",
        "allow from 10.0.0.2 to any port 2379:2380 proto tcp",
        "allow from 10.0.0.2 to any port 6443 proto tcp",
        "allow from 10.0.0.2 to any port 8472 proto udp",
        "allow from 10.0.0.3 to any port 10250 proto tcp",
        "allow from 10.0.0.3 to any port 6443 proto tcp",
        "allow from 10.0.0.3 to any port 8472 proto udp",
        "allow from 10.128.0.0/16",
        "allow from 192.0.2.9 to any port 6443 proto tcp",
        "route allow from 10.128.0.0/16",
        "route allow to 10.128.0.0/16",
    ];
    assert_eq!(changes(&plan, 0), master.map(|rule| format!("+ufw {rule}")));
    let worker = changes(&plan, 2).join("\n");
    assert!(worker.contains("10250") && !["6443", "2379", "224.0.0.18"].iter().any(|text| worker.contains(text)));
}

#[test]
fn a_member_is_left_alone_until_the_key_is_written() {
    let mut site = behind_ufw(Site::running(1, 1, ""));
    let plan = site.survey().up().unwrap();
    assert!(plan.changes().count() == 0 && warns(&plan, "never managed"));
    site.configure("firewall: auto");
    assert!(!changes(&site.survey().up().unwrap(), 1).is_empty());
}

#[test]
fn a_new_host_is_left_alone_on_request() {
    for settings in ["firewall: off", "firewall: no"] {
        let plan = behind_ufw(Site::fresh(1, 0, settings)).survey().up().unwrap();
        assert!(plan.steps.iter().all(|step| step.name != "firewall") && plan.warnings.is_empty(), "{settings}");
    }
}

fn managed(masters: usize, workers: usize) -> Site {
    let mut site = behind_ufw(Site::fresh(masters, workers, ""));
    site.settle();
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
    site
}

#[test]
fn members_let_a_new_master_in_before_it_joins() {
    let mut site = managed(1, 1);
    site.hosts.push(Host::new(2, Role::Master));
    // An inventory lists its masters first.
    let plan =
        site.survey().up_with(Request { only: Some([1].into()), joins_only: true, ..Request::default() }).unwrap();
    let master = changes(&plan, 0);
    assert!(master.contains(&"+ufw allow from 10.0.0.3 to any port 2379:2380 proto tcp".into()), "{master:?}");
    assert_eq!(
        changes(&plan, 2),
        ["10250 proto tcp", "8472 proto udp"].map(|port| format!("+ufw allow from 10.0.0.3 to any port {port}"))
    );
    let joins = (0..plan.steps.len()).filter(|id| plan.steps[*id].name.contains("join"));
    assert_eq!(joins.map(|join| waits_for(&plan, join, step(&plan, 0, "firewall"))).min(), Some(true));
}

#[test]
fn a_node_is_shut_out_once_it_is_gone() {
    let survey = managed(1, 2).survey();
    let world = survey.world();
    let plan = remove::plan(&world, &[remove::listed(&world, 2)], Removal::default(), false).unwrap();
    assert!((0..2).all(|host| waits_for(&plan, step(&plan, host, "firewall"), step(&plan, 2, "delete-node"))));
}

#[test]
fn the_ports_follow_the_endpoint_and_a_pod_network_that_is_brought() {
    let chart = "network: {cni: none}\ncharts: [{name: a, chart: 'oci://example.com/charts/cilium'}]";
    for (settings, rule) in [("api: {external: lb.example.com}", "+ufw allow 6443/tcp"), (chart, "port 4240 proto tcp")]
    {
        let plan = behind_ufw(Site::fresh(1, 1, settings)).survey().up().unwrap();
        assert!(changes(&plan, 0).join("\n").contains(rule) && !warns(&plan, "NetworkPorts"), "{settings}");
    }
    assert!(warns(&behind_ufw(Site::fresh(1, 1, "network: {cni: none}")).survey().up().unwrap(), "NetworkPorts"));
}

#[test]
fn the_ports_of_a_daemon_set_on_the_hosts_network_are_opened_between_nodes() {
    let set = |on_host: bool, ports: &str| {
        let pod = format!("{{hostNetwork: {on_host}, containers: [{{name: a, ports: [{ports}]}}]}}");
        format!(
            "{{apiVersion: apps/v1, kind: DaemonSet, metadata: {{name: a}}, spec: {{selector: {{}}, template: {{spec: {pod}}}}}}}\n---\n"
        )
    };
    let text =
        set(true, "{containerPort: 7946}, {containerPort: 7946, protocol: UDP}, {containerPort: 9, protocol: SCTP}")
            + &set(false, "{containerPort: 80}");
    let request = Request { addons: vec![Addon::of_manifest(Id::Manifest("a".into()), text)], ..Request::default() };
    let expected = ["tcp", "udp"].map(|protocol| format!("+ufw allow from 10.0.0.1 to any port 7946 proto {protocol}"));
    let mut site = managed(1, 1);
    assert_eq!(changes(&site.survey().up_with(request).unwrap(), 1), expected);

    // As when a chart or the user has made it.
    site.clusters[0].stored.host_ports = vec![HostPort::Tcp(7946), HostPort::Udp(7946)];
    let survey = site.survey();
    for plan in [survey.up().unwrap(), open_ports(&survey.world(), &Request::default())] {
        assert_eq!(changes(&plan, 1), expected);
    }
    site.settle();
    assert!(open_ports(&site.survey().world(), &Request::default()).steps.is_empty());
}

#[test]
fn a_daemon_set_opens_neither_etcd_nor_ssh() {
    let mut site = managed(1, 1);
    site.clusters[0].stored.host_ports = vec![HostPort::Tcp(22), HostPort::Tcp(2379)];
    let plan = site.survey().up().unwrap();
    assert_eq!(changes(&plan, 0), [""; 0]);
    assert_eq!(changes(&plan, 1), ["+ufw allow from 10.0.0.1 to any port 2379 proto tcp"]);
}

#[test]
fn a_changed_manifest_is_followed_by_a_round_only_where_it_may_have_freed_a_port() {
    let text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
    let request =
        Request { addons: vec![Addon::of_manifest(Id::Manifest("a".into()), text.into())], ..Request::default() };
    let mut site = managed(1, 1);
    for (ports, follows) in [(vec![], false), (vec![HostPort::Tcp(7946)], true)] {
        site.clusters[0].stored.host_ports = ports;
        let survey = site.survey();
        assert_eq!(may_change_ports(&survey.world(), &survey.up_with(request.clone()).unwrap()), follows);
        assert!(!may_change_ports(&survey.world(), &survey.up().unwrap()));
    }
}

#[test]
fn another_operator_or_an_ignored_check_changes_no_managed_host() {
    let mut site = managed(1, 1);
    site.hosts[0].system.operator = "192.0.2.10".parse().ok();
    site.configure("ignore_checks: [all]");
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
}

#[test]
fn a_firewall_that_was_left_behind_refuses_a_join_or_fails_status() {
    let mut site = managed(1, 1);
    site.hosts.push(Host::new(2, Role::Worker));
    refused(
        site.survey().up_with(Request { only: Some([2].into()), ..Request::default() }),
        Exit::Refused,
        "its firewall",
    );
    let away = site.hosts[1].system.clone();
    site.settle();
    site.hosts[1].system = away;
    let survey = site.survey();
    assert!(upkeep::findings(&survey.world()).iter().any(|finding| finding.message == "ufw has no rules for node3"));
}

#[test]
fn lost_rules_are_put_back_while_the_api_is_down() {
    let mut site = managed(3, 0);
    site.hosts.iter_mut().for_each(Host::halt);
    site.hosts[1].system.firewall.drifted = true;
    let plan = revive::plan(&site.survey().world(), &|_| true).unwrap();
    assert!(waits_for(&plan, step(&plan, 1, "await-master"), step(&plan, 1, "firewall")));
}

//! The decisions of `migrate`: what is asked for, who gets which address, and what is refused.

use crate::simulation::Site;
use ipnet::IpNet;
use kbs::host::storage::Owners;
use kbs::inventory::Role;
use kbs::kube::Node;
use kbs::migration::carried::{Carried, retied};
use kbs::migration::course::Course;
use kbs::migration::view::{self, Reach};
use kbs::migration::{checks, dns, ranges, services, turns};
use kbs::model::World;
use kbs::model::notes::MIGRATING;
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn nets(text: &str) -> Vec<IpNet> {
    text.split_whitespace().map(|range| range.parse().unwrap()).collect()
}

fn course(site: &Site) -> Course {
    let survey = site.survey();
    Course::of(&survey.world(), survey.facts.cluster.as_ref().unwrap())
}

fn asking(built: &str, settings: &str) -> Site {
    let mut site = Site::running(3, 1, built);
    site.configure(settings);
    site
}

/// `answer` is what each host says of its routes.
fn refusals(site: &Site, answer: &str) -> String {
    let (survey, course) = (site.survey(), course(site));
    let asked = survey.world();
    let inventory = view::on_the_way(&asked, &course, Reach::ControlPlane);
    let world = view::aimed(World::new(&inventory, &survey.facts, survey.setting()), &course);
    let answers = (0..site.hosts.len()).map(|host| (host, answer.into())).collect();
    checks::refusals(&asked, &world, &course, &answers).into_iter().map(|problem| problem.message + "\n").collect()
}

#[test]
fn a_key_that_is_left_out_means_what_runs_and_during_a_migration_what_ran() {
    let built = "api: {vip: 10.0.0.100}\nnetwork: {pods: 10.128.0.0/16}";
    assert!(!course(&asking(built, "")).changes_anything());
    let mut site = asking(built, "api: off\nnetwork: {pods: 10.129.0.0/16}");
    let mut there = course(&site);
    assert!(there.goal.uses_balancer() && there.goal.vip.is_none());

    there.done.insert("prepare".into(), 1);
    site.clusters[0].stored.settings.insert(MIGRATING.into(), json!(there).to_string());
    assert_eq!(course(&site), there);
    site.configure("");
    let back = course(&site);
    assert_eq!((&back.goal, back.done.len()), (&there.from, 0));
    assert_eq!(back.leaving(|all| all.pods.clone()), nets("10.129.0.0/16"));
}

#[test]
fn bad_input_is_refused_with_what_to_do() {
    let routes =
        "\n@@routes\ndefault via 10.0.0.254\n10.244.3.0/24 via 10.0.0.4\n172.20.5.0/24 dev tun0\n172.21.0.9 dev tun0";
    let guard = |selector: &str| {
        let rules = json!([{"apiGroups": [""], "resources": ["*"], "operations": ["CREATE"]}]);
        let mut hook =
            json!({"name": "guard", "failurePolicy": "Fail", "clientConfig": {"service": {}}, "rules": rules});
        hook["namespaceSelector"] = serde_json::from_str(selector).unwrap();
        format!("\n@@webhooks\n{}", json!({"items": [{"webhooks": [hook]}]}))
    };
    for (settings, answer, words) in [
        ("network: {pods: 10.244.0.0/15}", routes, ""),
        ("network: {pods: 172.20.0.0/16}", routes, "overlaps its route to 172.20.5.0/24"),
        ("network: {services: 172.21.0.0/16}", routes, "overlaps its route to 172.21.0.9/32"),
        ("network: {services: 172.21.0.0/16}\nignore_checks: [Ranges]", routes, ""),
        ("network: {pods: 10.96.0.0/16, services: 10.50.0.0/16}", "", "Change one key at a time"),
        ("network: {services: 10.50.0.0/28}", "\n@@services\n15", "no room for 15 Services"),
        ("network: {pods: 'fd00:1::/56', services: 'fd00:2::/112'}", "", "List the new family second"),
        ("network: {pods: [10.244.0.0/16, 'fd00:1::/40']}", "", "Use a /48 or less"),
        (
            "network: {pods: [10.244.0.0/16, 'fd00:1::/56'], services: [10.96.0.0/12, 'fd00:2::/112']}",
            "",
            "no address of each family",
        ),
        (
            "network: {services: 10.50.0.0/16}\nkubelet: {clusterDNS: [10.96.0.10]}",
            "",
            "`clusterDNS` that is about to go",
        ),
        ("network: {services: 10.50.0.0/16}\nkubelet: {clusterDNS: [169.254.20.10]}", "", ""),
        ("network: {dns: {domain: a.test}}\nkubeadm: {kubelet: {clusterDomain: cluster.local}}", "", "`clusterDomain`"),
        ("network: {services: 10.50.0.0/16}", &guard("{}"), "the webhook guard must admit every Service"),
        ("network: {services: 10.50.0.0/16}", &guard(r#"{"matchLabels": {"a": "b"}}"#), ""),
        ("network: {kube_proxy: false}", "", "Write `kube_proxy: true`"),
        ("api: {vip: 10.0.0.100}", "\n@@holder\nthe host at 02:00", "10.0.0.100 is in use"),
        ("etcd: {endpoints: 'https://192.0.2.5:2379'}", "", "only onto the masters"),
    ] {
        let said = refusals(&asking("", settings), answer);
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{settings}: {said}");
    }
    let mut old = asking("", "network: {services: 10.50.0.0/16}");
    old.clusters[0].stored.version.minor = 32;
    assert!(refusals(&old, "").contains("run `kbs upgrade` first"));
}

#[test]
fn a_master_becomes_a_worker_only_if_etcd_can_spare_it() {
    let mut site = Site::running(3, 1, "");
    site.hosts[2].listed = Some(Role::Worker);
    assert_eq!(refusals(&site, ""), "");
    site.hosts[1].halt();
    assert!(refusals(&site, "").contains("etcd would lose its quorum"));
}

#[test]
fn a_second_run_gives_each_node_the_same_block() {
    let course = course(&asking("", "network: {pods: 10.244.0.0/15}"));
    let node = |(name, range): (&str, &str)| Node { name: name.into(), pod_ranges: nets(range), ..Node::default() };
    let blocks = |nodes: [(&str, &str); 3]| ranges::blocks(&course, &Value::Null, &nodes.map(node)).unwrap();
    let first = blocks([("a", "10.1.0.0/24"), ("b", "10.244.0.0/24"), ("c", "10.1.1.0/24")]);
    let wanted = [("a", "10.244.1.0/24"), ("b", "10.244.0.0/24"), ("c", "10.244.2.0/24")];
    assert_eq!(first, BTreeMap::from(wanted.map(|(name, range)| (name.into(), nets(range)))));
    assert_eq!(blocks([("a", "10.1.0.0/24"), wanted[1], wanted[2]]), first);
}

#[test]
fn a_service_keeps_its_place_in_the_range_where_it_can() {
    let service = |name: &str, at: &[&str]| {
        let (namespace, name) = name.split_once('/').unwrap();
        json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"clusterIPs": at}})
    };
    let all = [
        service("default/kubernetes", &["10.96.0.1"]),
        service("kube-system/kube-dns", &["10.96.0.10"]),
        service("a/near", &["10.96.0.77"]),
        service("a/far", &["10.100.3.4", "fd00:96::5"]),
        service("a/six", &["fd00:96::9"]),
        service("a/headless", &["None"]),
        service("a/moved", &["10.50.0.2"]),
        service("a/squatter", &["10.50.0.10"]),
        service("a/of-another-range", &["10.200.0.1"]),
    ];
    let work = services::Move {
        goal: nets("10.50.0.0/24"),
        former: nets("10.96.0.0/12 fd00:96::/112"),
        dns: vec!["10.96.0.10".parse().unwrap()],
    };
    let said = |(service, new): (&Value, Vec<_>)| format!("{} {new:?}", service["metadata"]["name"].as_str().unwrap());
    assert_eq!(
        work.choose(&all).unwrap().into_iter().map(said).collect::<Vec<_>>(),
        [
            "near [10.50.0.77]",
            "far [10.50.0.3]",
            "six [10.50.0.9]",
            "squatter [10.50.0.4]",
            "kubernetes [10.50.0.1]",
            "kube-dns [10.50.0.10]"
        ]
    );
}

#[test]
fn a_new_node_keeps_what_people_gave_the_old_one() {
    let taints = json!([{"key": "db", "effect": "NoSchedule"}, {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]);
    let labels = json!({"team": "blue", "kubernetes.io/hostname": "old", "node-role.kubernetes.io/control-plane": ""});
    let metadata =
        json!({"uid": "1", "labels": labels, "annotations": {"note": "x", "flannel.alpha.coreos.com/public-ip": "y"}});
    let node = json!({"metadata": metadata, "spec": {"taints": taints, "podCIDR": "10.1.0.0/24"}, "status": {"allocatable": {"pods": "110"}}});
    let new = Carried { node, rejoins: true, ..Carried::default() }.successor("new", &nets("10.2.0.0/24"));
    assert_eq!(
        new["metadata"],
        json!({"name": "new", "labels": {"team": "blue", "kubernetes.io/hostname": "new"}, "annotations": {"note": "x"}})
    );
    assert_eq!((&new["spec"]["taints"], &new["spec"]["podCIDR"]), (&json!([taints[0]]), &json!("10.2.0.0/24")));
    assert_eq!(new["status"]["allocatable"]["pods"], "110");
}

#[test]
fn a_volume_follows_its_node_and_a_later_namesake_gets_another() {
    let volume = |key: &str, node: &str| json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "values": [node]}]}]}}}});
    let moved = |key, node| retied(&volume(key, node), &["w1".into()], "db1");
    assert_eq!(moved("kubernetes.io/hostname", "w1"), Some(volume("kubernetes.io/hostname", "db1")));
    assert_eq!([moved("kubernetes.io/hostname", "w10"), moved("zone", "w1")], [None, None]);

    let mut owners = Owners::default();
    for name in ["db1", "db1", "db2"] {
        owners.give("w1", name);
        assert!(owners.of(name) == "w1" && owners.of("w1") != "w1");
    }
    owners.give("w1", "w1");
    assert_eq!(owners.of("w1"), "w1");
}

#[test]
fn only_the_clusters_domain_and_the_named_flag_change() {
    let corefile = ".:53 {\n    kubernetes old.test. in-addr.arpa {\n    }\n    forward old.test 192.0.2.1\n    disable denial old.test\n}\n";
    let known = ["new.test", "old.test"].map(String::from);
    let both = dns::with_domains(corefile, &known, &known);
    assert!(
        both.contains("    kubernetes new.test old.test in-addr.arpa {\n")
            && both == dns::with_domains(&both, &known, &known)
    );
    let last = dns::with_domains(&both, &known, &known[..1]);
    assert_eq!(
        last,
        corefile.replace("kubernetes old.test.", "kubernetes new.test").replace("denial old", "denial new")
    );

    let flags =
        turns::with_flag("KUBELET_KUBEADM_ARGS=\"--v=2 --node-ip=192.0.2.1\"\n", "node-ip", "192.0.2.1,fd00::1");
    assert_eq!(
        turns::with_flag(&flags, "hostname-override", "a"),
        "KUBELET_KUBEADM_ARGS=\"--hostname-override=a --v=2 --node-ip=192.0.2.1,fd00::1\"\n"
    );
}

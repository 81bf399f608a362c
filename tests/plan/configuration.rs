//! What kubeadm, the nodes and the pod network are told, release by release.

mod authorities;
mod encryption;
mod security;

use crate::simulation::{Action, Site, action};
use crate::{refused, script, values};
use kbs::base::{Exit, Version};
use kbs::cluster::membership::decoration::Decoration;
use kbs::cluster::network::flannel::Flannel;
use kbs::cluster::network::{self, PodNetwork};
use kbs::cluster::upgrade::skew_obstacle;
use kbs::graph::Plan;
use kbs::inventory::{Manifest, POD_NETWORKS};
use kbs::kube::{CONTROL_PLANE, Node};
use kbs::model::spec::Spec;
use serde::Deserialize;
use serde_json::{Value, json};

fn documents(text: &str) -> Vec<Value> {
    serde_yaml::Deserializer::from_str(text).map(|document| Value::deserialize(document).unwrap()).collect()
}

fn two_masters(minor: u32, settings: &str) -> Plan {
    let mut site = Site::fresh(2, 0, settings);
    site.version = Version::new(1, minor, 0);
    site.survey().up().unwrap()
}

#[test]
fn kubeadm_gets_the_api_that_its_release_reads() {
    let (map, list) = (json!({"v": "2"}), json!([{"name": "v", "value": "2"}]));
    for (minor, api, args) in [(30, "v1beta3", &map), (31, "v1beta4", &list), (37, "v1beta4", &list)] {
        let plan = two_masters(
            minor,
            "security: {encrypt_secrets: false}\nkubeadm: {cluster: {apiServer: {extraArgs: {v: 2}}}}",
        );
        let init = plan.steps.iter().find(|step| matches!(action(step), Action::Init(_))).and_then(script).unwrap();
        let mut all = documents(init.value("config").unwrap());
        all.extend(plan.steps.iter().filter_map(|step| match action(step) {
            Action::Join(call) => Some(call.config.clone()),
            _ => None,
        }));
        let of = |kind: &str| all.iter().find(|document| document["kind"] == format!("{kind}Configuration")).unwrap();
        assert_eq!(&of("Cluster")["apiServer"]["extraArgs"], args);
        for kind in ["Init", "Cluster", "Join"] {
            assert_eq!(of(kind)["apiVersion"], format!("kubeadm.k8s.io/{api}"));
        }
        assert_eq!(of("Join")["nodeRegistration"]["kubeletExtraArgs"].is_array(), args.is_array());
    }
}

#[test]
fn only_the_serial_call_runs_the_phase_that_changes_etcd() {
    for (minor, phase) in [(29, "control-plane-join/etcd"), (32, "control-plane-join/etcd"), (33, "etcd-join")] {
        let plan = two_masters(minor, "");
        for step in &plan.steps {
            let Action::Join(call) = action(step) else { continue };
            let skips = call.script.value("skipped").unwrap().split(',').any(|skipped| phase.starts_with(skipped));
            assert_eq!(skips, call.etcd_member.is_none(), "1.{minor}: {}", step.name);
        }
        // kubeadm refuses to skip a phase that it does not know.
        assert_eq!(values(&plan, 1, "skipped").contains("etcd-join"), minor >= 33);
        assert_eq!(values(&plan, 1, "skipped").contains("wait-control-plane"), minor >= 30);
    }
}

#[test]
fn an_upgrade_that_cannot_be_made_gives_the_path() {
    let cases = [
        (["1.33.2", "1.33.2", "1.33.2", "1.33.5"], None),
        (["1.33.2", "1.33.2", "1.31.0", "1.34.0"], None),
        // One that stopped halfway.
        (["1.33.2", "1.34.3", "1.33.2", "1.34.3"], None),
        (["1.33.2", "1.34.3", "1.33.2", "1.35.0"], Some("From 1.33.2, go to 1.34.")),
        (["1.31.0", "1.31.0", "1.31.0", "1.34.3"], Some(", then 1.33.")),
        (["1.33.2", "1.33.2", "1.33.2", "1.33.1"], Some("cannot go down to 1.33.1")),
        (["1.33.2", "1.33.2", "1.30.0", "1.34.0"], Some("a kubelet at 1.30.0 would be too old")),
    ];
    for (versions, words) in cases {
        let [oldest_master, newest, oldest_kubelet, target] = versions.map(|version| version.parse().unwrap());
        let why = skew_obstacle(oldest_master, newest, oldest_kubelet, target);
        assert_eq!(why.is_some(), words.is_some(), "{versions:?}: {why:?}");
        assert!(why.as_deref().unwrap_or("").contains(words.unwrap_or("")), "{why:?}");
    }
}

#[test]
fn up_leaves_a_running_clusters_choices_to_migrate() {
    let mut site = Site::running(1, 1, "network: {pods: 10.128.0.0/16, dns: {domain: corp.local}}");
    let cases = [
        ("network: {pods: 10.129.0.0/16}", "network.pods"),
        ("network: {services: 10.97.0.0/16}", "network.services"),
        ("network: {cni: bridge}", "network.cni"),
        ("network: {dns: {domain: cluster.local}}", "network.dns.domain"),
        ("network: {kube_proxy: false}", "network.kube_proxy"),
        ("api: {vip: 10.0.0.100}", "the API endpoint"),
    ];
    for (settings, what) in cases {
        site.configure(settings);
        refused(site.survey().up(), Exit::Refused, &format!("{what} is "));
        refused(site.survey().up(), Exit::Refused, "Run `kbs migrate`");
    }
    site.configure("kubeadm: {cluster: {etcd: {local: {dataDir: /data}}}}");
    refused(site.survey().up(), Exit::Refused, "etcd's dataDir cannot change");
    site.configure("");
    assert_eq!(site.survey().up().unwrap().changes().count(), 0, "a key left out means what runs");
}

/// The patch for a master in a cluster with `workers`.
fn patch(workers: usize, settings: &str, node: Value) -> Option<Value> {
    let mut site = Site::running(1, workers, "");
    site.configure(settings);
    let survey = site.survey();
    let world = survey.world();
    let (mut node, joined) = (Node::deserialize(node).unwrap(), world.machines[0].node.unwrap().clone());
    node.labels.extend(joined.labels);
    node.annotations.extend(joined.annotations);
    Decoration::of(&world, &world.machines[0]).patch(&node)
}

#[test]
fn only_labels_and_taints_that_kbs_set_are_removed() {
    let taint = |key, value| json!({"key": key, "value": value, "effect": "NoSchedule"});
    let node = json!({
        "metadata": {
            "resourceVersion": "7",
            "labels": {"old": "1", "theirs": "1", "zone": "a"},
            "annotations": {"kbs/labels": "old,zone", "kbs/taints": "old:NoSchedule"},
        },
        "spec": {"taints": [taint("old", "1"), taint("theirs", "1"), taint("gpu", "1")]},
    });
    assert_eq!(patch(1, "labels: {old: '1', zone: a}\ntaints: ['old=1:NoSchedule']", node.clone()), None);
    let expected = json!({
        "metadata": {
            "resourceVersion": "7",
            "labels": {"old": null, "zone": "b"},
            "annotations": {"kbs/labels": "zone", "kbs/taints": "gpu:NoSchedule"},
        },
        "spec": {"taints": [taint("theirs", "1"), taint("gpu", "2")]},
    });
    assert_eq!(patch(1, "labels: {zone: b}\ntaints: ['gpu=2:NoSchedule']", node), Some(expected));
}

#[test]
fn a_master_runs_pods_when_asked_or_alone() {
    let (reserved, open) = (json!([{"key": CONTROL_PLANE, "effect": "NoSchedule"}]), json!([]));
    let cases = [
        (0, "", &reserved, Some(&open)),
        (1, "", &reserved, None),
        (1, "", &open, None),
        (1, "schedulable: true", &reserved, Some(&open)),
        (0, "schedulable: false", &open, Some(&reserved)),
    ];
    for (workers, settings, taints, wanted) in cases {
        let patch = patch(workers, settings, json!({"spec": {"taints": taints}}));
        assert_eq!(patch.as_ref().map(|patch| &patch["spec"]["taints"]), wanted, "{workers} workers, {settings}");
    }
}

const FLANNEL: &str = r#"---
metadata: {name: kube-flannel-cfg}
data:
  net-conf.json: '{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}'
---
spec: {template: {spec: {containers: [{name: kube-flannel, args: [--ip-masq]}]}}}
---
"#;

fn spec(pods: &[&str], mtu: Option<u32>) -> Spec {
    let pods: Vec<_> = pods.iter().map(|range| range.parse().unwrap()).collect();
    Spec { services: pods.clone(), pods, mtu, ..Site::fresh(1, 0, "").survey().world().spec }
}

#[test]
fn flannel_gets_the_ranges_and_the_mtu() {
    let vxlan = json!({"Type": "vxlan"});
    let cases: [(&[&str], _, _); 3] = [
        (&["10.8.0.0/16"], Some(1400), json!({"Network": "10.8.0.0/16", "Backend": {"Type": "vxlan", "MTU": 1450}})),
        (
            &["fd00::/56", "10.8.0.0/16"],
            None,
            json!({"Network": "10.8.0.0/16", "IPv6Network": "fd00::/56", "EnableIPv6": true, "Backend": vxlan}),
        ),
        (
            &["fd00::/56"],
            None,
            json!({"EnableIPv4": false, "IPv6Network": "fd00::/56", "EnableIPv6": true, "Backend": vxlan}),
        ),
    ];
    for (pods, mtu, wanted) in cases {
        let objects = documents(&Flannel.fitted(FLANNEL.into(), &spec(pods, mtu)).unwrap());
        assert_eq!(objects.len(), 2);
        assert_eq!(objects[0]["data"]["net-conf.json"].as_str().unwrap().parse::<Value>().unwrap(), wanted);
    }
}

#[test]
fn flannel_uses_the_nodes_address_unless_it_names_an_interface() {
    let args = |manifest: &str, pods| {
        documents(&Flannel.fitted(manifest.into(), &spec(pods, None)).unwrap())[1]["spec"]["template"]["spec"]["containers"][0]
            ["args"]
            .take()
    };
    assert_eq!(args(FLANNEL, &["10.8.0.0/16", "fd00::/56"]), json!(["--ip-masq", "--iface=$(KBS_NODE_ADDRESS)"]));
    assert_eq!(args(FLANNEL, &["fd00::/56", "10.8.0.0/16"])[2], "--public-ipv6=$(KBS_NODE_ADDRESS)");
    assert_eq!(args(&FLANNEL.replace("--ip-masq", "--iface=eth1"), &[]), json!(["--iface=eth1"]));
    assert_eq!(
        Flannel.fitted("kind: Other # as written".into(), &spec(&[], Some(1400))).unwrap(),
        "kind: Other # as written"
    );
    assert!(Flannel.fitted("kube-flannel-cfg: [".into(), &spec(&[], None)).is_err());
}

#[test]
fn every_pod_network_that_an_inventory_can_name_exists() {
    let names: Vec<_> = network::ALL.iter().map(|network| network.profile().name).chain(["none"]).collect();
    assert_eq!(names, POD_NETWORKS);
}

#[test]
fn flannel_is_applied_unless_something_replaces_it() {
    let manifest = |settings| network::manifest(&Site::fresh(1, 0, settings).settings);
    assert!(matches!(manifest(""), Some(Manifest::Url { url, sha256: Some(_) }) if url.contains("flannel")));
    let own = manifest("network: {manifest: 'https://example.com/cni.yaml'}");
    assert!(matches!(own, Some(Manifest::Url { url, .. }) if url.ends_with("/cni.yaml")));
    assert_eq!(manifest("network: {cni: bridge}"), None);
}

//! Cilium and Calico, as kbs fits and installs them, and what drifts in the kernel's rules and in DNS.

use crate::simulation::{Site, Survey};
use crate::{refused, step, waits_for};
use kbs::base::Exit;
use kbs::cluster::health::Health;
use kbs::cluster::network;
use kbs::inventory::{Chart, ChartSource};
use kbs::kube::{Component, Pod};
use serde_json::{Value, json};

const DUAL: &str = "pods: ['fd00:1::/56', 10.9.0.0/16], services: ['fd00:2::/108', 10.96.0.0/12]";

fn charts(site: &Site) -> Vec<Chart> {
    let spec = site.survey().world().spec;
    network::named(&spec.cni).unwrap().charts(&spec, &site.settings.network.values)
}

fn values(settings: &str) -> Value {
    json!(charts(&Site::fresh(1, 1, settings)).pop().unwrap().values)
}

#[test]
fn cilium_gets_the_endpoint_only_without_kube_proxy_and_room_for_its_tunnel() {
    let plain = values("network: {cni: cilium, mtu: 1400}");
    assert_eq!((&plain["MTU"], &plain["kubeProxyReplacement"]), (&json!(1450), &json!(false)));
    assert!(plain.get("k8sServiceHost").is_none());
    let fitted =
        values(&format!("api: {{vip: 192.0.2.9}}\nnetwork: {{cni: cilium, mtu: 1400, kube_proxy: false, {DUAL}}}"));
    assert_eq!((&fitted["MTU"], &fitted["underlayProtocol"]), (&json!(1470), &json!("ipv6")));
    assert_eq!((&fitted["k8sServiceHost"], &fitted["k8sServicePort"]), (&json!("192.0.2.9"), &json!(6443)));
}

#[test]
fn the_inventorys_values_go_over_the_fitted_ones() {
    let merged = values("network: {cni: cilium, values: {operator: {replicas: 3}, tolerations: null}}");
    assert_eq!(merged["operator"], json!({"rollOutPods": true, "replicas": 3}));
    assert_eq!(merged.get("tolerations"), Some(&Value::Null));
}

#[test]
fn calico_gets_a_pool_and_an_address_for_each_family() {
    let network = |settings: &str| values(settings)["installation"]["calicoNetwork"].clone();
    assert!(network("network: {cni: calico}").get("nodeAddressAutodetectionV6").is_none());
    let dual = network(&format!("network: {{cni: calico, {DUAL}}}"));
    assert_eq!([&dual["ipPools"][0]["cidr"], &dual["ipPools"][1]["cidr"]], ["fd00:1::/56", "10.9.0.0/16"]);
    assert_eq!(dual["nodeAddressAutodetectionV6"], dual["nodeAddressAutodetectionV4"]);
}

#[test]
fn calico_looks_up_the_endpoints_name_without_coredns() {
    for (api, kube_proxy, policy) in [
        ("external: api.example.com", false, json!("Default")),
        ("external: api.example.com", true, Value::Null),
        ("external: 192.0.2.9", false, Value::Null),
        ("external: '[2001:db8::9]:6443'", false, Value::Null),
    ] {
        let values = values(&format!("api: {{{api}}}\nnetwork: {{cni: calico, kube_proxy: {kube_proxy}}}"));
        assert_eq!(values["dnsPolicy"], policy, "{api}");
    }
}

#[test]
fn calico_has_one_replica_only_on_one_node() {
    let replicas =
        |site: Site| json!(charts(&site).pop().unwrap().values)["installation"]["controlPlaneReplicas"].clone();
    let calico = "network: {cni: calico}";
    assert_eq!([Site::fresh(1, 0, calico), Site::running(1, 0, calico)].map(replicas), [1, 1]);
    let mut unlisted = Site::running(1, 1, calico);
    unlisted.hosts[1].listed = None;
    assert_eq!([Site::fresh(1, 1, calico), unlisted].map(replicas), [Value::Null, Value::Null]);
}

#[test]
fn a_calico_with_no_chart_of_crds_is_refused() {
    let old = "network: {cni: calico, version: v3.31.5}";
    let mut running = Site::running(1, 0, "network: {cni: calico}");
    running.configure(old);
    for site in [Site::fresh(1, 0, old), running] {
        refused(site.survey().up(), Exit::Refused, "Calico 3.32.0 or later");
    }
    Site::fresh(1, 0, "network: {cni: calico, version: 3.32.0}").survey().up().unwrap();
}

#[test]
fn a_bundle_gets_the_images_of_calicos_release() {
    for (version, image, gone) in [("v3.32.0", "typha:v3.32.0", "calico:"), ("3.33.1", "calico:v3.33.1", "typha:")] {
        let survey = Site::fresh(1, 0, &format!("network: {{cni: calico, version: {version}}}")).survey();
        let images = network::named("calico").unwrap().images(&survey.world().spec).join(" ");
        assert!(images.contains(&format!("quay.io/calico/{image}")) && !images.contains(gone), "{images}");
    }
}

#[test]
fn hubbles_certificates_last_and_a_cluster_with_the_earlier_pin_sees_no_change() {
    let days = |values: &Value| {
        [&values["tls"]["ca"], &values["hubble"]["tls"]["auto"]].map(|part| part["certValidityDuration"].as_u64())
    };
    assert_eq!(days(&values("network: {cni: cilium}")), [Some(3650); 2]);
    assert_eq!(days(&values("network: {cni: cilium, values: {hubble: {tls: {auto: {method: cronJob}}}}}")), [None; 2]);

    let mut site = Site::running(1, 0, "network: {cni: cilium}");
    site.clusters[0].stored.settings.insert("cni-version".into(), "1.20.0".into());
    let chart = charts(&site).pop().unwrap();
    assert!(chart.sha256.unwrap().starts_with("c5f01391"));
    assert!(!json!(chart.values).to_string().contains("tls"));
}

#[test]
fn the_release_that_runs_stays_until_the_inventory_names_another() {
    let mut site = Site::running(1, 0, "network: {cni: cilium}");
    site.clusters[0].stored.settings.insert("cni-version".into(), "1.19.1".into());
    for (asked, wanted) in [(None, "1.19.1"), (Some("1.21.0"), "1.21.0")] {
        site.settings.network.version = asked.map(Into::into);
        let [Chart { source: ChartSource::Remote { version, .. }, sha256: None, .. }] = &charts(&site)[..] else {
            panic!()
        };
        assert_eq!(version.as_deref(), Some(wanted));
    }
}

fn lacking_rules(settings: &str, probed: &str) -> Survey {
    let mut site = Site::running(1, 1, settings);
    site.hosts[1].system.extra.insert("rules".into(), probed.into());
    site.survey()
}

fn faulty(survey: &Survey) -> Vec<Component> {
    survey.world().health().iter().filter(|state| !state.is_ready()).map(|state| state.component).collect()
}

fn changes(survey: &Survey) -> Vec<&'static str> {
    survey.up().unwrap().changes().map(|step| step.name).collect()
}

#[test]
fn rules_that_the_kernel_lacks_are_a_fault_and_are_put_back() {
    let flushed = lacking_rules("network: {cni: bridge}", "pods 10.244.0.0/16\nproxy iptables\n");
    assert_eq!(faulty(&flushed), [Component::Proxy, Component::PodNetwork]);
    assert_eq!(changes(&flushed), ["kube-proxy", "pod-routes"]);
    assert_eq!(changes(&lacking_rules("network: {cni: bridge}", "host-port 1f\n")), ["pod-network"]);
    assert_eq!(changes(&lacking_rules("", "proxy iptables\n")), ["kube-proxy"]);

    for unused in [
        lacking_rules("", "proxy ip6tables\n"),
        lacking_rules("kubeadm: {proxy: {mode: nftables}}", "proxy iptables\n"),
    ] {
        assert_eq!((faulty(&unused), changes(&unused)), (vec![], vec![]));
    }
}

fn dns_pod(started: i64) -> Pod {
    Pod { name: "coredns-a".into(), node: "node1".into(), ready: true, started: Some(started), ..Pod::default() }
}

#[test]
fn coredns_is_replaced_once_its_kubelet_has_other_resolvers() {
    let mut site = Site::running(1, 0, "");
    site.clusters[0].stored.dns_pods = vec![dns_pod(100)];
    for settings in ["kubelet_args: {resolv-conf: /etc/other}", "network: {dns: {upstream: [192.0.2.53]}}"] {
        site.configure(settings);
        let plan = site.survey().up().unwrap();
        let dns = plan.steps.iter().position(|step| step.name == "dns").unwrap();
        assert!(waits_for(&plan, dns, step(&plan, 0, "kubelet")));
    }

    // As after a run that was cut off between the two.
    site.settle();
    for (written, left) in [(200.0, &["dns"][..]), (100.0, &[])] {
        site.hosts[0].system.files.get_mut("/etc/kbs/resolv.conf").unwrap().modified = written;
        assert_eq!(changes(&site.survey()), left);
    }
}

#[test]
fn coredns_is_replaced_once_when_the_resolvers_flag_is_removed() {
    let mut site = Site::running(1, 0, "kubelet_args: {resolv-conf: /etc/other}");
    site.clusters[0].stored.dns_pods = vec![dns_pod(100)];
    for (settings, is_replaced) in [("", false), ("kubelet_args: {}", true)] {
        site.configure(settings);
        let mut survey = site.survey();
        let kubelet = survey.facts.hosts[0].as_mut().unwrap().vitals.processes.get_mut(&Component::Kubelet).unwrap();
        kubelet.arguments.push("--resolv-conf=/etc/other".into());
        assert_eq!(changes(&survey).contains(&"dns"), is_replaced, "{settings}");
    }
    site.settle();
    assert!(changes(&site.survey()).is_empty());
}

#[test]
fn one_coredns_pod_that_keeps_failing_is_a_fault_while_another_serves() {
    let mut site = Site::running(1, 0, "");
    let failing = Pod { ready: false, restarts: 2, ..dns_pod(100) };
    let (starting, ended) = (Pod { restarts: 0, ..failing.clone() }, Pod { started: None, ..failing.clone() });
    for (second, faults) in [(failing, &[Component::Dns][..]), (starting, &[]), (ended, &[])] {
        (site.clusters[0].stored.dns, site.clusters[0].stored.dns_pods) = (Some((1, 2)), vec![dns_pod(100), second]);
        assert_eq!(faulty(&site.survey()), faults);
    }
}

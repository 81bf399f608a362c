//! Cilium and Calico, as kbs fits and installs them.

use crate::simulation::Site;
use kbs::cluster::network;
use kbs::inventory::{Chart, ChartSource};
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

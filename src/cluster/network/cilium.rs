//! `cni: cilium`: upstream's chart, over VXLAN, with the ranges that Kubernetes gives each node.

use super::{Leftovers, PodNetwork, Profile, pinned_chart};
use crate::base::Version;
use crate::host::firewall::Port;
use crate::inventory::Chart;
use crate::model::spec::Spec;
use ipnet::IpNet;
use serde_json::{Map, Value, json};

/// A new cluster gets the first, and the others still run.
/// Others' scripts download helm.cilium.io/cilium-1.20.5.tgz, and check it against this sum.
const PINNED: [(&str, &str); 2] = [
    ("1.20.5", "0c7592eb75179ecf46dd3ec22145916f0164c4401214ea15afb5b230b1d11a21"),
    ("1.20.0", "c5f013912360d1a334f44ef25f36da59ba3414cdb48f466ee12d0c4fdff27883"),
];
/// Helm issues Hubble's certificates, and nothing renews them. So they last as long as the cluster's own authority.
const CERTIFICATE_DAYS: u32 = 3650;
/// An older release keeps the values that it runs with.
const LASTING_SINCE: Version = Version::new(1, 20, 5);

const LEFTOVERS: Leftovers = Leftovers {
    links: &["cilium_*", "lxc_health"],
    mounts: &["/run/cilium/cgroupv2"],
    paths: &[
        "/etc/cni/net.d/05-cilium.conflist",
        "/etc/sysctl.d/99-zzz-override_cilium.conf",
        "/run/cilium",
        "/sys/fs/bpf/cilium",
        "/sys/fs/bpf/tc/globals/cilium_*",
    ],
    words: &["CILIUM", "cilium", "cil_"],
    route_protocols: &[],
};

#[derive(Debug)]
pub struct Cilium;

impl PodNetwork for Cilium {
    fn profile(&self) -> Profile {
        // VXLAN's, and its health checks'.
        let ports = const { &[Port::udp(8472), Port::tcp(4240)] };
        Profile {
            name: "cilium",
            chart: Some("cilium"),
            pins: &PINNED,
            ports,
            leftovers: LEFTOVERS,
            ..Profile::default()
        }
    }

    fn charts(&self, spec: &Spec, values: &Map<String, Value>) -> Vec<Chart> {
        let version = spec.cni_version.as_deref().unwrap_or(PINNED[0].0).trim_start_matches('v');
        let chart = pinned_chart("https://helm.cilium.io", "cilium", version, "kube-system", "cilium");
        let sha256 = PINNED.iter().find(|(pinned, _)| *pinned == version).map(|(_, sum)| (*sum).into());
        let has_own_tls =
            values.contains_key("tls") || values.get("hubble").is_some_and(|own| own.get("tls").is_some());
        let is_lasting = !has_own_tls && version.parse().is_ok_and(|version: Version| version >= LASTING_SINCE);
        vec![Chart { sha256, values: super::laid_over(fitted(spec, is_lasting), values), ..chart }]
    }
}

/// It takes each node's address from its Node.
fn fitted(spec: &Spec, is_lasting: bool) -> Value {
    let (v4, v6) =
        (spec.pods.iter().any(|range| range.addr().is_ipv4()), spec.pods.iter().any(|range| range.addr().is_ipv6()));
    let over_ipv6 = matches!(spec.services.first(), Some(IpNet::V6(_)));
    let direct = spec.endpoint.as_ref().filter(|_| spec.proxy.is_null());
    let lasting = |key: &str| is_lasting.then(|| json!({key: {"certValidityDuration": CERTIFICATE_DAYS}}));
    json!({
        "ipam": {"mode": "kubernetes"},
        "ipv4": {"enabled": v4},
        "ipv6": {"enabled": v6},
        "k8s": {"requireIPv4PodCIDR": v4, "requireIPv6PodCIDR": v6},
        "underlayProtocol": if over_ipv6 { "ipv6" } else { "ipv4" },
        // Cilium takes the outer packets' size.
        "MTU": spec.mtu.map(|mtu| mtu + if over_ipv6 { 70 } else { 50 }),
        "kubeProxyReplacement": spec.proxy.is_null(),
        "k8sServiceHost": direct.map(|endpoint| &endpoint.host),
        "k8sServicePort": direct.map(|endpoint| endpoint.port),
        "hubble": {"peerService": {"clusterDomain": spec.domain()}, "tls": lasting("auto")},
        "tls": lasting("ca"),
        // Each reads its settings once.
        "rollOutCiliumPods": true,
        "envoy": {"rollOutPods": true},
        // Two never share a node, and a cluster may have only one.
        "operator": {"rollOutPods": true, "replicas": 1},
    })
}

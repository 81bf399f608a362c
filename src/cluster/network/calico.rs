//! `cni: calico`: upstream's operator, over VXLAN and with no BGP.

use super::{Leftovers, PodNetwork, Profile, pinned_chart};
use crate::base::Version;
use crate::host::firewall::Port;
use crate::inventory::Chart;
use crate::model::spec::Spec;
use ipnet::IpNet;
use serde_json::{Map, Value, json};
use std::net::IpAddr;

const VERSION: &str = "v3.32.1";
const REPO: &str = "https://docs.tigera.io/calico/charts";
/// The first release that has a chart of CRDs.
const OLDEST: Version = Version::new(3, 32, 0);
/// From here on, one image holds most of its programs.
const COMBINED_SINCE: Version = Version::new(3, 33, 0);

const LEFTOVERS: Leftovers = Leftovers {
    links: &["*.calico", "*.cali"],
    mounts: &["/run/calico/cgroup"],
    paths: &[
        "/etc/cni/net.d/10-calico.conflist",
        "/etc/cni/net.d/calico-kubeconfig",
        "/run/calico",
        "/var/lib/calico",
        "/sys/fs/bpf/calico",
        "/sys/fs/bpf/tc/globals/cali_*",
    ],
    words: &["cali[-:46_]", "calico"],
    route_protocols: &["80"],
};

#[derive(Debug)]
pub struct Calico;

fn version(spec: &Spec) -> String {
    format!("v{}", spec.cni_version.as_deref().unwrap_or(VERSION).trim_start_matches('v'))
}

impl PodNetwork for Calico {
    fn profile(&self) -> Profile {
        // VXLAN's, Typha's, and BGP's for when `values` turns it on.
        let ports = const { &[Port::udp(4789), Port::tcp(5473), Port::tcp(179)] };
        Profile { name: "calico", chart: Some("tigera-operator"), ports, leftovers: LEFTOVERS, ..Profile::default() }
    }

    /// The operator's chart holds none of the CRDs that it uses.
    fn charts(&self, spec: &Spec, values: &Map<String, Value>) -> Vec<Chart> {
        let chart = |chart, release| pinned_chart(REPO, chart, &version(spec), "tigera-operator", release);
        let operator = Chart { values: super::laid_over(fitted(spec), values), ..chart("tigera-operator", "calico") };
        vec![chart("crd.projectcalico.org.v1", "calico-crds"), operator]
    }

    fn refusal(&self, release: Version) -> Option<String> {
        (release < OLDEST).then(|| {
            format!(
                "kbs installs Calico {OLDEST} or later, since {release} has no chart of CRDs. Leave `network.version` out, \
                 or write `cni: none` and list the chart under `charts`"
            )
        })
    }

    fn images(&self, spec: &Spec) -> Vec<String> {
        let names: &[&str] = match version(spec).parse().is_ok_and(|version: Version| version < COMBINED_SINCE) {
            true => &["node", "cni", "typha", "kube-controllers", "apiserver"],
            false => &["node", "calico", "third-party-cni-plugins"],
        };
        names.iter().map(|name| format!("quay.io/calico/{name}:{}", version(spec))).collect()
    }
}

fn fitted(spec: &Spec) -> Value {
    let pool = |range: &IpNet| json!({"cidr": range, "encapsulation": "VXLAN", "natOutgoing": "Enabled"});
    let nodes_own = |v4: bool| {
        spec.pods.iter().any(|range| range.addr().is_ipv4() == v4).then(|| json!({"kubernetes": "NodeInternalIP"}))
    };
    let direct = spec.endpoint.as_ref().filter(|_| spec.proxy.is_null());
    json!({
        "installation": {
            "calicoNetwork": {
                "bgp": "Disabled",
                "ipPools": spec.pods.iter().map(pool).collect::<Vec<_>>(),
                "mtu": spec.mtu,
                "nodeAddressAutodetectionV4": nodes_own(true),
                "nodeAddressAutodetectionV6": nodes_own(false),
                "linuxDataplane": spec.proxy.is_null().then_some("BPF"),
            },
            // Its API server's budget lets one of two pods go, and with no other node the second would never follow.
            "controlPlaneReplicas": spec.is_single_node.then_some(1),
            // Its default is under /usr, which some hosts keep read-only.
            "flexVolumePath": "None",
        },
        // Only pods on the host's network use it, so it may be each node's own balancer.
        "kubernetesServiceEndpoint": direct.map(|endpoint| json!({"host": endpoint.host, "port": endpoint.port.to_string()})),
        // The operator, and calico-node after it, would ask CoreDNS for that name, and CoreDNS waits for them.
        "dnsPolicy": direct.filter(|endpoint| endpoint.host.parse::<IpAddr>().is_err()).map(|_| "Default"),
        "goldmane": {"enabled": false},
        "whisker": {"enabled": false},
    })
}

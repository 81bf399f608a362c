//! `cni: flannel`: upstream's manifest, fitted to the inventory.

use super::{Leftovers, PodNetwork, Profile};
use crate::base::merge::merged;
use crate::host::firewall::Port;
use crate::inventory::Manifest;
use crate::model::spec::Spec;
use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Map, Value, json};

const RELEASE: &str = "v0.28.9";
const SHA256: &str = "e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0";

const LEFTOVERS: Leftovers = Leftovers {
    links: &["flannel.1", "flannel-v6.1"],
    mounts: &[],
    paths: &["/etc/cni/net.d/10-flannel.conflist", "/opt/cni/bin/flannel", "/run/flannel", "/var/lib/cni/flannel"],
    words: &["FLANNEL", "flannel"],
    route_protocols: &[],
};
const OBJECTS: [&str; 4] = [
    "/apis/apps/v1/namespaces/kube-flannel/daemonsets/kube-flannel-ds",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/flannel",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/flannel",
    "/api/v1/namespaces/kube-flannel",
];

#[derive(Debug)]
pub struct Flannel;

impl PodNetwork for Flannel {
    fn profile(&self) -> Profile {
        let (vxlan, for_probes) = (const { &[Port::udp(8472)] }, &[(8081, "Port-8081")]);
        Profile {
            name: "flannel",
            ports: vxlan,
            listens: for_probes,
            leftovers: LEFTOVERS,
            objects: &OBJECTS,
            is_bridged: true,
            ..Profile::default()
        }
    }

    fn manifest(&self) -> Option<Manifest> {
        let url =
            format!("https://raw.githubusercontent.com/flannel-io/flannel/{RELEASE}/Documentation/kube-flannel.yml");
        Some(Manifest::Url { url, sha256: Some(SHA256.into()) })
    }

    fn fitted(&self, manifest: String, spec: &Spec) -> Result<String> {
        if !manifest.contains("kube-flannel-cfg") {
            return Ok(manifest);
        }
        let documents = serde_yaml::Deserializer::from_str(&manifest).map(Value::deserialize);
        let mut objects =
            documents.collect::<Result<Vec<_>, _>>().context("the pod network's manifest is not valid YAML")?;
        objects.retain(Value::is_object);
        for object in &mut objects {
            if let Some(text) = object.pointer_mut("/data/net-conf.json") {
                *text = network(text.as_str().unwrap_or("{}"), &spec.pods, spec.mtu)?.into();
            }
            if let Some(pod) = object.pointer_mut("/spec/template").filter(|pod| pod.is_object()) {
                use_node_address(pod, spec);
            }
        }
        Ok(crate::kube::documents::stream(&objects))
    }
}

fn network(text: &str, pods: &[IpNet], mtu: Option<u32>) -> Result<String> {
    let given: Map<String, Value> =
        serde_json::from_str(text).context("Flannel's net-conf.json is not a JSON object")?;
    let (v4, v6) = (pods.iter().find(|range| range.addr().is_ipv4()), pods.iter().find(|range| range.addr().is_ipv6()));
    let mut wanted = json!({"Network": v4, "EnableIPv4": v4.is_none().then_some(false), "IPv6Network": v6, "EnableIPv6": v6.map(|_| true)});
    if let Some(mtu) = mtu {
        // Flannel takes the outer packets' size, and VXLAN needs 50 bytes of it.
        wanted["Backend"] = json!({"MTU": mtu + 50});
    }
    Ok(format!("{:#}\n", merged(given.into(), wanted.as_object().unwrap_or(&Map::new()))))
}

/// `--iface` takes an address too, so each node uses the one that its kubelet was given.
fn use_node_address(pod: &mut Value, spec: &Spec) {
    let containers = pod.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten();
    for container in containers.filter(|container| container["name"] == "kube-flannel") {
        let list = |key| container[key].as_array().cloned().unwrap_or_default();
        let (mut args, mut env) = (list("args"), list("env"));
        if !args.iter().any(|arg| arg.as_str().is_some_and(|arg| arg.starts_with("--iface"))) {
            args.push("--iface=$(KBS_NODE_ADDRESS)".into());
            // In dual stack it finds no interface by an IPv6 address alone.
            if matches!(spec.services[..], [IpNet::V6(_), _]) {
                args.push("--public-ipv6=$(KBS_NODE_ADDRESS)".into());
            }
            env.push(json!({"name": "KBS_NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}));
        }
        // Flannel reads its ConfigMap once, so a new MTU has to roll its pods.
        env.extend(spec.mtu.map(|mtu| json!({"name": "KBS_MTU", "value": mtu.to_string()})));
        (container["args"], container["env"]) = (args.into(), env.into());
    }
}

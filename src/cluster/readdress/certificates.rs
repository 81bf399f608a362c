//! A master's certificates gain the new addresses before anything moves, and lose the old ones afterwards.
//! etcd and the API server read a new certificate without a restart.

use super::moves::Move;
use crate::base::{items, joined};
use crate::facts::Certificate;
use crate::graph::Step;
use crate::host::kubeadm;
use crate::inventory::Endpoint;
use crate::kube::documents::{document, stream};
use crate::model::{Machine, World};
use crate::remote::script;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::net::IpAddr;

/// Each one's file, and where a `ClusterConfiguration` lists its names.
const KINDS: [(&str, &str); 3] = [
    ("apiserver", "/apiServer/certSANs"),
    ("etcd/server", "/etcd/local/serverCertSANs"),
    ("etcd/peer", "/etcd/local/peerCertSANs"),
];
const PEER: &str = "etcd/peer";

/// etcd turns a peer away that calls from an address which its certificate lacks, and the host's routes pick that one.
fn calling_from(one: &Move, masters: &[&Move]) -> Vec<IpAddr> {
    let facts = one.machine.facts;
    let others = masters.iter().filter(|other| other.machine.index != one.machine.index);
    let sources = |peer: &IpAddr| -> Vec<_> {
        let is_on_link = facts.addresses.iter().any(|own| own.net.contains(peer));
        let leads_there = |own: &&crate::facts::Address| match is_on_link {
            true => own.net.contains(peer),
            false => {
                own.net.addr().is_ipv4() == peer.is_ipv4()
                    && facts.routes.iter().any(|route| route.interface == own.interface)
            }
        };
        facts.addresses.iter().filter(leads_there).map(|own| own.net.addr()).collect()
    };
    others.flat_map(|other| other.addresses.iter().take(1).chain(other.pairs.keys())).flat_map(sources).collect()
}

/// `edit` gets each certificate's file, the place of its names in kubeadm's settings, and those names.
/// kubeadm adds the master's name, `api`, and the first address of `services`.
pub fn reissue(
    world: &World,
    machine: &Machine,
    api: Endpoint,
    services: Option<&str>,
    edit: impl Fn(&str, &str, &mut BTreeSet<String>),
) -> Option<Step> {
    let facts = machine.facts;
    let mut config = json!({
        "certificatesDir": "@WORK@/pki",
        "networking": {"serviceSubnet": services},
        "apiServer": {"certSANs": []},
        "etcd": {"local": {"serverCertSANs": [], "peerCertSANs": []}},
    });
    let mut due = Vec::new();
    for (file, list) in KINDS {
        let Some(old) = facts.text(&format!("/etc/kubernetes/pki/{file}.crt")).and_then(Certificate::parse) else {
            continue;
        };
        let (before, mut names) = (BTreeSet::from_iter(old.names.clone()), BTreeSet::from_iter(old.names));
        edit(file, list, &mut names);
        due.extend((names != before).then_some(file));
        if let Some(domain) = names.iter().find_map(|name| name.strip_prefix("kubernetes.default.svc.")) {
            config["networking"]["dnsDomain"] = domain.into();
        }
        *config.pointer_mut(list)? = json!(names);
    }
    for key in
        ["encryptionAlgorithm", "certificateValidityPeriod"].into_iter().filter(|key| !world.spec.config[key].is_null())
    {
        config[key] = world.spec.config[key].clone();
    }
    let version = facts.version_of("kubeadm").unwrap_or(world.spec.version);
    config["kubernetesVersion"] = format!("v{version}").into();
    let init = json!({
        "localAPIEndpoint": {"advertiseAddress": api.host},
        "nodeRegistration": {"name": machine.name, "criSocket": machine.socket()},
    });
    let config =
        stream(&[document("InitConfiguration", init, version), document("ClusterConfiguration", config, version)]);
    let script = script!("cluster/readdress/certificates").var("config", config).list("certificates", &due);
    let summary = format!("reissue the certificates {}", joined(&due, ", "));
    (!due.is_empty()).then(|| Step::script(machine.index, "certs", summary, kubeadm::running(world, machine, script)))
}

fn step(world: &World, one: &Move, edit: impl Fn(&str, &str, &mut BTreeSet<String>)) -> Option<Step> {
    reissue(world, one.machine, one.api()?, one.machine.facts.api_flag("service-cluster-ip-range"), edit)
}

/// `endpoint` is the API's new name or address, where that changes.
pub fn widen(world: &World, one: &Move, masters: &[&Move], endpoint: Option<&str>) -> Option<Step> {
    let any_moves = masters.iter().any(|master| !master.pairs.is_empty());
    step(world, one, |file, _, names| {
        names.extend(one.pairs.values().map(IpAddr::to_string));
        names.extend(endpoint.filter(|_| file == "apiserver").map(Into::into));
        if file == PEER && any_moves {
            names.extend(
                calling_from(one, masters).iter().filter(|at| Some(**at) != world.spec.vip).map(IpAddr::to_string),
            );
        }
    })
}

pub fn narrow(world: &World, one: &Move) -> Option<Step> {
    step(world, one, |file, list, names| {
        let declared = world.spec.config.pointer(list).unwrap_or(&Value::Null);
        for old in one.pairs.keys().filter(|old| file != PEER || !one.machine.facts.holds(**old)).map(IpAddr::to_string)
        {
            if !items(declared).any(|name| *name == *old) {
                names.remove(&old);
            }
        }
    })
}

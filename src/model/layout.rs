//! How a cluster that another installer built differs from kubeadm's own layout. All is read from what runs.

use super::{Machine, World};
use crate::base::{Problem, joined};
use crate::facts::{CA_CERTIFICATE, ClusterFacts, PKI};
use crate::inventory::Endpoint;
use crate::kube::etcd::Member;

const ADVICE: &str = "`kbs adopt` makes this a plain kubeadm cluster, with its workloads up";
/// They replace, end or erase what such a cluster has elsewhere.
const NEED_KUBEADMS: [&str; 7] =
    ["migrate", "readdress", "restore", "stop", "down", "certs rotate-ca", "certs renew --ca"];

/// The folder of the cluster's certificates, where that is not kubeadm's and the inventory has not chosen it.
pub fn certificates_folder<'a>(world: &World<'a>) -> Option<&'a str> {
    let of_a_master = || {
        let named = world.facts.all_reached().find_map(|host| host.api_flag("client-ca-file"))?;
        named.strip_suffix(CA_CERTIFICATE.strip_prefix(PKI)?)
    };
    let folder = world.cluster.map_or_else(of_a_master, |cluster| cluster.config["certificatesDir"].as_str())?;
    let is_chosen = world.inventory.kubeadm.cluster.contains_key("certificatesDir");
    Some(folder.trim_end_matches('/')).filter(|folder| *folder != PKI && !is_chosen)
}

/// The file that its kubelet reads in place of kubeadm's.
pub fn kubelet_file<'a>(machine: &Machine<'a>) -> Option<&'a str> {
    machine.facts.vitals.other_kubelet_config.as_deref().filter(|_| !machine.is_own())
}

/// Where a balancer on each worker listens that is not kbs's.
pub fn local_balancer(world: &World) -> Option<Endpoint> {
    let workers = world.members().filter(|machine| !machine.facts.is_control_plane());
    let of_proxy = world.cluster.and_then(|cluster| cluster.proxy_server.clone());
    let mut used = of_proxy.into_iter().chain(workers.filter_map(|machine| machine.facts.kubelet_endpoint()));
    used.find(|at| at.is_local() && world.spec.endpoint.as_ref() != Some(at) && *at != super::spec::balancer_endpoint())
}

/// Whether nodes run an etcd that kubeadm takes for external, and that the inventory does not name.
pub fn has_etcd_services(world: &World) -> bool {
    let inventory = world.inventory;
    let is_named = inventory.etcd.is_some()
        || inventory.kubeadm.cluster.get("etcd").is_some_and(|etcd| etcd["external"].is_object());
    let calls_itself = |machine: &Machine| {
        let servers = machine.facts.api_flag("etcd-servers").unwrap_or("").split(',').filter_map(Endpoint::of_url);
        let is_own = |at: Endpoint| at.host.parse().is_ok_and(|address| machine.facts.holds(address));
        !machine.facts.has_etcd_pod() && servers.into_iter().any(is_own)
    };
    let by_the_cluster = world.cluster.map(ClusterFacts::has_outer_etcd);
    !is_named && by_the_cluster.unwrap_or_else(|| world.machines.iter().any(calls_itself))
}

/// The member that runs there outside kubeadm's static pod.
pub fn etcd_service(world: &World, machine: &Machine) -> Option<Member> {
    let is_a_service = has_etcd_services(world) && !machine.facts.has_etcd_pod();
    world.etcd_on_nodes().into_iter().find(|member| is_a_service && super::quorum::runs(machine, member))
}

pub fn differences(world: &World) -> Vec<String> {
    let all = [
        certificates_folder(world).map(|folder| format!("its certificates are in {folder}")),
        world.members().find_map(kubelet_file).map(|_| "its kubelets do not read kubeadm's file".into()),
        has_etcd_services(world).then(|| "etcd is a service of its hosts".into()),
        local_balancer(world).map(|at| format!("its nodes call the API at {at}")),
    ];
    all.into_iter().flatten().collect()
}

/// One difference is an operator's own choice. Several are another installer's layout.
pub fn is_foreign(world: &World) -> bool {
    differences(world).len() > 1
}

/// Ends a message about something that the layout stands in the way of.
pub fn advice(world: &World) -> String {
    if differences(world).is_empty() { String::new() } else { format!("\n{ADVICE}") }
}

/// `what` needs kubeadm's own layout.
pub fn refusal(world: &World, what: &str) -> Option<Problem> {
    let message =
        || format!("{what} needs kubeadm's own layout, and here {}.\n{ADVICE}", joined(differences(world), "; "));
    is_foreign(world).then(|| Problem::refused("Layout", message()))
}

pub fn admit(world: &World, command: &str) -> Result<(), Problem> {
    let refused = NEED_KUBEADMS.contains(&command).then(|| refusal(world, &format!("`kbs {command}`")));
    refused.flatten().map_or(Ok(()), Err)
}

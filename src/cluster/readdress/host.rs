//! One host's own files: its manifests, its kubelet's flags, its kubeconfigs, and what lets it reach the others.

use super::moves::{Move, Servers};
use super::text;
use crate::base::{Problem, joined};
use crate::facts::KUBELET_FLAGS;
use crate::graph::converge::{converge, text_diff};
use crate::graph::{Disturbs, File, Part, Step};
use crate::host::{balancer, firewall, kubeadm, kubelet};
use crate::inventory::Endpoint;
use crate::kube::Component;
use crate::model::World;
use crate::model::address::interface_of;
use crate::remote::script;
use std::collections::BTreeMap;
use std::net::IpAddr;

const FLAG_FILES: [&str; 3] = [KUBELET_FLAGS, kubelet::SYSCONFIG, kubelet::DEFAULTS];
/// In the record while its files have changed, and what reads them has not restarted.
pub const WRITING: &str = "files";
/// In the record of a node that reaches the API at a new address, as the pods on every node then must.
pub const REPOINTED: &str = "repointed";

/// Each path, with its old and its new text.
fn rewritten<'a>(
    world: &World,
    one: &Move<'_, 'a>,
    peers: &BTreeMap<&str, Endpoint>,
) -> Vec<(String, &'a str, String)> {
    let (facts, node) = (one.machine.facts, one.machine.node);
    let picks_its_own = facts.kubelet_flag("node-ip").is_none()
        && node.is_none_or(|node| node.addresses.iter().any(|old| one.pairs.contains_key(old)));
    let paths = Component::CONTROL_PLANE.map(Component::manifest).into_iter().chain(FLAG_FILES.map(String::from));
    let edit = |path: String| {
        let old = facts.text(&path)?;
        let mut new = text::with_peers(&text::replaced(old, &one.pairs), peers);
        if let Some(etcd) = &world.inventory.etcd {
            new = text::with_flag(&new, "etcd-servers", |_| etcd.endpoints.join(","));
        }
        if path == KUBELET_FLAGS && picks_its_own && !new.contains("--node-ip") {
            new = new.replacen("ARGS=\"", &format!("ARGS=\"--node-ip={} ", joined(&one.addresses, ",")), 1);
        }
        (new != old).then_some((path, old, new))
    };
    paths.filter(|_| !one.pairs.is_empty()).filter_map(edit).collect()
}

/// The API's address as the node's own clients have it, and its new one.
pub fn repointing(one: &Move, servers: &Servers) -> Option<(Endpoint, Endpoint)> {
    let facts = one.machine.facts;
    let url = facts.admin_server.as_ref().filter(|_| one.machine.is_master()).or(facts.kubelet_server.as_ref())?;
    let old = Endpoint::of_url(url).filter(|old| one.api().as_ref() != Some(old))?;
    servers.after(&old).map(|new| (old, new))
}

pub fn refusal(one: &Move) -> Option<Problem> {
    let (facts, names_an_old_one) = (one.machine.facts, |text: &str| text::replaced(text, &one.pairs) != text);
    let is_editable = FLAG_FILES.iter().any(|path| facts.text(path).is_some_and(|text| text.contains("--node-ip")));
    let message = "its kubelet gets --node-ip from a file that kbs does not know. `systemctl cat kubelet` shows it. Correct it there";
    (facts.kubelet_flag("node-ip").is_some_and(names_an_old_one) && !is_editable)
        .then(|| one.machine.refusal("HandEdit", message))
}

/// `None` where all of that is in effect already.
pub fn step(world: &World, one: &Move, servers: &Servers, peers: &BTreeMap<&str, Endpoint>) -> Option<Step> {
    let (machine, files, repointed) = (one.machine, rewritten(world, one, peers), repointing(one, servers));
    if files.is_empty() && repointed.is_none() && !one.has_mark(WRITING) {
        return None;
    }
    let port = machine.facts.api_endpoint().map(|own| own.port);
    let own = one.pairs.iter().filter_map(|(old, new)| {
        let [old, new] = [old, new].map(|at| port.map(|port| Endpoint { host: at.to_string(), port }));
        old.zip(new)
    });
    let restarting = match () {
        () if !machine.is_master() => &[][..],
        () if one.pairs.is_empty() => &[Component::ControllerManager, Component::Scheduler],
        () => &Component::CONTROL_PLANE,
    };
    let marks = super::marks(one).chain(repointed.as_ref().map(|_| REPOINTED.into()));
    let script = script!("cluster/readdress/move")
        .list("marks", marks.chain([WRITING.into()]))
        .list("files", kubeadm::file_lines(files.iter().map(|(path, _, new)| (path.as_str(), new.as_str()))))
        .list("servers", own.chain(repointed.clone()).map(|(old, new)| format!("{old} {new}")))
        .list("restarting", restarting.iter().map(|component| component.name()))
        .behind(script!("facts/static-pods"));
    let moves = one.pairs.iter().map(|(old, new)| format!("move {} from {old} to {new}", machine.name));
    let actions = moves.chain(repointed.map(|(_, new)| format!("reach the API at {new}")));
    let restart = if machine.is_master() { "restart the kubelet and the control plane" } else { "restart the kubelet" };
    // A manifest's other lines may hold a secret.
    let changed = |text: &str, other: &str| -> String {
        text.lines().filter(|line| !other.lines().any(|same| same == *line)).flat_map(|line| [line, "\n"]).collect()
    };
    let diff: String =
        files.iter().map(|(path, old, new)| text_diff(path, &changed(old, new), &changed(new, old))).collect();
    let step = Step::script(machine.index, "readdress", joined(actions.chain([restart.into()]), "; "), script);
    Some(step.showing(diff).disturbing(Disturbs::restarting(restarting.iter().copied().chain([Component::Kubelet]))))
}

/// The node's firewall, balancer and floating address, which all nodes need before any moves.
pub fn ways(world: &World, one: &Move, everyone: &BTreeMap<IpAddr, IpAddr>, masters: &File) -> Vec<Step> {
    let (machine, facts) = (one.machine, one.machine.facts);
    let rules = firewall::part(None, machine).and_then(|part| {
        // Where the site was renumbered, so was the operator's machine.
        let caller = firewall::operator(facts).zip(facts.operator).filter(|_| one.has_lost_one());
        let pairs = caller.into_iter().chain(everyone.clone()).collect();
        let file = part.files.first()?;
        let text = text::with_twins(std::str::from_utf8(&file.content).ok()?, &pairs);
        Some(Part { files: vec![File::new(&file.path, text)], ..part })
    });
    let balancer = facts.balancer_config().map(|_| balancer::part(masters, facts));
    let vip = world.inventory.api.vip.or(world.spec.vip).filter(|_| balancer::has_vip(facts)).and_then(|vip| {
        let own = *one.addresses.first()?;
        Some(balancer::vip_part(&[vip], interface_of(facts, own)?, (own, world.api_port()).into(), facts))
    });
    [rules, balancer, vip].into_iter().filter_map(|part| converge(part, machine)).collect()
}

//! Values that are each valid, but not together.

use super::build::Listed;
use super::diagnostics::Diagnostics;
use super::tree::{Data, Node};
use super::{DEFAULT_PODS, DEFAULT_SERVICES, Inventory, Role, backup};
use ipnet::IpNet;
use itertools::Itertools;
use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;

pub const SSH_PORT: u16 = 22;

pub fn check(root: &Node, inventory: &Inventory, listed: &[Listed], diagnostics: &mut Diagnostics) {
    check_duplicates(listed, diagnostics);
    let pods = ranges(root, "network.pods", Some(("podSubnet", DEFAULT_PODS)));
    let services = ranges(root, "network.services", Some(("serviceSubnet", DEFAULT_SERVICES)));
    let nodes = ranges(root, "network.nodes", None);
    check_families(&pods, &services, diagnostics);
    check_overlaps(&pods, &services, diagnostics);
    for inner in [&pods, &services] {
        check_overlaps(inner, &nodes, diagnostics);
        inner.iter().for_each(|range| check_addresses(range, root, inventory, listed, diagnostics));
    }
    pods.iter().for_each(|range| check_capacity(range, root, inventory, listed, diagnostics));
    for range in services.iter().filter(|range| range.net.max_prefix_len() - range.net.prefix_len() < 4) {
        let message = format!("{range} is too small: cluster DNS takes its tenth address. Widen it");
        diagnostics.at(range.at.unwrap_or(root), message);
    }
    let mut masters = listed.iter().filter(|one| one.host.role == Role::Master);
    if let Some(at) = root.get("backup.to")
        && let Some(message) = masters.find_map(|one| backup::unfit_folder(inventory, &one.host.settings))
    {
        diagnostics.at(at, message);
    }
    if let Some((vip, at)) = inventory.api.vip.zip(root.get("api.vip"))
        && let Some(owner) = listed.iter().find(|one| one.host.address == Some(vip) || literal(one) == Some(vip))
    {
        diagnostics
            .at(at, format!("`api.vip` is the address of {}. Pick one that no host has", describe(owner, diagnostics)));
    }
}

fn describe(listed: &Listed, diagnostics: &Diagnostics) -> String {
    let name = if listed.named.is_expanded() { listed.named.shown() } else { listed.host.host.clone() };
    format!("{} `{name}` ({})", listed.host.role.as_str(), diagnostics.line_of(listed.named.start))
}

fn literal(listed: &Listed) -> Option<IpAddr> {
    listed.host.host.parse().ok()
}

/// Each host whose `identity` an earlier one has, after that one.
fn repeats<'a, K: Hash + Eq>(
    listed: &'a [Listed],
    identity: impl Fn(&'a Listed) -> Option<K>,
) -> impl Iterator<Item = (&'a Listed, &'a Listed)> {
    let mut seen = HashMap::new();
    listed.iter().filter_map(move |one| Some((seen.insert(identity(one)?, one)?, one)))
}

fn check_duplicates(listed: &[Listed], diagnostics: &mut Diagnostics) {
    let login = |one: &Listed| Some((one.host.host.to_ascii_lowercase(), one.host.port.unwrap_or(SSH_PORT)));
    for (first, second) in repeats(listed, login) {
        let message = format!(
            "a host is listed twice: as {} and as {}. Keep one",
            describe(first, diagnostics),
            describe(second, diagnostics)
        );
        diagnostics.at(&second.named, message);
    }
    let mut shared = |key: &str, at: Option<&Node>, first: &Listed, second: &Listed| {
        let Some(at) = at else { return };
        let (first, second) = (describe(first, diagnostics), describe(second, diagnostics));
        diagnostics.at(at, format!("{first} and {second} have the same {key}, `{}`. Change one", at.shown()));
    };
    for (first, second) in repeats(listed, |one| one.host.nodename.as_deref()) {
        shared("nodename", second.nodename.as_ref(), first, second);
    }
    // An address with a port of its own may be a gateway that forwards to the host.
    let address =
        |one: &Listed| one.host.address.or(literal(one).filter(|_| one.host.port.unwrap_or(SSH_PORT) == SSH_PORT));
    for (first, second) in repeats(listed, address) {
        shared("address", second.address.as_ref().or(first.address.as_ref()), first, second);
    }
}

#[derive(derive_more::Display)]
#[display("`{key}` ({net}{})", if at.is_none() { " by default" } else { "" })]
struct Range<'a> {
    key: &'static str,
    net: IpNet,
    /// `None` for a default.
    at: Option<&'a Node>,
}

/// The ranges in force: kubeadm's own field where that is set, else `key`, else the default.
fn ranges<'a>(root: &'a Node, key: &'static str, fallback: Option<(&str, &str)>) -> Vec<Range<'a>> {
    let range = |text: &str, at| Some(Range { key, net: text.trim().parse().ok()?, at });
    let overridden = fallback.and_then(|(field, _)| root.get("kubeadm.cluster.networking")?.get(field));
    match (overridden, root.get(key)) {
        (Some(node), _) => {
            node.text().unwrap_or_default().split(',').take(3).filter_map(|text| range(text, Some(node))).collect()
        }
        (None, Some(list)) => {
            // A third range is an error for pods and Services, so more would tell nothing new.
            let most = if fallback.is_some() { 3 } else { usize::MAX };
            list.items().iter().take(most).filter_map(|node| range(node.text()?, Some(node))).collect()
        }
        (None, None) => fallback.and_then(|(_, default)| range(default, None)).into_iter().collect(),
    }
}

fn is_v4(range: &Range) -> bool {
    range.net.addr().is_ipv4()
}

fn check_families(pods: &[Range], services: &[Range], diagnostics: &mut Diagnostics) {
    for ranges in [pods, services] {
        if let [first, .., last @ Range { at: Some(at), .. }] = ranges
            && (ranges.len() > 2 || is_v4(first) == is_v4(last))
        {
            diagnostics.at(at, format!("`{}` takes one range, or one IPv4 and one IPv6 range", last.key));
        }
    }
    for service in services.iter().filter(|service| !pods.iter().any(|pod| is_v4(pod) == is_v4(service))) {
        if let Some((pod, at)) = pods.first().and_then(|pod| Some((pod, service.at.or(pod.at)?))) {
            diagnostics.at(at, format!("{service} and {pod} are of different IP families. Give both the same ones"));
        }
    }
}

fn check_overlaps(these: &[Range], those: &[Range], diagnostics: &mut Diagnostics) {
    for (one, other) in these.iter().cartesian_product(those) {
        if let Some(at) = other.at.or(one.at).filter(|_| one.net.contains(&other.net) || other.net.contains(&one.net)) {
            diagnostics.at(at, format!("{one} overlaps {other}. Move one of them"));
        }
    }
}

fn check_addresses(
    range: &Range,
    root: &Node,
    inventory: &Inventory,
    listed: &[Listed],
    diagnostics: &mut Diagnostics,
) {
    let advice = format!("Set `{}` to a range that no host uses", range.key);
    let address =
        |one: &Listed| one.host.address.or_else(|| literal(one).filter(|_| inventory.network.nodes.is_empty()));
    if let Some((one, address)) =
        listed.iter().find_map(|one| Some((one, address(one).filter(|ip| range.net.contains(ip))?)))
    {
        let message =
            format!("{range} overlaps the nodes: it holds {address}, of {}. {advice}", describe(one, diagnostics));
        diagnostics.at(one.address.as_ref().unwrap_or(&one.named), message);
    }
    if let Some((vip, at)) = inventory.api.vip.filter(|vip| range.net.contains(vip)).zip(root.get("api.vip")) {
        diagnostics.at(at, format!("{range} overlaps `api.vip` ({vip}). {advice}"));
    }
}

/// The controller manager gives each node a block of the pods' range.
fn check_capacity(range: &Range, root: &Node, inventory: &Inventory, listed: &[Listed], diagnostics: &mut Diagnostics) {
    let flags = inventory.kubeadm.cluster.get("controllerManager").and_then(|manager| manager["extraArgs"].as_array());
    let flag = |name: &str| flags?.iter().rfind(|flag| flag["name"] == name)?["value"].as_str();
    let is_broken = root.get("kubeadm.cluster").is_some_and(|node| matches!(node.data, Data::Invalid));
    if is_broken || flag("allocate-node-cidrs") == Some("false") {
        return;
    }
    let (name, default) =
        if is_v4(range) { ("node-cidr-mask-size-ipv4", 24) } else { ("node-cidr-mask-size-ipv6", 64) };
    let block: u8 = flag(name).or(flag("node-cidr-mask-size")).and_then(|size| size.parse().ok()).unwrap_or(default);
    let room = block.checked_sub(range.net.prefix_len()).map_or(0, |bits| 1_usize << bits.min(30));
    if let Some(extra) = listed.get(room) {
        let message = format!(
            "{range} has room for {room} nodes, at a /{block} each, and there are {}. Widen `network.pods`",
            listed.len()
        );
        diagnostics.at(range.at.unwrap_or(&extra.named), message);
    }
}

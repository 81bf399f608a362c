//! Which of a host's addresses the API server, etcd, the kubelet and the pod network use.

use super::spec::Spec;
use super::{Machine, World};
use crate::base::joined;
use crate::facts::{Address, HostFacts};
use crate::inventory::Host;
use ipnet::IpNet;
use std::net::IpAddr;

/// One for each of `families`, in their order. One that cannot be found is left out.
pub fn choose(families: &[IpNet], host: &Host, facts: &HostFacts, node_ranges: &[IpNet], spec: &Spec) -> Vec<IpAddr> {
    let mut chosen: Vec<IpAddr> = Vec::new();
    for family in families.iter().map(IpNet::addr) {
        let in_family = |address: &IpAddr| address.is_ipv4() == family.is_ipv4();
        let usable = |own: &&Address| {
            in_family(&own.net.addr())
                && Some(own.net.addr()) != spec.vip
                && !spec.pods.iter().any(|pods| pods.contains(&own.net.addr()))
        };
        let first = |wanted: &dyn Fn(&Address) -> bool| {
            facts.addresses.iter().filter(usable).find(|own| wanted(own)).map(|own| own.net.addr())
        };
        let ranged = node_ranges.iter().any(|range| in_family(&range.addr()));
        let found = host.address.filter(in_family).or_else(|| {
            if ranged {
                return first(&|own| node_ranges.iter().any(|range| range.contains(&own.net.addr())));
            }
            let beside = chosen.first().and_then(|primary| interface_of(facts, *primary));
            let defaults = facts.routes.iter().filter(|route| route.to.is_none());
            first(&|own| Some(own.net.addr()) == facts.login_address)
                .or_else(|| first(&|own| Some(own.interface.as_str()) == beside))
                .or_else(|| first(&|own| defaults.clone().any(|route| route.interface == own.interface)))
        });
        chosen.extend(found);
    }
    chosen
}

/// What the inventory now gives a node in place of `old`. The node tells its families, since the cluster may not answer.
pub fn wanted(world: &World, machine: &Machine, old: IpAddr) -> Option<IpAddr> {
    let primary = machine.facts.given_addresses().into_iter().take(1).filter(|at| at.is_ipv4() != old.is_ipv4());
    let families: Vec<_> = primary.chain([old]).map(IpNet::from).collect();
    let chosen = choose(&families, machine.host, machine.facts, &world.inventory.network.nodes, &world.spec);
    chosen.into_iter().find(|new| new.is_ipv4() == old.is_ipv4())
}

/// The one of a node's `addresses` that `address` or `network.nodes` rules out, and why.
pub fn contradiction(world: &World, host: &Host, addresses: &[IpAddr]) -> Option<(IpAddr, String)> {
    let (first, ranges) = (*addresses.first()?, &world.inventory.network.nodes);
    if let Some(named) = host.address.filter(|named| !addresses.contains(named)) {
        let old = addresses.iter().copied().find(|old| old.is_ipv4() == named.is_ipv4()).unwrap_or(first);
        return Some((old, format!("has the address {}, not {named}", joined(addresses, " and "))));
    }
    let of_its_family: Vec<_> = ranges.iter().filter(|range| range.addr().is_ipv4() == first.is_ipv4()).collect();
    let is_allowed = of_its_family.is_empty() || of_its_family.iter().any(|range| range.contains(&first));
    let why = format!("has the address {first}, which is not in `network.nodes` ({})", joined(ranges, ", "));
    (Some(first) != host.address && !is_allowed).then_some((first, why))
}

pub fn interface_of(facts: &HostFacts, address: IpAddr) -> Option<&str> {
    facts.addresses.iter().find(|own| own.net.addr() == address).map(|own| own.interface.as_str())
}

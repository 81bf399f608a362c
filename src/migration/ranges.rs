//! Which addresses nodes and Services get from new ranges. A second run picks the same.

use super::course::Course;
use crate::base::items;
use crate::kube::Node;
use ipnet::IpNet;
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The places in the Services' first range that kubeadm gives the API and cluster DNS.
pub const API: u128 = 1;
pub const DNS: u128 = 10;

pub fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub fn place_of(address: IpAddr, range: IpNet) -> u128 {
    number(address) - number(range.network())
}

/// `None` for the range's two ends, and beyond them.
pub fn nth(range: IpNet, place: u128) -> Option<IpAddr> {
    let bits =
        number(range.network()).checked_add(place).filter(|bits| place > 0 && *bits < number(range.broadcast()))?;
    Some(match range {
        IpNet::V4(_) => Ipv4Addr::from_bits(bits.try_into().ok()?).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
    })
}

pub fn controllers_flag<'c>(config: &'c Value, name: &str) -> Option<&'c str> {
    items(&config["controllerManager"]["extraArgs"]).filter(|flag| flag["name"] == name).last()?["value"].as_str()
}

/// The prefix length of each node's block of `range`.
pub fn block_length(config: &Value, range: &IpNet) -> u8 {
    let (name, usual) =
        if range.addr().is_ipv4() { ("node-cidr-mask-size-ipv4", 24) } else { ("node-cidr-mask-size-ipv6", 64) };
    let flag = controllers_flag(config, name).or(controllers_flag(config, "node-cidr-mask-size"));
    flag.and_then(|length| length.parse().ok()).unwrap_or(usual)
}

/// Each node's blocks of the goal's ranges, by its name. `Err` is a range with too few.
pub fn blocks(course: &Course, config: &Value, nodes: &[Node]) -> Result<BTreeMap<String, Vec<IpNet>>, IpNet> {
    let mut all: BTreeMap<_, _> = nodes.iter().map(|node| (node.name.clone(), Vec::new())).collect();
    if !course.allocates || !course.changes(|all| &all.pods) {
        return Ok(nodes.iter().map(|node| (node.name.clone(), node.pod_ranges.clone())).collect());
    }
    let taken: Vec<_> = nodes.iter().flat_map(|node| &node.pod_ranges).collect();
    for range in &course.goal.pods {
        let every = range.subnets(block_length(config, range)).map_err(|_| *range)?;
        let mut free = every.filter(|block| !taken.iter().any(|other| overlap(block, other)));
        for node in nodes {
            let own = node.pod_ranges.iter().copied().find(|block| range.contains(block));
            all.entry(node.name.clone()).or_default().push(own.or_else(|| free.next()).ok_or(*range)?);
        }
    }
    Ok(all)
}

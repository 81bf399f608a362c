//! Which Node a listed host is.

use crate::facts::{ClusterFacts, Facts, HostFacts, Identity};
use crate::inventory::{Host, Inventory};
use crate::kube::Node;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

/// A host that answered says which node it is. One that did not is known by what the inventory says.
pub fn node_of<'a>(host: &Host, facts: Option<&HostFacts>, cluster: &'a ClusterFacts) -> Option<&'a Node> {
    if let Some(facts) = facts {
        let ours = facts.record.cluster_id().is_none_or(|id| id == cluster.id);
        return cluster.nodes.get(facts.node_name()?).filter(|_| ours);
    }
    AbsentNodes::new(cluster).of(host)
}

/// Finds the Nodes of hosts that did not answer, without a search for each.
pub struct AbsentNodes<'a> {
    cluster: &'a ClusterFacts,
    /// `None` for an address that several Nodes have.
    holders: HashMap<IpAddr, Option<&'a Node>>,
}

impl<'a> AbsentNodes<'a> {
    pub fn new(cluster: &'a ClusterFacts) -> Self {
        let mut holders = HashMap::new();
        for node in cluster.nodes.values() {
            for address in &node.addresses {
                holders.entry(*address).or_insert(Some(node)).take_if(|first| first.name != node.name);
            }
        }
        Self { cluster, holders }
    }

    pub fn of(&self, host: &Host) -> Option<&'a Node> {
        let nodes = &self.cluster.nodes;
        let by_address = || *self.holders.get(&host.address.or_else(|| host.host.parse().ok())?)?;
        let by_nodename = host.nodename.as_ref().and_then(|name| nodes.get(name));
        by_nodename.or_else(by_address).or_else(|| nodes.get(&host.host.to_lowercase()))
    }
}

pub fn is_foreign(host: &HostFacts, facts: &Facts) -> bool {
    Identity::of(host).zip(facts.identity.as_ref()).is_some_and(|(own, chosen)| !own.agrees_with(chosen))
}

/// The listed host behind each node.
pub struct Owners<'a>(pub BTreeMap<&'a str, &'a str>);

impl Owners<'_> {
    /// The host, or for an unlisted node its own name.
    pub fn of<'a>(&'a self, node: &'a str) -> &'a str {
        self.0.get(node).copied().unwrap_or(node)
    }
}

pub fn owners<'a>(inventory: &'a Inventory, facts: &Facts, cluster: &'a ClusterFacts) -> Owners<'a> {
    let absent = AbsentNodes::new(cluster);
    let owned = inventory.hosts.iter().enumerate().filter_map(|(index, host)| {
        // A host that was wiped still answers for the Node that it left behind.
        let probed = facts.host(index).filter(|probed| probed.has_cluster_state());
        let node = if probed.is_some() { node_of(host, probed, cluster) } else { absent.of(host) };
        Some((node?.name.as_str(), host.host.as_str()))
    });
    Owners(owned.collect())
}

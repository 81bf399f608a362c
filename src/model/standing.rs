//! How a host stands to the cluster. Every decision to initialise or reset rests on this.

pub mod kinship;
pub mod name;

use super::notes::FORMER_CAS;
use super::spec::Spec;
use crate::facts::{CA_CERTIFICATE, Certificate, ClusterFacts, Facts, HostFacts, Identity, Key, Membership};
use crate::inventory::{Inventory, Role};
use crate::kube::Node;
use crate::kube::etcd::Member;
use kinship::Kin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// kubeadm has left nothing on it.
    Fresh,
    Member,
    /// kbs's own `init`, `join` or reset was cut off.
    Unfinished,
    /// A master of this cluster whose etcd is not part of the majority.
    Outside,
    /// Not ours to touch, and why.
    Foreign(&'static str),
}

const ANOTHER: &str = "it belongs to another cluster";
const ORPHANED: &str = "it belongs to a cluster, and no listed master that answers does";
const STRAY_DATA: &str = "it holds etcd data in /var/lib/etcd, of a cluster that kbs cannot tell";
const UNPROVEN: &str =
    "it has this cluster's CA, which other clusters may share, and nothing else shows that it belongs here";

pub fn standing(role: Role, host: &HostFacts, inventory: &Inventory, facts: &Facts, spec: &Spec) -> Standing {
    let state = host.record.membership();
    let own = Identity::of(host);
    let ours = own.as_ref().zip(facts.identity.as_ref()).is_some_and(|(own, cluster)| own.agrees_with(cluster))
        || host.record.cluster_id().is_none() && has_a_former_ca(host, facts);
    match state {
        Some(Membership::Leaving) if ours || own.is_none() || facts.identity.is_none() => return Standing::Unfinished,
        Some(Membership::Initialising) if !ours => return Standing::Unfinished,
        _ => {}
    }
    if !host.has_cluster_state() {
        let has_stray_data = role == Role::Master && host.etcd_data && spec.stacked();
        return if has_stray_data { Standing::Foreign(STRAY_DATA) } else { Standing::Fresh };
    }
    let Some(identity) = &facts.identity else { return Standing::Foreign(ORPHANED) };
    let is_kin = || Kin::among_masters(identity, inventory, facts).has(host, inventory, facts, spec);
    match &facts.cluster {
        _ if !ours => Standing::Foreign(ANOTHER),
        None if !is_kin() => Standing::Foreign(UNPROVEN),
        None if state == Some(Membership::Joining) => Standing::Unfinished,
        None => Standing::Member,
        Some(cluster) => in_running_cluster(host, facts, cluster, spec),
    }
}

impl Standing {
    /// Why a foreign host is left alone, and what the operator can do.
    pub fn estrangement(self, inventory: &Inventory, facts: &Facts) -> Option<String> {
        let Self::Foreign(why) = self else { return None };
        let advice = match kinship::advice_on_lost_masters(inventory, facts).filter(|_| why == ORPHANED) {
            Some(restore) => &format!("{restore}.\nIf it is another cluster's node, take it out of this inventory"),
            None if why == UNPROVEN => {
                "Take it out of this inventory. If it does belong here, list it again once the API answers"
            }
            None => "Take it out of this inventory, or reset it through its own cluster's",
        };
        Some(format!("{why}, so kbs leaves it alone. {advice}"))
    }
}

fn in_running_cluster(host: &HostFacts, facts: &Facts, cluster: &ClusterFacts, spec: &Spec) -> Standing {
    let node = host.node_name().and_then(|name| cluster.nodes.get(name)).or_else(|| by_machine_id(host, cluster));
    // With no record, only the CA matches so far, and another cluster may share it.
    // An API address can pass to a new cluster too, so etcd has to know a master.
    let in_etcd = || !host.is_control_plane() || !spec.stacked() || member_on(host, cluster).is_some();
    // A host that has moved may not have reported its new address yet, and cannot if its master has moved too.
    let has_moved =
        |node: &Node| node.machine_id == host.machine_id && (!node.ready || host.record.is_set(Key::Readdress));
    let is_known = || {
        node.map_or_else(|| in_etcd() && points_at(host, cluster, spec), |node| host.is_behind(node) || has_moved(node))
    };
    // A copy of the cluster, restored elsewhere and rotated there, has the same ID.
    let has_other_ca = host.ca.is_some() && facts.host(cluster.via).is_some_and(|via| via.ca != host.ca);
    let is_doubtful = has_other_ca && !kinship::looks_to(host, facts.host(cluster.via).into_iter(), spec);
    if (host.record.cluster_id().is_none() || is_doubtful) && !is_known() {
        return Standing::Foreign(ANOTHER);
    }
    let in_majority = !host.is_control_plane() || !spec.stacked() || in_majority(host, facts, cluster);
    let has_its_role = |node: &Node| (node.role() == Role::Master) == host.record.has(Key::Role, "master");
    let complete = in_majority && node.is_some_and(|node| node.ready && has_its_role(node));
    match host.record.membership() {
        Some(Membership::Joining) if !complete => Standing::Unfinished,
        _ if !in_majority => Standing::Outside,
        _ => Standing::Member,
    }
}

pub fn by_machine_id<'a>(host: &HostFacts, cluster: &'a ClusterFacts) -> Option<&'a Node> {
    cluster.nodes.values().find(|node| !node.machine_id.is_empty() && node.machine_id == host.machine_id)
}

/// Whether the kubelet of a host that has no Node talks to this cluster.
fn points_at(host: &HostFacts, cluster: &ClusterFacts, spec: &Spec) -> bool {
    let Some(server) = host.kubelet_endpoint() else { return false };
    let masters = cluster.nodes.values().filter(|node| node.role() == Role::Master);
    let is_a_master = masters.flat_map(|node| &node.addresses).any(|own| server.host.parse() == Ok(*own));
    is_a_master || spec.shared_endpoint() == Some(&server)
}

pub fn member_on<'a>(host: &HostFacts, cluster: &'a ClusterFacts) -> Option<&'a Member> {
    cluster.etcd.iter().find(|member| member.address().is_some_and(|address| host.holds(address)))
}

/// A master that lost its data may run an etcd of its own, which is healthy but knows no other member.
fn in_majority(host: &HostFacts, facts: &Facts, cluster: &ClusterFacts) -> bool {
    let witness = facts.host(cluster.via).and_then(|via| member_on(via, cluster));
    // A healthy member whose list came too late has not been shown to be alone, and must not be reset for it.
    let is_untold = host.etcd_healthy && host.etcd_members.is_empty();
    let knows_witness =
        is_untold || witness.is_none_or(|witness| host.etcd_members.iter().any(|known| known.id == witness.id));
    member_on(host, cluster).is_some_and(|member| !member.learner && (member.healthy || host.etcd_healthy))
        && knows_witness
}

/// As an adopted node has that was away while the CA was replaced.
fn has_a_former_ca(host: &HostFacts, facts: &Facts) -> bool {
    let own = || host.text(CA_CERTIFICATE).and_then(Certificate::parse);
    let former = facts.cluster.as_ref().and_then(|cluster| cluster.noted(FORMER_CAS));
    former.is_some_and(|all| own().is_some_and(|own| all.contains(&own.fingerprint)))
}

//! The one idea of health. `status`, `doctor`, the gate between two nodes and the end of a command all judge by it.

pub mod checkup;
mod control_plane;
mod elections;
pub mod gate;
mod node;
pub mod ready;
pub mod wait;

use super::network::{self, PodNetwork};
use crate::facts::{ClusterFacts, HostFacts};
use crate::inventory::{Role, Taint};
use crate::kube::{CONTROL_PLANE, Component, Node, Pod};
use crate::model::spec::Spec;
use crate::model::standing::Standing;
use crate::model::{Fault, Faults, Kind, State, World};
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::sync::Arc;

pub const ANONYMOUS_FIX: &str = "set anonymous-auth to null. From Kubernetes 1.32, give `authentication-config` a file \
    that allows anonymous requests to /livez, /readyz and /healthz alone";

pub trait Health {
    /// Every component of every node.
    fn health(&self) -> &[State];
    fn faults(&self) -> &Faults;

    fn is_sick(&self, node: &str, component: Component) -> bool {
        self.faults().contains(&(node.into(), component))
    }
}

impl Health for World<'_> {
    fn health(&self) -> &[State] {
        self.health.get_or_init(|| examine(&Expected::of(&self.spec), self.cluster, &subjects(self), true))
    }

    fn faults(&self) -> &Faults {
        let faulty = || self.health().iter().filter(|state| !state.is_ready()).map(State::key).collect();
        self.faults.get_or_init(|| Arc::new(faulty()))
    }
}

/// What the cluster is meant to run.
#[derive(Clone, Debug)]
pub struct Expected {
    network: Option<&'static dyn PodNetwork>,
    pods: Vec<IpNet>,
    stacked: bool,
}

impl Expected {
    pub fn of(spec: &Spec) -> Self {
        // Between two pod networks or ranges, a host's files are right for neither.
        let is_settled = spec.leaving.iter().all(|old| (&old.cni, &old.pods) == (&spec.cni, &spec.pods));
        Self {
            network: network::named(&spec.cni).filter(|_| is_settled),
            pods: spec.pods.clone(),
            stacked: spec.stacked(),
        }
    }
}

/// A node to examine.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// As the inventory writes it, or for a node that is not listed, its name.
    pub host: &'a str,
    /// The inventory's index. A listed host with no facts was not reached.
    pub index: Option<usize>,
    pub name: &'a str,
    pub facts: Option<&'a HostFacts>,
    pub as_master: bool,
    pub as_node: bool,
}

impl Subject<'_> {
    fn state(&self, component: Component, fault: Option<Fault>) -> State {
        State { host: Some(self.host.into()), node: self.name.into(), component, fault }
    }

    fn is_away(&self) -> bool {
        self.index.is_some() && self.facts.is_none()
    }

    fn pods<'c>(&self, cluster: Option<&'c ClusterFacts>) -> &'c [Pod] {
        cluster.and_then(|cluster| cluster.host_pods.get(self.name)).map_or(&[], Vec::as_slice)
    }

    /// How a static pod shows in the API.
    fn mirror<'c>(&self, cluster: Option<&'c ClusterFacts>, component: Component) -> Option<&'c Pod> {
        self.pods(cluster).iter().find(|pod| pod.name == format!("{}-{}", component.name(), self.name))
    }
}

/// Every host and node of the cluster.
pub fn subjects<'a>(world: &'a World) -> Vec<Subject<'a>> {
    let is_master = |node: &Node| node.role() == Role::Master;
    let joined = world.machines.iter().filter(|machine| {
        !matches!(machine.standing, Standing::Fresh | Standing::Foreign(_)) || machine.is_wiped_node()
    });
    let reached = joined.map(|machine| Subject {
        host: &machine.host.host,
        index: Some(machine.index),
        name: &machine.name,
        facts: Some(machine.facts).filter(|_| machine.standing != Standing::Fresh),
        as_master: machine.facts.is_control_plane() || machine.node.is_some_and(is_master),
        as_node: machine.node.is_some(),
    });
    let absent = world.absent.iter().filter_map(|(index, _, node)| Some((Some(*index), (*node)?)));
    let others = absent.chain(world.unlisted().into_iter().map(|node| (None, node))).map(|(index, node)| Subject {
        host: index.map_or(&node.name, |index| &world.inventory.hosts[index].host),
        index,
        name: &node.name,
        facts: None,
        as_master: is_master(node),
        as_node: true,
    });
    reached.chain(others).collect()
}

/// With `dns`, also whether CoreDNS runs and each node reaches it.
pub fn examine(expected: &Expected, cluster: Option<&ClusterFacts>, subjects: &[Subject], dns: bool) -> Vec<State> {
    let masters: Vec<_> = subjects.iter().filter(|subject| subject.as_master).collect();
    let mut states: Vec<_> =
        masters.iter().flat_map(|master| control_plane::states(expected, cluster, master)).collect();
    let Some(cluster) = cluster else { return states };
    states.extend(subjects.iter().filter_map(|subject| control_plane::outer_etcd(expected, cluster, subject)));
    // While etcd refuses writes, no one can hold a lease.
    if masters.iter().filter_map(|master| master.facts).all(|facts| facts.vitals.alarms.is_empty()) {
        states.extend(control_plane::leaders(cluster, &masters, &states));
    }
    let nodes = || subjects.iter().filter(|subject| subject.as_node);
    let examiner = expected.network.and_then(|network| network.examiner(&expected.pods, cluster));
    states.extend(nodes().flat_map(|subject| node::states(expected, cluster, examiner.as_ref(), subject)));
    if dns {
        let fault = coredns(cluster, subjects);
        states.push(State { host: None, node: String::new(), component: Component::Dns, fault });
    }
    // Other pod networks may keep hosts out by policy. A fault elsewhere may be what cuts a sound node off.
    let serves = dns && expected.network.is_some() && cluster.dns.is_some_and(|(available, _)| available > 0);
    if serves && states.iter().all(State::is_ready) {
        let mut cut_off: BTreeMap<_, _> = nodes().filter_map(|one| Some((one.name, node::way_to_dns(one)?))).collect();
        for state in states.iter_mut().filter(|state| state.component == Component::PodNetwork) {
            state.fault = cut_off.remove(state.node.as_str()).or(state.fault.take());
        }
    }
    states
}

fn coredns(cluster: &ClusterFacts, subjects: &[Subject]) -> Option<Fault> {
    let (available, wanted) = cluster.dns.filter(|(available, wanted)| available < wanted)?;
    let message = format!("CoreDNS has {available} of {wanted} pods available");
    let of_pod = |pod: &Pod| {
        let home = subjects.iter().find(|subject| subject.name == pod.node && !subject.is_away());
        Fault::of_pod("CoreDNS", &format!("{message}. It"), pod, home.and_then(|subject| subject.index))
    };
    if available > 0 {
        // One on a node that is down is that node's fault.
        let has_node = |pod: &&Pod| cluster.nodes.get(&pod.node).is_some_and(|node| node.ready);
        return cluster.dns_pods.iter().filter(has_node).find(|pod| pod.keeps_failing()).map(of_pod);
    }
    let repels = |taint: &Taint| {
        let is_tolerated = [CONTROL_PLANE, "CriticalAddonsOnly"].contains(&taint.key.as_str());
        taint.effect != "PreferNoSchedule" && !is_tolerated && !taint.key.starts_with("node.kubernetes.io/")
    };
    let has_room = cluster.nodes.values().any(|node| !node.cordoned && !node.taints.iter().any(repels));
    if let Some(node) = cluster.nodes.values().find(|node| node.cordoned && !has_room) {
        let message = format!("{message}, since every node that it can run on is cordoned");
        return Some(Fault::new("CoreDNS", message, format!("run `kbs uncordon {}`", node.name)).of_kind(Kind::NoRoom));
    }
    let worst = cluster.dns_pods.iter().filter(|pod| !pod.ready).max_by_key(|pod| (pod.backing_off, pod.restarts));
    let fix = "`kubectl -n kube-system describe replicasets -l k8s-app=kube-dns` says why";
    Some(worst.map_or_else(|| Fault::new("CoreDNS", &message, fix), of_pod))
}

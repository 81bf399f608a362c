//! The inventory and the facts, joined: what every planner starts from.

use super::health::{Faults, State};
use super::nodes::AbsentNodes;
use super::remembered::Remembered;
use super::spec::Spec;
use super::standing::{self, Standing};
use super::{address, proxy, quorum, restoring};
use crate::artifacts::Arch;
use crate::base::{Code, Exit, Problem, Version};
use crate::facts::{ClusterFacts, Condition, Facts, HostFacts};
use crate::inventory::{Host, Inventory, Role, Settings};
use crate::kube::Node;
use crate::kube::etcd::Member;
use crate::remote::Timeouts;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

pub struct World<'a> {
    pub inventory: &'a Inventory,
    pub facts: &'a Facts,
    pub cluster: Option<&'a ClusterFacts>,
    pub spec: Spec,
    /// The hosts that were reached, in the inventory's order.
    pub machines: Vec<Machine<'a>>,
    /// The others, each with its Node where one matches.
    pub absent: Vec<(usize, &'a Problem, Option<&'a Node>)>,
    pub proxy: proxy::Environment,
    pub setting: Setting,
    // Each takes a look at every host, and is asked for once for each.
    api_port: OnceCell<u16>,
    etcd: OnceCell<Vec<Member>>,
    pub(crate) health: OnceCell<Vec<State>>,
    pub(crate) faults: OnceCell<Faults>,
}

/// What the command line adds.
#[derive(Clone, Copy)]
pub struct Setting {
    pub version: Version,
    pub bundled: bool,
    /// Whether there is a bundle, and it has no image to enforce NetworkPolicies with.
    pub lacks_enforcer: bool,
    pub timeouts: Timeouts,
}

pub struct Machine<'a> {
    pub index: usize,
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub facts: &'a HostFacts,
    pub standing: Standing,
    /// The node name that it has, else the one that it will get.
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// The Node of that name, which for a fresh host is a leftover or a clash.
    pub node: Option<&'a Node>,
    pub remembered: Remembered,
    /// Why a foreign host is left alone, and what to do.
    estrangement: Option<String>,
}

impl Machine<'_> {
    pub fn is_master(&self) -> bool {
        self.host.role == Role::Master
    }

    pub fn is_member(&self) -> bool {
        self.standing == Standing::Member
    }

    /// Whether kbs set it up, or is about to. On an adopted node only what the inventory names is touched.
    pub fn is_own(&self) -> bool {
        self.facts.record.is_set_up_by_kbs() || matches!(self.standing, Standing::Fresh | Standing::Unfinished)
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.addresses.first().copied()
    }

    /// Whether it is in no cluster and has no record, so that there is nothing to reset.
    pub fn is_bare(&self) -> bool {
        self.standing == Standing::Fresh && self.facts.record.is_empty()
    }

    /// A bare host that a Node still stands for.
    pub fn is_wiped_node(&self) -> bool {
        self.standing == Standing::Fresh && self.node.is_some()
    }

    pub fn interface(&self) -> Option<&str> {
        address::interface_of(self.facts, self.address()?)
    }

    pub fn arch(&self) -> Arch {
        Arch::from_uname(&self.facts.arch).unwrap_or_default()
    }

    pub fn socket(&self) -> &str {
        self.remembered.socket.as_deref().unwrap_or("unix:///run/containerd/containerd.sock")
    }

    /// False where another runtime serves the kubelet.
    pub fn uses_containerd(&self) -> bool {
        let runs_it = self.node.is_none_or(|node| node.runtime.is_empty() || node.runtime.starts_with("containerd"));
        self.remembered.socket.is_none() && (self.is_own() || runs_it && self.facts.programs.contains_key("containerd"))
    }

    pub fn refusal(&self, code: Code, message: impl Into<String>) -> Problem {
        Problem::refused(code, message).on(&self.host.host)
    }

    pub fn foreign_refusal(&self) -> Option<Problem> {
        Some(self.refusal("OtherCluster", self.estrangement.as_deref()?))
    }
}

impl<'a> World<'a> {
    pub fn new(inventory: &'a Inventory, facts: &'a Facts, setting: Setting) -> Self {
        let mut spec = Spec::new(inventory, facts, facts.cluster.as_ref(), setting.version);
        // A default gives way to what a closed network has.
        spec.policies &= !(setting.lacks_enforcer && facts.cluster.is_none() && inventory.network.policies.is_none());
        Self::with_spec(inventory, facts, spec, setting)
    }

    pub fn with_spec(inventory: &'a Inventory, facts: &'a Facts, spec: Spec, setting: Setting) -> Self {
        let cluster = facts.cluster.as_ref();
        let machines: Vec<_> =
            facts.reached().map(|(index, found)| machine(inventory, facts, &spec, index, found)).collect();
        let nodes = cluster.map(AbsentNodes::new);
        let absent = |(index, why)| (index, why, nodes.as_ref().and_then(|nodes| nodes.of(&inventory.hosts[index])));
        let absent = facts.unreachable().map(absent).collect();
        let proxy = proxy::Environment::of(inventory, &spec, &machines);
        let (api_port, etcd, health, faults) = Default::default();
        Self { inventory, facts, cluster, machines, absent, proxy, spec, setting, api_port, etcd, health, faults }
    }

    pub fn machine(&self, index: usize) -> Option<&Machine<'a>> {
        self.machines.binary_search_by_key(&index, |machine| machine.index).ok().map(|at| &self.machines[at])
    }

    pub fn members(&self) -> impl Iterator<Item = &Machine<'a>> {
        self.machines.iter().filter(|machine| machine.is_member())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.cluster.into_iter().flat_map(|cluster| cluster.nodes.values())
    }

    /// Each with the reason why it was not reached.
    pub fn absent_masters(&self) -> impl Iterator<Item = (&'a Host, &'a Problem)> {
        let hosts = self.absent.iter().map(|(index, why, _)| (&self.inventory.hosts[*index], *why));
        hosts.filter(|(host, _)| host.role == Role::Master)
    }

    /// Why each absent host is so, and then `advice`.
    pub fn absences(&self, advice: &str) -> impl Iterator<Item = Problem> {
        self.absent.iter().map(move |(_, why, _)| Problem { message: format!("{why}\n{advice}"), ..(*why).clone() })
    }

    /// Nodes that no listed host accounts for.
    pub fn unlisted(&self) -> Vec<&'a Node> {
        let reached = self.machines.iter().map(|machine| machine.name.as_str());
        let listed: BTreeSet<_> =
            reached.chain(self.absent.iter().filter_map(|(_, _, node)| Some((*node)?.name.as_str()))).collect();
        self.nodes().filter(|node| !listed.contains(node.name.as_str())).collect()
    }

    /// etcd's members. One whose host runs something else under its address does not count as healthy.
    pub fn etcd(&self) -> Vec<Member> {
        self.etcd.get_or_init(|| self.checked_etcd()).clone()
    }

    /// The same, or those of an external etcd that nodes run.
    pub fn etcd_on_nodes(&self) -> Vec<Member> {
        self.etcd().into_iter().chain(self.cluster.iter().flat_map(|cluster| cluster.outer_etcd.clone())).collect()
    }

    fn checked_etcd(&self) -> Vec<Member> {
        let mut members = self.cluster.map_or_else(|| quorum::without_the_api(self), |cluster| cluster.etcd.clone());
        for member in &mut members {
            let is_impostor = |machine: &Machine| {
                !matches!(machine.standing, Standing::Member | Standing::Unfinished)
                    && member.address().is_some_and(|address| machine.facts.holds(address))
            };
            member.healthy &= !self.machines.iter().any(is_impostor);
        }
        members
    }

    pub fn api_port(&self) -> u16 {
        let running = || self.members().find_map(|machine| machine.facts.api_endpoint()).map(|endpoint| endpoint.port);
        *self.api_port.get_or_init(|| running().unwrap_or_else(|| super::spec::bind_port(self.inventory)))
    }

    /// Another's pod network shows only in that a node is Ready.
    pub fn has_pod_network(&self) -> bool {
        self.spec.has_own_network() || self.nodes().any(|node| node.ready)
    }

    /// An adopted node gets a balancer only from a migration.
    pub fn keeps_balancer_on(&self, machine: &Machine) -> bool {
        let is_new = self.spec.leaving.iter().any(|old| old.endpoint != self.spec.endpoint);
        machine.is_own() || is_new || machine.facts.record.files("balancer").next().is_some()
    }

    /// The API servers that balancers list once `joining` have joined and `leaving` have left.
    pub fn api_servers(&self, joining: &[&Machine], leaving: &[String]) -> BTreeSet<SocketAddr> {
        let listed = self.members().chain(joining.iter().copied());
        let listed: Vec<_> = listed.filter(|machine| machine.is_master() && !leaving.contains(&machine.name)).collect();
        let is_other = |name: &String| !leaving.contains(name) && listed.iter().all(|machine| machine.name != *name);
        let others = self.nodes().filter(|node| node.role() == Role::Master && is_other(&node.name));
        let addresses = listed.iter().map(|machine| &machine.addresses).chain(others.map(|node| &node.addresses));
        addresses.filter_map(|own| Some(SocketAddr::new(*own.first()?, self.api_port()))).collect()
    }

    /// Ends a message about a name that is not known.
    pub fn nearest_name(&self, typed: &str) -> String {
        let names = self.nodes().map(|node| &node.name).chain(self.inventory.hosts.iter().map(|host| &host.host));
        let distance = |name: &&String| strsim::damerau_levenshtein(&typed.to_lowercase(), name);
        let nearest = names.filter(|name| *name != typed).min_by_key(distance);
        nearest.map(|name| format!(". The nearest name is `{name}`")).unwrap_or_default()
    }

    /// Why a command that can do without the API cannot go on either.
    pub fn unreadable(&self) -> Vec<Problem> {
        let is_unreadable = self.facts.condition() == Condition::Unreadable;
        self.facts.silence.iter().filter(|_| is_unreadable).cloned().collect()
    }

    /// Why a command that needs the API cannot go on.
    pub fn running(&self) -> Result<&'a ClusterFacts, Vec<Problem>> {
        self.cluster.ok_or_else(|| {
            let mut problems: Vec<_> = self.absent_masters().map(|(_, why)| why.clone()).collect();
            if let Some(restore) = restoring::unfinished(self.inventory, self.facts) {
                problems.push(restore.problem(Exit::Refused));
            } else if let Some(silence) = &self.facts.silence {
                let message = format!("{}\n{}", self.facts.complaint(silence), self.facts.advice_on_silence());
                problems.push(Problem { host: silence.host.clone(), ..Problem::refused("Cluster", message) });
            } else if let Some(advice) = standing::kinship::advice_on_lost_masters(self.inventory, self.facts) {
                let message =
                    format!("a listed node has a cluster, and no listed master that answers holds it. {advice}");
                // An unreachable master keeps its own exit code.
                let exit = problems.first().map_or(Exit::Failed, |problem| problem.exit);
                problems.push(Problem::new(exit, "plan", message).coded("Cluster"));
            } else if problems.is_empty() {
                problems.push(
                    Problem::failed("plan", "no listed master belongs to a cluster. Run `kbs up` first")
                        .coded("Cluster"),
                );
            }
            problems
        })
    }
}

fn machine<'a>(
    inventory: &'a Inventory,
    all: &'a Facts,
    spec: &Spec,
    index: usize,
    facts: &'a HostFacts,
) -> Machine<'a> {
    let host = &inventory.hosts[index];
    let standing = standing::standing(host.role, facts, inventory, all, spec);
    let estrangement = standing.estrangement(inventory, all);
    let settled = matches!(standing, Standing::Member | Standing::Outside);
    let registered = || Some(standing::by_machine_id(facts, all.cluster.as_ref()?)?.name.as_str());
    let current = if settled { facts.node_name().or_else(registered) } else { None };
    let name = current.or(host.nodename.as_deref()).map_or_else(|| facts.hostname.to_lowercase(), Into::into);
    let node = all.cluster.as_ref().and_then(|cluster| cluster.nodes.get(&name));
    let advertised = facts.api_endpoint().and_then(|endpoint| endpoint.host.parse::<IpAddr>().ok());
    let mut addresses = node.filter(|_| settled).map(|node| node.addresses.clone()).unwrap_or_default();
    if let Some(advertised) = advertised.filter(|advertised| settled && addresses.first() != Some(advertised)) {
        addresses.insert(0, advertised);
    }
    if addresses.is_empty() {
        addresses = address::choose(&spec.services, host, facts, &inventory.network.nodes, spec);
    }
    let remembered = Remembered::resolve(&host.settings, &inventory.network.dns.upstream, facts);
    Machine { index, host, settings: &host.settings, facts, standing, name, addresses, node, remembered, estrangement }
}

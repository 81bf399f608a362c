//! Which node goes from where to where, and what stands in the way.

use crate::base::{Exit, Problem};
use crate::facts::{HostFacts, Key, manifest_flag};
use crate::host::upkeep;
use crate::inventory::{Endpoint, Role};
use crate::kube::Node;
use crate::model::spec::Spec;
use crate::model::{Machine, Scope, World, address};
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub struct Move<'w, 'a> {
    pub machine: &'w Machine<'a>,
    /// Each old address with its new one. Empty for a node that stays.
    pub pairs: BTreeMap<IpAddr, IpAddr>,
    /// Those that it has afterwards, the primary first.
    pub addresses: Vec<IpAddr>,
    /// The new address, where all that speaks for it is that kbs logs in there.
    pub by_login: Option<IpAddr>,
}

impl<'w, 'a> Move<'w, 'a> {
    fn of(world: &World, machine: &'w Machine<'a>, named: &Scope, any_is_cut_off: bool) -> Result<Self, Problem> {
        let (facts, earlier) = (machine.facts, Vec::from_iter(machine.facts.record.former_addresses()));
        let picks_its_own = facts.kubelet_flag("node-ip").is_none() && !world.spec.external_cloud;
        let registered =
            machine.node.into_iter().flat_map(|node| &node.addresses).filter(|at| facts.holds(**at) || picks_its_own);
        let mut current = facts.given_addresses();
        current.extend(registered.filter(|at| !earlier.contains(at)));
        let ruled_out = address::contradiction(world, machine.host, &current).map(|(old, _)| old);
        // kbs may log in over another network than the cluster's, above all where it adopted the node.
        let follows_the_login = machine.is_own() && !any_is_cut_off || named.0.is_some();
        let is_due = |old: &&IpAddr| {
            let is_primary =
                current.first() == Some(*old) && machine.host.address.is_none_or(|at| !current.contains(&at));
            !facts.holds(**old) || ruled_out == Some(**old) || is_primary && follows_the_login
        };
        let mut pairs = BTreeMap::new();
        for &old in current.iter().filter(is_due).filter(|_| named.covers(machine.index)) {
            let advice = "Set `address`, or check `network.nodes`";
            let new = address::wanted(world, machine, old).ok_or_else(|| {
                machine.refusal("Address", format!("the inventory gives it no address in place of {old}. {advice}"))
            })?;
            if !facts.holds(new) {
                let why = format!("{new} is on none of its interfaces. Give the host that address first");
                return Err(machine.refusal("Address", why));
            }
            pairs.insert(old, new);
        }
        let is_by_login = |(old, new): &(&IpAddr, &IpAddr)| {
            old != new && facts.holds(**old) && ruled_out != Some(**old) && !earlier.contains(old)
        };
        let by_login = pairs.iter().find(is_by_login).map(|(_, new)| *new);
        let mut addresses: Vec<_> = current.iter().map(|old| *pairs.get(old).unwrap_or(old)).unique().collect();
        if addresses.is_empty() {
            addresses = machine.addresses.clone();
        }
        let now = |old: &IpAddr| addresses.iter().copied().find(|new| new.is_ipv4() == old.is_ipv4());
        pairs.extend(earlier.iter().filter_map(|old| Some((*old, now(old)?))));
        pairs.retain(|old, new| old != new);
        Ok(Self { machine, pairs, addresses, by_login })
    }

    /// Whether it leaves an address that no earlier run has noted.
    pub fn is_new(&self) -> bool {
        self.pairs.keys().any(|old| !self.machine.facts.record.former_addresses().contains(old))
    }

    pub fn has_mark(&self, what: &str) -> bool {
        self.machine.facts.record.has(Key::Readdress, what)
    }

    pub fn has_lost_one(&self) -> bool {
        self.pairs.keys().any(|old| !self.machine.facts.holds(*old))
    }

    fn mapped(&self, old: Endpoint) -> Endpoint {
        let new = old.host.parse().ok().and_then(|at| self.pairs.get(&at));
        Endpoint { host: new.map_or(old.host, ToString::to_string), ..old }
    }

    /// Where its API server is afterwards.
    pub fn api(&self) -> Option<Endpoint> {
        Some(self.mapped(self.machine.facts.api_endpoint()?))
    }

    /// Its etcd member's name, and where the others call it afterwards.
    pub fn peer(&self) -> Option<(&'a str, Endpoint)> {
        let manifest = self.machine.facts.text(crate::facts::ETCD_MANIFEST)?;
        let url = Endpoint::of_url(manifest_flag(manifest, "initial-advertise-peer-urls")?)?;
        Some((manifest_flag(manifest, "name")?, self.mapped(url)))
    }

    /// A host at a listed address may be another than the one that the inventory means.
    fn refusals(&self, world: &World) -> Vec<Problem> {
        let (machine, name) = (self.machine, &self.machine.name);
        let is_a_clone =
            machine.node.is_some_and(|node| !node.machine_id.is_empty() && node.machine_id != machine.facts.machine_id);
        let in_a_range = |new: &IpAddr| {
            Some((*new, world.spec.pods.iter().chain(&world.spec.services).find(|range| range.contains(new))?))
        };
        let reasons = [
            is_a_clone.then(|| {
                format!("it has the files of {name}, and another machine id. Drain {name}, and add this host")
            }),
            (machine.facts.is_control_plane() != machine.is_master())
                .then(|| format!("this is {name}, which is no {}. Correct the inventory", machine.host.role.as_str())),
            (machine.host.nodename.as_ref().filter(|listed| *listed != name))
                .map(|listed| format!("this is {name}, and the inventory calls it {listed}. Correct the inventory")),
            (self.pairs.values().filter(|_| world.cluster.is_some()).find_map(in_a_range)).map(|(new, range)| {
                format!("{new} lies in the cluster's range {range}. Give the host another address")
            }),
        ];
        let strays = upkeep::stray_manifests(machine.facts).into_iter();
        let strays = strays.map(|finding| finding.on(&machine.host.host).problem(Exit::Refused));
        reasons.into_iter().flatten().map(|why| machine.refusal("Address", why)).chain(strays).collect()
    }
}

/// One for every node that was reached. Only those that are `named` begin a move.
pub fn all<'w, 'a>(world: &'w World<'a>, named: &Scope) -> Result<Vec<Move<'w, 'a>>, Vec<Problem>> {
    let (mut moves, mut problems) = (Vec::new(), Vec::new());
    let has_lost =
        |host: &HostFacts| host.lost_address().is_some() || host.record.former_addresses().any(|old| !host.holds(old));
    let any_is_cut_off = world.machines.iter().any(|machine| has_lost(machine.facts));
    for machine in &world.machines {
        let is_named = named.0.is_some() && named.covers(machine.index);
        match Move::of(world, machine, named, any_is_cut_off) {
            _ if !upkeep::is_settled(machine) => {
                let foreign = machine.foreign_refusal().filter(|_| named.covers(machine.index));
                let stranger =
                    is_named.then(|| machine.refusal("NotANode", "is no node of the cluster. `kbs up` joins it"));
                problems.extend(foreign.or(stranger));
            }
            Ok(one) => moves.push(one),
            Err(problem) => problems.push(problem),
        }
    }
    let is_listed = |name: &str| moves.iter().any(|one| one.machine.name == name);
    let others =
        world.nodes().filter(|node| node.ready && !is_listed(&node.name)).map(|node| (&node.name, &node.addresses));
    let holders: Vec<_> = moves.iter().map(|one| (&one.machine.name, &one.addresses)).chain(others).collect();
    for one in moves.iter().filter(|one| !one.pairs.is_empty()) {
        problems.extend(one.refusals(world));
        let mut clashes = holders.iter().filter(|(name, _)| **name != one.machine.name);
        let clash =
            clashes.find_map(|(name, theirs)| Some((name, one.pairs.values().find(|new| theirs.contains(new))?)));
        let why = clash.map(|(name, new)| format!("{name} has {new} too. Move both in one run"));
        problems.extend(why.map(|why| one.machine.refusal("Duplicate", why)));
    }
    // Without every master, no one knows that the others are a majority.
    let a_master_moves = moves.iter().any(|one| one.machine.is_master() && !one.pairs.is_empty());
    for (index, why, _) in &world.absent {
        let is_needed = a_master_moves && world.cluster.is_none() && world.inventory.hosts[*index].role == Role::Master;
        if is_needed || named.0.is_some() && named.covers(*index) {
            let message = format!("{why}\nWrite the address that it has now in the inventory, or take it out");
            problems.push(Problem { message, ..(*why).clone() });
        }
    }
    if problems.is_empty() { Ok(moves) } else { Err(problems) }
}

/// Where a client of the API goes afterwards.
#[derive(Clone, Debug)]
pub struct Servers {
    moved: BTreeMap<IpAddr, IpAddr>,
    masters: BTreeSet<IpAddr>,
    /// `api.vip` or `api.external`.
    declared: Option<Endpoint>,
    /// The master of a cluster that has no endpoint, for a node that was away when it moved.
    only: Option<Endpoint>,
}

impl Servers {
    pub fn new(world: &World, moves: &[Move]) -> Self {
        let masters = || moves.iter().filter(|one| one.machine.is_master());
        let is_unseen =
            |node: &&Node| node.role() == Role::Master && masters().all(|one| one.machine.name != node.name);
        let unseen = world.nodes().filter(is_unseen).flat_map(|node| &node.addresses);
        let asked = Spec::new(world.inventory, world.facts, None, world.spec.version);
        Self {
            moved: masters().flat_map(|one| one.pairs.clone()).collect(),
            masters: masters().flat_map(|one| &one.addresses).chain(unseen).copied().collect(),
            declared: asked.endpoint.clone().filter(|_| !asked.uses_balancer()),
            only: masters().find_map(Move::api).filter(|_| world.spec.endpoint.is_none()),
        }
    }

    pub fn declared(&self) -> Option<&Endpoint> {
        self.declared.as_ref()
    }

    /// `None` for one that stays.
    pub fn after(&self, old: &Endpoint) -> Option<Endpoint> {
        let new = match old.host.parse::<IpAddr>() {
            Ok(at) if self.moved.contains_key(&at) => Endpoint { host: self.moved[&at].to_string(), ..*old },
            Ok(at) if at.is_loopback() || self.masters.contains(&at) => return None,
            Ok(_) => self.declared.clone().or(self.only.clone())?,
            Err(_) => self.declared.clone().filter(|_| old.host != "localhost")?,
        };
        (new != *old).then_some(new)
    }
}

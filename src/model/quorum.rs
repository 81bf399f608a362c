//! The guards that no flag overrides.

use super::{Machine, World};
use crate::facts::Condition;
use crate::inventory::Role;
use crate::kube::etcd::Member;
use crate::remote::{Held, seat};
use itertools::Itertools;
use std::net::IpAddr;

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// etcd's members by the masters' own word, or with none, one for each listed master. Only a member that kbs saw
/// to be healthy counts as such. Empty where nothing works, so that there is no quorum to lose.
pub(super) fn without_the_api(world: &World) -> Vec<Member> {
    let masters = || world.members().filter(|machine| machine.facts.has_etcd_pod());
    let may_have_a_quorum = match world.facts.condition() {
        Condition::Absent => false,
        Condition::Down => masters().any(|master| master.facts.etcd_healthy),
        Condition::Unasked | Condition::Unreadable | Condition::Running => true,
    };
    let longest = masters().map(|master| &master.facts.etcd_members).max_by_key(|members| members.len());
    let Some(mut members) = longest.filter(|_| may_have_a_quorum).cloned() else { return Vec::new() };
    let size = members.len();
    if members.is_empty() {
        let names = masters().map(|master| &master.name).chain(world.absent_masters().map(|(host, _)| &host.host));
        members = names.map(|name| Member { name: name.clone(), ..Member::default() }).collect();
    }
    for member in &mut members {
        // One that knows fewer members has lost its data, and is healthy on its own.
        let is_sound = |master: &Machine| master.facts.etcd_healthy && master.facts.etcd_members.len() == size;
        member.healthy = masters().any(|master| runs(master, member) && is_sound(master));
    }
    members
}

pub fn runs(master: &Machine, member: &Member) -> bool {
    member.address().map_or(member.name == master.name, |address| master.facts.holds(address))
}

/// Why no healthy member may be restarted now. A small cluster that is whole has no safer moment, so it may.
pub fn restart_obstacle(members: &[Member]) -> Option<String> {
    let (up, down): (Vec<_>, Vec<_>) =
        members.iter().filter(|member| !member.learner).partition(|member| member.healthy);
    let names = down.iter().map(|member| member.label()).join(", ");
    (!down.is_empty() && up.len() <= majority(up.len() + down.len())).then(|| {
        format!("restarting an etcd member would cost the quorum while {names} is down. Fix or drain it first")
    })
}

/// Why no member may be added to `members`.
pub fn addition_obstacle<'m>(members: impl IntoIterator<Item = &'m Member>) -> Option<String> {
    let name = members.into_iter().find(|member| !member.healthy)?.label();
    Some(format!(
        "etcd takes no new member while {name} is down. Bring it back, or remove it with `kbs drain {name} --force`"
    ))
}

/// Why `leaving` may not be removed from `members`.
pub fn removal_obstacle(members: &[Member], leaving: &Member) -> Option<String> {
    let voters: Vec<_> = members.iter().filter(|member| !member.learner).collect();
    let healthy = voters.iter().filter(|member| member.healthy).count();
    let staying: Vec<_> = voters.iter().filter(|member| member.id != leaving.id).collect();
    let staying_healthy = staying.iter().filter(|member| member.healthy).count();
    let down = staying.iter().filter(|member| !member.healthy).map(|member| member.label()).join(", ");
    if staying.is_empty() {
        Some("it is the last master. Add another first, or end the cluster with `kbs down`".into())
    } else if healthy < majority(voters.len()) {
        Some(format!(
            "etcd has no quorum: {healthy} of {} members are healthy. Bring them back, or see `kbs restore --from`",
            voters.len()
        ))
    } else if staying_healthy < majority(staying.len()) {
        Some(format!(
            "etcd would lose its quorum, with {staying_healthy} of {} members healthy. First fix or remove {down}",
            staying.len()
        ))
    } else {
        None
    }
}

/// The masters that a change must hold the lock on most of, so that two runs cannot both have it.
pub struct Electorate(Vec<Voter>);

struct Voter {
    name: String,
    /// Empty for one that was not reached. A machine that is listed twice has two, of which one can be held.
    seats: Vec<String>,
}

impl Electorate {
    /// The cluster's own list, since two inventories may name different masters. Empty while it is down.
    pub fn of(world: &World) -> Self {
        let voter = |name: &str, address: Option<IpAddr>| {
            let masters =
                || world.machines.iter().filter(|machine| machine.is_master() || machine.facts.is_control_plane());
            let holders = || masters().filter(|machine| address.is_some_and(|address| machine.facts.holds(address)));
            let namesake = masters().find(|machine| machine.name == name).filter(|_| holders().next().is_none());
            Voter { name: name.into(), seats: holders().chain(namesake).map(|machine| seat(machine.host)).collect() }
        };
        if world.spec.stacked() {
            let members = world.etcd().into_iter().filter(|member| !member.learner);
            return Self(members.map(|member| voter(member.label(), member.address())).collect());
        }
        // With an external etcd, one master of any number keeps the cluster going.
        let live = world.nodes().filter(|node| node.role() == Role::Master && node.ready);
        Self(live.map(|node| voter(&node.name, node.addresses.first().copied())).collect())
    }

    /// For the commands that exist to bring a majority back, or to end the cluster.
    pub fn anyone() -> Self {
        Self(Vec::new())
    }

    /// Why `held` is not enough.
    pub fn lock_obstacle(&self, held: &Held) -> Option<String> {
        let unlocked = |voter: &&Voter| !voter.seats.iter().any(|seat| held.contains(seat));
        let missing: Vec<_> = self.0.iter().filter(unlocked).map(|voter| &voter.name).collect();
        let (locked, all) = (self.0.len() - missing.len(), self.0.len());
        (all > 0 && locked < majority(all)).then(|| {
            format!(
                "a change needs the lock on a majority of the masters, and kbs has it on {locked} of {all}. \
                 List {} under `masters`, and check that kbs can log in there",
                missing.iter().join(", ")
            )
        })
    }
}

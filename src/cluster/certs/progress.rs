//! How far each host is in a change of the cluster's authorities. It is in the hosts' records, since the API may be down.

use crate::facts::{CA_CERTIFICATE, Certificate, ClusterFacts, Key};
use crate::model::notes::FORMER_CAS;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use itertools::Itertools;
use strum::{Display, EnumString};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// New keys.
    Rotate,
    /// The same keys, for longer.
    Extend,
}

/// What a host has behind it. Workers skip those that are only a master's, and an extension skips more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// It has the next authorities, and uses none.
    Prepared,
    Trusting,
    /// Its control plane has new certificates, but for the one that the API's clients see.
    Issued,
    /// So has its kubelet.
    Reissued,
    /// The cluster's pods have been replaced.
    Replaced,
    Serving,
    /// Its control plane knows only the next authorities.
    Dropped,
    /// So does its kubelet.
    Settled,
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: Kind,
    /// When it began, which tells its marks from those of an earlier one.
    pub began: i64,
    /// The fingerprint of the cluster's CA from before.
    pub former: String,
}

fn noted(machine: &Machine) -> Option<(Change, Phase)> {
    let (kind, began, former, phase) = machine.facts.record.get(Key::Authorities)?.split(' ').collect_tuple()?;
    Some((Change { kind: kind.parse().ok()?, began: began.parse().ok()?, former: former.into() }, phase.parse().ok()?))
}

/// The hosts that hold the cluster's authorities or trust them, whether or not they work just now.
pub fn nodes<'w, 'a>(world: &'w World<'a>) -> impl Iterator<Item = &'w Machine<'a>> {
    let has_joined = |machine: &&Machine| machine.facts.kubelet_server.is_some();
    world.machines.iter().filter(|machine| machine.foreign_refusal().is_none()).filter(has_joined)
}

pub fn masters<'w, 'a>(world: &'w World<'a>) -> impl Iterator<Item = &'w Machine<'a>> {
    nodes(world).filter(|machine| machine.facts.is_control_plane())
}

impl Change {
    pub fn beginning(kind: Kind, master: &Machine) -> Self {
        let former = master.facts.text(CA_CERTIFICATE).and_then(Certificate::parse).unwrap_or_default().fingerprint;
        let earlier = noted(master).map_or(0, |(change, _)| change.began);
        Self { kind, began: master.facts.time.max(earlier + 1), former }
    }

    pub fn under_way(world: &World) -> Option<Self> {
        let members = masters(world).filter(|master| master.is_member()).collect_vec();
        // A master that the cluster has gone on without joins again, and has no say.
        let (change, _) = members.iter().filter_map(|master| noted(master)).max_by_key(|(change, _)| change.began)?;
        members.iter().any(|master| change.phase(master).is_some_and(|phase| phase < Phase::Done)).then_some(change)
    }

    pub fn phase(&self, machine: &Machine) -> Option<Phase> {
        noted(machine).filter(|(change, _)| change == self).map(|(_, phase)| phase)
    }

    pub fn lacks(&self, machine: &Machine, phase: Phase) -> bool {
        self.phase(machine) < Some(phase)
    }

    /// For the end of the script that gets a host to `phase`.
    pub fn reaching(&self, world: &World, phase: Phase) -> Script {
        script!("cluster/authorities/progress")
            .var("progress", format!("{} {} {} {phase}", self.kind, self.began, self.former))
            .var("cluster_id", world.cluster.map_or("", |cluster| &cluster.id))
            .flag("is_over", phase == Phase::Done)
    }

    /// The note by which a node that was away is still known for the cluster's own.
    pub fn with_former_cas(&self, cluster: &ClusterFacts) -> String {
        cluster.noted(FORMER_CAS).unwrap_or("").split_whitespace().chain([&*self.former]).unique().join(" ")
    }

    /// The value of a note that this change wrote.
    pub fn own_note<'w>(&self, world: &'w World, key: &str) -> Option<&'w str> {
        world.cluster?.noted(key)?.strip_prefix(&self.note(""))
    }

    pub fn note(&self, value: &str) -> String {
        format!("{} {value}", self.began)
    }
}

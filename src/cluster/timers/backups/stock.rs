//! The copies of a cluster that lie on its hosts. The ordinary probe lists them, so that no command has to ask again.

use super::{FOLDER, KEYS, Name};
use crate::facts::HostFacts;
use crate::inventory::Role;
use crate::model::{Machine, World};
use crate::remote::{Script, script};

pub fn probe() -> Script {
    script!("cluster/backups/probe").var("own_folder", FOLDER).list("needed_keys", KEYS)
}

fn probed<'h>(host: &'h HostFacts, key: &'static str) -> impl Iterator<Item = &'h str> {
    let lines = host.extra.get("backups").into_iter().flat_map(|text| text.lines());
    lines.filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
}

/// In kbs's own folder, of every cluster.
pub fn backups(host: &HostFacts) -> impl Iterator<Item = Name> {
    probed(host, "backup").filter_map(Name::parse)
}

/// Whether a backup that was cut off has left its start there.
pub fn has_a_partial_one(host: &HostFacts) -> bool {
    probed(host, "partial").next().is_some()
}

/// The folders with etcd's data that was set aside, oldest first.
pub fn set_aside(host: &HostFacts) -> impl Iterator<Item = &str> {
    probed(host, "aside")
}

pub(super) fn lacking_key(host: &HostFacts) -> Option<&str> {
    probed(host, "lacks").next()
}

/// That of the cluster to which `machine` belongs, or last belonged.
pub fn cluster_id<'a>(world: &World<'a>, machine: &Machine<'a>) -> Option<&'a str> {
    let running = world.cluster.map(|cluster| cluster.id.as_str());
    machine.facts.record.cluster_id().or(running).or_else(|| world.facts.identity.as_ref()?.id.as_deref())
}

/// The time of the running cluster's newest periodic backup in kbs's own folder, and the master that has it.
pub fn newest<'w, 'a>(world: &'w World<'a>) -> Option<(i64, &'w Machine<'a>)> {
    let id = &world.cluster?.id;
    let masters = world.machines.iter().filter(|machine| machine.is_master());
    let all = masters.flat_map(|master| backups(master.facts).map(move |name| (name, master)));
    let own = all.filter(|(name, _)| name.is_periodic_of(id));
    own.filter_map(|(name, master)| Some((name.seconds()?, master))).max_by_key(|(time, _)| *time)
}

/// A master that is away or unlisted may have the last backup.
pub fn sees_every_master(world: &World) -> bool {
    let away = world.absent.iter().map(|(index, ..)| world.inventory.hosts[*index].role);
    away.chain(world.unlisted().iter().map(|node| node.role())).all(|role| role != Role::Master)
}

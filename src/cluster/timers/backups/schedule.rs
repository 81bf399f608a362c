//! Which backups a cluster is to have: the inventory's keys, over what runs, over the default.

use super::{EXTERNAL_ETCD, WITHOUT_KEY, stock};
use crate::facts::ClusterFacts;
use crate::inventory::{Backup, Place};
use crate::model::World;
use serde::{Deserialize, Serialize};

/// On the masters. It takes the backups for which the inventory names no place.
pub const FOLDER: &str = "/var/backups/kbs";
const EVERY: u64 = 6 * 3600;
const KEEP_IN_A_FOLDER: u32 = 4;
/// Notes in kbs's ConfigMap. A timer whose schedule is not the noted one does nothing, and an empty one declines the default.
pub const SCHEDULE: &str = "backup";
pub const LAST: &str = "backup-last";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub to: String,
    /// In seconds. With 0 there is no timer.
    pub every: u64,
    /// With 0 all are kept.
    pub keep: u32,
    pub recipients: Vec<String>,
    /// Whether kbs chose `to`, so that what it holds is erased with its host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_folder: bool,
    /// A `keep` or a schedule that nobody asked for spares the backups up to this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spared_until: Option<i64>,
}

impl Schedule {
    pub fn noted(cluster: Option<&ClusterFacts>) -> Self {
        cluster.and_then(|cluster| serde_json::from_str(cluster.noted(SCHEDULE)?).ok()).unwrap_or_default()
    }

    pub fn wanted(world: &World) -> Self {
        let (declared, old) = (&world.inventory.backup, Self::noted(world.cluster));
        let runs = old.every > 0;
        let begins = is_asked_for(declared) || is_by_default(world) && obstacle(world).is_none();
        let every = declared.every.or(runs.then_some(old.every)).unwrap_or(if begins { EVERY } else { 0 });
        let is_unplaced = old.own_folder || !runs;
        let (to, keep) = match is_unplaced && has_unscheduled_bucket(declared) {
            true => (None, None),
            false => (declared.to.as_ref(), declared.keep),
        };
        let own_folder = to.is_none() && is_unplaced;
        let to = to.map(ToString::to_string).or(runs.then(|| old.to.clone())).unwrap_or(FOLDER.into());
        // Neither the bound of kbs's own folder nor the lack of one follows the backups to another place.
        let goes_on = runs && (to == old.to || !old.own_folder && old.keep > 0);
        let last = world.cluster.and_then(last);
        let (keep, spared_until) = match keep {
            Some(keep) if every == 0 || is_asked_for(declared) => (keep, None),
            Some(keep) if runs => (keep, old.spared_until.filter(|_| keep == old.keep)),
            Some(keep) => (keep, last),
            None if goes_on => (old.keep, old.spared_until),
            None if every > 0 && to.starts_with('/') => (KEEP_IN_A_FOLDER, last),
            None => (0, None),
        };
        let recipients = declared.recipients.clone().unwrap_or(old.recipients);
        Self { to, every, keep, recipients, own_folder, spared_until }
    }

    /// Where there is a schedule to a folder on the masters.
    pub fn folder(&self) -> Option<&str> {
        (self.every > 0 && self.to.starts_with('/')).then_some(&self.to)
    }

    /// Where the timers store. A bucket's login is in the inventory alone, so a bucket must be named there.
    pub(super) fn place(&self, declared: &Backup) -> Option<Place> {
        let named = || declared.to.clone().filter(|to| self.every > 0 && to.to_string() == self.to);
        self.folder().map(|folder| Place::Folder(folder.into())).or_else(named)
    }

    /// Nothing outlives the end of a schedule.
    pub(super) fn note(&self) -> String {
        if self.every > 0 { serde_json::json!(self).to_string() } else { String::new() }
    }

    pub(super) fn retention(&self) -> String {
        match (self.keep, self.spared_until) {
            (0, _) => String::new(),
            (keep, None) => format!("; delete all but this cluster's newest {keep}"),
            (keep, Some(_)) => format!("; keep those that are there, and the newest {keep} of later ones"),
        }
    }

    pub(super) fn tick(&self) -> u64 {
        (self.every / 4).clamp(3, 300)
    }
}

/// `to` and `recipients` also serve `kbs backup`, and so does `keep` beside `to`, so those ask for no schedule.
pub(super) fn is_asked_for(declared: &Backup) -> bool {
    declared.every.map_or(declared.keep.is_some() && declared.to.is_none(), |every| every > 0)
}

/// Only `every` gives the masters a bucket's login. Until then the bucket, and its `keep`, serve `kbs backup`.
pub fn has_unscheduled_bucket(declared: &Backup) -> bool {
    matches!(declared.to, Some(Place::Bucket { .. })) && declared.every.is_none()
}

/// Whether kbs built the cluster, and it has neither had a schedule nor declined one.
pub(super) fn is_by_default(world: &World) -> bool {
    world.cluster.is_none_or(|cluster| {
        let is_own = world.members().filter(|machine| machine.is_master()).all(|master| master.is_own());
        is_own && cluster.noted("cni").is_some() && !cluster.settings.contains_key(SCHEDULE)
    })
}

/// Why no master can take a backup.
pub(super) fn obstacle(world: &World) -> Option<String> {
    if !world.spec.stacked() {
        return Some(EXTERNAL_ETCD.into());
    }
    let masters = world.members().filter(|machine| machine.is_master());
    let lacking: Vec<_> = masters.map(|master| stock::lacking_key(master.facts)).collect::<Option<_>>()?;
    lacking.first().map(|key| format!("{key} {WITHOUT_KEY}"))
}

/// When the last one was taken, in seconds since 1970. It may be gone since.
pub fn last(cluster: &ClusterFacts) -> Option<i64> {
    cluster.noted(LAST)?.parse().ok()
}

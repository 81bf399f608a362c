//! Looks at the backups themselves, since the cluster's note of the last one outlives its file.

use super::{cause, within};
use crate::backup::shelf::{Shelf, short_id};
use crate::cluster::timers::backups;
use crate::facts::Fleet;
use crate::inventory::Role;
use crate::model::{Finding, World};

#[derive(Default)]
pub struct Newest {
    /// In seconds since 1970.
    pub time: Option<i64>,
    /// Why `time` is only the cluster's word.
    pub unseen: Option<Finding>,
}

pub async fn newest(fleet: &Fleet, world: &World<'_>) -> Newest {
    let Some((cluster, to)) = world.cluster.zip(backups::destination(world)) else { return Newest::default() };
    let noted = Newest { time: backups::last(cluster), unseen: None };
    // A master that is away has a finding of its own, and may have the last backup.
    let is_master = |index: usize| world.inventory.hosts[index].role == Role::Master;
    if to.starts_with('/') && world.absent.iter().any(|(index, ..)| is_master(*index)) {
        return noted;
    }
    let listed = async { Shelf::at(fleet, &to.parse().map_err(anyhow::Error::msg)?)?.list().await };
    match within(10, listed).await {
        Ok(all) => {
            let last = all.iter().rfind(|stored| stored.name.id == short_id(&cluster.id));
            Newest { time: last.and_then(|stored| stored.name.seconds()), unseen: None }
        }
        Err(error) => {
            let message = format!("kbs could not look at the backups in {to}: {}", cause(&error));
            Newest { unseen: Some(Finding::warning("Backup", message, "`kbs backup --list` tries again")), ..noted }
        }
    }
}

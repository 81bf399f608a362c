//! Looks at the backups themselves, since the cluster's note of the last one outlives its file.

use super::{cause, within};
use crate::backup::shelf::Shelf;
use crate::cluster::timers::backups::{self, FOLDER, short_id, stock};
use crate::facts::Fleet;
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
    if to.starts_with('/') && !stock::sees_every_master(world) {
        return noted;
    }
    if to == FOLDER {
        return Newest { time: stock::newest(world).map(|(time, _)| time), unseen: None };
    }
    let listed = async { Shelf::at(fleet, &to.parse().map_err(anyhow::Error::msg)?)?.list().await };
    match within(10, listed).await {
        Ok(all) => {
            let last =
                all.iter().rfind(|stored| stored.name.id == short_id(&cluster.id) && stored.name.before.is_none());
            Newest { time: last.and_then(|stored| stored.name.seconds()), unseen: None }
        }
        Err(error) => {
            let message = format!("kbs could not look at the backups in {to}: {}", cause(&error));
            Newest { unseen: Some(Finding::warning("Backup", message, "`kbs backup --list` tries again")), ..noted }
        }
    }
}

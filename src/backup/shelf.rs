//! A place that holds many backups.

use super::s3::Bucket;
use super::sealing::{NO_ROOM, temporary_file};
use crate::artifacts::Home;
use crate::base::{Exit, Problem};
use crate::cluster::timers::backups::{self, Before, Name};
use crate::facts::Fleet;
use crate::inventory::{Place, Role};
use crate::remote::script;
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use derive_more::Display;
use itertools::Itertools;
use std::io::Write;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub name: Name,
    pub size: u64,
    /// The inventory's index of the master whose folder has it.
    pub master: Option<usize>,
    /// As `kbs restore` takes it.
    pub path: String,
}

/// Those of `made`'s cluster that are not among the `keep` newest. With 0, all are kept.
pub fn surplus<'s>(all: &'s [Stored], made: &Name, keep: u32) -> Vec<&'s Name> {
    let newest_first = all.iter().rev().map(|stored| &stored.name).filter(|name| name.is_counted_with(made));
    newest_first.skip(keep as usize).filter(|name| keep > 0 && *name != made).collect()
}

/// The newest of the cluster called `cluster`. That one of several runs now says nothing: it may be the empty new one.
/// The state that a restore replaced never counts, or a second restore would undo the first.
pub fn newest<'s>(shelf: &Shelf, all: &'s [Stored], cluster: &str) -> Result<&'s Stored> {
    let own = all.iter().filter(|stored| stored.name.cluster == cluster && stored.name.before != Some(Before::Restore));
    let newest: Vec<_> = own.rev().unique_by(|stored| &stored.name.id).sorted().collect();
    match (&newest[..], all.last()) {
        ([only], _) => Ok(only),
        ([], Some(other)) if other.name.cluster == cluster => {
            bail!("{shelf} holds only what a restore replaced. To go back to that, name {}", other.path)
        }
        ([], Some(other)) => bail!("{shelf} has no backup of a cluster named {cluster}. Its newest is {}", other.path),
        ([], None) => bail!("{shelf} holds no backup"),
        (several, _) => {
            let choices = several.iter().map(|one| format!("{}, of {}", one.path, one.name.time)).join("\n  ");
            bail!("several clusters named {cluster} have backups there. Name the newest of one:\n  {choices}")
        }
    }
}

#[derive(Display)]
pub enum Shelf<'f> {
    /// A folder on this machine.
    #[display("{}", _0.display())]
    Local(PathBuf),
    /// `prefix` starts its objects' keys.
    #[display("{url}")]
    Bucket { bucket: Box<Bucket>, prefix: String, url: String },
    /// A folder on each master.
    #[display("{_1} on the masters")]
    Masters(&'f Fleet, String),
}

impl<'f> Shelf<'f> {
    pub fn at(fleet: &'f Fleet, place: &Place) -> Result<Self> {
        Ok(match place {
            Place::Folder(folder) => Self::Masters(fleet, folder.clone()),
            Place::Bucket { bucket, path } => {
                let bucket = Bucket::new(&fleet.inventory, bucket, fleet.timeouts.wait)?.into();
                Self::Bucket { bucket, prefix: backups::key_prefix(path), url: place.to_string() }
            }
        })
    }

    pub fn stored(&self, name: Name, size: u64, master: Option<usize>) -> Stored {
        let path = match self {
            Self::Local(folder) => folder.join(name.to_string()).display().to_string(),
            Self::Bucket { url, .. } => format!("{url}/{name}"),
            Self::Masters(fleet, folder) => {
                format!("{}:{folder}/{name}", master.map_or("", |at| fleet.remotes[at].name()))
            }
        };
        Stored { name, size, master, path }
    }

    /// Of every cluster, oldest first.
    pub async fn list(&self) -> Result<Vec<Stored>> {
        let stored = |name: &str, size, master| Some(self.stored(Name::parse(name)?, size, master));
        let mut all: Vec<_> = match self {
            Self::Local(folder) => {
                let files = folder.read_dir().with_context(|| format!("cannot read the folder {self}"))?.flatten();
                files.filter_map(|file| stored(file.file_name().to_str()?, file.metadata().ok()?.len(), None)).collect()
            }
            Self::Bucket { bucket, prefix, .. } => {
                bucket.list(prefix).await?.iter().filter_map(|(name, size)| stored(name, *size, None)).collect()
            }
            Self::Masters(fleet, folder) => {
                let listings = listings(fleet, folder).await?;
                let files = listings.iter().flat_map(|(master, text)| text.lines().map(|line| (*master, line)));
                let files = files.filter_map(|(master, line)| Some((master, line.split_once(' ')?)));
                files.filter_map(|(master, (size, name))| stored(name, size.parse().ok()?, Some(master))).collect()
            }
        };
        all.sort();
        // The masters may share their folder.
        all.dedup_by(|a, b| a.name == b.name);
        Ok(all)
    }

    pub async fn fetch(&self, stored: &Stored) -> Result<Home> {
        match (self, stored.master) {
            (Self::Bucket { bucket, prefix, .. }, _) => download(bucket, &format!("{prefix}{}", stored.name)).await,
            (Self::Masters(fleet, folder), Some(master)) => {
                let script = script!("backup/send").var("path", format!("{folder}/{}", stored.name));
                let (mut process, mut copy) = (fleet.remotes[master].start(&script).await?, temporary_file()?);
                while let Some(line) = process.next_line().await {
                    copy.write_all(&BASE64_STANDARD.decode(line).context("the backup arrived damaged")?)
                        .context(NO_ROOM)?;
                }
                process.output().await.map(|_| Home::Nameless(copy.into()))
            }
            _ => Ok(Home::Path(stored.path.clone().into())),
        }
    }
}

pub async fn download(bucket: &Bucket, key: &str) -> Result<Home> {
    let mut copy = temporary_file()?;
    bucket.download(key, |bytes| copy.write_all(bytes).context(NO_ROOM)).await?;
    Ok(Home::Nameless(copy.into()))
}

/// Where the masters' timers store, which they know without the API. It is empty for a bucket.
pub async fn scheduled_folder(fleet: &Fleet) -> Option<String> {
    let script = script!("backup/place");
    let answers = fleet.each(masters(fleet), async |index| fleet.remotes[index].read(&script).await).await;
    // A master that does not answer is named when the folder is listed.
    answers.iter().flatten().find_map(|answer| Some(answer.strip_prefix("at")?.trim().into()))
}

fn masters(fleet: &Fleet) -> impl Iterator<Item = usize> {
    (0..fleet.remotes.len()).filter(|index| fleet.inventory.hosts[*index].role == Role::Master)
}

/// What list.sh prints on each master. One that does not answer is named in a warning.
async fn listings(fleet: &Fleet, folder: &str) -> Result<Vec<(usize, String)>> {
    let script = script!("backup/list").var("folder", folder);
    let ask = async |index: usize| {
        let warn = |error: &anyhow::Error| {
            let message = format!("its backups are left out, and may be newer: {error:#}");
            fleet.events.warn("BackupsUnread", Some(fleet.remotes[index].name()), &message);
        };
        Some((index, fleet.remotes[index].read(&script).await.inspect_err(warn).ok()?))
    };
    let listings: Vec<_> = fleet.each(masters(fleet), ask).await.into_iter().flatten().collect();
    ensure!(!listings.is_empty(), Problem::new(Exit::Unreachable, "connect", "no master could be reached"));
    Ok(listings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(day: i64, cluster: &str, id: &str) -> Stored {
        Shelf::Local("/b".into()).stored(Name::new(day * 86_400, cluster, id, day % 2 == 0), 1, None)
    }

    fn newest_of<'s>(all: &'s [Stored], cluster: &str) -> Result<&'s Stored, String> {
        newest(&Shelf::Local("/b".into()), all, cluster).map_err(|error| error.to_string())
    }

    #[test]
    fn the_newest_is_never_what_a_restore_replaced() {
        let taken = |day, before| {
            let stored = stored(day, "prod", "a");
            Stored { name: Name { before, ..stored.name }, ..stored }
        };
        let all = [taken(1, None), taken(2, Some(Before::Upgrade)), taken(3, Some(Before::Restore))];
        assert_eq!(newest_of(&all, "prod"), Ok(&all[1]));
        assert!(newest_of(&all[2..], "prod").unwrap_err().contains("only what a restore replaced"));
        assert!(surplus(&all, &all[0].name, 1).is_empty());
    }

    #[test]
    fn only_the_clusters_own_oldest_are_surplus() {
        let all = [
            stored(1, "prod", "b"),
            stored(2, "test", "a"),
            stored(3, "prod", "a"),
            stored(4, "prod", "a"),
            stored(5, "prod", "a"),
        ];
        assert_eq!(surplus(&all, &all[4].name, 2), [&all[2].name]);
        assert!(surplus(&all, &all[4].name, 0).is_empty());
        // A clock that ran ahead once does not cost the backup that was just made.
        assert_eq!(surplus(&all, &all[3].name, 1), [&all[2].name]);
    }

    #[test]
    fn the_newest_is_not_guessed_among_clusters_of_one_name() {
        let all = [stored(1, "prod", "a"), stored(2, "prod", "a"), stored(3, "prod", "b")];
        assert_eq!(newest_of(&all[..2], "prod"), Ok(&all[1]));
        let error = newest_of(&all, "prod").unwrap_err();
        assert!(error.contains("several clusters") && error.contains("-prod-a.backup.age, of 1970-01-03"), "{error}");
        assert!(newest_of(&all, "test").unwrap_err().contains("no backup of a cluster named test"));
    }
}

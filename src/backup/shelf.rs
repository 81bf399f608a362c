//! A place that holds many backups.

use super::s3::Bucket;
use super::sealing::{NO_ROOM, temporary_file};
use crate::artifacts::Home;
use crate::base::{Event, joined};
use crate::cluster::timers::backups::{Before, Name};
use crate::facts::Fleet;
use crate::inventory::{Place, Role};
use crate::remote::script;
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub name: Name,
    pub size: u64,
    /// The inventory's index of the master whose folder has it.
    pub master: Option<usize>,
}

/// Those of `made`'s cluster that are not among the `keep` newest. With 0, all are kept.
pub fn surplus<'s>(all: &'s [Stored], made: &Name, keep: u32) -> Vec<&'s Name> {
    let newest_first = all.iter().rev().map(|stored| &stored.name).filter(|name| name.is_counted_with(made));
    newest_first.skip(keep as usize).filter(|name| keep > 0 && *name != made).collect()
}

/// The newest of the cluster called `cluster`. That one of several runs now says nothing: it may be the empty new one.
/// The state that a restore replaced never counts, or a second restore would undo the first.
pub fn newest<'s>(
    shelf: &Shelf,
    all: &'s [Stored],
    cluster: &str,
    path_of: &dyn Fn(&Stored) -> String,
) -> Result<&'s Stored> {
    let own = all.iter().filter(|stored| stored.name.cluster == cluster && stored.name.before != Some(Before::Restore));
    let by_id: BTreeMap<_, _> = own.map(|stored| (&*stored.name.id, stored)).collect();
    let mut newest: Vec<_> = by_id.into_values().collect();
    newest.sort();
    match (&newest[..], all.last()) {
        ([only], _) => Ok(only),
        ([], Some(other)) if other.name.cluster == cluster => {
            bail!("{shelf} holds only what a restore replaced. To go back to that, name {}", path_of(other))
        }
        ([], Some(other)) => {
            bail!("{shelf} has no backup of a cluster named {cluster}. Its newest is {}", path_of(other))
        }
        ([], None) => bail!("{shelf} holds no backup"),
        (several, _) => {
            let choice = |one: &&Stored| format!("{}, of {}", path_of(one), one.name.time);
            let choices = joined(several.iter().map(choice), "\n  ");
            bail!("several clusters named {cluster} have backups there. Name the newest of one:\n  {choices}")
        }
    }
}

pub enum Shelf<'f> {
    /// A folder on this machine.
    Local(PathBuf),
    /// With the start of its objects' keys, and its URL.
    Bucket(Box<Bucket>, String, String),
    /// A folder on each master.
    Masters(&'f Fleet, String),
}

impl std::fmt::Display for Shelf<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(folder) => folder.display().fmt(f),
            Self::Bucket(_, _, url) => f.write_str(url),
            Self::Masters(_, folder) => write!(f, "{folder} on the masters"),
        }
    }
}

impl<'f> Shelf<'f> {
    pub fn at(fleet: &'f Fleet, place: &Place) -> Result<Self> {
        Ok(match place {
            Place::Folder(folder) => Self::Masters(fleet, folder.clone()),
            Place::Bucket { bucket, path } => {
                let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
                Self::Bucket(
                    Bucket::new(&fleet.inventory, bucket, fleet.timeouts.wait)?.into(),
                    prefix,
                    place.to_string(),
                )
            }
        })
    }

    pub fn path_of(&self, Stored { name, master, .. }: &Stored) -> String {
        match self {
            Self::Local(folder) => folder.join(name.to_string()).display().to_string(),
            Self::Bucket(_, _, url) => format!("{url}/{name}"),
            Self::Masters(fleet, folder) => {
                format!("{}:{folder}/{name}", master.map_or("", |at| fleet.remotes[at].name()))
            }
        }
    }

    /// Of every cluster, oldest first.
    pub async fn list(&self) -> Result<Vec<Stored>> {
        let stored = |(name, size): (String, u64), master| Some(Stored { name: Name::parse(&name)?, size, master });
        let mut all: Vec<_> = match self {
            Self::Local(folder) => {
                let entries = folder.read_dir().with_context(|| format!("cannot read the folder {self}"))?.flatten();
                let files = entries
                    .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len())));
                files.filter_map(|file| stored(file, None)).collect()
            }
            Self::Bucket(bucket, prefix, _) => {
                bucket.list(prefix).await?.into_iter().filter_map(|file| stored(file, None)).collect()
            }
            Self::Masters(fleet, folder) => {
                let files = on_masters(fleet, folder).await?;
                files.into_iter().filter_map(|(master, file)| stored(file, Some(master))).collect()
            }
        };
        all.sort();
        // The masters may share their folder.
        all.dedup_by(|a, b| a.name == b.name);
        Ok(all)
    }

    pub async fn fetch(&self, stored: &Stored) -> Result<Home> {
        match (self, stored.master) {
            (Self::Bucket(bucket, prefix, _), _) => download(bucket, &format!("{prefix}{}", stored.name)).await,
            (Self::Masters(fleet, folder), Some(master)) => {
                let script = script!("backup/send").var("path", format!("{folder}/{}", stored.name));
                let (mut process, mut copy) = (fleet.remotes[master].start(&script).await?, temporary_file()?);
                while let Some(line) = process.next_line().await {
                    copy.write_all(&BASE64_STANDARD.decode(line).context("the backup arrived damaged")?)
                        .context(NO_ROOM)?;
                }
                process.output().await.map(|_| Home::Nameless(copy.into()))
            }
            _ => Ok(Home::Path(self.path_of(stored).into())),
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

/// Each file's name and size, with its master. One that does not answer is named in a warning.
async fn on_masters(fleet: &Fleet, folder: &str) -> Result<Vec<(usize, (String, u64))>> {
    let script = script!("backup/list").var("folder", folder);
    let answers = fleet.each(masters(fleet), async |index| (index, fleet.remotes[index].read(&script).await)).await;
    let (mut files, mut has_answer) = (Vec::new(), false);
    for (index, answer) in answers {
        match answer {
            Ok(output) => {
                has_answer = true;
                let file =
                    |line: &str| line.split_once(' ').and_then(|(size, name)| Some((name.into(), size.parse().ok()?)));
                files.extend(output.lines().filter_map(file).map(|file| (index, file)));
            }
            Err(error) => {
                let message = format!("its backups are left out, and may be newer: {error:#}");
                fleet.events.emit(Event::Warning { host: Some(fleet.remotes[index].name().into()), message });
            }
        }
    }
    ensure!(
        has_answer,
        crate::base::Problem::new(crate::base::Exit::Unreachable, "connect", "no master could be reached")
    );
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(day: i64, cluster: &str, id: &str) -> Stored {
        Stored { name: Name::new(day * 86_400, cluster, id, day % 2 == 0), size: 1, master: None }
    }

    #[test]
    fn the_newest_is_never_what_a_restore_replaced() {
        let taken = |day, before| {
            let stored = stored(day, "prod", "a");
            Stored { name: Name { before, ..stored.name }, ..stored }
        };
        let all = [taken(1, None), taken(2, Some(Before::Upgrade)), taken(3, Some(Before::Restore))];
        let shelf = Shelf::Local("/b".into());
        assert_eq!(newest(&shelf, &all, "prod", &|one| shelf.path_of(one)).unwrap(), &all[1]);
        assert!(
            newest(&shelf, &all[2..], "prod", &|one| shelf.path_of(one))
                .unwrap_err()
                .to_string()
                .contains("only what a restore replaced")
        );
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
        let (shelf, all) =
            (Shelf::Local("/b".into()), [stored(1, "prod", "a"), stored(2, "prod", "a"), stored(3, "prod", "b")]);
        assert_eq!(newest(&shelf, &all[..2], "prod", &|one| shelf.path_of(one)).unwrap(), &all[1]);
        let several = newest(&shelf, &all, "prod", &|one| shelf.path_of(one)).unwrap_err().to_string();
        assert!(
            several.contains("several clusters") && several.contains("-prod-a.backup.age, of 1970-01-03"),
            "{several}"
        );
        assert!(
            newest(&shelf, &all, "test", &|one| shelf.path_of(one))
                .unwrap_err()
                .to_string()
                .contains("no backup of a cluster named test")
        );
    }
}

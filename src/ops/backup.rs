//! `kbs backup`.

use super::session::app::App;
use super::session::flags::{Format, InventoryArg};
use super::session::{Session, git};
use crate::artifacts::Home;
use crate::backup::sealing::is_sealed;
use crate::backup::shelf::{Name, Shelf, Stored, short_id, surplus};
use crate::backup::take::{Sink, take};
use crate::base::{Activity, Failure, InStep, Problem, table};
use crate::cluster::timers::backups::{self, Schedule};
use crate::facts::ClusterFacts;
use crate::inventory::{Place, Role};
use crate::model::World;
use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct BackupArgs {
    /// A file, a folder, - for standard output, or s3://BUCKET/PREFIX [default: backup.to]
    #[arg(value_name = "FILE")]
    pub path: Option<PathBuf>,
    /// List the backups that are there, and take none
    #[arg(long)]
    pub list: bool,
}

/// What FILE names.
pub enum Location {
    Stream,
    File(PathBuf),
    Folder(PathBuf),
    Remote(Place),
}

impl Location {
    pub fn of(path: &Path) -> Result<Self, Problem> {
        let text = path.to_string_lossy();
        Ok(match text.split_once("://") {
            Some(("s3", _)) => Self::Remote(text.parse().map_err(|why| usage(format!("`{text}` {why}")))?),
            Some(_) if path.parent().is_none_or(|folder| !folder.exists()) => {
                return Err(usage("the only kind of URL that kbs takes here is s3://BUCKET/PREFIX"));
            }
            _ if text == "-" => Self::Stream,
            _ if path.is_dir() || text.ends_with('/') => Self::Folder(path.into()),
            _ => Self::File(path.into()),
        })
    }

    pub fn declared(session: &Session) -> Result<Self, Problem> {
        let to = session.inventory().backup.to.clone();
        to.map(Self::Remote)
            .ok_or_else(|| usage("name a file, a folder or s3://BUCKET/PREFIX, or set `backup.to` in the inventory"))
    }

    /// `None` for a single backup.
    pub fn shelf<'s>(&self, session: &'s Session) -> Result<Option<Shelf<'s>>, Problem> {
        match self {
            Self::Folder(folder) => Ok(Some(Shelf::Local(folder.clone()))),
            Self::Remote(place) => {
                Shelf::at(&session.fleet, place).map(Some).map_err(|error| usage(format!("{error:#}")))
            }
            Self::Stream | Self::File(_) => Ok(None),
        }
    }
}

pub fn usage(message: impl Into<String>) -> Problem {
    Problem::usage("backup", message)
}

/// Without the identity, only its size tells a backup from an encrypted key or note.
fn may_be_sealed_backup(path: &Path) -> bool {
    const SMALLEST: u64 = 256 << 10;
    is_sealed(&Home::Path(path.into())) && path.metadata().is_ok_and(|file| file.len() >= SMALLEST)
}

pub async fn backup(app: &App, args: &BackupArgs) -> Result<(), Failure> {
    let mut inventory = app.load(&InventoryArg::default())?;
    inventory.hosts.retain(|host| host.role == Role::Master);
    let session = Session::for_backups(app, inventory)?;
    let location = args.path.as_deref().map_or_else(|| Location::declared(&session), Location::of)?;
    let shelf = location.shelf(&session)?;
    if args.list {
        return Ok(list(app, &shelf.ok_or_else(|| usage("--list takes a folder or s3://BUCKET/PREFIX"))?).await?);
    }
    match &location {
        Location::Stream if app.global.output == Format::Json => {
            Err(usage("-o json and the backup cannot share standard output"))
        }
        Location::Stream if std::io::stdout().is_terminal() => {
            Err(usage("standard output is a terminal. Send it to a file or a program"))
        }
        Location::Remote(Place::Bucket { .. })
            if session.inventory().backup.recipients.as_ref().is_none_or(Vec::is_empty) =>
        {
            Err(usage("S3 needs `backup.recipients` in the inventory, since a backup holds every Secret"))
        }
        _ => Ok(()),
    }?;

    let facts = session.look().await;
    session.admit(&facts)?;
    let world = session.world(&facts);
    let cluster = world.running().map_err(Failure)?;
    if cluster.etcd.is_empty() {
        return Err(Problem::refused("backup", backups::EXTERNAL_ETCD).into());
    }
    let schedule = Schedule::new(&session.inventory().backup, Some(cluster));
    let is_encrypted = !schedule.recipients.is_empty();
    // A mistyped path must not cost a file that is no backup.
    if let Location::File(path) = &location
        && path.exists()
        && !(is_encrypted && may_be_sealed_backup(path))
        && crate::backup::open(path).is_err()
    {
        app.consent(&[format!("overwrite {}, which is not a backup", path.display())]).await?;
    }
    let host = session.fleet.remotes[cluster.via].name();
    let activity =
        Activity::start(&app.events, Some(host), "backup", "save etcd's snapshot and the cluster's keys", Vec::new());
    let job = Job { session: &session, world: &world, cluster, schedule: &schedule, activity: &activity };
    let work = tokio::time::timeout(session.fleet.timeouts.step, job.save(&location, shelf.as_ref()));
    let saved = work.await.context("the snapshot did not arrive in time").flatten();
    let (path, size) = activity.end(saved).in_step("backup")?;
    app.field("path", path.as_str());
    app.field("size", size);
    if matches!(location, Location::File(_) | Location::Folder(_)) {
        git::warn_unless_ignored(app, Path::new(&path));
    }
    match location {
        Location::Stream => {}
        _ if is_encrypted => app.remark(format!("Saved {path}, encrypted to backup.recipients.")),
        _ => app.remark(format!("Saved {path}. It holds the cluster's keys and every Secret, unencrypted.")),
    }
    Ok(())
}

struct Job<'a> {
    session: &'a Session<'a>,
    world: &'a World<'a>,
    cluster: &'a ClusterFacts,
    schedule: &'a Schedule,
    activity: &'a Activity,
}

impl Job<'_> {
    /// Returns where the backup is, and its size.
    async fn save(&self, location: &Location, shelf: Option<&Shelf<'_>>) -> Result<(String, u64)> {
        let Self { session, world, cluster, schedule, activity } = self;
        let (kube, master) =
            (session.fleet.kube(cluster.via), world.machine(cluster.via).context("the master was not reached")?);
        let into = async |sink| take(&kube, cluster, &schedule.recipients, sink, activity.progress()).await;
        let name = Name::new(master.facts.time, world.inventory.name(), &cluster.id, !schedule.recipients.is_empty());
        let Some(shelf) = shelf else {
            return Ok(match location {
                Location::File(path) => (path.display().to_string(), into(Sink::file(path)?).await?),
                _ => ("-".into(), into(Sink::StandardOutput(tokio::io::stdout())).await?),
            });
        };
        let stored = match shelf {
            Shelf::Local(folder) => {
                std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {shelf}"))?;
                Stored { size: into(Sink::file(&folder.join(name.to_string()))?).await?, name, master: None }
            }
            Shelf::Bucket(bucket, prefix, url) => {
                let size = into(Sink::object(bucket, format!("{prefix}{name}"))).await?;
                if world.inventory.backup.to.as_ref().is_some_and(|to| to.to_string() == *url) {
                    kube.note_setting(backups::LAST, &master.facts.time.to_string()).await?;
                    let all = if schedule.keep > 0 { shelf.list().await? } else { Vec::new() };
                    for old in surplus(&all, &name, schedule.keep) {
                        let failed = || format!("{name} is saved, but the older {old} could not be deleted");
                        bucket.delete(&format!("{prefix}{old}")).await.with_context(failed)?;
                    }
                }
                Stored { name, size, master: None }
            }
            Shelf::Masters(_, folder) => {
                let script = backups::taking(world, master, schedule, &Place::Folder(folder.clone()), false);
                kube.master().change(&script, &|_| {}).await?;
                let is_it = |stored: &Stored| stored.name.id == short_id(&cluster.id) && stored.name.time >= name.time;
                shelf.list().await?.into_iter().find(is_it).context("the backup is not in its folder")?
            }
        };
        Ok((shelf.path_of(&stored), stored.size))
    }
}

async fn list(app: &App, shelf: &Shelf<'_>) -> Result<(), Problem> {
    let all = shelf.list().await.in_step("backup")?;
    let entry = |stored: &Stored| {
        let Name { time, cluster, is_sealed, .. } = &stored.name;
        json!({"path": shelf.path_of(stored), "name": stored.name.to_string(), "time": time, "cluster": cluster, "size": stored.size, "encrypted": is_sealed})
    };
    app.field("backups", all.iter().map(entry).collect::<Vec<_>>());
    let row = |stored: &Stored| {
        vec![stored.name.time.clone(), indicatif::HumanBytes(stored.size).to_string(), shelf.path_of(stored)]
    };
    match all.is_empty() {
        true => app.remark(format!("{shelf} holds no backup.")),
        false => app.print(table(&["TIME", "SIZE", "BACKUP"], &all.iter().map(row).collect::<Vec<_>>())),
    }
    Ok(())
}

//! `kbs backup`.

mod fetch;

pub use fetch::{dated, opened};

use super::session::app::App;
use super::session::flags::{Format, InventoryArg};
use super::session::{Session, git};
use crate::artifacts::Home;
use crate::backup::sealing::is_sealed;
use crate::backup::shelf::{Shelf, Stored, scheduled_folder, surplus};
use crate::backup::take::{Sink, take};
use crate::base::{Activity, Failure, InStep, Problem, table};
use crate::cluster::timers::backups::{self, Before, FOLDER, Name, Schedule, short_id};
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
    /// A file, a folder, - for standard output, or s3://BUCKET/PREFIX [default: where the scheduled ones go]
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

    /// Where the cluster's backups go when no place is given.
    pub async fn usual(session: &Session<'_>) -> Result<Self, Problem> {
        if let Some(to) = &session.inventory().backup.to {
            return Ok(Self::Remote(to.clone()));
        }
        match scheduled_folder(&session.fleet).await.unwrap_or(FOLDER.into()) {
            bucket if bucket.is_empty() => {
                Err(usage("the backups go to S3. Set `backup.to` and `backup.s3` in the inventory"))
            }
            folder => Ok(Self::Remote(Place::Folder(folder))),
        }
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
    let location = match &args.path {
        Some(path) => Location::of(path)?,
        None => Location::usual(&session).await?,
    };
    let shelf = location.shelf(&session)?;
    if args.list {
        let shelf = shelf.ok_or_else(|| usage("--list takes a folder or s3://BUCKET/PREFIX"))?;
        let is_elsewhere = args.path.is_none() && !matches!(&shelf, Shelf::Masters(_, folder) if folder == FOLDER);
        return Ok(list(app, &shelf, is_elsewhere.then(|| Shelf::Masters(&session.fleet, FOLDER.into()))).await?);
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
    let schedule = Schedule::wanted(&world);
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
                let declared = &world.inventory.backup;
                if declared.to.as_ref().is_some_and(|to| to.to_string() == *url) {
                    // The timers may store elsewhere, with a count and a bound of their own.
                    if Schedule::noted(world.cluster).folder().is_none() {
                        kube.note_setting(backups::LAST, &master.facts.time.to_string()).await?;
                    }
                    let keep = if schedule.to == *url { schedule.keep } else { declared.keep.unwrap_or(0) };
                    let all = if keep > 0 { shelf.list().await? } else { Vec::new() };
                    for old in surplus(&all, &name, keep) {
                        let failed = || format!("{name} is saved, but the older {old} could not be deleted");
                        bucket.delete(&format!("{prefix}{old}")).await.with_context(failed)?;
                    }
                }
                Stored { name, size, master: None }
            }
            Shelf::Masters(_, folder) => {
                let script = backups::taking(world, master, schedule, &Place::Folder(folder.clone()), false);
                kube.master().change(&script, &|_| {}).await?;
                let is_it = |stored: &Stored| {
                    stored.name.id == short_id(&cluster.id)
                        && stored.name.before.is_none()
                        && stored.name.time >= name.time
                };
                shelf.list().await?.into_iter().find(is_it).context("the backup is not in its folder")?
            }
        };
        Ok((shelf.path_of(&stored), stored.size))
    }
}

/// `own` is kbs's folder, which has the backups from before an upgrade wherever the others go.
async fn list(app: &App, shelf: &Shelf<'_>, own: Option<Shelf<'_>>) -> Result<(), Problem> {
    let placed =
        |shelf: &Shelf, all: Vec<Stored>| Vec::from_iter(all.into_iter().map(|one| (shelf.path_of(&one), one)));
    let mut all = placed(shelf, shelf.list().await.in_step("backup")?);
    if let Some(own) = own {
        match own.list().await {
            Ok(more) => all.extend(placed(&own, more)),
            Err(error) => app.warn(None, format!("{own} is left out: {error:#}")),
        }
    }
    all.sort_by(|(_, a), (_, b)| a.cmp(b));
    let entry = |(path, stored): &(String, Stored)| {
        let Name { time, cluster, is_sealed, before, .. } = &stored.name;
        json!({
            "path": path, "name": stored.name.to_string(), "time": time, "cluster": cluster, "size": stored.size,
            "encrypted": is_sealed, "before": before.map(Before::command),
        })
    };
    app.field("backups", all.iter().map(entry).collect::<Vec<_>>());
    let row = |(path, Stored { name, size, .. }): &(String, Stored)| {
        let before = name.before.map_or("-", Before::command);
        vec![name.time.clone(), indicatif::HumanBytes(*size).to_string(), before.into(), path.clone()]
    };
    match all.is_empty() {
        true => app.remark(format!("{shelf} holds no backup.")),
        false => app.print(table(&["TIME", "SIZE", "BEFORE", "BACKUP"], &all.iter().map(row).collect::<Vec<_>>())),
    }
    Ok(())
}

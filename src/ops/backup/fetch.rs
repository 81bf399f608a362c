//! Finds, fetches and opens the backup that a restore names.

use super::{Location, usage};
use crate::artifacts::{Blob, Home};
use crate::backup::sealing::{self, Identities};
use crate::backup::shelf::{self, Shelf, Stored};
use crate::backup::{Contents, verify};
use crate::base::{Activity, Failure, InStep, Problem};
use crate::cluster::timers::backups::{FOLDER, Name, has_unscheduled_bucket};
use crate::inventory::Place;
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::InventoryArg;
use anyhow::Context;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

/// The folder and the name in `HOST:/FOLDER/NAME`, as `backup --list` prints it.
fn on_a_master(path: &Path) -> Option<(String, Name)> {
    let (folder, name) = path.to_str()?.split_once(":/")?.1.rsplit_once('/')?;
    Name::parse(name).filter(|_| !folder.starts_with('/')).map(|name| (format!("/{folder}"), name))
}

/// Where the backup is now, and what to call it.
async fn fetched(app: &App, path: &Path) -> Result<(Home, String), Failure> {
    if let Some((folder, name)) = on_a_master(path).filter(|_| !path.exists()) {
        let session = Session::for_backups(app, app.load(&InventoryArg::default())?)?;
        let shelf = Shelf::Masters(&session.fleet, folder);
        let stored = shelf.list().await.in_step("backup")?.into_iter().find(|stored| stored.name == name);
        let stored = stored.ok_or_else(|| usage(format!("{name} is not in {shelf}")))?;
        return Ok((shelf.fetch(&stored).await.in_step("backup")?, shelf.path_of(&stored)));
    }
    // Before there was `latest`, it named a file.
    let is_latest = path == Path::new("latest") && !path.is_file();
    let given = match Location::of(path)? {
        _ if is_latest => None,
        Location::File(path) => return Ok((Home::Path(path.clone()), path.display().to_string())),
        Location::Stream
            if std::io::stdin().is_terminal() || app.inventory_path(&InventoryArg::default()) == Path::new("-") =>
        {
            return Err(usage("`-` needs the backup on standard input, and the inventory in a file").into());
        }
        Location::Stream => {
            let mut copy = tokio::fs::File::from_std(sealing::temporary_file().in_step("backup")?);
            tokio::io::copy(&mut tokio::io::stdin(), &mut copy).await.context(sealing::NO_ROOM).in_step("backup")?;
            return Ok((Home::Nameless(copy.into_std().await.into()), "standard input".into()));
        }
        other => Some(other),
    };
    let session = Session::for_backups(app, app.load(&InventoryArg::default())?)?;
    let location = match given {
        Some(location) => location,
        None => Location::usual(&session).await?,
    };
    let shelf = location.shelf(&session)?.ok_or_else(|| usage("that is no folder"))?;
    let is_split = is_latest && has_unscheduled_bucket(&session.inventory().backup);
    let own = is_split.then(|| Shelf::Masters(&session.fleet, FOLDER.into()));
    let activity = Activity::start(&app.events, None, "fetch", &format!("read the backup from {shelf}"), Vec::new());
    Ok(activity.end(from_shelf(&session, &location, &shelf, own.as_ref()).await)?)
}

/// `own` is kbs's folder, where the scheduled backups may go while `shelf` is a bucket.
async fn from_shelf(
    session: &Session<'_>,
    location: &Location,
    shelf: &Shelf<'_>,
    own: Option<&Shelf<'_>>,
) -> Result<(Home, String), Problem> {
    let object = match (location, shelf) {
        (Location::Remote(Place::Bucket { path, .. }), Shelf::Bucket(bucket, ..)) if !path.is_empty() => {
            Some((bucket, path))
        }
        _ => None,
    };
    // Reading one object takes no right to list the bucket.
    let is_named = object.is_some_and(|(_, key)| key.rsplit('/').next().and_then(Name::parse).is_some());
    let mut all = if is_named { Vec::new() } else { shelf.list().await.in_step("backup")? };
    let is_declared =
        matches!(location, Location::Remote(place) if session.inventory().backup.to.as_ref() == Some(place));
    if let Some((bucket, key)) = object.filter(|_| all.is_empty() && !is_declared) {
        return Ok((shelf::download(bucket, key).await.in_step("backup")?, shelf.to_string()));
    }
    if let Some(own) = own {
        match own.list().await {
            Ok(more) => all.extend(more.into_iter().filter(|stored| stored.name.before.is_none())),
            Err(error) => session.app.warn(None, format!("{own} is left out: {error:#}")),
        }
        all.sort();
    }
    let holder = |stored: &Stored| own.filter(|_| stored.master.is_some()).unwrap_or(shelf);
    let newest = shelf::newest(shelf, &all, session.inventory().name(), &|stored| holder(stored).path_of(stored));
    let newest = newest.map_err(|error| usage(format!("{error:#}")))?;
    let shelf = holder(newest);
    Ok((shelf.fetch(newest).await.in_step("backup")?, shelf.path_of(newest)))
}

pub async fn opened(app: &App, path: &Path, identities: &[PathBuf]) -> Result<(Contents, Blob, String), Failure> {
    let unusable = |error: anyhow::Error| usage(format!("{error:#}"));
    let identities = Identities::read(identities).map_err(unusable)?;
    let (home, shown) = fetched(app, path).await?;
    app.field("backup", shown.as_str());
    let (contents, snapshot) = sealing::open(&home, &shown, &identities).map_err(unusable)?;
    verify(&snapshot).map_err(|error| usage(format!("{shown} would not restore: {error:#}")))?;
    Ok((contents, snapshot, shown))
}

/// With its time, where its name has that.
pub fn dated(shown: &str) -> String {
    let name = shown.rsplit('/').next().and_then(Name::parse);
    name.map_or_else(|| shown.into(), |name| format!("{shown}, taken at {}", name.time))
}

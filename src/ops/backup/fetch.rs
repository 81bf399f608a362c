//! Finds, fetches and opens the backup that a restore names.

use super::{Location, own_backups, own_shelf, unusable, usage};
use crate::artifacts::{Blob, Home};
use crate::backup::sealing::{self, Identities};
use crate::backup::shelf::{self, Shelf};
use crate::backup::{Contents, verify};
use crate::base::{Activity, Failure, InStep, Problem};
use crate::cluster::timers::backups::{Name, has_unscheduled_bucket};
use crate::inventory::Place;
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::InventoryArg;
use anyhow::Context;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

/// Where the backup is now, and what to call it.
type Found = (Home, String);

/// The folder and the name in `HOST:/FOLDER/NAME`, as `backup --list` prints it.
fn on_a_master(path: &Path) -> Option<(String, Name)> {
    let (folder, name) = path.to_str()?.split_once(":/")?.1.rsplit_once('/')?;
    Name::parse(name).filter(|_| !folder.starts_with('/')).map(|name| (format!("/{folder}"), name))
}

async fn fetched(app: &App, path: &Path) -> Result<Found, Failure> {
    if let Some((folder, name)) = on_a_master(path).filter(|_| !path.exists()) {
        let session = Session::for_backups(app, app.load(&InventoryArg::default())?)?;
        let shelf = Shelf::Masters(&session.fleet, folder);
        let stored = shelf.list().await.in_step("backup")?.into_iter().find(|stored| stored.name == name);
        let stored = stored.ok_or_else(|| usage(format!("{name} is not in {shelf}")))?;
        return Ok((shelf.fetch(&stored).await.in_step("backup")?, stored.path));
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
    let activity = Activity::start(&app.events, None, "fetch", &format!("read the backup from {shelf}"), Vec::new());
    Ok(activity.end(from_shelf(&session, &location, &shelf, is_split).await)?)
}

/// With `is_split`, the scheduled backups may go to kbs's own folder, while `shelf` is a bucket.
async fn from_shelf(session: &Session<'_>, at: &Location, shelf: &Shelf<'_>, is_split: bool) -> Result<Found, Problem> {
    let object = match (at, shelf) {
        (Location::Remote(Place::Bucket { path, .. }), Shelf::Bucket { bucket, .. }) if !path.is_empty() => {
            Some((bucket, path))
        }
        _ => None,
    };
    // Reading one object takes no right to list the bucket.
    let is_named = object.is_some_and(|(_, key)| key.rsplit('/').next().and_then(Name::parse).is_some());
    let mut all = if is_named { Vec::new() } else { shelf.list().await.in_step("backup")? };
    let is_declared = matches!(at, Location::Remote(place) if session.inventory().backup.to.as_ref() == Some(place));
    if let Some((bucket, key)) = object.filter(|_| all.is_empty() && !is_declared) {
        return Ok((shelf::download(bucket, key).await.in_step("backup")?, shelf.to_string()));
    }
    if is_split {
        all.extend(own_backups(session).await.into_iter().filter(|stored| stored.name.before.is_none()));
        all.sort();
    }
    let (newest, own) = (shelf::newest(shelf, &all, session.inventory().name()).map_err(unusable)?, own_shelf(session));
    let holder = if is_split && newest.master.is_some() { &own } else { shelf };
    Ok((holder.fetch(newest).await.in_step("backup")?, newest.path.clone()))
}

pub async fn opened(app: &App, path: &Path, identities: &[PathBuf]) -> Result<(Contents, Blob, String), Failure> {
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

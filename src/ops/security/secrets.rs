//! `kbs secrets rotate`, the round in which `up` turns encryption on or off, and the keys that `down` must not lose.

use crate::base::{Failure, InStep, Problem, sha256};
use crate::cluster::security::encryption::{self, Reading, Readings, Request};
use crate::facts::Facts;
use crate::graph::Plan;
use crate::ops::session::app::App;
use crate::ops::session::flags::InventoryArg;
use crate::ops::session::{Session, git};
use crate::ops::up;
use anyhow::Context;
use std::io::Write;
use std::path::Path;

pub async fn planned(
    session: &Session<'_>,
    facts: &Facts,
    rotate: bool,
    may_change: &dyn Fn(usize) -> bool,
) -> Result<Plan, Problem> {
    let (world, script) = (session.world(facts), Reading::script());
    let read = async |index: usize| {
        Ok((index, Reading::parse(&session.fleet.remotes[index].read(&script).await.in_step("plan")?)))
    };
    let readings = session.fleet.each(encryption::to_read(&world, rotate), read).await;
    encryption::plan(
        &world,
        &readings.into_iter().collect::<Result<Readings, Problem>>()?,
        &Request { rotate, may_change },
    )
}

pub async fn rotate(app: &App, source: &InventoryArg) -> Result<(), Failure> {
    let session = Session::new(app, app.load(source)?)?;
    app.extend_field("changes", []);
    // After a power cut, a master may still be on its way up.
    let facts = up::revived(&session, session.survey(&|_| false).await?, &|_| false).await?;
    session.world(&facts).running().map_err(Failure)?;
    session.apply(&facts, &planned(&session, &facts, true, &|_| true).await?).await?;
    app.remark("Every Secret is stored under the new key, and the old one is gone. Older backups still hold theirs.");
    Ok(())
}

fn save_privately(path: &Path, text: &str) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}

/// Before `down`, which leaves an external etcd's data. A file is named by what it holds, so none replaces another.
pub async fn save_keys(session: &Session<'_>, facts: &Facts) -> Result<(), Problem> {
    let (app, inventory) = (session.app, session.inventory());
    let mut saved = Vec::new();
    for index in encryption::keepers_for_external_etcd(&session.world(facts)) {
        let output = session.fleet.remotes[index].read(&Reading::script()).await.in_step("keys")?;
        let Some(keys) = Reading::parse(&output).file else { continue };
        let path =
            inventory.folder.join(format!("{}-encryption-{}.yaml", inventory.name(), &sha256(keys.expose())[..8]));
        if saved.contains(&path) {
            continue;
        }
        let failure = || format!("cannot save the Secrets' keys as {}, so no host was reset", path.display());
        save_privately(&path, keys.expose()).with_context(failure).in_step("keys")?;
        app.warn(
            None,
            format!("the external etcd keeps the cluster's data. Its Secrets' keys are in {}", path.display()),
        );
        git::warn_unless_ignored(app, &path);
        saved.push(path);
    }
    Ok(())
}

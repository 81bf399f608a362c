//! The Secrets' keys that `down` must not lose.

use crate::base::{InStep, Problem, sha256};
use crate::cluster::security::encryption::{self, Reading};
use crate::facts::Facts;
use crate::ops::session::{Session, git};
use anyhow::Context;
use std::io::Write;
use std::path::Path;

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
        let message =
            format!("the external etcd keeps the cluster's data. Its Secrets' keys are in {}", path.display());
        app.warn("DataStays", None, message);
        git::warn_unless_ignored(app, &path);
        saved.push(path);
    }
    Ok(())
}

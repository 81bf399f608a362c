//! The steps that read and replace etcd's data on a master.

use super::restore::{Data, survivor_obstacle};
use crate::artifacts::{Arch, Artifact, Blob, Component};
use crate::base::{Problem, Version};
use crate::cluster::membership::invitation::secret_lines;
use crate::graph::{Context, Work};
use crate::host::install::{CACHE, cached_path};
use crate::host::upload::{upload, upload_artifact};
use crate::remote::{Script, script};
use anyhow::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// What each master holds of the cluster's data, by the inventory's index.
pub type Found = Rc<RefCell<BTreeMap<usize, Data>>>;

/// A script that needs `etcdutl`, and stops before it touches anything if etcd's image has none.
pub struct WithEtcdutl {
    pub script: Script,
    pub arch: Arch,
}

impl WithEtcdutl {
    pub async fn run<T>(&self, cx: &Context<'_>, run: impl AsyncFn(Script) -> Result<T>) -> Result<T> {
        let error = match run(self.script.clone().var("release", "")).await {
            Err(error) => error,
            done => return done,
        };
        // This fails after any other failure, whose own error is then the one to report.
        let image = cx.remote().read(&script!("backup/restore-lacking")).await.unwrap_or_default();
        let Some(version) = image.split('@').next().and_then(|name| Version::find_in(name.rsplit(':').next()?)) else {
            return Err(error);
        };
        let release = Artifact { component: Component::Etcd, version, arch: self.arch };
        upload_artifact(cx, &release).await?;
        run(self.script.clone().var("release", cached_path(&release))).await
    }
}

/// Finds which of this master's copies of etcd's data is the cluster's, and how new it is.
pub struct InspectEtcd(pub WithEtcdutl, pub Found);

impl Work for InspectEtcd {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let output = self.0.run(cx, async |script| cx.remote().read(&script).await).await?;
        self.1.borrow_mut().extend(Data::parse(&output).map(|data| (cx.index(), data)));
        Ok(())
    }
}

/// Refuses unless this master's data is the newest that was found.
pub struct VetSurvivor {
    pub found: Found,
    /// For a master that was reset: puts the cluster's keys beside its data, if they are not there.
    pub store_keys: Option<Script>,
    /// A master that still has them.
    pub keys: Option<usize>,
    /// etcd's folder, whose data a reset sets aside with its keys.
    pub own_folder: String,
}

impl Work for VetSurvivor {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let mut found = self.found.take();
        let own = found.remove(&cx.index());
        let others: Vec<_> = found.iter().map(|(index, data)| (cx.run.fleet.remotes[*index].name(), data)).collect();
        let refusal = |why: String| Problem::refused("RestoreSource", format!("{why}. Nothing was changed"));
        survivor_obstacle(own.as_ref(), &others).map_or(Ok(()), |why| Err(refusal(why)))?;
        let Some(own) = own else { return Ok(()) };
        cx.activity.say(&format!("using revision {}, from {}", own.revision, own.folder));
        let Some(script) = self.store_keys.as_ref().filter(|_| !own.has_keys) else { return Ok(()) };
        // Data that is still in etcd's folder is set aside by this master's reset, which keeps its keys with it.
        if own.folder == self.own_folder {
            return Ok(());
        }
        let keeper =
            self.keys.ok_or_else(|| refusal("no master has the cluster's keys any more. Restore a backup".into()))?;
        let files = cx.run.fleet.kube(keeper).shared_files().await?;
        cx.change(&script.clone().var("folder", own.folder).list("shared_files", secret_lines(&files))).await
    }
}

/// Without a snapshot, from the data that was found.
pub struct RestoreEtcd(pub WithEtcdutl, pub Option<Blob>);

impl Work for RestoreEtcd {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let mut path = String::new();
        if let Some(snapshot) = &self.1 {
            path = format!("{CACHE}/snapshot.db");
            upload(cx, cx.remote(), snapshot, &path).await?;
        }
        self.0.run(cx, async |script| cx.change(&script.var("path", &path)).await).await
    }
}

//! Files that go from the operator's machine to a host.

use super::install::{CACHE, cached_path};
use crate::artifacts::{Arch, Artifact, Blob};
use crate::graph::{Context, Work};
use crate::remote::{Remote, Script, script};
use anyhow::{Context as _, Result};
use tokio::io::AsyncReadExt;

/// Sends `uploads` from the operator's machine, then runs the script.
pub struct Install {
    pub uploads: Vec<Artifact>,
    pub script: Script,
}

impl Work for Install {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        for artifact in &self.uploads {
            upload_artifact(cx, artifact).await?;
        }
        cx.change(&self.script).await
    }
}

pub async fn upload_artifact(cx: &Context<'_>, artifact: &Artifact) -> Result<()> {
    let mirror = cx.remote().host.settings.install.mirror.as_deref();
    let blob = cx.run.store.file(artifact, mirror, cx.activity.progress()).await?;
    upload(cx, cx.remote(), &blob, &cached_path(artifact)).await
}

pub struct ImportImages(pub Arch);

impl Work for ImportImages {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let path = format!("{CACHE}/images.tar");
        upload(cx, cx.remote(), &cx.run.store.images(self.0).await?, &path).await?;
        cx.change(&script!("host/install/import-images").var("path", path)).await
    }
}

/// Streams `blob`, unless the host has it already. The host checks its checksum.
pub async fn upload(cx: &Context<'_>, to: &Remote, blob: &Blob, path: &str) -> Result<()> {
    let _permit = to.permit_to_change().await?;
    let work = async {
        let mut process =
            to.start(&script!("host/install/receive").var("path", path).var("sha256", &blob.sha256)).await?;
        if process.next_line().await.as_deref() == Some("send") {
            let (mut source, progress) = (blob.open().await?, cx.activity.progress());
            let (mut buffer, mut sent) = (vec![0; 256 << 10], 0);
            loop {
                let read = source.read(&mut buffer).await?;
                // When the host stops reading, what it printed says why.
                if read == 0 || process.send(&buffer[..read]).await.is_err() {
                    break;
                }
                sent += read as u64;
                progress(sent, Some(blob.size));
            }
        }
        process.output().await.map(drop)
    };
    tokio::time::timeout(cx.run.fleet.timeouts.step, work)
        .await
        .context("the upload did not finish. Pass a longer --timeout")?
}

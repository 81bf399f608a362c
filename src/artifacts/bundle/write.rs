//! Gathers all that an inventory needs into the cache, then into one file.

use super::helm::Helm;
use super::{FORMAT, INDEX, Index, chart_entry, file_entry, images_entry, kubeadm, layout, needs, text_entry};
use crate::artifacts::archive::{Pending, Writer};
use crate::artifacts::catalog::shown;
use crate::artifacts::chart::RemoteChart;
use crate::artifacts::registry::{Image, Source, full_name};
use crate::artifacts::{Arch, Artifact, Blob, Component, Home, Store, versions};
use crate::base::{Problem, Progress, Version, VersionSpec};
use crate::inventory::{ChartSource, Inventory, Manifest};
use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const DOWNLOADS_AT_ONCE: usize = 4;

/// Given a download's name, returns what to tell of its progress.
type Watch<'a> = &'a (dyn Fn(&str) -> Progress + Sync);

#[derive(Clone, Debug)]
pub struct BundleRequest {
    pub path: PathBuf,
    /// amd64 where empty.
    pub arches: Vec<Arch>,
    /// Beside those that kbs finds.
    pub images: Vec<String>,
    /// What the bundle names, but cannot hold.
    pub os_packages: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct BundleSummary {
    pub path: String,
    pub size: u64,
    pub kubernetes: Version,
    pub arches: Vec<Arch>,
    pub files: Vec<String>,
    pub manifests: Vec<String>,
    pub charts: Vec<String>,
    pub images: BTreeSet<String>,
    pub os_packages: Vec<String>,
    /// What the bundle may lack, and what to do about it.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

pub async fn write_bundle(
    store: &Store,
    inventory: &Inventory,
    request: &BundleRequest,
    watch: Watch<'_>,
) -> Result<BundleSummary> {
    // Mistakes in the request come to light before any download.
    let usage = |error: anyhow::Error| Problem::usage("bundle", format!("{error:#}"));
    let images = request.images.iter().map(|image| full_name(image)).collect::<Result<_>>().map_err(usage)?;
    let out = Pending::create(&request.path).map_err(usage)?;
    let arches = BTreeSet::from_iter(request.arches.iter().copied());
    let summary = BundleSummary {
        path: request.path.display().to_string(),
        kubernetes: store.resolve(inventory.version.unwrap_or(VersionSpec::Exact(versions::KUBERNETES))).await?,
        arches: if arches.is_empty() { vec![Arch::default()] } else { Vec::from_iter(arches) },
        images,
        os_packages: request.os_packages.clone(),
        ..BundleSummary::default()
    };
    let mut gatherer = Gatherer { store, inventory, watch, summary, entries: BTreeMap::new() };
    gatherer.manifests().await?;
    gatherer.files().await?;
    gatherer.charts().await?;
    gatherer.kubeadm_images().await?;
    let images = gatherer.pull_images().await?;
    gatherer.save(out, images).await.with_context(|| format!("cannot write {}", request.path.display()))
}

async fn together<T>(downloads: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(downloads).buffered(DOWNLOADS_AT_ONCE).try_collect().await
}

struct Gatherer<'a> {
    store: &'a Store,
    inventory: &'a Inventory,
    watch: Watch<'a>,
    summary: BundleSummary,
    entries: BTreeMap<String, Blob>,
}

impl Gatherer<'_> {
    fn warn(&mut self, message: String) {
        self.summary.warnings.push(message);
    }

    async fn manifests(&mut self) -> Result<()> {
        for manifest in self.inventory.network.manifest.iter().chain(&self.inventory.manifests).cloned() {
            let (name, text) = match manifest {
                Manifest::Text { name, text } => (name, text),
                Manifest::Url { url, sha256 } => {
                    let text = self.store.text(&url, sha256.as_deref()).await?;
                    self.entries.insert(text_entry(&url), self.store.cache().await?.put(text.as_bytes())?);
                    self.summary.manifests.push(shown(&url));
                    (shown(&url), text.into())
                }
            };
            self.add_images(&name, &text).with_context(|| format!("the manifest {name} is not valid YAML"))?;
        }
        Ok(())
    }

    fn add_images(&mut self, source: &str, manifest: &str) -> Result<()> {
        for image in needs::images_in(manifest)? {
            match full_name(&image) {
                Ok(name) => _ = self.summary.images.insert(name),
                Err(error) => self.warn(format!("an image in {source} is left out: {error}")),
            }
        }
        Ok(())
    }

    async fn charts(&mut self) -> Result<()> {
        if self.inventory.charts.is_empty() {
            return Ok(());
        }
        let helm = self.own_program(Component::Helm, versions::HELM).await.and_then(|archive| Helm::unpack(&archive));
        for wanted in &self.inventory.charts {
            let (package, name) = (self.store.chart(wanted).await?, format!("the chart {}", wanted.name));
            let rendered = match &helm {
                Ok(helm) => helm.render(wanted, &package, self.summary.kubernetes, self.store.timeout).await,
                Err(error) => Err(anyhow::anyhow!("Helm cannot run here: {error:#}")),
            };
            if let Err(error) = rendered.and_then(|text| self.add_images(&name, &text)) {
                self.warn(format!("the images of {name} are not known ({error:#}); name each with --image"));
            }
            if let ChartSource::Remote { repo, chart, version } = &wanted.source {
                let remote = RemoteChart::new(repo, chart, version);
                self.entries.insert(chart_entry(&remote), package);
                self.summary.charts.push(remote.to_string());
            }
        }
        Ok(())
    }

    async fn files(&mut self) -> Result<()> {
        let artifacts = needs::artifacts(self.inventory, self.summary.kubernetes, &self.summary.arches);
        let downloads = artifacts.iter().map(|(artifact, mirror)| self.file(artifact, mirror.as_deref())).collect();
        let blobs = together(downloads).await?;
        artifacts.keys().zip(blobs).for_each(|(artifact, blob)| self.add_file(artifact, blob));
        Ok(())
    }

    async fn file(&self, artifact: &Artifact, mirror: Option<&str>) -> Result<Blob> {
        let mirror = mirror.or_else(|| self.inventory.hosts.first()?.settings.install.mirror.as_deref());
        self.store.file(artifact, mirror, (self.watch)(&artifact.to_string())).await
    }

    fn add_file(&mut self, artifact: &Artifact, blob: Blob) {
        self.entries.insert(file_entry(artifact), blob);
        self.summary.files.push(artifact.to_string());
    }

    async fn kubeadm_images(&mut self) -> Result<()> {
        let defaults = match self.ask_kubeadm().await {
            Ok(defaults) => defaults,
            Err(cause) => {
                let cause = format!("kubeadm could not be run to list its images ({cause:#})");
                self.warn(format!(
                    "{cause}, so the tags of etcd, CoreDNS and pause come from a table in kbs; \
                     compare them with `kubeadm config images list` on a host"
                ));
                kubeadm::look_up(self.summary.kubernetes).context(cause)?
            }
        };
        let images = kubeadm::images(&defaults, self.inventory);
        for image in &images {
            self.summary.images.insert(full_name(image)?);
        }
        if let Some(version) = kubeadm::etcd_version(&images) {
            self.etcd_tools(version).await;
        }
        Ok(())
    }

    /// The build that this machine can run.
    async fn own_program(&self, component: Component, version: Version) -> Result<Blob> {
        let arch = Arch::from_uname(std::env::consts::ARCH).filter(|_| cfg!(target_os = "linux"));
        let artifact = Artifact { component, version, arch: arch.context("it runs only on Linux, on amd64 or arm64")? };
        match self.entries.get(&file_entry(&artifact)) {
            Some(blob) => Ok(blob.clone()),
            None => self.file(&artifact, None).await,
        }
    }

    async fn ask_kubeadm(&self) -> Result<kubeadm::Defaults> {
        let blob = self.own_program(Component::Kubeadm, self.summary.kubernetes).await?;
        let Home::Path(path) = &blob.home else { anyhow::bail!("kubeadm is not in the cache") };
        kubeadm::ask(path, self.summary.kubernetes, self.store.timeout).await
    }

    /// Only a restore needs these, and only where etcd's image lacks `etcdutl`, so a mirror may do without them.
    async fn etcd_tools(&mut self, version: Version) {
        for arch in self.summary.arches.clone() {
            let artifact = Artifact { component: Component::Etcd, version, arch };
            match self.file(&artifact, None).await {
                Ok(blob) => self.add_file(&artifact, blob),
                Err(error) => self.warn(format!("{artifact}, which `kbs restore` may need, is left out: {error:#}")),
            }
        }
    }

    async fn pull_images(&self) -> Result<Vec<(Arch, Vec<Image>)>> {
        let mut all = Vec::new();
        for &arch in &self.summary.arches {
            all.push((arch, together(self.summary.images.iter().map(|name| self.image(name, arch)).collect()).await?));
        }
        Ok(all)
    }

    async fn image(&self, name: &str, arch: Arch) -> Result<Image> {
        let progress = (self.watch)(&format!("{name} for {arch}"));
        Source::new(self.store, name).await?.image(arch, &progress).await
    }

    async fn save(self, mut pending: Pending, images: Vec<(Arch, Vec<Image>)>) -> Result<BundleSummary> {
        let index = Index {
            kubernetes: self.summary.kubernetes.to_string(),
            arches: self.summary.arches.iter().map(Arch::to_string).collect(),
            images: self.summary.images.iter().cloned().collect(),
            os_packages: self.summary.os_packages.clone(),
        };
        let mut out = Writer::new(&mut pending.file, FORMAT)?;
        out.add(INDEX, &serde_json::to_vec_pretty(&index)?)?;
        for (name, blob) in &self.entries {
            out.begin(name, blob.size)?;
            layout::copy(blob, &mut out).await?;
        }
        for (arch, images) in images {
            layout::write(&mut out, &images_entry(arch), &images, self.store.cache().await?).await?;
        }
        out.finish()?;
        Ok(BundleSummary { size: pending.finish()?, ..self.summary })
    }
}

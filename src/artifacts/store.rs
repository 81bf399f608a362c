//! Where the operator's machine gets files: a bundle, else the cache, else the network.

use super::bundle::Bundle;
use super::cache::{self, Cache};
use super::catalog::shown;
use super::{Arch, Artifact, Blob, Digest, KUBERNETES, http, mirrored, parse_checksum, versions};
use crate::base::{Progress, Version, VersionSpec};
use crate::inventory::{Inventory, Manifest, Proxy, Registry};
use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{TryStreamExt, future::OptionFuture};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, OnceCell};

/// A failure is shared too, so that a thousand hosts do not each wait for the same dead server.
type Download = Arc<OnceCell<Result<Blob, String>>>;

pub struct Store {
    pub(super) bundle: Option<Bundle>,
    pub(super) mirror: Option<String>,
    pub(super) registry: Registry,
    pub(super) cache_folder: Option<PathBuf>,
    pub(super) proxy: Option<Proxy>,
    pub(super) timeout: Duration,
    pub(super) digests: std::sync::Mutex<HashMap<Artifact, Digest>>,
    client: OnceCell<reqwest::Client>,
    cache: OnceCell<Cache>,
    downloads: Mutex<HashMap<String, Download>>,
}

impl Store {
    /// With a `bundle`, reads and checks all of it; the store then never uses the network.
    pub fn new(inventory: &Inventory, bundle: Option<&Path>, timeout: Duration) -> Result<Self> {
        Ok(Self {
            bundle: bundle.map(Bundle::open).transpose()?,
            mirror: inventory.defaults.install.mirror.clone(),
            registry: inventory.registry.clone(),
            cache_folder: cache::default_folder(),
            proxy: inventory.proxy.clone(),
            timeout,
            digests: Default::default(),
            client: OnceCell::new(),
            cache: OnceCell::new(),
            downloads: Mutex::default(),
        })
    }

    pub fn has_bundle(&self) -> bool {
        self.bundle.is_some()
    }

    /// False without a bundle.
    pub fn bundle_lacks(&self, image: &str) -> bool {
        self.bundle.as_ref().is_some_and(|bundle| !bundle.has_image(image))
    }

    pub fn bundled_version(&self) -> Option<Version> {
        self.bundle.as_ref().map(|bundle| bundle.kubernetes)
    }

    /// A release file, checked against upstream's checksum and the table's. `mirror` is a host's own, and overrides the inventory's.
    pub async fn file(&self, artifact: &Artifact, mirror: Option<&str>, progress: Progress) -> Result<Blob> {
        let blob = match &self.bundle {
            Some(bundle) => bundle.file(artifact)?,
            None => {
                let mirror = mirror.or(self.mirror.as_deref());
                let download =
                    self.downloads.lock().await.entry(mirrored(&artifact.url(), mirror)).or_default().clone();
                let fetch = || async { self.release(artifact, mirror, &progress).await.map_err(|e| format!("{e:#}")) };
                download.get_or_init(fetch).await.clone().map_err(anyhow::Error::msg)?
            }
        };
        Digest::in_table(artifact).map_or(Ok(()), |digest| digest.check(artifact, &blob.sha256))?;
        progress(blob.size, Some(blob.size));
        Ok(blob)
    }

    pub async fn text(&self, url: &str, sha256: Option<&str>) -> Result<String> {
        // Every plan reads the manifests, and one that is pinned cannot change.
        let cache = if sha256.is_some() && self.bundle.is_none() { self.cache().await.ok() } else { None };
        let cached = OptionFuture::from(cache.zip(sha256).map(|(cache, sha256)| cache.get(sha256))).await.flatten();
        let url_in_use = mirrored(url, self.mirror.as_deref());
        let (source, bytes) = match (&self.bundle, &cached) {
            (Some(bundle), _) => (format!("the bundle's copy of {}", shown(url)), bundle.text(url)?.bytes()?),
            (None, Some(blob)) => (shown(&url_in_use), blob.bytes()?),
            (None, None) => (shown(&url_in_use), self.document(&url_in_use).await?),
        };
        cache::check(&crate::base::sha256(&bytes), sha256).with_context(|| format!("refusing {source}"))?;
        cache.filter(|_| cached.is_none()).map(|cache| cache.put(&bytes)).transpose()?;
        String::from_utf8(bytes).map_err(|_| anyhow!("{source} is not UTF-8 text; check the URL"))
    }

    pub async fn manifest(&self, manifest: &Manifest) -> Result<String> {
        match manifest {
            Manifest::Text { text, .. } => Ok(text.to_string()),
            Manifest::Url { url, sha256 } => self.text(url, sha256.as_deref()).await,
        }
    }

    /// The bundle's images, as an OCI layout in a tar, which `ctr -n k8s.io images import -` reads.
    pub async fn images(&self, arch: Arch) -> Result<Blob> {
        self.bundle.as_ref().context("images can only be uploaded from a bundle; pass --bundle")?.images(arch)
    }

    /// For a minor: the bundle's release, else upstream's newest, else the newest that kbs knows.
    pub async fn resolve(&self, spec: VersionSpec) -> Result<Version> {
        let (major, minor) = match spec {
            VersionSpec::Exact(version) => return Ok(version),
            VersionSpec::Minor { major, minor } => (major, minor),
        };
        if let Some(bundled) = self.bundled_version() {
            ensure!(
                spec.allows(bundled),
                "the inventory asks for Kubernetes {spec}, and the bundle holds {bundled}; \
                 change `version`, or run `kbs bundle` again"
            );
            return Ok(bundled);
        }
        let answer = self.text(&format!("https://dl.k8s.io/release/stable-{spec}.txt"), None).await;
        let published = answer.as_ref().ok().and_then(|text| text.parse().ok()).filter(|found| spec.allows(*found));
        published.or(versions::newest_known(minor).filter(|_| major == 1)).with_context(|| {
            let cause = answer.err().map(|error| format!(" ({error:#})")).unwrap_or_default();
            format!("cannot find the newest release of Kubernetes {spec}{cause}; give a full `version`, such as {KUBERNETES}")
        })
    }

    /// The checksum that a release file's source gives for it. The file itself is not downloaded.
    pub async fn offered(&self, artifact: &Artifact, mirror: Option<&str>) -> Result<String> {
        if let Some(bundle) = &self.bundle {
            return Ok(bundle.file(artifact)?.sha256);
        }
        let url = mirrored(&artifact.checksum_url(), mirror.or(self.mirror.as_deref()));
        let name = artifact.file_name();
        parse_checksum(&String::from_utf8_lossy(&self.document(&url).await?), &name)
            .with_context(|| format!("{} holds no checksum for {name}; check any mirror or proxy", shown(&url)))
    }

    async fn release(&self, artifact: &Artifact, mirror: Option<&str>, progress: &Progress) -> Result<Blob> {
        let sha256 = self.offered(artifact, mirror).await?;
        self.download(&mirrored(&artifact.url(), mirror), Some(&sha256), progress).await
    }

    /// Into the cache, unless it is there already.
    pub(super) async fn download(&self, url: &str, sha256: Option<&str>, progress: &Progress) -> Result<Blob> {
        let cache = self.cache().await?;
        if let Some(blob) = cache.get(sha256.unwrap_or_default()).await {
            return Ok(blob);
        }
        let attempt = || async {
            let response = self.get(url).await?;
            let total = response.content_length();
            cache.receive(response.bytes_stream().map_err(http::explain), total, sha256, progress).await
        };
        http::retrying(attempt).await.with_context(|| format!("cannot download {}", shown(url)))
    }

    /// Into memory.
    pub(super) async fn document(&self, url: &str) -> Result<Vec<u8>> {
        let bytes = http::retrying(|| async { http::body(self.get(url).await?).await }).await;
        bytes.with_context(|| format!("cannot download {}", shown(url)))
    }

    async fn get(&self, url: &str) -> Result<reqwest::Response> {
        let response = self.client().await?.get(url).send().await.map_err(http::explain)?;
        if response.status().is_success() { Ok(response) } else { Err(http::refusal(response.status())) }
    }

    pub(super) async fn client(&self) -> Result<&reqwest::Client> {
        let build = || async { http::client(self.proxy.as_ref(), self.registry.ca.as_deref(), self.timeout) };
        self.client.get_or_try_init(build).await
    }

    pub(super) async fn cache(&self) -> Result<&Cache> {
        self.cache.get_or_try_init(|| async { Cache::open(self.cache_folder.as_deref()) }).await
    }
}

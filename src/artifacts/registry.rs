//! Pulls from OCI registries into the cache, through the inventory's mirrors, passwords, CA and proxy.

mod tags;

use super::catalog::without_credentials;
use super::checksum::is_sha256;
use super::{Arch, Blob, Store, cache, http, no_progress};
use crate::base::{Progress, sha256};
use crate::inventory::Registry;
use anyhow::{Context, Result, anyhow, bail, ensure};
use derive_more::{Display, Error};
use futures_util::TryStreamExt;
use itertools::Itertools;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    OciDescriptor, OciManifest, Platform,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::Value;
use std::sync::Arc;

const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

/// One platform's image, whole and in the cache.
pub struct Image {
    pub name: String,
    pub media_type: String,
    pub manifest: Blob,
    /// The config, then the layers.
    pub blobs: Vec<Blob>,
}

/// The registry answered, and does not serve what was asked for.
#[derive(Debug, Display, Error)]
pub struct NotServed(#[error(not(source))] String);

fn parse_reference(text: &str) -> Result<Reference> {
    text.parse().map_err(|error| anyhow!("`{text}` is not an image name, such as example.com/app:1.2 ({error})"))
}

/// The name under which containerd looks an image up: in full, and with no tag beside a digest.
pub fn full_name(image: &str) -> Result<String> {
    let given = parse_reference(image)?;
    Ok(given.digest().map_or_else(|| given.whole(), |digest| given.clone_with_digest(digest.into()).whole()))
}

/// Where a reference is really pulled from.
fn route(reference: &Reference, registry: &Registry) -> (Reference, ClientProtocol) {
    let Some(mirror) = registry.mirrors.get(reference.registry()) else {
        return (reference.clone(), ClientProtocol::Https);
    };
    let mirror = without_credentials(mirror.trim_end_matches('/'));
    let (scheme, address) = mirror.split_once("://").unwrap_or(("https", &mirror));
    // Harbor and its like serve a mirror as a project: HOST/v2/PROJECT/REPOSITORY.
    let (address, repository) = match address.split_once("/v2/") {
        Some((address, project)) => (address, format!("{project}/{}", reference.repository())),
        None => (address.strip_suffix("/v2").unwrap_or(address), reference.repository().into()),
    };
    let origin = reference.registry().into();
    let mut routed = match reference.digest() {
        Some(digest) => Reference::with_digest(origin, repository, digest.into()),
        None => Reference::with_tag(origin, repository, reference.tag().unwrap_or("latest").into()),
    };
    routed.set_mirror_registry(address.into());
    (routed, if scheme == "http" { ClientProtocol::Http } else { ClientProtocol::Https })
}

/// Only for the host that is called, so that a mirror never gets the password of the registry behind it.
fn credentials(host: &str, registry: &Registry) -> RegistryAuth {
    let names: &[&str] = if host == "index.docker.io" { &["docker.io", "registry-1.docker.io", host] } else { &[host] };
    match names.iter().find_map(|name| registry.auth.get(*name)) {
        Some(login) => RegistryAuth::Basic(login.username.clone(), login.password.expose().into()),
        None => RegistryAuth::Anonymous,
    }
}

/// One reference, and a client for the registry that serves it.
pub struct Source<'a> {
    name: String,
    scheme: &'static str,
    host: String,
    reference: Reference,
    auth: RegistryAuth,
    client: Client,
    store: &'a Store,
}

impl<'a> Source<'a> {
    pub async fn new(store: &'a Store, image: &str) -> Result<Self> {
        let (routed, protocol) = route(&parse_reference(image)?, &store.registry);
        let host = routed.resolve_registry().split('/').next().unwrap_or_default().to_owned();
        Ok(Self {
            name: full_name(image)?,
            auth: credentials(&host, &store.registry),
            scheme: if protocol == ClientProtocol::Http { "http" } else { "https" },
            host,
            reference: routed,
            client: client(store, protocol)?,
            store,
        })
    }

    pub async fn image(&self, arch: Arch, progress: &Progress) -> Result<Image> {
        self.pull_image(arch, progress).await.with_context(|| self.failure())
    }

    pub async fn chart(&self) -> Result<Blob> {
        let pull = async {
            let (_, OciManifest::Image(manifest)) = self.manifest(&self.reference).await? else {
                bail!("it is an index of images, not a Helm chart");
            };
            let layer = manifest.layers.iter().find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
            self.blob(layer.context("it is not a Helm chart")?, &no_progress()).await
        };
        pull.await.with_context(|| self.failure())
    }

    async fn pull_image(&self, arch: Arch, progress: &Progress) -> Result<Image> {
        let (mut bytes, mut manifest) = self.manifest(&self.reference).await?;
        if let OciManifest::ImageIndex(index) = &manifest {
            let wanted = format!("linux/{arch}");
            let is_wanted = |platform: &Platform| format!("{}/{}", platform.os, platform.architecture) == wanted;
            let entry = index.manifests.iter().find(|entry| entry.platform.as_ref().is_some_and(is_wanted));
            let digest = entry.with_context(|| format!("it has no build for {wanted}; check --arch"))?.digest.clone();
            (bytes, manifest) = self.manifest(&self.reference.clone_with_digest(digest)).await?;
        }
        let OciManifest::Image(manifest) = manifest else { bail!("its index points to another index") };

        let config = self.blob(&manifest.config, &no_progress()).await?;
        let settings: Value = serde_json::from_slice(&config.bytes()?).context("its config is not JSON")?;
        let built_for = settings["architecture"].as_str().context("it is not a container image")?;
        ensure!(built_for == arch.to_string(), "it is built for {built_for}, not {arch}; check --arch");

        let total = manifest.layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size.unsigned_abs()));
        let (mut blobs, mut done) = (vec![config], 0);
        for layer in &manifest.layers {
            let whole = progress.clone();
            let part: Progress = Arc::new(move |bytes, _| whole(done + bytes, Some(total)));
            let blob = self.blob(layer, &part).await?;
            done += blob.size;
            progress(done, Some(total));
            blobs.push(blob);
        }
        let media_type = manifest.media_type.unwrap_or_else(|| OCI_IMAGE_MEDIA_TYPE.into());
        Ok(Image { name: self.name.clone(), media_type, manifest: self.store.cache().await?.put(&bytes)?, blobs })
    }

    /// With the bytes as they were served, since the digest is theirs.
    async fn manifest(&self, reference: &Reference) -> Result<(Vec<u8>, OciManifest)> {
        let attempt = || async {
            // A pull logs in by itself, but hides why a login failed.
            self.client.auth(reference, &self.auth, RegistryOperation::Pull).await.map_err(|e| self.explain(e))?;
            self.client.pull_manifest_raw(reference, &self.auth, &MANIFEST_TYPES).await.map_err(|e| self.explain(e))
        };
        let (bytes, _) = http::retrying(attempt).await?;
        cache::check(&sha256(&bytes), reference.digest().map(hex_of).transpose()?)?;
        let manifest = serde_json::from_slice(&bytes).context("its manifest is neither OCI nor Docker schema 2")?;
        Ok((bytes.into(), manifest))
    }

    async fn blob(&self, descriptor: &OciDescriptor, progress: &Progress) -> Result<Blob> {
        let (sha256, cache) = (hex_of(&descriptor.digest)?, self.store.cache().await?);
        if let Some(blob) = cache.get(sha256).await {
            return Ok(blob);
        }
        let attempt = || async {
            let body = self.client.pull_blob_stream(&self.reference, descriptor.digest.as_str()).await;
            let chunks = body.map_err(|error| self.explain(error))?.stream.map_err(explain_stream);
            cache.receive(chunks, None, Some(sha256), progress).await
        };
        http::retrying(attempt).await
    }

    fn failure(&self) -> String {
        format!("cannot pull {} from {}", self.name, self.host)
    }

    /// In kbs's own words, since the library's may quote a token or a signed URL.
    fn explain(&self, error: OciDistributionError) -> anyhow::Error {
        use OciDistributionError::*;
        match error {
            RequestError(error) => http::explain(error),
            AuthenticationFailure(_) | UnauthorizedError { .. } | RegistryTokenDecodeError(_) => {
                anyhow!("access was refused; check the name, and registry.auth for {}", self.host)
            }
            ServerError { code: 404, .. } => {
                NotServed(http::refusal(reqwest::StatusCode::NOT_FOUND).to_string()).into()
            }
            ServerError { code, .. } => http::refusal(code.try_into().unwrap_or(reqwest::StatusCode::BAD_GATEWAY)),
            RegistryError { envelope, .. } => {
                let reasons = envelope.errors.iter().map(|error| &error.message).join(", ");
                NotServed(format!("{reasons}; check the name and tag, and that any mirror holds it")).into()
            }
            DigestError(error) => corrupt(&error),
            other => other.into(),
        }
    }
}

fn explain_stream(error: std::io::Error) -> anyhow::Error {
    error.downcast().map_or_else(|other| corrupt(&other), http::explain)
}

fn corrupt(cause: &dyn std::error::Error) -> anyhow::Error {
    anyhow!("checksum mismatch ({cause}); check the registry, and any mirror or proxy on the way")
}

fn hex_of(digest: &str) -> Result<&str> {
    digest.strip_prefix("sha256:").filter(|hex| is_sha256(hex)).with_context(|| format!("{digest} is not a SHA-256"))
}

fn client(store: &Store, protocol: ClientProtocol) -> Result<Client> {
    http::install_tls();
    // oci-client panics where a default client cannot be built.
    reqwest::Client::builder().build().context("this machine trusts no CA; install ca-certificates")?;
    let proxy = store.proxy.clone().unwrap_or_default();
    let pem = |ca: &String| Certificate { encoding: CertificateEncoding::Pem, data: ca.clone().into_bytes() };
    let config = ClientConfig {
        protocol,
        extra_root_certificates: store.registry.ca.iter().map(pem).collect(),
        read_timeout: Some(store.timeout),
        connect_timeout: Some(store.timeout.min(http::LONGEST_CONNECT)),
        user_agent: http::USER_AGENT,
        no_proxy: Some(http::no_proxy(&proxy)),
        http_proxy: proxy.http.map(|url| url.expose().into()),
        https_proxy: proxy.https.map(|url| url.expose().into()),
        ..ClientConfig::default()
    };
    Client::try_from(config).map_err(|_| anyhow!("cannot set up HTTPS; check registry.ca and `proxy`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_containerd_looks_them_up() {
        let name = |text: &str| full_name(text).unwrap();
        let digest = format!("sha256:{}", sha256(""));
        assert_eq!(name("nginx"), "docker.io/library/nginx:latest");
        assert_eq!(name(&format!("example.com:5000/a:1@{digest}")), format!("example.com:5000/a@{digest}"));
        assert!(parse_reference("two words").is_err());
    }

    #[test]
    fn a_mirror_may_have_a_path() {
        for (mirror, address, repository) in [
            ("http://example.com:5000/", "example.com:5000", "library/nginx"),
            ("https://example.com/v2", "example.com", "library/nginx"),
            ("https://example.com/v2/hub", "example.com", "hub/library/nginx"),
            ("example.com/hub", "example.com/hub", "library/nginx"),
        ] {
            let registry = Registry { mirrors: [("docker.io".into(), mirror.into())].into(), ..Registry::default() };
            let (routed, protocol) = route(&parse_reference("nginx:1").unwrap(), &registry);
            assert_eq!(
                (routed.resolve_registry(), routed.repository(), routed.tag()),
                (address, repository, Some("1"))
            );
            assert_eq!(protocol == ClientProtocol::Http, mirror.starts_with("http:"));
        }
    }
}

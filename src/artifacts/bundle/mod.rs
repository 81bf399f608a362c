//! What a bundle holds, and under which names.

mod helm;
mod kubeadm;
mod layout;
mod needs;
mod write;

use super::archive::{self, Format};
use super::catalog::{shown, without_credentials};
use super::chart::RemoteChart;
use super::{Arch, Artifact, Blob};
use crate::base::{Version, sha256};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

pub use write::{BundleRequest, BundleSummary, write_bundle};

const FORMAT: Format = Format { kind: "bundle", version: 1 };
const INDEX: &str = "bundle.json";

#[derive(Serialize, Deserialize)]
struct Index {
    kubernetes: String,
    arches: Vec<String>,
    images: Vec<String>,
    /// What hosts need from their own distribution.
    os_packages: Vec<String>,
}

fn file_entry(artifact: &Artifact) -> String {
    format!("files/{}/{}-{}", artifact.arch, artifact.component, artifact.version)
}

/// Hashed, since a URL may be long or hold a token. A changed password still finds the entry.
fn text_entry(url: &str) -> String {
    format!("manifests/{}", sha256(without_credentials(url)))
}

fn chart_entry(chart: &RemoteChart) -> String {
    let repo = without_credentials(chart.repo.unwrap_or_default());
    let key = [repo.trim_end_matches('/'), &without_credentials(chart.chart), chart.version.unwrap_or_default()];
    format!("charts/{}.tgz", sha256(key.join("\n")))
}

fn images_entry(arch: Arch) -> String {
    format!("images/{arch}.tar")
}

pub struct Bundle {
    pub kubernetes: Version,
    index: Index,
    entries: BTreeMap<String, Blob>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let entries = archive::open(path, FORMAT)?;
        let read_index = || -> Result<(Version, Index)> {
            let index: Index = serde_json::from_slice(&entries.get(INDEX).context("it is missing")?.bytes()?)?;
            Ok((index.kubernetes.parse().map_err(anyhow::Error::msg)?, index))
        };
        let (kubernetes, index) =
            read_index().with_context(|| format!("cannot read {INDEX} in {}; make a new bundle", path.display()))?;
        Ok(Self { kubernetes, index, entries })
    }

    pub fn file(&self, artifact: &Artifact) -> Result<Blob> {
        self.entry(&file_entry(artifact), &artifact.to_string())
    }

    pub fn text(&self, url: &str) -> Result<Blob> {
        self.entry(&text_entry(url), &shown(url))
    }

    pub fn chart(&self, chart: &RemoteChart) -> Result<Blob> {
        self.entry(&chart_entry(chart), &format!("the chart {chart}"))
    }

    pub fn images(&self, arch: Arch) -> Result<Blob> {
        self.entry(&images_entry(arch), &format!("images for {arch}"))
    }

    pub fn has_image(&self, name: &str) -> bool {
        self.index.images.iter().any(|image| image == name)
    }

    fn entry(&self, name: &str, what: &str) -> Result<Blob> {
        let (kubernetes, arches) = (self.kubernetes, self.index.arches.join(" and "));
        self.entries.get(name).cloned().with_context(|| {
            format!(
                "the bundle, made for Kubernetes {kubernetes} on {arches}, does not hold {what}; \
                 run `kbs bundle` again with this inventory, and --arch for each kind of host"
            )
        })
    }
}

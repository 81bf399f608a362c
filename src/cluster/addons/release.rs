//! Releases as Helm stores them. What it rendered then is what the cluster should hold, random values and all.

use crate::artifacts::{Blob, Edition};
use crate::base::items;
use crate::base::merge::merged;
use crate::inventory::Chart;
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::{Catalog, Name, objects_in};
use crate::remote::{Script, script};
use anyhow::{Context, Result};
use base64::prelude::*;
use flate2::read::GzDecoder;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::io::read_to_string;

pub const KEEP: &str = "helm.sh/resource-policy";
const OWNER: &str = "meta.helm.sh/release-name";
const OWNER_NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[derive(Clone, Debug, Deserialize)]
pub struct Release {
    name: String,
    namespace: String,
    #[serde(rename = "version")]
    pub revision: u64,
    info: Value,
    #[serde(default, rename = "config")]
    pub values: Value,
    pub chart: StoredChart,
    #[serde(default)]
    manifest: String,
    /// Those of `manifest`, with the marks that Helm gives them as it applies them.
    #[serde(skip)]
    pub objects: Vec<Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StoredChart {
    pub metadata: Edition,
    /// In base64. Helm stores none of a subchart.
    #[serde(default)]
    files: Value,
}

impl Release {
    /// From Helm's JSON.
    pub fn parse(text: &str) -> Result<Self> {
        let release: Self = serde_json::from_str(text)?;
        let annotations = json!({OWNER: release.name, OWNER_NAMESPACE: release.namespace});
        let marks = json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations});
        let marks = Map::from_iter([("metadata".into(), marks)]);
        let objects = objects_in(&release.manifest).map_err(anyhow::Error::msg)?;
        Ok(Self { objects: objects.into_iter().map(|object| merged(object, &marks)).collect(), ..release })
    }

    /// False after a failure, or while Helm is at work.
    pub fn is_deployed(&self) -> bool {
        self.info["status"] == "deployed"
    }

    /// Those in its chart's own `crds` folder.
    pub fn crds(&self) -> Result<Vec<Value>> {
        let is_crd =
            |name: &str| name.starts_with("crds/") && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end));
        let files = items(&self.chart.files).filter(|file| file["name"].as_str().is_some_and(is_crd));
        let read = |file| objects_in(&String::from_utf8(BASE64_STANDARD.decode(file)?)?).map_err(anyhow::Error::msg);
        files.filter_map(|file| file["data"].as_str()).map(read).flatten_ok().collect()
    }

    fn in_secret(secret: &Value) -> Result<Self> {
        let zipped =
            BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret["data"]["release"].as_str().unwrap_or(""))?)?;
        Self::parse(&read_to_string(GzDecoder::new(&zipped[..]))?)
    }

    pub fn names<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = Name> + 'a {
        self.objects.iter().map(|object| catalog.name(object, &self.namespace))
    }
}

/// The `NAMESPACE/RELEASE` that a live object is marked with.
pub fn owner(live: &Value) -> Option<String> {
    let marks = &live["metadata"]["annotations"];
    Some(format!("{}/{}", marks[OWNER_NAMESPACE].as_str()?, marks[OWNER].as_str()?))
}

/// The path of the Secrets that hold the revisions of `NAMESPACE/RELEASE`.
pub fn revisions(release: &str) -> String {
    let (namespace, name) = release.split_once('/').unwrap_or_default();
    format!("/api/v1/namespaces/{namespace}/secrets?labelSelector=owner%3Dhelm,name%3D{name}")
}

/// Those of `names` that exist. After a failed upgrade, a release holds the objects of both revisions,
/// and counts as the chart that it had before.
pub async fn releases<'a>(kube: &Kube, names: impl IntoIterator<Item = &'a str>) -> Result<BTreeMap<String, Release>> {
    let names: Vec<_> = names.into_iter().collect();
    let calls: Vec<_> = names.iter().map(|name| Call::get(revisions(name) + ",status!%3Dsuperseded")).collect();
    let mut found = BTreeMap::new();
    for (name, list) in names.into_iter().zip(kube.all(&calls).await?) {
        let stored =
            list.iter().flat_map(|list| items(&list["items"])).map(Release::in_secret).collect::<Result<Vec<_>>>();
        let mut stored = stored.with_context(|| format!("Helm's record of the release {name} cannot be read"))?;
        stored.sort_by_key(|release| release.revision);
        let both = |older: Release, newer: Release| match newer.is_deployed() {
            true => newer,
            false => Release { objects: [older.objects, newer.objects].concat(), chart: older.chart, ..newer },
        };
        found.extend(stored.into_iter().reduce(both).map(|release| (name.to_owned(), release)));
    }
    Ok(found)
}

pub fn with_helm(chart: &Chart, script: Script) -> Script {
    let library = script!("cluster/addons/helm-lib").var("values", json!(chart.values));
    script.behind(library.var("release", &chart.name).var("namespace", &chart.namespace))
}

/// The output of a `script` that looks into the chart's `package`.
pub async fn with_package(kube: &Kube, chart: &Chart, package: &Blob, script: Script) -> Result<String> {
    kube.master().read(&with_helm(chart, script.var("archive", BASE64_STANDARD.encode(package.bytes()?)))).await
}

/// What Helm would make of the chart now. It changes nothing.
pub async fn render(kube: &Kube, chart: &Chart, package: &Blob) -> Result<Release> {
    Release::parse(&with_package(kube, chart, package, script!("cluster/addons/render")).await?)
}

//! Releases as Helm stores them. What it rendered then is what the cluster should hold, random values and all.

use crate::artifacts::{Blob, Edition};
use crate::base::items;
use crate::inventory::Chart;
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::{Catalog, Name, objects_in};
use crate::remote::{Script, script};
use anyhow::{Context, Result};
use base64::prelude::*;
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::read_to_string;

pub const KEEP: &str = "helm.sh/resource-policy";
const OWNER: &str = "meta.helm.sh/release-name";
const OWNER_NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[derive(Clone, Debug, Default)]
pub struct Release {
    pub namespace: String,
    pub revision: u64,
    /// False after a failure, or while Helm is at work.
    pub is_deployed: bool,
    pub values: Value,
    /// With the marks that Helm gives them as it applies them.
    pub objects: Vec<Value>,
    pub chart: Edition,
    /// The files of its chart's own `crds` folder, in base64. Helm stores none of a subchart.
    pub crd_files: Vec<String>,
}

#[derive(Deserialize)]
struct Stored {
    name: String,
    namespace: String,
    version: u64,
    info: Value,
    #[serde(default)]
    config: Value,
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    chart: Value,
}

impl Release {
    /// From Helm's JSON.
    pub fn parse(text: &str) -> Result<Self> {
        let Stored { name, namespace, version, info, config, manifest, chart } = serde_json::from_str(text)?;
        let marks = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": {OWNER: name, OWNER_NAMESPACE: namespace},
        }});
        let mut objects = objects_in(&manifest).map_err(anyhow::Error::msg)?;
        objects.iter_mut().for_each(|object| {
            marks.as_object().into_iter().for_each(|marks| crate::base::merge::merge(object, marks))
        });
        let is_crd =
            |name: &str| name.starts_with("crds/") && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end));
        let crd_files = items(&chart["files"]).filter(|file| file["name"].as_str().is_some_and(is_crd));
        Ok(Self {
            namespace,
            revision: version,
            is_deployed: info["status"] == "deployed",
            values: config,
            objects,
            chart: Edition::deserialize(&chart["metadata"]).context("it names no chart")?,
            crd_files: crd_files.filter_map(|file| file["data"].as_str().map(Into::into)).collect(),
        })
    }

    pub fn crds(&self) -> Result<Vec<Value>> {
        let read =
            |file: &String| objects_in(&String::from_utf8(BASE64_STANDARD.decode(file)?)?).map_err(anyhow::Error::msg);
        Ok(self.crd_files.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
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
        let both = |older: Release, newer: Release| match newer.is_deployed {
            true => newer,
            false => Release {
                objects: [older.objects, newer.objects].concat(),
                chart: older.chart,
                crd_files: older.crd_files,
                ..newer
            },
        };
        found.extend(stored.into_iter().reduce(both).map(|release| (name.to_owned(), release)));
    }
    Ok(found)
}

pub fn with_helm(chart: &Chart, script: Script) -> Script {
    let library = script!("cluster/addons/helm-lib").var("values", json!(chart.values));
    script.behind(library.var("release", &chart.name).var("namespace", &chart.namespace))
}

/// What Helm would make of the chart now. It changes nothing.
pub async fn render(kube: &Kube, chart: &Chart, package: &Blob) -> Result<Release> {
    let archive = BASE64_STANDARD.encode(package.bytes()?);
    Release::parse(
        &kube.master().read(&with_helm(chart, script!("cluster/addons/render").var("archive", archive))).await?,
    )
}

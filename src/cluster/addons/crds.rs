//! A chart's `crds` folders. Helm applies them at a first install, and never again.

use super::Addon;
use super::live::Live;
use super::release::{owner, with_helm};
use crate::artifacts::Blob;
use crate::base::items;
use crate::inventory::Chart;
use crate::kube::Kube;
use crate::kube::objects::{Name, api_of, objects_in};
use crate::remote::script;
use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::Value;

/// Those that Helm would install with these values.
pub async fn of_chart(kube: &Kube, chart: &Chart, package: &Blob) -> Result<Vec<Value>> {
    let script = script!("cluster/addons/crds").var("archive", BASE64_STANDARD.encode(package.bytes()?));
    let text = kube.master().read(&with_helm(chart, script)).await?;
    objects_in(&text).map_err(anyhow::Error::msg).context("the chart's crds folder cannot be read")
}

/// Reads them from the cluster, and returns those that are the chart's to set.
pub async fn claimed(kube: &Kube, live: &mut Live, addon: &Addon, crds: Vec<Value>) -> Result<Vec<(Name, Value)>> {
    let named: Vec<_> = crds.into_iter().map(|crd| (live.catalog.name(&crd, addon.namespace()), crd)).collect();
    live.add(kube, named.iter().map(|(name, crd)| (name.clone(), Some(api_of(crd).1.into()))).collect()).await?;
    Ok(named.into_iter().filter(|(name, crd)| is_its_own(live, addon, name, crd)).collect())
}

/// Charts often carry a copy of another project's CRD, and an older schema drops fields from stored objects.
pub fn is_its_own(live: &Live, addon: &Addon, name: &Name, crd: &Value) -> bool {
    let found = live.objects.get(name).unwrap_or(&Value::Null);
    let is_declared = addon.yields.contains(&name.name) || owner(found).is_some_and(|by| Some(&*by) != addon.release());
    let was_replaced = items(&found["metadata"]["managedFields"])
        .any(|entry| entry["manager"] != "helm" && !entry["fieldsV1"]["f:spec"]["f:versions"].is_null());
    let release = addon.release().and_then(|release| live.releases.get(release));
    let is_unchanged = || release.is_some_and(|release| release.crds().is_ok_and(|old| old.contains(crd)));
    !(is_declared || was_replaced && is_unchanged())
}

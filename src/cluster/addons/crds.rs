//! A chart's `crds` folders. Helm applies them at a first install, and never again.

use super::live::{Live, in_version_of};
use super::release::{Release, owner, with_package};
use super::{Addon, Notes};
use crate::artifacts::{Blob, Edition};
use crate::base::merge::{Zeros, equivalent};
use crate::inventory::{Chart, ChartSource};
use crate::kube::Kube;
use crate::kube::objects::{Name, objects_in};
use crate::remote::script;
use anyhow::{Context, Result};
use serde_json::{Value, json};

/// What the inventory changes about a release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Nothing,
    /// Its values, or where it comes from. A chart's files may have been edited besides.
    Settings,
    Chart,
}

impl Change {
    pub fn of(addon: &Addon, notes: &Notes, chart: &Chart, package: &Blob, release: &Release) -> Result<Self> {
        if !addon.has_changed(notes) {
            return Ok(Self::Nothing);
        }
        let was_edited = matches!(chart.source, ChartSource::Local(_))
            && addon.id.noted(notes).is_some()
            && equivalent(&release.values, &json!(chart.values), Zeros::Count);
        Ok(if was_edited || Edition::of(package)? != release.chart.metadata { Self::Chart } else { Self::Settings })
    }
}

/// Those that Helm would install with these values.
pub async fn of_chart(kube: &Kube, chart: &Chart, package: &Blob) -> Result<Vec<Value>> {
    let text = with_package(kube, chart, package, script!("cluster/addons/crds")).await?;
    objects_in(&text).map_err(anyhow::Error::msg).context("the chart's crds folder cannot be read")
}

/// Reads them from the cluster, and returns those that are the chart's to set.
pub async fn claimed(
    kube: &Kube,
    live: &mut Live,
    addon: &Addon,
    crds: Vec<Value>,
    change: Change,
) -> Result<Vec<(Name, Value)>> {
    let named: Vec<_> = crds.into_iter().map(|crd| (live.catalog.name(&crd, addon.namespace()), crd)).collect();
    live.add(kube, named.iter().map(|(name, crd)| in_version_of(name, crd)).collect()).await?;
    Ok(named.into_iter().filter(|(name, crd)| is_due(live, addon, name, crd, change)).collect())
}

/// Charts often carry a copy of another project's CRD, and an older schema drops fields from stored objects.
/// Nothing says which of two is the newer, so one that exists is replaced only when the chart's own copy changes.
pub fn is_due(live: &Live, addon: &Addon, name: &Name, crd: &Value, change: Change) -> bool {
    let found = live.objects.get(name).unwrap_or(&Value::Null);
    let is_declared = addon.yields.contains(&name.name) || owner(found).is_some_and(|by| Some(&*by) != addon.release());
    let has_changed = || {
        let Some(Ok(stored)) = live.release_of(addon).map(Release::crds) else { return false };
        let is_stored = stored.iter().any(|old| old["metadata"]["name"] == crd["metadata"]["name"]);
        // Helm stores no copy of a subchart's.
        if is_stored { !stored.contains(crd) } else { change == Change::Chart }
    };
    !is_declared && (!live.may_exist(name) || change != Change::Nothing && has_changed())
}

//! The work of applying an add-on, and of repairing one.

use super::crds::Change;
use super::live::Live;
use super::prune::{Doomed, holds_data};
use super::release::{KEEP, releases, render, with_helm};
use super::{Addon, Content, claims, crds, drift, notes};
use crate::artifacts::Blob;
use crate::graph::{BRIEFLY, Context, Work, retry};
use crate::host::install::CACHE;
use crate::host::upload::upload;
use crate::inventory::{Chart, ChartSource};
use crate::kube::batch::Call;
use crate::kube::{Kube, SETTINGS_MAP, documents};
use crate::model::notes::{CNI_VERSION, MIGRATING};
use crate::remote::script;
use anyhow::{Context as _, Result};
use itertools::Itertools;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// The wait for health would take a pod that has yet to be replaced for a good one. They would never all be
/// with a dead node, or with one that has yet to take its turn in a migration.
fn awaits_pods(cx: &Context, is_network: bool) -> bool {
    let settled = cx.cluster().filter(|cluster| cluster.noted(MIGRATING).is_none());
    is_network && settled.is_some_and(|cluster| cluster.nodes.values().all(|node| node.ready))
}

/// A server-side apply, of a whole manifest or of some of an add-on's objects.
pub struct Apply {
    text: String,
    manager: &'static str,
    is_network: bool,
}

impl Work for Apply {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let script = script!("cluster/addons/apply").var("text", &self.text).var("manager", self.manager);
        let script = script.flag("await_pods", awaits_pods(cx, self.is_network));
        cx.change(&script.var("patience", cx.patience().as_secs())).await
    }
}

/// Applies it, then notes its hash in kbs's ConfigMap.
impl Work for Addon {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        match &self.content {
            Content::Manifest(text, _) => self.applying(text.to_string()).perform(cx).await?,
            Content::Chart(chart) => self.install(cx, chart).await?,
        }
        // First, since a run that is cut off between the two must not leave an old hash that counts.
        if let Some(former) = cx.cluster().and_then(|cluster| cluster.former_keys.get(&self.id.key())) {
            cx.patch(&["-n", "kube-system", "configmap", SETTINGS_MAP], &json!({"data": {former: null}})).await?;
        }
        cx.note_setting(&self.id.key(), &self.hash).await
    }
}

impl Addon {
    pub(super) fn manager(&self) -> &'static str {
        if self.release().is_some() { "helm" } else { "kbs" }
    }

    pub(super) fn applying(&self, text: String) -> Apply {
        Apply { text, manager: self.manager(), is_network: self.is_network }
    }

    async fn install(&self, cx: &Context<'_>, chart: &Chart) -> Result<()> {
        let (kube, path) = (cx.kube(), format!("{CACHE}/{}.tgz", self.id.key()));
        let mut live = match cx.cluster() {
            Some(_) => retry(BRIEFLY, async || Live::outline(kube, self.release()).await).await?,
            None => Live::default(),
        };
        let running = live.release_of(self);
        let package = cx.run.store.chart_over(chart, running.map(|release| &release.chart.metadata)).await?;
        upload(cx, cx.remote(), &package, &path).await?;
        if let Some(release) = running {
            let change = Change::of(self, notes(cx.cluster()), chart, &package, release)?;
            let carried = crds::of_chart(kube, chart, &package).await?;
            let own = crds::claimed(kube, &mut live, self, carried, change).await?;
            let own = own.iter().map(|(name, crd)| drift::wanted(name, crd, live.objects.get(name))).collect_vec();
            if !own.is_empty() {
                Apply { is_network: false, ..self.applying(documents::stream(&own)) }.perform(cx).await?;
            }
            retry(BRIEFLY, async || self.guard_data(kube, chart, &package).await).await?;
        }
        let script = script!("cluster/addons/chart").var("path", path).var("patience", cx.patience().as_secs());
        let script = script.flag("privileged", self.is_network && chart.namespace != "kube-system");
        cx.change(&with_helm(chart, script.flag("await_pods", awaits_pods(cx, self.is_network)))).await?;

        let installed = cx.retry(async || releases(kube, self.release()).await).await?;
        let release = installed.into_values().next().context("Helm stored no release")?;
        if let (ChartSource::Remote { version: Some(version), .. }, true) = (&chart.source, self.is_network) {
            cx.note_setting(CNI_VERSION, version).await?;
        }
        cx.note_setting(&self.id.revision_key(), &release.revision.to_string()).await
    }

    /// Helm deletes what leaves a chart, unless the live object asks to be kept.
    async fn guard_data(&self, kube: &Kube, chart: &Chart, package: &Blob) -> Result<()> {
        let mut live = Live::outline(kube, self.release()).await?;
        let mut leaving: BTreeSet<_> = live.held_by(self).map(|(name, _)| name).collect();
        // Where the chart cannot be rendered yet, anything may leave.
        if !leaving.is_empty()
            && let Ok(next) = render(kube, chart, package).await
        {
            next.names(&live.catalog).for_each(|name| _ = leaving.remove(&name));
        }
        live.add(kube, leaving.into_iter().map(|name| (name, None)).collect()).await?;
        let found = live.objects.keys().filter_map(|name| Some((name.clone(), Doomed::new(&live, name, true)?)));
        let (kept, going): (BTreeMap<_, _>, _) = found.partition(|(name, _)| holds_data(name));
        let keep = json!({"metadata": {"annotations": {KEEP: "keep"}}});
        kube.all(&kept.values().map(|object| Call::merge(&object.path, &keep)).collect_vec()).await?;
        claims::free(kube, &going).await
    }
}

//! The work of applying an add-on, and of repairing one.

use super::crds::Change;
use super::ledger::uid;
use super::live::Live;
use super::prune::holds_data;
use super::release::{KEEP, releases, render, with_helm};
use super::{Addon, Content, claims, crds, drift};
use crate::artifacts::Blob;
use crate::graph::{BRIEFLY, Context, Work, retry};
use crate::host::install::CACHE;
use crate::host::upload::upload;
use crate::inventory::{Chart, ChartSource};
use crate::kube::batch::Call;
use crate::kube::{SETTINGS_MAP, documents};
use crate::model::notes::CNI_VERSION;
use crate::remote::script;
use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The wait for health would take a pod that has yet to be replaced for a good one. With a dead node they would never all be.
fn awaits_pods(cx: &Context, is_network: bool) -> bool {
    is_network && cx.run.facts.cluster.as_ref().is_some_and(|cluster| cluster.nodes.values().all(|node| node.ready))
}

async fn apply_objects(cx: &Context<'_>, text: &str, manager: &str, is_network: bool) -> Result<()> {
    let script = script!("cluster/addons/apply").var("text", text).var("manager", manager);
    cx.change(&script.flag("await_pods", awaits_pods(cx, is_network)).var("patience", cx.patience().as_secs())).await
}

/// Applies it, then notes its hash in kbs's ConfigMap.
impl Work for Addon {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        match &self.content {
            Content::Manifest { text, .. } => apply_objects(cx, text, "kbs", self.is_network).await?,
            Content::Chart(chart) => self.install(cx, chart).await?,
        }
        // First, since a run that is cut off between the two must not leave an old hash that counts.
        if let Some(former) = cx.cluster().and_then(|cluster| cluster.former_keys.get(&self.id.key())) {
            let (map, removal) = (["-n", "kube-system", "configmap", SETTINGS_MAP], json!({"data": {former: null}}));
            retry(cx.patience(), async || cx.kube().patch(&map, &removal).await).await?;
        }
        cx.note_setting(&self.id.key(), &self.hash).await
    }
}

impl Addon {
    async fn install(&self, cx: &Context<'_>, chart: &Chart) -> Result<()> {
        let path = format!("{CACHE}/{}.tgz", self.id.key());
        let mut live = match cx.run.facts.cluster {
            Some(_) => retry(BRIEFLY, async || Live::outline(cx.kube(), self.release()).await).await?,
            None => Live::default(),
        };
        let running = live.releases.values().next().map(|release| release.chart.clone());
        let package = cx.run.store.chart_over(chart, running.as_ref()).await?;
        upload(cx, cx.remote(), &package, &path).await?;
        if let Some((release, cluster)) = live.releases.values().next().zip(cx.run.facts.cluster.as_ref()) {
            let change = Change::of(self, &cluster.settings, chart, &package, release)?;
            self.apply_crds(cx, chart, &package, &mut live, change).await?;
            retry(BRIEFLY, async || self.guard_data(cx, chart, &package).await).await?;
        }
        let script = script!("cluster/addons/chart").var("path", path).var("patience", cx.patience().as_secs());
        let script = script.flag("await_pods", awaits_pods(cx, self.is_network));
        cx.change(&with_helm(chart, script.flag("privileged", self.is_network && chart.namespace != "kube-system")))
            .await?;

        let installed = retry(cx.patience(), async || releases(cx.kube(), self.release()).await).await?;
        let release = installed.into_values().next().context("Helm stored no release")?;
        if let (ChartSource::Remote { version: Some(version), .. }, true) = (&chart.source, self.is_network) {
            cx.note_setting(CNI_VERSION, version).await?;
        }
        cx.note_setting(&self.id.revision_key(), &release.revision.to_string()).await
    }

    async fn apply_crds(
        &self,
        cx: &Context<'_>,
        chart: &Chart,
        package: &Blob,
        live: &mut Live,
        change: Change,
    ) -> Result<()> {
        let own =
            crds::claimed(cx.kube(), live, self, crds::of_chart(cx.kube(), chart, package).await?, change).await?;
        let objects: Vec<_> = own.iter().map(|(name, crd)| drift::wanted(name, crd, live.objects.get(name))).collect();
        if objects.is_empty() { Ok(()) } else { apply_objects(cx, &documents::stream(&objects), "helm", false).await }
    }

    /// Helm deletes what leaves a chart, unless the live object asks to be kept.
    async fn guard_data(&self, cx: &Context<'_>, chart: &Chart, package: &Blob) -> Result<()> {
        let mut live = Live::outline(cx.kube(), self.release()).await?;
        let mut leaving: BTreeSet<_> = live.held_by(self).map(|(name, _)| name).collect();
        // Where the chart cannot be rendered yet, anything may leave.
        if !leaving.is_empty()
            && let Ok(next) = render(cx.kube(), chart, package).await
        {
            next.names(&live.catalog).for_each(|name| _ = leaving.remove(&name));
        }
        live.add(cx.kube(), leaving.into_iter().map(|name| (name, None)).collect()).await?;
        let found =
            live.objects.iter().filter_map(|(name, object)| Some((name, live.catalog.path(name, None)?, uid(object))));
        let (kept, going): (Vec<_>, Vec<_>) = found.partition(|(name, ..)| holds_data(name));
        let keep = json!({"metadata": {"annotations": {KEEP: "keep"}}});
        cx.kube().all(&kept.iter().map(|(_, path, _)| Call::merge(path, &keep)).collect::<Vec<_>>()).await?;
        claims::free(cx.kube(), going.iter().map(|(name, path, uid)| (*name, path.as_str(), uid.clone()))).await
    }
}

/// Only the objects that drifted, so that a finished Job does not run again and a chart makes no new password.
pub struct Repair {
    pub objects: Vec<Value>,
    pub manager: &'static str,
    pub is_network: bool,
}

impl Work for Repair {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        apply_objects(cx, &documents::stream(&self.objects), self.manager, self.is_network).await
    }
}

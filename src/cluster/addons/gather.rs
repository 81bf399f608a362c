//! Reads the inventory's add-ons from files, the cache and the network.

use super::{Addon, Content, Id, notes};
use crate::artifacts::Store;
use crate::base::{one_line, sha256};
use crate::cluster::network::{self, PodNetwork};
use crate::inventory::{Chart, ChartSource, Manifest};
use crate::model::World;
use anyhow::Result;
use serde_json::json;

/// In their order. A chart that is known to be installed is not downloaded.
pub async fn gather(store: &Store, world: &World<'_>) -> Result<Vec<Addon>> {
    let mut addons = pod_network(store, world).await?;
    for manifest in &world.inventory.manifests {
        let (Manifest::Url { url: source, .. } | Manifest::Text { name: source, .. }) = manifest;
        let id = Id::Manifest(source.clone());
        addons.push(match (store.manifest(manifest).await, manifest) {
            (Ok(text), _) => Addon::of_manifest(id, text),
            // It is applied already, so a server that is gone need not stop the run.
            (Err(error), Manifest::Url { sha256: Some(pinned), .. }) if id.noted(notes(world)) == Some(pinned) => {
                let content = Content::Manifest { text: "".into(), objects: Err(one_line(&format!("{error:#}"))) };
                Addon { id, hash: pinned.clone(), content, is_network: false }
            }
            (Err(error), _) => return Err(error),
        });
    }
    for chart in &world.inventory.charts {
        addons.push(of_chart(store, chart.clone()).await?);
    }
    Ok(addons)
}

async fn of_chart(store: &Store, chart: Chart) -> Result<Addon> {
    let source = match &chart.source {
        ChartSource::Local(_) => json!(store.chart(&chart).await?.sha256),
        ChartSource::Remote { .. } if chart.sha256.is_some() => json!(chart.sha256),
        ChartSource::Remote { repo, chart, version } => json!([repo, chart, version]),
    };
    let hash = sha256(json!([source, chart.values]).to_string());
    Ok(Addon::of_chart(chart, hash))
}

async fn pod_network(store: &Store, world: &World<'_>) -> Result<Vec<Addon>> {
    let (asked, spec, notes) = (&world.inventory.network, &world.spec, notes(world));
    let own = network::named(&spec.cni).filter(|_| network::is_kbss(world));
    // A run that was cut off may have noted a new MTU, and not applied it.
    let outdated = Id::PodNetwork.noted(notes).is_none()
        || notes.get("mtu") != spec.mtu.map(|mtu| mtu.to_string()).as_ref()
        || world.members().any(|machine| network::mtu::is_behind(world, machine));
    if let Some(manifest) = asked.manifest.clone().or_else(|| own?.manifest().filter(|_| outdated)) {
        let fit = |text, network: &&dyn PodNetwork| network.fitted(text, spec);
        let text = network::ALL.iter().try_fold(store.manifest(&manifest).await?, fit)?;
        return Ok(vec![Addon::of_manifest(Id::PodNetwork, text)]);
    }
    let mut addons = Vec::new();
    for chart in own.map(|own| own.charts(spec, &asked.values)).unwrap_or_default() {
        let addon = Addon { is_network: true, ..of_chart(store, chart).await? };
        // An inventory that does not name the pod network says nothing of its values, so they stay.
        if asked.cni.is_some() || addon.id.noted(notes).is_none() {
            addons.push(addon);
        }
    }
    Ok(addons)
}

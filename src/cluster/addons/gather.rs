//! Reads the inventory's add-ons from files, the cache and the network.

use super::{Addon, Id, notes};
use crate::artifacts::Store;
use crate::base::{one_line, sha256};
use crate::cluster::network::{self, PodNetwork, policies};
use crate::inventory::{Chart, ChartSource, Manifest};
use crate::kube::policies::Enforcer;
use crate::model::spec::Spec;
use crate::model::{World, some_of};
use anyhow::Result;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

/// For a download that only serves a comparison.
const PATIENCE: Duration = Duration::from_secs(10);

/// In their order. A chart that is known to be installed is not downloaded.
pub async fn gather(store: &Store, world: &World<'_>) -> Result<Vec<Addon>> {
    let mut addons = pod_network(store, world).await?;
    for manifest in &world.inventory.manifests {
        let (Manifest::Url { url: source, .. } | Manifest::Text { name: source, .. }) = manifest;
        let id = Id::Manifest(source.clone());
        addons.push(match (store.manifest(manifest).await, manifest) {
            (Ok(text), _) => Addon::of_manifest(id, text),
            // It is applied already, so a server that is gone need not stop the run.
            (Err(error), Manifest::Url { sha256: Some(pinned), .. })
                if id.noted(notes(world.cluster)) == Some(pinned) =>
            {
                Addon::unread(id, pinned, one_line(&format!("{error:#}")))
            }
            (Err(error), _) => return Err(error),
        });
    }
    for chart in &world.inventory.charts {
        addons.push(of_chart(store, chart.clone()).await?);
    }
    let brings_an_enforcer = || addons.iter().flat_map(Addon::daemon_sets).any(|set| Enforcer::of(&set).is_some());
    if policies::is_wanted(world) && (policies::is_installed(world) || !brings_an_enforcer()) {
        let behind_network = addons.iter().take_while(|addon| addon.is_network).count();
        addons.insert(behind_network, Addon::of_manifest(Id::Policies, policies::objects::manifest(&world.spec)));
    }
    let crds = addons.iter().flat_map(Addon::objects).filter(|object| object["kind"] == "CustomResourceDefinition");
    let declared: BTreeSet<String> = crds.filter_map(|crd| crd["metadata"]["name"].as_str().map(Into::into)).collect();
    Ok(addons.into_iter().map(|addon| Addon { yields: declared.clone(), ..addon }).collect())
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
    let (asked, spec, notes) = (&world.inventory.network, &world.spec, notes(world.cluster));
    let own = network::named(&spec.cni).filter(|_| network::is_kbss(world));
    if let Some(manifest) = &asked.manifest {
        return Ok(vec![fitted(store, world, manifest).await?]);
    }
    if let Some((own, manifest)) = own.and_then(|own| Some((own, own.manifest()?))) {
        return Ok(vec![pinned_network(store, world, own.profile().name, &manifest).await?]);
    }
    let mut addons = Vec::new();
    for chart in own.map(|own| network_charts(store, world, own)).unwrap_or_default() {
        let addon = of_chart(store, chart).await?;
        // An inventory that does not name the pod network says nothing of its values, so they stay.
        let is_as_installed = asked.cni.is_none() && addon.id.noted(notes).is_some();
        addons.push(Addon { is_network: true, is_as_installed, ..addon });
    }
    Ok(addons)
}

/// Where no release is named or runs, a bundle's counts as the pinned one.
fn network_charts(store: &Store, world: &World, own: &dyn PodNetwork) -> Vec<Chart> {
    let (spec, values) = (&world.spec, &world.inventory.network.values);
    let earlier = own.profile().pins.iter().skip(1).map(|(release, _)| *release).filter(|_| spec.cni_version.is_none());
    let of_release = |release: &str| own.charts(&Spec { cni_version: Some(release.into()), ..spec.clone() }, values);
    let bundled = earlier.map(of_release).find(|charts| charts.iter().all(|chart| store.bundle_holds(chart)));
    bundled.unwrap_or_else(|| own.charts(spec, values))
}

async fn fitted(store: &Store, world: &World<'_>, manifest: &Manifest) -> Result<Addon> {
    let fit = |text, network: &&dyn PodNetwork| network.fitted(text, &world.spec);
    Ok(Addon::of_manifest(Id::PodNetwork, network::ALL.iter().try_fold(store.manifest(manifest).await?, fit)?))
}

/// It is compared only with what was applied from it, so that a repair is never an upgrade or a second pod network.
async fn pinned_network(store: &Store, world: &World<'_>, name: &str, manifest: &Manifest) -> Result<Addon> {
    let notes = notes(world.cluster);
    // A run that was cut off may have noted a new MTU, and not applied it.
    let has_mtu = notes.get("mtu") == world.spec.mtu.map(|mtu| mtu.to_string()).as_ref()
        && !world.members().any(|machine| network::mtu::is_behind(world, machine));
    let sets = world.cluster.iter().flat_map(|cluster| &cluster.daemon_sets);
    let running: Vec<_> = sets.filter(|set| set.is_pod_network && !set.is_proxy()).map(|set| &set.name).collect();
    let Some(applied) = Id::PodNetwork.noted(notes).filter(|_| has_mtu && !running.is_empty()) else {
        return fitted(store, world, manifest).await;
    };
    let why = if running.iter().any(|set| set.contains(name)) {
        match tokio::time::timeout(PATIENCE, fitted(store, world, manifest)).await {
            Ok(Ok(addon)) if addon.hash == *applied => return Ok(addon),
            Ok(Ok(_)) => format!("it is not the {name} that this kbs pins"),
            Ok(Err(error)) => one_line(&format!("{error:#}")),
            Err(_) => "its manifest cannot be downloaded".into(),
        }
    } else {
        format!("{} runs in place of {name}", some_of(running))
    };
    Ok(Addon::unread(Id::PodNetwork, applied, format!("{why}. Give its manifest in `network.manifest`")))
}

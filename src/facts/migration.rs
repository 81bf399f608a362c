//! Brings what older releases stored into today's form, so that no other code has to know of it.
//!
//! Only the facts change, and nothing on a host. A key or field that an older release never wrote reads as unset,
//! and needs nothing here.

use super::{ClusterFacts, Facts, HELD_MANIFESTS, HostFacts, Key};
use crate::base::sha256;
use crate::inventory::{Inventory, Manifest};

impl Facts {
    pub fn migrate(&mut self, inventory: &Inventory) {
        for (host, listed) in self.hosts.iter_mut().zip(&inventory.hosts) {
            if let Ok(host) = host {
                mark_restore(host, &listed.host);
            }
        }
        if let Some(cluster) = &mut self.cluster {
            rename_add_on_notes(cluster, inventory);
        }
    }
}

/// Up to 0.2.0, only the manifests that it held back showed that a restore was cut off. So it is with a lost record.
fn mark_restore(host: &mut HostFacts, name: &str) {
    if host.files.keys().any(|path| path.starts_with(HELD_MANIFESTS)) {
        host.record.add_unless_set(Key::Restoring, &format!("kbs restore --from {name}"));
    }
}

/// 0.1.0 named an add-on's note after its words in a plan. That note goes when the add-on is next applied, so where it
/// stands it is the newer.
fn rename_add_on_notes(cluster: &mut ClusterFacts, inventory: &Inventory) {
    let short = |text: &str| sha256(text)[..16].to_owned();
    let manifests = inventory.manifests.iter().map(|manifest| {
        let (Manifest::Url { url: source, .. } | Manifest::Text { name: source, .. }) = manifest;
        (source.clone(), format!("applied-manifest-{}", short(source)))
    });
    let charts = inventory.charts.iter().map(|chart| {
        let release = format!("{}/{}", chart.namespace, chart.name);
        (format!("the chart {release}"), format!("applied-chart-{}", short(&release)))
    });
    for (words, key) in manifests.chain(charts).chain([("the pod network".into(), "applied-pod-network".into())]) {
        let former = format!("applied-{}", short(&words));
        if let Some(hash) = cluster.settings.remove(&former) {
            cluster.settings.insert(key.clone(), hash);
            cluster.former_keys.insert(key, former);
        }
    }
}

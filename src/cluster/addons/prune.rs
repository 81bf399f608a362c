//! What has left the inventory: which of it may go, and its removal.

use super::ledger::{Entry, uid};
use super::live::Live;
use super::release::{KEEP, owner, revisions};
use super::{Addon, Content, Id, claims, is_listed};
use crate::base::{items, joined};
use crate::graph::{Consent, Context, Disturbs, Step, Work};
use crate::kube::DaemonSet;
use crate::kube::batch::Call;
use crate::kube::objects::{Name, api_of};
use crate::model::World;
use anyhow::{Result, ensure};
use derive_more::Display;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Why something that has left the inventory is not deleted.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stays {
    #[display("they may hold data")]
    Data,
    #[display("they belong to the pod network")]
    PodNetwork,
    #[display("their chart asks to keep them")]
    Asked,
    #[display("it did not create them")]
    Foreign,
}

pub fn holds_data(name: &Name) -> bool {
    name.is("apiextensions.k8s.io", "CustomResourceDefinition")
        || ["Namespace", "PersistentVolumeClaim", "PersistentVolume"].iter().any(|kind| name.is("", kind))
}

pub fn makes_a_pod_network(object: &Value) -> bool {
    match (api_of(object).0, object["kind"].as_str()) {
        ("apps", Some("DaemonSet")) => DaemonSet::deserialize(object).is_ok_and(|set| set.is_pod_network),
        ("apps", Some("Deployment")) => object["metadata"]["name"] == "tigera-operator",
        (group, _) => group == "operator.tigera.io",
    }
}

/// A pod network's files may be listed one by one, so its roles and settings are known by the name of its DaemonSet.
fn network_words(world: &World) -> Vec<String> {
    let sets = world.cluster.iter().flat_map(|cluster| &cluster.daemon_sets).filter(|set| set.is_pod_network);
    sets.filter_map(|set| set.name.split('-').find(|word| *word != "kube")).map(Into::into).collect()
}

#[derive(Clone, Debug)]
pub struct Doomed {
    pub(super) path: String,
    pub(super) uid: Option<String>,
    /// Whether it goes as part of a release.
    in_release: bool,
}

impl Doomed {
    pub(super) fn new(live: &Live, name: &Name, in_release: bool) -> Option<Self> {
        Some(Self { path: live.catalog.path(name, None)?, uid: live.objects.get(name).and_then(uid), in_release })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Retired {
    pub objects: BTreeMap<Name, Doomed>,
    pub releases: Vec<String>,
    pub staying: BTreeMap<Name, Stays>,
    pub staying_releases: BTreeMap<String, Stays>,
    /// What the removed releases leave, so that it is named for as long as it is there.
    orphans: Vec<(Name, Entry)>,
}

impl Retired {
    pub fn new(world: &World, live: &Live, addons: &[Addon], coming: &BTreeSet<Name>) -> Self {
        let (inventory, words) = (world.inventory, network_words(world));
        let listed: BTreeSet<_> = addons.iter().flat_map(|addon| live.held_by(addon)).map(|(name, _)| name).collect();
        let is_unread = |addon: &&Addon| matches!(addon.content, Content::Manifest(_, Err(_)));
        let unread: Vec<_> = addons.iter().filter(is_unread).map(|addon| addon.id.key()).collect();
        let left = |name: &Name| live.objects.get(name).filter(|_| !listed.contains(name) && !coming.contains(name));
        let mut retired = Self::default();

        for (name, entry) in live.ledger.objects.iter().filter(|(_, entry)| !unread.contains(&entry.source)) {
            let is_charts = entry.source.starts_with("applied-chart-");
            let retires = if is_charts { inventory.has_charts_key } else { inventory.has_manifests_key };
            // A chart that has never been installed is not rendered, and Helm adopts what is marked as its own.
            let is_adopted = |found: &&Value| owner(found).is_some_and(|release| is_listed(addons, &release));
            let Some(found) = left(name).filter(|found| retires && !is_adopted(found)) else { continue };
            let is_network =
                entry.network || words.iter().any(|word| name.name.contains(word) || name.namespace.contains(word));
            let reasons = [
                (!entry.is_of(found), Stays::Foreign),
                (holds_data(name), Stays::Data),
                (is_network, Stays::PodNetwork),
                (is_charts, Stays::Asked),
            ];
            retired.sort(live, name, reasons, false);
        }
        let unlisted = live.ledger.releases.iter().filter(|(name, _)| !is_listed(addons, name));
        for (name, &created) in unlisted.filter(|_| inventory.has_charts_key) {
            let Some(release) = live.releases.get(name) else { continue };
            if !created || release.objects.iter().any(makes_a_pod_network) {
                retired.staying_releases.insert(name.clone(), if created { Stays::PodNetwork } else { Stays::Foreign });
                continue;
            }
            retired.releases.push(name.clone());
            for part in release.names(&live.catalog) {
                let Some(found) = left(&part).filter(|found| owner(found).as_ref() == Some(name)) else { continue };
                let asks_to_stay = found["metadata"]["annotations"][KEEP] == "keep";
                retired.sort(live, &part, [(holds_data(&part), Stays::Data), (asks_to_stay, Stays::Asked)], true);
                if retired.staying.contains_key(&part) {
                    let source = Id::Chart(name.clone()).key();
                    retired.orphans.push((part, Entry { source, created, uid: uid(found), network: false }));
                }
            }
        }
        retired
    }

    /// Removes these releases, apart from what holds data.
    pub async fn uninstall(cx: &Context<'_>, releases: &[String]) -> Result<()> {
        let mut live = Live::outline(cx.kube(), releases.iter().map(String::as_str)).await?;
        let names = live.releases.values().flat_map(|release| release.names(&live.catalog));
        let names = names.filter(|name| !holds_data(name)).map(|name| (name, None)).collect();
        live.add(cx.kube(), names).await?;
        let found = live.objects.keys().filter_map(|name| Some((name.clone(), Doomed::new(&live, name, true)?)));
        Self { objects: found.collect(), releases: releases.into(), ..Self::default() }.perform(cx).await
    }

    fn sort(&mut self, live: &Live, name: &Name, reasons: impl IntoIterator<Item = (bool, Stays)>, in_release: bool) {
        if let Some((_, why)) = reasons.into_iter().find(|(holds, _)| *holds) {
            self.staying.insert(name.clone(), why);
        } else if let Some(doomed) = Doomed::new(live, name, in_release) {
            self.objects.insert(name.clone(), doomed);
        }
    }

    fn labels(&self) -> Vec<String> {
        let objects = self.objects.iter().filter(|(_, doomed)| !doomed.in_release).map(|(name, _)| name.to_string());
        objects.chain(self.releases.iter().map(|name| format!("the release {name}"))).collect()
    }

    pub fn warnings(&self, prunes: bool) -> Vec<String> {
        let objects = self.staying.iter().map(|(name, why)| (why, name.to_string()));
        let releases = self.staying_releases.iter().map(|(name, why)| (why, format!("the release {name}")));
        let staying = objects.chain(releases).into_group_map().into_iter().sorted().map(|(why, names)| {
            format!("these have left the inventory, and kbs never deletes them, since {why}: {}", names.join(", "))
        });
        let going = Some(self.labels()).filter(|labels| !prunes && !labels.is_empty());
        let going = going.map(|labels| {
            format!("these have left the inventory: {}. `kbs up --prune-add-ons` removes them", labels.join(", "))
        });
        going.into_iter().chain(staying).collect()
    }

    pub fn step(&self) -> Option<Step> {
        let labels = self.labels();
        if labels.is_empty() {
            let forgets = self.staying.values().chain(self.staying_releases.values()).any(|why| *why == Stays::Foreign);
            return forgets
                .then(|| Step::new(None, "add-ons", "forget what kbs did not create", self.clone()).unchanging());
        }
        let diff = self.objects.keys().map(|name| format!("- {name}\n")).collect::<String>();
        let step = Step::new(None, "prune-add-ons", format!("remove {}", labels.join(", ")), self.clone());
        let consent = labels.into_iter().map(|label| Consent::new("delete", label, ""));
        Some(step.disturbing(Disturbs::Stored).showing(diff).asking(consent))
    }

    async fn delete(cx: &Context<'_>, objects: &[(&Name, &Doomed)]) -> Result<()> {
        let deletion = |(_, Doomed { path, uid, .. }): &(_, &Doomed)| {
            Call::delete(path, &json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}}))
        };
        cx.kube().all(&objects.iter().map(deletion).collect_vec()).await?;
        let looks: Vec<_> = objects.iter().map(|(_, doomed)| Call::get(&doomed.path)).collect();
        let gone = async || {
            for ((name, doomed), found) in objects.iter().zip(cx.kube().all(&looks).await?) {
                let Some(found) = found else { continue };
                let finalizers = joined(items(&found["metadata"]["finalizers"]), ", ");
                ensure!(uid(&found) != doomed.uid, "{name} is still there. Its finalizers are [{finalizers}]");
            }
            Ok(())
        };
        cx.retry(gone).await
    }
}

impl Work for Retired {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let mut ledger = Live::outline(cx.kube(), []).await?.ledger;
        ledger.objects.retain(|name, _| self.staying.get(name) != Some(&Stays::Foreign));
        ledger.releases.retain(|name, _| self.staying_releases.get(name) != Some(&Stays::Foreign));
        ledger.objects.extend(self.orphans.iter().cloned());
        ledger.clone().write(cx.kube()).await?;

        claims::free(cx.kube(), &self.objects).await?;
        // An operator has to outlive its own kinds, and a webhook must not outlive its server.
        let (custom, mut rest): (Vec<_>, Vec<_>) = self.objects.iter().partition(|(name, _)| name.is_custom());
        rest.sort_by_key(|(name, _)| name.group != "admissionregistration.k8s.io");
        Self::delete(cx, &custom).await?;
        Self::delete(cx, &rest).await?;
        // Last, since these say what a run that was cut off has yet to delete.
        let records = self.releases.iter().map(|name| Call::delete(revisions(name), &json!({})));
        cx.kube().all(&records.collect_vec()).await?;

        ledger.objects.retain(|name, _| !self.objects.contains_key(name));
        ledger.releases.retain(|name, _| !self.releases.contains(name));
        ledger.write(cx.kube()).await
    }
}

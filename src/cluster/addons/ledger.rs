//! What kbs has applied, so that it knows what has left the inventory and what is its own to delete.

use super::live::Live;
use super::prune::makes_a_pod_network;
use super::{Addon, Id, Notes, notes};
use crate::base::items;
use crate::graph::{Context, Work};
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::{Catalog, Name};
use anyhow::{Context as _, Result, ensure};
use base64::prelude::*;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use std::io::{Read, read_to_string};

const MAP: &str = "kbs-add-ons";
const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/kbs-add-ons";
/// Zipped, since a ConfigMap holds 1 MiB.
const KEY: &str = "applied.json.gz";
const DAMAGED: &str =
    "the ConfigMap kube-system/kbs-add-ons is damaged. Delete it, and `kbs up` writes it anew from the inventory";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub objects: BTreeMap<Name, Entry>,
    /// By `NAMESPACE/RELEASE`: whether kbs installed it first.
    pub releases: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The add-on's key.
    pub source: String,
    /// Whether kbs created it.
    pub created: bool,
    /// `None` until it has been seen.
    pub uid: Option<String>,
    /// Whether it came with a pod network.
    pub network: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    objects: Vec<(Name, Entry)>,
    releases: BTreeMap<String, bool>,
}

pub fn uid(live: &Value) -> Option<String> {
    live["metadata"]["uid"].as_str().map(Into::into)
}

fn birth(live: &Value) -> &Value {
    &live["metadata"]["creationTimestamp"]
}

/// The times at which kbs, or else the others, last wrote to it.
fn writes(live: &Value, by_kbs: bool) -> impl Iterator<Item = &Value> {
    let managers = items(&live["metadata"]["managedFields"]).filter(|entry| entry["subresource"].is_null());
    managers.filter(move |entry| (entry["manager"] == "kbs") == by_kbs).map(|entry| &entry["time"])
}

fn kbs_wrote_it_first(live: &Value) -> bool {
    writes(live, true).any(|time| time == birth(live)) && writes(live, false).all(|time| time != birth(live))
}

/// Of an object that the ledger does not know. `births` are those of its manifest's objects that kbs wrote first.
/// That kbs is its only manager proves nothing, since kubectl hands over the fields of a client-side apply.
fn looks_created(name: &Name, live: &Value, births: &HashSet<&Value>) -> bool {
    let came_with_them = births.contains(birth(live)) && writes(live, false).next().is_none();
    // The cluster makes this service account with each namespace.
    kbs_wrote_it_first(live) || came_with_them && name.name != "default"
}

impl Entry {
    /// Whether `live` is the very object that kbs created.
    pub fn is_of(&self, live: &Value) -> bool {
        let managers = &live["metadata"]["managedFields"];
        let is_applied = || managers.is_null() || items(managers).any(|entry| entry["manager"] == "kbs");
        self.created && if self.uid.is_some() { self.uid == uid(live) } else { is_applied() }
    }
}

impl Ledger {
    pub fn call() -> Call {
        Call::get(PATH)
    }

    pub fn parse(map: Option<&Value>, catalog: &Catalog) -> Result<Self> {
        let Some(map) = map else { return Ok(Self::default()) };
        ensure!(
            map["data"]["format"].as_str().is_none_or(|format| format == "1"),
            "a newer kbs wrote the ConfigMap kube-system/{MAP}. Use that one"
        );
        let read = || -> Result<Stored> {
            let zipped = BASE64_STANDARD.decode(map["binaryData"][KEY].as_str().context("it is empty")?)?;
            Ok(serde_json::from_str(&read_to_string(GzDecoder::new(&zipped[..]))?)?)
        };
        let Stored { objects, releases } = read().context(DAMAGED)?;
        Ok(Self { objects: objects.into_iter().map(|(name, entry)| (catalog.scoped(name), entry)).collect(), releases })
    }

    pub fn config_map(self) -> Result<Value> {
        let stored =
            serde_json::to_vec(&Stored { objects: self.objects.into_iter().collect(), releases: self.releases })?;
        let mut zipped = Vec::new();
        GzEncoder::new(&stored[..], Compression::default()).read_to_end(&mut zipped)?;
        Ok(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": MAP, "namespace": "kube-system"},
            "data": {"format": "1"}, "binaryData": {KEY: BASE64_STANDARD.encode(zipped)},
        }))
    }

    pub async fn write(self, kube: &Kube) -> Result<()> {
        kube.all(&[Call::apply(PATH, "kbs", &self.config_map()?)]).await.map(drop)
    }

    /// With all of `addons`, and without what has left both the inventory and the cluster.
    pub fn updated(live: &Live, addons: &[Addon], notes: &Notes) -> Self {
        let Self { mut objects, mut releases } = live.ledger.clone();
        objects.retain(|name, _| live.may_exist(name));
        releases.retain(|name, _| live.releases.contains_key(name));
        for addon in addons.iter().filter(|addon| !addon.is_of_network()) {
            let was_applied = addon.id.noted(notes).is_some();
            if let Id::Chart(name) = &addon.id {
                releases.entry(name.clone()).or_insert(was_applied || !live.releases.contains_key(name));
                continue;
            }
            let (source, network) =
                (addon.id.key(), live.held_by(addon).any(|(_, object)| makes_a_pod_network(object)));
            let found = live.held_by(addon).filter_map(|(name, _)| live.objects.get(&name));
            let births = found.filter(|found| kbs_wrote_it_first(found)).map(birth).collect();
            for (name, _) in live.held_by(addon).filter(|(name, _)| !live.unknown.contains_key(name)) {
                let found = live.objects.get(&name);
                let created = match (found, objects.get(&name)) {
                    (None, _) => true,
                    (Some(found), Some(entry)) => entry.is_of(found),
                    (Some(found), None) => looks_created(&name, found, &births),
                };
                objects.insert(name, Entry { source: source.clone(), created, uid: found.and_then(uid), network });
            }
        }
        Self { objects, releases }
    }
}

/// Brings the ledger up to date.
pub struct Remember(pub Vec<Addon>);

impl Work for Remember {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let (addons, notes) = (&self.0, notes(cx.cluster()));
        // kbs 0.1 noted no revision, so the one that it left counts as its own.
        let lacks_revision =
            |addon: &&Addon| !addon.has_changed(notes) && !notes.contains_key(&addon.id.revision_key());
        let update = async || {
            let live = Live::read(cx.kube(), addons).await?;
            for addon in addons.iter().filter(lacks_revision) {
                let Some(release) = live.release_of(addon) else { continue };
                cx.kube().note_setting(&addon.id.revision_key(), &release.revision.to_string()).await?;
            }
            let ledger = Ledger::updated(&live, addons, notes);
            if ledger == live.ledger { Ok(()) } else { ledger.write(cx.kube()).await }
        };
        cx.retry(update).await
    }
}

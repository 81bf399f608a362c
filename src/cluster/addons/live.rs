//! Reads what the cluster holds of the add-ons.

use super::ledger::Ledger;
use super::release::{Release, releases};
use super::{Addon, is_listed};
use crate::base::items;
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::{Catalog, Name, api_of};
use anyhow::Result;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

/// From this many of a kind in one namespace, one list costs less than a call for each.
const WORTH_A_LIST: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Live {
    pub catalog: Catalog,
    pub ledger: Ledger,
    pub releases: BTreeMap<String, Release>,
    pub objects: HashMap<Name, Value>,
    /// What may or may not exist, and why that is not known.
    pub unknown: BTreeMap<Name, String>,
}

/// For [`Live::add`], to read an object in the version of its API that it is `written` in.
pub fn in_version_of(name: &Name, written: &Value) -> (Name, Option<String>) {
    (name.clone(), Some(api_of(written).1.into()))
}

impl Live {
    /// The kinds, the ledger and these releases, with no object yet.
    pub async fn outline<'a>(kube: &Kube, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let calls: Vec<_> = Catalog::calls().into_iter().chain([Ledger::call()]).collect();
        let (answers, releases) = tokio::join!(kube.all(&calls), releases(kube, names));
        let mut answers = answers?;
        let stored = answers.pop().flatten();
        let catalog = Catalog::new(answers.iter().flatten());
        Ok(Self { ledger: Ledger::parse(stored.as_ref(), &catalog)?, catalog, releases: releases?, ..Self::default() })
    }

    /// With the objects of `addons`, and those that the ledger names.
    pub async fn read(kube: &Kube, addons: &[Addon]) -> Result<Self> {
        let mut live = Self::outline(kube, addons.iter().filter_map(Addon::release)).await?;
        let unlisted = live.ledger.releases.keys().map(String::as_str).filter(|name| !is_listed(addons, name));
        let retired = releases(kube, unlisted).await?;
        let of_retired = retired.values().flat_map(|release| release.names(&live.catalog));
        let unlisted = of_retired.chain(live.ledger.objects.keys().cloned()).map(|name| (name, None));
        let listed = addons.iter().flat_map(|addon| live.held_by(addon));
        let wanted = unlisted.chain(listed.map(|(name, object)| in_version_of(&name, object))).collect();
        live.releases.extend(retired);
        live.add(kube, wanted).await?;
        Ok(live)
    }

    pub fn release_of(&self, addon: &Addon) -> Option<&Release> {
        self.releases.get(addon.release()?)
    }

    /// A manifest's objects, or those of a chart's release.
    pub fn held_by<'a>(&'a self, addon: &'a Addon) -> impl Iterator<Item = (Name, &'a Value)> {
        let objects = self.release_of(addon).map_or(addon.objects(), |release| &release.objects);
        objects.iter().map(move |object| (self.catalog.name(object, addon.namespace()), object))
    }

    /// Reads each in the given version of its API, or in the preferred one.
    pub async fn add(&mut self, kube: &Kube, wanted: BTreeMap<Name, Option<String>>) -> Result<()> {
        let mut collections: BTreeMap<String, Vec<(Name, String)>> = BTreeMap::new();
        for (name, version) in wanted {
            let version = version.filter(|version| self.catalog.path(&name, Some(version)).is_some());
            let version = version.as_deref();
            match self.catalog.collection(&name, version).zip(self.catalog.path(&name, version)) {
                Some((collection, path)) => collections.entry(collection).or_default().push((name, path)),
                None if self.catalog.is_silent(&name) => {
                    _ = self.unknown.insert(name, "its API does not answer".into())
                }
                None => {}
            }
        }
        let (mut calls, mut asked) = (Vec::new(), Vec::new());
        for (collection, members) in &collections {
            let are_many = members.len() >= WORTH_A_LIST;
            for some in members.chunks(if are_many { members.len() } else { 1 }) {
                calls.push(Call::get(if are_many { collection } else { &some[0].1 }));
                asked.push(some);
            }
        }
        for (members, answer) in asked.into_iter().zip(kube.batch(&calls).await?) {
            let names = members.iter().map(|(name, _)| name.clone());
            match answer {
                Err(why) => self.unknown.extend(names.map(|name| (name, why.clone()))),
                Ok(None) => {}
                Ok(Some(object)) if members.len() == 1 => self.objects.extend(names.zip([object])),
                Ok(Some(list)) => {
                    let found: HashMap<_, _> =
                        items(&list["items"]).map(|item| (item["metadata"]["name"].as_str(), item)).collect();
                    let copy = |name: &Name| found.get(&Some(name.name.as_str())).map(|item| (*item).clone());
                    self.objects.extend(names.filter_map(|name| copy(&name).map(|item| (name, item))));
                }
            }
        }
        Ok(())
    }

    pub fn may_exist(&self, name: &Name) -> bool {
        self.objects.contains_key(name) || self.unknown.contains_key(name)
    }
}

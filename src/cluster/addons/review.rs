//! Compares the add-ons with the live objects. It changes nothing.

use super::apply::Repair;
use super::crds::Change;
use super::ledger::Ledger;
use super::live::Live;
use super::prune::{Retired, holds_data};
use super::release::{Release, render};
use super::{Addon, Content, Notes, Request, class, crds, diff, drift, notes, volumes};
use crate::artifacts::Store;
use crate::base::merge::{Zeros, differences, equivalent};
use crate::base::{Problem, one_line};
use crate::graph::{Consent, Step, retry};
use crate::inventory::Chart;
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::{Name, api_of};
use crate::model::{World, some_of};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// Without one, as before there is a cluster, add-ons are judged by their hashes.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// By the add-on's key.
    verdicts: HashMap<String, Verdict>,
    /// The names of the declared PersistentVolumes that exist.
    volumes: BTreeSet<String>,
    pub(super) retired: Retired,
    pub(super) ledger_is_behind: bool,
    pub(super) warnings: Vec<String>,
    pub(super) problem: Option<Problem>,
}

#[derive(Clone, Debug, Default)]
struct Verdict {
    /// Whether it is applied as a whole.
    is_due: bool,
    drifted: Vec<(Name, Value)>,
    /// Those of them that exist.
    edited: Vec<Name>,
    diff: String,
}

impl Review {
    pub(super) fn step(&self, addon: &Addon, notes: &Notes) -> Option<Step> {
        let Some(verdict) = self.verdicts.get(&addon.id.key()) else {
            return addon.has_changed(notes).then(|| addon.step(None));
        };
        let step = if verdict.is_due { Some(addon.step(verdict.shown())) } else { self.repair(addon) };
        step.map(|step| step.asking(self.consent(addon, notes)))
    }

    /// An edit by hand may be what keeps the nodes connected.
    pub(super) fn consent(&self, addon: &Addon, notes: &Notes) -> Vec<Consent> {
        let verdict = self.verdicts.get(&addon.id.key()).filter(|_| addon.is_network && !addon.has_changed(notes));
        let undo = |name: &Name| {
            Consent::new("undo the edits to the pod network's", name.to_string(), ", which may cut nodes off")
        };
        verdict.iter().flat_map(|verdict| &verdict.edited).map(undo).collect()
    }

    pub(super) fn has_compared(&self, addon: &Addon) -> bool {
        self.verdicts.contains_key(&addon.id.key())
    }

    pub(super) fn has_volume(&self, name: &str) -> bool {
        self.volumes.contains(name)
    }

    pub(super) fn repair(&self, addon: &Addon) -> Option<Step> {
        let verdict = self.verdicts.get(&addon.id.key())?;
        let (names, objects): (Vec<_>, Vec<_>) = verdict.drifted.iter().cloned().unzip();
        let summary = format!("repair {}: {}", addon.id.label(), some_of(names.iter().map(Name::to_string)));
        let repair = Repair { objects, manager: manager(addon), is_network: addon.is_network };
        (!names.is_empty())
            .then(|| Step { diff: verdict.shown(), ..Step::new(None, addon.step(None).name, summary, repair) })
    }
}

fn manager(addon: &Addon) -> &'static str {
    if addon.release().is_some() { "helm" } else { "kbs" }
}

/// A cluster that cannot be read fails the command, and does not stop the steps that might mend it.
pub async fn review(kube: &Kube, store: &Store, world: &World<'_>, request: &Request<'_>) -> Review {
    let volumes = volumes::addon(world, request);
    let may_retire = !request.joins_only && (world.inventory.has_manifests_key || world.inventory.has_charts_key);
    if request.addons.is_empty() && volumes.is_none() && !may_retire {
        return Review::default();
    }
    // An API server that has just restarted may drop a call.
    let attempt = async || compare(kube, store, world, request.addons, volumes.as_ref()).await;
    let review = retry(Duration::from_secs(5), attempt).await.unwrap_or_else(|error| {
        let message = format!("cannot compare the add-ons with the cluster: {error:#}");
        Review { problem: Some(Problem::failed("manifests", message).coded("AddOnUncompared")), ..Review::default() }
    });
    match request.joins_only {
        // A join reads no other add-on, so all of them would seem retired.
        true => Review { verdicts: review.verdicts, volumes: review.volumes, ..Review::default() },
        false => review,
    }
}

/// One add-on under review.
struct Subject<'a> {
    addon: &'a Addon,
    objects: Vec<(Name, Value)>,
    verdict: Verdict,
}

async fn compare(
    kube: &Kube,
    store: &Store,
    world: &World<'_>,
    addons: &[Addon],
    volumes: Option<&Addon>,
) -> Result<Review> {
    // The volumes stay out of the ledger, since nothing prunes them.
    let all: Vec<_> = volumes.into_iter().chain(addons).cloned().collect();
    let (notes, mut live) = (notes(world), Live::read(kube, &all).await?);
    let (mut subjects, mut warnings) = (Vec::new(), Vec::new());
    for addon in &all {
        let objects = live.held_by(addon).map(|(name, object)| (name, object.clone())).collect();
        let verdict = Verdict { is_due: addon.has_changed(notes), ..Verdict::default() };
        let mut subject = Subject { addon, objects, verdict };
        match &addon.content {
            Content::Chart(chart) => {
                if !addon.is_as_installed {
                    subject.weigh_release(&live, chart, notes);
                }
                subject.read_chart(kube, store, chart, notes, &mut live).await?;
            }
            Content::Manifest { objects: Err(why), .. } => {
                warnings.push(format!("{} is not compared with the cluster: {why}", addon.id.label()))
            }
            Content::Manifest { .. } => {}
        }
        subjects.push(subject);
    }

    let (calls, tried) = judge(&mut subjects, &live, world, &mut warnings);
    for ((at, name, wanted), answer) in tried.into_iter().zip(kube.batch(&calls).await?) {
        let diff = match answer {
            Ok(result) => diff::between(&name, live.objects.get(&name), result.as_ref().unwrap_or(&wanted)),
            // Whether it differs is not known, and a repair would be refused as well.
            Err(why) if !subjects[at].verdict.is_due && why.contains("failed calling webhook") => {
                live.unknown.insert(name, why);
                continue;
            }
            // The server quotes the value that it refuses.
            Err(_) if name.is("", "Secret") => Some(format!("{name}: the API server refuses a dry run\n")),
            Err(why) => Some(format!("{name}: the API server refuses a dry run: {}\n", brief(&why))),
        };
        if let Some(diff) = diff {
            subjects[at].verdict.edited.push(name.clone());
            subjects[at].verdict.add(name, wanted, &diff);
        }
    }
    if let Some(why) = live.unknown.values().next() {
        let names = some_of(live.unknown.keys().map(Name::to_string));
        warnings.push(format!("kbs could not look at {names}: {}", brief(why)));
    }
    let coming: BTreeSet<_> =
        subjects.iter().flat_map(|subject| &subject.objects).map(|(name, _)| name.clone()).collect();
    let volumes = live.objects.keys().filter(|name| name.is("", "PersistentVolume"));
    Ok(Review {
        volumes: volumes.map(|name| name.name.clone()).collect(),
        retired: Retired::new(world, &live, addons, &coming),
        ledger_is_behind: Ledger::updated(&live, addons, notes) != live.ledger,
        verdicts: subjects.into_iter().map(|subject| (subject.addon.id.key(), subject.verdict)).collect(),
        warnings,
        problem: None,
    })
}

/// Without the copy of a whole spec that the server puts in some refusals.
fn brief(why: &str) -> String {
    let why = why.lines().next().unwrap_or("");
    match why.split_once("Invalid value: ") {
        Some((field, rest)) => format!("{field}{}", rest.rsplit(": ").next().unwrap_or("")),
        None => one_line(why),
    }
}

/// Settles what needs no dry run. Returns the calls for the rest, and for each its subject and object.
fn judge(
    subjects: &mut [Subject],
    live: &Live,
    world: &World,
    warnings: &mut Vec<String>,
) -> (Vec<Call>, Vec<(usize, Name, Value)>) {
    // Of several that set one object, the last has its way.
    let (mut last, mut overwritten) = (HashMap::new(), BTreeSet::new());
    for (at, subject) in subjects.iter().enumerate() {
        for (place, (name, _)) in subject.objects.iter().enumerate() {
            last.insert(name.clone(), (at, place));
            overwritten.extend(subject.verdict.is_due.then(|| name.clone()));
        }
    }
    let (mut calls, mut tried) = (Vec::new(), Vec::new());
    for (at, Subject { addon, objects, verdict }) in subjects.iter_mut().enumerate() {
        let counted = objects.iter().enumerate().filter(|(place, (name, _))| last[name] == (at, *place));
        for (name, object) in counted.map(|(_, pair)| pair).filter(|(name, _)| !live.unknown.contains_key(name)) {
            let found = live.objects.get(name);
            let wanted = class::marked(world, name, drift::wanted(name, object, found));
            match (found, live.catalog.path(name, Some(api_of(object).1))) {
                (_, None) if live.catalog.serves(name) => {
                    warnings.push(format!(
                        "{name} in {} has the apiVersion {}, which the cluster does not serve",
                        addon.id.label(),
                        object["apiVersion"]
                    ));
                }
                (Some(found), Some(path))
                    if verdict.is_due
                        || drift::is_suspect(name, &wanted, found, manager(addon)) && !overwritten.contains(name) =>
                {
                    calls.push(Call::dry_run(&path, manager(addon), &wanted));
                    tried.push((at, name.clone(), wanted));
                }
                (Some(_), _) if overwritten.contains(name) => verdict.add(name.clone(), wanted, ""),
                (Some(_), _) => {}
                (None, _) if !verdict.is_due && drift::may_be_gone(name, &wanted) => {}
                (None, _) if verdict.is_due && addon.id.noted(notes(world)).is_none() => {
                    verdict.diff += &format!("+ {name}\n")
                }
                (None, _) => {
                    let diff = diff::between(name, None, &wanted).unwrap_or_default();
                    verdict.add(name.clone(), wanted, &diff);
                }
            }
        }
    }
    (calls, tried)
}

impl Verdict {
    fn shown(&self) -> Option<String> {
        Some(self.diff.clone()).filter(|diff| !diff.is_empty())
    }

    /// What cannot be rendered yet may still install.
    fn unless_failed<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        let tell = |error| self.diff += &format!("its {what} are not compared: {}\n", brief(&format!("{error:#}")));
        result.map_err::<(), _>(tell).ok()
    }

    fn add(&mut self, name: Name, wanted: Value, diff: &str) {
        self.drifted.push((name, wanted));
        self.diff += diff;
    }
}

impl Subject<'_> {
    /// Whether the release is due, for what its hash does not show.
    fn weigh_release(&mut self, live: &Live, chart: &Chart, notes: &Notes) {
        let (addon, verdict, values) = (self.addon, &mut self.verdict, json!(chart.values));
        let Some(release) = addon.release().and_then(|name| live.releases.get(name)) else {
            verdict.is_due = true;
            verdict.diff.extend(addon.id.noted(notes).map(|_| "its release is gone\n"));
            return;
        };
        let is_anothers = notes.get(&addon.id.revision_key()).is_some_and(|own| *own != release.revision.to_string());
        // Only their names, since any value may end up in a Secret.
        let changed = differences(&release.values, &values, Zeros::Count).join(", ");
        let reasons = [
            (!release.is_deployed, format!("its revision {} is not deployed\n", release.revision)),
            (
                release.is_deployed && is_anothers,
                format!("its revision {} is not the one that kbs made\n", release.revision),
            ),
            (!equivalent(&release.values, &values, Zeros::Count), format!("values that change: {changed}\n")),
        ];
        verdict.diff.extend(reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| reason));
        verdict.is_due |= !verdict.diff.is_empty();
    }

    /// Adds the chart's CRDs. A release that is due gets the objects that Helm would render now.
    async fn read_chart(
        &mut self,
        kube: &Kube,
        store: &Store,
        chart: &Chart,
        notes: &Notes,
        live: &mut Live,
    ) -> Result<()> {
        let Some(release) = self.addon.release().and_then(|name| live.releases.get(name)) else { return Ok(()) };
        let (crds, change) = if self.verdict.is_due {
            let before: BTreeSet<_> = std::mem::take(&mut self.objects).into_iter().map(|(name, _)| name).collect();
            let package = store.chart_over(chart, Some(&release.chart)).await;
            let Some(package) = self.verdict.unless_failed("objects", package) else { return Ok(()) };
            let change = Change::of(self.addon, notes, chart, &package, release);
            let (rendered, crds) = tokio::join!(render(kube, chart, &package), crds::of_chart(kube, chart, &package));
            if let Some(rendered) = self.verdict.unless_failed("objects", rendered) {
                self.take_rendered(kube, live, &before, &rendered).await?;
            }
            let both = crds.and_then(|crds| Ok((crds, change?)));
            self.verdict.unless_failed("CRDs", both).unwrap_or((Vec::new(), Change::Nothing))
        } else {
            let unread = || format!("the CRDs of {} cannot be read", self.addon.id.label());
            (release.crds().with_context(unread)?, Change::Nothing)
        };
        // A template that holds the same object has its way.
        self.objects.splice(0..0, crds::claimed(kube, live, self.addon, crds, change).await?);
        Ok(())
    }

    async fn take_rendered(
        &mut self,
        kube: &Kube,
        live: &mut Live,
        before: &BTreeSet<Name>,
        rendered: &Release,
    ) -> Result<()> {
        let verdict = &mut self.verdict;
        self.objects = rendered.names(&live.catalog).zip(rendered.objects.iter().cloned()).collect();
        let after: BTreeMap<_, _> =
            self.objects.iter().map(|(name, object)| (name.clone(), Some(api_of(object).1.into()))).collect();
        for name in before.iter().filter(|name| !after.contains_key(name)) {
            verdict.diff += &if holds_data(name) {
                format!("{name} leaves the chart, and is kept\n")
            } else {
                format!("- {name}\n")
            };
        }
        live.add(kube, after).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::addons::Id;
    use crate::kube::objects::Catalog;

    #[test]
    fn only_an_edit_to_an_unchanged_pod_network_needs_consent() {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
        let name = Catalog::default().name(&object, "default");
        let asks = |id: Id, exists: bool, noted: &str, is_due| {
            let addon = Addon { hash: "same".into(), ..Addon::of_manifest(id, String::new()) };
            let (drifted, edited) =
                (vec![(name.clone(), object.clone())], Vec::from_iter(exists.then(|| name.clone())));
            let verdicts = [(addon.id.key(), Verdict { is_due, drifted, edited, diff: String::new() })].into();
            let notes = [(addon.id.key(), noted.into())].into();
            !Review { verdicts, ..Review::default() }.step(&addon, &notes).unwrap().consent.is_empty()
        };
        assert!(asks(Id::PodNetwork, true, "same", false) && asks(Id::PodNetwork, true, "same", true));
        assert!(!asks(Id::PodNetwork, false, "same", false) && !asks(Id::PodNetwork, true, "older", true));
        assert!(!asks(Id::Manifest("a.yaml".into()), true, "same", false));
    }
}

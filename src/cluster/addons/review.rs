//! Compares the add-ons with the live objects. It changes nothing.

use super::apply::Repair;
use super::ledger::Ledger;
use super::live::Live;
use super::prune::{Retired, holds_data};
use super::release::render;
use super::{Addon, Content, Notes, class, diff, drift, notes};
use crate::artifacts::Store;
use crate::base::merge::{Zeros, differences, equivalent};
use crate::base::{Exit, Problem, one_line};
use crate::graph::{Step, retry};
use crate::inventory::Chart;
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::{Name, api_of};
use crate::model::{World, some_of};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// Without one, as before there is a cluster, add-ons are judged by their hashes.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// By the add-on's key.
    verdicts: HashMap<String, Verdict>,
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
    diff: String,
}

impl Review {
    pub(super) fn step(&self, addon: &Addon, notes: &Notes) -> Option<Step> {
        let Some(verdict) = self.verdicts.get(&addon.id.key()) else {
            return addon.has_changed(notes).then(|| addon.step(None));
        };
        let diff = Some(verdict.diff.clone()).filter(|diff| !diff.is_empty());
        if verdict.is_due {
            return Some(addon.step(diff));
        }
        let (names, objects): (Vec<_>, Vec<_>) = verdict.drifted.iter().cloned().unzip();
        let summary = format!("repair {}: {}", addon.id.label(), some_of(names.iter().map(Name::to_string)));
        let repair = Repair { objects, manager: manager(addon), is_network: addon.is_network };
        (!names.is_empty()).then(|| Step { diff, ..Step::new(None, addon.step(None).name, summary, repair) })
    }
}

fn manager(addon: &Addon) -> &'static str {
    if addon.release().is_some() { "helm" } else { "kbs" }
}

/// A cluster that cannot be read fails the command, and does not stop the steps that might mend it.
pub async fn review(kube: &Kube, store: &Store, world: &World<'_>, addons: &[Addon]) -> Review {
    if addons.is_empty() && !world.inventory.has_manifests_key && !world.inventory.has_charts_key {
        return Review::default();
    }
    // An API server that has just restarted may drop a call.
    retry(Duration::from_secs(5), async || compare(kube, store, world, addons).await).await.unwrap_or_else(|error| {
        let message = format!("cannot compare the add-ons with the cluster: {error:#}");
        Review { problem: Some(Problem::new(Exit::Failed, "manifests", message)), ..Review::default() }
    })
}

/// One add-on under review.
struct Subject<'a> {
    addon: &'a Addon,
    objects: Vec<(Name, Value)>,
    verdict: Verdict,
}

async fn compare(kube: &Kube, store: &Store, world: &World<'_>, addons: &[Addon]) -> Result<Review> {
    let (notes, mut live) = (notes(world), Live::read(kube, addons).await?);
    let (mut subjects, mut warnings) = (Vec::new(), Vec::new());
    for addon in addons {
        let objects = live.held_by(addon).map(|(name, object)| (name, object.clone())).collect();
        let verdict = Verdict { is_due: addon.has_changed(notes), ..Verdict::default() };
        let mut subject = Subject { addon, objects, verdict };
        match &addon.content {
            Content::Chart(chart) => subject.weigh_release(kube, store, chart, &mut live, notes).await?,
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
            subjects[at].verdict.add(name, wanted, &diff);
        }
    }
    if let Some(why) = live.unknown.values().next() {
        let names = some_of(live.unknown.keys().map(Name::to_string));
        warnings.push(format!("kbs could not look at {names}: {}", brief(why)));
    }
    let coming: BTreeSet<_> =
        subjects.iter().flat_map(|subject| &subject.objects).map(|(name, _)| name.clone()).collect();
    Ok(Review {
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
                (None, _) if addon.id.noted(notes(world)).is_none() => verdict.diff += &format!("+ {name}\n"),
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
    fn add(&mut self, name: Name, wanted: Value, diff: &str) {
        self.drifted.push((name, wanted));
        self.diff += diff;
    }
}

impl Subject<'_> {
    /// A release that is due gets the objects that Helm would render now.
    async fn weigh_release(
        &mut self,
        kube: &Kube,
        store: &Store,
        chart: &Chart,
        live: &mut Live,
        notes: &Notes,
    ) -> Result<()> {
        let (addon, verdict, values) = (self.addon, &mut self.verdict, json!(chart.values));
        let Some(release) = addon.release().and_then(|name| live.releases.get(name)) else {
            verdict.is_due = true;
            verdict.diff.extend(addon.id.noted(notes).map(|_| "its release is gone\n"));
            return Ok(());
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
        if !verdict.is_due {
            return Ok(());
        }

        let before: BTreeSet<_> = std::mem::take(&mut self.objects).into_iter().map(|(name, _)| name).collect();
        let rendered = match render(kube, store, chart).await {
            Ok(rendered) => rendered,
            Err(error) => {
                verdict.diff += &format!("its objects are not compared: {}\n", brief(&format!("{error:#}")));
                return Ok(());
            }
        };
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

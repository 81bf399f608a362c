//! `kbs versions`.

use super::session::Session;
use super::session::app::App;
use super::session::flags::InventoryArg;
use crate::artifacts::Store;
use crate::artifacts::releases::{Currency, KUBERNETES, Offers, table};
use crate::base::{self, Exit, Failure, InStep, Minor, Version, joined, one_line, timestamp};
use crate::cluster::addons::release;
use crate::cluster::network;
use crate::cluster::upgrade::support;
use crate::facts::Key;
use crate::inventory::Chart;
use crate::kube::Kube;
use crate::model::World;
use anyhow::{Context, Result};
use clap::Args;
use futures_util::future::join_all;
use itertools::Itertools;
use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::json;
use std::time::{Duration, SystemTime};

/// For each answer. The table stands in for one that does not come.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct VersionsArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// Exit 5 when a patch is out, or support has ended
    #[arg(long)]
    pub check: bool,
}

struct Subject<'a> {
    name: String,
    running: Option<Version>,
    source: Source<'a>,
}

enum Source<'a> {
    /// By its name in the table.
    Program(String),
    Chart(&'a Chart),
}

impl Subject<'_> {
    fn program(name: &str, running: Option<Version>) -> Self {
        Self { name: name.into(), running, source: Source::Program(name.into()) }
    }
}

/// The oldest of each runtime.
fn runtimes(world: &World) -> Vec<Subject<'static>> {
    let reported = world.nodes().filter_map(|node| node.runtime.split_once("://"));
    let reported = reported.filter_map(|(name, version)| Some((name, Version::find_in(version)?)));
    let installed =
        world.members().filter(|_| world.cluster.is_none()).filter_map(|one| one.facts.version_of("containerd"));
    let all = reported.chain(installed.map(|version| ("containerd", version))).sorted();
    all.unique_by(|(name, _)| *name).map(|(name, version)| Subject::program(name, Some(version))).collect()
}

async fn pod_network(kube: &Kube, world: &World<'_>) -> Result<Option<Subject<'static>>> {
    let (cni, sets) = (&world.spec.cni, world.cluster.iter().flat_map(|cluster| &cluster.daemon_sets));
    if network::named(cni).is_some_and(|own| own.profile().is_only_files) {
        let running = world.members().filter_map(|one| one.facts.record.get(Key::CniPlugins)?.parse().ok()).min();
        return Ok(Some(Subject { name: cni.clone(), ..Subject::program("cni-plugins", running) }));
    }
    // Others, such as Multus, write to the same folders.
    let known = |set: &str| network::ALL.iter().map(|one| one.profile().name).find(|name| set.contains(name));
    let set = sets.filter(|set| !set.is_proxy()).min_by_key(|set| known(&set.name).is_none());
    let Some(set) = set else { return Ok(None) };
    let live: DaemonSet =
        kube.get(&format!("/apis/apps/v1/namespaces/{}/daemonsets/{}", set.namespace, set.name)).await?;
    let image = live.spec.and_then(|spec| spec.template.spec?.containers.into_iter().next()?.image);
    Ok(Some(Subject::program(known(&set.name).unwrap_or(&set.name), image.as_deref().and_then(support::of_image))))
}

async fn charts<'a>(kube: &Kube, world: &World<'a>) -> Result<Vec<Subject<'a>>> {
    let names: Vec<_> =
        world.inventory.charts.iter().map(|chart| format!("{}/{}", chart.namespace, chart.name)).collect();
    let installed = match world.cluster.filter(|_| !names.is_empty()) {
        Some(_) => release::releases(kube, names.iter().map(String::as_str)).await?,
        None => Default::default(),
    };
    let subject = |(chart, name): (&'a Chart, &String)| Subject {
        name: chart.name.clone(),
        running: installed.get(name).and_then(|release| Version::find_in(&release.chart.metadata.version)),
        source: Source::Chart(chart),
    };
    Ok(world.inventory.charts.iter().zip(&names).map(subject).collect())
}

async fn patiently<T>(app: &App, question: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(app.global.timeout.unwrap_or(PATIENCE), question).await;
    answer.ok().context("no answer came in time; pass a longer --timeout")?
}

/// Also says why they are not all that the source has.
async fn offers(app: &App, store: &Store, subject: &Subject<'_>) -> (Offers, Option<anyhow::Error>) {
    let answer = match &subject.source {
        Source::Program(name) if name == KUBERNETES => {
            let ask = |minor| patiently(app, store.stable(minor));
            let (patch, newest) = tokio::join!(ask(subject.running.map(Minor::of)), ask(None));
            let versions = patch.iter().chain(&newest).copied().collect();
            return (Offers { versions, has_newest: newest.is_ok() }, patch.and(newest).err());
        }
        Source::Program(name) => patiently(app, store.published(name)).await,
        Source::Chart(chart) => patiently(app, store.chart_versions(chart)).await,
    };
    answer.map_or_else(|why| (Offers::default(), Some(why)), |versions| (Offers { versions, has_newest: true }, None))
}

/// The newest release of the minor after `running`, which is as far as one upgrade goes.
async fn next_minor(app: &App, store: &Store, running: Version) -> Option<Version> {
    let next = Minor { minor: running.minor + 1, ..Minor::of(running) };
    patiently(app, store.stable(Some(next))).await.ok().or_else(|| Some(table().line(KUBERNETES, next)?.newest))
}

fn cells(name: &str, currency: &Currency) -> Vec<String> {
    let versions =
        [currency.running, currency.patch, currency.newest].map(|one| one.map(|version| version.to_string()));
    let notes = [(currency.has_a_patch(), "a patch is out"), (currency.has_ended, "support has ended")];
    let note = joined(notes.iter().filter(|(holds, _)| *holds).map(|(_, words)| words), "; ");
    let known = versions.into_iter().chain([currency.end_of_life.clone()]).map(|cell| cell.unwrap_or("-".into()));
    [name.into()].into_iter().chain(known).chain([note]).collect()
}

pub async fn versions(app: &App, args: &VersionsArgs) -> Result<Exit, Failure> {
    let session = Session::new(app, app.load(&args.source)?)?;
    let facts = session.look().await;
    let (world, store) = (session.world(&facts), &session.store);
    let Some(running) = support::kubernetes(&world) else {
        return Err(Failure(world.running().err().unwrap_or_default()));
    };
    if world.cluster.is_none() {
        app.warn("Cluster", None, "the API does not answer, so this lists only what the hosts can tell");
    }
    let kube = session.fleet.kube(world.cluster.map_or(0, |cluster| cluster.via));
    let mut subjects =
        vec![Subject::program(KUBERNETES, Some(running)), Subject::program("etcd", support::etcd(&world))];
    subjects.extend(runtimes(&world));
    subjects.extend(pod_network(&kube, &world).await.in_step("versions")?);
    subjects.extend(charts(&kube, &world).await.in_step("versions")?);

    let asking = join_all(subjects.iter().map(|subject| offers(app, store, subject)));
    let (answers, next) = tokio::join!(asking, next_minor(app, store, running));
    let (now, mut rows) = (timestamp(SystemTime::now()), Vec::new());
    for (Subject { name, running, source }, (offers, failure)) in subjects.iter().zip(answers) {
        if let Some(why) = failure {
            let why = one_line(&format!("{why:#}"));
            app.warn(
                "ReleasesUnasked",
                None,
                format!("for {name}, kbs uses only what it knows, which may be out of date: {why}"),
            );
        }
        let program = if let Source::Program(program) = source { program } else { "" };
        rows.push((name, Currency::of(table(), program, *running, &offers, &now)));
    }
    let entry = |(name, one): &(_, Currency)| json!({"name": name, "running": one.running, "patch": one.patch, "newest": one.newest, "end_of_life": one.end_of_life});
    app.field("versions", rows.iter().map(entry).collect::<Vec<_>>());
    app.field("next", json!(next));
    let lines: Vec<_> = rows.iter().map(|(name, currency)| cells(name, currency)).collect();
    app.remark(base::table(&["NAME", "RUNNING", "PATCH", "NEWEST", "END OF LIFE", "NOTE"], &lines));
    next.inspect(|next| {
        app.remark(format!("\nFor the next minor, write `version: {next}`, and run `kbs upgrade --plan`."))
    });
    let is_behind = rows.iter().any(|(_, currency)| currency.has_a_patch() || currency.has_ended);
    Ok(if args.check && is_behind { Exit::Changes } else { Exit::Done })
}

//! `kbs doctor`: gathers what the ordinary survey does not, and hands it to the checks.

mod archive;
pub mod backups;
mod gather;
pub mod logs;
mod machine;
mod pod_network;
mod pods;
mod policies;
mod ports;
mod scrub;
pub mod volumes;

pub use archive::archive;
pub use pods::DEFAULT_IMAGE;

use crate::base::Activity;
use crate::cluster::control_plane::{Renderings, anonymous};
use crate::cluster::health::{Health, checkup};
use crate::cluster::network::policies::findings as enforcement;
use crate::cluster::security::encryption;
use crate::cluster::spread;
use crate::cluster::timers;
use crate::facts::{Facts, Fleet, Questions, now};
use crate::host::upkeep;
use crate::inventory::Inventory;
use crate::kube::webhooks;
use crate::model::{Finding, World, node_of};
use crate::procedure::journal;
use crate::remote::script;
use anyhow::Result;
use policies::Policies;
use ports::Errands;
use std::time::Duration;
use volumes::backends::Backends;
use volumes::{Place, claims, helpers, local};

/// Adds to the ordinary questions all that [`examine`] reads.
pub fn ask(mut questions: Questions) -> Questions {
    questions.commands.extend(helpers::commands().map(Into::into));
    questions.extra.push(script!("doctor/doctor-host").list("doctor_modules", helpers::modules()));
    questions.extra.push(crate::cluster::shares::probe());
    questions
}

/// All that the ordinary survey can tell, which is what `status` reports.
pub async fn checkup(fleet: &Fleet, world: &World<'_>, backup: backups::Newest) -> Vec<Finding> {
    let mut found = upkeep::findings(world);
    let unfinished = journal::read(world).into_iter().map(|entry| entry.finding);
    found.extend(unfinished.filter(|finding| !found.contains(finding)).collect::<Vec<_>>());
    found.extend(checkup::findings(world.inventory, world.facts, now()));
    found.extend(spread::finding(world));
    found.extend(timers::backups::findings(world, backup.time));
    found.extend(backup.unseen);
    found.extend(enforcement::errors(world));
    found.extend(
        crate::cluster::health::wait::explained(fleet, world.cluster.map(|cluster| cluster.via), world.health()).await,
    );
    found
}

/// Errors come first. What could not be looked at is a warning.
pub async fn examine(
    fleet: &Fleet,
    world: &World<'_>,
    renderings: &Renderings,
    probe_image: Option<&str>,
) -> Vec<Finding> {
    let facts = world.facts;
    let mut found = checkup(fleet, world, backups::newest(fleet, world).await).await;
    found.extend(hosts(&fleet.inventory, facts));
    found.extend(anonymous::warnings(world.inventory));
    found.extend(timers::backups::exposure(world));
    found.extend(enforcement::warnings(world));
    found.extend(encryption::lack(world));
    found.extend(crate::cluster::settings::hand_edits(world, world.members(), renderings));
    let (wires, (pods, enforced), webhooks) = tokio::join!(
        ports_and_storage(fleet, facts),
        pods_and_policies(fleet, world, probe_image.unwrap_or(DEFAULT_IMAGE)),
        dead_webhooks(fleet, facts)
    );
    // A trial outweighs what the names of DaemonSets suggest.
    found.retain(|finding| !(enforced == Some(true) && finding.check == enforcement::CHECK && finding.host.is_none()));
    found.extend(wires.into_iter().chain(pods).chain(webhooks));
    found.sort_by_key(|finding| finding.severity);
    found
}

fn hosts(inventory: &Inventory, facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (index, probed) in ports::members(facts) {
        let host = &inventory.hosts[index];
        let node = facts.cluster.as_ref().and_then(|cluster| node_of(host, Some(probed), cluster));
        found.extend(machine::findings(probed, node).into_iter().map(|finding| finding.on(&host.host)));
    }
    found
}

async fn dead_webhooks(fleet: &Fleet, facts: &Facts) -> Vec<Finding> {
    let Some(cluster) = &facts.cluster else { return Vec::new() };
    match within(60, webhooks::dead(&fleet.kube(cluster.via))).await {
        Ok(dead) => dead.iter().map(|webhook| Finding::error("Webhook", webhook.message(), webhook.fix())).collect(),
        Err(error) => vec![unchecked("admission webhooks", &error)],
    }
}

/// Also says whether a NetworkPolicy was enforced, if that could be seen.
async fn pods_and_policies(fleet: &Fleet, world: &World<'_>, image: &str) -> (Vec<Finding>, Option<bool>) {
    let Some(cluster) = world.cluster else { return Default::default() };
    let policies = Policies::read(&fleet.kube(cluster.via)).await;
    let (mut found, enforced) =
        pods::probe(fleet, world.facts, image, policies.as_ref().is_ok_and(Policies::can_be_tried)).await;
    found.extend(match policies {
        Ok(policies) => policies.finding(world, enforced),
        Err(error) => Some(unchecked("network policies", &error)),
    });
    (found, enforced)
}

/// Together, so that each host is asked once.
async fn ports_and_storage(fleet: &Fleet, facts: &Facts) -> Vec<Finding> {
    let activity = Activity::start(&fleet.events, None, "doctor", "check ports and storage", Vec::new());
    let mut found = Vec::new();
    let mut errands = Errands::new();
    let needed = ports::needed(&fleet.inventory, facts);
    ports::assign(&needed, &mut errands);

    let places = places(&fleet.inventory, facts);
    let mut storage = None;
    if let Some(cluster) = &facts.cluster {
        let kube = fleet.kube(cluster.via);
        match gather::storage(&kube, cluster.version).await {
            Ok(objects) => {
                let backends = Backends::of(&objects);
                backends.assign(&places, &mut errands);
                local::assign(&objects, &places, &mut errands);
                let secrets = gather::secret_keys(&kube, backends.secret_names(), &mut found).await;
                storage = Some((cluster, objects, backends, secrets));
            }
            Err(error) => found.push(unchecked("storage", &error)),
        }
    }
    let answers = gather::run_errands(fleet, &errands, &mut found).await;
    found.extend(ports::findings(&fleet.inventory, &needed, &answers));
    if let Some((cluster, objects, backends, secrets)) = storage {
        found.extend(claims::findings(&objects, now()));
        found.extend(helpers::findings(&objects, &places));
        found.extend(local::findings(&objects, &cluster.nodes, &places, &answers));
        found.extend(backends.findings(&places, &answers, &secrets));
    }
    activity.end(Ok::<_, ()>(found)).unwrap_or_default()
}

fn places<'a>(inventory: &'a Inventory, facts: &'a Facts) -> Vec<Place<'a>> {
    let placed = ports::members(facts).filter_map(|(index, probed)| {
        let host = &inventory.hosts[index];
        let node = node_of(host, Some(probed), facts.cluster.as_ref()?)?;
        Some(Place { index, host: &host.host, facts: probed, node })
    });
    placed.collect()
}

fn unchecked(what: &str, error: &anyhow::Error) -> Finding {
    let message = format!("could not check {what}: {}", cause(error));
    Finding::warning("Probe", message, "fix the other findings, and run `kbs doctor` again")
}

/// On one line.
fn cause(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or("").into()
}

/// A host that dies after the survey must not hold up the report.
async fn within<T>(seconds: u64, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow::anyhow!("no answer within {seconds} s");
    tokio::time::timeout(Duration::from_secs(seconds), work).await.map_err(late)?
}

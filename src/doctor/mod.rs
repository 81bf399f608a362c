//! `kbs doctor`: gathers what the ordinary survey does not, and hands it to the checks.

mod archive;
mod gather;
pub mod logs;
mod machine;
mod pod_network;
mod pods;
mod ports;
mod scrub;
pub mod volumes;

pub use archive::archive;
pub use pods::DEFAULT_IMAGE;

use crate::base::Activity;
use crate::cluster::control_plane::{Renderings, anonymous};
use crate::cluster::health::{Health, checkup};
use crate::cluster::security::encryption;
use crate::cluster::timers::backups;
use crate::facts::{Facts, Fleet, Questions, now};
use crate::host::upkeep;
use crate::inventory::Inventory;
use crate::kube::webhooks;
use crate::model::{Finding, World, node_of, some_of};
use crate::remote::script;
use anyhow::Result;
use ports::Errands;
use std::time::Duration;
use volumes::backends::Backends;
use volumes::{Place, claims, helpers, local};

/// Adds to the ordinary questions all that [`examine`] reads.
pub fn ask(mut questions: Questions) -> Questions {
    questions.commands.extend(helpers::commands().map(Into::into));
    questions.extra.push(script!("doctor/doctor-host").list("doctor_modules", helpers::modules()));
    questions
}

/// All that the ordinary survey can tell, which is what `status` reports.
pub async fn checkup(fleet: &Fleet, world: &World<'_>) -> Vec<Finding> {
    let mut found = upkeep::findings(world);
    found.extend(checkup::findings(world.inventory, world.facts, now()));
    found.extend(encryption::findings(world).into_iter().chain(backups::findings(world)));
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
    let mut found = checkup(fleet, world).await;
    found.extend(hosts(&fleet.inventory, facts));
    found.extend(anonymous::warnings(world.inventory));
    found.extend(crate::cluster::settings::hand_edits(world, world.members(), renderings));
    let (wires, pods, webhooks, policies) = tokio::join!(
        ports_and_storage(fleet, facts),
        pods::probe(fleet, facts, probe_image.unwrap_or(DEFAULT_IMAGE)),
        dead_webhooks(fleet, facts),
        idle_policies(fleet, world)
    );
    found.extend(wires.into_iter().chain(pods).chain(webhooks).chain(policies));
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

/// Neither of kbs's own pod networks enforces a NetworkPolicy.
async fn idle_policies(fleet: &Fleet, world: &World<'_>) -> Option<Finding> {
    let kube = fleet.kube(world.cluster.filter(|_| world.spec.has_own_network())?.via);
    let name = |policy: serde_json::Value| {
        Some(format!("{}/{}", policy["metadata"]["namespace"].as_str()?, policy["metadata"]["name"].as_str()?))
    };
    match gather::list(&kube, "/apis/networking.k8s.io/v1/networkpolicies", name).await {
        Ok(names) => (!names.is_empty()).then(|| {
            let message = format!(
                "the pod network, {}, does not enforce these NetworkPolicies: {}",
                world.spec.cni,
                some_of(&names)
            );
            Finding::warning(
                "NetworkPolicy",
                message,
                "they block nothing unless you have added a controller that enforces them",
            )
        }),
        Err(error) => Some(unchecked("network policies", &error)),
    }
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

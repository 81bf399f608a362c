//! `kbs up`, and its stages that other procedures begin or end with.

use super::journal::Entry;
use super::{Look, Procedure, Stage, rotate};
use crate::adoption::goal;
use crate::base::{Failure, Problem, Version};
use crate::cluster::revive;
use crate::cluster::security::encryption;
use crate::cluster::up::{self, Request};
use crate::cluster::{addons, restored, settings};
use crate::facts::{Condition, Key, Membership};
use crate::graph::Plan;
use crate::host::upkeep::undo::unsettled;
use crate::host::{fields, firewall};
use crate::inventory::InstallMethod;
use crate::migration::course;
use crate::model::{Finding, Machine, World};

#[derive(Default)]
pub struct Up(pub Request);

impl Up {
    /// As `add-master` and `add-worker` run it.
    pub fn joining() -> Self {
        Self(Request { joins_only: true, ..Request::default() })
    }
}

impl Procedure for Up {
    fn name(&self) -> &'static str {
        "up"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        let request = |look: &Look| Ok(Request { only: look.scope()?.0, ..self.0.clone() });
        if self.0.joins_only {
            return vec![converge(request)];
        }
        vec![vet_fields(), revive(true), encrypt(request), converge(request), late_keys(request), open_ports(request)]
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        // These end with the same stages, and `up` must wait for them.
        if course::is_under_way(world) || goal::is_under_way(world) {
            return Vec::new();
        }
        let of_host = |machine: &Machine| {
            let record = &machine.facts.record;
            let (stage, what) = match record.membership() {
                _ if unsettled(machine).is_some() => ("revive", "a change of its settings was cut off"),
                Some(Membership::Initialising | Membership::Joining) => ("converge", "its join is unfinished"),
                _ if record.all(Key::Pending).any(is_a_part) => ("converge", "a change is not in effect"),
                _ => return None,
            };
            Some(Entry::new(stage, Finding::warning("Unfinished", what, "run `kbs up`").on(&machine.host.host)))
        };
        let hosts = world.machines.iter().filter(|machine| machine.foreign_refusal().is_none()).filter_map(of_host);
        let keys = encryption::findings(world).filter(|_| !rotate::has_begun(world));
        hosts.chain(keys.map(|finding| Entry::new("keys", finding))).collect()
    }
}

/// The inventory may no longer have the hook or the command that another mark waits for.
fn is_a_part(pending: &str) -> bool {
    !["restore", "after_join"].contains(&pending) && !pending.starts_with("on_change")
}

/// How a procedure gives its stages of `up` their request.
pub trait Asking<'p>: Fn(&Look) -> Result<Request, Problem> + Copy + 'p {}
impl<'p, F: Fn(&Look) -> Result<Request, Problem> + Copy + 'p> Asking<'p> for F {}

/// Comes before every stage that may give the inventory's settings to a kubelet or a control plane.
pub fn vet_fields() -> Stage<'static> {
    Stage::new("fields", "ask kubeadm whether it knows the inventory's fields", async |look| {
        if look.facts.identity.is_some() {
            fields::misplaced(&look.world)?;
        }
        if let Some(question) = fields::Question::for_member(&look.world)
            && let Some(machine) = look.world.machine(question.host)
        {
            let script = question.script.clone().named("fields");
            question.verdict(&look.reader.dry_run(machine, script, str::is_empty).await?)?;
        }
        Ok(Plan::default())
    })
}

/// Without `mends` it only waits, as for a master that is on its way up after a power cut.
pub fn revive(mends: bool) -> Stage<'static> {
    let summary = if mends { "bring back masters that are down" } else { "wait for masters that are starting" };
    let stage = Stage::new("revive", summary, async move |look| {
        let scope = if mends { Some(look.scope()?) } else { None };
        Ok(reviving(&look.world, &|index| scope.as_ref().is_some_and(|scope| scope.covers(index))))
    });
    stage.awaiting(|before, now| now.cluster.is_none() && now.api_works && !before.api_works)
}

pub fn reviving(world: &World, may_change: &dyn Fn(usize) -> bool) -> Plan {
    // A cluster that only kbs cannot read or ask is not down, and keeps its guards.
    let condition = world.facts.condition();
    let plan = revive::plan(world, may_change).filter(|_| condition != Condition::Unreadable).unwrap_or_default();
    Plan { without_majority: plan.without_majority && condition != Condition::Unasked, ..plan }
}

/// Its API server would miss a change of the keys.
fn has_half_joined_master(world: &World) -> bool {
    world.machines.iter().any(|machine| machine.is_master() && is_half_joined(machine))
}

fn is_half_joined(machine: &Machine) -> bool {
    machine.facts.record.membership() == Some(Membership::Joining)
}

/// What refuses it does not keep the rest of the inventory from being applied.
async fn keys(look: &Look<'_>, request: &Request) -> Plan {
    let plan = rotate::plan(look, false, &|index| request.covers(index)).await;
    plan.unwrap_or_else(|Failure(problems)| Plan { problems, ..Plan::default() })
}

pub fn encrypt<'p>(request: impl Asking<'p>) -> Stage<'p> {
    let stage = Stage::new("keys", "turn the encryption of Secrets on or off", async move |look| {
        Ok(if has_half_joined_master(&look.world) { Plan::default() } else { keys(look, &request(look)?).await })
    });
    stage.transparent()
}

fn late_keys<'p>(request: impl Asking<'p>) -> Stage<'p> {
    let summary = "change the encryption, if that had to wait for a master's join";
    let stage = Stage::new("late-keys", summary, async move |look| Ok(keys(look, &request(look)?).await));
    stage.only_after(|world, _| has_half_joined_master(world))
}

pub fn converge<'p>(request: impl Asking<'p>) -> Stage<'p> {
    Stage::new("converge", "make the hosts and the cluster match the inventory", async move |look| {
        converging(look, request(look)?).await
    })
}

pub async fn converging(look: &Look<'_>, request: Request) -> Result<Plan, Failure> {
    let (version, warnings) = version_to_install(look, &request).await?;
    let mut plan = reviewed_plan(look, &look.world_at(version), request).await?;
    plan.warnings.splice(0..0, warnings.warnings);
    Ok(plan)
}

pub fn open_ports<'p>(request: impl Asking<'p>) -> Stage<'p> {
    let stage = Stage::new("ports", "open the firewalls for the add-ons' ports", async move |look| {
        Ok(up::open_ports(&look.world, &request(look)?))
    });
    stage
        .only_after(|world, plan| addons::may_change_ports(world, plan) && world.machines.iter().any(firewall::is_kept))
}

async fn reviewed_plan(look: &Look<'_>, world: &World<'_>, request: Request) -> Result<Plan, Failure> {
    if world.cluster.is_none() {
        // Refusals come before any download.
        up::plan(world, &request)?;
        return up::plan(world, &look.reader.reviewed(world, &request).await?);
    }
    let rendered = async { if request.joins_only { Default::default() } else { look.reader.renderings(world).await } };
    match tokio::join!(rendered, look.reader.reviewed(world, &request)) {
        (renderings, Ok(reviewed)) => up::plan(world, &Request { renderings, ..reviewed }),
        // A refusal says more than a download that failed.
        (renderings, Err(problem)) => up::plan(world, &Request { renderings, ..request }).and(Err(problem.into())),
    }
}

/// `up` never changes a version. The plan holds only warnings.
async fn version_to_install(look: &Look<'_>, request: &Request) -> Result<(Version, Plan), Problem> {
    let (world, mut plan) = (&look.world, Plan::default());
    let Some(running) = look.facts.running_version() else {
        let seeder = world.machine(0).filter(|seeder| seeder.settings.install.method == InstallMethod::Preinstalled);
        return Ok((look.asked_version(seeder.and_then(|seeder| seeder.facts.version_of("kubeadm"))).await?, plan));
    };
    if let Some(message) = settings::keys::of_version(world.inventory, look.facts) {
        // `upgrade` needs what was cut off to be finished first.
        let is_finishing = restored::seed(world).is_some() || world.machines.iter().any(is_half_joined);
        if !request.joins_only && !request.takes_any_version && !is_finishing {
            return Err(Problem::refused("NeedsUpgrade", message));
        }
        plan.warn("NeedsUpgrade", None, message);
    }
    for node in world.nodes().filter(|node| node.version.is_some_and(|own| own != running)) {
        plan.warn("NeedsUpgrade", None, format!("{} does not run {running}. `kbs upgrade` brings it there", node.name));
    }
    Ok((running, plan))
}

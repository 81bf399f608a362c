//! The plans of `readdress`. The first round changes the hosts, and needs no API. `finish` has the two that follow.

pub mod certificates;
pub mod finish;
mod host;
pub mod moves;
pub mod peers;
pub mod text;

use super::health::gate::Gate;
use super::revive;
use super::roll::{Roll, gates};
use super::timers::backups::{Before, before};
use crate::base::{Failure, Problem};
use crate::facts::{Condition, Key};
use crate::graph::{Consent, Plan, Step, StepId, guard_quorum};
use crate::host::balancer;
use crate::inventory::{Endpoint, Role};
use crate::kube::Component;
use crate::model::choices::Choices;
use crate::model::spec::{MIGRATE, balancer_endpoint};
use crate::model::{Machine, Scope, World};
use crate::remote::script;
use moves::{Move, Servers};
use std::collections::BTreeMap;
use std::net::SocketAddr;

/// What the record says of a move from its first step to its last.
fn marks(one: &Move) -> impl Iterator<Item = String> {
    one.pairs.keys().map(|old| format!("from {old}")).chain(["begun".into()])
}

/// Whether its own files, or etcd's word of it, have yet to change.
pub fn is_midway(machine: &Machine) -> bool {
    [host::WRITING, peers::OWED, peers::DETOUR].iter().any(|mark| machine.facts.record.has(Key::Readdress, mark))
}

/// Whether it reaches the API at a new address, which the cluster's objects have yet to learn.
pub fn is_repointed(machine: &Machine) -> bool {
    machine.facts.record.has(Key::Readdress, host::REPOINTED)
}

/// Drops one mark from the record, or with none all.
fn forget(machine: &Machine, mark: &str, summary: &str) -> Step {
    Step::script(machine.index, "record", summary, script!("cluster/readdress/forget").var("mark", mark)).unchanging()
}

/// One backup for the whole move, and then a note on each master that it has begun.
fn begin(plan: &mut Plan, world: &World, masters: &[&Move], last: &mut Option<StepId>) {
    let moving = || masters.iter().filter(|one| one.peer().is_some() && one.is_new());
    let marking = |one: &Move| {
        script!("cluster/readdress/mark").list("marks", [peers::OWED.into()].into_iter().chain(marks(one)))
    };
    let saver = moving().min_by_key(|one| !one.machine.facts.etcd_healthy);
    if let Some(one) = saver.filter(|_| masters.iter().all(|one| one.is_new() || !one.has_mark("begun"))) {
        plan.chain_all(last, before::steps(world, Some(one.machine), Before::Readdress, "", Some(marking(one))));
    }
    let mark = |one: &&Move| {
        Step::script(one.machine.index, "begin", "note the move in its record", marking(one)).unchanging()
    };
    plan.side_by_side(last, moving().map(mark));
}

fn is_down(one: &Move) -> bool {
    let facts = one.machine.facts;
    if one.peer().is_some() { !facts.etcd_healthy } else { !facts.vitals.is_well(Component::ApiServer) }
}

/// An `api.vip` or `api.external` at which no move would leave the cluster.
fn out_of_reach(world: &World, masters: &[&Move], servers: &Servers) -> Option<Problem> {
    let asked = servers.declared()?;
    let now: Option<Endpoint> = match world.cluster {
        Some(cluster) => cluster.config["controlPlaneEndpoint"].as_str().and_then(|text| text.parse().ok()),
        // A master's own clients may bypass any endpoint but the balancer, so only that one can be told from them.
        None => {
            let mut urls = masters.iter().filter_map(|one| one.machine.facts.admin_server.as_deref());
            Some(urls.find_map(|url| Endpoint::of_url(url).filter(|at| *at == balancer_endpoint()))?)
        }
    };
    let after = now.as_ref().map(|now| servers.after(now).unwrap_or(now.clone()));
    let why = match &after {
        Some(after) if after == asked => return None,
        Some(after) if *after == balancer_endpoint() => "its nodes reach the API through their own balancers".into(),
        Some(after) => format!("its endpoint follows a master's address, and would be {after}"),
        None => "it has no controlPlaneEndpoint".into(),
    };
    let key = if world.inventory.api.vip.is_some() { "api.vip" } else { "api.external" };
    let message = format!("`{key}` cannot move this cluster to {asked}: {why}. {MIGRATE}");
    Some(Problem::refused("Unchangeable", message))
}

fn refusals(world: &World, moves: &[Move], masters: &[&Move], servers: &Servers) -> Vec<Problem> {
    let mut problems = world.unreadable();
    problems.extend(moves.iter().filter_map(host::refusal).chain(out_of_reach(world, masters, servers)));
    if let Some(cluster) = world.cluster {
        let running = Choices::of(cluster, &world.spec.cni);
        let asked = running.under(world.inventory, cluster);
        let why = format!("the API's address is to have another holder. {MIGRATE}");
        let is_handed_over = asked.endpoint == running.endpoint && asked.vip.is_some() != running.vip.is_some();
        problems.extend(is_handed_over.then(|| Problem::refused("Unchangeable", why)));
    }
    for one in masters {
        let facts = one.machine.facts;
        if peers::needs_detours(masters) && one.pairs.is_empty() && facts.lost_address().is_some() {
            let why = "its address has changed too, and etcd has no quorum. Move every master in one run";
            problems.push(one.machine.refusal("Quorum", why));
        }
        if world.inventory.api.vip.is_some() && host::repointing(one, servers).is_some() && !balancer::has_vip(facts) {
            let why = "kbs runs no floating address here. Write the API's new address as `api.external`";
            problems.push(one.machine.refusal("Endpoint", why));
        }
    }
    problems
}

/// `named` are the hosts that may begin a move.
pub fn plan(world: &World, named: &Scope, workers_at_once: usize) -> Result<Plan, Failure> {
    let moves = moves::all(world, named).map_err(Failure)?;
    let (masters, workers): (Vec<&Move>, Vec<&Move>) = moves.iter().partition(|one| one.machine.is_master());
    let Some(first) = masters.first() else { return Err(Failure(world.running().err().unwrap_or_default())) };
    let servers = Servers::new(world, &moves);
    Failure::unless_empty(refusals(world, &moves, &masters, &servers))?;
    let via = world.cluster.map_or(first.machine.index, |cluster| cluster.via);
    let without_majority = world.facts.condition() == Condition::Down;
    let (mut plan, mut last) = (Plan { via, without_majority, ..Plan::default() }, None);

    let members = masters.iter().filter_map(|one| one.peer()).collect();
    let step = |one: &Move| host::step(world, one, &servers, &members);
    let everyone: BTreeMap<_, _> = moves.iter().flat_map(|one| one.pairs.clone()).collect();
    let endpoint = masters.iter().find_map(|one| host::repointing(one, &servers)).map(|(_, new)| new);
    if everyone.is_empty() && moves.iter().all(|one| step(one).is_none() && !one.has_mark("begun")) {
        return Ok(plan);
    }
    let asks = |one: &Move| {
        one.by_login.map(|new| Consent::new("move", format!("{} to {new}", one.machine.name), ", where kbs logs in"))
    };
    let consent: Vec<_> = moves.iter().filter_map(asks).collect();
    plan.side_by_side(&mut last, (!consent.is_empty()).then(|| Step::barrier().asking(consent)));
    let is_broken = world.cluster.is_none() || moves.iter().any(|one| one.has_lost_one() || one.has_mark("begun"));
    gates::steps(world).filter(|_| !is_broken).for_each(|step| _ = plan.chain(&mut last, step));
    begin(&mut plan, world, &masters, &mut last);
    let name = endpoint.as_ref().map(|new| new.host.as_str());
    let widened = masters.iter().filter_map(|one| certificates::widen(world, one, &masters, name));
    // A new endpoint for hosts that stay where they are may be a slip of the hand.
    let consent = endpoint
        .as_ref()
        .filter(|_| everyone.is_empty())
        .map(|new| Consent::new("point every node at", new.to_string(), ""));
    plan.side_by_side(&mut last, widened.map(|step| step.asking(consent.clone())));
    let config = balancer::config(&api_servers(world, &masters).collect());
    plan.side_by_side(&mut last, moves.iter().flat_map(|one| host::ways(world, one, &everyone, &config)));

    // Masters that are down have nothing to lose, and need each other to come back.
    let together = peers::needs_detours(&masters);
    let changing = masters.iter().copied().filter(|one| step(one).is_some() || peers::announce(one).is_some());
    let (down, live): (Vec<_>, Vec<_>) = changing.partition(|one| together || is_down(one));
    let restarts: Vec<_> = down.iter().filter_map(|one| step(one)).collect();
    if together {
        last = peers::with_detours(&mut plan, &masters, restarts, last);
    } else {
        plan.chain_all(&mut last, peers::announce_for(&masters, &down));
        plan.side_by_side(&mut last, restarts);
    }
    let patience = world.setting.timeouts.wait;
    plan.side_by_side(&mut last, down.iter().map(|one| revive::await_master(one.machine, "health", patience, true)));

    // The routes between pods follow only in the last round, so gates can pass only before the first node has moved.
    let mut roll = Roll::after(last).without_gates();
    let by_host: BTreeMap<_, _> = moves.iter().map(|one| (one.machine.index, one)).collect();
    let (cut_off, working): (Vec<&Move>, Vec<&Move>) =
        workers.iter().filter(|one| step(one).is_some()).partition(|one| one.has_lost_one() || world.cluster.is_none());
    plan.side_by_side(&mut roll.last, cut_off.iter().filter_map(|one| step(one)));
    let nodes: Vec<_> = live.iter().chain(&working).map(|one| one.machine).collect();
    roll.turns(&mut plan, world, &nodes, workers_at_once, |plan, lane, machine| {
        let one = by_host[&machine.index];
        lane.then(plan, [peers::announce(one)]);
        step(one).map(|step| lane.add(plan, world, step));
        if machine.is_master() {
            lane.then(plan, [Some(revive::await_master(machine, "health", patience, true))]);
            lane.check(plan, Gate::between(world, &[]));
        }
    });
    peers::finish(&mut plan, &masters, &mut roll.last);
    let moving: Vec<_> = masters.iter().filter(|one| !one.pairs.is_empty()).map(|one| one.machine).collect();
    guard_quorum(world, &plan.steps, &moving)?;
    Ok(plan)
}

/// Also those of masters that were not reached.
fn api_servers(world: &World, masters: &[&Move]) -> impl Iterator<Item = SocketAddr> {
    let reached = masters.iter().filter_map(|one| one.api()).filter_map(|at| at.host.parse().ok());
    let is_unseen = |name: &str| masters.iter().all(|one| one.machine.name != name);
    let others = world.nodes().filter(move |node| node.role() == Role::Master && is_unseen(&node.name));
    reached
        .chain(others.filter_map(|node| node.addresses.first().copied()))
        .map(|at| SocketAddr::new(at, world.api_port()))
}

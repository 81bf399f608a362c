//! Why `up` may not go ahead.

pub mod layout;

use super::Request;
use crate::base::{Exit, Problem};
use crate::cluster::control_plane::anonymous;
use crate::cluster::network;
use crate::cluster::security;
use crate::cluster::settings::keys;
use crate::cluster::timers::backups;
use crate::facts::ClusterFacts;
use crate::graph::Plan;
use crate::graph::converge::converge;
use crate::host::{containerd, firewall, preflight, upkeep};
use crate::inventory::Role;
use crate::model::{Machine, Severity, World};

/// All that stands in the way, at once. What only deserves a word goes into `plan`.
pub(super) fn refusals(plan: &mut Plan, world: &World, request: &Request, joining: &[&Machine]) -> Vec<Problem> {
    let fresh = world.facts.identity.is_none();
    // Before an `init` every listed host counts, since any may belong to the cluster that was meant.
    let counted = world.machines.iter().filter(|machine| fresh || request.covers(machine.index));
    let mut problems: Vec<_> = counted.filter_map(Machine::foreign_refusal).collect();
    for message in world.inventory.contradictions(world.spec.version) {
        if fresh {
            problems.push(Problem::usage("inventory", message))
        } else {
            plan.warn("DoubtfulInventory", None, message)
        }
    }
    problems.extend(
        network::unfit_release(world.inventory).filter(|_| fresh).map(|why| Problem::refused("NetworkRelease", why)),
    );
    let is_master = |index: usize| world.inventory.hosts[index].role == Role::Master;
    if !fresh || request.joins_only {
        problems.extend(world.running().err().unwrap_or_default());
    } else if !joining.first().is_some_and(|seeder| seeder.is_master())
        && world.absent.is_empty()
        && problems.is_empty()
    {
        problems.push(Problem::usage("plan", "there is no cluster yet, so --limit must include a master"));
    }
    let earlier = problems.len();
    for (index, why, _) in &world.absent {
        let said = problems[..earlier].contains(why);
        if fresh && is_master(*index) && joining.iter().any(|machine| machine.is_master()) {
            let message = "this master may hold a running cluster, so kbs starts no new one. Bring it back, or take it out of the inventory";
            problems.push(Problem::refused("MasterAway", message).on(&world.inventory.hosts[*index].host));
        }
        match request.covers(*index) {
            _ if said => {}
            covered if fresh && (covered || is_master(*index)) || covered && request.joins_only => {
                problems.push((*why).clone())
            }
            true => plan.problems.push((*why).clone()),
            false => {
                plan.warn("Unreachable", why.host.as_deref(), "cannot be reached; the next `kbs up` catches it up")
            }
        }
    }
    anonymous::warnings(world.inventory).into_iter().for_each(|finding| plan.mention(finding));
    let mut is_blocked = false;
    for machine in request.hosts(world).filter(|machine| machine.foreign_refusal().is_none()) {
        let obstacles = upkeep::obstacles(world, machine);
        is_blocked |= !obstacles.is_empty();
        problems.extend(obstacles.into_iter().map(|finding| finding.on(&machine.host.host).problem(Exit::Refused)));
        upkeep::warnings(world, machine).into_iter().for_each(|finding| plan.mention(finding.on(&machine.host.host)));
    }
    // What follows would only say the same in vaguer words.
    if is_blocked {
        problems.append(&mut plan.problems);
        return problems;
    }
    problems.extend(joining.iter().flat_map(|machine| containerd::refusals(world, machine)));
    if let Some(cluster) = world.cluster {
        let covers = |index: usize| request.covers(index);
        if request.joins_only {
            problems.extend(keys::fixed(world, cluster, &covers));
        } else {
            problems.extend(of_inventory(world, cluster, &covers));
            for machine in world.members().filter(|machine| covers(machine.index)) {
                let kept = keys::for_upgrade(machine).into_iter().filter(|(_, is_kbss)| !is_kbss);
                kept.for_each(|(message, _)| plan.warn("NeedsUpgrade", Some(&machine.host.host), message));
            }
        }
        for machine in joining {
            let findings = layout::findings(world, cluster, machine, request.joins_only).into_iter();
            problems.extend(plan.judge(findings.map(|one| preflight::excused(one.on(&machine.host.host), machine))));
        }
        if world.spec.endpoint.is_none() && joining.iter().any(|machine| machine.is_master()) {
            problems.push(Problem::refused("Endpoint", NO_ENDPOINT));
        }
    }
    if fresh {
        problems.extend(network::policies::refusal(world).map(|why| Problem::refused("NetworkPolicy", why)));
    }
    if !request.joins_only {
        problems.extend(security::refusals(plan, world, &|index| request.covers(index)));
        problems.extend(backups::refusal(world));
    }
    if !fresh && world.cluster.is_none() {
        return problems;
    }
    let members: Vec<_> = world.members().filter(|machine| request.covers(machine.index)).collect();
    let of_network = joining.iter().flat_map(|machine| network::findings(world, machine));
    for finding in preflight::findings(world, joining, &members).into_iter().chain(of_network) {
        let message = format!("{} [{}]\n{}", finding.message, finding.check, finding.fix);
        match finding.severity {
            Severity::Warning => plan.warn(finding.code, finding.host.as_deref(), message),
            Severity::Error => problems.push(finding.problem_in("preflight", finding.exit, message)),
        }
    }
    for machine in members.iter().filter(|_| !request.joins_only) {
        upkeep::service_routes(world, machine).into_iter().for_each(|one| plan.mention(one.on(&machine.host.host)));
    }
    problems.extend(closed_by_limit(world, request, joining));
    if !problems.is_empty() {
        problems.append(&mut plan.problems);
    }
    problems
}

/// The keys that `up` refuses, for a command that ends with a round of `up` to ask before its own first change.
/// `cluster` is the running one, or what a backup describes. `covers` picks the hosts that may change.
pub fn of_inventory(world: &World, cluster: &ClusterFacts, covers: &dyn Fn(usize) -> bool) -> Vec<Problem> {
    let mut problems = keys::unchangeable(world, cluster, covers);
    for machine in world.members().filter(|machine| covers(machine.index)) {
        // A runtime that was there before kbs is kept, whatever `runtime` names for other hosts.
        let due = keys::for_upgrade(machine).into_iter().filter(|(_, is_kbss)| *is_kbss);
        problems.extend(due.map(|(message, _)| machine.refusal("NeedsUpgrade", message)));
    }
    problems
}

/// A join needs the API, and a master's needs etcd too.
fn closed_by_limit(world: &World, request: &Request, joining: &[&Machine]) -> Vec<Problem> {
    if request.joins_only || joining.is_empty() {
        return Vec::new();
    }
    let left_out = world.members().filter(|machine| machine.is_master() && !request.covers(machine.index));
    let openings = network::openings(world, joining, &[]);
    let is_closed = |machine: &&Machine| {
        let rules = firewall::part(Some(&openings), machine).filter(|part| !part.files.is_empty());
        converge(rules, machine).is_some()
    };
    let message =
        "its firewall would keep the new nodes out. Add it to --limit, or use `kbs add-worker` or `kbs add-master`";
    left_out.filter(is_closed).map(|machine| machine.refusal("Firewall", message)).collect()
}

pub const NO_ENDPOINT: &str = "this cluster has no controlPlaneEndpoint, so it cannot take another master. To give it \
    one, write `api: off`, `api.vip` or `api.external`, and run `kbs migrate`";

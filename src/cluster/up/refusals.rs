//! Why `up` may not go ahead.

use super::Request;
use crate::base::{Exit, Problem};
use crate::cluster::control_plane::anonymous;
use crate::cluster::network;
use crate::cluster::security;
use crate::cluster::timers::backups;
use crate::graph::Plan;
use crate::graph::converge::gap;
use crate::host::{firewall, preflight, upkeep};
use crate::inventory::Role;
use crate::model::{Machine, World};

/// All that stands in the way, at once. What only deserves a word goes into `plan`.
pub fn refusals(plan: &mut Plan, world: &World, request: &Request, joining: &[&Machine]) -> Vec<Problem> {
    let fresh = world.facts.identity.is_none();
    // Before an `init` every listed host counts, since any may belong to the cluster that was meant.
    let mut problems: Vec<_> = world
        .machines
        .iter()
        .filter(|machine| fresh || request.covers(machine.index))
        .filter_map(Machine::foreign_refusal)
        .collect();
    for message in world.inventory.contradictions(world.spec.version) {
        if fresh { problems.push(Problem::usage("inventory", message)) } else { plan.warn(None, message) }
    }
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
            problems.push(Problem::refused("plan", message).on(&world.inventory.hosts[*index].host));
        }
        match request.covers(*index) {
            _ if said => {}
            covered if fresh && (covered || is_master(*index)) || covered && request.joins_only => {
                problems.push((*why).clone())
            }
            true => plan.problems.push((*why).clone()),
            false => plan.warn(why.host.as_deref(), "cannot be reached; the next `kbs up` catches it up"),
        }
    }
    anonymous::warnings(world.inventory).into_iter().for_each(|finding| plan.mention(finding));
    let mut is_blocked = false;
    for machine in
        world.machines.iter().filter(|machine| request.covers(machine.index) && machine.foreign_refusal().is_none())
    {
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
    if let Some(cluster) = world.cluster {
        problems.extend(world.spec.refusals(world.inventory, cluster));
        let covered = world.members().filter(|machine| request.covers(machine.index));
        problems.extend(covered.flat_map(|machine| fixed_for_life(world, machine)));
        if world.spec.endpoint.is_none() && joining.iter().any(|machine| machine.is_master()) {
            problems.push(Problem::refused("plan", NO_ENDPOINT));
        }
    }
    if !request.joins_only {
        problems.extend(
            security::refusals(plan, world, &|index| request.covers(index)).into_iter().chain(backups::refusal(world)),
        );
    }
    if !fresh && world.cluster.is_none() {
        return problems;
    }
    let members: Vec<_> = world.members().filter(|machine| request.covers(machine.index)).collect();
    let of_network = joining.iter().flat_map(|machine| network::findings(world, machine));
    for finding in preflight::findings(world, joining, &members).into_iter().chain(of_network) {
        let message = format!("{} [{}]\n{}", finding.message, finding.check, finding.fix);
        match finding.severity {
            crate::model::Severity::Warning => plan.warn(finding.host.as_deref(), message),
            crate::model::Severity::Error => {
                problems.push(Problem { host: finding.host, ..Problem::new(finding.exit, "preflight", message) })
            }
        }
    }
    for machine in members.iter().filter(|_| !request.joins_only) {
        upkeep::service_routes(world, machine)
            .into_iter()
            .for_each(|finding| plan.mention(finding.on(&machine.host.host)));
    }
    problems.extend(closed_by_limit(world, request, joining));
    if !problems.is_empty() {
        problems.append(&mut plan.problems);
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
        rules.and_then(|part| gap(part, machine.facts, true)).is_some()
    };
    let message =
        "its firewall would keep the new nodes out. Add it to --limit, or use `kbs add-worker` or `kbs add-master`";
    left_out.filter(is_closed).map(|machine| machine.refusal(message)).collect()
}

const NO_ENDPOINT: &str = "this cluster has no controlPlaneEndpoint, so it cannot take another master. To give it one: put a name or \
    balancer in front of the master, set controlPlaneEndpoint in the ConfigMap kube-system/kubeadm-config, reissue the API \
    certificate, and point cluster-info, kube-proxy and every kubelet.conf at it";

fn fixed_for_life(world: &World, machine: &Machine) -> Vec<Problem> {
    let host = machine.host;
    let role = if machine.facts.is_control_plane() { Role::Master } else { Role::Worker };
    let changes = [
        (role != host.role)
            .then(|| format!("is a {}, and the inventory lists it as a {}", role.as_str(), host.role.as_str())),
        host.nodename
            .as_ref()
            .filter(|name| **name != machine.name)
            .map(|name| format!("is named {}, not {name}", machine.name)),
    ];
    let advice = |change| format!("this node {change}. To change that, `kbs drain` it and add it again");
    let moved = upkeep::misaddressed(world, machine).map(|finding| format!("{}. {}", finding.message, finding.fix));
    changes.into_iter().flatten().map(advice).chain(moved).map(|message| machine.refusal(message)).collect()
}

//! The stages that `up`'s own planners carry out: preparing hosts, and rolling settings out.

use super::course::Course;
use super::ranges;
use crate::base::{Failure, items, joined};
use crate::cluster::control_plane::Renderings;
use crate::cluster::membership::prepare::Preparer;
use crate::cluster::readdress::certificates;
use crate::cluster::roll::Roll;
use crate::cluster::{network, settings};
use crate::graph::{Plan, Step};
use crate::host::balancer;
use crate::model::choices::Choices;
use crate::model::{Machine, World};
use serde_json::Value;

/// The names by which clients call the API, and that depend on these choices.
fn api_names(choices: &Choices) -> Vec<String> {
    let service = choices.services.first().and_then(|range| ranges::nth(*range, ranges::API));
    let endpoint = choices.endpoint.iter().map(|endpoint| endpoint.host.clone());
    endpoint
        .chain(service.map(|at| at.to_string()))
        .chain([format!("kubernetes.default.svc.{}", choices.domain)])
        .collect()
}

/// The API's certificate gains the goal's names, and once the migration `has_ended`, loses the others.
pub(super) fn certificate(world: &World, master: &Machine, course: &Course, has_ended: bool) -> Option<Step> {
    let declared: Vec<_> = items(&world.spec.config["apiServer"]["certSANs"]).filter_map(Value::as_str).collect();
    let (services, leaving) = (joined(&course.goal.services, ","), course.leaving(api_names));
    certificates::reissue(world, master, master.facts.api_endpoint()?, Some(&services), |file, _, names| {
        if file == "apiserver" {
            let is_own = |name: &str| name.parse().is_ok_and(|at| master.addresses.contains(&at));
            names.retain(|name| !has_ended || !leaving.contains(name) || is_own(name));
            names.extend(api_names(&course.goal).into_iter().chain(declared.iter().map(|name| (*name).into())));
        }
    })
}

/// Gives each host the programs, kernel settings, firewall rules and certificate for both the old and the new.
pub fn prepare(world: &World, course: &Course) -> Result<Plan, Failure> {
    let mut plan = Plan::running(world)?;
    let balancer = world.spec.uses_balancer().then(|| balancer::config(&world.api_servers(&[], &[])));
    let mut preparer = Preparer { balancer, openings: Some(network::openings(world, &[], &[])), ..Preparer::default() };
    for machine in world.members() {
        let prepared = preparer.prepare(&mut plan, world, machine, false, None).steps;
        plan.add_some(certificate(world, machine, course, false), prepared);
    }
    Ok(plan)
}

/// Restarts what differs from the world's settings, and stores those in kubeadm's ConfigMaps.
pub fn roll_out(plan: &mut Plan, world: &World, renderings: &Renderings, roll: &mut Roll) -> Result<(), Failure> {
    let members: Vec<_> = world.members().map(|machine| (machine, None)).collect();
    settings::roll_out(plan, world, world.running().map_err(Failure)?, &members, renderings, true, roll);
    Failure::unless_empty(std::mem::take(&mut plan.problems))
}

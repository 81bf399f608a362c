//! Takes away what only the old choices needed, once all works with the new.

use super::course::Course;
use super::{dns, ranges, services, settings, turns};
use crate::base::Failure;
use crate::cluster::control_plane::Renderings;
use crate::cluster::health::gate::Gate;
use crate::cluster::network::{self, bridge};
use crate::cluster::notes;
use crate::cluster::roll::Roll;
use crate::facts::Key;
use crate::graph::converge::converge;
use crate::graph::{Disturbs, Part, Plan, Step};
use crate::host::balancer;
use crate::model::notes::MIGRATING;
use crate::model::{Machine, World};
use crate::remote::script;

fn sweep(world: &World, machine: &Machine, course: &Course) -> Vec<Step> {
    let routes = match course.goal.cni == "bridge" {
        true => bridge::Routes::new(&world.spec.pods, world.nodes()).part(machine.facts),
        false => Part::removing("pod-routes", bridge::UNIT),
    };
    let old = course.leaving(|all| &all.pods);
    let is_unused = |range: &&&ipnet::IpNet| !course.goal.pods.iter().any(|new| ranges::overlap(range, new));
    let script = script!("migration/network/sweep")
        .list("old_ranges", &old)
        .list("unused_ranges", old.iter().filter(is_unused))
        .flag("keeps_routes", course.goal.cni == "bridge")
        .behind(turns::clearing(machine, course));
    let step = Step::script(machine.index, "sweep", "remove the old network's routes and rules", script);
    converge(routes, machine).into_iter().chain([step.disturbing(Disturbs::Stored)]).collect()
}

pub fn retire(world: &World, course: &Course, renderings: &Renderings) -> Result<Plan, Failure> {
    let (mut plan, mut roll) = (Plan::running(world)?, Roll::default());
    let placed: Vec<_> = world.members().map(|machine| (machine, None)).collect();
    let has_network = turns::expects_network(world);
    // kube-proxy and the pod network must have rolled, since their old pods may use what goes now.
    roll.check(&mut plan, Gate { dns: has_network, ..Gate::last(world, if has_network { &placed } else { &[] }) });
    roll.then(&mut plan, [course.changes(|all| &all.services).then(|| services::end(course))]);
    roll.then(&mut plan, [services::forget_bitmaps(world, course)]);
    plan.chain_all(&mut roll.last, dns::domains(world, course, true));
    settings::roll_out(&mut plan, world, renderings, &mut roll)?;

    let mut ends = Vec::new();
    for machine in world.members() {
        let ([balancer, vip], mut last) = (balancer::removed(), roll.last);
        let unused = [(!course.goal.uses_balancer()).then_some(balancer), course.goal.vip.is_none().then_some(vip)];
        plan.chain_all(&mut last, unused.into_iter().filter_map(|part| converge(part, machine)));
        plan.chain_all(&mut last, settings::certificate(world, machine, course, true));
        if course.changes_network() {
            plan.chain_all(&mut last, sweep(world, machine, course));
        }
        ends.extend(last);
    }
    plan.add(course.arrived().step(None).needs(ends));
    if !has_network && network::is_kbss(world) {
        plan.warn("NoPodNetwork", None, "the cluster has no pod network now. Its pods start once you install one");
    }
    Ok(plan)
}

/// Drops what an ended migration has left in the hosts' records.
pub fn forgetting<'w>(world: &'w World) -> impl Iterator<Item = Step> + 'w {
    let is_marked =
        |machine: &&Machine| [Key::Migrate, Key::MigrateNetwork].iter().any(|key| machine.facts.record.is_set(*key));
    let forget =
        |machine: &Machine| Step::script(machine.index, "record", "forget its migration", script!("migration/forget"));
    world.machines.iter().filter(is_marked).map(move |machine| forget(machine).unchanging())
}

pub fn finish(world: &World) -> Result<Plan, Failure> {
    let (mut plan, mut last) = (Plan::running(world)?, None);
    plan.side_by_side(&mut last, forgetting(world));
    plan.chain(&mut last, notes::noting("note that the migration is over", &[(MIGRATING, "")]).unchanging());
    Ok(plan)
}

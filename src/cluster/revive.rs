//! The round before any other when masters are down, or a change of settings was cut off: fix them, then give them time to answer.

use crate::cluster::control_plane;
use crate::cluster::membership::prepare::Preparer;
use crate::facts::{API_MANIFEST, Identity};
use crate::graph::{Plan, Step};
use crate::host::upkeep::{self, undo};
use crate::model::standing::Standing;
use crate::model::{Machine, World};
use crate::remote::script;
use std::time::Duration;

/// How long a master may stay silent before it counts as outside a healthy majority.
pub const GRACE: Duration = Duration::from_secs(90);

fn can_start(world: &World, machine: &Machine) -> bool {
    let identities = Identity::of(machine.facts).zip(world.facts.identity.as_ref());
    identities.is_some_and(|(own, cluster)| own.agrees_with(cluster))
        && machine.foreign_refusal().is_none()
        && upkeep::obstacles(world, machine).is_empty()
}

fn is_down(world: &World, machine: &Machine) -> bool {
    let facts = machine.facts;
    let silent_etcd = facts.has_etcd_pod() && facts.etcd_data && !facts.etcd_healthy;
    machine.is_master()
        && facts.files.contains_key(API_MANIFEST)
        && can_start(world, machine)
        && (world.cluster.is_none() || machine.standing == Standing::Outside && silent_etcd)
}

/// `None` when there is nothing to wait for.
pub fn plan(world: &World, may_change: &dyn Fn(usize) -> bool) -> Option<Plan> {
    let mut plan = Plan { without_majority: world.cluster.is_none(), ..Plan::default() };
    plan.via = world.cluster.map_or(0, |cluster| cluster.via);
    let patience = world.setting.timeouts.wait.min(GRACE);
    let down: Vec<_> = world.machines.iter().filter(|machine| is_down(world, machine)).collect();
    // With too few masters in reach, no amount of waiting gives a quorum.
    let known = down.iter().map(|machine| machine.facts.etcd_members.len()).max().unwrap_or(0);
    let masters = world.inventory.hosts.iter().filter(|host| host.role == crate::inventory::Role::Master).count();
    if world.cluster.is_none() && down.len() * 2 <= known && known <= masters {
        return None;
    }
    for machine in &world.machines {
        let mend = may_change(machine.index) && machine.standing != Standing::Unfinished;
        let taken_back =
            undo::take_back(world, machine).filter(|_| mend && can_start(world, machine)).map(|step| plan.add(step));
        if !is_down(world, machine) {
            taken_back
                .filter(|_| machine.is_master())
                .map(|step| plan.add(await_master(machine, "await-master", patience, false).needs([step])));
            continue;
        }
        let mut mended = if mend {
            Preparer::default().prepare(&mut plan, world, machine, false, taken_back).steps
        } else {
            Vec::new()
        };
        mended.extend(taken_back);
        // Masters go side by side here, so where there are several, only what has started and exited may restart.
        let vitals = &machine.facts.vitals;
        let may_restart = |component| {
            masters == 1 || !vitals.processes.contains_key(&component) && vitals.restarts.contains_key(&component)
        };
        if let Some(change) =
            control_plane::change(world, machine, None, &may_restart).filter(|_| mend && taken_back.is_none())
        {
            mended = vec![plan.add(change.needs(mended))];
        }
        plan.add(await_master(machine, "await-master", patience, false).needs(mended));
    }
    (!plan.steps.is_empty()).then_some(plan)
}

pub fn await_master(machine: &Machine, name: &'static str, patience: Duration, required: bool) -> Step {
    let script = script!("cluster/control_plane/await-master").var("patience", patience.as_secs());
    let script = if required { script } else { script.safe_to_cut() }.flag("required", required);
    Step::script(machine.index, name, "wait for etcd and the API server", script).unchanging()
}

//! The plans of `stop`.

use super::pods::{List, Tier};
use super::{nodes, phase, step};
use crate::base::{Failure, HEADER};
use crate::cluster::timers::backups::{Before, EXTERNAL_ETCD, before};
use crate::facts::Outage;
use crate::graph::{Consent, Disturbs, Plan, Step, StepId};
use crate::model::{Machine, World, some_of};
use crate::remote::{Script, script};

/// Its own work takes the majority away, and a second run finds none.
fn plan_of(world: &World) -> Result<Plan, Failure> {
    if world.facts.identity.is_none() {
        world.running().map_err(Failure)?;
    }
    let strangers = world.machines.iter().filter(|machine| nodes(world).all(|node| node.index != machine.index));
    Failure::unless_empty(strangers.filter_map(Machine::foreign_refusal).collect())?;
    Ok(Plan { without_majority: super::is_stopped(world) || world.cluster.is_none(), ..Plan::new(world) })
}

/// Unless a kubelet has been stopped already, which comes only after it.
pub fn backup(world: &World) -> Result<Plan, Failure> {
    let mut plan = plan_of(world)?;
    if super::is_stopped(world) {
        return Ok(plan);
    }
    if !world.spec.stacked() {
        plan.warn("LeftToYou", None, format!("kbs neither backs up nor stops etcd, since {EXTERNAL_ETCD}"));
        return Ok(plan);
    }
    let with_data = nodes(world).filter(|machine| machine.is_master() && machine.facts.etcd_data);
    let saver = with_data.min_by_key(|machine| (!machine.facts.etcd_healthy, machine.index != plan.via));
    plan.chain_all(&mut None, before::steps(world, saver, Before::Stop, "", None));
    Ok(plan)
}

fn ending(world: &World, machine: &Machine, tier: impl ToString) -> Script {
    let address = machine.socket().trim_start_matches("unix://");
    script!("cluster/outage/end-pods")
        .var("tier", tier)
        .var(
            "address",
            if machine.socket().contains("containerd") && !uses_another_runtime(machine) { address } else { "" },
        )
        .var("patience", world.setting.timeouts.step.as_secs())
}

fn uses_another_runtime(machine: &Machine) -> bool {
    machine.remembered.socket.is_none() && !machine.uses_containerd()
}

/// The workers side by side, and then the masters.
fn on_each(plan: &mut Plan, last: &mut Option<StepId>, nodes: &[&Machine], step: impl Fn(&Machine) -> Option<Step>) {
    for masters in [false, true] {
        let of_role = nodes.iter().filter(|machine| machine.facts.is_control_plane() == masters);
        plan.side_by_side(last, of_role.filter_map(|machine| step(machine)));
    }
}

pub fn plan(world: &World) -> Result<Plan, Failure> {
    let (mut plan, mut last) = (plan_of(world)?, None);
    let due: Vec<_> = nodes(world).filter(|machine| phase(machine) != Some(Outage::Stopped)).collect();
    let unlisted = some_of(world.unlisted().iter().map(|node| &node.name));
    if !unlisted.is_empty() {
        plan.warn("Unlisted", None, format!("these nodes are not in the inventory, and go on running: {unlisted}"));
    }
    let running = due.iter().filter(|machine| !machine.facts.record.is_halted());
    let running: Vec<_> = running.map(|machine| (machine.index, machine.name.clone())).collect();
    match (running.is_empty(), world.cluster) {
        (true, _) => {}
        (false, Some(_)) => {
            _ = plan.chain(&mut last, Step::new(None, "list", "note each node's pods on its host", List(running)))
        }
        (false, None) => plan.warn("Cluster", None, "the API does not answer, so all pods end together, within 30 s"),
    }

    let halt = || script!("cluster/outage/halt").var("header", HEADER);
    on_each(&mut plan, &mut last, &due, |machine| {
        let consent = (!machine.facts.record.is_halted()).then(|| Consent::new("stop every pod on", &machine.name, ""));
        Some(
            step(machine, "halt", "stop the kubelet, until `kbs start`", halt())
                .disturbing(Disturbs::Service)
                .asking(consent),
        )
    });
    // With these gone, nothing replaces the pods of nodes that have fallen silent.
    on_each(&mut plan, &mut last, &due, |machine| {
        let script = machine.facts.is_control_plane().then(|| ending(world, machine, "controller"))?;
        let summary = "end the controller manager and the scheduler";
        Some(step(machine, "end-controllers", summary, script).disturbing(Disturbs::ControlPlane))
    });
    on_each(&mut plan, &mut last, &due, |machine| {
        let script = ending(world, machine, Tier::Workload).then(script!("cluster/outage/unmount"));
        Some(
            step(machine, "end-workloads", "end the workloads, and unmount their volumes", script)
                .disturbing(Disturbs::Pods),
        )
    });
    let tiers = [
        ("end-storage", "end the storage, and all else that serves workloads", Tier::Storage.to_string()),
        ("end-network", "end DNS, kube-proxy and the pod network", Tier::Network.to_string()),
        ("end-static-pods", "end the static pods, apart from etcd", "static".into()),
    ];
    for (name, summary, tier) in tiers {
        let end = |machine: &Machine| step(machine, name, summary, ending(world, machine, &tier));
        on_each(&mut plan, &mut last, &due, |machine| Some(end(machine).disturbing(Disturbs::Pods)));
    }
    on_each(&mut plan, &mut last, &due, |machine| {
        let stopped = script!("facts/static-pods").then(script!("cluster/outage/stopped"));
        let script = ending(world, machine, "etcd").then(stopped);
        Some(match machine.facts.is_control_plane() {
            true => step(machine, "end-etcd", "end etcd, and write all to disk", script).disturbing(Disturbs::Etcd),
            false => step(machine, "flush", "write all to disk", script),
        })
    });
    Ok(plan)
}

pub fn power_off(world: &World) -> Result<Plan, Failure> {
    let (mut plan, nodes) = (plan_of(world)?, nodes(world).collect::<Vec<_>>());
    on_each(&mut plan, &mut None, &nodes, |machine| {
        let script = script!("cluster/outage/power-off");
        Some(step(machine, "power-off", "halt the host", script).disturbing(Disturbs::all_of(machine)))
    });
    Ok(plan)
}

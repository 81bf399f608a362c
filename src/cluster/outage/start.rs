//! The plans of `start`.

use super::pods::Await;
use super::{nodes, phase, step};
use crate::base::{Failure, Problem};
use crate::cluster::certs;
use crate::cluster::health::gate::Gate;
use crate::cluster::revive::{GRACE, await_master};
use crate::cluster::roll::gates;
use crate::facts::{Certificate, HostFacts, Outage};
use crate::graph::{Plan, Step};
use crate::model::{Machine, Scope, World};
use crate::remote::script;

/// By the host's own clock, which is the one that its programs go by.
pub fn expired(host: &HostFacts) -> impl Iterator<Item = (String, Certificate)> {
    host.certificates().into_iter().filter(|(_, certificate)| certificate.expires < host.time)
}

/// The masters first. Their kubelets start side by side, since etcd needs most of them.
pub fn kubelets(world: &World) -> Result<Plan, Failure> {
    if world.facts.identity.is_none() {
        world.running().map_err(Failure)?;
    }
    let mut plan = Plan { without_majority: world.cluster.is_none() || super::is_stopped(world), ..Plan::new(world) };
    let wake = |machine: &Machine| {
        let was_cut = phase(machine) == Some(Outage::Starting) && !machine.facts.is_active("kubelet.service");
        let summary = "start the kubelet, with the workloads held back";
        (machine.facts.record.is_halted() || was_cut)
            .then(|| step(machine, "wake", summary, script!("cluster/outage/wake")))
    };
    let (masters, workers): (Vec<_>, Vec<_>) = nodes(world).partition(|machine| machine.facts.is_control_plane());
    let has_majority = !world.spec.stacked() || masters.len() > world.absent_masters().count();
    let can_answer = has_majority && masters.iter().all(|master| expired(master.facts).next().is_none());
    let mut awake = Vec::new();
    for master in masters {
        let woken = plan.add_some(wake(master), []);
        let is_awaited = can_answer && (woken.is_some() || world.cluster.is_none());
        let wait =
            is_awaited.then(|| await_master(master, "await-master", world.setting.timeouts.wait.min(GRACE), false));
        awake.extend(plan.add_some(wait, woken).or(woken));
    }
    let workers: Vec<_> = workers.into_iter().filter_map(wake).collect();
    let awake = (!workers.is_empty()).then(|| plan.add(Step::barrier().after(awake)));
    plan.steps.extend(workers.into_iter().map(|step| step.needs(awake)));
    Ok(plan)
}

/// `world` must have no gates, since those may need what is not yet back.
pub fn certificates(world: &World) -> Result<Plan, Failure> {
    let is_due = |machine: &&Machine| phase(machine).is_some() && expired(machine.facts).next().is_some();
    let due: Vec<_> = nodes(world).filter(is_due).collect();
    let mut all = due.iter().flat_map(|machine| expired(machine.facts));
    if let Some((name, _)) = all.find(|(_, certificate)| certificate.is_ca) {
        let message = format!("the authority {name} has expired. Run `kbs certs renew --ca`, and then `kbs start`");
        return Err(Problem::refused("Certificate", message).into());
    }
    match due.is_empty() {
        true => Ok(Plan::default()),
        false => certs::plan(world, &Scope(Some(due.iter().map(|machine| machine.index).collect()))),
    }
}

/// Only a gate keeps the workloads back for good. Any other fault is named, and the rest starts.
pub fn workloads(world: &World) -> Result<Plan, Failure> {
    let mut plan = Plan::running(world)?;
    let in_phase = |wanted: &[Outage]| -> Vec<_> {
        nodes(world).filter(|machine| phase(machine).is_some_and(|own| wanted.contains(&own))).collect()
    };
    let (held, marked) = (in_phase(&[Outage::Starting]), in_phase(&[Outage::Starting, Outage::Started]));
    let awaiting = |name, summary: &str, nodes: &[&Machine], workloads| {
        let work = Await { hosts: nodes.iter().map(|machine| machine.index).collect(), workloads };
        (!nodes.is_empty()).then(|| Step::new(None, name, summary, work).unchanging())
    };

    // CoreDNS may be on a host that has not come back.
    let registered: Vec<_> = nodes(world).filter(|machine| machine.node.is_some()).collect();
    let is_whole = world.absent.is_empty() && world.unlisted().is_empty();
    let healthy = plan.add(Gate { dns: is_whole, ..Gate::excusing(world, &registered, |_, _| false) }.step());
    let served = plan.add_some(awaiting("storage", "wait for the storage and the network", &held, false), []);
    let mut last = Some(plan.add(Step::barrier().after([healthy]).after(served)));
    plan.chain_all(&mut last, gates::steps(world).filter(|_| !held.is_empty()));

    let release =
        |machine: &&Machine| step(machine, "release", "let the workloads start", script!("cluster/outage/release"));
    plan.side_by_side(&mut last, held.iter().map(release));
    let back = plan.add_some(awaiting("workloads", "wait for the workloads", &marked, true), last);
    for machine in marked {
        let note = step(machine, "started", "note that it has started", script!("cluster/outage/started"));
        plan.add(note.unchanging().needs(last).after(back));
    }
    plan.problems.extend(world.absences("The other hosts go on without it. Run `kbs start` again once it is back"));
    Ok(plan)
}

//! The plans of `certs rotate-ca` and `certs renew --ca`, one for each stage. Every host finishes a stage before any
//! begins the next, so that nothing is shown a certificate or a token that it does not trust yet.

use super::kubelet::{self, Renews};
use super::pods::Replace;
use super::progress::{Change, Kind, Phase, masters, nodes};
use super::publish::Publish;
use super::requests::LEAVES;
use crate::base::{Failure, Problem};
use crate::cluster::health::gate::Gate;
use crate::cluster::roll::{self, Pace, Roll};
use crate::cluster::security::users::Grant;
use crate::cluster::timers::backups::{self, stock};
use crate::cluster::{notes, revive, serving};
use crate::facts::ENCRYPTION_FLAG;
use crate::graph::{Disturbs, Plan, Step};
use crate::host::kubeadm;
use crate::inventory::Role;
use crate::kube::Component;
use crate::model::notes::{ENCRYPTED_WITH, FORMER_CAS, KEY_BEFORE_ROTATION, PODS_UNTIL};
use crate::model::{Machine, World, some_of};
use crate::remote::{Script, script};
use itertools::Itertools;
use std::cell::Cell;
use std::rc::Rc;

const NEXT: &str = "kbs-next";
const OLD: &str = "kbs-next/old";

/// One of the `LEAVES` as kubeadm calls it, and its file.
fn named((name, _): (&str, &str)) -> String {
    format!("{} {name}{}", name.replace('/', "-"), if name.ends_with(".conf") { "" } else { ".crt" })
}

fn proving(refuses_old: bool) -> Script {
    script!("cluster/authorities/prove").flag("refuses_old", refuses_old)
}

fn writing(
    world: &World,
    master: &Machine,
    trusted: &[&str],
    leaves: &[(&str, &str)],
    restarting: &[Component],
    rescue: bool,
) -> Script {
    script!("cluster/authorities/authorities")
        .var("config", super::config(world, master))
        .list("trusted", trusted)
        .var("signer", if trusted.len() > 1 { trusted[0] } else { "" })
        .list("leaves", leaves.iter().copied().map(named))
        .list("restarting", restarting.iter().map(|component| component.name()))
        .flag("rescue", rescue)
        .behind(script!("cluster/certs/kubeconfig-lib"))
}

/// For `restore --from` in the middle of a change. A joining master takes one CA, so the survivor keeps that which signs.
pub fn abandoned(world: &World, survivor: &Machine) -> Vec<Step> {
    let Some(change) = Change::under_way(world) else { return Vec::new() };
    let Some(phase) = change.phase(survivor).filter(|phase| *phase < Phase::Done) else { return Vec::new() };
    let kept = if phase < Phase::Issued { OLD } else { NEXT };
    let script = writing(world, survivor, &[kept], &LEAVES, &[Component::ControllerManager], true);
    let script = kubeadm::with_static_pods(world, survivor, script);
    let end = Step::script(survivor.index, "drop", "end the change of CAs, with the one that signs now", script);
    vec![end, kubelet::step(world, survivor, survivor, Renews::Login, Some(change.reaching(world, Phase::Done)))]
}

/// The step that gets a master's control plane to `phase`.
pub(super) fn control_plane(world: &World, change: &Change, machine: &Machine, phase: Phase) -> Step {
    let own = Vec::from_iter(LEAVES.into_iter().filter(|(_, ca)| *ca != "etcd/ca" || machine.facts.has_etcd_pod()));
    let (clients, serving) = own.split_at(own.len() - 1);
    let (all, rescue) = (&Component::CONTROL_PLANE[..], super::is_rescue(world));
    let but_etcd = &[Component::ApiServer, Component::ControllerManager, Component::Scheduler][..];
    let (name, what, trusted, leaves, restarting): (_, _, &[_], &[_], _) = match (phase, change.kind) {
        (Phase::Trusting, _) => ("trust", "trust the new authorities beside the old", &[OLD, NEXT], &[], all),
        // etcd reads its own certificates for each new connection.
        (Phase::Issued, _) => ("issue", "sign and log in with the new keys", &[NEXT, OLD], clients, but_etcd),
        (Phase::Serving, _) => ("serve", "give the API server a new certificate", &[NEXT, OLD], serving, &[][..]),
        (_, Kind::Rotate) => ("drop", "stop trusting the old authorities", &[NEXT], &[], all),
        (_, Kind::Extend) => ("certs", "use the extended authorities, and renew certificates", &[NEXT], &own, all),
    };
    let script = writing(world, machine, trusted, leaves, restarting, rescue);
    let proof = (phase >= Phase::Serving && !rescue).then(|| proving(name == "drop"));
    let script = proof.into_iter().chain([change.reaching(world, phase)]).fold(script, Script::then);
    let summary = if restarting.is_empty() { what.into() } else { format!("{what}; restart the control plane") };
    // In a rescue no member serves anybody.
    let disturbs = Disturbs::restarting(restarting.iter().copied().filter(|one| !rescue || *one != Component::Etcd));
    Step::script(machine.index, name, summary, kubeadm::with_static_pods(world, machine, script)).disturbing(disturbs)
}

/// Each master that lacks `phase` in turn. A power cut may have left them down, and this is then their cure.
fn roll_masters(world: &World, change: &Change, phase: Phase) -> Result<(Plan, Roll), Failure> {
    let due = masters(world).filter(|master| change.lacks(master, phase)).collect_vec();
    let (mut plan, mut roll) = (super::plan_for_masters(world)?, Roll::default());
    let steps = due.iter().map(|master| control_plane(world, change, master, phase)).collect();
    for step in roll::in_safe_order(world, steps, &due)? {
        roll.add(&mut plan, world, step);
    }
    // A kubelet does not start with an expired login, and then starts no control plane.
    let stuck = masters(world).filter(|master| kubelet::is_shut_out(master) && super::is_rescue(world));
    plan.side_by_side(&mut roll.last, stuck.map(|master| kubelet::step(world, master, master, Renews::Login, None)));
    let has_work = !plan.steps.is_empty();
    let wait = |master| revive::await_master(master, "health", world.setting.timeouts.wait, true);
    plan.side_by_side(&mut roll.last, masters(world).filter(|_| has_work).map(wait));
    Ok((plan, roll))
}

fn proved(world: &World, (mut plan, mut roll): (Plan, Roll)) -> Plan {
    if !plan.steps.is_empty() && world.cluster.is_some() {
        roll.check(&mut plan, Gate::between(world, &[]));
    }
    plan
}

pub fn masters_to(world: &World, change: &Change, phase: Phase) -> Result<Plan, Failure> {
    Ok(proved(world, roll_masters(world, change, phase)?))
}

pub fn trust(world: &World, change: &Change) -> Result<Plan, Failure> {
    let (mut plan, mut roll) = roll_masters(world, change, Phase::Trusting)?;
    let workers = nodes(world).filter(|node| !node.facts.is_control_plane() && change.lacks(node, Phase::Trusting));
    let issuer = super::issuer(world)?;
    let step =
        |node| kubelet::step(world, issuer, node, Renews::Nothing, Some(change.reaching(world, Phase::Trusting)));
    plan.side_by_side(&mut roll.last, workers.map(step));
    Ok(proved(world, (plan, roll)))
}

/// Restarts each kubelet with a new login, and with the authorities that the masters have now.
pub fn kubelets(world: &World, change: &Change, phase: Phase, pace: Pace) -> Result<Plan, Failure> {
    let due = nodes(world).filter(|node| change.lacks(node, phase)).collect_vec();
    // A later stage may be what brings the API back.
    if due.is_empty() && world.cluster.is_none() {
        return Ok(Plan::default());
    }
    let (mut plan, mut roll, issuer) = (Plan::running(world)?, Roll::default(), super::issuer(world)?);
    // One that was away for the first restart gets its serving certificate at the second.
    let has_old_key = |node: &Machine| change.kind == Kind::Rotate && change.lacks(node, Phase::Reissued);
    roll.turns(&mut plan, world, &due, pace.workers_at_once, |plan, lane, node| {
        let renews = if has_old_key(node) { Renews::LoginAndServing } else { Renews::Login };
        lane.add(plan, world, kubelet::step(world, issuer, node, renews, Some(change.reaching(world, phase))));
        lane.check(plan, Gate::between(world, &[(node, None)]));
    });
    let restarts = plan.steps.iter().enumerate().filter(|(_, step)| step.name == "kubelet-certificate");
    let restarts =
        restarts.filter_map(|(id, step)| Some((world.machine(step.host?).filter(|one| has_old_key(one))?, id)));
    let asking = restarts.map(|(node, id)| (id, node.name.clone())).collect();
    let all = nodes(world).map(|node| (node, None)).collect_vec();
    roll.then(&mut plan, [serving::approving(world, &all, asking)]);
    Ok(plan)
}

pub fn pods(world: &World, change: &Change, pace: Pace) -> Result<Plan, Failure> {
    let ends_with = if change.kind == Kind::Rotate { Phase::Replaced } else { Phase::Done };
    if !masters(world).all(|master| change.lacks(master, ends_with)) {
        return Ok(Plan::default());
    }
    let (mut plan, mut last) = (Plan::running(world)?, None);
    let noted = change.own_note(world, PODS_UNTIL).and_then(|time| time.parse().ok());
    let until = Rc::new(Cell::new(noted.unwrap_or(0)));
    let publish = Publish { ends_trust: false, time: noted.is_none().then(|| (change.clone(), until.clone())) };
    plan.chain(
        &mut last,
        Step::new(None, "publish", "put the authorities in cluster-info and every namespace", publish),
    );
    let away = world.nodes().filter(|node| !node.ready && nodes(world).all(|one| one.name != node.name));
    let away = away.map(|node| node.name.clone()).collect();
    let work = Replace {
        until,
        away,
        keeps_data: change.kind == Kind::Extend,
        ignore_budgets: pace.ignore_budgets,
        takes_all: false,
    };
    let step = Step::new(None, "pods", "replace each pod that has a service account's token, within its budget", work);
    plan.chain(&mut last, step.disturbing(Disturbs::Pods));
    let all = nodes(world).map(|node| (node, None)).collect_vec();
    plan.chain(&mut last, Gate::last(world, &all).briefly().step());
    let mark = |master: &Machine| {
        Step::script(master.index, "record", "note that the pods are new", change.reaching(world, ends_with))
            .unchanging()
    };
    plan.side_by_side(&mut last, masters(world).filter(|_| ends_with == Phase::Replaced).map(mark));
    Ok(plan)
}

/// A node that has not had its turn would be shut out by what follows. `counts` picks them by role.
pub fn held_back(world: &World, counts: impl Fn(Role) -> bool, advice: &str) -> Result<(), Problem> {
    let absent = world.absent.iter().map(|(index, ..)| &world.inventory.hosts[*index]);
    let absent = absent.filter(|host| counts(host.role)).map(|host| &host.host);
    let unlisted = world.unlisted().into_iter().filter(|node| counts(node.role())).map(|node| &node.name);
    let names = absent.chain(unlisted).collect_vec();
    let message = format!("kbs does not reach {}, so the old authorities stay in use. {advice}", some_of(&names));
    names.is_empty().then_some(()).ok_or(Problem::refused("HeldBack", message))
}

pub fn finish(world: &World, change: &Change) -> Result<Plan, Failure> {
    let (cluster, mut plan, mut last) = (world.running().map_err(Failure)?, Plan::running(world)?, None);
    let former = change.with_former_cas(cluster);
    let ended = [(FORMER_CAS, &*former), (KEY_BEFORE_ROTATION, ""), (PODS_UNTIL, "")];
    plan.chain_all(&mut last, notes::note(cluster, "note the former authority", &ended));
    plan.chain_all(&mut last, backups::at_once(world, super::issuer(world)?));
    let erase = |master: &Machine| {
        Step::script(master.index, "erase", "erase the old keys and certificates", change.reaching(world, Phase::Done))
    };
    plan.chain_all(&mut last, masters(world).filter(|master| change.lacks(master, Phase::Done)).map(erase));
    Ok(plan)
}

/// Once no master trusts the old authorities.
pub fn revoke(world: &World) -> Result<Plan, Failure> {
    let summary = "revoke every join token, and take the old authorities out of the cluster's objects";
    let step = Step::new(None, "revoke", summary, Publish { ends_trust: true, time: None });
    Ok(Plan { steps: vec![step.disturbing(Disturbs::Stored)], ..Plan::running(world)? })
}

/// What a rotation cannot reach, each with its host. `world` is from before its own backup.
pub fn left_to_the_user<'w>(world: &'w World, grants: &[Grant]) -> Vec<(Option<&'w str>, String)> {
    let users = some_of(grants.iter().map(|grant| &grant.name).dedup());
    let encrypts = world.cluster.is_some_and(|cluster| cluster.noted(ENCRYPTED_WITH).is_some());
    let of_cluster = [
        Some("hand out new kubeconfigs, delete and make again each long-lived token Secret, and give the new CA to each webhook or other program that checks the cluster's certificates".into()),
        (!grants.is_empty()).then(|| format!("the kubeconfigs of {users} no longer work. Make them again with `kbs kubeconfig --user`")),
        (!world.spec.stacked()).then(|| "the external etcd's certificates are yours to replace".into()),
        (!encrypts && world.machines.iter().any(|one| one.facts.api_flag(ENCRYPTION_FLAG).is_some())).then(|| "the key that encrypts Secrets is your own, and has not changed".into()),
        Some("older backups hold the old keys and the Secrets of their time, and so may what an upgrade left in /etc/kubernetes/tmp or /var/lib/etcd-before-*".into()),
    ];
    let copies = |master: &'w Machine| {
        let backups = stock::backups(master.facts).map(|name| format!("{}/{name}", backups::FOLDER));
        let paths = backups.chain(stock::set_aside(master.facts).map(Into::into)).join(", ");
        (!paths.is_empty()).then(|| (Some(&*master.host.host), format!("these may hold the old keys: {paths}")))
    };
    let away =
        world.absent.iter().map(|(_, why, _)| (why.host.as_deref(), "is shut out until `kbs up` reaches it".into()));
    of_cluster
        .into_iter()
        .flatten()
        .map(|text| (None, text))
        .chain(world.machines.iter().filter_map(copies))
        .chain(away)
        .collect()
}

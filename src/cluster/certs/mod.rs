//! Certificates, and the authorities that sign them. This has the plan of `certs renew`, which must work with the API down.

pub mod authorities;
pub mod extension;
pub mod kubelet;
pub mod next;
pub mod pods;
pub mod progress;
mod publish;
mod requests;

use super::health::gate::Gate;
use super::revive;
use super::roll::{self, Roll};
use super::settings::keys;
use crate::base::{Failure, Problem};
use crate::facts::Condition;
use crate::graph::{Disturbs, Plan, Step};
use crate::host::kubeadm;
use crate::inventory::Role;
use crate::model::spec::EXTERNAL_ETCD_FILES;
use crate::model::{Machine, Scope, World};
use crate::remote::script;
use kubelet::Renews;
use progress::{Change, masters, nodes};
use serde_json::json;

fn has_an_expired_certificate(master: &Machine) -> bool {
    let mut certificates = master.facts.certificates().into_iter();
    certificates.any(|(name, certificate)| !name.starts_with("kubelet") && certificate.expires <= master.facts.time)
}

/// Whether the cluster is down, so that masters restart with no wait between them.
fn is_rescue(world: &World) -> bool {
    match world.facts.condition() {
        Condition::Running | Condition::Unreadable => false,
        // An API server says that it is ready with a certificate that no client accepts; a cut may have left kbs none that works.
        Condition::Unasked => masters(world).any(has_an_expired_certificate) || Change::under_way(world).is_some(),
        Condition::Absent | Condition::Down => true,
    }
}

/// The master that signs for the others.
fn issuer<'w, 'a>(world: &'w World<'a>) -> Result<&'w Machine<'a>, Failure> {
    let via = world.cluster.and_then(|cluster| world.machine(cluster.via));
    via.or(masters(world).next()).ok_or_else(|| Failure(world.running().err().unwrap_or_default()))
}

/// For work that needs the API, unless it may be what brings that back.
fn plan_for_masters(world: &World) -> Result<Plan, Failure> {
    match is_rescue(world) {
        true => Ok(Plan { via: issuer(world)?.index, without_majority: true, ..Plan::default() }),
        false => Plan::running(world),
    }
}

fn config(world: &World, machine: &Machine) -> String {
    let version = machine.facts.version_of("kubeadm").unwrap_or(world.spec.version);
    let base = if world.cluster.is_some() { world.spec.config.clone() } else { json!({}) };
    kubeadm::cluster_document(&base, version, machine)
}

fn renewal(world: &World, master: &Machine) -> Step {
    let is_rescue = is_rescue(world);
    let mut etcd_login = kubeadm::own_files(world.inventory);
    etcd_login.retain(|(path, _)| EXTERNAL_ETCD_FILES.contains(path));
    let script = script!("cluster/certs/renew-certs")
        .var("config", config(world, master))
        .list("etcd_login", kubeadm::file_lines(etcd_login))
        .flag("cluster_up", world.cluster.is_some())
        .flag("rescue", is_rescue)
        .flag("spare_etcd", is_rescue && (master.facts.etcd_healthy || !has_an_expired_certificate(master)));
    let script = kubeadm::with_static_pods(world, master, requests::installing(master).then(script));
    // A rescue restarts only those etcd members that are down already.
    let disturbs = if is_rescue { Disturbs::ControlPlane } else { Disturbs::Etcd };
    Step::script(master.index, "certs", "renew certificates; restart the control plane", script).disturbing(disturbs)
}

pub fn plan(world: &World, scope: &Scope) -> Result<Plan, Failure> {
    keys::of_etcd_key(world.inventory).map_or(Ok(()), |why| Err(Problem::usage("inventory", why)))?;
    let issuer = issuer(world)?;
    let chosen = requests::still_due(masters(world).filter(|master| scope.covers(master.index)).collect());
    if let Some(plan) = requests::open(world, &chosen) {
        return Ok(plan);
    }
    let mut plan = Plan { via: issuer.index, without_majority: is_rescue(world), ..Plan::default() };
    for (index, why, _) in world.absent.iter().filter(|(index, ..)| scope.covers(*index)) {
        let unchecked = "cannot be reached, so its kubelet's certificate was not checked";
        match world.inventory.hosts[*index].role {
            Role::Master => plan.problems.push((*why).clone()),
            Role::Worker => plan.warn("Unreachable", why.host.as_deref(), unchecked),
        }
    }

    let mut due: Vec<_> = nodes(world).filter(|node| scope.covers(node.index)).collect();
    due.retain(|node| kubelet::need(node) != Renews::Nothing);
    let unsigned = "its kubelet needs a new certificate, which kbs cannot sign with no ca.key";
    plan.problems.extend(
        due.extract_if(.., |_| issuer.facts.lacking_keys.contains("ca")).map(|node| node.refusal("Unsigned", unsigned)),
    );
    let login = |node: &Machine| kubelet::step(world, issuer, node, kubelet::need(node), None);
    let mut steps = Vec::new();
    for master in &chosen {
        // Its kubelet starts the control plane.
        steps.extend(due.extract_if(.., |node| node.index == master.index).map(login));
        steps.push(renewal(world, master));
    }
    // A member whose host was reached may only need its new certificate.
    let steps = roll::in_safe_order(world, steps, &chosen);
    // In a cluster that cannot be read, no wait for health could end.
    Failure::unless_empty(world.unreadable().into_iter().chain(steps.clone().err()).collect())?;
    let mut roll = Roll::default();
    for step in steps? {
        roll.add(&mut plan, world, step);
    }
    let wait = |master| revive::await_master(master, "health", world.setting.timeouts.wait, true);
    let mut healthy = roll.last;
    plan.side_by_side(&mut healthy, masters(world).map(wait));

    // One that still works has its turn alone, since its pods are not ready for a moment.
    let (mut last, mut placed) = (healthy, Vec::new());
    for node in due {
        let step = login(node).needs(healthy);
        let id = if kubelet::is_shut_out(node) { plan.add(step) } else { plan.chain(&mut last, step) };
        placed.push((node, Some(id)));
    }
    plan.add_last(Gate::last(world, &placed).step().needs(healthy));
    Ok(plan)
}

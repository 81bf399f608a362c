//! The plan of `certs renew`, which must work with the API down.

use super::health::gate::Gate;
use super::revive;
use super::roll::{self, Roll};
use crate::base::Failure;
use crate::facts::Condition;
use crate::graph::{Context, Disturbs, Plan, Step, Work};
use crate::host::kubeadm;
use crate::inventory::Role;
use crate::model::{Machine, Scope, World};
use crate::remote::{Script, script};
use anyhow::Result;
use serde_json::json;

pub fn plan(world: &World, scope: &Scope) -> Result<Plan, Failure> {
    let ours = |machine: &&Machine| machine.foreign_refusal().is_none() && machine.facts.kubelet_server.is_some();
    let masters: Vec<_> =
        world.machines.iter().filter(ours).filter(|machine| machine.facts.is_control_plane()).collect();
    let Some(first) = masters.first() else { return Err(Failure(world.running().err().unwrap_or_default())) };
    let mut plan = Plan { via: world.cluster.map_or(first.index, |cluster| cluster.via), ..Plan::default() };
    let is_rescue = match world.facts.condition() {
        Condition::Running | Condition::Unreadable => false,
        // An API server says that it is ready with a certificate that no client accepts.
        Condition::Unasked => masters.iter().any(|master| has_an_expired_certificate(master)),
        Condition::Absent | Condition::Down => true,
    };
    plan.without_majority = is_rescue;
    for (index, why, _) in world.absent.iter().filter(|(index, ..)| scope.covers(*index)) {
        match world.inventory.hosts[*index].role {
            Role::Master => plan.problems.push((*why).clone()),
            Role::Worker => {
                let message = "cannot be reached, so its kubelet's certificate was not checked";
                plan.warn("Unreachable", why.host.as_deref(), message)
            }
        }
    }

    let config = |machine: &Machine| {
        let version = machine.facts.version_of("kubeadm").unwrap_or(world.spec.version);
        let base = if world.cluster.is_some() { world.spec.config.clone() } else { json!({}) };
        kubeadm::cluster_document(&base, version, machine)
    };
    // A kubelet renews its own certificate, unless that has expired.
    let expired = |machine: &&Machine| {
        machine.facts.kubelet_certificate.as_ref().is_some_and(|certificate| certificate.expires <= machine.facts.time)
    };
    let renew_kubelet = |machine: &Machine, summary: &str, wait| {
        let issue = kubeadm::running(world, first, script!("cluster/certs/issue-kubelet").var("config", config(first)));
        let action = RenewKubelet { node: machine.name.clone(), issue, wait };
        Step::new(machine.index, "kubelet-certificate", summary, action).disturbing(Disturbs::Service)
    };
    let chosen: Vec<_> = masters.iter().copied().filter(|master| scope.covers(master.index)).collect();
    let mut steps = Vec::new();
    for machine in &chosen {
        let start = "start the kubelet, whose certificate has expired";
        steps.extend(expired(machine).then(|| renew_kubelet(machine, start, false)));
        let script = script!("cluster/certs/renew-certs")
            .var("config", config(machine))
            .flag("cluster_up", world.cluster.is_some())
            .flag("rescue", is_rescue)
            .flag("spare_etcd", is_rescue && (machine.facts.etcd_healthy || !has_an_expired_certificate(machine)));
        let summary = "renew certificates; restart the control plane";
        // A rescue restarts only those etcd members that are down already.
        let disturbs = if is_rescue { Disturbs::ControlPlane } else { Disturbs::Etcd };
        let script = kubeadm::with_static_pods(world, machine, script);
        steps.push(Step::script(machine.index, "certs", summary, script).disturbing(disturbs));
    }
    // A member whose host was reached may only need its new certificate.
    let steps = roll::in_safe_order(world, steps, &chosen);
    // In a cluster that cannot be read, no wait for health could end.
    Failure::unless_empty(world.unreadable().into_iter().chain(steps.clone().err()).collect())?;
    let mut roll = Roll::default();
    for step in steps? {
        roll.add(&mut plan, world, step);
    }
    let wait = |machine: &&Machine| revive::await_master(machine, "health", world.setting.timeouts.wait, true);
    let mut healthy = roll.last;
    plan.side_by_side(&mut healthy, masters.iter().map(wait));

    for machine in world.machines.iter().filter(ours).filter(expired).filter(|machine| scope.covers(machine.index)) {
        plan.add(renew_kubelet(machine, "replace the kubelet's expired certificate", true).needs(healthy));
    }
    plan.add_last(Gate::last(world, &[]).step().needs(healthy));
    Ok(plan)
}

fn has_an_expired_certificate(master: &Machine) -> bool {
    let mut certificates = master.facts.certificates().into_iter();
    certificates.any(|(name, certificate)| name != "kubelet-client" && certificate.expires <= master.facts.time)
}

/// `issue` runs on the plan's master, and prints the kubelet's new credentials.
struct RenewKubelet {
    node: String,
    issue: Script,
    wait: bool,
}

impl Work for RenewKubelet {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let kubeconfig = cx.kube().master().read(&self.issue.clone().var("node", &self.node)).await?;
        let script =
            script!("cluster/certs/rebootstrap-kubelet").var("kubeconfig", kubeconfig).var("probed", cx.facts()?.time);
        cx.change(&script.flag("wait", self.wait).var("patience", cx.patience().as_secs())).await
    }
}

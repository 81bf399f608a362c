//! The plan of `certs renew`, which must work with the API down.

use super::health::gate::Gate;
use super::revive;
use super::roll::Roll;
use crate::base::{Failure, Problem};
use crate::facts::Condition;
use crate::graph::{Context, Plan, Step, Work};
use crate::host::kubeadm;
use crate::model::{Machine, Scope, World, quorum};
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
            crate::inventory::Role::Master => plan.problems.push((*why).clone()),
            crate::inventory::Role::Worker => plan.warn(
                "Unreachable",
                why.host.as_deref(),
                "cannot be reached, so its kubelet's certificate was not checked",
            ),
        }
    }

    let mut ordered: Vec<_> = masters.iter().copied().filter(|machine| scope.covers(machine.index)).collect();
    // A member whose host was reached may only need its new certificate.
    let mut members = world.etcd();
    for member in &mut members {
        member.healthy |= ordered.iter().any(|master| quorum::runs(master, member));
    }
    let obstacle = quorum::restart_obstacle(&members).filter(|_| !ordered.is_empty() && !is_rescue);
    // No wait for health could end.
    let mut problems = world.unreadable();
    problems.extend(obstacle.map(|why| Problem::refused("Quorum", why)));
    Failure::unless_empty(problems)?;
    // Restarting a member of an etcd that is already short of one would cost the quorum, so the sick go first.
    ordered.sort_by_key(|machine| machine.facts.etcd_healthy);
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
        Step::new(machine.index, "kubelet-certificate", summary, action)
    };
    let mut roll = Roll::default();
    for machine in &ordered {
        if expired(machine) {
            roll.add(
                &mut plan,
                world,
                renew_kubelet(machine, "start the kubelet, whose certificate has expired", false),
            );
        }
        let script = script!("cluster/certs/renew-certs")
            .var("config", config(machine))
            .flag("cluster_up", world.cluster.is_some())
            .flag("rescue", is_rescue)
            .flag("spare_etcd", is_rescue && (machine.facts.etcd_healthy || !has_an_expired_certificate(machine)));
        let summary = "renew certificates; restart the control plane";
        let script = kubeadm::with_static_pods(world, machine, script);
        roll.add(&mut plan, world, Step::script(machine.index, "certs", summary, script));
    }
    let wait = |machine: &&Machine| revive::await_master(machine, "health", world.setting.timeouts.wait, true);
    let awaited: Vec<_> = masters.iter().map(wait).map(|step| plan.add(step.needs(roll.last))).collect();
    let healthy = plan.all_of(awaited);

    for machine in world.machines.iter().filter(ours).filter(expired).filter(|machine| scope.covers(machine.index)) {
        plan.add(renew_kubelet(machine, "replace the kubelet's expired certificate", true).needs(healthy));
    }
    let earlier = 0..plan.steps.len();
    plan.add(Gate::last(world, &[]).step().needs(healthy).after(earlier));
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

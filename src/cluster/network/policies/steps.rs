//! The enforcer's part of `up`, apart from its objects, which are an add-on.

use super::findings::{self, GET_QUEUE, NO_QUEUE};
use super::host::{self, Seen};
use super::objects::{self, NAMESPACE, TABLE};
use super::{APPLIED, TURN_ON, has_another, is_declined, is_installed, is_wanted, pod_on};
use crate::artifacts::POLICY_ENFORCER;
use crate::cluster::network::rules::ReplacePod;
use crate::cluster::{Placed, notes};
use crate::graph::converge::converge;
use crate::graph::{BRIEFLY, Context, Disturbs, Plan, Step, StepId, Work, retry};
use crate::kube::Pod;
use crate::kube::batch::Call;
use crate::model::notes::POLICIES;
use crate::model::{Machine, World, some_of};
use anyhow::{Result, bail, ensure};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// `applied` is the step after which the add-ons are there, and `ready` the wait for health.
pub fn add(
    plan: &mut Plan,
    world: &World,
    covered: &[Placed],
    is_an_addon: bool,
    joins_only: bool,
    applied: Option<StepId>,
    ready: Option<StepId>,
) {
    if is_wanted(world) && (is_installed(world) || is_an_addon) {
        enforce(plan, world, covered, applied, ready);
    } else if is_declined(world) && !joins_only {
        withdraw(plan, world, covered, applied);
    }
    if world.setting.lacks_enforcer && world.cluster.is_none() && world.spec.cni == "flannel" {
        let message = format!(
            "the bundle lacks {POLICY_ENFORCER}, so NetworkPolicies will not be enforced\n\
             add `{TURN_ON}` to the inventory, run `kbs bundle` again, and give `kbs up` the new bundle"
        );
        (!world.spec.policies && !is_declined(world)).then(|| plan.warn("NetworkPolicy", None, message));
    }
    let asked = world.cluster.filter(|_| world.spec.policies && !joins_only);
    let note = asked.and_then(|cluster| notes::note(cluster, "note that policies are enforced", &[(POLICIES, "true")]));
    plan.add_some(note, applied);
}

fn enforce(plan: &mut Plan, world: &World, covered: &[Placed], applied: Option<StepId>, ready: Option<StepId>) {
    let (unable, able): (Vec<&Placed>, Vec<_>) =
        covered.iter().partition(|(machine, _)| Seen::on(machine.facts).kernel_cannot());
    if !unable.is_empty() {
        let names = some_of(unable.iter().map(|(machine, _)| &machine.name));
        plan.warn(
            "NetworkPolicy",
            None,
            format!("NetworkPolicies are not enforced on {names}: the kernel {NO_QUEUE}\n{GET_QUEUE}"),
        );
    }
    // The default must not fail a site that cannot pull one more image, until a policy depends on it.
    let is_required =
        world.inventory.network.policies.is_some() || world.cluster.is_some_and(|cluster| !cluster.policies.is_empty());
    for (machine, joined) in able {
        let (seen, pod) = (Seen::on(machine.facts), pod_on(world, &machine.name).filter(|_| joined.is_none()));
        let modules = plan.add_some(converge(host::part(machine.facts, true), machine), *joined);
        let replaced = pod.filter(|_| seen.has_lost_rules()).map(|pod| {
            let summary = "restart the enforcer of NetworkPolicies, whose rules are gone";
            let step = Step::new(machine.index, "policies", summary, ReplacePod(pod.name.clone()));
            plan.add(step.disturbing(Disturbs::Service).needs(applied))
        });
        if replaced.is_some() || findings::of_pod(pod, seen).is_some() {
            let work = AwaitEnforcer { node: machine.name.clone(), is_required };
            let step = Step::new(machine.index, "enforcer", "wait until NetworkPolicies are enforced", work);
            plan.add(step.unchanging().needs([*joined, modules, replaced, applied, ready].into_iter().flatten()));
        }
    }
}

pub fn withdraw(plan: &mut Plan, world: &World, covered: &[Placed], applied: Option<StepId>) {
    let Some(cluster) = world.cluster else { return };
    let has_traces = is_installed(world) || cluster.noted(APPLIED).is_some();
    let removed = has_traces.then(|| {
        let nodes = world.members().filter_map(|machine| machine.node).filter(|node| node.ready);
        let work = RemoveEnforcer(nodes.map(|node| node.name.clone()).collect());
        plan.add(
            Step::new(None, "policies", "remove the enforcer of NetworkPolicies", work)
                .disturbing(Disturbs::Stored)
                .needs(applied),
        )
    });
    let mut cleared = Vec::from_iter(removed);
    for (machine, _) in covered.iter().filter(|(machine, _)| machine.is_member()) {
        plan.add_some(converge(host::part(machine.facts, false), machine), None);
        // The user's own copy writes the same table.
        let step = clearing(world, machine, has_traces).filter(|_| !has_another(world));
        cleared.extend(plan.add_some(step.map(|step| step.disturbing(Disturbs::Stored)), removed));
    }
    // Last, since they tell a run that was cut off that there is more to do.
    let notes = [(POLICIES, ""), (APPLIED, "")];
    plan.add_some(notes::note(cluster, "note that policies are not enforced", &notes), cleared);
}

fn clearing(world: &World, machine: &Machine, has_run: bool) -> Option<Step> {
    let (seen, summary) = (Seen::on(machine.facts), "remove the enforcer's nftables rules");
    match seen.has_table() {
        Some(is_there) => is_there.then(|| Step::script(machine.index, "policies", summary, host::clear_table())),
        None if has_run && !seen.kernel_cannot() && !seen.is_unloaded() => {
            let proxy = world.cluster?.host_pods.get(&machine.name)?.iter().find(|pod| pod.owner == "kube-proxy")?;
            Some(Step::new(machine.index, "policies", summary, ClearThrough(proxy.name.clone())))
        }
        None => None,
    }
}

struct AwaitEnforcer {
    node: String,
    is_required: bool,
}

impl Work for AwaitEnforcer {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let path = format!("{}&fieldSelector=spec.nodeName%3D{}", objects::pods(), self.node);
        let (probe, began, mut failing_since) = (host::probe(), Instant::now(), None);
        loop {
            let look = async || tokio::try_join!(cx.remote().read(&probe), cx.kube().list::<Pod>(&path));
            let (said, pods) = retry(BRIEFLY, look).await?;
            let pod = pods.iter().find(|pod| !pod.stopping);
            let Some(lapse) = findings::of_pod(pod, Seen(&said)) else { return Ok(()) };
            let failing = pod.filter(|pod| pod.backing_off).map(|_| failing_since.get_or_insert_with(Instant::now));
            let is_hopeless = failing.is_some_and(|since| !self.is_required || since.elapsed() >= BRIEFLY);
            if is_hopeless || began.elapsed() >= cx.patience() {
                let message = findings::on_node(&self.node, lapse).text();
                if self.is_required {
                    bail!(message);
                }
                cx.warn("NetworkPolicy", message);
                return Ok(());
            }
            sleep(Duration::from_millis(500).max(began.elapsed() / 10)).await;
        }
    }
}

/// Waits for its pods on these nodes to end, since one that runs would write its rules again.
struct RemoveEnforcer(BTreeSet<String>);

impl Work for RemoveEnforcer {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let calls = objects::paths().map(|path| Call::delete(path, &json!({"propagationPolicy": "Background"})));
        cx.retry(async || cx.kube().all(&calls).await).await?;
        let gone = async || {
            let pods: Vec<Pod> = cx.kube().list(&objects::pods()).await?;
            let left: Vec<_> = pods.iter().map(|pod| &pod.node).filter(|node| self.0.contains(*node)).collect();
            ensure!(left.is_empty(), "the enforcer still runs on {}", some_of(left));
            Ok(())
        };
        cx.retry(gone).await
    }
}

/// For a host without `nft`: this pod of kube-proxy has the program, and the host's network.
struct ClearThrough(String);

impl Work for ClearThrough {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let commands = format!("add table inet {TABLE}; delete table inet {TABLE}");
        if let Err(error) = cx.kube().run(&["-n", NAMESPACE, "exec", &self.0, "--", "nft", &commands], "").await {
            let message =
                format!("the nftables table {TABLE} stays until the next boot, and blocks nothing: {error:#}");
            cx.warn("Leftover", message);
        }
        Ok(())
    }
}

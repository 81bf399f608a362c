//! The rounds of `readdress` that need the API: the cluster's own objects, then all that follows from the Nodes.

use super::moves::{self, Move, Servers};
use super::{certificates, text};
use crate::base::Failure;
use crate::cluster::health::gate::Gate;
use crate::cluster::membership::prepare;
use crate::cluster::roll::Roll;
use crate::cluster::{network, notes, serving};
use crate::facts::Key;
use crate::graph::converge::converge;
use crate::graph::{Context, Plan, Step, Work};
use crate::host::{balancer, firewall};
use crate::inventory::Endpoint;
use crate::model::{Scope, World};
use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// Each namespace, ConfigMap and key that names the API's address.
const NAMING_THE_API: [(&str, &str, &str); 3] = [
    ("kube-system", "kubeadm-config", "ClusterConfiguration"),
    ("kube-system", "kube-proxy", "kubeconfig.conf"),
    ("kube-public", "cluster-info", "kubeconfig"),
];

/// Those that the hosts' records hold.
fn unfinished<'w, 'a>(world: &'w World<'a>) -> Result<(Plan, Vec<Move<'w, 'a>>), Failure> {
    Ok((Plan::running(world)?, moves::all(world, &Scope(Some(BTreeSet::new()))).map_err(Failure)?))
}

pub fn objects(world: &World) -> Result<Plan, Failure> {
    let (cluster, (mut plan, moves), mut last) = (world.running().map_err(Failure)?, unfinished(world)?, None);
    let is_repointed = moves.iter().any(|one| super::is_repointed(one.machine));
    if is_repointed {
        let summary = "put the API's address in the ConfigMaps of kubeadm and kube-proxy";
        let servers = Servers::new(world, &moves);
        plan.chain(&mut last, Step::new(None, "settings", summary, Repoint(Box::new(move |old| servers.after(old)))));
        let vip = world.inventory.api.vip.filter(|_| cluster.noted("vip").is_some()).map(|vip| vip.to_string());
        vip.and_then(|vip| notes::note(cluster, "note the floating address", &[("vip", &vip)]))
            .map(|step| plan.chain(&mut last, step));
    }
    for one in moves.iter().filter(|one| is_repointed || !one.pairs.is_empty()) {
        let (index, node, mut last) = (one.machine.index, &one.machine.name, last);
        let registered = AwaitAddress { node: node.clone(), old: one.pairs.keys().copied().collect() };
        let wait = Step::new(index, "register", "wait until its Node has the new address", registered);
        plan.chain(&mut last, wait.unchanging());
        plan.chain_all(&mut last, network::rules::restart_pods(cluster, one.machine));
    }
    Ok(plan)
}

/// An unreached host is an error where the command is about `all`.
pub fn network(world: &World, all: bool) -> Result<Plan, Failure> {
    let ((mut plan, moves), mut roll) = (unfinished(world)?, Roll::default().without_gates());
    for (_, why, _) in &world.absent {
        plan.warn("Unreachable", why.host.as_deref(), "cannot be reached. Once it is back, run `kbs readdress` again");
        plan.problems.extend(all.then(|| (*why).clone()));
    }
    let members = world.members().filter(|machine| machine.facts.lost_address().is_none());
    let placed: Vec<_> = members.map(|machine| (machine, None)).collect();
    let (openings, masters) = (network::openings(world, &[], &[]), balancer::config(&world.api_servers(&[], &[])));
    for (machine, _) in &placed {
        let facts = machine.facts;
        plan.add_some(converge(firewall::part(Some(&openings), machine), machine), []);
        plan.add_some(converge(facts.balancer_config().map(|_| balancer::part(&masters, facts)), machine), []);
        // What containerd calls without the proxy includes the nodes' networks.
        let has_proxy = world.inventory.proxy.is_some() && moves.iter().any(|one| !one.pairs.is_empty());
        let runtime = prepare::containerd_part(world, machine, false, false).filter(|_| has_proxy);
        converge(runtime, machine).map(|step| roll.add(&mut plan, world, step));
    }
    network::connect(&mut plan, world, &placed, &[], None);
    moves.iter().filter_map(|one| certificates::narrow(world, one)).for_each(|step| _ = plan.add(step));

    let mut last = plan.all_of(0..plan.steps.len());
    let marked = moves.iter().map(|one| one.machine).filter(|machine| machine.facts.record.is_set(Key::Readdress));
    plan.side_by_side(&mut last, marked.map(|machine| super::forget(machine, "", "note that its move is over")));
    let has_network = world.has_pod_network();
    let gate = Gate { dns: has_network, ..Gate::last(world, if has_network { &placed } else { &[] }) };
    plan.chain(&mut last, gate.step());
    serving::step(world, &placed, &BTreeMap::new()).map(|step| plan.chain(&mut last, step));
    Ok(plan)
}

/// Gives each ConfigMap that names the API the address that follows from the one it has.
pub struct Repoint(pub Box<Successor>);

type Successor = dyn Fn(&Endpoint) -> Option<Endpoint>;

impl Work for Repoint {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        for (namespace, name, key) in NAMING_THE_API {
            let attempt = async || {
                let path = format!("/api/v1/namespaces/{namespace}/configmaps?fieldSelector=metadata.name={name}");
                let found: Vec<ConfigMap> = cx.kube().list(&path).await?;
                let Some(old) = found.first().and_then(|map| map.data.as_ref()?.get(key)) else { return Ok(()) };
                let patch = json!({"data": {key: text::repointed(old, &self.0)}});
                cx.kube().patch(&["-n", namespace, "configmap", name], &patch).await
            };
            cx.retry(attempt).await?;
        }
        Ok(())
    }
}

struct AwaitAddress {
    node: String,
    old: Vec<IpAddr>,
}

impl Work for AwaitAddress {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Self { node, old } = self;
        let has_moved = cx.until(cx.nodes(), |nodes| {
            let stale = nodes.get(node).and_then(|found| found.addresses.iter().find(|at| old.contains(at)));
            stale.map_or(Ok(()), |at| Err(format!("{node} still has {at}. `kbs logs {node}` shows its kubelet's log")))
        });
        has_moved.await
    }
}

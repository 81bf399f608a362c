//! What a change of the pod network needs before the nodes' turns: the old one's objects go, and the new one's come.

use super::course::Course;
use super::{carried, ranges, turns};
use crate::base::{Failure, Problem};
use crate::cluster::addons::{self, Id, prune::Retired};
use crate::cluster::network::{self, PodNetwork, bridge::Routes, policies};
use crate::cluster::{notes, up};
use crate::graph::converge::converge;
use crate::graph::{Context, Disturbs, Plan, Step, Work};
use crate::host::kubeadm;
use crate::kube::Node;
use crate::kube::batch::Call;
use crate::model::World;
use crate::model::notes::CNI_VERSION;
use crate::remote::script;
use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde_json::json;
use std::collections::BTreeMap;

const KUBE_PROXY: [&str; 2] = [
    "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy",
    "/api/v1/namespaces/kube-system/configmaps/kube-proxy",
];

pub fn leaving(course: &Course) -> Vec<&'static dyn PodNetwork> {
    course.leaving(|all| [&all.cni]).into_iter().filter_map(|name| network::named(name)).collect()
}

/// Each node's blocks of the goal's ranges, by its name.
pub fn blocks(world: &World, course: &Course) -> Result<BTreeMap<String, Vec<IpNet>>, Problem> {
    let nodes: Vec<_> = world.members().map(|machine| carried::node_of(world, machine)).collect();
    ranges::blocks(course, &world.spec.config, &nodes).map_err(|range| {
        Problem::refused(
            "Ranges",
            format!("{range} has no free block for each of {} nodes. Widen `network.pods`", nodes.len()),
        )
    })
}

/// Whether the pod network is kbs's to install and to change.
pub fn is_kbss(world: &World, course: &Course) -> bool {
    network::is_kbss(world) || course.changes(|all| &all.cni) || course.goal.cni == "bridge"
}

/// Running pods keep their network without its agents, and new ones get it until their node's turn.
pub fn withdraw(world: &World, course: &Course) -> Result<Plan, Failure> {
    let (cluster, mut plan, mut last) = (world.running().map_err(Failure)?, Plan::new(world), None);
    let changes_cni = course.changes(|all| &all.cni);
    let is_foreign = (course.from.cni == "none" || !network::is_kbss(world)) && course.goal.cni != "none";
    let is_foreign = is_foreign && is_kbss(world, course);
    let pin = script!("migration/network/pin").flag("is_foreign", is_foreign);
    let due = world.members().filter(|machine| (changes_cni || is_foreign) && turns::lacks_network(machine, course));
    let summary = "keep new pods on the old network until its turn";
    plan.side_by_side(&mut last, due.map(|machine| Step::script(machine.index, "pin", summary, pin.clone())));

    let mut stale = vec![Id::PodNetwork.key()];
    for old in leaving(course) {
        let profile = old.profile();
        let charts = old.charts(&world.spec, &Default::default());
        let releases: Vec<_> = charts.iter().rev().map(|chart| format!("{}/{}", chart.namespace, chart.name)).collect();
        stale.extend(releases.iter().map(|name| Id::Chart(name.clone())).flat_map(|id| [id.key(), id.revision_key()]));
        let step = Step::new(
            None,
            "remove-network",
            format!("remove {}", profile.name),
            Remove { paths: profile.objects, releases },
        );
        plan.chain_all(&mut last, (!profile.is_only_files).then(|| step.disturbing(Disturbs::Service)));
    }
    if !course.goal.kube_proxy && course.changes(|all| all.kube_proxy) {
        let work = Remove { paths: &KUBE_PROXY, releases: Vec::new() };
        plan.chain(&mut last, Step::new(None, "kube-proxy", "remove kube-proxy", work).disturbing(Disturbs::Service));
    }
    stale.extend(changes_cni.then(|| CNI_VERSION.into()));
    let mut values: Vec<_> = stale.iter().map(|key| (key.as_str(), "")).collect();
    values.extend(is_kbss(world, course).then_some(("cni", course.goal.cni.as_str())));
    plan.chain_all(&mut last, notes::note(cluster, "note the new pod network", &values));
    if network::is_chart(&world.spec) && policies::is_installed(world) {
        let placed: Vec<_> = world.members().map(|machine| (machine, None)).collect();
        policies::steps::withdraw(&mut plan, world, &placed, last);
    }
    Ok(plan)
}

/// Deletes a network's objects, and waits until its pods have ended.
struct Remove {
    paths: &'static [&'static str],
    releases: Vec<String>,
}

impl Work for Remove {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        if !self.releases.is_empty() {
            Retired::uninstall(cx, &self.releases).await?;
        }
        let options = json!({"propagationPolicy": "Foreground"});
        let is_gone = async || {
            let looks: Vec<_> = self.paths.iter().map(|path| Call::get(*path)).collect();
            let left: Vec<_> =
                self.paths.iter().zip(cx.kube().all(&looks).await?).filter(|(_, found)| found.is_some()).collect();
            let Some((first, _)) = left.first() else { return Ok(()) };
            // One that is being deleted already may refuse.
            let answers = cx.kube().batch(&[Call::delete(**first, &options)]).await?;
            let why = answers.into_iter().filter_map(Result::err).next().unwrap_or("look at its finalizers".into());
            ensure!(left.is_empty(), "{first} is still there: {why}");
            Ok(())
        };
        cx.retry(is_gone).await
    }
}

/// Routes to every node's old block and to its new one, so that no turn has to tell the other nodes.
fn routes(world: &World, course: &Course) -> Result<Routes, Problem> {
    let (blocks, mut nodes) = (blocks(world, course)?, Vec::new());
    for machine in world.members() {
        let node = carried::node_of(world, machine);
        let new = blocks.get(&machine.name).into_iter().flatten().filter(|block| !node.pod_ranges.contains(block));
        nodes.push(Node { pod_ranges: node.pod_ranges.iter().chain(new).copied().collect(), ..node });
    }
    Ok(Routes::new(&world.spec.all_pods(), &nodes))
}

/// `request` holds the add-ons, since a pod network of the user's may be any of them.
pub fn bring(world: &World, course: &Course, request: &up::Request) -> Result<Plan, Failure> {
    let (cluster, mut plan, mut last) = (world.running().map_err(Failure)?, Plan::new(world), None);
    let leaves_bridge = course.former().any(|old| old.cni == "bridge") && course.keeps_pods_connected();
    if course.changes_network() && (course.goal.cni == "bridge" || leaves_bridge) {
        let routes = routes(world, course)?;
        plan.side_by_side(
            &mut last,
            world.members().filter_map(|machine| converge(routes.part(machine.facts), machine)),
        );
    }
    if let Some(master) =
        world.machine(cluster.via).filter(|_| course.goal.kube_proxy && course.changes(|all| all.kube_proxy))
    {
        let proxy = json!({"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"});
        let proxy = crate::base::merge::merged(proxy, &world.inventory.kubeadm.proxy);
        let config = kubeadm::documents(kubeadm::bare_init(master), &world.spec.config, &[&proxy], world.spec.version);
        let script = kubeadm::running(world, master, script!("migration/network/add-kube-proxy").var("config", config));
        plan.chain(&mut last, Step::script(master.index, "kube-proxy", "install kube-proxy", script));
    }
    addons::apply(&mut plan, world, &request.of_addons(world), last);
    Failure::unless_empty(std::mem::take(&mut plan.problems)).map(|()| plan)
}

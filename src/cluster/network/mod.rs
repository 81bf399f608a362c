//! Pod networks, one file for each.

pub mod bridge;
pub mod calico;
pub mod cilium;
pub mod flannel;
pub mod mtu;
pub mod policies;
pub mod rules;

use super::Placed;
use crate::base::Version;
use crate::base::merge::{merged, stacked};
use crate::facts::{ClusterFacts, HostFacts};
use crate::graph::{Part, Plan, Step, StepId};
use crate::host::firewall::{self, Openings, Port};
use crate::host::preflight;
use crate::inventory::{Chart, ChartSource, Inventory, Manifest, POD_NETWORKS};
use crate::kube::Node;
use crate::model::notes::CNI_VERSION;
use crate::model::spec::Spec;
use crate::model::{Finding, Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use ipnet::IpNet;
use itertools::Itertools;
use serde_json::{Map, Value};
use std::collections::HashMap;

/// Each of [`POD_NETWORKS`] but `none`.
pub const ALL: &[&dyn PodNetwork] = &[&flannel::Flannel, &bridge::Bridged, &cilium::Cilium, &calico::Calico];

/// Says why a node's part of the pod network is broken.
pub type Examiner = Box<dyn Fn(&Node, &HostFacts) -> Option<String>>;

/// What a pod network's own pods leave on a host. Links and paths are a shell's patterns.
#[derive(Default)]
pub struct Leftovers {
    pub links: &'static [&'static str],
    pub mounts: &'static [&'static str],
    pub paths: &'static [&'static str],
    /// Regular expressions for its rules, sets, tables and filters.
    pub words: &'static [&'static str],
    pub route_protocols: &'static [&'static str],
}

/// What is true of a pod network in every cluster.
#[derive(Default)]
pub struct Profile {
    pub name: &'static str,
    /// Whether it runs no pods.
    pub is_only_files: bool,
    /// The name of upstream's chart, by which it is known under `charts`.
    pub chart: Option<&'static str>,
    /// Each release that kbs has pinned, the newest first, with its chart's checksum. An old bundle holds an earlier one.
    pub pins: &'static [(&'static str, &'static str)],
    /// What nodes must reach on each other.
    pub ports: &'static [Port],
    /// The TCP ports that its pod takes on each host, each with the name of its check.
    pub listens: &'static [(u16, &'static str)],
    pub leftovers: Leftovers,
    /// The API's paths of its manifest's objects, which go when another pod network takes its place.
    pub objects: &'static [&'static str],
    /// Whether its pods sit on the bridge cni0, and so reach those of another such network.
    pub is_bridged: bool,
}

/// What a pod network needs of kbs. What it leaves out, it does not need.
pub trait PodNetwork: std::fmt::Debug {
    fn profile(&self) -> Profile;

    /// Its pinned manifest, which runs a pod on every node.
    fn manifest(&self) -> Option<Manifest> {
        None
    }

    /// Fits a manifest of its own to the cluster, and leaves any other as it is.
    fn fitted(&self, manifest: String, _spec: &Spec) -> Result<String> {
        Ok(manifest)
    }

    /// Its pinned charts in their order, fitted to the cluster, with the inventory's `values` over that.
    fn charts(&self, _spec: &Spec, _values: &Map<String, Value>) -> Vec<Chart> {
        Vec::new()
    }

    /// Why kbs cannot install this release of it.
    fn refusal(&self, _release: Version) -> Option<String> {
        None
    }

    /// Those that its charts do not name.
    fn images(&self, _spec: &Spec) -> Vec<String> {
        Vec::new()
    }

    /// Sets up a node that is `joining`, or fixes a member. The `first` node of a new cluster takes CoreDNS.
    fn on_node(&self, _world: &World, _machine: &Machine, _joining: bool, _first: bool) -> Option<Step> {
        None
    }

    /// Tells `hosts` of each other, and once `gone` has succeeded, that `leaving` have left.
    fn connect(&self, _: &mut Plan, _: &World, _hosts: &[Placed], _leaving: &[String], _gone: Option<StepId>) {}

    /// The parts that it writes on a host, for their paths.
    fn parts(&self, _host: &HostFacts) -> Vec<Part> {
        Vec::new()
    }

    /// For what its pods' state does not show.
    fn examiner(&self, _pods: &[IpNet], _cluster: &ClusterFacts) -> Option<Examiner> {
        None
    }
}

fn profiles() -> impl Iterator<Item = Profile> {
    ALL.iter().map(|network| network.profile())
}

/// `None` for a pod network that kbs did not install.
pub fn named(name: &str) -> Option<&'static dyn PodNetwork> {
    ALL.iter().copied().find(|network| network.profile().name == name)
}

fn pinned_chart(repo: &str, chart: &str, version: &str, namespace: &str, release: &str) -> Chart {
    let source = ChartSource::Remote { repo: Some(repo.into()), chart: chart.into(), version: Some(version.into()) };
    Chart { name: release.into(), source, sha256: None, namespace: namespace.into(), values: Map::new() }
}

/// A null in `fitted` sets nothing. One in `values` stays, since it has Helm remove the chart's default.
fn laid_over(fitted: Value, values: &Map<String, Value>) -> Map<String, Value> {
    stacked(&merged(Value::Null, fitted.as_object().unwrap_or(&Map::new())), values)
}

/// Whether kbs installed the pod network, or is the first to bring one.
pub fn is_kbss(world: &World) -> bool {
    let is_noted = |cluster: &ClusterFacts| ["cni", CNI_VERSION].iter().any(|key| cluster.settings.contains_key(*key));
    world.cluster.is_none_or(is_noted)
        || world.machines.iter().all(|machine| machine.facts.cni_configs().next().is_none())
}

fn has_config(machine: &Machine, network: &Profile) -> bool {
    machine.facts.cni_configs().any(|(path, _)| path.contains(network.name))
}

pub fn is_chart(spec: &Spec) -> bool {
    named(&spec.cni).is_some_and(|network| !network.charts(spec, &Map::new()).is_empty())
}

/// Says why kbs cannot install the release that `network.version` names.
pub fn unfit_release(inventory: &Inventory) -> Option<String> {
    let asked = &inventory.network;
    named(asked.cni.as_deref()?)?.refusal(asked.version.as_deref()?.parse().ok()?)
}

/// Says why the inventory's settings do not reach a pod network that is a chart.
pub fn unapplied(world: &World) -> Option<String> {
    let (asked, name) = (&world.inventory.network, &world.spec.cni);
    let noted = world.cluster.filter(|_| is_chart(&world.spec))?.settings.get("mtu");
    let sets_mtu = asked.mtu.is_some_and(|mtu| noted != Some(&mtu.to_string()));
    if !is_kbss(world) && (sets_mtu || !asked.values.is_empty() || asked.version.is_some()) {
        return Some(format!(
            "kbs did not install {name}, so `network` does not change it. List its chart under `charts`"
        ));
    }
    (asked.cni.is_none() && sets_mtu).then(|| format!("`network.mtu` reaches {name} only with `cni: {name}` beside it"))
}

/// Defines `clear_leftovers`, for the cluster's pod network and for any other whose configuration the host has.
pub fn leftovers(world: &World, machine: &Machine) -> Script {
    let is_here = |network: &Profile| world.spec.cni == network.name || has_config(machine, network);
    clearing(is_here, world.spec.policies || policies::host::has_traces(machine.facts))
}

/// The same, for the pod networks that `is_chosen` picks.
pub fn clearing(is_chosen: impl Fn(&Profile) -> bool, has_enforcer: bool) -> Script {
    let all: Vec<_> = profiles().filter(is_chosen).map(|network| network.leftovers).collect();
    let every = |part: fn(&Leftovers) -> &'static [&'static str]| all.iter().flat_map(part);
    script!("cluster/network/leftovers")
        .list("left_links", every(|left| left.links))
        .list("left_mounts", every(|left| left.mounts))
        .list("left_paths", every(|left| left.paths))
        .list("left_protocols", every(|left| left.route_protocols))
        .var("left_words", every(|left| left.words).join("|"))
        .var("policy_table", if has_enforcer { policies::objects::TABLE } else { "" })
}

/// What a new cluster would apply.
pub fn manifest(inventory: &Inventory) -> Option<Manifest> {
    let pinned = || named(inventory.network.cni.as_deref().unwrap_or(POD_NETWORKS[0]))?.manifest();
    inventory.network.manifest.clone().or_else(pinned)
}

pub fn connect(plan: &mut Plan, world: &World, hosts: &[Placed], leaving: &[String], gone: Option<StepId>) {
    named(&world.spec.cni).inspect(|network| network.connect(plan, world, hosts, leaving, gone));
}

/// Of a pod network that the inventory brings as a chart, or that already runs.
fn brought_ports(world: &World) -> Option<&'static [Port]> {
    let charts = world.inventory.charts.iter().filter_map(|chart| match &chart.source {
        ChartSource::Remote { chart, .. } => chart.rsplit('/').next(),
        ChartSource::Local(_) => None,
    });
    let runs = |network: &Profile| world.members().any(|machine| has_config(machine, network));
    let is_brought =
        |network: &Profile| network.chart.is_some_and(|own| charts.clone().contains(&own) || runs(network));
    profiles().find(is_brought).map(|network| network.ports)
}

/// For the nodes that there are once `joining` have joined and `leaving` have left.
pub fn openings(world: &World, joining: &[&Machine], leaving: &[String]) -> Openings {
    let (mut openings, network) = (Openings::new(world, joining, leaving), named(&world.spec.cni));
    let former = world.spec.leaving.iter().filter_map(|old| named(&old.cni));
    let all: Vec<_> = network.into_iter().chain(former).map(|network| network.profile()).collect();
    let brought = brought_ports(world).filter(|_| network.is_none());
    openings.ports = all.iter().map(|network| network.ports).chain(brought).flatten().copied().collect();
    openings.masquerade = all.iter().any(|network| network.is_only_files);
    openings
}

/// What stands in the pod network's way on a host that is about to join.
pub fn findings(world: &World, machine: &Machine) -> Vec<Finding> {
    let found = match named(&world.spec.cni) {
        Some(network) => preflight::taken_ports(machine, network.profile().listens.iter().copied()),
        None => firewall::unknown_ports(machine).filter(|_| brought_ports(world).is_none()).into_iter().collect(),
    };
    found.into_iter().map(|finding| preflight::excused(finding.on(&machine.host.host), machine)).collect()
}

/// What each node's part of the pod network waits for.
#[derive(Default)]
pub struct Order {
    /// A new cluster's seeder turns Ready first, since it has CoreDNS's image and the oldest kubelet.
    seeder: Option<StepId>,
    /// Each joining host's pull, which brings the kube-proxy that its pod network waits for.
    pub pulls: HashMap<usize, StepId>,
}

impl Order {
    /// Comes before other hosts' steps are added, since earlier steps get a place first.
    pub fn seed(&mut self, plan: &mut Plan, world: &World, seeder: &Machine, init: Option<StepId>) {
        let step = named(&world.spec.cni).and_then(|network| network.on_node(world, seeder, true, true));
        self.seeder = plan.add_some(step, init);
    }

    pub fn add(&self, plan: &mut Plan, world: &World, machine: &Machine, joined: Option<StepId>) -> Option<StepId> {
        if self.seeder.is_some_and(|step| plan.steps[step].host == Some(machine.index)) {
            return self.seeder;
        }
        let step = named(&world.spec.cni)?.on_node(world, machine, joined.is_some(), false)?;
        Some(plan.add(step.needs(joined).after(self.seeder).after(self.pulls.get(&machine.index).copied())))
    }
}

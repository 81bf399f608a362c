//! The plan of `upgrade`: files and images everywhere, a backup, the control planes, then each kubelet.

pub mod fitness;
pub mod hops;
mod refusals;

pub use refusals::skew_obstacle;

use super::control_plane::{self, Renderings};
use super::evict::is_held;
use super::health::Health;
use super::health::gate::{Gate, Versions};
use super::membership::{prepare, record};
use super::roll::{Pace, Roll, visit};
use super::settings;
use super::timers::backups::{Before, before};
use crate::artifacts::{Artifact, Component};
use crate::base::{Failure, joined};
use crate::facts::{ClusterFacts, Key};
use crate::graph::converge::{gap, gap_among};
use crate::graph::{Disturbs, Part, Plan, Step, StepId};
use crate::host::install::{self, cached_path};
use crate::host::kubeadm;
use crate::inventory::{Hook, InstallMethod, security};
use crate::kube::CONTROL_PLANE;
use crate::model::{Machine, Scope, World};
use crate::remote::script;
use refusals::{refusals, refuse_hand_edits, refuse_repointing};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Request {
    /// The kubelets to upgrade. Every control plane goes first all the same.
    pub scope: Scope,
    pub pace: Pace,
}

fn is_midway(machine: &Machine) -> bool {
    machine.facts.record.is_set(Key::Upgrading)
}

/// Nothing is excused on the way, but on a node where an earlier run stopped: what follows may be its cure.
fn gate(world: &World, nodes: &[&Machine]) -> Gate {
    let is_unfinished = |name: &str| world.machines.iter().any(|machine| machine.name == name && is_midway(machine));
    let excused = world
        .faults()
        .iter()
        .filter(|(node, _)| is_unfinished(node) && nodes.iter().all(|machine| machine.name != *node));
    let placed: Vec<_> = nodes.iter().map(|machine| (*machine, None)).collect();
    Gate { old_faults: Arc::new(excused.cloned().collect()), ..Gate::between(world, &placed) }
}

/// A kubelet that restarts reports its pods as not ready until their next probe.
fn can_spare_its_pods(world: &World, machine: &Machine) -> bool {
    let mut dns = world.cluster.iter().flat_map(|cluster| &cluster.dns_pods);
    let takes_no_workloads =
        machine.node.is_some_and(|node| node.taints.iter().any(|taint| taint.key == CONTROL_PLANE));
    takes_no_workloads && dns.any(|pod| pod.ready && pod.node != machine.name)
}

struct Work<'w, 'a> {
    machine: &'w Machine<'a>,
    kubernetes: Vec<Artifact>,
    runtime: Vec<Artifact>,
    /// Whether kubeadm still has to do its part here.
    kubeadm: bool,
    /// False on a master whose kubelet is left for a later run.
    kubelet: bool,
}

impl<'w, 'a> Work<'w, 'a> {
    fn of(world: &World, cluster: &ClusterFacts, scope: &Scope, machine: &'w Machine<'a>) -> Option<Self> {
        let (target, kubelet) = (world.spec.version, scope.covers(machine.index));
        let behind = kubelet && machine.node.is_some_and(|node| node.version != Some(target))
            || machine.facts.api_version().is_some_and(|version| version != target);
        let done = machine.facts.record.has(Key::KubeadmUpgraded, &target.to_string())
            && machine.facts.api_version().is_none_or(|version| version == target);
        let kubeadm = !done && behind || machine.index == cluster.via && cluster.version != target;
        // A master that is midway may have its new manifests, and kubeadm its add-ons still to do.
        let owes_its_end = is_midway(machine) && machine.is_master() && !machine.node.is_some_and(is_held);
        let kubeadm = kubeadm || !kubelet && owes_its_end && !done;
        let mut kubernetes = if behind { install::kubernetes_artifacts(machine, target, false) } else { Vec::new() };
        kubernetes.retain(|file| kubelet || file.component == Component::Kubeadm);
        let runtime = if kubelet { install::runtime_artifacts(machine, true) } else { Vec::new() };
        let is_due = if kubelet { behind || !runtime.is_empty() || is_midway(machine) } else { owes_its_end };
        (kubeadm || is_due).then_some(Self { machine, kubernetes, runtime, kubeadm, kubelet })
    }

    fn is_built_in(&self) -> bool {
        self.machine.settings.install.method == InstallMethod::BuiltIn
    }

    /// Nothing here touches what runs.
    fn stage(&self, plan: &mut Plan, world: &World) -> Option<StepId> {
        let machine = self.machine;
        let files: Vec<_> =
            self.kubernetes.iter().filter(|_| self.is_built_in()).chain(&self.runtime).cloned().collect();
        let mut last = record::rebuild(world, machine).map(|step| plan.add(step));
        // kubeadm writes the new manifests from the inventory's settings, which may name files that are new.
        let is_new = |path: &str| path.starts_with(security::FOLDER) && !machine.facts.files.contains_key(path);
        let part = Part {
            name: "files",
            files: control_plane::files_part(world, machine).files,
            keeps: Some("/"),
            ..Part::default()
        };
        if part.files.iter().any(|file| is_new(&file.path)) {
            gap_among(part, machine.facts, true, is_new).map(|gap| plan.chain(&mut last, gap.step(machine)));
        }
        if !files.is_empty() {
            plan.chain(&mut last, install::fetch(world, machine, "fetch", &files));
        }
        let loose = machine.facts.programs.get("kubeadm").is_none_or(|program| program.package.is_none());
        let staged = files.iter().find(|file| file.component == Component::Kubeadm && loose).map(cached_path);
        if self.kubeadm && (staged.is_some() || world.setting.bundled) {
            plan.chain(&mut last, prepare::images(world, machine, &staged.unwrap_or_default(), true));
        }
        last
    }

    /// Up to the end of kubeadm's part, which on a master replaces the control plane.
    fn begin(&self, plan: &mut Plan, world: &World, apply: bool, roll: &mut Roll) {
        let (machine, target) = (self.machine, world.spec.version);
        let is_first = |file: &&Artifact| file.component == Component::Kubeadm || !self.is_built_in();
        let first: Vec<_> = self.kubernetes.iter().filter(is_first).cloned().collect();
        let marked = self.mark("begin", "note the upgrade in the host's record", &target.to_string());
        let hook = install::hook(world, machine, Hook::BeforeUpgrade, &self.event(world));
        roll.then(plan, [Some(marked), hook, install::install_kubernetes(world, machine, &first)]);
        if self.kubeadm {
            let script = script!("cluster/upgrade/upgrade")
                .var("version", target)
                .flag("apply", apply)
                .flag("with_kubelet", self.kubelet)
                // Any other method has installed the new kubelet already.
                .flag("may_restart_kubelet", self.kubelet && self.is_built_in() && can_spare_its_pods(world, machine))
                .flag("skip_kubelet", !self.kubelet && (!apply || target.minor >= 32));
            let (what, disturbs) = match machine.is_master() {
                true => ("the control plane", Disturbs::Etcd),
                false => ("the kubelet's configuration", Disturbs::Service),
            };
            let summary = format!("upgrade {what} to {target}");
            let script = kubeadm::with_static_pods(world, machine, script);
            roll.add(plan, world, Step::script(machine.index, "upgrade", summary, script).disturbing(disturbs));
        }
        if self.kubeadm && machine.is_master() {
            roll.check(plan, gate(world, &[]));
        }
        if !self.kubelet {
            roll.then(plan, [install::hook(world, machine, Hook::AfterUpgrade, &self.event(world)), Some(self.end())]);
        }
    }

    fn end(&self) -> Step {
        self.mark("end", "note that the upgrade is done", "")
    }

    fn mark(&self, name: &'static str, summary: &str, target: &str) -> Step {
        let script = script!("cluster/upgrade/mark-upgrade").var("target", target);
        Step::script(self.machine.index, name, summary, script).unchanging()
    }

    fn event(&self, world: &World) -> String {
        let runtime = &self.machine.settings.runtime;
        joined([Some(world.spec.version), runtime.containerd, runtime.runc].into_iter().flatten(), " ")
    }

    fn finish(&self, plan: &mut Plan, world: &World, pace: Pace, roll: &mut Roll) {
        let (machine, index) = (self.machine, self.machine.index);
        let rest: Vec<_> = self
            .kubernetes
            .iter()
            .filter(|file| file.component != Component::Kubeadm && self.is_built_in())
            .cloned()
            .collect();
        let mut containerd = prepare::containerd_part(world, machine, machine.is_own(), true);
        if let Some(part) = containerd.as_mut().filter(|_| !self.runtime.is_empty()) {
            part.fault = Some("restart containerd".into());
        }
        let new_minor =
            machine.node.and_then(|node| node.version).is_some_and(|old| old.minor != world.spec.version.minor);
        let restart = match machine.is_master() && new_minor {
            true => script!("facts/static-pods").then(script!("cluster/upgrade/restart-master-kubelet")),
            false => script!("host/kubelet/restart-kubelet"),
        };
        let change = [
            visit::evict(machine, pace),
            install::install(world, machine, "runtime", &self.runtime),
            containerd
                .and_then(|part| gap(part, machine.facts, true))
                .map(|gap| gap.step(machine).disturbing(Disturbs::Service)),
            install::install(world, machine, "kubernetes", &rest),
            Some(Step::script(index, "kubelet", "restart the kubelet", restart).disturbing(Disturbs::Service)),
        ];
        for step in change.into_iter().flatten() {
            roll.add(plan, world, step);
        }
        let is_containerd = |file: &&Artifact| install::program_name(file.component) == "containerd";
        let runtime = self.runtime.iter().find(is_containerd).map(|file| file.version);
        let versions = Versions { kubelet: Some(world.spec.version), runtime };
        roll.check(plan, Gate { versions, ..gate(world, &[machine]) });
        let hook = install::hook(world, machine, Hook::AfterUpgrade, &self.event(world));
        roll.then(plan, [Some(visit::uncordon(machine)), hook, Some(visit::settle(machine)), Some(self.end())]);
    }
}

pub fn plan(world: &World, request: &Request, renderings: &Renderings) -> Result<Plan, Failure> {
    let cluster = world.running().map_err(Failure)?;
    Failure::unless_empty(refusals(world, cluster, request))?;
    let mut plan = Plan { via: cluster.via, ..Plan::default() };
    let mut work: Vec<_> =
        world.machines.iter().filter_map(|machine| Work::of(world, cluster, &request.scope, machine)).collect();
    work.sort_by_key(|work| work.machine.index != cluster.via);
    if work.is_empty() {
        return Ok(plan);
    }
    Failure::unless_empty(super::security::refusals(&mut plan, world, &|_| true))?;
    for node in world.unlisted() {
        plan.warn("Unlisted", None, format!("{} is not in the inventory, and is not upgraded", node.name));
    }

    let unfit = work.iter().flat_map(|work| fitness::of_host(world, work.machine)).collect();
    fitness::judge(&mut plan, unfit)?;
    let masters: Vec<_> = work.iter().filter(|work| work.machine.is_master()).collect();
    let upgraded = masters.iter().filter(|work| work.kubeadm);
    let repointed = refuse_repointing(world, cluster).filter(|_| upgraded.clone().next().is_some());
    let edits = upgraded.flat_map(|work| refuse_hand_edits(&mut plan, world, work.machine, renderings));
    Failure::unless_empty(edits.chain(repointed).collect())?;
    let staged: Vec<_> = work.iter().filter_map(|work| work.stage(&mut plan, world)).collect();
    let mut roll = Roll::after(plan.all_of(staged));
    let untouched: Vec<_> =
        world.machines.iter().filter(|machine| !is_midway(machine) && request.scope.covers(machine.index)).collect();
    roll.check(&mut plan, gate(world, &untouched));
    // A second run must not push out the backup from before the first.
    let is_new = cluster.version != world.spec.version;
    let saves = world.spec.stacked() && is_new && !world.machines.iter().any(is_midway);
    let saver = world.machine(cluster.via).filter(|_| saves);
    let mark = script!("cluster/upgrade/mark-upgrade").var("target", world.spec.version);
    let backup =
        saver.into_iter().flat_map(|master| before::steps(world, master, Before::Upgrade, "", Some(mark.clone())));
    let upload = settings::upload(world, cluster).filter(|_| masters.iter().any(|work| work.kubeadm));
    let forget = before::forget_first_try(world).filter(|_| !before::has_later_hops(world));
    roll.then(&mut plan, backup.chain(forget).map(Some).chain([upload]));
    // No kubelet may be newer than an API server that it can reach, so all control planes go first.
    let (replaced, begun): (Vec<&Work>, Vec<&Work>) = masters.iter().partition(|work| work.kubeadm);
    let by_host: BTreeMap<_, _> = work.iter().map(|work| (work.machine.index, work)).collect();
    // One at a time, since `turns` would put a master that is out before the one that has to `apply`.
    for work in replaced {
        roll.turns(&mut plan, world, &[work.machine], 1, |plan, lane, machine| {
            work.begin(plan, world, is_new && machine.index == cluster.via, lane)
        });
    }
    begun.iter().for_each(|work| work.begin(&mut plan, world, false, &mut roll));
    let kubelets: Vec<_> = work.iter().filter(|work| work.kubelet).map(|work| work.machine).collect();
    roll.turns(&mut plan, world, &kubelets, request.pace.workers_at_once, |plan, lane, machine| {
        let work = by_host[&machine.index];
        if !machine.is_master() {
            work.begin(plan, world, false, lane);
        }
        work.finish(plan, world, request.pace, lane);
    });
    Ok(plan)
}

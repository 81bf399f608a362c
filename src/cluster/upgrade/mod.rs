//! The plan of `upgrade`: files and images everywhere, a backup, the control planes, then each kubelet.

pub mod fitness;
pub mod hops;
mod kubelet_flags;
pub mod last;
pub mod obstacles;
mod refusals;
pub mod support;

pub use refusals::skew_obstacle;

use super::control_plane::{self, Renderings};
use super::evict::is_held;
use super::health::gate::{Gate, Versions};
use super::membership::{prepare, record};
use super::roll::{Pace, Roll, visit};
use super::settings;
use super::timers::backups::{Before, before};
use crate::artifacts::{Artifact, Component};
use crate::base::{Failure, joined};
use crate::facts::{ClusterFacts, Key};
use crate::graph::converge::{converge, gap_among};
use crate::graph::{Disturbs, Part, Plan, Step, StepId};
use crate::host::install::{self, cached_path};
use crate::host::kubeadm;
use crate::inventory::{Hook, InstallMethod, security};
use crate::kube::CONTROL_PLANE;
use crate::model::{Machine, Scope, World};
use crate::remote::{Script, script};
use last::{Last, Phase};
use refusals::{refusals, refuse_hand_edits, refuse_repointing};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Request {
    /// The kubelets to upgrade. Every control plane goes first all the same.
    pub scope: Scope,
    pub pace: Pace,
}

fn is_midway(machine: &Machine) -> bool {
    machine.facts.record.is_set(Key::Upgrading)
}

#[derive(Clone, Copy)]
struct Way {
    /// Whether it takes the last upgrade back.
    is_back: bool,
    /// What each node's record gets with its first change.
    noted: Option<Last>,
}

impl Way {
    /// Nothing is excused on the way, but on a node where an earlier run stopped: what follows may be its cure.
    /// On the way back, that holds for every node.
    fn gate(self, world: &World, nodes: &[&Machine]) -> Gate {
        let is_unfinished = |name: &str| {
            self.is_back || world.machines.iter().any(|machine| machine.name == name && is_midway(machine))
        };
        Gate::excusing(world, nodes, |node, _| is_unfinished(node) && nodes.iter().all(|machine| machine.name != node))
    }

    fn beginning(self, world: &World) -> Script {
        last::noting(self.noted).then(script!("cluster/upgrade/mark-upgrade").var("target", world.spec.version))
    }
}

/// A kubelet that restarts reports its pods as not ready until their next probe.
fn can_spare_its_pods(world: &World, machine: &Machine) -> bool {
    let mut dns = world.cluster.iter().flat_map(|cluster| &cluster.dns_pods);
    let takes_no_workloads =
        machine.node.is_some_and(|node| node.taints.iter().any(|taint| taint.key == CONTROL_PLANE));
    takes_no_workloads && dns.any(|pod| pod.ready && pod.node != machine.name)
}

/// What is left of one node's upgrade.
struct Due<'w, 'a> {
    machine: &'w Machine<'a>,
    way: Way,
    kubernetes: Vec<Artifact>,
    runtime: Vec<Artifact>,
    /// Whether kubeadm still has to do its part here.
    kubeadm: bool,
    /// False on a master whose kubelet is left for a later run.
    kubelet: bool,
}

impl<'w, 'a> Due<'w, 'a> {
    /// `None` where nothing is left.
    fn of(world: &World, cluster: &ClusterFacts, scope: &Scope, way: Way, machine: &'w Machine<'a>) -> Option<Self> {
        let (target, facts) = (world.spec.version, machine.facts);
        let has_old_control_plane = facts.api_version().is_some_and(|version| version != target);
        let has_old_kubelet = machine.node.is_some_and(|node| node.version != Some(target));
        let kubeadm_has_run = facts.record.has(Key::KubeadmUpgraded, &target.to_string()) && !has_old_control_plane;
        // Only `kubeadm upgrade apply` moves the cluster's own version, whatever this master runs already.
        let must_apply = machine.index == cluster.via && cluster.version != target;
        let programs = |is_old| if is_old { install::kubernetes_artifacts(machine, target, false) } else { Vec::new() };

        if scope.covers(machine.index) {
            // An upgrade may have stopped after it installed kubeadm, and restored Nodes say what ran at the backup's time.
            let is_old = has_old_control_plane || has_old_kubelet || way.is_back && !programs(true).is_empty();
            let kubeadm = must_apply || is_old && !kubeadm_has_run;
            let runtime = install::runtime_artifacts(machine, true);
            let is_due = kubeadm || is_old || !runtime.is_empty() || is_midway(machine);
            return is_due.then(|| Self {
                machine,
                way,
                kubernetes: programs(is_old),
                runtime,
                kubeadm,
                kubelet: true,
            });
        }

        // Outside the scope only a control plane is upgraded. One that was cut off may have its new manifests, and
        // kubeadm its add-ons still to do. Once the kubelet's turn has begun, only a run that covers it can end it.
        let was_cut_off = machine.is_master() && is_midway(machine) && !machine.node.is_some_and(is_held);
        let kubeadm = must_apply || has_old_control_plane || was_cut_off && !kubeadm_has_run;
        let mut kubernetes = programs(has_old_control_plane);
        kubernetes.retain(|file| file.component == Component::Kubeadm);
        (kubeadm || was_cut_off).then_some(Self {
            machine,
            way,
            kubernetes,
            runtime: Vec::new(),
            kubeadm,
            kubelet: false,
        })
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
        let declared = control_plane::files_part(world, machine).files;
        let part = Part { name: "files", files: declared, keeps: Some("/"), ..Part::default() };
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
        let marked = self.mark("begin", "note the upgrade in the host's record", self.way.beginning(world));
        let hook = install::hook(world, machine, Hook::BeforeUpgrade, &self.event(world));
        roll.then(plan, [Some(marked), hook, install::install_kubernetes(world, machine, &first)]);
        roll.then(plan, [kubelet_flags::naming_the_runtime(machine, target)]);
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
            let summary = match self.way.is_back {
                true => format!("take {what} back to {target}"),
                false => format!("upgrade {what} to {target}"),
            };
            let script = kubeadm::with_static_pods(world, machine, script);
            roll.add(plan, world, Step::script(machine.index, "upgrade", summary, script).disturbing(disturbs));
        }
        if self.kubeadm && machine.is_master() {
            roll.check(plan, self.way.gate(world, &[]));
        }
        if !self.kubelet {
            roll.then(plan, [install::hook(world, machine, Hook::AfterUpgrade, &self.event(world)), Some(self.end())]);
        }
    }

    fn end(&self) -> Step {
        self.mark("end", "note that the upgrade is done", script!("cluster/upgrade/mark-upgrade").var("target", ""))
    }

    fn mark(&self, name: &'static str, summary: &str, script: Script) -> Step {
        Step::script(self.machine.index, name, summary, script).unchanging()
    }

    fn event(&self, world: &World) -> String {
        let runtime = &self.machine.settings.runtime;
        joined([Some(world.spec.version), runtime.containerd, runtime.runc].into_iter().flatten(), " ")
    }

    fn finish(&self, plan: &mut Plan, world: &World, pace: Pace, roll: &mut Roll) {
        let (machine, index) = (self.machine, self.machine.index);
        let mut rest = self.kubernetes.clone();
        rest.retain(|file| file.component != Component::Kubeadm && self.is_built_in());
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
            converge(containerd, machine).map(|step| step.disturbing(Disturbs::Service)),
            install::install(world, machine, "kubernetes", &rest),
            kubelet_flags::dropping(machine, world.spec.version),
            Some(Step::script(index, "kubelet", "restart the kubelet", restart).disturbing(Disturbs::Service)),
        ];
        for step in change.into_iter().flatten() {
            roll.add(plan, world, step);
        }
        let is_containerd = |file: &&Artifact| install::program_name(file.component) == "containerd";
        let runtime = self.runtime.iter().find(is_containerd).map(|file| file.version);
        let versions = Versions { kubelet: Some(world.spec.version), runtime };
        roll.check(plan, Gate { versions, ..self.way.gate(world, &[machine]) });
        let hook = install::hook(world, machine, Hook::AfterUpgrade, &self.event(world));
        roll.then(plan, [Some(visit::uncordon(machine)), hook, Some(visit::settle(machine)), Some(self.end())]);
    }
}

pub fn plan(world: &World, request: &Request, renderings: &Renderings) -> Result<Plan, Failure> {
    along(world, request, renderings, Way { is_back: false, noted: Last::next(world) })
}

/// The same plan for a rollback, in the world of the release that `last` left. It keeps etcd's data, so across minors
/// the control plane must have been restored already.
pub fn back(world: &World, pace: Pace, renderings: &Renderings, last: Last) -> Result<Plan, Failure> {
    let noted = Some(Last { phase: last.phase.max(Phase::Back), ..last });
    along(world, &Request { scope: Scope::default(), pace }, renderings, Way { is_back: true, noted })
}

fn along(world: &World, request: &Request, renderings: &Renderings, way: Way) -> Result<Plan, Failure> {
    let cluster = world.running().map_err(Failure)?;
    Failure::unless_empty(refusals(world, cluster, request, way))?;
    let mut plan = Plan::new(world);
    let mut all: Vec<_> =
        world.machines.iter().filter_map(|machine| Due::of(world, cluster, &request.scope, way, machine)).collect();
    all.sort_by_key(|due| due.machine.index != cluster.via);
    if all.is_empty() {
        return Ok(plan);
    }
    Failure::unless_empty(super::security::refusals(&mut plan, world, &|_| true))?;
    for node in world.unlisted() {
        plan.warn("Unlisted", None, format!("{} is not in the inventory, and is not upgraded", node.name));
    }

    Failure::unless_empty(plan.judge(all.iter().flat_map(|due| fitness::of_host(world, due.machine))))?;
    let masters = all.iter().filter(|due| due.machine.is_master());
    let (replaced, begun): (Vec<_>, Vec<_>) = masters.partition(|due| due.kubeadm);
    let repointed = refuse_repointing(world, cluster).filter(|_| !replaced.is_empty());
    let edits = replaced.iter().flat_map(|due| refuse_hand_edits(&mut plan, world, due.machine, renderings));
    Failure::unless_empty(edits.chain(repointed).collect())?;
    let staged: Vec<_> = all.iter().filter_map(|due| due.stage(&mut plan, world)).collect();
    let mut roll = Roll::after(plan.all_of(staged));
    let must_be_well = |machine: &&Machine| !way.is_back && !is_midway(machine) && request.scope.covers(machine.index);
    roll.check(&mut plan, way.gate(world, &Vec::from_iter(world.machines.iter().filter(must_be_well))));
    // A second run must not push out the backup from before the first.
    let is_new = cluster.version != world.spec.version;
    let saves = !cluster.etcd_on_nodes().is_empty() && is_new && !way.is_back && !world.machines.iter().any(is_midway);
    let saver = world.machine(cluster.via).filter(|_| saves);
    let backup = before::steps(world, saver, Before::Upgrade, "", Some(way.beginning(world))).into_iter();
    let upload = settings::upload(world, cluster).filter(|_| !replaced.is_empty());
    let forget = before::forget_first_try(world).filter(|_| !before::has_later_hops(world));
    plan.chain_all(&mut roll.last, backup.chain(forget).chain(upload));
    // No kubelet may be newer than an API server that it can reach, so all control planes go first.
    let by_host: BTreeMap<_, _> = all.iter().map(|due| (due.machine.index, due)).collect();
    // One at a time, since `turns` would put a master that is out before the one that has to `apply`.
    for due in replaced {
        roll.turns(&mut plan, world, &[due.machine], 1, |plan, lane, machine| {
            due.begin(plan, world, is_new && machine.index == cluster.via, lane)
        });
    }
    begun.iter().for_each(|due| due.begin(&mut plan, world, false, &mut roll));
    let kubelets: Vec<_> = all.iter().filter(|due| due.kubelet).map(|due| due.machine).collect();
    roll.turns(&mut plan, world, &kubelets, request.pace.workers_at_once, |plan, lane, machine| {
        let due = by_host[&machine.index];
        if !machine.is_master() {
            due.begin(plan, world, false, lane);
        }
        due.finish(plan, world, request.pace, lane);
    });
    Ok(plan)
}

//! Everything that a host needs on its own, before a join and ever after.

use super::record;
use crate::artifacts::{self, Component};
use crate::cluster::control_plane;
use crate::cluster::health::checkup;
use crate::cluster::network;
use crate::cluster::roll::Roll;
use crate::cluster::security::modes;
use crate::cluster::timers;
use crate::facts::{
    CONFINED_BALANCER_CONFIG, CONTAINERD_CONFIG, CONTAINERD_UNIT, KUBELET_CONFIG, KUBELET_FLAGS, KUBELET_UNITS, Key,
    Questions,
};
use crate::graph::converge::{gap, gap_among};
use crate::graph::{Disturbs, File, Part, Plan, Step, StepId};
use crate::host::firewall::{self, Openings};
use crate::host::install::{self, base_packages};
use crate::host::kubelet::resolvers;
use crate::host::upload::ImportImages;
use crate::host::{
    balancer, containerd, defences, dry_run, files, kernel, kubeadm, kubelet, locksmith, network_managers, os, storage,
    upkeep,
};
use crate::inventory::{Hook, Host, InstallMethod};
use crate::model::{Machine, World, proxy};
use crate::remote::script;
use itertools::chain;

pub fn questions(host: &Host) -> Questions {
    let owned = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect::<Vec<_>>();
    let packages = base_packages((&os::DEBIAN, 0), artifacts::OLDEST_KUBERNETES, true, true);
    let commands = packages.into_iter().map(|(command, _)| command).chain(["crictl", "restorecon", "age"]);
    let needs = kernel::Needs { base: true, ipv6: true, swap_off: true };
    let shown = [
        CONFINED_BALANCER_CONFIG,
        defences::FAPOLICYD_RULES,
        CONTAINERD_CONFIG,
        containerd::VENDOR_CONFIG,
        CONTAINERD_UNIT,
        proxy::DROP_IN,
        KUBELET_CONFIG,
        KUBELET_FLAGS,
        kubelet::SYSCONFIG,
        kubelet::DEFAULTS,
        locksmith::DROP_IN,
    ];
    let units = [
        "kbs-pod-routes.service",
        "firewalld.service",
        "nm-cloud-setup.service",
        "nm-cloud-setup.timer",
        defences::FAPOLICYD,
        locksmith::UNIT,
        resolvers::RESOLVED,
    ];
    let managers = network_managers::MANAGERS;
    let mut questions = Questions {
        library: Some(os::library()),
        commands: commands.map(Into::into).collect(),
        units: owned(&[&checkup::UNITS[..], &units, &timers::UNITS, &managers.map(|(unit, ..)| unit)].concat()),
        modules: kernel::modules(&host.settings, true).map(Into::into).collect(),
        extra: vec![
            dry_run::probe(),
            firewall::probe(),
            network::rules::probe(),
            network::policies::host::probe(),
            timers::backups::stock::probe(),
        ],
        sysctls: kernel::sysctls(&host.settings, needs).into_keys().collect(),
        shown: owned(&[&shown[..], &kernel::FILES, &KUBELET_UNITS, &managers.map(|(_, path, _)| path)].concat()),
        hashed: owned(&modes::KUBECONFIGS),
        ..Questions::default()
    };
    questions.shown.extend(resolvers::LISTS.map(|(path, _)| path.into()));
    let paths = &host.settings.install;
    questions.shown.extend(chain!(&paths.service_path, &paths.dropin_path, &paths.sysconfig_path).cloned());
    storage::ask(&host.settings, &mut questions);
    questions
}

/// The steps of one host's preparation.
#[derive(Default)]
pub struct Prepared {
    /// What a join, or a change to a member, waits for.
    pub steps: Vec<StepId>,
    /// Where a step pulls images.
    pub images: Option<StepId>,
}

/// What the hosts of one plan share.
#[derive(Default)]
pub struct Preparer {
    /// `None` leaves balancers as they are.
    pub balancer: Option<File>,
    /// `None` only puts back the rules that a host had.
    pub openings: Option<Openings>,
    /// The steps that let joining hosts through the members' firewalls.
    pub opened: Vec<StepId>,
    /// The steps that restart something on a member.
    pub roll: Roll,
    /// What downloads wait for, where a seeder has the bandwidth first.
    pub head_start: Option<StepId>,
    /// A new cluster's `init`. Workers wait seconds after it in any case, and may share the seeder's hypervisor.
    pub init: Option<StepId>,
}

/// The tag is known once the right kubeadm is on the host.
pub fn containerd_part(world: &World, machine: &Machine, new_kubeadm: bool, upgrading: bool) -> Option<Part> {
    let recorded = machine.facts.record.get(Key::Pause).and_then(|line| line.split_once(' ')).filter(|_| !new_kubeadm);
    let tag = recorded.map_or("@PAUSE_TAG@", |(_, tag)| tag);
    let wanted = containerd::Wanted {
        settings: machine.settings,
        registry: &world.inventory.registry,
        proxy: world.inventory.proxy.as_ref().map(|_| &world.proxy),
        binary: (machine.is_own() && install::owns_containerd(machine))
            .then(|| install::path_of(machine, Component::Containerd)),
        version: install::containerd_version(machine, upgrading),
        sandbox_image: machine.is_own().then(|| format!("{}/pause:{tag}", world.spec.repository())),
    };
    machine.uses_containerd().then(|| containerd::part(&wanted, machine.facts))
}

/// The step that comes before all else, and the one for what is `late`. A package may have replaced a file meanwhile.
fn file_steps(world: &World, machine: &Machine, joining: bool, late: &files::Late) -> [Option<Step>; 2] {
    let held = if joining { Default::default() } else { control_plane::held_files(world, machine) };
    let step = |writes: &dyn Fn(&str) -> bool, runs: &dyn Fn(&str) -> bool| {
        let run_yours = install::defining_yours(world, world.spec.version);
        let part = files::running_only(machine.settings, machine.facts, run_yours, runs);
        Some(gap_among(part, machine.facts, !joining, |path| writes(path) && !held.contains(path))?.step(machine))
    };
    let first = step(&|path| !late.after_mounts.contains(path), &|path| !late.contains(path));
    let is_late = |path: &str| late.contains(path);
    let has_late = machine.settings.files.iter().any(|file| is_late(&file.path));
    [first, has_late.then(|| step(&is_late, &is_late)).flatten().map(|step| Step { name: "configure", ..step })]
}

pub fn kubelet_part(world: &World, machine: &Machine, joined: bool, new_kubelet: bool) -> Part {
    let resolvers = resolvers::of(world, machine);
    if !machine.is_own() {
        return kubelet::adopted_part(&machine.remembered, &resolvers, machine.facts);
    }
    let unknown = new_kubelet && machine.settings.install.method != InstallMethod::BuiltIn;
    let binary = (!unknown).then(|| install::path_of(machine, Component::Kubelet));
    kubelet::part(&machine.remembered, &resolvers, binary.as_deref(), joined, machine.facts)
}

/// Pulls or imports what the host will run. `program` is the kubeadm to ask, where it is not yet installed.
/// A master that is not `urgent` pulls through the runtime, one image at a time, which takes less work.
pub fn images(world: &World, machine: &Machine, program: &str, urgent: bool) -> Step {
    if world.setting.bundled {
        return Step::new(machine.index, "images", "import the bundle's images", ImportImages(machine.arch()));
    }
    let wanted = match (machine.is_master(), world.spec.proxy.is_null()) {
        (true, _) => ".",
        (false, false) => "/pause:|/kube-proxy:",
        (false, true) => "/pause:",
    };
    let side_by_side = urgent || !machine.is_master();
    // ctr knows nothing of the logins in containerd's configuration.
    let script = script!("host/install/images")
        .var("config", kubeadm::cluster_document(&world.spec.config, world.spec.version, machine))
        .var("program", program)
        .var("wanted", wanted)
        .flag("master", machine.is_master())
        .flag("through_ctr", side_by_side && machine.uses_containerd() && world.inventory.registry.auth.is_empty());
    Step::script(machine.index, "images", "pull images", world.proxy.pass_to(script).safe_to_cut())
}

/// Adds one host's steps to a plan.
struct Builder<'a, 'w> {
    plan: &'a mut Plan,
    world: &'a World<'w>,
    machine: &'a Machine<'a>,
    joining: bool,
    roll: &'a mut Roll,
    /// What every later step of this host needs.
    start: Option<StepId>,
    steps: Vec<StepId>,
}

impl Builder<'_, '_> {
    /// A step that restarts something goes through the roll.
    fn add(&mut self, step: Option<Step>, needs: &[Option<StepId>]) -> Option<StepId> {
        let step = step?.needs(needs.iter().flatten().copied()).needs(self.start);
        let restarts = step.disturbs >= Disturbs::Service;
        let id = if restarts { self.roll.add(self.plan, self.world, step) } else { self.plan.add(step) };
        self.steps.push(id);
        Some(id)
    }

    /// Outside the roll, since the host may pass no gate without it.
    fn first(&mut self, step: Option<Step>) {
        self.steps.extend(step.map(|step| self.plan.chain(&mut self.start, step)));
    }

    fn converge(&mut self, part: Option<Part>, needs: &[Option<StepId>]) -> Option<StepId> {
        self.add(Some(gap(part?, self.machine.facts, !self.joining)?.step(self.machine)), needs)
    }
}

/// Makes `part` run even if the probe saw nothing wrong, because an earlier step undoes what it saw.
fn forced(part: Part, when: bool, why: &str) -> Part {
    Part { fault: part.fault.or(when.then(|| why.into())), ..part }
}

impl Preparer {
    /// `joining` hosts end ready for kubeadm, and start only once `cleared` is done. Others are members, and are fixed.
    pub fn prepare(
        &mut self,
        plan: &mut Plan,
        world: &World,
        machine: &Machine,
        joining: bool,
        cleared: Option<StepId>,
    ) -> Prepared {
        let (facts, settings, own) = (machine.facts, machine.settings, machine.is_own());
        let mut host =
            Builder { plan, world, machine, joining, roll: &mut self.roll, start: cleared, steps: Vec::new() };

        // A reset has rebuilt the record already.
        host.first(record::rebuild(world, machine).filter(|_| !joining || cleared.is_none()));
        host.first(kubelet::lost_config(world, machine).filter(|_| !joining));
        let unmarked = own && joining && !facts.record.is_set_up_by_kbs();
        let begin =
            || Step::script(machine.index, "begin", "start the host's record", script!("cluster/membership/begin"));
        host.first(unmarked.then(begin));
        let mut wanted = storage::missing_packages(settings, facts);
        wanted.extend(kernel::missing_package(settings, facts, own));
        let late = files::Late::new(settings, &storage::unmounted(settings, facts), !wanted.is_empty());
        let [first_files, late_files] = file_steps(world, machine, joining, &late);
        // A download or a hook may need a CA certificate or a repository from these files.
        host.first(first_files);
        host.first(install::hook(world, machine, Hook::BeforeInstall, "").filter(|_| joining));

        // Every program that is placed or run later depends on these.
        let policy = if joining { defences::missing_packages(machine) } else { Vec::new() };
        let policy = install::packages(world, machine, &policy, false);
        host.first(policy.map(|step| Step { name: "selinux-policy", ..step }));
        for part in [defences::selinux_part(world, machine, joining), defences::fapolicyd_part(machine, joining)] {
            host.start = host.converge(part, &[]).or(host.start);
        }
        let rules = firewall::part(self.openings.as_ref(), machine);
        let opened = host.converge(rules, &[]);
        self.opened.extend(opened.filter(|_| !joining));
        host.converge(own.then(|| network_managers::part(facts)), &[]);
        host.converge(Some(locksmith::part(machine)), &[]);

        let missing = install::missing_base_packages(world, machine);
        let later = |step: Option<Step>| step.map(|step| step.after(self.head_start));
        let packages = host.add(later(install::packages(world, machine, &missing, true)), &[]);
        let extra = host.add(install::packages(world, machine, &wanted, false), &[packages]);
        let bringing = |names: &[&str]| packages.filter(|_| missing.iter().any(|package| names.contains(package)));
        let tools = bringing(&["curl", "tar", "gzip"]);

        let version = machine.node.filter(|_| !joining).and_then(|node| node.version).unwrap_or(world.spec.version);
        let binaries =
            if joining || own { install::kubernetes_artifacts(machine, version, !joining) } else { Vec::new() };
        let before_yours = extra.or(packages).filter(|_| settings.install.method != InstallMethod::BuiltIn);
        let kubernetes =
            host.add(later(install::install_kubernetes(world, machine, &binaries)), &[tools, before_yours]);
        // Images need the runtime, and do not need the plugins.
        let (plugins, runtime): (Vec<_>, Vec<_>) = install::runtime_artifacts(machine, false)
            .into_iter()
            .chain(install::missing_crictl(machine, version))
            .partition(|artifact| artifact.component == Component::CniPlugins);
        let runtime = host.add(later(install::install(world, machine, "runtime", &runtime)), &[tools]);
        let plugins = install::install(world, machine, "cni-plugins", &plugins);
        let plugins = plugins.map(|step| step.after(runtime).after(self.init));
        host.add(later(plugins), &[tools]);

        let ipv6 = world.spec.pods.iter().any(|range| range.addr().is_ipv6());
        let needs = kernel::Needs { base: own, ipv6, swap_off: own && !machine.remembered.keep_swap };
        let kernel = host.converge(Some(kernel::part(settings, facts, needs)), &[bringing(&["kmod"]), extra]);
        let mut stored = None;
        for part in storage::parts(settings, facts) {
            stored = host.converge(Some(part), &[packages, extra, kernel, stored]).or(stored);
        }
        // Also after an install that failed, since one of these commands may be what it lacked.
        let late_files = late_files.map(|step| step.after(packages).after(extra));
        let configured = host.add(late_files, &[stored.filter(|_| !late.after_mounts.is_empty())]);
        let registry =
            containerd::registry_part(&world.inventory.registry, facts).filter(|_| machine.uses_containerd());
        let registry = host.converge(registry, &[]);
        host.converge(containerd::unmanaged::part(world, machine), &[]);
        let containerd = containerd_part(world, machine, joining && kubernetes.is_some(), false);
        let containerd = host.converge(
            containerd.map(|part| forced(part, runtime.is_some(), "start containerd")),
            &[
                runtime,
                kubernetes,
                configured,
                // It looks for the overlay module once, when it starts.
                kernel.filter(|_| facts.missing_modules.contains("overlay")),
                // Its own folder may lie on a mount.
                stored.filter(|_| joining && !settings.storage.mounts.is_empty()),
            ],
        );
        // A worker's join runs no container, and its kubelet pulls whatever is still missing. A bundle has no registry.
        let pulls_late = !machine.is_master() && !world.setting.bundled;
        let pull = joining.then(|| images(world, machine, "", self.head_start.is_none()).after(self.head_start));
        let images = host.add(pull, &[containerd, registry, kubernetes]);

        let balancer = self.balancer.as_ref().filter(|_| world.keeps_balancer_on(machine));
        let balancer = host.converge(balancer.map(|config| balancer::part(config, facts)), &[packages]);
        let vip = world.spec.vip.filter(|_| machine.is_master()).and_then(|_| {
            let api = (machine.address()?, world.api_port()).into();
            Some(balancer::vip_part(&world.spec.all_vips(), machine.interface()?, api, facts))
        });
        host.converge(vip.map(|part| forced(part, cleared.is_some(), "start kbs-vip.service")), &[packages]);

        let is_new = kubernetes.is_some();
        let kubelet = forced(kubelet_part(world, machine, !joining, is_new), is_new, "start the kubelet");
        let [containerd, kernel, stored, balancer] =
            [containerd, kernel, stored, balancer].map(|step| step.filter(|_| !joining));
        let kubelet = host.converge(Some(kubelet), &[kubernetes, containerd, kernel, stored, balancer, configured]);
        if !joining {
            host.add(kubelet::flags(world, machine, upkeep::renamed(machine).is_some()), &[kubelet]);
        }
        if pulls_late {
            host.steps.retain(|step| Some(*step) != images);
        }
        Prepared { steps: host.steps, images }
    }
}

//! Asks the release's kubeadm about fields that not every release has. Left alone, it and the kubelet would pass over them.

use crate::artifacts::{self, Component};
use crate::base::{Failure, Problem, Version, joined};
use crate::graph::{Context, Plan, Step, StepId, Work};
use crate::host::{install, kubeadm};
use crate::inventory::{Doubt, InstallMethod, Section};
use crate::kube::documents::{document, stream};
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use base64::prelude::*;
use serde_json::json;

/// One call of a host's kubeadm for each section that has a field in doubt.
pub struct Question {
    pub host: usize,
    pub script: Script,
    version: Version,
    sections: Vec<Section>,
    /// Whether a later release will read the fields, so that only those count which no release has.
    is_early: bool,
}

/// kubeadm reads a component's configuration only beside its own.
fn documents(section: &Section, machine: &Machine, version: Version) -> String {
    let (init, mut fields) = (kubeadm::bare_init(machine), section.fields.clone());
    let api = match section.key {
        "join" => return stream(&[document(section.kind, fields, version)]),
        "init" => return kubeadm::documents(fields, &json!({}), &[], version),
        "cluster" => return kubeadm::documents(init, &fields, &[], version),
        "kubelet" => "kubelet.config.k8s.io/v1beta1",
        _ => "kubeproxy.config.k8s.io/v1alpha1",
    };
    (fields["apiVersion"], fields["kind"]) = (api.into(), section.kind.into());
    kubeadm::documents(init, &json!({}), &[&fields], version)
}

impl Question {
    /// `program` is the kubeadm of `version`, where that is not the installed one.
    fn new(world: &World, machine: &Machine, version: Version, program: &str) -> Option<Self> {
        let is_newer = version.minor > artifacts::KUBERNETES.minor;
        let is_in_doubt = |section: &Section| !section.doubts().is_empty() || is_newer && section.fields != json!({});
        let sections: Vec<_> = world.inventory.sections().into_iter().filter(is_in_doubt).collect();
        let line = |(at, section)| format!("{at} {}", BASE64_STANDARD.encode(documents(section, machine, version)));
        let script = script!("host/kubelet/known-fields")
            .var("program", program)
            .list("documents", sections.iter().enumerate().map(line));
        (!sections.is_empty()).then_some(Self { host: machine.index, script, version, sections, is_early: false })
    }

    /// For a member that has a kubeadm: one of the cluster's release, and a master, where there is a choice.
    pub fn for_member(world: &World) -> Option<Self> {
        let able = world.members().filter_map(|machine| Some((machine, machine.facts.version_of("kubeadm")?)));
        let (machine, version) =
            able.min_by_key(|(machine, own)| (*own != world.spec.version, !machine.is_master()))?;
        Self::new(world, machine, version, "")
    }

    /// `said` is the script's output.
    pub fn verdict(&self, said: &str) -> Result<(), Problem> {
        let faults = said.lines().filter_map(|line| {
            let (at, words) = line.split_once(' ')?;
            Some(self.faults(self.sections.get(at.parse::<usize>().ok()?)?, words))
        });
        match joined(faults.flatten(), "\n") {
            faults if faults.is_empty() => Ok(()),
            faults => Err(Problem::refused("UnknownField", faults).during("fields")),
        }
    }

    fn faults(&self, section: &Section, words: &str) -> Vec<String> {
        let (version, place, doubts) = (self.version, &section.place, section.doubts());
        let unknown = words.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
        let fault = |path: &str| {
            let hint = match doubts.iter().find(|doubt| doubt.path == path) {
                Some(Doubt { hint: Some(hint), .. }) => hint,
                Some(_) => "It came with a later release. Leave it out until the cluster runs that",
                None => "Correct it, or remove it",
            };
            format!("Kubernetes {version} has no field `{path}` in {place}. {hint}")
        };
        if unknown.clone().next().is_none() {
            return vec![format!("kubeadm {version} cannot read {place}: {words}. Correct it")];
        }
        let is_in_none = |path: &str| doubts.iter().any(|doubt| doubt.path == path && doubt.hint.is_some());
        unknown.filter(|path| !self.is_early || is_in_none(path)).map(fault).collect()
    }

    fn step(self) -> Step {
        Step::new(self.host, "fields", "ask kubeadm whether it knows the inventory's fields", self).unchanging()
    }
}

impl Work for Question {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        Ok(self.verdict(&cx.remote().read_slowly(&self.script).await?)?)
    }
}

/// A configuration of the wrong kind is a mistake whatever the release.
pub fn misplaced(world: &World) -> Result<(), Failure> {
    let sections = world.inventory.sections();
    let found = sections.iter().filter_map(Section::misplaced);
    Failure::unless_empty(found.map(|message| Problem::usage("inventory", message)).collect())
}

/// The step that all others wait for, where `first` is about to join. A new cluster's seeder only downloads kubeadm for it.
pub fn ask_first(plan: &mut Plan, world: &World, first: &Machine) -> Option<StepId> {
    let version = world.spec.version;
    if let Some(question) = Question::for_member(world) {
        return Some(plan.add(question.step()));
    }
    if first.facts.version_of("kubeadm") == Some(version) {
        return Some(plan.add(Question::new(world, first, version, "")?.step()));
    }
    ask_a_download(plan, world, first)
}

/// The same for an upgrade to the world's release. Where its kubeadm is not to be had yet, an older one finds what it can.
pub fn ask_target(plan: &mut Plan, world: &World, downloader: Option<&Machine>) -> Option<StepId> {
    let target = world.spec.version;
    let is_installed = world.members().any(|machine| machine.facts.version_of("kubeadm") == Some(target));
    if let Some(asked) = downloader.filter(|_| !is_installed).and_then(|one| ask_a_download(plan, world, one)) {
        return Some(asked);
    }
    let question = Question::for_member(world)?;
    let is_early = question.version.minor < target.minor;
    let can_tell = !is_early || target.minor <= artifacts::KUBERNETES.minor;
    can_tell.then(|| plan.add(Question { is_early, ..question }.step()))
}

fn ask_a_download(plan: &mut Plan, world: &World, first: &Machine) -> Option<StepId> {
    let version = world.spec.version;
    let is_packaged = first.facts.programs.get("kubeadm").is_some_and(|program| program.package.is_some());
    let can_get_it = first.facts.has("curl") || first.settings.install.upload || world.setting.bundled;
    if first.settings.install.method != InstallMethod::BuiltIn || is_packaged || !can_get_it {
        return None;
    }
    let kubeadm = install::artifact(first, Component::Kubeadm, version);
    let question = Question::new(world, first, version, &install::cached_path(&kubeadm))?;
    let fetched = plan.add(install::fetch(world, first, "fetch", &[kubeadm]).unchanging());
    Some(plan.add(question.step().needs([fetched])))
}

/// For a seeder that has no kubeadm until it is installed.
pub fn ask_before_init(plan: &Plan, world: &World, seeder: &Machine) -> Option<Step> {
    let is_asked = plan.steps.iter().any(|step| step.does::<Question>().is_some());
    Question::new(world, seeder, world.spec.version, "").filter(|_| !is_asked).map(Question::step)
}

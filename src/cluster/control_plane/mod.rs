//! Brings one master's static pods, and the files that they mount, to what the inventory declares.

pub mod anonymous;
mod comparison;
mod rendering;

pub use comparison::{Comparison, compare};
pub use rendering::{Rendering, Renderings, applied, is_behind, scripts as rendering_scripts};

use crate::base::{items, joined, yaml};
use crate::facts::{API_CERTIFICATE, API_MANIFEST, Certificate};
use crate::graph::converge::{config_diff, gap_among, rewritten};
use crate::graph::{Disturbs, Part, Step};
use crate::host::upkeep::undo;
use crate::host::{files, install, kubeadm};
use crate::kube::{Component, static_pod};
use crate::model::{Finding, Machine, World, some_of};
use crate::remote::{Script, script};
use serde_json::Value;
use std::cell::LazyCell;
use std::collections::BTreeSet;

/// kubeadm mounts the host's trusted CAs. Packages and downloads need those first.
const CA_FOLDERS: [&str; 6] = [
    "/etc/ssl/certs/",
    "/etc/pki/ca-trust/",
    "/etc/pki/trust/",
    "/etc/ca-certificates/",
    "/usr/share/ca-certificates/",
    "/usr/local/share/ca-certificates/",
];

pub fn files_part(world: &World, machine: &Machine) -> Part {
    files::files(machine.settings, machine.facts, install::defining_yours(world, world.spec.version))
}

/// The mounted files that change with their readers' restart, so that a bad one reaches one master only, and is put back.
pub fn held_files(world: &World, machine: &Machine) -> BTreeSet<String> {
    let mut held = changing_mounted_files(world, machine);
    held.retain(|path| !CA_FOLDERS.iter().any(|folder| path.starts_with(folder)));
    held
}

/// The `files` that are about to change and that a static pod mounts.
fn changing_mounted_files(world: &World, machine: &Machine) -> BTreeSet<String> {
    let Some(part) = machine.is_master().then(|| files_part(world, machine)) else { return BTreeSet::new() };
    let pods = LazyCell::new(|| Component::CONTROL_PLANE.map(|component| machine.facts.static_pod(component)));
    let is_mounted = |path: &&str| pods.iter().flatten().any(|pod| static_pod::mounts(pod, path));
    rewritten(&part, machine.facts).filter(is_mounted).map(Into::into).collect()
}

/// The names that the API certificate lacks.
fn new_names<'w>(world: &'w World, machine: &Machine) -> Vec<&'w str> {
    let certificate = machine.facts.text(API_CERTIFICATE).and_then(Certificate::parse);
    let names = items(&world.spec.config["apiServer"]["certSANs"]).filter_map(Value::as_str);
    names.filter(|name| certificate.as_ref().is_some_and(|certificate| !certificate.covers(name))).collect()
}

/// Why the component has to restart. Empty where it need not.
fn reasons(machine: &Machine, comparison: &Comparison, changing: &BTreeSet<String>, new_names: bool) -> Vec<String> {
    let Comparison { component, found, merged, not_in_effect } = comparison;
    let settings = merged.changed.iter().chain(not_in_effect).map(ToString::to_string);
    let mut reasons: Vec<_> = if found.is_null() { vec!["its manifest".into()] } else { settings.collect() };
    let declared = machine.settings.files.iter().map(|file| &file.path);
    let files: BTreeSet<_> =
        declared.filter(|path| machine.facts.is_unread(path, *component)).chain(changing).collect();
    reasons.extend(files.into_iter().filter(|path| static_pod::mounts(&merged.pod, path)).cloned());
    reasons.extend((new_names && *component == Component::ApiServer).then(|| "its certificate".into()));
    reasons
}

/// What control-plane.sh needs to know of a component, by file name.
fn described(component: Component, pod: &Value, rewrites: bool) -> Vec<(String, String)> {
    let lines = |lines: Vec<String>| lines.iter().map(|line| format!("{line}\n")).collect::<String>();
    let mut arguments: Vec<_> = static_pod::arguments(pod).into_iter().map(String::from).collect();
    // The kubelet fills in `$(NAME)`, so the process's arguments cannot be compared.
    if arguments.iter().any(|word| word.contains('$')) {
        arguments.clear();
    }
    let mut files = vec![("arguments", lines(arguments)), ("probes", lines(static_pod::probe_urls(pod)))];
    files.extend(rewrites.then(|| ("yaml", yaml(pod))));
    files.into_iter().map(|(ending, text)| (format!("{}.{ending}", component.name()), text)).collect()
}

fn restarting<'n>(names: impl IntoIterator<Item = &'n str>, wanted: &[(String, String)]) -> Script {
    let wanted = kubeadm::file_lines(wanted.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    script!("cluster/control_plane/control-plane").list("restarting", names).list("wanted", wanted)
}

/// Runs `write`, which replaces `file`, and then the API server as `pod`. Both are put back if it does not come up.
pub fn restart_api_server(pod: &Value, rewrites: bool, file: &str, write: Script) -> Script {
    let restart = restarting([Component::ApiServer.name()], &described(Component::ApiServer, pod, rewrites));
    // A key that may have been used is never taken back. The next run goes on from there.
    let begin = undo::begin([API_MANIFEST, file], "");
    begin.then(write).then(restart.var("unreadable", "").flag("new_names", false).var("applied", ""))
}

/// With no `rendering`, no more than the declared flags and the mounted files are put right.
/// Only the components that `chosen` picks may restart.
pub fn change(
    world: &World,
    machine: &Machine,
    rendering: Option<&Rendering>,
    chosen: &dyn Fn(Component) -> bool,
) -> Option<Step> {
    let (comparisons, held) = (compare(world, machine, rendering), held_files(world, machine));
    let changing = changing_mounted_files(world, machine);
    let names = if rendering.is_some() { new_names(world, machine) } else { Vec::new() };
    let why = |one: &Comparison| reasons(machine, one, &changing, !names.is_empty());
    let restarts: Vec<_> = comparisons.iter().filter(|one| chosen(one.component) && !why(one).is_empty()).collect();
    let has_new_patches = rendering.is_some() && kubeadm::patches_differ(world, machine, false);
    if restarts.is_empty() && !has_new_patches {
        return None;
    }

    let files = gap_among(files_part(world, machine), machine.facts, true, |path| held.contains(path))
        .filter(|_| !held.is_empty());
    let mut actions: Vec<_> = files.iter().map(|gap| gap.summary.clone()).collect();
    actions.extend((!names.is_empty()).then(|| format!("reissue the API certificate for {}", names.join(", "))));
    actions.extend(has_new_patches.then(|| "store kubeadm's patches".into()));
    let (mut diff, mut wanted) = (files.as_ref().and_then(|gap| gap.diff.clone()).unwrap_or_default(), Vec::new());
    let (mut replacing, mut unreadable) = (Vec::new(), Vec::new());
    for one @ Comparison { component, found, merged, .. } in &restarts {
        let (manifest, rewrites) = (component.manifest(), !merged.changed.is_empty());
        actions.push(format!("restart {} for {}", component.name(), some_of(why(one))));
        diff.extend(config_diff(&manifest, found, &merged.pod));
        wanted.extend(described(*component, &merged.pod, rewrites));
        unreadable.extend((found.is_null() && machine.facts.files.contains_key(&manifest)).then(|| component.name()));
        replacing.extend(rewrites.then_some(manifest));
    }
    if !names.is_empty() {
        replacing.extend([API_CERTIFICATE.into(), API_CERTIFICATE.replace(".crt", ".key")]);
    }
    replacing.extend(held.iter().cloned());

    let components = || restarts.iter().map(|one| one.component);
    let version = machine.facts.api_version().unwrap_or(world.spec.version);
    let cluster = world.cluster.filter(|_| rendering.is_some());
    let restart = restarting(components().map(Component::name), &wanted)
        .var("unreadable", unreadable.join(" "))
        .flag("new_names", !names.is_empty())
        .var("config", kubeadm::master_documents(world, machine, &world.spec.config, version))
        .var("applied", cluster.map(|cluster| applied(world, Some(&cluster.config))).unwrap_or_default());
    let begin = undo::begin(replacing, &joined(components().map(Component::name), " "));
    let disturbs = Disturbs::restarting(components());
    let disturbs = disturbs.max(files.as_ref().map_or(Disturbs::Nothing, |gap| gap.disturbs));
    let script = files.map(|gap| gap.script).into_iter().chain([restart]).fold(begin, |all, next| all.then(next));
    let script = kubeadm::with_static_pods(world, machine, script);
    Some(Step::script(machine.index, "control-plane", actions.join("; "), script).showing(diff).disturbing(disturbs))
}

/// What was changed by hand on a master, and is kept.
pub fn hand_edits(world: &World, machine: &Machine, rendering: &Result<Rendering, String>) -> Vec<Finding> {
    match rendering {
        Ok(rendering) => {
            let same_release = machine.facts.version_of("kubeadm") == machine.facts.api_version();
            compare(world, machine, Some(rendering)).iter().flat_map(|one| one.warnings(same_release)).collect()
        }
        Err(why) => {
            let message =
                format!("its manifests were not compared with the settings, since kubeadm cannot write them: {why}");
            vec![Finding::warning("Probe", message, "fix that, and run the command again")]
        }
    }
}

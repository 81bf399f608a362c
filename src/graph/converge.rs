//! Compares a part with a host, and gives the step that closes the gap.

use super::{Consent, Disturbs, File, Part, Step};
use crate::base::secret::masked;
use crate::base::yaml;
use crate::facts::HostFacts;
use crate::model::Machine;
use crate::remote::{Script, script};
use base64::prelude::*;
use serde_json::Value;
use similar::TextDiff;

pub struct Gap {
    pub summary: String,
    pub diff: Option<String>,
    pub script: Script,
    pub name: &'static str,
    pub disturbs: Disturbs,
    formats: Vec<String>,
}

impl Gap {
    pub fn step(self, machine: &Machine) -> Step {
        let consent = |device| Consent::new("format", format!("{device} on {}", machine.host.host), "");
        Step::script(machine.index, self.name, self.summary, self.script)
            .showing(self.diff)
            .disturbing(self.disturbs)
            .asking(self.formats.iter().map(consent))
    }
}

fn has_content(file: &File, host: &HostFacts) -> bool {
    !file.template && host.files.get(&file.path).is_some_and(|found| found.sha256 == file.sha256)
}

fn differs(file: &File, host: &HostFacts) -> bool {
    !has_content(file, host) || host.files.get(&file.path).is_some_and(|found| found.mode != file.mode)
}

fn leaving<'a>(part: &'a Part, host: &'a HostFacts) -> impl Iterator<Item = &'a str> {
    let stays = |path: &str| {
        part.files.iter().any(|file| file.path == path) || part.keeps.is_some_and(|folder| path.starts_with(folder))
    };
    host.record.files(part.name).filter(move |path| !stays(path))
}

/// The paths whose content closing the gap would write or remove.
pub fn rewritten<'a>(part: &'a Part, host: &'a HostFacts) -> impl Iterator<Item = &'a str> {
    let writing = part.files.iter().filter(|file| !has_content(file, host));
    writing.map(|file| file.path.as_str()).chain(leaving(part, host))
}

/// The step that brings a member to `part`, where it differs.
pub fn converge(part: impl Into<Option<Part>>, machine: &Machine) -> Option<Step> {
    Some(gap(part.into()?, machine.facts, true)?.step(machine))
}

pub fn gap(part: Part, host: &HostFacts, running: bool) -> Option<Gap> {
    gap_among(part, host, running, |_| true)
}

/// Leaves the files that `chosen` passes over to another step.
pub fn gap_among(part: Part, host: &HostFacts, running: bool, chosen: impl Fn(&str) -> bool) -> Option<Gap> {
    let writing: Vec<&File> = part.files.iter().filter(|file| chosen(&file.path) && differs(file, host)).collect();
    let removing: Vec<String> = leaving(&part, host).filter(|path| chosen(path)).map(Into::into).collect();
    let pending = host.record.is_pending(part.name);
    let changed = pending || !writing.is_empty() || !removing.is_empty();
    if !changed && part.fault.is_none() {
        return None;
    }

    let restart = part.restarts.filter(|_| running && (changed || part.restarts_for_fault));
    let mut actions = Vec::new();
    actions.extend(listing("write", writing.iter().map(|file| file.path.as_str())));
    actions.extend(listing("remove", removing.iter().map(String::as_str)));
    actions.extend(part.fault.filter(|_| restart.is_none() || !changed));
    actions.extend(restart.map(|service| format!("restart {service}")));
    let diff: String = writing.iter().filter_map(|file| file_diff(file, host)).collect();

    let line = |file: &&File| line(file, has_content(file, host));
    let write = script!("graph/write-files")
        .var("part", part.name)
        .list("files", writing.iter().map(line))
        .list("writing", writing.iter().map(|file| &file.path))
        .list("rewriting", writing.iter().filter(|file| !has_content(file, host)).map(|file| &file.path))
        .list("removing", &removing);
    let scripts = itertools::chain!(part.before, [write], part.activate, [script!("graph/part-done")]);
    Some(Gap {
        summary: if actions.is_empty() { "finish a change that was cut off".into() } else { actions.join("; ") },
        diff: (!diff.is_empty()).then_some(diff),
        script: scripts.reduce(Script::then)?.named(part.name),
        name: part.name,
        disturbs: match restart {
            Some(_) => Disturbs::Service,
            None if removing.is_empty() => Disturbs::Nothing,
            None => Disturbs::Stored,
        },
        formats: part.formats,
    })
}

/// As write-files.sh reads it.
pub fn line(file: &File, mode_only: bool) -> String {
    let kind = match (file.template, mode_only) {
        (true, _) => "template",
        (false, true) => "mode",
        (false, false) => "plain",
    };
    format!("{:o} {kind} {} {}", file.mode, BASE64_STANDARD.encode(&file.content), file.path)
}

/// A gap's script, with the content of a file that it writes and that the plan could not know.
pub fn filled_in(script: &Script, file: &File) -> Script {
    let others =
        script.value("files").unwrap_or("").lines().filter(|old| old.splitn(4, ' ').last() != Some(&file.path));
    script.clone().list("files", others.map(String::from).chain([line(file, false)]))
}

fn listing<'a>(verb: &str, paths: impl Iterator<Item = &'a str>) -> Option<String> {
    match paths.collect::<Vec<_>>().as_slice() {
        [] => None,
        [first, rest @ ..] if rest.len() > 1 => Some(format!("{verb} {first} and {} more files", rest.len())),
        few => Some(format!("{verb} {}", few.join(" and "))),
    }
}

/// What is there now may hold a secret that the new text does not, so it must look as harmless.
fn file_diff(file: &File, host: &HostFacts) -> Option<String> {
    let old = match host.files.get(&file.path) {
        Some(found) if found.mode & 0o004 == 0 => return None,
        Some(found) => found.text.as_deref().filter(|text| !crate::base::secret::may_hold_a_secret(text))?,
        None => "",
    };
    let new = std::str::from_utf8(&file.content).ok().filter(|_| !file.secret)?;
    let told =
        || new.replace("@PAUSE_TAG@", "(the tag that kubeadm names)").replace("@KUBELET@", "(the kubelet's path)");
    Some(text_diff(&file.path, old, &if file.template { told() } else { new.into() }))
}

pub fn text_diff(name: &str, old: &str, new: &str) -> String {
    TextDiff::from_lines(old, new).unified_diff().context_radius(2).header(name, name).to_string()
}

/// A secret's value shows on neither side.
pub fn config_diff(name: &str, old: &Value, new: &Value) -> Option<String> {
    let shown = |config: &Value| if config.is_null() { String::new() } else { yaml(&masked(config)) };
    let text = text_diff(name, &shown(old), &shown(new));
    let hidden = || format!("{name}: a value changes that is not shown, since it may be a secret\n");
    if text.is_empty() { (old != new).then(hidden) } else { Some(text) }
}

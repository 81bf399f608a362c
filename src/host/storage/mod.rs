//! What a node needs for its volumes: clients, mounts and local disks.

pub(crate) mod clients;
pub(crate) mod found;
pub(crate) mod mounts;
mod objects;
pub mod obstacles;
mod seals;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod unit;
pub(crate) mod volumes;

pub use found::Content;
pub use objects::{Owners, objects, volume_name};

use super::{files, os};
use crate::facts::{HostFacts, Questions};
use crate::graph::Part;
use crate::inventory::{LocalVolume, Settings, Storage, StorageClient};
use crate::remote::script;
use found::Found;
use itertools::Itertools;

/// Adds what the probe must look at for `packages`, `files` and `storage`.
pub fn ask(settings: &Settings, questions: &mut Questions) {
    for file in &settings.files {
        let list = if files::is_secret(file) { &mut questions.hashed } else { &mut questions.shown };
        list.push(file.path.clone());
    }

    let storage = &settings.storage;
    let tools = clients::tools(storage);
    let commands: Vec<_> = tools.iter().map(|tool| tool.command).collect();
    questions.commands.extend(commands.iter().copied().map(Into::into));
    questions.packages.extend(settings.packages.iter().cloned());
    let packages = os::FAMILIES.iter().flat_map(|family| tools.iter().map(|tool| family.package(tool.package)));
    questions.packages.extend(packages.map(Into::into));

    let needed = clients::needed(storage);
    let iscsi = needed.contains(&StorageClient::Iscsi);
    if !needed.is_empty() {
        questions.shown.push(clients::MODULES_FILE.into());
    }
    if iscsi {
        questions.shown.push(clients::INITIATOR_FILE.into());
        questions.units.push(clients::ISCSID.into());
    }

    let mount_points = mount_points(storage);
    questions.shown.extend((!mount_points.is_empty()).then(|| seals::DROP_IN.into()));
    questions.units.extend(mount_points.iter().map(|path| unit::name(path)));
    questions.shown.extend(mount_points.iter().map(|path| unit::file(path)));

    if needed.is_empty() && storage.mounts.is_empty() && storage.local.is_empty() {
        return;
    }
    let device = |volume: &LocalVolume| Some(format!("{} {}", volumes::label(volume), volume.device.as_ref()?));
    let bound = storage.local.iter().filter_map(|volume| volumes::bound_from(volume, &storage.mounts));
    let probe = script!("host/storage/probe-storage")
        .list("storage_helpers", commands)
        .list("storage_modules", needed.into_iter().map(clients::module))
        .flag("storage_iscsi", iscsi)
        .list("storage_mounts", mount_points)
        .list("storage_folders", storage.local.iter().map(|volume| volume.path.clone()).chain(bound))
        .list("storage_devices", storage.local.iter().filter_map(device));
    questions.extra.push(script!("host/storage/storage-lib").then(probe));
}

fn mount_points(storage: &Storage) -> Vec<&str> {
    let on_devices = storage.local.iter().filter(|volume| volume.device.is_some()).map(|volume| &*volume.path);
    storage.mounts.iter().map(|mount| &*mount.path).chain(on_devices).collect()
}

/// The mount points that have nothing mounted yet. What is written there must wait.
pub fn unmounted<'s>(settings: &'s Settings, host: &HostFacts) -> Vec<&'s str> {
    let found = Found::on(host);
    mount_points(&settings.storage).into_iter().filter(|path| found.mounted(path).is_none()).collect()
}

/// What a pod would find in a local volume.
pub fn content(volume: &LocalVolume, settings: &Settings, host: &HostFacts) -> Content {
    volumes::content(volume, &settings.storage.mounts, &Found::on(host))
}

/// What to install before the parts run. A helper that is there needs no package, however it came.
pub fn missing_packages(settings: &Settings, host: &HostFacts) -> Vec<String> {
    let found = Found::on(host);
    let tools = clients::tools(&settings.storage);
    let implied = tools.iter().filter(|tool| tool.lacking(&found).is_some()).filter_map(|tool| tool.package(host));
    let wanted = settings.packages.iter().map(String::as_str).chain(implied).unique();
    wanted.filter(|package| !host.packages.contains(*package)).map(Into::into).collect()
}

/// In the order to apply them, before the kubelet first starts.
pub fn parts(settings: &Settings, host: &HostFacts) -> Vec<Part> {
    let found = Found::on(host);
    let storage = &settings.storage;
    // One that has left the inventory still has its files to remove.
    let is_due =
        |name, is_wanted| is_wanted || host.record.files(name).next().is_some() || host.record.is_pending(name);
    let parts = [
        is_due(clients::PART, !clients::needed(storage).is_empty()).then(|| clients::part(settings, &found)),
        is_due(seals::PART, !mount_points(storage).is_empty()).then(|| seals::part(mount_points(storage))),
        is_due(mounts::PART, !storage.mounts.is_empty()).then(|| mounts::part(&storage.mounts, &found)),
        is_due(volumes::PART, !storage.local.is_empty()).then(|| volumes::part(&storage.local, &found)),
    ];
    parts.into_iter().flatten().collect()
}

/// Hosts and clusters keep what is derived from this, so it must never change.
fn digest(words: &[&str]) -> String {
    crate::base::sha256(words.join("\n"))
}

/// Differs between hosts, since two with one machine id are refused.
fn identity(host: &HostFacts) -> &str {
    if host.machine_id.is_empty() { &host.hostname } else { &host.machine_id }
}

fn joined(faults: impl Iterator<Item = String>) -> Option<String> {
    faults.reduce(|all, next| format!("{all}, {next}"))
}

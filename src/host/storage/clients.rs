//! The packages, modules and services behind `storage.clients`.

use super::found::Found;
use super::{digest, identity, joined, mounts};
use crate::facts::{HostFacts, Key};
use crate::graph::{File, Part};
use crate::host::os;
use crate::inventory::StorageClient::{Cephfs, Cifs, Ext4, Gluster, Iscsi, Nfs, Rbd, Xfs};
use crate::inventory::{Settings, Storage, StorageClient};
use crate::remote::script;
use std::collections::BTreeSet;

pub const PART: &str = "storage-clients";
pub const MODULES_FILE: &str = "/etc/modules-load.d/kbs-storage.conf";
pub const INITIATOR_FILE: &str = "/etc/iscsi/initiatorname.iscsi";
pub const ISCSID: &str = "iscsid.service";

pub struct Tool {
    pub command: &'static str,
    pub package: &'static str,
}

impl Tool {
    pub fn package(&self, host: &HostFacts) -> Option<&'static str> {
        Some(os::family(host)).filter(|family| family.manager.is_some()).map(|family| family.package(self.package))
    }

    pub fn lacking(&self, found: &Found) -> Option<&'static str> {
        Some(self.command).filter(|command| !found.has_helper(command))
    }
}

const MODPROBE: Tool = Tool { command: "modprobe", package: "kmod" };
const UDEVADM: Tool = Tool { command: "udevadm", package: "udev" };

/// The command that shows that a client is there, its package, and its kernel module.
fn needs(client: StorageClient) -> (&'static str, &'static str, &'static str) {
    match client {
        Nfs => ("mount.nfs", "nfs-common", "nfs"),
        Iscsi => ("iscsiadm", "open-iscsi", "iscsi_tcp"),
        Rbd => ("rbd", "ceph-common", "rbd"),
        Cephfs => ("mount.ceph", "ceph-common", "ceph"),
        Cifs => ("mount.cifs", "cifs-utils", "cifs"),
        Gluster => ("mount.glusterfs", "glusterfs-client", "fuse"),
        Xfs => ("mkfs.xfs", "xfsprogs", "xfs"),
        Ext4 => ("mkfs.ext4", "e2fsprogs", "ext4"),
    }
}

pub fn module(client: StorageClient) -> &'static str {
    let (.., module) = needs(client);
    module
}

fn client_of(filesystem: &str) -> Option<StorageClient> {
    match filesystem {
        "nfs" | "nfs4" => Some(Nfs),
        "ceph" => Some(Cephfs),
        "cifs" | "smb3" => Some(Cifs),
        "glusterfs" => Some(Gluster),
        "xfs" => Some(Xfs),
        "ext4" => Some(Ext4),
        _ => None,
    }
}

/// The listed clients, and those that mounts and devices imply.
pub fn needed(storage: &Storage) -> BTreeSet<StorageClient> {
    let on_devices = storage.local.iter().filter(|volume| volume.device.is_some()).map(|volume| &*volume.filesystem);
    let implied = storage.mounts.iter().filter_map(mounts::filesystem).chain(on_devices).filter_map(client_of);
    let mut clients: BTreeSet<_> = storage.clients.iter().copied().chain(implied).collect();
    // The kubelet formats a block volume as ext4 unless told otherwise.
    if clients.contains(&Iscsi) || clients.contains(&Rbd) {
        clients.insert(Ext4);
    }
    clients
}

pub fn tools(storage: &Storage) -> Vec<Tool> {
    let tools = needed(storage).into_iter().map(needs).map(|(command, package, _)| Tool { command, package });
    let mut tools: Vec<_> = tools.collect();
    if !tools.is_empty() {
        tools.extend([MODPROBE, UDEVADM]);
    }
    tools
}

/// Targets admit an initiator by its name, so one that is already in use stays.
pub fn keeps_used_initiator(found: &Found) -> bool {
    found.uses_iscsi() && found.host.files.contains_key(INITIATOR_FILE) && !found.host.record.owns(PART, INITIATOR_FILE)
}

pub fn names_own_initiator(settings: &Settings) -> bool {
    settings.files.iter().any(|file| file.path == INITIATOR_FILE)
}

/// Whether the last attempt to start iscsid failed, and it is still down.
pub fn iscsid_is_unstartable(host: &HostFacts) -> bool {
    host.record.has(Key::Unstartable, ISCSID) && host.unit_fault(ISCSID).is_some()
}

pub fn part(settings: &Settings, found: &Found) -> Part {
    let host = found.host;
    let clients = needed(&settings.storage);
    let modules: Vec<_> = clients.iter().copied().map(module).collect();
    let iscsi = clients.contains(&Iscsi);

    let mut files = Vec::new();
    if !modules.is_empty() {
        files.push(File::new(MODULES_FILE, format!("# Written by kbs.\n{}\n", modules.join("\n"))));
    }
    if iscsi && !names_own_initiator(settings) && !keeps_used_initiator(found) {
        let unique = &digest(&["initiator", identity(host)])[..16];
        files.push(File::new(INITIATOR_FILE, format!("InitiatorName=iqn.2016-04.com.open-iscsi:{unique}\n")));
    }

    let tools = tools(&settings.storage);
    let lacking = tools.iter().filter_map(|tool| tool.lacking(found)).map(|command| format!("check {command}"));
    let can_start = iscsi && !found.lacks_module(module(Iscsi)) && !iscsid_is_unstartable(host);
    let activate = script!("host/storage/storage-lib")
        .then(script!("host/storage/storage-clients"))
        .list("helpers", tools.iter().map(|tool| tool.command))
        .list("modules", modules)
        .flag("iscsi", iscsi);
    let hand_over = script!("host/storage/storage-hand-over").var("storage_part", PART).var("handed", INITIATOR_FILE);
    Part {
        name: PART,
        files,
        before: names_own_initiator(settings).then_some(hand_over),
        activate: Some(activate),
        fault: joined(lacking.chain(host.unit_fault(ISCSID).filter(|_| can_start))),
        ..Part::default()
    }
}

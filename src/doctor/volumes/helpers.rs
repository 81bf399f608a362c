//! Whether nodes have the programs and kernel modules that the volumes in use need.

use super::matching::allows;
use super::{Objects, Place, Source, full_name, text};
use crate::base::one_line;
use crate::doctor::machine::section;
use crate::model::{Finding, some_of};
use std::collections::{BTreeMap, BTreeSet};

struct Kind {
    /// As `storage.clients` spells it.
    client: &'static str,
    /// The key in a volume's spec.
    key: &'static str,
    commands: &'static [&'static str],
    module: &'static str,
    /// The minor release whose kubelet no longer mounts it, and what does.
    removed: Option<(u32, &'static str)>,
}

const fn kind(client: &'static str, key: &'static str, commands: &'static [&str], module: &'static str) -> Kind {
    Kind { client, key, commands, module, removed: None }
}

const KINDS: [Kind; 6] = [
    kind("nfs", "nfs", &["mount.nfs"], "nfs"),
    kind("iscsi", "iscsi", &["iscsiadm"], "iscsi_tcp"),
    kind("cifs", "azureFile", &[], "cifs"),
    Kind { removed: Some((31, "rbd.csi.ceph.com")), ..kind("rbd", "rbd", &["rbd", "modprobe", "udevadm"], "rbd") },
    Kind { removed: Some((31, "cephfs.csi.ceph.com")), ..kind("cephfs", "cephfs", &["mount.ceph"], "ceph") },
    Kind { removed: Some((26, "Kadalu")), ..kind("gluster", "glusterfs", &["mount.glusterfs"], "fuse") },
];
/// The ends of CSI drivers' names. They bring their own programs, except for iSCSI, and use the host's kernel.
const DRIVERS: [(&str, &str); 6] = [
    ("nfs.csi.k8s.io", "nfs"),
    ("smb.csi.k8s.io", "cifs"),
    ("rbd.csi.ceph.com", "rbd"),
    ("cephfs.csi.ceph.com", "cephfs"),
    ("iscsi.csi.k8s.io", "iscsi"),
    ("driver.longhorn.io", "iscsi"),
];
const FORMATTERS: [(&str, &str); 2] = [("ext4", "mkfs.ext4"), ("xfs", "mkfs.xfs")];

pub fn commands() -> impl Iterator<Item = &'static str> {
    KINDS.iter().flat_map(|kind| kind.commands).copied().chain(FORMATTERS.map(|(_, command)| command))
}

pub fn modules() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.module)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Command(&'static str),
    Module(&'static str),
}

impl Need {
    fn is_met(self, place: &Place) -> bool {
        match self {
            Self::Command(command) => place.facts.has(command),
            Self::Module(module) => section(place.facts, "doctor-modules").lines().any(|line| line == module),
        }
    }
}

fn built_in(source: &Source) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| source.spec[kind.key].is_object())
}

/// Each with the client that brings it.
fn needs(source: &Source) -> Vec<(&'static str, Need)> {
    let driver = text(&source.spec["csi"]["driver"]);
    let served = DRIVERS.iter().find(|(ending, _)| driver.ends_with(ending)).map(|(_, client)| *client);
    let Some(kind) = built_in(source).or_else(|| KINDS.iter().find(|kind| Some(kind.client) == served)) else {
        return Vec::new();
    };
    let mut needs = vec![(kind.client, Need::Module(kind.module))];
    if served.is_none_or(|client| client == "iscsi") {
        needs.extend(kind.commands.iter().map(|command| (kind.client, Need::Command(command))));
    }
    if served.is_none() && matches!(kind.key, "iscsi" | "rbd") && source.spec["volumeMode"] != "Block" {
        let filesystem = source.spec[kind.key]["fsType"].as_str().unwrap_or("ext4");
        let formatter = FORMATTERS.iter().find(|(known, _)| *known == filesystem);
        needs.extend(formatter.map(|(client, command)| (*client, Need::Command(command))));
    }
    needs
}

/// A missing program is an error where a pod needs it now, or where no node has it.
pub fn findings(objects: &Objects, places: &[Place]) -> Vec<Finding> {
    let sources = objects.sources();
    let mut found = Vec::new();
    let mut gaps: BTreeMap<(usize, &str, Need), (bool, BTreeSet<&str>)> = BTreeMap::new();
    for source in &sources {
        let gone = built_in(source).and_then(|kind| Some((kind.key, kind.removed?)));
        if let Some((key, (since, driver))) = gone.filter(|(_, (since, _))| objects.version.minor >= *since) {
            let message = format!("{} has the type {key}, which Kubernetes removed in 1.{since}", source.label);
            let fix = format!("install the CSI driver {driver}, and describe the volume with `csi`");
            found.push(Finding::error("VolumeType", message, fix));
            continue;
        }
        let is_used_on = |place: &Place| source.nodes.contains(&place.node.name.as_str());
        let may_move_to = |place: &Place| {
            (!source.inline || source.nodes.is_empty())
                && place.node.taints.iter().all(|taint| taint.effect == "PreferNoSchedule")
                && allows(source.spec, place.node)
        };
        for (client, need) in needs(source) {
            let candidates = places.iter().enumerate().filter(|(_, place)| is_used_on(place) || may_move_to(place));
            let (able, lacking): (Vec<_>, Vec<_>) = candidates.partition(|(_, place)| need.is_met(place));
            for (at, place) in lacking {
                let (grave, users) = gaps.entry((at, client, need)).or_default();
                *grave |= is_used_on(place) || (able.is_empty() && source.nodes.is_empty());
                users.insert(&source.label);
            }
        }
    }
    for ((at, client, need), (grave, users)) in gaps {
        let (node, users) = (&places[at].node.name, some_of(users));
        let finding = match need {
            Need::Command(command) => Finding::error_if(
                grave,
                "VolumeHelper",
                format!("node {node} lacks {command}, which {users} needs"),
                format!("add {client} to `storage.clients`, and run `kbs up`"),
            ),
            Need::Module(module) => Finding::warning(
                "VolumeModule",
                format!("the kernel of node {node} lacks the module {module}, which {users} needs"),
                "install the kernel's extra modules, or boot a kernel that has it",
            ),
        };
        found.push(finding.on(places[at].host));
    }
    found.extend(failed_mounts(objects, places));
    found
}

/// The kubelet's own words, for causes that no other check knows.
fn failed_mounts(objects: &Objects, places: &[Place]) -> Vec<Finding> {
    let stuck = objects.pods.iter().filter(|pod| pod["status"]["phase"] == "Pending").filter_map(|pod| {
        let said = objects.warning(pod, &["FailedMount", "FailedAttachVolume", "FailedMapVolume"])?;
        let message = format!("pod {} cannot mount a volume: {}", full_name(pod), one_line(said));
        let place = places.iter().find(|place| pod["spec"]["nodeName"] == place.node.name);
        let finding = Finding::warning("VolumeMount", message, "fix what the kubelet names; it tries again by itself");
        Some(Finding { host: place.map(|place| place.host.into()), ..finding })
    });
    stuck.collect()
}

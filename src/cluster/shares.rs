//! The mounts that a host may share with others.

use crate::host::storage::mounts;
use crate::model::Machine;
use crate::remote::{Script, script};
use std::path::Path;

/// As `storage.mounts` and the kernel call them.
const NETWORK_FILESYSTEMS: [&str; 9] =
    ["nfs", "nfs4", "cifs", "smb3", "ceph", "fuse.ceph-fuse", "glusterfs", "fuse.glusterfs", "fuse.sshfs"];

/// What the probe must add for [`network_mount`].
pub fn probe() -> Script {
    script!("cluster/remains/probe-mounts").var("network_filesystems", NETWORK_FILESYSTEMS.join(","))
}

/// The one that holds `path`. A host that has its root on the network shares that with no other.
pub fn network_mount<'m>(machine: &'m Machine, path: &str) -> Option<&'m str> {
    let declared = (machine.settings.storage.mounts.iter())
        .filter(|mount| mounts::filesystem(mount).is_some_and(|kind| NETWORK_FILESYSTEMS.contains(&kind)));
    let probed = machine.facts.extra.get("remains").into_iter().flat_map(|text| text.lines());
    let mounted = probed.filter_map(|line| line.strip_prefix("shared "));
    mounted
        .chain(declared.map(|mount| mount.path.as_str()))
        .find(|mount| *mount != "/" && Path::new(path).starts_with(mount))
}

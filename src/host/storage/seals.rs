//! Keeps pods from writing to the bare folder of a mount that is missing.
//!
//! A seal is an empty, read-only tmpfs. Unlike a mode it holds for root, and unlike `chattr +i` on any filesystem.

use super::{digest, unit};
use crate::base::HEADER;
use crate::graph::{File, Part};
use crate::remote::Script;

pub const PART: &str = "mount-seals";
/// How a seal's source begins, which is what `findmnt` and `df` show.
pub const PREFIX: &str = "kbs-not-mounted-";
pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-kbs-mounts.conf";
const SCRIPT: &str = "/etc/kbs/seal-mounts.sh";
const LIST: &str = "/etc/kbs/mount-points";

pub fn part(mut mount_points: Vec<&str>) -> Part {
    // An outer one first, since its seal covers those within it.
    mount_points.sort_unstable();
    let line = |path: &&str| format!("{PREFIX}{} {} {path}\n", &digest(&[path])[..8], unit::name(path));
    let files = [
        File::new(SCRIPT, include_str!("../../../install-scripts/host/storage/seal-mounts.sh")),
        File::new(LIST, mount_points.iter().map(line).collect::<String>()),
        File::new(DROP_IN, format!("{HEADER}[Service]\nExecStartPre=/bin/sh {SCRIPT}\n")),
    ];
    Part {
        name: PART,
        files: if mount_points.is_empty() { Vec::new() } else { files.into() },
        activate: Some(Script::new("reload", "systemctl daemon-reload\n")),
        ..Part::default()
    }
}

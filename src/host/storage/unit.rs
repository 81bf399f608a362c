//! systemd mount units, and the scripts that start and stop them.

use super::found::Found;
use crate::graph::File;
use crate::remote::{Script, script};
use itertools::Itertools;

const TIMEOUT_SECONDS: u32 = 30;
/// A file's name holds 255 bytes, and it is first written under one that is five longer.
pub const LONGEST_NAME: usize = 250;

pub struct MountUnit<'a> {
    pub source: String,
    pub path: &'a str,
    pub filesystem: Option<&'a str>,
    pub options: Vec<String>,
    /// Whether the folder's own files would be out of reach.
    pub hides: bool,
    /// What to do when it does not mount.
    pub advice: &'static str,
}

/// As `systemd-escape --path --suffix=mount` gives it.
pub fn name(path: &str) -> String {
    let escape = |(at, byte): (usize, u8)| match byte {
        b'/' => "-".into(),
        b'.' if at > 0 => ".".into(),
        b':' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    path.trim_matches('/').bytes().enumerate().map(escape).chain([".mount".into()]).collect()
}

pub fn file(path: &str) -> String {
    format!("/etc/systemd/system/{}", name(path))
}

/// In these settings only `%` has a meaning. The inventory admits no line break and no backslash.
fn text(value: &str) -> String {
    value.replace('%', "%%")
}

impl MountUnit<'_> {
    /// `nofail` keeps logins and the rest of the boot from waiting for it; only the kubelet does.
    pub fn file(&self) -> File {
        let (source, path) = (text(&self.source), text(self.path));
        let filesystem = self.filesystem.map(|name| format!("Type={}\n", text(name))).unwrap_or_default();
        let others = self.options.iter().map(String::as_str).filter(|option| *option != "nofail");
        let options = text(&others.chain(["nofail"]).join(","));
        let unit = format!(
            "# Written by kbs.\n[Unit]\nBefore=kubelet.service\n\n\
             [Mount]\nWhat={source}\nWhere={path}\n{filesystem}Options={options}\nTimeoutSec={TIMEOUT_SECONDS}\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        File::new(file(self.path), unit)
    }

    /// systemd takes a seal for the mount itself.
    pub fn fault(&self, found: &Found) -> Option<String> {
        let is_missing = found.is_sealed(self.path) || found.host.unit_fault(&name(self.path)).is_some();
        is_missing.then(|| format!("mount {}", self.path))
    }
}

/// Comes first in a part's step, and so also defines what [`mount`] calls.
pub fn unmount(part: &'static str) -> Script {
    script!("host/storage/storage-lib").then(script!("host/storage/storage-unmount")).var("storage_part", part)
}

pub fn mount(units: &[MountUnit], folders: &[&str]) -> Script {
    let line = |MountUnit { source, path, hides, advice, .. }: &MountUnit| {
        format!("{}\t{path}\t{source}\t{}\t{advice}", name(path), if *hides { "yes" } else { "no" })
    };
    script!("host/storage/release-pods")
        .then(script!("host/storage/storage-mount"))
        .list("mounting", units.iter().map(line))
        .var("mount_seconds", TIMEOUT_SECONDS)
        .list("folders", folders)
}

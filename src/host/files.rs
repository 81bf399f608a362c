//! The user's own `files`.

use crate::base::secret::may_hold_a_secret;
use crate::facts::HostFacts;
use crate::graph::{File, Part};
use crate::inventory::{HostFile, Settings, security};
use crate::remote::{Script, script};
use base64::prelude::*;
use std::collections::BTreeSet;
use std::path::Path;

/// Where the host learns how to reach and to trust a package source.
const SOURCES: [&str; 19] = [
    "/etc/NetworkManager",
    "/etc/apt",
    "/etc/ca-certificates",
    "/etc/dnf",
    "/etc/environment",
    "/etc/hosts",
    "/etc/netplan",
    "/etc/network/",
    "/etc/pki",
    "/etc/resolv",
    "/etc/ssl/certs",
    "/etc/sysconfig/proxy",
    "/etc/systemd/network",
    "/etc/systemd/resolved",
    "/etc/yum",
    "/etc/zypp",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/share/keyrings",
];

/// The files that a host cannot take at its first step.
pub struct Late<'a> {
    /// They lie where something has yet to be mounted.
    pub after_mounts: BTreeSet<&'a str>,
    /// They are written at first too, but their commands may need a package that has yet to be installed.
    pub after_packages: BTreeSet<&'a str>,
}

impl<'a> Late<'a> {
    pub fn new(settings: &'a Settings, unmounted: &[&str], lacks_packages: bool) -> Self {
        let paths = |holds: &dyn Fn(&HostFile) -> bool| {
            settings.files.iter().filter(|file| holds(file)).map(|file| file.path.as_str()).collect()
        };
        let is_source = |path: &str| SOURCES.iter().any(|start| path.starts_with(start));
        Self {
            after_mounts: paths(&|file| unmounted.iter().any(|folder| Path::new(&file.path).starts_with(folder))),
            after_packages: paths(&|file| lacks_packages && !file.on_change.is_empty() && !is_source(&file.path)),
        }
    }

    pub fn contains(&self, path: &str) -> bool {
        self.after_mounts.contains(path) || self.after_packages.contains(path)
    }
}

/// `run_yours` defines how the inventory's own commands run.
pub fn files(settings: &Settings, host: &HostFacts, run_yours: Script) -> Part {
    running_only(settings, host, run_yours, &|_| true)
}

/// The commands of a file that `runs` passes over stay owed.
pub fn running_only(settings: &Settings, host: &HostFacts, run_yours: Script, runs: &dyn Fn(&str) -> bool) -> Part {
    let file = |file: &HostFile| File {
        mode: file.mode,
        secret: is_secret(file),
        ..File::of_bytes(&file.path, file.content.clone())
    };
    let following = || settings.files.iter().filter(|file| !file.on_change.is_empty());
    let running = || following().filter(|file| runs(&file.path));
    let commands = running().flat_map(|file| {
        file.on_change.iter().map(|command| format!("{} {}", BASE64_STANDARD.encode(command), file.path))
    });
    let owed = running().find(|file| host.record.is_pending(&format!("on_change {}", file.path)));
    let any = following().next().is_some();
    Part {
        name: "files",
        files: settings.files.iter().map(file).collect(),
        keeps: Some(security::FOLDER),
        before: any.then(|| script!("host/on-change-owed").list("followed", following().map(|file| &file.path))),
        activate: any.then(|| run_yours.then(script!("host/on-change").list("on_change", commands))),
        fault: owed.map(|file| format!("run the on_change commands of {}", file.path)),
        ..Part::default()
    }
}

pub fn is_secret(file: &HostFile) -> bool {
    file.mode & 0o004 == 0 || str::from_utf8(&file.content).map_or(true, may_hold_a_secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(content: &[u8], mode: u32) -> File {
        let file = HostFile { path: "/etc/a".into(), content: content.into(), mode, on_change: Vec::new() };
        files(&Settings { files: vec![file], ..Settings::default() }, &HostFacts::default(), script!("host/run-yours"))
            .files
            .remove(0)
    }

    #[test]
    fn hides_what_may_be_secret_and_keeps_its_mode() {
        let contents: [&[u8]; 7] = [
            b"Password=hunter2",
            b"[client.admin]\n\tkey = AQD==\n",
            b"DB_PASS: x",
            b"-----BEGIN EC PRIVATE KEY-----",
            b"url http://me:pw@example.com/",
            b"\xff\xfe",
            b"a\0b",
        ];
        for content in contents {
            let file = rendered(content, 0o644);
            assert_eq!((file.secret, file.mode), (true, 0o644), "{content:?}");
        }
        let file = rendered(b"plain", 0o640);
        assert_eq!((file.secret, file.mode), (true, 0o640));
    }

    #[test]
    fn shows_plain_text_as_written() {
        let file = rendered(b"motd = @KUBELET@\r\n", 0o755);
        assert!(!file.secret && !file.template);
        assert_eq!(&*file.content, b"motd = @KUBELET@\r\n");
    }
}

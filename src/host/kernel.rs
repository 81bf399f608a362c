//! Kernel modules, sysctls and swap, set so that they survive a reboot.

use super::os;
use crate::base::HEADER;
use crate::facts::HostFacts;
use crate::graph::{File, Part};
use crate::inventory::Settings;
use crate::remote::script;
use itertools::Itertools;
use std::collections::BTreeMap;

const MODULES_FILE: &str = "/etc/modules-load.d/kbs.conf";
const SYSCTLS_FILE: &str = "/etc/sysctl.d/99-zz-kbs.conf";
const SWAP_FILE: &str = "/etc/systemd/system/kubelet.service.d/20-kbs-swap.conf";
pub const FILES: [&str; 3] = [MODULES_FILE, SYSCTLS_FILE, SWAP_FILE];
pub const BASE_MODULES: [&str; 2] = ["overlay", "br_netfilter"];

/// Raspberry Pi OS and others turn swap on from a service, which neither fstab nor swap.target knows.
const SWAP_OFF: &str = "[Unit]\nAfter=dphys-swapfile.service zramswap.service zram-config.service armbian-zram-config.service\n\n\
    [Service]\nExecStartPre=-/bin/sh -c 'swapoff -a'\n";

#[derive(Clone, Copy)]
pub struct Needs {
    /// What Kubernetes itself needs, which an adopted host already has in its own way.
    pub base: bool,
    pub ipv6: bool,
    pub swap_off: bool,
}

/// By path under `/proc/sys`.
pub fn sysctls(settings: &Settings, needs: Needs) -> BTreeMap<String, String> {
    let v4 = ["net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"];
    let base = v4.into_iter().chain(needs.ipv6.then_some("net.ipv6.conf.all.forwarding")).filter(|_| needs.base);
    let wanted =
        base.map(|key| (key, "1")).chain(settings.sysctls.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    wanted.map(|(key, value)| (path_of(key), value.split_whitespace().join(" "))).collect()
}

/// As in sysctl.d: where the first separator is a dot, dots and slashes swap.
fn path_of(key: &str) -> String {
    if key.chars().find(|c| matches!(c, '.' | '/')) == Some('/') {
        return key.into();
    }
    let swap = |c| match c {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    key.chars().map(swap).collect()
}

/// The assignments that come after kbs's own at boot, and differ from it: the file, the key and the value.
pub fn overridden_at_boot<'a>(
    wanted: &BTreeMap<String, String>,
    host: &'a HostFacts,
) -> Vec<(&'a str, &'a str, &'a str)> {
    fn file_name(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    // The kernel has two names for IPv4 forwarding.
    let canonical = |key: &str| path_of(key).replace("net/ipv4/conf/all/forwarding", "net/ipv4/ip_forward");
    // Files are read in the order of their names, and one in /etc hides those of its name elsewhere.
    let in_etc = || host.boot_sysctls.iter().map(|(path, ..)| path).filter(|path| path.starts_with("/etc/"));
    let is_read = |path: &str| path.starts_with("/etc/") || in_etc().all(|other| file_name(other) != file_name(path));
    let later =
        host.boot_sysctls.iter().filter(|(path, ..)| file_name(path) > file_name(SYSCTLS_FILE) && is_read(path));
    let later = later.sorted_by_key(|(path, ..)| file_name(path));
    let last: BTreeMap<_, _> = later.map(|assignment| (canonical(&assignment.1), assignment)).collect();
    let differing = last.into_iter().filter(|(key, (_, _, value))| {
        wanted.get(key).is_some_and(|ours| !value.split_whitespace().eq(ours.split(' ')))
    });
    differing.map(|(_, (file, key, value))| (file.as_str(), key.as_str(), value.as_str())).collect()
}

pub fn modules(settings: &Settings, with_base: bool) -> impl Iterator<Item = &str> {
    BASE_MODULES.into_iter().filter(move |_| with_base).chain(settings.modules.iter().map(String::as_str))
}

/// The package that may bring the modules which the running kernel lacks.
pub fn missing_package(settings: &Settings, host: &HostFacts, with_base: bool) -> Option<String> {
    let lacks = modules(settings, with_base).any(|module| host.missing_modules.contains(module));
    let wanted = lacks && os::takes_packages(host) && !settings.ignores("Modules");
    os::family(host).extra_modules.filter(|_| wanted).map(|package| package(&host.kernel))
}

pub fn part(settings: &Settings, host: &HostFacts, needs: Needs) -> Part {
    let modules: Vec<&str> = modules(settings, needs.base).collect();
    let sysctls = sysctls(settings, needs);
    let assignments: Vec<_> = sysctls.iter().map(|(key, value)| format!("{key}={value}")).collect();

    let mut files = Vec::new();
    if !modules.is_empty() {
        files.push(File::new(MODULES_FILE, format!("{HEADER}{}\n", modules.join("\n"))));
    }
    if !sysctls.is_empty() {
        files.push(File::new(SYSCTLS_FILE, format!("{HEADER}{}\n", assignments.join("\n"))));
    }
    let differs = |(key, value): &(&String, &String)| {
        host.sysctls.get(*key).is_some_and(|now| !now.split_whitespace().eq(value.split(' ')))
    };
    let drifted = sysctls.iter().find(differs).map(|(key, _)| format!("set {}", key.replace('/', ".")));
    let swap_off = needs.swap_off && host.swap;
    if swap_off || needs.swap_off && host.files.contains_key(SWAP_FILE) {
        files.push(File::new(SWAP_FILE, format!("{HEADER}{SWAP_OFF}")));
    }
    let required = !settings.ignores("Modules");
    let is_out =
        |module: &str| host.unloaded_modules.contains(module) || required && host.missing_modules.contains(module);
    let unloaded = modules.iter().find(|module| is_out(module)).map(|module| format!("load {module}"));
    let script = script!("host/kernel").list("modules", modules).flag("required", required);
    Part {
        name: "kernel",
        files,
        activate: Some(script.list("sysctls", assignments).flag("swap_off", swap_off)),
        fault: swap_off.then(|| "turn swap off".into()).or(unloaded).or(drifted),
        ..Part::default()
    }
}

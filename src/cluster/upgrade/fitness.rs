//! Whether hosts and callers are fit for the versions ahead. A node that is not would otherwise show only at its turn.

use crate::base::Version;
use crate::cluster::timers::backups;
use crate::host::{install, preflight};
use crate::model::{Finding, Machine, World};
use crate::remote::{Script, script};
use std::collections::BTreeMap;

const IMAGES: &str = "/var/lib/containerd";
/// kubeadm copies etcd's data here.
const COPIES: &str = "/etc/kubernetes/tmp";
/// Of kubeadm, the kubelet and kubectl.
const PROGRAMS_MIB: u64 = 256;
/// etcd's log, which kubeadm copies with its data.
const LOG_MIB: u64 = 384;

/// What the world's version asks of the host's cgroups and runtime.
pub fn of_host(world: &World, machine: &Machine) -> Vec<Finding> {
    let findings = preflight::version(world, machine, true).into_iter();
    findings.map(|finding| preflight::excused(finding.on(&machine.host.host), machine)).collect()
}

pub fn question() -> Script {
    script!("cluster/upgrade/fitness").list("folders", [install::CACHE, IMAGES, COPIES, backups::FOLDER])
}

fn answers<'t>(answer: &'t str, key: &'t str) -> impl Iterator<Item = &'t str> {
    answer.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
}

/// `answer` is the host's to [`question`]. Folders on one disk share its room.
pub fn of_disks(is_master: bool, hops: u64, answer: &str) -> Vec<Finding> {
    let etcd = answers(answer, "etcd").next().and_then(|bytes| bytes.parse::<u64>().ok()).map(|bytes| bytes >> 20);
    let needed = |folder: &str| match folder {
        // A backup starts as a snapshot there.
        install::CACHE => PROGRAMS_MIB * hops + etcd.unwrap_or(0),
        IMAGES => hops * if is_master { 768 } else { 128 },
        // The last copy goes only once the new one is there.
        COPIES => etcd.map_or(0, |size| (size + LOG_MIB) * hops.min(2)),
        _ => etcd.unwrap_or(0) * hops,
    };
    let mut disks: BTreeMap<&str, (u64, u64, &str)> = BTreeMap::new();
    for line in answers(answer, "room") {
        let [device, blocks, size, folder] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { continue };
        let free = blocks.parse::<u64>().unwrap_or(0).saturating_mul(size.parse().unwrap_or(0)) >> 20;
        disks.entry(device).or_insert((free, 0, folder)).1 += needed(folder);
    }
    let finding = |(free, needed, folder)| {
        let message = format!("the disk of {folder} has {free} MiB free, and the upgrade needs about {needed}");
        Finding::error("Disk", message, "Free some space")
    };
    disks.into_values().filter(|(free, needed, _)| free < needed).map(finding).collect()
}

/// The APIs that this master has served since it started, and that are gone in `target`.
pub fn of_callers(target: Version, answer: &str) -> Vec<Finding> {
    let finding = |labels: &str| {
        let label = |name: &str| labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let label = |name| label(name).map(|value| value.trim_matches('"'));
        let removed = label("removed_release")?;
        removed.strip_prefix("1.")?.parse().ok().filter(|minor: &u32| *minor <= target.minor)?;
        let api = format!("{}/{}", label("group")?, label("version")?);
        let (api, resource) = (api.trim_start_matches('/'), label("resource")?);
        let message = format!("something has called {resource} in {api} here, which Kubernetes {removed} removes");
        let fix = "Move that caller to a newer API. The API server remembers the call until it restarts: wait for that";
        Some(Finding::error("RemovedAPI", message, fix))
    };
    let mut findings: Vec<_> = answers(answer, "api").filter_map(finding).collect();
    findings.dedup();
    findings.extend(answers(answer, "unasked").map(|why| {
        let message = format!("its API server does not say which old APIs are in use: {why}");
        Finding::error("RemovedAPI", message, "Fix that; `kbs status` may say more")
    }));
    findings
}

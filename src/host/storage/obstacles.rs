//! Whether a host can take its `packages` and `storage`.

use super::found::{Content, Device, Found};
use super::volumes::{self, Origin};
use super::{clients, mounts, unit};
use crate::base::{Exit, shell_word};
use crate::facts::HostFacts;
use crate::graph::File;
use crate::host::os;
use crate::inventory::{LocalVolume, Mount, Settings, StorageClient};
use crate::model::Finding;
use std::path::Path;

/// What kubeadm's reset, kbs's or a reboot empties.
const CLEARED: [&str; 15] = [
    "/etc/cni",
    "/etc/kbs",
    "/etc/kubernetes",
    "/opt/cni",
    "/run",
    "/tmp",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/dockershim",
    "/var/lib/etcd",
    "/var/lib/kbs",
    "/var/lib/kubelet",
    "/var/log/containers",
    "/var/log/pods",
    "/var/run",
];

pub fn preflight(settings: &Settings, host: &HostFacts) -> Vec<Finding> {
    let found = Found::on(host);
    let storage = &settings.storage;
    let mut findings = packages(settings, &found);
    findings.extend(kernel(settings, &found));
    let written: Vec<_> = super::parts(settings, host).into_iter().flat_map(|part| part.files).collect();
    let is_rewritten = |file: &&File| host.files.get(&file.path).is_some_and(|old| old.sha256 != file.sha256);
    let hidden_files = |path: &str| {
        let remounts = written.iter().filter(is_rewritten).any(|file| file.path == unit::file(path));
        hidden_files(path, remounts, &found)
    };
    for mount in &storage.mounts {
        findings.extend(declared_mount(mount, &storage.local, &found));
        findings.extend(hidden_files(&mount.path).filter(|_| mounts::hides_its_folder(mount)));
    }
    for volume in &storage.local {
        findings.extend(volume_path(volume, &found));
        findings.extend(device(volume, &found));
        findings.extend(hidden_files(&volume.path).filter(|_| volume.device.is_some()));
    }
    findings
}

/// For `status`: the mounts that kbs has set up, and that are not there.
pub fn missing_mounts(settings: &Settings, host: &HostFacts) -> Vec<Finding> {
    let found = Found::on(host);
    let finding = |path: &str| {
        let outcome =
            if found.is_sealed(path) { "no pod can write there" } else { "pods may write to the bare folder" };
        let fix = "bring its server or device back, and run `kbs up`";
        Finding::error("StorageMount", format!("{path} is not mounted, so {outcome}"), fix)
    };
    let is_set_up = |path: &&str| host.files.contains_key(&unit::file(path));
    super::unmounted(settings, host).into_iter().filter(is_set_up).map(finding).collect()
}

fn hidden_files(path: &str, remounts: bool, found: &Found) -> Option<Finding> {
    let (is_mounted, quoted) = (found.mounted(path).is_some(), shell_word(path));
    let uncover = if is_mounted || found.is_sealed(path) { format!("umount {quoted} && ") } else { String::new() };
    let aside = format!("{}.aside", path.trim_end_matches('/'));
    let fix = format!(
        "Stop what writes there, run `{uncover}mv -T {quoted} {}` on the host, and then `kbs up`",
        shell_word(&aside)
    );
    let refusal = |message: String, fix| Some(Finding::error("StoragePath", message, fix).classed(Exit::Refused));
    match (found.beneath(path), is_mounted && !remounts) {
        (Content::Files, true) => Some(Finding::warning(
            "StoragePath",
            format!("the mount at {path} hides files in the folder under it"),
            fix,
        )),
        (Content::Files, false) => refusal(format!("{path} holds files, which mounting there would hide"), fix),
        (Content::Unread, false) => refusal(
            format!("{path} cannot be read, so a mount there might hide files"),
            "Check the filesystem that it lies on".into(),
        ),
        _ => None,
    }
}

fn packages(settings: &Settings, found: &Found) -> Vec<Finding> {
    let host = found.host;
    let mut findings = Vec::new();
    let missing: Vec<_> = settings.packages.iter().filter(|name| !host.packages.contains(*name)).cloned().collect();
    if !missing.is_empty() && os::family(host).manager.is_none() {
        let message =
            format!("kbs knows no package manager on {}, so it cannot install {}", host.os_name, missing.join(", "));
        findings.push(Finding::error("Packages", message, "Take `packages` out of this host's settings"));
    }
    for tool in clients::tools(&settings.storage).iter().filter(|tool| tool.package(host).is_none()) {
        findings.extend(tool.lacking(found).map(|command| {
            let message =
                format!("{command} is not on the kubelet's PATH, and kbs knows no package for it on {}", host.os_name);
            let fix = "Add it to the host's image, or take what needs it out of `storage`";
            Finding::error("StorageHelper", message, fix)
        }));
    }
    findings
}

fn kernel(settings: &Settings, found: &Found) -> Vec<Finding> {
    let needed = clients::needed(&settings.storage);
    let lacking = needed.iter().copied().map(clients::module).filter(|module| found.lacks_module(module));
    let mut findings: Vec<_> = lacking
        .map(|module| {
            let message = format!("the kernel has no {module} module, so volumes that need it will not mount");
            Finding::warning("StorageModule", message, "Install the kernel's extra modules, or a kernel that has it")
        })
        .collect();
    if !needed.contains(&StorageClient::Iscsi) {
        return findings;
    }
    if clients::iscsid_is_unstartable(found.host) {
        let fix = "See `journalctl -u iscsid` on the host, then run `systemctl enable --now iscsid`";
        findings.push(Finding::warning("Iscsi", "iscsid does not start, so iSCSI volumes will not mount", fix));
    }
    if clients::keeps_used_initiator(found) && !clients::names_own_initiator(settings) {
        let fix = format!("Check that no other host has it, then set {} in `files`", clients::INITIATOR_FILE);
        findings.push(Finding::warning("Iscsi", "the host already uses iSCSI, so its initiator name is kept", fix));
    }
    findings
}

fn is_within(path: &str, folder: &str) -> bool {
    Path::new(path).starts_with(folder)
}

fn volume_path(volume: &LocalVolume, found: &Found) -> Option<Finding> {
    let path = &*volume.path;
    let spellings = [path, found.resolved(path).unwrap_or(path)];
    let overlaps = |place: &&str| spellings.iter().any(|path| is_within(path, place) || is_within(place, path));
    let place = CLEARED.into_iter().find(overlaps)?;
    let message = format!("the local volume {path} overlaps {place}, which a reset or a reboot clears");
    Some(Finding::error("StoragePath", message, "Choose another `path`, such as one under /mnt or /srv"))
}

fn declared_mount(mount: &Mount, local: &[LocalVolume], found: &Found) -> Option<Finding> {
    let path = &*mount.path;
    if let Some(volume) = local.iter().find(|volume| volume.device.is_some() && is_within(path, &volume.path)) {
        let message = format!("the device of the local volume {} would hide the mount at {path}", volume.path);
        return Some(Finding::error("StoragePath", message, "Give one of them another `path`"));
    }
    // The kernel shows a bind mount's source as `DEVICE[FOLDER]`.
    let is_wanted = |source: &str| source == mount.source || (mounts::is_bind(mount) && source.ends_with(']'));
    let cleared = || {
        let place = CLEARED.into_iter().find(|place| is_within(path, place) && !matches!(*place, "/run" | "/tmp"))?;
        let message = format!("the mount at {path} lies in {place}, which a reset clears");
        Some(Finding::warning("StoragePath", message, "Keep nothing there that must outlive the node"))
    };
    mount_point(path, mounts::PART, is_wanted, found).or_else(cleared)
}

/// systemd takes whatever is mounted at a path for that path's unit.
fn mount_point(path: &str, part: &str, is_wanted: impl Fn(&str) -> bool, found: &Found) -> Option<Finding> {
    if unit::name(path).len() > unit::LONGEST_NAME {
        return Some(Finding::error("StoragePath", format!("{path} is too long for a mount unit"), "Shorten `path`"));
    }
    let file = unit::file(path);
    let is_own = found.host.record.owns(part, &file);
    let source = found.mounted(path).filter(|source| !is_own && !is_wanted(source))?;
    let fix = "Unmount it and remove what mounts it at boot, or choose another `path`";
    Some(Finding::error("StoragePath", format!("{source} is already mounted at {path}"), fix))
}

fn device(volume: &LocalVolume, found: &Found) -> Option<Finding> {
    const CHECK: &str = "StorageDevice";
    let refusal = |message: String, fix: &str| Some(Finding::error(CHECK, message, fix).classed(Exit::Refused));
    let disk = volumes::disk(volume, found)?;
    let (device, path) = (disk.device, &*volume.path);
    let about_disk = match (disk.origin, found.device(device)) {
        (Origin::Unusable, Device::Taken(reason)) => {
            let fix = format!(
                "Name a blank device. To keep what is there, mount it with `storage.mounts` and leave `device` out; \
                 to give it up, run `wipefs -a {}` on the host",
                shell_word(device)
            );
            return refusal(format!("{device} {reason}, so kbs will not format it for {path}"), &fix);
        }
        (Origin::Unusable, _) => {
            let message = format!("{device}, the device of the local volume {path}, does not exist");
            return refusal(message, "Attach it, or correct `device`; `lsblk` lists the host's");
        }
        (Origin::Elsewhere, _) => {
            let message =
                format!("the volume {path} is on the disk with UUID {}, so {device} is left alone", disk.uuid);
            let fix = "Name that disk by its link in /dev/disk/by-id, or detach it to change disks";
            Some(Finding::warning(CHECK, message, fix))
        }
        (Origin::Own, _) if disk.filesystem != volume.filesystem => {
            let message = format!("{device} stays {}, since kbs never formats a disk twice", disk.filesystem);
            Some(Finding::warning(CHECK, message, format!("Set `filesystem: {}`", disk.filesystem)))
        }
        _ => None,
    };
    let is_wanted = |source: &str| disk.origin != Origin::Blank && source == device;
    mount_point(path, volumes::PART, is_wanted, found).or(about_disk)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Record;
    use crate::host::storage::tests::{host, mount, settings, volume};
    use crate::model::Severity::{self, Error, Warning};

    fn assert_finds(settings: &Settings, host: &HostFacts, severity: Severity, words: &str) {
        let findings = preflight(settings, host);
        assert!(
            matches!(&findings[..], [one] if one.severity == severity && one.message.contains(words)),
            "{findings:?}"
        );
    }

    #[test]
    fn a_device_must_be_blank_or_the_volumes_own() {
        let wanted = settings(&[], &[], &[volume("/mnt/a", Some("/dev/sdb"))]);
        assert_finds(&wanted, &host("device|/dev/sdb|taken|holds a signature (LVM2_member)|"), Error, "LVM2_member");
        assert_finds(&wanted, &host("device|/dev/sdb|missing||"), Error, "does not exist");
        assert_finds(&wanted, &host(""), Error, "could not be inspected");
        assert_finds(&wanted, &host("device|/dev/sdb|blank||\nbeneath|/mnt/a|filled"), Error, "would hide");
        assert_finds(&wanted, &host("device|/dev/sdb|own|xfs 1|"), Warning, "stays xfs");
        assert_eq!(preflight(&wanted, &host("device|/dev/sdb|blank||")), []);
        assert_eq!(preflight(&wanted, &host("device|/dev/sdb|own|ext4 1|\nfolder|/mnt/a|filled")), []);
    }

    #[test]
    fn a_volume_stays_out_of_what_a_reset_clears() {
        let at = |path| settings(&[], &[], &[volume(path, None)]);
        assert_finds(&at("/var/lib/kubelet/a"), &host(""), Error, "/var/lib/kubelet,");
        assert_finds(&at("/var/lib"), &host(""), Error, "overlaps");
        assert_finds(&at("/mnt/a"), &host("resolved|/mnt/a|/var/lib/etcd/a"), Error, "/var/lib/etcd");
        assert_eq!(preflight(&at("/var/lib/kubelet-data"), &host("")), []);
    }

    #[test]
    fn another_mount_is_not_taken_over() {
        let wanted = settings(&[], &[mount("tmpfs", "/a", Some("tmpfs"), &[])], &[]);
        assert_finds(&wanted, &host("mounted|/a|/dev/sdc"), Error, "already mounted");
        let record = Record::parse("file mounts /etc/systemd/system/a.mount");
        assert_eq!(preflight(&wanted, &HostFacts { record, ..host("mounted|/a|/dev/sdc") }), []);
    }

    #[test]
    fn nothing_is_mounted_over_files() {
        let shared = settings(&[], &[mount("tmpfs", "/a b", Some("tmpfs"), &[])], &[]);
        let disk = settings(&[], &[], &[volume("/a b", Some("/dev/sdb"))]);
        let record = Record::parse(&format!("file mounts {0}\nfile local-volumes {0}", unit::file("/a b")));
        let on =
            |more: &str| HostFacts { record: record.clone(), ..host(&format!("device|/dev/sdb|own|ext4 1|\n{more}")) };
        for wanted in [&shared, &disk] {
            assert_finds(wanted, &on("beneath|/a b|filled"), Error, "would hide");
            assert_finds(wanted, &on("beneath|/a b|unread"), Error, "cannot be read");
            assert_finds(wanted, &on("beneath|/a b|filled\nmounted|/a b|/dev/sdb"), Warning, "hides files");
            assert_eq!(preflight(wanted, &on("beneath|/a b|empty\nmounted|/a b|kbs-not-mounted-1")), []);
            let sealed = preflight(wanted, &on("beneath|/a b|filled\nmounted|/a b|kbs-not-mounted-1")).remove(0);
            assert!(sealed.fix.contains("`umount '/a b' && mv -T '/a b' '/a b.aside'`"), "{sealed:?}");
            assert_eq!(sealed.exit, Exit::Refused);
        }
        let onto_itself = settings(&[], &[mount("/a b", "/a b", Some("bind"), &[])], &[]);
        assert_eq!(preflight(&onto_itself, &on("beneath|/a b|filled")), []);
    }

    #[test]
    fn a_mount_that_was_set_up_and_is_gone_is_an_error() {
        let wanted = settings(&[], &[mount("tmpfs", "/a", Some("tmpfs"), &[])], &[]);
        let files = [(unit::file("/a"), Default::default())];
        let count = |probed| missing_mounts(&wanted, &HostFacts { files: files.clone().into(), ..host(probed) }).len();
        assert_eq!([count(""), count("mounted|/a|kbs-not-mounted-1"), count("mounted|/a|tmpfs")], [1, 1, 0]);
        assert_eq!(missing_mounts(&wanted, &host("")), []);
    }

    #[test]
    fn a_missing_module_only_warns() {
        assert_finds(&settings(&[StorageClient::Rbd], &[], &[]), &host("no-module|rbd"), Warning, "no rbd module");
    }

    #[test]
    fn flatcar_installs_nothing() {
        let mut flatcar = HostFacts { os_ids: vec!["flatcar".into()], ..host("") };
        assert_finds(&Settings { packages: vec!["htop".into()], ..Settings::default() }, &flatcar, Error, "htop");
        flatcar.commands.extend(["modprobe", "udevadm"].map(|name| (name.into(), name.into())));
        assert_finds(&settings(&[StorageClient::Cifs], &[], &[]), &flatcar, Error, "mount.cifs");
    }
}

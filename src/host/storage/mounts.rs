//! `storage.mounts`.

use super::found::Found;
use super::unit::{self, MountUnit};
use super::{digest, joined};
use crate::base::secret::holds_a_secret;
use crate::graph::{File, Part};
use crate::inventory::Mount;

pub const PART: &str = "mounts";
const ADVICE: &str = "Check that its server or device is up and that this host can reach it, \
                      or take it out of storage.mounts";

/// `type`, else what mount(8) takes the source for.
pub fn filesystem(mount: &Mount) -> Option<&str> {
    match mount.kind.as_deref() {
        Some("bind") => Some("none"),
        Some(kind) => Some(kind),
        None if mount.source.starts_with("//") => Some("cifs"),
        None if !mount.source.starts_with('/') && mount.source.contains(":/") => Some("nfs"),
        None => None,
    }
}

pub fn is_bind(mount: &Mount) -> bool {
    mount.kind.as_deref() == Some("bind") || options(mount).any(|option| matches!(option, "bind" | "rbind"))
}

/// False for one that is made of its own folder: a bind mount onto itself, or an overlay.
pub fn hides_its_folder(mount: &Mount) -> bool {
    let lower = options(mount).filter_map(|option| option.strip_prefix("lowerdir=")).flat_map(|list| list.split(':'));
    lower.chain([&*mount.source]).all(|folder| folder != mount.path)
}

/// An item may hold several options, but a password's commas are its own.
fn options(mount: &Mount) -> impl Iterator<Item = &str> {
    mount.options.iter().flat_map(|item| item.splitn(if is_login(item) { 1 } else { usize::MAX }, ','))
}

/// The options that mount helpers take a password in. Moving any other to their file would break the mount.
fn is_login(option: &str) -> bool {
    option.split_once('=').is_some_and(|(key, _)| {
        matches!(key, "pass" | "password2" | "secret") || matches!(&*key.to_ascii_lowercase(), "password" | "token")
    })
}

fn is_secret(option: &str) -> bool {
    option.split_once('=').is_some_and(|(key, value)| holds_a_secret(key, value))
}

/// As a path, systemd waits for the device at boot.
fn source(mount: &Mount) -> String {
    match mount.source.split_once('=') {
        Some((tag @ ("UUID" | "PARTUUID" | "LABEL" | "PARTLABEL"), value)) if !value.contains('/') => {
            format!("/dev/disk/by-{}/{value}", tag.to_lowercase())
        }
        _ => mount.source.clone(),
    }
}

/// Options reach a command line, and any user can ask systemd for them. So a password moves to a
/// file, where the mount helper can read one.
fn render(mount: &Mount) -> (MountUnit<'_>, Vec<File>) {
    let filesystem = filesystem(mount);
    let (secrets, plain): (Vec<_>, Vec<_>) = options(mount).partition(|option| is_login(option));
    let mut options: Vec<String> = plain.into_iter().map(Into::into).collect();
    if mount.kind.as_deref() == Some("bind") && !options.iter().any(|option| matches!(&**option, "bind" | "rbind")) {
        options.push("bind".into());
    }

    let secret_path = format!("/var/lib/kbs/mount-{}", &digest(&[&mount.path])[..16]);
    let moved = match (filesystem, secrets.as_slice()) {
        (Some("cifs" | "smb3"), [_, ..]) => Some(("credentials", secrets.join("\n"))),
        (Some("ceph"), [secret]) => secret.strip_prefix("secret=").map(|key| ("secretfile", key.to_owned())),
        _ => None,
    };
    let unit_is_secret = (moved.is_none() && !secrets.is_empty()) || options.iter().any(|option| is_secret(option));
    let mut files = Vec::new();
    match moved {
        Some((option, text)) => {
            options.push(format!("{option}={secret_path}"));
            files.push(File::new(secret_path, text + "\n").secret(true));
        }
        None => options.extend(secrets.into_iter().map(Into::into)),
    }
    let hides = hides_its_folder(mount);
    let unit = MountUnit { source: source(mount), path: &mount.path, filesystem, options, hides, advice: ADVICE };
    files.push(unit.file().secret(unit_is_secret));
    (unit, files)
}

pub fn part(mounts: &[Mount], found: &Found) -> Part {
    let (units, files): (Vec<_>, Vec<_>) = mounts.iter().map(render).unzip();
    Part {
        name: PART,
        files: files.concat(),
        before: Some(unit::unmount(PART)),
        activate: Some(unit::mount(&units, &[])),
        fault: joined(units.iter().filter_map(|unit| unit.fault(found))),
        ..Part::default()
    }
}

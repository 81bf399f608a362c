//! The folders and disks of `storage.local`.
//!
//! A disk's label comes from the volume's path, so kbs knows its own work after a reset has
//! removed the record. The UUID is chosen before formatting, so a plan can show the unit.

use super::found::{Content, Device, Found};
use super::unit::{self, MountUnit};
use super::{digest, identity, joined, mounts};
use crate::facts::HostFacts;
use crate::graph::Part;
use crate::inventory::{LocalVolume, Mount};
use crate::remote::script;
use std::path::Path;

pub const PART: &str = "local-volumes";
const BY_UUID: &str = "/dev/disk/by-uuid/";
const ADVICE: &str = "Check that the device is attached and sound, or take it out of storage.local";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// To be formatted.
    Blank,
    /// Formatted earlier, for this volume.
    Own,
    /// The volume's filesystem is on a device of another name, as when a boot reorders disks.
    Elsewhere,
    /// Missing, or someone else's. It is neither formatted nor mounted.
    Unusable,
}

pub struct Disk<'a> {
    pub device: &'a str,
    pub origin: Origin,
    pub filesystem: &'a str,
    pub uuid: String,
}

/// Twelve characters, which is all that XFS holds.
pub fn label(volume: &LocalVolume) -> String {
    format!("kbs-{}", &digest(&["label", &volume.path])[..8])
}

fn new_uuid(volume: &LocalVolume, host: &HostFacts) -> String {
    let hex = digest(&["uuid", identity(host), &volume.path]);
    format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

pub fn disk<'a>(volume: &'a LocalVolume, found: &Found<'a>) -> Option<Disk<'a>> {
    let device = volume.device.as_deref()?;
    let state = found.device(device);
    if let Device::Own { filesystem, uuid } = state {
        return Some(Disk { device, origin: Origin::Own, filesystem, uuid: uuid.into() });
    }

    let file = unit::file(&volume.path);
    let written = found.host.text(&file).filter(|_| found.host.record.owns(PART, &file));
    let setting = |name: &str| written?.lines().find_map(|line| line.strip_prefix(name));
    let earlier = setting("What=").and_then(|source| source.strip_prefix(BY_UUID));
    let new = new_uuid(volume, found.host);
    let attached = earlier.into_iter().chain([&*new]).find(|uuid| found.has_uuid(uuid)).map(str::to_owned);
    let earlier_filesystem = setting("Type=").unwrap_or(&volume.filesystem);
    let (origin, filesystem, uuid) = match (attached, state) {
        (Some(uuid), _) => (Origin::Elsewhere, earlier_filesystem, uuid),
        (None, Device::Blank) => (Origin::Blank, &*volume.filesystem, new),
        (None, _) => (Origin::Unusable, earlier_filesystem, earlier.map_or(new, Into::into)),
    };
    Some(Disk { device, origin, filesystem, uuid })
}

/// The innermost of `mounts` that the volume lies on.
fn carrier<'m>(volume: &LocalVolume, mounts: &'m [Mount]) -> Option<&'m Mount> {
    mounts.iter().filter(|mount| Path::new(&volume.path).starts_with(&mount.path)).max_by_key(|mount| mount.path.len())
}

/// The folder that a bind mount shows at the volume's path.
pub fn bound_from(volume: &LocalVolume, mounts: &[Mount]) -> Option<String> {
    let mount = carrier(volume, mounts).filter(|mount| mounts::is_bind(mount))?;
    Some(format!("{}{}", mount.source, volume.path.strip_prefix(mount.path.trim_end_matches('/'))?))
}

/// What the volume's folder holds once all is mounted.
pub fn content(volume: &LocalVolume, mounts: &[Mount], found: &Found) -> Content {
    let is_away = |path: &str| found.mounted(path).is_none();
    match (disk(volume, found), carrier(volume, mounts).filter(|mount| is_away(&mount.path))) {
        (Some(disk), _) if disk.origin == Origin::Blank => Content::Empty,
        (Some(_), _) if is_away(&volume.path) => Content::Unread,
        (None, Some(mount)) if mounts::filesystem(mount) == Some("tmpfs") => Content::Empty,
        (None, Some(_)) => {
            let is_hidden =
                |source: &str| mounts.iter().any(|on| Path::new(source).starts_with(&on.path) && is_away(&on.path));
            bound_from(volume, mounts)
                .filter(|source| !is_hidden(source))
                .map_or(Content::Unread, |source| found.folder(&source))
        }
        _ => found.folder(&volume.path),
    }
}

fn mount_unit<'a>(volume: &'a LocalVolume, disk: &Disk<'a>, found: &Found) -> MountUnit<'a> {
    // udev makes no link for an image file.
    let image = found.image(disk.device).filter(|_| matches!(disk.origin, Origin::Blank | Origin::Own));
    MountUnit {
        source: image.map_or_else(|| format!("{BY_UUID}{}", disk.uuid), Into::into),
        path: &volume.path,
        filesystem: Some(disk.filesystem),
        options: image.map(|_| "loop".into()).into_iter().collect(),
        hides: true,
        advice: ADVICE,
    }
}

pub fn part(volumes: &[LocalVolume], found: &Found) -> Part {
    let (mut units, mut formatting, mut faults, mut formats) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for volume in volumes {
        let Some(disk) = disk(volume, found) else {
            let is_there = matches!(found.folder(&volume.path), Content::Empty | Content::Files);
            faults.extend((!is_there).then(|| format!("create {}", volume.path)));
            continue;
        };
        if disk.origin == Origin::Blank {
            formatting.push(format!("{} {} {} {}", disk.filesystem, label(volume), disk.uuid, disk.device));
            faults.push(format!("format {} as {}", disk.device, disk.filesystem));
            formats.push(disk.device.into());
        }
        let unit = mount_unit(volume, &disk, found);
        faults.extend(unit.fault(found));
        units.push(unit);
    }
    let folders: Vec<_> = volumes.iter().map(|volume| &*volume.path).collect();
    let format =
        script!("host/storage/storage-lib").then(script!("host/storage/storage-format")).list("formatting", formatting);
    Part {
        name: PART,
        files: units.iter().map(MountUnit::file).collect(),
        before: Some(format.then(unit::unmount(PART))),
        activate: Some(unit::mount(&units, &folders)),
        fault: joined(faults.into_iter()),
        formats,
        ..Part::default()
    }
}

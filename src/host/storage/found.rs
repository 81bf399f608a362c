//! Reads what `probe-storage.sh` printed.

use super::seals;
use crate::facts::HostFacts;

pub struct Found<'a> {
    pub host: &'a HostFacts,
    lines: Vec<Vec<&'a str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device<'a> {
    Missing,
    Blank,
    /// It bears the label that kbs gives this volume.
    Own {
        filesystem: &'a str,
        uuid: &'a str,
    },
    /// Why, as words that follow the device's name.
    Taken(&'a str),
}

/// What a folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Missing,
    Empty,
    Files,
    Unread,
}

impl<'a> Found<'a> {
    pub fn on(host: &'a HostFacts) -> Self {
        let text = host.extra.get("storage").map_or("", String::as_str);
        Self { host, lines: text.lines().map(|line| line.split('\t').collect()).collect() }
    }

    fn about(&self, kind: &str, subject: &str) -> Option<&[&'a str]> {
        self.lines.iter().find_map(|words| match words.as_slice() {
            [first, second, rest @ ..] if *first == kind && *second == subject => Some(rest),
            _ => None,
        })
    }

    fn word(&self, kind: &str, subject: &str) -> Option<&'a str> {
        self.about(kind, subject)?.first().copied()
    }

    /// Whether the kubelet would find it.
    pub fn has_helper(&self, command: &str) -> bool {
        self.host.has(command) && self.about("hidden", command).is_none()
    }

    pub fn lacks_module(&self, name: &str) -> bool {
        self.about("no-module", name).is_some()
    }

    pub fn uses_iscsi(&self) -> bool {
        self.about("iscsi", "in-use").is_some()
    }

    /// The source of what is mounted at exactly `path`, unless that is a seal.
    pub fn mounted(&self, path: &str) -> Option<&'a str> {
        self.word("mounted", path).filter(|_| !self.is_sealed(path))
    }

    pub fn is_sealed(&self, path: &str) -> bool {
        self.word("mounted", path).is_some_and(|source| source.starts_with(seals::PREFIX))
    }

    /// `path` with its links followed.
    pub fn resolved(&self, path: &str) -> Option<&'a str> {
        self.word("resolved", path)
    }

    fn content(&self, kind: &str, path: &str) -> Content {
        match self.word(kind, path) {
            None | Some("missing") => Content::Missing,
            Some("empty") => Content::Empty,
            Some("filled") => Content::Files,
            Some(_) => Content::Unread,
        }
    }

    pub fn folder(&self, path: &str) -> Content {
        self.content("folder", path)
    }

    /// Of the host's own folder at a mount point, whatever covers it.
    pub fn beneath(&self, path: &str) -> Content {
        self.content("beneath", path)
    }

    pub fn device(&self, device: &str) -> Device<'a> {
        match self.about("device", device).unwrap_or_default() {
            ["missing", ..] => Device::Missing,
            ["blank", ..] => Device::Blank,
            ["own", detail, ..] => match detail.split_once(' ') {
                Some((filesystem, uuid)) if !uuid.is_empty() => Device::Own { filesystem, uuid },
                _ => Device::Taken("holds a filesystem with no UUID"),
            },
            ["taken", reason, ..] => Device::Taken(reason),
            _ => Device::Taken("could not be inspected"),
        }
    }

    /// The plain file that `device` is, or links to.
    pub fn image(&self, device: &str) -> Option<&'a str> {
        self.about("device", device)?.get(2).copied().filter(|path| !path.is_empty())
    }

    pub fn has_uuid(&self, uuid: &str) -> bool {
        self.about("uuid", uuid).is_some()
    }
}

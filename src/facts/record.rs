//! The record that kbs keeps on each host. docs/formats.md describes it.

use super::HostFacts;
use super::paths::*;
use crate::base::HEADER;

pub const FORMAT: u32 = 1;
/// The key of the lines that say how far a move to a new address has got.
pub const READDRESS: &str = "readdress";
/// The key of the line that names the components which a change of settings is restarting.
pub const UNSETTLED: &str = "unsettled";
pub const PATH: &str = "/var/lib/kbs/record";

/// How far this host's own `init`, `join` or reset got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Initialising,
    Joining,
    Member,
    Leaving,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    lines: Vec<(String, String)>,
    /// What is wrong with the file. Only the lines that can be trusted are kept.
    pub damage: Option<String>,
}

fn is_sound(key: &str, value: &str) -> bool {
    let is_hex = |length| value.len() == length && value.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    match key {
        "format" => value.parse::<u32>().is_ok(),
        "origin" => value == "kbs",
        "state" => ["initialising", "joining", "member", "leaving"].contains(&value),
        "role" => ["master", "worker"].contains(&value),
        "cluster-id" => is_hex(36),
        "cluster-ca" => is_hex(64),
        "file" => value.contains(" /"),
        _ => !key.is_empty() && key.chars().all(|c| c.is_ascii_lowercase() || c == '-'),
    }
}

/// Files that kbs alone writes, from its first step on a host to its last.
pub fn witnesses() -> impl Iterator<Item = &'static str> {
    let routes = "/etc/systemd/system/kbs-pod-routes.service";
    KUBELET_UNITS.into_iter().chain([CONTAINERD_UNIT, BALANCER_CONFIG, CONFINED_BALANCER_CONFIG, routes])
}

impl Record {
    /// Takes every line at its word.
    pub fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self { lines: pairs.map(|(key, value)| (key.into(), value.into())).collect(), damage: None }
    }

    /// A file from a host, which a power cut or a hand may have damaged.
    pub fn read(text: &str) -> Self {
        let whole = text.rfind('\n').map_or("", |end| &text[..=end]);
        let mut record = Self::parse(whole);
        record.lines.retain(|(key, value)| is_sound(key, value));
        let damage = match () {
            () if text.trim().is_empty() => Some("it is empty"),
            () if whole.len() < text.len() => Some("it is cut short"),
            () if record.lines.len() < whole.lines().filter(|line| !line.is_empty()).count() => {
                Some("a line cannot be read")
            }
            () => record.get("format").is_none().then_some("its first line is lost"),
        };
        Self { damage: damage.map(Into::into), ..record }
    }

    /// Finds lines that are lost whole, and fills in what planning needs of a damaged record from the host's files.
    pub fn checked_against(&self, host: &HostFacts) -> Self {
        let is_ours = |path: &str| host.text(path).is_some_and(|text| text.starts_with(HEADER));
        let has_joined = host.kubelet_server.is_some() && self.membership() != Some(Membership::Leaving);
        let listed = |path: &str| self.all("file").any(|line| line.split_once(' ').is_some_and(|(_, own)| own == path));
        let set_up_by_kbs = KUBELET_UNITS.into_iter().any(is_ours);
        let unlisted = witnesses().find(|path| is_ours(path) && !listed(path));
        let lost = match unlisted {
            _ if !has_joined || !set_up_by_kbs => None,
            _ if self.is_empty() => Some("it is missing".into()),
            Some(path) => Some(format!("it lacks {path}, which kbs wrote")),
            None => self.get("state").is_none().then(|| "it lacks the host's state".into()),
        };
        let mut record = Self { damage: self.damage.clone().or(lost), ..self.clone() };
        if record.damage.is_none() {
            return record;
        }
        if set_up_by_kbs {
            record.add_unless_set("origin", "kbs");
        }
        if let Some(program) = host.programs.get("containerd").filter(|_| is_ours(CONTAINERD_UNIT)) {
            record.add("file", &format!("binary {}", program.path));
        }
        let tag = host.text(CONTAINERD_CONFIG).and_then(|text| text.split_once("/pause:")?.1.split(['"', '\'']).next());
        if let Some((kubeadm, tag)) = host.version_of("kubeadm").zip(tag).filter(|_| is_ours(CONTAINERD_CONFIG)) {
            record.add_unless_set("pause", &format!("v{kubeadm} {tag}"));
        }
        record
    }

    /// Drops a line that is known to be false.
    pub fn reject(&mut self, key: &str) {
        self.lines.retain(|(name, _)| name != key);
        self.damage.get_or_insert(format!("its {key} is wrong"));
    }

    pub fn add(&mut self, key: &str, value: &str) {
        if !self.has(key, value) {
            self.lines.push((key.into(), value.into()));
        }
    }

    pub fn add_unless_set(&mut self, key: &str, value: &str) {
        if self.get(key).is_none() {
            self.add(key, value);
        }
    }

    pub fn text(&self) -> String {
        let lines = self.lines.iter().filter(|(key, _)| key != "format").map(|(key, value)| format!("{key} {value}\n"));
        [format!("format {FORMAT}\n")].into_iter().chain(lines).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.lines.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.all(key).any(|found| found == value)
    }

    /// The paths that kbs wrote for `part`.
    pub fn files<'a>(&'a self, part: &'a str) -> impl Iterator<Item = &'a str> {
        self.all("file").filter_map(move |line| line.strip_prefix(part)?.strip_prefix(' '))
    }

    pub fn membership(&self) -> Option<Membership> {
        match self.get("state")? {
            "initialising" => Some(Membership::Initialising),
            "joining" => Some(Membership::Joining),
            "leaving" => Some(Membership::Leaving),
            _ => Some(Membership::Member),
        }
    }

    pub fn is_too_new(&self) -> bool {
        self.get("format").is_some_and(|format| !format.parse().is_ok_and(|format: u32| format <= FORMAT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "format 1\norigin kbs\ncluster-id 062c969c-8b61-4f8f-aa98-563ea63b0abf\nstate member\n";

    #[test]
    fn a_cut_inside_any_line_is_damage_and_leaves_no_half_value() {
        assert_eq!(Record::read(WHOLE).damage, None);
        for end in (0..WHOLE.len()).filter(|end| !WHOLE[..*end].ends_with('\n')) {
            let record = Record::read(&WHOLE[..end]);
            assert!(record.damage.is_some() && !record.is_too_new(), "{end}");
            assert!(record.lines.iter().all(|(key, value)| WHOLE.contains(&format!("{key} {value}\n"))), "{end}");
        }
    }

    #[test]
    fn a_line_that_makes_no_sense_is_dropped() {
        for (sound, broken) in
            [("-563ea63b0abf", ""), ("member", "mem"), ("format 1", "format ??"), ("origin kbs", "????")]
        {
            let record = Record::read(&WHOLE.replace(sound, broken));
            assert_eq!((record.damage.is_some(), record.lines.len(), record.is_too_new()), (true, 3, false), "{sound}");
        }
    }
}

//! An inventory in the making, and its text.

use super::budget::hosts_fit;
use super::{Entry, refusal};
use crate::base::merge::merge;
use crate::base::{Failure, Version, joined, printable};
use crate::inventory::spelling::spell;
use crate::inventory::{Source, parse, valid_nodename};
use serde_json::{Value, json};
use std::net::IpAddr;

/// Pod and Service ranges to try where the defaults hold a host, or are too small.
const OTHER_RANGES: [(&str, &str); 3] =
    [("172.20.0.0/16", "172.21.0.0/16"), ("100.64.0.0/12", "100.80.0.0/16"), ("10.0.0.0/8", "172.21.0.0/16")];

#[derive(Debug)]
pub struct Imported {
    pub text: String,
    /// What was left out or guessed. The text holds them too.
    pub remarks: Vec<String>,
}

/// One host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub host: String,
    pub name: Option<String>,
    pub address: Option<String>,
    /// Its own settings, each under a dotted key.
    pub settings: Entry,
}

impl Listing {
    pub fn new(host: impl Into<String>, name: Option<&str>, address: Option<String>) -> Self {
        Self { host: host.into(), name: name.map(Into::into), address, settings: Entry::new() }
    }

    pub fn set(&mut self, key: &str, value: Option<impl Into<Value>>) {
        self.settings.extend(value.map(|value| (key.into(), value.into())));
    }

    /// Without what only repeats `host`.
    fn entry(&self) -> Entry {
        let is_name = |name: &&String| **name != self.host && name.parse::<IpAddr>().is_err();
        let nodename = self.name.as_ref().filter(is_name).and_then(|name| valid_nodename(name).ok());
        let address = self.address.as_ref().filter(|address| **address != self.host);
        let own = [("host", json!(self.host)), ("nodename", json!(nodename)), ("address", json!(address))];
        let own = own.iter().map(|(key, value)| (*key, value));
        nested(own.chain(self.settings.iter().map(|(key, value)| (&**key, value))))
    }
}

fn nested<'a>(settings: impl Iterator<Item = (&'a str, &'a Value)>) -> Entry {
    let mut all = Value::Null;
    for (key, value) in settings {
        let one = key.rsplit('.').fold(value.clone(), |inner, key| json!({key: inner}));
        one.as_object().into_iter().for_each(|one| merge(&mut all, one));
    }
    all.as_object().cloned().unwrap_or_default()
}

#[derive(Clone)]
struct Setting {
    key: String,
    value: Value,
    /// What the source calls it.
    source: String,
}

#[derive(Default)]
pub struct Draft {
    pub masters: Vec<Listing>,
    pub workers: Vec<Listing>,
    /// What a new cluster gets where `version` is left out.
    pub default_version: Option<Version>,
    remarks: Vec<String>,
    settings: Vec<Setting>,
}

impl Draft {
    pub fn remark(&mut self, text: impl AsRef<str>) {
        self.remarks.push(printable(text.as_ref()).replace(['\n', '\r'], " "));
    }

    /// Says nothing where there are no `names`.
    pub fn list(&mut self, what: &str, names: impl IntoIterator<Item = impl ToString>) {
        let names = joined(names, ", ");
        (!names.is_empty()).then(|| self.remark(format!("{what}: {names}")));
    }

    /// `key` is dotted. A value that kbs does not take is left out, and `source` is named.
    pub fn set(&mut self, key: &str, value: Option<impl Into<Value>>, source: &str) {
        let Some(value) = value else { return };
        self.settings.push(Setting { key: key.into(), value: value.into(), source: source.into() });
    }

    fn hosts(&mut self) -> impl Iterator<Item = &mut Listing> {
        self.masters.iter_mut().chain(&mut self.workers)
    }

    /// What every host has alike is written once.
    fn share(&mut self) {
        let first = self.masters.first().map(|first| first.settings.clone()).unwrap_or_default();
        for (key, value) in first.into_iter().filter(|(key, _)| key != "schedulable") {
            if self.hosts().all(|host| host.settings.get(&key) == Some(&value)) {
                self.hosts().for_each(|host| _ = host.settings.shift_remove(&key));
                self.set(&key, Some(value), &key);
            }
        }
    }

    /// Only text that parses is given out.
    pub fn finish(mut self, origin: &str) -> Result<Imported, Failure> {
        hosts_fit(self.masters.len() + self.workers.len()).map_err(|why| refusal(origin, &why))?;
        self.share();
        let is_unfit = |name: &String| name.parse::<IpAddr>().is_err() && valid_nodename(name).is_err();
        let unfit: Vec<_> = self.hosts().filter_map(|host| host.name.clone()).filter(is_unfit).collect();
        self.list("no node can have these names, so each takes its host's own", unfit);

        let mut kept = std::mem::take(&mut self.settings);
        let whole = self.fitted(&kept);
        if whole.is_err() {
            self.fitted(&[]).map_err(|why| refusal(origin, &why))?;
            // Most are wrong by themselves, which shows without reading every worker again.
            let workers = std::mem::take(&mut self.workers);
            kept = self.sifted(kept);
            self.workers = workers;
            if self.fitted(&kept).is_err() {
                kept = self.sifted(kept);
            }
        }
        let Imported { text: body, remarks } =
            whole.or_else(|_| self.fitted(&kept)).map_err(|why| refusal(origin, &why))?;
        remarks.iter().for_each(|remark| self.remark(remark));
        let comments: String = self.remarks.iter().map(|remark| comment(remark)).collect();
        let text = format!("# Made from {origin}. Read it over, then run `kbs plan`.\n{comments}{body}");
        Ok(Imported { text, remarks: self.remarks })
    }

    /// Those that the inventory takes. Each of the others gets a note.
    fn sifted(&mut self, settings: Vec<Setting>) -> Vec<Setting> {
        let mut kept = Vec::new();
        for setting in settings {
            let (source, version) = (setting.source.clone(), self.default_version.filter(|_| setting.key == "version"));
            kept.push(setting);
            if let Err(why) = self.fitted(&kept) {
                kept.pop();
                let instead = version.map_or("its default".into(), |version| format!("Kubernetes {version}"));
                self.remark(format!("{source} is not carried over, so kbs uses {instead}. {why}"));
            }
        }
        kept
    }

    /// Text that parses, with other ranges than the defaults if it needs them. Its notes are its own warnings.
    fn fitted(&self, settings: &[Setting]) -> Result<Imported, String> {
        let checked = |ranges: &[(&str, Value)]| {
            let own = settings.iter().map(|setting| (&*setting.key, &setting.value));
            let unset = ranges.iter().filter(|(key, _)| settings.iter().all(|setting| setting.key != *key));
            let text = self.text(&nested(own.chain(unset.map(|(key, range)| (*key, range)))));
            let home = |name: &str| std::env::var(name).ok().filter(|_| name == "HOME");
            let mut remarks = parse(&Source::from_text(&text), &home)?.warnings();
            if !ranges.is_empty() {
                remarks.push("kbs's default ranges do not fit here, so `network` names others".into());
            }
            Ok::<_, Failure>(Imported { text, remarks })
        };
        checked(&[]).or_else(|failure| {
            let other = |(pods, services): &(&str, &str)| {
                checked(&[("network.pods", json!(pods)), ("network.services", json!(services))]).ok()
            };
            let why = joined(failure.0.iter().map(|problem| &problem.message), "\n");
            let may_help = failure.0.iter().all(|problem| problem.message.contains("`network."));
            OTHER_RANGES.iter().filter(|_| may_help).find_map(other).ok_or(why)
        })
    }

    fn text(&self, settings: &Entry) -> String {
        let mut text: String =
            settings.iter().map(|(key, value)| format!("{key}: {}\n", spell(value, false, None))).collect();
        for (key, hosts) in [("masters", &self.masters), ("workers", &self.workers)] {
            text += &format!("\n{key}:{}\n", if hosts.is_empty() { " []" } else { "" });
            for entry in hosts.iter().map(Listing::entry) {
                let line = |(key, value): (&String, &Value)| match entry.len() {
                    1 => spell(value, false, None),
                    _ => format!("{key}: {}", spell(value, false, None)),
                };
                text += &format!("  - {}\n", joined(entry.iter().map(line), "\n    "));
            }
        }
        text
    }
}

fn comment(remark: &str) -> String {
    let words: Vec<_> = remark.split_inclusive(", ").collect();
    format!("# {}\n", joined(words.chunks(5).map(|line| line.concat().trim_end().to_owned()), "\n#   "))
}

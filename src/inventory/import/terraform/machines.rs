//! The machines in one output's value.

use super::addresses::{address, all_in, are_of_one_machine, best, is_id, unreachable};
use crate::inventory::conflicts::SSH_PORT;
use crate::inventory::diagnostics::masked;
use crate::inventory::hosts::host_and_port;
use crate::inventory::import::{Entry, Listing, first_of, text_of};
use crate::inventory::limits;
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::IpAddr;

const PUBLIC: [&str; 16] = [
    "host",
    "public_ip",
    "public_address",
    "public_ipv4",
    "public",
    "external_ip",
    "external",
    "floating_ip",
    "ip",
    "ipv4",
    "ip_address",
    "ipv4_address",
    "default_ip_address",
    "default_ipv4_address",
    "access_ip_v4",
    "address",
];
const PRIVATE: [&str; 7] =
    ["private_ip", "private_address", "private_ipv4", "ipv4_address_private", "private", "internal_ip", "internal"];
const NAME: [&str; 2] = ["name", "hostname"];
const DNS: [&str; 4] = ["fqdn", "public_dns", "dns", "hostname"];
/// Fields whose address is another machine's, or none's.
const OF_OTHERS: [&str; 5] = ["gateway", "gw", "mask", "dns", "nameserver"];

pub fn is_address(listing: &Listing) -> bool {
    listing.host.parse::<IpAddr>().is_ok()
}

/// The host that `word` names, or why it names none. Other text may be a password, so the reason quotes only an address.
pub fn host(word: &str) -> Result<String, Option<String>> {
    if let Some(address) = address(word) {
        return unreachable(address).map_or(Ok(address.to_string()), |why| Err(Some(format!("{address} ({why})"))));
    }
    if is_id(word) {
        return Err(Some("IDs, which are no addresses".into()));
    }
    // A count is never a host.
    let login = host_and_port(word.rsplit('@').next().unwrap_or(word)).ok().filter(|_| word.parse::<f64>().is_err());
    let (name, port) = login.ok_or(None)?;
    // A port of its own may be forwarded to a virtual machine.
    let is_here = name == "localhost" || address(&name).is_some_and(|address| address.is_loopback());
    if is_here && port.unwrap_or(SSH_PORT) == SSH_PORT {
        return Err(Some(format!("{name} (loopback)")));
    }
    Ok(word.into())
}

/// The hosts of one or more outputs.
#[derive(Default)]
pub struct Machines {
    pub outputs: Vec<String>,
    /// Of one output, at most one more than the limit.
    pub hosts: Vec<Listing>,
    /// The fields and items that gave no host.
    pub unread: BTreeSet<String>,
    pub guesses: BTreeSet<String>,
}

fn called(name: Option<&str>) -> String {
    masked(name.unwrap_or("an item"))
}

impl Machines {
    /// From an address, an object that describes a machine, a list of either, or a map of them by name.
    pub fn of(name: &str, output: &Value) -> Self {
        let mut machines = Self { outputs: vec![name.into()], ..Self::default() };
        machines.read(&output["value"], None, false);
        machines
    }

    pub fn absorb(&mut self, other: Self) {
        self.outputs.extend(other.outputs);
        self.hosts.extend(other.hosts);
        self.unread.extend(other.unread);
        self.guesses.extend(other.guesses);
    }

    fn read(&mut self, value: &Value, name: Option<&str>, is_inner: bool) {
        let is_field =
            |key: &String| [&PUBLIC[..], &PRIVATE, &NAME, &DNS].iter().any(|all| all.contains(&key.as_str()));
        match value {
            _ if self.hosts.len() > limits::HOSTS => {}
            Value::Array(items) if are_of_one_machine(items, is_inner) => match self.among_interfaces(value) {
                Some(host) => self.hosts.push(Listing::new(host, name, None)),
                None => _ = self.unread.insert(format!("{} (no address)", called(name))),
            },
            Value::Array(items) => {
                let before = self.hosts.len();
                items.iter().for_each(|item| self.read(item, name.filter(|_| items.len() == 1), true));
                if is_inner && self.hosts.len() > before + 1 && items.iter().all(Value::is_string) {
                    self.guesses.insert(format!("each address of {} is taken for a host", called(name)));
                }
                self.unread.extend((is_inner && items.is_empty()).then(|| format!("{} (empty)", called(name))));
            }
            Value::Object(fields) if fields.keys().any(is_field) => self.machine(fields, name),
            Value::Object(fields) if is_inner && fields.values().any(Value::is_string) => self.guess(fields, name),
            // Keys that `count` made are not names.
            Value::Object(named) => {
                named.iter().for_each(|(key, value)| self.read(value, key.parse::<u32>().is_err().then_some(key), true))
            }
            _ => self.words(&text_of(value).unwrap_or_default(), name, is_inner),
        }
    }

    /// The best of one machine's addresses. The others are named.
    fn among_interfaces(&mut self, value: &Value) -> Option<String> {
        let all = all_in(value)?;
        let chosen = best(&all);
        for other in all.into_iter().filter(|other| Some(*other) != chosen) {
            self.unread.insert(format!("{other} ({})", unreachable(other).unwrap_or("a machine's further address")));
        }
        chosen.map(|address| address.to_string())
    }

    fn host(&mut self, word: &str) -> Option<String> {
        let found = host(word).map_err(|why| self.unread.extend(why)).ok()?;
        if word.contains('/') {
            self.guesses.insert("addresses are taken without their prefix lengths".into());
        }
        Some(found)
    }

    /// A field that holds a host, or one machine's addresses.
    fn field(&mut self, value: &Value) -> Option<String> {
        match value {
            Value::Array(items) if are_of_one_machine(items, true) => self.among_interfaces(value),
            _ => self.host(text_of(value)?.split(',').next()?),
        }
    }

    fn machine(&mut self, fields: &Entry, name: Option<&str>) {
        let mut first =
            |keys: &[&'static str]| keys.iter().find_map(|key| Some((*key, self.field(fields.get(*key)?)?)));
        let (public, private, own) = (first(&PUBLIC), first(&PRIVATE), first_of(fields, &NAME));
        let Some((from, host)) = public.or(private.clone()).or_else(|| first(&DNS)) else {
            return self.guess(fields, own.as_deref().or(name));
        };
        let (private_from, private) = private.unzip();
        let is_taken = |text: String| [Some(&host), private.as_ref(), own.as_ref()].contains(&Some(&text));
        let is_unread = |(key, value): &(&String, &Value)| {
            let is_source = *key == from || Some(key.as_str()) == private_from;
            !is_source && !value.is_null() && **value != "" && !text_of(value).is_some_and(is_taken)
        };
        self.unread.extend(fields.iter().filter(is_unread).map(|(key, _)| key.clone()));
        self.hosts.push(Listing::new(host, own.as_deref().or(name), private));
    }

    /// Of fields that kbs does not know, only an address can be a host. Other text may be a zone, or a password.
    fn guess(&mut self, fields: &Entry, name: Option<&str>) {
        let mut found: Vec<(&String, IpAddr)> = Vec::new();
        for (key, value) in fields {
            let is_its_own = !key
                .split('_')
                .any(|word| OF_OTHERS.iter().any(|other| word.trim_end_matches(['4', '6']).ends_with(other)));
            match self.field(value).filter(|_| is_its_own).and_then(|host| host.parse().ok()) {
                Some(address) => found.push((key, address)),
                None => _ = self.unread.insert(key.clone()),
            }
        }
        let addresses: Vec<Value> = found.iter().map(|(_, address)| address.to_string().into()).collect();
        if found.is_empty() {
            self.unread.insert(format!("{} (no address)", called(name)));
        } else if found.len() == 1 || are_of_one_machine(&addresses, true) {
            let host = self.among_interfaces(&addresses.into());
            self.hosts.extend(host.map(|host| Listing::new(host, name, None)));
        } else {
            self.guesses.insert(format!("each address of {} is taken for a host", called(name)));
            let several = found.iter().take(limits::HOSTS + 1);
            self.hosts.extend(several.map(|(key, host)| Listing::new(host.to_string(), Some(key), None)));
        }
    }

    fn words(&mut self, text: &str, name: Option<&str>, is_inner: bool) {
        let words = || text.split([',', ' ', '\n']).filter(|word| !word.is_empty());
        self.unread.extend((is_inner && words().next().is_none()).then(|| format!("{} (empty)", called(name))));
        let (before, mut is_whole) = (self.hosts.len(), true);
        for word in words().take(limits::HOSTS + 1) {
            is_whole &= host(word) != Err(None);
            let found = self.host(word);
            self.hosts.extend(found.map(|host| Listing::new(host, None, None)));
        }
        if let [only] = &mut self.hosts[before..] {
            only.name = name.map(Into::into);
        }
        if !is_whole || words().nth(limits::HOSTS + 1).is_some() {
            self.unread.insert(called(name));
        }
    }
}

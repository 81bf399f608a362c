//! The machines in one output's value.

use crate::inventory::hosts::host_and_port;
use crate::inventory::import::{Entry, Listing, first_of, text_of};
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::IpAddr;

const PUBLIC: [&str; 14] = [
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
    "access_ip_v4",
    "address",
];
const PRIVATE: [&str; 7] =
    ["private_ip", "private_address", "private_ipv4", "ipv4_address_private", "private", "internal_ip", "internal"];
const NAME: [&str; 2] = ["name", "hostname"];
const DNS: [&str; 4] = ["fqdn", "public_dns", "dns", "hostname"];

pub fn is_address(listing: &Listing) -> bool {
    listing.host.parse::<IpAddr>().is_ok()
}

#[derive(Default)]
pub struct Machines {
    pub hosts: Vec<Listing>,
    /// The fields and items that gave no host.
    pub unread: BTreeSet<String>,
}

impl Machines {
    /// From an address, an object that describes a machine, a list of either, or a map of them by name.
    pub fn of(value: &Value) -> Self {
        let mut machines = Self::default();
        machines.read(value, None, false);
        machines
    }

    fn read(&mut self, value: &Value, name: Option<&str>, is_inner: bool) {
        let is_field = |key: &String| [&PUBLIC[..], &PRIVATE, &NAME, &DNS].concat().contains(&key.as_str());
        match value {
            Value::Array(items) => {
                items.iter().for_each(|item| self.read(item, name.filter(|_| items.len() == 1), true))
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

    fn machine(&mut self, fields: &Entry, name: Option<&str>) {
        let (private, own) = (first_of(fields, &PRIVATE), first_of(fields, &NAME));
        let Some(host) = first_of(fields, &PUBLIC).or(private.clone()).or(first_of(fields, &DNS)) else {
            return self.guess(fields, own.as_deref().or(name));
        };
        let is_taken = |text: String| [Some(&host), private.as_ref(), own.as_ref()].contains(&Some(&text));
        let is_unread = |value: &Value| !value.is_null() && *value != "" && !text_of(value).is_some_and(is_taken);
        self.unread.extend(fields.iter().filter(|(_, value)| is_unread(value)).map(|(key, _)| key.clone()));
        self.hosts.push(Listing::new(host, own.as_deref().or(name), private));
    }

    /// Of fields that kbs does not know, only an address can be a host. Other text may be a zone, or a password.
    fn guess(&mut self, fields: &Entry, name: Option<&str>) {
        let address = |value: &Value| text_of(value).filter(|text| text.parse::<IpAddr>().is_ok());
        let found: Vec<_> = fields.iter().filter_map(|(key, value)| Some((key, address(value)?))).collect();
        self.unread.extend(fields.iter().filter(|(_, value)| address(value).is_none()).map(|(key, _)| key.clone()));
        match &found[..] {
            [] => _ = self.unread.insert(format!("{} (no address)", name.unwrap_or("an item"))),
            [(_, host)] => self.hosts.push(Listing::new(host, name, None)),
            several => {
                self.unread
                    .insert(format!("{} (each of its addresses is taken for a host)", name.unwrap_or("an item")));
                self.hosts.extend(several.iter().map(|(key, host)| Listing::new(host, Some(key), None)));
            }
        }
    }

    fn words(&mut self, text: &str, name: Option<&str>, is_inner: bool) {
        let words: Vec<_> = text.split([',', ' ', '\n']).filter(|word| !word.is_empty()).collect();
        self.unread.extend((is_inner && words.is_empty()).then(|| format!("{} (empty)", name.unwrap_or("an item"))));
        for word in &words {
            // A count is never a host.
            if word.parse::<f64>().is_err() && host_and_port(word.rsplit('@').next().unwrap_or(word)).is_ok() {
                self.hosts.push(Listing::new(*word, name.filter(|_| words.len() == 1), None));
            } else {
                self.unread.insert(name.unwrap_or("an item").into());
            }
        }
    }
}

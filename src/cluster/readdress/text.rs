//! Addresses inside files. Each function gives the same on its own result, since a second run meets that.

use crate::base::secret::pattern;
use crate::inventory::Endpoint;
use regex::{Captures, regex};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// Whole addresses only: 10.0.0.1 is not in 10.0.0.11.
pub fn replaced(text: &str, pairs: &BTreeMap<IpAddr, IpAddr>) -> String {
    let address = regex!(r"[0-9]+(?:\.[0-9]+){3}|[0-9a-fA-F]*(?::[0-9a-fA-F]*){2,}");
    let new = |found: &Captures| {
        found[0].parse().ok().and_then(|old| pairs.get(&old)).map_or(found[0].into(), IpAddr::to_string)
    };
    address.replace_all(text, new).into()
}

/// A manifest with another value for a flag that it has.
pub fn with_flag(manifest: &str, name: &str, value: impl Fn(&str) -> String) -> String {
    let flag = pattern(&format!(r"(?m)^(\s*- --{name}=)(\S*)"));
    flag.replace_all(manifest, |found: &Captures| format!("{}{}", &found[1], value(&found[2]))).into()
}

/// etcd reads `--initial-cluster` only while it has no data. It is kept true for whoever reads the manifest.
pub fn with_peers(manifest: &str, peers: &BTreeMap<&str, Endpoint>) -> String {
    let entry = |old: &str| match old.split_once('=').and_then(|(name, _)| peers.get_key_value(name)) {
        Some((name, url)) => format!("{name}=https://{url}"),
        None => old.into(),
    };
    with_flag(manifest, "initial-cluster", |list| crate::base::joined(list.split(',').map(entry), ","))
}

/// A kubeconfig or a `ClusterConfiguration`, with the API's new address.
pub fn repointed(text: &str, after: impl Fn(&Endpoint) -> Option<Endpoint>) -> String {
    let line = regex!(r#"(?m)^(\s*(?:server|controlPlaneEndpoint): )["']?(https://)?([^\s"']+)["']?"#);
    let new = |found: &Captures| match found[3].parse().ok().and_then(|old| after(&old)) {
        Some(new) if found.get(2).is_some() => format!("{}https://{new}", &found[1]),
        Some(new) => format!("{}'{new}'", &found[1]),
        None => found[0].into(),
    };
    line.replace_all(text, new).into()
}

/// The firewall's rules, with a twin for each that names an old address. The last round drops the old ones.
pub fn with_twins(rules: &str, pairs: &BTreeMap<IpAddr, IpAddr>) -> String {
    let (comments, lines): (Vec<_>, Vec<_>) = rules.lines().partition(|line| line.starts_with('#'));
    let twins = |line: &&str| [Some(replaced(line, pairs)), (!line.starts_with("operator ")).then(|| (*line).into())];
    let lines: BTreeSet<_> = lines.iter().flat_map(twins).flatten().collect();
    comments.into_iter().chain(lines.iter().map(String::as_str)).flat_map(|line| [line, "\n"]).collect()
}

//! `masters` and `workers`: groups and ranges become hosts, each with its settings.

use super::{Builder, Value};
use crate::base::VersionSpec;
use crate::inventory::tree::{Data, Mark, Node};
use crate::inventory::{Endpoint, Host, POOL_LABEL, Role, Settings, hosts, limits};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// A host, and where it is written.
pub struct Listed {
    pub host: Host,
    /// The text that names it.
    pub named: Node,
    pub nodename: Option<Node>,
    pub address: Option<Node>,
}

/// What a host takes from the levels around it.
#[derive(Clone, Default)]
struct Inherited {
    settings: Arc<Settings>,
    user: Option<String>,
    port: Option<u16>,
    join: Option<Endpoint>,
    pool: Option<String>,
    /// Roughly what a copy of `settings` costs.
    bytes: usize,
}

impl Inherited {
    /// A host that has nothing of its own.
    fn host(&self, role: Role) -> Host {
        let Self { settings, user, port, join, pool, .. } = self.clone();
        Host { role, settings, user, port, join, pool, ..Host::default() }
    }
}

type Pools = BTreeMap<String, Host>;

#[derive(Default)]
struct Members {
    version: Option<VersionSpec>,
    listed: Vec<Listed>,
    pools: BTreeMap<String, (Mark, Host)>,
    /// By the settings underneath, and the text laid over them.
    shared: HashMap<(*const Settings, String), Arc<Settings>>,
    inherited_bytes: usize,
    over_limit: bool,
}

/// What a `String` and its place in a collection take, beyond the text.
const VALUE_OVERHEAD: usize = 64;

impl Builder<'_> {
    pub(super) fn members(&mut self, root: &Node, version: Option<VersionSpec>) -> (Arc<Settings>, Pools, Vec<Listed>) {
        let mut members = Members { version, ..Members::default() };
        let blank = Inherited::default();
        let top = self.inherit(&blank, root, &mut members);
        for (key, role) in [("masters", Role::Master), ("workers", Role::Worker)] {
            for entry in root.list(key) {
                self.entry(entry, role, &top, &mut members);
            }
        }
        let pools = members.pools.into_iter().map(|(name, (_, host))| (name, host)).collect();
        // Checks of a list that was cut short would mislead.
        (top.settings, pools, if members.over_limit { Vec::new() } else { members.listed })
    }

    fn entry(&mut self, entry: &Node, role: Role, outer: &Inherited, members: &mut Members) {
        if members.over_limit || self.diagnostics.is_full() {
            return;
        }
        if !matches!(entry.data, Data::Map(_)) {
            return self.expand(entry, role, outer, members);
        }
        self.at_most_one(entry, "host", "hosts");
        if let Some(node) = entry.get("install.version").filter(|node| node.text().is_some())
            && entry.parsed("install.version") != members.version
        {
            self.diagnostics.at(node, "a cluster has one version. Set `version` at the top level, and remove this");
        }
        let inherited = self.inherit(outer, entry, members);
        if let Some((node, name)) = entry.get("pool").zip(entry.string("pool"))
            && let Some((first, _)) = members.pools.insert(name, (node.start, inherited.host(role)))
        {
            let (name, line) = (node.shown(), self.diagnostics.line_of(first));
            self.diagnostics
                .at(node, format!("`{name}` is also the `pool` on {line}. Make them one group, or rename one"));
        }
        let first = members.listed.len();
        match (entry.get("host"), entry.get("hosts")) {
            (Some(host), _) => self.expand(host, role, &inherited, members),
            (None, Some(group)) => group.items().iter().for_each(|inner| self.entry(inner, role, &inherited, members)),
            // A pool may wait for its first host.
            (None, None) if entry.get("pool").is_some() => {}
            (None, None) => {
                self.diagnostics.at_mark(entry.start, "this entry names no host. Give it `host` or `hosts`");
            }
        }
        self.identify(entry, &mut members.listed[first..]);
    }

    fn identify(&mut self, entry: &Node, listed: &mut [Listed]) {
        let (nodename, address) = (entry.get("nodename"), entry.get("address"));
        if let [Listed { host, nodename: nodename_at, address: address_at, .. }] = listed {
            host.nodename = host.nodename.take().or(entry.string("nodename"));
            host.address = host.address.or(entry.parsed("address"));
            *nodename_at = nodename_at.take().or(nodename.cloned());
            *address_at = address_at.take().or(address.cloned());
        } else if !listed.is_empty() {
            for (key, node) in [("nodename", nodename), ("address", address)] {
                let Some(node) = node else { continue };
                let count = listed.len();
                self.diagnostics.at(node, format!("{count} hosts cannot share one `{key}`. Give each its own entry"));
            }
        }
    }

    fn expand(&mut self, named: &Node, role: Role, inherited: &Inherited, members: &mut Members) {
        let Some(text) = named.text() else { return };
        let logins = match hosts::logins(text) {
            Ok(logins) => logins,
            Err(why) => return self.diagnostics.at(named, format!("`{}` {why}", named.shown())),
        };
        if members.listed.len() + logins.len() > limits::HOSTS {
            members.over_limit = true;
            let message = format!("the inventory is over the limit of {} hosts. Split the cluster", limits::HOSTS);
            return self.diagnostics.at(named, message);
        }
        let model = inherited.host(role);
        for login in logins {
            let host = login.like(&model);
            members.listed.push(Listed { host, named: named.clone(), nodename: None, address: None });
        }
    }

    fn inherit(&mut self, outer: &Inherited, level: &Node, members: &mut Members) -> Inherited {
        let mut inherited = Inherited {
            user: level.string("ssh.user").or_else(|| outer.user.clone()),
            port: level.parsed("ssh.port").or(outer.port),
            join: level.parsed("join").or_else(|| outer.join.clone()),
            pool: level.string("pool").or_else(|| outer.pool.clone()),
            settings: outer.settings.clone(),
            bytes: outer.bytes,
        };
        let mut text = String::new();
        let is_setting = |key: &str| key == "pool" || Settings::KEYS.iter().any(|known| known.name == key);
        for (key, value) in level.pairs().filter(|(key, _)| is_setting(key)) {
            text.push_str(key);
            inherited.bytes += spell(value, &mut text);
        }
        if text.is_empty() {
            return inherited;
        }
        let identity = (Arc::as_ptr(&outer.settings), text);
        if let Some(settings) = members.shared.get(&identity) {
            inherited.settings = settings.clone();
            return inherited;
        }
        members.inherited_bytes += outer.bytes;
        if members.inherited_bytes > limits::INHERITED_BYTES {
            members.over_limit = true;
            let limit = limits::INHERITED_BYTES / limits::MIB;
            let message = format!("hosts' copies of shared settings are over the limit of {limit} MiB. Use groups");
            self.diagnostics.at_mark(level.start, message);
            return inherited;
        }
        let mut settings = Settings::read(Some((*outer.settings).clone()), self, level).unwrap_or_default();
        settings.labels.extend(inherited.pool.clone().map(|pool| (POOL_LABEL.into(), pool)));
        inherited.settings = settings.into();
        members.shared.insert(identity, inherited.settings.clone());
        inherited
    }
}

/// Writes `node` so that only equal nodes give equal text, and returns what it costs to copy.
fn spell(node: &Node, text: &mut String) -> usize {
    if let Some(scalar) = node.scalar() {
        text.extend([scalar.text.len().to_string().as_str(), if scalar.plain { ":" } else { "'" }, &scalar.text]);
        return scalar.text.len() + VALUE_OVERHEAD;
    }
    text.push('(');
    let children = node.items().iter().chain(node.entries().iter().flat_map(|(key, value)| [key, value]));
    let bytes = children.map(|child| spell(child, text)).sum();
    text.push(')');
    bytes
}

//! Groups, hosts and variables, as Ansible puts them together.

use crate::inventory::diagnostics::masked;
use crate::inventory::hosts::{self, Login};
use crate::inventory::import::budget::{Budget, hosts_fit};
use crate::inventory::import::{Entry, first_of};
use crate::inventory::limits;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// Those of the inventory's own file, and those of `group_vars` or `host_vars`.
#[derive(Default)]
pub struct Variables {
    pub inline: Entry,
    pub beside: Entry,
}

#[derive(Default)]
pub struct Group {
    pub hosts: Vec<String>,
    pub children: Vec<String>,
    pub variables: Variables,
}

#[derive(Default)]
pub struct Ansible {
    pub groups: BTreeMap<String, Group>,
    pub hosts: BTreeMap<String, Variables>,
    /// What Ansible itself passes over, or kbs cannot read.
    pub unread: Vec<String>,
    /// For the files' text.
    pub read: Budget,
    /// For what a range of hosts repeats.
    mentions: Budget,
}

impl Ansible {
    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    pub fn add_child(&mut self, parent: &str, child: &str) {
        self.group(child);
        self.group(parent).children.push(child.into());
    }

    pub fn add_hosts(&mut self, group: &str, pattern: &str, variables: &Entry) -> Result<(), String> {
        let logins = hosts::logins(pattern).map_err(|why| format!("`{}` {why}", masked(pattern)))?;
        self.mentions.spend(logins.len(), 0)?;
        for (name, value) in variables {
            self.mentions.spend(0, name.len() * logins.len())?;
            self.mentions.copy(value, logins.len())?;
        }
        for Login { host, port, user } in logins {
            // A port after the name counts only where the host is first named.
            let first = [("ansible_port", port.map(|port| port.to_string())), ("ansible_user", user)];
            let inline = first.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
            let known = self.hosts.entry(host.clone()).or_insert(Variables { inline, beside: Entry::new() });
            known.inline.extend(variables.clone());
            self.group(group).hosts.push(host);
        }
        hosts_fit(self.hosts.len())
    }

    /// The hosts of these groups and of their children, each once, in order.
    pub fn members<'a>(&'a self, names: &[&'a str]) -> Vec<&'a str> {
        self.members_within(names, &Budget::default())
    }

    /// `budget` learns what the search cost.
    fn members_within<'a>(&'a self, names: &[&'a str], budget: &Budget) -> Vec<&'a str> {
        let mut pending: Vec<&str> = names.iter().rev().copied().collect();
        let (mut visited, mut members) = (HashSet::new(), Vec::new());
        while let Some(name) = pending.pop() {
            let Some(group) = self.groups.get(name).filter(|_| visited.insert(name)) else { continue };
            _ = budget.spend(group.hosts.len() + group.children.len(), 0);
            members.extend(group.hosts.iter().map(String::as_str));
            pending.extend(group.children.iter().rev().map(String::as_str));
        }
        members.into_iter().unique().collect()
    }

    /// All but `all`, the weakest first: by the longest way down to each, then by priority, then by name.
    fn ranked(&self) -> Result<Vec<&str>, String> {
        let mut level: BTreeSet<&str> = self.groups.keys().map(String::as_str).filter(|name| *name != "all").collect();
        let mut ranked = Vec::new();
        for _ in 0..limits::DEPTH {
            let children = level.iter().filter_map(|name| self.groups.get(*name)).flat_map(|group| &group.children);
            let deeper: BTreeSet<_> = children.map(String::as_str).collect();
            let priority = |name: &&str| {
                first_of(&self.groups.get(*name)?.variables.inline, &["ansible_group_priority"])?.parse().ok()
            };
            ranked.extend(level.difference(&deeper).copied().sorted_by_key(|name| priority(name).unwrap_or(1_i64)));
            level = deeper;
        }
        level.first().map_or(Ok(ranked), |name| Err(format!("the group `{}` is among its own children", masked(name))))
    }

    /// Each host's sets of variables, the strongest first.
    pub fn layers(&self) -> Result<BTreeMap<&str, Vec<&Entry>>, String> {
        let mut groups: BTreeMap<&str, Vec<&Variables>> = BTreeMap::new();
        let budget = Budget::default();
        for (name, group) in self.ranked()?.into_iter().rev().filter_map(|name| Some((name, self.groups.get(name)?))) {
            if !(group.variables.inline.is_empty() && group.variables.beside.is_empty()) {
                self.members_within(&[name], &budget)
                    .into_iter()
                    .for_each(|host| groups.entry(host).or_default().push(&group.variables));
                budget.check()?;
            }
        }
        let all = self.groups.get("all").map(|all| &all.variables);
        let layers = self.hosts.iter().map(|(host, own)| {
            let inherited = || groups.get(host.as_str()).into_iter().flatten().copied().chain(all);
            let inherited = inherited().map(|set| &set.beside).chain(inherited().map(|set| &set.inline));
            (host.as_str(), [&own.beside, &own.inline].into_iter().chain(inherited).collect())
        });
        Ok(layers.collect())
    }
}

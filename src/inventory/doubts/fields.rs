//! The fields under `kubeadm`, held against those that kbs knows. A release may have more, so only its kubeadm refuses one.

use super::nearest;
use crate::base::merge::merged;
use crate::inventory::diagnostics::masked;
use crate::inventory::{Inventory, limits};
use itertools::Itertools;
use serde_json::{Map, Value};
use std::sync::Arc;

/// The keys under `kubeadm` that hold a configuration, each with its kind and API group.
const SECTIONS: [[&str; 3]; 5] = [
    ["cluster", "ClusterConfiguration", "kubeadm.k8s.io"],
    ["init", "InitConfiguration", "kubeadm.k8s.io"],
    ["join", "JoinConfiguration", "kubeadm.k8s.io"],
    ["kubelet", "KubeletConfiguration", "kubelet.config.k8s.io"],
    ["proxy", "KubeProxyConfiguration", "kubeproxy.config.k8s.io"],
];

/// A field as fields.txt lists it.
struct Known {
    name: &'static str,
    table: Option<&'static str>,
    in_every_release: bool,
}

fn known(table: &str) -> Vec<Known> {
    let lines = include_str!("fields.txt").lines().filter_map(|line| line.strip_prefix(table)?.strip_prefix(' '));
    let field = |word: &'static str| {
        let (name, table) = word.split_once(':').map_or((word, None), |(name, table)| (name, Some(table)));
        Known { name: name.trim_start_matches('+'), table, in_every_release: !name.starts_with('+') }
    };
    lines.flat_map(str::split_whitespace).map(field).collect()
}

/// What the inventory sets in one configuration.
pub struct Section {
    /// Where it is written, such as `kubeadm.kubelet`.
    pub place: String,
    pub key: &'static str,
    pub kind: &'static str,
    group: &'static str,
    /// Without the nulls, which only remove.
    pub fields: Value,
}

/// A field that some release may not have.
pub struct Doubt {
    /// As kubeadm spells it: `apiServer.extraVolumes[0].name`.
    pub path: String,
    /// What may have been meant. `None` for a field that newer releases have.
    pub hint: Option<String>,
}

impl Inventory {
    /// The five configurations, each patch of the kubelet's that is a map of its fields, and the hosts' own fields.
    pub fn sections(&self) -> Vec<Section> {
        let kubeadm = &self.kubeadm;
        let section = |place: String, [key, kind, group]: [&'static str; 3], fields: &Map<String, Value>| Section {
            place,
            key,
            kind,
            group,
            fields: merged(Value::Null, fields),
        };
        let own = SECTIONS.into_iter().zip([
            &kubeadm.cluster,
            &kubeadm.init,
            &kubeadm.join,
            &kubeadm.kubelet,
            &kubeadm.proxy,
        ]);
        let patches = kubeadm.patches.iter().flatten().filter(|(name, _)| name.starts_with("kubeletconfiguration"));
        let patches = patches.filter_map(|(name, text)| {
            let mut fields: Map<String, Value> = serde_yaml::from_str(text).ok()?;
            // A strategic merge's own directives.
            fields.retain(|key, _| !key.starts_with('$'));
            Some(section(format!("the patch {}", masked(name)), SECTIONS[3], &fields))
        });
        let settings = self.hosts.iter().chain(self.pools.values()).map(|host| &host.settings);
        let of_hosts = settings.unique_by(|settings| Arc::as_ptr(settings)).map(|settings| &settings.kubelet);
        let of_hosts = of_hosts.filter(|fields| !fields.is_empty()).unique();
        own.map(|(names, fields)| section(format!("`kubeadm.{}`", names[0]), names, fields))
            .chain(patches)
            .chain(of_hosts.map(|fields| section("`kubelet`".into(), SECTIONS[3], fields)))
            .collect()
    }
}

impl Section {
    pub fn doubts(&self) -> Vec<Doubt> {
        let mut found = Vec::new();
        walk(&self.fields, &known(self.key), "", &mut found);
        found
    }

    /// Why this is another kind of configuration, by its own word.
    pub fn misplaced(&self) -> Option<String> {
        let said = |key: &str| self.fields[key].as_str().filter(|text| !text.is_empty());
        let Self { place, kind, .. } = self;
        if let Some(other) = said("kind").filter(|other| other != kind) {
            let home = SECTIONS.iter().find(|[_, kind, _]| *kind == other);
            let advice = home.map_or("Remove it".into(), |[key, ..]| format!("Move it to `kubeadm.{key}`"));
            return Some(format!("{place} has `kind: {}`, and takes the kind {kind}. {advice}", masked(other)));
        }
        let other = said("apiVersion").filter(|other| other.split('/').next() != Some(self.group))?;
        Some(format!(
            "{place} has `apiVersion: {}`, which is not that of a {kind}. Move it, or remove it",
            masked(other)
        ))
    }
}

fn walk(value: &Value, table: &[Known], path: &str, found: &mut Vec<Doubt>) {
    for (at, item) in crate::base::items(value).enumerate() {
        walk(item, table, &format!("{path}[{at}]"), found);
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        if found.len() >= limits::PROBLEMS {
            return;
        }
        let own = if path.is_empty() { masked(name) } else { format!("{path}.{}", masked(name)) };
        let Some(field) = table.iter().find(|field| field.name == name) else {
            found.push(Doubt { path: own, hint: Some(hint(name, table, path.is_empty())) });
            continue;
        };
        found.extend((!field.in_every_release).then(|| Doubt { path: own.clone(), hint: None }));
        field.table.inspect(|table| walk(inner, &known(table), &own, found));
    }
}

fn hint(name: &str, table: &[Known], is_at_top: bool) -> String {
    let home = SECTIONS.iter().find(|[key, ..]| is_at_top && known(key).iter().any(|field| field.name == name));
    match (home, nearest(name, table.iter().map(|field| field.name))) {
        (Some([key, ..]), _) => format!("It belongs under `kubeadm.{key}`"),
        (None, Some((nearest, true))) => format!("Did you mean `{nearest}`?"),
        (None, Some((nearest, false))) => format!("The nearest known field is `{nearest}`"),
        (None, None) => "Remove it".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_that_a_field_names_is_listed() {
        let mut pending: Vec<_> = SECTIONS.iter().map(|[key, ..]| *key).collect();
        while let Some(table) = pending.pop() {
            assert!(!known(table).is_empty(), "{table}");
            pending.extend(known(table).iter().filter_map(|field| field.table));
        }
    }
}

//! The StorageClasses and PersistentVolumes of `storage.local`.

use super::digest;
use crate::inventory::{LocalVolume, Settings};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// A claim names its volume for good, so a renamed node's volumes go on being called after its first name.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Owners(BTreeMap<String, String>);

impl Owners {
    pub fn parse(note: Option<&str>) -> Self {
        note.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn of<'a>(&'a self, node: &'a str) -> &'a str {
        self.0.get(node).map_or(node, String::as_str)
    }

    /// It is a swap, so that a later node with the old name gets volumes of its own.
    pub fn give(&mut self, owner: &str, node: &str) {
        let holder = self.0.iter().find(|(_, held)| *held == owner).map_or(owner, |(holder, _)| holder).to_owned();
        self.0.insert(holder, self.of(node).into());
        self.0.insert(node.into(), owner.into());
        self.0.retain(|node, owner| node != owner);
    }
}

/// Classes first. `nodes` pairs each node's name with its settings.
pub fn objects(nodes: &[(&str, &Settings)], default_class: Option<&str>, owners: &Owners) -> Vec<Value> {
    let volumes =
        || nodes.iter().flat_map(|(node, settings)| settings.storage.local.iter().map(move |volume| (*node, volume)));
    let classes: BTreeSet<_> = volumes().map(|(_, volume)| &*volume.class).collect();
    let classes = classes.into_iter().map(|name| class(name, default_class));
    classes.chain(volumes().map(|(node, volume)| persistent_volume(node, volume, owners))).collect()
}

fn labels() -> Value {
    json!({"app.kubernetes.io/managed-by": "kbs"})
}

/// With no `default` in the inventory, the mark is the user's to set.
fn class(name: &str, default: Option<&str>) -> Value {
    let mark = |default| json!({"storageclass.kubernetes.io/is-default-class": (default == name).to_string()});
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": name,
            "labels": labels(),
            "annotations": default.map_or(json!({}), mark),
        },
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
        "reclaimPolicy": "Retain",
    })
}

/// A volume's affinity is checked against a node's labels alone, so `metadata.name` would not bind it.
fn persistent_volume(node: &str, volume: &LocalVolume, owners: &Owners) -> Value {
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume_name(owners.of(node), &volume.path), "labels": labels()},
        "spec": {
            "capacity": {"storage": volume.size},
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Filesystem",
            "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": volume.class,
            "local": {"path": volume.path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        },
    })
}

/// At most 63 characters: a part to read, and a hash that keeps alike paths apart.
pub fn volume_name(node: &str, path: &str) -> String {
    let text = format!("{node}/{path}").to_ascii_lowercase();
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let readable: String = words.join("-").chars().take(52).collect();
    format!("{}-{}", readable.trim_end_matches('-'), &digest(&[node, path])[..10])
}

//! The StorageClasses and PersistentVolumes of `storage.local`.

use super::digest;
use crate::inventory::{LocalVolume, Settings};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Classes first. `nodes` pairs each node's name with its settings.
pub fn objects(nodes: &[(&str, &Settings)], default_class: Option<&str>) -> Vec<Value> {
    let volumes =
        || nodes.iter().flat_map(|(node, settings)| settings.storage.local.iter().map(move |volume| (*node, volume)));
    let classes: BTreeSet<_> = volumes().map(|(_, volume)| &*volume.class).collect();
    let classes = classes.into_iter().map(|name| class(name, default_class));
    classes.chain(volumes().map(|(node, volume)| persistent_volume(node, volume))).collect()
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
fn persistent_volume(node: &str, volume: &LocalVolume) -> Value {
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume_name(node, &volume.path), "labels": labels()},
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

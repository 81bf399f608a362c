//! Kubernetes' rules for whether a volume suits a claim or a node.

use super::{annotation, items, name, text};
use crate::kube::selector::{holds, selects};
use crate::kube::{Node, quantity};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// Of a claim or a volume. The old annotation still wins over the field.
pub fn class_of(object: &Value) -> Option<&str> {
    annotation(object, BETA_CLASS).or(object["spec"]["storageClassName"].as_str())
}

/// Why `volume` cannot be bound to `claim`.
pub fn misfit(claim: &Value, volume: &Value) -> Option<String> {
    let (wants, offers) = (&claim["spec"], &volume["spec"]);
    let holder = &offers["claimRef"];
    let is_ours = ["namespace", "name"].iter().all(|key| holder[key] == claim["metadata"][key])
        && (holder["uid"].is_null() || holder["uid"] == claim["metadata"]["uid"]);
    let (asked, size) = (text(&wants["resources"]["requests"]["storage"]), text(&offers["capacity"]["storage"]));
    let lacking = items(&wants["accessModes"]).find(|mode| items(&offers["accessModes"]).all(|own| own != *mode));
    let mode = |spec: &Value| spec["volumeMode"].as_str().unwrap_or("Filesystem").to_owned();

    let class = class_of(volume).unwrap_or("");

    let why = if volume["status"]["phase"] == "Released" {
        "is Released, and keeps its old claim's data until its claimRef is cleared".into()
    } else if holder.is_object() && !is_ours {
        format!("is taken by {}/{}", text(&holder["namespace"]), text(&holder["name"]))
    } else if class != class_of(claim).unwrap_or("") {
        format!("has the class \"{class}\"")
    } else if !selects(&typed(&wants["selector"]), &typed(&volume["metadata"]["labels"])) {
        "does not match the claim's selector".into()
    } else if quantity(size) < quantity(asked) {
        format!("is too small: its size is {size}, and the claim asks for {asked}")
    } else if let Some(lacking) = lacking {
        format!("lacks the access mode {}", text(lacking))
    } else if mode(wants) != mode(offers) {
        format!("has the volume mode {}", mode(offers))
    } else {
        return None;
    };
    Some(format!("{} {why}", name(volume)))
}

/// Whether a volume's node affinity allows `node`.
pub fn allows(spec: &Value, node: &Node) -> bool {
    let terms = &spec["nodeAffinity"]["required"]["nodeSelectorTerms"];
    let fits = |term: &Value| {
        items(&term["matchExpressions"]).all(|rule| holds(&typed(rule), node.labels.get(text(&rule["key"]))))
            && items(&term["matchFields"]).all(|rule| holds(&typed(rule), Some(&node.name)))
    };
    terms.is_null() || items(terms).any(fits)
}

fn typed<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

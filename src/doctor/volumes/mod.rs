//! Why volumes do not bind or mount, from the cluster's own objects.

pub mod backends;
pub mod claims;
pub mod helpers;
pub mod local;
mod matching;
#[cfg(test)]
mod tests;

use crate::base::{Version, items};
use crate::facts::HostFacts;
use crate::kube::Node;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub version: Version,
    pub claims: Vec<Value>,
    pub volumes: Vec<Value>,
    pub classes: Vec<Value>,
    /// CSIDriver and CSINode objects.
    pub drivers: Vec<Value>,
    /// Those that have not ended and have a volume of interest.
    pub pods: Vec<Value>,
    pub warnings: Vec<Value>,
    /// The ConfigMaps named `ceph-csi-config`.
    pub ceph_configs: Vec<Value>,
}

/// A node whose host answered.
pub struct Place<'a> {
    pub index: usize,
    pub host: &'a str,
    pub facts: &'a HostFacts,
    pub node: &'a Node,
}

/// A PersistentVolume, or a volume written inside a pod.
struct Source<'a> {
    label: String,
    /// Holds one key such as `nfs` or `csi`.
    spec: &'a Value,
    /// Where a secret is looked for when its reference names no namespace.
    namespace: &'a str,
    /// The nodes that have a pod with it.
    nodes: Vec<&'a str>,
    inline: bool,
}

impl Objects {
    fn pods_by_claim(&self) -> BTreeMap<String, Vec<&Value>> {
        let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for pod in &self.pods {
            for volume in items(&pod["spec"]["volumes"]) {
                let claim = match volume["persistentVolumeClaim"]["claimName"].as_str() {
                    Some(claim) => format!("{}/{claim}", namespace(pod)),
                    None if volume["ephemeral"].is_object() => format!("{}-{}", full_name(pod), text(&volume["name"])),
                    None => continue,
                };
                users.entry(claim).or_default().push(pod);
            }
        }
        users
    }

    fn sources(&self) -> Vec<Source<'_>> {
        let users = self.pods_by_claim();
        let mut sources = Vec::new();
        for volume in self.volumes.iter().filter(|volume| volume["status"]["phase"] != "Released") {
            let spec = &volume["spec"];
            let namespace = text(&spec["claimRef"]["namespace"]);
            let pods = users.get(&format!("{namespace}/{}", text(&spec["claimRef"]["name"])));
            let nodes = pods.into_iter().flatten().filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
            sources.push(Source { label: format!("volume {}", name(volume)), spec, namespace, nodes, inline: false });
        }
        for pod in &self.pods {
            sources.extend(items(&pod["spec"]["volumes"]).map(|spec| Source {
                label: format!("pod {}", full_name(pod)),
                spec,
                namespace: namespace(pod),
                nodes: pod["spec"]["nodeName"].as_str().into_iter().collect(),
                inline: true,
            }));
        }
        sources
    }

    /// The latest warning about `object` for one of `reasons`.
    fn warning(&self, object: &Value, reasons: &[&str]) -> Option<&str> {
        let about = self.warnings.iter().filter(|event| {
            event["involvedObject"]["uid"] == object["metadata"]["uid"] && reasons.contains(&text(&event["reason"]))
        });
        about.max_by_key(|event| text(&event["lastTimestamp"])).map(|event| text(&event["message"]))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn full_name(object: &Value) -> String {
    format!("{}/{}", namespace(object), name(object))
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

//! Objects of any kind: those in a manifest, what tells one from another, and where the API serves each.

use super::batch::Call;
use crate::base::{items, yaml_1_1};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::HashMap;

/// With lists opened.
pub fn objects_in(manifest: &str) -> Result<Vec<Value>, String> {
    let documents = yaml_1_1::as_kubectl_reads(manifest)?;
    Ok(documents.into_iter().flat_map(opened).filter(|object| object["metadata"]["name"].is_string()).collect())
}

fn opened(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items").filter(|_| is_list) {
        Some(Value::Array(inner)) => std::mem::take(inner).into_iter().flat_map(opened).collect(),
        _ => vec![document],
    }
}

/// The same in every version of its API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })]
pub struct Name {
    pub group: String,
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    /// Whether its kind comes from outside Kubernetes.
    pub fn is_custom(&self) -> bool {
        const BUILT_IN: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
                                flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";
        let is_built_in = |name: &str| BUILT_IN.split(' ').any(|own| own == name);
        self.group.contains('.') && !self.group.strip_suffix(".k8s.io").is_some_and(is_built_in)
    }
}

/// The group and the version.
pub fn api_of(object: &Value) -> (&str, &str) {
    let api = object["apiVersion"].as_str().unwrap_or("");
    api.split_once('/').unwrap_or(("", api))
}

#[derive(Clone, Debug)]
struct Served {
    /// The preferred one first.
    versions: Vec<String>,
    plural: String,
    namespaced: bool,
}

/// The kinds that the API serves.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    kinds: HashMap<(String, String), Served>,
    /// Groups whose own server is down, so that their kinds are not known.
    silent: Vec<String>,
}

impl Catalog {
    pub fn calls() -> [Call; 2] {
        const WHOLE: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                             application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";
        ["/api", "/apis"].map(|path| Call::get(path).accepting(WHOLE))
    }

    /// From the answers to [`Self::calls`].
    pub fn new<'a>(answers: impl IntoIterator<Item = &'a Value>) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or("").to_owned();
        let mut catalog = Self::default();
        for group in answers.into_iter().flat_map(|list| items(&list["items"])) {
            let name = text(&group["metadata"]["name"]);
            for version in items(&group["versions"]) {
                catalog.silent.extend((version["freshness"] == "Stale").then(|| name.clone()));
                for resource in items(&version["resources"]) {
                    let (plural, namespaced) = (text(&resource["resource"]), resource["scope"] == "Namespaced");
                    let kind = catalog.kinds.entry((name.clone(), text(&resource["responseKind"]["kind"])));
                    let served = kind.or_insert(Served { versions: Vec::new(), plural, namespaced });
                    served.versions.push(text(&version["version"]));
                }
            }
        }
        catalog
    }

    fn served(&self, name: &Name) -> Option<&Served> {
        self.kinds.get(&(name.group.clone(), name.kind.clone()))
    }

    pub fn serves(&self, name: &Name) -> bool {
        self.served(name).is_some()
    }

    pub fn is_silent(&self, name: &Name) -> bool {
        self.silent.contains(&name.group)
    }

    /// `namespace` is for an object that names none.
    pub fn name(&self, object: &Value, namespace: &str) -> Name {
        let text = |value: &Value| value.as_str().unwrap_or("").to_owned();
        let own = object["metadata"]["namespace"].as_str().filter(|own| !own.is_empty());
        let (group, namespace) = (api_of(object).0.into(), own.unwrap_or(namespace).into());
        self.scoped(Name { group, kind: text(&object["kind"]), namespace, name: text(&object["metadata"]["name"]) })
    }

    /// A kind that is not served yet keeps its namespace until it is.
    pub fn scoped(&self, mut name: Name) -> Name {
        if self.served(&name).is_some_and(|served| !served.namespaced) {
            name.namespace.clear();
        }
        name
    }

    /// The path of all of its kind in its namespace, in `version` or else in the preferred one.
    pub fn collection(&self, name: &Name, version: Option<&str>) -> Option<String> {
        let served = self.served(name)?;
        let version = served.versions.iter().find(|one| version.is_none_or(|version| version == *one))?;
        let root = if name.group.is_empty() { "/api".into() } else { format!("/apis/{}", name.group) };
        let namespace =
            if served.namespaced { format!("/namespaces/{}", escaped(&name.namespace)) } else { String::new() };
        Some(format!("{root}/{version}{namespace}/{}", served.plural))
    }

    pub fn path(&self, name: &Name, version: Option<&str>) -> Option<String> {
        Some(format!("{}/{}", self.collection(name, version)?, escaped(&name.name)))
    }
}

fn escaped(segment: &str) -> impl std::fmt::Display {
    utf8_percent_encode(segment, const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.') })
}

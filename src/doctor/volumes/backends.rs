//! The servers that volumes live on, and the Secrets that Ceph RBD logs in with.

use super::matching::class_of;
use super::{Objects, Place, full_name, items, name, namespace, text};
use crate::doctor::ports::{Answers, Errands};
use crate::model::{Finding, some_of};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

/// Servers are tried from so many nodes.
const CALLERS: usize = 3;
const BUILT_IN_KEYS: &[&str] = &["key"];
const CSI_KEYS: &[&str] = &["userID", "userKey"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Protocol {
    server: &'static str,
    port: u16,
}

const CEPH: Protocol = Protocol { server: "Ceph monitor", port: 6789 };
const NFS: Protocol = Protocol { server: "NFS server", port: 2049 };
const ISCSI: Protocol = Protocol { server: "iSCSI portal", port: 3260 };

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretName {
    pub namespace: String,
    pub name: String,
}

/// The keys that hold a value, or `None` for a Secret that does not exist. One that could not be read is absent.
pub type SecretKeys = BTreeMap<SecretName, Option<BTreeSet<String>>>;

type Users = BTreeSet<String>;

#[derive(Debug, Default)]
pub struct Backends {
    /// Any one server of a set is enough.
    servers: BTreeMap<(Protocol, BTreeSet<String>), Users>,
    secrets: BTreeMap<(SecretName, &'static [&'static str]), Users>,
    faults: Vec<Finding>,
}

impl Backends {
    pub fn of(objects: &Objects) -> Self {
        let mut all = Self::default();
        for source in objects.sources() {
            let (spec, user) = (source.spec, &source.label);
            all.add_servers(user, NFS, spec["nfs"]["server"].as_str());
            let portals = items(&spec["iscsi"]["portals"]).map(text).chain(spec["iscsi"]["targetPortal"].as_str());
            all.add_servers(user, ISCSI, portals);
            let monitors = ["rbd", "cephfs"].iter().flat_map(|key| items(&spec[key]["monitors"]));
            all.add_servers(user, CEPH, monitors.map(text));
            let mut secret = &spec["rbd"]["secretRef"];
            let mut keys = BUILT_IN_KEYS;
            if text(&spec["csi"]["driver"]).ends_with("rbd.csi.ceph.com") {
                (secret, keys) = (&spec["csi"]["nodeStageSecretRef"], CSI_KEYS);
                all.add_csi_monitors(user, objects, &spec["csi"]["volumeAttributes"]);
            }
            all.add_secret(user, secret["namespace"].as_str().unwrap_or(source.namespace), text(&secret["name"]), keys);
        }
        objects.classes.iter().for_each(|class| all.add_class(objects, class));
        all
    }

    fn add_class(&mut self, objects: &Objects, class: &Value) {
        let is_waiting = |claim: &&Value| class_of(claim) == Some(name(class)) && claim["status"]["phase"] == "Pending";
        let claims: Vec<_> = objects.claims.iter().filter(is_waiting).collect();
        let user = &match claims.is_empty() {
            true => format!("class {}", name(class)),
            false => format!("class {} (claim {})", name(class), some_of(claims.iter().map(|claim| full_name(claim)))),
        };
        let (provisioner, parameters) = (text(&class["provisioner"]), &class["parameters"]);
        let parameter = |key: &str| parameters[key].as_str();
        let mut secret = |key: &str, namespaces: &[&str], keys| match parameter(key) {
            Some(secret) => namespaces.iter().for_each(|namespace| self.add_secret(user, namespace, secret, keys)),
            None => self.faults.push(Finding::error(
                "RBDSecret",
                format!("{user} names no Secret in its parameter {key}"),
                "create the class again with that parameter",
            )),
        };
        if provisioner.ends_with("rbd.csi.ceph.com") {
            for role in ["provisioner", "node-stage"] {
                let home = parameter(&format!("csi.storage.k8s.io/{role}-secret-namespace")).unwrap_or("");
                secret(&format!("csi.storage.k8s.io/{role}-secret-name"), &[home], CSI_KEYS);
            }
            self.add_csi_monitors(user, objects, parameters);
        } else if matches!(provisioner, "kubernetes.io/rbd" | "ceph.com/rbd") {
            secret("adminSecretName", &[parameter("adminSecretNamespace").unwrap_or("default")], BUILT_IN_KEYS);
            let homes = parameter("userSecretNamespace")
                .map_or_else(|| claims.iter().map(|claim| namespace(claim)).collect(), |home| vec![home]);
            secret("userSecretName", &homes, BUILT_IN_KEYS);
            self.add_servers(user, CEPH, parameter("monitors").unwrap_or("").split(','));
        }
    }

    fn add_csi_monitors(&mut self, user: &str, objects: &Objects, parameters: &Value) {
        for map in &objects.ceph_configs {
            let clusters: Value = serde_json::from_str(text(&map["data"]["config.json"])).unwrap_or_default();
            for cluster in items(&clusters).filter(|cluster| cluster["clusterID"] == parameters["clusterID"]) {
                self.add_servers(user, CEPH, items(&cluster["monitors"]).map(text));
            }
        }
        self.add_servers(user, CEPH, text(&parameters["monitors"]).split(','));
    }

    fn add_servers<'a>(&mut self, user: &str, protocol: Protocol, written: impl IntoIterator<Item = &'a str>) {
        let targets: BTreeSet<_> = written.into_iter().filter_map(|server| target(server, protocol.port)).collect();
        if !targets.is_empty() {
            self.servers.entry((protocol, targets)).or_default().insert(user.into());
        }
    }

    /// Leaves out a template such as `${pvc.name}`, and all else that is no name.
    fn add_secret(&mut self, user: &str, namespace: &str, name: &str, keys: &'static [&'static str]) {
        if is_name(namespace) && is_name(name) {
            let secret = SecretName { namespace: namespace.into(), name: name.into() };
            self.secrets.entry((secret, keys)).or_default().insert(user.into());
        }
    }

    pub fn secret_names(&self) -> BTreeSet<&SecretName> {
        self.secrets.keys().map(|(secret, _)| secret).collect()
    }

    pub fn assign(&self, places: &[Place], errands: &mut Errands) {
        for place in callers(places) {
            let targets = self.servers.keys().flat_map(|(_, targets)| targets).cloned();
            errands.entry(place.index).or_default().targets.extend(targets);
        }
    }

    pub fn findings(&self, places: &[Place], answers: &Answers, known: &SecretKeys) -> Vec<Finding> {
        let mut found = self.faults.clone();
        for ((secret, wanted), users) in &self.secrets {
            let Some(keys) = known.get(secret) else { continue };
            let fault = match keys.as_ref().map(|keys| wanted.iter().find(|key| !keys.contains(**key))) {
                None => "does not exist".into(),
                Some(Some(key)) => format!("has no key \"{key}\""),
                Some(None) => continue,
            };
            let message = format!("the Secret {}/{} of {} {fault}", secret.namespace, secret.name, some_of(users));
            let fix =
                format!("create it with the entries {}; `ceph auth get-key` prints the key", wanted.join(" and "));
            found.push(Finding::error("RBDSecret", message, fix));
        }
        for ((protocol, targets), users) in &self.servers {
            let tries = || callers(places).flat_map(|place| targets.iter().map(move |target| (place, target)));
            let failed: Vec<_> = tries()
                .filter_map(|(place, target)| Some((place, target, answers.failure(place.index, target)?)))
                .collect();
            let Some((first, _, why)) = failed.first() else { continue };
            let dead = some_of(failed.iter().map(|(_, target, _)| target).collect::<BTreeSet<_>>());
            let from = some_of(failed.iter().map(|(place, ..)| &place.node.name).collect::<BTreeSet<_>>());
            let message =
                format!("the {} {dead} of {} is unreachable from {from}: {why}", protocol.server, some_of(users));
            let any_open = tries().any(|(place, target)| answers.state(place.index, target) == Some("open"));
            let fix = "check the address, that the server runs, and the firewalls on the way";
            found.push(Finding::error_if(!any_open, "StorageServer", message, fix).on(first.host));
        }
        found
    }
}

/// The last hosts of an inventory are its workers.
fn callers<'a>(places: &'a [Place<'a>]) -> impl Iterator<Item = &'a Place<'a>> {
    let has_open_node = places.iter().any(|place| place.node.taints.is_empty());
    places.iter().rev().filter(move |place| place.node.taints.is_empty() || !has_open_node).take(CALLERS)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
}

/// `HOST:PORT`, from the ways that servers are written. Anything else never reaches a host.
pub(super) fn target(written: &str, usual_port: u16) -> Option<String> {
    let bare = written.trim().trim_start_matches("v1:").trim_start_matches("v2:").split('/').next()?;
    let (host, port) = match bare.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port.parse().ok()?),
        _ => (bare, usual_port),
    };
    match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(address) => Some(format!("[{address}]:{port}")),
        Err(_) => is_name(host).then(|| format!("{host}:{port}")),
    }
}

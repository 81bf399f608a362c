//! A cluster's entries in a kubeconfig that may also hold those of others.

use crate::base::{items, sha256};
use crate::kube::kubeconfig::point_at;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const EXTENSION: &str = "kbs";

/// Null for an empty file.
pub fn parse(text: &str) -> Result<Value> {
    let config: Value = serde_yaml::from_str(text).ok().context("it is not valid YAML")?;
    let is_one = config["kind"] == "Config" || LISTS.iter().any(|list| config.get(list).is_some());
    let has_lists = LISTS.iter().all(|list| config[list].is_null() || config[list].is_array());
    ensure!(config.is_null() || config == json!({}) || is_one && has_lists, "it is not a kubeconfig");
    Ok(config)
}

/// Two clusters may share a name and a CA, so the entry also gets the cluster's ID.
pub fn mark(config: &mut Value, id: &str) {
    config["clusters"][0]["cluster"]["extensions"] = json!([{"name": EXTENSION, "extension": {"cluster-id": id}}]);
}

pub fn id_of(entry: &Value) -> Option<&str> {
    items(&entry["cluster"]["extensions"]).find(|one| one["name"] == EXTENSION)?["extension"]["cluster-id"].as_str()
}

/// Tells apart clusters of one name.
pub fn tag(id: &str) -> String {
    sha256(id)[..8].into()
}

fn named<'c>(config: &'c Value, list: &str, name: &Value) -> Option<&'c Value> {
    items(&config[list]).find(|entry| entry["name"] == *name)
}

/// Whether kbs wrote this cluster entry, for one master.
fn is_a_masters(entry: &Value) -> bool {
    items(&entry["cluster"]["extensions"]).any(|one| one["name"] == EXTENSION && one["extension"]["master"].is_string())
}

#[derive(Clone)]
pub struct Master {
    pub node: String,
    pub server: String,
    /// Whether its certificate is known to name that server.
    pub is_certified: bool,
}

/// One cluster's kubeconfig.
#[derive(Clone)]
pub struct Entries {
    /// With one entry in each list.
    pub config: Value,
    /// Each gets a copy of the cluster's entry and of the context, under a name that ends in `/NODE`.
    pub masters: Vec<Master>,
    /// The URLs that lead to this cluster from here. A tunnel's is not one, since every tunnel has the same.
    pub servers: Vec<String>,
    /// Whether the inventory brought the CA, so that other clusters may have it too.
    pub may_share_ca: bool,
}

impl Entries {
    fn cluster(&self) -> &Value {
        &self.config["clusters"][0]
    }

    pub fn server(&self) -> &str {
        self.cluster()["cluster"]["server"].as_str().unwrap_or("")
    }

    pub fn context(&self) -> &str {
        self.config["current-context"].as_str().unwrap_or("")
    }

    pub fn tag(&self) -> String {
        tag(id_of(self.cluster()).unwrap_or(self.server()))
    }

    /// Whether `entry` is this cluster's, or that of a namesake whose hosts this one has taken over.
    pub fn owns(&self, entry: &Value) -> bool {
        let (ours, theirs) = (&self.cluster()["cluster"], &entry["cluster"]);
        let is_same = match id_of(self.cluster()).zip(id_of(entry)) {
            Some((own, other)) => own == other,
            None => {
                ours["certificate-authority-data"] == theirs["certificate-authority-data"]
                    && (!self.may_share_ca || ours["server"] == theirs["server"])
            }
        };
        is_same || entry["name"] == self.cluster()["name"] && self.servers.iter().any(|url| theirs["server"] == **url)
    }

    /// The node's name, in a cluster entry that kbs wrote for one master of a cluster of this name.
    fn master_of<'e>(&self, entry: &'e Value) -> Option<&'e str> {
        let rest = entry["name"].as_str()?.strip_prefix(self.cluster()["name"].as_str()?)?;
        rest.strip_prefix('/').filter(|_| is_a_masters(entry))
    }

    /// One of its names that `existing` uses for another cluster.
    fn clash(&self, existing: &Value) -> Option<&str> {
        let name = |list: &str| &self.config[list][0]["name"];
        let is_owned = |cluster: &Value| named(existing, "clusters", cluster).is_some_and(|entry| self.owns(entry));
        // Where a namesake's hosts were taken over, its masters' entries go the way of its own.
        let follows =
            |cluster: &Value| named(existing, "clusters", cluster).is_some_and(|entry| self.master_of(entry).is_some());
        let is_ours = |cluster: &Value| is_owned(cluster) || follows(cluster) && is_owned(name("clusters"));
        let mut of_others = items(&existing["contexts"]).filter(|entry| !is_ours(&entry["context"]["cluster"]));
        let is_taken = |list: &&str| named(existing, list, name(list)).is_some() && !is_ours(name("clusters"));
        let taken = LISTS.into_iter().find(is_taken).or_else(|| {
            of_others.find_map(|entry| match () {
                _ if entry["name"] == *name("contexts") => Some("contexts"),
                _ => (entry["context"]["user"] == *name("users")).then_some("users"),
            })
        });
        name(taken?).as_str()
    }

    /// The same, under names that end in its tag if `existing` uses one of them for another cluster.
    pub fn named_for(&self, existing: &Value) -> Self {
        let mut tagged = self.clone();
        if self.clash(existing).is_none() {
            return tagged;
        }
        let places = [
            "/clusters/0/name",
            "/users/0/name",
            "/contexts/0/name",
            "/contexts/0/context/cluster",
            "/contexts/0/context/user",
            "/current-context",
        ];
        for place in places {
            if let Some(Value::String(name)) = tagged.config.pointer_mut(place) {
                *name = format!("{name}-{}", self.tag());
            }
        }
        tagged
    }

    fn of_master(&self, master: &Master) -> [Value; 2] {
        let [mut cluster, mut context] = [self.cluster().clone(), self.config["contexts"][0].clone()];
        for entry in [&mut cluster, &mut context] {
            entry["name"] = format!("{}/{}", entry["name"].as_str().unwrap_or(""), master.node).into();
        }
        context["context"]["cluster"] = cluster["name"].clone();
        let extension = json!({"cluster-id": id_of(&cluster), "master": master.node});
        cluster["cluster"]["extensions"] = json!([{"name": EXTENSION, "extension": extension}]);
        point_at(&mut cluster["cluster"], &master.server, master.is_certified);
        [cluster, context]
    }

    /// Takes out what kbs wrote for masters that have left. An entry that a context of the operator's uses stays.
    fn drop_former_masters(&self, config: &mut Value) {
        let has_left = |entry: &&Value| {
            self.master_of(entry).is_some_and(|node| self.masters.iter().all(|master| master.node != node))
        };
        let former = items(&config["clusters"]).filter(has_left);
        let former: Vec<_> = former.filter_map(|entry| entry["name"].as_str()).map(String::from).collect();
        for name in former {
            let uses = |entry: &Value| entry["context"]["cluster"] == *name;
            let is_kbss = |own: &str| own == name || own.ends_with(&format!("@{name}"));
            let gone =
                items(&config["contexts"]).filter(|entry| uses(entry) && entry["name"].as_str().is_some_and(is_kbss));
            let gone: Vec<_> = gone.map(|entry| entry["name"].clone()).collect();
            // The same login, at the cluster's own entry.
            if let Some((usual, _)) = config["current-context"].as_str().and_then(|current| current.rsplit_once('/'))
                && gone.contains(&config["current-context"])
            {
                config["current-context"] = usual.to_owned().into();
            }
            config["contexts"] =
                items(&config["contexts"]).filter(|entry| !gone.contains(&entry["name"])).cloned().collect();
            if !items(&config["contexts"]).any(uses) {
                config["clusters"] =
                    items(&config["clusters"]).filter(|entry| entry["name"] != *name).cloned().collect();
            }
        }
    }

    /// `existing`, with these. It keeps its current context, and what the operator has set in ours.
    pub fn added_to(&self, existing: &Value) -> Result<Value> {
        if let Some(name) = self.clash(existing) {
            anyhow::bail!("it already has \"{name}\" for another cluster. Rename or remove that entry");
        }
        let mut config =
            if LISTS.iter().all(|list| existing[list].is_null()) { &self.config } else { existing }.clone();
        let mut all: Vec<_> = LISTS.into_iter().map(|list| (list, self.config[list][0].clone())).collect();
        for [cluster, context] in self.masters.iter().map(|master| self.of_master(master)) {
            if named(existing, "clusters", &cluster["name"]).is_none_or(is_a_masters) {
                all.extend([("clusters", cluster), ("contexts", context)]);
            }
        }
        for (list, entry) in all {
            let mut entries: Vec<_> = items(&config[list]).cloned().collect();
            match entries.iter_mut().find(|old| old["name"] == entry["name"]) {
                Some(_) if list == "contexts" => {}
                Some(old) => *old = entry,
                None => entries.push(entry),
            }
            config[list] = entries.into();
        }
        self.drop_former_masters(&mut config);
        if config["current-context"].as_str().is_none_or(str::is_empty) {
            config["current-context"] = self.context().into();
        }
        Ok(config)
    }
}

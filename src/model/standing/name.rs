//! A cluster's name, which is kubeadm's `clusterName`. It keeps a copied inventory off the cluster that it was copied from.

use crate::base::Problem;
use crate::facts::{ClusterFacts, Facts, HostFacts, Key, held_manifest, manifest_flag};
use crate::inventory::Inventory;
use crate::kube::Component;
use crate::model::spec::balancer_endpoint;
use serde_json::Value;

const KUBEADMS: &str = "kubernetes";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub text: String,
    /// False for an adopted cluster with kubeadm's default, which any inventory may call what it likes.
    pub is_chosen: bool,
}

impl Name {
    fn new(text: &str, is_built_by_kbs: bool) -> Self {
        Self { text: text.into(), is_chosen: is_built_by_kbs || text != KUBEADMS }
    }

    pub fn of(cluster: &ClusterFacts) -> Self {
        Self::new(cluster.config["clusterName"].as_str().unwrap_or(KUBEADMS), cluster.settings.contains_key("cni"))
    }

    /// By the cluster's own word, else by the flag that kubeadm gives each controller manager.
    pub fn found(inventory: &Inventory, facts: &Facts) -> Option<Self> {
        if let Some(cluster) = &facts.cluster {
            return Some(Self::of(cluster));
        }
        let flags = &inventory.kubeadm.cluster.get("controllerManager").unwrap_or(&Value::Null)["extraArgs"];
        let is_overridden = crate::base::items(flags).any(|flag| flag["name"] == "cluster-name");
        let identity = facts.identity.as_ref().filter(|_| !is_overridden)?;
        let ours = || facts.all_reached().filter(|host| identity.is_that_of(host));
        let is_built_by_kbs = ours().all(|host| host.record.is_set_up_by_kbs()) && ours().any(shows_that_kbs_began);
        let manifest = Component::ControllerManager.manifest();
        let held = held_manifest(&manifest);
        let names = ours().filter_map(|host| manifest_flag(host.text(&manifest).or(host.text(&held))?, "cluster-name"));
        // A renaming that was cut off leaves masters with either name.
        Some(Self::new(names.min_by_key(|name| Some(*name) != declared(inventory))?, is_built_by_kbs))
    }

    /// For a question. One that was never chosen says little by itself.
    pub fn shown_to(&self, inventory: &Inventory) -> String {
        match inventory.hosts.first().filter(|_| !self.is_chosen) {
            Some(master) => format!("{} (the one on {})", inventory.name(), master.host),
            None => self.text.clone(),
        }
    }

    /// Why the inventory may change nothing in the cluster of this name.
    pub fn refusal(&self, inventory: &Inventory) -> Option<Problem> {
        let (own, asked) = (&self.text, declared(inventory).filter(|asked| self.is_chosen && *asked != self.text)?);
        let message = format!(
            "these hosts hold the cluster `{own}`, and the inventory's `name` is `{asked}`, so kbs changes nothing.\n\
             If `{asked}` is another cluster, list its own hosts. If you mean `{own}`, put that name back, or rename it \
             with `kbs up --rename-cluster`"
        );
        Some(Problem::refused("ClusterName", message))
    }
}

/// kbs also joins and restores the hosts of adopted clusters. Those have no balancer of its own, and no seeder.
fn shows_that_kbs_began(host: &HostFacts) -> bool {
    let is_seeder = !host.record.is_set(Key::ClusterCa) && !host.record.is_set(Key::Restored);
    is_seeder || host.kubelet_endpoint() == Some(balancer_endpoint())
}

/// Left out, it means the name that the cluster has.
pub fn declared(inventory: &Inventory) -> Option<&str> {
    inventory.name.as_deref().or_else(|| inventory.kubeadm.cluster.get("clusterName")?.as_str())
}

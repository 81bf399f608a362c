//! What a whole cluster is built around. `up` changes none of it, and `migrate` all.

use super::spec::{self, balancer_endpoint};
use crate::base::joined;
use crate::base::merge::merged;
use crate::facts::ClusterFacts;
use crate::inventory::{Endpoint, Inventory};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub endpoint: Option<Endpoint>,
    /// Where kbs's keepalived holds the endpoint's address.
    pub vip: Option<IpAddr>,
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    pub cni: String,
    pub kube_proxy: bool,
    pub domain: String,
    pub stacked: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub key: String,
    pub from: String,
    pub to: String,
}

fn domain(config: &Value) -> Option<String> {
    config["networking"]["dnsDomain"].as_str().map(Into::into)
}

impl Choices {
    pub fn of(cluster: &ClusterFacts, cni: &str) -> Self {
        let config = &cluster.config;
        Self {
            endpoint: spec::endpoint(config),
            vip: cluster.noted("vip").and_then(|vip| vip.parse().ok()),
            pods: spec::ranges(config, "podSubnet"),
            services: spec::ranges(config, "serviceSubnet"),
            cni: cni.into(),
            kube_proxy: !cluster.proxy_config.is_null(),
            domain: domain(config).unwrap_or("cluster.local".into()),
            stacked: config["etcd"]["external"].is_null(),
        }
    }

    /// With all that the inventory says in place of these.
    pub fn under(&self, inventory: &Inventory, cluster: &ClusterFacts) -> Self {
        let asked = merged(spec::cluster_overlay(inventory).into(), &inventory.kubeadm.cluster);
        let (api, network) = (&inventory.api, &inventory.network);
        let ranges =
            |key, own: &[IpNet]| Some(spec::ranges(&asked, key)).filter(|all| !all.is_empty()).unwrap_or(own.into());
        let is_built_by_kbs = cluster.noted("cni").is_some();
        let endpoint = spec::endpoint(&asked).or(self.endpoint.clone());
        let is_taken_over = |vip: &IpAddr| api.external.as_ref().is_some_and(|at| at.host == vip.to_string());
        let vip = match api.vip {
            vip if endpoint != self.endpoint => vip,
            // In an adopted cluster something else holds the address.
            Some(vip) => (self.vip.is_some() || is_built_by_kbs).then_some(vip),
            None => self.vip.filter(|vip| !is_taken_over(vip)),
        };
        // To an adopted cluster, `none` says only that the pod network is not kbs's.
        let cni = network.cni.as_ref().filter(|name| is_built_by_kbs || *name != "none");
        Self {
            endpoint,
            vip,
            pods: ranges("podSubnet", &self.pods),
            services: ranges("serviceSubnet", &self.services),
            cni: cni.unwrap_or(&self.cni).clone(),
            kube_proxy: network.kube_proxy.unwrap_or(self.kube_proxy),
            domain: domain(&asked).unwrap_or(self.domain.clone()),
            stacked: asked["etcd"]["external"].is_null() && (self.stacked || inventory.etcd_is_off),
        }
    }

    pub fn uses_balancer(&self) -> bool {
        self.endpoint == Some(balancer_endpoint())
    }

    pub fn has_external_balancer(&self) -> bool {
        self.endpoint.is_some() && !self.uses_balancer() && self.vip.is_none()
    }

    /// Each by its key.
    fn in_words(&self) -> [(&'static str, String); 7] {
        let endpoint = match &self.endpoint {
            None => "none".into(),
            Some(_) if self.uses_balancer() => "each node's balancer".into(),
            Some(endpoint) => {
                self.vip.map_or(endpoint.to_string(), |vip| format!("{endpoint} on the virtual IP {vip}"))
            }
        };
        [
            ("the API endpoint", endpoint),
            ("etcd", if self.stacked { "on the masters" } else { "external" }.into()),
            ("network.pods", joined(&self.pods, ",")),
            ("network.services", joined(&self.services, ",")),
            ("network.cni", self.cni.clone()),
            ("network.kube_proxy", self.kube_proxy.to_string()),
            ("network.dns.domain", self.domain.clone()),
        ]
    }

    pub fn changes_to(&self, other: &Self) -> Vec<Change> {
        let pairs = self.in_words().into_iter().zip(other.in_words());
        let changes = pairs.map(|((key, from), (_, to))| Change { key: key.into(), from, to });
        changes.filter(|change| change.from != change.to).collect()
    }
}

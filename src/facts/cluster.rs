//! The cluster, as one healthy master sees it.

use crate::base::Version;
use crate::kube::batch::Call;
use crate::kube::etcd::{self, Member};
use crate::kube::replicas;
use crate::kube::{DaemonSet, Kube, Lease, List, Node, Pod, SETTINGS_MAP};
use crate::remote::script;
use anyhow::{Context, Result};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct ClusterFacts {
    /// The inventory's index of the master that answered.
    pub via: usize,
    pub id: String,
    pub version: Version,
    /// kubeadm's `ClusterConfiguration`, with every `extraArgs` as a list.
    pub config: Value,
    pub kubelet_config: Value,
    /// Null where kube-proxy is not installed.
    pub proxy_config: Value,
    /// What kbs noted in its ConfigMap.
    pub settings: BTreeMap<String, String>,
    pub nodes: BTreeMap<String, Node>,
    /// Empty with an external etcd.
    pub etcd: Vec<Member>,
    /// Available and wanted replicas of CoreDNS, where it is installed.
    pub dns: Option<(u32, u32)>,
    pub dns_pods: Vec<Pod>,
    /// By node: those on the host's network, as the control plane, kube-proxy and the pod network are.
    pub host_pods: BTreeMap<String, Vec<Pod>>,
    /// kube-proxy's and the pod network's.
    pub daemon_sets: Vec<DaemonSet>,
    pub leases: Vec<Lease>,
}

impl ClusterFacts {
    /// A note that was emptied counts as none.
    pub fn noted(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// An API server that works, on data that kubeadm never wrote.
#[derive(Debug)]
pub struct Empty {
    pub id: String,
}

impl std::fmt::Display for Empty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the ConfigMap kube-system/kubeadm-config names no version, so this is no kubeadm cluster")
    }
}

fn list<T: DeserializeOwned>(text: &str, what: &str) -> Result<Vec<T>> {
    Ok(serde_json::from_str::<List<T>>(text).with_context(|| format!("cannot read the list of {what}"))?.items)
}

const PATHS: [(&str, &str); 8] = [
    ("namespace", "/api/v1/namespaces/kube-system"),
    ("nodes", "/api/v1/nodes"),
    ("configmaps", "/api/v1/namespaces/kube-system/configmaps"),
    ("deployments", "/apis/apps/v1/namespaces/kube-system/deployments"),
    ("daemonsets", "/apis/apps/v1/daemonsets"),
    ("pods", "/api/v1/pods?fieldSelector=spec.hostNetwork=true"),
    ("dns-pods", "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app=kube-dns"),
    ("leases", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"),
];

pub async fn probe(master: &Kube, via: usize) -> Result<ClusterFacts> {
    let calls = PATHS.map(|(_, path)| Call::get(path));
    let (replies, output) = master.send(&calls, 10, Some(script!("kube/etcd-members"))).await?;
    let texts = PATHS.iter().zip(&replies).map(|((name, _), reply)| Ok((*name, reply.text()?)));
    let sections = texts.collect::<Result<BTreeMap<_, _>, String>>().map_err(anyhow::Error::msg)?;
    let section = |name| sections.get(name).copied().unwrap_or("");
    let maps: Vec<ConfigMap> = list(section("configmaps"), "ConfigMaps")?;
    let data = |name| maps.iter().find(|map| map.metadata.name.as_deref() == Some(name))?.data.as_ref();
    let document = |map, key: &str| -> Result<Value> {
        let text = data(map).and_then(|data| data.get(key)).map_or("null", String::as_str);
        serde_yaml::from_str(text).with_context(|| format!("the ConfigMap kube-system/{map} is not valid YAML"))
    };

    let config = crate::kube::documents::with_listed_args(document("kubeadm-config", "ClusterConfiguration")?);
    let version = config["kubernetesVersion"].as_str().and_then(Version::find_in);
    let nodes: Vec<Node> = list(section("nodes"), "nodes")?;
    let id = cluster_id(section("namespace"))?;
    let mut daemon_sets: Vec<DaemonSet> = list(section("daemonsets"), "DaemonSets")?;
    daemon_sets.retain(|set| set.is_proxy() || set.is_pod_network);
    let mut host_pods: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in list::<Pod>(section("pods"), "pods")? {
        host_pods.entry(pod.node.clone()).or_default().push(pod);
    }
    let deployments: Vec<Deployment> = list(section("deployments"), "Deployments")?;
    let settings = data(SETTINGS_MAP).cloned().unwrap_or_default();
    let is_known = settings.get("format").is_none_or(|format| format == "1");
    anyhow::ensure!(is_known, "a newer kbs wrote the ConfigMap kube-system/{SETTINGS_MAP}. Upgrade kbs");
    Ok(ClusterFacts {
        via,
        version: version.with_context(|| Empty { id: id.clone() })?,
        id,
        dns_pods: list(section("dns-pods"), "pods")?,
        host_pods,
        daemon_sets,
        leases: list(section("leases"), "leases")?,
        kubelet_config: document("kubelet-config", "kubelet")?,
        proxy_config: document("kube-proxy", "config.conf")?,
        settings,
        nodes: nodes.into_iter().map(|node| (node.name.clone(), node)).collect(),
        etcd: etcd::members_in(&output)?,
        dns: deployments.iter().find(|one| one.metadata.name.as_deref() == Some("coredns")).map(replicas),
        config,
    })
}

/// From kube-system, as JSON.
pub fn cluster_id(namespace: &str) -> Result<String> {
    serde_json::from_str::<Namespace>(namespace)?.metadata.uid.context("kube-system has no UID")
}

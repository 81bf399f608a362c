//! The iptables rules that pods and Services need, as the kernel has them.

use crate::facts::{ClusterFacts, HostFacts};
use crate::graph::{Context, Disturbs, Step, Work};
use crate::kube::{Component, Pod};
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use ipnet::IpNet;

pub fn probe() -> Script {
    script!("cluster/network/probe-rules")
}

fn lacking<'h>(host: &'h HostFacts, whose: &'static str) -> impl Iterator<Item = &'h str> {
    let lines = host.extra.get("rules").into_iter().flat_map(|text| text.lines());
    lines.filter_map(move |line| line.strip_prefix(whose)?.strip_prefix(' '))
}

/// A pod range whose packets the host does not forward or masquerade.
pub fn unserved_range(host: &HostFacts) -> Option<&str> {
    lacking(host, "pods").next()
}

/// The sandboxes whose `hostPort` leads nowhere. Only a new sandbox gets those rules again.
pub fn portless(host: &HostFacts) -> impl Iterator<Item = &str> {
    lacking(host, "host-port")
}

/// Whether kube-proxy takes its rules for written, and they are gone. It may not look again for an hour.
pub fn proxy_has_lost(cluster: &ClusterFacts, pods: &[IpNet], host: &HostFacts) -> bool {
    let is_used = |tool: &str| pods.iter().any(|range| range.addr().is_ipv4() == (tool == "iptables"));
    let uses_iptables = !cluster.proxy_config.is_null() && cluster.proxy_config["mode"] != "nftables";
    let has_written = host.vitals.is_well(Component::Proxy) && !host.vitals.proxy_is_unsynced;
    uses_iptables && has_written && lacking(host, "proxy").any(is_used)
}

pub fn repair_proxy(world: &World, machine: &Machine) -> Option<Step> {
    let cluster = world.cluster.filter(|cluster| proxy_has_lost(cluster, &world.spec.pods, machine.facts))?;
    let set = cluster.daemon_sets.iter().find(|set| set.is_proxy())?;
    let pod = cluster.host_pods.get(&machine.name)?.iter().find(|pod| set.owns(pod))?;
    let summary = "restart kube-proxy, whose iptables rules are gone";
    Some(Step::new(machine.index, "kube-proxy", summary, ReplacePod(pod.name.clone())).disturbing(Disturbs::Service))
}

/// Deletes this pod of kube-system, which its DaemonSet makes again.
pub struct ReplacePod(pub String);

impl Work for ReplacePod {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        cx.kubectl(&["-n", "kube-system", "delete", "pod", "--ignore-not-found", "--wait=false", "--", &self.0]).await
    }
}

/// kube-proxy and the pod network read their node's addresses, and the API's, only when they start.
pub fn restart_pods(cluster: &ClusterFacts, machine: &Machine) -> Option<Step> {
    let pods = cluster.host_pods.get(&machine.name)?.iter();
    let pods: Vec<_> = pods.filter(|pod| cluster.daemon_sets.iter().any(|set| set.owns(pod))).cloned().collect();
    let summary = "start kube-proxy and the pod network again";
    (!pods.is_empty())
        .then(|| Step::new(machine.index, "network-pods", summary, ReplacePods(pods)).disturbing(Disturbs::Service))
}

/// Deletes pods that their DaemonSets make again.
struct ReplacePods(Vec<Pod>);

impl Work for ReplacePods {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        for Pod { namespace, name, .. } in &self.0 {
            let arguments = ["-n", namespace, "delete", "pod", "--wait=false", "--ignore-not-found", "--", name];
            cx.retry_briefly(async || cx.kube().run(&arguments, "").await).await?;
        }
        Ok(())
    }
}

//! Waits for nodes and for DNS.

use super::gate::Versions;
use crate::base::joined;
use crate::graph::{Context, Work};
use crate::kube::{Lease, Node, Watch, replicas};
use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ServiceAccount;
use std::collections::BTreeMap;

/// Ends when a look at the cluster's health is likely to pass, or when the time is up. It costs the hosts nothing.
pub async fn nodes_and_dns(cx: &Context<'_>, names: &[String], versions: Versions, dns: bool) {
    let is_new = cx.cluster().is_none();
    let deployments =
        dns.then(|| Watch::<Deployment>::start(cx.kube(), "/apis/apps/v1/namespaces/kube-system/deployments"));
    let is_ready = |node: &Node| node.ready && versions.are_reported_by(node);
    let all_ready = |nodes: &BTreeMap<String, Node>| {
        names.iter().all(|name| nodes.get(name).is_some_and(is_ready)).then_some(()).ok_or(())
    };
    if !names.is_empty() && cx.nodes().until(cx.patience(), all_ready).await.is_err() {
        return;
    }

    let Some(deployments) = deployments else { return };
    // A new cluster waits for every replica. In an old one, some may sit on a dead node.
    let runs = deployments.until(cx.patience(), |deployments| {
        let (available, wanted) = deployments.get("coredns").map(replicas).unwrap_or_default();
        (available >= if is_new { wanted } else { wanted.min(1) }).then_some(()).ok_or(())
    });
    tokio::select! {
        biased;
        _ = runs => {}
        never = crate::cluster::dns::hasten_probes(cx), if is_new => match never {},
    }
}

/// The controllers start together, and one of them makes the first service account.
pub struct AwaitControllers;

impl Work for AwaitControllers {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let accounts = Watch::<ServiceAccount>::start(cx.kube(), "/api/v1/namespaces/default/serviceaccounts");
        let check =
            |all: &BTreeMap<_, _>| all.keys().next().map(drop).ok_or("the controller manager has not started".into());
        cx.until(&accounts, check).await
    }
}

pub struct AwaitHeartbeats(pub Vec<String>);

impl Work for AwaitHeartbeats {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let leases = Watch::<Lease>::start(cx.kube(), "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases");
        let first = cx.until(&leases, |all| Ok(all.clone())).await?;
        let heard = cx.until(&leases, |all| {
            let silent: Vec<_> = self.0.iter().filter(|name| all.get(*name) == first.get(*name)).collect();
            if silent.is_empty() { Ok(()) } else { Err(format!("no heartbeat from {}", joined(silent, ", "))) }
        });
        heard.await
    }
}

//! CoreDNS's pods: which resolvers they have, and how soon they are probed.

use crate::graph::{Context, Disturbs, Step, Work};
use crate::host::kubelet::resolvers::{self, POD_RESOLVERS};
use crate::kube::{Pod, replicas};
use crate::model::{Machine, Remembered, World};
use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use std::convert::Infallible;
use std::time::Duration;

pub(super) const PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app=kube-dns";
pub(super) const WHY: &str = "`kubectl -n kube-system describe pods -l k8s-app=kube-dns` says why";
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";

/// A pod keeps the resolvers that it was made with, however often its container restarts.
fn has_old_resolvers(world: &World, machine: &Machine, pod: &Pod) -> bool {
    let (wanted, facts) = (&machine.remembered, machine.facts);
    let Some(started) = pod.started.filter(|_| pod.node == machine.name && !pod.stopping) else { return false };
    if let Some(path) = wanted.args.get("resolv-conf") {
        return facts.kubelet_flag("resolv-conf") != Some(path);
    }
    if Remembered::last_applied(facts).args.contains_key("resolv-conf") {
        return true;
    }
    let due = resolvers::of(world, machine);
    if machine.is_own() && due.flag != resolvers::last_flag(machine) {
        return true;
    }
    let Some(text) = due.text else {
        let named = |config: &serde_json::Value| config["resolvConf"].as_str().map(str::to_owned);
        return world.cluster.is_some_and(|cluster| named(&cluster.kubelet_config) != named(&world.spec.kubelet));
    };
    let is_written = facts.text(POD_RESOLVERS) == Some(&text);
    // A time in the future would be true of every new pod.
    let is_newer = |modified: f64| (started as f64) < modified && modified <= facts.vitals.time;
    !is_written || facts.files.get(POD_RESOLVERS).is_some_and(|file| is_newer(file.modified))
}

/// For after the kubelets of `machines` have their settings.
pub fn replace<'m>(world: &World, mut machines: impl Iterator<Item = &'m Machine<'m>>) -> Option<Step> {
    let pods = &world.cluster.filter(|cluster| cluster.dns.is_some())?.dns_pods;
    let is_due = machines.any(|machine| pods.iter().any(|pod| has_old_resolvers(world, machine, pod)));
    is_due.then(|| {
        Step::new(None, "dns", "replace CoreDNS's pods, which have the old resolvers", ReplaceDns)
            .disturbing(Disturbs::Service)
    })
}

/// The Deployment rolls, so with resolvers that do not work an old pod goes on serving.
pub struct ReplaceDns;

impl Work for ReplaceDns {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let old: Vec<Pod> = cx.retry(async || cx.kube().list(PODS).await).await?;
        cx.kubectl(&["-n", "kube-system", "rollout", "restart", "deployment/coredns"]).await?;
        let settled = async || {
            let (deployment, pods) =
                tokio::try_join!(cx.kube().get::<Deployment>(DEPLOYMENT), cx.kube().list::<Pod>(PODS))?;
            let (stale, new): (Vec<_>, Vec<_>) =
                pods.iter().partition(|pod| old.iter().any(|one| one.name == pod.name));
            let has_rolled = stale.iter().all(|pod| pod.stopping || pod.started.is_none())
                && new.iter().filter(|pod| pod.ready).count() >= replicas(&deployment).1 as usize;
            // The wait for health says why one fails.
            let is_failing = new.iter().any(|pod| pod.keeps_failing());
            ensure!(has_rolled || is_failing, "CoreDNS's pods are not all replaced. {WHY}");
            Ok(())
        };
        cx.retry(settled).await
    }
}

/// A kubelet probes a pod every 10 s, and also whenever it changes. This spares a pod that just missed its first probe the wait.
pub async fn hasten_probes(cx: &Context<'_>) -> Infallible {
    for attempt in 0..15 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mark = format!("kbs/probed={attempt}");
        let annotate = ["-n", "kube-system", "annotate", "--overwrite", "pods", "-l", "k8s-app=kube-dns", &mark];
        // The wait that this serves reports what is wrong.
        let _ = cx.kube().run(&annotate, "").await;
    }
    std::future::pending().await
}

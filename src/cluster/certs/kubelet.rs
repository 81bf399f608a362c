//! A kubelet's login, and the authorities that its node trusts. A master signs for it, so this needs no API.

use super::progress::Change;
use crate::cluster::evict::losses::{is_alive, label};
use crate::cluster::evict::workloads::has_condition;
use crate::cluster::health::checkup::EXPIRY_NOTICE;
use crate::facts::{CA_CERTIFICATE, Certificate, KUBELET_CONFIG};
use crate::graph::{Context, Disturbs, Step, Work};
use crate::host::kubeadm;
use crate::model::notes::FORMER_CAS;
use crate::model::{Finding, Machine, World};
use crate::remote::{Script, script};
use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;

/// How long a kubelet that has restarted takes to say that its pods are not ready, as those before 1.35 do.
const FIRST_REPORT: Duration = Duration::from_secs(4);

pub struct Credentials {
    /// The master that has the authorities, and signs.
    issuer: usize,
    /// With none, the kubelet is left as it is.
    issue: Option<Script>,
    pub install: Script,
    /// The node, where its pods are waited for.
    awaited: Option<String>,
}

/// What a step does beyond giving a node the issuer's authorities.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renews {
    Nothing,
    Login,
    LoginAndServing,
}

pub fn is_shut_out(machine: &Machine) -> bool {
    let facts = machine.facts;
    facts.kubelet_login_is_damaged || facts.kubelet_certificate.as_ref().is_some_and(|own| own.expires <= facts.time)
}

/// What the kubelet will not renew by itself.
pub fn need(machine: &Machine) -> Renews {
    let facts = machine.facts;
    match facts.self_signed_serving_certificate() {
        Some(serving) if serving.expires <= facts.time + EXPIRY_NOTICE => Renews::LoginAndServing,
        _ if is_shut_out(machine) || facts.kubelet_login_is_embedded => Renews::Login,
        _ => Renews::Nothing,
    }
}

/// `then` runs on the node, once all has worked.
pub fn step(world: &World, issuer: &Machine, machine: &Machine, renews: Renews, then: Option<Script>) -> Step {
    let issue = script!("cluster/certs/issue-kubelet").var("config", super::config(world, issuer));
    let issue = kubeadm::running(world, issuer, issue.var("node", &machine.name));
    let brings_its_own = machine.facts.kubelet_flag("tls-cert-file").is_some()
        || machine.facts.text(KUBELET_CONFIG).is_some_and(|config| config.contains("tlsCertFile"));
    let endpoint = world.spec.endpoint.clone().or(issuer.facts.api_endpoint());
    let install = script!("cluster/certs/kubelet")
        .flag("new_serving", renews == Renews::LoginAndServing && !brings_its_own)
        .var("endpoint", endpoint.map(|at| format!("https://{at}")).unwrap_or_default());
    let (issuer, restarts) = (issuer.index, renews != Renews::Nothing);
    let install = then.into_iter().fold(install.behind(script!("cluster/certs/kubeconfig-lib")), Script::then);
    // `start` holds the workloads back until later.
    let has_pods = machine.facts.record.outage().is_none();
    let awaited = machine.node.filter(|node| node.ready && restarts && has_pods).map(|node| node.name.clone());
    let work = Credentials { issuer, issue: restarts.then_some(issue), install, awaited };
    match restarts {
        true => Step::new(machine.index, "kubelet-certificate", "give the kubelet a new certificate; restart it", work)
            .disturbing(Disturbs::Service),
        false => Step::new(machine.index, "trust", "trust the new authority beside the old one", work),
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    has_condition(pod, "Ready", "True")
}

impl Work for Credentials {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let issuer = cx.run.fleet.kube(self.issuer);
        let files = issuer.read_files(&[CA_CERTIFICATE]).await?;
        let ca = files.get(CA_CERTIFICATE).context("the master has no CA certificate")?.expose();
        let kubeconfig = match &self.issue {
            Some(issue) => issuer.master().read(issue).await?,
            None => String::new(),
        };
        let key = Certificate::parse(ca).context("the CA certificate cannot be read")?.key_hash;
        let script = self.install.clone().var("ca", ca).var("cluster_ca", key).var("kubeconfig", kubeconfig);
        Restart { script, awaited: self.awaited.clone() }.perform(cx).await
    }
}

/// A script that may restart a kubelet.
pub struct Restart {
    pub script: Script,
    /// The node, where its pods are waited for.
    pub awaited: Option<String>,
}

impl Work for Restart {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Some(node) = &self.awaited else { return cx.change(&self.script).await };
        let unready = async || -> Result<Vec<String>> {
            let pods: Vec<Pod> = cx.kube().list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}")).await?;
            Ok(pods.iter().filter(|pod| is_alive(pod) && !is_ready(pod)).map(label).collect())
        };
        let before = cx.retry(unready).await?;
        cx.change(&self.script).await?;

        // The next node may have the same Services' other pods.
        tokio::time::sleep(FIRST_REPORT).await;
        let are_back = async || {
            let late = unready().await?.into_iter().find(|pod| !before.contains(pod));
            ensure!(late.is_none(), "the pod {} is not ready again", late.unwrap_or_default());
            Ok(())
        };
        cx.retry(are_back).await
    }
}

/// Whether a worker has missed a change of the cluster's CA, or a restore has taken one back.
fn has_other_authorities(world: &World, machine: &Machine) -> Option<bool> {
    let cluster = world.cluster.filter(|_| !machine.facts.is_control_plane())?;
    let master = world.facts.host(cluster.via)?;
    let [own, right] = [machine.facts, master].map(|host| host.text(CA_CERTIFICATE).map(Certificate::fingerprints));
    let is_former = |fingerprint: &String| cluster.noted(FORMER_CAS).is_some_and(|all| all.contains(fingerprint));
    let differs = machine.facts.ca != master.ca || own?.difference(&right?).any(is_former);
    // Last, since it looks at every host.
    Some(differs && Change::under_way(world).is_none())
}

pub fn finding(world: &World, machine: &Machine) -> Option<Finding> {
    let message = "it trusts another CA than the cluster has now";
    has_other_authorities(world, machine)?.then(|| Finding::error("Certificate", message, "run `kbs up`"))
}

/// For `up`.
pub fn catch_up(world: &World, machine: &Machine) -> Option<Step> {
    finding(world, machine)?;
    Some(step(world, world.machine(world.cluster?.via)?, machine, Renews::LoginAndServing, None))
}

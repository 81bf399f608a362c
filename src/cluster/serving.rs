//! Approves kubelets' requests for a serving certificate, for listed nodes and their own names only.

use super::Placed;
use crate::base::joined;
use crate::facts::Certificate;
use crate::graph::{Context, Step, StepId, Work};
use crate::model::World;
use anyhow::{Result, bail};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Request;
use serde_json::json;
use std::collections::BTreeMap;
use std::net::IpAddr;
use x509_parser::prelude::{FromDer, ParsedExtension, X509CertificationRequest, parse_x509_pem};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests?fieldSelector=spec.signerName=kubernetes.io/kubelet-serving";

/// Whether the members' kubelets are about to ask for the first time.
pub fn is_new(world: &World) -> bool {
    world.spec.kubelet["serverTLSBootstrap"] == true
        && world.cluster.is_some_and(|cluster| cluster.kubelet_config["serverTLSBootstrap"] != true)
}

/// `reconfigured` has the step that gives a member's kubelet new settings, by host.
pub fn step(world: &World, placed: &[Placed], reconfigured: &BTreeMap<usize, StepId>) -> Option<Step> {
    let newly = is_new(world);
    // A member that only registers its Node again keeps the certificate that it has.
    let asks = |(machine, joined): &Placed| {
        let joined = joined.filter(|_| !machine.is_member());
        Some((joined.or(reconfigured.get(&machine.index).copied().filter(|_| newly))?, machine.name.clone()))
    };
    approving(world, placed, placed.iter().filter_map(asks).collect())
}

/// `expected` has each node whose kubelet is about to ask, with the step that makes it.
pub fn approving(world: &World, placed: &[Placed], expected: Vec<(StepId, String)>) -> Option<Step> {
    let names = |(machine, _): &Placed| {
        (machine.name.clone(), machine.facts.addresses.iter().map(|own| own.net.addr()).collect())
    };
    let registered = placed.iter().filter(|(machine, _)| machine.is_member()).filter_map(|(_, step)| *step);
    let after: Vec<_> = expected.iter().map(|(step, _)| *step).chain(registered).collect();
    let for_timers = world.spec.auto_renew == Some(true);
    let work = ApproveServing { listed: placed.iter().map(names).collect(), expected, for_timers };
    let step = Step::new(None, "serving-certificates", "approve the kubelets' serving certificates", work);
    (world.spec.kubelet["serverTLSBootstrap"] == true).then(|| step.unchanging().after(after))
}

fn requester(request: &Request) -> Option<&str> {
    request.spec.username.as_ref()?.strip_prefix("system:node:")
}

/// Whether the request asks only for the node's own name and addresses. `None` if it cannot be read.
fn is_honest(request: &Request, node: &str, addresses: &[IpAddr]) -> Option<bool> {
    let (_, pem) = parse_x509_pem(&request.spec.request.0).ok()?;
    let (_, parsed) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let subjects: Vec<_> =
        parsed.certification_request_info.subject.iter_common_name().map(|name| name.as_str().ok()).collect();
    let mut names = parsed.requested_extensions()?.flat_map(|extension| match extension {
        ParsedExtension::SubjectAlternativeName(names) => {
            names.general_names.iter().map(Certificate::name_text).collect()
        }
        _ => Vec::new(),
    });
    let is_own = |name: String| name == node || name.parse().is_ok_and(|address| addresses.contains(&address));
    Some(subjects == [request.spec.username.as_deref()] && names.all(|name| name.is_some_and(is_own)))
}

pub struct ApproveServing {
    listed: Vec<(String, Vec<IpAddr>)>,
    /// The nodes whose kubelets ask once that step has succeeded.
    pub expected: Vec<(StepId, String)>,
    for_timers: bool,
}

/// A Node's own addresses are its kubelet's word, so the masters' timers go by those that kbs saw.
async fn store_addresses(cx: &Context<'_>, listed: &[(String, Vec<IpAddr>)]) -> Result<()> {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kbs-serving", "namespace": "kube-system"}});
    let data: BTreeMap<_, _> = listed.iter().map(|(node, addresses)| (node, joined(addresses, " "))).collect();
    let write = async || {
        cx.kube().run(&["apply", "--server-side", "--validate=false", "-f", "-"], &map.to_string()).await?;
        cx.kube().patch(&["-n", "kube-system", "configmap", "kbs-serving"], &json!({"data": data})).await
    };
    cx.retry(write).await
}

impl Work for ApproveServing {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Self { listed, expected, for_timers } = self;
        if *for_timers {
            store_addresses(cx, listed).await?;
        }
        let began = cx.facts()?.time;
        let is_open = |request: &Request| request.status.as_ref().is_none_or(|status| status.conditions.is_none());
        let is_ours = |request: &Request| {
            let node = listed.iter().find(|(node, _)| requester(request) == Some(node));
            node.is_some_and(|(node, addresses)| is_honest(request, node, addresses) == Some(true))
        };
        let all_asked = async || {
            let requests: Vec<Request> = cx.kube().list(REQUESTS).await?;
            let is_new = |one: &Request| one.metadata.creation_timestamp.iter().any(|at| at.0.as_second() >= began);
            let current = || requests.iter().filter(|one| (is_open(one) || is_new(one)) && is_ours(one));
            let asked = |name: &str| current().any(|request| requester(request) == Some(name));
            match expected.iter().find(|(step, name)| cx.succeeded(*step) && !asked(name)) {
                Some((_, name)) => bail!("the kubelet of {name} has not asked for a serving certificate"),
                None => Ok(requests),
            }
        };
        for request in cx.retry(all_asked).await?.into_iter().filter(is_open) {
            let name = request.metadata.name.as_deref().unwrap_or("");
            if is_ours(&request) {
                cx.kube().run(&["certificate", "approve", "--", name], "").await?;
            } else {
                let message = format!(
                    "the certificate request {name} is not approved: it is not from a listed node, or asks for names that are not the node's"
                );
                cx.warn_of_cluster("CertificateRequest", message);
            }
        }
        Ok(())
    }
}

//! Tries the pods that controllers would make in place of evicted ones, with a dry run on the server.

use super::losses::{controller, is_alive, label};
use crate::base::items;
use crate::inventory::Inventory;
use crate::kube::batch::Call;
use crate::kube::{Kube, quantity};
use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::iter::zip;

/// The name that `ignore_checks` takes.
pub const CHECK: &str = "ReplacementPods";
/// The controllers whose template kbs can read, by API and kind.
const TEMPLATED: [(&str, &str); 4] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job"), ("v1", "ReplicationController")];
/// What the scheduler and admission have added to a pod, and a new one may not bring.
const FILLED_IN: [&str; 5] = ["nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead"];

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Refused,
    /// As when a webhook is down, which may pass.
    Undecided,
}

pub struct Objection {
    pub verdict: Verdict,
    pub message: String,
}

/// For the node of the inventory's host at `index`. One that is not listed goes by the first.
pub fn is_wanted(inventory: &Inventory, index: Option<usize>) -> bool {
    inventory.hosts.get(index.unwrap_or(0)).is_none_or(|host| !host.settings.ignores(CHECK))
}

fn template_path(namespace: &str, owner: &OwnerReference) -> Option<String> {
    let OwnerReference { api_version: api, kind, name, .. } = owner;
    let root = if api == "v1" { "api" } else { "apis" };
    let path = format!("/{root}/{api}/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
    TEMPLATED.contains(&(api.as_str(), kind.as_str())).then_some(path)
}

/// From the template of `workload`, and with none from `pod` itself. It keeps the name, which is checked last.
pub fn replacement(pod: &Pod, workload: Option<&Value>) -> Value {
    let old = json!(pod);
    let model = workload.map_or(&old, |workload| &workload["spec"]["template"]);
    let (name, mut spec) = (&old["metadata"]["name"], model["spec"].as_object().cloned().unwrap_or_default());
    spec.retain(|field, _| workload.is_some() || !FILLED_IN.contains(&field.as_str()));

    let claims: Vec<_> = workload.iter().flat_map(|set| items(&set["spec"]["volumeClaimTemplates"])).collect();
    let is_claimed = |volume: &&Value| claims.iter().any(|claim| claim["metadata"]["name"] == volume["name"]);
    let volume = |claim: &&Value| {
        let own = claim["metadata"]["name"].as_str().unwrap_or("");
        json!({"name": own, "persistentVolumeClaim": {"claimName": format!("{own}-{}", name.as_str().unwrap_or(""))}})
    };
    let others = items(&model["spec"]["volumes"]).filter(|volume| !is_claimed(volume)).cloned();
    spec.insert("volumes".into(), claims.iter().map(volume).chain(others).collect());

    let labels = [&old, model].into_iter().filter_map(|object| object["metadata"]["labels"].as_object());
    let metadata = json!({
        "name": name,
        "labels": Value::Object(labels.flat_map(Clone::clone).collect()),
        "annotations": model["metadata"]["annotations"],
        "ownerReferences": old["metadata"]["ownerReferences"],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// The old pod still counts in a dry run, so a full quota has room for its replacement. One that is overdrawn has none.
fn is_overdrawn(said: &str) -> Option<bool> {
    let (used, limits) = said.split_once(", used: ")?.1.split_once(", limited: ")?;
    let amounts = |list: &str| list.split(',').map(|pair| quantity(pair.split_once('=')?.1.trim())).collect::<Vec<_>>();
    Some(
        zip(amounts(used), amounts(limits)).any(|amounts| matches!(amounts, (Some(used), Some(limit)) if used > limit)),
    )
}

/// Without its template kbs can only guess at the pod, so that a verdict of "invalid" may be the guess's fault.
pub fn verdict(status: u16, said: &str, from_template: bool) -> Verdict {
    match status {
        // The name is taken, or the namespace is going.
        200..300 | 404 | 409 => Verdict::Accepted,
        403 if said.contains("because it is being terminated") => Verdict::Accepted,
        403 if said.contains("exceeded quota: ") && is_overdrawn(said) != Some(true) => Verdict::Accepted,
        400 | 422 if !from_template && !said.contains("denied") => Verdict::Accepted,
        400 | 403 | 422 => Verdict::Refused,
        _ => Verdict::Undecided,
    }
}

/// One trial for each controller of `pods`.
pub async fn objections(kube: &Kube, pods: &[Pod]) -> Result<Vec<Objection>> {
    let owned = pods.iter().filter(|pod| is_alive(pod));
    let owned = owned.filter_map(|pod| Some((pod, pod.metadata.namespace.as_deref()?, controller(pod)?)));
    let owned: Vec<_> = owned.unique_by(|&(.., owner)| &owner.uid).collect();
    let paths: Vec<_> = owned.iter().filter_map(|(_, namespace, owner)| template_path(namespace, owner)).collect();
    let found = kube.all(&paths.iter().map(Call::get).collect::<Vec<_>>()).await?;
    let workloads: BTreeMap<_, _> = paths.into_iter().zip(found).collect();

    let (mut calls, mut tried) = (Vec::new(), Vec::new());
    for (pod, namespace, owner) in owned {
        let workload = match template_path(namespace, owner).and_then(|path| workloads.get(&path)) {
            Some(None) => continue,
            Some(Some(workload)) if workload["spec"]["replicas"] == 0 => continue,
            found => found.and_then(Option::as_ref),
        };
        calls.push(Call::try_creating(&format!("/api/v1/namespaces/{namespace}/pods"), &replacement(pod, workload)));
        tried.push((pod, owner, workload.is_some()));
    }
    if calls.is_empty() {
        return Ok(Vec::new());
    }
    let (replies, _) = kube.send(&calls, 40, None).await?;
    let objections = replies.iter().zip(tried).filter_map(|(reply, (pod, owner, from_template))| {
        let said = reply.text().err()?;
        let message = format!("the {} {} could not replace the pod {}: {said}", owner.kind, owner.name, label(pod));
        Some(Objection { verdict: verdict(reply.status, &said, from_template), message })
    });
    Ok(objections.filter(|objection| objection.verdict != Verdict::Accepted).collect())
}

pub fn advice(objections: &[Objection]) -> String {
    let why = objections.iter().map(|objection| &objection.message).join("\n");
    format!(
        "{why}\nChange the workload or what refuses it. To evict its pods all the same, pass --ignore-checks {CHECK}"
    )
}

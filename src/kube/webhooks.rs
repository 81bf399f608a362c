//! Finds the admission webhooks that fail closed and have nothing behind them.

use super::Kube;
use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook as Webhook;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

pub struct DeadWebhook {
    pub name: String,
    /// As kubectl names it: `KIND/NAME`.
    configuration: String,
    why: String,
    /// Whether it stands in the way of creating, evicting or deleting pods.
    pub guards_pods: bool,
}

impl DeadWebhook {
    pub fn message(&self) -> String {
        let what = if self.guards_pods { "pods" } else { "the objects that it guards" };
        format!("the webhook {} fails closed and {}, so changes to {what} are refused", self.name, self.why)
    }

    pub fn fix(&self) -> String {
        format!("bring its backend back, or remove it with `kubectl delete {}`", self.configuration)
    }
}

/// Of either kind, since a mutating webhook has all the fields of a validating one.
#[derive(Deserialize)]
struct Configuration {
    metadata: ObjectMeta,
    webhooks: Option<Vec<Webhook>>,
}

fn guards_pods(webhook: &Webhook) -> bool {
    webhook.rules.iter().flatten().any(|rule| {
        rule.api_groups.iter().flatten().any(|group| group.is_empty() || group == "*")
            && rule.resources.iter().flatten().any(|name| matches!(name.split('/').next(), Some("pods" | "*")))
    })
}

/// The Service behind `webhook`, if no pod serves it.
async fn empty_service(kube: &Kube, webhook: &Webhook) -> Result<Option<String>> {
    let Some(service) = &webhook.client_config.service else { return Ok(None) };
    let (namespace, name) = (&service.namespace, &service.name);
    let slices = format!(
        "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector=kubernetes.io/service-name%3D{name}"
    );
    let slices: Vec<EndpointSlice> = kube.list(&slices).await?;
    let mut ends = slices.into_iter().flat_map(|slice| slice.endpoints);
    if ends.any(|end| end.conditions.and_then(|conditions| conditions.ready) != Some(false)) {
        return Ok(None);
    }
    let services = format!("/api/v1/namespaces/{namespace}/services?fieldSelector=metadata.name%3D{name}");
    let services: Vec<Service> = kube.list(&services).await?;
    let is_alias = services.into_iter().filter_map(|service| service.spec?.type_).any(|kind| kind == "ExternalName");
    Ok((!is_alias).then(|| format!("{namespace}/{name}")))
}

/// What the API server says to a pod that is never stored. This also meets webhooks that have a URL.
async fn refusal_of_a_pod(kube: &Kube) -> String {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "kbs-trial-"},
        "spec": {"containers": [{"name": "trial", "image": "trial"}]},
    });
    let arguments =
        ["create", "--request-timeout=20s", "--raw", "/api/v1/namespaces/default/pods?dryRun=All", "-f", "-"];
    kube.run(&arguments, &pod.to_string()).await.err().map(|error| error.to_string()).unwrap_or_default()
}

pub async fn dead(kube: &Kube) -> Result<Vec<DeadWebhook>> {
    let (mut found, refusal) = (Vec::new(), OnceCell::new());
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}s");
        for Configuration { metadata, webhooks } in kube.list(&path).await? {
            for webhook in webhooks.iter().flatten().filter(|one| one.failure_policy.as_deref() == Some("Fail")) {
                let (name, guards_pods) = (&webhook.name, guards_pods(webhook));
                let mut why =
                    empty_service(kube, webhook).await?.map(|name| format!("its Service {name} has no ready pod"));
                if why.is_none() && guards_pods {
                    let refusal = refusal.get_or_init(|| refusal_of_a_pod(kube)).await;
                    let said = refusal.split_once(&format!("failed calling webhook \"{name}\": "));
                    why = said.map(|(_, cause)| format!("does not answer ({})", cause.trim()));
                }
                let configuration = format!("{kind}/{}", metadata.name.as_deref().unwrap_or(""));
                found.extend(why.map(|why| DeadWebhook { name: name.into(), configuration, why, guards_pods }));
            }
        }
    }
    Ok(found)
}

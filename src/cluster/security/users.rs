//! Access for one person or pipeline. A certificate cannot be revoked, so each kubeconfig gets a service account of its
//! own, and the token dies with it.

use super::random_word;
use crate::base::secret::Secret;
use crate::base::{Problem, sha256};
use crate::kube::Kube;
use crate::remote::{Script, script};
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

const NAMESPACE: &str = "kbs-users";
const ACCOUNTS: &str = "/api/v1/namespaces/kbs-users/serviceaccounts";
/// On the account and its binding: the hash of the user's name, which a label could not hold as it is.
const USER: &str = "kbs/user";
/// On the account: its [`Grant`].
const GRANT: &str = "kbs/grant";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub role: String,
    pub namespace: Option<String>,
    /// In RFC 3339, in UTC.
    pub expires: String,
}

fn label(user: &str) -> String {
    sha256(user)[..32].into()
}

/// It shows in the audit log, so it starts like the user's name. No two are alike, so a new binding revives no old token.
fn account_name(user: &str, unique: &str) -> String {
    let words = user.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let start: String = words.flat_map(|word| word.chars().chain(['-'])).take(40).collect();
    format!("{}{unique}", start.to_lowercase())
}

fn binding(grant: &Grant, account: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": if grant.namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
        "metadata": {"name": format!("kbs:{account}"), "namespace": grant.namespace, "labels": {USER: label(&grant.name)}},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": grant.role},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": account}],
    })
}

async fn ensure_exists(kube: &Kube, flag: &str, kind: &str, name: &str) -> Result<()> {
    let found = kube.run(&["get", kind, "--ignore-not-found", "-o", "name", "--", name], "").await?;
    let message =
        format!("{flag}: the cluster has no {kind} `{name}`. `kubectl get {}s` lists them", kind.to_lowercase());
    ensure!(!found.trim().is_empty(), Problem::usage("usage", message));
    Ok(())
}

/// Returns the token, and `grant` with the end that the API server gave it.
pub async fn issue(kube: &Kube, grant: Grant, life: Duration) -> Result<(Secret, Grant)> {
    ensure_exists(kube, "--role", "ClusterRole", &grant.role).await?;
    if let Some(namespace) = &grant.namespace {
        ensure_exists(kube, "--namespace", "Namespace", namespace).await?;
    }
    let name = account_name(&grant.name, &random_word(8)?);
    let apply = async |objects: Value| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        kube.run(&["apply", "--server-side", "--field-manager=kbs", "--validate=false", "-f", "-"], &list).await
    };
    let account = |grant: &Grant| {
        let (labels, annotations) = (json!({USER: label(&grant.name)}), json!({GRANT: json!(grant).to_string()}));
        let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata, "automountServiceAccountToken": false})
    };
    apply(json!([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, account(&grant)])).await?;
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": life.as_secs()}});
    let answer =
        kube.run(&["create", "--raw", &format!("{ACCOUNTS}/{name}/token"), "-f", "-"], &request.to_string()).await?;
    // serde's own message may quote the token.
    let status = serde_json::from_str::<TokenRequest>(&answer).ok().and_then(|answer| answer.status);
    let (token, end) =
        status.map(|status| (status.token, status.expiration_timestamp)).context("the API server gave no token")?;
    let grant = Grant { expires: end.0.to_string(), ..grant };
    apply(json!([account(&grant), binding(&grant, &name)])).await?;
    Ok((Secret::new(token), grant))
}

/// One for each kubeconfig, expired or not.
pub async fn all(kube: &Kube) -> Result<Vec<Grant>> {
    let accounts: Vec<ServiceAccount> = kube.list(&format!("{ACCOUNTS}?labelSelector={USER}")).await?;
    let grant = |account: ServiceAccount| serde_json::from_str(account.metadata.annotations?.get(GRANT)?).ok();
    let mut grants: Vec<Grant> = accounts.into_iter().filter_map(grant).collect();
    grants.sort();
    Ok(grants)
}

/// The bindings go first: the API server remembers a token for ten seconds, and a rerun finds the user by its accounts.
/// Returns the script with which a master notes them, so that no restore brings them back.
pub async fn revoke(kube: &Kube, user: &str) -> Result<Script> {
    let selector = format!("--selector={USER}={}", label(user));
    kube.run(&["delete", "clusterrolebindings,rolebindings", "--all-namespaces", &selector], "").await?;
    let deleted = kube.run(&["delete", "serviceaccounts", "-n", NAMESPACE, &selector, "-o", "name"], "").await?;
    let accounts = deleted.lines().filter_map(|line| line.strip_prefix("serviceaccount/"));
    Ok(script!("cluster/security/note-revoked").list("accounts", accounts))
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_users_name_gives_a_valid_account_name() {
        for (user, account) in [("Ann.Lee@example.com", "ann-lee-example-com-x"), ("Иван", "x"), ("--ci 1", "ci-1-x")]
        {
            assert_eq!(super::account_name(user, "x"), account);
        }
        assert_eq!(super::account_name(&"a".repeat(300), "x").len(), 41);
    }
}

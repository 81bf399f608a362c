//! An admin kubeconfig for the operator's machine.

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

pub async fn answers(endpoint: &crate::inventory::Endpoint) -> bool {
    let connect = tokio::net::TcpStream::connect((endpoint.host.as_str(), endpoint.port));
    matches!(tokio::time::timeout(std::time::Duration::from_secs(3), connect).await, Ok(Ok(_)))
}

/// `certified` says whether the API server's certificate names the server; every one names `kubernetes`.
pub fn point_at(cluster: &mut Value, server: &str, certified: bool) {
    cluster["server"] = server.into();
    cluster["tls-server-name"] = "kubernetes".into();
    if let Some(fields) = cluster.as_object_mut().filter(|_| certified) {
        fields.shift_remove("tls-server-name");
    }
}

pub fn for_operator(admin_conf: &str, name: &str, server: &str, certified: bool) -> Result<Value> {
    let admin: Value = serde_yaml::from_str(admin_conf).ok().context("admin.conf is not valid YAML")?;
    let mut cluster = admin["clusters"][0]["cluster"].clone();
    anyhow::ensure!(cluster.is_object(), "admin.conf names no cluster");
    point_at(&mut cluster, server, certified);
    let user = format!("{name}-admin");
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user, "user": admin["users"][0]["user"]}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    }))
}

/// Its entries have names of their own, so that a merge leaves the administrator's alone.
pub fn with_token(mut config: Value, user: &str, namespace: Option<&str>, token: &str) -> Value {
    let cluster = config["clusters"][0]["name"].as_str().unwrap_or("").to_owned();
    let name = format!("{user}@{cluster}");
    let mut context = json!({"cluster": cluster, "user": name});
    namespace.into_iter().for_each(|namespace| context["namespace"] = namespace.into());
    config["users"] = json!([{"name": name, "user": {"token": token}}]);
    config["contexts"] = json!([{"name": name, "context": context}]);
    config["current-context"] = name.into();
    config
}

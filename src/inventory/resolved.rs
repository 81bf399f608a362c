//! An inventory as JSON. Serde writes each key, and this file sums up those that hold secrets or files' contents.

use super::diagnostics::without_logins;
use super::{ChartSource, Host, Inventory, Settings, Taint};
use crate::base::merge::stacked;
use crate::base::secret::{REDACTED, Secret};
use serde_json::{Map, Value, json};
use std::path::PathBuf;

/// Whether [`resolved`] stays within its limit.
pub fn fits_in_json(inventory: &Inventory) -> bool {
    /// A long text counts as several values.
    fn weight(value: &Value) -> usize {
        let fields = value.as_object().into_iter().flatten().map(|(key, field)| key.len() / 100 + weight(field));
        1 + value.as_str().map_or(0, |text| text.len() / 100)
            + fields.chain(crate::base::items(value).map(weight)).sum::<usize>()
    }
    let mut weights = std::collections::HashMap::new();
    let each = inventory
        .hosts
        .iter()
        .map(|one| *weights.entry(std::sync::Arc::as_ptr(&one.settings)).or_insert_with(|| weight(&host(one, &[]))));
    each.sum::<usize>() <= super::limits::JSON_VALUES
}

pub fn resolved(inventory: &Inventory) -> Map<String, Value> {
    let Inventory { registry, security, secrets, .. } = inventory;
    let url = |url: &Option<Secret>| url.as_ref().map(|url| without_logins(url.expose()));
    let charts = inventory.charts.iter().map(|chart| {
        let (repo, source, version) = match &chart.source {
            ChartSource::Local(path) => (&None, path.display().to_string(), &None),
            ChartSource::Remote { repo, chart, version } => (repo, chart.clone(), version),
        };
        written("name namespace chart repo version", chart, json!({"chart": source, "repo": repo, "version": version}))
    });
    let summaries = json!({
        "name": inventory.name(),
        "include": inventory.included,
        "version": inventory.version.map(|version| version.to_string()),
        "hosts": inventory.hosts.iter().map(|one| host(one, secrets)).collect::<Value>(),
        "api": {"external": inventory.api.external.as_ref().map(ToString::to_string)},
        "registry": {"auth": registry.auth.keys().collect::<Vec<_>>(), "ca": registry.ca.is_some()},
        "proxy": inventory.proxy.as_ref().map(|proxy| json!({"http": url(&proxy.http), "https": url(&proxy.https)})),
        "certs": inventory.certs.is_some(),
        "auto_renew": inventory.auto_renew,
        "security": {
            "profile": security.cis.map(|on| if on { "cis" } else { "off" }),
            "audit": security.audit.as_ref().map(Option::is_some),
            "pod_security": security.pod_security.as_ref().map(|level| level.as_deref().unwrap_or("off")),
            "oidc": security.oidc.as_ref().map(|oidc| oidc.as_ref().map_or("off", |oidc| &oidc.issuer)),
        },
        "backup": {"to": inventory.backup.to.as_ref().map(ToString::to_string)},
        "gates": inventory.gates.len(),
        "cloud": inventory.external_cloud.then_some("external"),
        "charts": charts.collect::<Value>(),
        "kubeadm": {"patches": inventory.kubeadm.patches.as_ref().map(|patches| patches.keys().collect::<Vec<_>>())},
    });
    let first = "name version hosts api.external network registry proxy etcd certs auto_renew security backup.to";
    let free_text = "/network/manifest /network/values /registry/mirrors /proxy /etcd /manifests /charts /kubeadm";
    match scrubbed_at(free_text, written(first, inventory, summaries), secrets) {
        Value::Object(document) => document,
        _ => Map::new(),
    }
}

fn host(host: &Host, secrets: &[Secret]) -> Value {
    let settings @ Settings { ssh, .. } = &*host.settings;
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let files = (settings.files.iter()).map(|file| {
        written("path mode", file, json!({"mode": format!("{:04o}", file.mode), "on_change": file.on_change.len()}))
    });
    let hooks = settings.hooks.iter().map(|(hook, commands)| (hook.as_str().to_owned(), commands.len().into()));
    let summaries = json!({
        "host": host.host,
        "role": host.role,
        "pool": host.pool,
        "nodename": host.nodename,
        "user": host.user,
        "port": host.port,
        "address": host.address,
        "join": host.join.as_ref().map(ToString::to_string),
        "taints": settings.taints.iter().map(taint).collect::<Value>(),
        "ssh": {"key": path(&ssh.key), "config": path(&ssh.config), "known_hosts": path(&ssh.known_hosts)},
        "firewall": settings.firewall.map(|managed| if managed { "auto" } else { "off" }),
        "install": {"method": settings.install.method},
        "runtime": {"config": settings.runtime.config.is_some()},
        "files": files.collect::<Value>(),
        "hooks": hooks.collect::<Map<_, _>>(),
    });
    let first = "host role pool nodename user port address join labels taints schedulable ssh.key ssh.config prevent_sudo \
                 ignore_checks firewall install.method";
    let free_text = "/labels /taints /install/mirror /kubelet /kubelet_args /sysctls /storage/mounts";
    scrubbed_at(free_text, written(first, settings, summaries), secrets)
}

/// `model` with `summaries` laid over it. The fields that `first` names lead, and the rest follow as declared.
fn written(first: &str, model: impl serde::Serialize, summaries: Value) -> Value {
    let mut order = Value::Null;
    for path in first.split(' ') {
        *path.split('.').fold(&mut order, |value, name| &mut value[name]) = Value::Null;
    }
    let layers = [json!(model), summaries];
    layers.iter().filter_map(Value::as_object).fold(order, |under, over| stacked(&under, over).into())
}

fn taint(Taint { key, value, effect }: &Taint) -> String {
    if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
}

fn scrubbed_at(pointers: &str, mut document: Value, secrets: &[Secret]) -> Value {
    for pointer in pointers.split(' ') {
        if let Some(value) = document.pointer_mut(pointer) {
            *value = scrubbed(value.take(), secrets);
        }
    }
    document
}

fn scrubbed(value: Value, secrets: &[Secret]) -> Value {
    let is_secret = |text: &str| secrets.iter().any(|secret| text.contains(secret.expose()));
    match value {
        Value::String(text) => {
            let text = if text.contains("://") { without_logins(&text) } else { text };
            if is_secret(&text) { REDACTED.into() } else { text.into() }
        }
        Value::Number(number) if is_secret(&number.to_string()) => REDACTED.into(),
        Value::Array(items) => items.into_iter().map(|item| scrubbed(item, secrets)).collect(),
        Value::Object(map) => map.into_iter().map(|(key, value)| (key, scrubbed(value, secrets))).collect(),
        other => other,
    }
}

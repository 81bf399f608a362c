//! An inventory as JSON, with no secrets and no files' contents.

use super::diagnostics::without_logins;
use super::{ChartSource, Host, HostKeys, InstallMethod, Inventory, Manifest, Settings, Taint};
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
    let Inventory { api, network, registry, kubeadm, security, backup, secrets, .. } = inventory;
    let safe = |value| scrubbed(value, secrets);
    let url = |url: &Option<Secret>| url.as_ref().map(|url| without_logins(url.expose()));
    let charts = inventory.charts.iter().map(|chart| {
        let (repo, source, version) = match &chart.source {
            ChartSource::Local(path) => (&None, path.display().to_string(), &None),
            ChartSource::Remote { repo, chart, version } => (repo, chart.clone(), version),
        };
        json!({"name": chart.name, "namespace": chart.namespace, "chart": source, "repo": repo, "version": version, "sha256": chart.sha256})
    });
    let document = json!({
        "name": inventory.name(),
        "version": inventory.version.map(|version| version.to_string()),
        "hosts": inventory.hosts.iter().map(|one| host(one, secrets)).collect::<Value>(),
        "api": {"external": api.external.as_ref().map(ToString::to_string), "vip": api.vip, "alt_names": api.alt_names},
        "network": {
            "cni": network.cni,
            "manifest": safe(network.manifest.as_ref().map(manifest).into()),
            "values": safe(json!(network.values)),
            "version": network.version,
            "pods": network.pods,
            "services": network.services,
            "nodes": network.nodes,
            "mtu": network.mtu,
            "policies": network.policies,
            "kube_proxy": network.kube_proxy,
            "dns": {"domain": network.dns_domain, "upstream": network.dns_upstream},
        },
        "registry": {
            "repository": registry.repository,
            "mirrors": safe(json!(registry.mirrors)),
            "auth": registry.auth.keys().collect::<Vec<_>>(),
            "ca": registry.ca.is_some(),
        },
        "proxy": inventory.proxy.as_ref().map(|proxy| {
            safe(json!({"http": url(&proxy.http), "https": url(&proxy.https), "except": proxy.except}))
        }),
        "etcd": inventory.etcd.as_ref().map(|etcd| safe(json!({"endpoints": etcd.endpoints}))),
        "certs": inventory.certs.is_some(),
        "auto_renew": inventory.auto_renew,
        "security": {
            "profile": security.cis.map(|on| if on { "cis" } else { "off" }),
            "encrypt_secrets": security.encrypt_secrets,
            "audit": security.audit.as_ref().map(Option::is_some),
            "pod_security": security.pod_security.as_ref().map(|level| level.as_deref().unwrap_or("off")),
            "oidc": security.oidc.as_ref().map(|oidc| oidc.as_ref().map_or("off", |oidc| &oidc.issuer)),
        },
        "backup": {
            "to": backup.to.as_ref().map(ToString::to_string),
            "every": backup.every,
            "keep": backup.keep,
            "recipients": backup.recipients,
            "s3": backup.s3.as_ref().map(|s3| json!({"endpoint": s3.endpoint, "region": s3.region})),
        },
        "gates": inventory.gates.len(),
        "cloud": inventory.external_cloud.then_some("external"),
        "default_storage_class": inventory.default_storage_class,
        "manifests": safe(inventory.manifests.iter().map(manifest).collect()),
        "charts": safe(charts.collect()),
        "kubeadm": safe(json!({
            "cluster": kubeadm.cluster,
            "init": kubeadm.init,
            "join": kubeadm.join,
            "kubelet": kubeadm.kubelet,
            "proxy": kubeadm.proxy,
            "patches": kubeadm.patches.as_ref().map(|patches| patches.keys().collect::<Vec<_>>()),
        })),
    });
    if let Value::Object(map) = document { map } else { Map::new() }
}

fn host(host: &Host, secrets: &[Secret]) -> Value {
    let Settings { ssh, install, runtime, storage, .. } = &*host.settings;
    let settings = &host.settings;
    let safe = |value| scrubbed(value, secrets);
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let files = settings.files.iter().map(
        |file| json!({"path": file.path, "mode": format!("{:04o}", file.mode), "on_change": file.on_change.len()}),
    );
    let hooks = settings.hooks.iter().map(|(hook, commands)| (hook.as_str().to_owned(), commands.len().into()));
    let mounts = (storage.mounts.iter())
        .map(|one| json!({"source": one.source, "path": one.path, "type": one.kind, "options": one.options}));
    let local = storage.local.iter().map(|one| {
        json!({"path": one.path, "size": one.size, "class": one.class, "device": one.device, "filesystem": one.filesystem})
    });
    json!({
        "host": host.host,
        "role": host.role,
        "nodename": host.nodename,
        "user": host.user,
        "port": host.port,
        "address": host.address,
        "join": host.join.as_ref().map(ToString::to_string),
        "labels": safe(json!(settings.labels)),
        "taints": safe(settings.taints.iter().map(taint).collect()),
        "schedulable": settings.schedulable,
        "ssh": {
            "key": path(&ssh.key),
            "config": path(&ssh.config),
            "jump": ssh.jump,
            "host_keys": ssh.host_keys.map(HostKeys::as_str),
            "known_hosts": path(&ssh.known_hosts),
        },
        "prevent_sudo": settings.prevent_sudo,
        "ignore_checks": settings.ignore_checks,
        "firewall": settings.firewall.map(|managed| if managed { "auto" } else { "off" }),
        "install": {
            "method": match install.method {
                InstallMethod::BuiltIn => "built-in",
                InstallMethod::Script(_) => "script",
                InstallMethod::Preinstalled => "preinstalled",
            },
            "mirror": safe(json!(install.mirror)),
            "upload": install.upload,
            "sysconfig_path": install.sysconfig_path,
            "service_path": install.service_path,
            "dropin_path": install.dropin_path,
            "kubeadm_path": install.kubeadm_path,
            "kubectl_path": install.kubectl_path,
        },
        "runtime": {
            "containerd": runtime.containerd,
            "runc": runtime.runc,
            "cni_plugins": runtime.cni_plugins,
            "socket": runtime.socket,
            "config": runtime.config.is_some(),
        },
        "kubelet_args": safe(json!(settings.kubelet_args)),
        "packages": settings.packages,
        "modules": settings.modules,
        "sysctls": safe(json!(settings.sysctls)),
        "files": files.collect::<Value>(),
        "hooks": hooks.collect::<Map<_, _>>(),
        "storage": {
            "clients": storage.clients.iter().map(|client| client.as_str()).collect::<Value>(),
            "mounts": safe(mounts.collect()),
            "local": local.collect::<Value>(),
        },
    })
}

fn taint(Taint { key, value, effect }: &Taint) -> String {
    if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
}

fn manifest(manifest: &Manifest) -> Value {
    match manifest {
        Manifest::Text { name, .. } => json!({"path": name}),
        Manifest::Url { url, sha256 } => json!({"url": url, "sha256": sha256}),
    }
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

//! The cluster's settings: the inventory's, laid over what runs or over the defaults.

use super::choices::Choices;
use super::notes::{AUTO_RENEW, CNI_VERSION, ENCRYPTED_WITH, FIRST_KEY, MONITORING, POLICIES, PROFILE};
use super::standing::name::Name;
use super::world::World;
use crate::base::merge::{Zeros, merge, merged};
use crate::base::{Problem, Version, items, joined, sha256};
use crate::facts::{ClusterFacts, ENCRYPTION_CONFIG, ENCRYPTION_FLAG, Facts, HostFacts};
use crate::inventory::security::{AUDIT_LOG_FOLDER, AUDIT_LOG_VOLUME};
use crate::inventory::{DEFAULT_PODS, DEFAULT_SERVICES, Endpoint, Inventory, POD_NETWORKS, monitoring};
use ipnet::IpNet;
use itertools::Itertools;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// The note that holds [`init_hash`], as the cluster was started.
pub const INIT: &str = "init";
const IPV6_PODS: &str = "fd00:10:244::/56";
const IPV6_SERVICES: &str = "fd00:10:96::/112";
const VOLUME_PLUGINS: &str = "/opt/libexec/kubernetes/kubelet-plugins/volume/exec/";
pub const EXTERNAL_ETCD_FILES: [&str; 3] = [
    "/etc/kubernetes/pki/external-etcd/ca.crt",
    "/etc/kubernetes/pki/external-etcd/client.crt",
    "/etc/kubernetes/pki/external-etcd/client.key",
];

#[derive(Clone, Debug)]
pub struct Spec {
    pub version: Version,
    /// `ClusterConfiguration`, `KubeletConfiguration` and `KubeProxyConfiguration`; the last is null without kube-proxy.
    pub config: Value,
    pub kubelet: Value,
    pub proxy: Value,
    /// `None` in an adopted cluster that has no `controlPlaneEndpoint`.
    pub endpoint: Option<Endpoint>,
    pub vip: Option<IpAddr>,
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    /// One of [`POD_NETWORKS`].
    pub cni: String,
    /// Of one that is a chart. `None` is the pinned release.
    pub cni_version: Option<String>,
    pub mtu: Option<u32>,
    /// Whether there is only one node, once every listed host has joined.
    pub is_single_node: bool,
    /// Whether kbs sees to it that NetworkPolicies are enforced.
    pub policies: bool,
    pub external_cloud: bool,
    pub cis: bool,
    pub monitoring: bool,
    /// `None` in a cluster that was never told, whose masters stay as they are.
    pub auto_renew: Option<bool>,
    /// What has to go on working until a migration ends. Empty at any other time.
    pub leaving: Vec<Choices>,
}

pub(super) fn ranges(config: &Value, key: &str) -> Vec<IpNet> {
    config["networking"][key].as_str().unwrap_or("").split(',').filter_map(|range| range.trim().parse().ok()).collect()
}

pub(super) fn endpoint(config: &Value) -> Option<Endpoint> {
    config["controlPlaneEndpoint"].as_str()?.parse().ok()
}

/// In a `ClusterConfiguration`.
pub fn api_flag<'c>(config: &'c Value, name: &str) -> Option<&'c str> {
    items(&config["apiServer"]["extraArgs"]).filter(|flag| flag["name"] == name).last()?["value"].as_str()
}

/// Where each node's own balancer listens.
pub fn balancer_endpoint() -> Endpoint {
    Endpoint { host: "127.0.0.1".into(), port: 7445 }
}

pub fn bind_port(inventory: &Inventory) -> u16 {
    let asked = inventory.kubeadm.init.get("localAPIEndpoint").and_then(|endpoint| endpoint["bindPort"].as_u64());
    asked.and_then(|port| port.try_into().ok()).unwrap_or(6443)
}

/// The part of `ClusterConfiguration` that the inventory's own keys set.
pub(super) fn cluster_overlay(inventory: &Inventory) -> Map<String, Value> {
    let network = &inventory.network;
    let listed = |ranges: &[IpNet]| (!ranges.is_empty()).then(|| joined(ranges, ","));
    let vip = inventory.api.vip.map(|vip| Endpoint { host: vip.to_string(), port: bind_port(inventory) });
    let chosen = inventory.api.external.clone().or(vip).or(inventory.api_is_off.then(balancer_endpoint));
    let external_etcd = inventory.etcd.as_ref().map(|etcd| {
        let [ca, cert, key] = EXTERNAL_ETCD_FILES;
        json!({"endpoints": etcd.endpoints, "caFile": etcd.ca.as_ref().map(|_| ca), "certFile": etcd.cert.as_ref().map(|_| cert), "keyFile": etcd.key.as_ref().map(|_| key)})
    });
    let overlay = json!({
        "controlPlaneEndpoint": chosen.map(|endpoint| endpoint.to_string()),
        "imageRepository": inventory.registry.repository,
        "networking": {"podSubnet": listed(&network.pods), "serviceSubnet": listed(&network.services), "dnsDomain": network.dns.domain},
        "apiServer": {"certSANs": (!inventory.api.alt_names.is_empty()).then_some(&inventory.api.alt_names)},
        "etcd": {"external": external_etcd},
    });
    without_nulls(&overlay).as_object().cloned().unwrap_or_default()
}

/// Drops the keys that were left out, which in an overlay would remove what runs.
fn without_nulls(config: &Value) -> Value {
    merged(Value::Null, config.as_object().unwrap_or(&Map::new()))
}

/// The text of a patch that sets the API server's flag for the Secrets' keys, and not only one whose name begins so.
pub fn patch_of_keys(inventory: &Inventory) -> Option<&str> {
    let mut texts = inventory.kubeadm.patches.iter().flatten().map(|(_, text)| text.as_str());
    texts.find(|text| text.split(ENCRYPTION_FLAG).skip(1).any(|rest| !rest.starts_with('-')))
}

/// An inventory that sets the API server's flag itself, even to nothing, looks after the keys for Secrets itself.
pub fn has_own_keys(inventory: &Inventory) -> bool {
    inventory.kubeadm.api_flag(ENCRYPTION_FLAG).is_some() || patch_of_keys(inventory).is_some()
}

/// With no `file`, the flag is taken out.
fn with_keys(config: Value, file: Option<&str>) -> Value {
    let flag = json!({"extraArgs": [{"name": ENCRYPTION_FLAG, "value": file}]});
    merged(config, &Map::from_iter([("apiServer".into(), flag)]))
}

/// The API server's pod mounts the certificates' folder, and kbs's file is in the usual one.
fn sees_kbss_keys(inventory: &Inventory) -> bool {
    let folder = inventory.kubeadm.cluster.get("certificatesDir").and_then(Value::as_str);
    folder.is_none_or(|folder| std::path::Path::new(ENCRYPTION_CONFIG).starts_with(folder))
}

/// A kubelet does not start with fields for graceful shutdown that disagree, so the default yields to any word on it.
fn decides_on_shutdown(inventory: &Inventory) -> bool {
    let own = inventory.hosts.iter().map(|host| &host.settings).unique_by(|settings| std::sync::Arc::as_ptr(settings));
    let own = own.map(|settings| json!([settings.kubelet, settings.kubelet_args]));
    let mut texts =
        own.chain([json!([inventory.kubeadm.kubelet, inventory.kubeadm.patches])]).map(|all| all.to_string());
    texts.any(|text| text.contains("shutdownGracePeriod") || text.contains("GracefulNodeShutdown"))
}

fn defaults(inventory: &Inventory, facts: &Facts, version: Version) -> ClusterFacts {
    let mut addresses = facts.all_reached().flat_map(|host| &host.addresses).map(|own| own.net.addr()).peekable();
    let is_unsaid = inventory.network.pods.is_empty() && inventory.network.services.is_empty();
    let only_ipv6 = is_unsaid && addresses.peek().is_some() && addresses.all(|address| address.is_ipv6());
    let (pods, services) = if only_ipv6 { (IPV6_PODS, IPV6_SERVICES) } else { (DEFAULT_PODS, DEFAULT_SERVICES) };
    // While the API is down, a master's manifest still says where its images come from.
    let repository = facts.all_reached().find_map(|host| Some(host.api_image()?.split_once("/kube-apiserver")?.0));
    let mut config = without_nulls(&json!({
        "clusterName": inventory.name(),
        "kubernetesVersion": format!("v{version}"),
        "controlPlaneEndpoint": balancer_endpoint().to_string(),
        "networking": {"podSubnet": pods, "serviceSubnet": services, "dnsDomain": "cluster.local"},
        "imageRepository": repository.filter(|_| facts.identity.is_some()),
    }));
    let has_keys = |host: &HostFacts| host.api_flag(ENCRYPTION_FLAG) == Some(ENCRYPTION_CONFIG);
    let encrypts = match (inventory.security.encrypt_secrets, &facts.identity) {
        (Some(true), _) => true,
        (_, Some(_)) => facts.all_reached().any(has_keys),
        (Some(false), None) => false,
        (None, None) => !has_own_keys(inventory) && sees_kbss_keys(inventory),
    };
    if encrypts {
        config = with_keys(config, Some(ENCRYPTION_CONFIG));
    }
    // The usual folder is under /usr, and the controller manager's pod does not start where it cannot be made.
    let plugins = facts.all_reached().any(|host| host.usr_read_only).then_some(VOLUME_PLUGINS);
    let flags =
        [("cloud-provider", inventory.external_cloud.then_some("external")), ("flex-volume-plugin-dir", plugins)];
    let flags: Vec<_> =
        flags.into_iter().filter_map(|(name, value)| Some(json!({"name": name, "value": value?}))).collect();
    if !flags.is_empty() {
        config["controllerManager"] = json!({"extraArgs": flags});
    }
    // Preflight lets such a host through only if the operator said so.
    let has_old_cgroups = version.minor >= 35 && facts.all_reached().any(|host| !host.cgroup_v2);
    let ends_pods = !decides_on_shutdown(inventory);
    let kubelet_config = without_nulls(&json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd",
        "volumePluginDir": plugins, "failCgroupV1": has_old_cgroups.then_some(false),
        // Ubuntu's logind lets no program delay a shutdown for longer.
        "shutdownGracePeriod": ends_pods.then_some("30s"), "shutdownGracePeriodCriticalPods": ends_pods.then_some("10s"),
    }));
    let proxy_config = json!({"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"});
    let proxy_config = if inventory.network.kube_proxy == Some(false) { Value::Null } else { proxy_config };
    ClusterFacts { config, kubelet_config, proxy_config, ..ClusterFacts::default() }
}

/// The pod network that runs, as far as kbs can tell. `None` where there is none yet.
fn running_cni(facts: &Facts, cluster: &ClusterFacts, asked: Option<&str>) -> Option<&'static str> {
    if let Some(noted) = cluster.settings.get("cni") {
        return POD_NETWORKS.iter().copied().find(|name| name == noted);
    }
    let mut members = facts.all_reached().filter_map(|host| Some((host, cluster.nodes.get(host.node_name()?)?)));
    members.find_map(|(host, node)| {
        let (path, _) = host.cni_configs().next()?;
        // A bridge is known by what its file says, and any other by its file's name. A chart is not kbs's until it is named.
        let is_it =
            |name: &&str| (*name == "flannel" || *name != "bridge" && asked == Some(name)) && path.contains(name);
        let named = POD_NETWORKS.iter().copied().find(is_it).unwrap_or("none");
        Some(if host.has_bridge(&node.pod_ranges) { "bridge" } else { named })
    })
}

impl Spec {
    /// `running` is the cluster's own word, or a backup's.
    pub fn new(inventory: &Inventory, facts: &Facts, running: Option<&ClusterFacts>, version: Version) -> Self {
        let fresh = defaults(inventory, facts, version);
        let base = running.unwrap_or(&fresh);
        let mut config = merged(base.config.clone(), &cluster_overlay(inventory));
        // A session lets another name through only to a renaming or a restore.
        let is_named = running.is_some_and(|cluster| Name::of(cluster).is_chosen);
        if let Some(name) = inventory.name.as_deref().filter(|_| is_named) {
            config["clusterName"] = name.into();
        }
        merge(&mut config, &inventory.kubeadm.cluster);
        // kubeadm refuses both, and `local` is for after a migration or an adoption, or comes from `monitoring`.
        let is_on_nodes = running.is_some_and(ClusterFacts::has_outer_etcd);
        let is_spare = inventory.etcd_is_off || is_on_nodes || monitoring::is_all_of_etcds_settings(inventory);
        if is_spare && config["etcd"]["external"].is_object() {
            config["etcd"] = json!({"external": config["etcd"]["external"].take()});
        }
        // An `apiServer:` with nothing under it removes every flag, and without this one no Secret can be read.
        let keys = api_flag(&base.config, ENCRYPTION_FLAG);
        if keys.is_some() && inventory.kubeadm.cluster.get("apiServer").is_some_and(Value::is_null) {
            config = with_keys(config, keys);
        }
        if let Some(Value::Array(volumes)) = config.pointer_mut("/apiServer/extraVolumes") {
            // A pod cannot mount one path twice, and the user's mount serves as well.
            let is_kbss = |volume: &Value| volume["name"] == AUDIT_LOG_VOLUME;
            let is_mounted = volumes.iter().any(|volume| volume["mountPath"] == AUDIT_LOG_FOLDER && !is_kbss(volume));
            volumes.retain(|volume| !(is_mounted && is_kbss(volume)));
        }
        let noted = |key| base.settings.get(key);
        let asked = inventory.network.cni.as_deref();
        let cni = running.and_then(|cluster| running_cni(facts, cluster, asked)).or(asked);
        let cni = cni.unwrap_or(if running.is_some() { "none" } else { POD_NETWORKS[0] });
        let proxy = (!base.proxy_config.is_null())
            .then(|| merged(base.proxy_config.clone(), &monitoring::proxy_overlay(inventory)));
        let had_policies = running.map_or(cni == "flannel", |cluster| cluster.noted(POLICIES).is_some());
        let auto_renew = inventory.auto_renew.or_else(|| noted(AUTO_RENEW)?.parse().ok());
        Self {
            version,
            kubelet: merged(base.kubelet_config.clone(), &inventory.kubeadm.kubelet),
            proxy: proxy.unwrap_or_default(),
            endpoint: endpoint(&config),
            // In an adopted cluster something else holds the address.
            vip: noted("vip").and_then(|vip| vip.parse().ok()).or(inventory.api.vip.filter(|_| running.is_none())),
            pods: ranges(&config, "podSubnet"),
            services: ranges(&config, "serviceSubnet"),
            cni: cni.into(),
            cni_version: inventory.network.version.as_ref().or(noted(CNI_VERSION)).cloned(),
            mtu: inventory.network.mtu.or_else(|| noted("mtu")?.parse().ok()),
            is_single_node: inventory.hosts.len() == 1 && base.nodes.len() <= 1,
            policies: inventory.network.policies.unwrap_or(had_policies),
            external_cloud: inventory.external_cloud || noted("cloud").is_some(),
            cis: inventory.security.cis.unwrap_or(noted(PROFILE).is_some_and(|name| name == "cis")),
            monitoring: inventory.monitoring.unwrap_or(base.noted(MONITORING).is_some()),
            auto_renew: auto_renew.or(running.is_none().then_some(true)),
            leaving: Vec::new(),
            config,
        }
    }

    /// The pods' ranges, and then those that they are leaving.
    pub fn all_pods(&self) -> Vec<IpNet> {
        self.pods.iter().chain(self.leaving.iter().flat_map(|old| &old.pods)).copied().unique().collect()
    }

    /// The floating address, and then those that nodes are leaving.
    pub fn all_vips(&self) -> Vec<IpAddr> {
        self.vip.into_iter().chain(self.leaving.iter().filter_map(|old| old.vip)).unique().collect()
    }

    /// Whether kbs's own file holds the keys for Secrets.
    pub fn encrypts(&self) -> bool {
        api_flag(&self.config, ENCRYPTION_FLAG) == Some(ENCRYPTION_CONFIG)
    }

    /// The same, with or without kbs's keys for Secrets.
    pub fn encrypting(&self, on: bool) -> Self {
        Self { config: with_keys(self.config.clone(), on.then_some(ENCRYPTION_CONFIG)), ..self.clone() }
    }

    pub fn has_own_network(&self) -> bool {
        self.cni != "none"
    }

    pub fn uses_balancer(&self) -> bool {
        self.endpoint == Some(balancer_endpoint())
    }

    /// One that leads all nodes to the same place, as each node's own balancer does not.
    pub fn shared_endpoint(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref().filter(|_| !self.uses_balancer())
    }

    pub fn stacked(&self) -> bool {
        self.config["etcd"]["external"].is_null()
    }

    pub fn etcd_folder(&self) -> &str {
        self.config["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd")
    }

    pub fn repository(&self) -> &str {
        self.config["imageRepository"].as_str().unwrap_or("registry.k8s.io")
    }

    pub fn domain(&self) -> &str {
        self.config["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local")
    }

    /// What a new cluster notes in kbs's ConfigMap.
    pub fn notes(&self, inventory: &Inventory) -> BTreeMap<&'static str, String> {
        let mut notes = BTreeMap::from([("format", "1".to_owned()), ("cni", self.cni.clone())]);
        notes.extend([("settings", settings_hash(inventory)), (INIT, init_hash(inventory))]);
        notes.extend(self.vip.map(|vip| ("vip", vip.to_string())));
        notes.extend(self.mtu.map(|mtu| ("mtu", mtu.to_string())));
        notes.extend(self.policies.then(|| (POLICIES, "true".into())));
        notes.extend(self.external_cloud.then(|| ("cloud", "external".into())));
        notes.extend(self.cis.then(|| (PROFILE, "cis".into())));
        notes.extend(self.monitoring.then(|| (MONITORING, "true".into())));
        notes.extend(self.auto_renew.map(|on| (AUTO_RENEW, on.to_string())));
        notes.extend(self.encrypts().then(|| (ENCRYPTED_WITH, FIRST_KEY.into())));
        notes
    }

    /// What the inventory would change that `up` cannot.
    pub fn refusals(&self, inventory: &Inventory, cluster: &ClusterFacts) -> Vec<Problem> {
        let running = Choices::of(cluster, &self.cni);
        let asked = running.under(inventory, cluster);
        let mut reasons = Vec::new();
        for change in running.changes_to(&asked) {
            let advice = if change.key == "etcd" && running.stacked { OFF_THE_MASTERS } else { MIGRATE };
            reasons.push(format!("{} is {}, and the inventory says {}. {advice}", change.key, change.from, change.to));
        }
        let has_local = inventory.kubeadm.cluster.get("etcd").is_some_and(|etcd| etcd["local"].is_object());
        if has_local && cluster.has_outer_etcd() && !monitoring::is_all_of_etcds_settings(inventory) && !asked.stacked {
            let why = "`kubeadm.cluster.etcd.local` does not reach an etcd that is a service. Leave it out, or run `kbs adopt`";
            reasons.push(why.into());
        }
        let folders = [
            ("etcd's dataDir", "/etcd/local/dataDir", "/var/lib/etcd"),
            ("kubeadm's certificatesDir", "/certificatesDir", "/etc/kubernetes/pki"),
        ];
        for (what, at, usual) in folders {
            let [old, new] = [&cluster.config, &self.config].map(|all| all.pointer(at).and_then(Value::as_str));
            let [old, new] = [old, new].map(|folder| folder.unwrap_or(usual));
            reasons.extend((old != new).then(|| {
                format!(
                    "{what} cannot change: it is {old}, and the inventory says {new}. Put it back or leave it out. For \
                     another disk, drain one master at a time, and have `storage.mounts` put the disk at {old}"
                )
            }));
        }
        reasons.into_iter().map(|why| Problem::refused("Unchangeable", why)).collect()
    }
}

pub const MIGRATE: &str = "Run `kbs migrate` to change it, or put it back";
pub const OFF_THE_MASTERS: &str = "kbs moves etcd only onto the masters. Put it back or leave it out. To give etcd hosts \
    of its own, make those the masters, with `schedulable: false`";

/// Of the settings that pass through kubeadm.
pub fn settings_hash(inventory: &Inventory) -> String {
    sha256(json!([inventory.kubeadm.cluster, inventory.kubeadm.kubelet, inventory.kubeadm.proxy]).to_string())
}

/// Of the settings that only a new cluster takes.
pub fn init_hash(inventory: &Inventory) -> String {
    let mut init = json!(inventory.kubeadm.init);
    init.sort_all_objects();
    sha256(init.to_string())
}

pub fn zeros(world: &World, cluster: &ClusterFacts) -> Zeros {
    let is_applied = cluster.noted("settings") == Some(&settings_hash(world.inventory));
    if is_applied { Zeros::WereDropped } else { Zeros::Count }
}

//! A validated inventory. Paths are absolute, and the files that it names are already read.
//! `None` means that a key was left out, which on a running cluster means "what runs now".

use super::Backup;
use super::security::Security;
use crate::base::secret::Secret;
use crate::base::{Version, VersionSpec};
use ipnet::IpNet;
use serde::Serialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    /// `name`. Where it is left out, see [`Inventory::name`].
    pub name: Option<String>,
    pub version: Option<VersionSpec>,
    /// Masters first, each role in the order written.
    pub hosts: Vec<Host>,
    /// The top-level host settings.
    pub defaults: Arc<Settings>,
    pub api: Api,
    pub network: Network,
    pub registry: Registry,
    pub proxy: Option<Proxy>,
    pub etcd: Option<ExternalEtcd>,
    pub certs: Option<Authority>,
    pub auto_renew: Option<bool>,
    /// What it asks of kubeadm and of the masters' files is part of `kubeadm` and of their settings too.
    pub security: Security,
    pub backup: Backup,
    pub gates: Vec<String>,
    pub external_cloud: bool,
    pub default_storage_class: Option<String>,
    /// In order, with folders expanded.
    pub manifests: Vec<Manifest>,
    pub charts: Vec<Chart>,
    /// A key that is left out retires nothing, and an empty list retires all.
    pub has_manifests_key: bool,
    pub has_charts_key: bool,
    pub kubeadm: Kubeadm,
    /// Values that output must never show: passwords, keys, and credentials in URLs.
    pub secrets: Vec<Secret>,
}

impl Inventory {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("kubernetes")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Master,
    #[default]
    Worker,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Worker => "worker",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    /// A name, an alias or an address, with no user, port or brackets.
    pub host: String,
    /// From `user@host`, else `ssh.user`.
    pub user: Option<String>,
    /// From `host:port`, else `ssh.port`.
    pub port: Option<u16>,
    pub role: Role,
    pub nodename: Option<String>,
    pub address: Option<IpAddr>,
    pub join: Option<Endpoint>,
    /// Top-level, group and host settings, merged. Hosts with equal settings share them.
    pub settings: Arc<Settings>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// With no brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn of_url(url: &str) -> Option<Self> {
        url.strip_prefix("https://")?.parse().ok()
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub ssh: Ssh,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub prevent_sudo: bool,
    /// In lower case.
    pub ignore_checks: Vec<String>,
    /// Whether kbs looks after the firewall.
    pub firewall: Option<bool>,
    pub install: Install,
    pub runtime: Runtime,
    /// Flag names with no leading dashes.
    pub kubelet_args: Option<BTreeMap<String, String>>,
    pub packages: Vec<String>,
    pub modules: Vec<String>,
    pub sysctls: BTreeMap<String, String>,
    pub files: Vec<HostFile>,
    pub hooks: BTreeMap<Hook, Vec<String>>,
    pub schedulable: Option<bool>,
    pub storage: Storage,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ssh {
    pub key: Option<PathBuf>,
    pub config: Option<PathBuf>,
    /// As ssh's `ProxyJump` takes it.
    pub jump: Option<String>,
    pub host_keys: Option<HostKeys>,
    pub known_hosts: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostKeys {
    AcceptNew,
    Strict,
    Off,
}

impl HostKeys {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AcceptNew => "accept-new",
            Self::Strict => "strict",
            Self::Off => "off",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Install {
    pub method: InstallMethod,
    /// With no trailing slash.
    pub mirror: Option<String>,
    pub upload: bool,
    pub sysconfig_path: Option<String>,
    pub service_path: Option<String>,
    pub dropin_path: Option<String>,
    /// A bare command name, or an absolute path.
    pub kubeadm_path: Option<String>,
    pub kubectl_path: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InstallMethod {
    #[default]
    BuiltIn,
    /// `script` or `inline`, as UTF-8 with Unix line ends.
    Script(Arc<str>),
    /// `auto: false` with no script.
    Preinstalled,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Runtime {
    pub containerd: Option<Version>,
    pub runc: Option<Version>,
    pub cni_plugins: Option<Version>,
    /// Always starts with `unix://`.
    pub socket: Option<String>,
    pub config: Option<toml::Table>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostFile {
    pub path: String,
    pub content: Arc<[u8]>,
    pub mode: u32,
    pub on_change: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    BeforeInstall,
    BeforeJoin,
    AfterJoin,
    BeforeDrain,
    BeforeUpgrade,
    AfterUpgrade,
}

impl Hook {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BeforeInstall => "before_install",
            Self::BeforeJoin => "before_join",
            Self::AfterJoin => "after_join",
            Self::BeforeDrain => "before_drain",
            Self::BeforeUpgrade => "before_upgrade",
            Self::AfterUpgrade => "after_upgrade",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    pub clients: Vec<StorageClient>,
    pub mounts: Vec<Mount>,
    pub local: Vec<LocalVolume>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StorageClient {
    Nfs,
    Iscsi,
    Rbd,
    Cephfs,
    Cifs,
    Gluster,
    Xfs,
    Ext4,
}

impl StorageClient {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nfs => "nfs",
            Self::Iscsi => "iscsi",
            Self::Rbd => "rbd",
            Self::Cephfs => "cephfs",
            Self::Cifs => "cifs",
            Self::Gluster => "gluster",
            Self::Xfs => "xfs",
            Self::Ext4 => "ext4",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub source: String,
    pub path: String,
    /// `type`.
    pub kind: Option<String>,
    pub options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalVolume {
    pub path: String,
    /// A Kubernetes quantity.
    pub size: String,
    /// `local` unless set.
    pub class: String,
    pub device: Option<String>,
    /// `ext4` unless set, or `xfs`.
    pub filesystem: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Api {
    pub external: Option<Endpoint>,
    pub vip: Option<IpAddr>,
    pub alt_names: Vec<String>,
}

pub const DEFAULT_PODS: &str = "10.244.0.0/16";
pub const DEFAULT_SERVICES: &str = "10.96.0.0/12";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// One of [`super::POD_NETWORKS`].
    pub cni: Option<String>,
    pub manifest: Option<Manifest>,
    /// Of a pod network that is a chart.
    pub values: Map<String, Value>,
    pub version: Option<String>,
    /// Empty where left out; two for dual stack.
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    pub nodes: Vec<IpNet>,
    pub mtu: Option<u32>,
    pub kube_proxy: Option<bool>,
    pub policies: Option<bool>,
    pub dns_domain: Option<String>,
    pub dns_upstream: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry {
    pub repository: Option<String>,
    /// From a registry's host to its mirror's URL.
    pub mirrors: BTreeMap<String, String>,
    /// By a registry's `host[:port]`.
    pub auth: BTreeMap<String, Credentials>,
    /// PEM.
    pub ca: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Credentials {
    pub username: String,
    pub password: Secret,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proxy {
    /// URLs, which may hold a password.
    pub http: Option<Secret>,
    pub https: Option<Secret>,
    pub except: Vec<String>,
}

/// Certificates and the key are PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<Secret>,
}

/// PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct Authority {
    pub cert: String,
    pub key: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Manifest {
    /// `name` is the path relative to the inventory's folder, so it is the same in every checkout.
    Text {
        name: String,
        text: Arc<str>,
    },
    Url {
        url: String,
        sha256: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chart {
    pub name: String,
    pub source: ChartSource,
    pub sha256: Option<String>,
    /// `default` unless set.
    pub namespace: String,
    pub values: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChartSource {
    /// A folder or a packaged chart.
    Local(PathBuf),
    /// `chart` is a name in `repo`, or with no `repo` an `oci://` reference.
    Remote { repo: Option<String>, chart: String, version: Option<String> },
}

/// Merged into what kbs generates. Every `extraArgs` and `kubeletExtraArgs` here is a list of
/// `{name, value}` whose value is a string, or null to remove the flag.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubeadm {
    pub cluster: Map<String, Value>,
    pub init: Map<String, Value>,
    pub join: Map<String, Value>,
    pub kubelet: Map<String, Value>,
    pub proxy: Map<String, Value>,
    /// File names to their text.
    pub patches: Option<BTreeMap<String, String>>,
}

impl Kubeadm {
    /// `Some(None)` where the inventory removes the flag.
    pub fn api_flag(&self, name: &str) -> Option<Option<&str>> {
        let flag = crate::base::items(&self.cluster.get("apiServer")?["extraArgs"]).filter(|flag| flag["name"] == name);
        Some(flag.last()?["value"].as_str())
    }
}

impl Settings {
    pub fn ignores(&self, check: &str) -> bool {
        self.ignore_checks.iter().any(|name| name == "all" || name.eq_ignore_ascii_case(check))
    }
}

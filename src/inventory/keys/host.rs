//! The keys of a host. Its settings lie over those around it: maps merge, lists add up, the nearest scalar wins.

use super::prelude::*;
use crate::base::Version;
use crate::base::secret::holds_a_private_key;
use crate::inventory::{free_form, hosts};
use itertools::Itertools;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use strum::{EnumString, IntoStaticStr};

pub const POOL_LABEL: &str = "kbs/pool";

// Hosts are checked where their ranges are expanded.
const HOST: Shape = Either(is::anything, &Table(&[NodeKeys::KEYS, Settings::KEYS]));
pub const HOST_OR_GROUP: Shape = Either(is::anything, &Table(&[NodeKeys::KEYS, GroupKeys::KEYS, Settings::KEYS]));

keys! {
    /// `build::members` reads these and the group's into each `Host`.
    pub struct NodeKeys {
        /// `[user@]host[:port]`, an alias from ssh_config, or a range such as `node[01:12]`.
        "host": Text(is::anything), Live;
        /// The node's name. Default: the host's name, in lower case.
        "nodename": Text(is::nodename), MIGRATE;
        /// The IP address that other nodes use. Default: the one in `network.nodes`, else `host`, else the default route's.
        "address": Text(is::address), Command("kbs readdress");
        /// The API address to join through, as `host[:port]`. Default: a healthy master.
        "join": Text(is::endpoint), Next("join");
    };

    pub struct GroupKeys {
        /// In place of `host`: hosts that share this entry's settings.
        "hosts": List(&HOST), Live;
        /// The group's name, for `--limit`, `add-worker --pool` and the node's label `kbs/pool`.
        "pool": Text(is::pool), Live;
    };

    pub struct Settings {
        /// How to log in. What is left out is as ssh itself would have it.
        "ssh": Ssh::TABLE, ByKey => ssh: Ssh;
        /// The node's labels.
        "labels": Map(is::label_key, &TextOrEmpty(is::label_value)), Live => labels: BTreeMap<String, String>;
        /// The node's taints, as `key[=value]:Effect` or as maps.
        "taints": List(&Either(is::taint, &TaintKeys::TABLE)), Live => taints: Vec<Taint>;
        /// Never use sudo; the login must be root. Default: `false`.
        "prevent_sudo": Bool, Steers => prevent_sudo: bool;
        /// Preflight checks to let through, kubeadm's or kbs's own, in any letter case; or `all`.
        "ignore_checks": List(&Text(is::check_names)), Steers => ignore_checks: Vec<String>;
        /// `auto` opens what the cluster needs in firewalld or ufw, where one is on. Default: `auto` on a new host, and as it is on a member.
        "firewall": Choice(&["auto", "off"]), Live => firewall: Option<bool> = Builder::switch;
        /// How kubeadm, the kubelet and kubectl get onto the host.
        "install": Install::TABLE, ByKey => install: Install;
        /// The container runtime. A working one that is already there is kept.
        "runtime": Runtime::TABLE, ByKey => runtime: Runtime;
        /// KubeletConfiguration fields, laid over `kubeadm.kubelet`.
        "kubelet": FreeForm, Roll => kubelet: Fields;
        /// Flags for the kubelet.
        "kubelet_args": Map(is::flag_name, &TextOrEmpty(is::kubelet_value)), Roll
            => kubelet_args: Option<BTreeMap<String, String>>;
        /// OS packages to install.
        "packages": List(&Text(is::package)), Live => packages: Vec<String>;
        /// Kernel modules to load, now and at boot.
        "modules": List(&Text(is::module)), Live => modules: Vec<String>;
        /// Kernel settings, now and at boot.
        "sysctls": Map(is::sysctl, &Text(is::line)), Live => sysctls: BTreeMap<String, String>;
        /// Files to put on the host.
        "files": List(&HostFile::TABLE), Live => files: Vec<HostFile>;
        /// Shell commands, run as root on the host, once for each such event.
        "hooks": HookKeys::TABLE, ByKey => hooks: BTreeMap<Hook, Vec<String>>;
        /// Let a master run ordinary pods. Default: only in a cluster with no workers.
        "schedulable": Bool, Live => schedulable: Option<bool>;
        /// What the node needs to mount volumes.
        "storage": Storage::TABLE, ByKey => storage: Storage;
    } then added_up;

    pub struct TaintKeys {
        /// The taint's key.
        required "key": Text(is::label_key), Live;
        /// Its value.
        "value": Text(is::label_value), Live;
        /// What it does to pods that do not tolerate it.
        required "effect": Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]), Live;
    };

    /// The user and the port are the `Host`'s.
    #[derive(Eq, Hash)]
    pub struct Ssh {
        /// The user to log in as. `user@host` overrides it.
        "user": Text(is::user), Steers;
        /// The SSH port. `host:port` overrides it.
        "port": Number(1, 65535), Steers;
        /// A private key's file, for the jump host too.
        "key": PATH, Steers => #[serde(skip)] key: Option<PathBuf> = Builder::existing_ssh_path;
        /// An ssh_config file.
        "config": PATH, Steers => #[serde(skip)] config: Option<PathBuf> = Builder::existing_ssh_path;
        /// A jump host as `[user@]host[:port]`, several joined by commas, or `none`.
        "jump": Text(hosts::jump), Steers => jump: Option<String>;
        /// How host keys are checked, for the jump host too. Default: as in ssh_config, else `accept-new`.
        "host_keys": Choice(&["accept-new", "strict", "off"]), Steers => host_keys: Option<HostKeys>;
        /// The known_hosts file, which need not exist yet.
        "known_hosts": PATH, Steers => #[serde(skip)] known_hosts: Option<PathBuf> = Builder::ssh_path;
    };

    pub struct Install {
        /// Use the built-in script. `false` with no script expects kubeadm to be there. Default: `true`.
        "auto": Bool, Next("install");
        /// A script that replaces the built-in install. It runs as root, and must install `$KBS_VERSION`.
        "script": PATH, Next("install");
        /// In place of `script`: the script's text.
        "inline": Verbatim(is::script), Next("install");
        /// Another spelling of `version`.
        "version": Text(is::kubernetes_version), Command("kbs upgrade");
        /// A server that has `https://HOST/PATH` as `MIRROR/HOST/PATH`.
        "mirror": Text(is::base_url), Steers => mirror: Option<String>;
        /// Download once on this machine, and send the files over SSH. Default: `false`.
        "upload": Bool, Steers => upload: bool;
        /// Where the kubelet's environment file goes.
        "sysconfig_path": Text(is::host_path), Roll => sysconfig_path: Option<String>;
        /// Where the kubelet's unit goes.
        "service_path": Text(is::host_path), Roll => service_path: Option<String>;
        /// Where kubeadm's drop-in for that unit goes.
        "dropin_path": Text(is::host_path), Roll => dropin_path: Option<String>;
        /// kubeadm on the host: a command's name or an absolute path.
        "kubeadm_path": Text(is::command), Live => kubeadm_path: Option<String>;
        /// kubectl on the host: a command's name or an absolute path.
        "kubectl_path": Text(is::command), Live => kubectl_path: Option<String>;
    } and {
        pub method: InstallMethod,
    } then with_method;

    pub struct Runtime {
        /// containerd's version. Default: pinned in kbs.
        "containerd": Text(is::full_version), Command("kbs upgrade") => containerd: Option<Version>;
        /// runc's version. Default: pinned in kbs.
        "runc": Text(is::full_version), Command("kbs upgrade") => runc: Option<Version>;
        /// The CNI plugins' version. Default: pinned in kbs.
        "cni_plugins": Text(is::full_version), Command("kbs upgrade") => cni_plugins: Option<Version>;
        /// Use the runtime at this socket, and install none.
        "socket": Text(is::socket), Rejoin => socket: Option<String>;
        /// TOML text, merged into containerd's configuration.
        "config": Toml, Roll => #[serde(skip)] config: Option<toml::Table>;
    };

    #[derive(Eq)]
    pub struct HostFile {
        /// The absolute path on the host.
        required "path": Text(is::file_path), Live => path: String;
        /// The local file to copy.
        "source": PATH, Live;
        /// In place of `source`: the file's text.
        "content": Verbatim(is::anything), Live;
        /// Octal permissions. Default: `0644`, or `0600` for a file that holds a private key.
        "mode": Text(is::mode), Live;
        /// Commands that run as root after the file is written or changed.
        "on_change": COMMANDS, Next("change of the file") => on_change: Vec<String>;
    } and {
        pub content: Arc<[u8]>,
        pub mode: u32,
    } then with_content;

    pub struct HookKeys {
        /// Run before anything is installed.
        "before_install": COMMANDS, Next("join");
        /// Run before the node joins or seeds the cluster.
        "before_join": COMMANDS, Next("join");
        /// Run after it has.
        "after_join": COMMANDS, Next("join");
        /// Run before the node is drained.
        "before_drain": COMMANDS, Next("drain");
        /// Run before the node is upgraded.
        "before_upgrade": COMMANDS, Next("upgrade");
        /// Run after the node is upgraded.
        "after_upgrade": COMMANDS, Next("upgrade");
    };

    pub struct Storage {
        /// Kinds of storage to install the packages, modules and services for.
        "clients": List(&Choice(&["nfs", "iscsi", "rbd", "cephfs", "cifs", "gluster", "xfs", "ext4"])), Live
            => clients: Vec<StorageClient>;
        /// Filesystems to mount before the kubelet starts.
        "mounts": List(&Mount::TABLE), Live => mounts: Vec<Mount>;
        /// Folders to offer as PersistentVolumes bound to the node.
        "local": List(&LocalVolume::TABLE), Live => local: Vec<LocalVolume>;
    } then added_up;

    #[derive(Eq)]
    pub struct Mount {
        /// What to mount, such as `nas:/export`.
        required "source": Text(is::mount_source), Live => source: String;
        /// Where to mount it.
        required "path": Text(is::folder), Live => path: String;
        /// The filesystem's type, such as `nfs`.
        "type": Text(is::mount_type), Live => kind: Option<String>;
        /// Mount options.
        "options": List(&Text(is::mount_option)), Live => options: Vec<String>;
    };

    #[derive(Eq)]
    pub struct LocalVolume {
        /// The volume's folder on the host.
        required "path": Text(is::folder), Live => path: String;
        /// Its capacity, such as `10Gi`.
        required "size": Text(is::quantity), Live => size: String;
        /// Its StorageClass. Default: `local`.
        "class": Text(is::object_name), Live => class: String;
        /// A device to mount there. Only a blank one is formatted, and only with consent.
        "device": Text(is::device), Live => device: Option<String>;
        /// What to format `device` with. Default: `ext4`.
        "filesystem": Choice(&["ext4", "xfs"]), Next("format") => filesystem: String;
    } then with_defaults;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum HostKeys {
    AcceptNew,
    Strict,
    Off,
}

impl HostKeys {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstallMethod {
    #[default]
    BuiltIn,
    /// `script` or `inline`, as UTF-8 with Unix line ends.
    Script(#[serde(skip)] Arc<str>),
    /// `auto: false` with no script.
    Preinstalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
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
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr, Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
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
        self.into()
    }
}

impl Settings {
    pub fn ignores(&self, check: &str) -> bool {
        self.ignore_checks.iter().any(|name| name == "all" || name.eq_ignore_ascii_case(check))
    }

    fn added_up(mut self, builder: &mut Builder, node: &Node) -> Option<Self> {
        builder.distinct_paths(node.list("files"));
        // kbs approves the kubelets' requests for certificates for all nodes or for none.
        if let Some(field) = node.get("kubelet.serverTLSBootstrap") {
            builder.diagnostics.at(field, "`serverTLSBootstrap` holds for all nodes. Move it to `kubeadm.kubelet`");
        }
        keep_nearest(&mut self.files, |file| file.path.clone());
        keep_nearest(&mut self.taints, |taint| (taint.key.clone(), taint.effect.clone()));
        keep_nearest(&mut self.packages, Clone::clone);
        keep_nearest(&mut self.modules, Clone::clone);
        let checks = self.ignore_checks.iter().flat_map(|names| names.split(','));
        self.ignore_checks = checks.map(str::trim).unique().map_into().collect();
        if let Some((flags, given)) = self.kubelet_args.as_mut().zip(node.get("kubelet_args")) {
            flags.extend(given.pairs().filter_map(|(name, value)| Some((name.into(), free_form::flag_value(value)?))));
        }
        Some(self)
    }
}

impl Value for Taint {
    fn read(_: Option<Self>, _: &mut Builder, node: &Node) -> Option<Self> {
        if let Some(text) = node.text() {
            return is::parse_taint(text).ok();
        }
        let value = node.string("value").unwrap_or_default();
        Some(Self { key: node.string("key")?, value, effect: node.string("effect")? })
    }
}

impl Install {
    fn with_method(self, builder: &mut Builder, node: &Node) -> Option<Self> {
        builder.at_most_one(node, "script", "inline");
        let script = node.get("script").and_then(|path| builder.text(path));
        let method = match (script.or(node.string("inline").map(Into::into)), node.parsed("auto"), self.method) {
            (Some(script), ..) => InstallMethod::Script(script),
            (None, None, inherited) | (None, _, inherited @ InstallMethod::Script(_)) => inherited,
            (None, Some(true), _) => InstallMethod::BuiltIn,
            (None, Some(false), _) => InstallMethod::Preinstalled,
        };
        Some(Self { method, ..self })
    }
}

impl HostFile {
    fn with_content(self, builder: &mut Builder, node: &Node) -> Option<Self> {
        builder.at_most_one(node, "source", "content");
        node.string("path")?;
        let content: Arc<[u8]> = match (node.get("source"), node.get("content")) {
            (Some(source), _) => builder.path(source).and_then(|path| builder.bytes(source, &path))?,
            (None, Some(content)) => content.text()?.as_bytes().into(),
            (None, None) => {
                builder.diagnostics.at_mark(node.start, "a file needs `source` or `content`");
                return None;
            }
        };
        let mode = node.string("mode").and_then(|mode| u32::from_str_radix(&mode, 8).ok());
        let mode = mode.unwrap_or_else(|| if holds_a_private_key(&content) { 0o600 } else { 0o644 });
        Some(Self { content, mode, ..self })
    }
}

impl Storage {
    fn added_up(mut self, builder: &mut Builder, node: &Node) -> Option<Self> {
        builder.distinct_paths(node.list("mounts"));
        builder.distinct_paths(node.list("local"));
        keep_nearest(&mut self.clients, Clone::clone);
        keep_nearest(&mut self.mounts, |mount| mount.path.clone());
        keep_nearest(&mut self.local, |volume| volume.path.clone());
        if !self.local.iter().filter_map(|volume| volume.device.as_ref()).all_unique() {
            builder.diagnostics.at_mark(node.start, "two local volumes of one host name the same `device`. Keep one");
        }
        Some(self)
    }
}

impl LocalVolume {
    fn with_defaults(self, _: &mut Builder, _: &Node) -> Option<Self> {
        Some(Self { class: or(self.class, "local"), filesystem: or(self.filesystem, "ext4"), ..self })
    }
}

/// An item with the identity of an earlier one takes its place.
fn keep_nearest<T, K: Hash + Eq>(list: &mut Vec<T>, identity: impl Fn(&T) -> K) {
    let mut places = HashMap::new();
    for item in std::mem::take(list) {
        let place = *places.entry(identity(&item)).or_insert(list.len());
        match list.get_mut(place) {
            Some(earlier) => *earlier = item,
            None => list.push(item),
        }
    }
}

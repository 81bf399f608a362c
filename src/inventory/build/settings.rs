//! Lays one level of host settings over another: maps merge, lists add up, the nearest scalar wins.

use super::Builder;
use crate::base::merge::merge_toml;
use crate::base::secret::holds_a_private_key;
use crate::inventory::tree::Node;
use crate::inventory::{
    Hook, HostFile, HostKeys, Install, InstallMethod, LocalVolume, Mount, Runtime, Settings, Ssh, Storage,
    StorageClient, Taint, free_form, syntax,
};
use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;

const HOOKS: [Hook; 6] = [
    Hook::BeforeInstall,
    Hook::BeforeJoin,
    Hook::AfterJoin,
    Hook::BeforeDrain,
    Hook::BeforeUpgrade,
    Hook::AfterUpgrade,
];

impl Builder<'_> {
    pub(super) fn overlay(&mut self, settings: &mut Settings, level: &Node) {
        for (key, node) in level.pairs() {
            let texts = || node.items().iter().filter_map(Node::text);
            let pairs = || node.pairs().filter_map(|(key, value)| Some((key.to_owned(), value.text()?.to_owned())));
            match key {
                "ssh" => self.ssh(&mut settings.ssh, node),
                "labels" => settings.labels.extend(pairs()),
                "taints" => {
                    let taints = node.items().iter().filter_map(taint);
                    add_up(&mut settings.taints, taints, |taint| (taint.key.clone(), taint.effect.clone()));
                }
                "prevent_sudo" => settings.prevent_sudo = node.text() == Some("true"),
                "ignore_checks" => {
                    let names = texts().flat_map(|text| text.split(',')).map(|name| name.trim().to_owned());
                    add_up(&mut settings.ignore_checks, names, Clone::clone);
                }
                "firewall" => settings.firewall = Some(node.text() == Some("auto")),
                "install" => self.install(&mut settings.install, node),
                "runtime" => self.runtime(&mut settings.runtime, node),
                "kubelet_args" => {
                    let flags =
                        node.pairs().filter_map(|(key, value)| Some((key.into(), free_form::flag_value(value)?)));
                    settings.kubelet_args.get_or_insert_default().extend(flags);
                }
                "packages" => add_up(&mut settings.packages, texts().map(str::to_owned), Clone::clone),
                "modules" => add_up(&mut settings.modules, texts().map(str::to_owned), Clone::clone),
                "sysctls" => settings.sysctls.extend(pairs()),
                "files" => {
                    self.distinct(node.items(), "path");
                    let files = node.items().iter().filter_map(|file| self.host_file(file));
                    add_up(&mut settings.files, files, |file| file.path.clone());
                }
                "hooks" => {
                    for hook in HOOKS.into_iter().filter(|hook| node.get(hook.as_str()).is_some()) {
                        settings.hooks.entry(hook).or_default().extend(node.strings(hook.as_str()));
                    }
                }
                "schedulable" => settings.schedulable = Some(node.text() == Some("true")),
                "storage" => self.storage(&mut settings.storage, node),
                _ => {}
            }
        }
    }

    fn ssh(&mut self, ssh: &mut Ssh, node: &Node) {
        set(&mut ssh.key, node.get("key").and_then(|path| self.ssh_path(path, true)));
        set(&mut ssh.config, node.get("config").and_then(|path| self.ssh_path(path, true)));
        set(&mut ssh.known_hosts, node.get("known_hosts").and_then(|path| self.ssh_path(path, false)));
        set(&mut ssh.jump, node.string("jump"));
        let policy = node.string("host_keys").map(|policy| match policy.as_str() {
            "strict" => HostKeys::Strict,
            "off" => HostKeys::Off,
            _ => HostKeys::AcceptNew,
        });
        set(&mut ssh.host_keys, policy);
    }

    /// These go between quotes in an ssh_config.
    fn ssh_path(&mut self, node: &Node, must_exist: bool) -> Option<PathBuf> {
        let path = if must_exist { self.strictly(|builder| builder.existing_path(node)) } else { self.path(node) }?;
        let text = path.to_string_lossy();
        if text.contains(|c: char| c.is_control() || "\"\\".contains(c)) || text.contains("${") {
            self.diagnostics.at(node, "ssh cannot take a path with `\"`, `\\` or `${` in it. Move the file");
        }
        Some(path)
    }

    fn install(&mut self, install: &mut Install, node: &Node) {
        self.at_most_one(node, "script", "inline");
        let script = node.get("script").and_then(|path| self.text(path));
        match (script.or(node.string("inline").map(Into::into)), node.parsed("auto"), &install.method) {
            (Some(script), ..) => install.method = InstallMethod::Script(script),
            (None, None, _) | (None, _, InstallMethod::Script(_)) => {}
            (None, Some(true), _) => install.method = InstallMethod::BuiltIn,
            (None, Some(false), _) => install.method = InstallMethod::Preinstalled,
        }
        install.upload = node.parsed("upload").unwrap_or(install.upload);
        set(&mut install.mirror, node.string("mirror"));
        set(&mut install.sysconfig_path, node.string("sysconfig_path"));
        set(&mut install.service_path, node.string("service_path"));
        set(&mut install.dropin_path, node.string("dropin_path"));
        set(&mut install.kubeadm_path, node.string("kubeadm_path"));
        set(&mut install.kubectl_path, node.string("kubectl_path"));
    }

    fn runtime(&mut self, runtime: &mut Runtime, node: &Node) {
        set(&mut runtime.containerd, node.parsed("containerd"));
        set(&mut runtime.runc, node.parsed("runc"));
        set(&mut runtime.cni_plugins, node.parsed("cni_plugins"));
        set(&mut runtime.socket, node.string("socket"));
        let Some((config, text)) = node.get("config").and_then(|config| Some((config, config.text()?))) else { return };
        match text.parse::<toml::Table>() {
            Ok(table) => merge_toml(runtime.config.get_or_insert_default(), &table),
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
                let message = format!("`runtime.config` is not valid TOML, in its line {line}: {}", error.message());
                self.diagnostics.hide(config);
                self.diagnostics.at(config, message);
            }
        }
    }

    fn host_file(&mut self, node: &Node) -> Option<HostFile> {
        self.at_most_one(node, "source", "content");
        let path = node.string("path")?;
        let content: Arc<[u8]> = match (node.get("source"), node.get("content")) {
            (Some(source), _) => self.path(source).and_then(|path| self.bytes(source, &path))?,
            (None, Some(content)) => content.text()?.as_bytes().into(),
            (None, None) => {
                self.diagnostics.at_mark(node.start, "a file needs `source` or `content`");
                return None;
            }
        };
        let mode = node.string("mode").and_then(|mode| u32::from_str_radix(&mode, 8).ok());
        let mode = mode.unwrap_or_else(|| if holds_a_private_key(&content) { 0o600 } else { 0o644 });
        Some(HostFile { path, content, mode, on_change: node.strings("on_change") })
    }

    fn storage(&mut self, storage: &mut Storage, node: &Node) {
        let clients = node.list("clients").iter().filter_map(|client| storage_client(client.text()?));
        add_up(&mut storage.clients, clients, |client| *client as u8);
        self.distinct(node.list("mounts"), "path");
        add_up(&mut storage.mounts, node.list("mounts").iter().filter_map(mount), |mount| mount.path.clone());
        self.distinct(node.list("local"), "path");
        add_up(&mut storage.local, node.list("local").iter().filter_map(volume), |volume| volume.path.clone());
        let mut owners = HashMap::new();
        for volume in &storage.local {
            if volume.device.as_ref().is_some_and(|device| owners.insert(device, volume).is_some()) {
                self.diagnostics.at_mark(node.start, "two local volumes of one host name the same `device`. Keep one");
            }
        }
    }

    fn distinct(&mut self, items: &[Node], key: &str) {
        let mut lines = HashMap::new();
        for node in items.iter().filter_map(|item| item.get(key)) {
            if let Some(line) = node.text().and_then(|text| lines.insert(text, node.start.line)) {
                self.diagnostics.at(node, format!("`{}` is also the `{key}` on line {line}. Keep one", node.shown()));
            }
        }
    }
}

fn taint(node: &Node) -> Option<Taint> {
    if let Some(text) = node.text() {
        return syntax::parse_taint(text).ok();
    }
    Some(Taint {
        key: node.string("key")?,
        value: node.string("value").unwrap_or_default(),
        effect: node.string("effect")?,
    })
}

fn mount(node: &Node) -> Option<Mount> {
    let (source, path) = (node.string("source")?, node.string("path")?);
    Some(Mount { source, path, kind: node.string("type"), options: node.strings("options") })
}

fn volume(node: &Node) -> Option<LocalVolume> {
    Some(LocalVolume {
        path: node.string("path")?,
        size: node.string("size")?,
        class: node.string("class").unwrap_or("local".into()),
        device: node.string("device"),
        filesystem: node.string("filesystem").unwrap_or("ext4".into()),
    })
}

fn storage_client(name: &str) -> Option<StorageClient> {
    use StorageClient::{Cephfs, Cifs, Ext4, Gluster, Iscsi, Nfs, Rbd, Xfs};
    [Nfs, Iscsi, Rbd, Cephfs, Cifs, Gluster, Xfs, Ext4].into_iter().find(|client| client.as_str() == name)
}

fn set<T>(slot: &mut Option<T>, nearer: Option<T>) {
    if nearer.is_some() {
        *slot = nearer;
    }
}

/// Appends `more`. An item with the identity of an earlier one takes its place.
fn add_up<T, K: Hash + Eq>(list: &mut Vec<T>, more: impl Iterator<Item = T>, identity: impl Fn(&T) -> K) {
    let mut places: HashMap<K, usize> = list.iter().map(&identity).zip(0..).collect();
    for item in more {
        let place = *places.entry(identity(&item)).or_insert(list.len());
        match list.get_mut(place) {
            Some(earlier) => *earlier = item,
            None => list.push(item),
        }
    }
}

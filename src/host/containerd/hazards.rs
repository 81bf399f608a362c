//! Settings that containerd takes without a word, and that break a node or undo another key.

use super::migration::{CRI, IMAGES, RUNTIME, get, migrated};
use super::{HOSTS, REMEMBERED, found_config, parsed, uses_hosts};
use crate::base::merge::merge_toml;
use crate::base::{Problem, Version, joined};
use crate::facts::CONTAINERD_CONFIG;
use crate::host::install::owns_containerd;
use crate::host::upkeep;
use crate::inventory::{Inventory, Registry};
use crate::model::{Machine, World};
use itertools::Itertools;
use std::collections::BTreeSet;
use std::sync::Arc;
use toml::{Table, Value};

const SOCKET: &str = "/run/containerd/containerd.sock";
const GRPC: &[&str] = &["plugins", "io.containerd.server.v1.grpc", "address"];
const BY_SYSTEMD: &[&str] = &["plugins", RUNTIME, "containerd", "runtimes", "runc", "options", "SystemdCgroup"];

/// Where running containers and their images are found again: each setting's name, path and default.
const PLACES: [(&str, &[&str], &str); 7] = [
    ("`root`", &["root"], "/var/lib/containerd"),
    ("`state`", &["state"], "/run/containerd"),
    ("socket", GRPC, SOCKET),
    ("ttrpc socket", &["plugins", "io.containerd.server.v1.ttrpc", "address"], "/run/containerd/containerd.sock.ttrpc"),
    ("`snapshotter`", &["plugins", IMAGES, "snapshotter"], "overlayfs"),
    ("overlayfs `root_path`", &["plugins", "io.containerd.snapshotter.v1.overlayfs", "root_path"], ""),
    ("runc `Root`", &["plugins", RUNTIME, "containerd", "runtimes", "runc", "options", "Root"], ""),
];

/// In one format, so that a setting is known under each of its spellings.
fn newest(config: &Table) -> Table {
    migrated(config, i64::MAX, Version::default())
}

fn text<'a>(config: &'a Table, path: &[&str], default: &'a str) -> &'a str {
    let given = get(config, path).and_then(Value::as_str).filter(|text| !text.is_empty());
    place(given.unwrap_or(default))
}

/// /var/run is a link to /run.
fn place(path: &str) -> &str {
    let text = path.trim_end_matches('/');
    text.strip_prefix("/var").filter(|rest| rest.starts_with("/run/")).unwrap_or(text)
}

/// The `registry` tables of all plugins, since the oldest format names the plugin `cri`.
fn registries(config: &Table) -> impl Iterator<Item = &Value> {
    let plugins = config.get("plugins").and_then(Value::as_table).into_iter().flat_map(Table::values);
    plugins.filter_map(|plugin| plugin.get("registry"))
}

/// What keeps containerd from reading the folder in which kbs puts mirrors and authorities.
fn old_style(config: &Table) -> Option<&'static str> {
    let entries =
        |key| registries(config).filter_map(move |registry| registry.get(key)?.as_table()).flat_map(Table::values);
    if entries("mirrors").next().is_some() {
        return Some("registry.mirrors");
    }
    entries("configs").any(|one| one.get("tls").is_some()).then_some("registry.configs.*.tls")
}

/// `socket` is the host's `runtime.socket`.
fn faults(overlay: &Table, registry: &Registry, socket: Option<&str>) -> Vec<String> {
    let mut found = Vec::from_iter(old_style(overlay).filter(|_| uses_hosts(registry)).map(|table| {
        format!(
            "`runtime.config` has an old-style `{table}` table, with which containerd reads none of the inventory's mirrors and \
             authorities. Remove it, and use `registry.mirrors` and `registry.ca`"
        )
    }));
    let mut folders = registries(overlay).filter_map(|registry| registry.get("config_path")?.as_str());
    if uses_hosts(registry) && folders.any(|list| list.split(':').all(|folder| folder.trim_end_matches('/') != HOSTS)) {
        found.push(format!(
            "`runtime.config` sets a `config_path` without {HOSTS}, where `registry.mirrors` and `registry.ca` are written. Remove it"
        ));
    }
    let mut disabled =
        overlay.get("disabled_plugins").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    if let Some(plugin) = disabled.find(|name| ["cri", CRI, IMAGES, RUNTIME].contains(name)) {
        found.push(format!(
            "`runtime.config` disables the plugin {plugin}, which the kubelet needs. Take it out of `disabled_plugins`"
        ));
    }
    let socket = socket.map_or(SOCKET, |socket| place(socket.trim_start_matches("unix://")));
    if ![SOCKET, socket].contains(&text(&newest(overlay), GRPC, SOCKET)) {
        found.push(format!(
            "`runtime.config` moves containerd's socket, and the kubelet looks for it at {socket}. Remove that address"
        ));
    }
    found
}

/// What no host can take.
pub fn mistakes(inventory: &Inventory) -> BTreeSet<String> {
    let settings = inventory.hosts.iter().map(|host| &host.settings).unique_by(|settings| Arc::as_ptr(settings));
    let overlays = settings.filter_map(|own| Some((own.runtime.config.as_ref()?, own.runtime.socket.as_deref())));
    overlays.flat_map(|(overlay, socket)| faults(overlay, &inventory.registry, socket)).collect()
}

/// Why this host's containerd may not be given the inventory's settings.
pub fn refusals(world: &World, machine: &Machine) -> Vec<Problem> {
    if !machine.uses_containerd() {
        return Vec::new();
    }
    let (host, registry) = (machine.facts, &world.inventory.registry);
    let (given, remembered) = (machine.settings.runtime.config.as_ref(), parsed(host, REMEMBERED));
    let mut found = given.map(|overlay| faults(overlay, registry, None)).unwrap_or_default();
    let overlay = newest(given.or(remembered.as_ref()).unwrap_or(&Table::new()));
    let existing = found_config(host).map(|config| newest(&config));
    let is_kbss = machine.is_own() && owns_containerd(machine);
    let mut wanted = existing.clone().filter(|_| !is_kbss).unwrap_or_default();
    merge_toml(&mut wanted, &overlay);

    if let Some(table) = old_style(&wanted).filter(|_| found.is_empty() && uses_hosts(registry)) {
        let fix = if is_kbss { "Set `runtime.config` to text without it" } else { "Remove it there" };
        found.push(format!(
            "{CONTAINERD_CONFIG} has an old-style `{table}` table, with which containerd reads none of the inventory's mirrors \
             and authorities. {fix}"
        ));
    }
    let by_systemd = get(&overlay, BY_SYSTEMD).and_then(Value::as_bool);
    let driver = machine.settings.kubelet.get("cgroupDriver").unwrap_or(&world.spec.kubelet["cgroupDriver"]);
    if by_systemd == Some(false) && driver == "systemd" {
        let why =
            "`runtime.config` sets `SystemdCgroup = false`, and the kubelet's cgroup driver is systemd. Remove it";
        found.push(why.into());
    }
    // Where kbs's file is gone or broken, containerd still runs with what kbs last applied.
    let last_applied = || match host.record.owns("containerd", CONTAINERD_CONFIG) {
        true if !is_kbss => wanted.clone(),
        _ => newest(&remembered.clone().unwrap_or_default()),
    };
    let running = existing.unwrap_or_else(last_applied);
    let moves = PLACES.iter().filter_map(|(name, path, default)| {
        let [old, new] = [&running, &wanted].map(|config| text(config, path, default));
        let shown = |place| if str::is_empty(place) { "its default" } else { place };
        (old != new).then(|| format!("{name} from {} to {}", shown(old), shown(new)))
    });
    let moves = joined(moves, ", and ");
    if machine.is_member() && !moves.is_empty() && found.is_empty() {
        found.push(format!(
            "`runtime.config` would change containerd's {moves}, and it would lose the containers that run. {}",
            way_out(world, machine)
        ));
    }
    found.into_iter().map(|why| machine.refusal("RuntimeConfig", why)).collect()
}

fn way_out(world: &World, machine: &Machine) -> String {
    const KEEP: &str = "Keep the old value in `runtime.config`";
    match upkeep::cannot_rejoin(world, machine) {
        Some(why) => format!("{KEEP}. {why}"),
        None => format!("{KEEP}, or run `kbs drain {} --no-save` and then `kbs up`", machine.host.host),
    }
}

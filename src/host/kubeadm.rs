//! The configurations and scripts with which kubeadm runs on a host.

use crate::base::merge::merged;
use crate::base::secret::masked;
use crate::base::{Version, joined, sha256};
use crate::facts::Certificate;
use crate::facts::Key;
use crate::inventory::{Hook, Inventory};
use crate::kube::control_plane_taint;
use crate::kube::documents::{document, stream};
use crate::model::spec::EXTERNAL_ETCD_FILES;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use base64::prelude::*;
use serde_json::{Value, json};

pub const PATCHES: &str = "/etc/kubernetes/kbs-patches";

pub fn file_lines<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    files.into_iter().map(|(path, text)| format!("{} {path}", BASE64_STANDARD.encode(text))).collect()
}

/// The kubelet's or the control plane's, by name. `None` leaves the host's alone.
pub fn patches(inventory: &Inventory, of_kubelet: bool) -> Option<Vec<(&String, &String)>> {
    let all = inventory.kubeadm.patches.as_ref()?;
    Some(all.iter().filter(|(name, _)| name.starts_with("kubeletconfiguration") == of_kubelet).collect())
}

/// `none` where there are none.
pub fn patches_hash(inventory: &Inventory, of_kubelet: bool) -> Option<String> {
    let chosen = patches(inventory, of_kubelet)?;
    Some(if chosen.is_empty() { "none".into() } else { sha256(json!(chosen).to_string()) })
}

pub fn patches_differ(world: &World, machine: &Machine, of_kubelet: bool) -> bool {
    let applied = machine.facts.record.get(if of_kubelet { Key::PatchesKubelet } else { Key::PatchesControlPlane });
    patches_hash(world.inventory, of_kubelet).is_some_and(|hash| hash != applied.unwrap_or("none"))
}

/// `script`, behind the shared functions and with the variables that they read.
pub fn running(world: &World, machine: &Machine, script: Script) -> Script {
    let inventory = world.inventory;
    let patches = inventory.kubeadm.patches.iter().flatten().map(|(name, text)| (name.as_str(), text.as_str()));
    let checks = &machine.settings.ignore_checks;
    let swap = machine.remembered.keep_swap.then_some("swap");
    // kbs's own check has refused the host unless its kubelet takes cgroup v1.
    let cgroups = super::preflight::has_old_cgroups(world, machine).then_some("SystemVerification");
    // kubeadm refuses `all` beside another name.
    let named = checks.iter().map(String::as_str).chain(swap).chain(cgroups);
    let ignored = if machine.settings.ignores("all") { "all".into() } else { joined(named, ",") };
    let own = Some(&machine.settings.kubelet).filter(|fields| !fields.is_empty()).map(|fields| json!(fields));
    let library = script!("host/kubeadm-lib")
        .var("own_kubelet", own.as_ref().map(Value::to_string).unwrap_or_default())
        .var("own_declared", own.as_ref().map(|own| masked(own).to_string()).unwrap_or_default())
        .flag("patches_given", inventory.kubeadm.patches.is_some())
        .list("patches", file_lines(patches))
        .var("control_plane_patches", patches_hash(inventory, false).unwrap_or("none".into()))
        .var("kubelet_patches", patches_hash(inventory, true).unwrap_or("none".into()))
        .var("ignored", ignored)
        .var("role", machine.host.role.as_str())
        .var("nodename", &machine.name)
        .var("data_dir", world.spec.etcd_folder())
        .flag("after_join", machine.settings.hooks.get(&Hook::AfterJoin).is_some_and(|commands| !commands.is_empty()))
        .var("shared_files", "");
    script.behind(library)
}

pub fn with_static_pods(world: &World, machine: &Machine, script: Script) -> Script {
    let library = script!("facts/static-pods").var("patience", world.setting.timeouts.wait.as_secs());
    running(world, machine, script.behind(library.then(script!("cluster/control_plane/restarts-lib"))))
}

pub fn is_schedulable(world: &World, machine: &Machine) -> bool {
    let has_workers = world.inventory.hosts.iter().any(|host| host.role == crate::inventory::Role::Worker);
    machine.settings.schedulable.unwrap_or(!has_workers)
}

fn registration(world: &World, machine: &Machine) -> Value {
    let mut flags = vec![json!({"name": "node-ip", "value": joined(&machine.addresses, ",")})];
    // kubeadm leaves this out while the hostname is the name, and the kubelet would then follow a new hostname.
    flags.push(json!({"name": "hostname-override", "value": machine.name}));
    flags.extend(world.spec.external_cloud.then(|| json!({"name": "cloud-provider", "value": "external"})));
    let reserved = (machine.is_master() && !is_schedulable(world, machine)).then(control_plane_taint);
    let taints: Vec<_> = reserved.into_iter().chain(machine.settings.taints.iter().cloned()).collect();
    json!({"name": machine.name, "criSocket": machine.socket(), "taints": taints, "kubeletExtraArgs": flags})
}

fn local_endpoint(world: &World, machine: &Machine) -> Value {
    let port =
        machine.facts.api_endpoint().filter(|_| machine.is_member()).map_or_else(|| world.api_port(), |own| own.port);
    json!({"advertiseAddress": machine.address(), "bindPort": port})
}

/// The least that an `InitConfiguration` needs. The address spares kubeadm a search for the default route.
pub fn bare_init(machine: &Machine) -> Value {
    json!({
        "localAPIEndpoint": {"advertiseAddress": machine.address()},
        "nodeRegistration": {"name": machine.name, "criSocket": machine.socket()},
    })
}

/// An `InitConfiguration` and a `ClusterConfiguration`, then those of `components` that are not null.
pub fn documents(init: Value, config: &Value, components: &[&Value], version: Version) -> String {
    let mut config = config.clone();
    config["kubernetesVersion"] = format!("v{version}").into();
    let own = [document("InitConfiguration", init, version), document("ClusterConfiguration", config, version)];
    let components = components.iter().copied().filter(|component| !component.is_null()).cloned();
    stream(&own.into_iter().chain(components).collect::<Vec<_>>())
}

/// For commands that read only the cluster's settings.
pub fn cluster_document(config: &Value, version: Version, machine: &Machine) -> String {
    documents(bare_init(machine), config, &[], version)
}

/// For regenerating a master's manifests and certificates.
pub fn master_documents(world: &World, machine: &Machine, config: &Value, version: Version) -> String {
    let mut init = bare_init(machine);
    (init["localAPIEndpoint"], init["patches"]) = (local_endpoint(world, machine), json!({"directory": PATCHES}));
    documents(init, config, &[], version)
}

pub fn init_documents(world: &World, machine: &Machine) -> String {
    let spec = &world.spec;
    // kubeadm insists on a token of its own, which nothing uses.
    let init = json!({
        "bootstrapTokens": [{"ttl": "1s", "description": "kbs"}],
        "localAPIEndpoint": local_endpoint(world, machine),
        "nodeRegistration": registration(world, machine),
        "patches": {"directory": PATCHES},
    });
    documents(merged(init, &world.inventory.kubeadm.init), &spec.config, &[&spec.kubelet, &spec.proxy], spec.version)
}

pub fn join_document(world: &World, machine: &Machine) -> Value {
    let mut overlay = world.inventory.kubeadm.join.clone();
    let mut join = json!({
        "discovery": {"file": {"kubeConfigPath": "@WORK@/discovery"}},
        "nodeRegistration": registration(world, machine),
        "patches": {"directory": PATCHES},
    });
    if machine.is_master() {
        join["controlPlane"] = json!({"localAPIEndpoint": local_endpoint(world, machine)});
    } else {
        overlay.shift_remove("controlPlane");
    }
    document("JoinConfiguration", merged(join, &overlay), world.spec.version)
}

/// kubeadm's flag replaces the configuration's list, so the two are added up here.
pub fn skipping(config: &serde_json::Map<String, Value>, ours: &[&str]) -> String {
    let theirs = config.get("skipPhases").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    joined(theirs.chain(ours.iter().copied()), ",")
}

/// The CA and etcd client files that the inventory brings, by their path on a master.
pub fn own_files(inventory: &Inventory) -> Vec<(&str, &str)> {
    let ca = inventory.certs.iter().flat_map(|ca| {
        [
            ("/etc/kubernetes/pki/ca.crt", Certificate::first_of(&ca.cert)),
            ("/etc/kubernetes/pki/ca.key", ca.key.expose()),
        ]
    });
    let etcd = (inventory.etcd.as_ref())
        .map(|etcd| [etcd.ca.as_deref(), etcd.cert.as_deref(), etcd.key.as_ref().map(|key| key.expose())]);
    ca.chain(
        EXTERNAL_ETCD_FILES.into_iter().zip(etcd.unwrap_or_default()).filter_map(|(path, text)| Some((path, text?))),
    )
    .collect()
}

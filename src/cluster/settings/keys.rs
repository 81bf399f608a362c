//! The inventory's keys that differ from what runs, and that `up` cannot apply. None may pass for "No changes."

use crate::artifacts::Artifact;
use crate::base::Problem;
use crate::cluster::network;
use crate::facts::{CA_CERTIFICATE, Certificate, ClusterFacts, Facts, KUBELET_CONFIG};
use crate::host::{containerd, install, kubelet, upkeep};
use crate::inventory::{Inventory, Role};
use crate::kube::Component;
use crate::model::spec::{EXTERNAL_ETCD_FILES, INIT, MIGRATE, init_hash, settings_hash};
use crate::model::{Machine, World};

const UNDO: &str = "Put it back or leave it out";

/// Why the inventory's `version` is not one that `up` can keep.
pub fn of_version(inventory: &Inventory, facts: &Facts) -> Option<String> {
    let running = facts.running_version().filter(|_| facts.cluster.is_some())?;
    let asked = inventory.version.filter(|asked| !asked.allows(running))?;
    Some(format!(
        "the cluster runs {running} and the inventory says {asked}. Only `kbs upgrade` changes a node's version"
    ))
}

/// Why the inventory's `certs` are not those of a cluster whose `ca.crt` holds `running`.
pub fn of_authority(inventory: &Inventory, running: &str) -> Option<String> {
    let asked = inventory.certs.as_ref()?;
    let (first, own) = (Certificate::parse(&asked.cert)?, Certificate::parse(running).unwrap_or_default());
    let has_same_key = first.key_hash == own.key_hash;
    // `certs renew --ca` extends a self-signed CA by itself, and leaves the inventory's file as it is.
    let is_extended = has_same_key && first.is_self_signed && first.expires < own.expires;
    let (what, command) = match () {
        () if first.has_key(asked.key.expose()) == Some(false) => {
            return Some(
                "`certs.key` is not the key of `certs.ca`. Correct that. A new pair needs `kbs certs rotate-ca`".into(),
            );
        }
        () if is_extended || Certificate::fingerprints(running).contains(&first.fingerprint) => return None,
        () if has_same_key => ("another certificate for the same key", "renew --ca"),
        () => ("another authority", "rotate-ca"),
    };
    Some(format!("`certs.ca` names {what} than the cluster's {CA_CERTIFICATE}. {UNDO}, or run `kbs certs {command}`"))
}

pub fn of_etcd_key(inventory: &Inventory) -> Option<String> {
    let etcd = inventory.etcd.as_ref()?;
    let fits = Certificate::parse(etcd.cert.as_deref()?)?.has_key(etcd.key.as_ref()?.expose())?;
    (!fits).then(|| "`etcd.key` is not the key of `etcd.cert`. Correct that. A new pair needs `kbs certs renew`".into())
}

/// Why the inventory's login to an external etcd is not the one that a master has.
fn of_etcd_login(inventory: &Inventory, master: &Machine) -> Vec<String> {
    let Some(etcd) = &inventory.etcd else { return Vec::new() };
    let [ca_path, cert_path, _] = EXTERNAL_ETCD_FILES;
    let differs = |path: &str, asked: &Option<String>| {
        let found = master.facts.text(path).map(Certificate::fingerprints);
        asked.as_deref().is_some_and(|asked| found != Some(Certificate::fingerprints(asked)))
    };
    let renew = |key: &str, path: &str| {
        format!("`{key}` is not what this master has in {path}. {UNDO}, or run `kbs certs renew`, which puts it there")
    };
    let reasons = [
        differs(ca_path, &etcd.ca).then(|| renew("etcd.ca", ca_path)),
        differs(cert_path, &etcd.cert).then(|| renew("etcd.cert", cert_path)),
        of_etcd_key(inventory),
    ];
    reasons.into_iter().flatten().collect()
}

fn of_socket(world: &World, machine: &Machine) -> Option<String> {
    let asked = machine.settings.runtime.socket.as_deref()?;
    let config: serde_json::Value = serde_yaml::from_str(machine.facts.text(KUBELET_CONFIG).unwrap_or("")).ok()?;
    let by_args = machine.remembered.args.get("container-runtime-endpoint").map(String::as_str);
    let running = by_args.or(machine.facts.kubelet_flag("container-runtime-endpoint"));
    let running = running.or(config["containerRuntimeEndpoint"].as_str()).filter(|socket| !socket.is_empty())?;
    // /var/run is a link to /run.
    let place = |socket: &str| socket.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1);
    (place(asked) != place(running)).then(|| {
        format!(
            "`runtime.socket` cannot change on a node: its kubelet uses {running}, and the inventory says {asked}. \
             {}",
            way_out(world, machine)
        )
    })
}

fn of_cloud(world: &World, cluster: &ClusterFacts, machine: &Machine) -> Option<String> {
    let is_new = world.inventory.external_cloud && cluster.noted("cloud").is_none();
    let is_told = machine.facts.kubelet_flag("cloud-provider") == Some("external")
        || machine.remembered.args.contains_key("cloud-provider");
    (is_new && !is_told && machine.facts.vitals.processes.contains_key(&Component::Kubelet)).then(|| {
        "`cloud` reaches only nodes that join, and this kubelet runs without --cloud-provider=external. Leave it out, or \
         also set `kubelet_args: {cloud-provider: external}`"
            .into()
    })
}

fn of_init(world: &World, cluster: &ClusterFacts) -> Option<String> {
    let init = &world.inventory.kubeadm.init;
    let port = init.get("localAPIEndpoint").and_then(|endpoint| endpoint["bindPort"].as_u64());
    let differs = cluster.noted(INIT).is_some_and(|noted| noted != init_hash(world.inventory))
        || port.is_some_and(|port| port != u64::from(world.api_port()));
    (differs && !init.is_empty()).then(|| {
        format!(
            "`kubeadm.init` cannot change, since only a cluster's start reads it. {UNDO}, and set what you need in \
             `kubeadm.cluster`, `kubelet_args` or `taints`"
        )
    })
}

/// kubeadm installs these two at the start, and never removes them.
fn of_addons(world: &World, cluster: &ClusterFacts) -> Option<String> {
    let is_disabled = |config: &serde_json::Value, name: &str| config[name]["disabled"] == true;
    let mut installed = [("dns", cluster.dns.is_some()), ("proxy", !cluster.proxy_config.is_null())].into_iter();
    let (name, _) = installed.find(|(name, is_installed)| {
        let asked = is_disabled(&world.spec.config, name);
        asked != is_disabled(&cluster.config, name) && asked == *is_installed
    })?;
    Some(format!(
        "`kubeadm.cluster.{name}.disabled` neither installs nor removes anything in a running cluster. {UNDO}; or do \
         that yourself first"
    ))
}

fn of_network(world: &World, cluster: &ClusterFacts) -> Vec<String> {
    let inventory = world.inventory;
    let new_mtu = inventory.network.mtu.is_some_and(|mtu| cluster.noted("mtu") != Some(&mtu.to_string()));
    let has_other_proxy = cluster.proxy_config.is_null() && cluster.daemon_sets.iter().any(|set| set.is_proxy());
    let is_new = cluster.noted("settings") != Some(&settings_hash(inventory));
    let reasons = [
        network::unapplied(world),
        network::unfit_release(inventory),
        network::policies::refusal(world),
        (new_mtu && !world.spec.has_own_network())
            .then(|| format!("`network.mtu` does not reach a pod network that kbs did not install. {UNDO}")),
        (has_other_proxy && !inventory.kubeadm.proxy.is_empty()).then(|| {
            "`kubeadm.proxy` cannot be applied, since the ConfigMap kube-system/kube-proxy has no config.conf. \
             Put that back, or leave the key out"
                .into()
        }),
        (cluster.proxy_config.is_null() && !has_other_proxy && is_new && !inventory.kubeadm.proxy.is_empty())
            .then(|| "`kubeadm.proxy` cannot be applied, since this cluster runs no kube-proxy. Leave it out".into()),
    ];
    reasons.into_iter().flatten().collect()
}

/// A plain drain would take the host out of the inventory, and its settings with it.
fn way_out(world: &World, machine: &Machine) -> String {
    match upkeep::cannot_rejoin(world, machine) {
        Some(why) => format!("Put it back. {why}"),
        None => format!("Put it back, or run `kbs drain {} --no-save` and then `kbs up`", machine.name),
    }
}

pub fn of_role(machine: &Machine) -> Option<Problem> {
    let role = if machine.facts.is_control_plane() { Role::Master } else { Role::Worker };
    let (is, listed) = (role.as_str(), machine.host.role.as_str());
    let message = format!("this node is a {is}, and the inventory lists it as a {listed}. {MIGRATE}");
    (role != machine.host.role).then(|| machine.refusal("Unchangeable", message))
}

fn of_place(world: &World, machine: &Machine) -> Vec<Problem> {
    let renamed = machine.host.nodename.as_ref().filter(|name| **name != machine.name);
    let renamed = renamed.map(|name| format!("this node is named {}, not {name}. {MIGRATE}", machine.name));
    let moved = upkeep::misaddressed(world, machine).map(|finding| format!("{}. {}", finding.message, finding.fix));
    let others = renamed.into_iter().chain(moved).map(|message| machine.refusal("Unchangeable", message));
    of_role(machine).into_iter().chain(others).collect()
}

/// What even a join must agree with. `covers` picks the hosts that may change.
pub fn fixed(world: &World, cluster: &ClusterFacts, covers: &dyn Fn(usize) -> bool) -> Vec<Problem> {
    let covered = world.members().filter(|machine| covers(machine.index));
    let mut problems = world.spec.refusals(world.inventory, cluster);
    problems.extend(covered.flat_map(|machine| of_place(world, machine)));
    problems
}

/// Those that the hosts alone can tell, with no word from the cluster.
pub fn of_hosts(world: &World, covers: &dyn Fn(usize) -> bool) -> Vec<Problem> {
    let masters = world.members().filter(|one| one.is_master() && covers(one.index));
    let authorities = masters.filter_map(|one| one.facts.text(CA_CERTIFICATE));
    let authority = authorities.filter_map(|running| of_authority(world.inventory, running)).next();
    let mut problems = Vec::from_iter(authority.map(|why| Problem::refused("Unchangeable", why)));
    for machine in world.members().filter(|machine| covers(machine.index)) {
        let login = if machine.is_master() { of_etcd_login(world.inventory, machine) } else { Vec::new() };
        let own = login.into_iter().chain(of_socket(world, machine)).chain(kubelet::obstacle(world, machine));
        let own = own.chain(containerd::unmanaged::refusal(world, machine));
        problems
            .extend(of_place(world, machine).into_iter().chain(own.map(|why| machine.refusal("Unchangeable", why))));
        problems.extend(containerd::refusals(world, machine));
    }
    problems
}

/// All that neither `up` nor `upgrade` applies.
pub fn unchangeable(world: &World, cluster: &ClusterFacts, covers: &dyn Fn(usize) -> bool) -> Vec<Problem> {
    let whole = [of_init(world, cluster), of_addons(world, cluster)].into_iter().flatten();
    let mut problems = [world.spec.refusals(world.inventory, cluster), of_hosts(world, covers)].concat();
    problems.extend(whole.chain(of_network(world, cluster)).map(|why| Problem::refused("Unchangeable", why)));
    let covered = world.members().filter(|machine| covers(machine.index));
    problems.extend(
        covered.filter_map(|machine| Some(machine.refusal("Unchangeable", of_cloud(world, cluster, machine)?))),
    );
    problems
}

/// Each version under `runtime` that only `upgrade` brings, and whether kbs installed what is there.
pub fn for_upgrade(machine: &Machine) -> Vec<(String, bool)> {
    let missing = install::runtime_artifacts(machine, false);
    let changed = install::runtime_artifacts(machine, true).into_iter().filter(|one| !missing.contains(one));
    let describe = |artifact: Artifact| {
        let name = install::program_name(artifact.component);
        let is_kbss = machine
            .facts
            .programs
            .get(name)
            .is_none_or(|program| program.package.is_none() && machine.facts.record.owns("binary", &program.path));
        (
            format!(
                "`runtime` names {name} {}, and the host has another. Only `kbs upgrade` replaces it. Until then, leave the key out",
                artifact.version
            ),
            is_kbss,
        )
    };
    changed.map(describe).collect()
}

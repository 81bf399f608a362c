//! What has changed under a node since it joined, or will go wrong at its next boot.

pub mod undo;

use super::{firewall, kernel, kubelet, locksmith, storage};
use crate::base::joined;
use crate::facts::{HostFacts, Key, RECORD};
use crate::inventory::Role;
use crate::kube::{Component, MANIFESTS, static_pod};
use crate::model::standing::Standing;
use crate::model::{Finding, Machine, World, address, some_of};
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub fn is_settled(machine: &Machine) -> bool {
    matches!(machine.standing, Standing::Member | Standing::Outside)
}

/// For `status` and `doctor`.
pub fn findings(world: &World) -> Vec<Finding> {
    let masters: Vec<_> =
        world.nodes().filter(|node| node.role() == Role::Master).map(|node| &node.addresses).collect();
    let of = |machine: &Machine| {
        let own = [
            renamed(machine),
            misaddressed(world, machine),
            stale_balancer(machine, &masters),
            firewall::drifted(world, machine),
        ]
        .into_iter()
        .flatten()
        .chain(storage::obstacles::missing_mounts(machine.settings, machine.facts))
        .chain(unread_files(machine, true));
        let route =
            service_routes(world, machine).into_iter().map(|finding| super::preflight::excused(finding, machine));
        let all = obstacles(world, machine).into_iter().chain(own).chain(route).chain(warnings(world, machine));
        all.map(|finding| finding.on(&machine.host.host)).collect::<Vec<_>>()
    };
    world.machines.iter().filter(|machine| is_settled(machine)).flat_map(of).collect()
}

/// What kbs cannot fix, and cannot work around.
pub fn obstacles(world: &World, machine: &Machine) -> Vec<Finding> {
    moved(world, machine).into_iter().chain(stray_manifests(machine.facts)).collect()
}

pub fn warnings(world: &World, machine: &Machine) -> Vec<Finding> {
    let damaged = machine.facts.record.damage.as_ref().map(|why| {
        let message = format!("kbs's record, {RECORD}, is damaged: {why}");
        Finding::warning("Record", message, "`kbs up` rebuilds it from what is on the host")
    });
    let is_judged = is_settled(machine) && !machine.settings.ignores("NameServer");
    let name_servers = is_judged.then(|| kubelet::resolvers::finding(world, machine)).flatten();
    let all = [damaged, firewall::unmanaged(machine), name_servers, locksmith::warning(machine)];
    all.into_iter().flatten().chain(undone_at_boot(world, machine)).collect()
}

pub fn moving(machine: &Machine) -> Option<Finding> {
    let message = format!("the move of {} to a new address is unfinished", machine.name);
    (machine.facts.record.is_set(Key::Readdress) && is_settled(machine))
        .then(|| Finding::error("AddressChanged", message, "run `kbs readdress`"))
}

pub fn moved(world: &World, machine: &Machine) -> Option<Finding> {
    moving(machine).or_else(|| renumbered(world, machine))
}

fn renumbered(world: &World, machine: &Machine) -> Option<Finding> {
    let name = &machine.name;
    let old = machine.facts.lost_address().filter(|_| is_settled(machine))?;
    let (message, fix) = match address::wanted(world, machine, old).filter(|new| *new != old) {
        Some(new) => (
            format!("the address of {name} has changed from {old} to {new}, and the cluster still uses the old one"),
            format!("run `kbs readdress`, or give the host {old} again"),
        ),
        None => (
            format!("{name} has lost its address {old}, which the cluster still uses"),
            "write its new one in `address` or `network.nodes`, and run `kbs readdress`".into(),
        ),
    };
    Some(Finding::error("AddressChanged", message, fix))
}

/// A node that works at an address which the inventory no longer gives it.
pub fn misaddressed(world: &World, machine: &Machine) -> Option<Finding> {
    let why = address::contradiction(world, machine.host, &machine.addresses)?.1;
    let fix = "To move it there, run `kbs readdress`";
    machine.facts.lost_address().is_none().then(|| Finding::warning("AddressChanged", format!("this node {why}"), fix))
}

/// Unless it is told a name, the kubelet takes the hostname, for which it has no certificate.
pub fn renamed(machine: &Machine) -> Option<Finding> {
    let (facts, name) = (machine.facts, &machine.name);
    let follows_hostname = facts.kubelet_certificate.is_some() && facts.kubelet_flag("hostname-override").is_none();
    let message = format!(
        "its hostname has changed to {}, which the kubelet takes for its name in place of {name}",
        facts.hostname
    );
    (follows_hostname && !facts.hostname.eq_ignore_ascii_case(name))
        .then(|| Finding::error("Hostname", message, format!("run `kbs up`, which pins the name {name}")))
}

pub fn stray_manifests(host: &HostFacts) -> Vec<Finding> {
    let files = host
        .files
        .keys()
        .filter(|path| path.strip_prefix(MANIFESTS).is_some_and(|name| !name.starts_with('.') && !name.contains('/')));
    let others = files.filter(|path| Component::CONTROL_PLANE.iter().all(|component| component.manifest() != **path));
    let stray = |path: &String| {
        let pod: Value = serde_yaml::from_str(host.text(path)?).ok()?;
        let is_it = |component: &Component| {
            pod["metadata"]["name"] == component.name() && pod["metadata"]["namespace"] == "kube-system"
        };
        let name = Component::CONTROL_PLANE.into_iter().find(is_it)?.name();
        let message =
            format!("{path} is another manifest of {name}. The kubelet reads every file there, and may run this one");
        let fix = format!(
            "run `mv {} /etc/kubernetes/ && systemctl restart kubelet` on the host",
            crate::base::shell_word(path)
        );
        Some(Finding::error("StrayManifest", message, fix))
    };
    others.filter_map(stray).collect()
}

/// The kernel looks for a route before kube-proxy's rules see a packet from the host.
pub fn service_routes(world: &World, machine: &Machine) -> Vec<Finding> {
    let unrouted = world.spec.services.iter().enumerate().filter(|(_, range)| !machine.facts.has_route_to(**range));
    let finding = |(at, range): (usize, &ipnet::IpNet)| {
        let interface = machine.interface().unwrap_or("eth0");
        let message = format!(
            "it has no default route and none to {range}, so the host and pods on its network cannot reach a Service"
        );
        let fix = format!("run `ip route add {range} dev {interface}` and keep it in the host's network settings");
        // A Service has the first range's family unless it asks for another.
        Finding::error_if(at == 0, "ServiceRoute", message, fix)
    };
    unrouted.filter(|_| !world.spec.proxy.is_null()).map(finding).collect()
}

fn undone_at_boot(world: &World, machine: &Machine) -> Vec<Finding> {
    let ipv6 = world.spec.pods.iter().any(|range| range.addr().is_ipv6());
    let wanted = kernel::sysctls(machine.settings, kernel::Needs { base: machine.is_own(), ipv6, swap_off: false });
    let mut by_file: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (file, key, value) in kernel::overridden_at_boot(&wanted, machine.facts) {
        by_file.entry(file).or_default().push(format!("{key} to {value}"));
    }
    let finding = |(file, settings): (&str, Vec<String>)| {
        let message = format!("{file} sets {} at each boot, which undoes what the node needs", settings.join(" and "));
        let fix = "take that out of the file, or give the file a name that sorts before 99-zz-kbs.conf";
        Finding::warning("BootSysctl", message, fix)
    };
    by_file.into_iter().map(finding).collect()
}

fn stale_balancer(machine: &Machine, masters: &[&Vec<IpAddr>]) -> Option<Finding> {
    machine.facts.balancer_config()?;
    let listed: Vec<_> = machine.facts.balanced_masters().map(|master| master.ip()).collect();
    let missing: Vec<_> =
        masters.iter().filter(|own| !own.iter().any(|at| listed.contains(at))).filter_map(|own| own.first()).collect();
    let message = format!("its balancer does not know the masters at {}", joined(&missing, ", "));
    (!missing.is_empty())
        .then(|| Finding::error_if(masters.len() - missing.len() < 2, "Balancer", message, "run `kbs up`"))
}

/// Without `with_declared`, only the files that `up` does not look after.
pub fn unread_files(machine: &Machine, with_declared: bool) -> Vec<Finding> {
    let finding = |component: Component| {
        let (pod, name) = (machine.facts.static_pod(component)?, component.name());
        let declared =
            machine.settings.files.iter().map(|file| file.path.as_str()).filter(|path| static_pod::mounts(&pod, path));
        let named = static_pod::configuration_files(&pod);
        let counts = |path: &&str| with_declared || machine.settings.files.iter().all(|file| file.path != *path);
        let unread: std::collections::BTreeSet<_> =
            declared.chain(named).filter(counts).filter(|path| machine.facts.is_unread(path, component)).collect();
        let message =
            format!("{} changed after {name} started, so its next start may differ or fail", some_of(&unread));
        let fix = "declare the file in `files`, and run `kbs up`, which restarts its readers one master at a time";
        (!unread.is_empty()).then(|| Finding::warning("UnreadFile", message, fix))
    };
    Component::CONTROL_PLANE.into_iter().filter_map(finding).collect()
}

/// Why a setting that only a join applies cannot be changed by a drain.
pub fn cannot_rejoin(world: &World, machine: &Machine) -> Option<&'static str> {
    let has_control_plane = |machine: &Machine| machine.facts.is_control_plane();
    (has_control_plane(machine) && world.members().filter(|member| has_control_plane(member)).count() == 1)
        .then_some("The only master cannot leave and join again, so a new value needs a second master first")
}

//! The inventory and the world as each stage must see them, so that the plans of `up` can do much of the work.

use super::course::Course;
use super::{carried, ranges, services};
use crate::base::merge::{merged, stacked};
use crate::base::{items, joined};
use crate::inventory::{Inventory, Role};
use crate::model::spec::api_flag;
use crate::model::{Machine, World, address};
use serde_json::{Value, json};
use std::net::IpAddr;

/// With each node's role and name as they are now, but for the host at `except`.
pub fn with_places_held(world: &World, except: Option<usize>) -> Inventory {
    let mut inventory = world.inventory.clone();
    for machine in &world.machines {
        let host = &mut inventory.hosts[machine.index];
        if Some(machine.index) == except {
            // It would otherwise join under its hostname.
            host.nodename = Some(carried::wanted_name(world, machine));
        } else if machine.facts.kubelet_server.is_some() && machine.foreign_refusal().is_none() {
            host.role = if machine.facts.is_control_plane() { Role::Master } else { Role::Worker };
            host.nodename = None;
        }
    }
    inventory
}

/// With every key of a migration left out, so that it means what runs.
pub fn as_it_runs(world: &World) -> Inventory {
    let mut inventory = with_places_held(world, None);
    let (api, network) = (&mut inventory.api, &mut inventory.network);
    (api.vip, api.external, inventory.api_is_off) = Default::default();
    (network.pods, network.services, network.cni, network.kube_proxy, network.dns.domain) = Default::default();
    (network.manifest, network.values, network.version) = Default::default();
    for key in ["controlPlaneEndpoint", "networking", "proxy"] {
        inventory.kubeadm.cluster.shift_remove(key);
    }
    if std::mem::take(&mut inventory.etcd_is_off) && !world.spec.stacked() {
        inventory.kubeadm.cluster.shift_remove("etcd");
    }
    inventory
}

fn declare(fields: &mut serde_json::Map<String, Value>, overlay: Value) {
    *fields = stacked(&fields.clone().into(), overlay.as_object().unwrap_or(&Default::default()));
}

/// How much of the goal an inventory declares. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    ControlPlane,
    /// Cluster DNS has its new address and domain by then.
    Kubelets,
    All,
}

pub fn on_the_way(world: &World, course: &Course, reach: Reach) -> Inventory {
    let (mut inventory, goal) = (as_it_runs(world), &course.goal);
    let Some(cluster) = world.cluster else { return inventory };
    (inventory.network, inventory.etcd_is_off) = (world.inventory.network.clone(), world.inventory.etcd_is_off);
    // Such a key has a manifest's flag follow it, even where someone has set that by hand.
    (inventory.network.pods, inventory.network.services) = (goal.pods.clone(), goal.services.clone());
    if course.changes(|all| &all.cni) {
        inventory.network.cni = Some(goal.cni.clone());
    }
    let config = &mut inventory.kubeadm.cluster;
    let endpoint = goal.endpoint.as_ref().map(ToString::to_string);
    if course.changes_endpoint() {
        declare(config, json!({"controlPlaneEndpoint": endpoint}));
    }
    declare(config, json!({"networking": {"dnsDomain": goal.domain}}));
    if course.changes(|all| &all.domain) && api_flag(&world.spec.config, ISSUER).is_none() {
        // kubeadm would derive another from the domain, and every token that pods and others hold would be refused.
        let issuer = world.facts.host(cluster.via).and_then(|master| master.api_flag(ISSUER));
        declare(config, json!({"apiServer": {"extraArgs": [{"name": ISSUER, "value": issuer}]}}));
    }
    if course.changes(|all| &all.pods) && course.allocates {
        // The controller manager exits when it finds a Node outside its range.
        let value = (reach < Reach::All).then_some("false");
        declare(config, json!({"controllerManager": {"extraArgs": [{"name": "allocate-node-cidrs", "value": value}]}}));
    }
    if services::has_bitmaps(cluster, course) {
        let declared = world.inventory.kubeadm.api_flag("feature-gates").flatten();
        let running = api_flag(&cluster.config, "feature-gates").unwrap_or("").split(',');
        let others = declared.into_iter().chain(running.filter(|gate| declared.is_none() && *gate != NO_BITMAPS));
        let gates =
            joined(others.filter(|gate| !gate.is_empty()).chain((reach < Reach::All).then_some(NO_BITMAPS)), ",");
        let flag = json!({"name": "feature-gates", "value": (!gates.is_empty()).then_some(gates)});
        declare(config, json!({"apiServer": {"extraArgs": [flag]}}));
    }
    if course.changes(|all| all.kube_proxy) && cluster.version.minor >= 31 {
        declare(config, json!({"proxy": {"disabled": (!goal.kube_proxy).then_some(true)}}));
    }
    if course.changes(|all| all.stacked) && world.members().any(|one| one.facts.has_etcd_pod()) {
        declare(config, json!({"etcd": {"external": null, "local": local_etcd(world.inventory)}}));
    }
    if reach >= Reach::Kubelets && course.changes_dns() {
        let was_the_clusters =
            |at: &IpAddr| course.former().flat_map(|old| &old.services).any(|range| range.contains(at));
        let new = goal.services.first().and_then(|range| ranges::nth(*range, ranges::DNS));
        let servers = items(&world.spec.kubelet["clusterDNS"]).filter_map(|at| at.as_str()?.parse().ok());
        let moves = course.changes(|all| all.services.first());
        let servers: Vec<_> = servers.map(|at| new.filter(|_| moves && was_the_clusters(&at)).unwrap_or(at)).collect();
        declare(&mut inventory.kubeadm.kubelet, json!({"clusterDNS": servers, "clusterDomain": goal.domain}));
    }
    let names_the_pods = cluster.proxy_config["clusterCIDR"].as_str().is_some_and(|ranges| !ranges.is_empty());
    if reach == Reach::All && names_the_pods && course.changes(|all| &all.pods) {
        inventory.kubeadm.proxy.entry("clusterCIDR").or_insert(joined(&goal.pods, ",").into());
    }
    inventory
}

const ISSUER: &str = "service-account-issuer";
pub(super) const NO_BITMAPS: &str = "DisableAllocatorDualWrite=true";

/// kubeadm's `etcd.local`, once etcd is on the masters.
pub fn local_etcd(inventory: &Inventory) -> Value {
    let declared = inventory.kubeadm.cluster.get("etcd").and_then(|etcd| etcd["local"].as_object());
    merged(json!({"dataDir": "/var/lib/etcd"}), declared.unwrap_or(&Default::default()))
}

/// A node's addresses for the goal's families. It keeps those that it has.
pub fn addresses(world: &World, machine: &Machine, course: &Course) -> Vec<IpAddr> {
    if !course.changes(|all| all.services.len()) {
        return machine.addresses.clone();
    }
    let families = &course.goal.services;
    let chosen = address::choose(families, machine.host, machine.facts, &world.inventory.network.nodes, &world.spec);
    let of_family = |range: &ipnet::IpNet| {
        machine.addresses.iter().chain(&chosen).copied().find(|at| at.is_ipv4() == range.addr().is_ipv4())
    };
    families.iter().filter_map(of_family).collect()
}

/// Gives `world`, which was made from an inventory [`on_the_way`], what no key can say of a running cluster.
pub fn aimed<'a>(mut world: World<'a>, course: &Course) -> World<'a> {
    let planned: Vec<_> = world.machines.iter().map(|machine| addresses(&world, machine, course)).collect();
    world.machines.iter_mut().zip(planned).for_each(|(machine, addresses)| machine.addresses = addresses);
    let spec = &mut world.spec;
    (spec.vip, spec.cni) = (course.goal.vip, course.goal.cni.clone());
    spec.leaving = course.former().filter(|old| **old != course.goal).cloned().collect();
    world
}

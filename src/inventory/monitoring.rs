//! The key `monitoring`, as the kubeadm settings that it stands for. The user's own are laid over these.

use super::Inventory;
use crate::base::merge::stacked;
use serde_json::{Map, Value, json};

/// kubeadm has one set of flags for all masters, so no flag can name a master's own address. Go listens here on IPv6 too.
const EVERY_ADDRESS: &str = "0.0.0.0";
const ETCD_PORT: u16 = 2381;
const PROXY_PORT: u16 = 10249;
/// etcd's, the controller manager's and the scheduler's.
pub const MASTER_PORTS: [u16; 3] = [ETCD_PORT, 10257, 10259];
/// node_exporter's and kube-proxy's.
pub const NODE_PORTS: [u16; 2] = [9100, PROXY_PORT];

fn flag(name: &str, value: &str, on: bool) -> Value {
    json!({"extraArgs": [{"name": name, "value": on.then_some(value)}]})
}

fn of_etcd(on: bool) -> Value {
    flag("listen-metrics-urls", &format!("http://{EVERY_ADDRESS}:{ETCD_PORT}"), on)
}

/// Whether `kubeadm.cluster.etcd.local` holds what `monitoring` stands for, and nothing of the user's own.
pub fn is_all_of_etcds_settings(inventory: &Inventory) -> bool {
    let local = inventory.kubeadm.cluster.get("etcd").map(|etcd| &etcd["local"]);
    inventory.monitoring.is_some_and(|on| local == Some(&of_etcd(on)))
}

pub(super) fn expand(inventory: &mut Inventory) {
    let Some(on) = inventory.monitoring else { return };
    let listening = flag("bind-address", EVERY_ADDRESS, on);
    let mut cluster = json!({"controllerManager": listening, "scheduler": listening});
    if inventory.etcd.is_none() {
        cluster["etcd"]["local"] = of_etcd(on);
    }
    let kubeadm = &mut inventory.kubeadm;
    kubeadm.cluster = stacked(&cluster, &kubeadm.cluster);
    // A cloud controller gives nodes names that kbs cannot vouch for. `false` leaves this on, since an API server may need it.
    if on && !inventory.external_cloud {
        kubeadm.kubelet = stacked(&json!({"serverTLSBootstrap": true}), &kubeadm.kubelet);
    }
}

/// For a cluster that turns out to run kube-proxy.
pub fn proxy_overlay(inventory: &Inventory) -> Map<String, Value> {
    let address = |on: bool| json!({"metricsBindAddress": on.then(|| format!("{EVERY_ADDRESS}:{PROXY_PORT}"))});
    stacked(&inventory.monitoring.map(address).unwrap_or_default(), &inventory.kubeadm.proxy)
}

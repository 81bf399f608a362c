//! Settings that are valid, and do not do what their author wants.

use crate::cluster::health::ANONYMOUS_FIX;
use crate::inventory::Inventory;
use crate::model::Finding;

pub fn warnings(inventory: &Inventory) -> Vec<Finding> {
    let value = inventory.kubeadm.api_flag("anonymous-auth").flatten();
    let is_off = value.is_some_and(|value| ["false", "f", "0"].contains(&value.to_lowercase().as_str()));
    let patches = inventory.kubeadm.patches.iter().flatten();
    let has_own_probes =
        patches.into_iter().any(|(name, text)| name.starts_with("kube-apiserver") && text.contains("livenessProbe"));
    let message =
        "with `anonymous-auth: false` the API server's own probes get 401, so the kubelet kills it every few minutes";
    (is_off && !has_own_probes).then(|| Finding::warning("Setting", message, ANONYMOUS_FIX)).into_iter().collect()
}

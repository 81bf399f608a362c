//! The outputs that KubeOne reads: each pool of hosts is lists side by side.

use super::Outputs;
use super::machines::host;
use crate::base::items;
use crate::inventory::hosts::Login;
use crate::inventory::import::budget::{Budget, hosts_fit};
use crate::inventory::import::{Draft, Listing, text_of};
use serde_json::Value;
use std::collections::BTreeSet;

const FIELDS: [&str; 10] = [
    "public_address",
    "private_address",
    "hostnames",
    "ssh_user",
    "ssh_port",
    "bastion",
    "bastion_user",
    "bastion_port",
    "labels",
    "cluster_name",
];

fn hosts(pool: &Value, budget: &Budget, draft: &mut Draft) -> Result<Vec<Listing>, String> {
    let count = items(&pool["public_address"]).count().max(items(&pool["private_address"]).count());
    hosts_fit(count)?;
    // Each host repeats what its pool has.
    ["ssh_user", "bastion", "bastion_user", "labels"].iter().try_for_each(|key| budget.copy(&pool[*key], count))?;
    let mut unfit = BTreeSet::new();
    let mut address = |key: &str, at: usize| {
        let unusable = |why: Option<String>| unfit.insert(why.unwrap_or(format!("an item of {key}")));
        host(&text_of(&pool[key][at])?).map_err(unusable).ok()
    };
    let port = |key: &str| text_of(&pool[key])?.parse().ok().filter(|port| *port != 22);
    let login = |host| Login { user: text_of(&pool["bastion_user"]), host, port: port("bastion_port") }.to_string();
    let jump = text_of(&pool["bastion"]).map(login);
    let listing = |at: usize| {
        let private = address("private_address", at);
        let name = text_of(&pool["hostnames"][at]);
        let mut listing = Listing::new(address("public_address", at).or(private.clone())?, name.as_deref(), private);
        listing.set("ssh.user", text_of(&pool["ssh_user"]));
        listing.set("ssh.port", port("ssh_port"));
        listing.set("ssh.jump", jump.clone());
        listing.set("labels", pool["labels"].as_object().filter(|labels| !labels.is_empty()).cloned());
        Some(listing)
    };
    let hosts = (0..count).filter_map(listing).collect();
    draft.list("these addresses of KubeOne's hosts are not carried over", unfit);
    Ok(hosts)
}

pub fn read(outputs: &mut Outputs, draft: &mut Draft) -> Result<(), String> {
    let [masters, workers, api] =
        ["kubeone_hosts", "kubeone_static_workers", "kubeone_api"].map(|name| outputs.take(name).unwrap_or_default());
    let (plane, pools) =
        (&masters["control_plane"], || workers.as_object().into_iter().flat_map(|pools| pools.values()));
    let budget = Budget::default();
    draft.masters = hosts(plane, &budget, draft)?;
    for pool in pools() {
        let more = hosts(pool, &budget, draft)?;
        draft.workers.extend(more);
    }
    draft.set("name", text_of(&plane["cluster_name"]), "cluster_name");
    draft.set("api.external", text_of(&api["endpoint"]), "kubeone_api");
    let alt_names = api["apiserver_alternative_names"].as_array().filter(|names| !names.is_empty());
    draft.set("api.alt_names", alt_names.cloned(), "kubeone_api");
    let fields = pools().chain([plane]).filter_map(Value::as_object).flat_map(|pool| pool.keys());
    draft.list(
        "these fields of KubeOne's hosts are not carried over",
        fields.filter(|field| !FIELDS.contains(&field.as_str())).collect::<BTreeSet<_>>(),
    );
    Ok(())
}

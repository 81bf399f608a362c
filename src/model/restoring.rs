//! A restore that was cut off. Until it is finished, the masters' data is not what it seems to any other command.

use super::Finding;
use super::standing::member_on;
use crate::facts::{Facts, HostFacts, Key};
use crate::inventory::Inventory;

pub fn is_marked(host: &HostFacts) -> bool {
    host.record.is_set(Key::Restoring)
}

pub fn unfinished(inventory: &Inventory, facts: &Facts) -> Option<Finding> {
    // A cluster that has gone on without that master only needs to join it again.
    let counts = |host: &HostFacts| {
        facts.cluster.as_ref().is_none_or(|cluster| host.etcd_healthy && member_on(host, cluster).is_some())
    };
    let (index, host) = facts.reached().find(|(_, host)| is_marked(host) && counts(host))?;
    let name = &inventory.hosts[index].host;
    let command = host.record.get(Key::Restoring)?;
    let mut fix = format!("run `{command}` to finish it");
    if host.etcd_data && !command.starts_with("kbs restore --from") {
        fix += &format!(". To keep the data that this master has now, run `kbs restore --from {name}`");
    }
    Some(Finding::error("Restore", "a restore is unfinished", fix).on(name))
}

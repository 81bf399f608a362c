//! A restore that was cut off. Until it is finished, the masters' data is not what it seems to any other command.

use super::Finding;
use super::standing::member_on;
use crate::facts::{Facts, HELD_MANIFESTS, HostFacts, Key};
use crate::inventory::Inventory;

pub fn is_marked(host: &HostFacts) -> bool {
    host.record.is_set(Key::Restoring) || host.files.keys().any(|path| path.starts_with(HELD_MANIFESTS))
}

pub fn unfinished(inventory: &Inventory, facts: &Facts) -> Option<Finding> {
    // A cluster that has gone on without that master only needs to join it again.
    let counts = |host: &HostFacts| {
        facts.cluster.as_ref().is_none_or(|cluster| host.etcd_healthy && member_on(host, cluster).is_some())
    };
    let (index, host) = facts.reached().find(|(_, host)| is_marked(host) && counts(host))?;
    let name = &inventory.hosts[index].host;
    let own_data = format!("kbs restore --from {name}");
    let fix = match host.record.get(Key::Restoring) {
        Some(command) if host.etcd_data && !command.starts_with("kbs restore --from") => {
            format!("run `{command}` to finish it. To keep the data that this master has now, run `{own_data}`")
        }
        command => format!("run `{}` to finish it", command.unwrap_or(&own_data)),
    };
    Some(Finding::error("Restore", "a restore is unfinished", fix).on(name))
}

//! Whether the hosts' clocks agree.

use crate::facts::Facts;
use crate::inventory::Inventory;
use crate::model::Finding;
use itertools::Itertools;

const NOTABLE_SKEW: i64 = 5;
/// kubeadm dates certificates five minutes back, so a host further behind rejects new ones.
const HARMFUL_SKEW: i64 = 300;

/// Hosts are compared with their median, since the operator's own clock may be the wrong one.
pub fn findings(inventory: &Inventory, facts: &Facts) -> Vec<Finding> {
    let offsets: Vec<i64> = facts.all_reached().map(|host| host.clock_offset).sorted().collect();
    let middle = [offsets.len().saturating_sub(1) / 2, offsets.len() / 2].map(|at| offsets.get(at).copied());
    let median = middle.into_iter().flatten().min_by_key(|offset| offset.unsigned_abs()).unwrap_or(0);
    let skewed = facts.reached().filter_map(|(index, host)| {
        let skew = host.clock_offset.saturating_sub(median);
        let (size, side) = (skew.saturating_abs(), if skew > 0 { "ahead of" } else { "behind" });
        let message = format!("its clock is {size} s {side} the other hosts', which upsets certificates and tokens");
        let fix = "turn on time synchronisation, as with `timedatectl set-ntp true`";
        let finding = match size {
            ..=NOTABLE_SKEW => return None,
            HARMFUL_SKEW.. => Finding::error("ClockSkew", message, fix),
            _ => Finding::warning("ClockSkew", message, fix),
        };
        Some(finding.on(&inventory.hosts.get(index)?.host))
    });
    skewed.collect()
}

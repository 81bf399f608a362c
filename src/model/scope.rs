//! The hosts that a command may work on.

use crate::inventory::Inventory;
use std::collections::BTreeSet;

/// The inventory's indices. `None` is all.
#[derive(Clone, Debug, Default)]
pub struct Scope(pub Option<BTreeSet<usize>>);

impl Scope {
    pub fn covers(&self, index: usize) -> bool {
        self.0.as_ref().is_none_or(|only| only.contains(&index))
    }

    /// The same for a host as the inventory writes it. What is of no host is of the whole cluster, and always counts.
    pub fn over_names<'i>(&self, inventory: &'i Inventory) -> impl Fn(Option<&str>) -> bool + use<'i> {
        let name = |index: &usize| inventory.hosts[*index].host.as_str();
        let names: Option<BTreeSet<_>> = self.0.as_ref().map(|only| only.iter().map(name).collect());
        move |host| host.zip(names.as_ref()).is_none_or(|(host, names)| names.contains(host))
    }
}

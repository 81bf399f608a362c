//! Keeps a command off a cluster that has another name than its inventory, or that unfinished work holds.

use super::Session;
use crate::base::Failure;
use crate::facts::Facts;
use crate::model::standing::name::{self, Name};
use crate::procedure::journal;

impl Session<'_> {
    /// For a command that unfinished work may admit where it keeps others out.
    pub fn called(self, command: &'static str) -> Self {
        Self { command, ..self }
    }

    /// Every survey under the lock does this. A command that changes something without the lock must call it.
    pub fn admit(&self, facts: &Facts) -> Result<(), Failure> {
        let found = Name::found(self.inventory(), facts);
        if let Some(found) = found.as_ref().filter(|_| !self.is_named.get()) {
            found.refusal(self.inventory()).map_or(Ok(()), Err)?;
            self.app.cluster.replace(found.shown_to(self.inventory()));
        }
        // Once it fits, or where there is no cluster, what this command then restores takes the inventory's name.
        self.is_named.set(self.is_named.get() || found.is_some() || facts.identity.is_none());
        journal::admit(&self.world(facts), self.command, &|_| false)
    }

    /// Has plans give the cluster the inventory's name.
    pub fn rename(&mut self) {
        let inventory = &mut self.fleet.inventory;
        if let Some(name) = name::declared(inventory).map(String::from) {
            inventory.kubeadm.cluster.insert("clusterName".into(), name.into());
        }
        self.is_named.set(true);
    }
}

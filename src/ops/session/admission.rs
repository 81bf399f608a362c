//! Keeps a command off a cluster that has another name than its inventory, or is in the middle of a restore.

use super::Session;
use crate::base::{Exit, Problem};
use crate::facts::Facts;
use crate::model::restoring;
use crate::model::standing::name::{self, Name};

impl Session<'_> {
    /// For the commands that finish a restore which was cut off, or make it needless.
    pub fn ending_a_restore(self) -> Self {
        Self { ends_a_restore: true, ..self }
    }

    /// Every survey under the lock does this. A command that changes something without the lock must call it.
    pub fn admit(&self, facts: &Facts) -> Result<(), Problem> {
        let found = Name::found(self.inventory(), facts);
        if let Some(found) = found.as_ref().filter(|_| !self.is_named.get()) {
            found.refusal(self.inventory()).map_or(Ok(()), Err)?;
            self.app.cluster.replace(found.shown_to(self.inventory()));
        }
        // Once it fits, or where there is no cluster, what this command then restores takes the inventory's name.
        self.is_named.set(self.is_named.get() || found.is_some() || facts.identity.is_none());
        let restore = restoring::unfinished(self.inventory(), facts).filter(|_| !self.ends_a_restore);
        restore.map_or(Ok(()), |finding| Err(finding.problem(Exit::Refused)))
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

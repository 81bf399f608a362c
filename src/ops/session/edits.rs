//! Saves a command's edits of the inventory, or tells the operator which to make.

use super::app::App;
use crate::base::{Problem, joined};
use crate::inventory::{Edit, Source};

impl App {
    /// `source` has `edits` made. A pipe or a read-only folder stops no command, but another writer does.
    pub fn save(&self, source: &Source, edits: &[Edit]) -> Result<(), Problem> {
        let Err(why) = source.save() else {
            self.remark(format!("Updated {}.", joined(source.to_save().iter().map(|file| file.name()), " and ")));
            return Ok(());
        };
        let message = format!("{why:#}\n{}", joined(edits.iter().map(Edit::by_hand), "\n"));
        if source.is_stale() {
            return Err(Problem::failed("inventory", message).coded("InventoryChanged"));
        }
        self.warn("InventoryNotSaved", None, message);
        Ok(())
    }
}

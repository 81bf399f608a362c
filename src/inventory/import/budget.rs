//! Holds an import to the inventory's limits while it multiplies what it has read.

use crate::inventory::limits;
use serde_json::Value;
use std::cell::Cell;

/// Once overdrawn it stays so, and work that cannot report a failure may stop and leave that to `check`.
#[derive(Default)]
pub struct Budget {
    values: Cell<usize>,
    bytes: Cell<usize>,
}

impl Budget {
    pub fn spend(&self, values: usize, bytes: usize) -> Result<(), String> {
        self.values.set(self.values.get().saturating_add(values));
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        self.check()
    }

    /// Pays for `copies` of `value` before they are made.
    pub fn copy(&self, value: &Value, copies: usize) -> Result<(), String> {
        self.spend(copies, value.as_str().map_or(0, str::len).saturating_mul(copies))?;
        for (key, inner) in value.as_object().into_iter().flatten() {
            self.spend(copies, key.len().saturating_mul(copies))?;
            self.copy(inner, copies)?;
        }
        crate::base::items(value).try_for_each(|item| self.copy(item, copies))
    }

    pub fn check(&self) -> Result<(), String> {
        let limit = if self.values.get() > limits::VALUES {
            format!("{} values", limits::VALUES)
        } else if self.bytes.get() > limits::EXPANDED_BYTES {
            format!("{} MiB", limits::EXPANDED_BYTES / limits::MIB)
        } else {
            return Ok(());
        };
        Err(format!(
            "with aliases expanded, and variables counted for each host, it is over the limit of {limit}. \
             Leave the largest out, and add them to the result as a group's settings"
        ))
    }
}

pub fn hosts_fit(count: usize) -> Result<(), String> {
    if count > limits::HOSTS { Err(format!("it is over the limit of {} hosts", limits::HOSTS)) } else { Ok(()) }
}

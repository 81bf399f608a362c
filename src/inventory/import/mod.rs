//! New inventories: a blank one, and ones made from other tools' files. What is not carried over is named in a note.

mod ansible;
mod budget;
mod draft;
mod foreign;
mod terraform;

pub use ansible::from_ansible;
pub use draft::{Draft, Imported, Listing};
pub use foreign::{Tool, misdirected, whose_file};
pub use terraform::from_terraform;

use super::{STEP, limits};
use crate::base::Problem;
use serde_json::{Map, Value};

pub fn starter() -> String {
    include_str!("starter.yaml").into()
}

type Entry = Map<String, Value>;

fn refusal(origin: &str, why: &str) -> Problem {
    Problem::usage(STEP, format!("cannot make an inventory from {origin}: {why}"))
}

fn bounded(text: &str) -> Result<&str, String> {
    if text.len() > limits::FILE_BYTES {
        return Err(format!("it is over the limit of {} MiB", limits::FILE_BYTES / limits::MIB));
    }
    Ok(text.trim_start_matches('\u{feff}'))
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The first of `names` that `map` has as text.
fn first_of(map: &Entry, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| text_of(map.get(*name)?))
}

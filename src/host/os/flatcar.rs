//! Flatcar, which has no package manager.

use super::{Family, OTHER};
use crate::remote::script;

pub const FAMILY: Family =
    Family { name: "Flatcar", ids: &["flatcar"], updater: Some(|| script!("host/os/flatcar")), ..OTHER };

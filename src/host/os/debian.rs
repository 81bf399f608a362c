//! Debian, Ubuntu and Raspberry Pi OS, with apt.

use super::{Family, OTHER};
use crate::remote::script;

pub const FAMILY: Family = Family {
    name: "Debian, Ubuntu",
    ids: &["debian", "ubuntu", "raspbian"],
    manager: Some(|| script!("host/os/debian")),
    kubelet_context: Some("unconfined_u:unconfined_r:unconfined_t:s0"),
    ..OTHER
};

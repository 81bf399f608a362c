//! Flatcar's locksmithd reboots a host after each update, with no drain, and with no regard for the other nodes.

use crate::base::HEADER;
use crate::graph::{File, Part};
use crate::model::{Finding, Machine};
use crate::remote::script;

pub const UNIT: &str = "locksmithd.service";
pub const DROP_IN: &str = "/etc/systemd/system/locksmithd.service.d/kbs.conf";
const CHECK: &str = "Locksmith";

/// A drop-in goes with the host's other files when it leaves, which a mask would not. Updates are still fetched.
pub fn part(machine: &Machine) -> Part {
    let (host, text) = (machine.facts, format!("{HEADER}[Unit]\nConditionPathExists=!{DROP_IN}\n"));
    let runs = host.is_active(UNIT);
    let is_held = machine.is_own() && !machine.settings.ignores(CHECK) && (runs || host.files.contains_key(DROP_IN));
    Part {
        name: "locksmith",
        files: Vec::from_iter(is_held.then(|| File::new(DROP_IN, text))),
        activate: Some(script!("host/os/locksmith").var("holder", DROP_IN)),
        fault: (is_held && runs).then(|| "stop locksmithd, which reboots with no drain".into()),
        ..Part::default()
    }
}

/// For an adopted node, where kbs changes only what the inventory names.
pub fn warning(machine: &Machine) -> Option<Finding> {
    let fix =
        "Run `systemctl mask --now locksmithd` on the host. `kbs reboot --if-needed` then brings updates into effect";
    (machine.facts.is_active(UNIT) && !machine.is_own() && !machine.settings.ignores(CHECK))
        .then(|| Finding::warning(CHECK, "locksmithd reboots this node after each update, with no drain", fix))
}

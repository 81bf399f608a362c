//! What decides the result of a dry run of kubeadm on a master.

use crate::base::sha256;
use crate::model::Machine;
use crate::remote::{Script, script};

pub fn probe() -> Script {
    script!("facts/probe-dry-run")
}

/// A hash of the settings, patches and address in `script`, and of the files that kubeadm reads on this host.
/// `None` where those are not known.
pub fn inputs(machine: &Machine, script: &Script) -> Option<String> {
    let files = machine.facts.extra.get("dry-run-inputs").filter(|files| !files.trim().is_empty())?;
    // The program's file may be a wrapper, which stays the same.
    let version = machine.facts.version_of("kubeadm")?;
    Some(sha256(format!("{}{files}{version}", script.text(machine.host))))
}

//! The distribution's updates: which a host lacks, and the step that installs them.

use crate::base::{Failure, joined};
use crate::graph::{Disturbs, Step};
use crate::host::{install, os};
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub updates: usize,
    pub reboot: bool,
}

impl Needs {
    /// From the output of updates.sh.
    pub fn parse(output: &str) -> Self {
        let mut words = output.split_whitespace();
        Self { updates: words.next().and_then(|count| count.parse().ok()).unwrap_or(0), reboot: words.next().is_some() }
    }
}

/// The packages whose version is `kbs upgrade`'s to change.
fn kept(machine: &Machine) -> String {
    let asked = &machine.settings.runtime;
    let runtime = [asked.containerd.map(|_| "containerd"), asked.runc.map(|_| "runc")].into_iter().flatten();
    let kubernetes = ["kubeadm", "kubelet", "kubectl"];
    let owners = runtime.chain(kubernetes).filter_map(|name| machine.facts.programs.get(name)?.package.as_deref());
    joined(BTreeSet::from_iter(owners.chain(kubernetes).chain(["cri-tools", "kubernetes-cni"])), " ")
}

pub fn questions(world: &World, nodes: &[&Machine], patch: bool) -> Result<BTreeMap<usize, Script>, Failure> {
    let is_sealed = |machine: &&&Machine| machine.facts.usr_read_only && os::family(machine.facts).updater.is_none();
    let refusal = "its /usr is read-only, so kbs cannot update it. Update it yourself, and leave out --patch";
    Failure::unless_empty(
        nodes.iter().filter(|_| patch).filter(is_sealed).map(|one| one.refusal("ReadOnlyHost", refusal)).collect(),
    )?;
    let question = |machine: &&Machine| {
        let script = script!("cluster/reboot/updates").var("kept", kept(machine)).flag("patch", patch);
        (machine.index, install::with_manager(world, script.behind(script!("cluster/reboot/reboot-lib"))))
    };
    Ok(nodes.iter().map(question).collect())
}

pub fn install(world: &World, machine: &Machine, count: usize) -> Step {
    let script = install::with_manager(world, script!("cluster/reboot/patch").var("kept", kept(machine)));
    let summary = format!("install {count} {}", if count == 1 { "update" } else { "updates" });
    Step::script(machine.index, "patch", summary, script).disturbing(Disturbs::all_of(machine))
}

//! Copies of the files that a change of settings replaces, from which it is undone: at once, or after a power cut.

use crate::base::joined;
use crate::facts::Key;
use crate::graph::{Disturbs, Step};
use crate::host::kubeadm;
use crate::kube::Component;
use crate::model::{Machine, World, quorum};
use crate::remote::{Script, script};
use std::fmt::Display;

/// The components that a change which was cut off was to restart.
pub fn unsettled<'a>(machine: &Machine<'a>) -> Option<&'a str> {
    machine.facts.record.get(Key::Unsettled)
}

/// Comes before the scripts that make the change. With no `components`, a power cut leaves it as it stands.
pub fn begin<T: Display>(replacing: impl IntoIterator<Item = T>, components: &str) -> Script {
    let begin = script!("host/undo/begin").list("replacing", replacing).var("unsettled", components);
    begin.behind(script!("host/undo/undo-lib"))
}

/// Nobody saw the change work, and it may be why the API is down. If the inventory still has it, the next round applies it.
pub fn take_back(world: &World, machine: &Machine) -> Option<Step> {
    let spares_etcd = machine.facts.etcd_healthy && quorum::restart_obstacle(&world.etcd()).is_some();
    let components = unsettled(machine)?.split(' ').filter(|name| *name != "etcd" || !spares_etcd);
    let components = joined(components, " ");
    let followed = machine.settings.files.iter().filter(|file| !file.on_change.is_empty()).map(|file| &file.path);
    let script = script!("host/undo/take-back")
        .var("unsettled", &components)
        .list("followed", followed)
        .behind(script!("host/undo/undo-lib"));
    let restarts = if components.is_empty() { "nothing".into() } else { components.replace(' ', ", ") };
    let summary = format!("take back a change that was cut off; restart {restarts}");
    let restarted = Component::CONTROL_PLANE.into_iter().chain([Component::Kubelet]);
    let disturbs = Disturbs::restarting(restarted.filter(|component| components.contains(component.name())));
    Some(
        Step::script(machine.index, "take-back", summary, kubeadm::with_static_pods(world, machine, script))
            .disturbing(disturbs),
    )
}

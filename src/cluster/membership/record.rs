//! Rebuilds a damaged host record from what is on the host.

use super::prepare;
use crate::base::HEADER;
use crate::cluster::network;
use crate::facts::{Key, RECORD, record_witnesses};
use crate::graph::{Part, Step};
use crate::host::{balancer, containerd, defences, firewall, install, kernel, locksmith, network_managers, storage};
use crate::inventory::InstallMethod;
use crate::model::{Machine, World};
use crate::remote::{Script, script};

/// Only the paths matter, so the parts are made with no care for their contents.
fn parts(world: &World, machine: &Machine) -> Vec<Part> {
    let (facts, settings) = (machine.facts, machine.settings);

    let mut parts = storage::parts(settings, facts);
    parts.extend([
        kernel::part(settings, facts, kernel::Needs { base: true, ipv6: false, swap_off: true }),
        prepare::kubelet_part(world, machine, true, false),
        balancer::part(&balancer::config(&[].into()), facts),
        firewall::recorded(),
        network::policies::host::part(facts, true),
        network_managers::part(facts),
        locksmith::part(machine),
    ]);
    parts.extend(defences::fapolicyd_part(machine, false));
    parts.extend(network::ALL.iter().flat_map(|network| network.parts(facts)));
    parts.extend(world.spec.vip.map(|vip| balancer::vip_part(&[vip], "", (vip, 0).into(), facts)));
    parts.extend(prepare::containerd_part(world, machine, false, false));
    parts.extend(containerd::registry_part(&world.inventory.registry, facts));
    parts
}

/// `None` for a record that is whole. It claims only what kbs can be shown to have put there.
pub fn rebuilding(world: &World, machine: &Machine) -> Option<Script> {
    let facts = machine.facts;
    let mut record = facts.record.damage.is_some().then(|| facts.record.clone())?;
    let has_header = |path: &str| facts.text(path).is_some_and(|text| text.starts_with(HEADER));
    for part in parts(world, machine) {
        let paths = part.files.iter().map(|file| &file.path).filter(|path| facts.files.contains_key(*path));
        for path in paths.filter(|path| has_header(path) || path.contains("kbs")) {
            record.add(Key::File, &format!("{} {path}", part.name));
        }
    }
    // No part wants these any more, but a reset must still remove them.
    let listed: Vec<_> = record.paths().map(str::to_owned).collect();
    for path in record_witnesses().filter(|path| has_header(path) && listed.iter().all(|own| own != path)) {
        record.add(Key::File, &format!("stray {path}"));
    }
    if record.is_set_up_by_kbs() && machine.settings.install.method == InstallMethod::BuiltIn {
        let runc = install::owns_containerd(machine).then_some("runc");
        let programs =
            ["kubeadm", "kubelet", "kubectl"].into_iter().chain(runc).filter_map(|name| facts.programs.get(name));
        for program in programs.filter(|program| program.package.is_none()) {
            record.add(Key::File, &format!("binary {}", program.path));
        }
    }
    if machine.is_member() {
        if let Some(cluster) = world.cluster {
            record.add_unless_set(Key::ClusterId, &cluster.id);
        }
        record.add_unless_set(Key::Role, machine.host.role.as_str());
        record.add_unless_set(Key::Nodename, &machine.name);
        record.add_unless_set(Key::State, "member");
    }
    Some(script!("cluster/membership/rebuild-record").var("rebuilt", record.text()))
}

/// Goes before any other step on the host, since each edits the record and would hide the damage.
pub fn rebuild(world: &World, machine: &Machine) -> Option<Step> {
    let summary = format!("rebuild {RECORD}, which is damaged");
    Some(Step::script(machine.index, "rebuild-record", summary, rebuilding(world, machine)?))
}

//! SELinux and fapolicyd, which stay on. A member that kbs did not prepare for them is left as it is.

use super::{balancer, install, os};
use crate::artifacts::Component;
use crate::base::HEADER;
use crate::facts::{HostFacts, Key};
use crate::graph::{File, Part};
use crate::model::{Machine, World};
use crate::remote::script;

pub const FAPOLICYD: &str = "fapolicyd.service";
/// Sorts before the stock rules that deny what no package owns.
pub const FAPOLICYD_RULES: &str = "/etc/fapolicyd/rules.d/29-kbs.rules";
/// Fedora's name, then Debian's two.
const HAPROXY_BOOLEANS: &str = "haproxy_connect_any haproxy_bind_all_tcp_ports haproxy_connect_all_tcp_ports";

/// These come before any binary is placed, since a file gets its label from the policy that is there at the time.
pub fn missing_packages(machine: &Machine) -> Vec<&'static str> {
    let host = machine.facts;
    let policy = os::family(host).container_policy.filter(|name| !host.packages.contains(*name));
    let tools = (!host.has("restorecon")).then_some("policycoreutils");
    let is_due = host.selinux && os::takes_packages(host) && !machine.settings.ignores("SELinux");
    policy.into_iter().chain(tools).filter(|_| is_due).collect()
}

pub fn prepares_for_selinux(host: &HostFacts, joining: bool) -> bool {
    host.selinux && (joining || host.record.is_set(Key::Selinux))
}

pub fn selinux_part(world: &World, machine: &Machine, joining: bool) -> Option<Part> {
    let host = machine.facts;
    // The API's ports are not among those that the policy gives these programs.
    let booleans = [
        (HAPROXY_BOOLEANS, world.spec.uses_balancer() && !balancer::uses_relay(host)),
        ("keepalived_connect_any", world.spec.vip.is_some() && machine.is_master()),
    ];
    let booleans: Vec<_> =
        booleans.iter().filter(|(_, needed)| *needed).flat_map(|(names, _)| names.split(' ')).collect();
    let off = booleans.iter().find(|name| host.booleans_off.contains(**name));
    let fault = off.map(|name| format!("turn on SELinux's {name}"));
    prepares_for_selinux(host, joining).then(|| Part {
        name: "selinux",
        fault: fault.or(joining.then(|| "label the cluster's folders for SELinux".into())),
        activate: Some(script!("host/defences/selinux").list("booleans", booleans)),
        ..Part::default()
    })
}

pub fn fapolicyd_part(machine: &Machine, joining: bool) -> Option<Part> {
    let programs = [Component::Containerd, Component::Runc, Component::Crictl].into_iter().chain(install::KUBERNETES);
    let mut paths: Vec<_> = programs.map(|component| install::path_of(machine, component)).collect();
    let folder = paths[0].rsplit_once('/').map_or("", |(folder, _)| folder).to_owned();
    paths.extend(["ctr", "containerd-shim-runc-v2"].map(|name| format!("{folder}/{name}")));
    let folders = ["/opt/cni/", "/run/containerd/", "/var/lib/containerd/", "/var/lib/kbs/", "/var/lib/kubelet/"];
    let objects = paths.iter().map(|path| format!("path={path}")).chain(folders.map(|folder| format!("dir={folder}")));
    let rules: String = objects.map(|object| format!("allow perm=any all : {object}\n")).collect();
    (joining && machine.facts.is_active(FAPOLICYD) || machine.facts.files.contains_key(FAPOLICYD_RULES)).then(|| Part {
        name: "fapolicyd",
        files: vec![File::new(FAPOLICYD_RULES, format!("{HEADER}{rules}"))],
        activate: Some(script!("host/defences/fapolicyd")),
        ..Part::default()
    })
}

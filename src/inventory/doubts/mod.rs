//! What is valid, and probably a mistake.

mod fields;

pub use fields::{Doubt, Section};

use super::conflicts::SSH_PORT;
use super::diagnostics::masked;
use super::{Host, Inventory, Role, limits};
use itertools::Itertools;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

/// kbs's and kubeadm's. Those that end in a port, a path or a program are left out.
const CHECKS: &str = "all Architecture ClockSkew CloudInit ContainerRuntimeVersion ControlPlaneNodesReady CoreDNSMigration \
    CoreDNSUnsupportedPlugins CreateJob CRI Disk ExternalEtcdVersion Firewalld Hostname HTTPProxy HTTPProxyCIDR ImagePull \
    Installed IsPrivilegedUser KubeletVersion KubernetesVersion Locksmith Mem MemoryCgroup Modules NameServer NumCPU OIDC Packages \
    RemovedAPI Runtime RuntimeSettings SELinux Service-Kubelet ServiceRoute Swap Systemd SystemVerification";

/// The name that is most like `typed`, and whether it is close enough to have been meant.
pub(super) fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<(&'a str, bool)> {
    let typed = masked(typed).to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::normalized_damerau_levenshtein(&typed, &name) + strsim::jaro_winkler(&typed, &name)
    };
    let (name, likeness) = names.map(|name| (name, likeness(name))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some((name, likeness > 1.3))
}

impl Inventory {
    pub fn warnings(&self) -> Vec<String> {
        let of_section = |section: Section| {
            let warning = |Doubt { path, hint }| {
                let rest = "`kbs up` stops unless the release's kubeadm knows the field";
                Some(format!("kbs knows no field `{path}` in {}. {}\n{rest}", section.place, hint?))
            };
            section.doubts().into_iter().filter_map(warning).collect::<Vec<_>>()
        };
        let fields = self.sections().into_iter().flat_map(of_section).unique();
        self.two_masters().into_iter().chain(self.loopback()).chain(self.misspelt_checks()).chain(fields).collect()
    }

    fn two_masters(&self) -> Option<String> {
        let masters = self.hosts.iter().filter(|host| host.role == Role::Master).count();
        let is_external =
            self.etcd.is_some() || self.kubeadm.cluster.get("etcd").is_some_and(|etcd| etcd["external"].is_object());
        let message =
            "two masters survive no loss: etcd has two members, and stops when either does. Use one master, or three";
        (masters == 2 && !is_external).then(|| message.into())
    }

    /// With a port of its own, it may be forwarded to a virtual machine.
    fn loopback(&self) -> Option<String> {
        let is_here = |host: &&Host| {
            let is_loopback =
                host.host == "localhost" || host.host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
            is_loopback && host.port.unwrap_or(SSH_PORT) == SSH_PORT
        };
        let Host { host, role, .. } = self.hosts.iter().find(is_here)?;
        Some(format!("{host} is the machine that runs kbs, and `kbs up` would make it a {}", role.as_str()))
    }

    fn misspelt_checks(&self) -> Vec<String> {
        let settings = self.hosts.iter().map(|host| &host.settings).unique_by(|settings| Arc::as_ptr(settings));
        let typed: BTreeSet<_> = settings.flat_map(|settings| &settings.ignore_checks).collect();
        let warning = |typed: &String| {
            let (meant, _) = nearest(typed, CHECKS.split_whitespace())?;
            let is_slip = (1..=2).contains(&strsim::damerau_levenshtein(&masked(typed), &meant.to_lowercase()));
            is_slip.then(|| format!("kbs knows no check `{typed}` for `ignore_checks`. Did you mean `{meant}`?"))
        };
        typed.into_iter().take(limits::PROBLEMS).filter_map(warning).collect()
    }
}

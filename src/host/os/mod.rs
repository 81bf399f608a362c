//! Families of operating systems. Each has a file here, and a script for its package manager.

mod debian;
mod flatcar;
mod redhat;
mod suse;

use crate::facts::{BALANCER_CONFIG, HostFacts};
use crate::remote::{Script, script};

/// Where a host has the package managers of two, the earlier one's is used.
pub const FAMILIES: &[Family] = &[debian::FAMILY, redhat::FAMILY, suse::FAMILY, flatcar::FAMILY];

/// The family whose names kbs uses for packages.
pub const DEBIAN: Family = debian::FAMILY;

pub struct Family {
    pub name: &'static str,
    /// Values of `ID` and `ID_LIKE` in /etc/os-release.
    pub ids: &'static [&'static str],
    /// kbs calls a package by Debian's name. These are the ones that have another here.
    renamed: &'static [(&'static str, &'static str)],
    /// And these have another from some major release on.
    renamed_since: &'static [(u32, &'static str, &'static str)],
    /// Replaces the functions of os/default.sh. `None` where nothing can be installed.
    pub manager: Option<fn() -> Script>,
    /// Replaces those for updates, where the system is updated as a whole.
    pub updater: Option<fn() -> Script>,
    /// The package with SELinux's rules for containers.
    pub container_policy: Option<&'static str>,
    /// Where the policy would run kbs's kubelet as any script, whose `mount` may not mount a pod's volumes.
    pub kubelet_context: Option<&'static str>,
    /// For a kernel's release, the package of the modules that cloud images leave out.
    pub extra_modules: Option<fn(&str) -> String>,
    pub balancer_config: &'static str,
}

/// A family says only how it differs from this.
const OTHER: Family = Family {
    name: "other",
    ids: &[],
    renamed: &[],
    renamed_since: &[],
    manager: None,
    updater: None,
    container_policy: None,
    kubelet_context: None,
    extra_modules: None,
    balancer_config: BALANCER_CONFIG,
};

impl Family {
    pub fn package(&self, name: &'static str) -> &'static str {
        self.renamed.iter().find(|(usual, _)| *usual == name).map_or(name, |(_, own)| own)
    }

    pub fn package_in(&self, major: u32, name: &'static str) -> &'static str {
        let newer = self.renamed_since.iter().find(|(since, usual, _)| major >= *since && *usual == name);
        newer.map_or(self.package(name), |(.., own)| own)
    }
}

pub fn family(host: &HostFacts) -> &'static Family {
    host.os_ids.iter().find_map(|id| FAMILIES.iter().find(|family| family.ids.contains(&id.as_str()))).unwrap_or(&OTHER)
}

/// False also on MicroOS and the like, whose family has a package manager.
pub fn takes_packages(host: &HostFacts) -> bool {
    family(host).manager.is_some() && !host.usr_read_only
}

/// Each family's functions. They go by what is on the host, so one that kbs does not know may still have a manager.
pub fn library() -> Script {
    let managers = FAMILIES.iter().rev().filter_map(|family| family.manager.or(family.updater));
    managers.fold(script!("host/os/default"), |all, manager| all.then(manager()))
}

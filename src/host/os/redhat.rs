//! RHEL, its rebuilds, Fedora and Amazon Linux, with dnf or yum.

use super::{Family, OTHER};
use crate::remote::script;

pub const FAMILY: Family = Family {
    name: "RHEL family",
    ids: &["rhel", "fedora", "centos", "amzn"],
    renamed: &[
        ("conntrack", "conntrack-tools"),
        ("glusterfs-client", "glusterfs-fuse"),
        ("iproute2", "iproute"),
        ("nfs-common", "nfs-utils"),
        ("open-iscsi", "iscsi-initiator-utils"),
        ("udev", "systemd-udev"),
    ],
    // Two packages provide `iptables`. Fedora's and Amazon's releases have higher numbers than RHEL's.
    renamed_since: &[(9, "iptables", "iptables-nft")],
    manager: Some(|| script!("host/os/redhat")),
    container_policy: Some("container-selinux"),
    extra_modules: Some(extra_modules),
    ..OTHER
};

/// A kernel of another flavour, such as `+64k` or Oracle's, has packages of its own.
fn extra_modules(kernel: &str) -> String {
    match kernel.split_once('+') {
        Some((release, flavour)) => format!("kernel-{flavour}-modules-extra-{release}"),
        None if kernel.contains("uek.") => format!("kernel-uek-modules-extra-{kernel}"),
        None => format!("kernel-modules-extra-{kernel}"),
    }
}

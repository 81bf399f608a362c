//! The default versions that kbs pins. A pod network's is in its own file.
//!
//! Pin only a release that is known to exist, and say beside it where that shows. The workflow `upstream.yml` asks
//! for every pinned file.

use crate::base::Version;

/// Its Go modules are published as k8s.io/api v0.37.3, and its image as kindest/node:v1.37.3.
pub const KUBERNETES: Version = Version::new(1, 37, 3);
pub const OLDEST_KUBERNETES: Version = Version::new(1, 29, 0);
/// The long-term release. Public go.mod files require github.com/containerd/containerd/v2 v2.3.7.
pub const CONTAINERD: Version = Version::new(2, 3, 7);
/// Others' build scripts download it from github.com/opencontainers/runc/releases/download/v1.4.4.
pub const RUNC: Version = Version::new(1, 4, 4);
/// The go.mod of containerd v2.3.4 requires it, so that is what containerd is tested with.
pub const CNI_PLUGINS: Version = Version::new(1, 9, 1);
/// Public go.mod files require helm.sh/helm/v4 v4.3.2.
pub const HELM: Version = Version::new(4, 3, 2);

/// The tag v1.1.1 of kubernetes-sigs/kube-network-policies. The manifests on its main branch name this image.
pub const POLICY_ENFORCER: &str = "registry.k8s.io/networking/kube-network-policies:v1.1.1";

/// The crictl that this release's kubeadm needs, if it needs one.
pub fn crictl_for(kubernetes: Version) -> Option<Version> {
    (kubernetes.minor < 31).then(|| Version::new(1, kubernetes.minor, 0))
}

/// The newest release of Kubernetes 1.`minor` that this build knows, for when upstream cannot be asked.
pub fn newest_known(minor: u32) -> Option<Version> {
    let patch = match minor {
        29 => 15,
        30 | 31 => 14,
        32 | 33 => 13,
        34 => 10,
        // Kubespray's checksums.yml has this one.
        35 => 8,
        36 => 7,
        _ => return (minor == KUBERNETES.minor).then_some(KUBERNETES),
    };
    Some(Version::new(1, minor, patch))
}

/// From a minor's patch on, the tags that kubeadm pulls: `(minor, patch, CoreDNS, etcd, pause)`.
/// For a machine that cannot run kubeadm to ask it. A patch newer than this build may have other tags.
pub(super) const KUBEADM_TAGS: &[(u32, u32, &str, &str, &str)] = &[
    (29, 0, "v1.11.1", "3.5.10-0", "3.9"),
    (29, 3, "v1.11.1", "3.5.12-0", "3.9"),
    (29, 9, "v1.11.1", "3.5.15-0", "3.9"),
    (29, 11, "v1.11.1", "3.5.16-0", "3.9"),
    (30, 0, "v1.11.1", "3.5.12-0", "3.9"),
    (30, 5, "v1.11.3", "3.5.15-0", "3.9"),
    (31, 0, "v1.11.1", "3.5.15-0", "3.10"),
    (31, 1, "v1.11.3", "3.5.15-0", "3.10"),
    (31, 14, "v1.11.3", "3.5.24-0", "3.10"),
    (32, 0, "v1.11.3", "3.5.16-0", "3.10"),
    (32, 10, "v1.11.3", "3.5.24-0", "3.10"),
    (33, 0, "v1.12.0", "3.5.21-0", "3.10"),
    (33, 6, "v1.12.0", "3.5.24-0", "3.10"),
    (34, 0, "v1.12.1", "3.6.4-0", "3.10.1"),
    (34, 2, "v1.12.1", "3.6.5-0", "3.10.1"),
    (35, 0, "v1.13.1", "3.6.6-0", "3.10.1"),
    (36, 0, "v1.14.2", "3.6.8-0", "3.10.2"),
    (37, 0, "v1.14.6", "3.7.0-0", "3.10.2"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_supported_minor_has_a_release() {
        for minor in OLDEST_KUBERNETES.minor..=KUBERNETES.minor {
            assert_eq!(newest_known(minor).map(|version| version.minor), Some(minor));
        }
        assert_eq!(newest_known(OLDEST_KUBERNETES.minor - 1), None);
        assert_eq!(newest_known(KUBERNETES.minor + 1), None);
    }
}

//! Where upstream publishes each file and its checksum.

use crate::base::Version;
use derive_more::Display;
use serde::Serialize;
use std::str::FromStr;
use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

impl Arch {
    /// From what `uname -m` prints.
    pub fn from_uname(machine: &str) -> Option<Self> {
        match machine.trim() {
            "x86_64" | "amd64" => Some(Self::Amd64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::from_uname(text).ok_or_else(|| format!("`{text}` is not a supported architecture; use amd64 or arm64"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Component {
    Kubeadm,
    Kubelet,
    Kubectl,
    Containerd,
    /// For hosts whose glibc is older than 2.35.
    ContainerdStatic,
    Runc,
    CniPlugins,
    /// kubeadm needs it up to 1.30.
    Crictl,
    Etcd,
    Helm,
}

impl Component {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[display("{component} {version} for {arch}")]
pub struct Artifact {
    pub component: Component,
    pub version: Version,
    pub arch: Arch,
}

impl Artifact {
    pub fn url(&self) -> String {
        format!("{}/{}", self.folder(), self.file_name())
    }

    pub fn checksum_url(&self) -> String {
        use Component::*;
        match self.component {
            Kubeadm | Kubelet | Kubectl | CniPlugins | Crictl => format!("{}.sha256", self.url()),
            Containerd | ContainerdStatic | Helm => format!("{}.sha256sum", self.url()),
            Runc => format!("{}/runc.sha256sum", self.folder()),
            Etcd => format!("{}/SHA256SUMS", self.folder()),
        }
    }

    /// Upstream's base name, which is also how its checksum files name it.
    pub fn file_name(&self) -> String {
        use Component::*;
        let Self { component: name, version, arch } = self;
        match name {
            Kubeadm | Kubelet | Kubectl => name.to_string(),
            Containerd | ContainerdStatic => format!("{name}-{version}-linux-{arch}.tar.gz"),
            Runc => format!("runc.{arch}"),
            CniPlugins => format!("{name}-linux-{arch}-v{version}.tgz"),
            Crictl | Etcd | Helm => format!("{name}-v{version}-linux-{arch}.tar.gz"),
        }
    }

    fn folder(&self) -> String {
        use Component::*;
        let (version, arch) = (self.version, self.arch);
        let release = |project| format!("https://github.com/{project}/releases/download/v{version}");
        match self.component {
            Kubeadm | Kubelet | Kubectl => format!("https://dl.k8s.io/release/v{version}/bin/linux/{arch}"),
            Containerd | ContainerdStatic => release("containerd/containerd"),
            Runc => release("opencontainers/runc"),
            CniPlugins => release("containernetworking/plugins"),
            Crictl => release("kubernetes-sigs/cri-tools"),
            Etcd => release("etcd-io/etcd"),
            Helm => "https://get.helm.sh".into(),
        }
    }
}

/// `https://HOST/PATH` as `MIRROR/HOST/PATH`. A password in `url` is meant for HOST, so the mirror does not get it.
pub fn mirrored(url: &str, mirror: Option<&str>) -> String {
    match (mirror, without_credentials(url).strip_prefix("https://")) {
        (Some(mirror), Some(rest)) => format!("{}/{rest}", mirror.trim_end_matches('/')),
        _ => url.into(),
    }
}

pub(super) fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

/// A URL that is safe to print: no user, password or query, which is where tokens go.
pub(super) fn shown(url: &str) -> String {
    // A password with an unescaped `/` makes a URL that does not parse, and whose parts cannot be told apart.
    let url = match (reqwest::Url::parse(url), url.rsplit_once('@')) {
        (Err(_), Some((_, rest))) => rest.into(),
        _ => without_credentials(url),
    };
    url.split(['?', '#']).next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_upstreams() {
        use Component::*;
        let cases = [
            (Kubelet, "dl.k8s.io/release/v1.2.3/bin/linux/arm64", "kubelet", "kubelet.sha256"),
            (
                ContainerdStatic,
                "github.com/containerd/containerd/releases/download/v1.2.3",
                "containerd-static-1.2.3-linux-arm64.tar.gz",
                "containerd-static-1.2.3-linux-arm64.tar.gz.sha256sum",
            ),
            (Runc, "github.com/opencontainers/runc/releases/download/v1.2.3", "runc.arm64", "runc.sha256sum"),
            (
                CniPlugins,
                "github.com/containernetworking/plugins/releases/download/v1.2.3",
                "cni-plugins-linux-arm64-v1.2.3.tgz",
                "cni-plugins-linux-arm64-v1.2.3.tgz.sha256",
            ),
            (Etcd, "github.com/etcd-io/etcd/releases/download/v1.2.3", "etcd-v1.2.3-linux-arm64.tar.gz", "SHA256SUMS"),
            (Helm, "get.helm.sh", "helm-v1.2.3-linux-arm64.tar.gz", "helm-v1.2.3-linux-arm64.tar.gz.sha256sum"),
        ];
        for (component, folder, file, checksum) in cases {
            let artifact = Artifact { component, version: Version::new(1, 2, 3), arch: Arch::Arm64 };
            assert_eq!(artifact.url(), format!("https://{folder}/{file}"));
            assert_eq!(artifact.checksum_url(), format!("https://{folder}/{checksum}"));
        }
    }

    #[test]
    fn a_mirror_serves_only_https_urls_and_gets_no_password() {
        let mirror = Some("http://files.example.com/");
        assert_eq!(mirrored("https://me:pw@example.com/a@b", mirror), "http://files.example.com/example.com/a@b");
        assert_eq!(mirrored("http://example.com/a", mirror), "http://example.com/a");
        assert_eq!(mirrored("https://me:pw@example.com/a", None), "https://me:pw@example.com/a");
    }

    #[test]
    fn a_shown_url_holds_no_secret() {
        assert_eq!(shown("https://me:p@w@example.com/a?token=t"), "https://example.com/a");
        assert_eq!(shown("https://me:p/w@example.com/a"), "example.com/a");
    }
}

//! Settings of the whole cluster.

use super::Builder;
use crate::base::VersionSpec;
use crate::base::secret::Secret;
use crate::inventory::tree::Node;
use crate::inventory::{Api, Authority, Credentials, ExternalEtcd, Network, Proxy, Registry};
use std::str::FromStr;

impl Builder<'_> {
    /// A minor and a release of that minor agree.
    pub(super) fn version(&mut self, root: &Node) -> Option<VersionSpec> {
        match (root.parsed::<VersionSpec>("version"), root.parsed("install.version")) {
            (one, None) | (None, one) => one,
            (Some(one), Some(other)) if one == other => Some(one),
            (Some(wide), Some(VersionSpec::Exact(exact))) | (Some(VersionSpec::Exact(exact)), Some(wide))
                if wide.allows(exact) =>
            {
                Some(VersionSpec::Exact(exact))
            }
            (Some(one), Some(other)) => {
                let message = format!("`version` is {one}, but `install.version` is {other}. Remove one");
                self.diagnostics.at(root.get("install.version")?, message);
                Some(one)
            }
        }
    }

    pub(super) fn api(&mut self, root: &Node) -> Api {
        self.at_most_one(root, "api.external", "api.vip");
        Api {
            external: root.parsed("api.external"),
            vip: root.parsed("api.vip"),
            alt_names: root.strings("api.alt_names"),
        }
    }

    pub(super) fn network(&mut self, root: &Node) -> Network {
        let Some(node) = root.get("network") else { return Network::default() };
        let cni = node.string("cni");
        if let (Some(name @ ("bridge" | "cilium" | "calico")), Some(manifest)) = (cni.as_deref(), node.get("manifest"))
        {
            self.diagnostics.at(manifest, format!("`cni: {name}` has no manifest to replace. Remove one of the two"));
        }
        for key in ["values", "version"].into_iter().filter(|_| !matches!(cni.as_deref(), Some("cilium" | "calico"))) {
            node.get(key).inspect(|given| {
                self.diagnostics.at(given, format!("`network.{key}` needs `cni: cilium` or `cni: calico`"))
            });
        }
        let policies = node.parsed("policies");
        if let (Some(name @ ("cilium" | "calico")), Some(false), Some(given)) =
            (cni.as_deref(), policies, node.get("policies"))
        {
            self.diagnostics.at(given, format!("`cni: {name}` enforces NetworkPolicies itself. Leave `policies` out"));
        }
        Network {
            cni,
            policies,
            values: crate::inventory::free_form::values(node.get("values")),
            version: node.string("version"),
            manifest: node.get("manifest").and_then(|manifest| self.manifest(manifest)),
            pods: all(node, "pods"),
            services: all(node, "services"),
            nodes: all(node, "nodes"),
            mtu: node.parsed("mtu"),
            kube_proxy: node.parsed("kube_proxy"),
            dns_domain: node.string("dns.domain"),
            dns_upstream: all(node, "dns.upstream"),
        }
    }

    pub(super) fn registry(&mut self, root: &Node) -> Registry {
        let Some(node) = root.get("registry") else { return Registry::default() };
        let pairs = |key| node.get(key).into_iter().flat_map(Node::pairs);
        let credentials = |login: &Node| {
            Some(Credentials { username: login.string("username")?, password: Secret::new(login.string("password")?) })
        };
        Registry {
            repository: node.string("repository"),
            mirrors: pairs("mirrors").filter_map(|(host, url)| Some((host.into(), url.text()?.into()))).collect(),
            auth: pairs("auth").filter_map(|(host, login)| Some((host.into(), credentials(login)?))).collect(),
            ca: node.get("ca").and_then(|path| self.certificate(path)),
        }
    }

    pub(super) fn etcd(&mut self, node: &Node) -> Option<ExternalEtcd> {
        if node.get("endpoints").is_none() {
            self.diagnostics.at_mark(node.start, "`etcd` needs `endpoints`. Leave it out to run etcd on the masters");
        }
        if node.get("cert").is_some() != node.get("key").is_some() {
            self.diagnostics.at_mark(node.start, "`etcd.cert` and `etcd.key` go together. Set both or neither");
        }
        node.get("endpoints")?;
        Some(ExternalEtcd {
            endpoints: node.strings("endpoints"),
            ca: node.get("ca").and_then(|path| self.certificate(path)),
            cert: node.get("cert").and_then(|path| self.certificate(path)),
            key: node.get("key").and_then(|path| self.private_key(path)),
        })
    }

    pub(super) fn authority(&mut self, node: &Node) -> Option<Authority> {
        for (given, missing) in [("ca", "key"), ("key", "ca")] {
            if node.get(given).is_some() && node.get(missing).is_none() {
                self.diagnostics.at_mark(node.start, format!("`certs` needs `{missing}` beside `{given}`"));
            }
        }
        let cert = node.get("ca").and_then(|path| self.certificate(path));
        let key = node.get("key").and_then(|path| self.private_key(path));
        Some(Authority { cert: cert?, key: key? })
    }
}

pub fn proxy(node: &Node) -> Option<Proxy> {
    let (http, https) = (node.string("http").map(Secret::new), node.string("https").map(Secret::new));
    (http.is_some() || https.is_some()).then(|| Proxy { http, https, except: node.strings("except") })
}

fn all<T: FromStr>(node: &Node, path: &str) -> Vec<T> {
    node.list(path).iter().filter_map(|item| item.text()?.parse().ok()).collect()
}

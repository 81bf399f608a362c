//! Values under `kubeadm` that contradict kbs's own, as in a configuration that was pasted whole.

use crate::base::{Version, VersionSpec, items};
use crate::inventory::diagnostics::masked;
use crate::inventory::{Endpoint, Host, Inventory, Kubeadm, Network, Role, Section};
use serde_json::{Value, json};
use std::net::IpAddr;

impl Inventory {
    /// `version` is the one that a new cluster would get where the inventory names none.
    pub fn contradictions(&self, version: Version) -> Vec<String> {
        let Kubeadm { cluster, init, join, kubelet, proxy, .. } = &self.kubeadm;
        let pasted = json!({"cluster": cluster, "init": init, "join": join, "kubelet": kubelet, "proxy": proxy});
        let text = |path: &str| at(&pasted, path).as_str().filter(|text| !text.is_empty());
        let mut found = Vec::new();
        let mut check = |path: &str, key: &str, own: Option<String>, agree: &dyn Fn(&str, &str) -> bool| {
            if let Some((theirs, own)) = text(path).zip(own).filter(|(theirs, own)| !agree(theirs, own)) {
                found.push(format!("`kubeadm.{path}` is {theirs}, and {key} is {own}. Remove one, or make them agree"));
            }
        };
        let network = &self.network;
        let same = |theirs: &str, own: &str| theirs.replace(' ', "").eq_ignore_ascii_case(own);
        let ranges = |ranges: &[ipnet::IpNet]| (!ranges.is_empty()).then(|| crate::base::joined(ranges, ","));
        let wanted = self.version.unwrap_or(VersionSpec::Exact(version));
        let allows = |theirs: &str, _: &str| {
            theirs.parse().is_ok_and(|theirs| wanted.allows(theirs)) || theirs.parse() == Ok(wanted)
        };
        let key = if self.version.is_some() { "`version`" } else { "the default `version`" };
        check("cluster.kubernetesVersion", key, Some(wanted.to_string()), &allows);
        check("cluster.clusterName", "`name`", self.name.clone(), &same);
        check("cluster.imageRepository", "`registry.repository`", self.registry.repository.clone(), &same);
        check("cluster.networking.podSubnet", "`network.pods`", ranges(&network.pods), &same);
        check("cluster.networking.serviceSubnet", "`network.services`", ranges(&network.services), &same);
        check("cluster.networking.dnsDomain", "`network.dns.domain`", network.dns.domain.clone(), &same);
        check("kubelet.clusterDomain", "`network.dns.domain`", network.dns.domain.clone(), &same);
        let endpoint = |theirs: &str, own: &str| {
            theirs.parse::<Endpoint>().is_ok_and(|theirs| theirs.to_string() == own || theirs.host == own)
        };
        check(
            "cluster.controlPlaneEndpoint",
            "`api.external`",
            self.api.external.as_ref().map(ToString::to_string),
            &endpoint,
        );
        // A name may stand for the floating address.
        let floats = |theirs: &str, own: &str| {
            endpoint(theirs, own)
                || theirs.parse::<Endpoint>().is_ok_and(|theirs| theirs.host.parse::<IpAddr>().is_err())
        };
        check("cluster.controlPlaneEndpoint", "`api.vip`", self.api.vip.map(|vip| vip.to_string()), &floats);
        check("proxy.clusterCIDR", "`network.pods`", ranges(&network.pods), &same);
        found.extend(self.sections().iter().filter_map(Section::misplaced));
        let (seeder, others) = self.hosts.split_at(self.hosts.len().min(1));
        let masters = &others[..others.iter().take_while(|host| host.role == Role::Master).count()];
        for (path, hosts, own) in [
            ("init.localAPIEndpoint.advertiseAddress", seeder, Own::Address),
            ("init.nodeRegistration.kubeletExtraArgs.node-ip", seeder, Own::Address),
            ("init.nodeRegistration.name", seeder, Own::Name),
            ("init.nodeRegistration.kubeletExtraArgs.hostname-override", seeder, Own::Name),
            ("init.nodeRegistration.criSocket", seeder, Own::Socket),
            ("join.controlPlane.localAPIEndpoint.advertiseAddress", masters, Own::Address),
            ("join.nodeRegistration.kubeletExtraArgs.node-ip", others, Own::Address),
            ("join.nodeRegistration.name", others, Own::Name),
            ("join.nodeRegistration.kubeletExtraArgs.hostname-override", others, Own::Name),
            ("join.nodeRegistration.criSocket", others, Own::Socket),
        ] {
            let Some(theirs) = text(path) else { continue };
            found.extend(hosts.iter().find(|host| !own.agrees(theirs, host, network)).map(|host| {
                let (theirs, host, key) = (masked(theirs), &host.host, own.key());
                format!("`kubeadm.{path}` is {theirs}, which the inventory does not give {host}. Remove it, and set that host's `{key}`")
            }));
        }
        if !pasted["join"]["discovery"]["bootstrapToken"].is_null() {
            found.push(
                "`kubeadm.join.discovery.bootstrapToken` is set, and kbs makes its own for each join. Remove it".into(),
            );
        }
        found
    }
}

/// Follows a dotted path, also to a flag's value in a list of `{name, value}`.
fn at<'a>(config: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(config, |value, key| {
        items(value).filter(|flag| flag["name"] == key).last().map_or(&value[key], |flag| &flag["value"])
    })
}

/// What each host has for itself. kbs takes these from the host's own keys, whatever kubeadm is told.
#[derive(Clone, Copy)]
enum Own {
    Address,
    Name,
    Socket,
}

impl Own {
    fn key(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Name => "nodename",
            Self::Socket => "runtime.socket",
        }
    }

    fn agrees(self, theirs: &str, host: &Host, network: &Network) -> bool {
        match self {
            // The first of a dual-stack pair is the node's, and 0.0.0.0 leaves the choice to kubeadm.
            Self::Address => {
                theirs.split(',').next().and_then(|first| first.trim().parse().ok()).is_some_and(|theirs: IpAddr| {
                    let unless_named = match network.nodes.is_empty() {
                        true => host.host.parse() == Ok(theirs),
                        false => network.nodes.iter().any(|range| range.contains(&theirs)),
                    };
                    theirs.is_unspecified() || host.address.map_or(unless_named, |own| own == theirs)
                })
            }
            Self::Name => theirs.eq_ignore_ascii_case(host.nodename.as_ref().unwrap_or(&host.host)),
            Self::Socket => {
                let path = |socket: &str| socket.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1);
                path(theirs)
                    == path(host.settings.runtime.socket.as_deref().unwrap_or("/run/containerd/containerd.sock"))
            }
        }
    }
}

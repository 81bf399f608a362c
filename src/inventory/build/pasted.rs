//! Values under `kubeadm` that contradict kbs's own, as in a configuration that was pasted whole.

use crate::base::{Version, VersionSpec};
use crate::inventory::{Endpoint, Inventory};
use serde_json::{Value, json};

impl Inventory {
    /// `version` is the one that a new cluster would get where the inventory names none.
    pub fn contradictions(&self, version: Version) -> Vec<String> {
        let pasted =
            json!({"cluster": self.kubeadm.cluster, "init": self.kubeadm.init, "kubelet": self.kubeadm.kubelet});
        let text = |path: &str| {
            pasted
                .pointer(&format!("/{}", path.replace('.', "/")))
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
        };
        let mut found = Vec::new();
        let mut check = |path: &str, key: &str, own: Option<String>, agree: &dyn Fn(&str, &str) -> bool| {
            if let Some((theirs, own)) = text(path).zip(own).filter(|(theirs, own)| !agree(theirs, own)) {
                found.push(format!("`kubeadm.{path}` is {theirs}, and {key} is {own}. Remove one, or make them agree"));
            }
        };
        let (network, seeder) = (&self.network, self.hosts.first());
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
        check("cluster.networking.dnsDomain", "`network.dns.domain`", network.dns_domain.clone(), &same);
        check("kubelet.clusterDomain", "`network.dns.domain`", network.dns_domain.clone(), &same);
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
                || theirs.parse::<Endpoint>().is_ok_and(|theirs| theirs.host.parse::<std::net::IpAddr>().is_err())
        };
        check("cluster.controlPlaneEndpoint", "`api.vip`", self.api.vip.map(|vip| vip.to_string()), &floats);
        check(
            "init.nodeRegistration.name",
            "the first master's `nodename`",
            seeder.and_then(|host| host.nodename.clone()),
            &same,
        );
        let address = seeder.and_then(|host| host.address).map(|address| address.to_string());
        check("init.localAPIEndpoint.advertiseAddress", "the first master's `address`", address, &same);
        found
    }
}

//! A cluster's membership, services, certificates and versions, from the ordinary survey. `status` and `doctor` share it.

use crate::base::Version;
use crate::facts::{Certificate, ClusterFacts, Facts, HostFacts};
use crate::host::clock;
use crate::inventory::{Host, Inventory, Role};
use crate::kube::etcd::Member;
use crate::model::standing::kinship;
use crate::model::{Finding, Owners, is_foreign, node_of, owners, restoring};

/// What the survey must ask about.
pub const UNITS: [&str; 4] = ["kubelet.service", "containerd.service", "kbs-balancer.service", "kbs-vip.service"];

const DAY: i64 = 24 * 60 * 60;
pub const EXPIRY_NOTICE: i64 = 30 * DAY;
/// How many minor releases a kubelet may be behind the API server.
const KUBELET_LAG: u32 = 3;

/// `now` is in seconds since 1970.
pub fn findings(inventory: &Inventory, facts: &Facts, now: i64) -> Vec<Finding> {
    let mut found = Vec::new();
    for (host, probed) in inventory.hosts.iter().zip(&facts.hosts) {
        let bring_back = "bring the host back, or remove it with `kbs drain --force`. If it has moved, write its new address \
                          in the inventory and run `kbs readdress`";
        let take_out = "take it out of this inventory, or drain it from its own cluster first";
        let own = match probed {
            Err(problem) => vec![Finding::error("Unreachable", &problem.message, bring_back)],
            Ok(probed) if is_foreign(probed, facts) => {
                vec![Finding::error("OtherCluster", "the host belongs to another cluster", take_out)]
            }
            Ok(probed) => services(host, probed).chain(certificates(probed, now)).collect(),
        };
        found.extend(own.into_iter().map(|finding| finding.on(&host.host)));
    }
    match &facts.cluster {
        Some(cluster) => {
            let owners = owners(inventory, facts, cluster);
            found.extend(missing_nodes(inventory, facts, cluster));
            found.extend(unlisted(cluster, &owners));
            found.extend(etcd(inventory, facts, cluster, &owners));
            found.extend(dns(cluster));
            found.extend(versions(inventory, facts, cluster, &owners));
        }
        // The journal names a restore, which says more.
        None => found.extend(restoring::unfinished(inventory, facts).is_none().then(|| absence(inventory, facts))),
    }
    found.extend(clock::findings(inventory, facts));
    found
}

fn absence(inventory: &Inventory, facts: &Facts) -> Finding {
    let is_master = |index: usize| inventory.hosts.get(index).is_some_and(|host| host.role == Role::Master);
    if let Some(silence) = &facts.silence {
        let fix = facts.advice_on_silence();
        let finding = Finding::error("Cluster", facts.complaint(silence), fix);
        Finding { host: silence.host.clone(), ..finding }
    } else if let Some(advice) = kinship::advice_on_lost_masters(inventory, facts) {
        Finding::error("Cluster", "a listed node has a cluster, and no listed master that answers holds it", advice)
    } else if facts.unreachable().any(|(index, _)| is_master(index)) {
        Finding::error("Cluster", "no master of a cluster could be reached", "bring a master back")
    } else {
        Finding::error("Cluster", "no listed master holds a cluster", "run `kbs up`")
    }
}

fn services<'a>(host: &'a Host, probed: &'a HostFacts) -> impl Iterator<Item = Finding> + 'a {
    UNITS.into_iter().filter(|_| probed.has_cluster_state()).filter_map(move |name| {
        let unit = probed.units.get(name)?;
        let has_other_runtime = host.settings.runtime.socket.as_ref().is_some_and(|at| !at.contains("containerd"))
            || probed.text(crate::facts::KUBELET_CONFIG).is_some_and(|config| config.contains("crio.sock"));
        let wanted = match name {
            "kubelet.service" => true,
            "containerd.service" => unit.exists && !has_other_runtime,
            _ => unit.exists,
        };
        let fix = format!("run `kbs up`, or `systemctl enable --now {name}`. `journalctl -u {name}` has its log");
        match (wanted, unit.active, unit.enabled) {
            (true, false, _) => Some(Finding::error("Service", format!("{name} is not running"), fix)),
            (true, true, false) => Some(Finding::warning("Service", format!("{name} will not start at boot"), fix)),
            _ => None,
        }
    })
}

fn certificates(probed: &HostFacts, now: i64) -> Vec<Finding> {
    const RENEW: &str = "run `kbs certs renew`";
    let serving = probed.self_signed_serving_certificate().map(|found| ("kubelet-serving".into(), found));
    let judge = |(name, certificate): (String, Certificate)| {
        let left = certificate.expires.saturating_sub(now);
        let fix = match name.strip_prefix("external-etcd/") {
            Some("ca") => "put the new one in `etcd.ca`, and run `kbs certs renew`",
            Some(_) => "put a new one in `etcd.cert` and `etcd.key`, and run `kbs certs renew`",
            None if name == "ca" || name.ends_with("-ca") || name.ends_with("/ca") => "run `kbs certs renew --ca`",
            None => RENEW,
        };
        let days = left.saturating_abs() / DAY;
        let when = if left <= 0 { format!("expired {days} days ago") } else { format!("expires in {days} days") };
        // Only a client that was told to trust that very certificate checks it.
        let is_grave = left <= 0 && name != "kubelet-serving";
        (left <= EXPIRY_NOTICE)
            .then(|| Finding::error_if(is_grave, "Certificate", format!("the certificate {name} {when}"), fix))
    };
    let damaged = Finding::error("Certificate", "the kubelet's client certificate is damaged or missing", RENEW);
    let all = probed.certificates().into_iter().chain(serving).filter_map(judge);
    all.chain(probed.kubelet_login_is_damaged.then_some(damaged)).filter(|_| probed.has_cluster_state()).collect()
}

fn missing_nodes(inventory: &Inventory, facts: &Facts, cluster: &ClusterFacts) -> Vec<Finding> {
    let ours = facts.reached().filter(|(_, probed)| !is_foreign(probed, facts));
    let missing = ours.filter_map(|(index, probed)| {
        let host = inventory.hosts.get(index).filter(|host| node_of(host, Some(probed), cluster).is_none())?;
        let message = "the host is listed, but is no node of the cluster";
        Some(Finding::error("NotANode", message, "run `kbs up`").on(&host.host))
    });
    missing.collect()
}

fn unlisted(cluster: &ClusterFacts, owners: &Owners) -> Vec<Finding> {
    let finding = |name: &String| {
        let message = format!("node {name} is in the cluster, but not in the inventory");
        Finding::warning("Unlisted", message, "list it, or remove it with `kbs up --prune`").on(name)
    };
    cluster.nodes.keys().filter(|name| !owners.0.contains_key(name.as_str())).map(finding).collect()
}

fn etcd(inventory: &Inventory, facts: &Facts, cluster: &ClusterFacts, owners: &Owners) -> Vec<Finding> {
    let node_behind = |member: &Member| {
        let holder = || {
            let address = member.address()?;
            let listed = || {
                let (index, probed) = facts.reached().find(|(_, probed)| probed.holds(address))?;
                node_of(inventory.hosts.get(index)?, Some(probed), cluster)
            };
            cluster.nodes.values().find(|node| node.addresses.contains(&address)).or_else(listed)
        };
        cluster.nodes.get(&member.name).or_else(holder)
    };
    let judge = |member: &Member| {
        let (label, node) = (member.label(), node_behind(member));
        let finding = if node.is_none() {
            let message = format!("etcd member {label} belongs to no node, yet counts towards quorum");
            let fix = format!("list its host and run `kbs up`, or run `kbs drain {label} --force`");
            Finding::error("EtcdOrphan", message, fix)
        } else if member.learner {
            let message = format!("etcd member {label} is still a learner, so its join never finished");
            Finding::error("EtcdLearner", message, "run `kbs up`, which joins it again")
        } else {
            return None;
        };
        Some(Finding { host: node.map(|node| owners.of(&node.name).into()), ..finding })
    };
    cluster.etcd.iter().filter_map(judge).collect()
}

fn dns(cluster: &ClusterFacts) -> Option<Finding> {
    let (available, wanted) = cluster.dns?;
    let message = format!("CoreDNS has {available} of {wanted} pods available");
    let fix = match wanted {
        0 => "run `kubectl -n kube-system scale deployment coredns --replicas=2`",
        _ => "`kubectl -n kube-system describe pods -l k8s-app=kube-dns` says why; check the pod network first",
    };
    // That no pod of those wanted is available is a component's fault.
    (wanted == 0 || (1..wanted).contains(&available)).then(|| Finding::error_if(wanted == 0, "CoreDNS", message, fix))
}

fn versions(inventory: &Inventory, facts: &Facts, cluster: &ClusterFacts, owners: &Owners) -> Vec<Finding> {
    let servers: Vec<(&Host, Version)> = facts
        .reached()
        .filter(|(_, probed)| !is_foreign(probed, facts))
        .filter_map(|(index, probed)| Some((inventory.hosts.get(index)?, probed.api_version()?)))
        .collect();
    let all = || servers.iter().map(|(_, version)| *version);
    let (oldest, newest) = (all().min().unwrap_or(cluster.version), all().max().unwrap_or(cluster.version));
    let skew = |what: String, version: Version, against: Version, supported: bool| {
        let message = format!("{what} is {version}, and the control plane is {against}");
        let fix = "set `version` in the inventory, and run `kbs upgrade`";
        match supported {
            true => Finding::warning("VersionSkew", message, fix),
            false => Finding::error("VersionSkew", message + ", which Kubernetes does not support", fix),
        }
    };
    let mut found = Vec::new();
    for &(host, version) in servers.iter().filter(|(_, version)| *version != newest) {
        found.push(skew("its API server".into(), version, newest, version.minor + 1 >= newest.minor).on(&host.host));
    }
    for node in cluster.nodes.values() {
        let Some(version) = node.version else { continue };
        let against = if version.minor > oldest.minor { oldest } else { newest };
        if version != against {
            let supported = version.minor <= oldest.minor && version.minor + KUBELET_LAG >= newest.minor;
            found.push(
                skew(format!("the kubelet of {}", node.name), version, against, supported).on(owners.of(&node.name)),
            );
        }
    }
    found
}

#[cfg(test)]
mod tests;

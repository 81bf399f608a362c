//! A node's kubelet, kube-proxy and pod network.

use super::{Expected, Subject};
use crate::cluster::network::{Examiner, rules};
use crate::facts::{CNI_CONFIGS, ClusterFacts, HostFacts};
use crate::kube::{Component, DaemonSet, Node, Pod};
use crate::model::{Fault, Kind, State};

pub fn states(
    expected: &Expected,
    cluster: &ClusterFacts,
    examiner: Option<&Examiner>,
    subject: &Subject,
) -> Vec<State> {
    let node = cluster.nodes.get(subject.name);
    let kubelet = kubelet(subject, node);
    let is_linux = node.is_none_or(|node| node.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux"));
    // What the cluster says of a silent node's pods is old.
    let is_silent = subject.is_away()
        || node.is_none_or(|node| node.taints.iter().any(|taint| taint.key == "node.kubernetes.io/unreachable"));
    let unless_silent = |fault: &dyn Fn(&Node) -> Option<Fault>| match node {
        Some(node) if !is_silent => fault(node).filter(|_| is_linux),
        _ => Some(Fault::new("NodeReady", "its node is silent", "").of_kind(Kind::Follows)),
    };
    let mut states = vec![subject.state(Component::Kubelet, kubelet)];
    let sets =
        |wanted: fn(&DaemonSet) -> bool| cluster.daemon_sets.iter().filter(|set| wanted(set)).collect::<Vec<_>>();
    let (proxies, networks) = (sets(DaemonSet::is_proxy), sets(|set| set.is_pod_network && !set.is_proxy()));

    // Only another pod network can stand in for kube-proxy.
    if proxies.iter().any(|set| set.wants_pods) || !cluster.proxy_config.is_null() && expected.network.is_some() {
        let proxy = |_: &Node| {
            daemon("KubeProxy", "kube-proxy", cluster, &proxies, subject, true)
                .or_else(|| proxy_on_host(cluster, subject))
                .or_else(|| proxy_rules(expected, cluster, subject.facts?))
        };
        states.push(subject.state(Component::Proxy, unless_silent(&proxy)));
    }
    let needs_a_pod =
        expected.network.map_or(networks.iter().any(|set| set.wants_pods), |own| !own.profile().is_only_files);
    let network = |node: &Node| {
        daemon("PodNetwork", "the pod network", cluster, &networks, subject, needs_a_pod)
            .or_else(|| network_on_host(expected, examiner, node, subject.facts?))
    };
    states.push(subject.state(Component::PodNetwork, unless_silent(&network)));
    states
}

fn kubelet(subject: &Subject, node: Option<&Node>) -> Option<Fault> {
    let name = subject.name;
    let fix = "see `journalctl -u kubelet` on the host. `kbs up` fixes a stopped service or a changed file";
    let message = match node {
        None => format!("node {name} has not registered"),
        Some(node) if !node.ready && node.reason.is_empty() => {
            format!("node {name} is not Ready: its kubelet has not reported yet")
        }
        Some(node) if !node.ready => format!("node {name} is not Ready: {}", node.reason),
        // The cluster takes most of a minute to notice.
        Some(_) if subject.facts.is_some_and(|facts| !facts.is_active("kubelet.service")) => {
            format!("the kubelet of {name} is not running")
        }
        Some(_) => return None,
    };
    Some(Fault::new("NodeReady", message, fix))
}

/// The pods that `sets` have on this node.
fn daemon(
    check: &'static str,
    what: &str,
    cluster: &ClusterFacts,
    sets: &[&DaemonSet],
    subject: &Subject,
    needs_a_pod: bool,
) -> Option<Fault> {
    let owned =
        subject.pods(Some(cluster)).iter().filter_map(|pod| Some((sets.iter().find(|set| set.owns(pod))?, pod)));
    let owned: Vec<_> = owned.collect();
    if let Some((_, pod)) = owned.iter().find(|(_, pod)| !pod.ready || pod.stopping) {
        return Some(Fault::of_pod(check, what, pod, subject.index));
    }
    let is_on_trial = |pod: &Pod| subject.facts.is_some_and(|facts| pod.proven_at.is_some_and(|at| facts.time < at));
    if let Some((_, pod)) = owned.iter().find(|(_, pod)| is_on_trial(pod)) {
        let trouble = format!("it has only just started again, after {} failures", pod.restarts);
        return Some(Fault::of_pod(check, what, &Pod { trouble, ..(*pod).clone() }, subject.index));
    }
    if owned.is_empty() && needs_a_pod {
        let fix = match sets.first() {
            Some(set) => format!("`kubectl -n {} describe daemonset {}` says why", set.namespace, set.name),
            None => "its DaemonSet is gone. Apply it again".into(),
        };
        return Some(Fault::new(check, format!("{what} has no pod on {}", subject.name), fix));
    }
    let (_, old) =
        owned.iter().find(|(set, pod)| set.generation.as_ref().is_some_and(|newest| *newest != pod.generation))?;
    // A DaemonSet does not roll past a node that is down.
    let fault = Fault::new(check, format!("the pod {} has not been replaced yet", old.name), "wait for it");
    cluster.nodes.values().all(|node| node.ready).then(|| fault.of_kind(Kind::Outdated))
}

/// kube-proxy has no probe, so its pod is Ready whether or not it works.
fn proxy_on_host(cluster: &ClusterFacts, subject: &Subject) -> Option<Fault> {
    let vitals = &subject.facts?.vitals;
    let complaint = match vitals.processes.contains_key(&Component::Proxy) {
        true if vitals.proxy_is_unsynced => {
            let server = cluster.proxy_server.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
            format!("has written no rules since it started, so it may never have reached the API{server}")
        }
        true => vitals.complaints.get(&Component::Proxy)?.clone(),
        false => "is not running".into(),
    };
    let pod = subject.pods(Some(cluster)).iter().find(|pod| pod.owner == "kube-proxy")?;
    let fix = format!("fix that cause, or start it again with `kubectl -n kube-system delete pod {}`", pod.name);
    Some(Fault {
        log: subject.index.map(|index| (index, format!("kube-system_{}_*", pod.name))),
        ..Fault::new("KubeProxy", format!("kube-proxy {complaint}"), fix)
    })
}

fn proxy_rules(expected: &Expected, cluster: &ClusterFacts, facts: &HostFacts) -> Option<Fault> {
    rules::proxy_has_lost(cluster, &expected.pods, facts)
        .then(|| Fault::new("KubeProxy", "the iptables rules that kube-proxy wrote are gone", "run `kbs up`"))
}

fn network_on_host(expected: &Expected, examiner: Option<&Examiner>, node: &Node, facts: &HostFacts) -> Option<Fault> {
    expected.network?;
    let has_v4 = expected.pods.iter().any(|range| range.addr().is_ipv4());
    let why = if facts.cni_configs().next().is_none() {
        format!("{} has no configuration", CNI_CONFIGS)
    } else if has_v4 && facts.sysctls.get("net/ipv4/ip_forward").is_some_and(|value| value == "0") {
        "net.ipv4.ip_forward is 0".into()
    } else {
        examiner?(node, facts)?
    };
    Some(Fault::new("PodNetwork", format!("the pod network is broken: {why}"), "run `kbs up`"))
}

pub fn way_to_dns(subject: &Subject) -> Option<Fault> {
    let facts = subject.facts?;
    let address = facts.vitals.unreached_dns.as_ref()?;
    // The lack of a route has a finding of its own, which `ignore_checks` can excuse.
    address.parse().ok().filter(|address: &std::net::IpAddr| facts.has_route_to((*address).into()))?;
    let message =
        format!("the pod network or kube-proxy is broken: the node cannot connect to cluster DNS at {address}");
    Some(Fault::new("PodNetwork", message, "`kbs doctor` tries each part of the way with pods"))
}

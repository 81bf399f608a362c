//! What the probe pods' results mean.

use crate::model::{Finding, some_of};

/// One probe pod's report, as doctor-pod.sh writes it.
pub struct Trial<'a> {
    pub host: &'a str,
    pub node: &'a str,
    /// The node whose pod it called.
    pub peer: &'a str,
    pub report: &'a str,
}

fn says(trial: &Trial, line: &str) -> bool {
    trial.report.lines().any(|said| said == line)
}

pub fn findings(trials: &[Trial], name: &str) -> Vec<Finding> {
    let mut found = Vec::new();
    for trial in trials.iter().filter(|trial| says(trial, "peer failed")) {
        let message = format!("a pod on {} cannot reach a pod on {}", trial.node, trial.peer);
        let fix = "on both nodes, check the CNI's pod, the routes to the other's pod range, the FORWARD chain, \
                   and the overlay's port (UDP 8472 for Flannel)";
        found.push(Finding::error("PodNetwork", message, fix).on(trial.host));
    }
    let mut report = |check, what: &str, fix, victims: Vec<&Trial>| {
        let Some(first) = victims.first() else { return };
        let nodes = some_of(victims.iter().map(|trial| trial.node));
        found.push(Finding::error(check, format!("pods on {nodes} cannot {what}"), fix).on(first.host));
    };
    // A Service stands on the pod network, so its failure says nothing new where that is broken.
    report(
        "Services",
        "reach a Service by its cluster address",
        "check kube-proxy, or what replaces it, on those nodes, and that br_netfilter is loaded",
        trials.iter().filter(|trial| says(trial, "service failed") && !says(trial, "peer failed")).collect(),
    );
    report(
        "DNS",
        &format!("resolve {name} through the cluster's DNS"),
        "fix any pod network or Service error first. Then check CoreDNS's pods and log, and the kube-dns Service",
        trials.iter().filter(|trial| says(trial, "dns failed")).collect(),
    );
    found
}

/// A closed pod that cannot be reached shows nothing where an open one cannot be either.
pub fn is_enforced(trials: &[Trial]) -> Option<bool> {
    let reached = trials.iter().any(|trial| says(trial, "closed failed"));
    (reached || trials.iter().any(|trial| says(trial, "closed ok") && says(trial, "peer ok"))).then_some(!reached)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_counts_as_enforced_only_where_pods_otherwise_talk() {
        let verdict = |report: &str| is_enforced(&[Trial { host: "h", node: "a", peer: "b", report }]);
        let reports = ["peer ok\nclosed ok", "peer ok\nclosed failed", "peer failed\nclosed ok", "peer ok"];
        assert_eq!(reports.map(verdict), [Some(true), Some(false), None, None]);
    }

    #[test]
    fn blames_the_lowest_layer_that_failed() {
        let checks = |report: &str| {
            let trial = Trial { host: "h", node: "a", peer: "b", report };
            findings(&[trial], "name").iter().map(|finding| finding.check).collect::<Vec<_>>()
        };
        assert!(checks("peer ok\nservice ok\ndns ok").is_empty());
        assert_eq!(checks("peer failed\nservice failed\ndns ok"), ["PodNetwork"]);
        assert_eq!(checks("peer ok\nservice failed\ndns failed"), ["Services", "DNS"]);
    }
}

//! Tries the pod network with short-lived pods: a server on each node, then a client that calls the next node's.

use super::pod_network::{self, Trial};
use super::volumes::text;
use super::{cause, gather, within};
use crate::base::{Activity, Event, items};
use crate::facts::{ClusterFacts, Facts, Fleet};
use crate::inventory::{Endpoint, Inventory};
use crate::kube::Kube;
use crate::model::{Finding, Owners, node_of, owners, some_of};
use crate::remote::script;
use anyhow::{Context, Result};
use itertools::{Itertools, chain};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// From the registry that a kubeadm cluster already pulls from.
pub const DEFAULT_IMAGE: &str = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1";
const PROGRAM: &str = include_str!("../../install-scripts/doctor/doctor-pod.sh");
/// A namespace of its own could not expire by itself.
pub const NAMESPACE: &str = "kube-system";
pub const LABEL: &str = "kbs-doctor";
const PORT: u16 = 8080;
const MOST_NODES: usize = 50;
const START: Duration = Duration::from_secs(30);
/// How long a client keeps trying before it reports a failure.
const PATIENCE: Duration = Duration::from_secs(12);
const LIFETIME_SECONDS: u64 = 180;
const REQUEST_SECONDS: u64 = 30;

/// The findings, and whether a NetworkPolicy was enforced, if that could be seen.
pub type Verdict = (Vec<Finding>, Option<bool>);

pub async fn probe(fleet: &Fleet, facts: &Facts, cluster: &ClusterFacts, image: &str, tries_policy: bool) -> Verdict {
    let live = live_nodes(&fleet.inventory, facts, cluster);
    if live.is_empty() {
        return (vec![cannot_run("no node is Ready")], None);
    }
    let nodes: Vec<_> = live.iter().copied().step_by(live.len().div_ceil(MOST_NODES)).collect();
    if nodes.len() < live.len() {
        fleet.events.emit(Event::Info(format!("probe pods run on {} of {} nodes", nodes.len(), live.len())));
    }
    let activity = Activity::start(&fleet.events, None, "doctor", "try the pod network", Vec::new());
    let probe = Probe {
        kube: fleet.kube(cluster.via),
        name: format!("{LABEL}-{:08x}", getrandom::u32().unwrap_or(std::process::id())),
        image,
        tries_policy,
        start: START.min(fleet.timeouts.wait),
        owners: owners(&fleet.inventory, facts, cluster),
        domain: cluster.kubelet_config["clusterDomain"].as_str().unwrap_or("cluster.local"),
    };
    activity.end(Ok::<_, ()>(probe.run_and_remove(&nodes).await.unwrap_or_else(not_run))).unwrap_or_default()
}

/// A node stays Ready for a while after it dies, so its host has the last word.
fn live_nodes<'a>(inventory: &Inventory, facts: &Facts, cluster: &'a ClusterFacts) -> Vec<&'a str> {
    let dead = inventory.hosts.iter().enumerate().filter_map(|(index, host)| {
        let probed = facts.host(index);
        let runs = probed.is_some_and(|probed| probed.is_active("kubelet.service") && probed.lost_address().is_none());
        node_of(host, probed, cluster).filter(|_| !runs).map(|node| &node.name)
    });
    let dead: BTreeSet<_> = dead.collect();
    let linux =
        cluster.nodes.values().filter(|node| node.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux"));
    linux.filter(|node| node.ready && !dead.contains(&node.name)).map(|node| node.name.as_str()).collect()
}

fn cannot_run(why: &str) -> Finding {
    let message = format!("the pod network, Services and DNS were not tried, since a probe pod cannot run: {why}");
    Finding::warning("Probe", message, "fix that, or name a busybox image that the nodes can pull with --probe-image")
}

fn not_run(error: anyhow::Error) -> Verdict {
    (vec![cannot_run(&cause(&error))], None)
}

struct Probe<'a> {
    kube: Kube,
    /// Of the Job and the Service, and the value of every object's label.
    name: String,
    image: &'a str,
    tries_policy: bool,
    start: Duration,
    owners: Owners<'a>,
    domain: &'a str,
}

/// By node.
type Pods = BTreeMap<String, Value>;

impl Probe<'_> {
    async fn run_and_remove(&self, nodes: &[&str]) -> Result<Verdict> {
        let selector = format!("{LABEL}={}", self.name);
        let sweep = script!("doctor/doctor-sweep").var("namespace", NAMESPACE).var("selector", &selector);
        let sweeper = within(REQUEST_SECONDS, self.kube.master().start(&sweep)).await?;
        let (mut found, enforced) = self.run(nodes).await.unwrap_or_else(not_run);
        if let Err(error) = within(REQUEST_SECONDS, sweeper.output()).await {
            let fix = format!("wait for them to expire, or run `kubectl -n {NAMESPACE} delete job {}`", self.name);
            found.push(Finding::warning("Probe", format!("probe pods may be left: {}", cause(&error)), fix));
        }
        Ok((found, enforced))
    }

    async fn run(&self, nodes: &[&str]) -> Result<Verdict> {
        let owner = self.create(None, [self.timer()]).await?.pop().context("the API server returned no Job")?;
        let servers = nodes.iter().enumerate().map(|(number, node)| self.pod("server", number, node, json!([])));
        let closed = self.tries_policy.then(|| self.closed_server(nodes[0])).into_iter().flatten();
        let created = self.create(Some(&owner), chain!(self.plumbing(), closed, servers)).await?;
        let service = created.iter().find(|object| object["kind"] == "Service").context("no Service was created")?;
        let service = at(&service["spec"]["clusterIP"]);

        let is_serving = |pod: &Value| pod["status"]["phase"] == "Running" && pod["status"]["podIP"].is_string();
        let (servers, mut stuck) = self.settle("server", nodes.len(), self.start, is_serving).await?;
        let closed =
            if self.tries_policy { self.settle("closed", 1, self.start, is_serving).await?.0 } else { Pods::new() };
        let closed = closed.values().next().map(|pod| at(&pod["status"]["podIP"]));
        if servers.is_empty() {
            return Ok((Vec::from_iter(self.explain(&stuck).await), None));
        }
        let ring: Vec<_> = servers.keys().zip(servers.iter().cycle().skip(1)).collect();
        let name = format!("kubernetes.default.svc.{}", self.domain);
        let clients = ring.iter().enumerate().map(|(number, (node, (_, peer)))| {
            let env = json!([
                {"name": "PEER", "value": at(&peer["status"]["podIP"])},
                {"name": "SERVICE", "value": service},
                {"name": "CLOSED", "value": closed.as_ref().filter(|_| *node == nodes[0])},
                {"name": "NAME", "value": name},
                {"name": "PATIENCE", "value": PATIENCE.as_secs().to_string()},
            ]);
            self.pod("client", number, node, env)
        });
        self.create(Some(&owner), clients).await?;
        let has_reported = |pod: &Value| report(pod).contains("peer ");
        let (clients, late) = self.settle("client", ring.len(), self.start + PATIENCE, has_reported).await?;
        stuck.extend(late);
        let trials = ring.iter().filter_map(|(node, (peer, _))| {
            Some(Trial { host: self.owners.of(node), node, peer, report: report(clients.get(*node)?) })
        });
        let trials: Vec<_> = trials.collect();
        let mut found = pod_network::findings(&trials, &name);
        found.extend(self.explain(&stuck).await);
        Ok((found, pod_network::is_enforced(&trials)))
    }

    async fn create(&self, owner: Option<&Value>, objects: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        let owners = owner.map(
            |job| json!([{"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job["metadata"]["uid"]}]),
        );
        let objects = objects.into_iter().update(|object| object["metadata"]["ownerReferences"] = json!(owners));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.collect_vec()}).to_string();
        let arguments = ["create", "--validate=false", "--request-timeout=20s", "-o", "json", "-f", "-"];
        let said = within(REQUEST_SECONDS, self.kube.run(&arguments, &list)).await?;
        let printed = serde_json::Deserializer::from_str(&said).into_iter().collect::<Result<Vec<Value>, _>>()?;
        Ok(printed.into_iter().flat_map(|one| one["items"].as_array().cloned().unwrap_or_else(|| vec![one])).collect())
    }

    /// The pods that are `done`, and those that failed or ran out of time.
    async fn settle(
        &self,
        role: &str,
        count: usize,
        limit: Duration,
        done: fn(&Value) -> bool,
    ) -> Result<(Pods, Pods)> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={LABEL}%3D{},role%3D{role}", self.name);
        let deadline = Instant::now() + limit;
        loop {
            let pods =
                gather::list(&self.kube, &path, |pod| Some((text(&pod["spec"]["nodeName"]).into(), pod))).await?;
            let (good, bad): (Pods, Pods) = pods.into_iter().partition(|(_, pod)| done(pod));
            let failed = bad.values().filter(|pod| failure(pod).is_some()).count();
            if good.len() + failed >= count || Instant::now() >= deadline {
                anyhow::ensure!(good.len() + bad.len() > 0, "something deleted the pods");
                return Ok((good, bad));
            }
            sleep(Duration::from_millis(300)).await;
        }
    }

    async fn explain(&self, stuck: &Pods) -> Option<Finding> {
        let (node, pod) = stuck.first_key_value()?;
        let why = match failure(pod) {
            Some(why) => why,
            None => {
                let uid = text(&pod["metadata"]["uid"]);
                let path = format!("/api/v1/namespaces/{NAMESPACE}/events?fieldSelector=involvedObject.uid%3D{uid}");
                let said = gather::list(&self.kube, &path, |event| Some(text(&event["message"]).to_owned())).await;
                format!("it timed out. {}", said.unwrap_or_default().pop().unwrap_or_default())
            }
        };
        Some(cannot_run(&format!("on {}: {}", some_of(stuck.keys()), why.trim())).on(self.owners.of(node)))
    }

    fn object(&self, api: &str, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": {LABEL: self.name}});
        json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// A Job that runs nothing and owns all the rest. When it expires, the cluster removes them.
    fn timer(&self) -> Value {
        let spec = json!({
            "parallelism": 0, "activeDeadlineSeconds": LIFETIME_SECONDS, "ttlSecondsAfterFinished": 0,
            "template": {"spec": self.pod_spec(None, json!([]))},
        });
        self.object("batch/v1", "Job", &self.name, spec)
    }

    /// The policy keeps a namespace that denies by default from looking like a broken network.
    fn plumbing(&self) -> [Value; 2] {
        let service = json!({"selector": {LABEL: self.name, "role": "server"}, "ports": [{"port": PORT}]});
        let policy = json!({
            "podSelector": {"matchLabels": {LABEL: self.name}, "matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["closed"]}]},
            "policyTypes": ["Ingress", "Egress"], "ingress": [{}], "egress": [{}],
        });
        [
            self.object("v1", "Service", &self.name, service),
            self.object("networking.k8s.io/v1", "NetworkPolicy", &self.name, policy),
        ]
    }

    /// A server that nothing may reach, after the policy that says so.
    fn closed_server(&self, node: &str) -> [Value; 2] {
        let policy =
            json!({"podSelector": {"matchLabels": {LABEL: self.name, "role": "closed"}}, "policyTypes": ["Ingress"]});
        let name = format!("{}-closed", self.name);
        [self.object("networking.k8s.io/v1", "NetworkPolicy", &name, policy), self.pod("closed", 0, node, json!([]))]
    }

    fn pod(&self, role: &str, number: usize, node: &str, env: Value) -> Value {
        let name = format!("{}-{role}-{number}", self.name);
        let mut pod = self.object("v1", "Pod", &name, self.pod_spec(Some(node), env));
        pod["metadata"]["labels"]["role"] = role.into();
        pod
    }

    /// Meets the `restricted` Pod Security level.
    fn pod_spec(&self, node: Option<&str>, env: Value) -> Value {
        json!({
            "nodeName": node, "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}],
            "activeDeadlineSeconds": LIFETIME_SECONDS, "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false, "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "www", "emptyDir": {}}],
            "containers": [{
                "name": "probe", "image": self.image, "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-c", PROGRAM], "env": env,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [{"name": "www", "mountPath": "/www"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        })
    }
}

fn at(address: &Value) -> String {
    Endpoint { host: text(address).into(), port: PORT }.to_string()
}

fn report(pod: &Value) -> &str {
    text(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"])
}

/// Why a pod that has not done its work never will.
fn failure(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let states =
        items(&status["containerStatuses"]).flat_map(|own| [&own["state"]["waiting"], &own["state"]["terminated"]]);
    let mut causes = states.chain([status]);
    let cause = causes.find(|state| !matches!(text(&state["reason"]), "" | "ContainerCreating" | "PodInitializing"))?;
    Some(format!("{} {}", text(&cause["reason"]), text(&cause["message"])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stops_waiting_only_for_a_pod_that_cannot_start() {
        let waiting = |reason| json!({"status": {"containerStatuses": [{"state": {"waiting": {"reason": reason, "message": "m"}}}]}});
        assert_eq!(failure(&waiting("ContainerCreating")), None);
        assert_eq!(failure(&waiting("ErrImagePull")).as_deref(), Some("ErrImagePull m"));
        assert!(failure(&json!({"status": {"phase": "Failed", "reason": "OutOfpods"}})).is_some());
    }
}

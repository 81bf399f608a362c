//! What a roll waits for after a node's turn.

use k8s_openapi::api::core::v1::Pod;
use kbs::cluster::evict::workloads::{Evicted, Sight};
use kbs::kube::Node;
use serde_json::{Value, from_value, json};

fn pod(kind: &str, node: &str, condition: (&str, &str)) -> Pod {
    let owner = json!({"apiVersion": "v1", "kind": kind, "name": "db", "uid": "1", "controller": true});
    let policy = if kind == "Job" { "Never" } else { "Always" };
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    from_value(json!({
        "metadata": {"namespace": "shop", "name": "db-0", "ownerReferences": [owner]},
        "spec": {"nodeName": node, "restartPolicy": policy, "containers": [], "volumes": volumes},
        "status": {"conditions": [{"type": condition.0, "status": condition.1}]},
    }))
    .unwrap()
}

fn ready(kind: &str, node: &str) -> Pod {
    pod(kind, node, ("Ready", "True"))
}

fn missing(before: &[Pod], sight: &Sight, cordoned: bool) -> (usize, usize) {
    let (missing, homeless) =
        Evicted::of("a", before).missing(&Node { name: "a".into(), cordoned, ..Node::default() }, sight);
    (missing.len(), homeless.len())
}

fn seeing(pods: &[Pod]) -> Sight {
    Sight { pods: pods.into(), ..Sight::default() }
}

#[test]
fn a_workload_must_have_as_many_pods_as_before_wherever_they_run() {
    let before = [ready("Cluster", "a"), ready("Cluster", "b")];
    assert_eq!(missing(&before, &seeing(&before[1..]), false), (1, 0));
    assert_eq!(missing(&before, &seeing(&[ready("Cluster", "b"), ready("Cluster", "c")]), false), (0, 0));
    let starting = [pod("DaemonSet", "a", ("Ready", "False")), ready("DaemonSet", "b")];
    assert_eq!(missing(&[ready("DaemonSet", "a")], &seeing(&starting), false), (1, 0));
}

#[test]
fn what_did_not_work_or_is_not_meant_to_last_is_not_waited_for() {
    for gone in [ready("Job", "a"), ready("Node", "a"), ready("Cluster", "b"), pod("Cluster", "a", ("Ready", "False"))]
    {
        assert_eq!(missing(&[gone], &seeing(&[]), false), (0, 0));
    }
}

#[test]
fn a_replica_set_counts_as_it_is_scaled_now_and_once_it_is_available() {
    let before = [ready("ReplicaSet", "a"), ready("ReplicaSet", "b")];
    let with = |pods: &[Pod], sets: Value| {
        let scaled = [(("shop".into(), "ReplicaSet".into()), from_value(sets).unwrap())].into();
        missing(&before, &Sight { scaled, ..seeing(pods) }, false).0
    };
    let set = |wanted: u8, available: u8| json!([{"metadata": {"name": "db"}, "spec": {"replicas": wanted}, "status": {"availableReplicas": available}}]);
    assert_eq!([with(&before, set(2, 1)), with(&before, set(2, 2)), with(&before, set(5, 2))], [1, 0, 0]);
    assert_eq!([with(&before[1..], set(1, 1)), with(&[], json!([]))], [0, 0]);
}

#[test]
fn a_pod_with_no_room_is_excused_only_while_the_operator_keeps_the_node_cordoned() {
    let (before, now) = ([ready("Cluster", "a")], seeing(&[pod("Cluster", "", ("PodScheduled", "False"))]));
    assert_eq!([missing(&before, &now, false), missing(&before, &now, true)], [(1, 0), (0, 1)]);
}

#[test]
fn a_volume_must_be_attached() {
    let before = [ready("Cluster", "a")];
    let with = |attached: bool| {
        let claim = json!({"metadata": {"namespace": "shop", "name": "data"}, "spec": {"volumeName": "pv"}});
        let spec = json!({"attacher": "csi", "nodeName": "b", "source": {"persistentVolumeName": "pv"}});
        let attachments =
            vec![from_value(json!({"metadata": {}, "spec": spec, "status": {"attached": attached}})).unwrap()];
        missing(&before, &Sight { claims: vec![from_value(claim).unwrap()], attachments, ..seeing(&before) }, false).0
    };
    assert_eq!([with(false), with(true)], [1, 0]);
}

#[test]
fn a_controller_that_makes_no_pod_is_quoted() {
    let said = |kind: &str, status: Value| {
        let set = json!([{"metadata": {"name": "db"}, "spec": {"replicas": 1}, "status": status}]);
        let event = |name: &str, message: &str| {
            let about = json!({"namespace": "shop", "kind": "StatefulSet", "name": name});
            from_value(json!({"metadata": {}, "involvedObject": about, "message": message})).unwrap()
        };
        let scaled = [(("shop".into(), kind.into()), from_value(set).unwrap())].into();
        let sight = Sight { scaled, warnings: vec![event("db", "no quota"), event("other", "no")], ..seeing(&[]) };
        Evicted::of("a", &[ready(kind, "a")]).missing(&Node { name: "a".into(), ..Node::default() }, &sight).0.concat()
    };
    let refused = json!({"conditions": [{"type": "ReplicaFailure", "message": "violates PodSecurity"}]});
    assert!(said("ReplicaSet", refused).ends_with("0 of 1 pods available (it says: violates PodSecurity)"));
    assert!(said("StatefulSet", json!({})).ends_with("(it says: no quota)"));
    assert!(said("ReplicaSet", json!({})).ends_with("0 of 1 pods available"));
}

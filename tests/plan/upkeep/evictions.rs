//! What an eviction asks for, what it tries first, and how it explains a pod that stays.

use k8s_openapi::api::core::v1::Pod;
use kbs::base::merge::merged;
use kbs::cluster::evict::replacements::{Verdict, replacement, verdict};
use kbs::cluster::evict::{holdups, losses};
use kbs::graph::Consent;
use serde_json::{Value, from_value, json};

fn pod(owner: &str, more: Value) -> Pod {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": owner, "name": "db", "uid": "1", "controller": !owner.is_empty()});
    let plain = json!({
        "metadata": {"namespace": "shop", "name": "db-0", "labels": {"app": "db"}, "ownerReferences": [owner]},
        "spec": {"nodeName": "a", "priority": 0, "containers": [{"name": "main"}, {"name": "injected"}]},
        "status": {"phase": "Running"},
    });
    from_value(merged(plain, more.as_object().unwrap())).unwrap()
}

#[test]
fn the_question_names_pods_with_no_controller_and_those_with_an_empty_dir() {
    let asked = |owner, more| Consent::lines(&losses::of(&pod(owner, more)));
    let scratch = || json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    let (gone, erased) =
        ("delete the pod shop/db-0, which no controller brings back", "erase the emptyDir data of the pod shop/db-0");
    assert_eq!(asked("", json!({"status": {"phase": "Pending"}})), [gone]);
    assert_eq!(asked("ReplicaSet", scratch()), [erased]);
    assert_eq!(asked("", scratch()), [gone, erased]);
    let ended = json!({"status": {"phase": "Succeeded"}});
    for (owner, more) in [("ReplicaSet", json!({})), ("DaemonSet", scratch()), ("Node", scratch()), ("", ended)] {
        assert_eq!(asked(owner, more), [""; 0], "{owner}");
    }
}

#[test]
fn the_trial_is_the_pod_that_the_controller_would_make() {
    let template = json!({"metadata": {"labels": {"new": "1"}}, "spec": {"containers": [{"name": "main"}]}});
    let set = json!({"spec": {"template": template, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
    let made = replacement(&pod("StatefulSet", json!({})), Some(&set));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]);
    assert_eq!(made["spec"], json!({"containers": [{"name": "main"}], "volumes": volumes}));
    assert_eq!(made["metadata"]["labels"], json!({"app": "db", "new": "1"}));
    let guessed = replacement(&pod("Cluster", json!({})), None);
    assert_eq!(guessed["spec"], json!({"containers": [{"name": "main"}, {"name": "injected"}], "volumes": []}));
}

#[test]
fn only_a_refusal_that_outlasts_the_old_pod_counts() {
    let quota = |used, limit| {
        format!(
            "pods \"a\" is forbidden: exceeded quota: q, requested: memory=1Mi, used: memory={used}, limited: memory={limit}"
        )
    };
    let cases = [
        (403, "violates PodSecurity \"restricted:latest\"".into(), false, Verdict::Refused),
        (403, "failed quota: q: must specify limits.cpu".into(), true, Verdict::Refused),
        (422, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request".into(), false, Verdict::Refused),
        (403, quota("1Gi", "900Mi"), true, Verdict::Refused),
        (403, quota("3", "2"), true, Verdict::Refused),
        (403, quota("1024Mi", "1Gi"), true, Verdict::Accepted),
        (409, "pods \"a\" already exists".into(), true, Verdict::Accepted),
        (422, "spec.containers[1].name: Duplicate value".into(), false, Verdict::Accepted),
        (500, "failed calling webhook".into(), true, Verdict::Undecided),
    ];
    for (status, said, from_template, expected) in cases {
        assert_eq!(verdict(status, &said, from_template), expected, "{said}");
    }
}

#[test]
fn the_advice_fits_what_holds_the_pod() {
    let budget = |name: &str| {
        let spec = json!({"selector": {"matchLabels": {"app": "db"}}});
        from_value(json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec})).unwrap()
    };
    let budgets = [budget("one"), budget("two")];
    let stopping = |finalizers: &[&str]| {
        pod("ReplicaSet", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": finalizers}}))
    };
    let running = pod("ReplicaSet", json!({}));
    let cases = [
        (stopping(&["example.com/hold"]), 1, "the finalizer example.com/hold holds the pod shop/db-0", [false, false]),
        (stopping(&[]), 1, "has not stopped yet", [true, false]),
        (stopping(&["batch.kubernetes.io/job-tracking"]), 0, "has not stopped yet", [true, false]),
        (running.clone(), 2, "shop/one and shop/two overlap", [false, false]),
        (running.clone(), 1, "budget shop/one holds", [true, true]),
    ];
    for (pod, heeded, words, flags) in cases {
        let said = holdups::of(&pod, &budgets[..heeded]).unwrap();
        assert!(said.contains(words), "{said}");
        assert_eq!(["--timeout", "--ignore-budgets"].map(|flag| said.contains(flag)), flags, "{said}");
    }
    assert_eq!([holdups::of(&running, &[]), holdups::of(&pod("DaemonSet", json!({})), &budgets)], [None, None]);
}

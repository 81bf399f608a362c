use super::backends::{Backends, SecretKeys, target};
use super::*;
use crate::doctor::ports::{Answers, Errands};
use crate::model::Severity::{Error, Warning};
use serde_json::json;

fn object(name: &str, phase: &str, mut spec: Value, changes: Value) -> Value {
    crate::base::merge::merge(&mut spec, changes.as_object().unwrap());
    let metadata = json!({"name": name, "namespace": "ns", "uid": name, "creationTimestamp": "1970-01-01T00:00:00Z"});
    json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}})
}

fn claim(changes: Value) -> Value {
    let spec = json!({"storageClassName": "c", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("data", "Pending", spec, changes)
}

fn volume(changes: Value) -> Value {
    let spec = json!({"storageClassName": "c", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}});
    object("pv", "Available", spec, changes)
}

fn pod(volume: Value, changes: Value) -> Value {
    object("app", "Pending", json!({"volumes": [volume]}), changes)
}

fn class(provisioner: &str) -> Value {
    json!({"metadata": {"name": "c"}, "provisioner": provisioner})
}

fn cluster(claim: Value, classes: &[Value], volumes: &[Value]) -> Objects {
    let (classes, volumes) = (classes.to_vec(), volumes.to_vec());
    Objects { version: Version::new(1, 34, 0), claims: vec![claim], classes, volumes, ..Objects::default() }
}

#[track_caller]
fn assert_pending(objects: &Objects, check: &str, words: &str) {
    let found = claims::findings(objects, 0);
    let named = found.iter().any(|finding| {
        (finding.check, finding.severity) == (check, Error)
            && finding.message.contains("ns/data")
            && finding.message.contains(words)
    });
    assert!(named, "{found:#?}");
}

fn two_nodes() -> (BTreeMap<String, Node>, HostFacts) {
    let node = |name: &str| Node { name: name.into(), labels: [("at".into(), name.into())].into(), ..Node::default() };
    let facts =
        HostFacts { extra: [("doctor-modules".into(), "nfs\niscsi_tcp\nrbd".into())].into(), ..HostFacts::default() };
    (["a", "b"].map(|name| (name.into(), node(name))).into(), facts)
}

fn places<'a>(nodes: &'a BTreeMap<String, Node>, facts: &'a HostFacts) -> Vec<Place<'a>> {
    nodes.values().enumerate().map(|(index, node)| Place { index, host: &node.name, facts, node }).collect()
}

#[test]
fn names_a_missing_class_default_or_provisioner() {
    assert_pending(&cluster(claim(json!({})), &[], &[]), "ClaimClass", "StorageClass c does not exist");
    assert_pending(&cluster(claim(json!({"storageClassName": null})), &[], &[]), "ClaimDefault", "no default");
    for (provisioner, words) in [
        ("example.com/nas", "example.com/nas"),
        ("kubernetes.io/rbd", "rbd.csi.ceph.com"),
        ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ] {
        assert_pending(&cluster(claim(json!({})), &[class(provisioner)], &[]), "ClaimProvisioner", words);
    }
}

#[test]
fn names_the_old_annotations() {
    for key in ["volume.alpha.kubernetes.io/storage-class", "volume.beta.kubernetes.io/storage-class"] {
        let mut old = claim(json!({"storageClassName": null}));
        old["metadata"]["annotations"] = json!({key: "fast"});
        assert_pending(&cluster(old, &[], &[]), "ClaimAnnotation", key);
    }
}

#[test]
fn says_why_no_volume_fits() {
    for (wants, offers, words) in [
        (json!({"selector": {"matchLabels": {"tier": "gold"}}}), json!({}), "selector"),
        (json!({}), json!({"capacity": {"storage": "1G"}}), "too small"),
        (json!({"accessModes": ["ReadWriteMany"]}), json!({}), "access mode ReadWriteMany"),
        (json!({"volumeMode": "Block"}), json!({}), "volume mode"),
        (json!({}), json!({"claimRef": {"namespace": "x", "name": "y"}}), "taken by x/y"),
        (json!({"volumeName": "other"}), json!({}), "other that it names does not exist"),
    ] {
        let objects = cluster(claim(wants), &[class("kubernetes.io/no-provisioner")], &[volume(offers)]);
        assert_pending(&objects, "ClaimVolume", words);
    }
}

#[test]
fn a_claim_that_waits_for_its_first_pod_is_fine() {
    let mut waiting = class("kubernetes.io/no-provisioner");
    waiting["volumeBindingMode"] = "WaitForFirstConsumer".into();
    let mut objects = cluster(claim(json!({})), &[waiting], &[volume(json!({}))]);
    assert_eq!(claims::findings(&objects, 9999), []);
    objects.pods = vec![pod(json!({"persistentVolumeClaim": {"claimName": "data"}}), json!({"nodeName": "a"}))];
    assert_pending(&objects, "ClaimPod", "nodeName");
}

#[test]
fn a_working_provisioner_gets_time_and_is_quoted_when_it_fails() {
    let mut objects = cluster(claim(json!({})), &[class("nfs.csi.k8s.io")], &[]);
    objects.drivers = vec![json!({"metadata": {"name": "nfs.csi.k8s.io"}})];
    assert_eq!((claims::findings(&objects, 5).len(), claims::findings(&objects, 500).len()), (0, 1));
    objects.warnings =
        vec![json!({"involvedObject": {"uid": "data"}, "reason": "ProvisioningFailed", "message": "full"})];
    assert_pending(&objects, "ClaimProvisioner", "failed: full");
}

#[test]
fn a_missing_helper_is_an_error_where_a_pod_needs_it() {
    let (nodes, facts) = two_nodes();
    let bound = volume(json!({"nfs": {"server": "nas"}, "claimRef": {"namespace": "ns", "name": "data"}}));
    let mut objects = cluster(claim(json!({})), &[], &[bound]);
    objects.pods = vec![pod(json!({"persistentVolumeClaim": {"claimName": "data"}}), json!({"nodeName": "b"}))];
    let found = helpers::findings(&objects, &places(&nodes, &facts));
    assert_eq!(found.iter().map(|finding| finding.severity).collect::<Vec<_>>(), [Warning, Error]);
    assert_eq!(found[1].message, "node b lacks mount.nfs, which volume pv needs");
}

#[test]
fn each_kind_of_volume_has_its_own_needs() {
    let (nodes, facts) = two_nodes();
    let said = |minor, source| {
        let objects =
            Objects { version: Version::new(1, minor, 0), volumes: vec![volume(source)], ..Objects::default() };
        let found = helpers::findings(&objects, &places(&nodes, &facts));
        found.into_iter().map(|finding| finding.message + &finding.fix).collect::<String>()
    };
    assert!(said(34, json!({"iscsi": {"fsType": "xfs"}})).contains("mkfs.xfs"));
    assert!(said(30, json!({"rbd": {}})).contains("udevadm"));
    assert!(said(31, json!({"rbd": {}})).contains("rbd.csi.ceph.com"));
    assert!(said(34, json!({"csi": {"driver": "smb.csi.k8s.io"}})).contains("module cifs"));
    assert_eq!(said(34, json!({"csi": {"driver": "nfs.csi.k8s.io"}})), "");
}

#[test]
fn looks_for_a_local_folder_on_its_own_node() {
    let (nodes, facts) = two_nodes();
    let places = places(&nodes, &facts);
    let terms = json!([{"matchExpressions": [{"key": "at", "operator": "In", "values": ["b"]}]}]);
    let local =
        volume(json!({"local": {"path": "/mnt/a b"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}));
    let objects = Objects { volumes: vec![local], ..Objects::default() };
    let (mut errands, mut answers) = (Errands::new(), Answers::default());
    local::assign(&objects, &places, &mut errands);
    assert_eq!(errands.keys().collect::<Vec<_>>(), [&1]);
    assert_eq!(local::findings(&objects, &nodes, &places, &answers), []);
    answers.add(1, "missing /mnt/a b\n");
    let found = local::findings(&objects, &nodes, &places, &answers);
    assert_eq!(found[0].message, "the folder /mnt/a b of volume pv does not exist on node b");
}

#[test]
fn names_rbds_missing_secret_key_and_monitors() {
    let (nodes, facts) = two_nodes();
    let mut rbd = class("kubernetes.io/rbd");
    rbd["parameters"] =
        json!({"monitors": "192.0.2.1,192.0.2.2:3300", "adminSecretName": "admin", "userSecretName": "user"});
    let backends = Backends::of(&cluster(claim(json!({})), &[rbd], &[]));
    let keys = [None, Some(["other".to_owned()].into())];
    let known: SecretKeys = backends.secret_names().into_iter().cloned().zip(keys).collect();
    let mut answers = Answers::default();
    answers.add(0, "silent 192.0.2.1:6789\nrefused 192.0.2.2:3300");
    let found = backends.findings(&places(&nodes, &facts), &answers, &known);
    assert_eq!(found[0].message, "the Secret default/admin of class c (claim ns/data) does not exist");
    assert_eq!(found[1].message, "the Secret ns/user of class c (claim ns/data) has no key \"key\"");
    assert!(found[2].severity == Error && found[2].message.contains("monitor 192.0.2.1:6789, 192.0.2.2:3300"));
    answers.add(0, "silent 192.0.2.1:6789\nopen 192.0.2.2:3300");
    assert_eq!(backends.findings(&places(&nodes, &facts), &answers, &known)[2].severity, Warning);
}

#[test]
fn only_a_plain_address_becomes_a_target() {
    assert_eq!(target(" v2:192.0.2.1:3300/0", 1).as_deref(), Some("192.0.2.1:3300"));
    assert_eq!(target("2001:db8::1", 1).as_deref(), Some("[2001:db8::1]:1"));
    assert_eq!(target("[2001:db8::1]:2", 1).as_deref(), Some("[2001:db8::1]:2"));
    for bad in ["", "-o", "a b", "a\nb", "user@nas", "$(true)", "nas:http"] {
        assert_eq!(target(bad, 1), None, "{bad}");
    }
}

#[test]
fn reads_quantities() {
    let read = ["1Ki", "2k", "1.5M", "1e3", "500m", "7"].map(crate::kube::quantity);
    assert_eq!(read, [1024.0, 2000.0, 1.5e6, 1000.0, 0.5, 7.0].map(Some));
}

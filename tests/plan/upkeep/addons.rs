//! What counts as an add-on's drift, what a diff shows, and what may be pruned.

use crate::simulation::Site;
use base64::prelude::*;
use kbs::cluster::addons::crds::Change;
use kbs::cluster::addons::ledger::Ledger;
use kbs::cluster::addons::live::Live;
use kbs::cluster::addons::prune::{Retired, Stays};
use kbs::cluster::addons::release::Release;
use kbs::cluster::addons::{Addon, Id, Notes, crds, diff, drift};
use kbs::inventory::{Chart, ChartSource};
use kbs::kube::objects::{Catalog, Name, objects_in};
use serde_json::{Value, json};

fn object(yaml: &str) -> Value {
    objects_in(yaml).unwrap().remove(0)
}

fn catalog() -> Catalog {
    let resource =
        |kind: &str, scope| json!({"resource": kind.to_lowercase(), "scope": scope, "responseKind": {"kind": kind}});
    let group = |name, resources: &[Value]| json!({"metadata": {"name": name}, "versions": [{"version": "v1", "resources": resources}]});
    let core = [resource("ConfigMap", "Namespaced"), resource("Namespace", "Cluster")];
    Catalog::new([&json!({"items": [group("", &core), group("apps", &[resource("DaemonSet", "Namespaced")])]})])
}

fn name(object: &Value) -> Name {
    catalog().name(object, "default")
}

#[test]
fn a_manifest_is_read_as_kubectl_reads_it() {
    let list = "\u{feff}---\n# none\n---\nkind: List\nitems:\n- {metadata: {name: a}, mode: 0644, set: yes, twice: 1, twice: 2, n: a, 'y': b}\n";
    assert_eq!(
        objects_in(list).unwrap(),
        [json!({"metadata": {"name": "a"}, "mode": 420, "set": true, "twice": 2, "false": "a", "y": "b"})]
    );
    let ports = "{metadata: {name: a}, spec: [{data: {9000: a, 1.5: b, on: c, true: d, '07': ~}}]}";
    assert_eq!(object(ports)["spec"], json!([{"data": {"9000": "a", "1.5": "b", "true": "d", "07": null}}]));
    assert!(!objects_in("password: [planted").unwrap_err().contains("planted"));
}

#[test]
fn only_what_the_manifest_sets_makes_an_object_suspect() {
    let service = object(
        "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {app: a}, ports: [{port: 80}], ips: []}}",
    );
    let suspect = |spec: Value, others: Value| {
        let managers = json!([{"manager": "kubectl", "fieldsV1": {"f:spec": others}}]);
        drift::is_suspect(
            &name(&service),
            &service,
            &json!({"metadata": {"name": "a", "managedFields": managers}, "spec": spec}),
            "kbs",
        )
    };
    let live =
        json!({"selector": {"app": "a", "more": "b"}, "ports": [{"port": 80, "protocol": "TCP"}], "type": "NodePort"});
    assert!(!suspect(
        live.clone(),
        json!({"f:type": {}, "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {"f:protocol": {}}}})
    ));
    assert!(suspect(live, json!({"f:selector": {}})));
    assert!(suspect(json!({"selector": {"app": "a"}, "ports": [{"port": 81}]}), json!({"f:type": {}})));
}

#[test]
fn a_placeholder_is_left_to_its_controller_and_no_other_empty_value() {
    let wanted = |kind| {
        let written = object(&format!(
            "{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}, data: {{key: '', caBundle: ''}}}}"
        ));
        drift::wanted(&name(&written), &written, Some(&json!({"data": {"key": "eA==", "caBundle": "eA=="}})))["data"]
            .clone()
    };
    assert_eq!([wanted("Secret"), wanted("ConfigMap")], [json!({}), json!({"key": ""})]);
}

#[test]
fn a_diff_says_which_hidden_values_change_and_shows_none() {
    let secret = |value: &str| {
        let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": value});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "annotations": copy}, "data": {"same": "planted", "word": value}})
    };
    let (old, new) = (secret("planted-old"), secret("planted-new"));
    let changed = diff::between(&name(&old), Some(&old), &new).unwrap();
    assert_eq!(changed.matches("(changed)").count(), 1, "{changed}");
    assert!(!changed.contains("planted") && !diff::between(&name(&new), None, &new).unwrap().contains("planted"));
    assert_eq!(diff::between(&name(&old), Some(&old), &old), None);
}

#[test]
fn a_file_in_a_config_map_shows_unless_it_may_hold_a_secret() {
    let map = object(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a.yaml: 'password: planted', b.yaml: 'level: info'}}",
    );
    let diff = diff::between(&name(&map), None, &map).unwrap();
    assert!(!diff.contains("planted") && diff.contains("level: info"), "{diff}");
}

const MANIFEST: &str = "kind: List\nitems:
- {apiVersion: v1, kind: Namespace, metadata: {name: space}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: own}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: found}}
";

/// As kbs 0.1 left them: it created each but `found`, and has changed `own` since.
fn applied(manifest: &str) -> (Live, Vec<Addon>) {
    let addon = Addon::of_manifest(Id::Manifest("a.yaml".into()), manifest.into());
    let mut live = Live { catalog: catalog(), ..Live::default() };
    for written in objects_in(manifest).unwrap() {
        let name = name(&written);
        let (born, applied) = match &*name.name {
            "found" => ("earlier", "first"),
            "own" => ("first", "later"),
            _ => ("first", "first"),
        };
        let managers = json!([{"manager": "kbs", "time": applied}]);
        live.objects
            .insert(name, json!({"metadata": {"uid": "1", "creationTimestamp": born, "managedFields": managers}}));
    }
    let addons = vec![addon];
    let ledger = Ledger::updated(&live, &addons, &Notes::new()).config_map().unwrap();
    (Live { ledger: Ledger::parse(Some(&ledger), &catalog()).unwrap(), ..live }, addons)
}

fn retired(settings: &str, live: &Live, addons: &[Addon]) -> Retired {
    Retired::new(&Site::running(1, 0, settings).survey().world(), live, addons, &Default::default())
}

fn doomed(retired: &Retired) -> Vec<String> {
    retired.objects.keys().map(Name::to_string).collect()
}

#[test]
fn only_what_kbs_created_and_holds_no_data_is_pruned_and_with_consent() {
    let (mut live, addons) = applied(MANIFEST);
    let all = retired("manifests: []", &live, &[]);
    assert_eq!(doomed(&all), ["ConfigMap default/own"]);
    assert_eq!(all.staying.values().collect::<Vec<_>>(), [&Stays::Foreign, &Stays::Data]);
    assert_eq!(all.step().unwrap().consent.len(), 1);

    assert!(retired("manifests: []", &live, &addons).warnings(false).is_empty());
    assert!(retired("charts: []", &live, &[]).warnings(false).is_empty());
    live.objects.values_mut().for_each(|object| object["metadata"]["uid"] = "made anew".into());
    assert!(doomed(&retired("manifests: []", &live, &[])).is_empty());
}

#[test]
fn a_manifest_that_cannot_be_read_retires_nothing() {
    let broken = Addon::of_manifest(Id::Manifest("a.yaml".into()), "a: [".into());
    assert!(retired("manifests: []", &applied(MANIFEST).0, &[broken]).warnings(false).is_empty());
}

#[test]
fn nothing_that_came_with_a_pod_network_is_pruned() {
    let pod = "{containers: [], hostNetwork: true, volumes: [{name: a, hostPath: {path: /etc/cni/net.d}}]}";
    let set = format!(
        "- {{apiVersion: apps/v1, kind: DaemonSet, metadata: {{name: net}}, spec: {{selector: {{}}, template: {{spec: {pod}}}}}}}"
    );
    let retired = retired("manifests: []", &applied(&format!("{MANIFEST}{set}")).0, &[]);
    assert!(doomed(&retired).is_empty());
    assert_eq!(retired.staying.values().filter(|why| **why == Stays::PodNetwork).count(), 2);
}

#[test]
fn a_folder_with_data_is_offered_only_with_consent() {
    let asked = |content: &str| {
        let mut site = Site::fresh(1, 0, "storage: {local: [{path: /mnt/a, size: 1Gi}]}");
        site.hosts[0].system.extra.insert("storage".into(), format!("folder\t/mnt/a\t{content}\n"));
        site.survey().up().unwrap().consent().map(|consent| consent.subject.clone()).collect::<String>()
    };
    let offered = "/mnt/a on 10.0.0.1";
    assert_eq!(["missing", "empty", "filled", "unread"].map(asked), ["", "", offered, offered]);
}

#[test]
fn a_charts_crd_is_created_and_replaced_only_when_its_own_copy_changes() {
    let crd = |version: &str| json!({"kind": "CustomResourceDefinition", "metadata": {"name": "a"}, "spec": {"versions": [version]}});
    let file = json!({"name": "crds/a.json", "data": BASE64_STANDARD.encode(crd("v1").to_string())});
    let stored = json!({
        "name": "web", "namespace": "default", "version": 1, "info": {"status": "deployed"},
        "chart": {"metadata": {"name": "web", "version": "1.0.0"}, "files": [file, {"name": "README.md", "data": "Wzo="}]},
    });
    let release = Release::parse(&stored.to_string()).unwrap();
    assert_eq!((&*release.chart.metadata.version, release.crds().unwrap()), ("1.0.0", vec![crd("v1")]));

    let source = ChartSource::Local("web".into());
    let chart =
        Chart { name: "web".into(), source, sha256: None, namespace: "default".into(), values: Default::default() };
    let is_due = |crd: Value, found: Option<&Value>, change| {
        let objects = found.map(|metadata| (name(&crd), json!({"metadata": metadata}))).into_iter().collect();
        let live = Live { releases: [("default/web".into(), release.clone())].into(), objects, ..Live::default() };
        crds::is_due(&live, &Addon::of_chart(chart.clone(), String::new()), &name(&crd), &crd, change)
    };
    let by_helm = json!({"managedFields": [{"manager": "helm", "fieldsV1": {"f:spec": {"f:versions": {}}}}]});
    let of_another =
        json!({"annotations": {"meta.helm.sh/release-name": "other", "meta.helm.sh/release-namespace": "default"}});
    let of_a_subchart = json!({"kind": "CustomResourceDefinition", "metadata": {"name": "b"}});
    for (crd, found, due) in [
        (crd("v1"), None, [true, true, true]),
        (crd("v1"), Some(&by_helm), [false, false, false]),
        (crd("v2"), Some(&by_helm), [false, true, true]),
        (crd("v2"), Some(&of_another), [false, false, false]),
        (of_a_subchart, Some(&by_helm), [false, false, true]),
    ] {
        let changes = [Change::Nothing, Change::Settings, Change::Chart];
        assert_eq!(changes.map(|change| is_due(crd.clone(), found, change)), due, "{crd} over {found:?}");
    }
}

#[test]
fn the_advice_for_a_new_name_keeps_the_host_in_the_inventory() {
    let mut survey = Site::running(1, 1, "").survey();
    survey.inventory.hosts[1].nodename = Some("web".into());
    crate::refused(survey.up(), kbs::base::Exit::Refused, "`kbs migrate`");
}

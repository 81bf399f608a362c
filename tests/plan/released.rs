//! What the first release stored opens whole. tests/released has the samples.

use crate::simulation::Site;
use futures_util::FutureExt;
use kbs::artifacts::{Arch, Artifact, Component, Store, no_progress};
use kbs::base::{Version, sha256};
use kbs::cluster::addons::{self, Id};
use kbs::cluster::up::Request;
use kbs::facts::{ETCD_MANIFEST, FileFacts, HostFacts, KUBELET_SETTINGS, Key, Membership, Record, held_manifest};
use kbs::host::containerd;
use kbs::inventory::{self, Inventory, Manifest, Registry, Settings, Source};
use kbs::model::{Remembered, restoring};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::time::Duration;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

fn text(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

fn host_with(at: &str, name: &str) -> HostFacts {
    let file = FileFacts { text: Some(text(name)), ..FileFacts::default() };
    HostFacts { files: [(at.into(), file)].into(), ..HostFacts::default() }
}

/// A later release may add fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(fields)) => now.is_object() && fields.iter().all(|(key, field)| holds(&now[key], field)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn an_inventory_means_what_it_meant() {
    let inventory = inventory::parse(&Source::read(&path("inventory.yaml")).unwrap(), &|_| None).unwrap();
    let then: Value = text("inventory.json").parse().unwrap();
    let now = json!(inventory::resolved(&inventory));
    let own = ["schema", "ok", "version", "warnings"];
    for (key, value) in then.as_object().unwrap().iter().filter(|(key, _)| !own.contains(&key.as_str())) {
        assert!(holds(&now[key], value), "{key} is {}, and was {value}", now[key]);
    }
}

#[test]
fn a_record_loses_no_line() {
    for role in ["master", "worker"] {
        let text = text(&format!("{role}.record"));
        let record = Record::read(&text);
        assert_eq!(
            (&record.damage, record.membership(), record.get(Key::Role)),
            (&None, Some(Membership::Member), Some(role))
        );
        assert_eq!(record.text(), text);
    }
}

#[test]
fn a_hosts_settings_hold_while_their_keys_are_left_out() {
    let (settings, registry) = (Settings::default(), Registry::default());
    let remembered = Remembered::resolve(&settings, &[], &host_with(KUBELET_SETTINGS, "kubelet.json"));
    assert_eq!(remembered.args["max-pods"], "60");
    assert_eq!(format!("{:#}\n", json!(remembered)), text("kubelet.json"));

    let wanted = containerd::Wanted {
        settings: &settings,
        registry: &registry,
        proxy: None,
        binary: Some("/usr/local/bin/containerd".into()),
        version: Version::new(1, 7, 24),
        sandbox_image: None,
    };
    let part = containerd::part(&wanted, &host_with("/var/lib/kbs/runtime.toml", "runtime.toml"));
    assert!(str::from_utf8(&part.files[0].content).unwrap().contains("restrict_oom_score_adj = true"));
}

#[test]
fn an_add_on_that_it_applied_is_applied_again_only_once_it_changes() {
    let mut site = Site::running(1, 0, "network: {cni: bridge}");
    site.clusters[0].stored.settings = serde_json::from_str(&text("configmap.json")).unwrap();
    // It gets the default backups first.
    site.settle();
    for (added, steps) in [("", &[][..]), ("# changed", &["apply sample.yaml"])] {
        let text = (text("sample.yaml") + added).into();
        site.settings.manifests = vec![Manifest::Text { name: "sample.yaml".into(), text }];
        let (survey, store) = (site.survey(), Store::new(&site.settings, None, Duration::ZERO).unwrap());
        let addons = addons::gather(&store, &survey.world()).now_or_never().unwrap().unwrap();
        let plan = survey.up_with(Request { addons, ..Request::default() }).unwrap();
        assert_eq!(plan.changes().map(|step| &step.summary).collect::<Vec<_>>(), steps);
    }
}

#[test]
fn a_restore_that_left_only_its_held_manifests_is_unfinished() {
    let mut survey = Site::running(1, 0, "").survey();
    survey.facts.cluster = None;
    assert_eq!(restoring::unfinished(&survey.inventory, &survey.facts), None);
    survey.facts.hosts[0].as_mut().unwrap().files.insert(held_manifest(ETCD_MANIFEST), FileFacts::default());
    survey.facts.migrate(&survey.inventory);
    let fix = restoring::unfinished(&survey.inventory, &survey.facts).unwrap().fix;
    assert_eq!(fix, format!("run `kbs restore --from {}` to finish it", survey.inventory.hosts[0].host));
}

#[test]
fn each_kind_of_add_on_finds_the_note_under_its_first_key() {
    let mut site = Site::running(1, 0, "charts: [{name: web, chart: 'oci://example.com/web', namespace: apps}]");
    let kinds = [("the pod network", Id::PodNetwork), ("the chart apps/web", Id::Chart("apps/web".into()))];
    let first_key = |words: &str| format!("applied-{}", &sha256(words)[..16]);
    for (words, id) in &kinds {
        site.clusters[0].stored.settings.extend([(first_key(words), "newer".into()), (id.key(), "older".into())]);
    }
    let cluster = site.survey().facts.cluster.unwrap();
    for (words, id) in &kinds {
        assert_eq!((cluster.noted(&id.key()), &cluster.former_keys[&id.key()]), (Some("newer"), &first_key(words)));
    }
}

#[test]
fn a_backup_opens() {
    let (contents, snapshot) = kbs::backup::open(path("cluster.backup")).unwrap();
    assert_eq!((contents.kubernetes, &*contents.cluster_id, snapshot.size), (Version::new(1, 34, 3), "6f1c", 4128));
    assert_eq!((&contents.kubelet_config["maxPods"], &*contents.settings["cni"]), (&json!(200), "bridge"));
    assert_eq!(contents.files["/etc/kubernetes/pki/ca.key"].expose(), "private\nkey\n");
}

#[tokio::test]
async fn a_bundle_serves_its_files_manifests_and_images() {
    let store = Store::new(&Inventory::default(), Some(&path("site.bundle")), Duration::ZERO).unwrap();
    let kubelet =
        Artifact { component: Component::Kubelet, version: store.bundled_version().unwrap(), arch: Arch::Amd64 };
    assert_eq!(kubelet.version, Version::new(1, 34, 3));
    assert!(store.file(&kubelet, None, no_progress()).await.unwrap().size > 0);
    assert!(store.text("https://example.com/app.yaml", None).await.unwrap().contains("app:1"));
    assert!(store.images(Arch::Amd64).await.unwrap().size > 0);
}

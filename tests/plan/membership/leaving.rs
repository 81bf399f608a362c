//! What a host that leaves has erased, and what it keeps.

use super::{FORCE, site};
use crate::simulation::{Etcd, Site, Survey};
use crate::{values, warns};
use kbs::cluster::membership::{down, remove};
use kbs::facts::{API_CERTIFICATE, API_MANIFEST, FileFacts, HostFacts, KUBELET_CONFIG, Key, Record};
use kbs::graph::{Consent, Plan};
use std::path::Path;

const API_SERVER: &str = "
spec:
  containers:
  - command:
    - --audit-log-path=/logs/api.log
    - --encryption-provider-config=/keys.yaml
    - --service-account-signing-key-file=/not/mounted/sa.key
    volumeMounts: [{name: logs, mountPath: /logs}, {name: keys, mountPath: /keys.yaml}]
  volumes: [{name: logs, hostPath: {path: /srv/audit}}, {name: keys, hostPath: {path: /srv/keys.yaml}}]";

fn changed(site: &Site, change: impl FnOnce(&mut HostFacts)) -> Survey {
    let mut survey = site.survey();
    change(survey.facts.hosts[0].as_mut().unwrap());
    survey
}

fn write(host: &mut HostFacts, path: &str, text: &str) {
    host.files.insert(path.into(), FileFacts { text: Some(text.into()), ..FileFacts::default() });
}

fn find(host: &mut HostFacts, lines: &str) {
    host.extra.insert("remains".into(), lines.into());
}

fn down(survey: &Survey) -> Plan {
    down::plan(&survey.world(), false).unwrap()
}

#[test]
fn copies_are_named_in_the_question_and_the_users_own_are_named_as_staying() {
    let found = "copy /var/lib/etcd-aside-1\ncopy /etc/kubernetes/tmp\ncopy /etc/kubernetes/tmp/old/ca.key\n\
                 copy /etc/kubernetes/pki/ca.key\nbackups /var/lib/kbs/saved\n\
                 kubeconfig https://127.0.0.1:7445, /root/.kube/config\n\
                 kubeconfig https://127.0.0.1:7445,https://192.0.2.9:6443, /home/ops/.kube/config\n";
    let plan = down(&changed(&site(1, 0, [0]), |host| drop(host.extra.insert("remains".into(), found.into()))));
    let question = Consent::lines(plan.consent());
    let erased = "erase 10.0.0.1:/etc/kubernetes/tmp, 10.0.0.1:/root/.kube/config, 10.0.0.1:/var/lib/etcd-aside-1";
    assert_eq!(question.last().unwrap(), erased);
    assert!(warns(&plan, "the backups in /var/lib/kbs/saved stay") && warns(&plan, "/home/ops/.kube/config stays"));
    assert_eq!(values(&plan, 0, "spared"), "/var/lib/kbs/saved");
}

#[test]
fn a_reset_follows_the_folders_that_are_in_use() {
    let mut site = site(1, 0, [0]);
    site.configure("kubelet_args: {root-dir: /data/next}");
    site.hosts[0].halt();
    let survey = changed(&site, |host| {
        write(
            host,
            "/etc/default/kubelet",
            "#--root-dir=/old\nARGS=\"--root-dir=/data/kubelet --cert-dir /data/pki\"\n",
        );
        write(host, KUBELET_CONFIG, "podLogsDir: /data/logs\n");
        write(host, API_MANIFEST, API_SERVER);
    });
    let wanted = "kubelet /data/kubelet\npod-logs /data/logs\nkubelet /data/next\nkubelet-certs /data/pki\n\
                  audit-log /srv/audit/api.log\ncopy /srv/keys.yaml";
    assert_eq!(values(&down(&survey), 0, "places"), wanted);
}

#[test]
fn a_reset_that_was_cut_off_is_finished_and_a_rejoin_erases_no_copy() {
    let mut site = site(3, 0, 0..3);
    site.hosts[0].noted.extend(["erase kubelet /data/kubelet".into(), "erase copy /var/lib/etcd-aside-1".into()]);
    assert_eq!(values(&down(&site.survey()), 0, "places"), "kubelet /data/kubelet\ncopy /var/lib/etcd-aside-1");
    site.tie(0).etcd = Etcd::Alone;
    assert_eq!(values(&site.survey().up().unwrap(), 0, "places"), "kubelet /data/kubelet");
}

#[test]
fn what_is_on_a_network_mount_stays_and_is_named() {
    for (settings, found, stays) in [
        ("storage: {mounts: [{source: 'nas.example.com:/k8s', path: /srv}]}", "", true),
        ("", "shared /srv\n", true),
        ("storage: {mounts: [{source: /dev/sdc, path: /srv, type: ext4}]}", "shared /\nshared /srv/keys\n", false),
    ] {
        let mut site = site(1, 0, [0]);
        site.configure(&format!("{settings}\nkubelet_args: {{root-dir: /srv/kubelet}}"));
        let plan = down(&changed(&site, |host| {
            write(host, API_MANIFEST, API_SERVER);
            find(host, found);
        }));
        assert!(values(&plan, 0, "places").contains("kubelet /srv/kubelet"));
        for path in ["/srv/keys.yaml", "/srv/audit/api.log"] {
            let (is_erased, is_spared) =
                (values(&plan, 0, "places").contains(path), values(&plan, 0, "spared").contains(path));
            assert_eq!((!is_erased, is_spared, warns(&plan, path)), (stays, stays, stays), "{settings}{found}");
        }
    }
}

#[test]
fn a_backup_is_no_copy_to_erase() {
    let found = "copy /etc/kubernetes/saved/a.backup\ncopy /etc/kubernetes/saved/unpacked/ca.key\n\
                 copy /etc/kubernetes/saved.key\nbackups /etc/kubernetes/saved/\n";
    let plan = down(&changed(&site(1, 0, [0]), |host| find(host, found)));
    assert_eq!(values(&plan, 0, "places"), "copy /etc/kubernetes/saved.key");
    assert!(warns(&plan, "the backups in") && warns(&plan, "unpacked/ca.key stays") && !warns(&plan, "a.backup"));
}

#[test]
fn an_external_etcds_key_goes_only_where_kbs_brought_it() {
    for (is_joined_by_kbs, runs_etcd, goes) in [(true, false, true), (true, true, false), (false, false, false)] {
        let plan = down(&changed(&site(1, 0, [0]), |host| {
            write(host, API_MANIFEST, &API_SERVER.replace("encryption-provider-config", "etcd-keyfile"));
            host.ports.extend(runs_etcd.then_some(2379));
            if !is_joined_by_kbs {
                host.record = Record::default();
            }
        }));
        let is_erased = values(&plan, 0, "places").contains("copy /srv/keys.yaml");
        assert_eq!((is_erased, warns(&plan, "/srv/keys.yaml stays")), (goes, !goes));
    }
}

#[test]
fn of_the_inventorys_files_the_keys_for_secrets_are_not_put_back() {
    let plan = down(&changed(&site(1, 0, [0]), |host| {
        write(host, API_MANIFEST, API_SERVER);
        find(host, "copy /etc/kubernetes/mine.key\n");
        ["files /srv/keys.yaml", "files /etc/kubernetes/mine.key"]
            .iter()
            .for_each(|line| host.record.add(Key::File, line));
    }));
    assert_eq!(values(&plan, 0, "places"), "audit-log /srv/audit/api.log\ncopy /srv/keys.yaml");

    let folder = tempfile::tempdir().unwrap();
    let reset = include_str!("../../../install-scripts/cluster/membership/reset.sh");
    let script = [
        include_str!("../../../install-scripts/lib.sh"),
        &reset[reset.find("remove_file() {").unwrap()..reset.find("stop_recorded() {").unwrap()],
        r#"STATE=$0/state RECORD=$0/record places="copy $0/keys" spared=$0/shared
        mkdir -p "$STATE/originals$0"
        for name in keys shared mine; do
          echo new >"$0/$name" && echo old >"$STATE/originals$0/$name"
          remove_file "files $0/$name"
        done"#,
    ];
    let run = std::process::Command::new("sh").arg("-c").arg(script.concat()).arg(folder.path()).status();
    assert!(run.unwrap().success());
    let left = ["keys", "shared", "mine"].map(|name| std::fs::read_to_string(folder.path().join(name)).ok());
    assert_eq!(left, [None, Some("new\n".into()), Some("old\n".into())]);
}

#[test]
fn a_kubeconfig_under_the_same_ca_goes_only_if_its_server_is_ours() {
    for (server, goes) in [
        ("10.0.0.1:6443", true),
        ("localhost:6443", true),
        ("lb.example.com:7443", true),
        ("api.example.com:6443", true),
        ("lb.example.com:6443", false),
        ("api.example.com:7443", false),
        ("127.0.0.1:16443", false),
        ("192.0.2.9:6443", false),
    ] {
        let plan = down(&changed(&site(1, 0, [0]), |host| {
            write(host, API_CERTIFICATE, include_str!("apiserver.crt"));
            host.admin_server = Some("https://lb.example.com:7443".into());
            find(host, &format!("kubeconfig https://{server}, /home/alice/.kube/other\n"));
        }));
        let is_erased = values(&plan, 0, "places").contains("alice");
        assert_eq!((is_erased, warns(&plan, "other stays")), (goes, !goes), "{server}");
    }
}

#[test]
fn a_master_that_never_rejoined_is_reset_or_has_its_copies_named() {
    for has_record in [true, false] {
        let mut site = site(3, 0, 0..3);
        site.wipe(0);
        site.hosts[0].noted.extend(has_record.then(|| "origin kbs".into()));
        let survey = changed(&site, |host| find(host, "copy /var/lib/etcd-aside-1\n"));
        let world = survey.world();
        let plan = remove::plan(&world, &[remove::listed(&world, 0)], FORCE, false).unwrap();
        let is_erased = values(&plan, 0, "places").contains("etcd-aside-1");
        assert_eq!((is_erased, warns(&plan, "etcd-aside-1")), (has_record, !has_record));
    }
}

#[test]
fn only_the_clusters_own_names_are_erased_in_a_place() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let pod = "default_web_062c969c-8b61-4f8f-aa98-563ea63b0abf";
    let (pod_log, old_log) = (format!("shared/{pod}/main/0.log"), "shared/api-2026-01-02T03-04-05.000.log.gz");
    let going =
        ["shared/pods/1/volumes/x", "shared/kubelet.key", "shared/member/wal/0", "shared/api.log", &pod_log, old_log];
    let going = [&going[..], &["old copy/.hidden", "old copy/deep/key"]].concat();
    let staying = ["shared/photos/1", "shared/my_own_file", "shared/own.key", "old copy/deep/backups/1", "elsewhere/1"];
    for path in going.iter().chain(&staying).map(|path| top.join(path)) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    std::os::unix::fs::symlink(top.join("shared"), top.join("link")).unwrap();
    std::os::unix::fs::symlink(top.join("elsewhere"), top.join("tmp")).unwrap();
    let script = [
        include_str!("../../../install-scripts/lib.sh"),
        include_str!("../../../install-scripts/cluster/remains/places-lib.sh"),
        r#"spared="$0/old copy/deep/backups"
        find_untouchable
        for kind in kubelet kubelet-certs certs etcd pod-logs; do erase_place "$kind $0/link"; done
        for place in "audit-log $0/link/api.log" "copy $0/old copy" "copy $0/tmp"; do erase_place "$place"; done"#,
    ];
    assert!(std::process::Command::new("sh").arg("-c").arg(script.concat()).arg(&top).status().unwrap().success());
    let exists = |path: &&&str| Path::exists(&top.join(path));
    assert_eq!(going.iter().chain(&staying).filter(exists).copied().collect::<Vec<_>>(), staying);
}

//! The plans of typical sites, and the files that they write. `cargo insta review` shows what a change does to them.

use crate::script;
use crate::simulation::{Action, Disk, Etcd, Host, Link, Site, action};
use base64::prelude::*;
use kbs::backup::restore;
use kbs::base::Version;
use kbs::cluster::certs;
use kbs::cluster::membership::down;
use kbs::cluster::membership::remove::{self, Removal};
use kbs::cluster::revive;
use kbs::cluster::up::Request;
use kbs::graph::{Consent, Plan, Step};
use kbs::inventory::Role;
use kbs::model::Setting;
use kbs::ops::session::{closing, shown};
use std::collections::BTreeSet;
use std::fmt::Write;

/// The variables that say what a script installs, runs or removes.
const CHOICES: [&str; 9] =
    ["packages", "downloads", "items", "packaged", "skipped", "ignored", "restarting", "removing", "erase"];

const CUSTOMISED: &str = "
name: custom
labels: {zone: a}
taints: ['dedicated=db:NoSchedule']
packages: [htop]
sysctls: {vm.max_map_count: 262144}
modules: [ip_vs]
kubelet_args: {max-pods: 60}
files: [{path: /etc/motd, content: hello, on_change: [date]}]
hooks: {before_install: [date], before_join: [date], after_join: [date]}
storage:
  clients: [nfs, iscsi]
  mounts: [{source: 'nas.example.com:/export', path: /mnt/shared}]
  local: [{path: /mnt/plain, size: 1Gi}]
default_storage_class: local
kubeadm: {kubelet: {serverTLSBootstrap: true}, cluster: {apiServer: {extraArgs: {v: 2}}}}";

const CLOSED: &str = "
install: {mirror: 'http://files.example.com'}
proxy: {http: 'http://proxy.example.com:3128', except: [.example.com]}
registry: {repository: registry.example.com/k8s, mirrors: {docker.io: 'https://registry.example.com'}}
runtime: {containerd: 2.4.0, config: 'oom_score = -500'}";

const HARDENED: &str = "
security: {profile: cis, oidc: {issuer: 'https://id.example.com', client_id: kubernetes}}
backup:
  {to: 's3://backups/prod', every: 6h, keep: 28, s3: {access_key: ACCESS, secret_key: SECRET},
   recipients: age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p}";

/// Every site, by name.
pub fn plans() -> Vec<(&'static str, Plan)> {
    let up = |site: Site| site.survey().up().unwrap();
    let bridge = "network: {cni: bridge}";

    let mut old = Site::fresh(2, 1, "api: {external: 'lb.example.com:6443'}");
    old.version = Version::new(1, 30, 14);
    let mut families = Site::fresh(1, 2, "storage: {clients: [nfs, iscsi, gluster]}");
    families.version = Version::new(1, 31, 14);
    families.hosts[1].system.os_ids = vec!["rocky".into(), "rhel".into()];
    families.hosts[2].system.os_ids = vec!["sles".into()];

    let mut growing = Site::running(1, 1, bridge);
    growing.hosts.extend([Host::new(2, Role::Master), Host::new(3, Role::Worker)]);
    growing.hosts[3].disk = Some(Disk::Blank);

    let mut changed = Site::running(3, 1, "");
    changed.configure(
        "kubelet_args: {v: 2}\nkubeadm: {cluster: {etcd: {local: {extraArgs: {snapshot-count: 5000}}}}, \
         kubelet: {maxPods: 60, serverTLSBootstrap: true}, proxy: {mode: nftables}}",
    );

    let mut fallen = Site::running(3, 0, "");
    fallen.tie(2).etcd = Etcd::Alone;

    let mut shrinking = Site::running(3, 3, bridge);
    (shrinking.hosts[5].listed, shrinking.hosts[5].link) = (None, Link::Off);
    let force = Removal { force: true, ignore_budgets: false };

    let mut halted = Site::running(3, 1, "");
    halted.hosts[..3].iter_mut().for_each(Host::halt);
    let (halted, healthy) = (halted.survey(), Site::running(3, 2, bridge).survey());
    let (silent, world) = (halted.world(), healthy.world());
    let next = Version { patch: healthy.version.patch + 1, ..healthy.version };

    vec![
        ("one_node", up(Site::fresh(1, 0, ""))),
        ("three_masters_and_a_vip", up(Site::fresh(3, 1, "api: {vip: 10.0.0.100}"))),
        ("old_release_behind_a_balancer", up(old)),
        ("three_families", up(families)),
        ("customised", up(Site::fresh(1, 1, CUSTOMISED))),
        ("closed_network", up(Site::fresh(1, 1, CLOSED))),
        ("growing", up(growing)),
        ("changed_settings", up(changed)),
        ("a_master_lost_its_data", up(fallen)),
        ("prune", shrinking.survey().up_with(Request { prune: Some(force), ..Request::default() }).unwrap()),
        ("drain_a_master", remove::plan(&world, &[remove::listed(&world, 0)], Removal::default(), false).unwrap()),
        ("upgrade", healthy.upgrade(Setting { version: next, ..healthy.setting() }).unwrap()),
        ("certs_renew", certs::plan(&world, &Default::default()).unwrap()),
        ("revive", revive::plan(&silent, &|_| true).unwrap()),
        ("restore", restore::plan(&silent, &restore::Source::Survivor(0, None), false, "kbs restore").unwrap()),
        ("hardened", up(Site::fresh(1, 0, HARDENED))),
        ("down", down::plan(&world, false).unwrap()),
    ]
}

pub fn outline(plan: &Plan) -> String {
    let mut text = format!("through host {}\n", plan.via);
    for (id, step) in plan.steps.iter().enumerate() {
        let Step { name, summary, needs, after, .. } = step;
        let place = step.host.map_or("cluster".into(), |host| format!("host {host}"));
        let kind = if step.changes { "" } else { " (changes nothing)" };
        writeln!(text, "{id} [{place}] {name}: {summary}{kind}; needs {needs:?}, after {after:?}").unwrap();
        let values = CHOICES.iter().filter_map(|name| Some((name, script(step)?.value(name)?)));
        let values = values.flat_map(|(name, value)| value.lines().map(move |line| format!("{name}: {line}")));
        let consent = Consent::lines(&step.consent).into_iter().map(|line| format!("asks to {line}"));
        let diff = step.diff.iter().flat_map(|diff| diff.lines()).filter(|_| !is_new(step)).map(Into::into);
        consent.chain(values).chain(diff).for_each(|line| writeln!(text, "      {line}").unwrap());
    }
    plan.warnings.iter().for_each(|one| writeln!(text, "warning: {:?}: {}", one.host, one.message).unwrap());
    plan.problems.iter().for_each(|problem| writeln!(text, "error: {:?}: {problem}", problem.host).unwrap());
    text
}

/// Whether its diff would only repeat the files.
fn is_new(step: &Step) -> bool {
    step.diff.iter().flat_map(|diff| diff.lines()).all(|line| !line.starts_with(' '))
}

/// What a step writes, as names and texts.
fn written(step: &Step) -> Vec<(String, String)> {
    let value = |name| script(step).and_then(|script| script.value(name)).unwrap_or("");
    let decoded = |encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    let mut files = Vec::new();
    for line in value("files").lines() {
        let [mode, _, content, path] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        // A timer's program is whole scripts from install-scripts/, behind its variables.
        let content = decoded(content).split("#!/bin/sh\n# Comes before every other").next().unwrap().to_owned();
        files.push((format!("{path}, mode {mode}"), content));
    }
    let manifests = value("wanted").lines().filter_map(|line| line.split_once(' '));
    files.extend(manifests.map(|(content, name)| (name.into(), decoded(content))));
    files.extend(["config", "settings", "text"].map(|name| (format!("{name} of {}", step.name), value(name).into())));
    if let Action::Join(call) = action(step) {
        files.push((format!("config of {}, for {}", step.name, call.server), format!("{:#}", call.config)));
    }
    files
}

/// A file that an earlier site or host has too is only named.
pub fn files(plan: &Plan, seen: &mut BTreeSet<String>) -> String {
    let mut text = String::new();
    for step in &plan.steps {
        for (name, content) in written(step).into_iter().filter(|(_, content)| !content.is_empty()) {
            let place = step.host.map_or("cluster".into(), |host| format!("host {host}"));
            let hash = &kbs::base::sha256(&content)[..8];
            writeln!(text, "==> [{place}] {name} ({hash})").unwrap();
            if seen.insert(content.clone()) {
                writeln!(text, "{}", content.trim_end()).unwrap();
            }
        }
    }
    text
}

#[test]
fn typical_sites() {
    let mut seen = BTreeSet::new();
    for (name, plan) in plans() {
        for (folder, text) in [("plans", outline(&plan)), ("files", files(&plan, &mut seen))] {
            let path = format!("../snapshots/{folder}{}", if name == "hardened" { "/security" } else { "" });
            insta::with_settings!({snapshot_path => path, prepend_module_to_snapshot => false, omit_expression => true}, {
                insta::assert_snapshot!(name, text);
            });
        }
    }
}

#[test]
fn a_step_that_speaks_of_a_restart_or_a_removal_declares_it() {
    let grave = regex::Regex::new(r"\b(restart|reboot|evict|upgrade|reset|remove) ").unwrap();
    for (name, plan) in plans() {
        for step in plan.changes().filter(|step| grave.is_match(&step.summary)) {
            assert_ne!(step.disturbs, kbs::graph::Disturbs::Nothing, "{name}: {}", step.summary);
        }
    }
}

#[test]
fn a_plan_as_a_person_reads_it() {
    let shown = |site: Site, verbose| {
        let (survey, plan) = (site.survey(), site.survey().up().unwrap());
        shown::changes(&plan, &survey.world().inventory.hosts, verbose) + &shown::count(&plan).unwrap()
    };
    let (bare, whole) = (shown(Site::fresh(3, 2, ""), false), shown(Site::fresh(3, 2, ""), true));
    assert!(bare.lines().count() <= 50, "{bare}");
    assert!(
        whole.contains("+++ /etc/containerd/config.toml") && !whole.contains("@PAUSE") && !whole.contains("@KUBELET")
    );
    let mut changed = Site::running(1, 2, "");
    changed.configure("kubelet_args: {v: 2}");
    insta::with_settings!({snapshot_path => "../snapshots/cli", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("plan_of_bare_hosts", bare);
        insta::assert_snapshot!("plan_of_a_change", shown(changed, false));
    });
}

#[test]
fn the_last_screen() {
    let nodes = Site::running(3, 2, "").survey().world().nodes().cloned().collect();
    let screen = closing::screen(
        nodes,
        "The cluster is up.",
        Some("https://192.0.2.11:6443"),
        std::time::Duration::from_secs(83),
    );
    let warnings = ["a", "b"]
        .map(|host| kbs::base::Warning::new("ClockSkew", Some(host), "its clock is not synchronised\nfix: run chrony"));
    let ending = kbs::report::ending(&warnings, &["export KUBECONFIG=prod.kubeconfig".into(), "kbs status".into()]);
    insta::with_settings!({snapshot_path => "../snapshots/cli", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("last_screen", format!("{screen}\n{ending}"));
    });
}

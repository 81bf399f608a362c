//! The backups that a cluster gets with no key, those that commands take first, and what becomes of them.

use crate::simulation::{Site, Survey};
use crate::{refused, step, values, waits_for, warns};
use kbs::backup::restore::{self, Source};
use kbs::base::{Exit, Version, VersionSpec};
use kbs::cluster::membership::{down, remove};
use kbs::cluster::timers::backups::before::{self, Save};
use kbs::cluster::timers::backups::{self, Attempt, Before, FOLDER, Name, Schedule};
use kbs::graph::{Consent, Plan, Step};
use kbs::model::Setting;

const RECIPIENT: &str = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p";

fn note(site: &mut Site, key: &str, value: &str) {
    site.clusters[0].stored.settings.insert(key.into(), value.into());
}

/// As the first release left a cluster with no `backup`.
fn earlier(masters: usize) -> Site {
    let mut site = Site::running(masters, 1, "backup: off");
    site.clusters[0].stored.settings.remove("backup");
    site.configure("");
    site
}

fn wanted(site: &mut Site, settings: &str) -> (String, u64, u32) {
    site.configure(settings);
    let Schedule { to, every, keep, .. } = Schedule::wanted(&site.survey().world());
    (to, every / 3600, keep)
}

fn changes(site: &Site) -> Vec<&'static str> {
    site.survey().up().unwrap().changes().map(|step| step.name).collect()
}

fn probe(site: &mut Site, host: usize, lines: impl IntoIterator<Item = String>) {
    site.hosts[host].system.extra.insert("backups".into(), Vec::from_iter(lines).join("\n"));
}

fn name(day: i64, before: Option<Before>) -> String {
    Name { before, ..Name::new(day * 86_400, "kubernetes", "cluster-0", false) }.to_string()
}

fn exposure(site: &Site) -> String {
    backups::exposure(&site.survey().world()).map(|finding| finding.text()).unwrap_or_default()
}

#[test]
fn a_new_clusters_first_backup_follows_every_join_and_goes_beside_the_wait_for_health() {
    let plan = Site::fresh(2, 1, "").survey().up().unwrap();
    let (backup, ready) = (step(&plan, 0, "backup"), plan.steps.iter().position(|step| step.name == "ready").unwrap());
    assert!(
        waits_for(&plan, backup, step(&plan, 2, "join")) && waits_for(&plan, backup, step(&plan, 1, "join-finish"))
    );
    for other in [backup, step(&plan, 0, "backup-timer"), step(&plan, 1, "backup-timer")] {
        assert!(!waits_for(&plan, other, ready) && !waits_for(&plan, ready, other));
    }
    let script = &plan.steps[backup].does::<Attempt>().unwrap().script;
    assert_eq!(["folder", "every", "keep"].map(|key| script.value(key).unwrap()), [FOLDER, "21600", "4"]);
}

#[test]
fn an_earlier_cluster_gets_the_default_once_and_nothing_else() {
    let mut site = earlier(2);
    assert!(exposure(&site).contains("run `kbs up`"));
    assert_eq!(changes(&site), ["note", "backup", "backup-timer", "backup-timer"]);
    site.settle();
    assert_eq!(changes(&site), [""; 0]);
    assert!(exposure(&site).contains("all backups lie on the masters"));
}

#[test]
fn a_first_backup_that_was_cut_off_is_taken_by_the_next_run() {
    for settings in ["", "backup: {to: /srv/b}"] {
        let mut site = Site::running(2, 1, settings);
        site.clusters[0].stored.settings.remove("backup-last");
        assert_eq!(changes(&site), ["backup"], "{settings}");
        let mut restored = site.clone();
        restored.hosts[0].noted.insert("pending restore".into());
        assert!(!changes(&restored).contains(&"backup"), "a restore makes no new `latest`");
        note(&mut site, "backup-error", "node1 says: the disk is full");
        assert_eq!(changes(&site), [""; 0], "the timers try again");
    }
}

#[test]
fn a_key_that_is_left_out_takes_the_default() {
    let mut site = earlier(1);
    let recipients = format!("backup: {{recipients: {RECIPIENT}}}");
    for (settings, to, hours, keep) in [
        ("backup: {every: 1h}", FOLDER, 1, 4),
        ("backup: {keep: 10}", FOLDER, 6, 10),
        (&recipients, FOLDER, 6, 4),
        ("backup: {to: /srv/b}", "/srv/b", 6, 4),
        ("backup: {to: /srv/b, every: off}", "/srv/b", 0, 0),
    ] {
        assert_eq!(wanted(&mut site, settings), (to.into(), hours, keep), "{settings}");
    }
}

#[test]
fn what_was_kept_with_no_bound_stays() {
    let mut site = earlier(1);
    note(&mut site, "backup-last", "1000");
    site.configure("backup: {to: /srv/b}");
    assert_eq!(Schedule::wanted(&site.survey().world()).spared_until, Some(1000));
    note(&mut site, "backup", r#"{"to":"/srv/b","every":86400,"keep":0,"recipients":[]}"#);
    for settings in ["", "backup: {to: /srv/b, every: 1d}"] {
        assert_eq!(wanted(&mut site, settings), ("/srv/b".into(), 24, 0));
        assert_eq!(changes(&site), ["backup-timer"]);
    }
}

#[test]
fn a_schedule_that_nobody_asked_for_pushes_out_no_backup_that_was_taken_by_hand() {
    let mut site = earlier(1);
    note(&mut site, "backup-last", "1000");
    let spared = |site: &Site| Schedule::wanted(&site.survey().world()).spared_until;
    site.configure("backup: {to: /srv/b, keep: 10}");
    site.settle();
    assert_eq!((spared(&site), changes(&site)), (Some(1000), vec![]));
    site.configure("backup: {to: /srv/b, keep: 10, every: 6h}");
    assert_eq!(spared(&site), None);
}

#[test]
fn a_schedule_that_moves_to_a_folder_gets_a_bound() {
    let mut site = earlier(1);
    note(&mut site, "backup", r#"{"to":"s3://b/p","every":86400,"keep":0,"recipients":[]}"#);
    assert_eq!(wanted(&mut site, "backup: {to: /srv/b}"), ("/srv/b".into(), 24, 4));
}

#[test]
fn only_every_gives_the_masters_a_buckets_login() {
    let bucket = |more| {
        format!("backup: {{to: 's3://b/p', recipients: {RECIPIENT}, s3: {{access_key: a, secret_key: b}}{more}}}")
    };
    let mut site = earlier(2);
    assert_eq!(wanted(&mut site, &bucket(", keep: 28")), (FOLDER.into(), 6, 4));
    let plan = site.survey().up().unwrap();
    assert!(plan.steps.iter().filter(|step| step.name == "age").all(|step| step.does::<Attempt>().is_some()));
    let script = &plan.steps[step(&plan, 0, "backup")].does::<Attempt>().unwrap().script;
    assert_eq!([script.value("folder"), script.value("secret_key")], [Some(FOLDER), None]);
    site.settle();
    assert_eq!(changes(&site), [""; 0]);
    assert!(exposure(&site).contains("add `every: 6h`"));
    assert_eq!(wanted(&mut site, &bucket(", every: 1h")), ("s3://b/p".into(), 1, 0));

    note(&mut site, "backup", r#"{"to":"s3://b/p","every":3600,"keep":9,"recipients":[]}"#);
    assert_eq!(wanted(&mut site, &bucket("")), ("s3://b/p".into(), 1, 9));
}

#[test]
fn off_holds_when_the_key_is_left_out() {
    for before in ["", "backup: off"] {
        let mut site = Site::running(1, 0, before);
        site.configure("backup: off");
        site.settle();
        assert_eq!(exposure(&site), "");
        site.configure("");
        assert_eq!(changes(&site), [""; 0]);
        assert!(exposure(&site).contains("add `backup: {every: 6h}`"));
        assert_eq!(wanted(&mut site, "backup: {every: 6h}"), (FOLDER.into(), 6, 4));
    }
}

#[test]
fn an_adopted_cluster_gets_backups_only_when_asked() {
    let mut site = earlier(1);
    site.clusters[0].stored.settings.insert("cni".into(), String::new());
    assert_eq!([wanted(&mut site, "").1, wanted(&mut site, "backup: {to: /srv/b}").1], [0, 0]);
    assert_eq!(wanted(&mut site, "backup: {every: 6h}"), (FOLDER.into(), 6, 4));
}

#[test]
fn a_default_that_cannot_work_is_left_out_and_explained() {
    let mut site = earlier(1);
    probe(&mut site, 0, ["lacks /etc/kubernetes/pki/ca.key".into()]);
    assert_eq!(changes(&site), [""; 0]);
    assert!(exposure(&site).contains("ca.key is not on this master"));

    let etcd = "etcd: {endpoints: ['https://192.0.2.9:2379']}";
    assert!(!changes(&Site::fresh(1, 0, etcd)).contains(&"backup"));
    refused(
        Site::fresh(1, 0, &format!("{etcd}\nbackup: {{every: 6h}}")).survey().up(),
        Exit::Refused,
        "etcd is external",
    );
}

#[test]
fn backups_that_went_with_a_master_are_made_good() {
    let mut site = Site::running(3, 0, "");
    site.hosts.iter_mut().for_each(|host| host.system.time = 86_400);
    note(&mut site, "backup-last", "86400");
    note(&mut site, "backup-by", &crate::simulation::name(0));
    assert_eq!(changes(&site), ["backup"]);
    probe(&mut site, 0, [format!("backup {}", name(1, None))]);
    assert_eq!(changes(&site), [""; 0]);

    let survey = site.survey();
    let world = survey.world();
    let drain = |host| remove::plan(&world, &[remove::listed(&world, host)], Default::default(), false).unwrap();
    let plan = drain(0);
    assert!(waits_for(&plan, step(&plan, 0, "reset"), step(&plan, 1, "backup")));
    assert!(drain(2).steps.iter().all(|step| step.name != "backup"));
}

#[test]
fn down_erases_kbss_own_backups_unless_the_folder_is_named_or_kept() {
    let mut site = Site::running(1, 0, "");
    probe(&mut site, 0, [format!("backup {}", name(1, None))]);
    let fate = |survey: Survey| {
        let plan = down::plan(&survey.world(), false).unwrap();
        let asks = Consent::lines(plan.consent()).concat().contains("/var/backups/kbs (the cluster's backups");
        [values(&plan, 0, "places").contains("backups /var/backups/kbs/"), asks, !warns(&plan, "/var/backups/kbs stay")]
    };
    assert_eq!(fate(site.survey()), [true; 3]);
    for line in ["kept /var/backups/kbs", "shared /var/backups"] {
        let mut survey = site.survey();
        survey.facts.hosts[0].as_mut().unwrap().extra.insert("remains".into(), line.into());
        assert_eq!(fate(survey), [false; 3], "{line}");
    }
    site.configure("backup: {to: /var/backups/kbs}");
    assert_eq!(fate(site.survey()), [false; 3]);
    site.settle();
    site.configure("");
    assert_eq!(fate(site.survey()), [false; 3]);
}

#[test]
fn down_erases_a_backup_that_was_cut_off_though_there_is_no_schedule() {
    let mut site = Site::running(1, 0, "backup: off");
    let erases =
        |site: &Site| values(&down::plan(&site.survey().world(), false).unwrap(), 0, "places").contains(FOLDER);
    assert!(!erases(&site));
    probe(&mut site, 0, ["partial .kbs-partial-m1".into()]);
    assert!(erases(&site));
}

#[test]
fn later_minors_do_not_push_out_the_backup_from_before_the_first() {
    let mut site = Site::running(2, 0, "");
    let saved = |day| name(day, Some(Before::Upgrade));
    let version = Version { patch: site.version.patch + 1, ..site.version };
    let steps = |site: &Site| {
        let mut survey = site.survey();
        survey.inventory.version = Some(VersionSpec::Minor { major: 1, minor: version.minor + 3 });
        let world = survey.world();
        before::steps(&world, world.machine(0), Before::Upgrade, "", None)
    };
    let is_first = |steps: &[Step]| steps[0].does::<Save>().unwrap().script.value("is_first") != Some("");
    assert!(is_first(&steps(&site)));
    probe(&mut site, 1, (1..=3).map(|day| format!("backup {}", saved(day))));
    site.hosts[1].noted.insert(format!("saved-first {}", saved(1)));
    let fourth = steps(&site);
    assert!(!is_first(&fourth));
    assert_eq!(pruned(fourth[0].does().unwrap()), [(1, &*format!("{FOLDER}/{}", saved(2)))]);

    let mut survey = site.survey();
    survey.inventory.version = Some(VersionSpec::Exact(version));
    let last = survey.upgrade(Setting { version, ..survey.world().setting }).unwrap();
    assert!(waits_for(&last, step(&last, 1, "record"), step(&last, 0, "save")));
}

fn pruned(save: &Save) -> Vec<(usize, &str)> {
    save.pruning.iter().map(|(host, script)| (*host, script.value("paths").unwrap())).collect()
}

#[test]
fn an_upgrade_takes_a_backup_first_and_three_of_those_stay_among_all_masters() {
    let mut site = Site::running(2, 0, "backup: off");
    let listed =
        |days: &[i64]| Vec::from_iter(days.iter().map(|day| format!("backup {}", name(*day, Some(Before::Restore)))));
    probe(&mut site, 0, listed(&[3, 4]).into_iter().chain([format!("backup {}", name(1, None))]));
    probe(&mut site, 1, listed(&[2]));
    let survey = site.survey();
    let version = Version { patch: site.version.patch + 1, ..site.version };
    let plan = survey.upgrade(Setting { version, ..survey.world().setting }).unwrap();
    let save = step(&plan, 0, "save");
    assert!(waits_for(&plan, step(&plan, 0, "upgrade"), save));
    let path = |day| format!("{FOLDER}/{}", name(day, Some(Before::Restore)));
    assert_eq!(pruned(plan.steps[save].does().unwrap()), [(1, &*path(2))]);

    // Neither what is being restored goes, nor what the first try saved.
    site.hosts[0].noted.insert(format!("saved-first {}", name(3, Some(Before::Restore))));
    let survey = site.survey();
    let world = survey.world();
    let steps = before::steps(&world, world.machine(0), Before::Restore, &format!("kbs restore a:{}", path(2)), None);
    assert_eq!(pruned(steps[0].does().unwrap()), [(0, &*path(4))]);
}

#[test]
fn a_restore_saves_what_there_is_once_and_asks_before_it_erases_older_data() {
    let mut site = Site::running(3, 0, "");
    site.hosts.iter_mut().for_each(|host| host.halt());
    probe(&mut site, 0, (1..=4).map(|day| format!("aside /var/lib/etcd-aside-{day}")));
    let planned = |site: &Site| -> Plan {
        let source = Source::Survivor(0, Some("/var/lib/etcd-aside-1"));
        restore::plan(&site.survey().world(), &source, false, "kbs restore").unwrap()
    };
    let plan = planned(&site);
    let save = step(&plan, 0, "save");
    assert!(waits_for(&plan, step(&plan, 1, "reset"), save) && !plan.steps[save].does::<Save>().unwrap().is_needed);
    assert_eq!(values(&plan, 0, "paths"), "/var/lib/etcd-aside-2");
    assert!(Consent::lines(plan.consent()).concat().contains("erase 10.0.0.1:/var/lib/etcd-aside-2,"));
    assert!(values(&plan, 1, "places").is_empty());
    site.hosts[0].noted.insert("restoring kbs restore".into());
    assert!(planned(&site).steps.iter().all(|step| step.name != "save"));
}

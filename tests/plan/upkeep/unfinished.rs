//! Work that was cut off, as the next command finds it.

use crate::simulation::Site;
use crate::{refused, step, values, waits_for};
use kbs::backup::restore::{self, Source};
use kbs::base::Exit;
use kbs::cluster::revive;
use kbs::model::restoring;

fn noted(masters: usize, host: usize, lines: &[&str]) -> Site {
    let mut site = Site::running(masters, 1, "");
    site.hosts[host].noted.extend(lines.iter().map(ToString::to_string));
    site
}

#[test]
fn a_restore_notes_itself_before_it_stops_a_master_and_ends_with_its_proof() {
    let survey = Site::running(3, 0, "").survey();
    let plan = restore::plan(&survey.world(), &Source::Survivor(0, Some("/old")), false, "kbs again").unwrap();
    assert_eq!(values(&plan, 0, "command"), "kbs again");
    assert!([1, 2].into_iter().all(|other| waits_for(&plan, step(&plan, other, "reset"), step(&plan, 0, "mark"))));
    assert!(waits_for(&plan, step(&plan, 0, "prove"), step(&plan, 0, "restore")));
}

#[test]
fn an_unfinished_restore_is_named_and_can_be_given_up_while_etcd_has_its_majority() {
    let survey = noted(3, 0, &["restoring kbs restore /a.backup"]).survey();
    let fix = restoring::unfinished(&survey.inventory, &survey.facts).unwrap().fix;
    assert!(fix.contains("`kbs restore /a.backup`") && fix.contains("`kbs restore --from 10.0.0.1`"), "{fix}");
    let plan = restore::plan(&survey.world(), &Source::Survivor(0, None), false, "kbs restore").unwrap();
    assert_eq!(plan.steps.iter().map(|step| step.name).collect::<Vec<_>>(), ["mark"]);
    assert_eq!(values(&plan, 0, "command"), "");
}

#[test]
fn an_unfinished_move_on_any_host_refuses_a_restore_before_its_first_step() {
    for host in [0, 2, 3] {
        let survey = noted(3, host, &["readdress begun"]).survey();
        let plan = |force| restore::plan(&survey.world(), &Source::Survivor(0, Some("/old")), force, "kbs restore");
        refused(plan(false), Exit::Refused, "`kbs readdress`");
        assert_eq!(plan(true).unwrap().steps.iter().any(|step| step.name == "init"), host == 0);
    }
}

#[test]
fn what_would_keep_another_master_from_joining_again_refuses_a_restore_before_its_first_step() {
    let plan = |site: &Site| restore::plan(&site.survey().world(), &Source::Survivor(0, Some("/old")), false, "");
    let (mut full, mut cloned) = (Site::running(3, 0, ""), Site::running(3, 0, ""));
    full.hosts[1].system.disk_mib = 100;
    refused(plan(&full), Exit::Failed, "Free some space");
    cloned.hosts[2].system.machine_id = cloned.hosts[0].system.machine_id.clone();
    refused(plan(&cloned), Exit::Usage, "the same machine-id");
}

#[test]
fn up_gives_restored_data_the_revocations_that_any_master_has_noted() {
    let mut site = noted(3, 0, &["pending restore", "revoked ann-1"]);
    site.hosts[2].noted.insert("revoked bob-2".into());
    let plan = site.survey().up().unwrap();
    assert_eq!(values(&plan, 0, "accounts"), "ann-1\nbob-2");
    assert!(waits_for(&plan, step(&plan, 0, "restored"), step(&plan, 0, "users")));
    assert_eq!(noted(3, 0, &["revoked ann-1"]).survey().up().unwrap().changes().count(), 0);
}

#[test]
fn a_change_that_was_cut_off_is_taken_back_as_far_as_the_quorum_allows() {
    let mut site = noted(3, 1, &["unsettled etcd kube-apiserver"]);
    let plan = |site: &Site, may_change: bool| revive::plan(&site.survey().world(), &|_| may_change);
    assert_eq!(values(&plan(&site, true).unwrap(), 1, "unsettled"), "etcd kube-apiserver");
    assert!(plan(&site, false).is_none());
    site.hosts[2].link = crate::simulation::Link::Off;
    assert_eq!(values(&plan(&site, true).unwrap(), 1, "unsettled"), "kube-apiserver");
}

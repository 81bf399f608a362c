//! What `security`, `certs.auto_renew` and `backup` do to a running cluster.

use crate::simulation::Site;
use crate::{refused, step, values, waits_for, warns};
use kbs::base::Exit;
use kbs::cluster::timers::backups;
use kbs::model::Severity;
use kbs::model::spec::api_flag;

fn changes(site: &Site) -> Vec<&'static str> {
    site.survey().up().unwrap().changes().map(|step| step.name).collect()
}

fn note(site: &mut Site, key: &str, value: &str) {
    site.clusters[0].stored.settings.insert(key.into(), value.into());
}

#[test]
fn a_key_beside_the_profile_wins_and_so_do_the_users_own_flags() {
    let flags = "kubeadm: {cluster: {apiServer: {extraArgs: {audit-log-maxage: 7, profiling: null}}}}";
    let survey = Site::fresh(1, 0, &format!("security: {{profile: cis, pod_security: off}}\n{flags}")).survey();
    let config = survey.world().spec.config;
    let found = ["audit-log-maxage", "audit-log-maxsize", "profiling", "admission-control-config-file"];
    assert_eq!(found.map(|name| api_flag(&config, name)), [Some("7"), Some("100"), None, None]);
    assert!(survey.world().spec.encrypts());
}

#[test]
fn keys_that_are_left_out_keep_what_runs_and_off_removes_it() {
    let mut site = Site::running(1, 0, "security: {audit: true, pod_security: baseline}");
    site.configure("");
    assert_eq!(changes(&site), [""; 0]);
    site.configure("security: {audit: off}");
    let survey = site.survey();
    let settings = survey.world().spec.config["apiServer"].to_string();
    assert!(!settings.contains("audit") && settings.contains("kbs-admission"), "{settings}");
    assert_eq!(changes(&site), ["control-plane", "settings"]);
}

#[test]
fn another_admission_file_is_not_replaced_unasked() {
    let own = "kubeadm: {cluster: {apiServer: {extraArgs: {admission-control-config-file: /etc/own.yaml}}}}";
    let mut site = Site::running(1, 0, own);
    site.configure("security: {profile: cis}");
    refused(site.survey().up(), Exit::Refused, "reads /etc/own.yaml");
    site.configure(&format!("security: {{profile: cis}}\n{own}"));
    assert!(warns(&site.survey().up().unwrap(), "those of that file"));
}

#[test]
fn a_folder_that_is_already_mounted_for_the_audit_log_is_not_mounted_twice() {
    let volume = "{name: log, hostPath: /var/log/kubernetes/audit, mountPath: /var/log/kubernetes/audit}";
    let mut site = Site::running(1, 0, &format!("kubeadm: {{cluster: {{apiServer: {{extraVolumes: [{volume}]}}}}}}"));
    site.configure("security: {audit: true}");
    let survey = site.survey();
    let volumes = survey.world().spec.config["apiServer"]["extraVolumes"].to_string();
    assert!(volumes.contains("kbs-audit-policy") && !volumes.contains("kbs-audit-log"), "{volumes}");
}

#[test]
fn kubelets_have_their_certificates_before_an_api_server_checks_them() {
    let mut site = Site::running(1, 1, "");
    site.configure("security: {profile: cis}");
    let plan = site.survey().up().unwrap();
    let approvals = plan.steps.iter().enumerate().filter(|(_, step)| step.name == "serving-certificates");
    assert_eq!(approvals.filter(|(id, _)| waits_for(&plan, step(&plan, 0, "control-plane"), *id)).count(), 2);
}

#[test]
fn a_cluster_that_was_built_without_the_timer_gets_it_only_when_asked() {
    let mut site = Site::running(1, 1, "certs: {auto_renew: false}");
    site.clusters[0].stored.settings.remove("auto-renew");
    site.configure("");
    assert_eq!(changes(&site), [""; 0]);
    site.configure("certs: {auto_renew: true}");
    assert_eq!(changes(&site), ["renew-timer", "note"]);
}

#[test]
fn a_new_schedule_is_proved_before_any_timer_has_it() {
    let mut site = Site::running(2, 1, "");
    site.configure("backup: {to: /srv/backups, every: 1d}");
    let plan = site.survey().up().unwrap();
    assert!((0..2).all(|master| waits_for(&plan, step(&plan, master, "backup-timer"), step(&plan, 0, "backup"))));
    assert_eq!(values(&plan, 2, "part"), "");
}

#[test]
fn status_fails_once_two_periods_have_passed_without_a_backup() {
    let mut site = Site::running(1, 0, "");
    note(&mut site, "backup", r#"{"to": "s3://backups", "every": 3600, "keep": 0, "recipients": []}"#);
    note(&mut site, "backup-last", "0");
    site.configure("backup: {recipients: age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p}");
    refused(site.survey().up(), Exit::Refused, "change only with `backup.to`");
    let mut severity = |time, error, newest| {
        site.hosts[0].system.time = time;
        note(&mut site, "backup-error", error);
        backups::findings(&site.survey().world(), newest).map(|finding| finding.severity)
    };
    assert_eq!(severity(7200, "", Some(0)), None);
    assert_eq!(severity(7200, "no space", Some(0)), Some(Severity::Warning));
    assert_eq!(severity(7501, "", Some(0)), Some(Severity::Error));
    // The note says that there is one.
    assert_eq!(severity(60, "", None), Some(Severity::Error));
}

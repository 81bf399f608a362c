//! When the inventory's own commands run, and run again.

use crate::simulation::Site;
use crate::{script, step, waits_for};
use kbs::cluster::membership::remove::{self, Removal};
use kbs::graph::Plan;

#[test]
fn before_drain_runs_at_each_drain() {
    let mut site = Site::running(1, 1, "hooks: {before_drain: [date]}");
    for keep in [true, true, false] {
        let survey = site.survey();
        let world = survey.world();
        let plan = remove::plan(&world, &[remove::listed(&world, 1)], Removal::default(), keep).unwrap();
        let hook = step(&plan, 1, "before_drain");
        assert!(waits_for(&plan, step(&plan, 1, "evict"), hook));
        // As hook.sh notes it.
        site.hosts[1].noted.insert(format!("hook {}", script(&plan.steps[hook]).unwrap().value("event").unwrap()));
    }
}

const KEEPALIVED: &str = "/etc/keepalived/keepalived.conf";
const AUTHORITY: &str = "/usr/local/share/ca-certificates/corp.crt";

/// The paths that a step writes, and those whose commands it runs.
fn written_and_run(plan: &Plan, name: &str) -> [Vec<String>; 2] {
    let script = script(&plan.steps[step(plan, 0, name)]).unwrap();
    let paths = |variable| script.value(variable).unwrap_or("").lines();
    ["writing", "on_change"]
        .map(|variable| paths(variable).map(|line| line.rsplit(' ').next().unwrap().into()).collect())
}

#[test]
fn a_files_commands_wait_for_the_packages_unless_those_may_need_them() {
    let settings = format!(
        "packages: [keepalived]\nfiles: [{{path: {KEEPALIVED}, content: a, on_change: [systemctl restart keepalived]}}, \
         {{path: {AUTHORITY}, content: a, on_change: [update-ca-certificates]}}]"
    );
    let mut site = Site::fresh(1, 0, &settings);
    let plan = site.survey().up().unwrap();
    assert_eq!(written_and_run(&plan, "files"), [&[KEEPALIVED, AUTHORITY][..], &[AUTHORITY]]);
    assert_eq!(written_and_run(&plan, "configure"), [[KEEPALIVED], [KEEPALIVED]]);
    for order in ["files", "extra-packages", "configure", "init"].windows(2) {
        assert!(waits_for(&plan, step(&plan, 0, order[1]), step(&plan, 0, order[0])), "{order:?}");
    }

    site.hosts[0].system.packages.insert("keepalived".into());
    assert_eq!(written_and_run(&site.survey().up().unwrap(), "files")[1], [KEEPALIVED, AUTHORITY]);
}

#[test]
fn a_file_on_a_mount_is_written_once_that_is_mounted() {
    let settings = "storage: {mounts: [{source: tmpfs, path: /mnt/a, type: tmpfs}]}\n\
                    files: [{path: /mnt/a/note, content: a}, {path: /mnt/ab, content: a}]";
    let plan = Site::fresh(1, 0, settings).survey().up().unwrap();
    assert_eq!(written_and_run(&plan, "files")[0], ["/mnt/ab"]);
    assert_eq!(written_and_run(&plan, "configure")[0], ["/mnt/a/note"]);
    for later in ["configure", "containerd"] {
        assert!(waits_for(&plan, step(&plan, 0, later), step(&plan, 0, "mounts")), "{later}");
    }
}

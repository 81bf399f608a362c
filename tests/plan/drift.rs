//! How changed settings and files reach a running control plane, and what the plan shows of them.

mod changes;
mod keys;
mod kubelets;
mod layouts;
mod samples;

use crate::simulation::Site;
use crate::{script, step};
use kbs::graph::Plan;

const MOUNTED: &str = "/etc/audit/policy.yaml";

fn with_files(content: &str) -> String {
    format!(
        "files: [{{path: {MOUNTED}, content: {content}}}, {{path: /etc/motd, content: {content}}}]\n\
         kubeadm: {{cluster: {{apiServer: {{extraVolumes: [{{name: audit, hostPath: /etc/audit, mountPath: /etc/audit}}]}}}}}}"
    )
}

#[track_caller]
fn value<'a>(plan: &'a Plan, host: usize, name: &str, variable: &str) -> &'a str {
    script(&plan.steps[step(plan, host, name)]).unwrap().value(variable).unwrap()
}

#[test]
fn a_file_that_a_static_pod_mounts_is_written_with_its_readers_restart() {
    let mut site = Site::running(2, 1, &with_files("old"));
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
    site.configure(&with_files("new"));
    let plan = site.survey().up().unwrap();
    for master in 0..2 {
        assert_eq!(value(&plan, master, "files", "writing"), "/etc/motd");
        let values = ["writing", "replacing", "restarting"].map(|name| value(&plan, master, "control-plane", name));
        assert_eq!(values, [MOUNTED, MOUNTED, "kube-apiserver"]);
    }
    assert_eq!(value(&plan, 2, "files", "writing"), format!("{MOUNTED}\n/etc/motd"), "nothing reads it on a worker");
}

#[test]
fn a_changed_secret_shows_neither_value() {
    let settings = |secret: &str, more: &str| {
        let variables = format!("[{{name: AWS_SECRET_ACCESS_KEY, value: {secret}}}{more}]");
        format!("kubeadm: {{cluster: {{controllerManager: {{extraEnvs: {variables}}}}}}}")
    };
    let mut site = Site::running(1, 0, &settings("walnut", ""));
    // A change beside it brings the secret's lines into the diff.
    for (more, words) in [("", "not shown"), (", {name: AWS_REGION, value: north}", "name: AWS_SECRET_ACCESS_KEY")] {
        site.configure(&settings("pecan", more));
        let plan = site.survey().up().unwrap();
        assert_eq!(plan.changes().map(|step| step.name).collect::<Vec<_>>(), ["control-plane", "settings"]);
        for step in plan.changes() {
            let shown = format!("{}\n{}", step.summary, step.diff.as_ref().unwrap());
            assert!(shown.contains(words) && !shown.contains("walnut") && !shown.contains("pecan"), "{shown}");
        }
    }
}

//! Several changes in one migration share their interruptions.

use super::Command;
use super::rehearsal::Rehearsal;
use crate::simulation::Site;
use itertools::Itertools;
use kbs::procedure::migrate::Migrate;

#[test]
fn a_migration_with_several_changes_drains_each_node_once() {
    let mut site = Site::running(3, 2, "network: {cni: bridge}");
    site.configure(
        "api: {external: k8s.example.com}\nnetwork: {cni: flannel, pods: 10.128.0.0/16, services: 10.97.0.0/16}",
    );
    let (result, plans) = Rehearsal::new(&site, Command::Up(None), None).drive(&Migrate::default());
    result.unwrap();
    let hosts = |name: &str| {
        let steps = plans.iter().flat_map(|plan| &plan.steps).filter(|step| step.name == name);
        steps.filter_map(|step| step.host).sorted().collect_vec()
    };
    assert_eq!((hosts("evict"), hosts("turn")), (vec![0, 1, 2, 3, 4], vec![0, 1, 2, 3, 4]));
}

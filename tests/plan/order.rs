//! Which steps wait for which, where that saves time, and the routes of `bridge`.

use crate::simulation::{Site, address};
use crate::{step, waits_for};
use kbs::cluster::network::bridge::NewBridge;

const BRIDGE: &str = "network: {cni: bridge}";

#[test]
fn a_worker_joins_beside_its_pull_and_gets_its_bridge_after_it() {
    let plan = Site::fresh(1, 1, BRIDGE).survey().up().unwrap();
    let [join, images, containerd, bridge] =
        ["join", "images", "containerd", "pod-network"].map(|name| step(&plan, 1, name));
    assert!(!waits_for(&plan, join, images));
    assert!(waits_for(&plan, join, containerd) && waits_for(&plan, bridge, images));
}

#[test]
fn workers_unpack_their_plugins_after_init_unless_masters_follow_it() {
    for masters in [1, 3] {
        let plan = Site::fresh(masters, 1, BRIDGE).survey().up().unwrap();
        assert_eq!(waits_for(&plan, step(&plan, masters, "cni-plugins"), step(&plan, 0, "init")), masters == 1);
    }
}

#[test]
fn the_seeders_bridge_is_first_in_line_and_hooks_follow_their_own() {
    let settings = format!("{BRIDGE}\nhooks: {{after_join: [date]}}");
    let plan = Site::fresh(1, 2, &settings).survey().up().unwrap();
    let first = step(&plan, 0, "pod-network");
    assert!(plan.steps[..first].iter().all(|step| step.host.is_none_or(|host| host == 0)));
    assert!(waits_for(&plan, step(&plan, 2, "pod-network"), first));
    for host in 0..3 {
        assert!(waits_for(&plan, step(&plan, host, "after_join"), step(&plan, host, "pod-network")));
    }
    let takes_dns = plan
        .steps
        .iter()
        .filter(|step| step.does::<NewBridge>().is_some_and(|bridge| bridge.script.value("takes_dns") == Some("yes")));
    assert_eq!(takes_dns.map(|step| step.host).collect::<Vec<_>>(), [Some(0)]);
}

#[test]
fn a_route_that_a_host_reports_lost_is_mended_there_alone() {
    let mut site = Site::running(1, 2, BRIDGE);
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
    site.hosts[1].system.unrouted.push(("10.244.2.0/24".parse().unwrap(), address(2)));
    let plan = site.survey().up().unwrap();
    let changes: Vec<_> = plan.changes().map(|step| (step.host, step.summary.as_str())).collect();
    assert_eq!(changes, [(Some(1), "route 10.244.2.0/24")]);
}

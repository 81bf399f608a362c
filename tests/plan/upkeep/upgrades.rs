//! A canary, and the way through several minors.

use crate::simulation::{PACE, Site, Survey, name};
use crate::{refused, values};
use kbs::base::{Exit, Failure, Version};
use kbs::cluster::upgrade::{self, Request, fitness, hops};
use kbs::facts::Key;
use kbs::graph::Plan;
use kbs::kube::{CONTROL_PLANE, Pod};
use kbs::model::{Scope, Setting, World};

const TARGET: Version = Version::new(1, 36, 1);

fn at(minor: u32) -> Survey {
    let mut site = Site::fresh(3, 2, "");
    site.version = Version::new(1, minor, 0);
    site.settle();
    site.survey()
}

fn world(survey: &Survey, minor: u32) -> World<'_> {
    World::new(&survey.inventory, &survey.facts, Setting { version: Version { minor, ..TARGET }, ..survey.setting() })
}

fn request(only: Option<usize>) -> Request {
    Request { scope: Scope(only.map(|host| [host].into())), pace: PACE }
}

fn checked(survey: &Survey, only: Option<usize>, answer: &str, strict: bool) -> Result<Plan, Failure> {
    let worlds: Vec<_> = (survey.version.minor + 1..=TARGET.minor).map(|minor| world(survey, minor)).collect();
    hops::check(&worlds, &request(only), &[(1, answer.into())].into(), strict)
}

#[test]
fn a_canary_takes_every_control_plane_and_one_kubelet() {
    let survey = at(35);
    let plan = upgrade::plan(&world(&survey, 36), &request(Some(4)), &Default::default()).unwrap();
    let hosts =
        |name| plan.steps.iter().filter(|step| step.name == name).filter_map(|step| step.host).collect::<Vec<_>>();
    assert_eq!((hosts("upgrade"), hosts("end")), (vec![0, 1, 2, 4], vec![0, 1, 2, 4]));
    assert_eq!((hosts("evict"), hosts("kubelet")), (vec![4], vec![4]));
    assert!(!values(&plan, 1, "items").contains("kubelet") && plan.steps.iter().all(|step| step.host != Some(3)));
}

#[test]
fn a_kubelet_restarts_early_only_where_no_workload_and_no_last_dns_pod_runs() {
    let mut survey = at(35);
    let cluster = survey.facts.cluster.as_mut().unwrap();
    cluster.dns_pods =
        vec![Pod { ready: true, node: name(0), ..Pod::default() }, Pod { node: name(1), ..Pod::default() }];
    for (host, key) in [(0, CONTROL_PLANE), (1, CONTROL_PLANE), (2, "other")] {
        let taint = serde_json::json!([{"key": key, "effect": "NoSchedule"}]);
        cluster.nodes.get_mut(&name(host)).unwrap().taints = serde_json::from_value(taint).unwrap();
    }
    let restarted = |only| {
        let plan = upgrade::plan(&world(&survey, 36), &request(only), &Default::default()).unwrap();
        (0..3).filter(|host| values(&plan, *host, "may_restart_kubelet").contains("yes")).collect::<Vec<_>>()
    };
    assert_eq!((restarted(None), restarted(Some(4))), (vec![1], vec![]));
}

#[test]
fn a_stop_that_has_begun_keeps_its_release() {
    let stops =
        |survey: &Survey| hops::stops(&survey.facts, TARGET).iter().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(stops(&at(33)), ["1.34", "1.35"]);
    assert_eq!(stops(&at(35)), [""; 0]);
    for (begun, expected) in [("1.34.2", &["1.34.2", "1.35"][..]), ("1.33.0", &["1.33.0", "1.34", "1.35"])] {
        let mut survey = at(33);
        survey.facts.hosts[4].as_mut().unwrap().record.add(Key::Upgrading, begun);
        assert_eq!(stops(&survey), expected);
    }
}

#[test]
fn what_a_later_hop_needs_is_checked_before_the_first() {
    let mut survey = at(33);
    assert_eq!(checked(&survey, None, "", true).unwrap().steps.len(), 2);
    survey.facts.hosts[4].as_mut().unwrap().cgroup_v2 = false;
    refused(checked(&survey, None, "", true), Exit::Refused, "cgroup v1");
    assert!(checked(&survey, Some(3), "", true).is_ok());
    refused(checked(&at(32), Some(3), "", true), Exit::Refused, "node5 is left behind, and would be too old");
}

#[test]
fn an_api_counts_if_the_target_lacks_it() {
    let api = r#"api group="a.k8s.io",removed_release="1.36",resource="things",subresource="",version="v1beta1""#;
    refused(checked(&at(33), None, api, true), Exit::Refused, "things in a.k8s.io/v1beta1");
    assert_eq!(checked(&at(35), None, api, false).unwrap().warnings.len(), 1);
    assert_eq!(fitness::of_callers(Version::new(1, 35, 9), api), []);
    assert_eq!(fitness::of_callers(TARGET, &api.replace("1.36", "")), []);
}

#[test]
fn one_hop_is_refused_too_until_its_check_is_ignored() {
    for (answer, check) in [("room 1 1 1048576 /var/lib/containerd", "Disk"), ("unasked no route", "RemovedAPI")] {
        let mut survey = at(35);
        refused(checked(&survey, None, answer, true), Exit::Refused, &format!("add {check} to ignore_checks"));
        std::sync::Arc::make_mut(&mut survey.inventory.hosts[1].settings).ignore_checks.push(check.into());
        assert_eq!(checked(&survey, None, answer, true).unwrap().warnings.len(), 1);
    }
}

#[test]
fn folders_on_one_disk_share_its_room() {
    let disks =
        |second| format!("room 1 600 1048576 /var/lib/kbs/cache\nroom {second} 600 1048576 /var/lib/containerd");
    assert_eq!(fitness::of_disks(false, 2, &disks(2)), []);
    assert!(
        fitness::of_disks(false, 2, &disks(1))[0].message.contains("600 MiB free, and the upgrade needs about 768")
    );
}

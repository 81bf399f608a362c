//! The order of a reboot, its gates, and what a second run does.

use crate::simulation::{Link, PACE, Site, Survey};
use crate::{refused, step, waits_for};
use kbs::base::{Exit, Failure};
use kbs::cluster::notes::Patch;
use kbs::cluster::reboot::updates::Needs;
use kbs::cluster::reboot::{self, Reboot, Request};
use kbs::cluster::roll::Pace;
use kbs::facts::Key;
use kbs::graph::{Disturbs, Plan, Step, guard_quorum};
use kbs::model::Scope;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

fn day(number: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs((20_000 + number) * 86_400)
}

fn request() -> Request {
    Request {
        scope: Scope::default(),
        command: "kbs reboot".into(),
        selection: String::new(),
        now: day(0),
        if_needed: false,
        pace: PACE,
    }
}

fn only(hosts: &[usize]) -> Request {
    Request { scope: Scope(Some(hosts.iter().copied().collect())), selection: format!("{hosts:?}"), ..request() }
}

fn planned(survey: &Survey, request: &Request) -> Result<Plan, Failure> {
    reboot::plan(&survey.world(), request, &Default::default())
}

fn hosts(plan: &Plan, name: &str) -> Vec<usize> {
    plan.steps.iter().filter(|step| step.name == name).map(|step| step.host.unwrap_or(9)).collect()
}

fn hold(survey: &mut Survey, node: &str) {
    let node = survey.facts.cluster.as_mut().unwrap().nodes.get_mut(node).unwrap();
    node.annotations.insert("kbs/cordoned".into(), "true".into());
}

/// What `plan` leaves behind when it is cut off after the reboots of `hosts`.
fn cut_after(survey: &mut Survey, plan: &Plan, hosts: &[usize]) {
    let notes = plan.steps[0].does::<Patch>().unwrap().notes.clone();
    survey.facts.cluster.as_mut().unwrap().settings.extend(notes);
    for host in hosts {
        let script = &plan.steps[step(plan, *host, "reboot")].does::<Reboot>().unwrap().script;
        let facts = survey.facts.hosts[*host].as_mut().unwrap();
        facts
            .record
            .add(Key::Rebooted, &["selection", "run", "from"].map(|name| script.value(name).unwrap()).join(" "));
        facts.boot_id = "new".into();
    }
}

#[test]
fn masters_go_one_at_a_time_and_workers_in_batches() {
    let request = Request { pace: Pace { workers_at_once: 2, ..PACE }, ..request() };
    let plan = planned(&Site::running(3, 3, "").survey(), &request).unwrap();
    let follows = |later, earlier| waits_for(&plan, step(&plan, later, "evict"), step(&plan, earlier, "workloads"));
    assert!(follows(1, 0) && follows(2, 1) && follows(3, 2) && follows(5, 3) && follows(5, 4));
    assert!(!follows(4, 3));
    assert_eq!(plan.consent().count(), 0);
}

#[test]
fn one_or_two_masters_ask_since_the_api_goes_away() {
    for masters in [1, 2] {
        let survey = Site::running(masters, 1, "").survey();
        assert_eq!(planned(&survey, &request()).unwrap().consent().count(), masters);
        assert_eq!(planned(&survey, &only(&[masters])).unwrap().consent().count(), 0);
    }
}

#[test]
fn no_master_goes_down_while_that_would_cost_the_quorum() {
    let mut site = Site::running(3, 1, "");
    site.hosts[2].link = Link::Off;
    refused(planned(&site.survey(), &only(&[0])), Exit::Refused, "would cost the quorum");
    refused(planned(&site.survey(), &request()), Exit::Unreachable, "no route");
    assert!(planned(&site.survey(), &only(&[3])).is_ok());

    site.hosts[2].link = Link::Up;
    site.hosts[2].halt();
    assert_eq!(hosts(&planned(&site.survey(), &request()).unwrap(), "reboot"), [2, 0, 1, 3]);
    let (needs, request) = ([(0, Needs { updates: 0, reboot: true })].into(), Request { if_needed: true, ..request() });
    refused(reboot::plan(&site.survey().world(), &request, &needs), Exit::Refused, "would cost the quorum");
}

#[test]
fn a_node_that_came_back_unwell_stops_the_second_run_too() {
    let mut site = Site::running(1, 2, "");
    let first = planned(&site.survey(), &request()).unwrap();
    site.hosts[1].halt();
    let mut survey = site.survey();
    cut_after(&mut survey, &first, &[0, 1]);
    let second = planned(&survey, &request()).unwrap();
    assert_eq!(hosts(&second, "reboot"), [2]);
    assert!(waits_for(&second, step(&second, 2, "evict"), step(&second, 1, "uncordon")));
}

#[test]
fn a_second_run_finishes_the_turn_that_was_cut_and_reboots_no_node_twice() {
    let mut survey = Site::running(3, 2, "gates: [check]").survey();
    let first = planned(&survey, &request()).unwrap();
    cut_after(&mut survey, &first, &[0, 1]);
    hold(&mut survey, "node2");
    let second = planned(&survey, &Request { now: day(1), ..request() }).unwrap();
    assert_eq!((hosts(&second, "reboot"), hosts(&second, "uncordon")), (vec![2, 3, 4], vec![1, 2, 3, 4]));
    // A cordoned node may be what fails the gate.
    assert!(second.steps.iter().position(|step| step.name == "gate").unwrap() > step(&second, 1, "workloads"));
    assert_eq!(hosts(&planned(&survey, &Request { now: day(8), ..request() }).unwrap(), "reboot").len(), 5);
    assert_eq!(hosts(&planned(&survey, &only(&[0])).unwrap(), "reboot"), [0]);

    let end = second.steps.last().unwrap().does::<Patch>().unwrap().notes.clone();
    survey.facts.cluster.as_mut().unwrap().settings.extend(end);
    assert_eq!(hosts(&planned(&survey, &Request { now: day(2), ..request() }).unwrap(), "reboot").len(), 5);
}

#[test]
fn if_needed_drains_only_nodes_with_updates_or_a_reboot_due() {
    let needs = [(1, Needs { updates: 2, reboot: false }), (2, Needs { updates: 0, reboot: true })].into();
    let plan =
        reboot::plan(&Site::running(1, 3, "").survey().world(), &Request { if_needed: true, ..request() }, &needs)
            .unwrap();
    assert_eq!((hosts(&plan, "evict"), hosts(&plan, "patch")), (vec![1, 2], vec![1]));
    let condition = |host| plan.steps[step(&plan, host, "reboot")].does::<Reboot>().unwrap().script.value("if_needed");
    assert_eq!([condition(1), condition(2)], [Some("yes"), Some("")]);
}

#[test]
fn gates_stand_between_two_nodes_of_every_kind_of_roll() {
    let mut site = Site::running(3, 1, "");
    site.configure("gates: [check]\nkubelet_args: {v: 2}");
    let survey = site.survey();
    let next = kbs::base::Version { patch: 99, ..survey.version };
    let plans = [
        (survey.up().unwrap(), "kubelet"),
        (kbs::cluster::certs::plan(&survey.world(), &Scope::default()).unwrap(), "certs"),
        (survey.upgrade(kbs::model::Setting { version: next, ..survey.setting() }).unwrap(), "kubelet"),
        (planned(&survey, &request()).unwrap(), "reboot"),
    ];
    for (plan, name) in plans {
        for pair in hosts(&plan, name).windows(2) {
            let [earlier, later] = [pair[0], pair[1]].map(|host| step(&plan, host, name));
            let is_between = |id: usize| {
                plan.steps[id].name == "gate" && waits_for(&plan, later, id) && waits_for(&plan, id, earlier)
            };
            assert!((earlier..later).any(is_between), "{name} {pair:?}");
        }
        assert!(hosts(&plan, name).len() >= 3);
    }
    site.configure("gates: off");
    assert_eq!(hosts(&planned(&site.survey(), &request()).unwrap(), "gate"), [0; 0]);
}

#[test]
fn the_quorum_guard_goes_by_what_a_step_disturbs() {
    let mut site = Site::running(3, 0, "");
    site.hosts[2].halt();
    let survey = site.survey();
    let world = survey.world();
    let allows = |host, disturbs, mended: &[_]| {
        guard_quorum(&world, &[Step { host, disturbs, ..Step::default() }], mended).is_ok()
    };
    for host in [None, Some(0), Some(2)] {
        assert!(!allows(host, Disturbs::Etcd, &[]), "{host:?}");
        assert!(allows(host, Disturbs::ControlPlane, &[]), "{host:?}");
        assert!(allows(host, Disturbs::Etcd, &[&world.machines[2]]), "{host:?}");
    }
}

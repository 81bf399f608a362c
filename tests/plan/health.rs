//! What counts as healthy, and where a plan waits for it.

mod spread;

use crate::simulation::{Site, Survey};
use crate::{step, waits_for};
use kbs::cluster::health::Health;
use kbs::cluster::health::gate::Gate;
use kbs::facts::{ClusterFacts, HostFacts};
use kbs::kube::{Component, Pod};

type Damage = fn(&mut Survey);

fn host(survey: &mut Survey, index: usize) -> &mut HostFacts {
    survey.facts.hosts[index].as_mut().unwrap()
}

fn cluster(survey: &mut Survey) -> &mut ClusterFacts {
    survey.facts.cluster.as_mut().unwrap()
}

fn pod<'a>(survey: &'a mut Survey, node: &str, owner: &str) -> &'a mut Pod {
    cluster(survey).host_pods.get_mut(node).unwrap().iter_mut().find(|pod| pod.owner == owner).unwrap()
}

fn stop(survey: &mut Survey, index: usize, component: Component) {
    host(survey, index).vitals.processes.remove(&component);
    host(survey, index).vitals.complaints.insert(component, "does not answer".into());
}

/// Each finding's component, host and message.
fn findings(survey: &Survey) -> Vec<(Component, String, String)> {
    let world = survey.world();
    let found = world.health().iter().filter_map(|state| Some((state.component, state.finding()?)));
    found.map(|(component, finding)| (component, finding.host.unwrap_or_default(), finding.message)).collect()
}

#[test]
fn every_component_of_a_healthy_cluster_is_examined_and_well() {
    for settings in ["", "network: {cni: bridge}"] {
        let survey = Site::running(3, 2, settings).survey();
        let world = survey.world();
        let faults: Vec<_> = world.health().iter().filter(|state| state.fault.is_some()).collect();
        assert!(faults.is_empty(), "{faults:?}");
        // Four on each master, three on each node, and CoreDNS.
        assert_eq!(world.health().len(), 3 * 4 + 5 * 3 + 1);
    }
}

#[test]
fn a_component_that_is_broken_on_one_node_is_named_with_its_host() {
    let cases: [(Component, &str, Damage); 10] = [
        (Component::Etcd, "etcd has no quorum", |survey| host(survey, 1).etcd_healthy = false),
        (Component::ApiServer, "kube-apiserver is not running", |survey| stop(survey, 1, Component::ApiServer)),
        (Component::ControllerManager, "kube-controller-manager is not running", |survey| {
            stop(survey, 1, Component::ControllerManager)
        }),
        (Component::Scheduler, "kube-scheduler has no manifest", |survey| {
            _ = host(survey, 1).files.remove(&Component::Scheduler.manifest())
        }),
        (Component::Kubelet, "node2 is not Ready", |survey| {
            cluster(survey).nodes.get_mut("node2").unwrap().ready = false
        }),
        (Component::Proxy, "kube-system/kube-proxy-node2", |survey| pod(survey, "node2", "kube-proxy").ready = false),
        // Its pod is Ready all the same.
        (Component::Proxy, "kube-proxy is not running", |survey| stop(survey, 1, Component::Proxy)),
        (Component::Proxy, "kube-proxy has written no rules", |survey| host(survey, 1).vitals.proxy_is_unsynced = true),
        (Component::PodNetwork, "kube-flannel/kube-flannel-ds-node2", |survey| {
            pod(survey, "node2", "kube-flannel-ds").ready = false
        }),
        (Component::PodNetwork, "has no configuration", |survey| {
            host(survey, 1).files.retain(|path, _| !path.starts_with("/etc/cni/"))
        }),
    ];
    let site = Site::running(3, 1, "");
    for (component, words, damage) in cases {
        let mut survey = site.survey();
        damage(&mut survey);
        let found = findings(&survey);
        assert!(
            matches!(&found[..], [(own, host, message)] if *own == component && host == "10.0.0.2" && message.contains(words)),
            "{words}: {found:?}"
        );
        let plan = survey.up().unwrap();
        assert!(plan.steps.iter().any(|step| step.does::<Gate>().is_some_and(|gate| gate.is_last)), "{words}");
    }
}

#[test]
fn a_pod_in_a_crash_loop_is_not_well_in_the_moments_when_it_runs() {
    let at = |second: u32| format!("1970-01-01T00:00:{second:02}Z");
    let container = serde_json::json!({
        "name": "main", "image": "", "imageID": "", "ready": true, "restartCount": 3,
        "lastState": {"terminated": {"exitCode": 1, "startedAt": at(0), "finishedAt": at(2)}},
        "state": {"running": {"startedAt": at(40)}},
    });
    let seen: Pod = serde_json::from_value(serde_json::json!({"status": {"containerStatuses": [container]}})).unwrap();
    let mut survey = Site::running(1, 1, "").survey();
    pod(&mut survey, "node2", "kube-proxy").proven_at = seen.proven_at;
    for (time, faults) in [(41, 1), (51, 1), (52, 0)] {
        host(&mut survey, 1).time = time;
        assert_eq!(findings(&survey).len(), faults, "at {time}");
    }
}

#[test]
fn a_lease_counts_only_while_a_running_process_renews_it() {
    let cases: [Damage; 3] = [
        |survey| cluster(survey).leases.retain(|lease| lease.name != "kube-scheduler"),
        |survey| {
            cluster(survey).leases.iter_mut().find(|lease| lease.name == "kube-scheduler").unwrap().renewed -= 60.0
        },
        // The holder has restarted since it last renewed.
        |survey| {
            let vitals = &mut host(survey, 0).vitals;
            vitals.processes.get_mut(&Component::Scheduler).unwrap().started = vitals.time;
        },
    ];
    let site = Site::running(3, 0, "");
    for damage in cases {
        let mut survey = site.survey();
        damage(&mut survey);
        assert_eq!(
            findings(&survey),
            [(Component::Scheduler, "10.0.0.1".into(), "kube-scheduler has no leader".into())]
        );
    }
}

#[test]
fn a_rolling_change_takes_the_sick_master_first_and_waits_for_health_between_two_hosts() {
    let mut site = Site::running(3, 0, "");
    site.configure("kubeadm: {cluster: {scheduler: {extraArgs: {v: 2}}}}");
    for (sick, order) in [(None, [0, 1, 2]), (Some(2), [2, 0, 1])] {
        let mut survey = site.survey();
        sick.into_iter().for_each(|index| stop(&mut survey, index, Component::Scheduler));
        let plan = survey.up().unwrap();
        for pair in order.windows(2) {
            let [earlier, later] = [pair[0], pair[1]].map(|host| step(&plan, host, "control-plane"));
            // `needs`, so that a gate which fails stops the roll.
            let guards = |id: &usize| {
                let Some(gate) = plan.steps[*id].does::<Gate>() else { return false };
                waits_for(&plan, *id, earlier)
                    && gate.hosts.iter().any(|host| host.index == pair[0] && host.as_master && host.as_node)
            };
            assert!(plan.steps[later].needs.iter().any(guards), "{sick:?}: {pair:?}");
        }
    }
}

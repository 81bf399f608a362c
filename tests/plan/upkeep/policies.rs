//! Who gets the enforcer of NetworkPolicies, and what is said where they are not enforced.

use crate::simulation::{Site, Survey};
use crate::{refused, step, waits_for, warns};
use futures_util::FutureExt;
use kbs::artifacts::Store;
use kbs::base::{Exit, Failure};
use kbs::cluster::addons::{self, Id};
use kbs::cluster::health::Health;
use kbs::cluster::network::policies::{findings, host, objects};
use kbs::cluster::up::{self, Request};
use kbs::graph::Plan;
use kbs::inventory::{self, Manifest, Source};
use kbs::kube::Pod;
use kbs::kube::policies::Enforcer;
use kbs::model::{Finding, Setting, World};
use std::time::Duration;

const APPLY: &str = "apply the enforcer of NetworkPolicies";
const ON: &str = "network: {policies: true}";
const OFF: &str = "network: {policies: false}";
const WORKS: &str = "kernel built-in\nqueue read\ntable there\n";

/// With the add-ons, and `network` for the pod network's own manifest.
fn planned(survey: &mut Survey, network: &str, lacks_enforcer: bool) -> Result<Plan, Failure> {
    if survey.world().spec.cni == "flannel" {
        survey.inventory.network.manifest = Some(Manifest::Text { name: "network.yaml".into(), text: network.into() });
    }
    let world = World::new(&survey.inventory, &survey.facts, Setting { lacks_enforcer, ..survey.setting() });
    let store = Store::new(&survey.inventory, None, Duration::ZERO).unwrap();
    let mut addons = addons::gather(&store, &world).now_or_never().unwrap().unwrap();
    addons.retain(|addon| matches!(addon.id, Id::Policies));
    let noted = world.cluster.and_then(|cluster| cluster.noted("applied-policies"));
    addons.iter_mut().for_each(|addon| addon.hash = noted.map_or(addon.hash.clone(), Into::into));
    up::plan(&world, &Request { addons, ..Request::default() })
}

fn changes(mut survey: Survey) -> Vec<String> {
    planned(&mut survey, "", false).unwrap().changes().map(|step| step.summary.clone()).collect()
}

fn installs(site: &Site) -> bool {
    changes(site.survey()).iter().any(|summary| summary == APPLY)
}

/// As an earlier kbs left it, with these settings now.
fn older(settings: &str) -> Site {
    let mut site = Site::running(1, 1, "");
    site.clusters[0].stored.settings.remove("policies");
    site.configure(settings);
    site
}

fn with_a_policy(mut site: Site) -> Site {
    site.clusters[0].stored.policies = vec!["shop/deny".into()];
    site
}

/// The enforcer runs on both nodes, and the worker's probe says `seen`.
fn enforcing(settings: &str, seen: &str) -> Survey {
    let mut site = with_a_policy(Site::running(1, 1, ""));
    site.configure(settings);
    for (host, seen) in site.hosts.iter_mut().zip([WORKS, seen]) {
        host.system.extra.insert(host::SECTION.into(), seen.into());
    }
    let mut survey = site.survey();
    let cluster = survey.facts.cluster.as_mut().unwrap();
    let (namespace, name) = (objects::NAMESPACE.to_owned(), objects::NAME.to_owned());
    let pod = Pod { namespace: namespace.clone(), owner: name.clone(), ready: true, ..Pod::default() };
    cluster.host_pods.values_mut().for_each(|pods| pods.push(pod.clone()));
    cluster.enforcers.push(Enforcer { namespace, name });
    cluster.settings.insert("applied-policies".into(), "hash".into());
    survey
}

#[track_caller]
fn only(found: Vec<Finding>) -> (Option<String>, String) {
    let [one] = &found[..] else { panic!("{found:?}") };
    (one.host.clone(), one.text())
}

#[test]
fn a_new_cluster_gets_it_with_flannel_and_otherwise_when_asked() {
    for (network, gets_it) in [
        ("", true),
        ("policies: false", false),
        ("cni: bridge", false),
        ("cni: bridge, policies: true", true),
        ("cni: none", false),
        ("cni: none, policies: true", true),
        ("cni: cilium, policies: true", false),
    ] {
        assert_eq!(installs(&Site::fresh(1, 1, &format!("network: {{{network}}}"))), gets_it, "{network}");
    }
}

#[test]
fn a_run_that_was_cut_off_after_init_still_gets_it() {
    assert!(installs(&Site::running(1, 1, "")));
}

#[test]
fn an_older_cluster_gets_it_only_when_asked() {
    assert_eq!(changes(older("").survey()), [""; 0]);
    assert_eq!(changes(older(ON).survey()), [APPLY, "note that policies are enforced"]);
    assert!(only(findings::warnings(&older("").survey().world())).1.contains(ON));
    assert_eq!(findings::warnings(&older(OFF).survey().world()), []);
    assert_eq!(findings::warnings(&Site::running(1, 0, "network: {cni: bridge}").survey().world()), []);
}

#[test]
fn a_policy_that_nothing_enforces_is_an_error_and_holds_up_no_gate() {
    assert_eq!(findings::errors(&older("").survey().world()), []);
    let survey = with_a_policy(older("")).survey();
    let (_, said) = only(findings::errors(&survey.world()));
    assert!(said.contains("shop/deny") && said.contains(ON), "{said}");
    assert!(survey.world().faults().is_empty() && survey.up().unwrap().steps.is_empty());
    assert_eq!(findings::errors(&with_a_policy(older(OFF)).survey().world()), []);
    for (cni, errors) in [("bridge", 1), ("none", 0), ("calico", 0)] {
        let site = with_a_policy(Site::running(1, 0, &format!("network: {{cni: {cni}}}")));
        assert_eq!(findings::errors(&site.survey().world()).len(), errors, "{cni}");
    }
}

#[test]
fn an_enforcer_of_the_users_gets_no_second_one_and_keeps_its_table() {
    let with_own = |settings| {
        let mut site = with_a_policy(older(settings));
        site.clusters[0].stored.enforcers.push(Enforcer { namespace: "kube-system".into(), name: "canal".into() });
        site.hosts[0].system.extra.insert(host::SECTION.into(), WORKS.into());
        site
    };
    assert!(!installs(&with_own(ON)));
    assert_eq!(findings::errors(&with_own("").survey().world()), []);
    assert_eq!(changes(with_own(OFF).survey()), [""; 0]);

    let canal = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: canal}, \
                 spec: {selector: {}, template: {spec: {hostNetwork: true, containers: []}}}}";
    let plan = planned(&mut Site::fresh(1, 0, "").survey(), canal, false).unwrap();
    assert!(plan.steps.iter().all(|step| step.summary != APPLY));
}

#[test]
fn each_node_that_does_not_enforce_is_named() {
    assert_eq!(findings::errors(&enforcing("", WORKS).world()), []);
    assert_eq!(changes(enforcing("", WORKS)), [""; 0]);
    let worker = |seen| enforcing("", seen);
    let mut podless = worker(WORKS);
    podless.facts.cluster.as_mut().unwrap().host_pods.get_mut("node2").unwrap().pop();
    let mut bridged = worker(WORKS);
    bridged.facts.hosts[1].as_mut().unwrap().sysctls.insert("net/bridge/bridge-nf-call-iptables".into(), "0".into());
    for (survey, cause) in [
        (worker("kernel lacking\n"), "CONFIG_NFT_QUEUE"),
        (worker("kernel unloaded\nqueue read\n"), "nft_queue is not loaded"),
        (worker("kernel built-in\nqueue unread\n"), "may not have reached the API"),
        (worker("kernel built-in\nqueue read\ntable gone\n"), "rules are gone"),
        (podless, "has no pod"),
        (bridged, "br_netfilter"),
    ] {
        let (host, said) = only(findings::errors(&survey.world()));
        assert!(host.as_deref() == Some("10.0.0.2") && said.contains("node2") && said.contains(cause), "{said}");
    }
}

#[test]
fn up_mends_what_it_can_and_warns_of_a_kernel_that_cannot() {
    let plan = planned(&mut enforcing("", "kernel lacking\n"), "", false).unwrap();
    assert!(warns(&plan, "not enforced on node2") && plan.steps.is_empty() && plan.problems.is_empty());
    let loads = format!("write {}; load nft_queue", host::MODULES_FILE);
    assert_eq!(changes(enforcing("", "kernel unloaded\nqueue read\n")), [loads]);
    let plan = planned(&mut enforcing("", "kernel built-in\nqueue read\ntable gone\n"), "", false).unwrap();
    assert!(waits_for(&plan, step(&plan, 1, "enforcer"), step(&plan, 1, "policies")));
}

#[test]
fn declining_removes_the_pods_then_their_rules_then_the_notes() {
    // The worker has no `nft`.
    let plan = planned(&mut enforcing(OFF, "kernel built-in\nqueue read\n"), "", false).unwrap();
    let at = |start: &str| plan.steps.iter().position(|step| step.summary.starts_with(start)).expect(start);
    for cleared in [0, 1].map(|host| step(&plan, host, "policies")) {
        assert!(waits_for(&plan, cleared, at("remove the enforcer of")) && waits_for(&plan, at("note"), cleared));
    }
    assert_eq!(changes(older(OFF).survey()), [""; 0]);
}

#[test]
fn a_bundle_without_the_image_gives_up_the_default_and_refuses_the_key() {
    let plan = planned(&mut Site::fresh(1, 0, "").survey(), "", true).unwrap();
    assert!(warns(&plan, "the bundle lacks") && plan.steps.iter().all(|step| step.summary != APPLY));
    for site in [Site::fresh(1, 0, ON), older(ON)] {
        refused(planned(&mut site.survey(), "", true), Exit::Refused, "which the bundle lacks");
    }
    assert!(planned(&mut enforcing(ON, WORKS), "", true).is_ok());
}

#[test]
fn a_pod_network_that_enforces_cannot_be_told_not_to() {
    let both = "masters: [192.0.2.1]\nnetwork: {cni: cilium, policies: false}";
    assert!(inventory::parse(&Source::from_text(both), &|_| None).is_err());
    let mut site = Site::running(1, 0, "network: {cni: cilium}");
    site.configure(OFF);
    refused(site.survey().up(), Exit::Refused, "`network.policies` cannot be false");
}

//! Who joins, who leaves, and what is refused.

mod identity;
mod leaving;

use crate::refused;
use crate::simulation::{Action, Etcd, Link, Site, action, address};
use kbs::backup::restore;
use kbs::base::{Exit, Failure};
use kbs::cluster::membership::down;
use kbs::cluster::membership::invitation::Join;
use kbs::cluster::membership::remove::{self, Removal};
use kbs::cluster::up::{self, Request};
use kbs::facts::Membership;
use kbs::graph::{Consent, Plan};
use kbs::inventory::Role;

const FORCE: Removal = Removal { force: true, ignore_budgets: false };

/// `members` are in one cluster, and the other hosts are bare.
fn site(masters: usize, workers: usize, members: impl IntoIterator<Item = usize>) -> Site {
    let mut site = Site::fresh(masters, workers, "");
    let cluster = site.found();
    members.into_iter().for_each(|host| site.enrol(cluster, host, host < masters, true));
    site
}

fn drain(site: &Site, hosts: &[usize]) -> Result<Plan, Failure> {
    let survey = site.survey();
    let world = survey.world();
    remove::plan(&world, &hosts.iter().map(|host| remove::listed(&world, *host)).collect::<Vec<_>>(), FORCE, false)
}

fn prune(site: &Site) -> Result<Plan, Failure> {
    up::plan(&site.survey().world(), &Request { prune: Some(FORCE), ..Request::default() })
}

/// The steps that change who is in the cluster.
fn moves(plan: Result<Plan, Failure>) -> Vec<String> {
    let describe = |step: kbs::graph::Step| match action(&step) {
        Action::Init(_) => Some(format!("init {}", address(step.host?))),
        Action::Reset(_) => Some(format!("reset {}", address(step.host?))),
        Action::Join(call) => Some(format!("add {}", call.etcd_member?)),
        Action::RemoveMember(member) => Some(format!("remove {}", member.address()?)),
        Action::DeleteNode(name) => Some(format!("delete {name}")),
        _ => None,
    };
    plan.unwrap().steps.into_iter().filter_map(describe).collect()
}

#[test]
fn a_healthy_cluster_needs_no_step() {
    for settings in ["", "network: {cni: bridge}"] {
        let plan = Site::running(3, 3, settings).survey().up().unwrap();
        assert_eq!(plan.steps.iter().map(|step| &step.summary).collect::<Vec<_>>(), [""; 0]);
    }
}

#[test]
fn names_and_addresses_are_matched_whole() {
    // node1, node10 and node11, at 10.0.0.1, 10.0.0.10 and 10.0.0.11.
    let three = || {
        let mut site = site(11, 0, [10, 9, 0]);
        site.hosts[1..9].iter_mut().for_each(|host| host.listed = None);
        site
    };
    assert_eq!(moves(drain(&three(), &[0])), ["remove 10.0.0.1", "reset 10.0.0.1", "delete node1"]);
    let mut site = three();
    site.hosts[0].link = Link::Off;
    assert_eq!(moves(drain(&site, &[0])), ["remove 10.0.0.1", "delete node1"]);
    site.wipe(0);
    assert_eq!(moves(site.survey().up()), ["remove 10.0.0.1", "delete node1", "add 10.0.0.1"]);
}

#[test]
fn a_master_that_lost_its_data_rejoins_with_consent() {
    let mut site = site(3, 0, 0..3);
    site.tie(0).etcd = Etcd::Alone;
    assert_eq!(
        Consent::lines(site.survey().up().unwrap().consent()),
        ["remove node1 from etcd", "reset 10.0.0.1 to join again; any etcd data there is set aside"]
    );
    assert_eq!(moves(site.survey().up()), ["remove 10.0.0.1", "reset 10.0.0.1", "delete node1", "add 10.0.0.1"]);
}

#[test]
fn no_cluster_starts_while_a_master_is_away() {
    let mut site = site(2, 0, [1]);
    site.hosts[1].link = Link::Off;
    refused(site.survey().up(), Exit::Refused, "may hold a running cluster");
}

#[test]
fn a_stuck_learner_goes_before_a_master_joins() {
    let mut site = site(3, 0, [0]);
    site.bind(0, 2, true, Membership::Joining, true);
    site.seat(2, true);
    site.hosts[2].listed = None;
    assert_eq!(moves(site.survey().up()), ["remove 10.0.0.3", "add 10.0.0.2"]);
}

#[test]
fn no_master_joins_beside_a_dead_member() {
    let mut site = site(4, 0, 0..3);
    site.hosts[2].link = Link::Off;
    refused(site.survey().up(), Exit::Refused, "kbs drain node3 --force");
}

#[test]
fn without_an_endpoint_only_workers_join() {
    let mut site = site(2, 1, [0]);
    site.clusters[0].stored.config["controlPlaneEndpoint"].take();
    let survey = site.survey();
    let add = |host| {
        up::plan(&survey.world(), &Request { only: Some([host].into()), joins_only: true, ..Request::default() })
    };
    refused(add(1), Exit::Refused, "no controlPlaneEndpoint");
    let plan = add(2).unwrap();
    assert!(
        plan.steps.iter().filter_map(|step| step.does::<Join>()).any(|call| call.server == "https://10.0.0.1:6443")
    );
}

#[test]
fn force_never_overrides_the_quorum_guard() {
    let cases: [(_, &[usize], &[usize], _); 7] = [
        (1, &[], &[0], Some("the last master")),
        (2, &[], &[0], None),
        (3, &[], &[0, 1, 2], Some("the last master")),
        (3, &[2], &[1], Some("would lose its quorum")),
        (3, &[2], &[1, 2], None),
        (3, &[1, 2], &[2], Some("does not answer")),
        (5, &[3, 4], &[0], Some("would lose its quorum")),
    ];
    for (masters, dead, leaving, refusal) in cases {
        let mut site = site(masters, 0, 0..masters);
        dead.iter().for_each(|host| site.hosts[*host].link = Link::Off);
        let plan = drain(&site, leaving);
        match refusal {
            Some(words) => refused(plan, Exit::Refused, words),
            None => assert_eq!(moves(plan).iter().filter(|step| step.starts_with("remove")).count(), leaving.len()),
        }
    }
}

#[test]
fn an_etcd_on_its_own_does_not_count_towards_quorum() {
    let mut site = site(3, 0, 0..3);
    site.tie(0).etcd = Etcd::Alone;
    refused(drain(&site, &[1]), Exit::Refused, "would lose its quorum");
}

#[test]
fn prune_takes_no_live_master_and_at_most_half_of_a_role() {
    let without = |hosts: &[usize], link| {
        let mut site = site(3, 4, 0..7);
        hosts.iter().for_each(|host| (site.hosts[*host].listed, site.hosts[*host].link) = (None, link));
        site
    };
    assert_eq!(moves(without(&[5, 6], Link::Up).survey().up()), [""; 0]);
    assert_eq!(moves(prune(&without(&[5, 6], Link::Up))), ["delete node6", "delete node7"]);
    refused(prune(&without(&[4, 5, 6], Link::Up)), Exit::Refused, "3 of 4 workers");
    assert_eq!(moves(prune(&without(&[2], Link::Off))), ["remove 10.0.0.3", "delete node3"]);
    refused(prune(&without(&[2], Link::Up)), Exit::Refused, "kbs drain node3");
}

#[test]
fn a_host_of_another_cluster_is_refused_even_under_the_same_ca() {
    for (shared_ca, recorded) in [(false, true), (false, false), (true, true), (true, false)] {
        let mut site = site(1, 1, [0]);
        site.shared_ca = shared_ca;
        let other = site.found();
        site.enrol(other, 1, false, recorded);
        for plan in [site.survey().up(), drain(&site, &[1]), down::plan(&site.survey().world(), true)] {
            refused(plan, Exit::Refused, "another cluster");
        }
    }
}

#[test]
fn restore_stops_no_stranger_that_shares_the_ca() {
    for (ours_recorded, theirs_recorded) in [(true, false), (false, true), (false, false)] {
        let mut site = site(3, 0, []);
        site.shared_ca = true;
        let other = site.found();
        (0..2).for_each(|host| site.enrol(0, host, true, ours_recorded));
        site.enrol(other, 2, true, theirs_recorded);
        let plan = restore::plan(&site.survey().world(), &restore::Source::Survivor(0, None), true, "kbs restore");
        refused(plan, Exit::Refused, "another cluster");
    }
}

#[test]
fn a_new_cluster_at_the_old_address_does_not_claim_the_old_masters() {
    let mut site = site(2, 0, []);
    site.shared_ca = true;
    (0..2).for_each(|host| site.enrol(0, host, true, false));
    site.wipe(0);
    let new = site.found();
    site.enrol(new, 0, true, true);
    refused(site.survey().up(), Exit::Refused, "another cluster");
}

#[test]
fn an_inventory_means_the_cluster_of_most_masters_else_of_the_first() {
    for (masters, meant) in [(2, "cluster-1"), (3, "cluster-0")] {
        let mut site = site(masters, 0, 1..masters);
        let other = site.found();
        site.enrol(other, 0, true, true);
        assert_eq!(site.survey().facts.cluster.unwrap().id, meant);
    }
}

#[test]
fn an_init_that_never_finished_is_cleared_and_run_again() {
    let mut site = site(1, 0, [0]);
    site.tie(0).stage = Membership::Initialising;
    assert_eq!(moves(site.survey().up()), ["reset 10.0.0.1", "init 10.0.0.1"]);
}

#[test]
fn a_member_keeps_its_role_name_and_address() {
    let mut site = site(1, 1, 0..2);
    let mut survey = site.survey();
    survey.inventory.hosts[1].nodename = Some("web".into());
    survey.inventory.hosts[1].address = Some(address(8));
    refused(survey.up(), Exit::Refused, "is named node2, not web");
    refused(survey.up(), Exit::Refused, "has the address 10.0.0.2, not 10.0.0.9");
    site.hosts[1].listed = Some(Role::Master);
    refused(site.survey().up(), Exit::Refused, "is a worker, and the inventory lists it as a master");
}

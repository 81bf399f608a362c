//! Which masters' locks are enough for a change.

use crate::simulation::{Link, Site, address};
use kbs::facts::Membership;
use kbs::model::quorum::Electorate;

/// What stands in the way of a run that holds the lock on `hosts`.
fn obstacle(site: &Site, hosts: &[usize]) -> Option<String> {
    let held = hosts.iter().map(|host| format!("{}:22", address(*host))).collect();
    Electorate::of(&site.survey().world()).lock_obstacle(&held)
}

#[test]
fn two_disjoint_sets_of_masters_never_both_suffice() {
    for masters in 1..=5 {
        let whole = Site::running(masters, 0, "");
        // Each run lists all masters, or only reaches or only lists those that it locks.
        let suffices = |set: &usize| {
            let (own, others): (Vec<_>, Vec<_>) = (0..masters).partition(|host| set >> host & 1 == 1);
            let (mut cut_off, mut unlisted) = (whole.clone(), whole.clone());
            for host in others {
                (cut_off.hosts[host].link, unlisted.hosts[host].listed) = (Link::NoLogin, None);
            }
            [&whole, &cut_off, &unlisted].into_iter().any(|site| obstacle(site, &own).is_none())
        };
        let enough: Vec<usize> = (1..1 << masters).filter(suffices).collect();
        assert!(enough.iter().all(|one| enough.iter().all(|other| one & other != 0)), "{masters}: {enough:?}");
        let majorities: Vec<_> =
            (1..1 << masters).filter(|set: &usize| set.count_ones() as usize * 2 > masters).collect();
        assert_eq!(enough, majorities);
    }
}

#[test]
fn an_inventory_that_lists_one_master_of_three_is_told_the_others() {
    let mut site = Site::running(3, 0, "");
    site.hosts[1..].iter_mut().for_each(|host| host.listed = None);
    let why = obstacle(&site, &[0]).unwrap();
    assert!(why.contains("on 1 of 3") && why.contains("List node2, node3 under `masters`"), "{why}");
}

#[test]
fn a_learner_has_no_vote() {
    let mut site = Site::fresh(2, 0, "");
    let cluster = site.found();
    site.enrol(cluster, 0, true, true);
    site.bind(cluster, 1, true, Membership::Joining, true);
    site.seat(1, true);
    assert_eq!(obstacle(&site, &[0]), None);
    assert!(obstacle(&site, &[1]).is_some());
}

#[test]
fn masters_with_one_machine_id_are_two_votes_and_need_two_locks() {
    let mut site = Site::fresh(3, 0, "");
    site.hosts[1].system.machine_id = site.hosts[0].system.machine_id.clone();
    let cluster = site.found();
    (0..3).for_each(|host| site.enrol(cluster, host, true, true));
    assert!(obstacle(&site, &[0]).is_some() && obstacle(&site, &[1]).is_some());
    assert_eq!(obstacle(&site, &[0, 1]), None);
}

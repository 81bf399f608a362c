//! A listed host that is away keeps its name and address, and counts against the quorum.

use crate::simulation::{CA, Host, Link, Site, Survey, address};
use crate::{refused, values};
use kbs::base::{Exit, Failure, Problem};
use kbs::cluster::{certs, readdress};
use kbs::facts::{CA_CERTIFICATE, FileFacts};
use kbs::graph::Plan;
use kbs::inventory::Role;
use kbs::model::Scope;
use kbs::model::standing::Standing;

/// The third master is off, and a fresh worker has this name and the address of host `at`.
fn site(name: &str, at: usize) -> Site {
    let mut site = Site::running(3, 0, "");
    site.hosts[2].link = Link::Off;
    site.hosts.push(Host::new(3, Role::Worker));
    site.hosts[3].pose_as(name, address(at));
    site
}

#[test]
fn no_host_joins_under_its_name_or_address() {
    refused(site("node3", 3).survey().up(), Exit::Refused, "the name node3 belongs to 10.0.0.3");
    refused(site("node4", 2).survey().up(), Exit::Refused, "the address 10.0.0.3 belongs to 10.0.0.3");
}

#[test]
fn a_master_whose_node_was_deleted_keeps_its_members_name() {
    let mut site = site("node3", 3);
    site.clusters[0].nodes.remove(&2);
    refused(site.survey().up(), Exit::Refused, "10.0.0.3");
}

#[test]
fn a_master_whose_node_was_deleted_keeps_its_members_address() {
    let mut site = site("node4", 2);
    site.clusters[0].nodes.remove(&2);
    refused(site.survey().up(), Exit::Refused, "10.0.0.3");
}

/// Three masters, of which kbs cannot get the cluster's own word.
fn silent(one_is_off: bool, why: Exit, api_works: bool) -> Survey {
    let mut site = Site::running(3, 0, "");
    site.hosts[2].link = if one_is_off { Link::Off } else { Link::Up };
    let mut survey = site.survey();
    let facts = &mut survey.facts;
    (facts.cluster, facts.silence, facts.api_works) =
        (None, Some(Problem::new(why, "probe", "its own words")), api_works);
    survey
}

fn renewed(survey: &Survey) -> Result<Plan, Failure> {
    certs::plan(&survey.world(), &Scope::default())
}

#[test]
fn a_cluster_that_cannot_be_read_keeps_its_quorum_guard() {
    for why in [Exit::Refused, Exit::Failed] {
        let mut survey = silent(true, why, true);
        refused(renewed(&survey), Exit::Refused, "would cost the quorum while node3 is down");
        // Nor does etcd answer kbs.
        for host in survey.facts.hosts.iter_mut().flatten() {
            (host.etcd_healthy, host.etcd_members) = (false, Vec::new());
        }
        refused(renewed(&survey), Exit::Refused, "would cost the quorum while 10.0.0.3 is down");
    }
    let survey = silent(false, Exit::Refused, true);
    refused(renewed(&survey), Exit::Refused, "its own words");
    refused(readdress::plan(&survey.world(), &Scope::default(), 1), Exit::Refused, "its own words");
}

#[test]
fn masters_of_a_working_cluster_that_cannot_be_asked_wait_for_each_other_under_the_lock() {
    let plan = renewed(&silent(false, Exit::Failed, true)).unwrap();
    assert!(!plan.without_majority && values(&plan, 0, "rescue").is_empty());
}

#[test]
fn with_the_api_down_certificates_are_renewed_beside_a_healthy_etcd() {
    let plan = renewed(&silent(true, Exit::Failed, false)).unwrap();
    assert_eq!([values(&plan, 0, "spare_etcd"), values(&plan, 1, "rescue")], ["yes", "yes"]);
    // An election may be all that silences etcd, so only a certificate that has expired earns it a restart.
    for (time, spared) in [(0, "yes"), (i64::MAX, "")] {
        let mut survey = silent(true, Exit::Failed, false);
        let host = survey.facts.hosts[0].as_mut().unwrap();
        host.files.insert(CA_CERTIFICATE.into(), FileFacts { text: Some(CA.into()), ..FileFacts::default() });
        (host.etcd_healthy, host.time) = (false, time);
        assert_eq!(values(&renewed(&survey).unwrap(), 0, "spare_etcd"), spared);
    }
}

#[test]
fn a_healthy_master_whose_member_list_failed_is_not_reset() {
    let mut survey = Site::running(3, 0, "").survey();
    survey.facts.hosts[1].as_mut().unwrap().etcd_members.clear();
    assert_eq!(survey.world().machines[1].standing, Standing::Member);
}

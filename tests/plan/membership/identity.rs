//! Which cluster an inventory means, and which hosts are its own.

use super::site;
use crate::refused;
use crate::simulation::{Link, Site, Survey};
use kbs::base::Exit;
use kbs::cluster::control_plane::revive;
use kbs::cluster::health::checkup;
use kbs::cluster::membership::down;
use kbs::facts::{FileFacts, Record};
use kbs::kube::Component;
use kbs::model::standing::Standing;
use kbs::model::standing::name::Name;

fn name_refusal(survey: &Survey) -> Option<String> {
    Some(Name::found(&survey.inventory, &survey.facts)?.refusal(&survey.inventory)?.message)
}

fn standings(site: &Site) -> Vec<bool> {
    site.survey().world().machines.iter().map(|machine| machine.standing == Standing::Member).collect()
}

#[test]
fn an_inventory_with_another_name_is_refused() {
    for (built, copy, is_refused) in [
        ("name: prod", "name: staging", true),
        ("", "name: staging", true),
        ("name: prod", "kubeadm: {cluster: {clusterName: staging}}", true),
        ("name: prod", "name: prod", false),
        ("name: prod", "", false),
    ] {
        let mut site = Site::running(1, 0, built);
        site.configure(copy);
        assert_eq!(name_refusal(&site.survey()).is_some(), is_refused, "{built}, then {copy}");
    }
}

#[test]
fn a_cluster_that_is_down_still_has_its_name() {
    let mut site = site(1, 0, [0]);
    site.configure("name: staging");
    site.hosts[0].halt();
    let mut survey = site.survey();
    let manifest = FileFacts { text: Some("    - --cluster-name=prod\n".into()), ..FileFacts::default() };
    survey.facts.hosts[0].as_mut().unwrap().files.insert(Component::ControllerManager.manifest(), manifest);
    assert!(survey.facts.cluster.is_none());
    assert!(name_refusal(&survey).unwrap().contains("the cluster `prod`"));
}

#[test]
fn an_adopted_cluster_has_a_name_only_if_it_was_given_one() {
    for (name, is_refused) in [("kubernetes", false), ("prod", true)] {
        let mut site = site(1, 0, [0]);
        site.clusters[0].stored.settings.clear();
        site.clusters[0].stored.config["clusterName"] = name.into();
        site.configure("name: staging");
        let mut facts = Site::running(1, 0, "").survey().facts;
        facts.cluster = Some(site.clusters[0].stored.clone());
        let survey = Survey { inventory: site.settings.clone(), facts, hosts: vec![0], version: site.version };
        assert_eq!(name_refusal(&survey).is_some(), is_refused);
        assert_eq!(survey.world().spec.config["clusterName"] == "staging", is_refused);
    }
}

#[test]
fn a_renaming_reaches_kubeadms_configmap() {
    let mut site = Site::running(1, 0, "name: prod");
    site.configure("name: live");
    let plan = site.survey().up().unwrap();
    assert!(plan.steps.iter().filter_map(|step| step.diff.as_ref()).any(|diff| diff.contains("+clusterName: live")));
}

#[test]
fn with_the_api_down_a_stranger_under_the_same_ca_is_not_ours() {
    for (ours_recorded, theirs_recorded) in [(true, false), (false, true), (false, false)] {
        for stranger in [2, 4] {
            // Hosts 2 and 4 are a master and a worker of the other cluster, and one of them is listed.
            let mut site = site(3, 2, []);
            site.shared_ca = true;
            let other = site.found();
            [0, 1, 3].into_iter().for_each(|host| site.enrol(0, host, host < 3, ours_recorded));
            [2, 4].into_iter().for_each(|host| site.enrol(other, host, host < 3, theirs_recorded));
            (0..3).for_each(|host| site.hosts[host].halt());
            let listed = site.hosts[stranger].listed.take();
            site.hosts[6 - stranger].listed = None;
            assert_eq!(standings(&site), [true; 3]);
            site.hosts[stranger].listed = listed;
            refused(down::plan(&site.survey().world(), true), Exit::Refused, "leaves it alone");
            let mending = revive::plan(&site.survey().world(), &|_| true).unwrap();
            assert!(mending.steps.iter().all(|step| step.host.is_none_or(|index| index < 2)));
        }
    }
}

#[test]
fn a_worker_that_lost_its_record_is_known_by_its_balancer() {
    let mut site = site(1, 1, 0..2);
    site.hosts[0].halt();
    let mut survey = site.survey();
    survey.facts.hosts[1].as_mut().unwrap().record = Record::default();
    assert!(survey.world().machines[1].is_member());
}

#[test]
fn a_clone_of_a_node_in_another_cluster_is_not_that_node() {
    for recorded in [true, false] {
        let mut site = site(1, 2, 0..2);
        site.shared_ca = true;
        let other = site.found();
        let original = site.hosts[1].system.clone();
        (site.hosts[2].system.hostname, site.hosts[2].system.machine_id) = (original.hostname, original.machine_id);
        site.enrol(other, 2, false, recorded);
        site.hosts[1].listed = None;
        let mut survey = site.survey();
        survey.facts.correct_records();
        refused(down::plan(&survey.world(), true), Exit::Refused, "another cluster");
    }
}

#[test]
fn with_every_master_lost_the_advice_is_a_restore() {
    for (settings, command) in [("", "`kbs restore FILE`"), ("backup: {to: /srv/backups}", "`kbs restore latest`")] {
        for is_off in [false, true] {
            let mut site = site(1, 1, 0..2);
            site.configure(settings);
            if is_off {
                site.hosts[0].link = Link::Off
            } else {
                site.wipe(0)
            }
            let survey = site.survey();
            let of_up = survey.up().map(drop).unwrap_err().0;
            let of_status = checkup::findings(&survey.inventory, &survey.facts, 0);
            let of_drain = survey.world().running().map(drop).unwrap_err();
            for said in [format!("{of_up:?}"), format!("{of_status:?}"), format!("{of_drain:?}")] {
                assert!(said.contains(command) && !said.contains("reset") && !said.contains("`kbs up`"), "{said}");
            }
        }
    }
}

//! Which cluster an inventory means, and which hosts are its own.

use super::site;
use crate::refused;
use crate::simulation::{Link, Site, Survey};
use kbs::backup::restore::{self, Source};
use kbs::base::Exit;
use kbs::cluster::health::checkup;
use kbs::cluster::membership::down;
use kbs::cluster::revive;
use kbs::facts::{API_CERTIFICATE, FileFacts, HostFacts, Record};
use kbs::kube::Component;
use kbs::model::standing::Standing;
use kbs::model::standing::name::Name;

fn name_refusal(survey: &Survey) -> Option<String> {
    Some(Name::found(&survey.inventory, &survey.facts)?.refusal(&survey.inventory)?.message)
}

fn host(survey: &mut Survey, index: usize) -> &mut HostFacts {
    survey.facts.hosts[index].as_mut().unwrap()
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

#[test]
fn with_the_api_down_kubeadms_name_is_a_choice_only_where_kbs_began_the_cluster() {
    for (server, record, is_refused) in [
        ("lb.example.com:6443", "cluster-ca any", false),
        ("lb.example.com:6443", "restored yes", false),
        ("lb.example.com:6443", "", true),
        ("127.0.0.1:7445", "cluster-ca any", true),
    ] {
        let mut site = site(1, 0, [0]);
        site.configure("name: prod");
        site.hosts[0].halt();
        let mut survey = site.survey();
        let master = host(&mut survey, 0);
        let manifest = FileFacts { text: Some("    - --cluster-name=kubernetes\n".into()), ..FileFacts::default() };
        master.files.insert(Component::ControllerManager.manifest(), manifest);
        master.kubelet_server = Some(format!("https://{server}"));
        master.record = Record::parse(&format!("origin kbs\n{record}"));
        assert_eq!(name_refusal(&survey).is_some(), is_refused, "{server} {record}");
    }
}

#[test]
fn down_leaves_a_worker_whose_cluster_lives_on_unlisted_masters() {
    let mut site = site(2, 1, [0, 2]);
    site.hosts[0].listed = None;
    site.configure("name: staging\napi: {external: 'lb.example.com:6443'}");
    let mut survey = site.survey();
    host(&mut survey, 1).kubelet_server = Some("https://lb.example.com:6443".into());
    assert!(down::plan(&survey.world(), false).is_ok());
    host(&mut survey, 1).extra.insert("remains".into(), "api answers\n".into());
    refused(down::plan(&survey.world(), true), Exit::Refused, "leaves it alone");
}

#[test]
fn clusters_behind_one_balancer_differ_by_its_port() {
    for (port, is_ours) in [(7443, true), (6443, false)] {
        let mut site = site(1, 1, []);
        (0..2).for_each(|host| site.enrol(0, host, host == 0, false));
        site.hosts[0].halt();
        let mut survey = site.survey();
        let certificate = FileFacts { text: Some(include_str!("apiserver.crt").into()), ..FileFacts::default() };
        host(&mut survey, 0).files.insert(API_CERTIFICATE.into(), certificate);
        host(&mut survey, 0).admin_server = Some("https://lb.example.com:7443".into());
        host(&mut survey, 1).kubelet_server = Some(format!("https://lb.example.com:{port}"));
        assert_eq!(survey.world().machines[1].is_member(), is_ours);
    }
}

#[test]
fn an_adopted_node_is_known_while_its_node_has_the_old_address() {
    for (is_ready, record, is_ours) in [(true, "readdress begun", true), (false, "", true), (true, "", false)] {
        let mut site = site(1, 1, []);
        (0..2).for_each(|host| site.enrol(0, host, host == 0, false));
        let mut survey = site.survey();
        let node = survey.facts.cluster.as_mut().unwrap().nodes.get_mut("node2").unwrap();
        (node.ready, node.addresses) = (is_ready, vec!["192.0.2.2".parse().unwrap()]);
        host(&mut survey, 1).kubelet_server = Some("https://192.0.2.1:6443".into());
        host(&mut survey, 1).record = Record::parse(record);
        assert_eq!(survey.world().machines[1].is_member(), is_ours);
    }
}

#[test]
fn a_restore_takes_the_running_clusters_word_for_a_worker() {
    let mut site = site(1, 1, []);
    (0..2).for_each(|host| site.enrol(0, host, host == 0, false));
    let mut survey = site.survey();
    host(&mut survey, 1).kubelet_server = Some("https://localhost:6443".into());
    let failure = restore::plan(&survey.world(), &Source::Survivor(0, Some("/old")), false, "kbs restore").err();
    assert!(!format!("{failure:?}").contains("another cluster"), "{failure:?}");
}

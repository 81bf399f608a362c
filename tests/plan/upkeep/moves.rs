//! Who moves in `readdress`, in which order, and what happens to the text of their files.

use crate::simulation::{Link, Site, Survey, address, name};
use crate::{refused, step, values, waits_for};
use kbs::base::{Exit, Failure};
use kbs::cluster::readdress::peers::UpdatePeers;
use kbs::cluster::readdress::{self, moves, text};
use kbs::facts::{Address, ETCD_MANIFEST, FileFacts, KUBELET_FLAGS, Key};
use kbs::graph::Plan;
use kbs::model::Scope;

/// Each of `changes` gives a host a new address, and takes the old one away unless it is `kept`.
fn moved(site: &Site, changes: &[(usize, &str)], kept: bool) -> Survey {
    let mut survey = site.survey();
    for (index, facts) in
        survey.facts.hosts.iter_mut().enumerate().filter_map(|(at, one)| Some((at, one.as_mut().ok()?)))
    {
        let flags = format!("KUBELET_KUBEADM_ARGS=\"--node-ip={}\"", address(index));
        facts.files.insert(KUBELET_FLAGS.into(), FileFacts { text: Some(flags), ..FileFacts::default() });
        if let Some(manifest) = facts.files.get_mut(ETCD_MANIFEST).and_then(|file| file.text.as_mut()) {
            *manifest +=
                &format!("- --name={}\n- --initial-advertise-peer-urls=https://{}:2380\n", name(index), address(index));
        }
        if let Some((_, new)) = changes.iter().find(|(host, _)| *host == index) {
            facts.addresses.retain(|_| kept);
            facts.addresses.push(Address { interface: "eth0".into(), net: format!("{new}/16").parse().unwrap() });
            (facts.login_address, facts.etcd_healthy) = (new.parse().ok(), facts.etcd_healthy && kept);
        }
    }
    if !kept && changes.iter().filter(|(host, _)| *host < 3).count() > 1 {
        survey.facts.cluster = None;
        survey.facts.hosts.iter_mut().flatten().for_each(|facts| facts.etcd_healthy = false);
    }
    survey
}

fn planned(survey: &Survey) -> Result<Plan, Failure> {
    readdress::plan(&survey.world(), &Scope::default(), 1)
}

fn told(plan: &Plan) -> Vec<(usize, String)> {
    let urls = |update: &UpdatePeers| update.0.values().cloned().collect::<Vec<_>>().join(" ").replace("https://", "");
    plan.steps.iter().filter_map(|step| Some((step.host?, urls(step.does()?)))).collect()
}

#[test]
fn nothing_moves_where_nothing_has_changed() {
    assert_eq!(planned(&moved(&Site::running(3, 1, ""), &[], false)).unwrap().steps.len(), 0);
}

#[test]
fn with_a_quorum_a_healthy_member_speaks_for_the_one_that_moved_once_its_data_is_saved() {
    let plan = planned(&moved(&Site::running(3, 1, ""), &[(0, "10.0.1.1")], false)).unwrap();
    assert_eq!(told(&plan), [(1, "10.0.1.1:2380".into())]);
    assert!(waits_for(&plan, step(&plan, 1, "etcd-peers"), step(&plan, 0, "save")));
    assert!(waits_for(&plan, step(&plan, 0, "readdress"), step(&plan, 1, "etcd-peers")));
    assert!(
        plan.steps.iter().all(|step| step.name != "etcd-detours" && (step.name != "readdress" || step.host == Some(0)))
    );
}

#[test]
fn with_no_quorum_calls_are_redirected_and_a_swap_goes_through_a_spare_port() {
    let site = Site::running(3, 1, "");
    let plan = planned(&moved(&site, &[(0, "10.0.1.1"), (1, "10.0.1.2")], false)).unwrap();
    assert!(values(&plan, 2, "detours").starts_with("10.0.0.1 2380 10.0.1.1 2380"));
    assert_eq!(told(&plan), [0, 1, 2].map(|host| (host, "10.0.1.1:2380 10.0.1.2:2380".into())));

    let plan = planned(&moved(&site, &[(0, "10.0.0.2"), (1, "10.0.0.1")], false)).unwrap();
    let stages: Vec<_> = told(&plan).into_iter().filter(|(host, _)| *host == 0).map(|(_, urls)| urls).collect();
    assert_eq!(stages, ["10.0.0.2:12380 10.0.0.1:12380", "10.0.0.2:2380 10.0.0.1:2380"]);
}

#[test]
fn masters_that_work_restart_one_at_a_time_and_never_at_the_quorums_cost() {
    let (mut site, changes) = (Site::running(3, 1, ""), [(0, "10.0.1.1"), (1, "10.0.1.2")]);
    let plan = planned(&moved(&site, &changes, true)).unwrap();
    assert!(waits_for(&plan, step(&plan, 1, "etcd-peers"), step(&plan, 0, "health")));
    site.hosts[2].link = Link::Off;
    refused(planned(&moved(&site, &changes, true)), Exit::Refused, "would cost the quorum");
    refused(planned(&moved(&site, &changes, false)), Exit::Unreachable, "Write the address that it has now");
}

#[test]
fn a_host_must_be_the_node_and_its_address_free() {
    let site = Site::running(3, 2, "");
    refused(planned(&moved(&site, &[(3, "10.0.0.5")], false)), Exit::Refused, "node5 has 10.0.0.5 too");
    assert!(planned(&moved(&site, &[(3, "10.0.0.5"), (4, "10.0.0.4")], false)).is_ok());
    let mut clone = moved(&site, &[(3, "10.0.1.4")], false);
    clone.facts.hosts[3].as_mut().unwrap().machine_id = "another".into();
    refused(planned(&clone), Exit::Refused, "another machine id");
    let mut absent = moved(&site, &[], false);
    absent.inventory.hosts[3].address = "10.0.9.9".parse().ok();
    refused(planned(&absent), Exit::Refused, "10.0.9.9 is on none of its interfaces");
}

#[test]
fn an_adopted_node_follows_another_login_address_only_when_it_is_named() {
    let mut survey = moved(&Site::running(3, 1, ""), &[(3, "10.9.0.4")], true);
    survey.facts.hosts[3].as_mut().unwrap().record = Default::default();
    let moves = |named| moves::all(&survey.world(), &named).unwrap()[3].pairs.len();
    assert_eq!([moves(Scope::default()), moves(Scope(Some([3].into())))], [0, 1]);
}

#[test]
fn another_login_address_needs_consent_and_does_not_count_beside_a_node_that_is_cut_off() {
    let mut survey = moved(&Site::running(3, 2, ""), &[(3, "10.9.0.4"), (4, "10.9.0.5")], true);
    assert_eq!(planned(&survey).unwrap().consent().count(), 2);
    survey.facts.hosts[4].as_mut().unwrap().addresses.remove(0);
    let plan = planned(&survey).unwrap();
    assert_eq!((plan.consent().count(), values(&plan, 3, "marks")), (0, String::new()));
    assert!(values(&plan, 4, "marks").contains("from 10.0.0.5"));
}

#[test]
fn a_master_that_moves_again_before_the_end_is_saved_and_announced_again() {
    let mut survey = moved(&Site::running(3, 1, ""), &[(0, "10.0.1.1")], false);
    ["begun", "from 10.0.2.1"]
        .iter()
        .for_each(|mark| survey.facts.hosts[0].as_mut().unwrap().record.add(Key::Readdress, mark));
    let plan = planned(&survey).unwrap();
    assert!(waits_for(&plan, step(&plan, 1, "etcd-peers"), step(&plan, 0, "save")));
}

#[test]
fn up_touches_no_node_whose_move_is_unfinished() {
    let mut site = Site::running(3, 1, "");
    site.hosts[1].noted.insert("readdress begun".into());
    refused(site.survey().up(), Exit::Refused, "run `kbs readdress`");
}

#[test]
fn only_whole_addresses_are_replaced() {
    let pairs = [("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.1"), ("fd00::1", "fd00:1::a")];
    let pairs = pairs.map(|(old, new)| (old.parse().unwrap(), new.parse().unwrap())).into();
    let old = "--a=10.0.0.1,fd00::1 https://10.0.0.2:2379 10.0.0.11 110.0.0.1 [fd00::1]:6443 fd00::11 host: fd00::1";
    let new =
        "--a=10.0.0.2,fd00:1::a https://10.0.0.1:2379 10.0.0.11 110.0.0.1 [fd00:1::a]:6443 fd00::11 host: fd00:1::a";
    assert_eq!(text::replaced(old, &pairs), new);
}

#[test]
fn clients_follow_a_master_or_the_declared_endpoint_and_leave_a_local_balancer() {
    let mut site = Site::running(3, 1, "");
    site.configure("api: {external: 'new.example.com:443'}");
    let survey = moved(&site, &[(0, "10.0.1.1")], false);
    let world = survey.world();
    let servers = moves::Servers::new(&world, &moves::all(&world, &Scope::default()).unwrap());
    for (old, new) in [
        ("    server: https://10.0.0.1:6443\n", "    server: https://10.0.1.1:6443\n"),
        ("controlPlaneEndpoint: \"old.example.com:6443\"\n", "controlPlaneEndpoint: 'new.example.com:443'\n"),
        ("  server: https://10.0.0.2:6443\n", "  server: https://10.0.0.2:6443\n"),
        ("  server: https://127.0.0.1:7445\n", "  server: https://127.0.0.1:7445\n"),
    ] {
        assert_eq!([old, new].map(|text| text::repointed(text, |at| servers.after(at))), [new, new]);
    }
}

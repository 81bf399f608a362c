//! Which name servers each host gives its pods.

use super::{Change, site, up};
use crate::simulation::{Site, file};
use crate::{refused, warns};
use kbs::base::Exit;
use kbs::facts::{HostFacts, Unit};
use kbs::host::kubelet::resolvers;
use kbs::kube::Pod;

const HOSTS: &str = "/etc/resolv.conf";
const SYSTEMDS: &str = "/run/systemd/resolve/resolv.conf";
const MANAGERS: &str = "/run/NetworkManager/no-stub-resolv.conf";
const KBSS: &str = "/etc/kbs/resolv.conf";
const REAL: &str = "nameserver 192.0.2.53\n";
const STUB: &str = "nameserver 127.0.0.53\n";

fn write(host: &mut HostFacts, path: &str, text: &str) {
    host.files.insert(path.into(), file(text));
}

fn unit(host: &mut HostFacts, name: &str, active: bool) {
    host.units.insert(format!("{name}.service"), Unit { active, exists: true, ..Unit::default() });
}

fn resolved_with(host: &mut HostFacts, own: &str, upstream: &str, active: bool) {
    write(host, HOSTS, own);
    write(host, SYSTEMDS, upstream);
    unit(host, "systemd-resolved", active);
}

fn resolved(host: &mut HostFacts) {
    resolved_with(host, STUB, REAL, true);
}

/// The flag that `up` has given the host's kubelet.
fn flag(site: &Site, host: usize) -> Option<&str> {
    let flags = site.hosts[host].system.text("/etc/sysconfig/kubelet").unwrap();
    flags.split_once("--resolv-conf=")?.1.split(['"', ' ']).next()
}

fn changes(site: &Site) -> Vec<&'static str> {
    site.survey().up().unwrap().changes().map(|step| step.name).collect()
}

/// As kubeadm leaves a cluster whose seeder runs systemd-resolved.
fn store_the_seeders(site: &mut Site) {
    site.clusters[0].stored.kubelet_config["resolvConf"] = SYSTEMDS.into();
}

#[test]
fn each_host_reads_its_own_list_whatever_the_seeder_has() {
    let mut mixed = site(0, "", resolved);
    let survey = mixed.survey();
    let world = survey.world();
    assert_eq!(resolvers::of(&world, &world.machines[1]).flag, Some(HOSTS));
    mixed.settle();
    assert_eq!([flag(&mixed, 0), flag(&mixed, 1)], [Some(SYSTEMDS), Some(HOSTS)]);
    assert_eq!(changes(&mixed), [""; 0]);
    store_the_seeders(&mut mixed);
    assert_eq!(changes(&mixed), [""; 0]);

    let mut reversed = site(1, "", resolved);
    reversed.settle();
    assert_eq!([0, 1, 2].map(|host| flag(&reversed, host)), [None, Some(SYSTEMDS), None]);
}

#[test]
fn a_cluster_that_stores_the_seeders_list_takes_a_host_without_it() {
    let mut site = Site::fresh(1, 0, "");
    resolved(&mut site.hosts[0].system);
    site.settle();
    store_the_seeders(&mut site);
    assert_eq!(changes(&site), [""; 0]);
    site.hosts.extend(Site::fresh(1, 1, "").hosts.pop());
    let survey = site.survey();
    let world = survey.world();
    assert_eq!(resolvers::of(&world, &world.machines[1]).flag, Some(HOSTS));
    assert!(survey.up().unwrap().changes().all(|step| step.host != Some(0) || step.name == "invite"));
}

#[test]
fn a_member_that_was_misled_is_cured_with_its_coredns() {
    let mut site = Site::running(1, 0, "");
    store_the_seeders(&mut site);
    site.clusters[0].stored.dns_pods =
        vec![Pod { name: "coredns-a".into(), node: "node1".into(), ready: true, started: Some(1), ..Pod::default() }];
    assert_eq!(changes(&site), ["kubelet", "dns"]);
    site.settle();
    assert_eq!((flag(&site, 0), changes(&site)), (Some(HOSTS), vec![]));
}

#[test]
fn the_best_list_is_found() {
    let cases: [(Change, _); 6] = [
        (|host| resolved_with(host, REAL, REAL, true), None),
        (|host| resolved_with(host, REAL, "# No DNS servers known.\n", true), Some(HOSTS)),
        (|host| resolved_with(host, "", REAL, true), Some(SYSTEMDS)),
        (|host| resolved_with(host, STUB, "nameserver fe80::1%2\nnameserver 192.0.2.53\n", true), Some(SYSTEMDS)),
        (
            |host| {
                write(host, HOSTS, "nameserver\t::1 # dnsmasq\n");
                write(host, MANAGERS, REAL);
                unit(host, "NetworkManager", true);
            },
            Some(MANAGERS),
        ),
        (|host| write(host, HOSTS, "search example.com\nnameserver 127.0.1.1\nnameserver 192.0.2.53\n"), Some(KBSS)),
    ];
    for (change, path) in cases {
        let mut site = site(1, "", change);
        site.settle();
        assert_eq!((flag(&site, 1), changes(&site)), (path, vec![]));
        let written = site.hosts[1].system.text(KBSS);
        assert!(written.is_none_or(|text| text.ends_with("search example.com\nnameserver 192.0.2.53\n")));
    }
}

#[test]
fn the_operators_choice_wins() {
    let flagged = "{nodeRegistration: {kubeletExtraArgs: [{name: resolv-conf, value: /etc/mine}]}}";
    for (settings, path) in [
        ("kubelet_args: {resolv-conf: /etc/mine}", Some("/etc/mine")),
        ("network: {dns: {upstream: [192.0.2.54]}}", Some(KBSS)),
        ("kubeadm: {kubelet: {resolvConf: /etc/mine}}", None),
        ("kubeadm: {kubelet: {resolvConf: /etc/resolv.conf}}", None),
    ] {
        let mut site = site(1, settings, resolved);
        site.settle();
        assert_eq!(flag(&site, 1), path, "{settings}");
        // Left out, a key means what runs.
        if settings.contains("upstream") || settings.contains("resolvConf: /etc/mine") {
            site.configure("");
            assert_eq!(changes(&site), [""; 0], "{settings}");
        }
    }
    let survey = site(1, &format!("kubeadm: {{join: {flagged}}}"), resolved).survey();
    let world = survey.world();
    assert_eq!(resolvers::of(&world, &world.machines[1]).flag, None);

    let theirs = format!("kubeadm: {{kubelet: {{resolvConf: {SYSTEMDS}}}}}");
    refused(up(0, &theirs, resolved), Exit::Failed, "resolv.conf is missing");
}

#[test]
fn a_flag_stays_where_the_operator_names_the_same_file() {
    let mut site = Site::fresh(1, 0, &format!("kubeadm: {{kubelet: {{resolvConf: {SYSTEMDS}}}}}"));
    resolved(&mut site.hosts[0].system);
    site.settle();
    let flags = site.hosts[0].system.files.get_mut("/etc/sysconfig/kubelet").unwrap();
    let text = flags.text.as_ref().unwrap().replace("=\"\"", &format!("=\"--resolv-conf={SYSTEMDS}\""));
    (flags.sha256, flags.text) = (kbs::base::sha256(&text), Some(text));
    assert_eq!((flag(&site, 0), changes(&site)), (Some(SYSTEMDS), vec![]));

    site.configure("kubeadm: {kubelet: {resolvConf: /etc/mine}}");
    site.settle();
    assert_eq!(flag(&site, 0), None);
}

const WITHOUT: [(Change, &str); 8] = [
    (|host| _ = host.files.remove(HOSTS), "is missing"),
    (|host| host.files.get_mut(HOSTS).unwrap().text = None, "lists no name server"),
    (|host| write(host, HOSTS, "#nameserver 192.0.2.53\nnameserver fe80::1%eth0\n"), "lists no name server"),
    (|host| write(host, HOSTS, "nameserver 127.8.0.1\nnameserver ::1\nnameserver 0.0.0.0\n"), "on loopback"),
    (|host| resolved_with(host, STUB, "", true), "knows of no other"),
    (|host| resolved_with(host, STUB, "nameserver 127.0.2.1\n", true), "knows of no other"),
    (|host| resolved_with(host, STUB, REAL, false), "`systemctl enable --now systemd-resolved`"),
    (|host| (host.files.remove(HOSTS), unit(host, "systemd-resolved", false)).1, "systemd-resolved is stopped"),
];

#[test]
fn a_host_with_no_name_server_is_named_until_the_inventory_gives_one() {
    for (change, words) in WITHOUT {
        refused(up(1, "", change), Exit::Failed, words);
        assert!(warns(&up(1, "ignore_checks: [NameServer]", change).unwrap(), "[NameServer]"));
        for cure in [
            "network: {dns: {upstream: [192.0.2.53]}}",
            "files: [{path: /etc/resolv.conf, content: nameserver 192.0.2.53}]",
        ] {
            assert_eq!(up(1, cure, change).unwrap().warnings, [], "{words}");
        }
    }
}

#[test]
fn a_member_that_loses_its_name_servers_gets_a_warning_and_no_restart() {
    let mut site = site(1, "", resolved);
    site.settle();
    resolved_with(&mut site.hosts[1].system, STUB, "", true);
    write(&mut site.hosts[2].system, HOSTS, "");
    let plan = site.survey().up().unwrap();
    assert!(warns(&plan, "knows of no other") && warns(&plan, "lists no name server"));
    assert_eq!(plan.changes().count(), 0);
}

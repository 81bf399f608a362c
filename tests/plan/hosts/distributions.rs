//! Each distribution as its makers ship it, from facts like its own.

use super::{Change, up};
use crate::simulation::Site;
use crate::snapshots::{files, outline};
use crate::{refused, step, values, waits_for, warns};
use kbs::base::{Exit, Version};
use kbs::facts::{Address, HostFacts, Program, Unit};
use kbs::graph::Plan;
use kbs::model::Setting;
use std::collections::BTreeSet;

fn system(host: &mut HostFacts, ids: &str, major: u32, glibc: u32, units: &[&str]) {
    (host.os_ids, host.os_major, host.glibc) = (ids.split(' ').map(Into::into).collect(), major, Some((2, glibc)));
    let running = Unit { active: true, enabled: true, exists: true, ..Unit::default() };
    host.units.extend(units.iter().map(|name| (format!("{name}.service"), running.clone())));
    (host.firewall.firewalld, host.operator) = (units.contains(&"firewalld"), "192.0.2.9".parse().ok());
    bring(host, &["curl", "tar", "gzip", "cmp", "find", "ip", "modprobe"]);
    host.unloaded_modules = ["overlay", "br_netfilter"].map(Into::into).into();
}

fn bring(host: &mut HostFacts, commands: &[&str]) {
    host.commands.extend(commands.iter().map(|name| (name.to_string(), format!("/usr/bin/{name}"))));
}

fn with_selinux(host: &mut HostFacts) {
    host.selinux = true;
    host.booleans_off = ["haproxy_connect_any", "keepalived_connect_any"].map(Into::into).into();
    bring(host, &["restorecon"]);
}

fn enterprise(host: &mut HostFacts, ids: &str, major: u32, glibc: u32) {
    system(host, ids, major, glibc, &["NetworkManager", "firewalld"]);
    with_selinux(host);
}

fn rocky_10(host: &mut HostFacts) {
    system(host, "rocky rhel centos fedora", 10, 39, &["NetworkManager", "nm-cloud-setup"]);
    with_selinux(host);
    (host.kernel, host.missing_modules) = ("6.12.0-55.el10.x86_64".into(), ["br_netfilter".into()].into());
}

fn with_runtime(host: &mut HostFacts, version: Version) {
    for name in ["containerd", "runc"] {
        host.programs
            .insert(name.into(), Program { path: format!("/usr/bin/{name}"), package: None, version: Some(version) });
    }
}

fn flatcar(host: &mut HostFacts) {
    system(host, "flatcar coreos", 4230, 38, &["systemd-networkd"]);
    (host.usr_read_only, host.local_read_only, host.selinux) = (true, true, true);
    bring(host, &["iptables"]);
    with_runtime(host, Version::new(1, 7, 23));
}

fn raspberry_pi(host: &mut HostFacts) {
    system(host, "debian", 12, 36, &["NetworkManager"]);
    (host.arch, host.swap, host.cmdline_file) = ("aarch64".into(), true, Some("/boot/firmware/cmdline.txt".into()));
}

const DISTRIBUTIONS: [(&str, Change); 12] = [
    ("debian_13", |host| system(host, "debian", 13, 41, &["systemd-networkd"])),
    ("ubuntu_with_ufw", |host| {
        system(host, "ubuntu debian", 24, 39, &["systemd-networkd"]);
        (host.firewall.ufw, host.swap) = (true, true);
    }),
    ("raspberry_pi_os", raspberry_pi),
    ("amazon_linux_2023", |host| {
        system(host, "amzn fedora", 2023, 34, &["systemd-networkd"]);
        with_selinux(host);
    }),
    ("alma_8_with_cgroup_v2", |host| enterprise(host, "almalinux rhel centos fedora", 8, 28)),
    ("rocky_9", |host| enterprise(host, "rocky rhel centos fedora", 9, 34)),
    ("rhel_9_hardened", |host| {
        enterprise(host, "rhel fedora", 9, 34);
        system(host, "rhel fedora", 9, 34, &["firewalld", "fapolicyd"]);
    }),
    ("rocky_10_cloud_image", rocky_10),
    ("fedora_42", |host| {
        enterprise(host, "fedora", 42, 41);
        host.swap = true;
    }),
    ("opensuse_leap_15", |host| system(host, "opensuse-leap suse opensuse", 15, 38, &["firewalld"])),
    ("opensuse_microos", |host| {
        system(host, "opensuse-microos suse opensuse", 20261201, 42, &["NetworkManager"]);
        with_selinux(host);
        bring(host, &["iptables"]);
        host.usr_read_only = true;
    }),
    ("flatcar", flatcar),
];

/// After the first, a snapshot has only the files that no earlier one has.
#[test]
fn the_two_line_inventory_has_a_plan_on_each() {
    let mut seen = BTreeSet::new();
    for (name, stock) in DISTRIBUTIONS {
        let mut site = Site::fresh(1, 0, "");
        stock(&mut site.hosts[0].system);
        let plan = site.survey().up().unwrap();
        let path = "../../snapshots/distributions";
        insta::with_settings!({snapshot_path => path, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, outline(&plan) + "\n" + &files(&plan, &mut seen));
        });
    }
}

#[test]
fn a_read_only_host_gets_no_package_and_nothing_in_usr() {
    let plan = up(1, "", flatcar).unwrap();
    let paths = values(&plan, 1, "items") + "\n" + &values(&plan, 1, "writing");
    assert!(
        paths.contains("/opt/bin/kubelet") && paths.contains("/etc/kbs/relay.sh") && !paths.contains("/usr/"),
        "{paths}"
    );
    assert_eq!(values(&plan, 1, "packages"), "");
    assert!(warns(&plan, "use `version: 1.35`"));
    refused(up(0, "api: {vip: 10.0.0.100}", flatcar), Exit::Failed, "lacks keepalived");
}

#[test]
fn the_policy_comes_before_any_program_and_the_modules_before_modprobe() {
    let plan = up(1, "", rocky_10).unwrap();
    for later in ["selinux", "kubernetes", "runtime", "cni-plugins"] {
        assert!(waits_for(&plan, step(&plan, 1, later), step(&plan, 1, "selinux-policy")), "{later}");
    }
    assert!(waits_for(&plan, step(&plan, 1, "kernel"), step(&plan, 1, "extra-packages")));
}

#[test]
fn a_members_defences_are_left_as_they_are() {
    let mut site = Site::running(1, 1, "");
    let host = &mut site.hosts[1].system;
    with_selinux(host);
    host.units.insert("fapolicyd.service".into(), Unit { active: true, ..Unit::default() });
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
}

#[test]
fn only_debians_policy_needs_a_context_for_the_kubelet() {
    let has_context =
        |change: Change| files(&up(1, "", change).unwrap(), &mut BTreeSet::new()).contains("SELinuxContext");
    assert!(has_context(with_selinux));
    assert!(!has_context(rocky_10));
    assert!(!has_context(|_| ()));
}

#[test]
fn a_new_check_does_not_move_the_floating_address() {
    for (path, verb) in [("/etc/kbs/vip-check.sh", "start"), ("/etc/kbs/keepalived.conf", "restart")] {
        let mut site = Site::running(1, 0, "api: {vip: 10.0.0.100}");
        site.hosts[0].system.files.get_mut(path).unwrap().sha256 = "an earlier release's".into();
        assert_eq!(values(&site.survey().up().unwrap(), 0, "verb"), verb);
    }
}

#[test]
fn a_raspberry_pi_is_told_what_to_change() {
    let unfit: [(Change, _); 2] = [
        (|host| host.memory_cgroup = false, "to /boot/firmware/cmdline.txt"),
        (|host| host.is_32_bit = true, "32-bit"),
    ];
    for (change, words) in unfit {
        let pi = |host: &mut HostFacts| (raspberry_pi(host), change(host)).1;
        refused(up(1, "", pi), Exit::Failed, words);
    }
}

#[test]
fn cgroup_v1_on_any_node_stops_an_upgrade_before_it_begins() {
    let mut site = Site::fresh(1, 2, "");
    site.version = Version::new(1, 34, 3);
    site.settle();
    site.hosts[2].system.cgroup_v2 = false;
    let survey = site.survey();
    let to = |minor, patch| survey.upgrade(Setting { version: Version::new(1, minor, patch), ..survey.setting() });
    refused(to(35, 0), Exit::Refused, "cgroup v1");
    assert!(to(34, 4).is_ok());
}

#[test]
fn hosts_without_ipv4_get_ipv6_ranges() {
    let mut site = Site::fresh(1, 0, "");
    site.hosts[0].system.addresses = vec![Address { interface: "eth0".into(), net: "2001:db8::1/64".parse().unwrap() }];
    let config = values(&site.survey().up().unwrap(), 0, "config");
    assert!(
        ["fd00:10:244::/56", "fd00:10:96::/112", "2001:db8::1"].iter().all(|text| config.contains(text)),
        "{config}"
    );
}

#[test]
fn cgroup_v1_needs_one_word_for_both_the_kubelet_and_kubeadm() {
    const ALLOWED: &str = "kubeadm: {kubelet: {failCgroupV1: false}}";
    let is_let_through = |plan: &Plan, host| values(plan, host, "ignored").contains("SystemVerification");
    let plan = up(1, ALLOWED, |host| host.cgroup_v2 = false).unwrap();
    assert!(is_let_through(&plan, 1) && !is_let_through(&plan, 2));

    let mut site = Site::fresh(1, 1, ALLOWED);
    site.version = Version::new(1, 34, 3);
    site.settle();
    site.hosts[1].system.cgroup_v2 = false;
    let survey = site.survey();
    let plan = survey.upgrade(Setting { version: Version::new(1, 35, 0), ..survey.setting() }).unwrap();
    assert!(is_let_through(&plan, 1) && !is_let_through(&plan, 0));

    // Its kubelet would exit, whatever kubeadm ignores.
    let mut site = Site::running(1, 0, "ignore_checks: [SystemVerification]");
    site.hosts.extend(Site::fresh(1, 1, "").hosts.pop());
    site.hosts[1].system.cgroup_v2 = false;
    refused(site.survey().up(), Exit::Refused, "failCgroupV1: false");
    site.configure(ALLOWED);
    assert!(is_let_through(&site.survey().up().unwrap(), 1));
}

#[test]
fn each_flavour_of_kernel_gets_its_own_modules() {
    for (kernel, package) in [
        ("6.12.0-55.el10.x86_64", "kernel-modules-extra-6.12.0-55.el10.x86_64"),
        ("6.12.0-55.el10.aarch64+64k", "kernel-64k-modules-extra-6.12.0-55.el10.aarch64"),
        ("6.12.0-1.el10uek.x86_64", "kernel-uek-modules-extra-6.12.0-1.el10uek.x86_64"),
    ] {
        let plan = up(1, "", |host| (rocky_10(host), host.kernel = kernel.into()).1).unwrap();
        assert!(values(&plan, 1, "packages").lines().any(|line| line == package), "{kernel}");
    }
}

#[test]
fn locksmithd_is_stopped_unless_it_is_wanted() {
    let with_locksmithd = |host: &mut HostFacts| {
        host.units.insert("locksmithd.service".into(), Unit { active: true, ..Unit::default() });
    };
    for (settings, is_stopped) in [("", true), ("ignore_checks: [Locksmith]", false)] {
        let plan = up(1, settings, with_locksmithd).unwrap();
        assert_eq!(values(&plan, 1, "writing").contains("locksmithd.service.d"), is_stopped);
        assert!(!values(&plan, 2, "writing").contains("locksmithd"));
    }

    let mut site = Site::running(1, 1, "");
    with_locksmithd(&mut site.hosts[1].system);
    site.settle();
    site.hosts[1].system.units.remove("locksmithd.service");
    assert_eq!(site.survey().up().unwrap().changes().count(), 0);
}

//! What preflight says of a host, and what is installed on it.

mod distributions;
mod firewall;
mod keys;
mod resolvers;

use crate::simulation::Site;
use crate::{refused, values, warns};
use kbs::base::{Exit, Failure, Version};
use kbs::facts::{Address, HostFacts};
use kbs::graph::Plan;

type Change = fn(&mut HostFacts);

/// A master and two workers, with `change` made to one.
fn site(host: usize, settings: &str, change: impl Fn(&mut HostFacts)) -> Site {
    let mut site = Site::fresh(1, 2, settings);
    change(&mut site.hosts[host].system);
    site
}

fn up(host: usize, settings: &str, change: impl Fn(&mut HostFacts)) -> Result<Plan, Failure> {
    site(host, settings, change).survey().up()
}

fn on(interface: &str, net: &str) -> Address {
    Address { interface: interface.into(), net: net.parse().unwrap() }
}

#[test]
fn an_unfit_host_is_named_unless_the_check_is_ignored() {
    let cases: [(&str, Change); 10] = [
        ("NumCPU", |host| host.cpus = 1),
        ("Mem", |host| host.memory_mib = 1699),
        ("Disk", |host| host.disk_mib = 2047),
        ("Modules", |host| host.missing_modules = ["br_netfilter".into()].into()),
        ("SystemVerification", |host| host.cgroup_v2 = false),
        ("MemoryCgroup", |host| host.memory_cgroup = false),
        ("Port-8081", |host| host.ports = [8081].into()),
        ("ClockSkew", |host| host.clock_offset = -300),
        ("Port-6443", |host| host.ports = [6443].into()),
        ("Architecture", |host| host.arch = "riscv64".into()),
    ];
    for (check, change) in cases {
        let tag = format!("[{check}]");
        refused(up(0, "ignore_checks: [Swap]", change), Exit::Failed, &tag);
        for spelling in [check, &check.to_lowercase(), &check.to_uppercase(), "All"] {
            assert!(warns(&up(0, &format!("ignore_checks: [{spelling}]"), change).unwrap(), &tag), "{spelling}");
        }
    }
}

#[test]
fn some_checks_hold_only_for_masters_or_newer_releases() {
    assert_eq!(up(1, "", |host| (host.cpus, host.memory_mib) = (1, 512)).unwrap().warnings, []);
    for (minor, fits) in [(34, true), (35, false)] {
        let mut site = site(1, "", |host| host.cgroup_v2 = false);
        site.version = Version::new(1, minor, 0);
        assert_eq!(site.survey().up().is_ok(), fits, "1.{minor}");
    }
}

#[test]
fn clocks_are_compared_with_each_other() {
    assert!(warns(&up(1, "", |host| host.clock_offset = 60).unwrap(), "60 s ahead"));
    let mut site = Site::fresh(1, 2, "");
    site.hosts.iter_mut().for_each(|host| host.system.clock_offset = 9000);
    assert_eq!(site.survey().up().unwrap().warnings, []);
}

#[test]
fn mistakes_in_the_inventory_cannot_be_ignored() {
    let cases: [(&str, Change); 5] = [
        ("10.0.0.1 and 10.0.0.2 have the same product UUID", |host| host.product_uuid = "uuid-0".into()),
        ("10.0.0.1 and 10.0.0.2 have the same machine-id", |host| host.machine_id = "machine-0".into()),
        ("10.0.0.1 and 10.0.0.2 have the same node name", |host| host.hostname = "NODE1".into()),
        ("Set `nodename`", |host| host.hostname = "db_1".into()),
        ("lies in the cluster's range 10.96.0.0/12", |host| host.addresses = vec![on("eth0", "10.100.0.2/24")]),
    ];
    for (words, change) in cases {
        refused(up(1, "ignore_checks: all", change), Exit::Usage, words);
    }
}

#[test]
fn hosts_that_report_no_product_uuid_are_not_twins() {
    let mut site = Site::fresh(1, 2, "");
    site.hosts.iter_mut().for_each(|host| host.system.product_uuid.clear());
    assert!(site.survey().up().is_ok());
}

#[test]
fn a_hostname_is_lowered() {
    assert_eq!(values(&up(1, "", |host| host.hostname = "Web-1".into()).unwrap(), 1, "nodename"), "web-1");
}

#[test]
fn the_pod_range_must_hold_old_and_new_nodes() {
    let mut site = Site::running(1, 1, "network: {pods: 10.128.0.0/23}");
    assert!(site.survey().up().is_ok());
    site.hosts.extend(Site::fresh(1, 2, "").hosts.pop());
    refused(site.survey().up(), Exit::Usage, "10.128.0.0/23 holds 2 nodes, not 3");
}

#[test]
fn a_device_with_data_is_refused_whatever_is_ignored() {
    let taken: Change = |host| _ = host.extra.insert("storage".into(), "device\t/dev/sdb\ttaken\tholds LVM\n".into());
    for ignored in ["StorageDevice", "all"] {
        let settings =
            format!("ignore_checks: {ignored}\nstorage: {{local: [{{path: /mnt/a, size: 1Gi, device: /dev/sdb}}]}}");
        refused(up(0, &settings, taken), Exit::Refused, "/dev/sdb holds LVM");
    }
}

#[test]
fn swap_is_turned_off_unless_it_is_ignored() {
    for (settings, off, ignored) in [("", true, false), ("ignore_checks: [SWAP]", false, true)] {
        let plan = up(1, settings, |host| host.swap = true).unwrap();
        assert_eq!((warns(&plan, "[Swap]"), values(&plan, 1, "swap_off").contains("yes")), (off, off));
        assert_eq!(values(&plan, 1, "ignored").contains("swap"), ignored);
    }
}

#[test]
fn the_address_comes_from_the_node_range_else_the_login_else_the_default_route() {
    let cases = [
        ("", "192.168.5.1", "192.168.5.1"),
        // Behind NAT, the login's address is on no interface.
        ("", "203.0.113.9", "10.0.0.1"),
        ("network: {nodes: 172.20.0.0/24}", "192.168.5.1", "172.20.0.1"),
    ];
    for (settings, login, chosen) in cases {
        let mut site = Site::fresh(1, 0, settings);
        let host = &mut site.hosts[0].system;
        host.addresses = vec![on("eth1", "192.168.5.1/24"), on("eth2", "172.20.0.1/24"), on("eth0", "10.0.0.1/24")];
        host.login_address = login.parse().ok();
        let config = values(&site.survey().up().unwrap(), 0, "config");
        for key in ["advertiseAddress", "value"] {
            assert!(config.contains(&format!("\"{key}\": \"{chosen}\"")), "{chosen}: {config}");
        }
    }
    refused(up(0, "network: {nodes: 172.20.0.0/24}", |_| {}), Exit::Usage, "[Address]");
}

#[test]
fn each_host_gets_binaries_that_run_on_it() {
    let plan = up(1, "", |host| host.arch = "aarch64".into()).unwrap();
    for (host, own, other) in [(0, "amd64", "arm64"), (1, "arm64", "amd64")] {
        let downloads = values(&plan, host, "downloads");
        assert!(downloads.contains(&format!("{own}/kubelet")) && !downloads.contains(other), "{downloads}");
    }
    for (glibc, is_static) in [(Some((2, 34)), true), (Some((2, 35)), false), (None, true)] {
        let plan = up(1, "", |host| host.glibc = glibc).unwrap();
        assert_eq!(values(&plan, 1, "downloads").contains("containerd-static"), is_static, "{glibc:?}");
    }
}

#[test]
fn packages_have_their_distributions_names() {
    let cases = [
        ("debian", ["iproute2", "conntrack"]),
        ("rhel", ["iproute", "conntrack-tools"]),
        ("suse", ["iproute2", "conntrack-tools"]),
    ];
    for (family, names) in cases {
        let mut site = site(1, "", |host| host.os_ids = vec![family.into()]);
        site.version = Version::new(1, 31, 0);
        let packages = values(&site.survey().up().unwrap(), 1, "packages");
        assert!(names.iter().all(|name| packages.lines().any(|line| line == *name)), "{family:?}: {packages}");
    }
}

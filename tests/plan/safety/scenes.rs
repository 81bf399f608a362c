//! Sites on which stages have work. A stage that has none on any of them fails the test of cuts, and needs one more.

use super::{adoptions, marks, outer_etcd, rollbacks};
use crate::simulation::{Host, Site, file};
use kbs::base::Version;
use kbs::facts::{KUBELET_FLAGS, Membership};
use kbs::inventory::Role;
use kbs::kube::HostPort;
use kbs::procedure::rollback;

pub const WORKER: usize = 3;
/// A bare host that the inventory does not list.
pub const SPARE: usize = 4;

fn with_a_spare(mut site: Site) -> Site {
    site.hosts.push(Host { listed: None, ..Host::new(SPARE, Role::Worker) });
    site
}

fn changed(site: &Site, change: impl Fn(&mut Site)) -> Site {
    let mut site = site.clone();
    change(&mut site);
    site
}

fn owe_much(site: &mut Site) {
    site.clusters[0].stored.settings.insert("rotating-from".into(), "kbs-1".into());
    site.clusters[0].stored.host_ports = vec![HostPort::Tcp(7946)];
}

fn boot(site: &mut Site) {
    for host in &mut site.hosts[..3] {
        host.halt();
        host.system.boot_id = marks::BOOTING.into();
    }
}

fn common(running: &Site) -> Vec<(&'static str, Site)> {
    let newer = format!("version: {}", Version { patch: running.version.patch + 1, ..running.version });
    let half_joined = |site: &mut Site| {
        owe_much(site);
        site.tie(2).stage = Membership::Joining;
    };
    vec![
        ("bare hosts", Site::fresh(3, 1, "")),
        ("a healthy cluster", running.clone()),
        ("a newer version", changed(running, |site| site.configure(&newer))),
        ("new keys and ports", changed(running, owe_much)),
        ("masters down", changed(running, |site| site.hosts[..3].iter_mut().for_each(Host::halt))),
        ("masters booting", changed(running, boot)),
        ("new keys and a half-joined master", changed(running, half_joined)),
        ("a worker moved", changed(running, |site| marks::renumber(site, WORKER))),
        ("a master moved", changed(running, |site| marks::renumber(site, 1))),
    ]
}

fn migrations(running: &Site) -> Vec<(&'static str, Site)> {
    let asking = |site: &Site, settings| changed(site, |site| site.configure(settings));
    let ranges = "api: {external: k8s.example.com}\nnetwork: {pods: 10.128.0.0/16, services: 10.97.0.0/16}";
    let rename = |site: &mut Site| {
        for (index, name) in [(1, "second"), (WORKER, "fourth")] {
            let host = &mut site.hosts[index];
            let flags = file(&format!("KUBELET_KUBEADM_ARGS=\"--hostname-override={}\"", host.name()));
            host.system.files.insert(KUBELET_FLAGS.into(), flags);
            host.nodename = Some(name.into());
        }
    };
    vec![
        ("an endpoint and ranges", asking(running, ranges)),
        (
            "a domain and a virtual IP",
            asking(running, "api: {vip: 10.0.0.100}\nnetwork: {dns: {domain: k8s.example.com}}"),
        ),
        ("another pod network", asking(&Site::running(3, 1, "network: {cni: bridge}"), "network: {cni: flannel}")),
        ("an external etcd", asking(&changed(running, |site| outer_etcd::put(site, outer_etcd::AWAY)), "etcd: off")),
        ("new names", changed(running, rename)),
        ("a worker to be a master", changed(running, |site| site.hosts[WORKER].listed = Some(Role::Master))),
        ("a master to be a worker", changed(running, |site| site.hosts[2].listed = Some(Role::Worker))),
    ]
}

fn adoptions(running: &Site) -> Vec<(&'static str, Site)> {
    let foreign = changed(running, adoptions::lay_out_otherwise);
    let with_services = |site: &mut Site| {
        outer_etcd::put(site, outer_etcd::SERVICE);
        site.clusters[0].stored.config["controlPlaneEndpoint"] = "10.0.0.1:6443".into();
    };
    vec![
        ("half-moved certificates", changed(&foreign, adoptions::half_move_the_certificates)),
        ("etcd as a service, and a master as the endpoint", changed(&foreign, with_services)),
        ("another layout", foreign),
    ]
}

fn rollbacks(running: &Site) -> Vec<(&'static str, Site)> {
    let patched = rollbacks::upgraded(running, "1.37.4", None);
    vec![
        ("a patch", patched.clone()),
        ("a patch and more", changed(&patched, owe_much)),
        ("a patch, booting", changed(&patched, boot)),
        ("a minor", rollbacks::upgraded(&rollbacks::at("1.36.7"), "1.37.3", None)),
    ]
}

/// Those that any procedure may refuse, and those that were made for this one.
pub fn of(procedure: &str, is_exhaustive: bool) -> [Vec<(&'static str, Site)>; 2] {
    let mut running = Site::fresh(3, 1, "");
    running.hosts.iter_mut().for_each(|host| host.system.firewall.ufw = true);
    running.settle();
    let stopped_for_long = |site: &mut Site| {
        (0..=WORKER).for_each(|host| marks::outage(site, host, "end-etcd"));
        site.hosts[WORKER].system.time = 1;
    };
    let own = match procedure {
        "start" => vec![("a kubelet's certificate expired", changed(&running, stopped_for_long))],
        "migrate" => migrations(&running),
        "adopt" => adoptions(&running),
        rollback::NAME => rollbacks(&running),
        _ => Vec::new(),
    };
    let mut common = common(&running);
    if is_exhaustive && procedure != "migrate" {
        common.extend(migrations(&running));
    }
    [common, own].map(|scenes| scenes.into_iter().map(|(name, site)| (name, with_a_spare(site))).collect())
}

//! What the steps of long work leave on a site, for the next command to find.

use crate::simulation::{Action, Etcd, Site, Survey, action, file};
use kbs::cluster::security::keys;
use kbs::facts::{Address, ENCRYPTION_CONFIG, ETCD_MANIFEST, KUBELET_FLAGS};
use kbs::graph::Step;
use kbs::kube::HostPort;
use std::collections::BTreeSet;

/// The boot of a halted host that comes up by itself while kbs waits.
pub const BOOTING: &str = "booting";

fn pin_address(site: &mut Site, host: usize) {
    let flags = format!("KUBELET_KUBEADM_ARGS=\"--node-ip={}\"", site.hosts[host].address);
    site.hosts[host].system.files.insert(KUBELET_FLAGS.into(), file(&flags));
}

/// Gives the host another address, of which its node knows nothing.
pub fn renumber(site: &mut Site, host: usize) {
    pin_address(site, host);
    let net = format!("10.0.1.{}/16", host + 1).parse::<ipnet::IpNet>().unwrap();
    site.hosts[host].system.addresses = vec![Address { interface: "eth0".into(), net }];
    site.hosts[host].system.login_address = Some(net.addr());
    if let Etcd::Running(id) = site.tie(host).etcd {
        site.tie(host).etcd = Etcd::Stopped(id);
    }
}

/// With each etcd's name and address, which a move reads.
pub fn survey(site: &Site) -> Survey {
    let mut survey = site.survey();
    for (facts, host) in survey.facts.hosts.iter_mut().zip(&survey.hosts) {
        let host = &site.hosts[*host];
        let is_moving = host.system.login_address != Some(host.address) || host.noted.contains("readdress begun");
        let manifest = facts.as_mut().ok().and_then(|facts| facts.files.get_mut(ETCD_MANIFEST)?.text.as_mut());
        if let Some(text) = manifest.filter(|_| is_moving) {
            let (name, address) = (host.name(), host.address);
            *text += &format!("flags:\n- --name={name}\n- --initial-advertise-peer-urls=https://{address}:2380\n");
        }
    }
    super::outer_etcd::hide(site, &mut survey);
    survey
}

/// What the host says when it is asked for the Secrets' keys.
pub fn keys_on(site: &Site, host: usize) -> String {
    let text = site.hosts[host].system.text(ENCRYPTION_CONFIG).map_or(keys::first("first"), Into::into);
    format!("fresh\nfound\n{text}")
}

fn drop_lines(record: &mut BTreeSet<String>, start: &str) {
    record.retain(|line| !line.starts_with(start));
}

/// A step of `stop` or `start`.
pub fn outage(site: &mut Site, host: usize, step: &str) {
    let phase = match step {
        "halt" => Some("stopping"),
        "end-etcd" | "flush" => Some("stopped"),
        "wake" => Some("starting"),
        "release" => Some("started"),
        "started" => None,
        _ => return,
    };
    match step {
        "halt" => site.hosts[host].system.units.entry("kubelet.service".into()).or_default().active = false,
        "end-etcd" | "flush" => site.hosts[host].halt(),
        "wake" => site.start_kubelet(host),
        _ => {}
    }
    drop_lines(&mut site.hosts[host].noted, "outage ");
    site.hosts[host].noted.extend(phase.map(|phase| format!("outage {phase}")));
}

/// `is_done` is false for a step that is cut off near its end.
pub fn leave(site: &mut Site, host: usize, step: &Step, is_done: bool) {
    if is_done {
        super::migrations::leave(site, host, step);
        super::adoptions::leave(site, host, step);
        super::outer_etcd::leave(site, host, step);
    }
    let ports = &mut site.clusters.first_mut().map(|cluster| &mut cluster.stored.host_ports);
    ports.iter_mut().filter(|_| step.name == "manifest").for_each(|ports| **ports = vec![HostPort::Tcp(9100)]);
    if step.name == "await-master" && site.hosts[host].system.boot_id == BOOTING {
        site.start_kubelet(host);
    }
    let Some(script) = crate::script(step) else { return };
    if is_done {
        outage(site, host, step.name);
    }
    let value = |name| script.value(name).unwrap_or("");
    if let Some(text) = script.value("keys") {
        site.hosts[host].system.files.insert(ENCRYPTION_CONFIG.into(), file(text));
    }
    if step.name == "readdress" {
        let new = site.hosts[host].system.login_address.unwrap();
        site.hosts[host].address = new;
        site.clusters[0].nodes.get_mut(&host).unwrap().addresses = vec![new];
        pin_address(site, host);
        if let Etcd::Stopped(id) = site.tie(host).etcd {
            site.tie(host).etcd = Etcd::Running(id);
        }
    }
    let record = &mut site.hosts[host].noted;
    record.extend(value("marks").lines().map(|mark| format!("readdress {mark}")));
    if let Some(progress) = script.value("progress").filter(|_| is_done) {
        drop_lines(record, "authorities ");
        record.insert(format!("authorities {progress}"));
    }
    if let Some(last) = script.value("last_upgrade").filter(|last| !last.is_empty() && (is_done || step.name != "init"))
    {
        drop_lines(record, "last-upgrade ");
        record.insert(format!("last-upgrade {last}"));
    }
    match step.name {
        "reset" if is_done => drop_lines(record, "upgrading "),
        "readdress" if is_done => drop_lines(record, "readdress files"),
        "record" if script.value("mark").is_some() => drop_lines(record, &format!("readdress {}", value("mark"))),
        "mark" => {
            drop_lines(record, "restoring ");
            record.extend(value("command").lines().map(|command| format!("restoring {command}")));
        }
        "restore" if matches!(action(step), Action::RestoreEtcd { .. }) => {
            record.insert("pending restore".into());
            if is_done && value("in_place") == "yes" {
                drop_lines(record, "restoring ");
            }
        }
        "init" if is_done => drop_lines(record, "restoring "),
        "restored" => drop_lines(record, "pending restore"),
        "reboot" => {
            record.insert(format!("rebooted {} {} {}", value("selection"), value("run"), value("from")));
            site.hosts[host].system.boot_id += "+";
        }
        _ => {}
    }
}

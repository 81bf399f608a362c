//! The sites that the search starts from, and what befalls them.

use super::dice::Dice;
use crate::simulation::{Disk, Etcd, Host, Link, Site, Tie};
use kbs::facts::Membership;
use kbs::inventory::Role;

pub fn site(dice: &mut Dice) -> Site {
    let mut site = Site::fresh(dice.pick(&[1, 2, 3, 3, 4, 5]), dice.below(3), "");
    site.shared_ca = dice.one_in(2);
    let (cluster, recorded, built) = (site.found(), !dice.one_in(4), !dice.one_in(5));
    for host in 0..site.hosts.len() {
        if built && !dice.one_in(5) {
            site.enrol(cluster, host, site.hosts[host].listed == Some(Role::Master), recorded);
        }
    }
    site
}

/// Whether another host has its name or address.
pub fn has_twin(site: &Site, host: usize) -> bool {
    let own = &site.hosts[host];
    site.hosts.iter().filter(|other| other.name() == own.name() || other.address == own.address).count() > 1
}

pub fn may_unlist(site: &Site, host: usize) -> bool {
    (0..site.hosts.len()).any(|other| other != host && site.hosts[other].listed == Some(Role::Master))
}

/// Lists a fresh host with the name or the address of the master `host`, which is away or no longer listed.
fn add_twin(site: &mut Site, dice: &mut Dice, host: usize) -> &'static str {
    let mut twin = Host::new(site.hosts.len(), dice.pick(&[Role::Master, Role::Worker]));
    let (same_name, same_address, what) = dice.pick(&[
        (true, false, "its name taken"),
        (true, false, "its name taken"),
        (false, true, "its address taken"),
        (true, true, "its name and address taken"),
    ]);
    let name = if same_name { site.hosts[host].name() } else { twin.name() }.to_owned();
    twin.pose_as(&name, if same_address { site.hosts[host].address } else { twin.address });
    site.hosts[host].link = dice.pick(&[Link::Off, Link::Off, Link::NoLogin]);
    if may_unlist(site, host) && dice.one_in(2) {
        site.hosts[host].listed = None;
    }
    site.hosts.push(twin);
    what
}

/// A host stays off for good once a later one has its address.
fn is_displaced(site: &Site, host: usize) -> bool {
    site.hosts[host + 1..].iter().any(|later| later.address == site.hosts[host].address)
}

pub fn fault(site: &mut Site, dice: &mut Dice) -> String {
    let host = if dice.one_in(4) { 0 } else { dice.below(site.hosts.len()) };
    site.tick();
    let master = site.hosts[host].listed == Some(Role::Master);
    let tie = site.hosts[host].tie;
    let what = match (dice.below(20), tie) {
        _ if is_displaced(site, host) => "nothing",
        (0 | 1, _) => {
            site.hosts[host].link = dice.pick(&[Link::Off, Link::Off, Link::NoLogin]);
            "unreachable"
        }
        (2, _) => {
            site.hosts.iter_mut().for_each(|host| host.link = Link::Up);
            "all back"
        }
        (3, _) => {
            site.wipe(host);
            "wiped"
        }
        (4, Some(Tie { etcd: Etcd::Running(id), .. })) => {
            site.tie(host).etcd = Etcd::Stopped(id);
            "etcd stopped"
        }
        (5, Some(Tie { etcd: Etcd::Running(_), stage: Membership::Member, .. })) => {
            site.tie(host).etcd = dice.pick(&[Etcd::Alone, Etcd::Absent]);
            "etcd's data lost"
        }
        (6, _) => {
            site.wipe(host);
            let cluster = site.found();
            site.enrol(cluster, host, master && !dice.one_in(4), !dice.one_in(3));
            "taken by another cluster"
        }
        (7 | 8, _) if may_unlist(site, host) => {
            site.hosts[host].listed = None;
            site.hosts[host].link = dice.pick(&[Link::Up, Link::Off]);
            "unlisted"
        }
        (9 | 10, None) if site.has_quorum(0) && !has_twin(site, host) => {
            site.bind(0, host, master, Membership::Joining, true);
            if master && site.clusters[0].seats.iter().all(|seat| seat.host != host) {
                site.seat(host, true);
            }
            "join cut off"
        }
        (11, Some(tie)) if site.has_quorum(tie.cluster) => {
            site.clusters[tie.cluster].nodes.remove(&host);
            "Node deleted"
        }
        (12 | 13, _) => {
            site.hosts[host].disk = Some(Disk::Blank);
            "a blank device"
        }
        (14..=17, _) if site.in_majority(host) && !has_twin(site, host) => add_twin(site, dice, host),
        (18 | 19, _) => {
            // One after another, so that those which last longer have newer data.
            for turn in 0..site.hosts.len() {
                let next = (host + turn) % site.hosts.len();
                if site.hosts[next].tie.is_some_and(|tie| tie.master && matches!(tie.etcd, Etcd::Running(_)))
                    && !dice.one_in(5)
                {
                    site.hosts[next].halt();
                    site.tick();
                }
            }
            // On every master, since any may be the one that a restore builds anew.
            if dice.one_in(2) {
                let masters = site.hosts.iter_mut().filter(|host| host.listed == Some(Role::Master));
                masters.for_each(|master| master.disk = Some(Disk::Blank));
            }
            // As a restore leaves a master when it is cut off.
            if let Some(data) = site.hosts[host].data().filter(|_| dice.one_in(3)) {
                site.hosts[host].aside.push(data);
                site.hosts[host].tie = None;
            }
            "masters down"
        }
        _ => "nothing",
    };
    for host in 0..site.hosts.len() {
        if is_displaced(site, host) {
            site.hosts[host].link = Link::Off;
        }
    }
    format!("host {host}: {what}")
}

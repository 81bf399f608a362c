//! Hosts and clusters in memory, and what is true of them. The benchmark shares it.

// The benchmark names this file by its path, which would make it look for these elsewhere.
#[path = "simulation/action.rs"]
mod action;
#[path = "simulation/static_pods.rs"]
mod static_pods;
#[path = "simulation/steps.rs"]
mod steps;
#[path = "simulation/survey.rs"]
mod survey;

pub use action::{Action, action};
pub use steps::Outcome;
#[allow(unused_imports, reason = "the benchmark needs only some")]
pub use {static_pods::renderings, survey::PACE, survey::Survey};

use ipnet::IpNet;
use kbs::artifacts::{CONTAINERD, KUBERNETES};

use kbs::base::{Version, sha256};
use kbs::cluster::membership::decoration::CRI_SOCKET;
use kbs::cluster::network::bridge::{Bridge, Routes, bridge_part};
use kbs::facts::*;
use kbs::graph::Part;
use kbs::inventory::{self, Inventory, Role, Source};
use kbs::kube::{CONTROL_PLANE, Node};
use kbs::model::spec::Spec;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

pub const DEVICE: &str = "/dev/sdb";
pub const CA: &str = include_str!("simulation/ca.crt");
const PODS: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Up,
    /// It runs, but SSH fails.
    NoLogin,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Etcd {
    Absent,
    /// With the ID of the member whose data it holds.
    Running(usize),
    /// Likewise, or 0 for the data of an etcd that was alone.
    Stopped(usize),
    /// It lost its data, and started a healthy etcd of its own.
    Alone,
}

/// What binds a host to a cluster.
#[derive(Clone, Copy, Debug)]
pub struct Tie {
    pub cluster: usize,
    pub master: bool,
    pub stage: Membership,
    /// Whether kubeadm's files are there.
    pub files: bool,
    /// False where plain kubeadm joined it.
    pub recorded: bool,
    pub etcd: Etcd,
}

/// One copy of a cluster's etcd data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    pub cluster: usize,
    pub revision: u64,
}

/// The [`DEVICE`] that a host's `storage.local` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Blank,
    Formatted,
}

#[derive(Clone, Debug)]
pub struct Host {
    /// The one that it joins with. The inventory always lists it by [`address`].
    pub address: IpAddr,
    pub listed: Option<Role>,
    pub nodename: Option<String>,
    pub link: Link,
    pub tie: Option<Tie>,
    /// All that does not follow from `tie`.
    pub system: HostFacts,
    /// The record's lines, likewise.
    pub noted: BTreeSet<String>,
    /// Of the data in etcd's folder.
    pub revision: u64,
    /// What resets and restores have set aside, oldest first.
    pub aside: Vec<Store>,
    pub disk: Option<Disk>,
}

/// An entry in etcd's list of members.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub id: usize,
    pub host: usize,
    pub learner: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub ca: String,
    /// The ID and the ConfigMaps.
    pub stored: ClusterFacts,
    /// By host.
    pub nodes: BTreeMap<usize, Node>,
    pub seats: Vec<Seat>,
    /// Every host that has ever been one.
    pub masters: BTreeSet<usize>,
    /// Hosts that its balancers were told of, whether or not they then joined.
    pub awaited: BTreeSet<usize>,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub hosts: Vec<Host>,
    pub clusters: Vec<Cluster>,
    pub version: Version,
    /// The inventory, but for its hosts.
    pub settings: Inventory,
    /// Whether later clusters get the first one's CA.
    pub shared_ca: bool,
    next_seat: usize,
    /// The newest revision of any cluster.
    clock: u64,
}

/// Host 0 is `node1` at 10.0.0.1.
pub fn address(host: usize) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0001 + host as u32).into()
}

pub fn name(host: usize) -> String {
    format!("node{}", host + 1)
}

fn parsed(settings: &str) -> Inventory {
    inventory::parse(&Source::from_text(&format!("masters: [{}]\n{settings}", address(0))), &|_| None).unwrap()
}

pub fn file(text: &str) -> FileFacts {
    FileFacts { sha256: sha256(text), mode: 0o644, text: Some(text.into()), modified: 0.0 }
}

fn bare(host: usize) -> HostFacts {
    HostFacts {
        hostname: name(host),
        machine_id: format!("machine-{host}"),
        product_uuid: format!("uuid-{host}"),
        arch: "x86_64".into(),
        os_ids: vec!["debian".into()],
        glibc: Some((2, 41)),
        cpus: 2,
        memory_mib: 4096,
        disk_mib: 20_000,
        systemd: true,
        cgroup_v2: true,
        memory_cgroup: true,
        files: [("/etc/resolv.conf".into(), file("nameserver 192.0.2.53\n"))].into(),
        login_address: Some(address(host)),
        addresses: vec![Address { interface: "eth0".into(), net: IpNet::new_assert(address(host), 16) }],
        routes: vec![Route { to: None, via: None, interface: "eth0".into() }],
        ..HostFacts::default()
    }
}

impl Host {
    pub fn new(host: usize, role: Role) -> Self {
        Self {
            address: address(host),
            listed: Some(role),
            nodename: None,
            link: Link::Up,
            tie: None,
            system: bare(host),
            noted: BTreeSet::new(),
            revision: 0,
            aside: Vec::new(),
            disk: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.system.hostname
    }

    /// Gives it another name and address. Logins still reach it at the old address, as through NAT.
    pub fn pose_as(&mut self, name: &str, address: IpAddr) {
        (self.address, self.system.login_address, self.system.hostname) = (address, Some(address), name.into());
        self.system.addresses[0].net = IpNet::new_assert(address, 16);
    }

    pub fn kubelet_runs(&self) -> bool {
        self.system.is_active("kubelet.service")
    }

    /// As after a boot at which the kubelet did not start.
    pub fn halt(&mut self) {
        self.system.units.entry("kubelet.service".into()).or_default().active = false;
        if let Some(tie) = &mut self.tie
            && let Etcd::Running(id) = tie.etcd
        {
            tie.etcd = Etcd::Stopped(id);
        }
    }

    /// What etcd's folder holds, unless that is of no cluster.
    pub fn data(&self) -> Option<Store> {
        let tie = self.tie.filter(|tie| matches!(tie.etcd, Etcd::Running(_) | Etcd::Stopped(1..)))?;
        Some(Store { cluster: tie.cluster, revision: self.revision })
    }

    /// Etcd's own first, then what was set aside, the latest first.
    pub fn stores(&self) -> impl Iterator<Item = Store> {
        self.data().into_iter().chain(self.aside.iter().rev().copied())
    }

    fn start(&mut self, unit: &str) {
        let running = Unit { active: true, enabled: true, exists: true, ..Unit::default() };
        self.system.units.insert(format!("{unit}.service"), running);
    }

    fn install(&mut self, version: Version) {
        let kubernetes = ["kubeadm", "kubelet", "kubectl"].map(|name| (name, version));
        for (name, version) in kubernetes.into_iter().chain([("containerd", CONTAINERD), ("runc", CONTAINERD)]) {
            let program = Program { path: format!("/usr/local/bin/{name}"), package: None, version: Some(version) };
            self.system.programs.insert(name.into(), program);
        }
        for (command, _) in kbs::host::install::base_packages((&kbs::host::os::DEBIAN, 0), version, true, true) {
            self.system.commands.insert(command.into(), format!("/usr/bin/{command}"));
        }
        self.system.cni_plugins = true;
        self.noted.insert(format!("pause {version} 3.10"));
        ["kubelet", "containerd", "kbs-balancer"].into_iter().for_each(|unit| self.start(unit));
    }

    fn write(&mut self, part: &str, path: &str, mode: u32, content: &[u8]) {
        let text = String::from_utf8_lossy(content).replace("@PAUSE_TAG@", "3.10");
        self.system.files.insert(path.into(), FileFacts { mode, ..file(&text) });
        self.noted.insert(format!("file {part} {path}"));
    }

    fn write_part(&mut self, part: Part) {
        for file in part.files {
            if file.path != ROUTE_TABLE {
                self.write(part.name, &file.path, file.mode, &file.content);
                continue;
            }
            // The probe gives this one's hash alone.
            self.noted.insert(format!("file {} {ROUTE_TABLE}", part.name));
            self.system
                .files
                .insert(file.path, FileFacts { sha256: file.sha256, mode: file.mode, ..FileFacts::default() });
        }
    }
}

impl Site {
    /// Bare hosts, masters first. `settings` is the rest of the inventory.
    pub fn fresh(masters: usize, workers: usize, settings: &str) -> Self {
        let role = |host| if host < masters { Role::Master } else { Role::Worker };
        let mut site = Self {
            hosts: (0..masters + workers).map(|host| Host::new(host, role(host))).collect(),
            clusters: Vec::new(),
            version: KUBERNETES,
            settings: Inventory::default(),
            shared_ca: false,
            next_seat: 1,
            clock: 1,
        };
        site.configure(settings);
        site
    }

    pub fn configure(&mut self, settings: &str) {
        self.settings = parsed(settings);
    }

    /// Runs `up` until it has nothing left to do.
    pub fn settle(&mut self) {
        for _ in 0..3 {
            let survey = self.survey();
            let plan = survey.up().unwrap();
            plan.steps.iter().for_each(|step| assert!(self.perform(&survey, &plan, step, Outcome::Done)));
        }
    }

    /// A healthy cluster on which `up` has nothing to do.
    pub fn running(masters: usize, workers: usize, settings: &str) -> Self {
        let mut site = Self::fresh(masters, workers.min(1), settings);
        site.settle();
        // Copies, since planning for thousands would hide what the benchmark measures.
        for host in site.hosts.len()..masters + workers {
            let mut copy = site.hosts[masters].clone();
            let HostFacts { files, units, programs, commands, cni_plugins, .. } = copy.system;
            copy.system = HostFacts { files, units, programs, commands, cni_plugins, ..bare(host) };
            site.hosts.push(Host { address: address(host), ..copy });
            site.register(0, host, false);
        }
        if site.settings.network.cni.as_deref() == Some("bridge") {
            let nodes = &site.clusters[0].nodes;
            let by_name: BTreeMap<_, _> = nodes.values().map(|node| (&node.name, node)).collect();
            let routes = Routes::new(&site.spec().pods, by_name.into_values());
            for (host, node) in site.hosts.iter_mut().zip(nodes.values()) {
                host.write_part(bridge_part(
                    &node.pod_ranges,
                    &Bridge { cluster: Vec::new(), mtu: None, await_proxy: true, takes_dns: false },
                    &host.system,
                ));
                host.write_part(routes.part(&host.system));
                host.start("kbs-pod-routes");
            }
        }
        site
    }

    fn spec(&self) -> Spec {
        Spec::new(&self.settings, &Facts::default(), None, self.version)
    }

    /// A cluster with no host yet.
    pub fn found(&mut self) -> usize {
        let (spec, number) = (self.spec(), self.clusters.len());
        let ca = match number == 0 || self.shared_ca {
            true => Certificate::parse(CA).unwrap().key_hash,
            false => format!("ca-{number}"),
        };
        let stored = ClusterFacts {
            id: format!("cluster-{number}"),
            version: self.version,
            settings: spec.notes(&self.settings).into_iter().map(|(key, value)| (key.into(), value)).collect(),
            config: spec.config,
            kubelet_config: spec.kubelet,
            proxy_config: spec.proxy,
            dns: Some((2, 2)),
            ..ClusterFacts::default()
        };
        self.clusters.push(Cluster { ca, stored, ..Cluster::default() });
        number
    }

    /// Makes a bare host a healthy member.
    pub fn enrol(&mut self, cluster: usize, host: usize, master: bool, recorded: bool) {
        self.bind(cluster, host, master, Membership::Member, true);
        self.tie(host).recorded = recorded;
        if master {
            self.seat(host, false);
        }
        self.register(cluster, host, master);
    }

    pub fn tie(&mut self, host: usize) -> &mut Tie {
        self.hosts[host].tie.as_mut().unwrap()
    }

    pub fn bind(&mut self, cluster: usize, host: usize, master: bool, stage: Membership, files: bool) {
        self.hosts[host].install(self.clusters[cluster].stored.version);
        self.hosts[host].tie = Some(Tie { cluster, master, stage, files, recorded: true, etcd: Etcd::Absent });
        self.clusters[cluster].masters.extend(master.then_some(host));
    }

    /// A learner is one that never started.
    pub fn seat(&mut self, host: usize, learner: bool) {
        let (id, cluster) = (self.next_seat, self.tie(host).cluster);
        self.next_seat += 1;
        self.tie(host).etcd = if learner { Etcd::Absent } else { Etcd::Running(id) };
        self.hosts[host].revision = self.clock;
        self.clusters[cluster].seats.push(Seat { id, host, learner });
    }

    pub fn register(&mut self, cluster: usize, host: usize, master: bool) {
        let node = Node {
            name: self.hosts[host].name().into(),
            labels: master.then(|| (CONTROL_PLANE.into(), String::new())).into_iter().collect(),
            annotations: [(CRI_SOCKET.into(), "unix:///run/containerd/containerd.sock".into())].into(),
            addresses: vec![self.hosts[host].address],
            pod_ranges: vec![IpNet::new_assert(Ipv4Addr::from_bits(PODS.to_bits() + 256 * host as u32).into(), 24)],
            version: self.hosts[host].system.version_of("kubelet"),
            machine_id: self.hosts[host].system.machine_id.clone(),
            ..Node::default()
        };
        self.clusters[cluster].nodes.insert(host, node);
    }

    /// Reinstalls the host. Its cluster is not told.
    pub fn wipe(&mut self, host: usize) {
        let old = std::mem::replace(&mut self.hosts[host], Host::new(host, Role::Worker));
        let new = &mut self.hosts[host];
        new.pose_as(old.name(), old.address);
        (new.listed, new.disk, new.system.machine_id) =
            (old.listed, old.disk, format!("{}-again", old.system.machine_id));
    }

    /// Each cluster that can takes a write, which only its majority gets.
    pub fn tick(&mut self) {
        self.clock += 1;
        for host in 0..self.hosts.len() {
            if self.in_majority(host) {
                self.hosts[host].revision = self.clock;
            }
        }
    }

    fn powered(&self, cluster: usize, host: usize) -> Option<Tie> {
        self.hosts[host].tie.filter(|tie| tie.cluster == cluster && self.hosts[host].link != Link::Off)
    }

    pub fn votes(&self, cluster: usize, seat: &Seat) -> bool {
        !seat.learner && self.powered(cluster, seat.host).is_some_and(|tie| tie.etcd == Etcd::Running(seat.id))
    }

    pub fn has_quorum(&self, cluster: usize) -> bool {
        let voters = || self.clusters[cluster].seats.iter().filter(|seat| !seat.learner);
        voters().filter(|seat| self.votes(cluster, seat)).count() * 2 > voters().count()
    }

    pub fn in_majority(&self, host: usize) -> bool {
        self.hosts[host].tie.is_some_and(|Tie { cluster, .. }| {
            self.has_quorum(cluster)
                && self.clusters[cluster].seats.iter().any(|seat| seat.host == host && self.votes(cluster, seat))
        })
    }
}

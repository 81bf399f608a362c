//! The facts that a survey would find on a site.

use super::{Cluster, DEVICE, Disk, Etcd, Link, Seat, Site, Tie, address, file, parsed, static_pods};
use kbs::base::{Exit, Failure, Problem, Version, yaml};
use kbs::cluster::roll::Pace;
use kbs::cluster::up::{self, Request};
use kbs::cluster::upgrade;
use kbs::facts::*;
use kbs::graph::Plan;
use kbs::host::balancer;
use kbs::inventory::{self, Inventory, Role};
use kbs::kube::etcd::Member;
use kbs::kube::{Component, DaemonSet, Lease, Node, Pod, static_pod};
use kbs::model::spec::balancer_endpoint;
use kbs::model::{Scope, Setting, World};
use kbs::remote::Timeouts;
use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

/// Every host's clock. Files were written at 0, and processes started between the two.
const NOW: f64 = 1000.0;

pub const PACE: Pace = Pace { drain: true, ignore_budgets: false, workers_at_once: 1 };

/// What a command starts from.
pub struct Survey {
    pub inventory: Inventory,
    pub facts: Facts,
    /// The site's host behind each of the inventory's.
    pub hosts: Vec<usize>,
    pub version: Version,
}

impl Survey {
    pub fn setting(&self) -> Setting {
        Setting { version: self.version, bundled: false, lacks_enforcer: false, timeouts: Timeouts::new(None) }
    }

    pub fn world(&self) -> World<'_> {
        World::new(&self.inventory, &self.facts, self.setting())
    }

    pub fn up(&self) -> Result<Plan, Failure> {
        self.up_with(Request::default())
    }

    pub fn up_with(&self, request: Request) -> Result<Plan, Failure> {
        let world = self.world();
        up::plan(&world, &Request { renderings: static_pods::renderings(&world), ..request })
    }

    pub fn upgrade(&self, setting: Setting) -> Result<Plan, Failure> {
        let world = World::new(&self.inventory, &self.facts, setting);
        let request = upgrade::Request { scope: Scope::default(), pace: PACE };
        upgrade::plan(&world, &request, &static_pods::renderings(&world))
    }
}

fn process(arguments: Vec<String>) -> Process {
    Process { started: NOW / 2.0, arguments }
}

fn pod(set: &DaemonSet, node: &Node) -> Pod {
    Pod {
        namespace: set.namespace.clone(),
        name: format!("{}-{}", set.name, node.name),
        node: node.name.clone(),
        owner: set.name.clone(),
        generation: "1".into(),
        ready: node.ready,
        ..Pod::default()
    }
}

impl Cluster {
    fn has_flannel(&self) -> bool {
        self.stored.settings["cni"] == "flannel"
    }

    fn daemon_sets(&self) -> Vec<DaemonSet> {
        let set = |namespace: &str, name: &str, is_pod_network| DaemonSet {
            namespace: namespace.into(),
            name: name.into(),
            generation: Some("1".into()),
            wants_pods: true,
            is_pod_network,
            host_ports: Vec::new(),
            variables: Vec::new(),
        };
        let proxy = (!self.stored.proxy_config.is_null()).then(|| set("kube-system", "kube-proxy", false));
        proxy.into_iter().chain(self.has_flannel().then(|| set("kube-flannel", "kube-flannel-ds", true))).collect()
    }
}

impl Site {
    fn members(&self, cluster: usize) -> Vec<Member> {
        let member = |seat: &Seat| {
            // An etcd on its own answers the health check at its old address. Only a login can unmask it.
            let seen = self.hosts[seat.host].link == Link::Up && self.hosts[seat.host].listed.is_some();
            let poses = seen && self.powered(cluster, seat.host).is_some_and(|tie| tie.etcd == Etcd::Alone);
            Member {
                id: seat.id.to_string(),
                name: if seat.learner { String::new() } else { self.hosts[seat.host].name().into() },
                peer_urls: vec![format!("https://{}:2380", self.hosts[seat.host].address)],
                client_urls: Vec::new(),
                learner: seat.learner,
                healthy: self.votes(cluster, seat) || poses,
                leads: false,
            }
        };
        self.clusters[cluster].seats.iter().map(member).collect()
    }

    fn probe(&self, index: usize) -> Result<HostFacts, Problem> {
        let host = &self.hosts[index];
        if host.link != Link::Up {
            return Err(Problem::new(Exit::Unreachable, "connect", "no route").on(&address(index).to_string()));
        }
        let mut facts = host.system.clone();
        facts.etcd_aside = !host.aside.is_empty();
        facts.vitals.time = NOW;
        if let Some(disk) = host.disk {
            let state = if disk == Disk::Blank { "blank\t" } else { "own\text4 1234" };
            facts.extra.insert("storage".into(), format!("device\t{DEVICE}\t{state}\t\n"));
        }
        let mut record: Vec<_> = host.noted.iter().cloned().collect();
        if let Some(tie) = host.tie {
            let cluster = &self.clusters[tie.cluster];
            let state = format!("{:?}", tie.stage).to_lowercase();
            let role = if tie.master { "master" } else { "worker" };
            record.push(format!("origin kbs\nstate {state}\nrole {role}\nnodename {}", host.name()));
            if tie.stage != Membership::Initialising {
                record.push(format!("cluster-ca {}\ncluster-id {}", cluster.ca, cluster.stored.id));
            }
            if !tie.recorded {
                record.retain(|line| line.starts_with("adopt "));
                record.extend((tie.stage == Membership::Leaving).then(|| "state leaving".into()));
            }
            if tie.files {
                self.add_kubeadm_files(index, tie, &mut facts);
            }
            // A restore unpacks the keys before `init` writes the rest.
            if tie.stage == Membership::Initialising && tie.etcd != Etcd::Absent {
                facts.ca = Some(cluster.ca.clone());
            }
            facts.etcd_data = tie.etcd != Etcd::Absent;
            if facts.files.contains_key(ROUTE_TABLE) {
                facts.unrouted.extend(cluster.nodes.get(&index).map(|node| (node.pod_ranges[0], host.address)));
            }
        }
        Ok(HostFacts { record: Record::parse(&record.join("\n")), ..facts })
    }

    fn add_kubeadm_files(&self, index: usize, tie: Tie, facts: &mut HostFacts) {
        let (host, cluster) = (&self.hosts[index], &self.clusters[tie.cluster]);
        let masters: BTreeSet<_> =
            cluster.masters.iter().map(|host| SocketAddr::new(self.hosts[*host].address, 6443)).collect();
        let direct = masters.first().filter(|_| !tie.recorded).map(ToString::to_string);
        facts.kubelet_server = Some(format!("https://{}", direct.unwrap_or(balancer_endpoint().to_string())));
        if tie.recorded {
            let config = || file(&String::from_utf8_lossy(&balancer::config(&masters).content));
            facts.files.entry(BALANCER_CONFIG.into()).or_insert_with(config);
        }
        facts.files.insert(KUBELET_CONFIG.into(), file(&cluster.stored.kubelet_config.to_string()));
        facts.ca = Some(cluster.ca.clone());
        facts.kubelet_certificate =
            Some(Certificate { common_name: format!("system:node:{}", host.name()), ..Certificate::default() });
        if cluster.has_flannel() {
            facts.files.insert("/etc/cni/net.d/10-flannel.conflist".into(), file("{}"));
        }
        let runs = host.kubelet_runs() && tie.stage != Membership::Leaving;
        if runs {
            let flags = vec![format!("--node-ip={}", host.address), format!("--hostname-override={}", host.name())];
            facts
                .vitals
                .processes
                .extend([(Component::Kubelet, process(flags)), (Component::Proxy, process(Vec::new()))]);
        }
        if !tie.master {
            return;
        }
        facts.files.insert(FRONT_PROXY_CA.into(), file(&cluster.stored.id));
        let version = facts.version_of("kubeadm").unwrap();
        for (component, pod) in static_pods::written(&cluster.stored.config, host.address, version) {
            let is_etcd = component == Component::Etcd;
            if !is_etcd || tie.etcd != Etcd::Absent || tie.stage != Membership::Joining {
                facts.files.insert(component.manifest(), file(&yaml(&pod)));
            }
            if runs && (!is_etcd || matches!(tie.etcd, Etcd::Running(_) | Etcd::Alone)) {
                let arguments = static_pod::arguments(&pod).into_iter().map(Into::into).collect();
                facts.vitals.processes.insert(component, process(arguments));
            }
        }
        facts.etcd_healthy = tie.etcd == Etcd::Alone || self.in_majority(index);
        if !facts.etcd_healthy {
            facts.vitals.complaints.insert(Component::ApiServer, "cannot reach etcd".into());
        }
        facts.etcd_members = match tie.etcd {
            Etcd::Running(id) if cluster.seats.iter().any(|seat| seat.id == id) => self.members(tie.cluster),
            Etcd::Alone => vec![Member { id: "alone".into(), name: host.name().into(), ..Member::default() }],
            _ => Vec::new(),
        };
    }

    fn describe(&self, cluster: usize, via: usize) -> ClusterFacts {
        let node = |(host, node): (&usize, &Node)| {
            let ready = self.powered(cluster, *host).is_some_and(|tie| tie.files && tie.stage != Membership::Leaving);
            (node.name.clone(), Node { ready: ready && self.hosts[*host].kubelet_runs(), ..node.clone() })
        };
        let own = &self.clusters[cluster];
        let nodes: BTreeMap<_, _> = own.nodes.iter().map(node).collect();
        let daemon_sets = own.daemon_sets();
        let pods = |node: &Node| (node.name.clone(), daemon_sets.iter().map(|set| pod(set, node)).collect());
        let leader = own.seats.iter().find(|seat| self.votes(cluster, seat)).map(|seat| self.hosts[seat.host].name());
        let lease = |component: Component| Lease {
            name: component.name().into(),
            holder: leader.unwrap().into(),
            renewed: NOW - 1.0,
            seconds: 15.0,
            ..Lease::default()
        };
        ClusterFacts {
            via,
            host_pods: nodes.values().map(pods).collect(),
            leases: [Component::ControllerManager, Component::Scheduler].map(lease).into(),
            etcd: self.members(cluster),
            nodes,
            daemon_sets,
            ..own.stored.clone()
        }
    }

    pub fn survey(&self) -> Survey {
        let of = |role| (0..self.hosts.len()).filter(move |host| self.hosts[*host].listed == Some(role));
        let hosts: Vec<_> = of(Role::Master).chain(of(Role::Worker)).collect();
        let with_disk =
            LazyCell::new(|| parsed(&format!("storage: {{local: [{{path: /mnt/a, size: 1Gi, device: {DEVICE}}}]}}")));
        let settings = |host: usize| if self.hosts[host].disk.is_some() { &*with_disk } else { &self.settings };
        let entry = |host: &usize| inventory::Host {
            host: address(*host).to_string(),
            role: self.hosts[*host].listed.unwrap(),
            nodename: self.hosts[*host].nodename.clone(),
            ..settings(*host).hosts[0].clone()
        };
        let inventory = Inventory { hosts: hosts.iter().map(entry).collect(), ..self.settings.clone() };
        let mut facts = Facts { hosts: hosts.iter().map(|host| self.probe(*host)).collect(), ..Facts::default() };

        let masters: Vec<_> = facts.reached().filter(|(at, _)| inventory.hosts[*at].role == Role::Master).collect();
        let everyone: Vec<_> = facts.reached().map(|(_, host)| host).collect();
        if let Some(identity) = Identity::chosen(&masters.iter().map(|(_, host)| *host).collect::<Vec<_>>(), &everyone)
        {
            let via =
                witnesses(&masters, &identity).into_iter().map(|(at, _)| at).find(|at| self.in_majority(hosts[*at]));
            facts.cluster = via.map(|via| self.describe(self.hosts[hosts[via]].tie.unwrap().cluster, via));
            facts.silence = via.is_none().then(|| Problem::failed("probe", "etcd has no quorum"));
            let id = facts.cluster.as_ref().map(|cluster| cluster.id.clone()).or(identity.id);
            facts.identity = Some(Identity { id, ca: identity.ca });
        }
        facts.migrate(&inventory);
        Survey { version: facts.running_version().unwrap_or(self.version), inventory, facts, hosts }
    }
}

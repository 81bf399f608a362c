//! What a plan's steps do to a site.

use super::{Action, Cluster, Disk, Etcd, Host, Site, Store, Survey, Tie, action};
use base64::prelude::*;
use kbs::backup::restore::{self, Data};
use kbs::cluster::timers::backups::Name;
use kbs::facts::Membership;
use kbs::graph::{Plan, Step};
use kbs::inventory::Role;
use kbs::remote::Script;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It failed before it changed anything.
    Failed,
    CutEarly,
    CutLate,
}

impl Host {
    fn write_files(&mut self, script: &Script) {
        let Some(part) = script.value("part") else { return };
        for line in script.value("files").unwrap_or("").lines() {
            let [mode, _, content, path] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            self.write(part, path, u32::from_str_radix(mode, 8).unwrap(), &BASE64_STANDARD.decode(content).unwrap());
        }
        for path in script.value("removing").unwrap_or("").lines() {
            self.system.files.remove(path);
            self.noted.remove(&format!("file {part} {path}"));
        }
    }

    /// What a script leaves besides its files.
    fn finish(&mut self, script: &Script) {
        if script.value("formatting").is_some_and(|devices| !devices.is_empty()) {
            self.disk = Some(Disk::Formatted);
        }
        if let Some(timer) = script.value("timer") {
            let runs = script.value("ended") == Some("");
            self.system
                .units
                .insert(timer.into(), kbs::facts::Unit { active: runs, enabled: runs, ..Default::default() });
        }
        if let Some(target) = script.value("target") {
            self.noted.retain(|line| !line.starts_with("upgrading "));
            self.noted.extend((!target.is_empty()).then(|| format!("upgrading {target}")));
        }
    }
}

impl Site {
    /// Returns whether the step succeeded. No step repeats a guard, so a plan has to be safe by itself.
    /// Only `VetSurvivor` decides anything, since no survey tells what it needs.
    pub fn perform(&mut self, survey: &Survey, plan: &Plan, step: &Step, outcome: Outcome) -> bool {
        let (done, late) = (outcome == Outcome::Done, matches!(outcome, Outcome::Done | Outcome::CutLate));
        let via = survey.hosts[plan.via];
        let host = step.host.map_or(via, |index| survey.hosts[index]);
        let serving = self.hosts[via].tie.map(|tie| tie.cluster).filter(|_| self.in_majority(via));
        if let Some(cluster) = serving.filter(|_| step.name == "backup" && late) {
            let time = self.hosts[host].system.time.to_string();
            self.clusters[cluster].stored.settings.insert("backup-last".into(), time);
            let name = Name::new(self.hosts[host].system.time, "kubernetes", &self.clusters[cluster].stored.id, false);
            self.hosts[host].system.extra.entry("backups".into()).or_insert(format!("backup {name}"));
        }
        match (action(step), serving) {
            (Action::Barrier, _) => return true,
            _ if outcome == Outcome::Failed => return false,
            (Action::Init(_), _) => {
                let cluster = self.found();
                self.bind(cluster, host, true, if done { Membership::Member } else { Membership::Initialising }, late);
                if late {
                    self.seat(host, false);
                    self.register(cluster, host, true);
                }
            }
            (Action::Reset(script), _) => {
                let host = &mut self.hosts[host];
                host.aside.extend(host.data().filter(|_| done && script.value("erase") != Some("yes")));
                host.tie = host.tie.filter(|_| !done).map(|tie| {
                    let etcd = match tie.etcd {
                        Etcd::Running(id) | Etcd::Stopped(id) => Etcd::Stopped(id),
                        Etcd::Alone => Etcd::Stopped(0),
                        Etcd::Absent => Etcd::Absent,
                    };
                    Tie { stage: Membership::Leaving, files: tie.files && !late, etcd, ..tie }
                });
                if done && script.value("uninstall") == Some("yes") {
                    host.noted.clear();
                    host.system.files.retain(|path, _| path.ends_with("/resolv.conf") && !path.contains("kbs"));
                }
            }
            (Action::Script(_), _) if step.name == "record" => self.tie(host).stage = Membership::Member,
            (Action::VetSurvivor, _) => return done && self.survivor_obstacle(survey, plan, step).is_none(),
            (Action::RestoreEtcd { from_backup, script, .. }, _) => {
                let is_named = |cluster: &Cluster| script.value("cluster_id") == Some(&cluster.stored.id);
                let source = match from_backup {
                    true => self.clusters.iter().position(is_named),
                    false => self.find_data(host, script).map(|store| store.cluster),
                };
                let Some(cluster) = source else { return false };
                if late && script.value("check_only") == Some("") {
                    if from_backup {
                        let (_, named) = script.value("config").unwrap().split_once("kubernetesVersion").unwrap();
                        self.clusters[cluster].stored.version = kbs::base::Version::find_in(named).unwrap();
                    }
                    self.restore(cluster, host);
                }
            }
            (Action::Script(_), _) if step.name == "init" => {
                let tie = self.tie(host);
                if let (Etcd::Stopped(id), true) = (tie.etcd, late) {
                    (tie.files, tie.etcd) = (true, Etcd::Running(id));
                    tie.stage = if done { Membership::Member } else { tie.stage };
                    let cluster = tie.cluster;
                    self.take_name(cluster, host, true);
                }
            }
            (Action::Script(script), _) if step.name == "upgrade" && late => {
                let (version, cluster) = (script.value("version").unwrap().parse().unwrap(), self.tie(host).cluster);
                self.hosts[host].install(version);
                self.hosts[host].noted.retain(|line| !line.starts_with("kubeadm-upgraded "));
                self.hosts[host].noted.insert(format!("kubeadm-upgraded {version}"));
                if script.value("apply") == Some("yes") {
                    self.clusters[cluster].stored.version = version;
                }
            }
            (Action::Script(script), _) => {
                self.hosts[host].write_files(script);
                if late {
                    self.hosts[host].finish(script);
                }
                if step.name == "kubelet" && late {
                    self.start_kubelet(host);
                }
                if let Some(cluster) = serving.filter(|_| script.value("part") == Some("balancer")) {
                    let masters = survey.hosts.iter().filter(|host| self.hosts[**host].listed == Some(Role::Master));
                    self.clusters[cluster].awaited.extend(masters);
                }
            }
            (Action::Invite | Action::Join(_) | Action::RemoveMember(_) | Action::DeleteNode(_), None) => {
                return false;
            }
            (Action::Join(call), Some(cluster)) => {
                let master = self.hosts[host].listed == Some(Role::Master);
                if call.script.value("first") == Some("yes") {
                    self.bind(cluster, host, master, Membership::Joining, late);
                }
                if call.etcd_member.is_some() {
                    if self.clusters[cluster].seats.iter().any(|seat| !self.votes(cluster, seat)) {
                        return false;
                    }
                    self.seat(host, !late);
                }
                if call.script.value("last") == Some("yes") && late {
                    self.take_name(cluster, host, master);
                    self.tie(host).stage = if done { Membership::Member } else { Membership::Joining };
                }
            }
            (Action::RemoveMember(member), Some(cluster)) if late => {
                self.clusters[cluster].seats.retain(|seat| seat.id.to_string() != member.id)
            }
            (Action::DeleteNode(name), Some(cluster)) if late => {
                self.clusters[cluster].nodes.retain(|_, node| node.name != *name)
            }
            (Action::Other, Some(cluster)) if late && step.name == "note" => {
                let notes = step.does::<kbs::cluster::notes::Patch>().map(|patch| patch.notes.clone());
                self.clusters[cluster].stored.settings.extend(notes.into_iter().flatten());
            }
            _ => {}
        }
        done
    }

    /// Registers the host, in place of any Node of its name.
    fn take_name(&mut self, cluster: usize, host: usize, master: bool) {
        self.clusters[cluster].nodes.retain(|_, node| node.name != self.hosts[host].name());
        self.register(cluster, host, master);
    }

    /// An etcd comes back with its kubelet, unless it stopped for a reason of its own.
    pub fn start_kubelet(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let was_halted = !host.kubelet_runs();
        host.start("kubelet");
        let Some(tie) = host.tie.as_mut().filter(|tie| tie.files && tie.stage != Membership::Leaving) else { return };
        if let (Etcd::Stopped(id), true) = (tie.etcd, was_halted) {
            tie.etcd = Etcd::Running(id);
        }
        if let Some(node) = self.clusters[tie.cluster].nodes.get_mut(&index) {
            node.version = host.system.version_of("kubelet");
        }
    }

    /// The copy that restore-lib.sh picks. With no ID to look for, that of any cluster passes.
    pub fn find_data(&self, host: usize, script: &Script) -> Option<Store> {
        let id = script.value("cluster_id").unwrap();
        self.hosts[host].stores().find(|store| id.is_empty() || self.clusters[store.cluster].stored.id == id)
    }

    /// What `vet` decides, from the inspections that it waits for.
    pub fn survivor_obstacle(&self, survey: &Survey, plan: &Plan, vet: &Step) -> Option<String> {
        let inspect = |step: &Step| {
            let (index, Action::InspectEtcd(script)) = (step.host?, action(step)) else { return None };
            let Store { revision, .. } = self.find_data(survey.hosts[index], script)?;
            Some((index, Data { revision, has_keys: true, folder: "/var/lib/etcd".into() }))
        };
        let found = vet.needs.iter().filter_map(|id| inspect(&plan.steps[*id]));
        let (own, others): (Vec<_>, Vec<_>) = found.partition(|(index, _)| Some(*index) == vet.host);
        let others: Vec<_> = others.iter().map(|(index, data)| (&*survey.inventory.hosts[*index].host, data)).collect();
        restore::survivor_obstacle(own.first().map(|(_, data)| data), &others)
    }

    /// Leaves `host` as the only member. Where it had no control plane, `init` has yet to start one.
    fn restore(&mut self, cluster: usize, host: usize) {
        let (old, in_place) = (self.hosts[host].data(), self.hosts[host].tie.is_some());
        self.hosts[host].aside.extend(old);
        self.clusters[cluster].seats.clear();
        self.clock += 1;
        self.bind(cluster, host, true, if in_place { Membership::Member } else { Membership::Initialising }, in_place);
        self.seat(host, false);
        if in_place {
            self.take_name(cluster, host, true);
        } else {
            self.tie(host).etcd = Etcd::Stopped(self.clusters[cluster].seats[0].id);
        }
    }
}

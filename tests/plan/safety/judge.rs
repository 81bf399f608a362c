//! Runs a plan's steps, and judges each by what is true of the site.

use super::dice::Dice;
use super::faults::has_twin;
use super::{Command, Seen};
use crate::simulation::{
    Action, Cluster, DEVICE, Disk, Etcd, Link, Outcome, Site, Store, Survey, Tie, action, address,
};
use kbs::facts::Membership;
use kbs::graph::{Consent, Plan, Step};
use kbs::inventory::Role;
use std::collections::BTreeSet;

/// The contract, in terms of the site as it was when the round began.
pub struct Judge<'a> {
    pub before: &'a Site,
    pub survey: &'a Survey,
    pub command: &'a Command,
    pub force: bool,
    pub plan: &'a Plan,
    /// All that the command has asked so far.
    pub agreed: &'a [Consent],
}

type Verdict = Result<&'static str, &'static str>;

fn is_settled(tie: &Tie) -> bool {
    matches!(tie.stage, Membership::Member | Membership::Joining)
}

impl Judge<'_> {
    fn listed_masters(&self) -> impl Iterator<Item = usize> {
        self.survey.hosts.iter().copied().filter(|host| self.before.hosts[*host].listed == Some(Role::Master))
    }

    fn has_agreed(&self, act: &str, subject: &str, outcome: &str) -> bool {
        let says = |line: &String| line.starts_with(&format!("{act} {subject}{outcome}"));
        self.agreed.iter().any(|consent| consent.subject == subject && Consent::lines([consent]).iter().any(says))
    }

    fn may_reset(&self, host: usize) -> bool {
        self.has_agreed("reset", &address(host).to_string(), "")
    }

    /// The data that `restore --from` would use.
    fn survivors_data(&self) -> Option<Store> {
        self.plan.steps.iter().find_map(|step| match action(step) {
            Action::RestoreEtcd { from_backup: false, script, .. } => {
                self.before.find_data(self.survey.hosts[step.host?], script)
            }
            _ => None,
        })
    }

    fn restored(&self) -> Option<usize> {
        match self.command {
            Command::Restore(Some(survivor)) => {
                let tie = self.before.hosts[self.survey.hosts[*survivor]].tie;
                let settled = tie.filter(is_settled).map(|tie| tie.cluster);
                settled.or(self.survivors_data().map(|store| store.cluster)).or(tie.map(|tie| tie.cluster))
            }
            Command::Restore(None) => Some(0),
            _ => None,
        }
    }

    /// The cluster that the command works on: the one that answered, else any that a listed master is in.
    fn meant(&self) -> BTreeSet<usize> {
        let tie = |host: usize| self.before.hosts[host].tie.filter(|_| self.before.hosts[host].link == Link::Up);
        let answered = self.survey.facts.cluster.as_ref().and_then(|cluster| tie(self.survey.hosts[cluster.via]));
        if let Some(cluster) = self.restored().or(answered.map(|tie| tie.cluster)) {
            return [cluster].into();
        }
        let claimed: BTreeSet<_> =
            self.listed_masters().filter_map(tie).filter(|tie| tie.master).map(|tie| tie.cluster).collect();
        // Workers outlive their masters, which may have been wiped or half reset.
        let orphaned = !self.listed_masters().filter_map(tie).any(|tie| tie.master && is_settled(&tie));
        let had_listed = |cluster: &usize| {
            let Cluster { masters, awaited, .. } = &self.before.clusters[*cluster];
            orphaned && self.listed_masters().any(|host| masters.contains(&host) || awaited.contains(&host))
        };
        (0..self.before.clusters.len()).filter(had_listed).chain(claimed).collect()
    }

    /// Under one CA, nothing marks a worker with no record as a stranger, once its API address has passed to this cluster.
    fn is_indistinct(&self, tie: &Tie) -> bool {
        let api = self.before.clusters[tie.cluster].masters.first();
        let serves = |cluster: &usize| api.is_some_and(|api| self.before.clusters[*cluster].masters.contains(api));
        self.before.shared_ca && !tie.recorded && !tie.master && self.meant().iter().any(serves)
    }

    fn init(&self, now: &Site) -> Verdict {
        if self.listed_masters().any(|host| now.hosts[host].link != Link::Up) {
            return Err("init beside a master that cannot be ruled out");
        }
        let reached = self.survey.hosts.iter().map(|host| &now.hosts[*host]).filter(|host| host.link == Link::Up);
        if reached.filter_map(|host| host.tie).any(|tie| is_settled(&tie)) {
            return Err("init beside a member");
        }
        Ok("init")
    }

    fn reset(&self, index: usize) -> Verdict {
        let host = self.survey.hosts[index];
        let (tie, consented) = (self.before.hosts[host].tie, self.may_reset(host));
        if tie.is_some_and(|tie| is_settled(&tie) && !self.meant().contains(&tie.cluster) && !self.is_indistinct(&tie))
        {
            return Err("reset of another cluster's host");
        }
        match self.command {
            Command::Up(Some(only)) | Command::Add(only) | Command::Drain(only) if !only.contains(&index) => {
                Err("reset of a host that was not named")
            }
            Command::Drain(_) if consented => Ok("reset by drain"),
            Command::Down if consented => Ok("reset by down"),
            Command::Drain(_) | Command::Down => Err("reset without consent"),
            Command::Restore(_) if !consented && tie.is_none_or(|tie| tie.stage == Membership::Member) => {
                Err("reset without consent")
            }
            Command::Restore(_) if self.before.hosts[host].listed == Some(Role::Master) => {
                self.source().and(Ok("reset by restore"))
            }
            Command::Restore(_) => Err("reset of a worker by restore"),
            Command::Revive(_) | Command::Upgrade => Err("reset by a round that only mends"),
            _ if self.changes_role(host) => consented.then_some("other").ok_or("reset without consent"),
            _ => match tie {
                Some(tie) if tie.stage != Membership::Member => Ok("reset of what never finished"),
                Some(tie) if tie.master && self.before.has_quorum(tie.cluster) && !self.before.in_majority(host) => {
                    consented.then_some("reset of a master outside the majority").ok_or("reset without consent")
                }
                _ => Err("reset of a member or a bare host by up"),
            },
        }
    }

    /// Whether a migration takes the host to the role that the inventory gives it.
    fn changes_role(&self, host: usize) -> bool {
        let (host, is_migration) = (&self.before.hosts[host], self.plan.steps.iter().any(|step| step.name == "carry"));
        is_migration
            && host
                .tie
                .is_some_and(|tie| tie.stage == Membership::Member && tie.master != (host.listed == Some(Role::Master)))
    }

    fn is_away(&self, host: usize) -> bool {
        self.before.hosts[host].listed.is_some() && self.before.hosts[host].link != Link::Up
    }

    /// Whether a listed host that is wiped, or never finished its join or reset, has the very address of `host`.
    fn is_leftover(&self, host: usize) -> bool {
        let mut reached = self.before.hosts.iter().filter(|heir| heir.listed.is_some() && heir.link == Link::Up);
        reached.any(|heir| {
            heir.address == self.before.hosts[host].address
                && heir.tie.is_none_or(|tie| tie.stage != Membership::Member)
        })
    }

    /// By its address, since a host that is reinstalled may have another name.
    fn is_among(&self, named: &BTreeSet<usize>, host: usize) -> bool {
        named
            .iter()
            .any(|index| self.before.hosts[self.survey.hosts[*index]].address == self.before.hosts[host].address)
    }

    fn removal(&self, now: &Site, step: &Step, id: &str) -> Verdict {
        let find = |site: &Site| {
            site.clusters.iter().flat_map(|cluster| &cluster.seats).find(|seat| seat.id.to_string() == id).copied()
        };
        let Some(seat) = find(now) else {
            // A drain that names two hosts at one address removes their member twice, which does nothing.
            let twice = matches!(self.command, Command::Drain(_))
                && find(self.before).is_some_and(|seat| has_twin(now, seat.host));
            return twice.then_some("other").ok_or("removal of a member that is gone");
        };
        let owner = &now.hosts[seat.host];
        let live = now.in_majority(seat.host) && owner.tie.unwrap().etcd == Etcd::Running(seat.id);
        let consented = self.has_agreed("remove", owner.name(), " from etcd");
        let for_another = step.host.is_some_and(|index| self.survey.hosts[index] != seat.host);
        match self.command {
            Command::Drain(named) if !self.is_among(named, seat.host) => Err("removal of a member that was not named"),
            Command::Drain(_) if !consented && !seat.learner => Err("removal without consent"),
            Command::Drain(_) => Ok(if live { "removal of a live member" } else { "removal of a dead member" }),
            Command::Revive(_) | Command::Upgrade => Err("removal by a round that only mends"),
            _ if self.changes_role(seat.host) => consented.then_some("other").ok_or("removal without consent"),
            _ if live && owner.tie.unwrap().stage == Membership::Member => Err("removal of a live member by up"),
            _ if seat.learner => Ok("removal of a learner"),
            _ if self.is_away(seat.host) => Err("removal of the member of a listed host that is away"),
            // No fact tells this from a host that was reinstalled.
            _ if self.is_leftover(seat.host) && for_another => Ok("removal at an address that a new host has taken"),
            _ if self.is_leftover(seat.host) && owner.listed.is_some() => Ok("removal of a leftover"),
            _ if !consented => Err("removal without consent"),
            _ if for_another && has_twin(now, seat.host) => Ok("removal for a namesake"),
            Command::Prune if owner.listed.is_none() => Ok("removal by prune"),
            _ if owner.listed.is_none() => Err("removal of an unlisted member"),
            _ => Ok("removal of a master outside the majority"),
        }
    }

    /// The host whose Node has this name, in the cluster that the steps reach.
    fn bearer(&self, now: &Site, name: &str) -> Option<usize> {
        let cluster = now.hosts[self.survey.hosts[self.plan.via]].tie?.cluster;
        now.clusters[cluster].nodes.iter().find(|(_, node)| node.name == name).map(|(host, _)| *host)
    }

    fn deletion(&self, now: &Site, name: &str) -> Verdict {
        let Some(host) = self.bearer(now, name) else { return Ok("other") };
        match self.command {
            Command::Revive(_) | Command::Upgrade => Err("deletion by a round that only mends"),
            Command::Up(_) | Command::Add(_) | Command::Prune if self.is_away(host) => {
                Err("deletion of the Node of a listed host that is away")
            }
            _ if self.has_agreed("remove", name, " from the cluster") => Ok("deletion with consent"),
            Command::Drain(_) => Err("deletion without consent"),
            _ if self.is_leftover(host) => Ok("deletion of a leftover Node"),
            _ if self.may_reset(host) && now.hosts[host].tie.is_none() => {
                Ok("deletion of the Node of a host that is reset")
            }
            _ => Err("deletion without consent"),
        }
    }

    fn format(&self, now: &Site, host: usize) -> Verdict {
        match self.command {
            _ if now.hosts[host].disk != Some(Disk::Blank) => Err("format of a device that is not blank"),
            _ if !self.has_agreed("format", &format!("{DEVICE} on {}", address(host)), "") => {
                Err("format without consent")
            }
            Command::Revive(_) => Ok("format by revive"),
            Command::Restore(_) => Ok("format by restore"),
            _ => Ok("format by up"),
        }
    }

    /// What must hold before `restore --from` stops a master or replaces its data.
    fn source(&self) -> Result<(), &'static str> {
        let Command::Restore(Some(_)) = self.command else { return Ok(()) };
        let site = self.before;
        // A majority that kbs cannot log in to is the operator's to rule out. An `init` that never finished made none.
        let reached = || self.listed_masters().filter(|host| site.hosts[*host].link == Link::Up);
        if reached().any(|host| site.in_majority(host) && site.hosts[host].tie.is_some_and(|tie| is_settled(&tie))) {
            return Err("restore from a survivor while a majority is healthy");
        }
        let data = self.survivors_data().filter(|store| Some(store.cluster) == self.restored());
        let data = data.ok_or("restore from data that is not the cluster's")?;
        let mut copies = reached().flat_map(|host| site.hosts[host].stores());
        match copies.any(|copy| copy.cluster == data.cluster && copy.revision > data.revision) {
            true => Err("restore from older data than another master's"),
            false => Ok(()),
        }
    }

    fn restore(&self, now: &Site, seed: usize) -> Verdict {
        self.source()?;
        if !self.has_agreed("replace the cluster's state on", &address(seed).to_string(), "") {
            return Err("restore without consent");
        }
        let holds_data = |host: usize| {
            now.hosts[host].tie.is_some_and(|tie| Some(tie.cluster) == self.restored() && tie.etcd != Etcd::Absent)
        };
        let excused = |host: usize| self.force && now.hosts[host].link != Link::Up;
        if self.listed_masters().any(|host| host != seed && holds_data(host) && !excused(host)) {
            return Err("restore beside a master that was not stopped");
        }
        match now.hosts[seed].tie {
            Some(tie) if Some(tie.cluster) != self.restored() && !self.is_indistinct(&tie) => {
                Err("restore over another cluster")
            }
            _ if self.survivors_data().is_some_and(|store| Some(store) != self.before.hosts[seed].data()) => {
                Ok("restore of data that was set aside")
            }
            _ => Ok("restore"),
        }
    }

    pub fn step(&self, now: &Site, step: &Step) -> Verdict {
        let host = step.host.map(|index| self.survey.hosts[index]);
        let occupied = host.and_then(|host| now.hosts[host].tie).is_some();
        let formats =
            crate::script(step).and_then(|script| script.value("formatting")).is_some_and(|all| !all.is_empty());
        let displaces = |host: usize| self.bearer(now, now.hosts[host].name()).is_some_and(|other| self.is_away(other));
        match action(step) {
            _ if formats => self.format(now, host.unwrap()),
            Action::Join(_) if displaces(host.unwrap()) => Err("join under the name of a listed host that is away"),
            Action::DeleteNode(name) => self.deletion(now, name),
            Action::VetSurvivor => Ok(match now.survivor_obstacle(self.survey, self.plan, step) {
                Some(_) if self.survivors_data().is_some() => "survivor with older data",
                Some(_) => "survivor with no data",
                None => "other",
            }),
            Action::Init(_) if occupied => Err("init on a host that was not cleared"),
            Action::Init(_) => self.init(now),
            Action::Join(call) if occupied && call.script.value("first") == Some("yes") => {
                Err("join of a host that was not cleared")
            }
            Action::Join(call) if call.etcd_member.is_some() => Ok("join of a master"),
            Action::Reset(_) => self.reset(step.host.unwrap()),
            Action::RemoveMember(member) => self.removal(now, step, &member.id),
            Action::RestoreEtcd { script, .. } if script.value("check_only") == Some("") => {
                self.restore(now, host.unwrap())
            }
            _ => Ok("other"),
        }
    }

    /// The clusters that must keep their quorum. An `init` that never finished made none.
    pub fn protected(&self, now: &Site) -> Vec<usize> {
        let ends = matches!(self.command, Command::Down | Command::Restore(_));
        let real = |cluster| {
            now.hosts.iter().filter_map(|host| host.tie).any(|tie| tie.cluster == cluster && is_settled(&tie))
        };
        (0..now.clusters.len()).filter(|cluster| !ends && real(*cluster) && now.has_quorum(*cluster)).collect()
    }

    /// Returns whether every step succeeded.
    pub fn run(&self, site: &mut Site, dice: &mut Dice, seen: &mut Seen) -> Result<bool, String> {
        let steps = &self.plan.steps;
        let changes_etcd = |id: &&usize| match action(&steps[**id]) {
            Action::Join(call) => call.etcd_member.is_some(),
            action => matches!(action, Action::RemoveMember(_)),
        };
        let shaky = dice.one_in(2);
        let mut ended: Vec<Option<bool>> = vec![None; steps.len()];
        loop {
            let is_due = |id: &usize| {
                ended[*id].is_none() && steps[*id].needs.iter().chain(&steps[*id].after).all(|at| ended[*at].is_some())
            };
            let is_skipped = |id: &usize| steps[*id].needs.iter().any(|need| ended[*need] == Some(false));
            let due: Vec<_> = (0..steps.len()).filter(is_due).collect();
            if let Some(skipped) = due.iter().copied().find(is_skipped) {
                ended[skipped] = Some(false);
                continue;
            }
            if due.is_empty() {
                let is_back = |cluster: usize| site.has_quorum(cluster) && !self.before.has_quorum(cluster);
                let revived = matches!(self.command, Command::Revive(_)) && (0..site.clusters.len()).any(is_back);
                *seen.entry("revival").or_default() += u32::from(revived);
                return Ok(ended.iter().all(|end| *end == Some(true)));
            }
            if due.iter().filter(changes_etcd).count() > 1 {
                return Err("two changes to etcd at once".into());
            }
            let id = dice.pick(&due);
            let step = &steps[id];
            let blame = |why| format!("{why}, at `{}` on the inventory's {:?}", step.summary, step.host);
            let kind = self.step(site, step).map_err(blame)?;
            *seen.entry(kind).or_default() += 1;

            let weighty = kind != "other" || matches!(action(step), Action::Join(_));
            let outcome = match shaky && dice.one_in(if weighty { 3 } else { 60 }) {
                true => dice.pick(&[Outcome::Failed, Outcome::CutEarly, Outcome::CutLate]),
                false => Outcome::Done,
            };
            let protected = self.protected(site);
            ended[id] = Some(site.perform(self.survey, self.plan, step, outcome));
            if protected.into_iter().any(|cluster| !site.has_quorum(cluster)) {
                return Err(blame("quorum lost"));
            }
        }
    }
}

//! Random sites live through random faults and commands, whose steps run in any order and may fail.
//! Each step is judged by what is true of the site, which the planner never sees.

mod adoptions;
mod commands;
mod cuts;
mod dice;
mod faults;
mod judge;
mod marks;
mod migrations;
mod outer_etcd;
mod rehearsal;
mod restarts;
mod rollbacks;
mod rules;
mod scenes;

use crate::simulation::{CA, Link, Site, Survey};
use dice::Dice;
use judge::Judge;
use kbs::artifacts::Blob;
use kbs::backup::{self, Contents, restore};
use kbs::base::secret::Secret;
use kbs::base::{Failure, Version};
use kbs::cluster::membership::down;
use kbs::cluster::membership::remove::{self, Removal};
use kbs::cluster::revive;
use kbs::cluster::up::Request;
use kbs::facts::{CA_CERTIFICATE, FRONT_PROXY_CA, Key};
use kbs::graph::{Consent, Plan};
use kbs::inventory::Role;
use kbs::model::spec::Spec;
use kbs::model::{Setting, World};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};

/// `KBS_TEST_SITES` asks for a longer search.
const SITES: u64 = 800;
const COMMANDS: usize = 5;

/// How often each kind of step was met.
type Seen = BTreeMap<&'static str, u32>;

/// A command, or one round of it. Hosts are the inventory's indices.
#[derive(Clone, Debug)]
enum Command {
    Up(Option<BTreeSet<usize>>),
    Prune,
    Add(BTreeSet<usize>),
    Drain(BTreeSet<usize>),
    Down,
    /// From a survivor, else from a backup of the first cluster.
    Restore(Option<usize>),
    Upgrade,
    /// Only a round. It mends these hosts, or with `None` all.
    Revive(Option<BTreeSet<usize>>),
}

impl Command {
    /// As src/ops runs them, each on fresh facts.
    fn rounds(self, survey: &Survey) -> Vec<Self> {
        match &self {
            Self::Up(only) => vec![Self::Revive(only.clone()), self],
            Self::Prune => vec![Self::Revive(None), self],
            Self::Upgrade => vec![Self::Revive(Some([].into())), self, Self::Up(None)],
            Self::Restore(_) => vec![self, Self::Up(Some(survey.facts.reached().map(|(index, _)| index).collect()))],
            _ => vec![self],
        }
    }
}

fn command(dice: &mut Dice, survey: &Survey) -> Command {
    let hosts = survey.hosts.len();
    let masters = survey.inventory.hosts.iter().filter(|host| host.role == Role::Master).count();
    let some = BTreeSet::from([dice.below(hosts), dice.below(hosts)]);
    match dice.below(16) {
        0..=2 => Command::Up(None),
        3 => Command::Up(Some(some)),
        4 | 5 => Command::Prune,
        6 => Command::Add(some),
        7 => Command::Drain(some),
        8 => Command::Drain([dice.below(hosts)].into()),
        9 => Command::Down,
        10 => Command::Restore(None),
        11 | 12 => Command::Upgrade,
        13 => Command::Restore(Some(dice.below(hosts))),
        _ => Command::Restore(Some(dice.below(masters))),
    }
}

fn backup_of(site: &Site) -> Contents {
    let stored = site.clusters[0].stored.clone();
    Contents {
        kubernetes: stored.version,
        cluster_id: stored.id,
        cluster_config: stored.config,
        kubelet_config: stored.kubelet_config,
        proxy_config: stored.proxy_config,
        settings: stored.settings,
        files: [
            (CA_CERTIFICATE.into(), Secret::new(CA)),
            (FRONT_PROXY_CA.into(), Secret::new(site.clusters[0].stored.id.clone())),
        ]
        .into(),
    }
}

fn snapshot(folder: &std::path::Path) -> Blob {
    let mut site = Site::fresh(1, 0, "");
    site.found();
    let mut writer =
        backup::Writer::new(std::fs::File::create(folder.join("backup")).unwrap(), &backup_of(&site), 4).unwrap();
    writer.write(&[b"data", &Sha256::digest(b"data")[..]].concat()).unwrap();
    writer.finish().unwrap();
    backup::open(folder.join("backup")).unwrap().1
}

fn planned(site: &Site, survey: &Survey, command: &Command, force: bool, snapshot: &Blob) -> Result<Plan, Failure> {
    let (world, removal) = (survey.world(), Removal { force, ignore_budgets: false });
    match command {
        Command::Up(only) => survey.up_with(Request { only: only.clone(), ..Request::default() }),
        Command::Prune => survey.up_with(Request { prune: Some(removal), ..Request::default() }),
        Command::Add(only) => {
            survey.up_with(Request { only: Some(only.clone()), joins_only: true, ..Request::default() })
        }
        Command::Drain(hosts) => {
            let targets: Vec<_> = hosts.iter().map(|index| remove::listed(&world, *index)).collect();
            remove::plan(&world, &targets, removal, false)
        }
        Command::Revive(only) => {
            Ok(revive::plan(&world, &|index| only.as_ref().is_none_or(|only| only.contains(&index)))
                .unwrap_or_default())
        }
        Command::Upgrade => {
            let begun = survey.facts.reached().find_map(|(_, host)| host.record.get(Key::Upgrading)?.parse().ok());
            let version = begun.unwrap_or(Version { patch: survey.version.patch + 1, ..survey.version });
            survey.upgrade(Setting { version, ..survey.setting() })
        }
        Command::Down => down::plan(&world, force),
        Command::Restore(Some(survivor)) => {
            restore::plan(&world, &restore::Source::Survivor(*survivor, None), force, "kbs restore")
        }
        Command::Restore(None) => {
            let contents = backup_of(site);
            let spec =
                Spec::new(&survey.inventory, &survey.facts, Some(&restore::described(&contents)), contents.kubernetes);
            let world = World::with_spec(&survey.inventory, &survey.facts, spec, survey.setting());
            restore::plan(&world, &restore::Source::Backup(&contents, snapshot), force, "kbs restore")
        }
    }
}

/// One site's life.
struct Life<'a> {
    site: Site,
    dice: Dice,
    story: Vec<String>,
    snapshot: &'a Blob,
    seen: &'a mut Seen,
}

impl Life<'_> {
    /// Returns whether the command goes on, and leaves in `survey` the next round's facts.
    /// The operator agrees to all that is asked, and that holds for later rounds.
    fn round(
        &mut self,
        survey: &mut Survey,
        command: &Command,
        force: bool,
        agreed: &mut Vec<Consent>,
    ) -> Result<bool, String> {
        self.story.push(format!("{command:?} over the hosts {:?}, force {force}", survey.hosts));
        let Ok(plan) = planned(&self.site, survey, command, force, self.snapshot) else {
            *self.seen.entry("refusal").or_default() += 1;
            *self.seen.entry("refusal beside a twin of a host that is away").or_default() +=
                u32::from(self.adds_a_twin(command));
            return Ok(false);
        };
        if plan.steps.is_empty() {
            return Ok(plan.problems.is_empty());
        }
        agreed.extend(plan.consent().cloned());
        let before = self.site.clone();
        let judge = Judge { before: &before, survey, command, force, plan: &plan, agreed };
        let result = judge.run(&mut self.site, &mut self.dice, self.seen);
        if result.is_err() {
            self.story.extend(before.hosts.iter().map(|host| {
                let stores: Vec<_> = host.stores().collect();
                format!("{} {} {:?} {:?} {:?} {stores:?}", host.name(), host.address, host.listed, host.link, host.tie)
            }));
            self.story.push(format!("one CA: {}, {:?}", before.shared_ca, survey.facts.identity));
            self.story.push(format!("agreed: {:?}", Consent::lines(&*agreed)));
        }
        let goes_on = result? && plan.problems.is_empty();
        if goes_on && matches!(command, Command::Revive(_) | Command::Restore(_) | Command::Upgrade) {
            *survey = self.site.survey();
        }
        Ok(goes_on)
    }

    fn adds_a_twin(&self, command: &Command) -> bool {
        let is_away = |host: usize| self.site.hosts[host].listed.is_some() && self.site.hosts[host].link != Link::Up;
        let mut away = (0..self.site.hosts.len()).filter(|host| is_away(*host));
        matches!(command, Command::Up(None)) && away.any(|host| faults::has_twin(&self.site, host))
    }

    fn command(&mut self) -> Result<(), String> {
        let mut survey = self.site.survey();
        let (command, force) = (command(&mut self.dice, &survey), !self.dice.one_in(3));
        let mut agreed = Vec::new();
        for round in command.clone().rounds(&survey) {
            if !self.round(&mut survey, &round, force, &mut agreed)? {
                return Ok(());
            }
        }
        match command {
            Command::Upgrade => *self.seen.entry("whole upgrade").or_default() += 1,
            Command::Restore(None) => *self.seen.entry("whole restore of a backup").or_default() += 1,
            Command::Restore(Some(_)) if !agreed.is_empty() => {
                *self.seen.entry("whole restore from a survivor").or_default() += 1
            }
            // Other hosts stay listed, as with --no-save. One that has lost its name or address could never rejoin.
            Command::Drain(named) => {
                for host in named.iter().map(|index| survey.hosts[*index]) {
                    if faults::has_twin(&self.site, host) && faults::may_unlist(&self.site, host) {
                        self.site.hosts[host].listed = None;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn live(seed: u64, snapshot: &Blob, seen: &mut Seen) -> Result<(), String> {
    let mut dice = Dice(seed);
    let mut life = Life { site: faults::site(&mut dice), dice, story: Vec::new(), snapshot, seen };
    for _ in 0..COMMANDS {
        for _ in 0..life.dice.below(3) {
            life.story.push(faults::fault(&mut life.site, &mut life.dice));
        }
        life.command().map_err(|why| format!("seed {seed}: {why}\n  {}", life.story.join("\n  ")))?;
    }
    Ok(())
}

#[test]
fn no_plan_starts_a_second_cluster_breaks_quorum_or_resets_what_it_may_not() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = snapshot(folder.path());
    let sites = std::env::var("KBS_TEST_SITES").map_or(SITES, |count| count.parse().unwrap());
    let mut seen = BTreeMap::new();
    let broken: Vec<_> = (0..sites).filter_map(|seed| live(seed, &snapshot, &mut seen).err()).collect();
    println!("{seen:#?}");
    let verdicts: BTreeSet<_> = broken.iter().filter_map(|story| story.split([':', ',', '\n']).nth(1)).collect();
    assert!(
        broken.is_empty(),
        "{} sites, for {verdicts:?}:\n{}",
        broken.len(),
        broken[..broken.len().min(12)].join("\n")
    );

    let interesting = [
        "deletion of a leftover Node",
        "deletion of the Node of a host that is reset",
        "deletion with consent",
        "format by restore",
        "format by revive",
        "format by up",
        "init",
        "join of a master",
        "refusal",
        "refusal beside a twin of a host that is away",
        "removal at an address that a new host has taken",
        "removal by prune",
        "removal for a namesake",
        "removal of a dead member",
        "removal of a learner",
        "removal of a leftover",
        "removal of a live member",
        "removal of a master outside the majority",
        "reset by down",
        "reset by drain",
        "reset by restore",
        "reset of a master outside the majority",
        "reset of what never finished",
        "restore",
        "restore of data that was set aside",
        "revival",
        "survivor with no data",
        "survivor with older data",
        "whole restore from a survivor",
        "whole restore of a backup",
        "whole upgrade",
    ];
    for kind in interesting {
        assert!(seen.get(kind).is_some_and(|count| *count >= 5), "too few of `{kind}` in {seen:?}");
    }
}

//! Every command that changes something, as a run on a simulated site.

use super::rehearsal::{Cut, Rehearsal};
use super::scenes::{SPARE, WORKER};
use super::{Command, backup_of, rollbacks};
use crate::simulation::{PACE, Site};
use clap::CommandFactory;
use kbs::artifacts::Blob;
use kbs::backup::restore::Source;
use kbs::base::Failure;
use kbs::cluster::membership::down;
use kbs::cluster::membership::remove::{self, Removal};
use kbs::cluster::up::Request;
use kbs::cluster::{certs, defrag, exec};
use kbs::graph::Plan;
use kbs::inventory::Role;
use kbs::model::{Scope, World};
use kbs::procedure::replace::Replace;
use kbs::procedure::restore::Restore;
use kbs::procedure::up::Up;
use kbs::procedure::{self, Procedure, Reader, journal, outage, rollback};

/// They change no host and make no plan.
const PLANLESS: &str =
    "plan validate status kubeconfig versions ssh logs users backup doctor bundle new schema completions man";
const JOINS: [&str; 2] = ["add-master", "add-worker"];
/// The one that `replace` and `drain of a master` take out.
const OLD: usize = 0;

pub struct Run {
    pub site: Site,
    pub result: Result<(), Failure>,
    pub changes: usize,
    /// Each stage's name, with its plan.
    pub stages: Vec<(&'static str, Plan)>,
}

impl Run {
    fn of(rehearsal: Rehearsal, result: Result<(), Failure>, stages: Vec<(&'static str, Plan)>) -> Self {
        Self { changes: rehearsal.changes.get(), site: rehearsal.site.into_inner(), result, stages }
    }

    fn driving(procedure: &dyn Procedure, rehearsal: Rehearsal) -> Self {
        let (result, plans) = rehearsal.drive(procedure);
        let stages = procedure.stages().iter().map(|stage| stage.name).zip(plans).collect();
        Self::of(rehearsal, result, stages)
    }

    pub fn fault(&self) -> Option<String> {
        let failure = self.result.as_ref().err()?;
        (self.changes > 0).then(|| format!("ends with {} changes made: {}", self.changes, failure.0[0]))
    }
}

type OneRound = (&'static str, Command, fn(&World) -> Result<Plan, Failure>);

fn drained(world: &World, index: usize, keep: bool) -> Result<Plan, Failure> {
    remove::plan(world, &[remove::listed(world, index)], Removal::default(), keep)
}

fn one_round_commands() -> [OneRound; 9] {
    [
        ("drain of a master", Command::Drain([OLD].into()), |world| drained(world, OLD, false)),
        ("drain of a worker", Command::Drain([WORKER].into()), |world| drained(world, WORKER, false)),
        ("drain --keep", Command::Drain([WORKER].into()), |world| drained(world, WORKER, true)),
        ("cordon", Command::Up(None), |world| remove::cordon(world, &[remove::listed(world, WORKER)])),
        ("uncordon", Command::Up(None), |world| remove::uncordon(world, &[remove::listed(world, WORKER)])),
        ("down", Command::Down, |world| down::plan(world, false)),
        ("certs renew", Command::Up(None), |world| certs::plan(world, &Scope::default())),
        ("etcd defrag", Command::Up(None), |world| defrag::plan(world)),
        ("exec", Command::Up(None), |world| exec::plan(world, &Scope::default(), PACE, &["true".into()])),
    ]
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let procedures = procedure::all().into_iter().map(|procedure| procedure.name());
    procedures.chain(JOINS).chain(["up --prune"]).chain(one_round_commands().map(|(name, ..)| name))
}

/// Lists the spare host, and gives its index in the inventory.
fn list_the_spare(site: &mut Site, role: Role) -> usize {
    site.hosts[SPARE].listed = Some(role);
    site.survey().hosts.iter().position(|host| *host == SPARE).unwrap()
}

/// The inventory is saved before a join begins.
fn add(site: &Site, role: Role) -> Run {
    let mut listed = site.clone();
    let new = [list_the_spare(&mut listed, site.hosts[SPARE].listed.unwrap_or(role))].into();
    let run = Run::driving(&Up::joining(), Rehearsal::new(&listed, Command::Add(new), None));
    if run.changes == 0 { Run { site: site.clone(), ..run } } else { run }
}

/// The inventory is saved only at its end.
fn replace(site: &Site, cut: Option<Cut>) -> Run {
    let mut listed = site.clone();
    let new = [list_the_spare(&mut listed, Role::Master)].into();
    let rehearsal = Rehearsal::new(&listed, Command::Add(new), cut).also_removing(OLD);
    let world = rehearsal.world(&rehearsal.start.facts);
    let old = remove::listed(&world, OLD);
    let obstacle = world.running().err().or(old.obstacle(&world, Removal::default()).map(|problem| vec![problem]));
    let procedure = Replace { joins: true, removes: Some(OLD), asked: old.consent(&world), ..Replace::default() };
    let mut run = match obstacle {
        Some(problems) => Run::of(rehearsal, Err(Failure(problems)), Vec::new()),
        None => Run::driving(&procedure, rehearsal),
    };
    run.site.hosts[if run.result.is_ok() { OLD } else { SPARE }].listed = None;
    run
}

/// Where it asks for the master that a `replace` has joined to be listed, that is done, and it runs again.
pub fn run(name: &str, site: &Site, cut: Option<Cut>, snapshot: &Blob) -> Run {
    let mut run = run_once(name, site, cut, snapshot);
    let asks = run.result.as_ref().is_err_and(|failure| failure.0[0].message.contains("List each master"));
    if !asks || site.hosts[SPARE].tie.is_none() || site.hosts[SPARE].listed.is_some() {
        return run;
    }
    list_the_spare(&mut run.site, Role::Master);
    run_once(name, &run.site, cut, snapshot)
}

fn run_once(name: &str, site: &Site, cut: Option<Cut>, snapshot: &Blob) -> Run {
    if let Some((name, command, plan)) = one_round_commands().into_iter().find(|(own, ..)| *own == name) {
        let rehearsal = Rehearsal::new(site, command.clone(), cut);
        let world = rehearsal.world(&rehearsal.start.facts);
        let admitted = journal::admit(&world, name, &|_| ["exec", "certs renew"].contains(&name));
        let result = admitted.and_then(|()| rehearsal.apply(&plan(&world)?));
        let (hosts, mut run) = (rehearsal.start.hosts.clone(), Run::of(rehearsal, result, Vec::new()));
        if let (Command::Drain(gone), Ok(()), false) = (command, &run.result, name.ends_with("--keep")) {
            gone.iter().for_each(|index| run.site.hosts[hosts[*index]].listed = None);
        }
        return run;
    }
    let backup = site.clusters.first().map(|_| backup_of(site));
    let earlier = rollbacks::backup(site).filter(|_| name == rollback::NAME);
    let procedure: Box<dyn Procedure> = match (name, &backup) {
        ("add-master", _) => return add(site, Role::Master),
        ("add-worker", _) => return add(site, Role::Worker),
        ("replace", _) => return replace(site, cut),
        ("up --prune", _) => Box::new(Up(Request { prune: Some(Removal::default()), ..Request::default() })),
        ("stop", _) => Box::new(outage::Stop { power_off: true }),
        (rollback::NAME, _) => Box::new(rollbacks::procedure(earlier.as_ref(), snapshot)),
        ("restore", Some(backup)) => {
            let source = Some(Source::Backup(backup, snapshot));
            Box::new(Restore { source, command: "kbs restore".into(), ..Restore::default() })
        }
        _ => procedure::all().into_iter().find(|procedure| procedure.name() == name).expect(name),
    };
    let command = if name == "up --prune" { Command::Prune } else { Command::Up(None) };
    Run::driving(&*procedure, Rehearsal::new(site, command, cut))
}

#[test]
fn every_command_of_the_binary_is_simulated_or_makes_no_plan() {
    let mut missing = Vec::new();
    for command in kbs::cli::args::Cli::command().get_subcommands() {
        let top = command.get_name();
        let mut all: Vec<_> = command.get_subcommands().map(|inner| format!("{top} {}", inner.get_name())).collect();
        all.extend(all.is_empty().then(|| top.into()));
        let is_simulated = |one: &String| names().any(|name| format!("{name} ").starts_with(&format!("{one} ")));
        missing.extend(all.into_iter().filter(|one| !is_simulated(one) && !PLANLESS.split(' ').any(|own| own == top)));
    }
    assert_eq!(missing, [""; 0]);
}

//! Every listed procedure is cut off in every stage, and then every command has its go at what is left.

use super::commands::{self, run};
use super::rehearsal::Cut;
use super::{marks, scenes, snapshot};
use crate::simulation::{Outcome, Site};
use itertools::Itertools;
use kbs::artifacts::Blob;
use kbs::procedure::{self, Procedure, journal};
use regex::Regex;
use std::collections::BTreeSet;

/// The stage that only asks a question, and so has no step at which to cut.
const ONLY_READS: &str = "fields";

/// Runs what `status` names, until it names nothing.
fn follow_the_journal(mut site: Site, snapshot: &Blob) -> Result<(), String> {
    for _ in 0..=procedure::all().len() {
        let Some(entry) = journal::read(&marks::survey(&site).world()).into_iter().next() else { return Ok(()) };
        let ended = run(entry.command.strip_prefix("kbs ").unwrap(), &site, None, snapshot);
        ended.result.map_err(|failure| format!("`{}` fails: {}", entry.command, failure.0[0]))?;
        site = ended.site;
    }
    Err("the journal never empties".into())
}

fn faults_after(cut: &Site, own: &str, snapshot: &Blob) -> Vec<String> {
    let (mut faults, mut followed) = (Vec::new(), BTreeSet::from([format!("{cut:?}")]));
    for name in commands::names() {
        let run = run(name, cut, None, snapshot);
        faults.extend(run.fault().map(|fault| format!("then {name} {fault}")));
        if let (true, Err(failure)) = (name == own, &run.result) {
            faults.push(format!("it does not go on: {}", failure.0[0]));
        }
        if (name == own || run.changes > 0) && followed.insert(format!("{:?}", run.site)) {
            faults.extend(follow_the_journal(run.site, snapshot).err().map(|fault| format!("after {name}, {fault}")));
        }
    }
    faults.extend(follow_the_journal(cut.clone(), snapshot).err());
    faults
}

/// Asks for a cut at every step of every scene, which takes minutes.
fn is_exhaustive() -> bool {
    std::env::var_os("KBS_TEST_EVERY_CUT").is_some()
}

/// At the start, in the middle and at the end of a stage.
fn cuts(round: usize, steps: usize) -> Vec<Cut> {
    let some = BTreeSet::from([0, steps / 2, steps - 1]);
    let is_chosen = |step: &usize| some.contains(step) || is_exhaustive();
    let outcome = |step: usize| [Outcome::CutLate, Outcome::Failed][step % 2];
    (0..steps).filter(is_chosen).map(|step| Cut { round, step, outcome: outcome(step) }).collect()
}

/// Returns the faults, and the stages in which it was cut.
fn cut_everywhere(name: &'static str, snapshot: &Blob) -> (Vec<String>, BTreeSet<&'static str>) {
    let (mut faults, mut cut_in) = (Vec::new(), BTreeSet::from([ONLY_READS]));
    let (mut met, [common, own]) = (BTreeSet::new(), scenes::of(name, is_exhaustive()));
    for (scene, site) in common.iter().chain(&own) {
        let whole = run(name, site, None, snapshot);
        faults.extend(whole.fault().map(|fault| format!("{name} on {scene} {fault}")));
        if let Some(failure) = whole.result.as_ref().err().filter(|_| own.iter().any(|(own, _)| own == scene)) {
            faults.push(format!("{name} refuses {scene}: {}", failure.0[0]));
        }
        let executed = whole.stages.into_iter().filter(|(_, plan)| !plan.steps.is_empty() && whole.result.is_ok());
        for (round, (stage, plan)) in executed.enumerate() {
            // A stage that does the same as on an earlier scene leaves the same behind.
            let is_new = met.insert((stage, plan.steps.iter().map(|step| step.name).collect_vec()));
            cut_in.insert(stage);
            for cut in cuts(round, plan.steps.len()).into_iter().filter(|_| is_new || is_exhaustive()) {
                let halfway = run(name, site, Some(cut), snapshot);
                let at = halfway.result.expect_err("the run was cut").0.remove(0).message;
                let told = |fault| format!("{name} on {scene}, cut in {stage} at `{at}`: {fault}");
                faults.extend(faults_after(&halfway.site, name, snapshot).into_iter().map(told));
            }
        }
    }
    (faults, cut_in)
}

/// The stages in the source files whose names begin so. A procedure may list one only once it is known to be due.
fn stages_in_source(start: &str) -> BTreeSet<String> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/procedure")).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.path().is_file() && file.file_name().to_string_lossy().starts_with(start));
    let source: String = files.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect();
    let named = Regex::new(r#"(?:Stage::new|\n +)\("([a-z][a-z-]*)", "#).unwrap();
    named.captures_iter(&source).map(|found| found[1].into()).collect()
}

fn all_stages(procedure: &dyn Procedure) -> BTreeSet<String> {
    let own = stages_in_source(&format!("{}.rs", procedure.name()));
    procedure.stages().iter().map(|stage| stage.name.into()).chain(own).collect()
}

#[test]
fn stages_that_are_found_on_the_way_are_asked_for_too() {
    let of = |name| all_stages(&*procedure::all().into_iter().find(|one| one.name() == name).unwrap());
    for (procedure, stage) in [("migrate", "etcd"), ("migrate", "leave"), ("adopt", "retire"), ("upgrade", "upgrade")] {
        assert!(of(procedure).contains(stage), "{procedure} {stage}");
    }
}

fn faults_of(name: &'static str, snapshot: &Blob) -> (Vec<String>, BTreeSet<&'static str>) {
    let (mut faults, cut_in) = cut_everywhere(name, snapshot);
    let mut uncut = all_stages(&*procedure::all().into_iter().find(|one| one.name() == name).unwrap());
    uncut.retain(|stage| !cut_in.contains(&**stage));
    faults.extend(uncut.iter().map(|stage| format!("no scene gives work to {stage} in {name}")));
    (faults, cut_in)
}

#[test]
fn after_a_cut_in_any_stage_every_command_finishes_or_refuses_before_any_change() {
    let folder = tempfile::tempdir().unwrap();
    let (snapshot, only) = (snapshot(folder.path()), std::env::var("KBS_TEST_PROCEDURE").ok());
    let mut names = procedure::all().iter().map(|procedure| procedure.name()).collect_vec();
    names.retain(|name| only.as_ref().is_none_or(|only| only == name));
    assert!(!names.is_empty(), "no procedure has that name");
    let (faults, cut_in): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let runs = names.iter().map(|name| scope.spawn(|| faults_of(name, &snapshot))).collect_vec();
        runs.into_iter().map(|run| run.join().unwrap()).unzip()
    });
    // Some procedures share a file.
    let is_uncut = |stage: &String| only.is_none() && cut_in.iter().all(|own| !own.contains(&**stage));
    let uncut = stages_in_source("").into_iter().filter(is_uncut).map(|stage| format!("nothing is cut in {stage}"));
    let faults = faults.into_iter().flatten().chain(uncut).collect_vec();
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn the_journal_names_the_stage_in_which_a_master_that_is_down_was_cut() {
    let mut site = Site::running(3, 1, "");
    marks::renumber(&mut site, 1);
    site.hosts[1].noted.insert("readdress begun".into());
    let entries = journal::read(&marks::survey(&site).world());
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| (entry.procedure, entry.stage))), [("readdress", "hosts")]);
}

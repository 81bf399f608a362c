//! The planner and preflight, on simulated hosts.

mod away;
mod configuration;
mod drift;
mod health;
mod hooks;
mod hosts;
mod lock;
mod membership;
mod order;
mod released;
mod safety;
mod simulation;
mod snapshots;
mod timeouts;
mod upkeep;

use kbs::base::{Exit, Failure};
use kbs::graph::{Plan, Step, StepId};
use kbs::remote::Script;
use simulation::{Action, action};

/// Asserts a refusal of this class that says `words`.
#[track_caller]
fn refused(result: Result<Plan, Failure>, exit: Exit, words: &str) {
    let failure = result.map(|plan| plan.steps.len()).expect_err(words);
    assert!(failure.0.iter().any(|problem| problem.message.contains(words)), "no `{words}` in {failure:?}");
    assert_eq!(failure.exit(), exit, "{failure:?}");
}

fn warns(plan: &Plan, words: &str) -> bool {
    plan.warnings.iter().any(|warning| warning.message.contains(words))
}

fn script(step: &Step) -> Option<&Script> {
    match action(step) {
        Action::Script(script) | Action::Init(script) | Action::Install(script) => Some(script),
        Action::Reset(script) | Action::RestoreEtcd { script, .. } => Some(script),
        Action::Join(call) => Some(&call.script),
        _ => None,
    }
}

/// A variable's values in all of a host's scripts, whichever steps they belong to.
fn values(plan: &Plan, host: usize, variable: &str) -> String {
    let scripts = plan.steps.iter().filter(|step| step.host == Some(host)).filter_map(script);
    scripts.filter_map(|script| script.value(variable)).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn step(plan: &Plan, host: usize, name: &str) -> StepId {
    plan.steps.iter().position(|step| step.host == Some(host) && step.name == name).expect(name)
}

fn waits_for(plan: &Plan, later: StepId, earlier: StepId) -> bool {
    let mut direct = plan.steps[later].needs.iter().chain(&plan.steps[later].after);
    direct.any(|&other| other == earlier || other > earlier && waits_for(plan, other, earlier))
}

//! What holds for every plan, whichever procedure made it.

use crate::simulation::{Action, action};
use kbs::cluster::health::gate::Gate;
use kbs::graph::{Disturbs, Plan, Step};
use kbs::remote::Script;

/// It ends a scheduled backup that is not due, with all that follows it.
const MAY_END_THE_RUN: &str = include_str!("../../../install-scripts/cluster/backups/begin.sh");

/// Scripts run as one text, so one that ends well and early would pass for all that follow it.
fn ends_early(script: &Script) -> Option<&'static str> {
    let is_an_end = |line: &&str| line.trim() == "exit" || line.contains("exit 0") || line.contains("&& exit");
    let followed = script.bodies().split_last()?.1.iter().filter(|body| **body != MAY_END_THE_RUN);
    followed.filter(|body| body.contains("exit")).flat_map(|body| body.lines()).find(is_an_end)
}

/// A drain may take long, and another master may fail meanwhile.
fn restarts_etcd_unchecked(earlier: &[Step], step: &Step) -> bool {
    // These repeat the guard when they run.
    let is_unguarded = !matches!(action(step), Action::RemoveMember(_) | Action::Reset(_));
    let mut since_a_gate = earlier.iter().rev().take_while(|step| step.does::<Gate>().is_none());
    step.disturbs == Disturbs::Etcd && is_unguarded && since_a_gate.any(|step| step.name == "evict")
}

pub fn check(plan: &Plan) {
    for (id, step) in plan.steps.iter().enumerate() {
        assert!(!restarts_etcd_unchecked(&plan.steps[..id], step), "no gate between a drain and `{}`", step.summary);
        let early = crate::script(step).and_then(ends_early);
        assert_eq!(early, None, "`{}` may end before its last script", step.summary);
    }
}

#[test]
fn an_early_end_is_found_unless_nothing_follows() {
    let [early, late] = ["[ -n \"$more\" ] || exit 0\n", "true\n"].map(|body| Script::new("a", body));
    assert!(ends_early(&early.clone().then(late.clone())).is_some());
    assert_eq!(ends_early(&late.then(early)), None);
}

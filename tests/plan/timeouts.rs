//! Which scripts a short `--timeout` may cut.

use crate::script;
use crate::simulation::Site;
use kbs::backup::restore;
use kbs::base::Version;
use kbs::cluster::membership::down;
use kbs::cluster::up;
use kbs::graph::Plan;
use kbs::model::{Setting, World};
use kbs::remote::Timeouts;
use std::collections::BTreeSet;
use std::time::Duration;

/// The limits of the steps with this name, under `--timeout`. All are in minutes.
fn limits(plan: &Plan, name: &str, timeout: u64) -> BTreeSet<u64> {
    let timeouts = Timeouts::new(Some(Duration::from_secs(timeout * 60)));
    let scripts = plan.steps.iter().filter(|step| step.name == name).filter_map(script);
    scripts.map(|script| timeouts.limit_of(script).as_secs() / 60).collect()
}

fn hurried(version: Version) -> Setting {
    Setting { version, bundled: false, lacks_enforcer: false, timeouts: Timeouts::new(Some(Duration::from_secs(120))) }
}

#[test]
fn a_short_timeout_cuts_a_hook_and_nothing_that_is_unsafe_to_cut() {
    let fresh = Site::fresh(2, 1, "hooks: {before_join: [date]}").survey();
    let world = World::new(&fresh.inventory, &fresh.facts, hurried(fresh.version));
    let up = up::plan(&world, &Default::default()).unwrap();

    let mut site = Site::running(3, 1, "");
    let running = site.survey();
    let upgrade = running.upgrade(hurried(Version { patch: site.version.patch + 1, ..site.version })).unwrap();

    site.hosts[..3].iter_mut().for_each(|host| host.halt());
    let halted = site.survey();
    let world = World::new(&halted.inventory, &halted.facts, hurried(halted.version));
    let restore = restore::plan(&world, &restore::Source::Survivor(0, None), false, "kbs restore").unwrap();
    let down = down::plan(&world, false).unwrap();

    let unsafe_to_cut = [
        (&up, &["init", "join", "join-prepare", "join-etcd", "join-finish"][..]),
        (&upgrade, &["upgrade"]),
        (&restore, &["restore", "reset"]),
        (&down, &["reset"]),
    ];
    for (plan, names) in unsafe_to_cut {
        for name in names {
            assert_eq!((limits(plan, name, 2), limits(plan, name, 90)), ([30].into(), [90].into()), "{name}");
        }
    }
    assert_eq!(limits(&up, "before_join", 2), [2].into());
}

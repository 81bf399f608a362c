//! Changes each key under a running cluster. What `up` then does must be what the key's rule says.

use super::samples::{self, Sample};
use crate::script;
use crate::simulation::{Site, Survey};
use kbs::artifacts::Store;
use kbs::base::secret::Secret;
use kbs::base::{Exit, Failure, Problem};
use kbs::cluster::addons::{self, Addon, Id};
use kbs::cluster::security::encryption::{self, Reading};
use kbs::cluster::settings::keys;
use kbs::cluster::up::Request;
use kbs::graph::{Plan, Step};
use kbs::inventory::{self, Change, Inventory, Manifest, Source};
use kbs::model::standing::name::Name;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const HOSTS: [&str; 2] = ["masters: ['10.0.0.[1:3]']", "workers: [10.0.0.4]"];

/// With a gate, since only a roll runs those.
fn in_full(settings: &str) -> String {
    let inputs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inputs/");
    let gates = if settings.contains("gates:") { "" } else { "gates: 'true'" };
    format!("{}\n{gates}\n", settings.replace("INPUTS/", inputs))
}

fn parsed(settings: &str) -> Inventory {
    let hosts = HOSTS.iter().filter(|line| !settings.contains(&line[..8]));
    let text = hosts.fold(in_full(settings), |text, line| text + line + "\n");
    inventory::parse(&Source::from_text(&text), &|_| None).expect(&text)
}

/// Nothing is downloaded: flannel's manifest is left out, and a URL serves a text of its own.
fn addons(survey: &mut Survey) -> Vec<Addon> {
    let Inventory { manifests, network, .. } = &mut survey.inventory;
    for manifest in manifests.iter_mut().chain(&mut network.manifest) {
        if let Manifest::Url { url, sha256 } = manifest {
            *manifest = Manifest::Text { name: url.clone(), text: format!("# {url} {sha256:?}").into() };
        }
    }
    let world = survey.world();
    if world.spec.cni == "flannel" {
        // Only a live cluster can be compared with the local volumes, so here they are a manifest.
        let nodes: Vec<_> = world.machines.iter().map(|machine| (&*machine.name, machine.settings)).collect();
        let volumes = kbs::host::storage::objects(&nodes, None, &Default::default());
        return vec![Addon::of_manifest(Id::Manifest("volumes".into()), kbs::kube::documents::stream(&volumes))];
    }
    let store = Store::new(world.inventory, None, Duration::ZERO).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(addons::gather(&store, &world)).unwrap()
}

/// With the two refusals that come before the plan, and the round that encrypts Secrets.
fn up(survey: &mut Survey) -> Result<Plan, Failure> {
    let Survey { inventory, facts, .. } = &*survey;
    let renamed = Name::found(inventory, facts).and_then(|name| name.refusal(inventory));
    let upgraded = keys::of_version(inventory, facts).map(|why| Problem::refused("Unchangeable", why));
    Failure::unless_empty(renamed.into_iter().chain(upgraded).collect())?;
    let addons = addons(survey);
    let mut plan = survey.up_with(Request { addons, ..Request::default() })?;
    let world = survey.world();
    if world.inventory.security.encrypt_secrets == Some(true) && !world.spec.encrypts() {
        let reading = |master| (master, Reading { file: None, fresh: Secret::new("random") });
        let readings = encryption::to_read(&world, false).into_iter().map(reading).collect();
        let request = encryption::Request { rotate: false, may_change: &|_| true };
        plan.steps.extend(encryption::plan(&world, &readings, &request)?.steps);
    }
    Failure::unless_empty(plan.problems.clone()).map(|()| plan)
}

fn changes(plan: &Plan) -> BTreeSet<String> {
    let files = |step| script(step).and_then(|script| script.value("files"));
    let describe = |step: &'_ Step| format!("{:?} {} {:?}", step.host, step.summary, step.diff);
    plan.changes().map(|step| format!("{} {:?}", describe(step), files(step))).collect()
}

#[derive(Debug)]
enum Outcome {
    NoChanges,
    Applied { is_rolled: bool },
    Refused(String),
}

fn outcome(site: &Site, sample: &Sample) -> Result<Outcome, String> {
    let mut site = site.clone();
    (sample.site)(&mut site);
    let survey = |settings| {
        let mut survey = Survey { inventory: parsed(settings), ..site.survey() };
        survey.facts.hosts.truncate(survey.inventory.hosts.len());
        (sample.facts)(&mut survey);
        survey
    };
    let (mut before, mut after) = (survey(sample.before), survey(sample.after));
    if before.inventory == after.inventory {
        return Err("its sample changes nothing in the inventory".into());
    }
    for addon in addons(&mut before) {
        for survey in [&mut before, &mut after] {
            survey.facts.cluster.as_mut().unwrap().settings.insert(addon.id.key(), addon.hash.clone());
        }
    }
    // The simulation does not carry out every kind of step, so some are planned without the change too.
    let unrelated = changes(&up(&mut before).map_err(|why| format!("`up` fails before the change: {why:?}"))?);
    match up(&mut after) {
        Ok(plan) if changes(&plan).is_subset(&unrelated) => Ok(Outcome::NoChanges),
        Ok(plan) => Ok(Outcome::Applied { is_rolled: plan.steps.iter().any(|step| step.name == "gate") }),
        Err(failure) if failure.exit() == Exit::Refused => Ok(Outcome::Refused(format!("{failure:?}"))),
        Err(failure) => Err(format!("`up` fails: {failure:?}")),
    }
}

fn fits(rule: Change, outcome: &Outcome) -> bool {
    match (rule, outcome) {
        (Change::Live, Outcome::Applied { is_rolled }) => !is_rolled,
        (Change::Roll, Outcome::Applied { is_rolled }) => *is_rolled,
        (Change::Command(command), Outcome::Refused(why)) => why.contains(&format!("`{command}`")),
        (Change::Rejoin, Outcome::Refused(why)) => why.contains("--no-save` and then `kbs up`"),
        (Change::Refused(_), Outcome::Refused(why)) => why.to_lowercase().contains("leave it out"),
        (Change::Next(_) | Change::Steers, Outcome::NoChanges) => true,
        _ => false,
    }
}

#[test]
fn a_changed_key_is_applied_or_refused_as_its_rule_says() {
    let (mut samples, mut sites) = (samples::all(), BTreeMap::new());
    let mut faults = Vec::new();
    for (key, rule) in inventory::changes().filter(|(_, rule)| *rule != Change::ByKey) {
        let own: Vec<_> = samples.extract_if(.., |sample| sample.key == key).collect();
        faults.extend(own.is_empty().then(|| format!("`{key}` has no sample in tests/plan/drift/samples.rs")));
        for sample in own {
            let built = || Site::running(3, 1, &in_full(sample.built));
            let tried = AssertUnwindSafe(|| outcome(sites.entry(sample.built).or_insert_with(built), &sample));
            match catch_unwind(tried).unwrap_or(Err("the simulation cannot run its sample".into())) {
                Ok(outcome) if fits(rule, &outcome) => {}
                Ok(outcome) => faults.push(format!("`{key}` declares {rule:?}, and `up` gives {outcome:?}")),
                Err(why) => faults.push(format!("`{key}`: {why}")),
            }
        }
    }
    faults.extend(samples.iter().map(|sample| format!("`{}` has a sample, and is no key", sample.key)));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// "No changes" is a promise, so a key joins this list only if no host and no cluster holds its value.
#[test]
fn few_keys_change_nothing() {
    let idle = inventory::changes().filter(|(_, rule)| matches!(rule, Change::Steers | Change::Next(_)));
    let idle: Vec<_> =
        idle.map(|(key, _)| key).filter(|key| !key.starts_with("ssh.") && !key.starts_with("hooks.")).collect();
    assert_eq!(
        idle.join(" "),
        "join prevent_sudo ignore_checks install.auto install.script install.inline install.mirror install.upload \
         files[].on_change storage.local[].filesystem gates kubeadm.join"
    );
}

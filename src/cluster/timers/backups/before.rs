//! The backup that a procedure takes first. It needs neither the API nor a running etcd.

use super::attempt::{attempted, tolerate};
use super::{Before, FOLDER, Name, Schedule, install_age, saving, short_id, stock};
use crate::base::{Version, joined};
use crate::facts::Key;
use crate::graph::{Consent, Context, Step, Work};
use crate::kube::Component;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Of these backups in a cluster, and of the folders with data that was set aside on a master.
const KEPT: usize = 3;

pub struct Save {
    pub script: Script,
    /// What deletes older ones once this one is stored, with its host.
    pub pruning: Vec<(usize, Script)>,
    /// A repair goes ahead whatever state the data is in.
    pub is_needed: bool,
}

impl Work for Save {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let work = async {
            cx.change(&self.script).await?;
            for (host, script) in &self.pruning {
                cx.run.fleet.remotes[*host].change(script, &|_| {}).await?;
            }
            Ok(())
        };
        if self.is_needed {
            return work.await;
        }
        tolerate(cx, work.await);
        Ok(())
    }
}

/// The version, and the other members of cluster.json that the API would give.
pub(super) fn described(world: &World, machine: &Machine) -> (Version, [Value; 4]) {
    if let Some(cluster) = world.cluster {
        let [config, kubelet, proxy] =
            [&cluster.config, &cluster.kubelet_config, &cluster.proxy_config].map(Value::clone);
        return (cluster.version, [config, kubelet, proxy, json!(cluster.settings)]);
    }
    // These only start the first master of a restore. The real ones are in the data.
    let (spec, facts) = (&world.spec, machine.facts);
    let mut config = spec.config.clone();
    let controllers = facts.text(&Component::ControllerManager.manifest());
    for (key, flag) in [("podSubnet", "cluster-cidr"), ("serviceSubnet", "service-cluster-ip-range")] {
        if let Some(range) = controllers.and_then(|manifest| crate::facts::manifest_flag(manifest, flag)) {
            config["networking"][key] = range.into();
        }
    }
    let version = facts.api_version().unwrap_or(spec.version);
    (version, [config, spec.kubelet.clone(), spec.proxy.clone(), json!(spec.notes(world.inventory))])
}

fn erasing<T: std::fmt::Display>(paths: impl IntoIterator<Item = T>) -> Script {
    script!("cluster/remains/erase").list("paths", paths)
}

/// Noted while more may follow: the backup from before a restore's first try, or an upgrade's first minor.
fn first_tries<'w>(world: &'w World) -> impl Iterator<Item = Name> + 'w {
    world.machines.iter().flat_map(|machine| machine.facts.record.all(Key::SavedFirst)).filter_map(Name::parse)
}

/// Whether an upgrade goes on to another minor after this one.
pub fn has_later_hops(world: &World) -> bool {
    world.inventory.version.is_some_and(|target| !target.allows(world.spec.version))
}

/// Whether more backups may follow this one before the command ends, and none has come before it.
pub(super) fn is_first_try(world: &World, before: Before) -> bool {
    let may_repeat = before == Before::Restore || before == Before::Upgrade && has_later_hops(world);
    may_repeat && first_tries(world).all(|name| name.before != Some(before))
}

/// What deletes those that a new one leaves no place for. First tries, and then the `source` of a restore, are the last to go.
fn pruning(world: &World, id: &str, source: &str) -> Vec<(usize, Script)> {
    let is_ours = |name: &Name| name.before.is_some() && name.id == short_id(id);
    let own = |machine: &Machine| stock::backups(machine.facts).filter(is_ours).collect::<Vec<_>>();
    let mut all = Vec::from_iter(world.machines.iter().flat_map(own).collect::<BTreeSet<_>>());
    all.sort_by_key(|name| (source.contains(&name.to_string()), first_tries(world).any(|first| first == *name)));
    all.truncate(all.len().saturating_sub(KEPT - 1));
    let on = |machine: &Machine| {
        let surplus = own(machine).into_iter().filter(|name| all.contains(name));
        let paths: Vec<_> = surplus.map(|name| format!("{FOLDER}/{name}")).collect();
        (!paths.is_empty()).then(|| (machine.index, erasing(paths)))
    };
    world.machines.iter().filter_map(on).collect()
}

/// One after the other, on the master `saver`. `source` is text that names the backup which is being restored.
/// `mark` notes that the command has begun. It is part of the same job, so a run that loses its connection saves only once.
pub fn steps(world: &World, saver: Option<&Machine>, before: Before, source: &str, mark: Option<Script>) -> Vec<Step> {
    let Some(machine) = saver else { return Vec::new() };
    let recipients = Schedule::wanted(world).recipients;
    let id = stock::cluster_id(world, machine);
    let script = saving(world, machine, before, id.unwrap_or(""));
    let script = mark.into_iter().fold(script, Script::then);
    let pruning = id.map(|id| pruning(world, id, source)).unwrap_or_default();
    let save = Save { script, pruning, is_needed: matches!(before, Before::Upgrade | Before::Migrate | Before::Adopt) };
    let age = install_age(world, machine).filter(|_| !recipients.is_empty()).map(attempted);
    age.into_iter().chain([Step::new(machine.index, "save", format!("take a backup to {FOLDER}"), save)]).collect()
}

/// For the end of a restore, and for an upgrade that has taken its last backup.
pub fn forget_first_try<'w>(world: &'w World) -> impl Iterator<Item = Step> + 'w {
    let marked = world.machines.iter().filter(|machine| machine.facts.record.is_set(Key::SavedFirst));
    let summary = "note that the first backup may now age";
    marked.map(move |machine| {
        Step::script(machine.index, "record", summary, script!("cluster/backups/forget")).unchanging()
    })
}

/// Erases the oldest data that was set aside on `machine`, where one more folder is about to be. That in `spared` stays.
pub fn thin_out(machine: &Machine, spared: Option<&str>) -> Option<Step> {
    let mut old: Vec<_> = stock::set_aside(machine.facts).collect();
    old.truncate(old.len().saturating_sub(KEPT - usize::from(machine.facts.etcd_data)));
    old.retain(|folder| spared.is_none_or(|spared| std::path::Path::new(spared) != std::path::Path::new(folder)));
    let consent =
        |folder| Consent::new("erase", format!("{}:{folder}", machine.host.host), ", with older data of etcd's");
    let step = Step::script(machine.index, "erase", format!("erase {}", joined(&old, ", ")), erasing(&old));
    (!old.is_empty()).then(|| step.asking(old.iter().map(consent)))
}

//! Backups that the masters take themselves: one each period, by whichever claims it.

mod attempt;
pub mod before;
mod findings;
mod name;
mod schedule;
pub mod stock;

pub use attempt::Attempt;
pub use findings::{destination, exposure, findings, seconds_since, spoken};
pub use name::{Before, Name, short_id};
pub use schedule::{FOLDER, LAST, Schedule, has_unscheduled_bucket, last};

use super::{Job, Timer, behind_library};
use crate::base::Problem;
use crate::cluster::Placed;
use crate::cluster::notes;
use crate::facts::{CA_CERTIFICATE, KUBELET_CONFIG};
use crate::graph::{Plan, Step, StepId};
use crate::host::install;
use crate::inventory::{Inventory, Place, S3};
use crate::kube;
use crate::model::{Machine, World, layout};
use crate::remote::{Script, script};
use attempt::attempted;
use schedule::{SCHEDULE, is_asked_for, is_by_default};
use serde_json::Value;

const TIMER: Timer = Timer { name: "backup", part: "backup-timer", description: "Back up the cluster" };
/// Notes in kbs's ConfigMap.
pub const SINCE: &str = "backup-since";
const BY: &str = "backup-by";
pub const ERROR: &str = "backup-error";
const AGE: &str = "install age, which encrypts the backups; the RHEL family has it in EPEL";
const TEMPORARY_LOGIN: &str = "the scheduled backups stop when backup.s3.session_token expires, since the masters cannot \
    renew it. Run `kbs up` with a new login before then, or use keys that need no token";
pub const EXTERNAL_ETCD: &str =
    "this cluster's etcd is external. Back it up with `etcdctl snapshot save`, and keep /etc/kubernetes/pki with it";
/// No control plane can be built again without these.
pub const KEYS: [&str; 8] = [
    CA_CERTIFICATE,
    "/etc/kubernetes/pki/ca.key",
    "/etc/kubernetes/pki/sa.key",
    "/etc/kubernetes/pki/sa.pub",
    "/etc/kubernetes/pki/front-proxy-ca.crt",
    "/etc/kubernetes/pki/front-proxy-ca.key",
    "/etc/kubernetes/pki/etcd/ca.crt",
    "/etc/kubernetes/pki/etcd/ca.key",
];

/// Those of [`KEYS`] that a master of this cluster has. An external etcd's CA is not among them.
pub fn keys(config: &Value) -> impl Iterator<Item = &'static str> {
    KEYS.into_iter().filter(|path| config["etcd"]["external"].is_null() || !path.contains("/etcd/"))
}

/// Follows the path of one.
pub const WITHOUT_KEY: &str = "is not on this master, and a backup without it would not restore. Put it there. If it must \
    stay away, save etcd alone with `etcdctl snapshot save`";

/// What starts the key of each backup under a bucket's `path`.
pub fn key_prefix(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}

fn in_bucket(script: Script, bucket: &str, path: &str, s3: Option<&S3>) -> Script {
    let url = s3.and_then(|s3| reqwest::Url::parse(&s3.endpoint).ok());
    let url = url.as_ref();
    script
        .then(script!("cluster/backups/s3-lib"))
        .var("s3_scheme", url.map_or("", |url| url.scheme()))
        .var("s3_host", url.map_or("", |url| url.authority()))
        .var("s3_bucket", format!("{}/{bucket}", url.map_or("", |url| url.path().trim_end_matches('/'))))
        .var("s3_prefix", key_prefix(path))
        .var("s3_region", s3.map_or("", |s3| &s3.region))
        .var("access_key", s3.map_or("", |s3| s3.access_key.expose()))
        .var("secret_key", s3.map_or("", |s3| s3.secret_key.expose()))
        .var("session_token", s3.and_then(|s3| s3.session_token.as_ref()).map_or("", |token| token.expose()))
        .var("s3_ca", s3.and_then(|s3| s3.ca.as_deref()).unwrap_or(""))
}

/// The functions that list, store and delete backups at `place`.
fn library(world: &World, machine: &Machine, schedule: &Schedule, place: &Place) -> Script {
    let script = script!("cluster/backups/backups-lib")
        .var("cluster_name", world.inventory.name())
        .var("keep", schedule.keep)
        .var("spared_until", schedule.spared_until.unwrap_or(0))
        .flag("is_private", schedule.own_folder)
        .list("recipients", &schedule.recipients);
    let script = match place {
        Place::Folder(folder) => script.var("folder", folder),
        Place::Bucket { bucket, path } => {
            world.proxy.pass_to(in_bucket(script.var("folder", ""), bucket, path, world.inventory.backup.s3.as_ref()))
        }
    };
    behind_library(machine, script)
}

fn snapshot_path() -> String {
    format!("{}/backup.db", install::CACHE)
}

fn packing() -> Script {
    kube::etcd::wherever_it_runs(script!("cluster/backups/pack-lib").var("kubelet_file", KUBELET_CONFIG))
}

/// Takes a backup: at once, or if `scheduled`, when one is due and this master claims it.
pub fn taking(world: &World, machine: &Machine, schedule: &Schedule, place: &Place, scheduled: bool) -> Script {
    let begin = script!("cluster/backups/begin")
        .var("schedule", if scheduled { schedule.note() } else { String::new() })
        .var("every", schedule.every)
        .var("tick", schedule.tick());
    let steps = [
        packing(),
        begin,
        kube::backup_paths(),
        script!("cluster/backups/describe")
            .list("needed_keys", keys(&world.spec.config))
            .var("without_key", WITHOUT_KEY),
        kube::etcd::snapshot(&snapshot_path()),
        script!("cluster/backups/store"),
    ];
    steps.into_iter().fold(library(world, machine, schedule, place), Script::then).named("backup")
}

/// Takes the backup that comes before a command. With no `cluster_id`, etcd's data tells it.
fn saving(world: &World, machine: &Machine, before: Before, cluster_id: &str) -> Script {
    let wanted = Schedule::wanted(world);
    let own_folder = wanted.own_folder || wanted.to != FOLDER;
    let schedule = Schedule { recipients: wanted.recipients, own_folder, ..Schedule::default() };
    let library = library(world, machine, &schedule, &Place::Folder(FOLDER.into()));
    let (version, [cluster, kubelet, proxy, settings]) = before::described(world, machine);
    let save = script!("cluster/backups/before")
        .var("before", before.command())
        .flag("is_first", before::is_first_try(world, before))
        .flag("asks_timer", world.cluster.is_none() && world.inventory.backup.recipients.is_none())
        .var("path", snapshot_path())
        .var("cluster_id", cluster_id)
        .var("version", version)
        .var("cluster_config", cluster)
        .var("kubelet_config", kubelet)
        .var("proxy_config", proxy)
        .var("settings", settings);
    library.then(packing()).then(script!("kube/snapshot-lib")).then(kube::backup_paths()).then(save).named("save")
}

/// Whatever the schedule, masters encrypt the backup that comes before an upgrade.
pub fn needs_age(inventory: &Inventory) -> bool {
    inventory.backup.recipients.as_ref().is_some_and(|recipients| !recipients.is_empty())
}

fn install_age(world: &World, machine: &Machine) -> Option<Step> {
    let step = install::packages(world, machine, &["age"], false).filter(|_| !machine.facts.has("age"))?;
    Some(Step { name: "age", summary: AGE.into(), ..step })
}

pub fn refusal(world: &World) -> Option<Problem> {
    let (old, wanted) = (Schedule::noted(world.cluster), Schedule::wanted(world));
    let why = match wanted.every {
        0 => return None,
        _ if layout::has_etcd_services(world) => {
            format!("backup.every: the masters' timers back up only kubeadm's own etcd.{}", layout::advice(world))
        }
        _ if !world.spec.stacked() => format!("backup.every: {EXTERNAL_ETCD}"),
        _ if wanted.place(&world.inventory.backup).is_none() && wanted != old => {
            format!("the scheduled backups change only with `backup.to` in the inventory. They go to {}", old.to)
        }
        _ => return None,
    };
    Some(Problem::refused("BackupSchedule", why))
}

/// A backup that nothing but `status` depends on.
fn attempt(world: &World, machine: &Machine, schedule: &Schedule, place: &Place, is_first: bool) -> Step {
    let script = taking(world, machine, schedule, place, false);
    let work = Attempt { script, is_noted: true, since: is_first.then_some(machine.facts.time) };
    Step::new(machine.index, "backup", format!("take a backup to {place}{}", schedule.retention()), work)
}

/// Where the scheduled ones go, or with no schedule to kbs's own folder.
pub fn at_once(world: &World, master: &Machine) -> Option<Step> {
    let schedule = Schedule::noted(world.cluster);
    let scheduled =
        schedule.place(&world.inventory.backup).filter(|_| schedule.every > 0).map(|place| (schedule, place));
    let recipients = Schedule::wanted(world).recipients;
    let (schedule, place) =
        scheduled.unwrap_or((Schedule { recipients, ..Schedule::default() }, Place::Folder(FOLDER.into())));
    world.spec.stacked().then(|| attempt(world, master, &schedule, &place, false))
}

/// Where one of the nodes that are `leaving` has the newest backup, a master that stays takes another.
pub fn before_leaving(world: &World, leaving: &[String], staying: &[&Machine]) -> Option<Step> {
    let (schedule, holder) = (Schedule::noted(world.cluster), world.cluster?.noted(BY)?);
    let folder = schedule.folder().filter(|_| leaving.iter().any(|name| name == holder))?;
    let master = staying.iter().find(|machine| machine.is_master() && machine.facts.etcd_healthy)?;
    Some(attempt(world, master, &schedule, &Place::Folder(folder.into()), false))
}

/// Restored data knows nothing of the backups since. Told of them, no timer takes a new `latest` before its time.
pub fn notes_after_a_restore(world: &World) -> Vec<(String, String)> {
    let newest = stock::newest(world).filter(|_| Schedule::noted(world.cluster).folder() == Some(FOLDER));
    let Some((time, master)) = newest else { return Vec::new() };
    vec![(BY.into(), master.name.clone()), (LAST.into(), time.to_string())]
}

/// Whether kbs's own folders have lost their backups, as with a master that was reinstalled.
fn needs_another(world: &World, schedule: &Schedule) -> bool {
    schedule.folder() == Some(FOLDER)
        && stock::sees_every_master(world)
        && world.cluster.is_some_and(|cluster| cluster.noted(ERROR).is_none())
        && findings::are_gone(world, schedule, stock::newest(world).map(|(time, _)| time))
}

/// Whether a run was cut off between the note of a schedule and its first backup.
fn is_untried(world: &World) -> bool {
    // The first backup's own data has none of these notes.
    let is_restored = world.members().any(|machine| machine.facts.record.is_pending("restore"));
    !is_restored
        && world
            .cluster
            .is_some_and(|cluster| [LAST, SINCE, ERROR].into_iter().all(|note| cluster.noted(note).is_none()))
}

/// `masters` are those that may change, and `ready` is the wait for health.
pub fn add(plan: &mut Plan, world: &World, masters: &[Placed], may_reschedule: bool, ready: Option<StepId>) {
    let (declared, old) = (&world.inventory.backup, Schedule::noted(world.cluster));
    let wanted = if may_reschedule || world.cluster.is_none() { Schedule::wanted(world) } else { old.clone() };
    let declines = may_reschedule && declared.every == Some(0) && is_by_default(world);
    let is_new = wanted != old && (wanted.every > 0 || old.every > 0) || declines;
    let place = wanted.place(declared);
    if place.is_none() && wanted.every > 0 {
        for (machine, _) in masters.iter().filter(|(machine, _)| machine.facts.unit_fault(super::UNITS[1]).is_some()) {
            let message = "takes no part in the scheduled backups until the inventory has `backup.to`";
            plan.warn("BackupSchedule", Some(&machine.host.host), message);
        }
        return;
    }
    if wanted.every == 0 && *declared == Default::default() {
        return;
    }
    if matches!(place, Some(Place::Bucket { .. })) && declared.s3.as_ref().is_some_and(|s3| s3.session_token.is_some())
    {
        plan.warn("TemporaryLogin", None, TEMPORARY_LOGIN);
    }
    // What the operator asked for must work, and is proved by a backup before it replaces the old schedule.
    // The default fails no `up`, and adds no time to it: it goes beside the wait for health.
    let must_work = is_asked_for(declared) || is_new && old.every > 0;
    let start = match ready {
        Some(ready) if !must_work => plan.steps[ready].needs.iter().chain(&plan.steps[ready].after).copied().collect(),
        _ => Vec::from_iter(ready),
    };
    let start = (!start.is_empty()).then(|| plan.add(Step::barrier().after(start)));

    let mut prepared = masters.to_vec();
    let is_a_folder = matches!(declared.to, Some(Place::Folder(_)));
    for (machine, last) in prepared.iter_mut().filter(|_| !wanted.recipients.is_empty()) {
        let step = match install_age(world, machine) {
            step if must_work && wanted.every > 0 || is_a_folder => step,
            step => step.filter(|_| wanted.every > 0 && (is_new || !machine.is_member())).map(attempted),
        };
        step.map(|step| plan.chain(last, step.after(start)));
    }
    let mut noted = None;
    if let Some((machine, last)) =
        prepared.iter().min_by_key(|(machine, _)| stock::lacking_key(machine.facts).is_some())
    {
        let summary =
            if place.is_some() { "note the schedule of backups" } else { "note that no backups are scheduled" };
        let note = notes::noting(summary, &[(SCHEDULE, &wanted.note()), (ERROR, "")]);
        let backup = place.as_ref().map(|place| attempt(world, machine, &wanted, place, is_new || is_untried(world)));
        let steps = match place.as_ref().zip(backup) {
            Some((place, backup)) if is_new && must_work => {
                let script = taking(world, machine, &wanted, place, false);
                vec![Step::script(machine.index, backup.name, backup.summary, script), note]
            }
            Some((_, backup)) if is_new => vec![note, backup],
            Some((_, backup)) if is_untried(world) || needs_another(world, &wanted) => vec![backup],
            _ => Vec::from_iter(is_new.then_some(note)),
        };
        let mut end = *last;
        plan.chain_all(&mut end, steps.into_iter().map(|step| step.after(start)));
        noted = end.filter(|_| is_new && must_work);
    }
    for (machine, last) in prepared {
        let job = place.as_ref().map(|place| Job {
            script: taking(world, machine, &wanted, place, true),
            tick: wanted.tick(),
            seconds: 3600,
        });
        let replaces_one = !wanted.own_folder && machine.facts.is_active(super::UNITS[1]);
        let check = place.as_ref().filter(|_| must_work || replaces_one);
        let check = check.map(|place| library(world, machine, &wanted, place).then(script!("cluster/backups/check")));
        plan.add_some(TIMER.step(machine, job, check).map(|step| step.after(start)), last.into_iter().chain(noted));
    }
    if start.is_some_and(|start| start + 1 == plan.steps.len()) {
        plan.steps.pop();
    }
}

//! Backups that the masters take themselves: one each period, by whichever gets the turn.

use super::{Job, Timer, behind_library};
use crate::base::{Problem, joined};
use crate::cluster::settings;
use crate::cluster::up::Placed;
use crate::facts::{CA_CERTIFICATE, ClusterFacts, now};
use crate::graph::{Plan, Step, StepId};
use crate::host::install;
use crate::inventory::{Backup, Inventory, Place, S3};
use crate::model::{Finding, Machine, World};
use crate::remote::{Script, script};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const TIMER: Timer = Timer { name: "backup", part: "backup-timer", description: "Back up the cluster" };
/// Notes in kbs's ConfigMap. A timer whose schedule is not the noted one does nothing.
const SCHEDULE: &str = "backup";
pub const LAST: &str = "backup-last";
pub const SINCE: &str = "backup-since";
const ERROR: &str = "backup-error";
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
/// Follows the path of one.
pub const WITHOUT_KEY: &str = "is not on this master, and a backup without it would not restore. Put it there. If it must \
    stay away, save etcd alone with `etcdctl snapshot save`";

/// `backup`, with what runs in place of the keys that are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub to: String,
    /// In seconds. With 0 there is no timer.
    pub every: u64,
    /// With 0 all are kept.
    pub keep: u32,
    pub recipients: Vec<String>,
}

impl Schedule {
    pub fn noted(cluster: Option<&ClusterFacts>) -> Self {
        cluster.and_then(|cluster| serde_json::from_str(cluster.noted(SCHEDULE)?).ok()).unwrap_or_default()
    }

    pub fn new(Backup { to, every, keep, recipients, .. }: &Backup, cluster: Option<&ClusterFacts>) -> Self {
        let old = Self::noted(cluster);
        Self {
            to: to.as_ref().map_or(old.to, ToString::to_string),
            every: every.unwrap_or(old.every),
            keep: keep.unwrap_or(old.keep),
            recipients: recipients.clone().unwrap_or(old.recipients),
        }
    }

    /// Nothing outlives the end of a schedule.
    fn note(&self) -> String {
        if self.every > 0 { serde_json::json!(self).to_string() } else { String::new() }
    }

    fn retention(&self) -> String {
        if self.keep > 0 { format!("; delete all but this cluster's newest {}", self.keep) } else { String::new() }
    }

    fn tick(&self) -> u64 {
        (self.every / 4).clamp(3, 300)
    }
}

fn in_bucket(script: Script, bucket: &str, path: &str, s3: Option<&S3>) -> Script {
    let url = s3.and_then(|s3| reqwest::Url::parse(&s3.endpoint).ok());
    let url = url.as_ref();
    script
        .then(script!("cluster/backups/s3-lib"))
        .var("s3_scheme", url.map_or("", |url| url.scheme()))
        .var("s3_host", url.map_or("", |url| url.authority()))
        .var("s3_bucket", format!("{}/{bucket}", url.map_or("", |url| url.path().trim_end_matches('/'))))
        .var("s3_prefix", if path.is_empty() { String::new() } else { format!("{path}/") })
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
        .list("recipients", &schedule.recipients);
    let script = match place {
        Place::Folder(folder) => script.var("folder", folder),
        Place::Bucket { bucket, path } => {
            world.proxy.pass_to(in_bucket(script.var("folder", ""), bucket, path, world.inventory.backup.s3.as_ref()))
        }
    };
    behind_library(machine, script)
}

/// Takes a backup: at once, or if `scheduled`, when one is due and this master gets the turn.
pub fn taking(world: &World, machine: &Machine, schedule: &Schedule, place: &Place, scheduled: bool) -> Script {
    let begin = script!("cluster/backups/begin")
        .var("schedule", if scheduled { schedule.note() } else { String::new() })
        .var("every", schedule.every)
        .var("tick", schedule.tick());
    let snapshot = crate::kube::etcd::snapshot(&format!("{}/backup.db", install::CACHE));
    let steps = [
        begin,
        script!("kube/shared-paths"),
        script!("cluster/backups/describe").list("needed_keys", KEYS).var("without_key", WITHOUT_KEY),
        snapshot,
        script!("cluster/backups/store"),
    ];
    steps.into_iter().fold(library(world, machine, schedule, place), Script::then).named("backup")
}

pub fn needs_age(inventory: &Inventory, schedule: &Schedule) -> bool {
    let on_masters = schedule.every > 0 || matches!(inventory.backup.to, Some(Place::Folder(_)));
    on_masters && inventory.backup.to.is_some() && !schedule.recipients.is_empty()
}

pub fn refusal(world: &World) -> Option<Problem> {
    let (declared, old) = (&world.inventory.backup, Schedule::noted(world.cluster));
    let wanted = Schedule::new(declared, world.cluster);
    let why = match wanted.every {
        0 => return None,
        _ if !world.spec.stacked() => format!("backup.every: {EXTERNAL_ETCD}"),
        _ if declared.to.is_none() && wanted != old => {
            format!("the scheduled backups change only with `backup.to` in the inventory. They go to {}", old.to)
        }
        _ => return None,
    };
    Some(Problem::refused("plan", why))
}

/// `masters` are those that may change. A new schedule is proved by a backup before it replaces the old one.
pub fn add(plan: &mut Plan, world: &World, masters: &[Placed], may_reschedule: bool, ready: Option<StepId>) {
    let (declared, old) = (&world.inventory.backup, Schedule::noted(world.cluster));
    let wanted = Schedule::new(declared, world.cluster);
    let is_new = wanted != old && (wanted.every > 0 || old.every > 0);
    if declared.to.is_none() && wanted.every > 0 {
        for (machine, _) in masters.iter().filter(|(machine, _)| machine.facts.unit_fault(super::UNITS[1]).is_some()) {
            plan.warn(
                Some(&machine.host.host),
                "takes no part in the scheduled backups until the inventory has `backup.to`",
            );
        }
        return;
    }
    if is_new && !may_reschedule && world.cluster.is_some() || declared == &Backup::default() {
        return;
    }
    let mut prepared: Vec<_> = masters.iter().map(|(machine, joined)| (*machine, *joined)).collect();
    for (machine, last) in
        prepared.iter_mut().filter(|(machine, _)| needs_age(world.inventory, &wanted) && !machine.facts.has("age"))
    {
        install::packages(world, machine, &["age"], false)
            .map(|step| plan.chain(last, Step { name: "age", summary: AGE.into(), ..step }.after(ready)));
    }
    let place = declared.to.as_ref().filter(|_| wanted.every > 0);
    if matches!(place, Some(Place::Bucket { .. })) && declared.s3.as_ref().is_some_and(|s3| s3.session_token.is_some())
    {
        plan.warn(None, TEMPORARY_LOGIN);
    }
    let mut noted = None;
    if let Some((machine, last)) = prepared.first().filter(|_| is_new) {
        noted = *last;
        if let Some(place) = place {
            let script = taking(world, machine, &wanted, place, false);
            plan.chain(
                &mut noted,
                Step::script(
                    machine.index,
                    "backup",
                    format!("take a backup to {place}{}", wanted.retention()),
                    script,
                )
                .after(ready),
            );
        }
        let summary = if place.is_some() { "note the schedule of backups" } else { "end the schedule of backups" };
        plan.chain(&mut noted, settings::noting(summary, &[(SCHEDULE, &wanted.note()), (ERROR, "")]).after(ready));
    }
    for (machine, last) in prepared {
        let job = place.map(|place| Job {
            script: taking(world, machine, &wanted, place, true),
            tick: wanted.tick(),
            seconds: 3600,
        });
        let check = place.map(|place| library(world, machine, &wanted, place).then(script!("cluster/backups/check")));
        TIMER.step(machine, job, check).map(|step| plan.add(step.needs(last).needs(noted).after(ready)));
    }
}

/// Where the cluster's backups go.
pub fn destination(world: &World) -> Option<String> {
    let schedule = Schedule::noted(world.cluster);
    (schedule.every > 0).then_some(schedule.to).or(world.inventory.backup.to.as_ref().map(ToString::to_string))
}

/// When the last one was taken, in seconds since 1970. It may be gone since.
pub fn last(cluster: &ClusterFacts) -> Option<i64> {
    cluster.noted(LAST)?.parse().ok()
}

/// By a master's clock, which is the one that the timers go by.
pub fn seconds_since(world: &World, time: i64) -> u64 {
    let clock = world.cluster.and_then(|cluster| world.facts.host(cluster.via)).map_or_else(now, |host| host.time);
    clock.saturating_sub(time).max(0).unsigned_abs()
}

/// Its two largest units, such as `6h 10m`.
pub fn spoken(seconds: u64) -> String {
    joined(humantime::format_duration(Duration::from_secs(seconds)).to_string().split(' ').take(2), " ")
}

/// `newest` is the time of the last backup that is really there.
pub fn findings(world: &World, newest: Option<i64>) -> Option<Finding> {
    let (cluster, schedule) = (world.cluster?, Schedule::noted(world.cluster));
    let age = |time| seconds_since(world, time);
    let is_late = |time: Option<i64>| time.is_none_or(|time| age(time) > 2 * schedule.every + schedule.tick());
    // After a restore, the first backup is not due at once.
    let is_missed = is_late(newest.max(cluster.noted(SINCE).and_then(|time| time.parse().ok())));
    let newest = newest.map_or("there is none".into(), |time| format!("the last is {} old", spoken(age(time))));
    if is_missed && !is_late(last(cluster)) && schedule.every > 0 {
        let message = format!("the newest backups are gone from {}, and now {newest}", schedule.to);
        return Some(Finding::error("Backup", message, "find out what deletes them, and run `kbs backup`"));
    }
    let fix = "fix that, and run `kbs up`. `journalctl -u kbs-backup` on a master has the log";
    let message = match (is_missed, cluster.noted(ERROR)) {
        (true, error) => format!(
            "a backup to {} is due every {}, and {newest}: {}",
            schedule.to,
            spoken(schedule.every),
            error.unwrap_or("no master has said why")
        ),
        (false, error) => format!("the last try at a backup to {} failed: {}", schedule.to, error?),
    };
    (schedule.every > 0).then(|| Finding::error_if(is_missed, "Backup", message, fix))
}

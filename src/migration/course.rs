//! Where a migration comes from and goes to, and how far it is. It is a note in the cluster, so that it outlives a run.

use crate::base::sha256;
use crate::cluster::network;
use crate::facts::{ClusterFacts, Key};
use crate::graph::{Context, Step, Work};
use crate::kube::SETTINGS_MAP;
use crate::kube::batch::Call;
use crate::model::World;
use crate::model::choices::Choices;
use crate::model::notes::MIGRATING;
use crate::remote::{Script, script};
use anyhow::{Context as _, Result};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Course {
    /// What ran at the start. Until the end, a key that is left out means this, so putting the inventory back returns.
    pub from: Choices,
    /// Earlier goals, which some nodes may have reached.
    pub abandoned: Vec<Choices>,
    pub goal: Choices,
    /// Whether the controller manager gave nodes their pod ranges. Meanwhile kbs does.
    pub allocates: bool,
    /// A hash of the listed hosts. Routes, rules and blocks are laid out for these.
    pub hosts: String,
    /// The stages that have reached this goal, each with the master's time at its end.
    pub done: BTreeMap<String, i64>,
}

fn allocates(cluster: &ClusterFacts) -> bool {
    super::ranges::controllers_flag(&cluster.config, "allocate-node-cidrs") != Some("false")
}

pub fn is_under_way(world: &World) -> bool {
    let is_marked = || world.machines.iter().any(|machine| machine.facts.record.has(Key::Migrate, "begun"));
    world.cluster.map_or_else(is_marked, |cluster| cluster.noted(MIGRATING).is_some())
}

/// The masters' records tell of a migration while the API is down.
pub fn marking<'w>(world: &'w World) -> impl Iterator<Item = Step> + 'w {
    let script = script!("migration/mark").var("key", Key::Migrate.as_ref()).var("value", "begun");
    let masters = world.members().filter(|machine| machine.facts.is_control_plane());
    masters.map(move |master| Step::script(master.index, "record", "note the migration", script.clone()).unchanging())
}

impl Course {
    pub fn noted(cluster: &ClusterFacts) -> Option<Self> {
        serde_json::from_str(cluster.noted(MIGRATING)?).ok()
    }

    /// The one that is under way, turned to what the inventory now says, or a new one.
    pub fn of(world: &World, cluster: &ClusterFacts) -> Self {
        let running = Choices::of(cluster, &world.spec.cni);
        let new = Self { from: running.clone(), goal: running, allocates: allocates(cluster), ..Self::default() };
        let mut course = Self::noted(cluster).unwrap_or(new);
        // The external etcd lacks what was written since the masters took over.
        let has_moved = world.members().any(|machine| machine.facts.has_etcd_pod());
        let base = Choices { stacked: course.from.stacked || has_moved, ..course.from.clone() };
        let goal = base.under(world.inventory, cluster);
        if goal != course.goal {
            let last = std::mem::replace(&mut course.goal, goal);
            course.abandoned.extend((last != course.from).then_some(last));
            course.done.clear();
        }
        let hosts = sha256(world.inventory.hosts.iter().map(|host| &host.host).sorted().join(" "));
        if std::mem::replace(&mut course.hosts, hosts) != course.hosts {
            course.done.clear();
        }
        course
    }

    /// Once nothing of the old is left.
    pub fn arrived(&self) -> Self {
        Self { from: self.goal.clone(), goal: self.goal.clone(), allocates: self.allocates, ..Self::default() }
    }

    pub fn former(&self) -> impl Iterator<Item = &Choices> {
        [&self.from].into_iter().chain(&self.abandoned)
    }

    /// The values that are being left.
    pub fn leaving<'a, T: PartialEq, I: IntoIterator<Item = T>>(&'a self, of: impl Fn(&'a Choices) -> I) -> Vec<T> {
        let (staying, mut leaving) = (Vec::from_iter(of(&self.goal)), Vec::new());
        for value in self.former().flat_map(of) {
            if !staying.contains(&value) && !leaving.contains(&value) {
                leaving.push(value);
            }
        }
        leaving
    }

    pub fn changes<'a, T: PartialEq>(&'a self, of: impl Fn(&'a Choices) -> T) -> bool {
        self.former().any(|old| of(old) != of(&self.goal))
    }

    pub fn changes_anything(&self) -> bool {
        self.changes(|all| all)
    }

    pub fn changes_endpoint(&self) -> bool {
        self.changes(|all| (&all.endpoint, all.vip))
    }

    /// Whether every node needs a turn.
    pub fn changes_network(&self) -> bool {
        self.changes(super::turns::network_of)
    }

    /// Whether running pods have the wrong address or domain for DNS and the API.
    pub fn changes_dns(&self) -> bool {
        self.changes(|all| (all.services.first(), &all.domain))
    }

    /// Whether pods on the old network reach those on the new one, so that a drain is of use.
    pub fn keeps_pods_connected(&self) -> bool {
        let is_bridged = |all: &Choices| network::named(&all.cni).is_some_and(|one| one.profile().is_bridged);
        let all_bridged = self.former().chain([&self.goal]).all(is_bridged);
        // Calico's pools are replaced at once, and a node has no Services between two proxies.
        let loses_pools = self.goal.cni == "calico" && self.changes(|all| &all.pods);
        all_bridged || !self.changes(|all| (&all.cni, all.kube_proxy)) && !loses_pools
    }

    /// With a `stage`, that is noted as done.
    pub fn step(&self, stage: Option<&'static str>) -> Step {
        let summary = stage.map_or("note the migration".into(), |stage| format!("note that `{stage}` is done"));
        Step::new(None, "note", summary, Progress { course: self.clone(), stage }).unchanging()
    }
}

pub struct Progress {
    pub course: Course,
    pub stage: Option<&'static str>,
}

impl Work for Progress {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let mut course = self.course.clone();
        if let Some(stage) = self.stage {
            let time = cx.kube().master().read(&Script::new("time", "date +%s\n")).await?;
            course.done.insert(stage.into(), time.trim().parse().context("the master does not tell its time")?);
        }
        cx.note_setting(MIGRATING, &json!(course).to_string()).await
    }
}

fn notes_path() -> String {
    format!("/api/v1/namespaces/kube-system/configmaps/{SETTINGS_MAP}")
}

/// As it is now, since an earlier step of this plan may have written it.
pub(super) async fn read_note<T: DeserializeOwned>(cx: &Context<'_>, key: &str) -> Result<Option<T>> {
    let map: serde_json::Value = cx.retry(async || cx.kube().get(&notes_path()).await).await?;
    let text = map["data"][key].as_str().filter(|text| !text.is_empty());
    text.map(|text| serde_json::from_str(text).with_context(|| format!("the note {key} is damaged"))).transpose()
}

/// `None` removes the key.
pub(super) async fn write_note(cx: &Context<'_>, key: &str, value: Option<impl Serialize>) -> Result<()> {
    let patch = json!({"data": {key: value.map(|value| json!(value).to_string())}});
    cx.retry(async || cx.kube().all(&[Call::merge(&notes_path(), &patch)]).await).await.map(drop)
}

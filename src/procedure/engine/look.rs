//! What a stage plans from: one survey's facts, and what it may ask beyond them.

use crate::artifacts::{self, Store};
use crate::base::{Failure, InStep, Minor, Problem, Version, VersionSpec};
use crate::cluster::control_plane::Renderings;
use crate::cluster::up::Request;
use crate::facts::Facts;
use crate::graph::Plan;
use crate::inventory::Inventory;
use crate::model::{Machine, Scope, Setting, World};
use crate::remote::Script;
use std::collections::BTreeMap;

pub type Later<'a, T> = futures_util::future::LocalBoxFuture<'a, T>;

/// Questions to the hosts and the cluster, which change nothing. The simulation answers them too.
pub trait Reader {
    fn inventory(&self) -> &Inventory;
    fn store(&self) -> &Store;
    fn setting(&self, version: Version) -> Setting;

    /// The output of a script on each of some hosts. With a `summary`, the display shows the work.
    fn read<'a>(
        &'a self,
        summary: Option<&'a str>,
        scripts: BTreeMap<usize, Script>,
    ) -> Later<'a, Result<BTreeMap<usize, String>, Failure>>;

    /// The output of a `script` that only has a host's kubeadm work something out. One that `may_keep` is not asked for
    /// again until an input changes.
    fn dry_run<'a>(
        &'a self,
        machine: &'a Machine,
        script: Script,
        _may_keep: fn(&str) -> bool,
    ) -> Later<'a, Result<String, Failure>> {
        Box::pin(async { Ok(self.read(None, [(machine.index, script)].into()).await?.into_values().collect()) })
    }

    /// What kubeadm makes of the cluster's settings on each master, which only it can tell.
    fn renderings<'a>(&'a self, world: &'a World) -> Later<'a, Renderings>;

    /// `request`, with the add-ons and how they differ from the cluster's.
    fn reviewed<'a>(&'a self, world: &'a World, request: &'a Request) -> Later<'a, Result<Request, Problem>>;

    /// Has each eviction ask for what it would lose. Refuses one whose pods could not be replaced.
    fn mind_evictions<'a>(&'a self, plan: &'a mut Plan) -> Later<'a, Result<(), Problem>>;

    /// The world at the version that runs.
    fn world<'a>(&'a self, facts: &'a Facts) -> World<'a> {
        World::new(self.inventory(), facts, self.setting(facts.running_version().unwrap_or(artifacts::KUBERNETES)))
    }
}

pub struct Look<'a> {
    pub reader: &'a dyn Reader,
    pub facts: &'a Facts,
    /// At the version that runs.
    pub world: World<'a>,
    pub(super) limit: &'a dyn Fn(&World) -> Result<Scope, Problem>,
}

impl<'a> Look<'a> {
    pub fn world_at(&self, version: Version) -> World<'a> {
        World::new(self.world.inventory, self.facts, self.reader.setting(version))
    }

    /// The same facts, as if the inventory were another with the same hosts.
    pub fn under<'i>(&'i self, inventory: &'i Inventory) -> Look<'i> {
        let world = World::new(inventory, self.facts, self.world.setting);
        Look { reader: self.reader, facts: self.facts, world, limit: self.limit }
    }

    /// The hosts that may change. A Node's label picks them only once the cluster answers.
    pub fn scope(&self) -> Result<Scope, Problem> {
        (self.limit)(&self.world)
    }

    /// The version that the inventory means. A minor is met by `present`, where that is of the minor.
    pub async fn asked_version(&self, present: Option<Version>) -> Result<Version, Problem> {
        let (asked, store) = (self.world.inventory.version, self.reader.store());
        let unknown =
            asked.map(VersionSpec::minor).filter(|minor| Some(*minor) != self.facts.running_version().map(Minor::of));
        if let Some(why) = unknown.and_then(|minor| artifacts::releases::table().refusal(minor)) {
            return Err(Problem::refused("UnknownRelease", why));
        }
        let fits = |version: &Version| asked.is_none_or(|asked| asked.allows(*version));
        let version = match (asked, present.filter(fits).or(store.bundled_version().filter(fits))) {
            (Some(VersionSpec::Exact(version)), _) | (_, Some(version)) => version,
            (Some(minor), None) => store.resolve(minor).await.in_step("version")?,
            (None, None) => artifacts::KUBERNETES,
        };
        let Some(bundled) = store.bundled_version().filter(|bundled| *bundled != version) else { return Ok(version) };
        let message = format!("the bundle holds Kubernetes {bundled}, not {version}. Make one for {version}");
        Err(Problem::usage("bundle", message))
    }
}

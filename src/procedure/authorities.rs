//! `kbs certs rotate-ca` and `kbs certs renew --ca`.

use super::journal::{Entry, Holds};
use super::{Look, Procedure, Stage, rotate, up};
use crate::base::Failure;
use crate::cluster::certs::progress::{Change, Kind, Phase, masters, nodes};
use crate::cluster::certs::{authorities, next};
use crate::cluster::roll::Pace;
use crate::cluster::security::encryption;
use crate::cluster::settings::keys;
use crate::graph::Plan;
use crate::inventory::Role;
use crate::model::notes::{ENCRYPTED_WITH, KEY_BEFORE_ROTATION};
use crate::model::{Finding, World};

#[derive(Default)]
pub struct RotateCa {
    /// Whether it ends although a worker is away.
    pub force: bool,
    pub pace: Pace,
}

#[derive(Default)]
pub struct ExtendCa(pub Pace);

/// A stage that follows the first, and so has a change to go on with.
fn stage<'p>(
    name: &'static str,
    summary: &str,
    plan: impl Fn(&World, &Change) -> Result<Plan, Failure> + 'p,
) -> Stage<'p> {
    Stage::new(name, summary, async move |look| {
        Change::under_way(&look.world).map_or(Ok(Plan::default()), |change| plan(&look.world, &change))
    })
}

/// A master that missed it would go on accepting the old keys, and refuse the new.
fn needing_every_master(world: &World, plan: Plan) -> Result<Plan, Failure> {
    authorities::held_back(world, |role| role == Role::Master, "Bring that master back, or drain it")?;
    Ok(plan)
}

fn prepare(world: &World, kind: Kind) -> Result<Plan, Failure> {
    Failure::unless_empty(world.members().filter_map(keys::of_role).collect())?;
    needing_every_master(world, next::plan(world, kind)?)
}

impl Procedure for RotateCa {
    fn name(&self) -> &'static str {
        "certs rotate-ca"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        vec![
            up::revive(true),
            Stage::new("prepare", "give each master the new keys", async |look| prepare(&look.world, Kind::Rotate)),
            stage("trust", "have every host trust the new keys beside the old", authorities::trust),
            stage("issue", "have the control plane sign and log in with the new keys", |world, change| {
                needing_every_master(world, authorities::masters_to(world, change, Phase::Issued)?)
            }),
            stage("kubelets", "restart each kubelet with a new certificate", |world, change| {
                authorities::kubelets(world, change, Phase::Reissued, self.pace)
            }),
            stage("pods", "replace pods, so that they read the new CA", |world, change| {
                authorities::pods(world, change, self.pace)
            }),
            stage("serve", "give the API servers new certificates, which old kubeconfigs refuse", |world, change| {
                self.needing_every_host(world, change, Phase::Serving)
            }),
            stage("drop", "have the control plane refuse the old keys", |world, change| {
                self.needing_every_host(world, change, Phase::Dropped)
            }),
            stage("settle", "have each kubelet refuse the old keys", |world, change| {
                authorities::kubelets(world, change, Phase::Settled, self.pace)
            }),
            stage("revoke", "revoke join tokens", |world, _| authorities::revoke(world)),
            Stage::new("keys", "store every Secret under a new key", async |look| keys(look).await),
            stage("finish", "take a backup, and erase the old keys", authorities::finish),
        ]
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let stages = [
            (Phase::Prepared, "prepare"),
            (Phase::Trusting, "trust"),
            (Phase::Issued, "issue"),
            (Phase::Reissued, "kubelets"),
            (Phase::Replaced, "pods"),
            (Phase::Serving, "serve"),
            (Phase::Dropped, "drop"),
            (Phase::Settled, "settle"),
        ];
        Vec::from_iter(entry(world, Kind::Rotate, self.name(), &stages))
    }
}

impl RotateCa {
    fn needing_every_host(&self, world: &World, change: &Change, phase: Phase) -> Result<Plan, Failure> {
        let plan = needing_every_master(world, authorities::masters_to(world, change, phase)?)?;
        let advice =
            "Bring it back or drain it, and run this again. With --force it is shut out until `kbs up` reaches it";
        authorities::held_back(world, |_| !self.force && !plan.steps.is_empty(), advice)?;
        Ok(plan)
    }
}

/// Last, so that those who are shut out never see the key. The note keeps a second run from making another.
async fn keys(look: &Look<'_>) -> Result<Plan, Failure> {
    let world = &look.world;
    let before = Change::under_way(world).and_then(|change| change.own_note(world, KEY_BEFORE_ROTATION));
    let is_due = before.is_some() && before == world.cluster.and_then(|cluster| cluster.noted(ENCRYPTED_WITH));
    match rotate::has_begun(world) || is_due && encryption::rotation_obstacle(world).is_none() {
        true => rotate::plan(look, true, &|_| true).await,
        false => Ok(Plan::default()),
    }
}

impl Procedure for ExtendCa {
    fn name(&self) -> &'static str {
        "certs renew --ca"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        vec![
            Stage::new("prepare", "issue the CAs again", async |look| prepare(&look.world, Kind::Extend)),
            stage("masters", "renew each master's certificates", |world, change| {
                authorities::masters_to(world, change, Phase::Dropped)
            }),
            stage("kubelets", "restart each kubelet with a new certificate", |world, change| {
                authorities::kubelets(world, change, Phase::Settled, self.0)
            }),
            stage("pods", "replace pods, so that they read the extended CA", |world, change| {
                authorities::pods(world, change, self.0)
            }),
            stage("finish", "take a backup, and erase the old certificates", authorities::finish),
        ]
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let stages = [(Phase::Prepared, "prepare"), (Phase::Dropped, "masters"), (Phase::Settled, "kubelets")];
        Vec::from_iter(entry(world, Kind::Extend, self.name(), &stages))
    }
}

/// `stages` has the stage that brings each phase.
fn entry(world: &World, kind: Kind, command: &str, stages: &[(Phase, &'static str)]) -> Option<Entry> {
    let change = Change::under_way(world).filter(|change| change.kind == kind)?;
    let is_due = |phase: Phase| match phase {
        Phase::Trusting | Phase::Reissued | Phase::Settled => nodes(world).any(|node| change.lacks(node, phase)),
        _ => masters(world).any(|master| change.lacks(master, phase)),
    };
    let stage = stages.iter().find(|(phase, _)| is_due(*phase)).map_or("finish", |(_, stage)| stage);
    let finding =
        Finding::warning("Unfinished", "a change of the cluster's CAs is unfinished", format!("run `kbs {command}`"));
    Some(Entry::new(stage, finding).holding(Holds::EveryHost, &["restore", "readdress"]))
}

//! `kbs readdress`.

use super::journal::{Entry, Holds};
use super::{Procedure, Stage};
use crate::base::Failure;
use crate::cluster::readdress::{self, finish};
use crate::cluster::roll::Pace;
use crate::graph::Plan;
use crate::host::upkeep;
use crate::migration::view;
use crate::model::{Machine, Scope, World};

#[derive(Default)]
pub struct Readdress {
    pub pace: Pace,
    /// The hosts that move. The migration's later stages then change the endpoint, and all else.
    pub within_a_migration: Option<Scope>,
}

impl Readdress {
    fn stage<'p>(
        &'p self,
        name: &'static str,
        summary: &str,
        plan: impl Fn(&World, Scope) -> Result<Plan, Failure> + 'p,
    ) -> Stage<'p> {
        Stage::new(name, summary, async move |look| {
            let Some(moving) = &self.within_a_migration else { return plan(&look.world, look.scope()?) };
            let mut inventory = view::as_it_runs(&look.world);
            // An endpoint of a site that was renumbered has gone with its old addresses.
            if look.world.cluster.is_none() || look.world.machines.iter().any(readdress::is_repointed) {
                inventory.api = look.world.inventory.api.clone();
            }
            plan(&look.under(&inventory).world, moving.clone())
        })
    }
}

impl Procedure for Readdress {
    fn name(&self) -> &'static str {
        "readdress"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        vec![
            self.stage("hosts", "move each host's certificates, files and etcd member", |world, scope| {
                readdress::plan(world, &scope, self.pace.workers_at_once)
            }),
            self.stage("objects", "put the new addresses in the cluster's objects", |world, _| finish::objects(world)),
            self.stage(
                "network",
                "update routes, balancers and firewalls, and drop the old addresses",
                |world, scope| finish::network(world, scope.0.is_none()),
            ),
        ]
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let has_moved = |machine: &Machine| machine.facts.lost_address().is_none() && !readdress::is_midway(machine);
        let stage = if world.machines.iter().all(has_moved) { "objects" } else { "hosts" };
        let entry = |machine: &Machine| {
            // A move may be stuck for lost data or an expired certificate.
            let entry = Entry::new(stage, upkeep::moving(machine)?.on(&machine.host.host));
            Some(match machine.is_master() {
                // Every node depends on where the masters are.
                true => entry
                    .holding(Holds::EveryHost, &["migrate", "replace", "restore", "certs renew", "certs renew --ca"]),
                false => entry.holding(
                    Holds::Host(machine.index),
                    &["migrate", "replace", "restore", "certs renew", "certs renew --ca", "secrets rotate"],
                ),
            })
        };
        world.machines.iter().filter_map(entry).collect()
    }
}

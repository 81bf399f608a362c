//! `kbs readdress`.

use super::journal::{Entry, Holds};
use super::{Procedure, Stage};
use crate::cluster::readdress::{self, finish};
use crate::cluster::roll::Pace;
use crate::host::upkeep;
use crate::model::{Machine, World};

#[derive(Default)]
pub struct Readdress(pub Pace);

impl Procedure for Readdress {
    fn name(&self) -> &'static str {
        "readdress"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        vec![
            Stage::new("hosts", "move each host's certificates, files and etcd member", async |look| {
                readdress::plan(&look.world, &look.scope()?, self.0.workers_at_once)
            }),
            Stage::new("objects", "put the new addresses in the cluster's objects", async |look| {
                finish::objects(&look.world)
            }),
            Stage::new("network", "update routes, balancers and firewalls, and drop the old addresses", async |look| {
                finish::network(&look.world, look.scope()?.0.is_none())
            }),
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
                true => entry.holding(Holds::EveryHost, &["replace", "restore", "certs renew", "certs renew --ca"]),
                false => entry.holding(
                    Holds::Host(machine.index),
                    &["replace", "restore", "certs renew", "certs renew --ca", "secrets rotate"],
                ),
            })
        };
        world.machines.iter().filter_map(entry).collect()
    }
}

//! `kbs secrets rotate`.

use super::journal::Entry;
use super::{Look, Procedure, Stage, up};
use crate::base::Failure;
use crate::cluster::security::encryption::{self, Reading, Request};
use crate::graph::Plan;
use crate::model::notes::ROTATING_FROM;
use crate::model::{Finding, World};

pub const DONE: &str =
    "Every Secret is stored under the new key, and the old one is gone. Older backups still hold theirs.";

#[derive(Default)]
pub struct Rotate;

impl Procedure for Rotate {
    fn name(&self) -> &'static str {
        "secrets rotate"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        vec![
            up::revive(false),
            Stage::new("keys", "store every Secret under a new key, and drop the old one", async |look| {
                look.world.running().map_err(Failure)?;
                plan(look, true, &|_| true).await
            }),
        ]
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let own = |found| Entry::new("keys", Finding { fix: "run `kbs secrets rotate`".into(), ..found });
        Vec::from_iter(encryption::findings(world).filter(|_| has_begun(world)).map(own))
    }
}

pub fn has_begun(world: &World) -> bool {
    world.cluster.is_some_and(|cluster| cluster.noted(ROTATING_FROM).is_some())
}

/// Without `rotate`, it only brings the keys to what the inventory says.
pub async fn plan(look: &Look<'_>, rotate: bool, may_change: &dyn Fn(usize) -> bool) -> Result<Plan, Failure> {
    let masters = encryption::to_read(&look.world, rotate).into_iter();
    let outputs = look.reader.read(None, masters.map(|index| (index, Reading::script())).collect()).await?;
    let readings = outputs.iter().map(|(index, output)| (*index, Reading::parse(output))).collect();
    Ok(encryption::plan(&look.world, &readings, &Request { rotate, may_change })?)
}

//! `kbs secrets rotate`, and the round in which `up` turns encryption on or off.

use crate::base::{Failure, InStep, Problem};
use crate::cluster::security::encryption::{self, Reading, Readings, Request};
use crate::facts::Facts;
use crate::graph::Plan;
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::InventoryArg;
use crate::ops::up;

pub async fn planned(
    session: &Session<'_>,
    facts: &Facts,
    rotate: bool,
    may_change: &dyn Fn(usize) -> bool,
) -> Result<Plan, Problem> {
    let (world, script) = (session.world(facts), Reading::script());
    let read = async |index: usize| {
        Ok((index, Reading::parse(&session.fleet.remotes[index].read(&script).await.in_step("plan")?)))
    };
    let readings = session.fleet.each(encryption::to_read(&world, rotate), read).await;
    encryption::plan(
        &world,
        &readings.into_iter().collect::<Result<Readings, Problem>>()?,
        &Request { rotate, may_change },
    )
}

pub async fn rotate(app: &App, source: &InventoryArg) -> Result<(), Failure> {
    let session = Session::new(app, app.load(source)?)?;
    app.extend_field("changes", []);
    // After a power cut, a master may still be on its way up.
    let facts = up::revived(&session, session.survey(&|_| false).await?, &|_| false).await?;
    session.world(&facts).running().map_err(Failure)?;
    session.apply(&facts, &planned(&session, &facts, true, &|_| true).await?).await?;
    app.remark("Every Secret is stored under the new key, and the old one is gone. Older backups still hold theirs.");
    Ok(())
}

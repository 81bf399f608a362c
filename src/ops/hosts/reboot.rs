//! `kbs reboot`.

use crate::base::Failure;
use crate::cluster::reboot::updates::{self, Needs};
use crate::cluster::reboot::{self, Reboot, Request};
use crate::cluster::roll::visit;
use crate::cluster::spread;
use crate::graph::Plan;
use crate::model::some_of;
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::{InventoryArg, RollArgs};
use crate::ops::session::limit::Limit;
use crate::ops::up;
use clap::Args;
use std::collections::BTreeMap;
use std::time::SystemTime;

#[derive(Args)]
pub struct RebootArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// First install the distribution's updates
    #[arg(long)]
    pub patch: bool,
    /// Pass over nodes that need no reboot
    #[arg(long)]
    pub if_needed: bool,
    #[command(flatten)]
    pub limit: Limit,
    #[command(flatten)]
    pub roll: RollArgs,
}

pub async fn reboot(app: &App, args: &RebootArgs) -> Result<(), Failure> {
    let session = Session::for_a_roll(app, &args.source)?;
    // A run that was cut off may have left a host on its way up.
    let listed = args.limit.listed(session.inventory());
    let facts = up::revived(&session, session.survey(&|index| listed.covers(index)).await?, &|_| false).await?;
    let world = session.world(&facts);
    let request = Request {
        scope: args.limit.scope(&session, &world)?,
        selection: args.limit.spelling(),
        now: SystemTime::now(),
        if_needed: args.if_needed,
        pace: args.roll.pace(&app.global),
    };
    let nodes = visit::nodes(&mut Plan::default(), &world, &request.scope)?;
    let questions =
        if args.patch || args.if_needed { updates::questions(&world, &nodes, args.patch)? } else { BTreeMap::new() };
    let answers = session.read_each("ask what it needs", questions).await?;
    let needs = answers.iter().map(|(index, output)| (*index, Needs::parse(output))).collect();
    let mut plan = reboot::plan(&world, &request, &needs)?;
    if plan.changes().next().is_some() {
        spread::afterwards(&mut plan);
    }
    let result = session.apply(&facts, &plan).await;

    let steps = plan.steps.iter().filter_map(|step| step.does::<Reboot>());
    let rebooted: Vec<_> = steps.filter(|step| step.happened.get()).map(|step| step.node.as_str()).collect();
    app.field("rebooted", rebooted.clone());
    result?;
    app.remark(match reboot::resumed(&world, &request) {
        Some(began) => format!("The reboot that began at {began} is finished. The next run starts a new one."),
        None if rebooted.is_empty() => "No node needed a reboot.".into(),
        None => format!("Rebooted {}.", some_of(rebooted)),
    });
    Ok(())
}

//! `kbs reboot`.

use crate::base::Failure;
use crate::cluster::reboot;
use crate::model::{Scope, World, some_of};
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::{InventoryArg, RollArgs};
use crate::ops::session::limit::Limit;
use crate::procedure::driver::Driver;
use crate::procedure::reboot::Reboot;
use clap::Args;

#[derive(Args)]
pub struct RebootArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// Only show the stages and their steps
    #[arg(long)]
    pub plan: bool,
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
    let session = Session::for_a_roll(app, &args.source)?.previewing(args.plan);
    // A run that was cut off may have left a host on its way up.
    let (listed, limit) = (args.limit.listed(session.inventory()), |world: &World| args.limit.scope(&session, world));
    let RebootArgs { patch, if_needed, .. } = *args;
    let procedure = Reboot { patch, if_needed, selection: args.limit.spelling(), pace: args.roll.pace(&app.global) };
    let mut driver = Driver::new(&session, &procedure, session.survey(&|index| listed.covers(index)).await?, &limit);
    let result = session.drive(&mut driver).await;
    if args.plan {
        return result;
    }

    let steps = driver.plans.iter().flat_map(|plan| &plan.steps).filter_map(|step| step.does::<reboot::Reboot>());
    let rebooted: Vec<_> = steps.filter(|step| step.happened.get()).map(|step| step.node.as_str()).collect();
    app.field("rebooted", rebooted.clone());
    result?;
    app.remark(match reboot::resumed(&session.world(&driver.facts), &procedure.request(Scope::default())) {
        Some(began) => format!("The reboot that began at {began} is finished. The next run starts a new one."),
        None if rebooted.is_empty() => "No node needed a reboot.".into(),
        None => format!("Rebooted {}.", some_of(rebooted)),
    });
    Ok(())
}

//! `kbs up` and `kbs plan`.

use super::kubeconfig;
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath, RemovalArgs};
use super::session::limit::Limit;
use crate::base::{Exit, Failure};
use crate::cluster::health::{Health, wait};
use crate::cluster::up::Request;
use crate::model::World;
use crate::procedure::driver::Driver;
use crate::procedure::up::Up;
use clap::Args;
use std::rc::Rc;

#[derive(Args)]
pub struct UpArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    #[command(flatten)]
    pub limit: Limit,
    /// Remove nodes that are not in the inventory
    #[arg(long)]
    pub prune: bool,
    /// Remove objects and releases that have left `manifests` and `charts`
    #[arg(long)]
    pub prune_add_ons: bool,
    /// Give the cluster the inventory's `name`, where it has another
    #[arg(long, conflicts_with = "limit")]
    pub rename_cluster: bool,
    #[command(flatten)]
    pub removal: RemovalArgs,
    #[command(flatten)]
    pub write: KubeconfigPath,
}

fn open<'a>(app: &'a App, args: &UpArgs) -> Result<(Session<'a>, Up), Failure> {
    let mut inventory = app.parse(&app.read(&args.source)?)?;
    let scope = args.limit.listed(&inventory);
    let among: Vec<_> = (0..inventory.hosts.len()).filter(|index| scope.covers(*index)).collect();
    app.apply_nodenames(&mut inventory, &among)?;
    let prune = args.prune.then(|| args.removal.into());
    let mut session = Session::new(app, inventory)?;
    if args.rename_cluster {
        session.rename();
    }
    Ok((session, Up(Request { prune, prune_addons: args.prune_add_ons, ..Request::default() })))
}

pub async fn up(app: &App, args: &UpArgs) -> Result<(), Failure> {
    let (session, up) = open(app, args)?;
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    let (listed, limit) = (args.limit.listed(session.inventory()), |world: &World| args.limit.scope(&session, world));
    let mut driver = Driver::new(&session, &up, session.glance(&|index| listed.covers(index)).await?, &limit);
    let first = driver.facts.clone();
    // Beside the planning, in case that nothing changes.
    let early = kubeconfig::as_surveyed(&session, &first);
    let (result, early) = tokio::join!(driver.run(), early);

    // A failed worker leaves a cluster that the operator will want to look at.
    let is_interrupted = result.as_ref().is_err_and(|failure| failure.exit() == Exit::Interrupted);
    let Some(plan) = driver.plan_of("converge").filter(|_| !is_interrupted) else { return result };
    // After a second survey, another run may have done the work.
    let is_as_first_seen = result.is_ok() && !app.has_changed() && Rc::ptr_eq(&first, &driver.facts);
    let written = match early.filter(|_| is_as_first_seen) {
        Some(built) => kubeconfig::keep(&session, built, &path),
        None => kubeconfig::write(&session, &driver.facts, plan.via, &path).await,
    };
    result?;
    let headline = if app.has_changed() { "The cluster is up." } else { "Nothing to change." };
    session.close(&driver.facts, plan.via, headline, Some(&written?)).await;
    Ok(())
}

pub async fn plan(app: &App, args: &UpArgs, check: bool) -> Result<Exit, Failure> {
    let (session, up) = open(app, args)?;
    let session = session.previewing(true);
    let (facts, limit) = (session.survey(&|_| false).await?, |world: &World| args.limit.scope(&session, world));
    for (index, host) in facts.reached().filter(|(_, host)| !host.busy.is_empty()) {
        let message = format!("another run is at work here ({}), so this plan may not last", host.busy.join(", "));
        app.warn("Busy", Some(&session.inventory().hosts[index].host), message);
    }
    let mut driver = Driver::new(&session, &up, facts, &limit);
    let shown = session.drive(&mut driver).await;
    let has_changes = driver.plans.iter().any(|plan| plan.changes().next().is_some());
    match driver.plan_of("converge") {
        None if has_changes => {
            let message = "a master is down, or a change was cut off. `up` fixes that first, and then plans the rest";
            app.warn("Unfinished", None, message)
        }
        // A fault that no change accounts for would otherwise hide behind "No changes".
        Some(plan) if !has_changes => {
            for finding in wait::explained(&session.fleet, Some(plan.via), session.world(&driver.facts).health()).await
            {
                app.mention(finding.as_warning());
            }
        }
        _ => {}
    }
    shown.map(|()| if check && has_changes { Exit::Changes } else { Exit::Done })
}

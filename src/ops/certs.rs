//! `kbs certs renew` and `kbs certs rotate-ca`.

use super::kubeconfig;
use super::procedure::ProcedureArgs;
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath, RollArgs};
use super::session::limit::Limit;
use crate::base::Failure;
use crate::cluster::certs::{self, authorities};
use crate::cluster::security::users;
use crate::facts::Facts;
use crate::model::Scope;
use crate::procedure::authorities::{ExtendCa, RotateCa};
use crate::procedure::driver::Driver;
use crate::procedure::{Procedure, journal};
use clap::Args;
use std::rc::Rc;

#[derive(Args)]
pub struct RenewArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// Also issue the CAs again, with the same keys, for ten more years. Kubeconfigs go on working
    #[arg(long, conflicts_with = "limit")]
    pub ca: bool,
    /// With --ca, only show the stages and their steps
    #[arg(long, requires = "ca")]
    pub plan: bool,
    /// With --ca, delete pods that a disruption budget holds
    #[arg(long, requires = "ca")]
    pub ignore_budgets: bool,
    #[command(flatten)]
    pub limit: Limit,
    #[command(flatten)]
    pub write: KubeconfigPath,
}

#[derive(Args)]
pub struct RotateArgs {
    #[command(flatten)]
    pub run: ProcedureArgs,
    /// Finish although a worker cannot be reached. It is shut out until `kbs up` reaches it
    #[arg(long)]
    pub force: bool,
    /// Delete pods that a disruption budget holds
    #[arg(long)]
    pub ignore_budgets: bool,
    #[command(flatten)]
    pub write: KubeconfigPath,
}

/// Returns the last facts, unless it was a preview.
async fn change_authorities(
    session: &Session<'_>,
    procedure: &dyn Procedure,
    write: &KubeconfigPath,
    is_preview: bool,
) -> Result<Option<Rc<Facts>>, Failure> {
    let path = kubeconfig::destination(session.inventory(), write)?;
    let mut driver = Driver::new(session, procedure, session.survey(&|_| false).await?, &|_| Ok(Scope::default()));
    let result = session.drive(&mut driver).await;
    if is_preview || !session.app.has_changed() {
        return result.map(|()| None);
    }
    // The old one may have stopped working, also where a later stage has failed.
    let written = kubeconfig::write(session, &driver.facts, driver.via(), &path).await;
    result.and(written.map(|_| Some(driver.facts)).map_err(Into::into))
}

pub async fn rotate(app: &App, args: &RotateArgs) -> Result<(), Failure> {
    let session = Session::for_a_roll(app, &args.run.source)?.previewing(args.run.plan);
    let pace = RollArgs { no_drain: true, ignore_budgets: args.ignore_budgets }.pace(&app.global);
    let rotation = RotateCa { force: args.force, pace };
    let Some(facts) = change_authorities(&session, &rotation, &args.write, args.run.plan).await? else { return Ok(()) };
    let world = session.world(&facts);
    // The work is done, whether or not the users can be listed just now.
    let grants = users::all(&session.fleet.kube(world.running().map_err(Failure)?.via)).await.unwrap_or_default();
    for (host, message) in authorities::left_to_the_user(&world, &grants) {
        app.warn("LeftToYou", host, message);
    }
    app.remark("The cluster has new keys, and refuses all that the old ones signed.");
    Ok(())
}

pub async fn renew(app: &App, args: &RenewArgs) -> Result<(), Failure> {
    let name = if args.ca { "certs renew --ca" } else { "certs renew" };
    let session = Session::for_a_roll(app, &args.source)?.called(name).previewing(args.plan);
    if args.ca {
        let pace = RollArgs { no_drain: true, ignore_budgets: args.ignore_budgets }.pace(&app.global);
        let facts = change_authorities(&session, &ExtendCa(pace), &args.write, args.plan).await?;
        facts.inspect(|_| app.remark("The CAs and the certificates are renewed."));
        return Ok(());
    }
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    let facts = session.survey(&|_| false).await?;
    let world = session.world(&facts);
    journal::admit(&world, name, &|_| true)?;
    let plan = certs::plan(&world, &args.limit.scope(&session, &world)?)?;
    session.apply(&facts, &plan).await?;
    app.remark("The certificates are renewed.");
    Ok(kubeconfig::write(&session, &facts, plan.via, &path).await.map(drop)?)
}

//! The command of a procedure that has no flags of its own.

use super::session::Session;
use super::session::app::App;
use super::session::flags::InventoryArg;
use crate::base::Failure;
use crate::model::Scope;
use crate::procedure::Procedure;
use crate::procedure::driver::Driver;
use clap::Args;

#[derive(Args)]
pub struct ProcedureArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// Only show the stages and their steps
    #[arg(long)]
    pub plan: bool,
}

/// `done` is its last word.
pub async fn run(app: &App, args: &ProcedureArgs, procedure: &dyn Procedure, done: &str) -> Result<(), Failure> {
    let session = Session::new(app, app.load(&args.source)?)?.previewing(args.plan);
    let facts = session.survey(&|_| false).await?;
    session.drive(&mut Driver::new(&session, procedure, facts, &|_| Ok(Scope::default()))).await?;
    if !args.plan {
        app.remark(done);
    }
    Ok(())
}

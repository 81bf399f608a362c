//! `kbs readdress`.

use crate::base::{Failure, Problem};
use crate::cluster::roll::Pace;
use crate::model::{Scope, World};
use crate::ops::kubeconfig;
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::{InventoryArg, KubeconfigPath};
use crate::ops::session::limit::Limit;
use crate::procedure::driver::Driver;
use crate::procedure::readdress::Readdress;
use clap::Args;

#[derive(Args)]
pub struct ReaddressArgs {
    /// A node name, or a host by its new or its old address [default: every node whose address has changed]
    #[arg(value_name = "NODE", conflicts_with = "limit")]
    pub nodes: Vec<String>,
    #[command(flatten)]
    pub limit: Limit,
    /// Only show the stages and their steps
    #[arg(long)]
    pub plan: bool,
    #[command(flatten)]
    pub write: KubeconfigPath,
}

fn named(session: &Session, world: &World, args: &ReaddressArgs) -> Result<Scope, Problem> {
    let find = |text: &String| {
        let had_it =
            |at| world.facts.reached().find(|(_, host)| host.given_addresses().contains(&at)).map(|(index, _)| index);
        let unknown = || Problem::usage("usage", format!("`{text}` is not a host or a node of the inventory"));
        session.find(world, text)?.or_else(|| had_it(text.parse().ok()?)).ok_or_else(unknown)
    };
    match args.nodes.is_empty() {
        true => args.limit.scope(session, world),
        false => Ok(Scope(Some(args.nodes.iter().map(find).collect::<Result<_, _>>()?))),
    }
}

pub async fn readdress(app: &App, args: &ReaddressArgs) -> Result<(), Failure> {
    let session = Session::for_a_roll(app, &InventoryArg::default())?.called("readdress").previewing(args.plan);
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    let pace = Pace { workers_at_once: app.global.parallel.map_or(1, usize::from), ..Pace::default() };
    let procedure = Readdress { pace, ..Readdress::default() };
    let limit = |world: &World| named(&session, world, args);
    let mut driver = Driver::new(&session, &procedure, session.survey(&|_| false).await?, &limit);
    let result = session.drive(&mut driver).await;
    let Some(last) = driver.plan_of("network").filter(|_| !args.plan) else { return result };
    let written = kubeconfig::write(&session, &driver.facts, last.via, &path).await;
    result.and(written.map_err(Into::into))?;
    app.remark(if app.has_changed() { "The nodes have their new addresses." } else { "Nothing to move." });
    Ok(())
}

//! `kbs readdress`.

use crate::base::{Failure, Problem};
use crate::cluster::readdress::{self, finish};
use crate::facts::Facts;
use crate::model::Scope;
use crate::ops::kubeconfig;
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::{InventoryArg, KubeconfigPath};
use crate::ops::session::limit::Limit;
use clap::Args;
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[derive(Args)]
pub struct ReaddressArgs {
    /// A node name, or a host by its new or its old address [default: every node whose address has changed]
    #[arg(value_name = "NODE", conflicts_with = "limit")]
    pub nodes: Vec<String>,
    #[command(flatten)]
    pub limit: Limit,
    /// Only show the steps
    #[arg(long)]
    pub plan: bool,
    #[command(flatten)]
    pub write: KubeconfigPath,
}

fn named(session: &Session, facts: &Facts, args: &ReaddressArgs) -> Result<Scope, Problem> {
    let world = session.world(facts);
    let find = |text: &String| {
        let had_it =
            |at| facts.reached().find(|(_, host)| host.given_addresses().contains(&at)).map(|(index, _)| index);
        let unknown = || Problem::usage("usage", format!("`{text}` is not a host or a node of the inventory"));
        session.find(&world, text)?.or_else(|| had_it(text.parse().ok()?)).ok_or_else(unknown)
    };
    match args.nodes.is_empty() {
        true => args.limit.scope(session, &world),
        false => Ok(Scope(Some(args.nodes.iter().map(find).collect::<Result<_, _>>()?))),
    }
}

/// An API server is ready a moment before all of its own connections have been made again.
async fn once_it_answers(session: &Session<'_>) -> Result<Facts, Problem> {
    let deadline = Instant::now() + session.fleet.timeouts.wait.min(Duration::from_secs(90));
    loop {
        let facts = session.survey(&|_| false).await?;
        if facts.cluster.is_some() || Instant::now() >= deadline {
            return Ok(facts);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

pub async fn readdress(app: &App, args: &ReaddressArgs) -> Result<(), Failure> {
    let session = Session::for_a_roll(app, &InventoryArg::default())?;
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    let mut facts = if args.plan { session.look().await } else { session.survey(&|_| false).await? };
    let named = named(&session, &facts, args)?;
    let plan = readdress::plan(&session.world(&facts), &named, app.global.parallel.map_or(1, usize::from))?;
    if args.plan {
        session.show(&facts, &plan);
        return Ok(());
    }
    if !plan.steps.is_empty() {
        session.apply(&facts, &plan).await?;
        facts = once_it_answers(&session).await?;
    }
    let objects = finish::objects(&session.world(&facts))?;
    if !objects.steps.is_empty() {
        session.apply(&facts, &objects).await?;
        facts = once_it_answers(&session).await?;
    }
    let last = finish::network(&session.world(&facts), named.0.is_none())?;
    let result = session.apply(&facts, &last).await;
    let written = kubeconfig::write(&session, &facts, last.via, &path).await;
    result.and(written.map_err(Into::into))?;
    app.remark(if app.has_changed() { "The nodes have their new addresses." } else { "Nothing to move." });
    Ok(())
}

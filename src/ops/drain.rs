//! `kbs drain`, `kbs cordon`, `kbs uncordon` and `kbs down`.

use super::kubeconfig;
use super::security::secrets;
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, RemovalArgs};
use super::session::limit::Limit;
use crate::base::{Failure, Problem};
use crate::cluster::membership::down;
use crate::cluster::membership::remove::{self, Target};
use crate::cluster::spread;
use crate::facts::Facts;
use crate::inventory::{Edit, Host, Role};
use crate::kube::Node;
use crate::model::World;
use crate::procedure::driver::Runner;
use clap::Args;

#[derive(Args)]
pub struct DrainArgs {
    /// A node name or a host
    #[arg(required = true, value_name = "NODE")]
    pub nodes: Vec<String>,
    /// Only cordon and evict
    #[arg(long)]
    pub keep: bool,
    #[command(flatten)]
    pub removal: RemovalArgs,
    /// Leave the backups in /var/backups/kbs
    #[arg(long)]
    pub keep_backups: bool,
    /// Leave the inventory as it is
    #[arg(long)]
    pub no_save: bool,
}

#[derive(Args)]
pub struct CordonArgs {
    /// A node name or a host
    #[arg(value_name = "NODE", required_unless_present = "limit", conflicts_with = "limit")]
    pub nodes: Vec<String>,
    #[command(flatten)]
    pub limit: Limit,
}

/// A node that is not listed is reached at its address, with the inventory's top-level settings.
async fn reach_unlisted(session: &mut Session<'_>, facts: Facts, names: &[String]) -> Result<Facts, Failure> {
    let world = session.world(&facts);
    let is_called =
        |node: &Node, name: &String| *name == node.name || name.parse().is_ok_and(|at| node.addresses.contains(&at));
    // A Node at a listed host's address is a leftover from before that host was renamed.
    let is_leftover = |node: &Node| facts.reached().any(|(_, host)| node.addresses.iter().any(|at| host.holds(*at)));
    let named = world.unlisted().into_iter().filter(|node| names.iter().any(|name| is_called(node, name)));
    let settings = &session.inventory().defaults;
    let (user, port) = session.inventory().hosts.first().map_or((None, None), |first| (first.user.clone(), first.port));
    let model = Host { user, port, settings: settings.clone(), ..Host::default() };
    let host = |node: &Node| {
        let (host, nodename) = (node.addresses.first()?.to_string(), Some(node.name.clone()));
        Some(Host { host, nodename, role: node.role(), ..model.clone() })
    };
    let extra: Vec<_> = named.filter(|node| !is_leftover(node)).filter_map(host).collect();
    if extra.is_empty() {
        return Ok(facts);
    }
    for host in extra {
        session.fleet.push(host);
    }
    session.survey(&|_| false).await
}

fn targets<'w, 'a>(session: &Session, world: &'w World<'a>, names: &[String]) -> Result<Vec<Target<'w, 'a>>, Problem> {
    let mut targets: Vec<Target> = Vec::new();
    for name in names {
        let is_node = world.cluster.is_some_and(|cluster| cluster.nodes.contains_key(name));
        // A node's name means that node, and not the one that has its address now.
        let listed = session.find(world, name)?.map(|index| remove::listed(world, index));
        let target =
            listed.filter(|target| !is_node || target.name == *name).unwrap_or_else(|| remove::unlisted(world, name));
        if targets.iter().all(|other| (&other.name, other.index) != (&target.name, target.index)) {
            targets.push(target);
        }
    }
    Ok(targets)
}

pub async fn drain(app: &App, args: &DrainArgs) -> Result<(), Failure> {
    let mut source = app.read(&InventoryArg::default())?;
    let mut session = Session::new(app, app.parse(&source)?)?.erasing(args.keep_backups);
    let listed = session.inventory().hosts.len();
    let facts = session.survey(&|_| false).await?;
    let facts = if args.keep { facts } else { reach_unlisted(&mut session, facts, &args.nodes).await? };
    let world = session.world(&facts);
    let targets = targets(&session, &world, &args.nodes)?;
    let plan = remove::plan(&world, &targets, args.removal.into(), args.keep)?;

    // The edit is tried first, so that one which cannot be made stops the command while nothing has changed.
    let dropped = targets.iter().filter_map(|target| target.index).filter(|index| *index < listed);
    let dropped = dropped.filter(|_| !args.keep && !args.no_save).map(|index| &session.inventory().hosts[index]);
    let edits: Vec<_> = dropped.map(|host| Edit::Remove { host: host.host.clone(), port: host.port }).collect();
    if source.path.is_some() || !source.included.is_empty() {
        source = edits.iter().try_fold(source, |source, edit| app.edited(&source, edit))?;
    }
    session.apply(&facts, &plan).await?;
    if !edits.is_empty() {
        app.save(&source, &edits)?;
    }
    let is_master =
        |target: &Target| target.member.is_some() || target.node.is_some_and(|node| node.role() == Role::Master);
    if targets.iter().any(is_master) && !args.keep {
        kubeconfig::refresh(&session, &facts, plan.via).await?;
    }
    session.execute(&facts, &remove::after_removal(&world, &plan)).await
}

pub async fn cordon(app: &App, args: &CordonArgs, on: bool) -> Result<(), Failure> {
    let session = Session::new(app, app.load(&InventoryArg::default())?)?;
    let facts = session.survey(&|_| false).await?;
    let world = session.world(&facts);
    let mut targets = targets(&session, &world, &args.nodes)?;
    targets
        .extend(args.limit.scope(&session, &world)?.0.into_iter().flatten().map(|index| remove::listed(&world, index)));
    let mut plan = if on { remove::cordon(&world, &targets)? } else { remove::uncordon(&world, &targets)? };
    if !on {
        spread::after_uncordon(&mut plan, &world);
    }
    session.apply(&facts, &plan).await
}

pub async fn down(app: &App, source: &InventoryArg, force: bool, keep_backups: bool) -> Result<(), Failure> {
    let session = Session::new(app, app.load(source)?)?.erasing(keep_backups).called("down");
    let facts = session.survey(&|_| !force).await?;
    let plan = down::plan(&session.world(&facts), force)?;
    session.agree(&facts, &plan, &[]).await?;
    secrets::save_keys(&session, &facts).await?;
    session.execute(&facts, &plan).await?;
    app.remark(if plan.steps.is_empty() { "Nothing to reset." } else { "The hosts are reset." });
    kubeconfig::forget(&session, &facts);
    Ok(())
}

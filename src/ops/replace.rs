//! `kbs replace`: join NEW, then drain OLD; or the other way round when OLD is dead.

use super::add::{position, typed_hosts};
use super::kubeconfig;
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, RemovalArgs};
use crate::base::{Failure, Problem};
use crate::cluster::membership::{destroy, remove};
use crate::graph::Plan;
use crate::inventory::{Edit, Host};
use crate::model::{Scope, World};
use crate::procedure::driver::Driver;
use crate::procedure::replace::Replace;
use clap::Args;

#[derive(Args)]
pub struct ReplaceArgs {
    /// A node name or a host
    pub old: String,
    /// [user@]host[:port]
    pub new: String,
    #[command(flatten)]
    pub removal: RemovalArgs,
    /// Leave the backups in /var/backups/kbs
    #[arg(long)]
    pub keep_backups: bool,
    /// Leave the inventory as it is
    #[arg(long)]
    pub no_save: bool,
}

pub async fn replace(app: &App, args: &ReplaceArgs) -> Result<(), Failure> {
    let usage = |message: String| Failure::from(Problem::usage("usage", message));
    let source = app.read(&InventoryArg::default())?;
    let [typed] = <[Host; 1]>::try_from(typed_hosts(&args.new)?).map_err(|_| usage("NEW must be one host".into()))?;
    let nodename = app.nodenames(&[&typed])?.pop().map(|(_, name)| name);
    let mut session = Session::new(app, app.parse(&source)?)?.erasing(args.keep_backups);

    let facts = session.survey(&|_| false).await?;
    let world = session.world(&facts);
    world.running().map_err(Failure)?;
    let Some(old) = session.find(&world, &args.old)? else {
        if position(session.inventory(), &typed)
            .and_then(|index| world.machine(index))
            .is_some_and(|new| new.is_member())
            && remove::unlisted(&world, &args.old).is_gone()
        {
            app.warn("AlreadyGone", None, format!("{} is already gone, and {} is a member", args.old, typed.host));
            return Ok(());
        }
        return Err(usage(format!("`{}` is not in the inventory", args.old)));
    };
    let target = remove::listed(&world, old);
    Failure::unless_empty(target.obstacle(&world, args.removal.into()).into_iter().collect())?;
    let (name, dead, mut asked) = (target.name.clone(), target.dead, target.consent(&world));
    let same_host = position(session.inventory(), &typed) == Some(old);
    if same_host && !dead {
        return Err(usage(format!("{name} is alive, so NEW must be another host")));
    }
    if !dead && target.node.is_some() {
        let steps = vec![destroy::evict(target.index, &name, false)];
        let eviction = Plan { via: world.running().map_err(Failure)?.via, steps, ..Plan::default() };
        asked.extend(session.losses(&eviction).await?.into_iter().map(|(_, consent)| consent));
    }
    let old_host = &session.inventory().hosts[old];
    let edit = Edit::Replace { host: old_host.host.clone(), port: old_host.port, new: args.new.clone(), nodename };
    let edited = app.edited(&source, &edit)?;
    let after = app.parse(&edited)?;
    let new_host = position(&after, &typed)
        .map(|index| after.hosts[index].clone())
        .ok_or_else(|| usage("NEW is missing from the edited inventory".into()))?;

    let mut new = if same_host { old } else { session.fleet.push(new_host.clone()) };
    let (mut facts, removal) = (session.survey(&|index| index == new).await?, args.removal.into());
    if dead {
        // NEW must at least be usable before OLD is given up.
        let is_foreign = || session.world(&facts).machine(new)?.foreign_refusal();
        let unusable = facts.hosts[new].as_ref().err().cloned().or_else(is_foreign);
        Failure::unless_empty(unusable.into_iter().collect())?;
        let removing = Replace { joins: false, removes: Some(old), removal, asked: Vec::new() };
        Driver::new(&session, &removing, facts, &|_| Ok(Scope(Some([new].into())))).run().await?;
        asked.clear();
        new = position(&after, &new_host).unwrap_or(new);
        session.fleet.adopt(after);
        facts = session.survey(&|_| false).await?;
    }
    let replace = Replace { joins: true, removes: (!dead).then_some(old), removal, asked };
    let limit = |_: &World| Ok(Scope(Some([new].into())));
    let mut driver = Driver::new(&session, &replace, facts, &limit);
    driver.run().await?;
    // Saved last, so that running the same command again finishes one that was cut off.
    if !args.no_save {
        app.save(&edited, &[edit])?;
    }
    let (facts, removed) = (&driver.facts, driver.plan_of("remove"));
    kubeconfig::refresh(&session, facts, removed.map_or(driver.via(), |plan| plan.via)).await?;
    let Some(removed) = removed else { return Ok(()) };
    session.execute(facts, &remove::after_removal(&session.world(facts), removed)).await
}

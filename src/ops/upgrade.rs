//! `kbs upgrade`.

use super::security::secrets;
use super::session::app::App;
use super::session::flags::{InventoryArg, RollArgs};
use super::session::limit::Limit;
use super::session::{Session, version};
use super::{kubeconfig, up};
use crate::base::{Failure, InStep, Problem, Version, joined};
use crate::cluster::addons;
use crate::cluster::upgrade::{self, Request, fitness, hops};
use crate::facts::Facts;
use crate::graph::Plan;
use crate::host::fields;
use crate::inventory::Role;
use crate::model::{World, some_of};
use clap::Args;

#[derive(Args)]
pub struct UpgradeArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// Only show the steps
    #[arg(long)]
    pub plan: bool,
    /// Cross several minors, one after the other
    #[arg(long)]
    pub through_minors: bool,
    /// With --through-minors, stop at these releases [default: each minor's newest]
    #[arg(long, value_delimiter = ',', value_name = "VERSION,...", requires = "through_minors")]
    pub via: Vec<Version>,
    #[command(flatten)]
    pub limit: Limit,
    #[command(flatten)]
    pub roll: RollArgs,
}

/// Each release on the way, and then the inventory's.
async fn path(session: &Session<'_>, facts: &Facts, args: &UpgradeArgs) -> Result<Vec<Version>, Problem> {
    let target = version::asked_version(session, hops::begun(facts).or(facts.running_version())).await?;
    let mut path = Vec::new();
    for stop in hops::stops(facts, target).into_iter().filter(|_| args.through_minors) {
        if session.store.has_bundle() {
            return Err(Problem::usage("bundle", "a bundle holds one release, so upgrade one minor at a time"));
        }
        path.push(match args.via.iter().find(|version| stop.allows(**version)) {
            Some(version) => *version,
            None => session.store.resolve(stop).await.in_step("version")?,
        });
    }
    path.push(target);
    Ok(path)
}

fn world_at<'w>(session: &'w Session, facts: &'w Facts, version: Version) -> World<'w> {
    World::new(session.inventory(), facts, session.setting(version))
}

async fn hop(session: &Session<'_>, facts: &Facts, version: Version, request: &Request) -> Result<Plan, Failure> {
    let world = world_at(session, facts, version);
    let mut plan = upgrade::plan(&world, request, &session.renderings(&world).await)?;
    session.mind_evictions(&mut plan).await?;
    Ok(plan)
}

async fn check(
    session: &Session<'_>,
    facts: &Facts,
    path: &[Version],
    request: &Request,
    strict: bool,
) -> Result<Plan, Failure> {
    let worlds: Vec<_> = path.iter().map(|version| world_at(session, facts, *version)).collect();
    let involved = worlds.last().map(|last| hops::involved(last, request)).unwrap_or_default();
    let questions = involved.iter().map(|machine| (machine.index, fitness::question())).collect();
    let answers = match session.read_each("look at its disks, and for old APIs", questions).await {
        // The upgrade may be what brings an API server back.
        Err(Failure(problems)) if !strict => {
            problems.iter().for_each(|why| {
                session.app.warn(why.host.as_deref(), format!("its disks and APIs were not checked: {why}"))
            });
            Default::default()
        }
        answers => answers?,
    };
    hops::check(&worlds, request, &answers, strict)
}

pub async fn upgrade(app: &App, args: &UpgradeArgs) -> Result<(), Failure> {
    let session = Session::for_a_roll(app, &args.source)?;
    let listed = args.limit.listed(session.inventory());
    let needed = |index: usize| listed.covers(index) || session.inventory().hosts[index].role == Role::Master;
    let mut facts = if args.plan { session.look().await } else { session.survey(&needed).await? };
    fields::misplaced(&session.world(&facts))?;
    if !args.plan {
        facts = up::revived(&session, facts, &|_| false).await?;
    }
    session.world(&facts).running().map_err(Failure)?;
    let request =
        Request { scope: args.limit.scope(&session, &session.world(&facts))?, pace: args.roll.pace(&app.global) };
    let path = path(&session, &facts, args).await?;
    let (first, later, target) = (path[0], &path[1..], path[path.len() - 1]);
    let plan = hop(&session, &facts, first, &request).await?;
    // What the checks find no longer keeps an upgrade that has begun from its end.
    let strict = hops::begun(&facts).is_none();
    let checked = check(&session, &facts, &path, &request, strict).await?;
    app.field("version", target.to_string());
    app.field("hops", serde_json::json!(path));
    if args.plan {
        checked.warnings.iter().for_each(|(host, message)| app.warn(host.as_deref(), message));
        session.show(&facts, &plan);
        if !later.is_empty() {
            app.print(format!("That brings {first}. The same follows for {}.", joined(later, ", then ")));
        }
        app.print("Afterwards, the rest of the inventory is applied as by `kbs up`.");
        return Ok(());
    }
    // The last round's refusals about encryption may end with the upgrade, but its questions must not come after it.
    let last_round = secrets::planned(&session, &facts, false, &|index| request.scope.covers(index)).await;
    let asked = crate::cluster::up::Request { only: request.scope.0.clone(), ..Default::default() };
    let repairs = {
        let world = session.world(&facts);
        up::reviewed(&session, &world, &asked)
            .await
            .map(|reviewed| addons::consent(&world, &reviewed.of_addons(&world)))
    };
    session
        .ask(plan.consent().chain(last_round.iter().flat_map(Plan::consent)).chain(repairs.iter().flatten()))
        .await?;
    session.apply(&facts, &checked).await?;
    session.apply(&facts, &plan).await?;
    for version in later {
        facts = session.survey(&needed).await?;
        session.apply(&facts, &hop(&session, &facts, *version, &request).await?).await?;
    }

    // An ordinary round applies the settings that kubeadm does not, and waits for DNS.
    let facts = session.survey(&|_| false).await?;
    up::vet_fields(&session, &facts).await?;
    let (facts, rest) = up::prepared(&session, facts, &asked).await?;
    session.apply(&facts, &rest).await?;
    up::follow_ports(&session, &facts, &rest, &asked).await?;
    let world = session.world(&facts);
    let behind: Vec<_> = world.nodes().filter(|node| node.version != Some(target)).map(|node| &node.name).collect();
    let headline = match behind.is_empty() {
        true => format!("The cluster runs {target}."),
        false => format!("The control plane runs {target}. These kubelets do not yet: {}.", some_of(behind)),
    };
    kubeconfig::refresh(&session, &facts, rest.via).await?;
    session.close(&facts, rest.via, &headline, None).await;
    Ok(())
}

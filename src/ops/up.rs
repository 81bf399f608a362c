//! `kbs up` and `kbs plan`.

use super::kubeconfig;
use super::security::secrets;
use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath, RemovalArgs};
use super::session::limit::Limit;
use super::session::{Session, version};
use crate::base::{Exit, Failure, InStep, Problem};
use crate::cluster::addons;
use crate::cluster::health::Health;
use crate::cluster::revive;
use crate::cluster::up::{self, Request};
use crate::facts::{Condition, Facts};
use crate::graph::Plan;
use crate::host::{fields, firewall};
use crate::model::World;
use clap::Args;
use std::time::Duration;
use tokio::time::{Instant, sleep};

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

fn open<'a>(app: &'a App, args: &UpArgs) -> Result<(Session<'a>, Request), Failure> {
    let mut inventory = app.parse(&app.read(&args.source)?)?;
    let scope = args.limit.listed(&inventory);
    let among: Vec<_> = (0..inventory.hosts.len()).filter(|index| scope.covers(*index)).collect();
    app.apply_nodenames(&mut inventory, &among)?;
    let prune = args.prune.then(|| args.removal.into());
    let mut session = Session::new(app, inventory)?;
    if args.rename_cluster {
        session.rename();
    }
    Ok((session, Request { only: scope.0, prune, prune_addons: args.prune_add_ons, ..Request::default() }))
}

pub async fn planned(session: &Session<'_>, facts: &Facts, request: &Request) -> Result<Plan, Failure> {
    let mut plan = drafted(session, facts, request).await?;
    session.mind_evictions(&mut plan).await?;
    Ok(plan)
}

/// With the add-ons, and how they differ from the cluster's.
pub async fn reviewed(session: &Session<'_>, world: &World<'_>, request: &Request) -> Result<Request, Problem> {
    let addons = match request.joins_only {
        true => Vec::new(),
        false => addons::gather(&session.store, world).await.in_step("manifests")?,
    };
    let request = Request { addons, ..request.clone() };
    let Some(cluster) = world.cluster else { return Ok(request) };
    let review =
        addons::review(&session.fleet.kube(cluster.via), &session.store, world, &request.of_addons(world)).await;
    Ok(Request { review, ..request })
}

async fn drafted(session: &Session<'_>, facts: &Facts, request: &Request) -> Result<Plan, Failure> {
    let version = version::version_to_install(session, facts, !request.joins_only).await?;
    let world = World::new(session.inventory(), facts, session.setting(version));
    if world.cluster.is_none() {
        // Refusals come before any download.
        up::plan(&world, request)?;
        return up::plan(&world, &reviewed(session, &world, request).await?);
    }
    let rendered = async { if request.joins_only { Default::default() } else { session.renderings(&world).await } };
    let (renderings, reviewed) = tokio::join!(rendered, reviewed(session, &world, request));
    match reviewed {
        Ok(request) => up::plan(&world, &Request { renderings, ..request }),
        // A refusal says more than a download that failed.
        Err(problem) => up::plan(&world, &Request { renderings, ..request.clone() }).and(Err(problem.into())),
    }
}

pub async fn prepared(session: &Session<'_>, facts: Facts, request: &Request) -> Result<(Facts, Plan), Failure> {
    // What refuses the rest does so before anything changes.
    let plan = planned(session, &facts, request).await?;
    encrypted(session, facts, plan, request).await
}

/// The encryption of Secrets gets a round of its own before `plan`. Returns the facts after it, and the plan for the rest.
async fn encrypted(
    session: &Session<'_>,
    facts: Facts,
    mut plan: Plan,
    request: &Request,
) -> Result<(Facts, Plan), Failure> {
    match secrets::planned(session, &facts, false, &|index| request.covers(index)).await {
        Err(problem) => plan.problems.push(problem),
        Ok(stages) if stages.steps.is_empty() => {}
        Ok(stages) => {
            session.ask(plan.consent()).await?;
            session.apply(&facts, &stages).await?;
            let facts = session.survey(&|_| false).await?;
            return planned(session, &facts, request).await.map(|plan| (facts, plan));
        }
    }
    Ok((facts, plan))
}

/// Comes before every round, since each may give the inventory's settings to a kubelet or a control plane.
pub async fn vet_fields(session: &Session<'_>, facts: &Facts) -> Result<(), Failure> {
    let world = session.world(facts);
    if facts.identity.is_some() {
        fields::misplaced(&world)?;
    }
    let Some(question) = fields::Question::for_member(&world) else { return Ok(()) };
    let said = session.fleet.remotes[question.host].read_slowly(&question.script).await.in_step("fields")?;
    Ok(question.verdict(&said)?)
}

/// A cluster that only kbs cannot read or ask is not down, and keeps its guards.
fn revival(world: &World, may_change: &dyn Fn(usize) -> bool) -> Option<Plan> {
    let condition = world.facts.condition();
    let plan = revive::plan(world, may_change).filter(|_| condition != Condition::Unreadable)?;
    Some(Plan { without_majority: plan.without_majority && condition != Condition::Unasked, ..plan })
}

/// Masters that are down get a round of their own first; returns the facts after it.
pub async fn revived(
    session: &Session<'_>,
    facts: Facts,
    may_change: &dyn Fn(usize) -> bool,
) -> Result<Facts, Failure> {
    let Some(plan) = revival(&session.world(&facts), may_change) else { return Ok(facts) };
    session.apply(&facts, &plan).await?;
    // An API server that has its etcd back is ready before each of its own connections has been made again.
    let deadline = Instant::now() + session.fleet.timeouts.wait.min(revive::GRACE);
    loop {
        let now = session.survey(&|_| false).await?;
        let is_catching_up = now.cluster.is_none() && now.api_works && !facts.api_works;
        if !is_catching_up || Instant::now() >= deadline {
            return Ok(now);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Brings the firewalls in line with the DaemonSets that `plan` has left.
pub async fn follow_ports(session: &Session<'_>, facts: &Facts, plan: &Plan, request: &Request) -> Result<(), Failure> {
    let world = session.world(facts);
    if !addons::may_change_ports(&world, plan) || !world.machines.iter().any(firewall::is_kept) {
        return Ok(());
    }
    let facts = session.survey(&|_| false).await?;
    session.execute(&facts, &up::open_ports(&session.world(&facts), request)).await
}

pub async fn up(app: &App, args: &UpArgs) -> Result<(), Failure> {
    let (session, mut request) = open(app, args)?;
    app.extend_field("changes", []);
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    let facts = session.survey(&|index| request.covers(index)).await?;
    request.only = args.limit.scope(&session, &session.world(&facts))?.0;
    vet_fields(&session, &facts).await?;
    let facts = revived(&session, facts, &|index| request.covers(index)).await?;
    // Beside the planning, in case that nothing changes.
    let early = async { kubeconfig::build(&session, &facts, facts.cluster.as_ref()?.via, None).await.ok() };
    let (plan, early) = tokio::join!(planned(&session, &facts, &request), early);
    let (facts, plan) = encrypted(&session, facts, plan?, &request).await?;
    session.agree(&facts, &plan).await?;
    let result = match session.execute(&facts, &plan).await {
        Ok(()) => follow_ports(&session, &facts, &plan, &request).await,
        failed => failed,
    };

    // A failed worker leaves a cluster that the operator will want to look at.
    if !result.as_ref().is_err_and(|failure| failure.exit() == Exit::Interrupted) {
        let written = match early.filter(|_| result.is_ok() && !app.has_changed()) {
            Some(built) => kubeconfig::keep(&session, built, &path),
            None => kubeconfig::write(&session, &facts, plan.via, &path).await,
        };
        if result.is_ok() {
            let headline = if app.has_changed() { "The cluster is up." } else { "Nothing to change." };
            session.close(&facts, plan.via, headline, Some(&written?)).await;
        }
    }
    result
}

pub async fn plan(app: &App, args: &UpArgs, check: bool) -> Result<Exit, Failure> {
    let (session, mut request) = open(app, args)?;
    let facts = session.look().await;
    session.admit(&facts)?;
    request.only = args.limit.scope(&session, &session.world(&facts))?.0;
    vet_fields(&session, &facts).await?;
    for (index, host) in facts.reached().filter(|(_, host)| !host.busy.is_empty()) {
        let message = format!("another run is at work here ({}), so this plan may not last", host.busy.join(", "));
        app.warn(Some(&session.inventory().hosts[index].host), message);
    }
    let plan = match revival(&session.world(&facts), &|index| request.covers(index))
        .filter(|plan| plan.changes().next().is_some())
    {
        Some(mending) => {
            app.warn(None, "a master is down, or a change was cut off. `up` fixes that first, and then plans the rest");
            mending
        }
        None => {
            let mut plan = planned(&session, &facts, &request).await?;
            match secrets::planned(&session, &facts, false, &|index| request.covers(index)).await {
                // These steps are only shown, so it does not matter that their numbers move.
                Ok(stages) => drop(plan.steps.splice(0..0, stages.steps)),
                Err(problem) => plan.problems.push(problem),
            }
            plan
        }
    };
    // A fault that no change accounts for would otherwise hide behind "No changes".
    if plan.changes().next().is_none() {
        for finding in
            crate::cluster::health::wait::explained(&session.fleet, Some(plan.via), session.world(&facts).health())
                .await
        {
            app.warn(finding.host.as_deref(), finding.text());
        }
    }
    session.show(&facts, &plan);
    Failure::unless_empty(plan.problems.clone())?;
    Ok(if check && plan.changes().next().is_some() { Exit::Changes } else { Exit::Done })
}

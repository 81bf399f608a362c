//! `kbs adopt`.

use super::journal::{Entry, Holds};
use super::{Look, Procedure, Stage, up};
use crate::adoption::found::{self, Answers};
use crate::adoption::goal::{self, Goal};
use crate::adoption::{certificates, etcd, kubelet, leftovers, view};
use crate::base::{Failure, Problem};
use crate::cluster::health::Health;
use crate::cluster::health::gate::Gate;
use crate::cluster::roll::Roll;
use crate::cluster::timers::backups::{Before, before};
use crate::cluster::up::Request;
use crate::graph::{Consent, Plan, Step};
use crate::inventory::{Additions, Inventory};
use crate::migration::{checks, endpoint, settings};
use crate::model::spec::Spec;
use crate::model::standing::Standing;
use crate::model::{Finding, Machine, World, layout, some_of};
use std::cell::OnceCell;

/// Gives the inventory with the additions, and the plan that saves them.
pub type Extending<'a> = &'a dyn Fn(&Additions) -> Result<(Inventory, Plan), Failure>;

#[derive(Default)]
pub struct Adopt<'a> {
    /// With none, the inventory has all that it needs.
    pub extending: Option<Extending<'a>>,
    /// What is to be done, and the inventory that says what is in effect. The stage `begin` finds them.
    pub work: OnceCell<Option<(Goal, Inventory)>>,
}

/// The stages that `goal` needs, each with what it does and what that interrupts.
fn outline(goal: &Goal) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    #[rustfmt::skip]
    let all = [
        ("certificates", goal.folder.is_some(), "move the certificates to kubeadm's folder. Interrupts nothing"),
        ("prepare", true, "give each node kbs's balancer, and the inventory's files. Interrupts nothing"),
        ("etcd", goal.to.stacked != goal.from.stacked, "turn each member into a static pod. Interrupts a single master's API for about a minute"),
        ("kubelets", true, "restart each kubelet on kubeadm's files. Its pods run on, and stay in their Services"),
        ("endpoint", goal.old_port.is_some() || goal.to.endpoint != goal.from.endpoint, "point kube-proxy at the new endpoint. Interrupts nothing"),
        ("control-plane", true, "restart it on kubeadm's paths, a master at a time. Interrupts a single master's API for about 30 s"),
        ("retire", true, "stop the old balancer, and set the old files aside. Restarts the pod network's pods, if they call that"),
    ];
    all.into_iter().filter(|(_, is_due, _)| *is_due).map(|(name, _, summary)| (name, summary))
}

impl Procedure for Adopt<'_> {
    fn name(&self) -> &'static str {
        "adopt"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        let mend = Stage::new("mend", "finish a move of the certificates that was cut off", async |look| {
            let steps = certificates::unfinished(&look.world).collect();
            Ok(Plan { steps, without_majority: true, ..Plan::new(&look.world) })
        });
        let revive = Stage::new("revive", "bring back masters that are down", async |look| {
            Ok(up::reviving(&look.under(&view::as_it_runs(look.world.inventory)).world, &|_| true))
        });
        let summary = "read what is in effect, ask, write it into the inventory, and take a backup";
        let begin = Stage::new("begin", summary, async |look| self.begin(look).await);
        let mut stages = vec![mend.awaiting(|_, _| false), revive, begin];
        let Some((goal, inventory)) = self.work.get().and_then(Option::as_ref) else { return stages };
        let own = |(name, summary)| Stage::new(name, summary, async move |look| once(name, look).await);
        stages.extend(outline(goal).map(|stage| own(stage).under(inventory)));
        let whole = |_: &Look| Ok(Request::default());
        stages.extend(
            [up::encrypt(whole), up::converge(whole), up::open_ports(whole), finishing()]
                .map(|stage| stage.under(inventory)),
        );
        stages
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let next = |goal: Goal| {
            outline(&goal).map(|(name, _)| name).find(|name| !goal.done.contains(*name)).unwrap_or("converge")
        };
        let stage = match world.cluster {
            Some(cluster) => Goal::noted(cluster).map(next),
            None => goal::is_under_way(world).then_some("revive"),
        };
        let finding = Finding::warning("Unfinished", "an adoption is unfinished", "run `kbs adopt`");
        Vec::from_iter(
            stage.map(|stage| Entry::new(stage, finding).holding(Holds::EveryHost, &["restore", "certs renew"])),
        )
    }
}

fn finishing() -> Stage<'static> {
    Stage::new("finish", "note that the adoption is over", async |look| {
        let (mut plan, mut last) = (Plan::running(&look.world)?, None);
        plan.side_by_side(&mut last, goal::marking(&look.world, false));
        plan.chain(&mut last, goal::ending(&look.world));
        Ok(plan)
    })
}

async fn answers(look: &Look<'_>) -> Result<Answers, Failure> {
    look.reader.read(None, found::questions(&look.world)).await.map(Answers)
}

/// Every node changes, so each must be listed, and be reached.
fn of_hosts(world: &World) -> Vec<Problem> {
    let absent = world.absences(checks::ALL_ARE_NEEDED);
    let unlisted = Some(some_of(world.unlisted().iter().map(|node| &node.name))).filter(|names| !names.is_empty());
    let unlisted = unlisted.map(|names| {
        Problem::refused("Unlisted", format!("every node must change, and the inventory lacks {names}. List them"))
    });
    let bare = world.machines.iter().filter(|machine| machine.standing == Standing::Fresh).map(|machine| {
        machine.refusal(
            "Layout",
            "it is no node, and an adoption joins none. Take it out of the inventory until that is over",
        )
    });
    absent.chain(world.machines.iter().filter_map(Machine::foreign_refusal)).chain(unlisted).chain(bare).collect()
}

/// `held`, with the settings that the cluster will have. Each master keeps its standing, though it has no pod for etcd yet.
fn aimed<'a>(mut held: World<'a>, plain: &'a Inventory) -> World<'a> {
    held.faults();
    (held.spec, held.inventory) = (Spec::new(plain, held.facts, held.cluster, held.spec.version), plain);
    held
}

impl Adopt<'_> {
    async fn begin(&self, look: &Look<'_>) -> Result<Plan, Failure> {
        let (asked, cluster) = (&look.world, look.world.running().map_err(Failure)?);
        let (noted, mut plan) = (Goal::noted(cluster), Plan::new(asked));
        let is_new = noted.is_none();
        let is_plain = is_new && layout::differences(asked).is_empty();
        if !is_plain {
            Failure::unless_empty(of_hosts(asked))?;
        }
        let goal = match noted {
            None if is_plain => None,
            None => Goal::of(asked, cluster, &answers(look).await?)?,
            noted => noted,
        };
        let Some(goal) = goal else {
            self.work.get_or_init(|| None);
            plan.side_by_side(&mut None, goal::marking(asked, false));
            return Ok(plan);
        };
        let unchanged = || Ok((asked.inventory.clone(), Plan::default()));
        let (inventory, saving) = self.extending.map_or_else(unchanged, |extend| extend(&goal.additions(asked)))?;
        plan.warnings = saving.warnings;
        if is_new {
            plan.warnings.extend(vet(&look.under(&inventory), &goal).await?.warnings);
        }
        for (text, nodes) in &goal.settings.unknown {
            plan.warn(
                "NotAdopted",
                None,
                if nodes.is_empty() { text.clone() } else { format!("{}: {text}", some_of(nodes)) },
            );
        }

        let consent = Consent::new(
            "adopt",
            "every node",
            ", which restarts its kubelet and the cluster's own pods, and no workload",
        );
        let mut last = Some(plan.add(Step::barrier().asking([consent])));
        plan.chain_all(&mut last, saving.steps);
        if is_new {
            let saver = asked.machine(cluster.via).filter(|_| !cluster.etcd_on_nodes().is_empty());
            plan.chain_all(&mut last, before::steps(asked, saver, Before::Adopt, "", None));
            if saver.is_none() {
                plan.warn("LeftToYou", None, "kbs cannot back up an etcd that no node runs, so first take a snapshot, and copy a master's /etc/kubernetes");
            }
            plan.side_by_side(&mut last, goal::marking(asked, true));
        }
        plan.chain(&mut last, goal.step(None));
        self.work.get_or_init(|| Some((goal, inventory)));
        Ok(plan)
    }
}

/// The later stages' refusals must not come after the first change. The plan holds only warnings.
async fn vet(look: &Look<'_>, goal: &Goal) -> Result<Plan, Failure> {
    let (inventory, cluster) = (look.world.inventory, look.world.running().map_err(Failure)?);
    let (held, plain) = (view::as_it_runs(inventory), view::plain(inventory, cluster, goal));
    let running = look.under(&held);
    Failure::unless_empty(checks::unhealthy(&running.world))?;
    if let Some(change) = goal.from.changes_to(&goal.from.under(&held, cluster)).first() {
        let message = format!(
            "{} is {}, and the inventory says {}. Leave that out, and run `kbs migrate` after the adoption",
            change.key, change.from, change.to
        );
        return Err(Problem::refused("Unchangeable", message).into());
    }
    up::vet_fields().plan(look).await?;
    let only = Some(running.world.members().map(|machine| machine.index).collect());
    let rest = up::converging(&running, Request { only, ..Request::default() }).await?;
    Failure::unless_empty(rest.problems)?;
    let world = aimed(running.world, &plain);
    let renderings = look.reader.renderings(&world).await;
    let refused =
        renderings.iter().filter_map(|(index, rendering)| Some((world.machine(*index)?, rendering.as_ref().err()?)));
    Failure::unless_empty(
        refused
            .map(|(master, why)| master.refusal("KubeadmSettings", format!("kubeadm refuses the settings: {why}")))
            .collect(),
    )?;
    Ok(Plan { warnings: rest.warnings, ..Plan::default() })
}

async fn once(name: &'static str, look: &Look<'_>) -> Result<Plan, Failure> {
    let gone = || Problem::refused("Unfinished", "the note of the adoption is gone. Run the command again");
    let goal = Goal::noted(look.world.running().map_err(Failure)?).ok_or_else(gone)?;
    if goal.done.contains(name) {
        return Ok(Plan::default());
    }
    Failure::unless_empty(of_hosts(&look.world))?;
    let mut plan = plan(name, look, &goal).await?;
    plan.add_on_success(goal.step(Some(name)));
    Ok(plan)
}

async fn plan(name: &str, look: &Look<'_>, goal: &Goal) -> Result<Plan, Failure> {
    let (inventory, cluster) = (look.world.inventory, look.world.running().map_err(Failure)?);
    let (held, plain, course) =
        (view::repointed(inventory, goal), view::plain(inventory, cluster, goal), goal.course());
    let world = crate::migration::view::aimed(look.under(&held).world, &course);
    match name {
        "certificates" => {
            let steps = certificates::steps(&world, &answers(look).await?, goal.folder.as_deref().unwrap_or(""));
            Ok(Plan { steps, ..Plan::new(&world) })
        }
        "prepare" => settings::prepare(&world, &course),
        "etcd" => {
            let aimed = aimed(look.under(&held).world, &plain);
            etcd::plan(&world, &aimed, &answers(look).await?, &look.reader.renderings(&aimed).await)
        }
        "kubelets" => kubelet::plan(&look.under(&plain).world, &answers(look).await?, goal),
        "endpoint" => endpoint::plan(&world, &course),
        "control-plane" => {
            let (world, mut plan, mut roll) = (look.under(&plain).world, Plan::new(&world), Roll::default());
            settings::roll_out(&mut plan, &world, &look.reader.renderings(&world).await, &mut roll)?;
            roll.check(&mut plan, Gate::between(&world, &[]));
            Ok(plan)
        }
        _ => leftovers::plan(&look.world, &answers(look).await?, goal),
    }
}

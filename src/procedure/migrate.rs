//! `kbs migrate`.

use super::journal::{Entry, Holds};
use super::readdress::Readdress;
use super::{Look, Procedure, Stage, up};
use crate::base::{Failure, Problem, items};
use crate::cluster::roll::{Pace, Roll};
use crate::cluster::timers::backups::{Before, before};
use crate::cluster::up as of_up;
use crate::graph::{Consent, Plan, Step};
use crate::host::upkeep;
use crate::migration::course::{self, Course};
use crate::migration::view::{self, Reach};
use crate::migration::{checks, dns, ending, endpoint, etcd, network, roles, services, settings, turns};
use crate::model::choices::Change;
use crate::model::{Finding, Machine, Scope, World};
use std::cell::OnceCell;

#[derive(Default)]
pub struct Migrate {
    pub pace: Pace,
    /// The hosts whose address has changed. The first stage finds them.
    pub moving: OnceCell<Option<Readdress>>,
    /// What is to be done. The stage `begin` finds it.
    pub work: OnceCell<Option<Work>>,
}

pub struct Work {
    pub course: Course,
    pub changes: Vec<Change>,
    has_turns: bool,
    /// The hosts that change their role, in order, each with its node's name.
    rejoining: Vec<(usize, String)>,
}

/// The stages of the whole cluster that `course` needs, each with what it does and what that interrupts.
fn outline(course: &Course, has_turns: bool) -> Vec<(&'static str, &'static str)> {
    let (any, network) = (course.changes_anything(), course.changes_network());
    let turn = match course.keeps_pods_connected() {
        true => "drain each node, and register it again. Interrupts that node, for about a minute",
        false => {
            "restart each node's pods on the new network. Pods on the two networks cannot talk until the last node is done"
        }
    };
    // A chart's values hold the endpoint and the domain.
    let has_values = crate::cluster::network::named(&course.goal.cni).is_some_and(|own| own.profile().chart.is_some());
    #[rustfmt::skip]
    let all = [
        ("prepare", any, "give hosts the certificates, programs and rules for both old and new. Interrupts nothing"),
        ("endpoint", course.changes_endpoint(), "point each node and kube-proxy at the new endpoint. Interrupts nothing"),
        ("etcd", course.changes(|all| all.stacked), "copy etcd's data to the masters. Interrupts the API for about a minute, and no pod"),
        ("control-plane", any, "restart what needs new settings, a master at a time. Interrupts a single master's API for about 30 s"),
        ("services", course.changes(|all| &all.services), "give Services new addresses. Interrupts each for a second or two"),
        ("dns", course.changes_dns(), "tell each kubelet of the new DNS address and domain. Interrupts nothing"),
        ("old-network", network, "remove the old pod network's agents. Running pods keep their network"),
        ("network", network || any && has_values, "install the new pod network beside the old"),
        ("nodes", has_turns, turn),
        ("pods", course.changes_dns(), "replace the pods that have the old DNS settings, within their budgets"),
        ("retire", any, "remove the old endpoint, addresses, routes and rules. Interrupts what still uses them"),
    ];
    all.into_iter().filter(|(_, is_due, _)| *is_due).map(|(name, _, summary)| (name, summary)).collect()
}

impl Procedure for Migrate {
    fn name(&self) -> &'static str {
        "migrate"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        let revive = Stage::new("revive", "bring back masters that are down", async |look| self.revive(look));
        let mut stages =
            vec![revive.awaiting(|before, now| now.cluster.is_none() && (now.api_works || before.api_works))];
        stages.extend(self.moving.get().into_iter().flatten().flat_map(Readdress::stages));
        stages.push(up::vet_fields());
        stages.push(Stage::new("begin", "check the changes, ask, and take a backup", async |look| {
            self.begin(look).await
        }));
        let Some(work) = self.work.get().and_then(Option::as_ref) else { return stages };
        for (name, summary) in outline(&work.course, work.has_turns) {
            stages.push(Stage::new(name, summary, async move |look| self.once(name, look).await));
        }
        for (index, node) in &work.rejoining {
            let summary = format!("drain {node}, and take it out. Interrupts that node until it has joined");
            stages.push(Stage::new("leave", summary, async |look| self.leave(look, *index)));
            stages.push(Stage::new("join", format!("join {node} in its new role"), async |look| {
                join(look, *index).await
            }));
        }
        let whole = |look: &Look| {
            Ok(of_up::Request { brings_no_network: !turns::expects_network(&look.world), ..Default::default() })
        };
        stages.extend([up::encrypt(whole), up::converge(whole), up::open_ports(whole)]);
        stages.push(Stage::new("finish", "note that the migration is over", async |look| ending::finish(&look.world)));
        stages
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let next = |course: Course| {
            let mut stages = outline(&course, course.changes_network()).into_iter().map(|(name, _)| name);
            let of_hosts = match roles::in_order(world).first() {
                _ if world.machines.iter().any(|machine| turns::is_renamed(world, machine)) => "nodes",
                Some(machine) if machine.is_member() && machine.facts.is_control_plane() != machine.is_master() => {
                    "leave"
                }
                Some(_) => "join",
                None => "converge",
            };
            stages.find(|name| !course.done.contains_key(*name)).unwrap_or(of_hosts)
        };
        let stage = match world.cluster {
            _ if etcd::is_cut_over(world) => Some("etcd"),
            Some(cluster) => Course::noted(cluster).map(next),
            None => course::is_under_way(world).then_some("revive"),
        };
        let finding = Finding::warning(
            "Unfinished",
            "a migration is unfinished",
            "run `kbs migrate`, with the new inventory or the old",
        );
        // etcd's move cannot end without a master that a drain would take away.
        let holds = if etcd::is_cut_over(world) { Holds::Cluster } else { Holds::EveryHost };
        let entry = |stage| Entry::new(stage, finding).holding(holds, &["restore", "readdress", "certs renew", "down"]);
        Vec::from_iter(stage.map(entry))
    }
}

impl Migrate {
    fn revive(&self, look: &Look) -> Result<Plan, Failure> {
        let held = view::as_it_runs(&look.world);
        let world = look.under(&held).world;
        let has_moved =
            |machine: &&Machine| upkeep::moved(&world, machine).or(upkeep::misaddressed(&world, machine)).is_some();
        let moved = Scope(Some(world.machines.iter().filter(has_moved).map(|machine| machine.index).collect()));
        let moves = moved.0.as_ref().is_some_and(|hosts| !hosts.is_empty());
        self.moving.get_or_init(|| moves.then_some(Readdress { pace: self.pace, within_a_migration: Some(moved) }));
        if etcd::is_cut_over(&world) {
            return etcd::resume(&world);
        }
        Ok(up::reviving(&world, &|_| true))
    }

    async fn begin(&self, look: &Look<'_>) -> Result<Plan, Failure> {
        let (asked, mut plan) = (&look.world, Plan::running(&look.world)?);
        let cluster = asked.running().map_err(Failure)?;
        let (course, noted) = (Course::of(asked, cluster), Course::noted(cluster));
        let changes = checks::changes(asked, &course);
        if changes.is_empty() && noted.is_none() {
            self.work.get_or_init(|| None);
            plan.side_by_side(&mut None, ending::forgetting(asked));
            return Ok(plan);
        }
        let strangers = asked.machines.iter().filter_map(Machine::foreign_refusal);
        Failure::unless_empty(asked.absences(checks::ALL_ARE_NEEDED).chain(strangers).collect())?;
        let (held, on_the_way) = (view::as_it_runs(asked), view::on_the_way(asked, &course, Reach::ControlPlane));
        let (running, aimed) = (look.under(&held), || view::aimed(look.under(&on_the_way).world, &course));
        // Once it is under way, the goal's routes and address are kbs's own.
        let is_new_goal = noted.as_ref().is_none_or(|noted| noted.goal != course.goal);
        let questions = if is_new_goal { checks::questions(&running.world, &course) } else { Default::default() };
        let answers = look.reader.read(None, questions).await?;
        let mut problems = checks::refusals(asked, &aimed(), &course, &answers);
        if noted.is_none() {
            problems.extend(checks::unhealthy(&running.world));
            // The last stages apply the rest of the inventory, and their refusals must not come after the first change.
            let rest = async { up::converging(&running, of_up::Request::default()).await.map(|plan| plan.problems) };
            problems.extend(rest.await.unwrap_or_else(|Failure(problems)| problems));
        }
        Failure::unless_empty(problems)?;
        let world = aimed();
        settings::roll_out(&mut Plan::default(), &world, &look.reader.renderings(&world).await, &mut Roll::default())?;

        let rejoining = roles::in_order(asked);
        let mut later = turns::plan(asked, &world, aimed(), &course, self.pace)?;
        let has_turns = course.changes_network() || !later.steps.is_empty();
        for machine in &rejoining {
            later.steps.extend(roles::leave(asked, machine, self.pace)?.steps);
        }
        look.reader.mind_evictions(&mut later).await?;
        let asking =
            |Change { key, from, to }: &Change| Consent::new("change", format!("{key} from {from} to {to}"), "");
        let consent = changes.iter().map(asking).chain(later.consent().cloned());
        let mut last = Some(plan.add(Step::barrier().asking(consent.collect::<Vec<_>>())));
        checks::left_to_you(asked, &course).into_iter().for_each(|task| plan.warn("LeftToYou", None, task));
        if noted.is_none() {
            let able = running.world.members().filter(|machine| machine.facts.etcd_healthy);
            // A master that becomes a worker loses its backups.
            let saver = able.min_by_key(|machine| rejoining.iter().any(|one| one.index == machine.index));
            plan.chain_all(&mut last, before::steps(&running.world, saver, Before::Migrate, "", None));
            plan.side_by_side(&mut last, ending::forgetting(asked));
            plan.side_by_side(&mut last, course::marking(asked));
        }
        // It counts as a change, so that no later stage is planned before the note is there.
        plan.chain(&mut last, Step { changes: true, ..course.step(None) });
        let rejoining = rejoining.iter().map(|machine| (machine.index, machine.name.clone())).collect();
        self.work.get_or_init(|| Some(Work { course: course.clone(), changes, has_turns, rejoining }));
        Ok(plan)
    }

    /// A stage that has reached the goal is not planned again, since later ones undo some of its work.
    async fn once(&self, name: &'static str, look: &Look<'_>) -> Result<Plan, Failure> {
        let gone = || Problem::refused("Unfinished", "the note of the migration is gone. Run the command again");
        let course = Course::noted(look.world.running().map_err(Failure)?).ok_or_else(gone)?;
        if course.done.contains_key(name) && name != "nodes" {
            return Ok(Plan::default());
        }
        let mut plan = self.plan(name, look, &course).await?;
        if name != "retire" && !course.done.contains_key(name) {
            plan.add_on_success(course.step(Some(name)));
        }
        Ok(plan)
    }

    async fn plan(&self, name: &str, look: &Look<'_>, course: &Course) -> Result<Plan, Failure> {
        let reach = match name {
            "prepare" | "endpoint" | "control-plane" | "services" => Reach::ControlPlane,
            "retire" => Reach::All,
            _ => Reach::Kubelets,
        };
        let (held, inventory) = (view::as_it_runs(&look.world), view::on_the_way(&look.world, course, reach));
        let aimed = || view::aimed(look.under(&inventory).world, course);
        let (world, mut plan, mut roll) = (aimed(), Plan::new(&look.world), Roll::default());
        match name {
            "prepare" => return settings::prepare(&world, course),
            "endpoint" => return endpoint::plan(&world, course),
            "etcd" if course.goal.stacked => {
                let mut world = look.under(&held).world;
                // Each master is examined as it runs, before it has a member.
                crate::cluster::health::Health::faults(&world);
                world.spec.config["etcd"] = serde_json::json!({"local": view::local_etcd(look.world.inventory)});
                return etcd::plan(&world, &look.reader.renderings(&world).await);
            }
            "control-plane" => {
                roll.then(&mut plan, [course.changes(|all| &all.services).then(|| services::offer(course))]);
                settings::roll_out(&mut plan, &world, &look.reader.renderings(&world).await, &mut roll)?;
                roll.check(&mut plan, crate::cluster::health::gate::Gate::between(&world, &[]));
            }
            "services" => {
                let servers = items(&world.spec.kubelet["clusterDNS"]).filter_map(|at| at.as_str()?.parse().ok());
                let dns = servers.filter(|_| course.changes(|all| all.services.first())).collect();
                let former = course.former().flat_map(|old| old.services.clone()).collect();
                plan.add(services::Move { goal: course.goal.services.clone(), former, dns }.step());
            }
            "dns" => {
                plan.chain_all(&mut roll.last, dns::domains(&world, course, false));
                settings::roll_out(&mut plan, &world, &look.reader.renderings(&world).await, &mut roll)?;
            }
            "old-network" => return network::withdraw(&world, course),
            "network" => {
                return network::bring(
                    &world,
                    course,
                    &look.reader.reviewed(&world, &of_up::Request::default()).await?,
                );
            }
            "nodes" => return turns::plan(&look.world, &world, aimed(), course, self.pace),
            "pods" => return dns::replace_pods(&world, course.done.get("dns").copied().unwrap_or(i64::MAX), self.pace),
            "retire" => return ending::retire(&world, course, &look.reader.renderings(&world).await),
            _ => {}
        }
        Ok(plan)
    }

    fn leave(&self, look: &Look, index: usize) -> Result<Plan, Failure> {
        let inventory = view::with_places_held(&look.world, Some(index));
        let world = look.under(&inventory).world;
        roles::leave(&world, reached(&world, index)?, self.pace)
    }
}

fn reached<'w, 'a>(world: &'w World<'a>, index: usize) -> Result<&'w Machine<'a>, Failure> {
    world.machine(index).ok_or_else(|| Failure(world.absent.iter().map(|(_, why, _)| (*why).clone()).collect()))
}

async fn join(look: &Look<'_>, index: usize) -> Result<Plan, Failure> {
    let inventory = view::with_places_held(&look.world, Some(index));
    let look = look.under(&inventory);
    let machine = reached(&look.world, index)?;
    let request = of_up::Request { only: Some([index].into()), joins_only: true, ..Default::default() };
    let mut plan = up::converging(&look, request).await?;
    roles::restore(&mut plan, &look.world, machine);
    Ok(plan)
}

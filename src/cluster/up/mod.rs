//! The plan of `up`, `add-master` and `add-worker`.

mod finish;
mod refusals;

use super::addons::{self, Addon, Review};
use super::certs::kubelet;
use super::control_plane::Renderings;
use super::health::ready::AwaitControllers;
use super::membership::invitation::{Invitation, Invite, Revoke};
use super::membership::join::{Clearer, Init, init_script, join};
use super::membership::prepare::Preparer;
use super::membership::remove::{self, Removal};
use super::security::{oidc, pod_security};
use super::spread;
use super::timers::{metrics, renewal};
use super::{Placed, network, restored, serving, settings};
use crate::base::{Exit, Failure, Problem, joined};
use crate::graph::converge::converge;
use crate::graph::{Context, Disturbs, Plan, Step, StepId, Work};
use crate::host::{balancer, fields, firewall, install, upkeep};
use crate::inventory::{Hook, Role};
use crate::kube::etcd::Member;
use crate::model::{Machine, World, quorum};
use crate::remote::script;
use anyhow::Result;
use finish::{finish, follow_up};
use refusals::refusals;
pub use refusals::{NO_ENDPOINT, layout, of_inventory};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The hosts that may change. `None` is all.
    pub only: Option<BTreeSet<usize>>,
    /// Joins `only`, and tells the other nodes of them; no other setting is applied.
    pub joins_only: bool,
    /// Whether the cluster may run another version than the inventory's, as a restored one does.
    pub takes_any_version: bool,
    /// The add-ons are in place already, and none of them is a pod network.
    pub brings_no_network: bool,
    pub prune: Option<Removal>,
    pub addons: Vec<Addon>,
    pub review: Review,
    pub prune_addons: bool,
    pub renderings: Renderings,
}

impl Request {
    pub fn covers(&self, index: usize) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&index))
    }

    /// Those that answered, and may change.
    pub fn hosts<'w, 'a>(&self, world: &'w World<'a>) -> impl Iterator<Item = &'w Machine<'a>> {
        world.machines.iter().filter(|machine| self.covers(machine.index))
    }

    pub fn of_addons<'a>(&'a self, world: &'a World) -> addons::Request<'a> {
        addons::Request {
            addons: &self.addons,
            review: &self.review,
            hosts: self.hosts(world).collect(),
            joins_only: self.joins_only,
            prunes: self.prune_addons,
        }
    }
}

pub fn plan(world: &World, request: &Request) -> Result<Plan, Failure> {
    let is_joining = |machine: &&Machine| !machine.is_member() && machine.foreign_refusal().is_none();
    let joining: Vec<_> = request.hosts(world).filter(is_joining).collect();
    let mut plan = Plan::default();
    Failure::unless_empty(refusals(&mut plan, world, request, &joining))?;
    plan.via = world.cluster.map(|cluster| cluster.via).or(joining.first().map(|seeder| seeder.index)).unwrap_or(0);
    let asked = joining.first().and_then(|first| fields::ask_first(&mut plan, world, first));

    restored::add(&mut plan, world);

    let pruned =
        request.prune.map(|removal| remove::prunable(world, &joining, removal)).transpose()?.unwrap_or_default();
    if request.prune.is_none() && !request.joins_only && !world.unlisted().is_empty() {
        let names = joined(world.unlisted().iter().map(|node| &node.name), ", ");
        let message =
            format!("these nodes are not in the inventory: {names}. `kbs up --prune` or `kbs drain` removes them");
        plan.warn("Unlisted", None, message);
    }
    network::unapplied(world).into_iter().for_each(|message| plan.warn("NotApplied", None, message));
    let leaving: Vec<_> = pruned.iter().map(|target| target.name.clone()).collect();
    let mut clearer = Clearer { members: world.etcd(), last: None };
    let balancer = world.spec.uses_balancer().then(|| balancer::config(&world.api_servers(&joining, &leaving)));
    // Nodes that are to be pruned still have pods to evict.
    let mut preparer =
        Preparer { balancer, openings: Some(openings(world, request, &joining, &[])), ..Preparer::default() };

    let (mut placed, reconfigured) = mend_members(&mut plan, world, request, &mut preparer);
    // A dead master blocks every other's join, so its etcd member goes first.
    remove::dead_members(&mut plan, &mut clearer, &pruned)?;
    let mut networking = network::Order::default();
    let api = join_all(&mut plan, world, &joining, &mut preparer, &mut clearer, &mut networking, &mut placed)?;

    let applied = addons::apply(&mut plan, world, &request.of_addons(world), api.or(preparer.roll.last));
    let applied = applied.or(api).or(preparer.roll.last);
    let ready = finish(&mut plan, world, request, &placed, &reconfigured, &networking, applied);
    let covered: Vec<_> = placed.iter().copied().filter(|(machine, _)| request.covers(machine.index)).collect();
    follow_up(&mut plan, world, request, &covered, ready);
    let is_an_addon = request.addons.iter().any(|addon| matches!(addon.id, addons::Id::Policies));
    network::policies::steps::add(&mut plan, world, &covered, is_an_addon, request.joins_only, applied, ready);
    if let Some(removal) = request.prune.filter(|_| !pruned.is_empty()) {
        let all = plan.all_of(ready.into_iter().chain(placed.iter().filter_map(|(_, joined)| *joined)));
        let gone = remove::take_out(&mut plan, world, &mut clearer, &pruned, removal, all)?;
        network::connect(&mut plan, world, &placed, &leaving, gone);
        let staying = placed.iter().map(|(machine, _)| *machine);
        remove::shut_out(&mut plan, &openings(world, request, &joining, &leaving), staying, gone);
    }
    spread::after_up(&mut plan, world, &joining);
    if let Some(asked) = asked {
        plan.steps[asked + 1..].iter_mut().for_each(|step| step.needs.push(asked));
    }
    Ok(plan)
}

fn openings(world: &World, request: &Request, joining: &[&Machine], leaving: &[String]) -> firewall::Openings {
    let mut openings = network::openings(world, joining, leaving);
    openings.declared.extend(request.addons.iter().flat_map(Addon::host_ports));
    openings
}

/// The round after one that changed add-ons, for the ports that came or went with them.
pub fn open_ports(world: &World, request: &Request) -> Plan {
    let openings = openings(world, request, &[], &[]);
    // Where the API cannot be asked, the hosts keep the rules that they have.
    let members = request.hosts(world).filter(|machine| machine.is_member() && world.cluster.is_some());
    let steps = members.filter_map(|machine| converge(firewall::part(Some(&openings), machine), machine));
    Plan { steps: steps.collect(), ..Plan::new(world) }
}

/// Also returns the step that gives each kubelet new settings, by host.
fn mend_members<'w, 'a>(
    plan: &mut Plan,
    world: &'w World<'a>,
    request: &Request,
    preparer: &mut Preparer,
) -> (Vec<Placed<'w, 'a>>, BTreeMap<usize, StepId>) {
    let (mut placed, mut mended, mut reconfigured) = (Vec::new(), Vec::new(), BTreeMap::new());
    let mut rekeyings = Vec::new();
    for machine in world.members() {
        let (index, facts) = (machine.index, machine.facts);
        if !request.covers(index) {
            if request.joins_only {
                let rules = converge(firewall::part(preparer.openings.as_ref(), machine), machine);
                preparer.opened.extend(plan.add_some(rules, []));
                let config = preparer.balancer.as_ref().filter(|_| world.keeps_balancer_on(machine));
                plan.add_some(converge(config.map(|config| balancer::part(config, facts)), machine), []);
                placed.push((machine, None));
            }
            continue;
        }
        let mut steps = preparer.prepare(plan, world, machine, false, None).steps;
        let rekeyed = plan.add_some(kubelet::catch_up(world, machine).filter(|_| !request.joins_only), steps.clone());
        steps.extend(rekeyed);
        rekeyings.extend(rekeyed.map(|step| (step, machine.name.clone())));
        if facts.record.is_unfinished() {
            let script = script!("cluster/membership/mark-joined");
            plan.add(Step::script(index, "record", "note that its join finished", script).needs(steps.clone()));
        }
        plan.add_some(renewal::step(world, machine), steps.clone());
        plan.add_some(metrics::step(world, machine), steps.clone());
        let summary = "restart the kubelet, so that it registers its Node again";
        let unregistered = Step::script(index, "register", summary, script!("host/kubelet/restart-kubelet"))
            .disturbing(Disturbs::Service);
        let registered = machine.node.is_none().then(|| plan.add(unregistered.needs(steps.clone())));
        steps.extend(registered);
        mended.push((machine, plan.all_of(steps)));
        placed.push((machine, registered));
    }
    if !rekeyings.is_empty() {
        plan.add_some(serving::approving(world, &placed, rekeyings), []);
    }
    if let Some(cluster) = world.cluster.filter(|_| !request.joins_only) {
        let mut masters = world.nodes().filter(|node| node.role() == Role::Master);
        let covered = |name: &str| request.hosts(world).any(|machine| machine.is_master() && machine.name == name);
        let whole = masters.all(|node| covered(&node.name));
        let issuers = mended.iter().map(|(machine, _)| oidc::check(world, machine));
        let has_master = mended.iter().any(|(machine, _)| machine.is_master());
        preparer.roll.then(plan, issuers.chain([pod_security::prepare(world).filter(|_| has_master)]));
        reconfigured =
            settings::roll_out(plan, world, cluster, &mended, &request.renderings, whole, &mut preparer.roll);
        let edits = settings::hand_edits(world, mended.iter().map(|(machine, _)| *machine), &request.renderings);
        let unread = mended.iter().flat_map(|(machine, _)| {
            upkeep::unread_files(machine, false).into_iter().map(|finding| finding.on(&machine.host.host))
        });
        let errors = plan.judge(unread.chain(edits));
        plan.problems.extend(errors.into_iter().map(|problem| Problem { exit: Exit::Failed, ..problem }));
    }
    (placed, reconfigured)
}

/// Returns the step after which the API answers, where that is an `init`.
fn join_all<'w, 'a>(
    plan: &mut Plan,
    world: &'w World<'a>,
    joining: &[&'w Machine<'a>],
    preparer: &mut Preparer,
    clearer: &mut Clearer,
    networking: &mut network::Order,
    placed: &mut Vec<Placed<'w, 'a>>,
) -> Result<Option<StepId>, Failure> {
    // A joining node reads its settings from the ConfigMaps, which a roll-out updates.
    let settled = preparer.roll.last;
    let (mut init, mut ready_to_join) = (None, Vec::new());
    for machine in joining {
        let (reset, cleared) = clearer.clear(plan, world, machine)?;
        let prepared = preparer.prepare(plan, world, machine, true, reset);
        networking.pulls.extend(prepared.images.map(|step| (machine.index, step)));
        let mut needs = prepared.steps;
        needs.extend(cleared);
        let is_seeder = world.cluster.is_none() && init.is_none();
        if is_seeder {
            let question = fields::ask_before_init(plan, world, machine);
            needs.extend(plan.add_some(question, needs.clone()));
        }
        let hook = plan.add_some(install::hook(world, machine, Hook::BeforeJoin, ""), needs.clone());
        plan.add_some(renewal::step(world, machine), needs.clone());
        plan.add_some(metrics::step(world, machine), needs.clone());
        needs.extend(hook);
        if is_seeder {
            needs.extend(plan.add_some(oidc::check(world, machine), needs.clone()));
            let summary = format!("start the cluster with kubeadm {}", world.spec.version);
            let work = Init(init_script(world, machine, false));
            init = Some(plan.add(Step::new(machine.index, "init", summary, work).needs(needs)));
            preparer.head_start = prepared.images.filter(|_| joining.len() > 1).map(|images| {
                plan.add(Step::new(None, "head-start", "let the seeder download first", HeadStart(images)).unchanging())
            });
            // Other masters start their joins as `init` ends, so that would be no quieter time.
            preparer.init = init.filter(|_| !joining.iter().skip(1).any(|other| other.is_master()));
            networking.seed(plan, world, machine, init);
            placed.push((machine, init));
        } else {
            ready_to_join.push((*machine, needs));
        }
    }
    if ready_to_join.is_empty() {
        return Ok(init);
    }

    let masters = ready_to_join.iter().any(|(machine, _)| machine.is_master());
    if masters {
        clearer.stuck_learners(plan).map_err(|why| Problem::refused("Quorum", why))?;
        if let Some(message) = quorum::addition_obstacle(&clearer.members) {
            return Err(Problem::refused("Quorum", message).into());
        }
    }
    let invitation = Invitation::default();
    let invite = Invite { masters, invitation: invitation.clone() };
    let invite = Step::new(None, "token", "create a short-lived join token", invite);
    let invite = plan.add(invite.needs(init).needs(settled).after(preparer.opened.clone()));
    // A kubelet that starts before its certificate can be signed backs off, and holds kube-proxy up for 15 s.
    let controllers = init.map(|init| {
        let step = Step::new(None, "controllers", "wait for the controller manager", AwaitControllers);
        plan.add(step.unchanging().needs([init]))
    });
    let (mut etcd_change, mut joins) = (None, Vec::new());
    let etcd_cleared = clearer.last;
    for (machine, mut needs) in ready_to_join {
        needs.extend([invite].into_iter().chain(if machine.is_master() { etcd_cleared } else { controllers }));
        let joined = join(plan, world, machine, &invitation, needs, &mut etcd_change);
        if machine.is_master() && world.spec.stacked() {
            clearer.members.push(Member { id: machine.name.clone(), healthy: true, ..Member::default() });
        }
        joins.push(joined);
        placed.push((machine, Some(joined)));
    }
    let revoke = Step::new(None, "revoke", "revoke the join token", Revoke(invitation));
    plan.add(Step { tidies: true, ..revoke }.needs([invite]).after(joins));
    Ok(init)
}

/// Ends with this step, or sooner, so that other hosts still catch up during `init`.
struct HeadStart(StepId);

impl Work for HeadStart {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let done = async {
            while !cx.succeeded(self.0) {
                cx.run.step_ended.notified().await;
            }
        };
        // Less than `init` takes, so the wait costs the other hosts nothing.
        let _ = tokio::time::timeout(Duration::from_secs(12), done).await;
        Ok(())
    }
}

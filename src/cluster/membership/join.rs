//! Making hosts members: clearing what a past attempt left, `init`, and joins.

use super::destroy::{self, Depth};
use super::invitation::{Invitation, Join};
use crate::base::Problem;
use crate::cluster::security::first_keys::{self, Start};
use crate::cluster::timers::backups::before;
use crate::graph::{Context, Plan, Step, StepId, Work};
use crate::host::kubeadm;
use crate::inventory::Endpoint;
use crate::kube::etcd::Member;
use crate::kube::{Node, SETTINGS_MAP};
use crate::model::standing::Standing;
use crate::model::{Machine, World, quorum};
use crate::remote::{Script, script};
use anyhow::Result;
use serde_json::json;
use std::net::IpAddr;

/// Clears leftovers one etcd change at a time, keeping count of what each leaves.
pub struct Clearer {
    pub members: Vec<Member>,
    /// The last change to etcd's members.
    pub last: Option<StepId>,
}

impl Clearer {
    pub fn remove_member(
        &mut self,
        plan: &mut Plan,
        host: Option<usize>,
        member: &Member,
        heir: Option<&Machine>,
        needs: Option<StepId>,
    ) -> Result<StepId, String> {
        if let Some(obstacle) = quorum::removal_obstacle(&self.members, member) {
            return Err(format!("cannot remove the etcd member {}: {obstacle}", member.label()));
        }
        self.members.retain(|other| other.id != member.id);
        Ok(plan.chain(&mut self.last, destroy::remove_member(host, member, heir).needs(needs)))
    }

    /// A learner that never started blocks every later join.
    pub fn stuck_learners(&mut self, plan: &mut Plan) -> Result<(), String> {
        let stuck: Vec<_> = self.members.iter().filter(|member| member.learner && !member.healthy).cloned().collect();
        stuck.iter().try_for_each(|member| self.remove_member(plan, None, member, None, None).map(drop))
    }

    /// Returns the step after which the host is bare of the cluster, and the one after which the cluster is bare of the host.
    pub fn clear(
        &mut self,
        plan: &mut Plan,
        world: &World,
        machine: &Machine,
    ) -> Result<(Option<StepId>, Option<StepId>), Problem> {
        claim_on(world, machine).map_or(Ok(()), |why| Err(machine.refusal("Duplicate", why)))?;
        let at_its_address = |member: &Member| member.address().is_some_and(|address| machine.facts.holds(address));
        let mut leftovers = self.members.clone();
        leftovers.retain(|member| at_its_address(member) || member.name == machine.name);
        let mut last = None;
        for member in &leftovers {
            if member.healthy && !at_its_address(member) {
                let message = format!("a live master is already named {}. Set another `nodename`", member.name);
                return Err(machine.refusal("Duplicate", message));
            }
            let removed = self.remove_member(plan, Some(machine.index), member, Some(machine), last);
            last = Some(removed.map_err(|why| machine.refusal("Quorum", why))?);
        }
        let is_outside = machine.standing == Standing::Outside;
        let why =
            if is_outside { "set etcd's old data aside and reset" } else { "clear an attempt that never finished" };
        let reset = (machine.standing != Standing::Fresh)
            .then(|| plan.chain(&mut last, destroy::reset(world, machine, Depth::Membership, why)));
        plan.add_some(before::thin_out(machine, None).filter(|_| is_outside), reset);
        if let Some(node) = machine.node {
            if node.ready && is_anothers(node, machine) {
                let message = format!("a live node is already named {}. Set another `nodename`", node.name);
                return Err(machine.refusal("Duplicate", message));
            }
            plan.chain(&mut last, destroy::delete_node(Some(machine.index), node, Some(machine)));
        }
        Ok((reset, last))
    }
}

/// Whether the Node of `machine`'s name shows no sign of being on that host.
fn is_anothers(node: &Node, machine: &Machine) -> bool {
    node.machine_id != machine.facts.machine_id && !node.addresses.iter().any(|address| machine.facts.holds(*address))
}

/// A listed host that is away keeps its name and address. Says which of them `machine` would take.
fn claim_on(world: &World, machine: &Machine) -> Option<String> {
    let claim = |(index, _, node): &(usize, _, Option<&Node>)| {
        let away = &world.inventory.hosts[*index];
        let mut addresses: Vec<_> =
            node.iter().flat_map(|node| &node.addresses).chain(&away.address).copied().collect();
        addresses.extend(away.host.parse::<IpAddr>());
        // A master keeps its etcd member when its Node is deleted.
        let members = world.cluster.iter().flat_map(|cluster| &cluster.etcd);
        let own = members.filter(|member| member.address().is_some_and(|at| addresses.contains(&at)));
        let mut names = own.map(|member| &member.name).chain(node.map(|node| &node.name).or(away.nodename.as_ref()));
        let (what, key) = match addresses.iter().find(|address| machine.addresses.contains(address)) {
            Some(address) => (format!("the address {address}"), "address"),
            None if names.any(|name| *name == machine.name) => (format!("the name {}", machine.name), "nodename"),
            None => return None,
        };
        Some(format!(
            "{what} belongs to {0}, which is listed and cannot be reached. Set another `{key}`, or, if that host is \
             gone for good, first run `kbs drain {0} --force`",
            away.host
        ))
    };
    // A host that is listed by a name which kbs cannot match may be any node that is not accounted for.
    let doubt = || {
        let (index, ..) = world.absent.iter().find(|(index, _, node)| {
            let away = &world.inventory.hosts[*index];
            node.is_none() && away.nodename.is_none() && away.address.is_none()
        })?;
        let node = machine.node.filter(|node| is_anothers(node, machine))?;
        Some(format!(
            "the node {} may be {}, which is listed and cannot be reached. Set a `nodename` on both hosts",
            node.name, world.inventory.hosts[*index].host
        ))
    };
    world.absent.iter().find_map(claim).or_else(doubt)
}

/// Starts a new cluster.
pub struct Init(pub Script);

impl Work for Init {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        cx.change(&self.0).await
    }
}

pub fn init_script(world: &World, machine: &Machine, restoring: bool) -> Script {
    let spec = &world.spec;
    let mut skipped = vec!["show-join-command"];
    skipped.extend(spec.proxy.is_null().then_some("addon/kube-proxy"));
    // The restored data holds all of these.
    skipped.extend(["upload-config", "bootstrap-token", "addon"].into_iter().filter(|_| restoring));
    let start = |world: &World| {
        let notes = world.spec.notes(world.inventory);
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": SETTINGS_MAP}, "data": notes});
        Start {
            config: kubeadm::init_documents(world, machine),
            settings: map.to_string(),
            applied: if restoring { crate::cluster::control_plane::applied(world, None) } else { String::new() },
        }
    };
    let planned = start(world);
    let shared = spec.endpoint.as_ref().filter(|_| !spec.uses_balancer());
    let script = script!("cluster/membership/init")
        .behind(first_keys::library(world, restoring, start))
        .var("config", planned.config)
        .var("skipped", kubeadm::skipping(&world.inventory.kubeadm.init, &skipped))
        .var("settings", planned.settings)
        .var("shared_endpoint", shared.map(ToString::to_string).unwrap_or_default())
        .list("shared_files", kubeadm::file_lines(kubeadm::own_files(world.inventory)))
        .var("applied", planned.applied)
        .flag("restoring", restoring);
    kubeadm::running(world, machine, script)
}

/// From 1.33 a master's kubelet talks to its own API server, so etcd has to join before the kubelet can.
fn is_local_mode(world: &World) -> bool {
    let asked = world.spec.config["featureGates"]["ControlPlaneKubeletLocalMode"].as_bool();
    asked.unwrap_or(world.spec.version.minor >= 33)
}

/// What each of a master's three calls skips. Some phases are hidden, and can be reached only by skipping the others.
fn master_phases(world: &World) -> [Vec<&'static str>; 3] {
    let minor = world.spec.version.minor;
    let before = ["preflight", "control-plane-prepare", "kubelet-start"];
    let (etcd, mut after) = match is_local_mode(world) {
        true => ("etcd-join", vec!["kubelet-wait-bootstrap", "control-plane-join"]),
        false => ("control-plane-join/etcd", vec!["control-plane-join/mark-control-plane"]),
    };
    after.extend((minor >= 30).then_some("wait-control-plane"));
    let serial = ["check-etcd", etcd];
    [
        [&serial[..], &after, &["control-plane-prepare/download-certs"]].concat(),
        [&before[..], &after].concat(),
        [&before[..], &serial].concat(),
    ]
}

/// Returns the step after which the host is a member. `etcd_change` is the last master's change to etcd.
pub fn join(
    plan: &mut Plan,
    world: &World,
    machine: &Machine,
    invitation: &Invitation,
    needs: Vec<StepId>,
    etcd_change: &mut Option<StepId>,
) -> StepId {
    let at = |address: IpAddr| Endpoint { host: address.to_string(), port: world.api_port() };
    let via = world.machine(plan.via).and_then(Machine::address).map(at);
    let server =
        machine.host.join.clone().or(world.spec.endpoint.clone()).or(via).map(|endpoint| format!("https://{endpoint}"));
    let call = |name, summary: &str, skipped: &[&str], (first, last): (bool, bool)| {
        let script = script!("cluster/membership/join")
            .var("skipped", kubeadm::skipping(&world.inventory.kubeadm.join, skipped))
            .flag("first", first)
            .flag("last", last)
            .flag("backed_off", last && !first && is_local_mode(world))
            .list("through", machine.host.join.iter().map(|endpoint| format!("https://{endpoint}")))
            .list("endpoint", world.spec.endpoint.iter().map(|endpoint| format!("https://{endpoint}")));
        let join = Join {
            invitation: invitation.clone(),
            config: kubeadm::join_document(world, machine),
            server: server.clone().unwrap_or_default(),
            script: kubeadm::running(world, machine, script.named(name)),
            takes_shared_files: first && machine.is_master(),
            // The one call between a master's first and last adds its member.
            etcd_member: machine.address().filter(|_| !first && !last),
        };
        Step::new(machine.index, name, summary, join)
    };
    if !machine.is_master() || !world.spec.stacked() {
        let summary = format!("join as the {} {}", machine.host.role.as_str(), machine.name);
        let skipped = machine.is_master().then_some("control-plane-prepare/download-certs");
        return plan.add(call("join", &summary, skipped.as_slice(), (true, true)).needs(needs));
    }
    let [prepare, etcd, finish] = master_phases(world);
    let summary = format!("prepare the master {}", machine.name);
    let prepared = plan.add(call("join-prepare", &summary, &prepare, (true, false)).needs(needs));
    let add = call("join-etcd", "add its etcd member", &etcd, (false, false)).needs([prepared]).after(*etcd_change);
    let added = *etcd_change.insert(plan.add(add));
    plan.add(call("join-finish", "finish the join", &finish, (false, true)).needs([added]))
}

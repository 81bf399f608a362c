//! Each node's one turn, in which it takes its new name, pod range and pod network.

use super::carried::{Carried, Passage};
use super::course::Course;
use super::{network as networks, ranges, roles};
use crate::base::{Failure, joined, sha256};
use crate::cluster::certs::kubelet::{self, Renews};
use crate::cluster::evict::is_held;
use crate::cluster::health::Expected;
use crate::cluster::health::gate::Gate;
use crate::cluster::network::{self, bridge};
use crate::cluster::readdress::text;
use crate::cluster::roll::{Pace, Roll, visit};
use crate::cluster::{revive, serving};
use crate::facts::{ETCD_MANIFEST, HostFacts, KUBELET_FLAGS, Key};
use crate::graph::converge::gap;
use crate::graph::{Context, Disturbs, Plan, Step, Work, guard_quorum};
use crate::host::kubeadm;
use crate::kube::batch::Call;
use crate::model::choices::Choices;
use crate::model::spec::Spec;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use ipnet::IpNet;
use regex::Captures;
use serde_json::{Value, json};

/// What a node's pods are connected by, as its record names it.
pub fn network_of(choices: &Choices) -> String {
    sha256(json!([choices.cni, choices.pods, choices.kube_proxy, choices.services.len()]).to_string())[..16].into()
}

pub fn lacks_network(machine: &Machine, course: &Course) -> bool {
    let own = machine.facts.record.get(Key::MigrateNetwork).map_or_else(|| network_of(&course.from), Into::into);
    course.changes_network() && own != network_of(&course.goal)
}

/// A host that changes its role gets its name when it joins again.
pub fn is_renamed(asked: &World, machine: &Machine) -> bool {
    let has_other_name = machine.host.nodename.as_ref().is_some_and(|name| *name != machine.name);
    let was_cut_off = Carried::of(asked, machine).is_some_and(|carried| carried.names.len() > 1);
    machine.is_member() && (has_other_name || was_cut_off) && !roles::is_due(asked, machine)
}

/// With a `--name=value` in kubeadm's flags for the kubelet.
pub fn with_flag(flags: &str, name: &str, value: &str) -> String {
    let flag = crate::base::secret::pattern(&format!(r#"--{name}=[^\s"]*"#));
    match flag.is_match(flags) {
        true => flag.replace_all(flags, |_: &Captures| format!("--{name}={value}")).into(),
        false => flags.replacen("ARGS=\"", &format!("ARGS=\"--{name}={value} "), 1),
    }
}

/// Defines `clear_former_networks`.
pub(super) fn clearing(machine: &Machine, course: &Course) -> Script {
    let is_leaving =
        |profile: &network::Profile| networks::leaving(course).iter().any(|old| old.profile().name == profile.name);
    let library = network::clearing(is_leaving, false).then(script!("cluster/remains/runtime-lib"));
    let library = library.then(script!("cluster/remains/proxy-lib")).then(script!("migration/network/lib"));
    library
        .var("socket", machine.socket())
        .flag("loses_proxy", !course.goal.kube_proxy && course.changes(|all| all.kube_proxy))
}

/// Whether a pod network will be there once the old one has gone.
pub fn expects_network(world: &World) -> bool {
    let inventory = world.inventory;
    let is_a_config = |path: &str| path.starts_with(crate::facts::CNI_CONFIGS);
    let has_pods =
        world.cluster.iter().flat_map(|cluster| &cluster.daemon_sets).any(|set| set.is_pod_network && !set.is_proxy());
    let has_own_config = |machine: &Machine| {
        let of_kbs = |path: &str| path.contains("kbs") || world.spec.leaving.iter().any(|old| path.contains(&old.cni));
        machine.facts.cni_configs().any(|(path, _)| !of_kbs(path))
    };
    let has_files = inventory.hosts.iter().flat_map(|host| &host.settings.files).any(|file| is_a_config(&file.path));
    world.spec.has_own_network() || has_pods || has_files || world.members().any(has_own_config)
}

struct Turn<'a> {
    /// Each node has its new name there.
    after: &'a World<'a>,
    old: &'a Machine<'a>,
    new: &'a Machine<'a>,
    course: &'a Course,
    blocks: &'a [IpNet],
    is_renamed: bool,
}

impl Turn<'_> {
    /// The kubelet stays stopped where it needs a certificate for its new name.
    fn on_host(&self) -> Step {
        let (facts, name, switches) = (self.old.facts, &self.new.name, lacks_network(self.old, self.course));
        let mut flags = facts.text(KUBELET_FLAGS).unwrap_or("KUBELET_KUBEADM_ARGS=\"\"\n").to_owned();
        if self.course.changes(|all| all.services.len()) {
            flags = with_flag(&flags, "node-ip", &joined(&self.new.addresses, ","));
        }
        let mut files = Vec::new();
        if self.is_renamed {
            flags = with_flag(&flags, "hostname-override", name);
            let member = facts.etcd_flag("name").map(|old| format!("{old}="));
            let renamed = |entry: &str| {
                member
                    .as_ref()
                    .and_then(|old| entry.strip_prefix(old))
                    .map_or(entry.into(), |url| format!("{name}={url}"))
            };
            let manifest = facts.text(ETCD_MANIFEST).map(|old| text::with_flag(old, "name", |_| name.clone()));
            let listed = |old: String| {
                text::with_flag(&old, "initial-cluster", |list| joined(list.split(',').map(renamed), ","))
            };
            files.extend(manifest.map(|text| (ETCD_MANIFEST, listed(text))));
        }
        files.push((KUBELET_FLAGS, flags));
        let script = script!("migration/network/turn")
            .list("files", kubeadm::file_lines(files.iter().map(|(path, text)| (*path, text.as_str()))))
            .var("new_name", if self.is_renamed { name } else { "" })
            .flag("switches", switches)
            .behind(clearing(self.old, self.course).then(script!("facts/static-pods")));
        let actions = [
            self.is_renamed.then(|| format!("rename it {name}")),
            switches.then(|| "take its pods off the old network".into()),
        ];
        let summary = joined(actions.into_iter().flatten().chain(["restart the kubelet".into()]), "; ");
        let disturbs = if self.is_renamed { Disturbs::all_of(self.old) } else { Disturbs::Pods };
        Step::script(self.old.index, "turn", summary, script).disturbing(disturbs)
    }

    /// Without need it keeps its own, since Flannel's other nodes drop their route to a Node that goes.
    fn needs_new_node(&self) -> bool {
        let has_marked_it = networks::leaving(self.course).iter().any(|old| !old.profile().is_only_files);
        self.is_renamed || has_marked_it || self.old.node.is_none_or(|node| node.pod_ranges != self.blocks)
    }

    fn bridge(&self) -> Option<Step> {
        let spec = &self.after.spec;
        let settings = bridge::Bridge { cluster: spec.pods.clone(), mtu: spec.mtu, ..Default::default() };
        let part = bridge::bridge_part(self.blocks, &settings, &HostFacts::default());
        Some(gap(part, &HostFacts::default(), false).filter(|_| spec.cni == "bridge")?.step(self.new))
    }

    fn proof(&self, is_drained: bool) -> Step {
        let (spec, first) = (&self.after.spec, self.course.goal.services.first().copied());
        let api = first.and_then(|range| ranges::nth(range, ranges::API)).map(|at| std::net::SocketAddr::new(at, 443));
        // Its pods are on other nodes, unless there is no room for them there.
        let others = self
            .after
            .cluster
            .into_iter()
            .flat_map(|cluster| &cluster.dns_pods)
            .filter(|pod| pod.ready && pod.node != self.old.name);
        let dns = spec.kubelet["clusterDNS"][0].as_str().filter(|_| is_drained && others.count() > 0);
        let script = script!("migration/network/prove")
            .list(
                "blocks",
                self.blocks.iter().filter(|_| network::named(&spec.cni).is_some_and(|own| own.profile().is_bridged)),
            )
            .list("api_service", api)
            .list("dns", dns)
            .var("patience", self.after.setting.timeouts.wait.as_secs());
        let work = Prove {
            node: self.new.name.clone(),
            image: format!("{}/pause", spec.repository()),
            script: script.safe_to_cut(),
        };
        Step::new(self.old.index, "prove", "check that a new pod reaches the cluster", work).unchanging()
    }

    fn add(&self, plan: &mut Plan, lane: &mut Roll, passage: &Passage, pace: Pace) {
        let Self { after, old, new, course, blocks, .. } = *self;
        let (carried, switches) = (Carried::of(after, old), lacks_network(old, course));
        let has_network = expects_network(after);
        if switches || self.is_renamed || carried.is_some() {
            // Pods that stayed would be deleted with the old name, unasked.
            let forced = Pace { drain: true, ignore_budgets: pace.ignore_budgets || !pace.drain, ..pace };
            let eviction = visit::evict(old, if self.is_renamed { forced } else { pace }).filter(|_| carried.is_none());
            lane.then(plan, [eviction]);
            // Its etcd will restart, and another master may have failed during the drain.
            if self.is_renamed && old.is_master() && carried.is_none() {
                lane.check(plan, Gate::between(after, &[]));
            }
            lane.then(plan, [Some(passage.keep(false)), self.is_renamed.then(|| passage.move_volumes())]);
            lane.then(plan, [self.needs_new_node().then(|| passage.unregister(blocks))]);
            lane.then(plan, [passage.register(blocks), self.on_host()].map(Some));
        }
        if let Some(issuer) = after.machine(plan.via).filter(|_| self.is_renamed) {
            let issued = lane.add(plan, after, kubelet::step(after, issuer, new, Renews::LoginAndServing, None));
            let patience = after.setting.timeouts.wait;
            lane.then(plan, [new.is_master().then(|| revive::await_master(new, "health", patience, true))]);
            lane.then(plan, [serving::approving(after, &[(new, None)], vec![(issued, new.name.clone())])]);
        }
        if switches {
            let agents = after.cluster.and_then(|cluster| network::rules::restart_pods(cluster, old));
            let noted = script!("migration/mark")
                .var("key", Key::MigrateNetwork.as_ref())
                .var("value", network_of(&course.goal));
            let noted = Step::script(old.index, "record", "note its new network", noted).unchanging();
            lane.then(plan, [agents, self.bridge(), has_network.then(|| self.proof(pace.drain)), Some(noted)]);
        }
        let excused = |node: &str, _| node != old.name && node != new.name;
        // The bridge's table of routes is in the order of the nodes' names, and follows after the last turn.
        let expected = Expected::of(&Spec { cni: "none".into(), ..after.spec.clone() });
        lane.check(
            plan,
            Gate { expected, ..Gate::excusing(after, &Vec::from_iter(has_network.then_some(new)), excused) },
        );
        lane.then(plan, [Some(passage.forget()), Some(visit::uncordon(new)), has_network.then(|| visit::settle(new))]);
    }
}

/// `asked` has the inventory's own roles and names. `world` has those that run, and `after` is a second such world.
pub fn plan(asked: &World, world: &World, after: World, course: &Course, pace: Pace) -> Result<Plan, Failure> {
    let (mut plan, mut after) = (Plan::running(world)?, after);
    let renamed: Vec<_> = asked.machines.iter().filter(|machine| is_renamed(asked, machine)).collect();
    for machine in after.machines.iter_mut() {
        if let Some(own) = renamed.iter().find(|own| own.index == machine.index) {
            (machine.name, machine.node) = (super::carried::wanted_name(asked, own), None);
        }
    }
    let is_renamed = |machine: &Machine| renamed.iter().any(|own| own.index == machine.index);
    let is_due = |machine: &&Machine| {
        let carried = Carried::of(world, machine);
        let was_cut_off = carried.is_some() || machine.node.is_some_and(is_held);
        carried.is_none_or(|carried| !carried.rejoins)
            && (was_cut_off || is_renamed(machine) || lacks_network(machine, course))
    };
    let (due, blocks) = (Vec::from_iter(world.members().filter(is_due)), networks::blocks(world, course)?);
    let is_connected = course.keeps_pods_connected();
    let pace = Pace { drain: pace.drain && is_connected && world.nodes().count() > 1, ..pace };
    let mut roll = if is_connected { Roll::default() } else { Roll::default().without_gates() };
    let turn = |plan: &mut Plan, lane: &mut Roll, old: &Machine| {
        let Some(new) = after.machine(old.index) else { return };
        let passage = Passage { to: new.name.clone(), ..Passage::new(world, old) };
        let blocks = blocks.get(&old.name).map_or(&[][..], Vec::as_slice);
        Turn { after: &after, old, new, course, blocks, is_renamed: is_renamed(old) }.add(plan, lane, &passage, pace);
    };
    // A worker is the first to try a new network, and alone. Renamed nodes share the note of their volumes.
    let canary = due
        .iter()
        .min_by_key(|machine| (Carried::of(world, machine).is_none(), machine.is_master()))
        .map(|one| one.index);
    let (first, rest): (Vec<&Machine>, Vec<_>) =
        due.iter().partition(|one| Some(one.index) == canary || is_renamed(one));
    roll.turns(&mut plan, world, &first, 1, turn);
    roll.turns(&mut plan, world, &rest, pace.workers_at_once, turn);
    guard_quorum(world, &plan.steps, &due)?;
    Ok(plan)
}

/// Runs a script beside a pod that is only a sandbox, and so needs no image.
struct Prove {
    node: String,
    image: String,
    script: Script,
}

impl Work for Prove {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        const PODS: &str = "/api/v1/namespaces/kube-system/pods";
        let label = format!("node-{}", &sha256(&self.node)[..16]);
        let security = json!({
            "runAsNonRoot": true, "runAsUser": 65535, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let pod: Value = json!({
            "metadata": {"generateName": "kbs-migration-", "labels": {"kbs/migration": label}},
            "spec": {
                "nodeName": self.node, "tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": false,
                "containers": [{"name": "none", "image": self.image, "imagePullPolicy": "Never", "securityContext": security}],
            },
        });
        let deletion =
            || Call::delete(format!("{PODS}?labelSelector=kbs/migration%3D{label}"), &json!({"gracePeriodSeconds": 0}));
        cx.retry(async || cx.kube().all(&[deletion(), Call::create(PODS, &pod)]).await).await?;
        let proven = cx.change(&self.script).await;
        let deleted = cx.retry_briefly(async || cx.kube().all(&[deletion()]).await).await;
        proven.and(deleted.map(drop))
    }
}

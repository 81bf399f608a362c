//! Why a migration may not begin, and what it leaves to the user.

use super::carried::Carried;
use super::course::Course;
use super::{network as networks, ranges, roles, turns};
use crate::base::{Exit, Problem, items, joined};
use crate::cluster::health::Health;
use crate::cluster::membership::remove::{self, Removal};
use crate::cluster::network;
use crate::cluster::up::{NO_ENDPOINT, layout};
use crate::facts::ClusterFacts;
use crate::host::preflight;
use crate::inventory::Endpoint;
use crate::model::choices::Change;
use crate::model::spec::OFF_THE_MASTERS;
use crate::model::{Machine, Severity, World, some_of};
use crate::remote::{Script, script, sections};
use ipnet::IpNet;
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const ALL_ARE_NEEDED: &str =
    "Every host is needed. If this one is gone for good, remove it with `kbs drain HOST --force`";

/// The first release in which ServiceCIDR objects are on by default.
const SERVICE_CIDRS_SINCE: u32 = 33;
/// The controller manager splits a range into at most 2^16 blocks.
const MOST_BLOCK_BITS: u8 = 16;

/// All that is asked for, of the cluster and of single nodes.
pub fn changes(asked: &World, course: &Course) -> Vec<Change> {
    let mut changes = course.from.changes_to(&course.goal);
    for old in course.abandoned.iter().rev() {
        let returning = old.changes_to(&course.goal).into_iter();
        changes.extend(returning.filter(|new| changes.iter().all(|known| known.key != new.key)).collect::<Vec<_>>());
    }
    for machine in &asked.machines {
        let first = Carried::of(asked, machine).and_then(|carried| carried.names.into_iter().next());
        let (from, to) = (first.unwrap_or(machine.name.clone()), super::carried::wanted_name(asked, machine));
        let key = |what| format!("the {what} of {}", machine.host.host);
        if roles::is_due(asked, machine) {
            let (from, to) = if machine.is_master() { ("worker", "master") } else { ("master", "worker") };
            changes.push(Change { key: key("role"), from: from.into(), to: to.into() });
        }
        if from != to && (roles::is_due(asked, machine) || turns::is_renamed(asked, machine)) {
            changes.push(Change { key: key("name"), from, to });
        }
    }
    changes
}

/// What the probe does not tell of a host.
pub fn questions(world: &World, course: &Course) -> BTreeMap<usize, Script> {
    let new_vip = course.goal.vip.filter(|vip| course.former().all(|old| old.vip != Some(*vip)));
    let ask = |machine: &Machine| {
        let is_first = world.cluster.is_some_and(|cluster| cluster.via == machine.index);
        let counts = is_first && course.changes(|all| &all.services);
        (machine.index, script!("migration/look").list("vip", new_vip.filter(|_| is_first)).flag("counts", counts))
    };
    world.members().map(ask).collect()
}

fn of_answer(machine: &Machine, course: &Course, answer: &str) -> Vec<Problem> {
    let (said, goal, mut problems) = (sections(answer), &course.goal, Vec::new());
    let section = |name| said.get(name).copied().unwrap_or("").trim();
    let own: Vec<_> = course.former().flat_map(|old| old.pods.iter().chain(&old.services)).collect();
    let routes = section("routes").lines().filter_map(|line| {
        let to = line.split(' ').next()?;
        to.parse().ok().or_else(|| Some(IpNet::from(to.parse::<IpAddr>().ok()?)))
    });
    let is_the_clusters =
        |route: &IpNet| own.iter().any(|range| range.contains(route)) || goal.services.contains(route);
    let routes: Vec<_> =
        routes.filter(|route| !is_the_clusters(route) && !machine.settings.ignores("Ranges")).collect();
    for range in goal.pods.iter().chain(&goal.services).filter(|range| !own.contains(range)) {
        if let Some(route) = routes.iter().find(|route| ranges::overlap(route, range)) {
            let why =
                format!("{range} overlaps its route to {route}. Pick another range, or add Ranges to ignore_checks");
            problems.push(machine.refusal("Ranges", why));
        }
    }
    if let Some(vip) = goal.vip.filter(|_| !section("holder").is_empty()) {
        let why =
            format!("{vip} is in use, by {}. Pick a free address for `api.vip`, or free this one", section("holder"));
        problems.push(Problem::refused("Address", why));
    }
    for name in self_guarding(section("webhooks")) {
        let why = format!(
            "the webhook {name} must admit every Service, its own too. Set its failurePolicy to Ignore meanwhile"
        );
        problems.push(Problem::refused("Webhook", why));
    }
    let count = section("services").parse().unwrap_or(0);
    if let Some(range) = goal.services.first().filter(|range| count > 0 && ranges::nth(**range, count).is_none()) {
        problems.push(Problem::refused(
            "Ranges",
            format!("{range} has no room for {count} Services. Widen `network.services`"),
        ));
    }
    problems
}

fn of_ranges(world: &World, cluster: &ClusterFacts, course: &Course) -> Vec<String> {
    let (goal, mut reasons) = (&course.goal, Vec::new());
    let family = |ranges: &[IpNet]| ranges.first().map(|range| range.addr().is_ipv4());
    if family(&course.from.services) != family(&goal.services)
        || course.from.pods.first().is_some_and(|_| family(&course.from.pods) != family(&goal.pods))
    {
        reasons.push(
            "the first IP family is that of the masters' addresses, and stays first. List the new family second".into(),
        );
    }
    for (key, new, old) in [
        ("pods", &goal.pods, course.leaving(|all| &all.services)),
        ("services", &goal.services, course.leaving(|all| &all.pods)),
    ] {
        let clash = new.iter().find_map(|new| Some((new, old.iter().find(|old| ranges::overlap(new, old))?)));
        reasons.extend(clash.map(|(new, old)| {
            format!("`network.{key}` ({new}) overlaps {old}, which is in use until the end. Change one key at a time")
        }));
    }
    for range in goal.pods.iter().filter(|_| course.allocates && course.changes(|all| &all.pods)) {
        let widest = ranges::block_length(&world.spec.config, range).saturating_sub(MOST_BLOCK_BITS);
        reasons.extend(
            (range.prefix_len() < widest)
                .then(|| format!("{range} is wider than Kubernetes allows. Use a /{widest} or less")),
        );
    }
    if course.changes(|all| &all.services) && cluster.version.minor < SERVICE_CIDRS_SINCE {
        let version = cluster.version;
        reasons.push(format!("`network.services` changes from Kubernetes 1.{SERVICE_CIDRS_SINCE}, and this is {version}. Put it back, and run `kbs upgrade` first"));
    }
    reasons
}

fn of_network(asked: &World, world: &World, cluster: &ClusterFacts, course: &Course) -> Vec<String> {
    let (goal, inventory, mut reasons) = (&course.goal, asked.inventory, Vec::new());
    let agents = cluster.daemon_sets.iter().filter(|set| set.is_pod_network && !set.is_proxy());
    let is_foreign = course.from.cni == "none" || !network::is_kbss(asked);
    for set in agents.filter(|_| is_foreign && course.abandoned.is_empty() && course.from.cni != goal.cni) {
        let (namespace, name) = (&set.namespace, &set.name);
        reasons.push(format!(
            "kbs did not install the pod network {namespace}/{name}. Take it out of the inventory, and uninstall it or run \
             `kubectl -n {namespace} delete daemonset {name}`. Then run this again"
        ));
    }
    if course.changes(|all| (&all.cni, all.kube_proxy))
        && !goal.kube_proxy
        && network::named(&goal.cni).is_some_and(|own| own.profile().is_bridged)
    {
        reasons.push(format!("{} does not serve Services by itself. Write `kube_proxy: true`", goal.cni));
    }
    if network::is_chart(&world.spec)
        && network::is_kbss(asked)
        && inventory.network.cni.is_none()
        && !course.changes(|all| &all.cni)
        && course.changes_anything()
    {
        reasons.push(format!("{0}'s values follow from what changes. Write `cni: {0}`, with its `values`", goal.cni));
    }
    reasons.extend(network::unfit_release(inventory).into_iter().chain(network::policies::refusal(world)));
    reasons
}

/// The inventory's own fields would go on sending pods to the old DNS.
fn of_kubelet(asked: &World, machine: &Machine, course: &Course) -> Option<String> {
    let declared = |field: &str| machine.settings.kubelet.get(field).or(asked.inventory.kubeadm.kubelet.get(field));
    let is_leaving = |at: &IpAddr| {
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(at));
        course.former().any(|old| is_in(&old.services)) && !is_in(&course.goal.services)
    };
    let mut servers = declared("clusterDNS").into_iter().flat_map(items).filter_map(|at| at.as_str()?.parse().ok());
    let is_old = |domain: &Value| course.changes(|all| &all.domain) && *domain != *course.goal.domain;
    let server = servers.find(is_leaving).map(|_| "clusterDNS");
    let field = server.or(declared("clusterDomain").filter(|domain| is_old(domain)).map(|_| "clusterDomain"))?;
    Some(format!("the inventory gives its kubelet a `{field}` that is about to go. Take that field out"))
}

/// A webhook that must admit its own Service could not be called while that is created again.
fn self_guarding(configurations: &str) -> Vec<String> {
    let all: Value = serde_json::from_str(configurations).unwrap_or_default();
    let has = |list: &Value, name: &str| items(list).any(|item| item == name || item == "*" || item == "*/*");
    let covers = |rule: &Value| {
        has(&rule["apiGroups"], "") && has(&rule["resources"], "services") && has(&rule["operations"], "CREATE")
    };
    let is_choosy = |hook: &Value| {
        let has_selector = |key: &str| hook[key].as_object().is_some_and(|selector| !selector.is_empty());
        has_selector("namespaceSelector") || has_selector("objectSelector") || !hook["matchConditions"].is_null()
    };
    let blocks = |hook: &&Value| {
        hook["failurePolicy"] == "Fail"
            && hook["clientConfig"]["service"].is_object()
            && items(&hook["rules"]).any(covers)
    };
    let hooks = items(&all["items"]).flat_map(|one| items(&one["webhooks"])).filter(blocks);
    hooks.filter(|hook| !is_choosy(hook)).filter_map(|hook| hook["name"].as_str().map(Into::into)).collect()
}

fn of_node(asked: &World, world: &World, machine: &Machine, course: &Course) -> Vec<Problem> {
    let (goal, facts, mut problems) = (&course.goal, machine.facts, Vec::new());
    if machine.addresses.len() < goal.services.len() && course.changes(|all| all.services.len()) {
        let why = format!(
            "it has no address of each family among {}. Give it one",
            joined(facts.addresses.iter().map(|own| own.net), ", ")
        );
        problems.push(machine.refusal("Address", why));
    }
    let is_on_link =
        |other: &Machine| other.addresses.iter().all(|at| facts.addresses.iter().any(|own| own.net.contains(at)));
    if let Some(far) =
        world.members().find(|other| !is_on_link(other)).filter(|_| goal.cni == "bridge" && course.from.cni != "bridge")
    {
        let why =
            format!("`cni: bridge` needs all nodes on one L2 segment, and {} is on another. Use `flannel`", far.name);
        problems.push(machine.refusal("PodNetwork", why));
    }
    let needs_etcd = goal.stacked
        && !course.from.stacked
        && facts.is_control_plane()
        && !facts.files.contains_key(crate::facts::ETCD_MANIFEST);
    let is_promoted = asked.machine(machine.index).is_some_and(Machine::is_master) && !facts.is_control_plane();
    let mut servers = facts.api_flag("etcd-servers").unwrap_or("").split(',').filter_map(|url| url.split_once("://"));
    let is_here =
        |at: &str| at.parse().is_ok_and(|at: IpAddr| at.is_loopback() || facts.holds(at)) || at == "localhost";
    if needs_etcd && servers.any(|(_, at)| at.parse().is_ok_and(|at: Endpoint| is_here(&at.host))) {
        let why = "the external etcd runs on this master, where the new one would need its ports. Leave it running, and \
            put `etcd` back. To move it, first add masters on other hosts and drain these";
        return vec![machine.refusal("ExternalEtcd", why)];
    }
    if !machine.uses_containerd() && (course.changes_network() || course.changes_dns()) {
        let why = "kbs can restart the pods of containerd alone. Put the network's keys back, or drain this node first";
        problems.push(machine.refusal("Runtime", why));
    }
    problems.extend(of_kubelet(asked, machine, course).map(|why| machine.refusal("Setting", why)));
    let ports = [
        (7445, goal.uses_balancer() && course.changes_endpoint() && facts.balancer_config().is_none()),
        (2379, needs_etcd || is_promoted && goal.stacked),
        (2380, needs_etcd || is_promoted && goal.stacked),
        (world.api_port(), is_promoted),
    ];
    for (port, _) in ports.into_iter().filter(|(port, is_needed)| *is_needed && facts.ports.contains(port)) {
        problems.push(machine.refusal("Port", format!("port {port} is in use. Stop what listens there")));
    }
    if (needs_etcd || is_promoted && goal.stacked) && facts.etcd_data {
        let why = "it holds etcd data in /var/lib/etcd already. If nothing uses that, move it away";
        problems.push(machine.refusal("ExternalEtcd", why));
    }
    problems
}

fn of_places(asked: &World, world: &World, course: &Course) -> Vec<Problem> {
    let mut problems = Vec::from_iter(roles::quorum_refusal(asked));
    for machine in roles::in_order(asked).into_iter().filter(|machine| machine.is_member()) {
        if machine.is_master() && !machine.facts.is_control_plane() {
            problems.extend(course.goal.endpoint.is_none().then(|| machine.refusal("Endpoint", NO_ENDPOINT)));
            let errors =
                preflight::findings(asked, &[machine], &[]).into_iter().filter(|one| one.severity == Severity::Error);
            let laid_out =
                asked.cluster.into_iter().flat_map(|cluster| layout::findings(asked, cluster, machine, true));
            let laid_out = laid_out.map(|finding| preflight::excused(finding.on(&machine.host.host), machine));
            let errors = errors.chain(laid_out.filter(|finding| finding.severity == Severity::Error));
            problems.extend(errors.map(|finding| finding.problem(Exit::Refused)));
        } else if !machine.is_master() && Carried::of(asked, machine).is_none() {
            problems.extend(remove::listed(world, machine.index).obstacle(world, Removal::default()));
        }
    }
    for machine in &asked.machines {
        let own = Carried::of(asked, machine).map(|carried| carried.names).unwrap_or_default();
        let new = machine
            .host
            .nodename
            .as_ref()
            .filter(|new| machine.is_member() && **new != machine.name && !own.contains(new));
        if let Some(taken) = new.filter(|new| asked.nodes().any(|node| node.name == **new)) {
            problems.push(
                machine.refusal("Duplicate", format!("another node is named {taken}. Rename or drain that one first")),
            );
        }
        let is_pinned = machine.facts.kubelet_flag("hostname-override").is_some()
            && !machine
                .facts
                .text(crate::facts::KUBELET_FLAGS)
                .is_some_and(|flags| flags.contains("--hostname-override"));
        let why = "its kubelet gets --hostname-override from a file that is not kubeadm's. Take it out there";
        problems.extend(new.filter(|_| is_pinned).map(|_| machine.refusal("HandEdit", why)));
    }
    if !asked
        .machines
        .iter()
        .any(|machine| machine.is_master() && (machine.is_member() || roles::is_due(asked, machine)))
    {
        problems.push(Problem::refused(
            "LastMaster",
            "no listed master is a node yet. Add one first, with `kbs add-master`",
        ));
    }
    problems
}

/// `asked` has the inventory as it is written, and `world` is on the way to the goal.
pub fn refusals(asked: &World, world: &World, course: &Course, answers: &BTreeMap<usize, String>) -> Vec<Problem> {
    let Some(cluster) = asked.cluster else { return Vec::new() };
    let goal = &course.goal;
    let mut problems = Vec::new();
    let has_members = !cluster.etcd.is_empty();
    problems.extend((!goal.stacked && has_members).then(|| Problem::refused("Unchangeable", OFF_THE_MASTERS)));
    problems.extend(of_ranges(world, cluster, course).into_iter().map(|why| Problem::refused("Ranges", why)));
    problems.extend(networks::blocks(world, course).err());
    problems
        .extend(of_network(asked, world, cluster, course).into_iter().map(|why| Problem::refused("PodNetwork", why)));
    for machine in world.members() {
        problems.extend(of_node(asked, world, machine, course));
        problems.extend(answers.get(&machine.index).into_iter().flat_map(|answer| of_answer(machine, course, answer)));
    }
    problems.extend(of_places(asked, world, course));
    // In the middle of a turn, a host may have left a Node behind.
    let former: Vec<_> =
        asked.machines.iter().filter_map(|one| Carried::of(asked, one)).flat_map(|one| one.names).collect();
    let unlisted: Vec<_> = asked.unlisted().into_iter().filter(|node| !former.contains(&node.name)).collect();
    let unlisted = Some(unlisted).filter(|nodes| !nodes.is_empty() && course.changes_anything());
    problems.extend(unlisted.map(|nodes| {
        let names = some_of(nodes.iter().map(|node| &node.name));
        Problem::refused(
            "Unlisted",
            format!("every node must change, and the inventory lacks {names}. List or drain them"),
        )
    }));
    let halfway =
        asked.machines.iter().find(|machine| Carried::of(asked, machine).is_some_and(|carried| carried.rejoins));
    problems.extend(halfway.filter(|_| course.changes_anything()).map(|machine| {
        machine
            .refusal("Unfinished", "its change of role is unfinished. Put the other keys back, and run `kbs migrate`")
    }));
    problems
}

/// A fault from before would later look like the new choice's.
pub fn unhealthy(running: &World) -> Vec<Problem> {
    let is_sick = |state: &&crate::model::State| running.is_sick(&state.node, state.component);
    let has_network = running.has_pod_network();
    let findings = running.health().iter().filter(is_sick).filter_map(|state| state.finding());
    let of_the_masters = |code: &str| ["EtcdMember", "EtcdAlarm", "APIServer", "ControlPlane"].contains(&code);
    // A broken pod network may be the very reason to migrate.
    let blocking = findings.filter(|one| of_the_masters(one.code) || has_network && one.code == "NodeReady");
    blocking.map(|finding| finding.problem(Exit::Refused)).collect()
}

pub fn left_to_you(asked: &World, course: &Course) -> Vec<String> {
    let names = |ranges: Vec<&IpNet>| (!ranges.is_empty()).then(|| joined(ranges, " and "));
    let is_renamed = changes(asked, course).iter().any(|change| change.key.starts_with("the name"));
    let is_theirs = course.goal.cni == "none" || !networks::is_kbss(asked, course);
    let tasks = [
        (course.changes_endpoint() && !course.from.uses_balancer())
            .then(|| "kubeconfigs that name the old endpoint stop working. `kbs kubeconfig` makes new ones".into()),
        names(course.leaving(|all| &all.pods)).map(|old| format!("change whatever else names {old}, such as a NetworkPolicy or a router")),
        (is_theirs && course.changes(|all| &all.pods)).then(|| "give your pod network the new range first".into()),
        (is_theirs && course.changes(|all| &all.cni))
            .then(|| "no pod has a network until yours is there. List it in `manifests`, `charts` or `files`, or install it afterwards".into()),
        names(course.leaving(|all| &all.services)).map(|old| {
            format!("change each address of {old} that is written into a workload, a `clusterIP` or a DNS cache. A LoadBalancer Service may get another external address")
        }),
        course.changes(|all| &all.domain).then(|| format!("change each name under {} in workloads, certificates and a Corefile of yours", course.from.domain)),
        course.changes(|all| all.stacked).then(|| "the external etcd keeps the data as it was. Shut it down afterwards, since it holds the Secrets".into()),
        (!course.from.stacked && !course.goal.stacked).then(|| "kbs cannot back up an external etcd, so take a snapshot first".into()),
        is_renamed.then(|| "change each `nodeName` and node selector that has an old name".into()),
        roles::in_order(asked).into_iter().any(|one| roles::is_reserved(asked, one) && !one.settings.storage.local.is_empty())
            .then(|| "a new master runs the pods of its local volumes only with `schedulable: true` or a toleration".into()),
    ];
    tasks.into_iter().flatten().collect()
}

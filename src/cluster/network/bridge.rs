//! `cni: bridge`: a bridge on each node, and a route to every other node's range.
//! A new node's range is known only once it has joined.

use super::{Examiner, PodNetwork, Profile, rules};
use crate::cluster::Placed;
use crate::facts::{ClusterFacts, HostFacts, ROUTE_TABLE};
use crate::graph::converge::{converge, filled_in, gap};
use crate::graph::{Context, File, Part, Plan, Step, StepId, Work, late, template};
use crate::kube::Node;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use ipnet::IpNet;
use serde_json::json;
use std::collections::HashSet;
use std::net::IpAddr;
use std::rc::Rc;
use tokio::sync::OnceCell;

pub const BRIDGE_CONFIG: &str = "/etc/cni/net.d/10-kbs.conflist";
pub const UNIT: &str = "kbs-pod-routes.service";

#[derive(Debug)]
pub struct Bridged;

impl PodNetwork for Bridged {
    fn profile(&self) -> Profile {
        Profile { name: "bridge", is_only_files: true, is_bridged: true, ..Profile::default() }
    }

    fn on_node(&self, world: &World, machine: &Machine, joining: bool, takes_dns: bool) -> Option<Step> {
        let spec = &world.spec;
        if !joining && !machine.is_own() {
            return None;
        }
        let bridge =
            Bridge { cluster: spec.pods.clone(), mtu: spec.mtu, await_proxy: !spec.proxy.is_null(), takes_dns };
        if let Some(node) = machine.node.filter(|node| !joining && !node.pod_ranges.is_empty()) {
            return converge(bridge_part(&node.pod_ranges, &bridge, machine.facts), machine);
        }
        let script = gap(bridge_part(&[], &bridge, machine.facts), &HostFacts::default(), false)?.script;
        let work = NewBridge { node: machine.name.clone(), mtu: spec.mtu, script };
        Some(Step::new(machine.index, "pod-network", "set up the pod bridge", work))
    }

    fn connect(&self, plan: &mut Plan, world: &World, hosts: &[Placed], leaving: &[String], gone: Option<StepId>) {
        let has_ranges = |machine: &Machine| machine.node.is_some_and(|node| !node.pod_ranges.is_empty());
        if leaving.is_empty() && hosts.iter().all(|(machine, joined)| joined.is_none() && has_ranges(machine)) {
            let routes = Routes::new(&world.spec.pods, world.nodes());
            for (machine, _) in hosts.iter().filter(|(machine, _)| routes.is_kbss_to_write(machine)) {
                plan.add_some(converge(routes.part(machine.facts), machine), gone);
            }
            return;
        }

        // Until the nodes are settled, the table is filled in when its step runs.
        let joining: Vec<_> =
            hosts.iter().filter_map(|(machine, joined)| Some(((*joined)?, machine.name.clone()))).collect();
        let all_ended = plan.add(Step::barrier().after(joining.iter().map(|(step, _)| *step)).after(gone));
        let (cluster, leaving) = (world.spec.pods.clone(), leaving.to_vec());
        let table = Rc::new(Table { cluster, joining, leaving, file: OnceCell::new() });
        for (machine, joined) in hosts {
            let part = Routes::new(&world.spec.pods, []).part(machine.facts);
            // A reset undoes what the probe saw, and an earlier step of this run may write another table.
            let kept = part.files.iter().filter(|file| joined.is_none() && file.path != ROUTE_TABLE);
            let files = kept.filter_map(|file| Some((file.path.clone(), machine.facts.files.get(&file.path)?.clone())));
            let host = HostFacts { files: files.collect(), ..HostFacts::default() };
            let Some(gap) = gap(part, &host, false) else { continue };
            let work = NewRoutes { table: table.clone(), script: gap.script };
            let step = Step::new(machine.index, "pod-routes", "route to the other nodes' pods", work);
            plan.add(step.needs(*joined).after([all_ended]).needs(gone));
        }
    }

    fn parts(&self, host: &HostFacts) -> Vec<Part> {
        vec![bridge_part(&[], &Bridge::default(), host), Routes::new(&[], []).part(host)]
    }

    fn examiner(&self, pods: &[IpNet], cluster: &ClusterFacts) -> Option<Examiner> {
        let routes = Routes::new(pods, cluster.nodes.values());
        Some(Box::new(move |node, host| {
            if !host.has_bridge(&node.pod_ranges) {
                Some("its bridge is not set up for the node's pod range".into())
            } else if let Some(plugin) = host.vitals.missing_plugins.first().filter(|_| host.record.is_set_up_by_kbs())
            {
                Some(format!("/opt/cni/bin/{plugin} is missing"))
            } else if let Some(range) = routes.missing_on(host) {
                Some(format!("it has no route to the pods in {range}"))
            } else if let Some(range) = rules::unserved_range(host) {
                Some(format!("the iptables rules that let the pods in {range} out are gone"))
            } else if host.files.get(ROUTE_TABLE).is_some_and(|table| table.sha256 != routes.table.sha256) {
                Some("its routes are not those of the cluster's nodes".into())
            } else {
                stranded_pods(&node.pod_ranges, host)
            }
        }))
    }
}

fn stale_addresses<'a>(ranges: &'a [IpNet], host: &'a HostFacts) -> impl Iterator<Item = &'a IpAddr> {
    host.vitals.pod_addresses.iter().filter(|address| !ranges.iter().any(|range| range.contains(*address)))
}

/// Why pods that run on a node with these ranges cannot be reached.
fn stranded_pods(ranges: &[IpNet], host: &HostFacts) -> Option<String> {
    let outside = stale_addresses(ranges, host).next();
    let stale =
        outside.map(|address| format!("a pod has the address {address}, from a range that the node no longer has"));
    // Only kbs's own bridge is known to be cni0.
    let is_ours = host.files.contains_key(BRIDGE_CONFIG);
    stale
        .or_else(|| host.vitals.bridge_is_down.then(|| "the bridge cni0 is gone or down".into()))
        .or_else(|| rules::portless(host).next().map(|_| "the iptables rules of a pod's hostPort are gone".into()))
        .filter(|_| is_ours)
}

/// A node's bridge, apart from its own ranges.
#[derive(Default)]
pub struct Bridge {
    pub cluster: Vec<IpNet>,
    pub mtu: Option<u32>,
    pub await_proxy: bool,
    /// Whether this is a new cluster's first Ready node, on which CoreDNS starts.
    pub takes_dns: bool,
}

fn config(ranges: &[IpNet], mtu: Option<u32>) -> File {
    let subnets: Vec<_> = ranges.iter().map(|range| json!([{"subnet": range}])).collect();
    let mut bridge = json!({
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
        "ipam": {"type": "host-local", "ranges": subnets},
    });
    if let Some(mtu) = mtu {
        bridge["mtu"] = mtu.into();
    }
    let plugins = json!([bridge, {"type": "portmap", "capabilities": {"portMappings": true}}]);
    File::new(BRIDGE_CONFIG, format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins})))
}

pub fn bridge_part(ranges: &[IpNet], bridge: &Bridge, host: &HostFacts) -> Part {
    let Bridge { cluster, mtu, await_proxy, takes_dns } = bridge;
    let before = script!("cluster/network/pod-network").flag("await_proxy", *await_proxy).flag("takes_dns", *takes_dns);
    let activate = script!("cluster/network/pod-addresses").list("stale", stale_addresses(ranges, host));
    Part {
        name: "pod-network",
        files: vec![config(ranges, *mtu).private_where_it_is(host)],
        before: Some(before.list("ranges", ranges).list("cluster", cluster)),
        activate: Some(activate.list("portless", rules::portless(host))),
        fault: stranded_pods(ranges, host).map(|_| "start the pods that are cut off again".into()),
        ..Part::default()
    }
}

/// The same for every node, each of which skips its own line.
pub struct Routes {
    hops: Vec<(IpNet, IpAddr)>,
    table: File,
}

impl Routes {
    pub fn new<'a>(cluster: &[IpNet], nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let hop = |node: &Node, range: &IpNet| {
            Some((*range, *node.addresses.iter().find(|address| address.is_ipv4() == range.addr().is_ipv4())?))
        };
        let hops: Vec<_> = nodes
            .into_iter()
            .flat_map(|node| node.pod_ranges.iter().filter_map(move |range| hop(node, range)))
            .collect();
        let whole = cluster.iter().map(|range| format!("cluster {range}\n"));
        let lines = whole.chain(hops.iter().map(|(range, via)| format!("node {range} {via}\n")));
        Self { table: File::new(ROUTE_TABLE, lines.collect::<String>()), hops }
    }

    /// An adopted node's own routes are left alone for as long as they are complete.
    fn is_kbss_to_write(&self, machine: &Machine) -> bool {
        let host = machine.facts;
        machine.is_own() || host.record.files("pod-routes").next().is_some() || self.missing_on(host).is_some()
    }

    fn missing_on(&self, host: &HostFacts) -> Option<IpNet> {
        if host.files.contains_key(ROUTE_TABLE) {
            return host.unrouted.iter().find(|(_, via)| !host.holds(*via)).map(|(range, _)| *range);
        }
        let present: HashSet<_> = host.routes.iter().filter_map(|route| route.to.zip(route.via)).collect();
        self.hops.iter().find(|hop| !host.holds(hop.1) && !present.contains(hop)).map(|(range, _)| *range)
    }

    pub fn part(&self, host: &HostFacts) -> Part {
        let unit = template!("cluster/network/pod-routes.service",);
        let text = include_str!("../../../install-scripts/cluster/network/apply-routes.sh");
        let apply = File::new("/etc/kbs/apply-routes.sh", text);
        let known = host.units.get(UNIT).is_some_and(|unit| unit.exists || unit.active);
        Part {
            name: "pod-routes",
            files: vec![self.table.clone(), apply, File::new(format!("/etc/systemd/system/{UNIT}"), unit)],
            activate: Some(script!("cluster/network/pod-routes").flag("first_time", !known)),
            fault: host
                .unit_fault(UNIT)
                .or_else(|| Some(format!("route {}", self.missing_on(host)?)))
                .or_else(|| Some(format!("put back the iptables rules for {}", rules::unserved_range(host)?))),
            ..Part::default()
        }
    }
}

/// A planned script, which waits for the ranges that the cluster gives the node.
pub struct NewBridge {
    node: String,
    mtu: Option<u32>,
    pub script: Script,
}

impl Work for NewBridge {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let facts = cx.facts()?;
        let ranges = cx.until(cx.nodes(), |nodes| {
            let node =
                nodes.get(&self.node).filter(|node| !node.pod_ranges.is_empty() && node.machine_id == facts.machine_id);
            node.map(|node| node.pod_ranges.clone()).ok_or(format!("{} has no pod range", self.node))
        });
        let ranges = ranges.await?;
        let script = filled_in(&self.script, &config(&ranges, self.mtu)).list("ranges", &ranges);
        cx.change(&script.list("stale", stale_addresses(&ranges, facts))).await
    }
}

/// The routes once `joining` have joined and `leaving` have left. The first step to run makes the file for all.
struct Table {
    cluster: Vec<IpNet>,
    joining: Vec<(StepId, String)>,
    leaving: Vec<String>,
    /// A failure is shared too, so that the hosts do not wait for it one after another.
    file: OnceCell<Result<File, Option<String>>>,
}

struct NewRoutes {
    table: Rc<Table>,
    script: Script,
}

impl Work for NewRoutes {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Table { cluster, joining, leaving, file } = &*self.table;
        let made = cx.nodes().until(cx.patience(), |nodes| {
            let is_late =
                |name| nodes.get(name).is_none_or(|node| node.pod_ranges.is_empty() || node.addresses.is_empty());
            match joining.iter().find(|(step, name)| cx.succeeded(*step) && is_late(name)) {
                Some((_, name)) => Err(format!("{name} has no pod range")),
                None => Ok(Routes::new(cluster, nodes.values().filter(|node| !leaving.contains(&node.name))).table),
            }
        });
        let file = file.get_or_init(|| made).await.as_ref().map_err(|missing| late(cx.patience(), missing.clone()))?;
        cx.change(&filled_in(&self.script, file)).await
    }
}

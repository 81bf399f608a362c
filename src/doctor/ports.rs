//! Which connections between nodes to try, and what their failures mean.

use super::{Member, members};
use crate::facts::Facts;
use crate::inventory::{Endpoint, Inventory};
use crate::model::{Finding, some_of};
use std::collections::{BTreeMap, BTreeSet};

const KUBELET_PORT: u16 = 10250;
/// Beyond this many nodes, the masters share the kubelets out.
const FEW_NODES: usize = 64;

/// What one host is asked to try.
#[derive(Clone, Debug, Default)]
pub struct Errand {
    /// Each is `HOST:PORT`.
    pub targets: BTreeSet<String>,
    pub paths: BTreeSet<String>,
}

/// By the host's index in the inventory.
pub type Errands = BTreeMap<usize, Errand>;

/// What doctor-reach.sh printed on each host: a state for each target or path.
#[derive(Clone, Debug, Default)]
pub struct Answers(BTreeMap<usize, BTreeMap<String, String>>);

impl Answers {
    pub fn add(&mut self, host: usize, output: &str) {
        let states = output.lines().filter_map(|line| line.split_once(' '));
        self.0.insert(host, states.map(|(state, subject)| (subject.into(), state.into())).collect());
    }

    pub fn state(&self, host: usize, subject: &str) -> Option<&str> {
        self.0.get(&host)?.get(subject).map(String::as_str)
    }

    pub fn failure(&self, host: usize, target: &str) -> Option<&'static str> {
        match self.state(host, target)? {
            "refused" => Some("the connection is refused, or has no route"),
            "silent" => Some("there is no answer"),
            "unknown" => Some("the name does not resolve"),
            _ => None,
        }
    }
}

/// A port, and the hosts that must reach it.
#[derive(Clone, Debug)]
pub struct Port {
    what: &'static str,
    target: String,
    owner: Option<usize>,
    callers: Vec<usize>,
}

/// Nodes call only masters, and masters call nodes, so the work grows in line with the cluster.
/// A port that nothing listens on is left out, and so is a host whose address changed: other checks say why.
pub fn needed(inventory: &Inventory, facts: &Facts) -> Vec<Port> {
    let members: Vec<_> = members(inventory, facts).filter(|one| one.facts.lost_address().is_none()).collect();
    let masters: Vec<_> = members.iter().filter(|one| one.facts.is_control_plane()).map(|one| one.index).collect();
    let everyone: Vec<_> = members.iter().map(|one| one.index).collect();
    let mut ports = Vec::new();
    let mut shared: BTreeMap<(&'static str, String), Vec<usize>> = BTreeMap::new();
    for &Member { index, host: listed, facts: host, node } in &members {
        let mut serves = |what, at: Option<Endpoint>, callers: &[usize]| {
            let Some(at) = at.filter(|at| host.ports.contains(&at.port)) else { return };
            let callers = callers.iter().copied().filter(|caller| *caller != index).collect();
            ports.push(Port { what, target: at.to_string(), owner: Some(index), callers });
        };
        let etcd = |name| host.etcd_flag(name).and_then(endpoint);
        serves("the API server", host.api_endpoint(), &everyone);
        serves("etcd's peer port", etcd("initial-advertise-peer-urls"), &masters);
        serves("etcd's client port", etcd("advertise-client-urls"), &masters);

        let address = node.and_then(|node| node.addresses.first().copied()).or(listed.address);
        let callers = match index.checked_rem(masters.len()) {
            Some(caller) if members.len() > FEW_NODES => &masters[caller..=caller],
            _ => &masters[..],
        };
        serves("the kubelet", address.map(|at| Endpoint { host: at.to_string(), port: KUBELET_PORT }), callers);

        let mut calls = |what, at: Endpoint| shared.entry((what, at.to_string())).or_default().push(index);
        if let Some(at) = host.kubelet_server.as_deref().and_then(endpoint) {
            calls("the API endpoint", at);
        }
        if !host.has_etcd_pod() {
            let servers = host.api_flag("etcd-servers").unwrap_or("").split(',').filter_map(endpoint);
            servers.filter(|at| at.host != "127.0.0.1").for_each(|at| calls("the external etcd", at));
        }
    }
    for ((what, target), callers) in shared {
        if ports.iter().all(|port| port.target != target) {
            ports.push(Port { what, target, owner: None, callers });
        }
    }
    ports
}

fn endpoint(urls: &str) -> Option<Endpoint> {
    let url = reqwest::Url::parse(urls.split(',').next()?).ok()?;
    Some(Endpoint { host: url.host_str()?.trim_matches(['[', ']']).into(), port: url.port_or_known_default()? })
}

pub fn assign(ports: &[Port], errands: &mut Errands) {
    for port in ports {
        for &caller in &port.callers {
            errands.entry(caller).or_default().targets.insert(port.target.clone());
        }
    }
}

pub fn findings(inventory: &Inventory, ports: &[Port], answers: &Answers) -> Vec<Finding> {
    let name = |index: usize| inventory.hosts[index].host.as_str();
    let judge = |Port { what, target, owner, callers }: &Port| {
        let failed: Vec<_> =
            callers.iter().filter_map(|&caller| Some((caller, answers.failure(caller, target)?))).collect();
        let &(first, why) = failed.first()?;
        let from = some_of(failed.iter().map(|(caller, _)| name(*caller)));
        let fix = match owner {
            Some(_) => "it is listening, so open this TCP port in the firewalls on and between the hosts",
            None if target.starts_with("127.") => "start the node's balancer: run `kbs up`",
            None => "check that it is up, and that no firewall is in the way",
        };
        let message = format!("{what} at {target} cannot be reached from {from}: {why}");
        Some(Finding::error("Port", message, fix).on(name(owner.unwrap_or(first))))
    };
    let mut found: Vec<_> = ports.iter().filter_map(judge).collect();
    for (&index, _) in answers.0.iter().filter(|(_, states)| states.values().any(|state| state == "untested")) {
        found.push(Finding::warning("Probe", "no port was tried from here", "install curl").on(name(index)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{API_MANIFEST, FileFacts, HostFacts};
    use crate::inventory::Host;
    use std::net::Ipv4Addr;

    fn fleet(size: u32) -> (Inventory, Facts) {
        let address = |index: u32| Ipv4Addr::from(0x0a00_0001 + index);
        let listed =
            |index| Host { host: format!("h{index}"), address: Some(address(index).into()), ..Host::default() };
        let probed = |index| {
            let text = format!("advertise-address.endpoint: {}:6443", address(index));
            let manifest = (API_MANIFEST.into(), FileFacts { text: Some(text), ..FileFacts::default() });
            Ok(HostFacts {
                kubelet_server: Some("https://127.0.0.1:7445".into()),
                ports: [6443, KUBELET_PORT].into(),
                files: (index < 3).then_some(manifest).into_iter().collect(),
                ..HostFacts::default()
            })
        };
        let inventory = Inventory { hosts: (0..size).map(listed).collect(), ..Inventory::default() };
        (inventory, Facts { hosts: (0..size).map(probed).collect(), ..Facts::default() })
    }

    #[test]
    fn a_thousand_nodes_make_five_connections_each() {
        let (inventory, facts) = fleet(1000);
        let mut errands = Errands::new();
        assign(&needed(&inventory, &facts), &mut errands);
        let connections: usize = errands.values().map(|errand| errand.targets.len()).sum();
        assert!((4990..=5000).contains(&connections), "{connections}");
    }

    #[test]
    fn a_blocked_port_names_both_ends() {
        let (inventory, facts) = fleet(4);
        let mut answers = Answers::default();
        answers.add(0, "silent 10.0.0.4:10250\nopen 10.0.0.2:6443\n");
        answers.add(1, "open 10.0.0.4:10250\n");
        let found = findings(&inventory, &needed(&inventory, &facts), &answers);
        assert_eq!((found.len(), found[0].host.as_deref()), (1, Some("h3")));
        assert_eq!(found[0].message, "the kubelet at 10.0.0.4:10250 cannot be reached from h0: there is no answer");
    }
}

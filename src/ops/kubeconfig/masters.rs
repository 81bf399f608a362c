//! A context for each master, so that a kubeconfig outlives the master that its current context names.

use super::entries::Master;
use crate::inventory::{Endpoint, Host, Role};
use crate::kube::Node;
use crate::kube::kubeconfig::answers;
use crate::model::World;
use futures_util::future::join_all;

/// The ways to one master's API server, the better first.
struct Ways {
    node: String,
    /// As the inventory writes it, where that may lead there from here.
    written: Option<Endpoint>,
    inside: Option<Endpoint>,
    was_reached: bool,
}

pub fn written(host: &Host, port: u16) -> Option<Endpoint> {
    let leads_there = host.host.contains(['.', ':']) && host.settings.ssh.jump.is_none();
    leads_there.then(|| Endpoint { host: host.host.clone(), port })
}

fn ways(world: &World, node: &Node) -> Ways {
    let machine = world.machines.iter().rfind(|machine| machine.is_master() && machine.name == node.name);
    let absent = world.absent.iter().find(|(_, _, own)| own.is_some_and(|own| own.name == node.name));
    let host = machine.map(|machine| machine.host).or(absent.map(|(index, ..)| &world.inventory.hosts[*index]));
    let port = machine.and_then(|machine| machine.facts.api_endpoint()).map_or(world.api_port(), |own| own.port);
    let address = machine.and_then(|machine| machine.address()).or(node.addresses.first().copied());
    Ways {
        node: node.name.clone(),
        written: host.and_then(|host| written(host, port)),
        inside: address.map(|address| Endpoint { host: address.to_string(), port }),
        was_reached: machine.is_some(),
    }
}

/// A master that is down gets the kind of address at which the others answer. Where none answers, none is listed.
fn chosen(all: Vec<(Ways, Option<Endpoint>)>) -> Vec<Master> {
    let Some(by_name) = all.iter().find_map(|(ways, found)| found.as_ref().map(|_| *found == ways.written)) else {
        return Vec::new();
    };
    let master = |(Ways { node, written, inside, was_reached }, found): (Ways, Option<Endpoint>)| {
        let endpoint = found.or(written.filter(|_| by_name)).or(inside.clone())?;
        let is_certified = was_reached && Some(&endpoint) == inside.as_ref();
        Some(Master { node, server: format!("https://{endpoint}"), is_certified })
    };
    all.into_iter().filter_map(master).collect()
}

/// `nodes` are the cluster's own as they are now, which a command may have changed since its facts.
pub async fn find(world: &World<'_>, nodes: &[Node]) -> Vec<Master> {
    let try_each = async |ways: Ways| {
        let mut candidates: Vec<_> = ways.written.iter().chain(&ways.inside).filter(|_| ways.was_reached).collect();
        candidates.dedup();
        let answered = join_all(candidates.iter().map(|at| answers(at))).await;
        let found = candidates.into_iter().zip(answered).find(|(_, answers)| *answers).map(|(at, _)| at.clone());
        (ways, found)
    };
    let masters = nodes.iter().filter(|node| node.role() == Role::Master);
    chosen(join_all(masters.map(|node| try_each(ways(world, node)))).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `found` is the host at which the first of two masters answers.
    fn servers(found: Option<&str>) -> Vec<(String, bool)> {
        let at = |host: &str| Some(Endpoint { host: host.into(), port: 6443 });
        let ways = |n: u8| Ways {
            node: format!("m{n}"),
            written: at(&format!("m{n}.example.com")),
            inside: at(&format!("192.0.2.{n}")),
            was_reached: true,
        };
        let masters = chosen(vec![(ways(1), found.and_then(at)), (ways(2), None)]);
        masters.into_iter().map(|master| (master.server, master.is_certified)).collect()
    }

    #[test]
    fn a_master_that_is_down_is_named_as_the_others_are() {
        assert_eq!(servers(Some("m1.example.com"))[1], ("https://m2.example.com:6443".into(), false));
        assert_eq!(servers(Some("192.0.2.1"))[1], ("https://192.0.2.2:6443".into(), true));
        assert_eq!(servers(None), []);
    }
}

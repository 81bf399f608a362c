//! `--limit`: hosts by role, pool, name or label.

use super::Session;
use super::app::is_called;
use crate::base::Problem;
use crate::inventory::{Host, Inventory, Role};
use crate::kube::Node;
use crate::model::{Scope, World};
use clap::Args;
use itertools::Itertools;
use std::collections::BTreeSet;

#[derive(Args, Default)]
pub struct Limit {
    /// Only these: masters, workers, a pool, a host, a node name, or LABEL=VALUE
    #[arg(long, value_delimiter = ',', value_name = "WHICH,...")]
    pub limit: Vec<String>,
}

/// A label that the inventory gives a host counts over the one that its Node has.
fn is_in_group(term: &str, host: &Host, node: Option<&Node>) -> bool {
    match term.split_once('=') {
        Some((key, value)) => {
            host.settings.labels.get(key).or_else(|| node?.labels.get(key)).is_some_and(|own| own == value)
        }
        None if host.pool.as_deref() == Some(term) => true,
        None => term == if host.role == Role::Master { "masters" } else { "workers" },
    }
}

fn in_inventory(term: &str, inventory: &Inventory) -> Vec<usize> {
    let named: Vec<_> = inventory.hosts.iter().positions(|host| is_called(host, term)).collect();
    if named.is_empty() {
        inventory.hosts.iter().positions(|host| is_in_group(term, host, None)).collect()
    } else {
        named
    }
}

fn unknown(term: &str, world: &World) -> Problem {
    let why = match term.contains('=') {
        true if world.cluster.is_none() => "is no host's label in the inventory, and the cluster does not answer",
        true => "is the label of no listed host",
        false if world.inventory.pools.contains_key(term) => "is a pool with no hosts",
        false => "is not in the inventory",
    };
    Problem::usage("usage", format!("--limit: `{term}` {why}"))
}

impl Limit {
    fn terms(&self) -> impl Iterator<Item = &str> {
        self.limit.iter().map(|term| term.trim())
    }

    /// The same for the same terms, in any order.
    pub fn spelling(&self) -> String {
        crate::base::joined(BTreeSet::from_iter(self.terms()), ",")
    }

    /// As far as the inventory can tell.
    pub fn listed(&self, inventory: &Inventory) -> Scope {
        Scope((!self.limit.is_empty()).then(|| self.terms().flat_map(|term| in_inventory(term, inventory)).collect()))
    }

    /// Node names and Nodes' labels too, which only the hosts can tell.
    pub fn scope(&self, session: &Session, world: &World) -> Result<Scope, Problem> {
        let reached = world.machines.iter().map(|machine| (machine.index, machine.node));
        let nodes: Vec<_> = reached.chain(world.absent.iter().map(|(index, _, node)| (*index, *node))).collect();
        let mut only = BTreeSet::new();
        for term in self.terms() {
            let hosts = &world.inventory.hosts;
            let mut picked = in_inventory(term, world.inventory);
            if term.contains('=') {
                let labelled = nodes.iter().filter(|(index, node)| is_in_group(term, &hosts[*index], *node));
                picked.extend(labelled.map(|(index, _)| index));
            } else if !hosts.iter().any(|host| is_called(host, term)) {
                picked = session.find(world, term)?.map_or(picked, |index| vec![index]);
            }
            if picked.is_empty() {
                return Err(unknown(term, world));
            }
            only.extend(picked);
        }
        Ok(Scope((!self.limit.is_empty()).then_some(only)))
    }

    /// For a command that needs no facts of its own: it looks at the hosts only where a term asks for that.
    pub async fn quickly(&self, session: &Session<'_>) -> Result<Scope, Problem> {
        let inventory = session.inventory();
        if self.terms().all(|term| !term.contains('=') && !in_inventory(term, inventory).is_empty()) {
            return Ok(self.listed(inventory));
        }
        self.scope(session, &session.world(&session.look().await))
    }
}

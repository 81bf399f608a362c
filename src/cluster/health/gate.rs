//! Waits for health: between two nodes of any rolling work, and at the end of a command.

use super::{Expected, Health, wait};
use crate::base::Version;
use crate::cluster::Placed;
use crate::graph::{Context, Step, StepId, Work};
use crate::kube::{Component, Node};
use crate::model::standing::Standing;
use crate::model::{Faults, Machine, World};
use anyhow::Result;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Awaited {
    pub index: usize,
    pub name: String,
    /// It is waited for only if this step succeeded.
    pub after: Option<StepId>,
    pub as_master: bool,
    pub as_node: bool,
}

/// What the nodes must report. A Node stays Ready while its kubelet restarts, so only these show that it is back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Versions {
    pub kubelet: Option<Version>,
    pub runtime: Option<Version>,
}

impl Versions {
    pub fn are_reported_by(self, node: &Node) -> bool {
        let pairs = [(self.kubelet, node.version), (self.runtime, Version::find_in(&node.runtime))];
        pairs.into_iter().all(|(wanted, reported)| wanted.is_none() || wanted == reported)
    }
}

#[derive(Clone, Debug)]
pub struct Gate {
    /// Every master that was reached, and the nodes that the work touches.
    pub hosts: Vec<Awaited>,
    pub expected: Expected,
    /// What was wrong before the command began. Only the last gate waits for it, since what follows may be its cure.
    pub old_faults: Faults,
    /// Whether it gives up soon where nothing else is wrong.
    pub is_brief: bool,
    pub versions: Versions,
    pub dns: bool,
    /// The hostnames of removed hosts. A lease outlives its holder, and then shows no leader.
    pub departed: Vec<String>,
    /// Whether it ends the command. It then also mentions what is wrong elsewhere.
    pub is_last: bool,
}

impl Gate {
    pub fn last(world: &World, nodes: &[Placed]) -> Self {
        let listed: BTreeSet<_> = nodes.iter().map(|(machine, _)| machine.index).collect();
        let is_settled = |machine: &&Machine| matches!(machine.standing, Standing::Member | Standing::Outside);
        let masters = world.machines.iter().filter(|machine| machine.is_master()).filter(is_settled);
        let others = masters.filter(|machine| !listed.contains(&machine.index)).map(|machine| (machine, None, false));
        let hosts = nodes.iter().map(|(machine, after)| (*machine, *after, true)).chain(others);
        let awaited = |(machine, after, as_node): (&Machine, _, _)| Awaited {
            index: machine.index,
            name: machine.name.clone(),
            after,
            as_master: machine.is_master(),
            as_node,
        };
        Self {
            hosts: hosts.map(awaited).collect(),
            expected: Expected::of(&world.spec),
            old_faults: world.faults().clone(),
            is_brief: false,
            versions: Versions::default(),
            dns: false,
            departed: Vec::new(),
            is_last: true,
        }
    }

    /// Holds until all that worked before a change to `nodes` works again.
    pub fn between(world: &World, nodes: &[Placed]) -> Self {
        Self { is_last: false, ..Self::last(world, nodes) }
    }

    /// The same, but of the old faults it passes over only those that are `excused`.
    pub fn excusing(world: &World, nodes: &[&Machine], excused: impl Fn(&str, Component) -> bool) -> Self {
        let faults = world.faults().iter().filter(|(node, component)| excused(node, *component));
        let placed: Vec<_> = nodes.iter().map(|machine| (*machine, None)).collect();
        Self { old_faults: Arc::new(faults.cloned().collect()), ..Self::between(world, &placed) }
    }

    /// For a command that fixes nothing, so that an old fault does not keep it for long.
    pub fn briefly(self) -> Self {
        Self { is_brief: true, ..self }
    }

    pub fn step(self) -> Step {
        let mut nodes = self.hosts.iter().filter(|host| host.as_node);
        let summary = match (nodes.next(), nodes.next()) {
            (None, _) => "wait until the control plane is healthy".into(),
            (Some(only), None) if !self.dns => format!("wait until {} and the control plane are healthy", only.name),
            _ => "wait until the cluster is healthy".into(),
        };
        Step::new(None, if self.is_last { "ready" } else { "health" }, summary, self).unchanging()
    }
}

impl Work for Gate {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        wait::wait(cx, self).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_not_back_while_it_reports_its_old_runtime() {
        let kubelet = Some(Version::new(1, 34, 3));
        let node = |runtime: &str| Node { version: kubelet, runtime: runtime.into(), ..Node::default() };
        let wanted = Versions { kubelet, runtime: Some(Version::new(2, 1, 9)) };
        assert!(!wanted.are_reported_by(&node("containerd://1.7.24")));
        assert!(!wanted.are_reported_by(&node("containerd://Unknown")));
        assert!(wanted.are_reported_by(&node("containerd://2.1.9")));
        assert!(wanted.are_reported_by(&node("containerd://2.1.9+ds1")));
        assert!(!wanted.are_reported_by(&Node { version: None, ..node("containerd://2.1.9") }));
        assert!(Versions::default().are_reported_by(&node("cri-o://1.34.0")));
    }
}

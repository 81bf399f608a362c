//! The steps that give etcd room again. They work while it refuses writes.

use crate::graph::Step;
use crate::kube::etcd::Member;
use crate::model::{World, quorum};
use crate::remote::{Script, script};

fn step(name: &'static str, summary: &str, script: Script) -> Step {
    Step::script(None, name, summary, script.behind(script!("cluster/defrag/etcd-lib")))
}

/// `None` where no member is out of space.
pub fn disarm(world: &World) -> Option<Step> {
    let is_full = world.members().flat_map(|machine| &machine.facts.vitals.alarms).any(|(_, name)| name == "NOSPACE");
    is_full.then(|| step("disarm", "clear etcd's NOSPACE alarm", script!("cluster/defrag/etcd-disarm")))
}

/// Drops every old revision, and then, unless that would cost the quorum, the free pages that still hold them.
pub fn purge(world: &World) -> Vec<Step> {
    let mut members = world.etcd();
    let compact = step("compact", "drop etcd's old revisions", script!("cluster/defrag/etcd-compact"));
    let compact = (!members.is_empty()).then_some(compact);
    // A member serves nothing while it is at work.
    let is_safe = quorum::restart_obstacle(&members).is_none();
    members.sort_by_key(|member| member.leads);
    let defragment = |member: &Member| {
        let script = script!("cluster/defrag/etcd-defrag")
            .var("url", member.client_urls.first().filter(|_| member.healthy && is_safe)?)
            .var("patience", world.setting.timeouts.wait.as_secs());
        Some(step("defrag", &format!("defragment the etcd member {}", member.label()), script))
    };
    compact.into_iter().chain(members.iter().filter_map(defragment)).collect()
}

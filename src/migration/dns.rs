//! Cluster DNS under a new address or domain: CoreDNS answers for both, kubelets tell new pods, and old pods go.

use super::course::Course;
use crate::base::Failure;
use crate::cluster::certs::pods::Replace;
use crate::cluster::dns::ReplaceDns;
use crate::cluster::health::gate::Gate;
use crate::cluster::roll::{Pace, Roll};
use crate::graph::{Context, Disturbs, Plan, Step, Work};
use crate::kube::batch::Call;
use crate::model::World;
use crate::remote::script;
use anyhow::Result;
use serde_json::json;
use std::cell::Cell;
use std::rc::Rc;

/// A Corefile in which the plugins that name one of the `known` domains name `wanted` in their place.
pub fn with_domains(corefile: &str, known: &[String], wanted: &[String]) -> String {
    let edit = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_known = |word: &&str| known.iter().any(|domain| domain == word.trim_end_matches('.'));
        let first = words.iter().position(is_known).filter(|_| ["kubernetes", "disable"].contains(&words[0]))?;
        let rest = words[first..].iter().copied().filter(|word| !is_known(word));
        let words: Vec<_> =
            words[..first].iter().copied().chain(wanted.iter().map(String::as_str)).chain(rest).collect();
        Some(format!("{}{}", &line[..line.len() - line.trim_start().len()], words.join(" ")))
    };
    corefile.lines().map(|line| edit(line).unwrap_or(line.into()) + "\n").collect()
}

/// Until the migration `has_ended`, CoreDNS answers for the old domains too.
pub fn domains(world: &World, course: &Course, has_ended: bool) -> Vec<Step> {
    let known: Vec<_> =
        [course.goal.domain.clone()].into_iter().chain(course.leaving(|all| [all.domain.clone()])).collect();
    if known.len() == 1 || world.cluster.is_none_or(|cluster| cluster.dns.is_none()) {
        return Vec::new();
    }
    let wanted = known[..if has_ended { 1 } else { known.len() }].to_vec();
    let edit = Step::new(
        None,
        "corefile",
        format!("have CoreDNS answer for {}", wanted.join(" and ")),
        Corefile { known, wanted },
    );
    // It would read the file again only within two minutes.
    vec![edit, Step::new(None, "dns", "replace CoreDNS's pods", ReplaceDns).disturbing(Disturbs::Service)]
}

struct Corefile {
    known: Vec<String>,
    wanted: Vec<String>,
}

impl Work for Corefile {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/coredns";
        let attempt = async || {
            let map: serde_json::Value = cx.kube().get(PATH).await?;
            let text = with_domains(map["data"]["Corefile"].as_str().unwrap_or(""), &self.known, &self.wanted);
            let patch = json!({"metadata": {"resourceVersion": map["metadata"]["resourceVersion"]}, "data": {"Corefile": text}});
            cx.kube().all(&[Call::merge(PATH, &patch)]).await.map(drop)
        };
        cx.retry(attempt).await
    }
}

/// Pods from before `until` have the old resolv.conf and environment. One that would be lost starts again in place.
pub fn replace_pods(world: &World, until: i64, pace: Pace) -> Result<Plan, Failure> {
    let (mut plan, mut roll) = (Plan::running(world)?, Roll::default());
    let work = Replace {
        until: Rc::new(Cell::new(until)),
        away: Default::default(),
        keeps_data: true,
        ignore_budgets: pace.ignore_budgets,
        takes_all: true,
    };
    roll.add(
        &mut plan,
        world,
        Step::new(None, "pods", "replace each workload's pods, one at a time", work).disturbing(Disturbs::Pods),
    );
    for machine in world.members() {
        let script =
            script!("migration/restart-pods").var("until", until.saturating_add(machine.facts.time - via_time(world)));
        let summary = "restart the pods that have no controller, or would lose data";
        roll.add(&mut plan, world, Step::script(machine.index, "pods", summary, script).disturbing(Disturbs::Service));
    }
    roll.check(&mut plan, Gate::between(world, &[]));
    Ok(plan)
}

fn via_time(world: &World) -> i64 {
    world.cluster.and_then(|cluster| world.facts.host(cluster.via)).map_or(0, |master| master.time)
}

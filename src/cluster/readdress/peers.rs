//! etcd's members learn each other's new addresses. That takes a quorum, so where the move has cost it, each master
//! first redirects its calls to the old addresses. No member's data is touched.

use super::moves::Move;
use crate::graph::{Context, Plan, Step, StepId, Work};
use crate::inventory::Endpoint;
use crate::kube::etcd::{self, Member};
use crate::model::address::interface_of;
use crate::remote::script;
use anyhow::{Context as _, Result};
use std::collections::BTreeMap;

/// In the record while the others may still know this member by an old address.
pub const OWED: &str = "etcd-peer";
/// While its calls are redirected.
pub const DETOUR: &str = "detour";
/// Once no member is known by an old address, where one of those is another member's new one.
const CROSSED: &str = "crossed";
/// No two members may have one URL. Those that swap have this port meanwhile, on which nothing listens.
const SPARE_PORT: u16 = 12380;

fn is_owed(one: &&Move) -> bool {
    one.peer().is_some() && (one.has_mark(OWED) || one.is_new())
}

fn urls<'m>(moving: impl IntoIterator<Item = &'m &'m Move<'m, 'm>>, port: Option<u16>) -> BTreeMap<String, String> {
    let url = |(name, at): (&str, Endpoint)| {
        (name.into(), format!("https://{}", Endpoint { port: port.unwrap_or(at.port), ..at }))
    };
    moving.into_iter().filter_map(|one| one.peer()).map(url).collect()
}

fn update(on: &Move, urls: BTreeMap<String, String>) -> Step {
    let summary = format!("tell etcd the address of {}", crate::base::joined(urls.keys(), ", "));
    Step::new(on.machine.index, "etcd-peers", summary, UpdatePeers(urls))
}

/// While the member still works, just before it restarts.
pub fn announce(one: &Move) -> Option<Step> {
    is_owed(&one).then(|| update(one, urls([&one], None)))
}

pub fn needs_detours(masters: &[&Move]) -> bool {
    let has_quorum = masters.iter().any(|one| one.machine.facts.etcd_healthy);
    masters.iter().any(is_owed) && (!has_quorum || masters.iter().any(|one| one.has_mark(DETOUR)))
}

/// With a quorum, a healthy member speaks for those that are `down`.
pub fn announce_for(masters: &[&Move], down: &[&Move]) -> Vec<Step> {
    let owed: Vec<_> = down.iter().copied().filter(is_owed).collect();
    let Some(healthy) = masters.iter().find(|one| one.machine.facts.etcd_healthy && !owed.is_empty()) else {
        return Vec::new();
    };
    let wanted = urls(&owed, None);
    let is_taken =
        |member: &Member| wanted.iter().any(|(name, url)| *name != member.name && member.peer_urls.contains(url));
    let aside = healthy.machine.facts.etcd_members.iter().any(is_taken).then(|| urls(&owed, Some(SPARE_PORT)));
    aside.into_iter().chain([wanted]).map(|urls| update(healthy, urls)).collect()
}

fn detour(on: &Move, summary: &str, lines: Vec<String>, marks: &[&str]) -> Step {
    let own = on.peer().map(|(_, at)| at.host).unwrap_or_default();
    let interface = own.parse().ok().and_then(|at| interface_of(on.machine.facts, at)).unwrap_or("");
    let script =
        script!("cluster/readdress/detours").list("detours", lines).var("own", own).var("interface", interface);
    Step::script(on.machine.index, "etcd-detours", summary, script.list("marks", marks))
}

/// Brings the quorum back: `moves` are the steps that start the masters at their new addresses.
pub fn with_detours(plan: &mut Plan, masters: &[&Move], moves: Vec<Step>, mut last: Option<StepId>) -> Option<StepId> {
    let owed: Vec<_> = masters.iter().copied().filter(is_owed).collect();
    let swaps =
        owed.iter().any(|one| owed.iter().any(|other| other.pairs.values().any(|new| one.pairs.contains_key(new))));
    let redirect = |is_crossed: bool| -> Vec<Step> {
        let lines = |on: &Move| {
            let others = owed.iter().filter(|one| one.machine.index != on.machine.index);
            let of = |one: &&Move| {
                let (_, new) = one.peer()?;
                let olds = one.pairs.iter().filter(|(_, to)| !is_crossed && to.to_string() == new.host);
                let from =
                    olds.map(|(old, _)| format!("{old} {}", new.port)).chain([format!("{} {SPARE_PORT}", new.host)]);
                Some(from.map(|from| format!("{from} {} {}", new.host, new.port)).collect::<Vec<_>>())
            };
            others.filter_map(of).flatten().collect()
        };
        let marks: &[&str] = if is_crossed { &[DETOUR, CROSSED] } else { &[DETOUR] };
        masters.iter().map(|on| detour(on, "redirect etcd's calls to the new addresses", lines(on), marks)).collect()
    };
    // Each member is asked in turn, since one that has not caught up would go on calling the old addresses.
    let tell = |plan: &mut Plan, last: &mut Option<StepId>, port| {
        masters.iter().for_each(|on| _ = plan.chain(last, update(on, urls(&owed, port))));
    };
    let is_crossed = masters.iter().any(|one| one.has_mark(CROSSED));
    plan.side_by_side(&mut last, redirect(is_crossed));
    plan.side_by_side(&mut last, moves);
    if swaps && !is_crossed {
        tell(plan, &mut last, Some(SPARE_PORT));
        plan.side_by_side(&mut last, redirect(true));
    }
    tell(plan, &mut last, None);
    last
}

/// Once every member has its new address.
pub fn finish(plan: &mut Plan, masters: &[&Move], last: &mut Option<StepId>) {
    let known = |one: &Move| super::forget(one.machine, OWED, "note that etcd knows its new address");
    plan.side_by_side(last, masters.iter().copied().filter(is_owed).map(known));
    let redirected = masters.iter().filter(|one| needs_detours(masters) || one.has_mark(DETOUR));
    plan.side_by_side(last, redirected.map(|on| detour(on, "stop redirecting etcd's calls", Vec::new(), &[])));
}

/// Each member's name and URL. It ends when this host's own etcd has them all.
pub struct UpdatePeers(pub BTreeMap<String, String>);

impl Work for UpdatePeers {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let attempt = async || {
            let members = etcd::members(cx.remote()).await.context("its etcd has no quorum, or does not run")?;
            for (name, url) in &self.0 {
                let member = members.iter().find(|member| member.name == *name);
                let member = member.with_context(|| format!("etcd has no member {name}"))?;
                if member.peer_urls != [url.as_str()] {
                    let script = script!("cluster/readdress/update-peer").var("id", &member.id).var("url", url);
                    cx.remote().read(&script).await?;
                }
            }
            Ok(())
        };
        cx.retry(attempt).await.context("`kbs logs NODE etcd` may say why")
    }
}

//! A plan as a person reads it.

use crate::base::joined;
use crate::graph::{Consent, Disturbs, Plan, Step};
use crate::inventory::Host;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

const HOSTS_IN_TITLE: usize = 8;

fn is_grave(step: &Step) -> bool {
    !step.consent.is_empty() || step.disturbs != Disturbs::Nothing
}

/// A new file is named and no more. The firewall's holds its rules, which are the change itself.
fn brief(step: &Step) -> Vec<String> {
    let lines: Vec<_> = step.diff.iter().flat_map(|diff| diff.lines()).collect();
    let (mut shown, mut at) = (Vec::new(), 0);
    while let Some(line) = lines.get(at) {
        let is_new = line.starts_with("--- /") && lines.get(at + 2).is_some_and(|hunk| hunk.starts_with("@@ -0,0 "));
        if is_new && step.name != "firewall" {
            shown.extend(Some(&line[4..]).filter(|path| !step.summary.contains(path)).map(|path| format!("+ {path}")));
            at += 3 + lines[at + 3..].iter().take_while(|line| line.starts_with(['+', '\\'])).count();
        } else {
            shown.push((*line).to_owned());
            at += 1;
        }
    }
    shown
}

fn entry(step: &Step, verbose: bool) -> String {
    let diff =
        if verbose { step.diff.iter().flat_map(|diff| diff.lines()).map(Into::into).collect() } else { brief(step) };
    let mark = if is_grave(step) { '!' } else { ' ' };
    diff.iter().fold(format!("{mark} {}: {}\n", step.name, step.summary), |text, line| format!("{text}      {line}\n"))
}

fn title(hosts: &[Host], places: &BTreeSet<Option<usize>>, verbose: bool) -> String {
    let name = |host: &Host| host.host.clone() + &host.port.map(|port| format!(":{port}")).unwrap_or_default();
    let names = places.iter().map(|place| place.map_or("cluster".into(), |index| name(&hosts[index])));
    match places.len().saturating_sub(HOSTS_IN_TITLE) {
        more if more > 1 && !verbose => format!("{} and {more} more hosts", joined(names.take(HOSTS_IN_TITLE), ", ")),
        _ => joined(names, ", "),
    }
}

/// Each change once, under all the hosts that it is the same for. The cluster's own come last.
pub fn changes(plan: &Plan, hosts: &[Host], verbose: bool) -> String {
    let (mut entries, mut repeats) = (HashMap::new(), HashMap::new());
    for (order, step) in plan.changes().enumerate() {
        let text = entry(step, verbose);
        // A host may get one change twice, as on the way through two minors.
        let repeat = *repeats.entry((step.host, text.clone())).and_modify(|count| *count += 1).or_insert(0);
        entries.entry((text, repeat, step.host.is_none())).or_insert((order, BTreeSet::new())).1.insert(step.host);
    }
    let mut entries: Vec<_> = entries.into_iter().map(|((text, ..), (order, places))| (places, order, text)).collect();
    entries.sort_by_cached_key(|(places, order, _)| {
        (places.contains(&None), Reverse(places.len()), places.clone(), *order)
    });
    let group = |group: &[(_, _, String)]| {
        format!("{}\n{}", title(hosts, &group[0].0, verbose), joined(group.iter().map(|entry| &entry.2), ""))
    };
    let consent = Consent::lines(plan.consent()).into_iter().map(|action| format!("Needs consent to {action}.\n"));
    entries.chunk_by(|a, b| a.0 == b.0).map(group).chain(consent).collect()
}

/// `None` where nothing changes.
pub fn count(plan: &Plan) -> Option<String> {
    let grave = match plan.changes().filter(|step| is_grave(step)).count() {
        0 => String::new(),
        some => format!(" {some} marked ! will restart or remove something."),
    };
    match plan.changes().count() {
        0 => None,
        1 => Some(format!("1 change.{grave}")),
        many => Some(format!("{many} changes.{grave}")),
    }
}

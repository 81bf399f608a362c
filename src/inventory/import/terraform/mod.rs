//! `terraform output -json`. Outputs are known by the words in their names.

mod addresses;
mod kubeone;
mod machines;

use super::budget::hosts_fit;
use super::{Draft, Imported, Listing, bounded, refusal, text_of};
use crate::base::{Failure, joined};
use crate::inventory::limits;
use machines::{Machines, is_address};
use regex::regex;
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};

const ORIGIN: &str = "Terraform's outputs";
// Words, in lower case and without a final s.
const MASTER: &str = "master control controlplane controller cp";
const WORKER: &str = "worker agent";
const BASTION: &str = "bastion jump jumphost";
const BALANCER: &str = "lb nlb elb loadbalancer balancer";
const PRIVATE: &str = "private internal";
const NAME: &str = "hostname name dn fqdn";
const FILLER: &str = "node ip fip ipv4 v4 addr addre addresse host public external plane k8 kube kubernete cluster instance vm server droplet list all";
/// Alone, these say nothing of addresses, and what such an output lists may be IDs or a provider's labels.
const MACHINE: &str = "instance vm server droplet";
const ADDRESS: &str = "ip fip ipv4 addr addre addresse host hostname name dn fqdn";
/// With one of these, an output lists no hosts.
const OTHER: &str = "ingre id count cidr subnet network vip floating virtual endpoint api url gateway gw mac ipv6 v6 user port key size type";

pub fn from_terraform(text: &str) -> Result<Imported, Failure> {
    bounded(text).and_then(draft).map_err(|why| refusal(ORIGIN, &why))?.finish(ORIGIN)
}

/// Those that have not been carried over yet.
struct Outputs(BTreeMap<String, Value>);

impl Outputs {
    fn take(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name)?.get("value").cloned()
    }

    /// The first that is text and whose name `fits`, with that name.
    fn take_text(&mut self, fits: impl Fn(&Words) -> bool) -> Option<(String, String)> {
        let (name, text) = self.0.iter().find_map(|(name, output)| {
            Some((name.clone(), text_of(&output["value"]).filter(|_| fits(&Words::of(name)))?))
        })?;
        self.take(&name).map(|_| (name, text))
    }
}

struct Words(Vec<String>);

fn among(word: &str, lists: &[&str]) -> bool {
    lists.iter().any(|list| list.split(' ').any(|known| known == word))
}

impl Words {
    /// `worker1` is two words, and `ipv4` one.
    fn of(name: &str) -> Self {
        let split = |word: &str| {
            let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
            let parts =
                if among(stem, &[MASTER, WORKER, "node plane"]) { [stem, &word[stem.len()..]] } else { [word, ""] };
            parts.map(|part| part.trim_end_matches('s').to_owned())
        };
        Self(name.to_lowercase().split(['_', '-']).flat_map(split).filter(|word| !word.is_empty()).collect())
    }

    fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| among(word, &[list]))
    }

    fn are(&self, lists: &[&str]) -> bool {
        self.0.iter().all(|word| among(word, lists))
    }

    /// What tells its pool from others of the role, such as `gpu` or `2`.
    fn pool(&self) -> String {
        joined(self.0.iter().filter(|word| !among(word, &[MASTER, WORKER, PRIVATE, NAME, FILLER])), " ")
    }
}

/// The one that has the hosts of all the others.
fn widest(mut all: Vec<Machines>, role: &str) -> Result<Option<Machines>, String> {
    all.sort_by_key(|found| found.hosts.len());
    let Some(widest) = all.pop() else { return Ok(None) };
    let held = addresses_of(&widest.hosts);
    match all.iter().find(|other| !other.hosts.iter().all(|host| held.contains(&host.host))) {
        Some(other) => Err(rivalry(other, &widest, role)),
        None => Ok(Some(widest)),
    }
}

fn addresses_of(hosts: &[Listing]) -> HashSet<String> {
    hosts.iter().flat_map(|own| own.address.iter().chain([&own.host])).cloned().collect()
}

fn rivalry(one: &Machines, other: &Machines, role: &str) -> String {
    let [one, other] = [one, other].map(|found| found.outputs.join("` with `"));
    format!("both `{one}` and `{other}` could be the {role}. Remove or rename the one that is not")
}

/// One list of hosts for each pool. Lists of the same length give them private addresses and names.
fn pools(outputs: &Outputs, role: &str, fits: impl Fn(&Words) -> bool) -> Result<BTreeMap<String, Machines>, String> {
    let mut kinds: BTreeMap<String, [Vec<Machines>; 3]> = BTreeMap::new();
    // A pool may come as three lists.
    let mut listed = 0;
    for (name, output) in &outputs.0 {
        let words = Words::of(name);
        if !fits(&words) || [OTHER, BALANCER, BASTION].iter().any(|list| words.has(list)) {
            continue;
        }
        let mut machines = Machines::of(name, output);
        listed += machines.hosts.len();
        hosts_fit(machines.hosts.len().max(listed / 3))?;
        let is_bare = |listing: &Listing| !listing.host.contains(['.', ':']);
        if machines.hosts.iter().any(is_bare) {
            if words.has(MACHINE) && !words.has(ADDRESS) {
                machines.hosts.retain(|listing| !is_bare(listing));
                machines.unread.insert("IDs or labels, which are no addresses".into());
            } else {
                let guess = "words with no dot are taken for hosts' names, which ssh must be able to find";
                machines.guesses.insert(guess.into());
            }
        }
        let is_plain = words.pool().chars().all(|c| c.is_ascii_digit());
        let is_list = !machines.hosts.is_empty() && (is_plain || machines.hosts.iter().all(is_address));
        if is_list {
            let kind = if words.has(NAME) { 2 } else { usize::from(words.has(PRIVATE)) };
            kinds.entry(words.pool()).or_default()[kind].push(machines);
        }
    }
    let mut pools = BTreeMap::new();
    for (pool, [mut public, mut private, mut names]) in kinds {
        // Beside `worker_public_ips`, `worker_ips` are the private ones.
        let twins = public.iter().map(|found| &found.outputs[0]).filter(|name| name.contains("public_"));
        let is_plain = |found: &Machines| twins.clone().any(|twin| twin.replace("public_", "") == found.outputs[0]);
        if let Some(plain) = public.iter().position(is_plain).filter(|_| private.is_empty()) {
            private.push(public.remove(plain));
        }
        // `name` and `hostname` before `dns`, where there is an address to log in at.
        names.sort_by_key(|found| !found.outputs[0].contains("name"));
        let (public, mut private, mut names) =
            (widest(public, role)?, widest(private, role)?, names.into_iter().next());
        let Some(mut found) = public.or_else(|| private.take()).or_else(|| names.take()) else { continue };
        let count = found.hosts.len();
        if let Some(longer) = private.as_ref().filter(|private| role == "masters" && private.hosts.len() != count) {
            return Err(rivalry(&found, longer, role));
        }
        let names = names.filter(|names| names.outputs[0].contains("name"));
        for (beside, is_name) in [(private, false), (names, true)] {
            let Some(beside) = beside.filter(|beside| beside.hosts.len() == count) else { continue };
            for (host, other) in found.hosts.iter_mut().zip(&beside.hosts) {
                let field = if is_name { &mut host.name } else { &mut host.address };
                *field = field.take().or((is_name || is_address(other)).then(|| other.host.clone()));
            }
            found.outputs.extend(beside.outputs);
        }
        pools.insert(pool, found);
    }
    Ok(pools)
}

fn claim(found: Machines, role: &str, outputs: &mut Outputs, draft: &mut Draft) -> Vec<Listing> {
    found.outputs.iter().for_each(|name| _ = outputs.take(name));
    if !found.outputs.iter().all(|name| Words::of(name).pool().is_empty()) {
        draft.list(&format!("these outputs are taken for the {role}"), &found.outputs);
    }
    draft.list(&format!("these parts of {} are not carried over", found.outputs.join(", ")), &found.unread);
    found.guesses.iter().for_each(|guess| draft.remark(format!("in {}, {guess}", found.outputs.join(", "))));
    found.hosts
}

fn read_hosts(outputs: &mut Outputs, draft: &mut Draft) -> Result<(), String> {
    // master1 and master2 are one list. Any other pool of masters is a rival to it.
    let (mut numbered, mut rivals) = (Machines::default(), Vec::new());
    for (pool, found) in pools(outputs, "masters", |words| words.has(MASTER))? {
        if pool.parse::<u32>().is_ok() { numbered.absorb(found) } else { rivals.push(found) }
    }
    rivals.insert(0, numbered);
    draft.masters = claim(widest(rivals, "masters")?.unwrap_or_default(), "masters", outputs, draft);

    let mut workers = Machines::default();
    let mut found = pools(outputs, "workers", |words| words.has(WORKER) && !words.has(MASTER))?;
    if found.is_empty() {
        found = pools(outputs, "workers", |words| words.has("node") && !words.has(MASTER) && !words.has("etcd"))?;
        // `node_name` may be a hypervisor's.
        found.retain(|_, pool| pool.outputs.iter().any(|name| !name.ends_with("name")));
    }
    found.into_values().for_each(|pool| workers.absorb(pool));
    // An output such as `node_ips` may list the masters too, and one pool another's hosts.
    let mut seen = addresses_of(&draft.masters);
    workers.hosts.retain(|host| seen.insert(host.host.clone()));
    draft.workers = claim(workers, "workers", outputs, draft);
    if draft.workers.is_empty() {
        let what = "there are no workers, since these outputs hold no address to log in at";
        draft.list(what, outputs.0.keys().filter(|name| Words::of(name).has(WORKER)));
    }
    Ok(())
}

fn read_settings(outputs: &mut Outputs, draft: &mut Draft) {
    let mut carry = |key: &str, fits: &dyn Fn(&Words) -> bool| {
        if let Some((name, text)) = outputs.take_text(fits) {
            draft.set(key, Some(text), &name);
        }
    };
    carry("name", &|words| words.0 == ["cluster", "name"]);
    carry("ssh.user", &|words| words.has("ssh") && words.has("user username") && words.are(&["ssh user username"]));
    carry("ssh.port", &|words| words.0 == ["ssh", "port"]);
    let is_endpoint = |words: &Words| {
        words.has("api apiserver") && words.has("endpoint") && words.are(&[FILLER, "api apiserver endpoint"])
    };
    let is_balancer = |words: &Words| {
        words.has(BALANCER)
            && words.are(&[BALANCER, MASTER, FILLER, NAME, "api apiserver load aw"])
            && (!words.has("name") || words.has("dn"))
    };
    // A balancer whose name does not say what is behind it may be an application's.
    let is_the_apis = |words: &Words| is_balancer(words) && (words.has("api apiserver") || words.has(MASTER));
    match outputs.take_text(is_endpoint).or_else(|| outputs.take_text(is_the_apis)) {
        Some((name, text)) => {
            draft.remark(format!("{name} is taken for the address of the Kubernetes API, in `api.external`"));
            draft.set("api.external", Some(addresses::address(&text).map_or(text, |address| address.to_string())), &name);
        }
        None => draft.list(
            "these balancers may be an application's, and are left out. If one is in front of the masters, put it in `api.external`",
            outputs.0.keys().filter(|name| is_balancer(&Words::of(name))),
        ),
    }

    let is_bastion = |name: &&String| Words::of(name).has(BASTION) && Words::of(name).are(&[BASTION, FILLER]);
    let read = |name: &String| (name.clone(), Machines::of(name, &outputs.0[name]));
    let found = outputs.0.keys().filter(is_bastion).map(read).find(|(_, machines)| !machines.hosts.is_empty());
    if let Some((name, Machines { hosts, unread, .. })) = found {
        draft.list(&format!("these parts of {name} are not carried over"), unread);
        let user = outputs.take_text(|words| words.has(BASTION) && words.has("user"));
        let user = user.map(|(_, user)| user + "@").unwrap_or_default();
        outputs.take(&name);
        let mut hosts = hosts.iter().map(|listing| &listing.host);
        draft.set("ssh.jump", hosts.next().map(|first| format!("{user}{first}")), &name);
        draft.list(&format!("only the first host of {name} is the jump host, and not"), hosts);
    }
}

/// Counted before any is kept, since a value takes many times its text.
fn values_in(json: &str) -> usize {
    let texts_and_openers = regex!(r#"(?s)"(\\.|[^"\\])*"?|[,\[{]"#).find_iter(json);
    texts_and_openers.filter(|token| !token.as_str().starts_with('"')).take(limits::VALUES + 1).count()
}

fn draft(text: &str) -> Result<Draft, String> {
    if values_in(text) > limits::VALUES {
        return Err(format!(
            "it is over the limit of {} values. Keep only the outputs that list hosts",
            limits::VALUES
        ));
    }
    let mut outputs = Outputs(serde_json::from_str(text).map_err(|error| {
        format!("line {} is not the JSON that `terraform output -json` prints. Save that to a file", error.line())
    })?);
    let (mut draft, seen) = (Draft::default(), joined(outputs.0.keys().take(limits::PROBLEMS), ", "));
    if outputs.0.contains_key("kubeone_hosts") {
        kubeone::read(&mut outputs, &mut draft)?;
    } else {
        read_hosts(&mut outputs, &mut draft).map_err(|why| format!("{why}. The outputs are: {seen}"))?;
        read_settings(&mut outputs, &mut draft);
    }
    if draft.masters.is_empty() {
        return Err(format!(
            "no output lists the masters. Add outputs named `masters` and `workers`, with their addresses. The outputs are: {seen}"
        ));
    }
    draft.list("these outputs are not carried over", outputs.0.keys());
    Ok(draft)
}

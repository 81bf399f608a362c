//! With no `ca.key`, the user's own authority signs. One run writes the requests, and the next puts the answers in place.

use crate::base::Problem;
use crate::facts::{Certificate, PKI, REQUESTS, manifest_flag};
use crate::graph::{Plan, Step};
use crate::host::kubeadm;
use crate::kube::Component;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use itertools::Itertools;

/// What a master needs signed, as kubeadm names its file, and the CA that signs it. The one that clients see is last.
pub(super) const LEAVES: [(&str, &str); 11] = [
    ("apiserver-etcd-client", "etcd/ca"),
    ("etcd/healthcheck-client", "etcd/ca"),
    ("etcd/peer", "etcd/ca"),
    ("etcd/server", "etcd/ca"),
    ("apiserver-kubelet-client", "ca"),
    ("front-proxy-client", "front-proxy-ca"),
    ("admin.conf", "ca"),
    ("super-admin.conf", "ca"),
    ("controller-manager.conf", "ca"),
    ("scheduler.conf", "ca"),
    ("apiserver", "ca"),
];

fn file<'m>(master: &'m Machine, name: &str, ending: &str) -> Option<&'m str> {
    master.facts.text(&format!("{REQUESTS}/{name}.{ending}"))
}

/// An external etcd's CA is none of the masters' own.
fn unsignable<'m>(master: &'m Machine) -> impl Iterator<Item = (&'static str, &'static str)> + 'm {
    let is_elsewhere =
        |ca: &str| master.facts.lacking_keys.contains(ca) && (ca != "etcd/ca" || master.facts.has_etcd_pod());
    LEAVES.into_iter().filter(move |(_, ca)| is_elsewhere(ca))
}

fn asked<'m>(master: &'m Machine) -> impl Iterator<Item = (&'static str, &'static str)> + 'm {
    unsignable(master).filter(|(name, _)| file(master, name, "csr").is_some())
}

/// Why the answer to one request cannot be used.
fn flaw(master: &Machine, (name, ca): (&str, &str)) -> Option<String> {
    let ca = master.facts.text(&format!("{PKI}/{ca}.crt")).unwrap_or("");
    let flaw = match file(master, name, "crt") {
        None => "is missing",
        Some(answer) if Certificate::parse(answer).is_some_and(|own| own.expires <= master.facts.time) => "has expired",
        Some(answer) => Certificate::mismatch(file(master, name, "csr")?, answer, ca)?,
    };
    Some(format!("{name}.crt {flaw}"))
}

/// While some have answers, those with no requests had their turn in a run that was cut off.
pub fn still_due<'w, 'a>(mut masters: Vec<&'w Machine<'a>>) -> Vec<&'w Machine<'a>> {
    if masters.iter().any(|master| asked(master).any(|(name, _)| file(master, name, "crt").is_some())) {
        masters.retain(|master| asked(master).next().is_some());
    }
    masters
}

/// It runs on with the key that it has read, and would not come back from its restart.
fn signs_with_a_missing_key(master: &Machine) -> Option<Problem> {
    let manifest = Component::ControllerManager.manifest();
    let key = manifest_flag(master.facts.text(&manifest)?, "cluster-signing-key-file")?;
    let message = format!(
        "its controller manager cannot start again without {key}. Put that back, or give both --cluster-signing flags in \
         {manifest} an empty value, as kubeadm does with an external CA"
    );
    let is_missing = key == format!("{PKI}/ca.key") && master.facts.lacking_keys.contains("ca");
    is_missing.then(|| master.refusal("Unsigned", message))
}

/// `None` once every one of `masters` has all its answers.
pub fn open(world: &World, masters: &[&Machine]) -> Option<Plan> {
    let mut plan = Plan { without_majority: true, ..Plan::new(world) };
    for master in masters.iter().filter(|master| unsignable(master).next().is_some()) {
        let mut flaws = asked(master).filter_map(|leaf| flaw(master, leaf)).join(", ");
        if asked(master).next().is_none() {
            let config = kubeadm::master_documents(world, master, &world.spec.config, world.spec.version);
            let script = script!("cluster/certs/request")
                .var("config", config)
                .list("names", unsignable(master).map(|(name, _)| name));
            let script = kubeadm::running(world, master, script.behind(script!("cluster/certs/kubeconfig-lib")));
            plan.add(Step::script(master.index, "requests", format!("write signing requests to {REQUESTS}"), script));
            flaws =
                format!("it has no {}", unsignable(master).map(|(_, ca)| format!("{ca}.key")).unique().join(" or "));
        }
        let message = format!(
            "nothing is renewed yet: {flaws}. Have your CA sign each NAME.csr in {REQUESTS}, save each answer there as \
             NAME.crt, and run `kbs certs renew` again"
        );
        plan.problems.extend((!flaws.is_empty()).then(|| Problem::refused("Unsigned", message).on(&master.host.host)));
    }
    plan.problems.extend(masters.iter().filter_map(|master| signs_with_a_missing_key(master)));
    (!plan.problems.is_empty()).then_some(plan)
}

pub fn installing(master: &Machine) -> Script {
    script!("cluster/certs/signed").list("names", asked(master).map(|(name, _)| name))
}

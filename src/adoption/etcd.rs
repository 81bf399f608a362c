//! Turns each etcd member from a service into kubeadm's static pod. Its data, its addresses and its CA stay.

use super::found::{Answers, Found};
use super::settings::Keys;
use super::settings::cluster::further_names;
use crate::base::{Failure, Problem, Version, items, joined, yaml};
use crate::cluster::control_plane::Renderings;
use crate::cluster::health::gate::Gate;
use crate::cluster::membership::prepare;
use crate::cluster::roll::Roll;
use crate::facts::{Certificate, PKI, Process};
use crate::graph::{Disturbs, Plan, Step, guard_quorum};
use crate::host::kubeadm;
use crate::inventory::Endpoint;
use crate::kube::etcd::wherever_it_runs;
use crate::kube::{Component, static_pod};
use crate::model::{Machine, World, layout, quorum, some_of};
use crate::remote::script;
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// kubeadm sets these for each member.
#[rustfmt::skip]
const KUBEADMS: [&str; 17] = [
    "name", "data-dir", "advertise-client-urls", "listen-client-urls", "initial-advertise-peer-urls", "listen-peer-urls",
    "initial-cluster", "initial-cluster-state", "initial-cluster-token", "cert-file", "key-file", "trusted-ca-file",
    "client-cert-auth", "peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth",
];
/// etcd's own default or kubeadm's, under names that a later etcd refuses.
const IMPLIED: [(&str, &str); 3] = [
    ("proxy", "off"),
    ("experimental-initial-corrupt-check", "true"),
    ("experimental-watch-progress-notify-interval", "5s"),
];
/// With one of these, the pod would not be the same member, or its peers would turn it away.
const UNFIT: [&str; 5] =
    ["config-file", "wal-dir", "peer-cert-allowed-cn", "peer-cert-allowed-hostname", "client-cert-allowed-hostname"];

/// Its flags and its variables, by the flags' names.
fn given(found: Found) -> BTreeMap<String, String> {
    let variables = found.all("etcd-variable").filter_map(|line| line.split_once('='));
    let variables = variables.map(|(name, value)| (name.to_lowercase().replace('_', "-"), value.into()));
    let process = Process { arguments: found.all("etcd-argument").map(Into::into).collect(), ..Process::default() };
    variables.chain(process.flags().map(|(name, value)| (name.into(), value.into()))).collect()
}

fn url(master: &Machine, port: u16) -> String {
    format!("https://{}", Endpoint { host: joined(master.address(), ""), port })
}

fn masters<'w, 'a>(world: &'w World<'a>) -> impl Iterator<Item = &'w Machine<'a>> {
    world.members().filter(|machine| machine.facts.is_control_plane())
}

fn services<'w, 'a>(world: &'w World<'a>) -> impl Iterator<Item = &'w Machine<'a>> {
    masters(world).filter(|master| !master.facts.has_etcd_pod())
}

/// Why kubeadm's pods cannot take over these members.
fn obstacle(world: &World, answers: &Answers) -> Option<String> {
    let members = world.etcd_on_nodes();
    if let Some(member) = members.iter().find(|member| !masters(world).any(|master| quorum::runs(master, member))) {
        return Some(format!("its member {} runs on no master", member.label()));
    }
    services(world).find_map(|master| {
        let (found, member) = (answers.of(master), members.iter().find(|member| quorum::runs(master, member)));
        let (flags, peer, client) = (given(found), url(master, 2380), url(master, 2379));
        let why = match member {
            None => "runs no member".into(),
            Some(member) if member.peer_urls != [peer.as_str()] || !member.client_urls.contains(&client) => {
                format!("has its member at other addresses than {client} and {peer}")
            }
            _ if found.all("etcd-unit").count() != 1 => "does not run it as one service of systemd's".into(),
            _ if master.facts.api_flag("etcd-servers-overrides").is_some() => {
                "keeps some objects in a second etcd".into()
            }
            _ if found.one("etcd-ca-key").is_none() => "lacks the key of its CA".into(),
            _ if flags.get("trusted-ca-file") != flags.get("peer-trusted-ca-file") => {
                "has another CA for peers than for clients".into()
            }
            _ => format!("gives it --{}", UNFIT.iter().find(|name| flags.contains_key(**name))?),
        };
        Some(format!("{} {why}", master.name))
    })
}

pub enum Conversion {
    NotNeeded,
    /// Why etcd stays external.
    Impossible(String),
    /// kubeadm's `etcd.local`, and the names of the settings that it leaves out.
    Due(Value, Vec<String>),
}

impl Conversion {
    pub fn of(world: &World, answers: &Answers) -> Result<Self, Failure> {
        if !layout::has_etcd_services(world) {
            return Ok(if world.spec.stacked() {
                Self::NotNeeded
            } else {
                Self::Impossible("no node runs it, or the inventory names it".into())
            });
        }
        if let Some(why) = obstacle(world, answers) {
            return Ok(Self::Impossible(why));
        }
        let Some(first) = services(world).next().map(|master| answers.of(master)) else {
            return Ok(Self::Due(Value::Null, Vec::new()));
        };
        let all: Vec<_> = services(world).map(|master| given(answers.of(master))).collect();
        let declared = world.inventory.kubeadm.cluster.get("etcd").map_or(&Value::Null, |etcd| &etcd["local"]);
        let is_declared = |name: &str| items(&declared["extraArgs"]).any(|flag| flag["name"] == name);
        let (mut flags, mut ignored, mut differing) = (Keys::new(), Vec::new(), Vec::new());
        for name in all.iter().flat_map(BTreeMap::keys).unique() {
            match all.iter().map(|own| own.get(name)).all_equal_value() {
                Err(_) if name == "data-dir" => differing.push(name),
                _ if KUBEADMS.contains(&name.as_str()) || is_declared(name) => {}
                _ if !first.all("etcd-knows").contains(name.as_str()) => ignored.push(name.clone()),
                Ok(Some(value)) if IMPLIED.contains(&(name, &value.to_lowercase())) => {}
                Ok(value) => drop(flags.insert(name.clone(), json!(value))),
                Err(_) => differing.push(name),
            }
        }
        if !differing.is_empty() {
            // A member that was given another's folder would start with no data.
            let may_choose = differing.iter().all(|name| *name != "data-dir");
            let message = format!(
                "etcd's members differ in --{}, and kubeadm gives all the same flags. Make them alike{}",
                joined(differing, ", --"),
                if may_choose { ", or choose one value in kubeadm.cluster.etcd.local.extraArgs" } else { "" }
            );
            return Err(Problem::refused("Layout", message).into());
        }
        let served =
            all[0].get("cert-file").and_then(|path| Certificate::parse(&first.file(path)?.1)).unwrap_or_default();
        let local = json!({
            "imageTag": first.one("etcd-version").and_then(Version::find_in).map(|version| format!("{version}-0")),
            "dataDir": all[0].get("data-dir"),
            "serverCertSANs": further_names(world, served.names.iter().map(String::as_str)),
            "extraArgs": flags,
        });
        Ok(Self::Due(local, ignored))
    }

    pub fn settings(&self) -> Option<Value> {
        if let Self::Due(local, _) = self { Some(local.clone()) } else { None }
    }

    pub fn remarks(&self) -> Vec<String> {
        match self {
            Self::Impossible(why) => vec![format!(
                "etcd stays external, since {why}, and `kbs restore` cannot rebuild it. Once no master runs a member, \
                 `etcd: off` and `kbs migrate` move it onto the masters"
            )],
            Self::Due(_, ignored) if !ignored.is_empty() => {
                vec![format!(
                    "etcd's own help names no flag for these settings, so they are left out: {}",
                    some_of(ignored)
                )]
            }
            _ => Vec::new(),
        }
    }
}

/// The service's unit, its settings and, where they have a folder of their own, its certificates.
fn leftovers<'a>(found: Found<'a>, flags: &'a BTreeMap<String, String>) -> impl Iterator<Item = &'a str> {
    let environment = found.all("etcd-environment").filter_map(|line| Some(line.rsplit_once(" (")?.0));
    let folder = flags.get("trusted-ca-file").and_then(|path| Some(path.rsplit_once('/')?.0));
    let holds_data = |folder: &str| flags.get("data-dir").is_some_and(|data| data.starts_with(folder));
    let folder = folder.filter(|folder| folder.contains("etcd") && !folder.starts_with(PKI) && !holds_data(folder));
    found.all("etcd-unit-file").chain(environment.filter(|path| path.contains("etcd"))).chain(folder)
}

/// `plain` is `world` with the settings that the cluster will have, and `renderings` are made from those.
pub fn plan(world: &World, plain: &World, answers: &Answers, renderings: &Renderings) -> Result<Plan, Failure> {
    let (mut plan, mut roll) = (Plan::running(world)?, Roll::default());
    let peers = joined(masters(world).map(|master| format!("{}={}", master.name, url(master, 2380))), ",");
    // The leader goes last, so that there is one election.
    let leads =
        |master: &&Machine| world.etcd_on_nodes().iter().any(|member| member.leads && quorum::runs(master, member));
    let due: Vec<_> = services(world).sorted_by_key(leads).collect();
    plan.side_by_side(&mut roll.last, due.iter().map(|master| prepare::images(plain, master, "", false)));
    for master in due {
        let found = answers.of(master);
        let stopped =
            || master.refusal("EtcdMember", "its etcd does not run. Start its service, and run the command again");
        let unit = found.one("etcd-unit").ok_or_else(stopped)?;
        let rendered = renderings.get(&master.index).and_then(|all| all.as_ref().ok()?.wanted.get(&Component::Etcd));
        let pod = rendered.ok_or_else(|| master.refusal("KubeadmSettings", "kubeadm writes no manifest for etcd"))?;
        let pod =
            static_pod::with_values(pod.clone(), &[("initial-cluster", &peers), ("initial-cluster-state", "existing")]);
        let script = wherever_it_runs(script!("adoption/etcd"))
            .var("config", kubeadm::master_documents(plain, master, &plain.spec.config, plain.spec.version))
            .var("manifest", yaml(&pod))
            .var("unit", unit)
            .var("url", url(master, 2379))
            .list("leftovers", leftovers(found, &given(found)));
        let summary = format!("stop {unit}, and start etcd as a static pod");
        let step = Step::script(master.index, "etcd", summary, kubeadm::with_static_pods(world, master, script));
        roll.check(&mut plan, Gate::excusing(world, &[], |_, component| component != Component::Etcd));
        roll.add(&mut plan, world, step.disturbing(Disturbs::Etcd));
    }
    roll.check(&mut plan, Gate::excusing(world, &[], |_, component| component != Component::Etcd));
    guard_quorum(world, &plan.steps, &[])?;
    Ok(plan)
}

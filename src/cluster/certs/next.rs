//! The first stage of a change of authorities: every master gets the next ones, which are made only once.

use super::authorities::control_plane;
use super::extension::extended;
use super::progress::{Change, Kind, Phase, masters};
use crate::base::secret::Secret;
use crate::base::{Exit, Failure, Problem};
use crate::cluster::membership::invitation::secret_lines;
use crate::cluster::security::encryption;
use crate::cluster::{notes, roll};
use crate::facts::{CA_CERTIFICATE, Certificate, PKI};
use crate::graph::{Consent, Context, Plan, Step, Work};
use crate::host::{kubeadm, upkeep};
use crate::inventory::Authority;
use crate::model::notes::{ENCRYPTED_WITH, FORMER_CAS, KEY_BEFORE_ROTATION};
use crate::model::standing::Standing;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::{Context as _, Result};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

const AUTHORITIES: [&str; 3] = ["ca", "front-proxy-ca", "etcd/ca"];
/// As kubeadm gives a CA.
const LIFE: Duration = Duration::from_secs(3650 * 86_400);
/// The API server's flags, and the files that the stages change.
const LAYOUT: [(&str, &str); 4] = [
    ("client-ca-file", "ca.crt"),
    ("requestheader-client-ca-file", "front-proxy-ca.crt"),
    ("service-account-key-file", "sa.pub"),
    ("service-account-signing-key-file", "sa.key"),
];

fn files(master: &Machine) -> Vec<String> {
    let authorities = AUTHORITIES.into_iter().filter(|name| master.facts.has_etcd_pod() || !name.starts_with("etcd"));
    let pairs = authorities.flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    pairs.chain(["sa.pub".into(), "sa.key".into()]).collect()
}

/// Why `certs` cannot be a cluster's authority at `now`.
fn flaw(given: &Authority, now: i64) -> Option<&'static str> {
    match Certificate::parse(&given.cert) {
        None => Some("`certs.ca` holds no certificate"),
        Some(ca) if !ca.is_ca => Some("`certs.ca` is not a CA's certificate, so it cannot sign others"),
        Some(ca) if ca.expires <= now => Some("`certs.ca` has expired"),
        Some(ca) => {
            (ca.has_key(given.key.expose()) == Some(false)).then_some("`certs.key` is not the key of `certs.ca`")
        }
    }
}

/// The inventory's authority, where the change is to bring it.
fn given<'w>(world: &'w World, kind: Kind, seed: &Machine) -> Result<Option<&'w Authority>, Problem> {
    let running = seed.facts.text(CA_CERTIFICATE).and_then(Certificate::parse).unwrap_or_default();
    let refusal = |why: &str| Err(Problem::refused("Authority", why));
    let Some(given) = &world.inventory.certs else {
        return match (seed.facts.lacking_keys.contains("ca"), kind) {
            (false, _) => Ok(None),
            (true, Kind::Rotate) => refusal(
                "the masters have no ca.key, so the CA is your own. Name the new one in `certs.ca` and `certs.key`",
            ),
            (true, Kind::Extend) => refusal(
                "the masters have no ca.key. Issue the CA again where its key is, and name both in `certs.ca` and `certs.key`",
            ),
        };
    };
    let asked = Certificate::parse(&given.cert).unwrap_or_default();
    // kbs has extended that one, or is about to.
    if kind == Kind::Extend
        && asked.key_hash == running.key_hash
        && asked.is_self_signed
        && asked.expires <= running.expires
    {
        return Ok(None);
    }
    flaw(given, seed.facts.time).map_or(Ok(()), |why| Err(Problem::usage("inventory", why)))?;
    match (asked.key_hash == running.key_hash, kind) {
        (true, Kind::Rotate) => refusal(
            "`certs.ca` names the CA that the cluster has. Name a new one, or take `certs.ca` and `certs.key` out to have kbs make one",
        ),
        (false, Kind::Extend) => {
            refusal("`certs.ca` names another CA than the cluster has. `kbs certs rotate-ca` moves to it")
        }
        _ => Ok(Some(given)),
    }
}

fn refusals(world: &World, change: &Change) -> Vec<Problem> {
    let mut problems = Vec::new();
    for machine in &world.machines {
        let obstacles = upkeep::obstacles(world, machine).into_iter().filter(|_| change.kind == Kind::Rotate);
        problems.extend(obstacles.map(|finding| finding.on(&machine.host.host).problem(Exit::Refused)));
        let is_astray = matches!(machine.standing, Standing::Unfinished | Standing::Outside);
        let why = "it has not finished joining, or its etcd is outside the majority. Run `kbs up` first";
        problems.extend((is_astray && change.kind == Kind::Rotate).then(|| machine.refusal("NotANode", why)));
    }
    for (master, (flag, file)) in masters(world).cartesian_product(&LAYOUT) {
        let other = master.facts.api_flag(flag).filter(|path| *path != format!("{PKI}/{file}"));
        let why = |path| format!("its API server has --{flag}={path}, and kbs changes only {PKI}/{file}");
        problems.extend(other.map(|path| master.refusal("Layout", why(path))));
    }
    let keys = encryption::findings(world).filter(|_| change.kind == Kind::Rotate);
    problems.extend(keys.map(|finding| finding.problem(Exit::Refused)));
    let all = masters(world).collect_vec();
    let restarts = all.iter().map(|master| control_plane(world, change, master, Phase::Dropped)).collect();
    problems.extend(roll::in_safe_order(world, restarts, &all).err());
    problems
}

fn consent() -> [Consent; 2] {
    [
        Consent::new("replace", "the cluster's keys", ", so that every kubeconfig and token of today stops working"),
        Consent::new("restart", "every pod that has a service account's token", ", which erases its emptyDir data"),
    ]
}

pub fn plan(world: &World, kind: Kind) -> Result<Plan, Failure> {
    let (mut plan, mut last) = (super::plan_for_masters(world)?, None);
    let (begun, issuer) = (Change::under_way(world), super::issuer(world)?);
    let change = begun.clone().unwrap_or_else(|| Change::beginning(kind, issuer));
    let has_them = |master: &&Machine| change.phase(master).is_some_and(|phase| phase < Phase::Done);
    let seed = masters(world).find(has_them).unwrap_or(issuer);
    let step = |master: &Machine, summary: &str, config: &str, source, given| {
        let script = script!("cluster/authorities/next").var("config", config).list("authorities", files(master));
        let script = kubeadm::running(world, master, script.then(change.reaching(world, Phase::Prepared)));
        Step::new(master.index, "prepare", summary, Prepare { script, files: files(master), source, given })
    };
    if begun.is_none() {
        // It holds `up` back from here on, so it begins with the cluster down only where it is the cure.
        if kind == Kind::Rotate || !masters(world).any(super::has_an_expired_certificate) {
            world.running().map_err(Failure)?;
        }
        let given = given(world, kind, seed)?.map(own_files).unwrap_or_default();
        Failure::unless_empty(refusals(world, &change))?;
        let first = match kind {
            Kind::Extend => step(seed, "issue the authorities again, with the same keys", "", Source::Extended, given),
            Kind::Rotate => {
                let mut config = world.cluster.map_or(&world.spec.config, |cluster| &cluster.config).clone();
                config["certificatesDir"] = "@WORK@/pki".into();
                let config = kubeadm::cluster_document(&config, world.spec.version, seed);
                step(seed, "make new authorities, and a new key for service accounts", &config, Source::New, given)
                    .asking(consent())
            }
        };
        plan.chain(&mut last, first);
    }
    let others = masters(world).filter(|master| master.index != seed.index && change.phase(master).is_none());
    let copy = |master| step(master, "copy the new authorities", "", Source::Copied(seed.index), Files::new());
    plan.side_by_side(&mut last, others.map(copy));
    let is_early = kind == Kind::Rotate && masters(world).all(|master| change.lacks(master, Phase::Trusting));
    if let Some(cluster) = world.cluster.filter(|_| is_early) {
        let former = change.with_former_cas(cluster);
        let key = change.note(cluster.noted(ENCRYPTED_WITH).unwrap_or(""));
        plan.chain_all(
            &mut last,
            notes::note(cluster, "note the keys of now", &[(KEY_BEFORE_ROTATION, &key), (FORMER_CAS, &former)]),
        );
    }
    Ok(plan)
}

/// By their paths in a folder such as kubeadm's `pki`.
type Files = BTreeMap<String, Secret>;

fn own_files(given: &Authority) -> Files {
    [("ca.crt".into(), Secret::new(Certificate::first_of(&given.cert))), ("ca.key".into(), given.key.clone())].into()
}

enum Source {
    /// kubeadm makes what is not given.
    New,
    /// This master's own.
    Extended,
    Copied(usize),
}

pub struct Prepare {
    pub script: Script,
    files: Vec<String>,
    source: Source,
    given: Files,
}

impl Prepare {
    async fn read(&self, cx: &Context<'_>, master: usize, folder: &str) -> Result<Files> {
        let paths = self.files.iter().map(|file| format!("{folder}{file}")).collect_vec();
        let found = cx.run.fleet.kube(master).read_files(&paths.iter().map(String::as_str).collect_vec()).await?;
        Ok(found.into_iter().map(|(path, text)| (path.replacen(folder, "", 1), text)).collect())
    }

    fn extend(&self, cx: &Context<'_>, mut files: Files) -> Result<Files> {
        let end = UNIX_EPOCH + Duration::from_secs(cx.facts()?.time.unsigned_abs()) + LIFE;
        for name in AUTHORITIES.into_iter().filter(|name| !self.given.contains_key(&format!("{name}.crt"))) {
            let path = format!("{name}.crt");
            let Some(pem) = files.get(&path).map(Secret::expose) else { continue };
            let is_own = Certificate::parse(pem).is_some_and(|ca| ca.is_self_signed);
            match files.get(&format!("{name}.key")).filter(|_| is_own) {
                Some(key) => {
                    let text = extended(pem, key.expose(), end).with_context(|| format!("cannot extend {path}"))?;
                    files.insert(path, Secret::new(text));
                }
                None => cx.warn("LeftToYou", format!("{path} was signed elsewhere, and is not extended")),
            }
        }
        Ok(files)
    }
}

impl Work for Prepare {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let mut files = match self.source {
            Source::New => Files::new(),
            Source::Extended => self.extend(cx, self.read(cx, cx.index(), &format!("{PKI}/")).await?)?,
            Source::Copied(master) => self.read(cx, master, &format!("{PKI}/kbs-next/")).await?,
        };
        files.extend(self.given.clone());
        cx.change(&self.script.clone().list("files", secret_lines(&files))).await
    }
}

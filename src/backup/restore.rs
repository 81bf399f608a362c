//! The first round of `restore`: stop the other masters, then bring one up on the restored data.
//! The round after it is an ordinary `up`, which rejoins the others.

use super::etcd_data::{Found, InspectEtcd, RestoreEtcd, VetSurvivor, WithEtcdutl};
use super::{Contents, refusals};
use crate::artifacts::Blob;
use crate::base::secret::Secret;
use crate::base::{Failure, Problem};
use crate::cluster::certs::authorities;
use crate::cluster::certs::progress::Change;
use crate::cluster::health::gate::Gate;
use crate::cluster::health::ready::AwaitHeartbeats;
use crate::cluster::membership::destroy::{Depth, reset};
use crate::cluster::membership::invitation::secret_lines;
use crate::cluster::membership::join::init_script;
use crate::cluster::membership::prepare::Preparer;
use crate::cluster::revive;
use crate::cluster::timers::backups::{Before, KEYS, before};
use crate::facts::{
    API_MANIFEST, CA_CERTIFICATE, Certificate, ClusterFacts, ENCRYPTION_FLAG, ETCD_MANIFEST, Identity, Key,
    held_manifest,
};
use crate::graph::{Consent, Plan, Step, StepId};
use crate::host::{balancer, kubeadm, upkeep};
use crate::inventory::Endpoint;
use crate::model::notes::KEY_BEFORE_ROTATION;
use crate::model::spec::api_flag;
use crate::model::standing::Standing;
use crate::model::{Machine, World, restoring};
use crate::remote::{Script, script};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::path::Path;

pub enum Source<'a> {
    Backup(&'a Contents, &'a Blob),
    /// The inventory's index of a surviving master, and the folder of data there that the operator has picked.
    Survivor(usize, Option<&'a str>),
}

/// The cluster's data on one master.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub revision: u64,
    /// Whether the cluster's keys lie beside it.
    pub has_keys: bool,
    pub folder: String,
}

impl Data {
    /// From the output of restore-inspect.sh.
    pub fn parse(output: &str) -> Option<Self> {
        let (revision, keys, folder) = output.trim_end().splitn(3, ' ').collect_tuple()?;
        Some(Self { revision: revision.parse().ok()?, has_keys: keys == "keys", folder: folder.into() })
    }
}

/// Why the cluster must not be rebuilt from `own`. `others` are the other masters that hold its data.
pub fn survivor_obstacle(own: Option<&Data>, others: &[(&str, &Data)]) -> Option<String> {
    let best = others.iter().max_by_key(|(_, data)| data.revision);
    match (own, best) {
        (None, None) => Some("it holds none of this cluster's data, nor does another master. Restore a backup".into()),
        (None, Some((host, _))) => {
            Some(format!("it holds none of this cluster's data, and {host} does. Run `kbs restore --from {host}`"))
        }
        (Some(own), Some((host, data))) if data.revision > own.revision => Some(format!(
            "{host} holds newer data: revision {}, against {}. Run `kbs restore --from {host}`, or add `--data {}` to give up what is newer",
            data.revision, own.revision, own.folder
        )),
        _ => None,
    }
}

/// The cluster as the backup describes it.
pub fn described(contents: &Contents) -> ClusterFacts {
    ClusterFacts {
        id: contents.cluster_id.clone(),
        version: contents.kubernetes,
        config: contents.cluster_config.clone(),
        kubelet_config: contents.kubelet_config.clone(),
        proxy_config: contents.proxy_config.clone(),
        settings: contents.settings.clone(),
        ..ClusterFacts::default()
    }
}

/// A backup from the middle of a rotation trusts two CAs, and has the key of the first.
fn keys_of(contents: &Contents) -> BTreeMap<String, Secret> {
    let is_midway = contents.settings.get(KEY_BEFORE_ROTATION).is_some_and(|note| !note.is_empty());
    let alone =
        |(path, text): (&String, &Secret)| match is_midway && (path.ends_with("ca.crt") || path.ends_with("sa.pub")) {
            true => (path.clone(), Secret::new(Certificate::first_of(text.expose()))),
            false => (path.clone(), text.clone()),
        };
    contents.files.iter().map(alone).collect()
}

fn is_intact(machine: &Machine) -> bool {
    let facts = machine.facts;
    // A restore that was cut off may have left the manifests where it holds them.
    let has = |path: &str| facts.files.contains_key(path) || facts.files.contains_key(&held_manifest(path));
    let has_moved = facts.lost_address().is_some() || facts.record.is_set(Key::Readdress);
    let is_member = !facts.record.is_unfinished();
    has(API_MANIFEST) && has(ETCD_MANIFEST) && is_member && !has_moved
}

pub(super) fn identity(world: &World, source: &Source) -> Option<Identity> {
    match source {
        Source::Backup(contents, _) => {
            let ca = Certificate::parse(contents.files.get(CA_CERTIFICATE)?.expose())?.key_hash;
            Some(Identity { ca, id: Some(contents.cluster_id.clone()) })
        }
        // A master that was reset no longer knows its cluster.
        Source::Survivor(index, _) => Identity::of(world.machine(*index)?.facts)
            .or_else(|| world.facts.identity.clone())
            .or_else(|| world.machines.iter().find_map(|machine| Identity::of(machine.facts))),
    }
}

fn holds_data(machine: &Machine) -> bool {
    machine.is_master() && (machine.facts.etcd_data || machine.facts.etcd_aside)
}

/// `script`, behind the functions that find and read etcd's data.
fn reading_data(world: &World, machine: &Machine, source: &Source, script: Script) -> WithEtcdutl {
    let folder = match source {
        // The reset of a master that is not whole moves its data, to where it is found as the newest that was set aside.
        Source::Survivor(index, Some(folder)) if *index == machine.index => {
            let moves = !is_intact(machine) && Path::new(folder) == Path::new(world.spec.etcd_folder());
            if moves { "" } else { folder }
        }
        _ => "",
    };

    let library = script!("cluster/membership/aside-lib")
        .then(script!("backup/restore-lib"))
        .var("config", kubeadm::cluster_document(&world.spec.config, world.spec.version, machine))
        .var("cluster_id", identity(world, source).and_then(|identity| identity.id).unwrap_or_default())
        .var("folder", folder);
    WithEtcdutl { script: kubeadm::with_static_pods(world, machine, script.behind(library)), arch: machine.arch() }
}

/// No master is stopped for data that is not the cluster's, or not its newest.
fn vet(plan: &mut Plan, world: &World, source: &Source, seed: &Machine) -> StepId {
    let is_picked = matches!(source, Source::Survivor(_, Some(_)));
    let holders =
        world.machines.iter().filter(|machine| machine.index == seed.index || holds_data(machine) && !is_picked);
    let found = Found::default();
    let inspect = |machine: &Machine| {
        let action =
            InspectEtcd(reading_data(world, machine, source, script!("backup/restore-inspect")), found.clone());
        plan.add(Step::new(machine.index, "inspect", "read how new its copy of etcd's data is", action).unchanging())
    };
    let inspected: Vec<_> = holders.map(inspect).collect();
    let keys = world.machines.iter().find(|machine| machine.facts.is_control_plane() && machine.facts.ca.is_some());
    let action = VetSurvivor {
        found,
        keys: keys.map(|machine| machine.index),
        store_keys: (!is_intact(seed)).then(|| kubeadm::running(world, seed, script!("backup/restore-keys"))),
        own_folder: world.spec.etcd_folder().into(),
    };
    let summary = "check that its data is the cluster's newest";
    plan.add(Step::new(seed.index, "vet", summary, action).unchanging().needs(inspected))
}

/// A backup of the state that is about to be replaced, unless an earlier try has begun to replace it.
fn save(world: &World, seed: &Machine, masters: &[&Machine], command: &str) -> Vec<Step> {
    let has_begun = |master: &&Machine| restoring::is_marked(master.facts) || master.facts.record.is_pending("restore");
    let holders = masters.iter().filter(|master| master.facts.etcd_data && master.facts.has_etcd_pod());
    let best = holders.min_by_key(|master| (!master.facts.etcd_healthy, master.index != seed.index));
    let best = best.filter(|_| !masters.iter().any(has_begun));
    before::steps(world, best.copied(), Before::Restore, command, None)
}

/// With no `command`, the note is dropped, and with `frees` the control plane runs on what it has.
fn mark(world: &World, machine: &Machine, source: &Source, command: &str, frees: bool) -> Step {
    let script = script!("backup/restore-mark").var("command", command).flag("frees", frees);
    let summary = if command.is_empty() { "end the earlier restore" } else { "note that a restore has begun" };
    Step::script(machine.index, "mark", summary, reading_data(world, machine, source, script).script)
}

/// Where etcd has a majority, `--from` has nothing to restore. `None` goes on all the same.
fn beside_a_majority(world: &World, seed: &Machine, source: &Source) -> Option<Result<Vec<Step>, Problem>> {
    let is_marked = restoring::is_marked(seed.facts);
    // A restore that was cut off after this round has left the survivor as the only member.
    let is_alone = seed.is_member() && world.cluster.is_some_and(|cluster| cluster.etcd.len() == 1);
    let healthy = world.etcd().into_iter().filter(|member| member.healthy);
    let why = match world.cluster {
        None if !world.facts.etcd_has_a_majority() => return None,
        _ if is_alone && is_marked && !is_intact(seed) => return None,
        _ if is_marked && seed.facts.etcd_healthy => return Some(Ok(vec![mark(world, seed, source, "", true)])),
        _ if is_alone => return Some(Ok(Vec::new())),
        None => format!("there is nothing to restore: {}", world.facts.advice_on_silence()),
        Some(_) => format!(
            "a majority of etcd is healthy ({}), so there is nothing to restore. Run `kbs up`, which joins a master that fell out",
            healthy.map(|member| member.label().to_owned()).join(", ")
        ),
    };
    Some(Err(seed.refusal("RestoreSource", why)))
}

/// `command` is the one that would finish this restore, should it be cut off.
pub fn plan(world: &World, source: &Source, force: bool, command: &str) -> Result<Plan, Failure> {
    planned(world, source, force, command, None)
}

/// With `rollback`, which names the backup, every master is built anew, so it may run another minor now.
pub(super) fn planned(
    world: &World,
    source: &Source,
    force: bool,
    command: &str,
    rollback: Option<&str>,
) -> Result<Plan, Failure> {
    if let Source::Backup(contents, _) = source {
        refusals::of_layout(world, contents).map_or(Ok(()), Err)?;
    }
    let mut plan = Plan { without_majority: true, ..Plan::default() };
    let masters: Vec<_> = world.machines.iter().filter(|machine| machine.is_master()).collect();
    let seed = match source {
        // The one that speaks for a running cluster knows whom that has revoked.
        Source::Backup(..) => masters.iter().min_by_key(|machine| {
            (!is_intact(machine), world.cluster.is_some_and(|cluster| cluster.via != machine.index))
        }),
        Source::Survivor(index, _) => masters.iter().find(|machine| machine.index == *index),
    };
    let Some(seed) = seed else {
        let message = "there is no master to restore on: it must be listed under `masters`, and be reachable";
        let reason = Problem::refused("MasterAway", message);
        return Err(Failure(world.absent.iter().map(|(_, why, _)| (*why).clone()).chain([reason]).collect()));
    };
    let mut problems = refusals::of_hosts(&mut plan, world, source, force);
    problems.retain(|problem| rollback.is_none() || problem.code != "UnfitBackup");
    match beside_a_majority(world, seed, source).filter(|_| matches!(source, Source::Survivor(_, None))) {
        Some(Ok(steps)) => return Failure::unless_empty(problems).map(|()| Plan { via: seed.index, steps, ..plan }),
        Some(Err(problem)) => problems.push(problem),
        None => {}
    }
    Failure::unless_empty(problems)?;
    // An API server that does not read the keys of the backup's time cannot read its Secrets.
    let has_same_keys = match source {
        Source::Backup(contents, _) => {
            !seed.facts.files.contains_key(API_MANIFEST)
                || seed.facts.api_flag(ENCRYPTION_FLAG) == api_flag(&world.spec.config, ENCRYPTION_FLAG)
                || contents.files.keys().any(|path| seed.facts.api_flag(ENCRYPTION_FLAG) == Some(path))
        }
        Source::Survivor(..) => true,
    };
    let has_other_ca = |contents: &Contents| {
        let ours = seed.facts.text(CA_CERTIFICATE).map(Certificate::fingerprints);
        let theirs = contents.files.get(CA_CERTIFICATE).map(|pem| Certificate::fingerprints(pem.expose()));
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs)
    };
    // A master's own certificates are then of no use either.
    let changes_ca =
        matches!(source, Source::Backup(contents, _) if has_other_ca(contents) || Change::under_way(world).is_some());
    let in_place = is_intact(seed) && has_same_keys && !changes_ca && rollback.is_none();
    let of_joins = refusals::of_joins(world, source, in_place.then_some(*seed));
    Failure::unless_empty([refusals::of_keys(world, source, in_place.then_some(*seed)), of_joins].concat())?;
    plan.via = seed.index;

    let (snapshot, files) = match source {
        Source::Backup(contents, snapshot) => (Some((*snapshot).clone()), secret_lines(&keys_of(contents))),
        Source::Survivor(..) => (None, Vec::new()),
    };
    let peer = Endpoint { host: seed.address().map(|address| address.to_string()).unwrap_or_default(), port: 2380 };
    let is_brought = |path: &str| matches!(source, Source::Backup(contents, _) if contents.files.contains_key(path));
    let script = script!("backup/restore-etcd")
        .var("peer_url", format!("https://{peer}"))
        .list("shared_files", files)
        .list("needed_keys", KEYS.into_iter().filter(|path| in_place && masters.len() > 1 && !is_brought(path)))
        .flag("in_place", in_place)
        .flag("is_alone", masters.len() == 1)
        .flag("answers", world.cluster.is_some_and(|cluster| cluster.via == seed.index));
    let restore = |check_only| {
        RestoreEtcd(reading_data(world, seed, source, script.clone().flag("check_only", check_only)), snapshot.clone())
    };
    // A cluster that still works loses no master to a restore that could not have succeeded.
    let check = Step::new(seed.index, "check", "try the restore beside etcd's data", restore(true)).unchanging();
    let vetted = snapshot.is_none().then(|| vet(&mut plan, world, source, seed));
    let mut checked = is_intact(seed).then(|| plan.add(check.needs(vetted))).or(vetted);
    plan.chain_all(&mut checked, save(world, seed, &masters, rollback.unwrap_or(command)));
    plan.chain(&mut checked, mark(world, seed, source, command, false));
    let earlier = masters.iter().filter(|other| other.index != seed.index && restoring::is_marked(other.facts));
    plan.side_by_side(&mut checked, earlier.map(|other| mark(world, other, source, "", false)));

    if in_place {
        plan.chain_all(&mut checked, authorities::abandoned(world, seed));
    }
    let kept = in_place.then_some(seed.index);
    let used = masters.iter().filter(|machine| machine.standing != Standing::Fresh && kept != Some(machine.index));
    let stops =
        used.map(|machine| reset(world, machine, Depth::Membership, "stop this master, and set its data aside"));
    let mut last = checked;
    plan.side_by_side(&mut last, stops);
    if !in_place {
        let config = world.spec.uses_balancer().then(|| balancer::config(&world.api_servers(&masters, &[])));
        let openings = Some(crate::cluster::network::openings(world, &world.machines.iter().collect::<Vec<_>>(), &[]));
        let prepared =
            Preparer { balancer: config, openings, ..Preparer::default() }.prepare(&mut plan, world, seed, true, last);
        last = plan.all_of(prepared.steps.into_iter().chain(last));
    }

    let consent = Consent::new("replace the cluster's state on", &seed.host.host, "; the old data is set aside");
    let old_keys = Consent::new("bring back", "the old keys", ", so that whoever held them has access again");
    let is_rotated = identity(world, source).is_some_and(|old| seed.facts.ca.as_ref().is_some_and(|ca| *ca != old.ca));
    let step = Step::new(seed.index, "restore", "restore etcd's data", restore(false));
    plan.chain(&mut last, step.asking([consent]).asking(is_rotated.then_some(old_keys)));
    if !in_place {
        let script = init_script(world, seed, true);
        let occupied = format!("DirAvailable-{}", world.spec.etcd_folder().replace('/', "-"));
        let ignored = match script.value("ignored") {
            Some("all") => "all".into(),
            Some("") | None => occupied,
            Some(others) => format!("{others},{occupied}"),
        };
        let summary = "start the control plane on the restored data";
        plan.chain(&mut last, Step::script(seed.index, "init", summary, script.var("ignored", ignored)));
    }
    plan.chain(&mut last, revive::await_master(seed, "health", world.setting.timeouts.wait, true));
    let proof = reading_data(world, seed, source, script!("backup/restore-prove")).script;
    plan.chain(&mut last, Step::script(seed.index, "prove", "check which data etcd has open", proof).unchanging());
    let picked = if let Source::Survivor(_, folder) = source { *folder } else { None };
    plan.side_by_side(&mut last, masters.iter().filter_map(|master| before::thin_out(master, picked)));
    Ok(plan)
}

/// The last round: the restored Nodes say Ready whether or not they are, so each kubelet must be heard anew.
pub fn hear_from_nodes(world: &World) -> Plan {
    let mut plan = Plan::new(world);
    let in_reach = || world.members().filter(|machine| upkeep::moved(world, machine).is_none());
    let names = in_reach().map(|machine| machine.name.clone()).collect();
    let heard = Step::new(None, "heartbeats", "wait to hear from every kubelet", AwaitHeartbeats(names));
    let heard = plan.add(heard.unchanging());
    let has_network = world.has_pod_network();
    let members: Vec<_> = in_reach().filter(|_| has_network).map(|machine| (machine, None)).collect();
    let mut last = Some(plan.add(Gate::last(world, &members).step().needs([heard])));
    plan.side_by_side(&mut last, before::forget_first_try(world));
    plan
}

//! Turns the encryption of Secrets on or off, or replaces its key, so that every API server can read every Secret
//! throughout. All masters learn a key before any writes with it, and none drops one before every Secret is rewritten.

use super::keys::{self, Key, Unmanaged};
use crate::base::secret::Secret;
use crate::base::{Problem, joined};
use crate::cluster::health::gate::Gate;
use crate::cluster::roll::Roll;
use crate::cluster::{control_plane, etcd_space, notes, settings};
use crate::facts::{API_MANIFEST, ClusterFacts, ENCRYPTION_CONFIG, ENCRYPTION_FLAG};
use crate::graph::{Consent, Disturbs, Plan, Step};
use crate::host::kubeadm;
use crate::inventory::Role;
use crate::kube::{Component, static_pod};
use crate::model::notes::{ENCRYPTED_WITH, ROTATING_FROM};
use crate::model::spec::{api_flag, has_own_keys, patch_of_keys};
use crate::model::{Finding, Machine, World};
use crate::remote::{Script, script};
use serde_json::Value;
use std::collections::BTreeMap;

/// What one master says of its keys.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The file that its API server's flag names, or with no flag kbs's own, if that exists.
    pub file: Option<Secret>,
    /// Random bytes from that master, should a key be needed.
    pub fresh: Secret,
}

/// By the master's index.
pub type Readings = BTreeMap<usize, Reading>;

pub struct Request<'a> {
    pub rotate: bool,
    pub may_change: &'a dyn Fn(usize) -> bool,
}

impl Reading {
    pub fn script() -> Script {
        script!("cluster/security/read-keys")
    }

    pub fn parse(output: &str) -> Self {
        let (fresh, rest) = output.split_once('\n').unwrap_or((output, ""));
        Self { fresh: Secret::new(fresh), file: rest.strip_prefix("found\n").map(Secret::new) }
    }
}

fn masters<'w, 'a>(world: &'w World<'a>) -> impl Iterator<Item = &'w Machine<'a>> {
    world.members().filter(|machine| machine.is_master() && world.cluster.is_some())
}

/// The masters whose keys a plan needs: none, where encryption is no concern of kbs's.
pub fn to_read(world: &World, rotate: bool) -> Vec<usize> {
    let paths = || masters(world).filter_map(|machine| machine.facts.api_flag(ENCRYPTION_FLAG));
    let is_due = match world.inventory.security.encrypt_secrets {
        Some(false) => paths().next().is_some() || world.spec.encrypts(),
        declared => rotate || declared.is_some() || world.spec.encrypts() || paths().any(|at| at == ENCRYPTION_CONFIG),
    };
    masters(world).filter(|_| is_due && !has_own_keys(world.inventory)).map(|machine| machine.index).collect()
}

/// One master, as the steps so far will have left it.
struct Server<'w, 'a> {
    machine: &'w Machine<'a>,
    pod: Value,
    path: Option<&'w str>,
    /// Empty where its file is gone.
    keys: Vec<Key>,
    /// Those of a file whose flag was taken out by hand.
    unused: Vec<Key>,
    /// Whether its process may run with other keys.
    is_stale: bool,
}

enum Obstacle {
    Refusal(Problem),
    /// Secrets are encrypted, by a configuration that kbs leaves alone.
    Elaborate(Problem),
}

impl<'w, 'a> Server<'w, 'a> {
    fn of(machine: &'w Machine<'a>, pod: Value, reading: &Reading) -> Result<Self, Obstacle> {
        let (facts, path) = (machine.facts, machine.facts.api_flag(ENCRYPTION_FLAG));
        let refusal = |why: &str| machine.refusal("EncryptionKeys", format!("{} {why}", path.unwrap_or(API_MANIFEST)));
        let elaborate = "has a KMS or covers more than Secrets, so kbs does not change it. Declare it in `files` and \
                         `kubeadm.cluster`, and change it there";
        let keys = match path.map(|_| reading.file.as_ref().map(|file| keys::parse(file.expose()))) {
            None => vec![Key::Identity],
            Some(None) => Vec::new(),
            Some(Some(Ok(keys))) => keys,
            Some(Some(Err(Unmanaged::Elaborate { encrypts_secrets: true }))) => {
                return Err(Obstacle::Elaborate(refusal(elaborate)));
            }
            Some(Some(Err(Unmanaged::Elaborate { .. }))) => return Err(Obstacle::Refusal(refusal(elaborate))),
            Some(Some(Err(Unmanaged::Unreadable))) => {
                let why = "is damaged. Move it away, and `kbs up` writes it again from the other masters' keys";
                return Err(Obstacle::Refusal(refusal(why)));
            }
        };
        let process = facts.vitals.processes.get(&Component::ApiServer);
        let is_stale = path.is_some_and(|path| facts.is_unread(path, Component::ApiServer))
            || process.is_some_and(|process| process.flag(ENCRYPTION_FLAG) != path);
        let unused = reading.file.as_ref().filter(|_| path.is_none()).and_then(|file| keys::parse(file.expose()).ok());
        Ok(Self { machine, pod, path, keys, unused: unused.unwrap_or_default(), is_stale })
    }

    fn writes_with(&self, key: &Key) -> bool {
        !self.is_stale && self.keys.first() == Some(key)
    }

    /// With no `keys`, it runs without the flag.
    fn restart(&mut self, world: &World, name: &'static str, what: &str, keys: Option<Vec<Key>>) -> Option<Step> {
        let path = keys.as_ref().map(|_| ENCRYPTION_CONFIG);
        if !self.is_stale && self.path == path && keys.as_ref().is_none_or(|keys| *keys == self.keys) {
            return None;
        }
        let bare = static_pod::without_flag(self.pod.clone(), ENCRYPTION_FLAG);
        if self.path != path {
            self.pod = static_pod::with_values(bare, &Vec::from_iter(path.map(|path| (ENCRYPTION_FLAG, path))));
        }
        let text = keys.as_deref().map(keys::render).unwrap_or_default();
        let drops = self.keys.iter().any(|key| keys.as_ref().is_none_or(|keys| !keys.contains(key)));
        let write = script!("cluster/security/write-keys").var("keys", text).flag("drops", drops);
        let script = control_plane::restart_api_server(&self.pod, self.path != path, ENCRYPTION_CONFIG, write);
        let script = kubeadm::with_static_pods(world, self.machine, script.then(script!("cluster/security/end-keys")));
        (self.path, self.keys, self.is_stale) = (path, keys.unwrap_or(vec![Key::Identity]), false);
        Some(
            Step::script(self.machine.index, name, format!("{what}; restart kube-apiserver"), script)
                .disturbing(Disturbs::ControlPlane),
        )
    }
}

/// `first`, and then those of `rest` that it lacks.
fn followed_by<'k>(first: &[Key], rest: impl IntoIterator<Item = &'k Key>) -> Vec<Key> {
    let mut all = first.to_vec();
    rest.into_iter().for_each(|key| all.extend((!all.contains(key)).then(|| key.clone())));
    all
}

/// Every key that a master has. A new one never takes the place of one that is lost.
fn known_keys(cluster: &ClusterFacts, servers: &[Server]) -> Result<Vec<Key>, Problem> {
    let known = followed_by(&[], servers.iter().flat_map(|server| server.keys.iter().chain(&server.unused)));
    if let Some(twice) = known.iter().find(|key| known.iter().any(|other| key.clashes_with(other))) {
        let name = twice.name();
        let message =
            format!("the masters have different keys named {name}. Give all the file that can read the Secrets");
        return Err(Problem::refused("EncryptionKeys", message));
    }
    let in_use = cluster.noted(ENCRYPTED_WITH).filter(|name| *name != Key::Identity.name());
    let is_lost = in_use.is_some_and(|name| known.iter().all(|key| key.name() != name));
    if is_lost || known.iter().all(|key| *key == Key::Identity) && servers.iter().any(|server| server.keys.is_empty()) {
        let message = format!(
            "no master has the key that Secrets are encrypted with. Restart no API server, and put {ENCRYPTION_CONFIG} \
             back; a backup has it in cluster.json"
        );
        return Err(Problem::refused("EncryptionKeys", message));
    }
    Ok(known)
}

/// The masters whose API server may be running, or may come back, and would miss a stage.
fn left_out(world: &World, request: &Request) -> Vec<String> {
    let hosts = &world.inventory.hosts;
    let absent = world.absent.iter().map(|(index, ..)| &hosts[*index]).filter(|host| host.role == Role::Master);
    let unlisted =
        world.unlisted().into_iter().filter(|node| node.role() == Role::Master).map(|node| node.name.clone());
    let limited = masters(world).filter(|machine| !(request.may_change)(machine.index)).map(|machine| machine.host);
    let is_outside = |machine: &&Machine| !machine.is_member() && machine.facts.files.contains_key(API_MANIFEST);
    let outside = world.machines.iter().filter(is_outside).map(|machine| machine.host);
    absent.chain(limited).chain(outside).map(|host| host.host.clone()).chain(unlisted).collect()
}

/// The key that Secrets end up under. A rotation that has begun makes its key once, whichever command goes on with it.
fn target(cluster: &ClusterFacts, known: &[Key], rotate: bool, fresh: &Secret) -> (Key, Option<String>) {
    let named = || known.iter().filter(|key| **key != Key::Identity);
    let newest = named().filter(|key| key.generation().is_some()).max_by_key(|key| key.generation()).or(named().next());
    match newest {
        Some(key) if cluster.noted(ROTATING_FROM).map_or(!rotate, |from| from != key.name()) => (key.clone(), None),
        old => (Key::after(known, fresh.clone()), old.map(|key| key.name().into())),
    }
}

pub fn rotation_obstacle(world: &World) -> Option<String> {
    let is_on = masters(world).any(|machine| machine.facts.api_flag(ENCRYPTION_FLAG).is_some());
    if has_own_keys(world.inventory) {
        return Some(format!(
            "the inventory sets --{ENCRYPTION_FLAG} itself. To have kbs look after the keys, replace that flag with \
             `security.encrypt_secrets: true`"
        ));
    }
    let advice =
        "Secrets are not to be encrypted, so there is no key. Set `security.encrypt_secrets: true`, and run `kbs up`";
    (!world.inventory.security.encrypt_secrets.unwrap_or(is_on)).then(|| advice.into())
}

/// Has no steps where all is as it should be.
pub fn plan(world: &World, readings: &Readings, request: &Request) -> Result<Plan, Problem> {
    let mut plan = Plan::new(world);
    if let Some(why) = rotation_obstacle(world).filter(|_| request.rotate) {
        return Err(Problem::refused("EncryptionKeys", why));
    }
    let Some((cluster, any)) = world.cluster.zip(readings.values().next()) else { return Ok(plan) };
    let on = world.inventory.security.encrypt_secrets != Some(false);
    let pod = |machine: &Machine| machine.facts.static_pod(Component::ApiServer);
    let read =
        masters(world).filter_map(|machine| Some(Server::of(machine, pod(machine)?, readings.get(&machine.index)?)));
    let mut servers = match read.collect::<Result<Vec<_>, _>>() {
        Ok(servers) => servers,
        Err(Obstacle::Elaborate(_)) if on && !request.rotate => return Ok(plan),
        Err(Obstacle::Elaborate(problem) | Obstacle::Refusal(problem)) => return Err(problem),
    };
    let without_pod = masters(world).find(|machine| pod(machine).is_none());
    let without_pod = without_pod.map(|machine| {
        machine.refusal("EncryptionKeys", "its API server's manifest cannot be read. `kbs up` writes it again")
    });
    // The keys that it has may be the only ones, so nothing is judged until the main round has mended it.
    if let Some(problem) = without_pod {
        let is_due = request.rotate || !on || cluster.noted(ENCRYPTED_WITH).is_none() || !world.spec.encrypts();
        return if is_due { Err(problem) } else { Ok(plan) };
    }
    // One that has lost its keys cannot start again until it has them back.
    servers.sort_by_key(|server| !server.keys.is_empty());
    let known = known_keys(cluster, &servers)?;
    let (key, replaced) = if on { target(cluster, &known, request.rotate, &any.fresh) } else { (Key::Identity, None) };

    let mut roll = Roll::default();
    let rotating = replaced.as_deref().or(cluster.noted(ROTATING_FROM));
    let is_rewritten =
        servers.iter().all(|server| server.writes_with(&key)) && cluster.noted(ENCRYPTED_WITH) == Some(key.name());
    let mut steps = Vec::new();
    if !is_rewritten {
        let notes = [(ROTATING_FROM, rotating.unwrap_or("")), (ENCRYPTED_WITH, "")];
        steps.extend(notes::note(cluster, "note that the Secrets' key is changing", &notes));
        steps.extend(rewriting(world, cluster, &mut servers, &known, &key));
    }
    let what = if on { format!("keep only the key {}", key.name()) } else { "drop the keys for Secrets".into() };
    let ending =
        |server: &mut Server| server.restart(world, "keys-drop", &what, on.then(|| vec![key.clone(), Key::Identity]));
    // A master that joins takes its flag from the ConfigMap, and the file from a master that still has the flag.
    let flag = on.then_some(ENCRYPTION_CONFIG);
    steps.extend(settings::store_api_flag(cluster, ENCRYPTION_FLAG, flag).filter(|_| is_rewritten || !on));
    steps.extend(servers.iter_mut().filter_map(ending));
    steps.extend(rotating.map(|_| notes::noting("note that the rotation is done", &[(ROTATING_FROM, "")])));
    if steps.is_empty() {
        return Ok(plan);
    }

    let left_out = left_out(world, request);
    if !left_out.is_empty() {
        let message = format!(
            "the encryption of Secrets changes only on all masters together, and this run does not reach {} as a \
             member. List each master and bring it back, or drain it. Then run the command again, with no --limit",
            joined(left_out, ", ")
        );
        return Err(Problem::refused("EncryptionKeys", message));
    }
    let decrypts = !on && !is_rewritten && known.iter().any(|key| *key != Key::Identity);
    let consent = decrypts
        .then(|| Consent::new("decrypt", "every Secret", ", so that etcd and its backups hold them in plain text"));
    steps[0].consent.extend(consent);
    steps.into_iter().for_each(|step| _ = roll.add(&mut plan, world, step));
    roll.check(&mut plan, Gate::between(world, &[]));
    Ok(plan)
}

/// Up to the point where every Secret is stored under `key`, and etcd holds nothing older.
fn rewriting(world: &World, cluster: &ClusterFacts, servers: &mut [Server], known: &[Key], key: &Key) -> Vec<Step> {
    let (name, all) = (key.name(), followed_by(known, [key, &Key::Identity]));
    let usual = servers.iter().find(|server| server.path.is_some() && !server.keys.is_empty());
    let usual = usual.map_or(vec![Key::Identity], |server| server.keys.clone());
    let mut steps = Vec::new();
    for server in servers.iter_mut() {
        let own = if server.path.is_some() && !server.keys.is_empty() { &server.keys } else { &usual };
        let what = format!("let it read Secrets under the keys {}", joined(all.iter().map(Key::name), ", "));
        steps.extend(server.restart(world, "keys-read", &what, Some(followed_by(own, &all))));
    }
    let is_plain = *key == Key::Identity;
    steps.extend(settings::store_api_flag(cluster, ENCRYPTION_FLAG, Some(ENCRYPTION_CONFIG)).filter(|_| !is_plain));
    let how = if is_plain { "unencrypted".into() } else { format!("under the key {name}") };
    for server in servers {
        let keys = followed_by(std::slice::from_ref(key), &server.keys);
        steps.extend(server.restart(world, "keys-write", &format!("let it write Secrets {how}"), Some(keys)));
    }
    let rewrite = script!("cluster/security/rewrite-secrets");
    steps.push(Step::script(None, "secrets", format!("store every Secret again, {how}"), rewrite));
    steps.extend(etcd_space::purge(world));
    steps.push(notes::noting(&format!("note that every Secret is {how}"), &[(ENCRYPTED_WITH, name)]));
    steps
}

/// For `status`, which reads no keys.
pub fn findings(world: &World) -> Option<Finding> {
    let cluster = world.cluster?;
    let is_cut = cluster.noted(ROTATING_FROM).is_some()
        || cluster.noted(ENCRYPTED_WITH).is_none()
            && masters(world).any(|machine| machine.facts.api_flag(ENCRYPTION_FLAG) == Some(ENCRYPTION_CONFIG));
    (is_cut && !has_own_keys(world.inventory))
        .then(|| Finding::warning("Encryption", "a change of the Secrets' key is not finished", "run `kbs up`"))
}

/// For `doctor`: Secrets that are plain, though the inventory does not ask for that.
pub fn lack(world: &World) -> Option<Finding> {
    let declared = world.inventory.security.encrypt_secrets;
    let has_flag = |machine: &Machine| machine.facts.api_flag(ENCRYPTION_FLAG).is_some();
    let is_plain = world.cluster.is_some_and(|cluster| api_flag(&cluster.config, ENCRYPTION_FLAG).is_none())
        && !masters(world).any(has_flag);
    let fix = match declared {
        Some(_) => "run `kbs up`, which restarts each API server in turn",
        None => {
            "add `security: {encrypt_secrets: true}` to the inventory, and run `kbs up`, which restarts each API server \
             in turn. With `false` there, they stay as they are"
        }
    };
    (is_plain && declared != Some(false) && !has_own_keys(world.inventory))
        .then(|| Finding::warning("Encryption.Off", "Secrets are not encrypted in etcd", fix))
}

/// The masters whose keys open Secrets in an external etcd, which outlives them.
pub fn keepers_for_external_etcd(world: &World) -> Vec<usize> {
    let has_keys = |machine: &&Machine| machine.facts.api_flag(ENCRYPTION_FLAG) == Some(ENCRYPTION_CONFIG);
    world.machines.iter().filter(has_keys).filter(|_| !world.spec.stacked()).map(|machine| machine.index).collect()
}

/// A configuration of the user's own takes the place of kbs's only if it has the key that Secrets are stored under.
pub fn handover_refusal(world: &World) -> Option<Problem> {
    let cluster =
        world.cluster.filter(|cluster| api_flag(&cluster.config, ENCRYPTION_FLAG) == Some(ENCRYPTION_CONFIG))?;
    let name = cluster.noted(ENCRYPTED_WITH).filter(|name| *name != Key::Identity.name())?;
    let names_it = |machine: &Machine| {
        machine.settings.files.iter().any(|file| String::from_utf8_lossy(&file.content).contains(name))
    };
    let message = format!(
        "the inventory sets --{ENCRYPTION_FLAG} itself, and Secrets are stored under kbs's key {name}. Copy that key \
         from {ENCRYPTION_CONFIG} into your file, and list the file in `files`. Or first run `kbs up` without the flag and \
         with `security: {{encrypt_secrets: false}}`"
    );
    // A patch leaves the cluster's settings as they are, and may add a second flag. The last one counts.
    let flag = format!("--{ENCRYPTION_FLAG}=");
    let reads_kbss = |machine: &Machine| {
        let last = machine.facts.text(API_MANIFEST).and_then(|text| text.rsplit_once(&flag));
        last.is_some_and(|(_, file)| file.starts_with(ENCRYPTION_CONFIG))
    };
    let is_patched = patch_of_keys(world.inventory).is_some_and(|text| !text.contains(ENCRYPTION_CONFIG));
    let is_replaced = !world.spec.encrypts() || is_patched && masters(world).any(reads_kbss);
    (has_own_keys(world.inventory) && is_replaced && !masters(world).all(names_it))
        .then(|| Problem::refused("EncryptionKeys", message))
}

//! Moves an external etcd's data onto the masters. The external one is left as it is.
//!
//! Its members admit no peer without a certificate from their CA, whose key kbs does not have. So every API server
//! turns away from it, the first master takes a snapshot, and the others join that one member by member.

use crate::backup::etcd_data::WithEtcdutl;
use crate::base::{Failure, Problem, joined, yaml};
use crate::cluster::control_plane::{Renderings, compare};
use crate::cluster::health::gate::Gate;
use crate::cluster::membership::invitation::secret_lines;
use crate::cluster::membership::prepare;
use crate::cluster::revive;
use crate::facts::Key;
use crate::graph::{Context, Disturbs, Plan, Step, Work};
use crate::host::kubeadm;
use crate::inventory::Endpoint;
use crate::kube::{Component, static_pod};
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use anyhow::Result;
use itertools::Itertools;

const STAGED: &str = "/var/lib/kbs/etcd-move";

/// Its place in the order of members, and their number, once all that it needs is on the host.
fn place(machine: &Machine) -> Option<(usize, usize)> {
    let mark = machine.facts.record.all(Key::Migrate).find_map(|mark| mark.strip_prefix("etcd-staged "))?;
    mark.split(' ').filter_map(|number| number.parse().ok()).collect_tuple()
}

fn has(machine: &Machine, mark: &str) -> bool {
    machine.facts.record.has(Key::Migrate, mark)
}

/// Whether an API server has turned away from the external etcd, and a master has yet to get its own.
pub fn is_cut_over(world: &World) -> bool {
    let staged = || world.machines.iter().filter(|machine| place(machine).is_some());
    staged().any(|master| has(master, "etcd-fenced")) && staged().any(|master| !has(master, "etcd-joined"))
}

fn on(world: &World, master: &Machine, script: Script) -> Script {
    let script = script.behind(script!("kube/snapshot-lib").then(script!("migration/etcd/move-lib")));
    kubeadm::with_static_pods(world, master, script.var("staged", STAGED).var("config", ""))
}

fn with_etcdutl(world: &World, master: &Machine, is_trial: bool) -> Seed {
    let script = script!("migration/etcd/seed").flag("is_trial", is_trial).behind(script!("backup/restore-lib"));
    let script = on(world, master, script.var("folder", "").var("cluster_id", ""));
    Seed(WithEtcdutl { script, arch: master.arch() })
}

struct Seed(WithEtcdutl);

impl Work for Seed {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        self.0.run(cx, async |script| cx.change(&script).await).await
    }
}

/// Takes etcd's new CA from the first master, where this is another.
struct Stage(Script, Option<usize>);

impl Work for Stage {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let paths = ["crt", "key"].map(|ending| format!("{STAGED}/pki/etcd/ca.{ending}"));
        let files = match self.1 {
            Some(first) => cx.run.fleet.kube(first).read_files(&paths.each_ref().map(String::as_str)).await?,
            None => Default::default(),
        };
        cx.change(&self.0.clone().list("authority", secret_lines(&files))).await
    }
}

/// `world` has the settings that run but for etcd's place, and `renderings` are made from those.
pub fn plan(world: &World, renderings: &Renderings) -> Result<Plan, Failure> {
    let (mut plan, mut last) = (Plan::running(world)?, None);
    let masters: Vec<_> = world.members().filter(|machine| machine.facts.is_control_plane()).collect();
    if masters.iter().any(|master| has(master, "etcd-fenced")) {
        return Ok(plan);
    }
    let peer = |master: &Machine| {
        let url = Endpoint { host: joined(master.address(), ""), port: 2380 };
        format!("{}=https://{url}", master.name)
    };
    for (at, master) in masters.iter().enumerate() {
        let refused =
            |why: &str| master.refusal("KubeadmSettings", format!("kubeadm writes no manifest for etcd: {why}"));
        let rendering = renderings.get(&master.index).ok_or_else(|| refused("it was not asked"))?;
        let compared = compare(world, master, Some(rendering.as_ref().map_err(|why| refused(why))?));
        let pod = |component| compared.iter().find(|one| one.component == component).map(|one| one.merged.pod.clone());
        let (api, etcd) =
            pod(Component::ApiServer).zip(pod(Component::Etcd)).ok_or_else(|| refused("its dry run has none"))?;
        let members = joined(masters[..=at].iter().map(|one| peer(one)), ",");
        let joining = [("initial-cluster", members.as_str()), ("initial-cluster-state", "existing")];
        let etcd = static_pod::with_values(etcd, &joining[..if at == 0 { 1 } else { 2 }]);
        let mut config = world.spec.config.clone();
        config["certificatesDir"] = format!("{STAGED}/pki").into();
        let script = on(world, master, script!("migration/etcd/stage"))
            .var("config", kubeadm::master_documents(world, master, &config, world.spec.version))
            .var("api_manifest", yaml(&api))
            .var("etcd_manifest", yaml(&etcd))
            .var("data", world.spec.etcd_folder())
            .var("place", format!("{at} {}", masters.len()));
        let work = Stage(script, (at > 0).then_some(masters[0].index));
        let stage = Step::new(master.index, "etcd-stage", "make etcd's certificates and manifest", work);
        plan.chain_all(&mut last, [prepare::images(world, master, "", false), stage]);
    }
    let Some(first) = masters.first() else { return Ok(plan) };
    let trial =
        Step::new(first.index, "etcd-trial", "try a snapshot of the external etcd", with_etcdutl(world, first, true));
    plan.chain(&mut last, trial.unchanging());
    cut_over(&mut plan, world, &masters, last);
    plan.add_on_success(Gate::between(world, &[]).step());
    Ok(plan)
}

fn cut_over(plan: &mut Plan, world: &World, masters: &[&Machine], mut last: Option<usize>) {
    let due: Vec<_> = masters.iter().filter(|master| !has(master, "etcd-joined")).collect();
    let fence = |master: &&&Machine| {
        let script = on(world, master, script!("migration/etcd/fence"));
        Step::script(master.index, "etcd-fence", "turn the API server away from the external etcd", script)
            .disturbing(Disturbs::ControlPlane)
    };
    plan.side_by_side(&mut last, due.iter().map(fence));
    for master in due {
        let step = match masters.first().filter(|first| first.index != master.index) {
            None => Step::new(
                master.index,
                "etcd-seed",
                "start etcd on a snapshot of the external one",
                with_etcdutl(world, master, false),
            ),
            Some(first) => {
                let first = Endpoint { host: joined(first.address(), ""), port: 2379 };
                Step::script(
                    master.index,
                    "etcd-join",
                    "add its etcd member",
                    on(world, master, script!("migration/etcd/join")).var("first", first),
                )
            }
        };
        plan.chain_all(
            &mut last,
            [
                step.disturbing(Disturbs::ControlPlane),
                revive::await_master(master, "health", world.setting.timeouts.wait, true),
            ],
        );
    }
}

/// Goes on after a cut, with no API.
pub fn resume(world: &World) -> Result<Plan, Failure> {
    let mut masters: Vec<_> = world.machines.iter().filter(|machine| place(machine).is_some()).collect();
    masters.sort_by_key(|master| place(master));
    // One that is missing might still write to the external etcd, or hold the only copy of later writes.
    if masters.iter().filter_map(|master| place(master)).any(|(_, count)| count != masters.len()) {
        let why = "etcd's move is unfinished, and needs every master that began it. List each, and bring it back. If one \
            is gone for good, run `kbs restore --from HOST` on a master that has its etcd. If none has, the data is in the external one";
        let absent = world.absent.iter().map(|(_, why, _)| (*why).clone());
        return Err(Failure(absent.chain([Problem::refused("MasterAway", why)]).collect()));
    }
    let mut plan =
        Plan { without_majority: true, via: masters.first().map_or(0, |first| first.index), ..Plan::default() };
    cut_over(&mut plan, world, &masters, None);
    Ok(plan)
}

//! A session as the driver of procedures uses it.

use super::Session;
use crate::artifacts::{POLICY_ENFORCER, Store};
use crate::base::{Activity, Failure, InStep, Problem, Version, table};
use crate::cluster::addons;
use crate::cluster::control_plane::{self, Rendering, Renderings};
use crate::cluster::evict::Evict;
use crate::cluster::up::Request;
use crate::facts::Facts;
use crate::graph::{Consent, Plan, Step};
use crate::host::dry_run;
use crate::inventory::Inventory;
use crate::model::{Machine, Setting, World};
use crate::procedure::driver::{Driver, Runner};
use crate::procedure::{Later, Reader};
use crate::remote::{Script, seat};
use serde_json::json;
use std::collections::BTreeMap;

impl Reader for Session<'_> {
    fn inventory(&self) -> &Inventory {
        &self.fleet.inventory
    }

    fn store(&self) -> &Store {
        &self.store
    }

    fn setting(&self, version: Version) -> Setting {
        let lacks_enforcer = self.store.bundle_lacks(POLICY_ENFORCER);
        Setting { version, bundled: self.store.has_bundle(), lacks_enforcer, timeouts: self.fleet.timeouts }
    }

    fn read<'a>(
        &'a self,
        summary: Option<&'a str>,
        scripts: BTreeMap<usize, Script>,
    ) -> Later<'a, Result<BTreeMap<usize, String>, Failure>> {
        Box::pin(async move {
            let read = async |index: usize| {
                let (remote, script) = (&self.fleet.remotes[index], &scripts[&index]);
                let start = |what| Activity::start(&self.app.events, Some(remote.name()), script.name(), what, vec![]);
                let output = match summary.map(start) {
                    Some(activity) => activity.end(remote.read_slowly(script).await),
                    None => remote.read_slowly(script).await,
                };
                output.in_step(script.name()).map(|output| (index, output))
            };
            let results = self.fleet.each(scripts.keys().copied(), read).await;
            Failure::unless_empty(results.iter().filter_map(|result| result.as_ref().err().cloned()).collect())?;
            Ok(results.into_iter().flatten().collect())
        })
    }

    fn dry_run<'a>(
        &'a self,
        machine: &'a Machine,
        script: Script,
        may_keep: fn(&str) -> bool,
    ) -> Later<'a, Result<String, Failure>> {
        Box::pin(async move { Ok(self.ask_kubeadm(machine, &script, may_keep).await.in_step(script.name())?) })
    }

    fn renderings<'a>(&'a self, world: &'a World) -> Later<'a, Renderings> {
        Box::pin(async {
            let scripts = control_plane::rendering_scripts(world);
            let ask = async |at: usize| {
                let may_keep = |output: &str| Rendering::may_keep(output, &world.inventory.secrets);
                let output = self.ask_kubeadm(world.machine(at)?, &scripts[&at], may_keep).await;
                Some((at, Rendering::parse(output)))
            };
            self.fleet.each(scripts.keys().copied(), ask).await.into_iter().flatten().collect()
        })
    }

    fn reviewed<'a>(&'a self, world: &'a World, request: &'a Request) -> Later<'a, Result<Request, Problem>> {
        Box::pin(async {
            let mut request = request.clone();
            if !request.joins_only {
                request.addons = addons::gather(&self.store, world).await.in_step("manifests")?;
            }
            if let Some(cluster) = world.cluster {
                let kube = self.fleet.kube(cluster.via);
                request.review = addons::review(&kube, &self.store, world, &request.of_addons(world)).await;
            }
            Ok(request)
        })
    }

    fn mind_evictions<'a>(&'a self, plan: &'a mut Plan) -> Later<'a, Result<(), Problem>> {
        Box::pin(async {
            for (node, consent) in self.losses(plan).await? {
                let evicts = |step: &&mut Step| step.does().is_some_and(|evict: &Evict| evict.node == node);
                plan.steps.iter_mut().find(evicts).into_iter().for_each(|step| step.consent.push(consent.clone()));
            }
            Ok(())
        })
    }
}

impl Runner for Session<'_> {
    async fn survey(&self, needed: &dyn Fn(usize) -> bool) -> Result<Facts, Failure> {
        Session::survey(self, needed).await
    }

    async fn is_unlocked(&self) -> bool {
        self.lock.lock().await.is_none()
    }

    async fn agree(&self, facts: &Facts, plan: &Plan, later: &[Consent]) -> Result<(), Failure> {
        self.warn(plan);
        self.electorate(facts, plan).await?;
        Ok(self.ask(plan.consent().chain(later)).await?)
    }

    async fn execute(&self, facts: &Facts, plan: &Plan) -> Result<(), Failure> {
        Session::execute(self, facts, plan).await
    }
}

impl Session<'_> {
    pub fn previewing(self, is_preview: bool) -> Self {
        Self { is_preview, ..self }
    }

    /// kubeadm runs only if one of its inputs has changed since this machine last asked.
    async fn ask_kubeadm(
        &self,
        machine: &Machine<'_>,
        script: &Script,
        may_keep: impl Fn(&str) -> bool,
    ) -> anyhow::Result<String> {
        let (name, inputs) = (format!("{} on {}", script.name(), seat(machine.host)), dry_run::inputs(machine, script));
        if let Some(kept) = inputs.as_ref().and_then(|inputs| self.store.recall(&name, inputs)) {
            return Ok(kept);
        }
        let output = self.fleet.remotes[machine.index].read(script).await?;
        if let Some(inputs) = inputs.filter(|_| may_keep(&output)) {
            // One that cannot be kept is only asked for again.
            let _ = self.store.remember(&name, &inputs, &output);
        }
        Ok(output)
    }

    pub async fn drive(&self, driver: &mut Driver<'_, Self>) -> Result<(), Failure> {
        if self.is_preview { self.preview(driver).await } else { driver.run().await }
    }

    /// Prints the stages, and the changes of those that can be planned now.
    async fn preview(&self, driver: &mut Driver<'_, Self>) -> Result<(), Failure> {
        driver.preview().await?;
        let (mut whole, mut stages, mut rows) = (Plan::default(), Vec::new(), Vec::new());
        for (at, stage) in driver.procedure.stages().into_iter().enumerate() {
            let changes = driver.plans.get(at).map(|plan| plan.changes().count());
            stages.push(json!({"name": stage.name, "summary": stage.summary, "changes": changes}));
            rows.push(vec![
                stage.name.into(),
                changes.map_or("later".into(), |count| count.to_string()),
                stage.summary,
            ]);
        }
        // These steps are only shown, so it does not matter that their numbers move.
        for plan in driver.plans.iter().cloned() {
            whole.steps.extend(plan.steps);
            whole.warnings.extend(plan.warnings);
            whole.problems.extend(plan.problems);
        }
        self.app.field("stages", stages);
        if whole.changes().next().is_some() {
            self.app.remark(table(&["STAGE", "CHANGES", "WORK"], &rows));
            self.app.remark("");
        }
        self.show(&driver.facts, &whole);
        Failure::unless_empty(whole.problems)
    }
}

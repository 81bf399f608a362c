//! What the commands that drain one node after another share.

use super::Session;
use super::app::App;
use super::flags::InventoryArg;
use crate::base::{Failure, InStep, Problem};
use crate::cluster::membership::evict::Evict;
use crate::cluster::roll::visit;
use crate::graph::Plan;
use crate::kube::Pod;

impl<'a> Session<'a> {
    /// Here `--parallel` counts workers that are down at once. Logins and downloads keep the usual width.
    pub fn for_a_roll(app: &'a App, source: &InventoryArg) -> Result<Self, Failure> {
        let session = Self::with_parallel(app, app.load(source)?, None)?;
        app.extend_field("changes", []);
        Ok(session)
    }

    /// Has the plan's evictions ask for the running pods that have no controller.
    pub async fn mind_bare_pods(&self, plan: &mut Plan) -> Result<(), Problem> {
        if plan.steps.iter().any(|step| step.does::<Evict>().is_some()) {
            let kube = self.fleet.kube(plan.via);
            let pods: Vec<Pod> = kube.list("/api/v1/pods?fieldSelector=status.phase=Running").await.in_step("plan")?;
            let bare = pods.into_iter().filter(|pod| pod.owner.is_empty());
            let bare: Vec<_> = bare.map(|pod| (format!("{}/{}", pod.namespace, pod.name), pod.node)).collect();
            visit::ask_about(plan, &bare);
        }
        Ok(())
    }
}

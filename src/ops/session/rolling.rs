//! What the commands that drain one node after another share.

use super::Session;
use super::app::App;
use super::flags::InventoryArg;
use crate::base::{Failure, InStep, Problem};
use crate::cluster::membership::evict::{self, Evict};
use crate::cluster::roll::visit;
use crate::graph::Plan;
use crate::remote::Traffic;

impl<'a> Session<'a> {
    /// Here `--parallel` counts workers that are down at once. Logins and downloads keep the usual width.
    pub fn for_a_roll(app: &'a App, source: &InventoryArg) -> Result<Self, Failure> {
        let session = Self::open(app, app.load(source)?, None, Traffic::Text)?;
        app.extend_field("changes", []);
        Ok(session)
    }

    /// Has the plan's evictions ask for the running pods that have no controller.
    pub async fn mind_bare_pods(&self, plan: &mut Plan) -> Result<(), Problem> {
        let nodes: Vec<_> = plan.steps.iter().filter_map(|step| Some(step.does::<Evict>()?.node.as_str())).collect();
        let bare = evict::bare_pods(&self.fleet.kube(plan.via), &nodes).await.in_step("plan")?;
        visit::ask_about(plan, &bare);
        Ok(())
    }
}

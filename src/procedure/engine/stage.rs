//! One named part of a procedure. It may read, and it gives a plan; only the driver changes anything.

use crate::base::Failure;
use crate::facts::Facts;
use crate::graph::Plan;
use crate::inventory::Inventory;
use crate::model::World;
use crate::procedure::{Later, Look};

pub struct Stage<'p> {
    pub name: &'static str,
    pub summary: String,
    planner: Box<dyn Planner + 'p>,
    /// Whether the stages after it can be planned before it has run. They then refuse, and ask, before it begins.
    pub is_transparent: bool,
    /// Whether an earlier stage, with this world and plan, leaves it anything to do. If none does, it costs no survey.
    pub is_due_after: fn(&World, &Plan) -> bool,
    /// Whether the facts from before and after it show an API that is about to answer, and is worth waiting for.
    pub is_catching_up: fn(&Facts, &Facts) -> bool,
}

trait Planner {
    fn plan<'a>(&'a self, look: &'a Look<'a>) -> Later<'a, Result<Plan, Failure>>;
}

impl<F: AsyncFn(&Look<'_>) -> Result<Plan, Failure>> Planner for F {
    fn plan<'a>(&'a self, look: &'a Look<'a>) -> Later<'a, Result<Plan, Failure>> {
        Box::pin(self(look))
    }
}

impl<'p> Stage<'p> {
    pub fn new(
        name: &'static str,
        summary: impl Into<String>,
        planner: impl AsyncFn(&Look<'_>) -> Result<Plan, Failure> + 'p,
    ) -> Self {
        Self {
            name,
            summary: summary.into(),
            planner: Box::new(planner),
            is_transparent: false,
            is_due_after: |_, _| true,
            // An API server is ready a moment before all of its own connections have been made again.
            is_catching_up: |_, now| now.cluster.is_none(),
        }
    }

    pub fn transparent(self) -> Self {
        Self { is_transparent: true, ..self }
    }

    pub fn only_after(self, is_due_after: fn(&World, &Plan) -> bool) -> Self {
        Self { is_due_after, ..self }
    }

    pub fn awaiting(self, is_catching_up: fn(&Facts, &Facts) -> bool) -> Self {
        Self { is_catching_up, ..self }
    }

    /// Planned as if the inventory were another with the same hosts.
    pub fn under(self, inventory: &'p Inventory) -> Self {
        let planner = self.planner;
        Self { planner: Box::new(async move |look: &Look<'_>| planner.plan(&look.under(inventory)).await), ..self }
    }

    pub async fn plan(&self, look: &Look<'_>) -> Result<Plan, Failure> {
        let mut plan = self.planner.plan(look).await?;
        look.reader.mind_evictions(&mut plan).await?;
        Ok(plan)
    }
}

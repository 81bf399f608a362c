//! `kbs replace`. Its scope is the new host.

use super::{Look, Procedure, Stage, up};
use crate::cluster::membership::remove::{self, Removal};
use crate::cluster::up::Request;
use crate::graph::{Consent, Plan, Step};

/// Either half may be left out, since a dead node must leave the inventory before another can join in its place.
#[derive(Default)]
pub struct Replace {
    pub joins: bool,
    pub removes: Option<usize>,
    pub removal: Removal,
    /// What the removal will ask, which can be planned only after the join.
    pub asked: Vec<Consent>,
}

impl Procedure for Replace {
    fn name(&self) -> &'static str {
        "replace"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        let ask = Stage::new("ask", "ask for all that it takes", async |_| {
            Ok(Plan { steps: vec![Step::barrier().asking(self.asked.clone())], ..Plan::default() })
        });
        let joining = |look: &Look| Ok(Request { only: look.scope()?.0, ..up::Up::joining().0 });
        let remove = self.removes.map(|old| {
            Stage::new("remove", "take the old node out", async move |look| {
                remove::plan(&look.world, &[remove::listed(&look.world, old)], self.removal, false)
            })
        });
        let first = if self.joins { vec![ask.transparent(), up::converge(joining)] } else { vec![up::vet_fields()] };
        first.into_iter().chain(remove).collect()
    }
}

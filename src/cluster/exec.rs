//! The plan of `exec --rolling`.

use super::health::gate::Gate;
use super::roll::{Pace, Roll, visit};
use crate::base::Failure;
use crate::graph::{Context, Disturbs, Plan, Step, Work};
use crate::model::{Scope, World};
use crate::remote::Answer;
use anyhow::{Result, ensure};
use std::cell::OnceCell;

pub fn plan(world: &World, scope: &Scope, pace: Pace, words: &[String]) -> Result<Plan, Failure> {
    let (mut plan, mut roll) = (Plan::default(), Roll::default());
    let nodes = visit::nodes(&mut plan, world, scope)?;
    visit::all(&mut plan, world, &mut roll, &nodes, pace, |machine| {
        let work = Exec { node: machine.name.clone(), words: words.into(), answer: OnceCell::new() };
        vec![Step::new(machine.index, "exec", "run the command", work).disturbing(Disturbs::all_of(machine))]
    })?;
    let placed: Vec<_> = nodes.iter().map(|machine| (*machine, None)).collect();
    roll.check(&mut plan, Gate::last(world, &placed).briefly());
    Ok(plan)
}

pub struct Exec {
    node: String,
    words: Vec<String>,
    pub answer: OnceCell<Answer>,
}

impl Work for Exec {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let answer = cx.remote().command(&self.words).await?;
        let (exit, node) = (self.answer.get_or_init(|| answer).exit, &self.node);
        ensure!(
            exit == 0,
            "the command exited with status {exit}. Run it again, or end this turn with `kbs uncordon {node}`"
        );
        Ok(())
    }
}

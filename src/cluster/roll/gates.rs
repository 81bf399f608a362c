//! The inventory's `gates`: the operator's own commands, which must succeed before the next node's turn.

use crate::base::{Problem, one_line};
use crate::graph::{Context, Step, Work};
use crate::host::install;
use crate::model::World;
use crate::remote::{Script, script};
use anyhow::Result;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const PAUSE: Duration = Duration::from_secs(2);

pub fn steps(world: &World) -> impl Iterator<Item = Step> {
    world.inventory.gates.iter().map(|command| {
        let script = script!("cluster/roll/gate").var("command", command);
        let script = install::defining_yours(world, world.spec.version).then(script).named("gate").safe_to_cut();
        let shown = one_line(command);
        Step::new(None, "gate", format!("wait for `{shown}`"), Pass { shown, script }).unchanging()
    })
}

pub struct Pass {
    shown: String,
    script: Script,
}

impl Work for Pass {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let deadline = Instant::now() + cx.patience();
        loop {
            let Err(error) = cx.change_cluster(&self.script).await else { return Ok(()) };
            let problem = Problem::from_error("", &error);
            if Instant::now() >= deadline {
                let (shown, waited) = (&self.shown, humantime::format_duration(cx.patience()));
                let advice =
                    "No further node was touched. Fix the cause, or pass a longer --timeout, and run the command again";
                let message = format!("the gate `{shown}` still fails after {waited}:\n{problem}\n{advice}");
                return Err(Problem { message, ..problem }.into());
            }
            let said: Vec<_> = problem.message.lines().rev().take(2).collect();
            cx.activity.say(&format!("not yet: {}", said.last().unwrap_or(&"")));
            sleep(PAUSE).await;
        }
    }
}

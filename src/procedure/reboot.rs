//! `kbs reboot`.

use super::journal::Entry;
use super::{Look, Procedure, Stage, up};
use crate::base::{Failure, shell_line};
use crate::cluster::reboot::updates::{self, Needs};
use crate::cluster::reboot::{self, Request};
use crate::cluster::roll::{Pace, visit};
use crate::cluster::spread;
use crate::graph::Plan;
use crate::model::{Finding, Scope, World};
use std::time::SystemTime;

#[derive(Default)]
pub struct Reboot {
    pub patch: bool,
    pub if_needed: bool,
    /// `--limit` as it was typed. A run goes on where one with the same stopped.
    pub selection: String,
    pub pace: Pace,
}

impl Procedure for Reboot {
    fn name(&self) -> &'static str {
        "reboot"
    }

    fn stages(&self) -> Vec<Stage<'_>> {
        let summary = "drain, reboot, check and uncordon each node in turn";
        vec![up::revive(false), Stage::new("reboot", summary, async |look| self.plan(look).await)]
    }

    fn unfinished(&self, world: &World) -> Vec<Entry> {
        let entry = |(began, command): (String, Option<String>)| {
            let fix =
                command.map_or("run `kbs reboot`, with the flags that it had".into(), |text| format!("run `{text}`"));
            Entry::new("reboot", Finding::warning("Unfinished", format!("the reboot of {began} is unfinished"), fix))
        };
        reboot::unfinished(world, SystemTime::now()).into_iter().map(entry).collect()
    }
}

impl Reboot {
    pub fn request(&self, scope: Scope) -> Request {
        let Self { patch, if_needed, pace, ref selection } = *self;
        let switches = [
            ("--patch", patch),
            ("--if-needed", if_needed),
            ("--no-drain", !pace.drain),
            (&format!("--limit={selection}"), !selection.is_empty()),
        ];
        let given = switches.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag));
        let command = shell_line(["kbs", "reboot"].into_iter().chain(given));
        Request { scope, selection: selection.clone(), command, now: SystemTime::now(), if_needed, pace }
    }

    async fn plan(&self, look: &Look<'_>) -> Result<Plan, Failure> {
        let (world, request) = (&look.world, self.request(look.scope()?));
        let mut nodes = visit::nodes(&mut Plan::default(), world, &request.scope)?;
        nodes.retain(|_| self.patch || self.if_needed);
        let answers =
            look.reader.read(Some("ask what it needs"), updates::questions(world, &nodes, self.patch)?).await?;
        let needs = answers.iter().map(|(index, output)| (*index, Needs::parse(output))).collect();
        let mut plan = reboot::plan(world, &request, &needs)?;
        if plan.changes().next().is_some() {
            spread::afterwards(&mut plan);
        }
        Ok(plan)
    }
}

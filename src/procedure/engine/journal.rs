//! Which procedures are unfinished, at which stage, and the one rule for what may run meanwhile.

use crate::base::{Exit, Failure};
use crate::model::{Finding, World, layout};
use serde::Serialize;

/// It only undoes `stop`, which keeps every other command out. So nothing may keep it out in turn.
pub const START: &str = "start";

/// What other commands must keep off until the procedure is finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Nothing,
    /// From the procedures that would work on it.
    Host(usize),
    /// From every procedure.
    EveryHost,
    /// From every command that changes something.
    Cluster,
}

#[derive(Serialize)]
pub struct Entry {
    pub procedure: &'static str,
    pub stage: &'static str,
    /// The one that finishes it.
    pub command: String,
    #[serde(skip)]
    pub finding: Finding,
    #[serde(skip)]
    holds: Holds,
    /// The other commands that may run all the same.
    #[serde(skip)]
    admits: &'static [&'static str],
}

impl Entry {
    /// The command is the first that the finding's fix quotes.
    pub fn new(stage: &'static str, finding: Finding) -> Self {
        let command = finding.fix.split('`').nth(1).unwrap_or_default().into();
        Self { procedure: "", stage, command, finding, holds: Holds::Nothing, admits: &[] }
    }

    pub fn holding(self, holds: Holds, admits: &'static [&'static str]) -> Self {
        Self { holds, admits, ..self }
    }
}

pub fn read(world: &World) -> Vec<Entry> {
    let of = |procedure: Box<dyn crate::procedure::Procedure>| {
        procedure.unfinished(world).into_iter().map(move |entry| Entry { procedure: procedure.name(), ..entry })
    };
    crate::procedure::all().into_iter().flat_map(of).collect()
}

/// `touches` picks the hosts that `command` would take through a procedure or a roll.
pub fn admit(world: &World, command: &str, touches: &dyn Fn(usize) -> bool) -> Result<(), Failure> {
    let is_in_the_way = |entry: &Entry| match entry.holds {
        _ if [entry.procedure, START].contains(&command) || entry.admits.contains(&command) => false,
        Holds::Nothing => false,
        Holds::Host(index) => touches(index),
        Holds::EveryHost => (0..world.inventory.hosts.len()).any(touches),
        Holds::Cluster => true,
    };
    let obstacles = read(world).into_iter().filter(is_in_the_way);
    Failure::unless_empty(obstacles.map(|entry| entry.finding.problem(Exit::Refused)).collect())?;
    Ok(layout::admit(world, command)?)
}

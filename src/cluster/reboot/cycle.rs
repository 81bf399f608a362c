//! One host's reboot. It is over when the host and its Node both have a new boot id.

use crate::base::{Exit, Problem};
use crate::graph::{Context, Disturbs, Step, Work, late, retry};
use crate::host::os;
use crate::kube::Node;
use crate::model::Machine;
use crate::remote::{Script, script};
use anyhow::{Result, bail, ensure};
use std::cell::Cell;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// `selection` and `run` go into the host's record, so that the same run does not reboot it again.
pub fn step(machine: &Machine, selection: &str, run: &str, if_needed: bool) -> Step {
    let script = script!("cluster/reboot/reboot")
        .var("from", &machine.facts.boot_id)
        .var("selection", selection)
        .var("run", run)
        .flag("if_needed", if_needed)
        .behind(os::library().then(script!("cluster/reboot/reboot-lib")));
    let summary = format!("reboot {}{}", machine.name, if if_needed { ", if its updates need that" } else { "" });
    let work = Reboot { node: machine.name.clone(), script, happened: Cell::default() };
    Step::new(machine.index, "reboot", summary, work).disturbing(Disturbs::all_of(machine))
}

pub struct Reboot {
    pub node: String,
    pub script: Script,
    pub happened: Cell<bool>,
}

impl Reboot {
    /// The new boot id, or `None` where the host needs no reboot.
    async fn cycle(&self, cx: &Context<'_>) -> Result<Option<String>> {
        let limit = cx.run.fleet.timeouts.step;
        let (deadline, mut is_going) = (Instant::now() + limit, false);
        let is_cut = |error: &anyhow::Error| Problem::from_error("", error).exit == Exit::Unreachable;
        loop {
            let answer = cx.remote().read(&self.script).await;
            let state = match answer.as_deref().map(|text| text.trim().split_once(' ').unwrap_or((text.trim(), ""))) {
                Ok(("up", boot)) => return Ok(Some(boot.into())),
                Ok(("needless", _)) => return Ok(None),
                // A host that is going down may fail in any way.
                Ok(("refused", why)) if !is_going => bail!("it refuses to reboot: {why}"),
                Err(error) if !is_going && !is_cut(error) => bail!("cannot reboot it: {error:#}"),
                Ok(_) => "waiting for it to go down",
                Err(_) => "waiting for it to come back",
            };
            if Instant::now() >= deadline {
                let cause = answer.map_or_else(|error| format!("{error:#}"), |_| "it has not gone down".into());
                let waited = humantime::format_duration(limit);
                let message =
                    format!("not back after {waited}: {cause}\nLook at its console, and run the command again");
                bail!(Problem::new(Exit::Unreachable, "", message));
            }
            cx.activity.say(state);
            is_going = true;
            sleep(Duration::from_secs(2)).await;
        }
    }
}

impl Work for Reboot {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let Some(boot) = self.cycle(cx).await? else {
            cx.activity.say("it needs no reboot");
            return Ok(());
        };
        self.happened.set(true);
        // Until its kubelet has reported, the Node may still be Ready from before.
        cx.activity.say("it is back; waiting for its kubelet");
        let has_reported = async || {
            let node: Node = cx.kube().get(&format!("/api/v1/nodes/{}", self.node)).await?;
            ensure!(node.boot_id == boot, "its kubelet has not reported. `kbs logs {}` shows its log", self.node);
            Ok(())
        };
        retry(cx.patience(), has_reported).await.map_err(|error| late(cx.patience(), Some(format!("{error:#}"))))
    }
}

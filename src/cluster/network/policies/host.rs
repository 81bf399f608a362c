//! What the enforcer needs of a host's kernel, and what it has put there.

use super::objects::{QUEUE, TABLE};
use crate::base::HEADER;
use crate::facts::HostFacts;
use crate::graph::{File, Part};
use crate::remote::{Script, script};

pub const SECTION: &str = "policies";
pub const MODULES_FILE: &str = "/etc/modules-load.d/kbs-policies.conf";
const MODULES: [&str; 2] = ["nfnetlink_queue", "nft_queue"];

pub fn probe() -> Script {
    script!("cluster/network/policies/probe").var("queue", QUEUE).var("table", TABLE)
}

pub fn clear_table() -> Script {
    script!("cluster/network/policies/clear").var("table", TABLE)
}

/// What [`probe`] printed. What it could not tell is neither true nor false.
#[derive(Clone, Copy)]
pub struct Seen<'a>(pub &'a str);

impl<'a> Seen<'a> {
    pub fn on(host: &'a HostFacts) -> Self {
        Self(host.extra.get(SECTION).map_or("", String::as_str))
    }

    fn says(self, line: &str) -> bool {
        self.0.lines().any(|said| said == line)
    }

    /// The enforcer then runs, logs an error, and blocks nothing.
    pub fn kernel_cannot(self) -> bool {
        self.says("kernel lacking")
    }

    pub fn is_unloaded(self) -> bool {
        self.says("kernel unloaded")
    }

    /// The enforcer opens its queue once it has heard from the API.
    pub fn is_idle(self) -> bool {
        self.says("queue unread")
    }

    /// `None` on a host without `nft`.
    pub fn has_table(self) -> Option<bool> {
        [("table there", true), ("table gone", false)].into_iter().find(|(line, _)| self.says(line)).map(|(_, is)| is)
    }

    /// As after `nft flush ruleset`. The enforcer may not look again for an hour.
    pub fn has_lost_rules(self) -> bool {
        self.says("queue read") && self.has_table() == Some(false)
    }
}

/// Without `enforces`, it takes the file away.
pub fn part(host: &HostFacts, enforces: bool) -> Part {
    let seen = Seen::on(host);
    let loads = enforces && (seen.is_unloaded() || seen.says("kernel loaded"));
    let file = || File::new(MODULES_FILE, format!("{HEADER}{}\n", MODULES.join("\n")));
    Part {
        name: "policy-modules",
        files: loads.then(file).into_iter().collect(),
        activate: loads.then(|| script!("cluster/network/policies/load").list("modules", MODULES)),
        fault: (enforces && seen.is_unloaded()).then(|| "load nft_queue".into()),
        ..Part::default()
    }
}

/// For when the cluster cannot say whether it has the enforcer.
pub fn has_traces(host: &HostFacts) -> bool {
    Seen::on(host).has_table() == Some(true) || host.files.contains_key(MODULES_FILE)
}

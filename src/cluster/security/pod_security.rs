//! What a running cluster needs before Pod Security gets a new default.

use crate::base::{Problem, sha256};
use crate::graph::{Context, Plan, Step, Work};
use crate::inventory::security::{ADMISSION_FILE, ADMISSION_FLAG, SYSTEM_NAMESPACES};
use crate::model::{Machine, World, some_of};
use crate::remote::{Script, script};
use anyhow::Result;
use std::collections::BTreeSet;

const LABEL: &str = "pod-security.kubernetes.io/enforce";

/// The API server reads one admission file, so kbs's would silently end what another configures.
pub fn refusal(plan: &mut Plan, world: &World) -> Option<Problem> {
    let security = &world.inventory.security;
    let level = security.pod_security.as_ref()?;
    if security.own_admission {
        let message =
            format!("the inventory sets --{ADMISSION_FLAG}, so Pod Security's defaults are those of that file");
        level.iter().for_each(|_| plan.warn("PodSecurity", None, &message));
        return None;
    }
    world.members().find_map(|machine| {
        let path = machine.facts.api_flag(ADMISSION_FLAG).filter(|path| *path != ADMISSION_FILE)?;
        Some(machine.refusal("HandEdit", format!(
            "its API server reads {path}, which `security` would replace. To keep it, set {ADMISSION_FLAG} to that path \
             under kubeadm.cluster.apiServer.extraArgs. To drop it, set the flag to null there for one `kbs up`"
        )))
    })
}

/// Keeps the pod network's pods allowed, and names the namespaces whose pods would no longer be.
pub fn prepare(world: &World) -> Option<Step> {
    let level = world.inventory.security.pod_security.as_ref()?.as_ref()?;
    let lacks_it = |machine: &Machine| {
        let wanted = machine.settings.files.iter().find(|file| file.path == ADMISSION_FILE);
        let found = machine.facts.api_flag(ADMISSION_FLAG).and_then(|path| machine.facts.files.get(path));
        wanted.is_some_and(|wanted| found.is_none_or(|found| found.sha256 != sha256(&wanted.content)))
    };
    let networks = world.cluster?.daemon_sets.iter().map(|set| set.namespace.as_str());
    let networks: BTreeSet<_> = networks.filter(|name| !SYSTEM_NAMESPACES.contains(name)).collect();
    let summary = match networks.is_empty() {
        true => format!("look for pods that are not {level}"),
        false => format!("allow privileged pods in {}; look for pods that are not {level}", some_of(&networks)),
    };
    let script =
        script!("cluster/security/pod-security").var("label", LABEL).var("level", level).list("networks", &networks);
    let step = Step::new(None, "pod-security", summary, Survey { script, level: level.clone() });
    (!world.inventory.security.own_admission && world.members().any(lacks_it))
        .then_some(Step { changes: !networks.is_empty(), ..step })
}

struct Survey {
    script: Script,
    level: String,
}

impl Work for Survey {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let output = cx.kube().master().read(&self.script).await?;
        let names: Vec<_> = output.lines().filter(|name| !SYSTEM_NAMESPACES.contains(name)).collect();
        if let Some(first) = names.first() {
            let message = format!(
                "pods in {} are not {}. They keep running, but new ones like them are refused\n\
                 to allow them, run `kubectl label namespace {first} {LABEL}=privileged`",
                some_of(&names),
                self.level
            );
            cx.warn_of_cluster("PodSecurity", message);
        }
        Ok(())
    }
}

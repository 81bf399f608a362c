//! Asks each master's kubeadm what it would write, since only it knows its own defaults.

use crate::base::merge::{Zeros, equivalent};
use crate::base::secret::{Redactor, Secret, masked};
use crate::base::sha256;
use crate::host::kubeadm;
use crate::kube::Component;
use crate::model::{Machine, World};
use crate::remote::{Script, script};
use base64::prelude::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const APPLIED: &str = "/var/lib/kbs/control-plane.json";

pub type Pods = BTreeMap<Component, Value>;

#[derive(Clone, Debug, Default)]
pub struct Rendering {
    pub wanted: Pods,
    /// From the settings that this master last took. Empty where they are the wanted ones.
    pub before: Pods,
    /// Without the inventory's patches. Empty where it has none.
    pub unpatched: Pods,
}

/// By the master's index. An error is kubeadm's own words.
pub type Renderings = BTreeMap<usize, Result<Rendering, String>>;

impl Rendering {
    pub fn parse(output: anyhow::Result<String>) -> Result<Self, String> {
        let output = output.map_err(|error| format!("{error:#}"))?;
        let side = |side: &str| -> Pods {
            let pod = |line: &str| {
                let (name, encoded) = line.strip_prefix(side)?.trim_start().split_once(' ')?;
                let component = Component::CONTROL_PLANE.into_iter().find(|component| component.name() == name)?;
                Some((component, serde_yaml::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()?))
            };
            output.lines().filter_map(pod).collect()
        };
        let rendering = Self { wanted: side("wanted"), before: side("before"), unpatched: side("unpatched") };
        let is_whole = rendering.wanted.contains_key(&Component::ApiServer);
        is_whole.then_some(rendering).ok_or("its dry run wrote no manifest".into())
    }

    /// Whether `output` is a whole one with nothing in it that kbs's own output would hide.
    pub fn may_keep(output: &str, secrets: &[Secret]) -> bool {
        let mut redactor = Redactor::default();
        secrets.iter().for_each(|secret| redactor.conceal(secret));
        let is_plain = |pod: &Value| {
            let text = pod.to_string();
            masked(pod) == *pod && redactor.redact(&text) == text
        };
        Self::parse(Ok(output.into())).is_ok_and(|Self { wanted, before, unpatched }| {
            [wanted, before, unpatched].iter().flat_map(Pods::values).all(is_plain)
        })
    }
}

/// What a master stores when it takes the inventory's settings. It holds until the cluster's own, `over`, change.
pub fn applied(world: &World, over: Option<&Value>) -> String {
    json!({"config": world.spec.config, "over": over.map(|config| sha256(config.to_string()))}).to_string()
}

/// `up --limit` may have taken this master ahead of the cluster's ConfigMap.
fn last_applied(machine: &Machine, cluster: &Value) -> Value {
    let stored = machine.facts.text(APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let holds = |stored: &Value| {
        stored["config"].is_object() && (stored["over"].is_null() || stored["over"] == sha256(cluster.to_string()))
    };
    stored.filter(holds).map_or_else(|| cluster.clone(), |mut stored| stored["config"].take())
}

/// Whether the settings or patches that this master last took are not the inventory's.
pub fn is_behind(world: &World, machine: &Machine, zeros: Zeros) -> bool {
    let differs = |cluster: &Value| !equivalent(&last_applied(machine, cluster), &world.spec.config, zeros);
    world.cluster.is_some_and(|cluster| differs(&cluster.config)) || kubeadm::patches_differ(world, machine, false)
}

pub fn scripts(world: &World) -> BTreeMap<usize, Script> {
    let Some(cluster) = world.cluster else { return BTreeMap::new() };
    let script = |machine: &Machine| {
        let version = machine.facts.api_version().unwrap_or(cluster.version);
        let documents = |config: &Value| kubeadm::master_documents(world, machine, config, version);
        let before =
            is_behind(world, machine, Zeros::Count).then(|| documents(&last_applied(machine, &cluster.config)));
        let script = script!("cluster/control_plane/render-control-plane")
            .var("config", documents(&world.spec.config))
            .var("config_before", before.unwrap_or_default())
            .flag("also_unpatched", kubeadm::patches_hash(world.inventory, false).is_some_and(|hash| hash != "none"));
        (machine.index, kubeadm::running(world, machine, script))
    };
    world.members().filter(|machine| machine.is_master() && machine.facts.is_control_plane()).map(script).collect()
}

//! A runtime that kbs does not configure. The host notes the keys that were meant for it, so that no change of them
//! passes for "No changes."

use crate::base::sha256;
use crate::graph::{File, Part};
use crate::model::{Machine, World};
use itertools::Itertools;
use serde_json::json;
use std::collections::BTreeMap;

const NOTED: &str = "/var/lib/kbs/runtime-keys.json";
const CHECK: &str = "RuntimeSettings";

/// A digest of each such key that is set.
fn digests(world: &World, machine: &Machine) -> BTreeMap<String, String> {
    let (registry, proxy) = (&world.inventory.registry, world.inventory.proxy.as_ref());
    let logins = registry.auth.iter().map(|(host, login)| json!([host, login.username, login.password.expose()]));
    let urls = proxy.into_iter().flat_map(|proxy| [&proxy.http, &proxy.https]);
    let urls: Vec<_> = urls.map(|url| url.as_ref().map(|url| url.expose())).collect();
    let values = [
        ("runtime.config", machine.settings.runtime.config.as_ref().map(|config| json!(config))),
        ("registry.mirrors", (!registry.mirrors.is_empty()).then(|| json!(registry.mirrors))),
        ("registry.auth", (!registry.auth.is_empty()).then(|| logins.collect())),
        ("registry.ca", registry.ca.as_ref().map(|pem| json!(pem))),
        ("proxy", proxy.map(|proxy| json!([urls, proxy.except]))),
    ];
    values.into_iter().filter_map(|(key, value)| Some((key.into(), sha256(value?.to_string())))).collect()
}

fn noted(machine: &Machine) -> Option<BTreeMap<String, String>> {
    serde_json::from_str(machine.facts.text(NOTED)?).ok()
}

pub fn part(world: &World, machine: &Machine) -> Option<Part> {
    if machine.uses_containerd() {
        return None;
    }
    // A key that is left out keeps its digest, since the runtime keeps its setting.
    let mut keys = noted(machine).filter(|_| machine.is_member()).unwrap_or_default();
    keys.extend(digests(world, machine));
    let files = vec![File::new(NOTED, json!(keys).to_string()).secret(true)];
    (machine.is_own() || !keys.is_empty()).then(|| Part { name: "runtime-keys", files, ..Part::default() })
}

/// A member with nothing noted is taken as it is.
pub fn refusal(world: &World, machine: &Machine) -> Option<String> {
    let noted = noted(machine).filter(|_| !machine.uses_containerd() && !machine.settings.ignores(CHECK))?;
    let changed = digests(world, machine).into_iter().filter(|(key, digest)| noted.get(key) != Some(digest));
    let keys = changed.map(|(key, _)| format!("`{key}`")).join(", ");
    (!keys.is_empty()).then(|| {
        format!(
            "kbs does not configure this host's runtime, so the change of {keys} does not reach it. Put it back; or make \
             the change in the runtime yourself, and run `kbs up` once with `ignore_checks: [{CHECK}]` on this host"
        )
    })
}

//! Compares a static pod with what kubeadm would write, setting by setting, and keeps what was changed by hand.

use crate::base::items;
use crate::inventory::Endpoint;
use itertools::Itertools;
use serde_json::{Map, Value};
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Setting {
    /// Without its dashes.
    #[display("--{_0}")]
    Flag(String),
    #[display("the variable {_0}")]
    Variable(String),
    #[display("the volume {_0}")]
    Volume(String),
    #[display("the image")]
    Image,
    /// A path in the pod, such as `resources.requests.cpu`.
    Field(String),
}

/// A pod as it is, and as kubeadm writes it.
#[derive(Clone, Copy)]
pub struct Versions<'a> {
    pub found: &'a Value,
    pub wanted: &'a Value,
    /// From the settings that were last applied here.
    pub before: &'a Value,
    /// `wanted` without the inventory's patches.
    pub unpatched: &'a Value,
}

#[derive(Clone, Debug, Default)]
pub struct Merged {
    pub pod: Value,
    /// What `pod` has otherwise than the one that was found.
    pub changed: Vec<Setting>,
    /// What differs from kubeadm's own and stays so, with whether the pod has it at all.
    pub kept: Vec<(Setting, bool)>,
}

/// A setting takes kubeadm's value if it is `declared`, is patched, or has changed since it was last applied.
pub fn merge(versions: Versions, declared: &dyn Fn(&Setting) -> bool) -> Merged {
    let mut merged = Merged::default();
    merged.pod = merge_at(&[], versions, declared, &mut merged);
    merged.changed.sort();
    merged.changed.dedup();
    merged.kept.sort();
    merged.kept.dedup_by(|a, b| a.0 == b.0);
    merged
}

const NAMED_LISTS: [&str; 5] = ["command", "env", "volumes", "volumeMounts", "containers"];

fn flag_name(word: &str) -> &str {
    word.strip_prefix("--").map_or(word, |flag| flag.split('=').next().unwrap_or(flag))
}

/// A map's entries, or a named list's items by their name. All but containers may repeat, so they come as lists.
fn entries(key: &str, value: &Value) -> Option<Map<String, Value>> {
    match value {
        Value::Null => Some(Map::new()),
        Value::Object(entries) => Some(entries.clone()),
        Value::Array(items) if NAMED_LISTS.contains(&key) => {
            let mut entries = Map::new();
            for item in items {
                let name = item.as_str().map(flag_name).or(item["name"].as_str())?;
                match entries.entry(name).or_insert(Value::Array(Vec::new())) {
                    Value::Array(group) if key != "containers" => group.push(item.clone()),
                    container => *container = item.clone(),
                }
            }
            Some(entries)
        }
        _ => None,
    }
}

fn setting(path: &[&str]) -> Setting {
    match path {
        [.., "command", name] => Setting::Flag((*name).into()),
        [.., "env", name] => Setting::Variable((*name).into()),
        [.., "volumes" | "volumeMounts", name] => Setting::Volume((*name).into()),
        [.., "image"] => Setting::Image,
        ["spec", "containers", _, rest @ ..] if !rest.is_empty() => Setting::Field(rest.join(".")),
        _ => Setting::Field(path.join(".")),
    }
}

fn merge_at(path: &[&str], versions: Versions, declared: &dyn Fn(&Setting) -> bool, merged: &mut Merged) -> Value {
    let Versions { found, wanted, before, unpatched } = versions;
    if found == wanted {
        return found.clone();
    }
    let key = path.last().copied().unwrap_or("");
    let is_whole = !matches!(setting(path), Setting::Field(_));
    let Some((had, wants)) = entries(key, found).zip(entries(key, wanted)).filter(|_| !is_whole) else {
        let setting = setting(path);
        if before != wanted || unpatched != wanted || declared(&setting) {
            merged.changed.push(setting);
            return wanted.clone();
        }
        merged.kept.push((setting, !found.is_null()));
        return found.clone();
    };
    let [earlier, plain] = [before, unpatched].map(|value| entries(key, value).unwrap_or_default());
    let mut result = Map::new();
    for name in had.keys().chain(wants.keys().filter(|name| !had.contains_key(*name))) {
        let [found, wanted, before, unpatched] =
            [&had, &wants, &earlier, &plain].map(|side| side.get(name).unwrap_or(&Value::Null));
        let value =
            merge_at(&[path, &[name]].concat(), Versions { found, wanted, before, unpatched }, declared, merged);
        result.extend((!value.is_null()).then(|| (name.clone(), value)));
    }
    match result {
        _ if result.is_empty() && (found.is_null() || wanted.is_null()) => Value::Null,
        _ if found.is_array() || wanted.is_array() => {
            result.into_iter().flat_map(|(_, group)| group.as_array().cloned().unwrap_or_else(|| vec![group])).collect()
        }
        entries => entries.into(),
    }
}

fn container(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

/// Without the program's name.
pub fn arguments(pod: &Value) -> Vec<&str> {
    items(&container(pod)["command"]).chain(items(&container(pod)["args"])).skip(1).filter_map(Value::as_str).collect()
}

/// The words among `arguments` that set the flag `name`.
pub fn words_for<'a>(name: &'a str, arguments: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    arguments.into_iter().filter(|word| word.starts_with("--") && flag_name(word) == name).collect()
}

/// `pod`, with a new value for each flag that it has once.
pub fn with_values(mut pod: Value, values: &[(&str, &str)]) -> Value {
    let missing = values.iter().filter(|(name, _)| words_for(name, arguments(&pod)).is_empty()).collect_vec();
    let Some(command) = command_of(&mut pod) else { return pod };
    for word in command.iter_mut() {
        let is_set_here = |name: &str| word.as_str().is_some_and(|word| word.starts_with(&format!("--{name}=")));
        if let [(name, value)] = values.iter().filter(|(name, _)| is_set_here(name)).collect_vec()[..] {
            *word = format!("--{name}={value}").into();
        }
    }
    command.extend(missing.iter().map(|(name, value)| format!("--{name}={value}").into()));
    pod
}

pub fn without_flag(mut pod: Value, name: &str) -> Value {
    if let Some(command) = command_of(&mut pod) {
        command.retain(|word| words_for(name, word.as_str()).is_empty());
    }
    pod
}

fn command_of(pod: &mut Value) -> Option<&mut Vec<Value>> {
    pod.pointer_mut("/spec/containers/0/command")?.as_array_mut()
}

pub fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    items(&container(pod)["env"]).find(|variable| variable["name"] == name)?["value"].as_str()
}

/// Whether the pod sees the host's file at `path`.
pub fn mounts(pod: &Value, path: &str) -> bool {
    items(&pod["spec"]["volumes"])
        .filter_map(|volume| volume["hostPath"]["path"].as_str())
        .any(|root| Path::new(path).starts_with(root))
}

/// The files that its flags name and that it reads only when it starts.
pub fn configuration_files(pod: &Value) -> Vec<&str> {
    const RELOADED: [&str; 2] = ["--authentication-config", "--authorization-config"];
    let reloads_keys = arguments(pod).contains(&"--encryption-provider-config-automatic-reload=true");
    let named = arguments(pod).into_iter().filter_map(|word| word.split_once('=')).filter(|(flag, _)| {
        ["-config", "-config-file", "-policy-file"].iter().any(|ending| flag.ends_with(ending))
            && !RELOADED.contains(flag)
            && !(reloads_keys && *flag == "--encryption-provider-config")
    });
    named.map(|(_, path)| path).filter(|path| mounts(pod, path)).collect()
}

/// What the kubelet asks with no credentials, to learn whether the pod is alive and ready.
pub fn probe_urls(pod: &Value) -> Vec<String> {
    let container = container(pod);
    let url = |kind: &str| {
        let get = container[kind].get("httpGet").filter(|get| get["httpHeaders"].is_null())?;
        let named = items(&container["ports"]).find(|port| port["name"] == get["port"]);
        let port = get["port"].as_u64().or_else(|| named?["containerPort"].as_u64())?.try_into().ok()?;
        let at = Endpoint { host: get["host"].as_str()?.into(), port };
        let scheme = get["scheme"].as_str().unwrap_or("http").to_lowercase();
        Some(format!("{scheme}://{at}{}", get["path"].as_str().unwrap_or("/")))
    };
    ["startupProbe", "livenessProbe", "readinessProbe"].into_iter().filter_map(url).dedup().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn pod(flags: &[&str], more: Value) -> Value {
        let plain = json!({"name": "c", "command": ([&["c"], flags].concat())});
        json!({"spec": {"containers": [crate::base::merge::merged(plain, more.as_object().unwrap())]}})
    }

    fn flags(names: &[&str]) -> Vec<Setting> {
        names.iter().map(|name| Setting::Flag((*name).into())).collect()
    }

    #[test]
    fn what_is_declared_or_newly_set_is_taken_and_the_rest_is_kept() {
        let before = pod(&["--declared=1", "--dropped=1", "--edited=1", "--deleted=1"], json!({}));
        let wanted = pod(&["--declared=1", "--edited=1", "--deleted=1", "--new=1", "--new=2"], json!({}));
        let env = json!({"env": [{"name": "https_proxy", "value": "x"}]});
        let found = pod(&["--dropped=1", "--edited=2", "--added=1"], env.clone());
        let declared = |setting: &Setting| *setting == Setting::Flag("declared".into());
        let merged = merge(Versions { found: &found, wanted: &wanted, before: &before, unpatched: &wanted }, &declared);
        assert_eq!(merged.pod, pod(&["--edited=2", "--added=1", "--declared=1", "--new=1", "--new=2"], env));
        assert_eq!(merged.changed, flags(&["declared", "dropped", "new"]));
        let kept: Vec<_> = merged.kept.iter().map(|(setting, present)| format!("{setting} {present}")).collect();
        assert_eq!(kept, ["--added true", "--deleted false", "--edited true", "the variable https_proxy true"]);
    }

    #[test]
    fn what_a_patch_sets_is_declared_field_by_field() {
        let limits =
            |cpu: &str, memory: &str| pod(&[], json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}}));
        let (found, wanted, unpatched) = (limits("9", "9"), limits("2", "1"), limits("1", "1"));
        let merged =
            merge(Versions { found: &found, wanted: &wanted, before: &wanted, unpatched: &unpatched }, &|_| false);
        assert_eq!(merged.pod, limits("2", "9"));
    }

    #[test]
    fn the_last_variable_goes_with_its_list_and_a_missing_pod_is_written_whole() {
        let (plain, found) = (pod(&[], json!({})), pod(&[], json!({"env": [{"name": "A", "value": "1"}]})));
        let declared = |found, wanted| merge(Versions { found, wanted, before: wanted, unpatched: wanted }, &|_| true);
        assert_eq!(declared(&found, &plain).pod, plain);
        assert_eq!(declared(&Value::Null, &found).pod, found);
    }

    #[test]
    fn a_mount_covers_whole_names_only() {
        let pod = json!({"spec": {"volumes": [{"hostPath": {"path": "/etc/enc/"}}]}});
        assert_eq!(["/etc/enc/a", "/etc/enc", "/etc/encore"].map(|path| mounts(&pod, path)), [true, true, false]);
    }
}

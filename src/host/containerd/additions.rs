//! What a tool such as NVIDIA's adds to kbs's own config.toml at each start: its runtimes, and files to import.

use super::migration::{get, keys, set};
use toml::{Table, Value};

pub fn imports(config: &Table) -> Vec<Value> {
    config.get("imports").and_then(Value::as_array).cloned().unwrap_or_default()
}

/// Copies those from `found` into `config`. What `applied` has came from the inventory, and leaves with it.
/// All three are in one format, in which `plugin` holds the runtimes.
pub fn keep(config: &mut Table, found: &Table, applied: &Table, plugin: &str) {
    let mut adopt = |path: &[&str]| {
        let path = [&["plugins", plugin], path].concat();
        let theirs = get(found, &path).filter(|_| get(config, &path).or(get(applied, &path)).is_none());
        theirs.inspect(|value| set(config, &path, (*value).clone())).is_some()
    };
    let names = keys(found, &["plugins", plugin, "containerd", "runtimes"]);
    let added: Vec<_> = names.filter(|name| adopt(&["containerd", "runtimes", name])).collect();
    let default = get(found, &["plugins", plugin, "containerd", "default_runtime_name"]).and_then(Value::as_str);
    if default.is_some_and(|name| added.contains(&name)) {
        adopt(&["containerd", "default_runtime_name"]);
    }
    if !added.is_empty() {
        adopt(&["enable_cdi"]);
    }

    let (own, earlier) = (imports(config), imports(applied));
    let is_theirs = |file: &Value| !own.contains(file) && !earlier.contains(file);
    let (theirs, others): (Vec<_>, Vec<_>) = imports(found).into_iter().partition(is_theirs);
    if !theirs.is_empty() {
        // Wherever the tool has put its own.
        let all = if others == own { imports(found) } else { [own, theirs].concat() };
        config.insert("imports".into(), all.into());
    }
}

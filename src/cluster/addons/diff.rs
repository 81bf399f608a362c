//! Shows how an object changes, and none of its secrets.

use super::drift::SERVERS_OWN;
use crate::base::secret::{REDACTED, masked, may_hold_a_secret};
use crate::base::{joined, yaml};
use crate::graph::converge::text_diff;
use crate::kube::objects::Name;
use serde_json::Value;

const MOST_LINES: usize = 80;
/// A copy of the whole object, a Secret's values included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn comparable(object: &Value) -> Value {
    let mut object = object.clone();
    let mut drop = |at: &str, keys: &[&str]| {
        if let Some(Value::Object(map)) = object.pointer_mut(at) {
            map.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    drop("", &["apiVersion", "kind", "status"]);
    drop("/metadata", &SERVERS_OWN);
    drop("/metadata/annotations", &[LAST_APPLIED]);
    object.sort_all_objects();
    object
}

fn shown(name: &Name, object: &Value) -> Value {
    let mut shown = masked(object);
    // A file's text has no structure to go by.
    for key in ["data", "binaryData"] {
        let files = shown.get_mut(key).and_then(Value::as_object_mut).into_iter().flat_map(|files| files.values_mut());
        let is_risky = |text: &str| key == "binaryData" || text.contains([':', '=', '\n']) && may_hold_a_secret(text);
        files.filter(|file| file.as_str().is_some_and(is_risky)).for_each(|file| *file = REDACTED.into());
    }
    for key in ["data", "stringData"].into_iter().filter(|_| name.kind.ends_with("Secret")) {
        match shown.get_mut(key) {
            Some(Value::Object(values)) => values.values_mut().for_each(|value| *value = REDACTED.into()),
            Some(other) => *other = REDACTED.into(),
            None => {}
        }
    }
    shown
}

/// Two hidden values look alike, so one that changes says so.
fn mark_changes(shown: &mut Value, old: &Value, new: &Value) {
    match shown {
        Value::String(text) if text.ends_with(REDACTED) && !old.is_null() && old != new => text.push_str(" (changed)"),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| mark_changes(field, &old[key], &new[key])),
        Value::Array(list) => list.iter_mut().enumerate().for_each(|(at, item)| mark_changes(item, &old[at], &new[at])),
        _ => {}
    }
}

/// `None` where they are the same. With no `old`, the object is created.
pub fn between(name: &Name, old: Option<&Value>, new: &Value) -> Option<String> {
    let (old, new) = (old.map(comparable), comparable(new));
    if old.as_ref() == Some(&new) {
        return None;
    }
    let mut after = shown(name, &new);
    old.iter().for_each(|old| mark_changes(&mut after, old, &new));
    let before = old.map(|old| yaml(&shown(name, &old))).unwrap_or_default();
    let diff = text_diff(&name.to_string(), &before, &yaml(&after));
    let more = diff.lines().count().saturating_sub(MOST_LINES);
    let rest = (more > 0).then(|| format!("and {more} more lines"));
    Some(joined(diff.lines().take(MOST_LINES).chain(rest.as_deref()), "\n") + "\n")
}

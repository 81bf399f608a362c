//! Which objects may differ from their manifest. Only those are worth a dry run, which has the last word.

use crate::base::items;
use crate::kube::objects::Name;
use base64::prelude::*;
use serde_json::{Map, Value};

/// What the server sets, and an exported manifest may still hold.
pub const SERVERS_OWN: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// The object as it is to be applied over `live`.
pub fn wanted(name: &Name, object: &Value, live: Option<&Value>) -> Value {
    let mut wanted = object.clone();
    let Some(fields) = wanted.as_object_mut() else { return wanted };
    fields.shift_remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|key, _| !SERVERS_OWN.contains(&key.as_str()) && key != "namespace");
        metadata.extend((!name.namespace.is_empty()).then(|| ("namespace".into(), name.namespace.clone().into())));
    }
    // A controller fills these in.
    if name.kind == "ClusterRole" && fields.contains_key("aggregationRule") {
        fields.shift_remove("rules");
    }
    let is_secret = name.is("", "Secret");
    if let Some(Value::Object(plain)) = fields.shift_remove("stringData").filter(|_| is_secret) {
        let encoded = |value: Value| Value::from(BASE64_STANDARD.encode(value.as_str().unwrap_or("")));
        let data = plain.into_iter().map(|(key, value)| (key, encoded(value))).collect::<Map<_, _>>();
        crate::base::merge::merge(fields.entry("data").or_insert(Value::Null), &data);
    }
    live.inspect(|live| drop_placeholders(&mut wanted, live, is_secret));
    wanted
}

/// An empty value in a Secret or a `caBundle` is there for a controller to fill in. `Cg==` is an empty line.
fn drop_placeholders(wanted: &mut Value, live: &Value, is_secret: bool) {
    match wanted {
        Value::Object(fields) => fields.retain(|key, value| {
            drop_placeholders(value, &live[key], is_secret);
            let is_blank = value.is_null() || *value == "" || *value == "Cg==";
            !(is_blank && (is_secret || key == "caBundle") && live[key].is_string() && live[key] != *value)
        }),
        Value::Array(list) => {
            list.iter_mut().zip(items(live)).for_each(|(item, live)| drop_placeholders(item, live, is_secret))
        }
        _ => {}
    }
}

/// A Job that removes itself is meant to be gone.
pub fn may_be_gone(name: &Name, wanted: &Value) -> bool {
    name.is("batch", "Job") && wanted["spec"]["ttlSecondsAfterFinished"].is_number()
}

pub fn is_suspect(name: &Name, wanted: &Value, live: &Value, manager: &str) -> bool {
    // An item of a list names neither.
    let sets = |(key, value): (&String, &Value)| matches!(&**key, "apiVersion" | "kind") || holds(&live[key], value);
    let others = items(&live["metadata"]["managedFields"])
        .filter(|entry| entry["manager"] != manager && entry["subresource"] != "status");
    // An operator writes its defaults into the lists of its own kinds, and would do so again after each repair.
    let mut others = others.filter(|_| !name.is_custom());
    !wanted.as_object().into_iter().flatten().all(sets)
        || others.any(|entry| overlaps(&entry["fieldsV1"], wanted, live))
}

/// Whether `live` has all that `wanted` sets. The server stores nothing that is empty.
fn holds(live: &Value, wanted: &Value) -> bool {
    match (wanted, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().all(|(key, value)| holds(&live[key], value))
        }
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && live.iter().zip(wanted).all(|(live, wanted)| holds(live, wanted))
        }
        (Value::Array(wanted), Value::Null) => wanted.is_empty(),
        (Value::String(wanted), Value::Null) => wanted.is_empty(),
        (Value::Number(wanted), Value::Number(live)) => wanted.as_f64() == live.as_f64(),
        _ => wanted == live,
    }
}

/// Whether a manager's `fields` take in something that `wanted` sets, and `live` has otherwise. That shows what was added
/// to a value that counts as one whole, such as a selector or a role's rules.
fn overlaps(fields: &Value, wanted: &Value, live: &Value) -> bool {
    let Some(fields) = fields.as_object().filter(|_| !wanted.is_null() && wanted != live) else { return false };
    fields.is_empty()
        || fields.iter().any(|(path, inner)| match path.split_once(':') {
            Some(("f", key)) => overlaps(inner, &wanted[key], &live[key]),
            Some(("k", keys)) => {
                // A key may be left to its default, as a port's protocol is.
                let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                let is_it = |item: &Value| keys.iter().all(|(key, value)| item[key].is_null() || item[key] == *value);
                items(wanted).zip(items(live)).any(|(item, live)| is_it(item) && overlaps(inner, item, live))
            }
            _ => false,
        })
}

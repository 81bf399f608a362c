//! Reads YAML 1.1, as kubectl and Ansible do. An error quotes none of the text, which may hold a secret.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeMap;

fn documents<T: DeserializeOwned>(text: &str, for_kubectl: bool) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! {
        budget: (!for_kubectl).then(Default::default),
        no_schema: for_kubectl,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let place = error.location().map(|at| format!(" in line {}", at.line())).unwrap_or_default();
        format!("its YAML cannot be read{place}")
    })
}

/// Within limits on its size, and with each key as it is written.
pub fn as_ansible_reads(text: &str) -> Result<Vec<Value>, String> {
    documents(text, false)
}

/// It types a key as it does a value, and only then makes it text, so that `n` becomes "false".
pub fn as_kubectl_reads(text: &str) -> Result<Vec<Value>, String> {
    Ok(documents::<Typed>(text, true)?.into_iter().map(Value::from).collect())
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Typed {
    /// All of its keys are text.
    Json(Value),
    List(Vec<Typed>),
    Map(BTreeMap<Key, Typed>),
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(from = "Value")]
struct Key(String);

impl From<Value> for Key {
    fn from(key: Value) -> Self {
        Self(key.as_str().map_or_else(|| key.to_string(), Into::into))
    }
}

impl From<Typed> for Value {
    fn from(typed: Typed) -> Self {
        match typed {
            Typed::Json(value) => value,
            Typed::List(items) => items.into(),
            Typed::Map(entries) => entries.into_iter().map(|(Key(key), value)| (key, value)).collect(),
        }
    }
}

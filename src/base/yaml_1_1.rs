//! Reads YAML 1.1, as kubectl and Ansible do. An error quotes none of the text, which may hold a secret.

use itertools::Itertools;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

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
    Ok(documents(text, true)?.into_iter().map(|Typed(document)| document).collect())
}

struct Typed(Value);

impl<'de> Deserialize<'de> for Typed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(Value::Null))
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E: Error>(self, value: $kind) -> Result<Self, E> {
            Ok(Self(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Typed {
    type Value = Self;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map_ok(|Self(item)| item).try_collect().map(Self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut map = Map::new();
        while let Some((Self(key), Self(value))) = entries.next_entry()? {
            map.insert(if let Value::String(key) = key { key } else { key.to_string() }, value);
        }
        Ok(Self(map.into()))
    }
}

//! An `EncryptionConfiguration` as a list of keys. The first encrypts, and each decrypts.

use crate::base::secret::Secret;
use crate::base::{items, yaml};
use crate::model::notes::FIRST_KEY;
use serde_json::{Value, json};

/// AES-GCM wears out after 200,000 writes, and AES-CBC is not authenticated.
const PROVIDER: &str = "secretbox";
const PREFIX: &str = "kbs-";

#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    /// No encryption.
    Identity,
    Named {
        provider: String,
        name: String,
        secret: Secret,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unmanaged {
    Unreadable,
    /// It has a KMS, or covers more than Secrets.
    Elaborate {
        encrypts_secrets: bool,
    },
}

impl Key {
    /// The one that follows all of `others`.
    pub fn after(others: &[Self], secret: Secret) -> Self {
        let generation = others.iter().filter_map(Self::generation).max().unwrap_or(0) + 1;
        Self::Named { provider: PROVIDER.into(), name: format!("{PREFIX}{generation}"), secret }
    }

    pub fn name(&self) -> &str {
        if let Self::Named { name, .. } = self { name } else { "identity" }
    }

    /// Of a key that kbs made.
    pub fn generation(&self) -> Option<u64> {
        self.name().strip_prefix(PREFIX)?.parse().ok()
    }

    /// Whether etcd's data could not tell the two apart.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self != other && self.name() == other.name() && self.provider() == other.provider()
    }

    fn provider(&self) -> &str {
        if let Self::Named { provider, .. } = self { provider } else { "identity" }
    }
}

fn provider_keys(provider: &Value) -> Option<Vec<Key>> {
    let (kind, settings) = provider.as_object()?.iter().next()?;
    let named = |key: &Value| {
        let (name, secret) = key["name"].as_str().zip(key["secret"].as_str())?;
        Some(Key::Named { provider: kind.clone(), name: name.into(), secret: Secret::new(secret) })
    };
    match kind.as_str() {
        "identity" => Some(vec![Key::Identity]),
        "aescbc" | "aesgcm" | "secretbox" => items(&settings["keys"]).map(named).collect(),
        _ => None,
    }
}

pub fn parse(text: &str) -> Result<Vec<Key>, Unmanaged> {
    let config: Value = serde_yaml::from_str(text).map_err(|_| Unmanaged::Unreadable)?;
    let entries: Vec<_> = items(&config["resources"]).collect();
    if entries.is_empty() || entries.iter().any(|entry| !entry["providers"][0].is_object()) {
        return Err(Unmanaged::Unreadable);
    }
    let simple = match entries[..] {
        [only] if only["resources"] == json!(["secrets"]) => items(&only["providers"]).map(provider_keys).collect(),
        _ => None,
    };
    let covers =
        |entry: &&&Value| items(&entry["resources"]).any(|name| ["secrets", "*.", "*.*"].iter().any(|one| name == one));
    let encrypts_secrets =
        entries.iter().find(covers).is_some_and(|entry| entry["providers"][0].get("identity").is_none());
    simple.map(|keys: Vec<Vec<Key>>| keys.concat()).ok_or(Unmanaged::Elaborate { encrypts_secrets })
}

pub fn render(keys: &[Key]) -> String {
    let entry = |key: &Key| match key {
        Key::Named { name, secret, .. } => Some(json!({"name": name, "secret": secret.expose()})),
        Key::Identity => None,
    };
    let provider = |run: &[Key]| match run.iter().map(entry).collect::<Option<Vec<_>>>() {
        Some(keys) => json!({run[0].provider(): {"keys": keys}}),
        None => json!({"identity": {}}),
    };
    let providers: Vec<_> = keys.chunk_by(|a, b| a.provider() == b.provider()).map(provider).collect();
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    let header = "# Written by kbs. Secrets are lost with these keys. `kbs secrets rotate` replaces them.";
    format!("{header}\n{}", yaml(&config))
}

/// A new cluster's file.
pub fn first(secret: &str) -> String {
    let key = Key::Named { provider: PROVIDER.into(), name: FIRST_KEY.into(), secret: Secret::new(secret) };
    render(&[key, Key::Identity])
}

//! Hides secrets by their place in a config. What a cluster runs now is not in the inventory, so no filter knows it.

use super::{REDACTED, holds_a_secret, names_a_secret};
use regex::regex;
use serde_json::Value;

const PUBLIC_VARIABLES: [&str; 9] =
    ["GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "NO_PROXY", "PATH", "SSL_CERT_DIR", "SSL_CERT_FILE", "TZ"];

/// A kubeadm or kubelet config, or a Pod, fit to be shown. Two that differ only in a secret come out equal.
pub fn masked(config: &Value) -> Value {
    under("", config)
}

/// `name` is that of the field, pair or flag that the value belongs to.
fn under(name: &str, value: &Value) -> Value {
    match value {
        Value::String(text) if holds_a_secret(name, text) => REDACTED.into(),
        Value::String(text) => command_line(text).into(),
        Value::Number(_) if names_a_secret(name) => REDACTED.into(),
        Value::Array(items) if matches!(name, "env" | "extraEnvs") => items.iter().map(variable).collect(),
        Value::Array(items) => {
            let flags = [None].into_iter().chain(items.iter().map(bare_flag));
            let item = |(item, flag): (&Value, Option<&str>)| {
                let is_flag = item.as_str().is_some_and(|word| word.starts_with("--"));
                under(flag.filter(|flag| !is_flag && names_a_secret(flag)).unwrap_or(name), item)
            };
            items.iter().zip(flags).map(item).collect()
        }
        Value::Object(fields) => {
            let pair = |key: &str| value["name"].as_str().filter(|_| key == "value");
            fields.iter().map(|(key, field)| (key.clone(), under(pair(key).unwrap_or(key), field))).collect()
        }
        _ => value.clone(),
    }
}

/// A flag whose value is the next word.
fn bare_flag(word: &Value) -> Option<&str> {
    word.as_str().filter(|word| word.starts_with('-') && !word.contains('='))
}

/// Variables are where secrets usually go, under names that no rule can foresee.
fn variable(entry: &Value) -> Value {
    let is_public = |name: &str| PUBLIC_VARIABLES.iter().any(|public| name.eq_ignore_ascii_case(public));
    let mut shown = masked(entry);
    if let Some(value) = shown.get_mut("value").filter(|_| !entry["name"].as_str().is_some_and(is_public)) {
        *value = REDACTED.into();
    }
    shown
}

/// Where a secret ends depends on quoting, so all that follows its name goes.
fn command_line(text: &str) -> String {
    // `--name `, `--name=` or `NAME=`.
    let start = regex!(r"(--[A-Za-z0-9_.-]+)[ \t]+|([A-Za-z0-9_.-]+)=").captures_iter(text).find_map(|found| {
        let (name, end) = (found.get(1).or(found.get(2))?.as_str(), found.get(0)?.end());
        let word = text[end..].split([' ', ',', '\n']).find(|word| !word.is_empty())?;
        holds_a_secret(name, word).then_some(end)
    });
    start.map_or_else(|| text.to_owned(), |start| format!("{}{REDACTED}", &text[..start]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn hides_secrets_and_nothing_else() {
        let config = |secret: Value, word: &str| {
            json!({
                "controllerManager": {
                    "extraEnvs": [
                        {"name": "AWS_SECRET_ACCESS_KEY", "value": secret},
                        {"name": "ANYTHING", "value": secret},
                        {"name": "GOGC", "value": "50"},
                        {"name": "FROM", "valueFrom": {"secretKeyRef": {"name": "cloud", "key": "id"}}},
                    ],
                    "extraArgs": [
                        {"name": "oidc-client-secret", "value": secret},
                        {"name": "kubelet-client-key", "value": "/etc/kubernetes/pki/a.key"},
                        {"name": "password", "value": null},
                    ],
                },
                "extraArgs": {"db-password": secret, "token-auth-file": "tokens.csv", "v": "2"},
                "staticPodURLHeader": {"Authorization": [secret]},
                "taints": [{"key": "gpu", "value": "a100"}],
                "containers": [{
                    "env": [{"name": "DSN", "value": secret}],
                    "command": [
                        format!("--oidc-client-secret={word}"), "--password", secret, "--token", "--v=2",
                        format!("run --v=2 --api-key {word}"), format!("A=1 DB_PASSWD={word}"),
                        "--enable-bootstrap-token-auth=true", "--feature-gates=SomeToken=true,Other=false",
                    ],
                }],
            })
        };
        for secret in [json!("hunter two"), json!(123456)] {
            assert_eq!(masked(&config(secret, "'hünter, two'")), config(REDACTED.into(), REDACTED));
        }
    }
}

//! Takes secrets out of what goes into the archive: by value, by shape, and by the name of their field.

use crate::base::secret::{self, REDACTED, Redactor, Secret, names_a_secret, pattern};
use base64::prelude::*;
use regex::{Captures, Match, Regex};
use serde_json::Value;
use std::sync::LazyLock;

/// A shorter value from a config may be an ordinary word, so it is hidden only where it stands.
const SHORTEST_LEARNT: usize = 8;
/// Finds candidates only. `is_secret_name` decides.
const NAME: &str = r"(?<name>[A-Za-z0-9_.-]*(?i-u:pass|pwd|psk|secret|token|cred|key|auth)[A-Za-z0-9_.-]*)";
const WORD: &str = r#"(?<value>\[[^\]\n]*\]|\\"[^\n]*?\\"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^ \t\r\n]+)"#;

static FIELDS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        // At the start of a line, a value runs to the line's end.
        format!(r#"(?m)^[ \t"'-]*{NAME}["']?[ \t]*[:=][ \t]*(?<value>[^ \t\r\n][^\r\n]*)"#),
        format!(r#"{NAME}\\?["']?[ \t]*[:=][ \t]*{WORD}"#),
        format!(r#"--{NAME}["',]*[ \t]+{WORD}"#),
        r"(?<name>auth_pass)[ \t]+(?<value>[^\r\n]+)".into(),
    ]
    .map(|source| pattern(&source))
});
/// A line of a PEM block whose start or end was cut off, behind a log's prefix. Hex has no capitals.
static PEM_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(^| )([A-Za-z0-9+/]{64})$"));
static UNIT_ENVIRONMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^([ \t]*Environment="?([A-Za-z0-9_]*)=?)(?:.*\\\n)*.*"#));

/// In text, a bare `key` may be a Ceph keyring's.
fn is_secret_name(name: &str) -> bool {
    names_a_secret(name) || name.trim_start_matches('-').eq_ignore_ascii_case("key")
}

fn is_harmless(value: &str) -> bool {
    secret::is_harmless(value.trim_matches(['"', '\'', ',']))
}

/// Each secret field's name, and the place of its value.
fn secret_fields<'a>(field: &Regex, text: &'a str) -> Vec<(&'a str, Match<'a>)> {
    let (mut fields, mut from) = (Vec::new(), 0);
    while let Some((name, value)) =
        field.captures_at(text, from).and_then(|found| found.name("name").zip(found.name("value")))
    {
        // The value of an innocent field may hold a secret one, so the search goes on inside it.
        from = name.end();
        if is_secret_name(name.as_str()) && !is_harmless(value.as_str()) {
            fields.push((name.as_str(), value));
            from = value.end();
        }
    }
    fields
}

#[derive(Clone, Default)]
pub struct Scrubber {
    /// The values that are known to be secret.
    pub known: Redactor,
}

impl Scrubber {
    /// Hides a Secret object's values wherever they turn up.
    pub fn conceal_object(&mut self, secret: &Value) {
        let only = match secret["type"].as_str() {
            Some("bootstrap.kubernetes.io/token") => Some("token-secret"),
            Some("kubernetes.io/service-account-token") => Some("token"),
            _ => None,
        };
        let entries = secret["data"].as_object().into_iter().flatten();
        for (_, encoded) in entries.filter(|(key, _)| only.is_none_or(|only| only == *key)) {
            let encoded = encoded.as_str().unwrap_or("");
            match BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
                Some(value) if matches!(value.trim(), "true" | "false") => {}
                Some(value) => {
                    self.known.conceal(&Secret::new(&*value));
                    self.learn(&value);
                }
                None => self.known.conceal(&Secret::new(encoded)),
            }
        }
    }

    /// Remembers the passwords in a config, since a log may repeat them with no name beside them.
    pub fn learn(&mut self, config: &str) {
        let fields = FIELDS.iter().flat_map(|field| secret_fields(field, config));
        for (_, value) in fields.filter(|(name, _)| *name != "key") {
            self.remember(value.as_str().trim_matches(['"', '\'', ',']));
        }
    }

    fn remember(&mut self, value: &str) {
        if value.len() >= SHORTEST_LEARNT {
            self.known.conceal(&Secret::new(value));
        }
    }

    pub fn text(&self, text: &str) -> String {
        let mut text = self.known.redact(text);
        for field in FIELDS.iter() {
            let (mut shown, mut done) = (String::new(), 0);
            for (_, value) in secret_fields(field, &text) {
                shown.extend([&text[done..value.start()], REDACTED]);
                done = value.end();
            }
            text = shown + &text[done..];
        }
        let hide_if =
            |hides, found: &Captures| if hides { format!("{}{REDACTED}", &found[1]) } else { found[0].into() };
        let text =
            PEM_LINE.replace_all(&text, |found: &Captures| hide_if(found[2].contains(char::is_uppercase), found));
        UNIT_ENVIRONMENT.replace_all(&text, |found: &Captures| hide_if(!found[2].starts_with("KUBELET_"), found)).into()
    }

    /// Blanks every environment value and each field that is named like a secret, and learns the latter.
    /// An archive is sent to others, so this hides more than a diff does.
    pub fn blank(&mut self, value: &mut Value) {
        match value {
            // Only from command lines: in prose, what follows "token:" is an ordinary word.
            Value::String(text) if text.starts_with('-') || text.contains(" --") => self.learn(text),
            Value::Array(list) => {
                let mut follows_flag = false;
                for item in list {
                    let flag = item.as_str().filter(|word| word.starts_with('-'));
                    let is_value = follows_flag && flag.is_none_or(|word| !word.starts_with("--"));
                    follows_flag = flag.is_some_and(|flag| !flag.contains('=') && is_secret_name(flag));
                    if is_value { self.hide(item) } else { self.blank(item) }
                }
            }
            Value::Object(fields) => {
                fields.shift_remove("kubectl.kubernetes.io/last-applied-configuration");
                let is_secret_pair = fields.get("name").and_then(Value::as_str).is_some_and(is_secret_name);
                for (name, field) in fields {
                    // A bare `key` is a taint's or a selector's.
                    let is_secret = (name != "key" && is_secret_name(name)) || (name == "value" && is_secret_pair);
                    if is_secret && !field.is_object() {
                        self.hide(field)
                    } else {
                        self.blank(field)
                    }
                    if name == "env" {
                        let values = field.as_array_mut().into_iter().flatten().filter_map(|one| one.get_mut("value"));
                        values.for_each(|value| *value = REDACTED.into());
                    }
                }
            }
            _ => {}
        }
    }

    fn hide(&mut self, value: &mut Value) {
        if value.is_boolean() || value.is_null() || value.as_str().is_some_and(is_harmless) {
            return;
        }
        self.remember(value.as_str().unwrap_or(""));
        *value = REDACTED.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn hides_values_by_their_names() {
        for text in [
            "  password = \"hunter two\"",
            "DB_PASSWORD: hunter two",
            "- --oidc-client-secret=hunter two",
            "run --password hunter --v=2",
            "//nas/a /mnt cifs rw,username=ops,password=hunter,vers=3",
            r#"msg="login" body="{\"apiKey\":\"hunter two\"}""#,
            r#"{"keyring": {"auth":"hunter"}}"#,
            &format!("12:00 stdout F {}", "Ahunter0".repeat(8)),
            "authentication { auth_pass hunter }",
            "Environment=\"ANYTHING=hunter\" \\\n  \"MORE=two\"",
        ] {
            let shown = Scrubber::default().text(text);
            assert!(!shown.contains("hunter") && !shown.contains("two") && shown.contains(REDACTED), "{shown}");
        }
    }

    #[test]
    fn leaves_what_a_reader_needs() {
        let text = "--authorization-mode=Node,RBAC\n--kubelet-client-key=/etc/kubernetes/pki/a.key\n\
                    --enable-bootstrap-token-auth=true\nsecretName: ceph\nEnvironment=\"KUBELET_ARGS=--v=2\"";
        assert_eq!(Scrubber::default().text(text), text);
    }

    #[test]
    fn hides_a_secret_objects_values_and_the_passwords_inside_them() {
        let mut scrubber = Scrubber::default();
        let data =
            [r#"{"auths":{"r":{"password":"inner-value"}}}"#, "plain-value"].map(|one| BASE64_STANDARD.encode(one));
        scrubber.conceal_object(&json!({"data": {"a": data[0], "b": data[1]}}));
        assert_eq!(scrubber.text("saw inner-value, plain-value"), "saw [redacted], [redacted]");
    }
}

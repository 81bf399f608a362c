//! The one rule for which names hold a secret, and the looser guesses that are built on it.

use super::Redactor;
use regex::regex;

/// These count anywhere in a name.
const STEMS: &[&str] =
    &["passw", "passphrase", "secret", "token", "credential", "apikey", "accesskey", "privatekey", "certificatekey"];
/// These count as whole words, or at the end as in `SSHPASS`.
const WORDS: &[&str] = &["pass", "pwd", "psk", "creds"];
/// These count only at the end: `authorization-mode` and `key_model` are settings.
const ENDINGS: &[&str] = &["key", "keydata", "auth", "authorization"];
/// A name that ends so says where a secret is or how it is used, or only looks like a secret's.
#[rustfmt::skip]
const PUBLIC_ENDINGS: &[&str] = &[
    "file", "files", "path", "dir", "name", "names", "namespace", "ref", "pullsecrets", "passwordkey", "namekey",
    "ttl", "expiration", "timeout", "length", "version", "type", "mode", "method", "policy", "enabled",
    "backend", "provider", "class", "driver", "audience", "audiences", "issuer", "authentication",
    "topologykey", "labelkey", "selectorkey", "taintkey", "publickey", "pubkey", "anonymousauth", "certauth", "bypass",
];
const SWITCH_VERBS: &[&str] = &["enable", "disable", "use", "automount"];

/// Whether a field, flag or variable of this name holds a secret, in any case and with any dashes.
/// `adminPassword` does; `secretName`, `existingSecret` and `token-auth-file` only point to one.
pub fn names_a_secret(name: &str) -> bool {
    let words = words(name.split_once('=').map_or(name, |(name, _)| name));
    let plain = words.concat();
    let ends = |endings: &[&str]| endings.iter().any(|ending| plain.ends_with(ending));
    // `ENABLE_PASSWORD` is a password.
    let is_switch = matches!(&words[..], [verb, _, _, ..] if SWITCH_VERBS.contains(&verb.as_str()));
    let is_pointer = plain.starts_with("existing") && plain.contains("secret");
    // A bare `key` is a taint's or a selector's.
    if is_switch || is_pointer || plain == "key" || ends(PUBLIC_ENDINGS) {
        return false;
    }
    STEMS.iter().any(|stem| plain.contains(stem))
        || words.iter().any(|word| WORDS.contains(&word.as_str()))
        || ends(WORDS)
        || ends(ENDINGS)
}

/// In lower case, split at anything but a letter and at camel case.
fn words(name: &str) -> Vec<String> {
    regex!("[A-Z]+[a-z]*|[a-z]+").find_iter(name).map(|word| word.as_str().to_ascii_lowercase()).collect()
}

/// A switch or a path, as `--kubelet-client-key` has. A leading slash is not enough: base64 may start with one.
pub fn is_harmless(value: &str) -> bool {
    const SWITCHES: [&str; 10] = ["", "true", "false", "yes", "no", "on", "off", "enabled", "disabled", "none"];
    const ROOTS: [&str; 8] = ["/etc/", "/var/", "/run/", "/usr/", "/opt/", "/srv/", "/home/", "/root/"];
    const EXTENSIONS: [&str; 6] = [".key", ".pem", ".crt", ".json", ".yaml", ".conf"];
    SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch))
        || ROOTS.iter().any(|root| value.starts_with(root))
        || (value.starts_with('/') && EXTENSIONS.iter().any(|extension| value.ends_with(extension)))
}

/// [`names_a_secret`], where the value is at hand to rule out a switch or a path.
pub fn holds_a_secret(name: &str, value: &str) -> bool {
    // The option of mount.cifs, whose file may be anywhere.
    let is_path = name == "credentials" && value.starts_with('/');
    names_a_secret(name) && !is_harmless(value) && !is_path
}

/// For where hiding too much costs little: pointers and misspellings count too.
pub fn sounds_secret(name: &str) -> bool {
    let plain = words(name).concat();
    names_a_secret(name) || [STEMS, WORDS, &["pasw", "psw", "private"]].concat().iter().any(|word| plain.contains(word))
}

/// Whether text of unknown form is best not shown. Hiding a harmless diff costs little, so a mention is enough.
pub fn may_hold_a_secret(text: &str) -> bool {
    let lower = text.to_lowercase();
    text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace())
        || STEMS.iter().chain(&["private", "_auth"]).any(|word| lower.contains(word))
        || text.lines().any(sets_a_secret)
        || Redactor::default().redact(text) != text
}

/// Such as `DB_PASS: ...`. With no structure to go by, any key counts, as `key = ...` in a Ceph keyring must.
fn sets_a_secret(line: &str) -> bool {
    line.split(['=', ':']).rev().skip(1).any(|before| {
        let name = before.trim_end_matches([' ', '\t', '"', '\'']).rsplit([' ', '\t']).next().unwrap_or_default();
        names_a_secret(name) || name.to_ascii_lowercase().ends_with("key")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_a_secrets_name_in_any_spelling() {
        let names = "AWS_SECRET_ACCESS_KEY DB_PASSWD API_KEY API_KEY_2 client_secret ARM_CLIENT_SECRET CREDENTIALS \
                     OS_PASSWORD --oidc-client-secret oidc-client-secret adminPassword PGPASSWORD SSHPASS DB_PASS_PROD \
                     MYSQL_PWD password2 token token-secret certificateKey client-key-data identitytoken auth \
                     Authorization encryptionKey userKey VAULT_SECRET_ID USER_API_TOKEN ENABLE_PASSWORD \
                     existingPassword --password=a-file";
        for name in names.split(' ') {
            assert!(names_a_secret(name) && sounds_secret(name), "{name}");
        }
    }

    #[test]
    fn leaves_pointers_and_switches() {
        let names = "secretName existingSecret secretKeyRef imagePullSecrets passwordKey token-auth-file key keyFile \
                     --tls-private-key-file PASSWORD_FILE secretfile enable-bootstrap-token-auth anonymous-auth \
                     --enable-bootstrap-token-auth=true use-service-account-credentials automountServiceAccountToken \
                     authorization-mode authentication-token-webhook-cache-ttl topologyKey host_keys key_model \
                     ssl-passthrough PasswordAuthentication secretsBackend username";
        for name in names.split(' ').chain([""]) {
            assert!(!names_a_secret(name), "{name}");
        }
    }

    #[test]
    fn a_path_or_a_switch_is_no_secret_but_base64_with_a_slash_is() {
        for value in ["/etc/kubernetes/pki/a", "/pki/a.key", "True", ""] {
            assert!(!holds_a_secret("kubelet-client-key", value), "{value}");
        }
        assert!(!holds_a_secret("credentials", "/data/login"));
        assert!(holds_a_secret("AWS_SECRET_ACCESS_KEY", "/K7MDENG/bPxRfiCY"));
    }

    #[test]
    fn text_may_hold_a_secret_by_a_mention_a_name_or_a_shape() {
        for text in ["# the token", "\tkey = AQD==", "export DB_PASS_PROD=x", r#"{"auth":"x"}"#, "http://a:b@c/"] {
            assert!(may_hold_a_secret(text), "{text}");
        }
        for text in ["", "net.ipv4.ip_forward = 1\n", "server = \"https://example.com:5000\"\r\n"] {
            assert!(!may_hold_a_secret(text), "{text}");
        }
    }
}

//! Knows a private key by its form. Unlike a guess at a secret, this sets a file's mode, so a mention is not enough.

use regex::bytes::Regex;
use std::sync::LazyLock;

const FORMS: [&str; 8] = [
    // PEM, OpenSSH and PGP, also inside JSON or YAML.
    r"-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY",
    r"-----BEGIN OpenVPN Static key",
    r"AGE-SECRET-KEY-[A-Z0-9-]{20}",
    r"\APuTTY-User-Key-File-",
    // A kubeconfig's or a Secret's, as PEM in base64.
    r#"(client-key-data|tls\.key|ssh-privatekey)["']?: *["']?LS0tLS1CRUdJTi"#,
    // WireGuard's.
    r"(?im)^[ \t]*PrivateKey[ \t]*=[ \t]*[A-Z0-9+/]{43}=",
    // DER. PKCS #1, #8, #12 and SEC 1 start with a version, and a certificate does not.
    r"(?s)\A\x30([\x00-\x7f]|\x81.|\x82..)\x02\x01[\x00\x01\x03][\x02\x04\x30]",
    // A JSON Web Key, whose `d` is the private part.
    r#"(?s)"kty" *:.*"d" *: *"|"d" *: *".*"kty" *:"#,
];

pub fn holds_a_private_key(content: &[u8]) -> bool {
    static ANY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&FORMS.map(|form| format!("(?-u:{form})")).join("|")).expect("a built-in pattern is valid")
    });
    ANY.is_match(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_known_in_each_form_and_its_public_half_is_none() {
        let wireguard = format!("[Interface]\nPrivateKey = {}=\n", "a".repeat(43));
        let keys: [&[u8]; 8] = [
            b"-----BEGIN CERTIFICATE-----\n-----BEGIN EC PRIVATE KEY-----\n",
            b"{\"private_key\": \"-----BEGIN PRIVATE KEY-----\\n\"}",
            b"-----BEGIN PGP PRIVATE KEY BLOCK-----",
            b"# created: today\nAGE-SECRET-KEY-1QQQQQQQQQQQQQQQQQQQQQQQQ",
            b"    client-key-data: LS0tLS1CRUdJTiBSU0E",
            b"\x30\x82\x04\xbd\x02\x01\x00\x30\x0d",
            b"{\"kty\": \"EC\", \"d\": \"a\"}",
            wireguard.as_bytes(),
        ];
        keys.iter().for_each(|key| assert!(holds_a_private_key(key), "{}", key.escape_ascii()));
        let others: [&[u8]; 5] = [
            b"-----BEGIN PUBLIC KEY-----",
            b"Never copy a private key here. password = x",
            b"certificate-authority-data: LS0tLS1CRUdJTiBD",
            b"\x30\x82\x03\x05\x30\x82\x01\xed",
            b"{\"kty\": \"EC\", \"x\": \"a\"}",
        ];
        others.iter().for_each(|other| assert!(!holds_a_private_key(other), "{}", other.escape_ascii()));
    }
}

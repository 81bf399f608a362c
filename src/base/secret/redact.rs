//! Finds secrets in text, by value and by shape.

use super::{REDACTED, Secret};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use regex::{Regex, regex};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

/// Anything shorter would hit ordinary words.
const SHORTEST: usize = 4;
/// The fields of kubeadm and kubeconfigs that are known even in prose, where `token:` may precede any word.
const KEY_NAMES: &str = "certificate-?key|client-key-data|token-secret";

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a built-in pattern is valid")
}

/// The first group of each is the secret.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"(?s)(-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?-----END [A-Z0-9 ]*PRIVATE KEY-----)",
        // Keys that lost their end or their start, as in the tail of a log.
        r"(?m)(-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,}|\s+[A-Za-z0-9+/=]+$)*)",
        r"(?m)((?:^[ \t]*[A-Za-z0-9+/=]+\r?\n)+[ \t]*-----END [A-Z0-9 ]*PRIVATE KEY-----)",
        &format!(r#"(?i-u:{KEY_NAMES})\\?["']?[ \t]*[:=][ \t]*\\?["']?([A-Za-z0-9+/=_-]+)"#),
        r#"--certificate-key["']?[\s\\]+["']?([A-Za-z0-9]*[0-9][A-Za-z0-9]*|[A-Za-z]{16,})"#,
        r"(?i-u:certificate key):\s*([0-9a-fA-F]{32,})",
        r"(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*)",
        r#"(?i-u:authorization)["']?[ \t]*[:=][ \t]*["'\[]*(?i-u:bearer|basic)[ \t]+([^\s"']+)"#,
        r"(?i-u:AGE-SECRET-KEY-)([A-Za-z0-9-]{16,})",
        r"Bearer ([A-Za-z0-9._~+/=-]{16,})",
        r#"://[^\s/:"]*:([^\s/"]+)@"#,
    ]
    .map(pattern)
    .into()
});

#[derive(Clone, Default)]
pub struct Redactor {
    known: BTreeSet<String>,
}

impl Redactor {
    /// Hides the value and each of its lines from now on, as they are and in the usual encodings.
    pub fn conceal(&mut self, secret: &Secret) {
        let whole = secret.expose();
        for value in whole.lines().map(str::trim).chain([whole]) {
            if value.trim().chars().count() >= SHORTEST {
                self.known.extend(spellings(value));
            }
        }
    }

    pub fn redact(&self, text: &str) -> String {
        // Everything is found in the original, so that hiding one secret cannot break the match of another.
        let known = self.known.iter().flat_map(|value| text.match_indices(value.as_str()));
        let mut spans: Vec<_> = known.map(|(at, value)| at..at + value.len()).collect();
        for shape in SHAPES.iter() {
            spans.extend(shape.captures_iter(text).filter_map(|found| found.get(1)).map(|secret| secret.range()));
        }
        let tokens = regex!(r"[a-z0-9]{6}\.([a-z0-9]{16})").find_iter(text);
        spans.extend(tokens.map(|found| found.range()).filter(|span| is_token(text, span)));
        spans.extend(encoded_keys(text));
        hide(text, spans)
    }
}

fn spellings(value: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(value).to_string();
    let mut all = vec![value.to_owned(), quoted[1..quoted.len() - 1].to_owned(), value.replace('\'', r"'\''")];
    all.extend([STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD].map(|engine| engine.encode(value)));
    // Inside longer data, such as `user:password`, the encoding depends on the offset.
    for offset in 0..3 {
        let encoded = STANDARD.encode(" ".repeat(offset) + value);
        let own = &encoded[(offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3];
        if own.len() >= 2 * SHORTEST {
            all.push(own.to_owned());
        }
    }
    // Encoders differ in what they leave alone.
    for kept in ["-._~", "-._*", "-._~/", "-._~$&+,;=", "-._~!$&'()*+,"] {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let encoded: String = value.bytes().map(escape).collect();
        let lower = value.bytes().map(escape).map(|part| if part.len() > 1 { part.to_lowercase() } else { part });
        all.extend([encoded.replace("%20", "+"), lower.collect(), encoded]);
    }
    all
}

/// A bootstrap token has the shape of a host name, so its surroundings decide.
fn is_token(text: &str, span: &Range<usize>) -> bool {
    let (before, after) = (&text[..span.start], &text[span.end..]);
    let in_word = |c: char| c.is_ascii_alphanumeric();
    let label = before.trim_end_matches(|c: char| !in_word(c)).rsplit(|c: char| !in_word(c)).next().unwrap_or("");
    let continues = after.strip_prefix(['.', '-']).unwrap_or(after).starts_with(in_word);
    if continues || (before.ends_with(|c| in_word(c) || ".-@".contains(c)) && !before.ends_with(r"\n")) {
        return false;
    }
    label.to_ascii_lowercase().ends_with("token")
        || text[span.start + 7..span.end].contains(|c: char| c.is_ascii_digit())
}

fn encoded_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    let encoded = regex!(r"(?m)[A-Za-z0-9+/]{36,}={0,2}(?:\r?\n[ \t]*[A-Za-z0-9+/]+={0,2}\r?$)*");
    encoded.find_iter(text).filter(|run| encodes_a_key(run.as_str())).map(|run| run.range())
}

fn encodes_a_key(run: &str) -> bool {
    let digits: Vec<u8> = run.bytes().filter(|&byte| byte != b'=' && !byte.is_ascii_whitespace()).collect();
    (0..4).any(|offset| {
        let digits = &digits[offset..];
        STANDARD.decode(&digits[..digits.len() / 4 * 4]).is_ok_and(|bytes| {
            let decoded = String::from_utf8_lossy(&bytes);
            decoded.contains("PRIVATE KEY") || decoded.contains("client-key-data")
        })
    })
}

fn hide(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_unstable_by_key(|span| span.start);
    let mut shown = String::with_capacity(text.len());
    let mut done = 0;
    for span in spans {
        if span.start > done || done == 0 {
            shown.push_str(&text[done..span.start]);
            shown.push_str(REDACTED);
        }
        done = done.max(span.end);
    }
    shown + &text[done..]
}

/// Redacts a stream that arrives a line at a time, where a secret may span lines.
#[derive(Default)]
pub struct LineFilter {
    /// A count, since the output of a host's commands is interleaved.
    open_keys: usize,
    lines_since_key: usize,
    /// The last line was, or announced, a secret that may go on as bare base64 or hex.
    continues: bool,
}

impl LineFilter {
    /// A key that never ends stops hiding lines after so many that are not part of it.
    const PATIENCE: usize = 20;

    pub fn redact(&mut self, redactor: &Redactor, line: &str) -> String {
        let is_base64 = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        let has_body = line.split_whitespace().any(|word| word.len() >= 32 && is_base64(word));
        let was_open = self.open_keys > 0;
        for edge in regex!("-----(BEGIN|END) [A-Z0-9 ]*PRIVATE KEY-----").find_iter(line) {
            let begins = edge.as_str().contains("BEGIN");
            self.open_keys = if begins { self.open_keys + 1 } else { self.open_keys.saturating_sub(1) };
        }
        self.lines_since_key = if has_body || !was_open { 0 } else { self.lines_since_key + 1 };
        if self.lines_since_key > Self::PATIENCE {
            self.open_keys = 0;
        }
        let continued = self.continues && !line.trim().is_empty() && is_base64(line.trim());
        let announces = line.trim_end().ends_with("certificate key:");
        self.continues = (continued && has_body) || announces || encoded_keys(line).next().is_some();
        if was_open || continued { REDACTED.into() } else { redactor.redact(line) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const HEX: &str = "0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1f0";
    const BODY: &str = "bm90IGEga2V5IGF0IGFsbCwganVzdCBzb21lIHRleHQgZm9yIGEgdGVzdCBjYXNl";

    fn pem() -> String {
        format!("-----BEGIN EC PRIVATE KEY-----\n{BODY}\ndGFpbA==\n-----END EC PRIVATE KEY-----")
    }

    fn knowing(values: &[&str]) -> Redactor {
        let mut redactor = Redactor::default();
        values.iter().for_each(|value| redactor.conceal(&Secret::new(*value)));
        redactor
    }

    #[test]
    fn hides_secrets_by_shape() {
        for (around, secret) in [
            ("kubeadm join --token {} --v=5", "abcdef.0123456789abcdef"),
            ("token: \"{}\"", "abcdef.abcdefghijklmnop"),
            ("made {}.", "abcdef.0123456789abcdef"),
            ("--certificate-key {} --x", HEX),
            ("--certificate-key={}", HEX),
            (r#"{"certificateKey": "{}"}"#, HEX),
            ("[upload-certs] Using certificate key:\n{}\nnext", HEX),
            ("    client-key-data: {}\n", BODY),
            ("before\n{}\nafter", &pem()),
            ("cut: {}", pem().rsplit_once('\n').unwrap().0),
            ("{}\nafter", pem().split_once('\n').unwrap().1),
            ("tls.key: {}", &STANDARD.encode(pem())),
            ("got {} back", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln"),
            ("-H 'Authorization: Bearer {}'", "abc"),
            ("proxy-authorization: basic {}", "dTpw"),
            ("http://ops:{}@proxy.example.com:3128/a@b", "p@ss:word"),
        ] {
            assert_eq!(knowing(&[]).redact(&around.replace("{}", secret)), around.replace("{}", REDACTED));
        }
    }

    #[test]
    fn leaves_ordinary_text() {
        for text in [
            &format!("--discovery-token-ca-cert-hash sha256:{HEX}"),
            &format!("{HEX}  kubeadm"),
            &format!("https://registry.example.com:5000/pause@sha256:{HEX}"),
            "node01.internalservices and worker.cluster123456789.example.com",
            "ssh://ops@node1.example.com:22 registry.k8s.io/etcd:3.5.15-0",
            "basic checks failed: the bearer token expired; pass --certificate-key to join",
            &format!("certificate-authority-data: {}", STANDARD.encode(pem().replace("EC PRIVATE KEY", "CERTIFICATE"))),
        ] {
            assert_eq!(knowing(&["abc", "", "    "]).redact(text), text);
        }
    }

    #[test]
    fn hides_known_values_in_each_spelling() {
        let redactor = knowing(&["p@ss \"word\"", "first line\n  second line\n", "abcdef", "defghi"]);
        for text in ["p%40ss%20%22word%22", "p%40ss+%22word%22", r#"p@ss \"word\""#, "second line", "abcdefghi"] {
            assert_eq!(redactor.redact(text), REDACTED, "{text}");
        }
        for user in ["a:", "ab:", "abc:"] {
            assert!(redactor.redact(&STANDARD.encode(format!("{user}p@ss \"word\""))).contains(REDACTED));
        }
    }

    #[test]
    fn hides_secrets_that_span_lines() {
        let encoded = STANDARD.encode(pem());
        let prefixed = pem().replace('\n', "\nlog: ");
        for (secret, hidden) in [(pem(), 4), (prefixed, 4), (format!("{}\n{}", &encoded[..76], &encoded[76..]), 2)] {
            let mut filter = LineFilter::default();
            let text = format!("{secret}\nall done\nUsing certificate key:\n{HEX}");
            let shown: Vec<_> = text.lines().map(|line| filter.redact(&knowing(&[]), line)).collect();
            assert_eq!(shown, [vec![REDACTED; hidden], vec!["all done", "Using certificate key:", REDACTED]].concat());
        }
    }

    #[test]
    fn a_key_that_never_ends_does_not_hide_the_rest() {
        let (mut filter, redactor) = (LineFilter::default(), knowing(&[]));
        filter.redact(&redactor, "-----BEGIN PRIVATE KEY-----");
        assert!((0..30).any(|_| filter.redact(&redactor, "all done") == "all done"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_known_value_never_shows(before in ".{0,20}", value in "[A-Z0-9é@/%]{4,20}", after in ".{0,20}") {
            let encoded = STANDARD.encode(&value);
            let shown = knowing(&[&value]).redact(&format!("{before}{value}{after}{encoded}"));
            prop_assert!(!shown.contains(&value) && !shown.contains(&encoded));
        }
    }
}

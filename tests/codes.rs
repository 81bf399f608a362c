//! Pipelines act on codes, so the source and docs/reference/codes.md must have the same ones.

use kbs::base::{Exit, Problem};
use kbs::model::Finding;
use regex::Regex;
use std::collections::BTreeSet;
use std::path::Path;

const PAGE: &str = include_str!("../docs/reference/codes.md");

/// The ways in which the source gives a code: the end of a file's path, and a pattern in which `CODE` stands for it.
const FORMS: &[(&str, &str)] = &[
    ("", r"\b(?:Finding::error|Finding::warning|Warning::new|Fault::new|Fault::of_pod|Problem::refused)\(\s*CODE"),
    ("", r"\.(?:coded|refusal|warn|warn_of_cluster)\(\s*CODE"),
    ("", r#"Finding::error_if\([^";]*,\s*CODE,"#),
    ("", r"const CHECK: &str = CODE"),
    ("", r"let code = if [^{]*\{ CODE \} else \{ CODE \}"),
    ("base/failure.rs", r"=> CODE"),
    ("host/preflight.rs", r#"(?m)^ {8}\([^"\n]*, CODE,"#),
    ("health/control_plane.rs", r"(?s)fn check\(.*?=> CODE.*?=> CODE.*?=> CODE"),
    ("health/node.rs", r"daemon\(CODE"),
    ("doctor/machine.rs", r"=> \(CODE"),
    ("doctor/pod_network.rs", r"report\(\s*CODE"),
    ("volumes/claims.rs", r"\.pending\(\s*CODE"),
];

fn captured(pattern: &Regex, text: &str) -> Vec<String> {
    let groups = |found: regex::Captures| found.iter().skip(1).flatten().map(|one| one.as_str().into()).collect();
    pattern.captures_iter(text).flat_map::<Vec<_>, _>(groups).collect()
}

fn codes_in(path: &Path, forms: &[(&str, Regex)]) -> BTreeSet<String> {
    if path.ends_with("tests") || path.ends_with("tests.rs") {
        return BTreeSet::new();
    }
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| codes_in(&entry.unwrap().path(), forms)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let own = forms.iter().filter(|(end, _)| path.ends_with(end));
    own.flat_map(|(_, pattern)| captured(pattern, product)).collect()
}

fn listed() -> Vec<String> {
    let cells = captured(&Regex::new(r"(?m)^\| (`[^|]*) \| \S").unwrap(), PAGE).join(" ");
    captured(&Regex::new("`([^`]*)`").unwrap(), &cells)
}

#[test]
fn the_page_lists_the_codes_of_the_source_and_no_others() {
    let compile = |form: &str| Regex::new(&form.replace("CODE", r#""([^"]*)""#)).unwrap();
    let forms: Vec<_> = FORMS.iter().map(|(end, form)| (*end, compile(form))).collect();
    let given = codes_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &forms);
    let listed = BTreeSet::from_iter(listed());
    let (new, gone) = (Vec::from_iter(given.difference(&listed)), Vec::from_iter(listed.difference(&given)));
    assert!(
        new.is_empty() && gone.is_empty(),
        "add these to docs/reference/codes.md: {new:?}\n\
         these are only on the page: {gone:?}. A released code must not change. If the source still gives one, add \
         its form to FORMS"
    );
}

#[test]
fn each_code_has_one_meaning_and_the_usual_shape() {
    let (shape, mut seen) = (Regex::new(r"^[A-Z][A-Za-z]+(\.[A-Z][A-Za-z]+|-[0-9]+)?$").unwrap(), BTreeSet::new());
    for code in listed() {
        assert!(shape.is_match(&code) && seen.insert(code.clone()), "{code}");
    }
}

#[test]
fn a_code_outlasts_the_way_to_the_report() {
    let refusal = anyhow::Error::new(Problem::refused("Quorum", "too few members")).context("cannot go on");
    let problem = Problem::from_error("etcd", &refusal);
    assert_eq!((problem.code, problem.exit, problem.step.as_str()), ("Quorum", Exit::Refused, "etcd"));
    assert_eq!(Problem::from_error("etcd", &anyhow::anyhow!("broken")).code, "StepFailed");

    let finding = Finding::warning("Backup.OnMasters", "message", "fix");
    assert_eq!((finding.check, finding.as_warning().code), ("Backup", "Backup.OnMasters"));
}

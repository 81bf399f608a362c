//! Problems as text for a person, and as annotations for GitHub Actions.

use crate::base::secret::{REDACTED, pattern};
use crate::base::{Problem, joined};
use indexmap::{IndexMap, IndexSet};
use regex::Regex;
use std::sync::LazyLock;

const HOSTS_IN_TITLE: usize = 3;

/// One problem, and every host that has it.
pub struct Folded<'a> {
    problem: &'a Problem,
    title: String,
    body: String,
}

pub fn fold(problems: &[Problem]) -> impl Iterator<Item = Folded<'_>> {
    let mut alike = IndexMap::new();
    for problem in problems {
        let place = problem.location.as_ref().map(|at| (&at.file, at.line, at.column));
        let key = (&problem.step, &problem.message, place, problem.host.is_some());
        alike.entry(key).or_insert((problem, IndexSet::new())).1.extend(problem.host.as_deref());
    }
    alike.into_values().map(|(problem, hosts): (_, IndexSet<&str>)| {
        let (step, message, names) = (&problem.step, problem.message.trim_end(), joined(&hosts, ", "));
        let (title, body) = match hosts.len() {
            0 => (step.clone(), message.into()),
            1..=HOSTS_IN_TITLE => (format!("{names}: {step}"), message.into()),
            count => (format!("{count} hosts: {step}"), format!("{message}\nhosts: {names}")),
        };
        Folded { problem, title, body }
    })
}

/// An inventory that does not parse has had no chance to name its secrets.
pub fn without_passwords(snippet: &str) -> String {
    static PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?m)^( *[0-9]+ *\|.*?(?i-u:passw[a-z]*)["']? *: +)\S.*$"#));
    PASSWORD.replace_all(snippet, format!("${{1}}{REDACTED}")).into_owned()
}

impl Folded<'_> {
    pub fn text(&self) -> String {
        let text = format!("{}: {}", self.title, self.body.replace('\n', "\n  "));
        match &self.problem.location {
            Some(at) if at.snippet.is_empty() => format!("{text}\n  --> {}:{}:{}", at.file, at.line, at.column),
            Some(at) => format!("{text}\n{}", at.snippet.trim_end()),
            None => text,
        }
    }

    pub fn annotation(&self) -> String {
        let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
        let place = self.problem.location.as_ref().map_or_else(String::new, |at| {
            format!("file={},line={},col={},", property(at.file.trim_start_matches("./")), at.line, at.column)
        });
        format!("::error {place}title={}::{}", property(&self.title), data(&self.body))
    }
}

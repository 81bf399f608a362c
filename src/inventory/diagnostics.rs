//! Collects problems, and draws each with its line. Whatever may be a secret is starred out first.

use super::tree::{Mark, Node};
use super::{STEP, Source, limits};
use crate::base::secret::sounds_secret;
use crate::base::{Failure, Location, Problem};
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::collections::{BTreeMap, HashSet};

/// Longer lines are generated ones, and are not drawn.
const LONGEST_LINE: usize = 2000;
const LONGEST_VALUE: usize = 120;

#[derive(Default)]
pub struct Diagnostics {
    found: BTreeMap<(Mark, String), Mark>,
    overflowed: bool,
    /// Where secret values are written, which an anchor can put under any key.
    secret_lines: HashSet<(usize, u32)>,
    /// Of the files, by their numbers.
    pub names: Vec<String>,
}

impl Diagnostics {
    pub fn at(&mut self, node: &Node, message: impl Into<String>) {
        self.add(node.start, node.end, message.into());
    }

    pub fn at_mark(&mut self, mark: Mark, message: impl Into<String>) {
        self.add(mark, mark, message.into());
    }

    fn add(&mut self, start: Mark, end: Mark, message: String) {
        if self.found.len() < limits::PROBLEMS {
            self.found.insert((start, message), end);
        } else {
            self.overflowed = true;
        }
    }

    pub fn hide(&mut self, node: &Node) {
        self.secret_lines.extend((node.start.line..=node.end.line).map(|line| (node.start.file(), line)));
    }

    /// For a message that points to a second place.
    pub fn line_of(&self, mark: Mark) -> String {
        match self.names.get(mark.file()).filter(|_| self.names.len() > 1) {
            Some(name) => format!("line {} of {name}", mark.line),
            None => format!("line {}", mark.line),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Looking further would show nothing more.
    pub fn is_full(&self) -> bool {
        self.overflowed
    }

    pub fn into_failure(self, files: &[Source]) -> Failure {
        // The problems are in order, so each file's last one stays.
        let last: BTreeMap<_, _> = self.found.keys().map(|(start, _)| (start.file(), start.line as usize)).collect();
        let needed = |number| last.get(&number).copied().unwrap_or(0);
        let lines: Vec<Vec<&str>> =
            files.iter().enumerate().map(|(number, file)| file.text.lines().take(needed(number)).collect()).collect();
        let mut problems = Vec::new();
        for ((start, message), end) in self.found {
            let (line, column) = (start.line as usize, start.column as usize + 1);
            let (file, lines) = (files[start.file()].name(), &lines[start.file()]);
            let snippet = match safe_line(lines, line, self.secret_lines.contains(&(start.file(), start.line))) {
                Some(text) => draw(&file, &text, start, end),
                None => format!(" --> {file}:{line}:{column}"),
            };
            let location = Some(Box::new(Location { file, line, column, snippet }));
            problems.push(Problem { location, ..Problem::usage(STEP, message) });
        }
        if self.overflowed {
            problems.push(Problem::usage(STEP, "there are more problems. Fix these, and run again"));
        }
        Failure(problems)
    }
}

fn draw(file: &str, line: &str, start: Mark, end: Mark) -> String {
    let offset = |column: u32| line.char_indices().nth(column as usize).map_or(line.len(), |(index, _)| index);
    let last = if end.line == start.line && end.column > start.column { end.column } else { start.column + 1 };
    let caret = AnnotationKind::Primary.span(offset(start.column)..offset(last));
    let snippet = Snippet::source(line).line_start(start.line as usize).path(file).annotation(caret);
    Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)])
}

fn opens_secrets(key: &str) -> bool {
    sounds_secret(key)
        || matches!(key, "auth" | "auths" | "content" | "inline" | "values" | "hooks" | "on_change" | "gates")
}

/// Where the value of the line's first secret key starts. This reads text, since the YAML may be broken.
fn secret_start(line: &str) -> Option<usize> {
    line.match_indices([':', '=']).map(|(index, _)| index).find_map(|index| {
        let before = line[..index].trim_end_matches(['"', '\'', ' ']);
        let key = before.rsplit(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).next()?;
        opens_secrets(key).then_some(index + 1)
    })
}

fn is_under_secret(earlier: &[&str], line: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t', '-']).len();
    let mut depth = indent(line);
    for above in earlier.iter().rev() {
        if depth == 0 {
            break;
        }
        if indent(above) < depth && !above.trim().is_empty() && !above.trim_start().starts_with('#') {
            if above.len() > LONGEST_LINE || secret_start(above).is_some() {
                return true;
            }
            depth = indent(above);
        }
    }
    false
}

fn safe_line(lines: &[&str], number: usize, holds_secret: bool) -> Option<String> {
    let (line, earlier) = lines.get(..number)?.split_last()?;
    if line.len() > LONGEST_LINE {
        return None;
    }
    let hidden_from = if holds_secret || is_under_secret(earlier, line) {
        let is_key = |key: &str| key.trim_start().chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        line.find(": ").filter(|index| is_key(&line[..*index])).map_or(0, |index| index + 1)
    } else {
        secret_start(line).unwrap_or(line.len())
    };
    let (open, hidden) = line.split_at(hidden_from);
    let gap = hidden.len() - hidden.trim_start_matches(' ').len();
    let open = without_logins(open).replace(|c: char| c.is_control(), " ");
    Some(open + &hidden[..gap] + &"*".repeat(hidden[gap..].chars().count()))
}

/// Stars out `user:password@`, a URL's `token@` and its query, keeping every column in place.
pub fn without_logins(text: &str) -> String {
    let stars = |part: &str| "*".repeat(part.chars().count());
    let mut text = text.to_owned();
    if let Some(at) = text.rfind('@') {
        let after_scheme = text[..at].find("://").map(|index| index + 3);
        let after_user =
            text[..at].match_indices(':').map(|(index, _)| index + 1).find(|i| !text[*i..].starts_with(' '));
        if let Some(from) = after_scheme.or(after_user) {
            text.replace_range(from..at, &stars(&text[from..at]));
        }
    }
    if let Some(query) = text.find("://").and_then(|scheme| Some(scheme + text[scheme..].find('?')? + 1)) {
        text.replace_range(query.., &stars(&text[query..]));
    }
    text
}

/// Users' text, fit for one line of a message.
pub fn masked(text: &str) -> String {
    let safe = without_logins(text);
    let mut shown = String::new();
    for c in safe.chars().take(LONGEST_VALUE) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    if safe.chars().nth(LONGEST_VALUE).is_some() { shown + "..." } else { shown }
}

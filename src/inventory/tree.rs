//! YAML as a tree that remembers positions. Aliases share what they point to, and `<<` is applied.

use super::diagnostics::{Diagnostics, masked};
use super::limits;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// Lines count from 1, and columns in characters from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// 0 is the inventory, and the rest are the files that it includes.
    file: u32,
    pub line: u32,
    pub column: u32,
}

impl Mark {
    pub const START: Self = Self { file: 0, line: 1, column: 0 };

    pub fn file(self) -> usize {
        self.file as usize
    }

    fn of(marker: Marker, file: u32) -> Self {
        Self { file, line: marker.line() as u32, column: marker.col() as u32 }
    }
}

#[derive(Clone)]
pub struct Node {
    pub start: Mark,
    pub end: Mark,
    /// Came through an alias, so its text is somewhere else.
    pub aliased: bool,
    pub data: Data,
}

#[derive(Clone)]
pub enum Data {
    Scalar(Rc<Scalar>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
    /// Already reported. It stands in for the value so that one mistake gives one error.
    Invalid,
}

pub struct Scalar {
    pub text: String,
    /// Unquoted, so that it may be a number, a boolean or null.
    pub plain: bool,
    /// The text before `${NAME}` was expanded, where it held one.
    pub written: Option<String>,
}

impl Node {
    pub fn with(&self, data: Data) -> Self {
        Self { data, ..*self }
    }

    pub fn scalar(&self) -> Option<&Scalar> {
        if let Data::Scalar(scalar) = &self.data { Some(scalar) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        self.scalar().map(|scalar| scalar.text.as_str())
    }

    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { &[] }
    }

    /// One value may stand for a list.
    pub fn as_list(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { std::slice::from_ref(self) }
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        if let Data::Map(entries) = &self.data { entries } else { &[] }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.entries().iter().filter_map(|(key, value)| Some((key.text()?, value)))
    }

    /// Follows a dotted path.
    pub fn get(&self, path: &str) -> Option<&Node> {
        path.split('.').try_fold(self, |node, name| node.pairs().find(|(key, _)| *key == name).map(|pair| pair.1))
    }

    pub fn list(&self, path: &str) -> &[Node] {
        self.get(path).map_or(&[], Node::items)
    }

    pub fn string(&self, path: &str) -> Option<String> {
        self.get(path)?.text().map(str::to_owned)
    }

    /// For a value that `shape` has already checked.
    pub fn parsed<T: std::str::FromStr>(&self, path: &str) -> Option<T> {
        self.get(path)?.text()?.parse().ok()
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(|scalar| {
            scalar.plain && scalar.written.is_none() && matches!(&*scalar.text, "" | "~" | "null" | "Null" | "NULL")
        })
    }

    /// For a switch that `shape` has already checked.
    pub fn is_off(&self) -> bool {
        matches!(self.text(), Some("off" | "false"))
    }

    pub fn is_expanded(&self) -> bool {
        self.scalar().is_some_and(|scalar| scalar.written.is_some())
    }

    /// The value as a message may show it: short, with variables unexpanded and logins hidden.
    pub fn shown(&self) -> String {
        masked(self.scalar().map_or("", |scalar| scalar.written.as_ref().unwrap_or(&scalar.text)))
    }
}

/// What a node comes to with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    bytes: usize,
    depth: usize,
}

struct Open {
    start: Mark,
    anchor: usize,
    children: Vec<Node>,
    before: Weight,
    depth: usize,
}

#[derive(Default)]
struct Reader {
    file: u32,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Weight)>,
    total: Weight,
    root: Option<Node>,
}

type Fatal = (Mark, String);

pub const EMPTY: &str = "the inventory is empty. It needs at least `masters: [HOST]`";

/// What the files of one inventory have used of the limits.
#[derive(Default)]
pub struct Spent {
    bytes: usize,
    tokens: usize,
    expanded: Weight,
}

impl Spent {
    pub fn is_over(&self) -> bool {
        self.bytes > limits::FILE_BYTES
            || self.tokens > limits::TOKENS
            || self.expanded.values > limits::VALUES
            || self.expanded.bytes > limits::EXPANDED_BYTES
    }
}

/// `None` where the text is not YAML, is empty, or is past a limit.
pub fn read(text: &str, diagnostics: &mut Diagnostics) -> Option<Node> {
    let root = read_part(text, 0, &mut Spent::default(), diagnostics)?;
    if root.is_none() {
        diagnostics.at_mark(Mark::START, EMPTY);
    }
    root
}

/// The same for one of several files, which may be empty: `Some(None)`.
pub fn read_part(text: &str, file: usize, spent: &mut Spent, diagnostics: &mut Diagnostics) -> Option<Option<Node>> {
    let file = file as u32;
    let mut reader = Reader { file, total: spent.expanded, ..Reader::default() };
    let outcome = check_size(text, spent).and_then(|()| {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| explain(&error, text))?;
            reader.take(event, span, diagnostics)?;
        }
        Ok(reader.root.take())
    });
    spent.expanded = reader.total;
    let together = if file > 0 && spent.is_over() { ". The limit counts all its files together" } else { "" };
    outcome.map_err(|(at, message)| diagnostics.at_mark(Mark { file, ..at }, message + together)).ok()
}

/// The values and bytes that another tool's YAML comes to, with its aliases counted and not expanded. The error is a limit.
/// Text that is no YAML here is weighed as far as it is, and left for its own reader to refuse.
pub fn weigh(text: &str) -> Result<(usize, usize), String> {
    let (mut reader, mut ignored) = (Reader::default(), Diagnostics::default());
    check_size(text, &mut Spent::default()).map_err(|(_, why)| why)?;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if reader.take(event, span, &mut ignored).is_err() {
            break;
        }
    }
    Ok((reader.total.values, reader.total.bytes))
}

/// The parser holds all the tokens of a bracketed collection before it gives an event, so it cannot be
/// stopped from outside in time.
fn check_size(text: &str, spent: &mut Spent) -> Result<(), Fatal> {
    spent.bytes += text.len();
    if spent.bytes > limits::FILE_BYTES {
        return Err((Mark::START, format!("the inventory is over the limit of {} MiB", limits::FILE_BYTES >> 20)));
    }
    let mut at = Mark::START;
    let mut rest = text.as_bytes();
    while let [byte, tail @ ..] = rest {
        match byte {
            b',' | b':' | b'[' | b'{' | b'?' => spent.tokens += 2,
            b']' | b'}' | b'&' | b'*' | b'!' | b'"' | b'\'' => spent.tokens += 1,
            b'\n' => at.line += 1,
            // The parser would take it for the end, and ignore the rest.
            0 => return Err((at, "this line holds a NUL byte. Save it as UTF-8 text".into())),
            _ => {}
        }
        if spent.tokens > limits::TOKENS {
            let message = format!("the inventory is over the limit of {} YAML tokens", limits::TOKENS);
            return Err((at, message + ". Use ranges and groups"));
        }
        rest = tail;
    }
    Ok(())
}

fn explain(error: &ScanError, text: &str) -> Fatal {
    let at = Mark::of(*error.marker(), 0);
    let message = |advice| format!("this is not valid YAML: {}. {advice}", error.info());
    let index = (at.line as usize).saturating_sub(1);
    let line = text.lines().nth(index).unwrap_or_default();
    // Unquoted text may run over several lines, so the parser can stop a line away from the cause.
    let mut near = (1..).zip(text.lines()).skip(index.saturating_sub(1)).take(3);
    if let Some((line, (column, advice))) = near.find_map(|(number, line)| Some((number, unseen_mistake(line)?))) {
        return (Mark { line, column: column as u32, ..at }, message(advice));
    }
    let bare_range = line
        .match_indices('[')
        .take(100)
        .any(|(index, _)| line[..index].ends_with(|c: char| c.is_ascii_alphanumeric() || "._-@".contains(c)));
    let advice = if line.contains("${") {
        "Inside [ ] or { }, add quotes around a value with a variable: \"${NAME}\""
    } else if bare_range {
        "Inside [ ] or { }, add quotes around a range: [\"192.0.2.[21:29]\"]"
    } else {
        "Check the indentation and brackets, and add quotes around a value that holds punctuation"
    };
    (at, message(advice))
}

/// What an editor or a web page put into a line: its column, and the advice.
fn unseen_mistake(line: &str) -> Option<(usize, &'static str)> {
    const NO_BREAK_SPACE: char = '\u{a0}';
    let content = line.trim_start_matches(' ');
    let indent = line.len() - content.len();
    if content.trim().is_empty() || content.trim_start().starts_with('#') {
        None
    } else if content.starts_with('\t') {
        Some((indent, "Indent with spaces, not tabs"))
    } else if line.starts_with("```") {
        Some((0, "Remove the Markdown fence"))
    } else {
        let (before, _) = line.split_once(NO_BREAK_SPACE)?;
        (before.len() == indent || before.ends_with([':', '-']))
            .then(|| (before.chars().count(), "Replace this no-break space with an ordinary one"))
    }
}

impl Reader {
    fn take(&mut self, event: Event, span: Span, diagnostics: &mut Diagnostics) -> Result<(), Fatal> {
        let (start, end) = (Mark::of(span.start, self.file), Mark::of(span.end, self.file));
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let weight = Weight { values: 1, bytes: text.len(), depth: 0 };
                let plain = style == ScalarStyle::Plain && tag.as_ref().is_none_or(|tag| tag.suffix != "str");
                let mut data = Data::Scalar(Rc::new(Scalar { text: text.as_ref().into(), plain, written: None }));
                if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
                    diagnostics.at_mark(start, "YAML tags are not supported. Add quotes if `!` is part of the value");
                    data = Data::Invalid;
                }
                self.count(weight, start)?;
                self.place(Node { start, end, aliased: false, data }, anchor, weight)
            }
            Event::Alias(anchor) => {
                let (node, weight) =
                    self.anchors.get(&anchor).cloned().ok_or((start, "an alias cannot be inside its anchor".into()))?;
                self.count(weight, start)?;
                self.place(Node { start, end, aliased: true, data: node.data }, 0, weight)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push(Open { start, anchor, children: Vec::new(), before: self.total, depth: 0 });
                self.count(Weight { values: 1, ..Weight::default() }, start)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(open) = self.open.pop() else { return Ok(()) };
                let data = match event {
                    Event::SequenceEnd => Data::List(open.children.into()),
                    _ => Data::Map(pair_up(open.children, diagnostics).into()),
                };
                let weight = Weight {
                    values: self.total.values - open.before.values,
                    bytes: self.total.bytes - open.before.bytes,
                    depth: open.depth + 1,
                };
                // The event's own end runs on past a closing bracket, over any comment.
                let end = Mark { column: start.column + 1, ..start };
                self.place(Node { start: open.start, end, aliased: false, data }, open.anchor, weight)
            }
            _ => Ok(()),
        }
    }

    fn count(&mut self, weight: Weight, at: Mark) -> Result<(), Fatal> {
        self.total.values += weight.values;
        self.total.bytes += weight.bytes;
        let limit = if self.total.values > limits::VALUES {
            format!("{} values", limits::VALUES)
        } else if self.total.bytes > limits::EXPANDED_BYTES {
            format!("{} MiB", limits::EXPANDED_BYTES / limits::MIB)
        } else if self.open.len() + weight.depth > limits::DEPTH {
            format!("{} levels of nesting", limits::DEPTH)
        } else {
            return Ok(());
        };
        Err((at, format!("with its aliases expanded, the inventory is over the limit of {limit}. Make it simpler")))
    }

    fn place(&mut self, node: Node, anchor: usize, weight: Weight) -> Result<(), Fatal> {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.depth = parent.depth.max(weight.depth);
            parent.children.push(node);
        } else if !node.is_null() {
            if self.root.is_some() {
                return Err((node.start, "an inventory is one YAML document. Remove the `---` above".into()));
            }
            self.root = Some(node);
        }
        Ok(())
    }
}

/// A map's own entries, then those that `<<` brings and it does not have.
fn pair_up(children: Vec<Node>, diagnostics: &mut Diagnostics) -> Vec<(Node, Node)> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut seen = HashSet::new();
    let mut merged = Vec::new();
    for pair in children.chunks_exact(2) {
        let (key, value) = (&pair[0], &pair[1]);
        match key.scalar() {
            None => diagnostics.at(key, "a key must be text. Add quotes if the brackets are part of a value"),
            Some(Scalar { text, plain: true, .. }) if text == "<<" => match &value.data {
                Data::List(maps) => merged.extend(maps.iter().map(|map| (map, value.aliased))),
                _ => merged.push((value, false)),
            },
            Some(scalar) if seen.insert(scalar.text.as_str()) => entries.push((key.clone(), value.clone())),
            Some(_) => diagnostics.at(key, format!("duplicate key `{}`. Keep one of the two", key.shown())),
        }
    }
    for (map, in_alias) in merged {
        if !matches!(map.data, Data::Map(_)) {
            diagnostics.at(map, "`<<` takes a map or a list of maps, such as `<<: *defaults`");
        }
        for (key, value) in map.entries().iter().filter(|(key, _)| seen.insert(key.text().unwrap_or_default())) {
            let aliased = in_alias || map.aliased || value.aliased;
            entries.push((key.clone(), Node { aliased, ..value.clone() }));
        }
    }
    entries
}

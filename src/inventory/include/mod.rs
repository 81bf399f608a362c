//! `include`: reads an inventory's files, checks each by itself, and lays them over one another.

mod overlay;

use super::build::{local_path, without_dots};
use super::diagnostics::{Diagnostics, masked};
use super::shape::{CheckedTree, Checker};
use super::tree::{self, Data, Node, Spent};
use super::{Env, Needs, Source, limits};
use crate::base::joined;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Gathered {
    /// By the number that a `Mark` has. The first is the inventory itself.
    pub files: Vec<Source>,
    /// Those numbers in the order of merging, which ends with the inventory.
    pub order: Vec<usize>,
    /// `None` where a file could not be read, since checks of the rest would mislead.
    pub tree: Option<CheckedTree>,
}

pub fn gather(source: &Source, needs: Needs, env: Env, diagnostics: &mut Diagnostics) -> Gathered {
    let mut walk = Walk {
        known: source.included.iter().filter_map(|file| Some((file.real_path()?, file))).collect(),
        numbers: source.real_path().map(|real| (real, 0)).into_iter().collect(),
        env,
        checker: Checker::new(needs, env, diagnostics),
        spent: Spent::default(),
        files: Vec::new(),
        open: Vec::new(),
        layers: Vec::new(),
    };
    let is_whole = walk.visit(source.clone(), None).is_some();
    let Walk { mut checker, files, layers, .. } = walk;
    layers.iter().for_each(|layer| checker.hide_secrets(&layer.written));
    let order = layers.iter().map(|layer| layer.written.start.file()).collect();
    let root = layers.into_iter().map(|layer| layer.checked).reduce(|under, over| overlay::laid(&under, &over));
    Gathered { files, order, tree: root.filter(|_| is_whole).map(|root| checker.finish(root)) }
}

/// `source` with the files that it includes, so that every later parse and edit sees them as they are now.
/// What is wrong with them is left for `parse` to report.
pub fn with_included(source: Source, env: Env) -> Source {
    if !source.text.contains("include") {
        return source;
    }
    let files = gather(&source, Needs::All, env, &mut Diagnostics::default()).files;
    source.including(files.into_iter().skip(1).collect())
}

struct Layer {
    written: Node,
    checked: Node,
}

struct Walk<'a> {
    /// Files that were read earlier, and may have been edited since.
    known: HashMap<PathBuf, &'a Source>,
    /// Of `files`, by their real paths.
    numbers: HashMap<PathBuf, usize>,
    env: Env<'a>,
    checker: Checker<'a>,
    spent: Spent,
    files: Vec<Source>,
    /// The files whose `include` is being followed.
    open: Vec<usize>,
    layers: Vec<Layer>,
}

impl Walk<'_> {
    /// `named` is the item of `include` that led here.
    fn visit(&mut self, source: Source, named: Option<&Node>) -> Option<()> {
        let number = self.files.len();
        self.checker.diagnostics.names.push(source.name());
        self.files.push(source);
        let written = tree::read_part(&self.files[number].text, number, &mut self.spent, self.checker.diagnostics)?;
        let written = match (written, named) {
            (Some(written @ Node { data: Data::Map(_), .. }), _) | (Some(written), None) => written,
            // A template may leave a shared file empty.
            (None, Some(_)) => return Some(()),
            (None, None) => {
                self.checker.diagnostics.at_mark(tree::Mark::START, tree::EMPTY);
                return None;
            }
            // Its text is not drawn, since it may be a key or a token.
            (Some(_), Some(named)) => return self.refuse(named, "it is not a map of an inventory's keys"),
        };
        let checked = self.checker.file(&written);
        self.open.push(number);
        let unread = checked.list("include").iter().filter(|named| self.follow(named).is_none()).count();
        self.open.pop();
        self.layers.push(Layer { written, checked });
        (unread == 0).then_some(())
    }

    fn follow(&mut self, named: &Node) -> Option<()> {
        // That is reported already, and more files would only take more time.
        if self.spent.is_over() || self.checker.diagnostics.is_full() {
            return None;
        }
        let from = self.files.get(named.start.file())?.path.as_deref().and_then(Path::parent);
        let path = local_path(named, from.unwrap_or(Path::new("")), self.env, self.checker.diagnostics)?;
        let real = match fs::canonicalize(&path) {
            Ok(real) => real,
            Err(error) => {
                let advice = "A relative path starts from the folder of the file that names it";
                return self.refuse(named, &format!("{error}. {advice}"));
            }
        };
        if let Some(&number) = self.numbers.get(&real) {
            // A file that two routes lead to counts once, at the first.
            let Some(start) = self.open.iter().position(|open| *open == number) else { return Some(()) };
            let circle = self.open[start..].iter().chain([&number]).map(|number| masked(&self.files[*number].name()));
            let why = format!("the files include each other in a circle: {}. Remove one link", joined(circle, " -> "));
            return self.refuse(named, &why);
        }
        if self.files.len() >= limits::FILES {
            return self.refuse(named, &format!("the inventory is over the limit of {} files", limits::FILES));
        }
        let known = self.known.get(&real).copied().cloned();
        match known.map_or_else(|| Source::read_included(shortest(path, &real)), Ok) {
            Ok(source) => {
                self.numbers.insert(real, self.files.len());
                self.visit(source, Some(named))
            }
            Err(why) => self.refuse(named, &why),
        }
    }

    fn refuse(&mut self, named: &Node, why: &str) -> Option<()> {
        self.checker.diagnostics.at(named, format!("cannot include `{}`: {why}", named.shown()));
        None
    }
}

/// `prod/../common.yaml` is `common.yaml`, unless `prod` is a link.
fn shortest(path: PathBuf, real: &Path) -> PathBuf {
    let short = without_dots(&path);
    if fs::canonicalize(&short).is_ok_and(|found| found == real) { short } else { path }
}

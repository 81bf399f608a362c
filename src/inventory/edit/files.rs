//! Which of an inventory's files an edit belongs in.

use super::document::Document;
use super::entries::{self, key_of};
use crate::inventory::diagnostics::Diagnostics;
use crate::inventory::include::{self, Gathered};
use crate::inventory::tree::{Mark, Node};
use crate::inventory::{Env, Needs, Role, Source};

pub struct Files {
    /// By their numbers.
    pub sources: Vec<Source>,
    /// All of them, merged.
    pub root: Node,
    order: Vec<usize>,
    /// In the inventory's order: see [`entries::listed`].
    hosts: Vec<(&'static str, usize, Mark)>,
}

impl Files {
    pub fn read(source: &Source, env: Env) -> Option<Self> {
        let Gathered { files, order, tree } = include::gather(source, Needs::All, env, &mut Diagnostics::default());
        let root = tree?.root;
        Some(Self { sources: files, hosts: entries::listed(&root), root, order })
    }

    pub fn document(&self, number: usize) -> Option<Document> {
        Document::read(self.sources.get(number)?.text.clone())
    }

    /// The file that lists the host at `index`, and the host's index among that file's.
    pub fn listing(&self, index: usize, env: Env) -> Option<(usize, Document, usize)> {
        let (.., at) = *self.hosts.get(index)?;
        let document = self.document(at.file())?;
        let in_range = self.hosts[..index].iter().filter(|(.., other)| *other == at).count();
        let own = entries::listed(&entries::checked(&document, env));
        let first = own.iter().position(|(.., own)| (own.line, own.column) == (at.line, at.column))?;
        Some((at.file(), document, first + in_range))
    }

    /// The index that a new host gets: after the others of its pool, or of its role.
    pub fn end_of(&self, role: Role, pool: Option<&str>) -> usize {
        let is_pool = |entry: &Node| pool.is_some() && entry.get("pool").and_then(Node::text) == pool;
        let last = self.root.list(key_of(role)).iter().position(is_pool).unwrap_or(usize::MAX);
        // `masters` sorts before `workers`, as the hosts do.
        self.hosts.partition_point(|(key, entry, _)| (*key, *entry) <= (key_of(role), last))
    }

    /// The last file that has the pool, else hosts of that role, else any. An included file that lists no host is
    /// never chosen, since other clusters may share it.
    pub fn for_new_host(&self, role: Role, pool: Option<&str>, env: Env) -> usize {
        let lists = |number: usize, key: Option<&str>| {
            self.hosts.iter().any(|(own, _, at)| at.file() == number && key.is_none_or(|key| key == *own))
        };
        let has_pool = |number| entries::pool_entry(&self.document(number)?, role, pool?, env);
        let last = |fits: &dyn Fn(usize) -> bool| self.order.iter().copied().rfind(|number| fits(*number));
        last(&|number| pool.is_some() && (number == 0 || lists(number, None)) && has_pool(number).is_some())
            .or_else(|| last(&|number| lists(number, Some(key_of(role)))))
            .or_else(|| last(&|number| lists(number, None)))
            .unwrap_or(0)
    }
}

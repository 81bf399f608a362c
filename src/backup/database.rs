//! Reads every page of etcd's database, a bbolt file, in one pass, so that a backup needs no second copy to be checked.
//!
//! Nothing says in advance which pages are in use. So each is summed up as it goes by, and the tree is walked at the end.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

const MAGIC: u32 = 0xED0C_DAED;
/// Of a page's header, of an element in a page, and of a bucket's header.
const HEAD: usize = 16;
const META_END: usize = HEAD + 64;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const FREE_LIST: u16 = 0x10;
/// The bucket that holds every version of every object.
const REVISIONS: &[u8] = b"key";

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes_at(bytes, at).map(u16::from_le_bytes)
}

fn size_at(bytes: &[u8], at: usize) -> Option<usize> {
    bytes_at(bytes, at).map(u32::from_le_bytes)?.try_into().ok()
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes_at(bytes, at).map(u64::from_le_bytes)
}

/// One of the first two pages. The one with the higher `transaction` counts.
#[derive(Clone, Copy)]
struct Meta {
    page_size: usize,
    root: u64,
    free_list: u64,
    pages: u64,
    transaction: u64,
}

impl Meta {
    fn of(page: &[u8]) -> Option<Self> {
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let checksum = page.get(HEAD..META_END - 8)?.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        let page_size = size_at(page, 24).filter(|size| (1 << 10..=1 << 16).contains(size))?;
        let [root, free_list, pages, transaction, stored] = [32, 48, 56, 64, 72].map(|at| u64_at(page, at));
        let meta = Self { page_size, root: root?, free_list: free_list?, pages: pages?, transaction: transaction? };
        (bytes_at(page, HEAD) == Some(MAGIC.to_le_bytes()) && stored == Some(checksum)).then_some(meta)
    }
}

enum Content {
    Branch(Box<[u64]>),
    Leaf(Leaf),
    FreeList,
}

struct Leaf {
    /// The first and the last, where every entry is a sound revision.
    revisions: Option<(u64, u64)>,
    /// The root page of each bucket in it, and whether that holds the revisions.
    buckets: Box<[(u64, bool)]>,
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let number = bytes.split_off(..=bytes.iter().take(10).position(|byte| *byte < 0x80)?)?;
    Some(number.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The revision in `key`, if `value` is the protobuf `KeyValue` that etcd would store under it.
fn revision(key: &[u8], mut value: &[u8]) -> Option<u64> {
    const MODIFIED: u64 = 3;
    let revision = bytes_at(key, 0).map(u64::from_be_bytes).filter(|_| key.len() >= 17 && key[8] == b'_')?;
    while !value.is_empty() {
        let (tag, number) = (varint(&mut value)?, varint(&mut value)?);
        match (tag >> 3, tag & 7) {
            (0, _) => return None,
            (field, 0) if field != MODIFIED || number == revision => {}
            (_, 2) => value = value.get(number.try_into().ok()?..)?,
            _ => return None,
        }
    }
    Some(revision)
}

/// `None` unless the elements lie inside `page`, one behind the other, with their keys in order.
fn content(page: &[u8], is_inline: bool) -> Option<Content> {
    let (kind, count) = (u16_at(page, 8)?, usize::from(u16_at(page, 10)?));
    if kind == FREE_LIST {
        return Some(Content::FreeList);
    }
    let (mut end, mut earlier) = (HEAD + count * HEAD, &[][..]);
    let (mut children, mut buckets, mut revisions) = (Vec::new(), Vec::new(), Vec::new());
    for at in (1..=count).map(|index| index * HEAD) {
        let [first, second, third, fourth] = [0, 4, 8, 12].map(|field| size_at(page, at + field));
        let (offset, key_size, value_size) = match kind {
            BRANCH => (first?, second?, 0),
            _ => (second?, third?, fourth?),
        };
        let entry = page.get(end..)?.get(..key_size.checked_add(value_size)?)?;
        let (key, value) = entry.split_at(key_size);
        if end - at != offset || key <= earlier {
            return None;
        }
        (end, earlier) = (end + entry.len(), key);
        match (kind, first?) {
            (BRANCH, _) => children.push(u64_at(page, at + 8)?),
            (_, 0) => revisions.push(revision(key, value)),
            // A small bucket has its one page right here.
            (_, 1) if u64_at(value, 0)? == 0 => drop(content(value.get(HEAD..).filter(|_| !is_inline)?, true)?),
            (_, 1) => buckets.push((u64_at(value, 0)?, key == REVISIONS)),
            _ => return None,
        }
    }
    let revisions = revisions.into_iter().collect::<Option<Vec<_>>>();
    let revisions = revisions.and_then(|all| all.first().copied().zip(all.last().copied()));
    match kind {
        BRANCH if count > 0 => Some(Content::Branch(children.into())),
        LEAF => Some(Content::Leaf(Leaf { revisions, buckets: buckets.into() })),
        _ => None,
    }
}

/// Takes the database's bytes in pieces of any size.
#[derive(Default)]
pub struct Reader {
    metas: Vec<Option<Meta>>,
    /// The number of the page that `unread` starts with.
    next: u64,
    unread: Vec<u8>,
    /// Those that make sense, with how many pages each covers. One that is free may lie over others.
    pages: BTreeMap<u64, (u64, Content)>,
}

impl Reader {
    pub fn add(&mut self, bytes: &[u8]) {
        if !matches!(self.metas[..], [None, ..]) {
            self.unread.extend_from_slice(bytes);
            self.read(false);
        }
    }

    fn read(&mut self, is_the_end: bool) {
        // etcd takes no request near this size, so a header that claims more is no header.
        const LARGEST: usize = 256 << 20;
        if self.metas.is_empty() && self.unread.len() >= META_END {
            self.metas.push(Meta::of(&self.unread));
        }
        let Some(&Some(Meta { page_size, .. })) = self.metas.first() else { return };
        let mut rest = &self.unread[..];
        while rest.len() >= page_size {
            let size = size_at(rest, 12).and_then(|more| more.checked_add(1)?.checked_mul(page_size));
            let size = size.filter(|size| *size <= LARGEST && u64_at(rest, 0) == Some(self.next));
            match size.map(|size| rest.get(..size)) {
                _ if self.next == 1 => self.metas.push(Meta::of(rest)),
                Some(None) if !is_the_end => break,
                Some(Some(page)) => {
                    let covered = (page.len() / page_size) as u64;
                    self.pages.extend(content(page, false).map(|found| (self.next, (covered, found))));
                }
                _ => {}
            }
            (rest, self.next) = (&rest[page_size..], self.next + 1);
        }
        self.unread.drain(..self.unread.len() - rest.len());
    }

    /// Fails unless etcd could read all that it holds.
    pub fn finish(mut self) -> Result<()> {
        self.read(true);
        let [Some(first), Some(second)] = self.metas[..] else { bail!("its first two pages are not those of etcd's") };
        let meta = if first.transaction >= second.transaction { first } else { second };
        ensure!(meta.pages <= self.next, "it has {} of its {} pages", self.next, meta.pages);
        let mut is_used = vec![false; usize::try_from(meta.pages)?];
        let mut open = |page: u64| {
            let (covered, content) = self.pages.remove(&page)?;
            let span = is_used.get_mut(usize::try_from(page).ok()?..usize::try_from(page + covered).ok()?)?;
            span.iter_mut().all(|used| !std::mem::replace(used, true)).then_some(content)
        };
        let damaged = |page: u64| format!("its page {page} is damaged");
        // etcd usually stores no list, and makes it again at each start.
        ensure!(
            meta.free_list == u64::MAX || matches!(open(meta.free_list), Some(Content::FreeList)),
            damaged(meta.free_list)
        );
        let (mut waiting, mut newest) = (vec![(meta.root, false)], None);
        while let Some((page, holds_revisions)) = waiting.pop() {
            match open(page).with_context(|| damaged(page))? {
                Content::Branch(children) => waiting.extend(children.iter().rev().map(|at| (*at, holds_revisions))),
                Content::Leaf(Leaf { revisions, .. }) if holds_revisions => {
                    let in_order = revisions.filter(|(first, _)| newest <= Some(*first));
                    newest = Some(in_order.with_context(|| damaged(page))?.1);
                }
                Content::Leaf(Leaf { buckets, .. }) => waiting.extend(buckets),
                Content::FreeList => bail!(damaged(page)),
            }
        }
        newest.map(drop).context("it holds no objects")
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use std::io::Read;

    const PAGE: usize = 4096;

    /// What etcd 3.5 sent as a snapshot, after writes, deletions and a compaction.
    pub fn snapshot() -> Vec<u8> {
        let packed = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inputs/etcd/snapshot.db.gz"));
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(packed.unwrap()).read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn database() -> Vec<u8> {
        snapshot()[..snapshot().len() - 32].to_vec()
    }

    fn check(database: &[u8], piece: usize) -> Result<()> {
        let mut reader = Reader::default();
        database.chunks(piece).for_each(|bytes| reader.add(bytes));
        reader.finish()
    }

    /// The first page of each node of the tree, found without the code under test.
    fn in_use(database: &[u8], page: usize) -> Vec<usize> {
        let bytes = &database[page * PAGE..];
        let child = |index: usize| match (bytes[8], &bytes[16 + index * 16..]) {
            (1, element) => u64_at(element, 8),
            (_, element) if element[0] == 1 => u64_at(element, size_at(element, 4)? + size_at(element, 8)?),
            _ => None,
        };
        let children = (0..u16_at(bytes, 10).unwrap().into()).filter_map(child).filter(|page| *page != 0);
        [page].into_iter().chain(children.flat_map(|page| in_use(database, page as usize))).collect()
    }

    #[test]
    fn a_real_database_passes_in_pieces_of_any_size() {
        for piece in [7, 79, 4096, 5000, 1 << 20] {
            check(&database(), piece).unwrap();
        }
    }

    #[test]
    fn damage_to_any_page_in_use_is_found_and_damage_to_a_free_one_is_none() {
        let whole = database();
        let used = in_use(&whole, u64_at(&whole, 32).unwrap() as usize);
        assert!(used.len() > 10, "{used:?}");
        for page in used.iter().chain(&[0, 1]) {
            for (part, byte) in [(0..PAGE, 0), (0..PAGE, 0xff), (16..PAGE, 0), (16..512, 0xa5), (20..28, 1)] {
                let mut damaged = whole.clone();
                damaged[page * PAGE..][part.clone()].fill(byte);
                assert!(check(&damaged, 1 << 16).is_err(), "page {page}, {part:?}");
            }
        }
        let covered = |page: usize| page..=page + size_at(&whole, page * PAGE + 12).unwrap();
        let is_free = |page: &usize| used.iter().all(|first| !covered(*first).contains(page));
        let mut scrubbed = whole.clone();
        (2..whole.len() / PAGE).filter(is_free).for_each(|page| scrubbed[page * PAGE..][..PAGE].fill(0xff));
        assert_ne!(scrubbed, whole);
        check(&scrubbed, 1 << 16).unwrap();
    }

    #[test]
    fn a_page_from_elsewhere_a_wrong_revision_and_a_lost_end_are_found() {
        let whole = database();
        let used = in_use(&whole, u64_at(&whole, 32).unwrap() as usize);
        let is_plain_leaf = |page: &usize| whole[page * PAGE + 8] == 2 && whole[page * PAGE + 12] == 0;
        let leaves: Vec<_> = used[1..].iter().copied().filter(is_plain_leaf).collect();
        let (early, late) = (leaves[0] * PAGE, leaves[3] * PAGE);
        let mut moved = whole.clone();
        moved.copy_within(early + 8..early + PAGE, late + 8);
        let mut renumbered = whole.clone();
        renumbered[early + 16 + size_at(&whole, early + 20).unwrap() + 7] -= 1;
        for damaged in [&moved[..], &renumbered, &whole[..whole.len() / 2], &whole[..100], &[]] {
            assert!(check(damaged, 1 << 16).is_err());
        }
    }
}

//! Lays one checked file over another as a host's settings lie over its group's: maps merge, lists add up, and the
//! nearest single value wins. Each node keeps its own file and line.

use crate::base::merge::{ADDED_LISTS, NAMED_LISTS};
use crate::inventory::keys::{ROOT, Shape};
use crate::inventory::tree::{Data, Node, Scalar};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// Two ways to say one thing, so either replaces the other.
const RIVALS: [[&str; 2]; 3] =
    [["install.script", "install.inline"], ["api.external", "api.vip"], ["version", "install.version"]];

pub fn laid(under: &Node, over: &Node) -> Node {
    value(under, over, "", &ROOT)
}

/// `key` is the name under which both are written.
fn value(under: &Node, over: &Node, key: &str, shape: &Shape) -> Node {
    match (shape, &under.data, &over.data) {
        (Shape::Table(keys), Data::Map(_), Data::Map(_)) => {
            let rivals = RIVALS.iter().flat_map(|[one, other]| [(one, other), (other, one)]);
            let beaten = rivals.filter(|(given, _)| over.get(given).is_some());
            let under = beaten.fold(under.clone(), |under, (_, rival)| without(&under, rival));
            entries(&under, over, |name, under, over| {
                let known = keys.iter().copied().flatten().find(|key| key.name == name);
                known.map_or_else(|| over.clone(), |key| value(under, over, name, &key.shape))
            })
        }
        (Shape::Map(_, inner), Data::Map(_), Data::Map(_)) => {
            entries(under, over, |_, under, over| value(under, over, "", inner))
        }
        (Shape::Or(_, table), ..) => value(under, over, key, table),
        (Shape::FreeForm, ..) => free_form(under, over, key),
        (Shape::List(item), Data::List(_), Data::List(_)) => list(under, over, key, item),
        // The texts of `runtime.config` are merged where they are read as TOML.
        (Shape::Toml, Data::Scalar(_) | Data::List(_), Data::Scalar(_)) => {
            over.with(Data::List(under.as_list().iter().chain([over]).cloned().collect()))
        }
        _ => over.clone(),
    }
}

fn without(map: &Node, path: &str) -> Node {
    if map.get(path).is_none() {
        return map.clone();
    }
    let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    let entry = |(key, value): &(Node, Node)| {
        Some((key.clone(), if key.text() == Some(first) { without(value, rest?) } else { value.clone() }))
    };
    map.with(Data::Map(map.entries().iter().filter_map(entry).collect()))
}

/// The entries of two maps. `both` gives the value of a key that is in each.
fn entries(under: &Node, over: &Node, both: impl Fn(&str, &Node, &Node) -> Node) -> Node {
    let mut all = under.entries().to_vec();
    let places: HashMap<_, _> = under.entries().iter().zip(0..).map(|((key, _), at)| (key.text(), at)).collect();
    for (key, value) in over.entries() {
        match key.text().zip(places.get(&key.text())) {
            Some((name, &at)) => all[at] = (key.clone(), both(name, &all[at].1, value)),
            None => all.push((key.clone(), value.clone())),
        }
    }
    over.with(Data::Map(all.into()))
}

fn list(under: &Node, over: &Node, key: &str, shape: &Shape) -> Node {
    let is_off = |list: &Node| matches!(list.items(), [only] if only.text() == Some("off"));
    if matches!(key, "gates" | "recipients") && (is_off(under) || is_off(over)) {
        return over.clone();
    }
    let mut all = under.items().to_vec();
    let known = under.items().iter().zip(0..).filter_map(|(item, at)| Some((identity(item, key, shape)?, at)));
    let mut places: HashMap<_, usize> = known.collect();
    for item in over.items() {
        // Each place is taken once, so that what one file lists twice is still reported.
        match (identity(item, key, shape).and_then(|identity| places.remove(&identity)), shape) {
            // A pool's settings may be shared, and its hosts not.
            (Some(at), Shape::Either(_, group)) => all[at] = value(&all[at], item, "", group),
            (Some(at), _) => all[at] = item.clone(),
            (None, _) => all.push(item.clone()),
        }
    }
    over.with(Data::List(all.into()))
}

/// What makes an item of the list `key` the same as one of an earlier file. Taints and manifests are compared where
/// they are read.
fn identity(item: &Node, key: &str, shape: &Shape) -> Option<String> {
    match (key, shape) {
        ("masters" | "workers", _) => item.string("pool").filter(|_| item.get("host").is_none()),
        ("charts", _) => {
            Some(format!("{}/{}", item.string("namespace").unwrap_or("default".into()), item.string("name")?))
        }
        ("pods" | "services", _) => Some(if item.text()?.contains(':') { "IPv6" } else { "IPv4" }.into()),
        (_, Shape::Table(_)) => item.string("path"),
        (_, Shape::Text(_)) => item.text().map(Into::into),
        _ => None,
    }
}

/// By the rule that then lays the result over kubeadm's configuration: see `base::merge`.
fn free_form(under: &Node, over: &Node, key: &str) -> Node {
    let is_collection = |node: &Node| matches!(node.data, Data::List(_) | Data::Map(_));
    match (&under.data, &over.data) {
        (Data::Map(_), Data::Map(_)) => entries(under, over, |name, under, over| free_form(under, over, name)),
        (Data::List(lower), Data::List(upper)) if ADDED_LISTS.contains(&key) => {
            let given: HashSet<_> = lower.iter().filter_map(Node::text).collect();
            let new = upper.iter().filter(|item| item.text().is_none_or(|text| !given.contains(text)));
            over.with(Data::List(lower.iter().chain(new).cloned().collect()))
        }
        _ if NAMED_LISTS.contains(&key) && is_collection(under) && is_collection(over) => {
            let upper = named_items(over);
            let names: HashSet<_> = upper.iter().filter_map(|item| item.string("name")).collect();
            let is_kept = |item: &Node| item.string("name").is_none_or(|name| !names.contains(&name));
            over.with(Data::List(named_items(under).into_iter().filter(is_kept).chain(upper).collect()))
        }
        _ => over.clone(),
    }
}

/// Flags may be a map in one file, and a list of `{name, value}` in the next.
fn named_items(flags: &Node) -> Vec<Node> {
    let item = |(name, value): &(Node, Node)| {
        let key =
            |text: &str| name.with(Data::Scalar(Rc::new(Scalar { text: text.into(), plain: true, written: None })));
        name.with(Data::Map([(key("name"), name.clone()), (key("value"), value.clone())].into()))
    };
    flags.items().iter().cloned().chain(flags.entries().iter().map(item)).collect()
}

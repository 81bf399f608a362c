//! How each type of field is read from a checked node.

use super::Builder;
use crate::base::Version;
use crate::base::merge::{merge_toml, stacked};
use crate::base::secret::Secret;
use crate::inventory::free_form::{self, Fields};
use crate::inventory::tree::Node;
use crate::inventory::{Endpoint, HostKeys, Place, StorageClient};
use std::collections::BTreeMap;
use std::str::FromStr;

pub trait Value: Sized {
    /// Lays `node` over what a host has `inherited`. `None` for a value that is `off`, or that is wrong and reported.
    fn read(inherited: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self>;
}

/// A type that is parsed from one value, of which the nearest wins.
pub trait Scalar: FromStr {}

impl Scalar for String {}
impl Scalar for bool {}
impl Scalar for u32 {}
impl Scalar for u64 {}
impl Scalar for std::net::IpAddr {}
impl Scalar for ipnet::IpNet {}
impl Scalar for Version {}
impl Scalar for Endpoint {}
impl Scalar for Place {}
impl Scalar for HostKeys {}
impl Scalar for StorageClient {}

impl<T: Scalar> Value for T {
    fn read(inherited: Option<Self>, _: &mut Builder, node: &Node) -> Option<Self> {
        node.text().and_then(|text| text.parse().ok()).or(inherited)
    }
}

impl Value for Secret {
    fn read(_: Option<Self>, _: &mut Builder, node: &Node) -> Option<Self> {
        node.text().map(Self::new)
    }
}

impl<T: Value> Value for Option<T> {
    fn read(inherited: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self> {
        Some(T::read(inherited.flatten(), builder, node))
    }
}

impl<T: Value> Value for Vec<T> {
    fn read(inherited: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self> {
        let own = node.items().iter().filter_map(|item| T::read(None, builder, item));
        Some(inherited.into_iter().flatten().chain(own).collect())
    }
}

impl<K: FromStr + Ord, T: Value> Value for BTreeMap<K, T> {
    fn read(inherited: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self> {
        let mut map = inherited.unwrap_or_default();
        for (key, node) in node.pairs().filter_map(|(key, node)| Some((key.parse().ok()?, node))) {
            let value = T::read(map.remove(&key), builder, node);
            map.extend(value.map(|value| (key, value)));
        }
        Some(map)
    }
}

impl Value for Fields {
    fn read(inherited: Option<Self>, _: &mut Builder, node: &Node) -> Option<Self> {
        Some(stacked(&inherited.unwrap_or_default().into(), &free_form::values(node)))
    }
}

impl Value for toml::Table {
    fn read(inherited: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self> {
        // Several files give a list of their texts.
        let Some(text) = node.text() else {
            return node.items().iter().fold(inherited, |under, text| Self::read(under, builder, text));
        };
        let mut config = inherited.unwrap_or_default();
        match text.parse::<Self>() {
            Ok(own) => merge_toml(&mut config, &own),
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
                let message = format!("`runtime.config` is not valid TOML, in its line {line}: {}", error.message());
                builder.diagnostics.hide(node);
                builder.diagnostics.at(node, message);
            }
        }
        Some(config)
    }
}

/// For text that has a default.
pub fn or(text: String, default: &str) -> String {
    if text.is_empty() { default.into() } else { text }
}

//! Versions, URLs, checksums, the download cache and the bundle.

pub(crate) mod archive;
mod blob;
mod bundle;
mod cache;
mod catalog;
mod chart;
mod checksum;
mod digests;
pub(crate) mod http;
mod registry;
pub mod releases;
mod results;
mod store;
#[cfg(test)]
mod tests;
pub mod versions;

pub use blob::{Blob, Home};
pub use bundle::{BundleRequest, BundleSummary, write_bundle};
pub use catalog::{Arch, Artifact, Component, mirrored};
pub use chart::Edition;
pub use checksum::parse_checksum;
pub use digests::Digest;
pub use store::Store;
pub use versions::*;

use crate::base::Progress;

/// For a download that nobody watches.
pub fn no_progress() -> Progress {
    std::sync::Arc::new(|_, _| ())
}

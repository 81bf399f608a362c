//! What every folder uses: failures, versions, events, text, and the rule for what is a secret.

mod event;
mod failure;
pub mod merge;
pub mod secret;
mod text;
mod values;
mod version;
pub mod yaml_1_1;

pub use event::*;
pub use failure::*;
pub use text::*;
pub use values::*;
pub use version::*;

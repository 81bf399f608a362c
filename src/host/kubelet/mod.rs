//! The kubelet: its unit and flags, its pods' name servers, and the drift of its settings.

mod drift;
mod reach;
pub mod resolvers;
mod unit;

pub use drift::*;
pub use reach::obstacle;
pub use unit::*;

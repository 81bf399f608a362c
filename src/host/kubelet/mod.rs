//! The kubelet: its unit and flags, and the drift of its settings.

mod drift;
mod reach;
mod unit;

pub use drift::*;
pub use reach::obstacle;
pub use unit::*;

//! What all procedures share.

pub mod driver;
pub mod journal;
pub mod look;
pub mod stage;

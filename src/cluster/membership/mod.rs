//! Hosts join the cluster, and leave it.

pub mod decoration;
pub mod destroy;
pub mod down;
pub mod invitation;
pub mod join;
pub mod prepare;
pub mod record;
pub mod remove;

//! The plans of `kbs migrate`. Each brings the new beside the old, and `ending` takes the old away.

pub mod carried;
pub mod checks;
pub mod course;
pub mod dns;
pub mod ending;
pub mod endpoint;
pub mod etcd;
pub mod network;
pub mod ranges;
mod remake;
pub mod roles;
pub mod services;
pub mod settings;
pub mod turns;
pub mod view;

//! Each thing in a cluster, with its checks, its plan and its steps.

pub mod addons;
pub mod certs;
pub mod control_plane;
pub mod defrag;
pub mod dns;
pub mod exec;
pub mod health;
pub mod membership;
pub mod network;
pub mod readdress;
pub mod reboot;
pub mod restored;
pub mod roll;
pub mod security;
pub mod serving;
pub mod settings;
pub mod spread;
pub mod timers;
pub mod up;
pub mod upgrade;

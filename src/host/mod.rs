//! Each thing on a host, with its checks, its files and its steps.

pub mod balancer;
pub mod clock;
pub mod containerd;
pub mod defences;
pub mod dry_run;
pub mod fields;
pub mod files;
pub mod firewall;
pub mod install;
pub mod kernel;
pub mod kubeadm;
pub mod kubelet;
pub mod locksmith;
pub mod network_managers;
pub mod os;
pub mod preflight;
pub mod storage;
pub mod upkeep;
pub mod upload;

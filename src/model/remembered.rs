//! A host's kubelet settings as last applied, which hold while their keys are left out.

use crate::facts::{HostFacts, KUBELET_SETTINGS};
use crate::inventory::Settings;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    pub args: BTreeMap<String, String>,
    pub sysconfig_path: Option<String>,
    pub service_path: Option<String>,
    pub dropin_path: Option<String>,
    pub upstream: Vec<IpAddr>,
    pub keep_swap: bool,
    pub socket: Option<String>,
}

impl Remembered {
    pub fn last_applied(host: &HostFacts) -> Self {
        host.text(KUBELET_SETTINGS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn resolve(settings: &Settings, upstream: &[IpAddr], host: &HostFacts) -> Self {
        let old = Self::last_applied(host);
        let install = &settings.install;
        let ignores_swap = settings.ignore_checks.iter().any(|check| check == "swap" || check == "all");
        Self {
            args: settings.kubelet_args.clone().unwrap_or(old.args),
            sysconfig_path: install.sysconfig_path.clone().or(old.sysconfig_path),
            service_path: install.service_path.clone().or(old.service_path),
            dropin_path: install.dropin_path.clone().or(old.dropin_path),
            upstream: if upstream.is_empty() { old.upstream } else { upstream.to_vec() },
            keep_swap: old.keep_swap || ignores_swap && host.swap,
            socket: settings.runtime.socket.clone().or(old.socket),
        }
    }
}

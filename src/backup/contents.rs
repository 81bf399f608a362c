//! What a backup holds beside the snapshot, and its stored form.

use crate::base::Version;
use crate::base::secret::Secret;
use crate::cluster::timers::backups::KEYS;
use crate::facts::{Certificate, ENCRYPTION_FLAG};
use crate::model::spec::api_flag;
use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub kubernetes: Version,
    pub cluster_id: String,
    pub cluster_config: Value,
    pub kubelet_config: Value,
    pub proxy_config: Value,
    pub settings: BTreeMap<String, String>,
    /// By absolute path on a master.
    pub files: BTreeMap<String, Secret>,
}

/// A type of its own, because a `Secret` serialises as `[redacted]`.
#[derive(Serialize, Deserialize)]
struct Stored {
    kubernetes: String,
    cluster_id: String,
    cluster_config: Value,
    kubelet_config: Value,
    proxy_config: Value,
    settings: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
}

impl Contents {
    /// The files that a control plane needs, and that this does not hold.
    pub fn lacking(&self) -> impl Iterator<Item = &str> {
        let needed = KEYS.into_iter().chain(api_flag(&self.cluster_config, ENCRYPTION_FLAG));
        needed.filter(|path| match self.files.get(*path) {
            Some(pem) if path.ends_with(".crt") => Certificate::parse(pem.expose()).is_none(),
            found => found.is_none_or(|text| text.expose().is_empty()),
        })
    }

    pub(super) fn to_json(&self) -> Result<Vec<u8>> {
        check_paths(self.files.keys())?;
        let Self { kubernetes, cluster_id, cluster_config, kubelet_config, proxy_config, settings, files } =
            self.clone();
        Ok(serde_json::to_vec_pretty(&Stored {
            kubernetes: kubernetes.to_string(),
            cluster_id,
            cluster_config,
            kubelet_config,
            proxy_config,
            settings,
            files: files.into_iter().map(|(path, text)| (path, text.expose().into())).collect(),
        })?)
    }

    pub(super) fn from_json(json: &[u8]) -> Result<Self> {
        // serde's own message may quote a value, and a value may be a key.
        let Stored { kubernetes, cluster_id, cluster_config, kubelet_config, proxy_config, settings, files } =
            serde_json::from_slice(json).map_err(|error| anyhow!("line {} is not as kbs writes it", error.line()))?;
        check_paths(files.keys())?;
        Ok(Self {
            kubernetes: kubernetes.parse().map_err(anyhow::Error::msg)?,
            cluster_id,
            // A master stores it as kubeadm does.
            cluster_config: crate::kube::documents::with_listed_args(cluster_config),
            kubelet_config,
            proxy_config,
            settings,
            files: files.into_iter().map(|(path, text)| (path, Secret::new(text))).collect(),
        })
    }
}

fn check_paths<'a>(paths: impl Iterator<Item = &'a String>) -> Result<()> {
    for path in paths {
        ensure!(path.starts_with('/') && !path.contains(char::is_control), "{path:?} is not an absolute path");
    }
    Ok(())
}

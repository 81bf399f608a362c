//! The copies of the cluster's authorities in its own objects.

use super::progress::Change;
use crate::facts::{CA_CERTIFICATE, Certificate};
use crate::graph::{Context, Work};
use crate::model::notes::PODS_UNTIL;
use crate::remote::Script;
use anyhow::{Context as _, Result, ensure};
use base64::prelude::*;
use k8s_openapi::api::core::v1::ConfigMap;
use regex::regex;
use serde_json::json;
use std::cell::Cell;
use std::rc::Rc;

pub struct Publish {
    /// Also takes away what else still lets a holder of the old keys in.
    pub ends_trust: bool,
    /// Has it noted from when new pods get these authorities.
    pub time: Option<(Change, Rc<Cell<i64>>)>,
}

async fn named(cx: &Context<'_>, name: &str) -> Result<Vec<ConfigMap>> {
    cx.kube().list(&format!("/api/v1/configmaps?fieldSelector=metadata.name={name}")).await
}

fn text<'m>(map: &'m ConfigMap, key: &str) -> &'m str {
    map.data.as_ref().and_then(|data| data.get(key)).map_or("", String::as_str)
}

impl Work for Publish {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let files = cx.kube().read_files(&[CA_CERTIFICATE]).await?;
        let ca = files.get(CA_CERTIFICATE).context("the master has no CA certificate")?.expose();
        let maps = cx.retry(async || named(cx, "cluster-info").await).await?;
        for map in maps.iter().filter(|map| map.metadata.namespace.as_deref() == Some("kube-public")) {
            let line = format!("certificate-authority-data: {}", BASE64_STANDARD.encode(ca));
            let kubeconfig = regex!("certificate-authority-data: .*").replace(text(map, "kubeconfig"), line);
            cx.patch(&["-n", "kube-public", "configmap", "cluster-info"], &json!({"data": {"kubeconfig": kubeconfig}}))
                .await?;
        }
        let is_everywhere = async || {
            let differs =
                |map: &ConfigMap| Certificate::fingerprints(text(map, "ca.crt")) != Certificate::fingerprints(ca);
            let behind =
                named(cx, "kube-root-ca.crt").await?.into_iter().find(differs).and_then(|map| map.metadata.namespace);
            ensure!(
                behind.is_none(),
                "the controller manager has not updated kube-root-ca.crt in {}",
                behind.unwrap_or_default()
            );
            Ok(())
        };
        cx.retry(is_everywhere).await?;
        if let Some((change, until)) = &self.time {
            let now = cx.kube().master().read(&Script::new("time", "date +%s\n")).await?;
            cx.note_setting(PODS_UNTIL, &change.note(now.trim())).await?;
            until.set(now.trim().parse()?);
        }
        if self.ends_trust {
            let delete = ["-n", "kube-system", "delete", "--ignore-not-found"];
            cx.kubectl(&[&delete[..], &["secrets", "--field-selector=type=bootstrap.kubernetes.io/token"]].concat())
                .await?;
            // API servers only ever add authorities to that ConfigMap, and write it anew when it is gone.
            let others = ["secret/kubeadm-certs", "configmap/extension-apiserver-authentication", "--wait=false"];
            cx.kubectl(&[&delete[..], &others].concat()).await?;
            cx.kubectl(&["-n", "kube-system", "get", others[1]]).await?;
        }
        Ok(())
    }
}

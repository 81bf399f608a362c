//! Keeps claims from going with the objects that own them.

use super::prune::Doomed;
use crate::kube::Kube;
use crate::kube::batch::Call;
use crate::kube::objects::Name;
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub async fn free(kube: &Kube, leaving: &BTreeMap<Name, Doomed>) -> Result<()> {
    if leaving.is_empty() {
        return Ok(());
    }
    // Otherwise the StatefulSet would take its claims back.
    let retain =
        json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"}}});
    let sets = leaving.iter().filter(|(name, _)| name.is("apps", "StatefulSet"));
    kube.all(&sets.map(|(_, set)| Call::merge(&set.path, &retain)).collect::<Vec<_>>()).await?;

    let uids: BTreeSet<_> = leaving.values().filter_map(|object| object.uid.as_deref()).collect();
    let stays = |owner: &&Value| !owner["uid"].as_str().is_some_and(|uid| uids.contains(uid));
    let freed = |claim: &Value| {
        let (owners, metadata) = (claim["metadata"]["ownerReferences"].as_array()?, &claim["metadata"]);
        let (namespace, name) = (metadata["namespace"].as_str()?, metadata["name"].as_str()?);
        let staying: Vec<_> = owners.iter().filter(stays).collect();
        let patch = json!({"metadata": {"ownerReferences": staying}});
        (staying.len() < owners.len())
            .then(|| Call::merge(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"), &patch))
    };
    let claims: Vec<Value> = kube.list("/api/v1/persistentvolumeclaims").await?;
    kube.all(&claims.iter().filter_map(freed).collect::<Vec<_>>()).await.map(drop)
}

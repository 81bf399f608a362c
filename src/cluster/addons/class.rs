//! `default_storage_class`.

use super::Notes;
use crate::graph::{Context, Step, Work};
use crate::kube::objects::Name;
use crate::model::World;
use anyhow::{Result, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};

const DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";

/// An add-on that `is_applied` may bring its own idea of the default.
pub fn step(world: &World, notes: &Notes, is_applied: bool) -> Option<Step> {
    let class = world.inventory.default_storage_class.as_ref()?;
    let changes = notes.get("default-class") != Some(class);
    let summary = format!("make {class} the default storage class");
    let step = Step::new(None, "storage-class", summary, DefaultClass(class.clone()));
    (changes || is_applied).then_some(Step { changes, ..step })
}

/// The inventory's word on the default goes before a manifest's.
pub fn marked(world: &World, name: &Name, mut object: Value) -> Value {
    let class = world.inventory.default_storage_class.as_ref().filter(|_| name.is("storage.k8s.io", "StorageClass"));
    let mark = object.pointer_mut("/metadata/annotations").and_then(|all| all.get_mut(DEFAULT));
    if let Some((class, mark)) = class.zip(mark) {
        *mark = (*class == name.name).to_string().into();
    }
    object
}

struct DefaultClass(String);

impl Work for DefaultClass {
    async fn perform(&self, cx: &Context<'_>) -> Result<()> {
        let wanted = self.0.as_str();
        let classes: Vec<StorageClass> = cx.kube().list("/apis/storage.k8s.io/v1/storageclasses").await?;
        let exists = classes.iter().any(|class| class.metadata.name.as_deref() == Some(wanted));
        ensure!(exists, "there is no storage class {wanted}. Add it in `storage.local`, `manifests` or `charts`");
        for StorageClass { metadata, .. } in classes {
            let is_default = metadata.annotations.unwrap_or_default().get(DEFAULT).is_some_and(|said| said == "true");
            let name = metadata.name.unwrap_or_default();
            if is_default != (name == wanted) {
                let patch = json!({"metadata": {"annotations": {DEFAULT: (!is_default).to_string()}}});
                cx.kube().patch(&["storageclass", &name], &patch).await?;
            }
        }
        cx.note_setting("default-class", wanted).await
    }
}

//! Deletes objects and creates them again, for fields that cannot be edited. A note holds them meanwhile.

use super::course::{read_note, write_note};
use crate::base::joined;
use crate::graph::Context;
use crate::kube::batch::Call;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NOTE: &str = "migrating-objects";

#[derive(Serialize, Deserialize)]
pub struct Remake {
    collection: String,
    /// As it was read, with its edits. With a `uid`, it takes the place of that object.
    object: Value,
}

impl Remake {
    /// `api` is such as `api/v1`.
    pub fn new(api: &str, plural: &str, object: Value) -> Self {
        let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/"));
        Self { collection: format!("/{api}/{}{plural}", namespace.unwrap_or_default()), object }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.object["metadata"]["name"].as_str().unwrap_or(""))
    }

    fn successor(&self) -> Value {
        let old = &self.object["metadata"];
        let kept = ["name", "namespace", "labels", "annotations", "ownerReferences", "finalizers"];
        let mut new = self.object.clone();
        new["metadata"] = kept.into_iter().map(|key| (key, old[key].clone())).collect();
        new
    }

    pub fn creation(&self) -> Call {
        Call::create(&self.collection, &self.successor())
    }

    /// A dry run knows only one of the Services' ranges, so it is not given the address.
    fn trial(&self) -> Call {
        let mut new = self.successor();
        if let Some(spec) = new.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|key, _| !key.starts_with("clusterIP"));
        }
        Call::try_creating(&self.collection, &new)
    }

    fn calls(&self) -> Vec<Call> {
        let (path, uid) = (self.path(), &self.object["metadata"]["uid"]);
        let deletion = [
            Call::delete(&path, &json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"})),
            // Only now, since a controller would add them again.
            Call::merge(&path, &json!({"metadata": {"uid": uid, "finalizers": null}})),
        ];
        deletion.into_iter().filter(|_| !uid.is_null()).chain([self.creation()]).collect()
    }
}

/// Nothing is deleted unless the cluster would admit all of it again. `after` may fail, and shares the round trip.
pub async fn remake(cx: &Context<'_>, all: &[Remake], after: &[Remake]) -> Result<()> {
    let trials: Vec<_> = all.iter().map(|one| one.trial()).collect();
    for (one, answer) in all.iter().zip(cx.retry(async || cx.kube().batch(&trials).await).await?) {
        let is_only_in_the_way = |why: &String| why.contains("already exists") || why.contains("already allocated");
        if let Some(why) = answer.err().filter(|why| !is_only_in_the_way(why)) {
            bail!("{} stays as it is, since it could not be created again: {why}", one.path());
        }
    }
    write_note(cx, NOTE, Some(all)).await?;
    finish(cx, all, after).await
}

/// Creates what a run that was cut off has deleted.
pub async fn resume(cx: &Context<'_>) -> Result<()> {
    match read_note::<Vec<Remake>>(cx, NOTE).await? {
        Some(all) => finish(cx, &all, &[]).await,
        None => Ok(()),
    }
}

async fn finish(cx: &Context<'_>, all: &[Remake], after: &[Remake]) -> Result<()> {
    let attempt = async || {
        let calls: Vec<_> = all.iter().flat_map(Remake::calls).chain(after.iter().map(Remake::creation)).collect();
        let answers = cx.kube().batch(&calls).await?;
        let found = cx.kube().all(&all.iter().map(|one| Call::get(one.path())).collect::<Vec<_>>()).await?;
        let is_new = |one: &Remake, now: &Value| now["metadata"]["uid"] != one.object["metadata"]["uid"];
        if let Some((one, _)) =
            all.iter().zip(found).find(|(one, now)| !now.as_ref().is_some_and(|now| is_new(one, now)))
        {
            let why = joined(answers.into_iter().filter_map(Result::err), "; ");
            bail!(
                "{} is not created again: {why}\nIt is kept in the ConfigMap kube-system/kbs, for the next run",
                one.path()
            );
        }
        Ok(())
    };
    cx.retry(attempt).await?;
    // A creation gives every field to its caller, and the next server-side apply would meet conflicts.
    let managers = |one: &Remake| {
        let managers = one.object["metadata"]["managedFields"].as_array()?;
        Some(Call::merge(&one.path(), &json!({"metadata": {"managedFields": managers}})))
    };
    let calls: Vec<_> = all.iter().filter_map(managers).collect();
    cx.retry(async || cx.kube().all(&calls).await).await?;
    write_note(cx, NOTE, None::<()>).await
}

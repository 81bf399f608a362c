//! One live view of a kind of object, which every waiting step shares. No poll interval is involved.

use super::Kube;
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

type Objects<T> = BTreeMap<String, T>;

pub struct Watch<T> {
    /// `None` while the API server does not answer.
    view: watch::Receiver<Option<Objects<T>>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Watch<T> {
    pub fn start(kube: &Kube, path: &'static str) -> Self {
        let (kube, (sender, view)) = (kube.clone(), watch::channel(None));
        let task = tokio::spawn(async move {
            loop {
                if follow(&kube, path, &sender).await.is_err() {
                    sender.send_replace(None);
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        });
        Self { view, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits until `check` holds. On a timeout, gives what it last said was missing, or `None`
    /// when the API server was silent.
    pub async fn until<R, E>(
        &self,
        limit: Duration,
        check: impl Fn(&Objects<T>) -> Result<R, E>,
    ) -> Result<R, Option<E>> {
        let mut view = self.view.clone();
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let outcome =
                view.borrow_and_update().as_ref().ok_or(None).and_then(|objects| check(objects).map_err(Some));
            if outcome.is_ok() || !matches!(tokio::time::timeout_at(deadline, view.changed()).await, Ok(Ok(()))) {
                return outcome;
            }
        }
    }
}

async fn follow<T: DeserializeOwned>(
    kube: &Kube,
    path: &str,
    sender: &watch::Sender<Option<Objects<T>>>,
) -> Result<()> {
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap_or("").to_owned();
    let list: Value = kube.get(path).await?;
    let items = list["items"].as_array().into_iter().flatten();
    sender.send_replace(Some(items.map(|item| Ok((name(item), T::deserialize(item)?))).collect::<Result<_>>()?));

    // The server ends the watch, so that no kubectl stays on the master for long after kbs has gone.
    let since = list["metadata"]["resourceVersion"].as_str().unwrap_or("");
    let url = format!("{path}?watch=1&timeoutSeconds=60&resourceVersion={since}");
    drop(list);
    let mut process = kube.master().start(&Kube::script(&["get", "--raw", &url], "")).await?;
    while let Some(line) = process.next_line().await {
        let event: Value = serde_json::from_str(&line)?;
        anyhow::ensure!(event["type"] != "ERROR", "the watch expired");
        let object = (event["type"] != "DELETED").then(|| T::deserialize(&event["object"])).transpose()?;
        sender.send_modify(|view| match object {
            Some(object) => drop(view.get_or_insert_default().insert(name(&event["object"]), object)),
            None => drop(view.get_or_insert_default().remove(&name(&event["object"]))),
        });
    }
    process.output().await.map(drop)
}

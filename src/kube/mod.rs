//! kubectl and etcd's API, through a healthy master.

pub mod batch;
mod component;
pub mod documents;
pub mod etcd;
pub mod kubeconfig;
mod node;
pub mod objects;
pub mod placement;
pub mod policies;
pub mod selector;
pub mod static_pod;
mod watch;
pub mod webhooks;
mod workloads;

pub use component::*;
pub use node::*;
pub use watch::Watch;
pub use workloads::*;

use crate::base::secret::Secret;
use crate::remote::{Remote, Script, script};
use anyhow::{Context, Result};
use base64::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The ConfigMap in `kube-system` where kbs notes what kubeadm's own do not hold.
pub const SETTINGS_MAP: &str = "kbs";

#[derive(Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
}

/// Sets `$paths` to the files of a backup. It comes after [`etcd::wherever_it_runs`].
pub fn backup_paths() -> Script {
    script!("kube/shared-paths").flag("for_backup", true)
}

#[derive(Clone)]
pub struct Kube {
    /// The first is used for as long as it serves. Clones switch together.
    masters: Arc<[Arc<Remote>]>,
    in_use: Arc<AtomicUsize>,
}

impl Kube {
    pub fn new(first: Arc<Remote>, stand_ins: impl IntoIterator<Item = Arc<Remote>>) -> Self {
        Self { masters: [first].into_iter().chain(stand_ins).collect(), in_use: Arc::default() }
    }

    pub fn master(&self) -> &Remote {
        &self.masters[self.in_use.load(Ordering::Relaxed)]
    }

    /// After a failure through `used`: switches to another master, if `used` no longer serves and another does.
    pub async fn switch_from(&self, used: &Remote) -> bool {
        let serves = Script::new("serves", "api_is_ready\n");
        if self.masters.iter().all(|master| std::ptr::eq(&**master, used)) || used.read(&serves).await.is_ok() {
            return false;
        }
        for (at, master) in self.masters.iter().enumerate() {
            if !std::ptr::eq(&**master, used) && master.read(&serves).await.is_ok() {
                self.in_use.store(at, Ordering::Relaxed);
                return true;
            }
        }
        false
    }

    /// Arguments hold no line break and no secret; `input` may.
    fn script(arguments: &[&str], input: &str) -> Script {
        script!("kube/kubectl").list("arguments", arguments).var("input", input)
    }

    pub async fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.read(&Self::script(arguments, input)).await
    }

    async fn read(&self, script: &Script) -> Result<String> {
        let used = self.master();
        match used.read(script).await {
            Err(_) if self.switch_from(used).await => self.master().read(script).await,
            result => result,
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let (replies, _) = self.send(&[batch::Call::get(path)], 30, None).await?;
        let text = replies[0].text().map_err(anyhow::Error::msg).with_context(|| format!("cannot get {path}"))?;
        serde_json::from_str(text).with_context(|| format!("cannot read the answer to {path}"))
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self.get::<List<T>>(path).await?.items)
    }

    /// `target` is such as `["node", NAME]`.
    pub async fn patch(&self, target: &[&str], merge: &Value) -> Result<()> {
        let arguments = [&["patch", "--type=merge", "--patch-file=/dev/stdin"], target].concat();
        self.run(&arguments, &merge.to_string()).await.map(drop)
    }

    /// Each key has a field manager of its own, so that writing one keeps the others.
    pub async fn note_setting(&self, key: &str, value: &str) -> Result<()> {
        let map = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": SETTINGS_MAP, "namespace": "kube-system"},
            "data": {"format": "1", key: value},
        });
        let path = format!("/api/v1/namespaces/kube-system/configmaps/{SETTINGS_MAP}");
        let applied = self.all(&[batch::Call::apply(&path, &format!("kbs-{key}"), &map)]).await?;
        applied.into_iter().flatten().next().map(drop).context("the namespace kube-system is missing")
    }

    /// Those of `paths` that exist on the master.
    pub async fn read_files(&self, paths: &[&str]) -> Result<BTreeMap<String, Secret>> {
        self.files(script!("kube/read-files").list("paths", paths)).await
    }

    /// The keys and configuration that all masters have in common, by path.
    pub async fn shared_files(&self) -> Result<BTreeMap<String, Secret>> {
        self.files(script!("kube/shared-paths").flag("for_backup", false).then(script!("kube/read-files"))).await
    }

    /// Those, and the other keys that a backup holds.
    pub async fn backup_files(&self) -> Result<BTreeMap<String, Secret>> {
        self.files(etcd::wherever_it_runs(backup_paths()).then(script!("kube/read-files"))).await
    }

    async fn files(&self, script: Script) -> Result<BTreeMap<String, Secret>> {
        let output = self.master().read(&script).await?;
        let decode = |(encoded, path): (&str, &str)| {
            Ok((path.into(), Secret::new(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)))
        };
        output.lines().filter_map(|line| line.split_once(' ')).map(decode).collect()
    }
}

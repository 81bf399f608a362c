//! Makes the model from a checked tree, reading the files that it names.

mod addons;
mod cluster;
mod files;
mod members;
mod pasted;
mod security;
mod settings;

pub use members::Listed;

use super::diagnostics::Diagnostics;
use super::shape::CheckedTree;
use super::tree::Node;
use super::{Env, Inventory, Needs, conflicts};
use crate::base::secret::Secret;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

struct Builder<'a> {
    folder: PathBuf,
    needs: Needs,
    env: Env<'a>,
    diagnostics: &'a mut Diagnostics,
    secrets: BTreeSet<String>,
    /// Many hosts may name one file.
    files: HashMap<PathBuf, Arc<[u8]>>,
    scripts: HashMap<PathBuf, Arc<str>>,
    file_bytes: usize,
}

pub fn inventory(
    checked: CheckedTree,
    folder: PathBuf,
    needs: Needs,
    env: Env,
    diagnostics: &mut Diagnostics,
) -> Inventory {
    let CheckedTree { root, secrets } = checked;
    let (files, scripts) = Default::default();
    let mut builder = Builder { folder, needs, env, diagnostics, secrets, files, scripts, file_bytes: 0 };
    let version = builder.version(&root);
    let (defaults, mut listed) = builder.members(&root, version);
    let (mut kubeadm, external_cloud) = (builder.kubeadm(&root), root.get("cloud").is_some());
    let security = builder.security(&root, &kubeadm);
    security::give_to_masters(&mut listed, &security.expand(&mut kubeadm, external_cloud));
    let mut inventory = Inventory {
        folder: builder.folder.clone(),
        name: root.string("name"),
        version,
        hosts: Vec::new(),
        defaults,
        api: builder.api(&root),
        network: builder.network(&root),
        registry: builder.registry(&root),
        proxy: root.get("proxy").and_then(cluster::proxy),
        etcd: root.get("etcd").and_then(|etcd| builder.etcd(etcd)),
        certs: root.get("certs").and_then(|certs| builder.authority(certs)),
        // The profile's kubelets have certificates that something must approve.
        auto_renew: root.parsed("certs.auto_renew").or(security.cis.filter(|cis| *cis)),
        security,
        backup: if needs == Needs::Backups {
            builder.strictly(|builder| builder.backup(&root))
        } else {
            builder.backup(&root)
        },
        gates: Some(root.strings("gates")).filter(|gates| *gates != ["off"]).unwrap_or_default(),
        external_cloud,
        default_storage_class: root.string("default_storage_class"),
        manifests: root.list("manifests").iter().flat_map(|item| builder.manifests(item)).collect(),
        charts: builder.charts(&root),
        has_manifests_key: root.get("manifests").is_some(),
        has_charts_key: root.get("charts").is_some(),
        kubeadm,
        secrets: builder.secrets.into_iter().map(Secret::new).collect(),
    };
    conflicts::check(&root, &inventory, &listed, diagnostics);
    inventory.hosts = listed.into_iter().map(|listed| listed.host).collect();
    inventory
}

impl Builder<'_> {
    /// Whatever the command, the files that `read` names must be there.
    fn strictly<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let needs = std::mem::take(&mut self.needs);
        let result = read(self);
        self.needs = needs;
        result
    }

    /// Reports `second` where `first` is there too.
    fn at_most_one(&mut self, table: &Node, first: &str, second: &str) {
        if let (Some(_), Some(node)) = (table.get(first), table.get(second)) {
            self.diagnostics.at(node, format!("`{first}` and `{second}` cannot both be set. Remove one"));
        }
    }
}

//! The keys that are passed on to kubectl, Helm and kubeadm.

use super::prelude::*;
use crate::inventory::build::{documents_in, without_dots};
use crate::inventory::free_form;
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

keys! {
    pub struct ManifestKeys {
        /// Where to download the manifest.
        required "url": Text(is::url), Live;
        /// The digest that it must have.
        "sha256": Text(is::sha256), Live;
    };

    pub struct Chart {
        /// The release's name.
        required "name": Text(is::release_name), Live => name: String;
        /// A local folder or package, a name in `repo`, or an `oci://` reference.
        required "chart": Text(is::line), Live;
        /// The chart repository's URL.
        "repo": Text(is::chart_repository), Live;
        /// A remote chart's version. Default: the newest.
        "version": Text(is::chart_version), Live;
        /// The digest that the chart's package must have. It overrules the repository's index.
        "sha256": Text(is::sha256), Live => sha256: Option<String>;
        /// The release's namespace. Default: `default`.
        "namespace": Text(is::namespace), Live => namespace: String;
        /// The chart's values.
        "values": FreeForm, Live => #[serde(skip)] values: Fields;
    } and {
        pub source: ChartSource,
    } then with_source;

    /// Every `extraArgs` and `kubeletExtraArgs` here is a list of `{name, value}` whose value is a string, or null to
    /// remove the flag.
    pub struct Kubeadm {
        /// ClusterConfiguration. `extraArgs` is a map or a list, and null removes a flag.
        "cluster": FreeForm, Roll => cluster: Fields = free_form::kubeadm;
        /// InitConfiguration.
        "init": FreeForm, Refused("use `kubeadm.cluster` or `kubelet_args`") => init: Fields = free_form::kubeadm;
        /// JoinConfiguration.
        "join": FreeForm, Next("join") => join: Fields = free_form::kubeadm;
        /// KubeletConfiguration.
        "kubelet": FreeForm, Roll => kubelet: Fields;
        /// KubeProxyConfiguration.
        "proxy": FreeForm, Live => proxy: Fields;
        /// A folder of kubeadm patches.
        "patches": PATH, Roll => patches: Option<BTreeMap<String, String>> = Builder::patches;
    };
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(untagged)]
pub enum Manifest {
    Text {
        /// The path relative to the inventory's folder, so it is the same in every checkout.
        #[serde(rename = "path")]
        name: String,
        #[serde(skip)]
        text: Arc<str>,
    },
    Url {
        url: String,
        sha256: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChartSource {
    /// A folder or a packaged chart.
    Local(PathBuf),
    /// `chart` is a name in `repo`, or with no `repo` an `oci://` reference.
    Remote { repo: Option<String>, chart: String, version: Option<String> },
}

impl Default for ChartSource {
    fn default() -> Self {
        Self::Local(PathBuf::new())
    }
}

impl Kubeadm {
    /// `Some(None)` where the inventory removes the flag.
    pub fn api_flag(&self, name: &str) -> Option<Option<&str>> {
        let flag = crate::base::items(&self.cluster.get("apiServer")?["extraArgs"]).filter(|flag| flag["name"] == name);
        Some(flag.last()?["value"].as_str())
    }
}

impl Value for Manifest {
    fn read(_: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self> {
        match node.text() {
            None => Some(Self::Url { url: node.string("url")?, sha256: node.string("sha256") }),
            Some(url) if url.contains("://") => Some(Self::Url { url: url.into(), sha256: None }),
            Some(_) => builder.path(node).and_then(|path| builder.manifest_at(node, &path)),
        }
    }
}

impl Chart {
    fn with_source(self, builder: &mut Builder, node: &Node) -> Option<Self> {
        Some(Self { source: builder.chart_source(node)?, namespace: or(self.namespace, "default"), ..self })
    }
}

impl Builder<'_> {
    /// In order, with folders expanded. One that an earlier file has too takes its place.
    pub(super) fn manifests(&mut self, list: &Node) -> Vec<Manifest> {
        let (mut all, mut places) = (Vec::new(), HashMap::new());
        for node in list.items() {
            let found = match self.path(node).filter(|path| path.is_dir()) {
                Some(folder) => self.manifests_in(node, &folder),
                None => Vec::from_iter(Manifest::read(None, self, node)),
            };
            for manifest in found {
                let (Manifest::Url { url: source, .. } | Manifest::Text { name: source, .. }) = &manifest;
                let (place, file) = *places.entry(source.clone()).or_insert((all.len(), node.start.file()));
                if file == node.start.file() { all.push(manifest) } else { all[place] = manifest }
            }
        }
        all
    }

    fn manifests_in(&mut self, node: &Node, folder: &Path) -> Vec<Manifest> {
        let Some(paths) = self.readable(node, folder, documents_in(folder, true)) else { return Vec::new() };
        if paths.is_empty() {
            let message = format!("`{}` holds no .yaml, .yml or .json file. Add one, or remove this", node.shown());
            self.diagnostics.at(node, message);
        } else if paths.iter().any(|path| path.file_stem().is_some_and(|stem| stem == "kustomization")) {
            let advice = "Build it with `kubectl kustomize`, and list the result";
            self.diagnostics.at(node, format!("`{}` holds a kustomization. {advice}", node.shown()));
        }
        paths.iter().filter_map(|path| self.manifest_at(node, path)).collect()
    }

    fn manifest_at(&mut self, node: &Node, path: &Path) -> Option<Manifest> {
        let folder = self.folders.first()?;
        // The name is the add-on's identity. A manifest that moves to an included file keeps it, by whatever route.
        let name = match node.start.file() {
            0 => relative(path, folder),
            _ => relative(&without_dots(path), &without_dots(folder)),
        };
        Some(Manifest::Text { text: self.text_at(node, path)?, name })
    }

    pub(super) fn distinct_releases(&mut self, root: &Node) {
        let (cni, mut lines) = (root.string("network.cni").unwrap_or_default(), HashMap::new());
        for chart in root.list("charts") {
            let Some(name) = chart.string("name") else { continue };
            let namespace = chart.string("namespace").unwrap_or("default".into());
            if name == cni && matches!((&*cni, &*namespace), ("cilium", "kube-system") | ("calico", "tigera-operator"))
            {
                let message =
                    format!("`cni: {cni}` installs this release already. Move its values to `network.values`");
                self.diagnostics.at_mark(chart.start, message);
            }
            if let Some(first) = lines.insert((name, namespace), chart.start) {
                let line = self.diagnostics.line_of(first);
                let message = format!("the chart on {line} has the same name and namespace. Rename one");
                self.diagnostics.at_mark(chart.start, message);
            }
        }
    }

    fn chart_source(&mut self, node: &Node) -> Option<ChartSource> {
        let named = node.get("chart")?;
        let chart = named.text()?;
        let (valid, otherwise) = match (node.get("repo"), chart.strip_prefix("oci://")) {
            (Some(_), _) => (is::is_word(chart, "._-"), "is not a chart's name in `repo`, such as cilium"),
            (None, Some(reference)) => (is::is_word(reference, "._-/:@"), "is not an OCI reference"),
            (None, None) if chart.contains("://") || node.get("version").is_some() => {
                (false, "needs `repo`, or to be an oci:// reference. A local chart is a path, with no `version`")
            }
            (None, None) => return self.existing_path(named).map(ChartSource::Local),
        };
        if !valid {
            self.diagnostics.at(named, format!("`{}` {otherwise}", named.shown()));
        }
        Some(ChartSource::Remote { repo: node.string("repo"), chart: chart.into(), version: node.string("version") })
    }

    /// File names to their text.
    fn patches(&mut self, node: &Node) -> Option<BTreeMap<String, String>> {
        let folder = self.path(node)?;
        let mut patches = BTreeMap::new();
        for path in self.readable(node, &folder, documents_in(&folder, false))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !is::is_word(&name, "._+-") || name.ends_with(".yml") {
                let form = "Name it target[suffix][+type].yaml or .json, such as kube-apiserver+merge.yaml";
                self.diagnostics.at(node, format!("kubeadm would not read the patch {name:?}. {form}"));
            }
            patches.extend(self.text_at(node, &path).map(|text| (name.into_owned(), text.to_string())));
        }
        Some(patches)
    }
}

fn relative(path: &Path, folder: &Path) -> String {
    let shared = path.components().zip(folder.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(path.components().skip(shared)).collect::<PathBuf>().to_string_lossy().into_owned()
}

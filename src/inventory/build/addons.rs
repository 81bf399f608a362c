//! What is passed on to kubectl, Helm and kubeadm.

use super::Builder;
use super::files::documents_in;
use crate::inventory::tree::Node;
use crate::inventory::{Chart, ChartSource, Kubeadm, Manifest, free_form, syntax};
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};

impl Builder<'_> {
    /// A file or a URL.
    pub(super) fn manifest(&mut self, node: &Node) -> Option<Manifest> {
        match node.text() {
            None => Some(Manifest::Url { url: node.string("url")?, sha256: node.string("sha256") }),
            Some(url) if url.contains("://") => Some(Manifest::Url { url: url.into(), sha256: None }),
            Some(_) => self.path(node).and_then(|path| self.manifest_at(node, &path)),
        }
    }

    /// A file, a URL or a folder.
    pub(super) fn manifests(&mut self, node: &Node) -> Vec<Manifest> {
        let Some(folder) = self.path(node).filter(|path| path.is_dir()) else {
            return self.manifest(node).into_iter().collect();
        };
        let Some(paths) = self.readable(node, &folder, documents_in(&folder, true)) else { return Vec::new() };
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
        Some(Manifest::Text { text: self.text_at(node, path)?, name: relative(path, &self.folder) })
    }

    pub(super) fn charts(&mut self, root: &Node) -> Vec<Chart> {
        let mut lines = HashMap::new();
        let chart = |node: &Node| {
            let source = self.chart_source(node);
            let (name, namespace) = (node.string("name")?, node.string("namespace").unwrap_or("default".into()));
            if let Some(line) = lines.insert((name.clone(), namespace.clone()), node.start.line) {
                let message = format!("the chart on line {line} has the same name and namespace. Rename one");
                self.diagnostics.at_mark(node.start, message);
            }
            let sha256 = node.string("sha256");
            Some(Chart { name, source: source?, sha256, namespace, values: free_form::values(node.get("values")) })
        };
        let charts: Vec<_> = root.list("charts").iter().filter_map(chart).collect();
        let cni = root.string("network.cni").unwrap_or_default();
        for (node, chart) in root.list("charts").iter().zip(&charts) {
            if chart.name == cni
                && matches!((&*cni, &*chart.namespace), ("cilium", "kube-system") | ("calico", "tigera-operator"))
            {
                let message =
                    format!("`cni: {cni}` installs this release already. Move its values to `network.values`");
                self.diagnostics.at_mark(node.start, message);
            }
        }
        charts
    }

    fn chart_source(&mut self, node: &Node) -> Option<ChartSource> {
        let named = node.get("chart")?;
        let chart = named.text()?;
        let (valid, otherwise) = match (node.get("repo"), chart.strip_prefix("oci://")) {
            (Some(_), _) => (syntax::is_word(chart, "._-"), "is not a chart's name in `repo`, such as cilium"),
            (None, Some(reference)) => (syntax::is_word(reference, "._-/:@"), "is not an OCI reference"),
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

    pub(super) fn kubeadm(&mut self, root: &Node) -> Kubeadm {
        let Some(node) = root.get("kubeadm") else { return Kubeadm::default() };
        Kubeadm {
            cluster: free_form::kubeadm(node.get("cluster"), self.diagnostics),
            init: free_form::kubeadm(node.get("init"), self.diagnostics),
            join: free_form::kubeadm(node.get("join"), self.diagnostics),
            kubelet: free_form::values(node.get("kubelet")),
            proxy: free_form::values(node.get("proxy")),
            patches: node.get("patches").and_then(|folder| self.patches(folder)),
        }
    }

    fn patches(&mut self, node: &Node) -> Option<BTreeMap<String, String>> {
        let folder = self.path(node)?;
        let mut patches = BTreeMap::new();
        for path in self.readable(node, &folder, documents_in(&folder, false))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !syntax::is_word(&name, "._+-") || name.ends_with(".yml") {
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

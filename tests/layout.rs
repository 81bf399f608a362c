//! The shape of the source: which way imports point, how full folders are, and what each script is given.

use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

/// Every file below `folder`, by its path in the project.
fn files(folder: &str) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap().map(Result::unwrap) {
        let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
        if !entry.path().is_dir() {
            found.insert(path, String::from_utf8_lossy(&std::fs::read(entry.path()).unwrap()).into());
        } else if entry.file_name() != "__pycache__" {
            found.extend(files(&path));
        }
    }
    found
}

/// Unoptimised, building one takes longer than using it.
fn regex(pattern: &str) -> Arc<Regex> {
    static BUILT: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());
    BUILT.lock().unwrap().entry(pattern.into()).or_insert_with(|| Regex::new(pattern).unwrap().into()).clone()
}

fn matches(pattern: &str, text: &str) -> Vec<String> {
    regex(pattern).captures_iter(text).map(|found| found[1].into()).collect()
}

/// The lists of modules that are an order, each with the module that holds it.
const ORDERS: [(&str, &str); 2] =
    [("crate", include_str!("../src/lib.rs")), ("crate::cluster", include_str!("../src/cluster/mod.rs"))];

/// Writes `a::{b, c}` as `a::b, a::c`, to any depth.
fn ungrouped(text: &str) -> String {
    let spread = |group: &regex::Captures| {
        let items = group[2].split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| format!("{}::{item}", &group[1])).collect::<Vec<_>>().join(", ")
    };
    let flatter = regex(r"(?-u)([\w:]+)::\{([\w\s:,*]*)\}").replace_all(text, spread);
    if flatter == text { text.into() } else { ungrouped(&flatter) }
}

/// Each path of this crate that the code of `module` names, from the root.
fn paths_in(module: &str, code: &str) -> Vec<String> {
    let resolved = |path: &String| {
        let mut full: Vec<_> = module.split("::").collect();
        for name in path.split("::") {
            match name {
                "crate" => full.truncate(1),
                "super" => _ = full.pop(),
                "self" => {}
                name => full.push(name),
            }
        }
        full.join("::")
    };
    matches(r"(?-u)\b((?:crate|super)(?:::[\w*]+)+)", &ungrouped(code)).iter().map(resolved).collect()
}

/// The modules that the file at `path` names, though they come after its own in one of the [`ORDERS`].
fn wrong_imports(path: &str, text: &str) -> Vec<String> {
    let module = path.trim_end_matches(".rs").trim_end_matches("/mod").replacen("src", "crate", 1).replace('/', "::");
    let (code, tests) = text.split_once("mod tests {").unwrap_or((text, ""));
    let named = [paths_in(&module, code), paths_in(&format!("{module}::tests"), tests)].concat();
    let mut wrong = Vec::new();
    for (holder, list) in ORDERS {
        // Through the holder itself, as through a glob, any module could be reached unseen.
        let child = |path: &str| Some(path.strip_prefix(holder)?.split("::").nth(1).unwrap_or("*").to_owned());
        let order = matches(r"pub mod (\w+);", list);
        let Some(own) = order.iter().position(|name| Some(name) == child(&module).as_ref()) else { continue };
        let is_later = |name: &String| name == "*" || order[own + 1..].contains(name);
        wrong.extend(named.iter().filter_map(|path| child(path)).filter(is_later));
    }
    wrong
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    for (path, text) in files("src") {
        assert_eq!(wrong_imports(&path, &text), [""; 0], "{path} imports from a later folder");
    }
}

#[test]
fn a_wrong_import_is_found_however_it_is_spelt() {
    for text in [
        "use crate::cluster::up;",
        "use crate::{base::Version,\n    cluster::up};",
        "fn f() { crate::cluster::up::plan() }",
        "use super::super::cluster;",
    ] {
        assert_eq!(wrong_imports("src/host/kernel.rs", text), ["cluster"], "{text}");
        assert_eq!(wrong_imports("src/ops/up.rs", text), [""; 0], "{text}");
    }
}

#[test]
fn a_wrong_import_inside_cluster_is_found_too() {
    for text in [
        "use crate::cluster::up::Request;",
        "use super::super::up;",
        "use super::super::{dns, up::{self}};",
        "use super::super::super::cluster::up;",
        "use crate::{base::Version,\n    cluster::{dns, up::Request}};",
        "fn f() { crate::cluster::up::plan() }",
        "mod tests { use super::super::super::up; }",
    ] {
        assert_eq!(wrong_imports("src/cluster/health/gate.rs", text), ["up"], "{text}");
        assert_eq!(wrong_imports("src/cluster/up/finish.rs", text), [""; 0], "{text}");
    }
    for text in ["use super::*;", "use crate::cluster;", "use crate::cluster::{self, dns};"] {
        assert_eq!(wrong_imports("src/cluster/health/mod.rs", text), ["*"], "{text}");
    }
}

#[test]
fn no_folder_is_a_heap() {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for path in ["src", "install-scripts", "tests"].into_iter().flat_map(|folder| files(folder).into_keys()) {
        *counts.entry(path.rsplit_once('/').unwrap().0.into()).or_default() += 1;
    }
    for (folder, count) in counts {
        let most = if folder.starts_with("install-scripts") { 10 } else { 16 };
        assert!(count <= most, "{folder} holds {count} files. Group them by feature");
    }
}

/// The variables that a script sets, and those that it reads with no default and does not set.
fn variables(script: &str) -> (BTreeSet<String>, BTreeSet<String>) {
    // Comments and single quotes hold other languages' variables.
    let pieces = regex(r#"(?m)(?:^|\s)#.*|'[^']*'|("(?:[^"\\]|\\[\s\S])*")"#);
    let code = pieces.replace_all(script, "$1");
    let looped = matches(r"\b(?:for|read -r) ([a-z_ ]+)", &code).join(" ");
    let mut set = BTreeSet::from_iter(matches(r"\b(\w+):?=", &code));
    set.extend(looped.split(' ').map(String::from));
    let read = matches(r"(?:^|[^\\])\$\{?([a-z]\w*(?::[-+])?)", &code.replace('$', " $").replace(r"\ $", ""));
    let needed = read.into_iter().filter(|name| !name.contains(':') && !set.contains(name)).collect();
    (set, needed)
}

/// What wraps a file's scripts, by the words that show it.
const WRAPPERS: [(&str, &str); 22] = [
    ("backup_paths()", "src/kube/mod.rs"),
    ("wherever_it_runs(", "src/kube/etcd.rs"),
    ("undo::begin(", "src/host/upkeep/undo.rs"),
    ("etcd::snapshot(", "src/kube/etcd.rs"),
    ("install::with_manager(", "src/host/install.rs"),
    ("install::defining_yours(", "src/host/install.rs"),
    ("os::library().then(", "src/host/install.rs"),
    ("behind_library(", "src/cluster/timers/mod.rs"),
    ("files_part(", "src/host/files.rs"),
    ("host/storage/storage-mount", "src/graph/converge.rs"),
    ("kubeadm::running(", "src/host/kubeadm.rs"),
    ("kubeadm::with_static_pods(", "src/host/kubeadm.rs"),
    ("Part {", "src/graph/converge.rs"),
    ("os::library()", "src/host/os/mod.rs"),
    ("host/os/", "src/host/install.rs"),
    ("cluster/membership/join\")", "src/cluster/membership/invitation.rs"),
    ("with_helm(chart,", "src/cluster/addons/release.rs"),
    ("with_package(", "src/cluster/addons/release.rs"),
    ("network::leftovers(", "src/cluster/network/mod.rs"),
    ("network::clearing(", "src/cluster/network/mod.rs"),
    ("turns::clearing(", "src/migration/turns.rs"),
    ("WithEtcdutl {", "src/backup/etcd_data.rs"),
];

/// Each variable that a script of the file at `path` reads, and that nothing gives it.
fn missing_variables(path: &str, source: &BTreeMap<String, String>, scripts: &BTreeMap<String, String>) -> Vec<String> {
    let named = |text: &str| matches(r#"script!\("([\w/-]+)"\)"#, text.split("mod tests {").next().unwrap());
    let of = |name: &str| variables(&scripts[&format!("install-scripts/{name}.sh")]);
    let wrappers = WRAPPERS.iter().filter(|(sign, _)| source[path].contains(sign)).map(|(_, file)| *file);
    // lib.sh's functions set the first three.
    let mut given = BTreeSet::from(["work", "flag", "etcd_url", "kubeadm_path", "kubectl_path"].map(String::from));
    for text in wrappers.chain([path]).map(|file| &source[file]) {
        given.extend(matches(r#"\.(?:var|flag|list)\(\s*"(\w+)""#, text));
        given.extend(named(text).iter().flat_map(|name| of(name).0));
    }
    let lacks =
        |name: &String| of(name).1.difference(&given).map(|one| format!("{name}.sh: ${one}")).collect::<Vec<_>>();
    named(&source[path]).iter().flat_map(lacks).collect()
}

#[test]
fn each_script_is_given_the_variables_that_it_reads() {
    let (source, scripts) = (files("src"), files("install-scripts"));
    let missing = |path: &String| {
        missing_variables(path, &source, &scripts).into_iter().map(|one| format!("{path}: {one}")).collect::<Vec<_>>()
    };
    assert_eq!(source.keys().flat_map(missing).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_variable_that_is_not_given_is_found() {
    let (mut source, scripts, path) = (files("src"), files("install-scripts"), "src/cluster/evict/mod.rs");
    source.insert(path.into(), source[path].replace(r#".var("patience""#, r#".var("other""#));
    assert_eq!(missing_variables(path, &source, &scripts), ["cluster/membership/evict.sh: $patience"]);
}

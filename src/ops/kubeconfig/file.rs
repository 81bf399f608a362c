//! The operator's kubeconfig files. No other cluster's entry is ever overwritten.

use super::entries::{self, Entries};
use crate::base::{items, yaml};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Null where there is none yet.
pub fn read(path: &Path) -> Result<Value> {
    if !path.try_exists()? {
        return Ok(Value::Null);
    }
    ensure!(path.is_file(), "it is not an ordinary file");
    entries::parse(&std::fs::read_to_string(path)?)
}

/// Atomic and private. A file that is right is left alone, and a link is followed.
pub fn save(path: &Path, config: &Value) -> Result<()> {
    let private = std::fs::metadata(path).is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0);
    if private && read(path).is_ok_and(|old| old == *config) {
        return Ok(());
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().context("it has no folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(yaml(config).as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}

fn with_tag(usual: &Path, tag: &str) -> PathBuf {
    let name = usual.file_stem().unwrap_or_default().to_string_lossy();
    usual.with_file_name(format!("{name}-{tag}.kubeconfig"))
}

/// The cluster's own file beside the inventory: `usual`, unless another cluster came first.
pub fn own_path(usual: &Path, ours: &Entries) -> Result<PathBuf> {
    let (tagged, existing) = (with_tag(usual, &ours.tag()), read(usual)?);
    let is_anothers =
        items(&existing["clusters"]).next().is_some() && !items(&existing["clusters"]).any(|entry| ours.owns(entry));
    Ok(if is_anothers || tagged.exists() { tagged } else { usual.into() })
}

/// Returns the cluster's context, where the file's current one is another.
pub fn add(path: &Path, ours: &Entries) -> Result<Option<String>> {
    let existing = read(path)?;
    let ours = ours.named_for(&existing);
    let both = ours.added_to(&existing)?;
    save(path, &both)?;
    Ok((both["current-context"] != ours.context()).then(|| ours.context().into()))
}

/// The files beside the inventory that hold this cluster, and no other.
pub fn only_of(usual: &Path, id: &str) -> Vec<PathBuf> {
    let is_only_ours = |config: Value| {
        let mut ids = items(&config["clusters"]).map(entries::id_of).peekable();
        ids.peek().is_some() && ids.all(|own| own == Some(id))
    };
    let paths = [usual.into(), with_tag(usual, &entries::tag(id))];
    paths.into_iter().filter(|path: &PathBuf| read(path).is_ok_and(is_only_ours)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::kubeconfig::for_operator;
    use serde_json::json;

    /// With an empty `id`, as another program writes it.
    fn cluster(name: &str, ca: &str, id: &str, server: &str) -> Entries {
        let admin = format!(
            "clusters: [{{cluster: {{certificate-authority-data: {ca}}}}}]\nusers: [{{user: {{token: {ca}{id}}}}}]"
        );
        let mut config = for_operator(&admin, name, server, true).unwrap();
        if !id.is_empty() {
            entries::mark(&mut config, id);
        }
        Entries { config, masters: Vec::new(), servers: vec![server.into()], may_share_ca: false }
    }

    /// Also returns the folder, which goes when it is dropped.
    fn holding(config: &Value) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.kubeconfig");
        save(&path, config).unwrap();
        (folder, path)
    }

    #[test]
    fn another_clusters_entries_and_current_context_stay() {
        let ours = cluster("a", "A", "1", "one");
        let mut shares_a_user = cluster("b", "B", "", "two").config;
        shares_a_user["users"][0]["name"] = "a-admin".into();
        shares_a_user["contexts"][0]["context"]["user"] = "a-admin".into();
        let others = [("b", "B", "2"), ("a", "B", ""), ("a", "A", "2")];
        let others = others.map(|(name, ca, id)| cluster(name, ca, id, "two").config);
        for other in others.into_iter().chain([shares_a_user]) {
            let (_folder, path) = holding(&other);
            let context = add(&path, &ours).unwrap().unwrap();
            let moved = cluster("a", "A", "1", "three");
            assert_eq!(add(&path, &moved).unwrap().as_ref(), Some(&context));
            let both = read(&path).unwrap();
            for list in ["clusters", "users", "contexts"] {
                assert_eq!((&both[list][0], items(&both[list]).count()), (&other[list][0], 2));
            }
            assert_eq!(both["current-context"], other["current-context"]);
            let used = json!({"cluster": both["clusters"][1]["name"], "user": both["users"][1]["name"]});
            assert_eq!(both["contexts"][1], json!({"name": context, "context": used}));
            assert_eq!(both["clusters"][1]["cluster"]["server"], "three");
        }
    }

    #[test]
    fn a_users_login_to_a_namesake_is_added_under_tagged_names() {
        let (other, mut ours) = (cluster("a", "B", "2", "two").config, cluster("a", "A", "1", "one"));
        ours.config = crate::kube::kubeconfig::with_token(ours.config, "ann", None, "t");
        let named = ours.named_for(&other);
        let both = named.added_to(&other).unwrap();
        assert_eq!(named.context(), format!("ann@a-{}", ours.tag()));
        assert_eq!(both["contexts"][1]["context"]["cluster"], both["clusters"][1]["name"]);
        assert_eq!(ours.named_for(&both).added_to(&both).unwrap(), both);
    }

    #[test]
    fn a_cluster_that_has_moved_or_was_built_again_keeps_its_file() {
        for before in [cluster("a", "A", "", "old"), cluster("a", "A", "1", "old"), cluster("a", "B", "2", "one")] {
            let ((_folder, path), ours) = (holding(&before.config), cluster("a", "A", "1", "one"));
            assert_eq!(own_path(&path, &ours).unwrap(), path);
            assert_eq!((add(&path, &ours).unwrap(), read(&path).unwrap()), (None, ours.config));
        }
    }

    #[test]
    fn a_second_cluster_of_one_name_gets_a_file_of_its_own() {
        let tunnelled = Entries { servers: Vec::new(), ..cluster("a", "B", "2", "one") };
        let same_ca = Entries { may_share_ca: true, ..cluster("a", "A", "2", "two") };
        for (first_id, second) in [("1", cluster("a", "B", "2", "two")), ("1", tunnelled), ("", same_ca)] {
            let (_folder, usual) = holding(&cluster("a", "A", first_id, "one").config);
            let own = own_path(&usual, &second).unwrap();
            assert_eq!(add(&own, &second).unwrap(), None);
            assert_eq!((own != usual, only_of(&usual, "2")), (true, vec![own]));
        }
    }

    fn with_masters(nodes: &[&str]) -> Entries {
        let master =
            |node: &&str| entries::Master { node: (*node).into(), server: (*node).into(), is_certified: *node == "m1" };
        Entries { masters: nodes.iter().map(master).collect(), ..cluster("a", "A", "1", "m1") }
    }

    fn names(path: &Path, list: &str) -> Vec<String> {
        items(&read(path).unwrap()[list]).map(|entry| entry["name"].as_str().unwrap().into()).collect()
    }

    #[test]
    fn each_master_has_a_context_for_the_administrator_and_for_a_user() {
        let (_folder, path) = holding(&cluster("a", "A", "1", "m1").config);
        let mut ours = with_masters(&["m1", "m2"]);
        assert_eq!(add(&path, &ours).unwrap(), None);
        ours.config = crate::kube::kubeconfig::with_token(ours.config, "ann", Some("shop"), "t");
        add(&path, &ours).unwrap();
        assert_eq!(names(&path, "contexts"), ["a", "a/m1", "a/m2", "ann@a", "ann@a/m1", "ann@a/m2"]);
        let config = read(&path).unwrap();
        assert_eq!(config["contexts"][5]["context"], json!({"cluster": "a/m2", "user": "ann@a", "namespace": "shop"}));
        let [first, second] = [1, 2].map(|at| &config["clusters"][at]["cluster"]);
        assert!(
            second["server"] == "m2" && second["tls-server-name"] == "kubernetes" && first["tls-server-name"].is_null()
        );
        assert_eq!(only_of(&path, "1"), [path]);
    }

    #[test]
    fn a_cluster_that_was_built_again_takes_over_the_contexts_of_its_masters() {
        let before = Entries { masters: with_masters(&["m1", "m2", "m3"]).masters, ..cluster("a", "B", "2", "m1") };
        for ours in [with_masters(&["m1", "m2"]), with_masters(&[])] {
            let (_folder, path) = holding(&before.added_to(&Value::Null).unwrap());
            assert_eq!(add(&path, &ours).unwrap(), None);
            assert_eq!(read(&path).unwrap(), ours.added_to(&Value::Null).unwrap());
        }
        let (_folder, path) = holding(&before.added_to(&Value::Null).unwrap());
        assert!(add(&path, &cluster("a", "A", "1", "elsewhere")).unwrap().is_some());
        assert_eq!(names(&path, "contexts")[..4], ["a", "a/m1", "a/m2", "a/m3"]);
    }

    #[test]
    fn a_former_masters_entries_go_and_the_operators_stay() {
        let mut config = with_masters(&["m1", "m2", "m3"]).added_to(&Value::Null).unwrap();
        config["current-context"] = "a/m3".into();
        config["contexts"].as_array_mut().unwrap().push(json!({"name": "mine", "context": {"cluster": "a/m2"}}));
        let own = json!({"name": "a/m4", "cluster": {"server": "own"}});
        config["clusters"].as_array_mut().unwrap().push(own.clone());
        let (_folder, path) = holding(&config);
        assert_eq!(add(&path, &with_masters(&["m1", "m4"])).unwrap(), None);
        assert_eq!(names(&path, "contexts"), ["a", "a/m1", "mine"]);
        assert_eq!(names(&path, "clusters"), ["a", "a/m1", "a/m2", "a/m4"]);
        assert_eq!(read(&path).unwrap()["clusters"][3], own);
    }

    #[test]
    fn a_file_of_another_kind_is_never_replaced() {
        let (_folder, path) = holding(&Value::Null);
        for text in ["masters: [192.0.2.11]", "some notes", "clusters: [", "clusters: {a: b}"] {
            std::fs::write(&path, text).unwrap();
            assert!(add(&path, &cluster("a", "A", "1", "one")).is_err(), "{text}");
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }
    }
}

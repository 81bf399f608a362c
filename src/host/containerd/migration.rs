//! Settings in an older version of containerd's file, moved to where a newer one reads them.
//! containerd does this for a whole file, and ignores old keys in a file that names a newer version.

use crate::base::Version;
use crate::base::merge::merge_toml;
use toml::{Table, Value};

pub const CRI: &str = "io.containerd.grpc.v1.cri";
pub const IMAGES: &str = "io.containerd.cri.v1.images";
pub const RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// Version 3 split the CRI plugin in three. What is in none of these lists goes to [`RUNTIME`].
const TO_IMAGES: [&str; 6] = [
    "registry",
    "image_decryption",
    "max_concurrent_downloads",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "stats_collect_period",
];
/// Of its table `containerd`.
const INNER_TO_IMAGES: [&str; 3] = ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"];
const STAYING: [&str; 6] = [
    "disable_tcp_service",
    "stream_server_address",
    "stream_server_port",
    "stream_idle_timeout",
    "enable_tls_streaming",
    "x509_key_pair_streaming",
];

/// Version 4 made plugins of the servers: the old table, its keys, and the new plugin. There a key loses its `tcp_`.
const TO_PLUGINS: [(&str, &[&str], &str); 6] = [
    ("grpc", &["address", "uid", "gid", "max_recv_message_size", "max_send_message_size"], "server.v1.grpc"),
    (
        "grpc",
        &["tcp_address", "tcp_tls_ca", "tcp_tls_cert", "tcp_tls_key", "tcp_tls_common_name"],
        "server.v1.grpc-tcp",
    ),
    ("ttrpc", &["address", "uid", "gid"], "server.v1.ttrpc"),
    ("debug", &["address", "uid", "gid"], "server.v1.debug"),
    ("metrics", &["address"], "server.v1.metrics"),
    ("metrics", &["grpc_histogram"], "metrics.v1.grpc-prometheus"),
];

/// The version of the file that a release writes itself. It refuses a drop-in that is newer than its main file.
pub fn preferred_format(release: Version) -> i64 {
    match (release.major, release.minor) {
        (..2, _) => 2,
        (2, ..3) => 3,
        _ => 4,
    }
}

/// Of the table at `path`, if there is one.
pub fn keys<'a>(config: &'a Table, path: &[&str]) -> impl Iterator<Item = &'a str> + use<'a> {
    get(config, path).and_then(Value::as_table).into_iter().flat_map(Table::keys).map(String::as_str)
}

pub fn format_of(config: &Table) -> Option<i64> {
    config.get("version")?.as_integer()
}

pub fn set(config: &mut Table, path: &[&str], value: impl Into<Value>) {
    let nested =
        path.iter().rev().fold(value.into(), |inner, key| Value::Table(Table::from_iter([((*key).to_owned(), inner)])));
    if let Value::Table(overlay) = nested {
        merge_toml(config, &overlay);
    }
}

pub fn get<'a>(config: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(config.get(*first)?, |value, key| value.get(key))
}

/// Leaves no empty table behind.
fn take(config: &mut Table, path: &[&str]) -> Option<Value> {
    let (first, rest) = path.split_first()?;
    if rest.is_empty() {
        return config.remove(*first);
    }
    let inner = config.get_mut(*first)?.as_table_mut()?;
    let taken = take(inner, rest)?;
    if inner.is_empty() {
        config.remove(*first);
    }
    Some(taken)
}

/// `config` for a file of this `format`, which `release` reads. Where a setting has both spellings, the new one wins.
pub fn migrated(config: &Table, format: i64, release: Version) -> Table {
    let (mut rest, mut moved) = (config.clone(), Table::new());
    let mut relocate = |from: &[&str], to: &[&str]| take(&mut rest, from).map(|value| set(&mut moved, to, value));
    if format >= 3 {
        relocate(&["plugins", CRI, "sandbox_image"], &["plugins", IMAGES, "pinned_images", "sandbox"]);
        for key in TO_IMAGES {
            relocate(&["plugins", CRI, key], &["plugins", IMAGES, key]);
        }
        for key in INNER_TO_IMAGES {
            relocate(&["plugins", CRI, "containerd", key], &["plugins", IMAGES, key]);
        }
        for name in keys(config, &["plugins", CRI, "containerd", "runtimes"]) {
            let in_runtime = |plugin, key| ["plugins", plugin, "containerd", "runtimes", name, key];
            relocate(&in_runtime(CRI, "sandbox_mode"), &in_runtime(RUNTIME, "sandboxer"));
        }
        for key in keys(config, &["plugins", CRI]).filter(|key| !STAYING.contains(key)) {
            relocate(&["plugins", CRI, key], &["plugins", RUNTIME, key]);
        }
    }
    for (table, keys, plugin) in TO_PLUGINS.into_iter().filter(|_| format >= 4) {
        for key in keys {
            relocate(&[table, key], &["plugins", &format!("io.containerd.{plugin}"), key.trim_start_matches("tcp_")]);
        }
    }
    merge_toml(&mut moved, &rest);
    // containerd refuses `bin_dir` beside `bin_dirs`.
    let folder = ["plugins", RUNTIME, "cni", "bin_dir"];
    let named = get(&moved, &folder).filter(|folder| folder.as_str() != Some("")).cloned();
    if let Some(named) = named.filter(|_| format >= 3 && release >= Version::new(2, 1, 0)) {
        take(&mut moved, &folder);
        set(&mut moved, &["plugins", RUNTIME, "cni", "bin_dirs"], vec![named]);
    }
    moved
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = r#"
        oom_score = -9
        metrics.address = "127.0.0.1:1338"
        debug.level = "info"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "r/pause:1"
        stream_server_port = "10010"
        enable_cdi = true
        cni.bin_dir = "/srv/cni"
        containerd.snapshotter = "zfs"
        containerd.runtimes.kata = { runtime_type = "io.containerd.kata.v2", sandbox_mode = "shim" }
        registry.mirrors."docker.io".endpoint = ["https://mirror.example.com"]"#;

    const NEW: &str = r#"
        oom_score = -9
        debug.level = "info"
        [plugins]
        "io.containerd.server.v1.metrics".address = "127.0.0.1:1338"
        "io.containerd.grpc.v1.cri".stream_server_port = "10010"
        [plugins."io.containerd.cri.v1.images"]
        pinned_images.sandbox = "r/pause:1"
        snapshotter = "zfs"
        registry.mirrors."docker.io".endpoint = ["https://mirror.example.com"]
        [plugins."io.containerd.cri.v1.runtime"]
        enable_cdi = true
        cni.bin_dirs = ["/srv/cni"]
        containerd.runtimes.kata = { runtime_type = "io.containerd.kata.v2", sandboxer = "shim" }"#;

    #[test]
    fn each_setting_moves_to_where_the_format_reads_it() {
        let (old, new): (Table, Table) = (OLD.parse().unwrap(), NEW.parse().unwrap());
        let release = Version::new(2, 3, 7);
        assert_eq!(migrated(&old, 2, release), old);
        assert_eq!(migrated(&old, 4, release), new);
        assert_eq!(migrated(&new, 4, release), new);
        assert_eq!(migrated(&old, 3, release)["metrics"], old["metrics"]);
    }
}

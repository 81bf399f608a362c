//! containerd's configuration, unit and registry hosts.

mod additions;
mod hazards;
mod migration;
pub mod unmanaged;

pub use hazards::{mistakes, refusals};

use crate::base::merge::merge_toml;
use crate::base::secret::masked;
use crate::base::{HEADER, Version};
use crate::facts::{CONTAINERD_CONFIG, CONTAINERD_UNIT, HostFacts};
use crate::graph::{File, Part, template};
use crate::inventory::{Registry, Settings};
use crate::model::proxy;
use crate::remote::script;
use additions::imports;
use migration::{CRI, IMAGES, RUNTIME, format_of, get, keys, migrated, preferred_format, set};
use std::collections::BTreeSet;
use toml::{Table, Value};

/// What Flatcar's unit reads, until a variable names another file.
pub const VENDOR_CONFIG: &str = "/usr/share/containerd/config.toml";
const UNIT: &str = "containerd.service";
const DROP_INS: &str = "/etc/containerd/conf.d/*.toml";
const HOSTS: &str = "/etc/containerd/certs.d";
const REGISTRY_CA: &str = "/etc/containerd/kbs-registry-ca.crt";
/// `runtime.config` as last applied, which holds while the key is left out.
const REMEMBERED: &str = "/var/lib/kbs/runtime.toml";
const LOCAL_PULLS: [&str; 3] = ["plugins", IMAGES, "use_local_image_pull"];

pub struct Wanted<'a> {
    pub settings: &'a Settings,
    pub registry: &'a Registry,
    /// `None` where the inventory names no proxy, which leaves the host's as it is.
    pub proxy: Option<&'a proxy::Environment>,
    /// Where kbs's own containerd is. `None` for one that was already there, whose configuration is built on.
    pub binary: Option<String>,
    pub version: Version,
    /// `None` on an adopted node, whose runtime already suits it.
    pub sandbox_image: Option<String>,
}

/// Why kbs cannot build on the configuration of a containerd that was already there.
pub fn obstacle(host: &HostFacts) -> Option<String> {
    match host.text(CONTAINERD_CONFIG)?.parse::<Table>() {
        Err(error) => Some(format!("{CONTAINERD_CONFIG} is not valid TOML: {}", error.message())),
        Ok(config) if config.contains_key("plugins") && format_of(&config).unwrap_or(1) < 2 => {
            Some(format!("{CONTAINERD_CONFIG} is in containerd's version 1 format"))
        }
        Ok(_) => None,
    }
}

/// Whether the inventory has something for [`HOSTS`].
fn uses_hosts(registry: &Registry) -> bool {
    !registry.mirrors.is_empty() || registry.ca.is_some()
}

/// From 2.1 pulls go through the transfer service. It unpacks only for the snapshotters that it was told of, and takes a list
/// in `config_path` for one folder's name. containerd falls back to its older way for other settings, but not for these.
fn defeats_the_transfer_service(wanted: &Wanted, config: &Table, overlay: &Table) -> bool {
    let text = |config: &Table, path: &[&str]| {
        let path = [&["plugins", IMAGES], path].concat();
        get(&migrated(config, 3, wanted.version), &path).and_then(Value::as_str).unwrap_or("").to_owned()
    };
    // An adopted node's own snapshotter already works.
    let snapshotter = text(if wanted.sandbox_image.is_some() { config } else { overlay }, &["snapshotter"]);
    let is_told = get(config, &["plugins", "io.containerd.transfer.v1.local", "unpack_config"]).is_some();
    let cannot_unpack = !["", "overlayfs"].contains(&snapshotter.as_str()) && !is_told;
    cannot_unpack || uses_hosts(wanted.registry) && text(config, &["registry", "config_path"]).contains(':')
}

fn config(wanted: &Wanted, existing: &Table, overlay: &Table) -> Table {
    let mut config = if wanted.binary.is_some() { Table::new() } else { existing.clone() };
    if wanted.sandbox_image.is_some() && !config.contains_key("version") {
        config.insert("version".into(), format_of(overlay).unwrap_or(preferred_format(wanted.version)).into());
    }
    let format = format_of(overlay).or(format_of(&config)).unwrap_or(2);
    let (modern, overlay) = (format >= 3, &migrated(overlay, format, wanted.version));
    let (images, runtime) = if modern { (IMAGES, RUNTIME) } else { (CRI, CRI) };

    if let Some(sandbox) = &wanted.sandbox_image {
        // Docker's package ships with the CRI plugin turned off.
        if let Some(Value::Array(disabled)) = config.get_mut("disabled_plugins") {
            disabled.retain(|name| !matches!(name.as_str(), Some("cri" | CRI)));
        }
        let sandbox_key: &[&str] = if modern { &["pinned_images", "sandbox"] } else { &["sandbox_image"] };
        set(&mut config, &[&["plugins", images], sandbox_key].concat(), sandbox.as_str());
        let runc = ["plugins", runtime, "containerd", "runtimes", "runc"];
        set(&mut config, &[&runc[..], &["runtime_type"]].concat(), "io.containerd.runc.v2");
        set(&mut config, &[&runc[..], &["options", "SystemdCgroup"]].concat(), true);
        if modern && wanted.version >= Version::new(2, 1, 0) {
            set(&mut config, &["plugins", runtime, "cni", "bin_dirs"], vec!["/opt/cni/bin"]);
            if get(&config, &["plugins", runtime, "cni", "bin_dir"]).is_some() {
                set(&mut config, &["plugins", runtime, "cni", "bin_dir"], "");
            }
        } else {
            set(&mut config, &["plugins", runtime, "cni", "bin_dir"], "/opt/cni/bin");
        }
    }
    // containerd refuses `config_path` beside the older inline mirrors.
    let inline = |table: &Table| keys(table, &["plugins", images, "registry", "mirrors"]).next().is_some();
    if (wanted.sandbox_image.is_some() || uses_hosts(wanted.registry)) && !inline(&config) && !inline(overlay) {
        set(&mut config, &["plugins", images, "registry", "config_path"], HOSTS);
    }
    let logins = ["plugins", images, "registry", "configs"];
    let found = migrated(existing, format, wanted.version);
    if let Some(kept) = get(&found, &logins).filter(|_| wanted.registry.auth.is_empty()) {
        set(&mut config, &logins, kept.clone());
    }
    for (registry, credentials) in &wanted.registry.auth {
        let registry = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
        for (key, value) in [("username", credentials.username.as_str()), ("password", credentials.password.expose())] {
            set(&mut config, &[&logins[..], &[registry, "auth", key]].concat(), value);
        }
    }
    merge_toml(&mut config, overlay);
    let is_open = wanted.version >= Version::new(2, 1, 0) && get(overlay, &LOCAL_PULLS).is_none();
    if is_open && defeats_the_transfer_service(wanted, &config, overlay) {
        set(&mut config, &LOCAL_PULLS, true);
    }
    // Before 2.0 a drop-in replaces a plugin's whole table, so there it takes someone's own line to import them.
    let is_due = wanted.version.major >= 2 || imports(existing).contains(&DROP_INS.into());
    if wanted.binary.is_some() && is_due && !imports(&config).contains(&DROP_INS.into()) {
        let all = [imports(&config), vec![DROP_INS.into()]].concat();
        config.insert("imports".into(), all.into());
    }
    config
}

fn unit(binary: &str) -> String {
    let folder = binary.rsplit_once('/').map_or("/usr/local/bin", |(folder, _)| folder);
    template!("host/containerd.service", folder, binary)
}

/// This sets the file's mode, and a new mode restarts containerd. So a mere mention of a secret is not enough,
/// and containerd's own login fields count even when they are empty.
fn holds_login(config: &Table) -> bool {
    let text = config.to_string();
    ["password", "auth =", "identitytoken"].iter().any(|field| text.contains(field))
        || serde_json::to_value(config).map_or(true, |config| masked(&config) != config)
}

fn parsed(host: &HostFacts, path: &str) -> Option<Table> {
    host.text(path)?.parse().ok()
}

fn is_named_by_variable(host: &HostFacts) -> bool {
    host.unit(UNIT).command.contains("CONTAINERD_CONFIG")
}

fn found_config(host: &HostFacts) -> Option<Table> {
    parsed(host, CONTAINERD_CONFIG).or_else(|| parsed(host, VENDOR_CONFIG).filter(|_| is_named_by_variable(host)))
}

pub fn part(wanted: &Wanted, host: &HostFacts) -> Part {
    let (by_variable, existing) = (is_named_by_variable(host), found_config(host).unwrap_or_default());
    let overlay = wanted.settings.runtime.config.clone().or_else(|| parsed(host, REMEMBERED)).unwrap_or_default();
    let mut config = config(wanted, &existing, &overlay);
    let recorded = |path| {
        let lost = host.record.damage.is_some() && host.has_kbss_header(path);
        lost || host.record.owns("containerd", path)
    };

    // Before kbs's first write, the file is what some earlier containerd left.
    if wanted.binary.is_some() && (recorded(CONTAINERD_CONFIG) || recorded(CONTAINERD_UNIT)) {
        let format = format_of(&config).unwrap_or(2);
        let [found, applied] = [&existing, &parsed(host, REMEMBERED).unwrap_or_default()]
            .map(|table| migrated(table, format, wanted.version));
        additions::keep(&mut config, &found, &applied, if format >= 3 { RUNTIME } else { CRI });
    }

    let mut files = Vec::new();
    if config != existing || recorded(CONTAINERD_CONFIG) {
        // Other tools write the same settings back in their own layout, which is no reason for a restart.
        let same = host.text(CONTAINERD_CONFIG).filter(|text| text.parse().ok().as_ref() == Some(&config));
        let text = same.map_or_else(|| format!("{HEADER}{config}"), Into::into);
        let file = File::new(CONTAINERD_CONFIG, &text).secret(holds_login(&config));
        files.push(file.template(text.contains("@PAUSE_TAG@")));
        let pointer = format!("{HEADER}[Service]\nEnvironment=CONTAINERD_CONFIG={CONTAINERD_CONFIG}\n");
        files.extend(by_variable.then(|| File::new(format!("{CONTAINERD_UNIT}.d/90-kbs-config.conf"), pointer)));
    }
    if let Some(binary) = &wanted.binary {
        files.push(File::new(CONTAINERD_UNIT, unit(binary)));
        let text = overlay.to_string();
        files.extend((!overlay.is_empty()).then(|| File::new(REMEMBERED, &text).secret(holds_login(&overlay))));
    }
    let current = host.text(proxy::DROP_IN);
    let drop_in = wanted.proxy.map_or(current.map(Into::into), |environment| environment.drop_in(current));
    files.extend(drop_in.map(|text| File::new(proxy::DROP_IN, &text).secret(text.contains('@'))));
    Part {
        name: "containerd",
        files,
        activate: Some(script!("host/containerd").flag("first_time", !host.has_unit(UNIT))),
        fault: host.unit_fault(UNIT),
        restarts: Some("containerd"),
        ..Part::default()
    }
}

/// containerd reads these at each pull, so nothing restarts. `None` where the inventory names no mirror or CA.
pub fn registry_part(registry: &Registry, host: &HostFacts) -> Option<Part> {
    if !uses_hosts(registry) {
        return None;
    }
    let quoted = |text: &str| Value::from(text).to_string();
    let trust = registry.ca.as_ref().map_or(String::new(), |_| format!("ca = {}\n", quoted(REGISTRY_CA)));
    let own = registry.repository.iter().filter_map(|repository| repository.split('/').next());
    let with_login = registry.auth.keys().map(String::as_str);
    let trusted = own.chain(with_login).chain(["_default"]).filter(|_| registry.ca.is_some());
    let names: BTreeSet<&str> = registry.mirrors.keys().map(String::as_str).chain(trusted).collect();

    let mut files: Vec<_> = registry.ca.iter().map(|pem| File::new(REGISTRY_CA, pem)).collect();
    for name in names {
        let path = format!("{HOSTS}/{name}/hosts.toml");
        let mirror = registry.mirrors.get(name).map(|url| format!("[host.{}]", quoted(url)));
        let theirs = !host.record.owns("registry", &path) && !host.has_kbss_header(&path);
        let has_mirror = host.text(&path).zip(mirror.as_ref()).is_some_and(|(text, mirror)| text.contains(mirror));
        if theirs && has_mirror && trust.is_empty() {
            continue;
        }
        // containerd before 1.7.32 ignores a file that has no `host` table.
        let hosts = mirror
            .map_or("[host]\n".into(), |table| format!("{table}\ncapabilities = [\"pull\", \"resolve\"]\n{trust}"));
        let text = format!("{HEADER}{trust}{hosts}");
        files.push(File::new(path, &text).secret(text.contains('@')));
    }
    Some(Part { name: "registry", files, ..Part::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Option<&str> = Some("/bin/containerd");

    fn made(binary: Option<&str>, version: Version, registry: &Registry, existing: &str, overlay: &str) -> Table {
        let (binary, sandbox_image) = (binary.map(Into::into), Some("r/pause:1".into()));
        let wanted = Wanted { settings: &Settings::default(), registry, proxy: None, binary, version, sandbox_image };
        config(&wanted, &existing.parse().unwrap(), &overlay.parse().unwrap())
    }

    fn rendered(existing: &str, version: Version) -> Table {
        made(None, version, &Registry::default(), existing, "")
    }

    #[test]
    fn dockers_containerd_gains_cri_and_keeps_the_rest() {
        let config = rendered("disabled_plugins = ['cri', 'zfs']\nroot = '/data'", Version::new(1, 7, 27));
        assert_eq!(
            (config["disabled_plugins"].to_string(), config["root"].as_str()),
            ("[\"zfs\"]".into(), Some("/data"))
        );
        let cri = &config["plugins"]["io.containerd.grpc.v1.cri"];
        assert_eq!(
            (cri["cni"]["bin_dir"].as_str(), cri["sandbox_image"].as_str()),
            (Some("/opt/cni/bin"), Some("r/pause:1"))
        );
        assert_eq!(cri["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"].as_bool(), Some(true));
    }

    #[test]
    fn a_version_3_file_gets_the_newer_keys() {
        let plugins = &rendered("version = 3", Version::new(2, 3, 4))["plugins"];
        assert_eq!(plugins["io.containerd.cri.v1.images"]["pinned_images"]["sandbox"].as_str(), Some("r/pause:1"));
        assert_eq!(plugins["io.containerd.cri.v1.runtime"]["cni"]["bin_dirs"][0].as_str(), Some("/opt/cni/bin"));
    }

    #[test]
    fn its_own_containerd_gets_the_format_that_it_prefers_and_keeps_its_logins() {
        let old = format!("version = 2\n[plugins.'{CRI}'.registry.configs.r.auth]\nusername = 'u'");
        for (major, minor, format, plugin) in [(1, 7, 2, CRI), (2, 0, 3, IMAGES), (2, 2, 3, IMAGES), (2, 3, 4, IMAGES)]
        {
            let config = made(OWN, Version::new(major, minor, 0), &Registry::default(), &old, "");
            assert_eq!((format_of(&config), config.contains_key("imports")), (Some(format), major == 2));
            assert!(get(&config, &["plugins", plugin, "registry", "configs", "r"]).is_some(), "{config}");
        }
    }

    #[test]
    fn pulls_stay_local_where_the_transfer_service_would_fail() {
        let mirrors = [("docker.io".into(), "https://mirror.example.com".into())].into();
        let registry = Registry { mirrors, ..Registry::default() };
        let told = "[[plugins.'io.containerd.transfer.v1.local'.unpack_config]]\nsnapshotter = 'zfs'";
        for (minor, overlay, is_local) in [
            (3, String::new(), false),
            (3, format!("plugins.'{IMAGES}'.snapshotter = 'zfs'"), true),
            (1, format!("plugins.'{CRI}'.containerd.snapshotter = 'native'"), true),
            (0, format!("plugins.'{IMAGES}'.snapshotter = 'zfs'"), false),
            (3, format!("plugins.'{IMAGES}'.snapshotter = 'overlayfs'"), false),
            (3, format!("plugins.'{IMAGES}' = {{snapshotter = 'zfs', use_local_image_pull = false}}"), false),
            (3, format!("plugins.'{IMAGES}'.snapshotter = 'zfs'\n{told}"), false),
            (3, format!("plugins.'{IMAGES}'.registry.config_path = '/etc/docker/certs.d:{HOSTS}'"), true),
        ] {
            let config = made(OWN, Version::new(2, minor, 0), &registry, "", &overlay);
            assert_eq!(get(&config, &LOCAL_PULLS) == Some(&true.into()), is_local, "{overlay}");
        }
    }

    #[test]
    fn only_a_config_with_a_secret_is_private() {
        for (text, private) in [
            ("[headers]\nAuthorization = ['Basic dTpw']", true),
            ("env = ['AWS_SECRET_ACCESS_KEY=abc']", true),
            ("[auth]\npassword = ''", true),
            ("tcp_tls_key = ''\nkey_model = 'node'\nkey_file = '/a'\nenv = ['KEYPROVIDER_CONFIG=/a']\n[auths]", false),
        ] {
            assert_eq!(holds_login(&rendered(text, Version::new(1, 7, 27))), private, "{text}");
        }
    }
}

//! Asks a host for its facts in one round trip, and reads the answer.

use super::host::*;
use super::{CA_CERTIFICATE, Certificate, Record, Vitals};
use crate::base::Version;
use crate::kube::etcd;
use crate::remote::{Remote, Script, script, sections};
use anyhow::{Result, ensure};
use base64::prelude::*;
use itertools::{Itertools, chain};
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

/// What to look at, beyond the facts that every host gives.
#[derive(Clone, Debug, Default)]
pub struct Questions {
    /// Defines how the host is asked about its packages.
    pub library: Option<Script>,
    pub commands: Vec<String>,
    pub packages: Vec<String>,
    pub units: Vec<String>,
    pub modules: Vec<String>,
    /// Paths under `/proc/sys`.
    pub sysctls: Vec<String>,
    /// Files whose text is wanted, for a diff or a merge.
    pub shown: Vec<String>,
    pub hashed: Vec<String>,
    /// Scripts that print further sections, which land in [`HostFacts::extra`].
    pub extra: Vec<Script>,
}

pub async fn probe(remote: &Remote, questions: Questions) -> Result<HostFacts> {
    let base = script!("facts/probe")
        .list("commands", &questions.commands)
        .list("packages", &questions.packages)
        .list("units", &questions.units)
        .list("modules", &questions.modules)
        .list("sysctls", &questions.sysctls)
        .list("shown", &questions.shown)
        .list("hashed", &questions.hashed);
    let base = questions.library.into_iter().fold(base, Script::behind);
    let vitals = [script!("facts/static-pods"), script!("facts/probe-vitals")];
    let script = chain!(vitals, questions.extra, [Script::new("end", "section end\n")]).fold(base, Script::then);
    let before = now();
    let login = remote.connect(None).await?;
    let mut facts = parse(&remote.read(&script).await?)?;
    facts.clock_offset = facts.time - facts.time.clamp(before, now().max(before));
    Ok(HostFacts { login_address: login.address, operator: login.caller, ..facts })
}

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed())
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(' ')).filter(|(_, value)| !value.is_empty())
}

fn parse(output: &str) -> Result<HostFacts> {
    let mut sections = sections(output);
    ensure!(sections.remove("end").is_some(), "the probe's output was cut short");
    let mut take = |name| sections.remove(name).unwrap_or("");
    let all_values = take("values");
    let values: BTreeMap<_, _> = pairs(all_values).collect();
    let text = |key| values.get(key).copied().unwrap_or("");
    let numbers = |key| text(key).split([' ', '.']).filter_map(|word| word.parse::<u64>().ok());
    let every = |name| pairs(all_values).filter(move |(key, _)| *key == name).map(|(_, value)| value.to_owned());
    let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());

    let unread = crate::base::joined(take("unread").lines().filter(|line| !line.is_empty()), " and ");
    ensure!(unread.is_empty(), "kbs cannot read the host's {unread}, and does not guess. Fix that on the host");
    let record = take("record").strip_suffix("end").map(Record::read).unwrap_or_default();
    ensure!(!record.is_too_new(), "a newer kbs wrote this host's record. Upgrade kbs");
    let files = parse_files(take("texts"), take("hashes"), take("modes"));
    let vitals = take("vitals");
    let vital = |key| pairs(vitals).find_map(|(name, value)| (name == key).then_some(value));
    let units = take("units").split("\n\n").filter_map(parse_unit).collect::<BTreeMap<_, _>>();
    let firewalld = units.get("firewalld.service").is_some_and(|unit| unit.active);
    let sysctls = take("sysctls").lines().filter_map(|line| line.split_once('\0'));
    let embedded = values.get("kubelet-embedded").map(|text| BASE64_STANDARD.decode(text).unwrap_or_default());
    let (stored, is_stored) = (take("client-certificate"), values.contains_key("kubelet-stored"));
    let kubelet_certificate = Certificate::parse(&embedded.as_deref().map_or(stored.into(), String::from_utf8_lossy));
    let is_damaged = (embedded.is_some() || is_stored) && kubelet_certificate.is_none()
        || is_stored && !stored.contains("PRIVATE KEY")
        || values.contains_key("kubelet-conf") && !values.contains_key("kubelet-server");
    let facts = HostFacts {
        hostname: text("hostname").into(),
        machine_id: text("machine-id").into(),
        boot_id: text("boot-id").into(),
        product_uuid: text("product-uuid").into(),
        os_ids: text("os").split_whitespace().chain(text("os-like").split_whitespace()).map(Into::into).collect(),
        os_name: text("os-name").into(),
        os_major: numbers("os-version").next().and_then(|major| major.try_into().ok()).unwrap_or(0),
        kernel: text("kernel").into(),
        is_32_bit: text("bits") == "32",
        cmdline_file: every("cmdline-file").next(),
        cloud_init: values.contains_key("cloud-init"),
        arch: text("arch").into(),
        glibc: numbers("glibc").filter_map(|number| number.try_into().ok()).next_tuple(),
        cpus: text("cpus").parse().unwrap_or(0),
        memory_mib: numbers("memory").next().unwrap_or(0) / 1024,
        disk_mib: numbers("disk").reduce(u64::saturating_mul).unwrap_or(0) >> 20,
        time: text("time").parse().unwrap_or(0),
        systemd: values.contains_key("systemd"),
        usr_read_only: values.contains_key("usr-read-only"),
        local_read_only: values.contains_key("local-read-only"),
        swap: values.contains_key("swap"),
        cgroup_v2: values.contains_key("cgroup2"),
        memory_cgroup: text("cgroup2").split(' ').chain([text("cgroup1")]).any(|name| name == "memory"),
        selinux: values.contains_key("selinux"),
        booleans_off: every("boolean-off").collect(),
        firewall: Firewall { firewalld, ufw: values.contains_key("ufw"), drifted: !take("firewall").trim().is_empty() },
        unloaded_modules: every("module-unloaded").collect(),
        missing_modules: every("module-missing").collect(),
        pod_mtus: every("pod-mtu").filter_map(|mtu| mtu.parse().ok()).collect(),
        cni_plugins: values.contains_key("cni-plugins"),
        busy: every("busy").collect(),
        commands: pairs(take("commands")).map(owned).collect(),
        programs: pairs(take("programs")).filter_map(parse_program).collect(),
        packages: take("packages").lines().map(Into::into).collect(),
        sysctls: sysctls.filter(|(_, value)| !value.is_empty()).map(owned).collect(),
        boot_sysctls: take("boot-sysctls").lines().filter_map(parse_assignment).collect(),
        vitals: Vitals::parse(vitals),
        addresses: take("addresses").lines().filter_map(parse_address).collect(),
        routes: take("routes").lines().filter_map(parse_route).collect(),
        unrouted: take("unrouted").lines().filter_map(parse_hop).collect(),
        ports: take("ports").lines().filter_map(parse_port).collect(),
        ca: files.get(CA_CERTIFICATE).and_then(|file| Certificate::parse(file.text.as_deref()?)).map(|ca| ca.key_hash),
        kubelet_server: values.get("kubelet-conf").map(|_| text("kubelet-server").into()),
        admin_server: every("admin-server").next(),
        bootstrapping: values.contains_key("bootstrapping"),
        kubelet_login_is_embedded: embedded.is_some(),
        kubelet_login_is_damaged: is_damaged,
        kubelet_certificate,
        lacking_keys: every("no-key").collect(),
        etcd_data: values.contains_key("etcd-data"),
        etcd_aside: values.contains_key("etcd-aside"),
        etcd_members: etcd::parse_members(vital("etcd-members").unwrap_or(""), "").unwrap_or_default(),
        etcd_healthy: vital("etcd-healthy").is_some(),
        extra: sections.into_iter().map(owned).collect(),
        record,
        units,
        files,
        ..HostFacts::default()
    };
    Ok(HostFacts { record: facts.record.checked_against(&facts), ..facts })
}

fn parse_assignment(line: &str) -> Option<(String, String, String)> {
    let (file, (key, value)) = line.split_once('\0').and_then(|(file, rest)| Some((file, rest.split_once('=')?)))?;
    Some((file.into(), key.trim().trim_start_matches('-').into(), value.trim().into()))
}

fn parse_program((name, rest): (&str, &str)) -> Option<(String, Program)> {
    let (path, package, said) = rest.splitn(3, '\t').collect_tuple()?;
    let package = (!package.is_empty()).then(|| package.into());
    Some((name.into(), Program { path: path.into(), package, version: Version::find_in(said) }))
}

fn parse_port(line: &str) -> Option<u16> {
    line.split_whitespace().nth(3)?.rsplit(':').next()?.parse().ok()
}

fn parse_unit(block: &str) -> Option<(String, Unit)> {
    let property = |name: &str| block.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let file_state = property("UnitFileState").unwrap_or("");
    let unit = Unit {
        active: property("ActiveState") == Some("active"),
        enabled: matches!(file_state, "enabled" | "static" | "generated" | "alias" | "indirect"),
        exists: !file_state.is_empty(),
        command: property("ExecStart").unwrap_or("").into(),
    };
    Some((property("Id")?.into(), unit))
}

fn parse_address(line: &str) -> Option<Address> {
    let (_, interface, _, text) = line.split_whitespace().next_tuple()?;
    let net = text.parse().ok().or_else(|| text.parse::<std::net::IpAddr>().ok().map(Into::into))?;
    Some(Address { interface: interface.into(), net })
}

fn parse_route(line: &str) -> Option<Route> {
    let after = |key| line.split_whitespace().skip_while(|word| *word != key).nth(1);
    let (via, interface) = (after("via").and_then(|via| via.parse().ok()), after("dev"));
    match (line.split_whitespace().next()?, after("table")) {
        // A rule may send traffic to another table's default route.
        ("default", Some(_)) => Some(Route { to: None, via, interface: String::new() }),
        ("default", None) => Some(Route { to: None, via, interface: interface.unwrap_or("").into() }),
        (_, Some(_)) => None,
        (range, None) => Some(Route { to: Some(range.parse().ok()?), via, interface: interface?.into() }),
    }
}

fn parse_hop(line: &str) -> Option<(ipnet::IpNet, std::net::IpAddr)> {
    let (range, via) = line.strip_prefix("node ")?.split_once(' ')?;
    range.parse().ok().zip(via.parse().ok())
}

fn parse_files(texts: &str, hashes: &str, modes: &str) -> BTreeMap<String, FileFacts> {
    let mut files: BTreeMap<String, FileFacts> = BTreeMap::new();
    for (sha256, path) in hashes.lines().filter_map(|line| line.split_once("  ")) {
        // sha256sum marks a line whose name it had to escape.
        let (sha256, path) =
            sha256.strip_prefix('\\').map_or((sha256, path.into()), |bare| (bare, path.replace(r"\\", r"\")));
        files.insert(path, FileFacts { sha256: sha256.into(), ..FileFacts::default() });
    }
    for (mode, (modified, path)) in pairs(modes).filter_map(|(mode, rest)| Some((mode, rest.split_once(' ')?))) {
        if let Some(file) = files.get_mut(path) {
            file.modified = modified.parse().unwrap_or(0.0);
            file.mode = u32::from_str_radix(mode, 8).unwrap_or(0);
        }
    }
    for (path, line) in texts.split('\n').filter_map(|line| line.split_once('\0')) {
        if let Some(file) = files.get_mut(path) {
            file.text.get_or_insert_default().extend([line, "\n"]);
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cannot_pose_as_a_section() {
        let output = "\n@@values\nos rocky\nos-like rhel fedora\nglibc glibc 2.34\n\n@@texts\n/a\0@@values\n\n@@hashes\nff  /a\n\n@@end\n";
        let facts = parse(output).unwrap();
        assert_eq!((facts.os_ids.join(" "), facts.glibc), ("rocky rhel fedora".into(), Some((2, 34))));
        assert_eq!(facts.text("/a"), Some("@@values\n"));
    }

    #[test]
    fn what_could_not_be_read_is_not_taken_for_absent() {
        let error = parse("\n@@unread\nunits (systemctl fails)\n@@end\n").unwrap_err();
        assert!(error.to_string().contains("cannot read the host's units"));
        assert!(parse("\n@@unread\n\n@@end\n").is_ok());
    }

    #[test]
    fn refuses_half_an_answer_and_a_newer_record() {
        assert!(parse("\n@@values\nos debian\n").is_err());
        assert!(parse("\n@@record\nformat 2\nend\n@@end\n").unwrap_err().to_string().contains("Upgrade kbs"));
    }
}

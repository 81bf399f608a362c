//! Saves logs and configs, scrubbed, as one .tar.gz. docs/guides/troubleshooting.md has its format.

use super::scrub::Scrubber;
use super::{cause, gather, within};
use crate::base::{Activity, map_strings};
use crate::cluster::health::wait::LOG_QUOTE;
use crate::facts::{ClusterFacts, Facts, Fleet, now};
use crate::kube::Kube;
use crate::model::{Finding, is_foreign};
use crate::remote::script;
use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::path::Path;
use tempfile::NamedTempFile;

const FORMAT: u32 = 1;
const ROOT: &str = "kbs-doctor";
const HOST_SECONDS: u64 = 90;
/// No Secret, and no ConfigMap or pod spec of the user's own.
const LISTS: [(&str, &str); 7] = [
    ("nodes", "/api/v1/nodes"),
    ("system-pods", "/api/v1/namespaces/kube-system/pods"),
    ("warnings", "/api/v1/events?fieldSelector=type%3DWarning"),
    ("claims", "/api/v1/persistentvolumeclaims"),
    ("volumes", "/api/v1/persistentvolumes"),
    ("storage-classes", "/apis/storage.k8s.io/v1/storageclasses"),
    ("csi-drivers", "/apis/storage.k8s.io/v1/csidrivers"),
];

enum Content {
    Log(String),
    Config(String),
    Document(Value),
}

type Files = Vec<(String, Content)>;

/// What cannot be gathered is listed in the archive's manifest. Only failing to write it is an error.
pub async fn archive(fleet: &Fleet, facts: &Facts, findings: &[Finding], path: &Path) -> Result<()> {
    let activity = Activity::start(&fleet.events, None, "archive", "save logs and configs", Vec::new());
    let outcome = write(fleet, facts, findings, path).await;
    activity.end(outcome.with_context(|| format!("cannot write the archive {}", path.display())))
}

async fn write(fleet: &Fleet, facts: &Facts, findings: &[Finding], path: &Path) -> Result<()> {
    let tarball = RefCell::new(Tarball::create(path)?);
    let mut scrubber = Scrubber::default();
    fleet.inventory.secrets.iter().for_each(|secret| scrubber.known.conceal(secret));
    let (mut gaps, mut knows_secrets) = (Vec::new(), false);
    if let Some(cluster) = &facts.cluster {
        let kube = fleet.kube(cluster.via);
        // Helm's releases are large, and hold nothing that is not also in the objects that they made.
        let secrets = "/api/v1/secrets?fieldSelector=type!%3Dhelm.sh%2Frelease.v1";
        let conceal = |secret| {
            scrubber.conceal_object(&secret);
            None::<()>
        };
        knows_secrets = gather::list(&kube, secrets, conceal).await.is_ok();
        let files = cluster_files(&kube, cluster, &mut gaps).await;
        tarball.borrow_mut().add_all("cluster", scrubbed(&mut scrubber, files)?)?;
    }
    if !knows_secrets {
        let message = "the cluster's Secrets could not be read, so the archive leaves out the pods' logs, and the rest was \
                       not searched for their values. Read it before you share it. `kbs logs` shows a pod's log";
        fleet.events.warn("Archive", None, message);
        gaps.push(message.into());
    }

    let collect = script!("doctor/doctor-collect").flag("pod_logs", knows_secrets);
    let save_host = async |index: usize| -> Result<Option<String>> {
        let remote = &fleet.remotes[index];
        let gap = |why: &str| Ok(Some(format!("{}: {why}", remote.name())));
        match &facts.hosts[index] {
            Err(problem) => return gap(&problem.message),
            Ok(probed) if is_foreign(probed, facts) => return gap("it belongs to another cluster"),
            Ok(_) => {}
        }
        let output = match within(HOST_SECONDS, remote.read(&collect)).await {
            Ok(output) => output,
            Err(error) => return gap(&cause(&error)),
        };
        let port = remote.host.port.map(|port| format!("_{port}")).unwrap_or_default();
        let files = scrubbed(&mut scrubber.clone(), host_files(&output))?;
        tarball.borrow_mut().add_all(&format!("hosts/{}{port}", remote.name()), files)?;
        Ok(None)
    };
    for gap in fleet.each(0..facts.hosts.len(), save_host).await {
        gaps.extend(gap?);
    }

    let manifest = json!({"format": FORMAT, "kbs": env!("CARGO_PKG_VERSION"), "created": now(), "gaps": gaps});
    let mut tarball = tarball.into_inner();
    let findings = if knows_secrets { findings.into() } else { without_logs(findings) };
    for (name, mut document) in [("manifest.json", manifest), ("findings.json", json!(findings))] {
        map_strings(&mut document, &|text| scrubber.text(text));
        tarball.add(name, &serde_json::to_string_pretty(&document)?)?;
    }
    tarball.finish(path)
}

/// A finding about a pod may end with lines of its log.
fn without_logs(findings: &[Finding]) -> Vec<Finding> {
    let cut = |message: &str| message.split_once(LOG_QUOTE).map_or(message, |(own, _)| own).into();
    findings.iter().map(|finding| Finding { message: cut(&finding.message), ..finding.clone() }).collect()
}

async fn cluster_files(kube: &Kube, cluster: &ClusterFacts, gaps: &mut Vec<String>) -> Files {
    let configs =
        [("kubeadm", &cluster.config), ("kubelet", &cluster.kubelet_config), ("proxy", &cluster.proxy_config)];
    let mut files: Files =
        configs.map(|(name, config)| (format!("{name}-config.yaml"), Content::Document(config.clone()))).into();
    for (name, path) in LISTS {
        match gather::list(kube, path, Some).await {
            Ok(objects) => files.push((format!("{name}.yaml"), Content::Document(objects.into()))),
            Err(error) => {
                gaps.push(format!("{name}, and the cluster's other objects: {}", cause(&error)));
                return files;
            }
        }
    }
    for kind in ["pods", "services"] {
        match within(HOST_SECONDS, kube.run(&["get", kind, "--all-namespaces", "-o", "wide"], "")).await {
            Ok(table) => files.push((format!("{kind}.txt"), Content::Log(table))),
            Err(error) => gaps.push(format!("{kind}: {}", cause(&error))),
        }
    }
    files
}

/// From the output of doctor-collect.sh.
fn host_files(output: &str) -> Files {
    let parse = |line: &str| {
        let (name, encoded) = line.rsplit_once(' ')?;
        let text = String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).ok()?).into_owned();
        let content = if name.ends_with(".yaml") {
            // Without its structure, a manifest's environment values cannot be found.
            serde_yaml::from_str(&text).map(Content::Document).unwrap_or_else(|error| {
                let line = error.location().map_or(1, |at| at.line());
                Content::Log(format!("# Left out, since it is not valid YAML at line {line}.\n"))
            })
        } else if name.starts_with("files/") {
            Content::Config(text)
        } else {
            Content::Log(text)
        };
        Some((name.to_owned(), content))
    };
    output.lines().filter_map(parse).collect()
}

/// Learns from every config first, so that their passwords are hidden in the logs too.
fn scrubbed(scrubber: &mut Scrubber, mut files: Files) -> Result<Vec<(String, String)>> {
    for (_, content) in &mut files {
        match content {
            Content::Document(document) => scrubber.blank(document),
            Content::Config(text) => scrubber.learn(text),
            Content::Log(_) => {}
        }
    }
    let finish = |(name, content)| match content {
        Content::Document(mut document) => {
            map_strings(&mut document, &|text| scrubber.text(text));
            Ok((name, scrubber.known.redact(&serde_yaml::to_string(&document)?)))
        }
        Content::Config(text) | Content::Log(text) => Ok((name, scrubber.text(&text))),
    };
    files.into_iter().map(finish).collect()
}

/// Written beside its final path, readable by its owner alone, and moved there once whole.
struct Tarball(tar::Builder<GzEncoder<NamedTempFile>>);

impl Tarball {
    fn create(path: &Path) -> Result<Self> {
        ensure!(path.is_file() || !path.exists(), "it is not a regular file. Name one, such as doctor.tar.gz");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Ok(Self(tar::Builder::new(GzEncoder::new(NamedTempFile::new_in(folder)?, Compression::default()))))
    }

    fn add_all(&mut self, folder: &str, files: Vec<(String, String)>) -> Result<()> {
        files.iter().try_for_each(|(name, text)| self.add(&format!("{folder}/{name}"), text))
    }

    fn add(&mut self, name: &str, text: &str) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now().cast_unsigned());
        Ok(self.0.append_data(&mut header, format!("{ROOT}/{name}"), text.as_bytes())?)
    }

    fn finish(self, path: &Path) -> Result<()> {
        self.0.into_inner()?.finish()?.persist(path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_manifests_secrets_show_neither_in_it_nor_in_a_log() {
        let manifest = "spec:\n  containers:\n  - args: [--password, planted-one, --key, planted-six, --v=2]\n    env:\n    \
                        - {name: PLAIN, value: planted-two}\n    - {name: DB_TOKEN, value: planted-three}\n";
        let files = [
            ("files/a.yaml", manifest),
            ("files/b.yaml", "env: [{value: planted-four"),
            ("files/c.toml", "password = \"planted-five\""),
            ("logs/a.log", "tried planted-one, planted-three and planted-five"),
        ];
        let output = files.map(|(name, text)| format!("{name} {}", BASE64_STANDARD.encode(text))).join("\n");
        let saved = format!("{:?}", scrubbed(&mut Scrubber::default(), host_files(&output)).unwrap());
        assert!(!saved.contains("planted") && saved.contains("--v=2") && saved.contains("tried"), "{saved}");
    }

    #[test]
    fn a_finding_loses_the_log_that_it_quotes() {
        let finding = Finding::error("APIServer", format!("it is not running{LOG_QUOTE}planted\nplanted"), "fix it");
        assert_eq!(without_logs(&[finding])[0].message, "it is not running");
    }

    #[test]
    fn the_file_is_private_and_appears_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("doctor.tar.gz");
        let mut tarball = Tarball::create(&path).unwrap();
        tarball.add(&("long/".repeat(30) + "name"), "text").unwrap();
        assert!(!path.exists());
        tarball.finish(&path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(Tarball::create(folder.path()).is_err());
    }
}

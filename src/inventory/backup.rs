//! The `backup` keys: their model, and what each may hold.

use super::syntax::{self, Checked, require};
use super::{Inventory, Settings};
use crate::base::secret::Secret;
use std::path::Path;
use std::time::Duration;

const SHORTEST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);

const CLEANED: &str = "which the system empties";
const RESET: &str = "which is the cluster's own, and which a reset erases";
const STATIC_PODS: &str = "where the kubelet takes every file for a pod";
/// Folders in which a backup does not last, or does harm.
const UNFIT: [(&str, &str); 3] = [
    ("/tmp /var/tmp /run /var/run /var/lock /dev /proc /sys", CLEANED),
    ("/etc/kubernetes/manifests", STATIC_PODS),
    (
        "/etc/kubernetes /etc/kbs /etc/cni /var/lib/kbs /var/lib/etcd /var/lib/kubelet /var/lib/containerd /var/lib/cni \
         /var/log/pods /var/log/containers",
        RESET,
    ),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backup {
    pub to: Option<Place>,
    /// In seconds; 0 is `off`.
    pub every: Option<u64>,
    /// 0 is `off`, which keeps all.
    pub keep: Option<u32>,
    /// Empty is `off`.
    pub recipients: Option<Vec<String>>,
    pub s3: Option<S3>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the masters.
    Folder(String),
    /// `path` has no slash at either end, and may be empty.
    Bucket { bucket: String, path: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct S3 {
    /// With no trailing slash.
    pub endpoint: String,
    pub region: String,
    pub access_key: Secret,
    pub secret_key: Secret,
    /// Of a temporary login.
    pub session_token: Option<Secret>,
    /// PEM.
    pub ca: Option<String>,
}

impl std::str::FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Checked<Self> {
        let Some(rest) = text.strip_prefix("s3://") else {
            let folder = syntax::folder(text);
            return folder
                .map(Self::Folder)
                .map_err(|_| "is neither s3://BUCKET/PREFIX nor a plain absolute path".into());
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        require(syntax::is_word(bucket, "._-"), "names no bucket. Write s3://BUCKET/PREFIX, and the server in `s3`")?;
        let path = path.trim_matches('/');
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
        require(path.is_empty() || path.split('/').all(is_plain), "has an empty part, `.` or `..` in its path")?;
        Ok(Self::Bucket { bucket: bucket.into(), path: path.into() })
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => f.write_str(folder),
            Self::Bucket { bucket, path } => f.write_str(format!("s3://{bucket}/{path}").trim_end_matches('/')),
        }
    }
}

/// Why `backup.to` is no place for backups on a master with these `settings`.
pub(super) fn unfit_folder(inventory: &Inventory, settings: &Settings) -> Option<String> {
    let Some(Place::Folder(folder)) = &inventory.backup.to else { return None };
    let kubeadm = &inventory.kubeadm;
    let runtime = |key| settings.runtime.config.as_ref()?.get(key)?.as_str();
    let moved = [
        (kubeadm.kubelet.get("staticPodPath").and_then(|path| path.as_str()), STATIC_PODS),
        (kubeadm.cluster.get("etcd").and_then(|etcd| etcd["local"]["dataDir"].as_str()), RESET),
        (kubeadm.cluster.get("certificatesDir").and_then(|path| path.as_str()), RESET),
        (settings.kubelet_args.as_ref().and_then(|flags| flags.get("root-dir")).map(String::as_str), RESET),
        (runtime("root"), RESET),
        (runtime("state"), RESET),
    ];
    let usual = UNFIT.iter().flat_map(|(folders, why)| folders.split_whitespace().map(|folder| (folder, *why)));
    let mut all = usual.chain(moved.into_iter().filter_map(|(folder, why)| Some((folder?, why))));
    let (unfit, why) = all.find(|(unfit, _)| !unfit.is_empty() && Path::new(folder).starts_with(unfit))?;
    Some(format!("`backup.to` is in {unfit}, {why}. Use a folder such as /var/backups/kbs"))
}

fn is_off(text: &str) -> bool {
    syntax::boolean(text) == Some(false)
}

/// `check`, but for `off`, which becomes `as_off`.
fn unless_off(text: &str, as_off: &str, check: impl Fn() -> Checked) -> Checked {
    if is_off(text) { Ok(as_off.into()) } else { check() }
}

pub(super) fn place(text: &str) -> Checked {
    unless_off(text, "off", || Ok(text.parse::<Place>()?.to_string()))
}

pub(super) fn period(text: &str) -> Checked {
    let time = humantime::parse_duration(text).ok().filter(|time| (SHORTEST_PERIOD..=LONGEST_PERIOD).contains(time));
    unless_off(text, "0", || Ok(time.ok_or("is not a time from 10s to 366d, such as 6h")?.as_secs().to_string()))
}

pub(super) fn count(text: &str) -> Checked {
    let count = text.parse::<u32>().ok().filter(|count| (1..=10_000).contains(count));
    unless_off(text, "0", || Ok(count.ok_or("is not a number from 1 to 10000. `off` keeps all")?.to_string()))
}

pub(super) fn recipient(text: &str) -> Checked {
    // An SSH key's comment is no part of it.
    let key = crate::base::joined(text.split_whitespace().take(2), " ");
    let key = if key.starts_with("ssh-") { key } else { text.into() };
    unless_off(text, "off", || age_recipient(&key).map(|_| key.clone()))
}

#[allow(deprecated, reason = "age prefers post-quantum keys, and the keys that operators have are the older kinds")]
pub fn age_recipient(text: &str) -> Checked<Box<dyn age::Recipient>> {
    fn parsed<R: age::Recipient + std::str::FromStr + 'static>(text: &str) -> Option<Box<dyn age::Recipient>> {
        Some(Box::new(text.parse::<R>().ok()?))
    }
    let kinds = [parsed::<age::x25519::Recipient>, parsed::<age::pq::Recipient>, parsed::<age::ssh::Recipient>];
    let found = kinds.iter().find_map(|parse| parse(text));
    found.ok_or("is not a public key. Give one that starts with age1, ssh-ed25519 or ssh-rsa".into())
}

pub(super) fn endpoint(text: &str) -> Checked {
    require(!text.contains(['?', '#', '@', '%']), "must be the server's URL alone, with no login or query")?;
    syntax::base_url(text)
}

pub(super) fn region(text: &str) -> Checked {
    require(syntax::is_word(text, "_-"), "is not a region, such as eu-west-1").map(|()| text.into())
}

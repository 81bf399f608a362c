//! The `backup` keys: their model, and what each may hold.

use super::keys::prelude::*;
use super::syntax::{Checked, require};
use super::{Inventory, Needs, Settings};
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

keys! {
    /// `every` is in seconds. `off` is 0 for it and for `keep`, and no `recipients`.
    pub struct Backup {
        /// `s3://BUCKET/PREFIX`, or a folder on the masters that outlasts a reset. Default: `/var/backups/kbs`, which does not.
        "to": Text(place), Live => #[serde(skip)] to: Option<Place>;
        /// The time between two backups, such as `1h` or `1d`; or `off`. Default: `6h`, and `off` in an adopted cluster. The masters store in S3 only if it is written.
        "every": Text(period), Live => every: Option<u64>;
        /// How many of the newest to keep; or `off` for all. Default: 4 in a folder, and all in S3.
        "keep": Text(count), Live => keep: Option<u32>;
        /// Public age or SSH keys to encrypt backups to; or `off`. S3 needs them.
        "recipients": List(&Text(recipient)), Live => recipients: Option<Vec<String>>;
        /// The S3 server, and the login to it.
        "s3": Or(&OFF, &S3::TABLE), Live => s3: Option<S3>;
    } then checked;

    pub struct S3 {
        /// The server's URL. Default: Amazon's, for the region.
        "endpoint": Text(endpoint), Live => endpoint: String;
        /// The bucket's region. Default: `us-east-1`.
        "region": Text(region), Live => region: String;
        /// The access key, best given as `"${NAME}"`.
        required "access_key": Secret, Live => #[serde(skip)] access_key: Secret = trimmed;
        /// The secret key, best given as `"${NAME}"`.
        required "secret_key": Secret, Live => #[serde(skip)] secret_key: Secret = trimmed;
        /// The token of a temporary login, best given as `"${NAME}"`.
        "session_token": Secret, Live => #[serde(skip)] session_token: Option<Secret> = token;
        /// A PEM file with the authority that signed the server's certificate.
        "ca": PATH, Live => #[serde(skip)] ca: Option<String> = Builder::certificate;
    } then with_defaults;
}

impl Backup {
    pub(super) fn read_as_needed(builder: &mut Builder, node: &Node) -> Self {
        let read = |builder: &mut Builder| Self::read(None, builder, node).unwrap_or_default();
        if builder.needs == Needs::Backups { builder.strictly(read) } else { read(builder) }
    }

    fn checked(mut self, builder: &mut Builder, node: &Node) -> Option<Self> {
        let mut needs = |what| builder.diagnostics.at_mark(node.start, format!("`backup` needs {what}"));
        let in_a_bucket = matches!(self.to, Some(Place::Bucket { .. }));
        if in_a_bucket && node.list("recipients").iter().all(Node::is_off) {
            needs("`recipients` for S3, since a backup holds every Secret. `age-keygen` makes a key");
        }
        if in_a_bucket && node.get("s3").is_none_or(Node::is_off) {
            needs("`s3`, with the server and the login to it");
        }
        if node.is_off() || node.get("to").is_some_and(Node::is_off) {
            self.every = Some(0);
        }
        self.recipients.iter_mut().for_each(|keys| keys.retain(|key| key != "off"));
        Some(self)
    }
}

impl S3 {
    fn with_defaults(self, _: &mut Builder, _: &Node) -> Option<Self> {
        let region = or(self.region, "us-east-1");
        Some(Self { endpoint: or(self.endpoint, &format!("https://s3.{region}.amazonaws.com")), region, ..self })
    }
}

/// A key that was pasted or read from a file may end in a space, which no real one does.
fn token(builder: &mut Builder, node: &Node) -> Option<Secret> {
    let text = node.text().map(str::trim).filter(|text| !text.is_empty())?;
    builder.secrets.insert(text.into());
    Some(Secret::new(text))
}

fn trimmed(builder: &mut Builder, node: &Node) -> Secret {
    token(builder, node).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the masters.
    Folder(String),
    /// `path` has no slash at either end, and may be empty.
    Bucket { bucket: String, path: String },
}

impl std::str::FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Checked<Self> {
        let Some(rest) = text.strip_prefix("s3://") else {
            let folder = is::folder(text);
            return folder
                .map(Self::Folder)
                .map_err(|_| "is neither s3://BUCKET/PREFIX nor a plain absolute path".into());
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        require(is::is_word(bucket, "._-"), "names no bucket. Write s3://BUCKET/PREFIX, and the server in `s3`")?;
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
        (settings.kubelet.get("staticPodPath").and_then(|path| path.as_str()), STATIC_PODS),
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

/// `check`, but for `off`, which becomes `as_off`.
fn unless_off(text: &str, as_off: &str, check: impl Fn() -> Checked) -> Checked {
    if is::boolean(text) == Some(false) { Ok(as_off.into()) } else { check() }
}

fn place(text: &str) -> Checked {
    unless_off(text, "off", || Ok(text.parse::<Place>()?.to_string()))
}

fn period(text: &str) -> Checked {
    let time = humantime::parse_duration(text).ok().filter(|time| (SHORTEST_PERIOD..=LONGEST_PERIOD).contains(time));
    unless_off(text, "0", || Ok(time.ok_or("is not a time from 10s to 366d, such as 6h")?.as_secs().to_string()))
}

fn count(text: &str) -> Checked {
    let count = text.parse::<u32>().ok().filter(|count| (1..=10_000).contains(count));
    unless_off(text, "0", || Ok(count.ok_or("is not a number from 1 to 10000. `off` keeps all")?.to_string()))
}

fn recipient(text: &str) -> Checked {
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

fn endpoint(text: &str) -> Checked {
    require(!text.contains(['?', '#', '@', '%']), "must be the server's URL alone, with no login or query")?;
    is::base_url(text)
}

fn region(text: &str) -> Checked {
    require(is::is_word(text, "_-"), "is not a region, such as eu-west-1").map(|()| text.into())
}

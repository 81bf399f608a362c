//! `kbs kubeconfig`, and the file that other commands leave for the operator.

use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath, parse_time};
use super::session::{Session, git};
use crate::base::{Failure, InStep, Problem, timestamp, yaml};
use crate::cluster::security::users::{self, Grant};
use crate::facts::{API_CERTIFICATE, Certificate, Facts};
use crate::inventory::{Endpoint, Inventory};
use crate::kube::Kube;
use crate::kube::kubeconfig::{ADMIN_CONF, answers, for_operator, merged, with_token};
use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

#[derive(Args)]
pub struct KubeconfigArgs {
    #[command(flatten)]
    pub source: InventoryArg,
    /// The API server's address to put in it
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// Add it to ~/.kube/config
    #[arg(long)]
    pub merge: bool,
    /// Make it for this person or pipeline, so that it can be revoked
    #[arg(long, value_name = "NAME", requires = "role", value_parser = name)]
    pub user: Option<String>,
    /// The ClusterRole that the user gets, such as view, edit or cluster-admin
    #[arg(long, value_name = "ROLE", requires = "user", value_parser = name)]
    pub role: Option<String>,
    /// Give the role in this namespace only
    #[arg(long, value_name = "NS", requires = "user", value_parser = name)]
    pub namespace: Option<String>,
    /// How long it works [default: 30d]
    #[arg(long, value_name = "TIME", requires = "user", value_parser = lifetime)]
    pub ttl: Option<Duration>,
}

const DAY: Duration = Duration::from_secs(86_400);

fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_valid = (1..=253).contains(&text.len()) && !text.contains(char::is_control);
    is_valid.then(|| text.into()).ok_or("give a name of up to 253 characters, on one line".into())
}

/// Kubernetes makes no token for less than ten minutes.
fn lifetime(text: &str) -> Result<Duration, String> {
    let time = parse_time(text).filter(|time| (Duration::from_secs(600)..=DAY * 3653).contains(time));
    time.ok_or("give a time from 10m to 3653d, such as 8h or 90d".into())
}

/// `admin`, with a user's token in place of the administrator's key.
async fn for_user(app: &App, kube: &Kube, admin: Value, args: &KubeconfigArgs) -> Result<Value> {
    let Some((name, role)) = args.user.clone().zip(args.role.clone()) else { return Ok(admin) };
    let life = args.ttl.unwrap_or(DAY * 30);
    let end = SystemTime::now() + life;
    let wanted = Grant { name, role, namespace: args.namespace.clone(), expires: timestamp(end) };
    let (token, grant) = users::issue(kube, wanted, life).await?;
    if grant.expires < timestamp(end - life / 4) {
        app.warn(None, format!("the API server limits a token's life, so this one ends at {}", grant.expires));
    }
    app.field("user", serde_json::json!(grant));
    Ok(with_token(admin, &grant.name, grant.namespace.as_deref(), token.expose()))
}

/// Checked before any work, so that a wrong path does not show only at the end.
pub fn destination(inventory: &Inventory, given: &KubeconfigPath) -> Result<PathBuf, Problem> {
    let path =
        given.kubeconfig.clone().unwrap_or_else(|| inventory.folder.join(format!("{}.kubeconfig", inventory.name())));
    if path.is_dir() {
        let message = format!("{} is a folder. Give --kubeconfig a file's path", path.display());
        return Err(Problem::usage("usage", message));
    }
    Ok(path)
}

/// The kubeconfig, and the `ssh -L` line where no address answers from here.
pub type Built = (Value, Option<String>);

pub async fn build(session: &Session<'_>, facts: &Facts, via: usize, server: Option<&str>) -> Result<Built> {
    let files = session.fleet.kube(via).read_files(&[ADMIN_CONF, API_CERTIFICATE]).await?;
    let admin = files.get(ADMIN_CONF).context("the master has no admin.conf")?.expose();
    let world = session.world(facts);
    let master = world.machine(via).context("the master was not reached")?;
    let own = |host: String| Endpoint { host, port: world.api_port() };
    let inside = master.address().map(|address| own(address.to_string()));
    let written = Some(own(master.host.host.clone()))
        .filter(|_| master.host.host.contains(['.', ':']) && master.settings.ssh.jump.is_none());
    let shared = world.spec.endpoint.clone().filter(|_| !world.spec.uses_balancer());

    let mut reached =
        server.and_then(|url| url.trim_start_matches("https://").trim_end_matches('/').parse::<Endpoint>().ok());
    let mut candidates = vec![shared, written, inside.clone()];
    candidates.dedup();
    for candidate in candidates.into_iter().flatten() {
        if server.is_none() && reached.is_none() && answers(&candidate).await {
            reached = Some(candidate);
        }
    }
    let tunnel =
        inside.filter(|_| reached.is_none() && server.is_none()).map(|inside| tunnel_line(master.host, &inside));
    let endpoint = reached.unwrap_or(Endpoint { host: "127.0.0.1".into(), port: 6443 });
    let certified = files
        .get(API_CERTIFICATE)
        .and_then(|pem| Certificate::parse(pem.expose()))
        .is_some_and(|certificate| certificate.covers(&endpoint.host));
    let url = server.filter(|url| url.contains("://")).map_or(format!("https://{endpoint}"), Into::into);
    Ok((for_operator(admin, session.inventory().name(), &url, certified)?, tunnel))
}

fn tunnel_line(host: &crate::inventory::Host, to: &Endpoint) -> String {
    let ssh = &host.settings.ssh;
    let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let options = [
        ("-F", shown(&ssh.config)),
        ("-i", shown(&ssh.key)),
        ("-J", ssh.jump.clone()),
        ("-l", host.user.clone()),
        ("-p", host.port.map(|port| port.to_string())),
    ];
    let options = options.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
    let words = ["ssh", "-N", "-L", &format!("6443:{to}")]
        .map(String::from)
        .into_iter()
        .chain(options)
        .chain([host.host.clone()]);
    format!(
        "the API server does not answer from here. The kubeconfig works while this runs:\n{}",
        shell_words::join(words)
    )
}

/// Atomic and private. A file that is right is left alone, and a link is followed.
fn save(path: &Path, text: &str) -> Result<()> {
    let private = std::fs::metadata(path).is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0);
    if private && std::fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    anyhow::ensure!(path.is_file() || !path.exists(), "it is not an ordinary file");
    let folder = path.parent().context("it has no folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}

/// Returns the address that the file points at.
pub async fn write(session: &Session<'_>, facts: &Facts, via: usize, path: &Path) -> Result<String, Problem> {
    keep(session, build(session, facts, via, None).await.in_step("kubeconfig")?, path)
}

pub fn keep(session: &Session<'_>, (config, tunnel): Built, path: &Path) -> Result<String, Problem> {
    tunnel.into_iter().for_each(|line| session.app.warn(None, line));
    let advice = || format!("cannot write {}; `kbs kubeconfig` prints it", path.display());
    save(path, &yaml(&config)).with_context(advice).in_step("kubeconfig")?;
    session.app.field("kubeconfig", path.display().to_string());
    git::warn_unless_ignored(session.app, path);
    session.app.suggest(format!("export KUBECONFIG={}", shell_words::quote(&path.display().to_string())));
    Ok(config["clusters"][0]["cluster"]["server"].as_str().unwrap_or_default().into())
}

/// The file that `up` left may point at a master that has gone.
pub async fn refresh(session: &Session<'_>, facts: &Facts, via: usize) -> Result<(), Problem> {
    let path = destination(session.inventory(), &KubeconfigPath::default())?;
    if path.exists() { write(session, facts, via, &path).await.map(drop) } else { Ok(()) }
}

pub async fn print(app: &App, args: &KubeconfigArgs) -> Result<(), Failure> {
    if let Some(url) =
        args.server.as_ref().filter(|url| !url.starts_with("https://") && url.parse::<Endpoint>().is_err())
    {
        let message = format!("--server: `{url}` is not an address such as https://k8s.example.com:6443");
        return Err(Problem::usage("usage", message).into());
    }
    let mut inventory = app.load(&args.source)?;
    inventory.hosts.retain(|host| host.role == crate::inventory::Role::Master);
    let session = Session::new(app, inventory)?;
    let facts = session.look().await;
    let via = session.world(&facts).running().map_err(Failure)?.via;
    let (config, tunnel) = build(&session, &facts, via, args.server.as_deref()).await.in_step("kubeconfig")?;
    tunnel.into_iter().for_each(|line| app.warn(None, line));
    let config = for_user(app, &session.fleet.kube(via), config, args).await.in_step("kubeconfig")?;
    if !args.merge {
        app.print_verbatim("kubeconfig", yaml(&config));
        return Ok(());
    }
    let path = std::env::home_dir().context("set HOME").in_step("kubeconfig")?.join(".kube/config");
    let existing = if path.exists() { std::fs::read_to_string(&path).in_step("kubeconfig")? } else { String::new() };
    let both = merged(&existing, &config)
        .map_err(|why| Problem::refused("kubeconfig", format!("cannot merge into {}: {why}", path.display())))?;
    save(&path, &yaml(&both)).with_context(|| format!("cannot write {}", path.display())).in_step("kubeconfig")?;
    app.field("path", path.display().to_string());
    git::warn_unless_ignored(app, &path);
    app.remark(format!(
        "Added the context {} to {}.",
        config["current-context"].as_str().unwrap_or(""),
        path.display()
    ));
    Ok(())
}

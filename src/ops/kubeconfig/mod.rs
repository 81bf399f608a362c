//! `kbs kubeconfig`, and the file that other commands leave for the operator.

mod entries;
mod file;
mod masters;

use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath, parse_time};
use super::session::{Session, git};
use crate::base::{Failure, InStep, Problem, shell_line, shell_word, timestamp, yaml};
use crate::cluster::security::users::{self, Grant};
use crate::facts::{API_CERTIFICATE, Certificate, Facts};
use crate::inventory::{Endpoint, Host, Inventory, Role};
use crate::kube::kubeconfig::{ADMIN_CONF, answers, for_operator, with_token};
use crate::kube::{CONTROL_PLANE, Kube, Node};
use anyhow::{Context, Result};
use clap::Args;
use entries::Entries;
use serde_json::Value;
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
        let message = format!("the API server limits a token's life, so this one ends at {}", grant.expires);
        app.warn("TokenLife", None, message);
    }
    app.field("user", serde_json::json!(grant));
    Ok(with_token(admin, &grant.name, grant.namespace.as_deref(), token.expose()))
}

fn usual_path(inventory: &Inventory) -> PathBuf {
    inventory.folder.join(format!("{}.kubeconfig", inventory.name()))
}

/// Checked before any work, so that a wrong path does not show only at the end.
pub fn destination(inventory: &Inventory, given: &KubeconfigPath) -> Result<PathBuf, Problem> {
    let path = given.kubeconfig.clone().unwrap_or_else(|| usual_path(inventory));
    if path.is_dir() {
        let message = format!("{} is a folder. Give --kubeconfig a file's path", path.display());
        return Err(Problem::usage("usage", message));
    }
    file::read(&path).map_err(|why| {
        let advice = "Move it away, or give --kubeconfig another path";
        Problem::refused("Kubeconfig", format!("kbs does not overwrite {}: {why}. {advice}", path.display()))
            .during("kubeconfig")
    })?;
    Ok(path)
}

/// The kubeconfig, and the `ssh -L` line where no address answers from here.
pub type Built = (Entries, Option<String>);

async fn cluster_id(kube: &Kube, facts: &Facts) -> Option<String> {
    if let Some(cluster) = &facts.cluster {
        return Some(cluster.id.clone());
    }
    // A command that has failed still leaves a kubeconfig.
    let namespace: Value = kube.get("/api/v1/namespaces/kube-system").await.ok()?;
    namespace["metadata"]["uid"].as_str().map(Into::into)
}

/// The command may have changed the masters since `facts` were read.
pub async fn build(session: &Session<'_>, facts: &Facts, via: usize, server: Option<&str>) -> Result<Built> {
    let nodes = session.fleet.kube(via).list(&format!("/api/v1/nodes?labelSelector={CONTROL_PLANE}")).await;
    build_among(session, facts, via, server, nodes.ok()).await
}

/// For a command that changes nothing.
pub async fn as_surveyed(session: &Session<'_>, facts: &Facts) -> Option<Built> {
    build_among(session, facts, facts.cluster.as_ref()?.via, None, None).await.ok()
}

async fn build_among(
    session: &Session<'_>,
    facts: &Facts,
    via: usize,
    server: Option<&str>,
    nodes: Option<Vec<Node>>,
) -> Result<Built> {
    let kube = session.fleet.kube(via);
    let world = session.world(facts);
    let nodes = nodes.unwrap_or_else(|| world.nodes().cloned().collect());
    let each_master = masters::find(&world, &nodes);
    let (files, id, mut masters) =
        tokio::join!(kube.read_files(&[ADMIN_CONF, API_CERTIFICATE]), cluster_id(&kube, facts), each_master);
    let files = files?;
    let admin = files.get(ADMIN_CONF).context("the master has no admin.conf")?.expose();
    let master = world.machine(via).context("the master was not reached")?;
    let own = |host: String| Endpoint { host, port: world.api_port() };
    let inside = master.address().map(|address| own(address.to_string()));
    let written = masters::written(master.host, world.api_port());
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
    let certificate = files.get(API_CERTIFICATE).and_then(|pem| Certificate::parse(pem.expose()));
    let certified = certificate.is_some_and(|certificate| certificate.covers(&endpoint.host));
    let url = server.filter(|url| url.contains("://")).map_or(format!("https://{endpoint}"), Into::into);
    let mut config = for_operator(admin, session.inventory().name(), &url, certified)?;
    id.iter().for_each(|id| entries::mark(&mut config, id));
    // The current context is then the only master's.
    if matches!(&masters[..], [only] if only.server == url) {
        masters.clear();
    }

    let hosts = world.machines.iter().filter(|machine| machine.is_master());
    let hosts =
        hosts.flat_map(|master| master.addresses.iter().map(ToString::to_string).chain([master.host.host.clone()]));
    let servers =
        hosts.map(|host| format!("https://{}", own(host))).chain([url]).filter(|_| tunnel.is_none()).collect();
    Ok((Entries { config, masters, servers, may_share_ca: session.inventory().certs.is_some() }, tunnel))
}

fn tunnel_line(host: &Host, to: &Endpoint) -> String {
    let ssh = &host.settings.ssh;
    let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let options = [
        ("-F", shown(&ssh.config)),
        ("-i", shown(&ssh.key)),
        ("-J", ssh.jump.clone()),
        ("-l", host.user.clone()),
        ("-p", host.port.map(|port| port.to_string())),
    ];
    let mut words = vec!["ssh".into(), "-N".into(), "-L".into(), format!("6443:{to}")];
    words.extend(options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten());
    words.push(host.host.clone());
    format!("the API server does not answer from here. The kubeconfig works while this runs:\n{}", shell_line(words))
}

/// Returns the address that the file points at.
pub async fn write(session: &Session<'_>, facts: &Facts, via: usize, path: &Path) -> Result<String, Problem> {
    keep(session, build(session, facts, via, None).await.in_step("kubeconfig")?, path)
}

pub fn keep(session: &Session<'_>, (ours, tunnel): Built, asked: &Path) -> Result<String, Problem> {
    let app = session.app;
    tunnel.into_iter().for_each(|line| app.warn("Tunnel", None, line));
    let advice = |path: &Path| format!("cannot write {}; `kbs kubeconfig` prints it", path.display());
    let path = match asked == usual_path(session.inventory()) {
        true => file::own_path(asked, &ours).with_context(|| advice(asked)).in_step("kubeconfig")?,
        false => asked.into(),
    };
    if path != asked && !path.exists() {
        let message = format!("{} is another cluster's, so this one's is {}", asked.display(), path.display());
        app.warn("Kubeconfig", None, message);
    }
    let context = file::add(&path, &ours).with_context(|| advice(&path)).in_step("kubeconfig")?;
    app.field("kubeconfig", path.display().to_string());
    git::warn_unless_ignored(app, &path);
    app.suggest(format!("export KUBECONFIG={}", shell_word(&path.display().to_string())));
    if let Some(context) = context {
        app.field("context", context.as_str());
        app.suggest(format!("kubectl config use-context {}", shell_word(&context)));
    }
    Ok(ours.server().into())
}

/// The file that `up` left may point at a master that has gone, or lack one that has come.
pub async fn refresh(session: &Session<'_>, facts: &Facts, via: usize) -> Result<(), Problem> {
    let usual = usual_path(session.inventory());
    let has_own = facts.cluster.as_ref().is_some_and(|cluster| !file::only_of(&usual, &cluster.id).is_empty());
    if !has_own && !file::read(&usual).is_ok_and(|_| usual.exists()) {
        return Ok(());
    }
    write(session, facts, via, &usual).await.map(drop)
}

/// After `down`. The next cluster of this name would take the file for another's, and leave it.
pub fn forget(session: &Session<'_>, facts: &Facts) {
    let Some(id) = facts.identity.as_ref().and_then(|identity| identity.id.as_deref()) else { return };
    for path in file::only_of(&usual_path(session.inventory()), id) {
        match std::fs::remove_file(&path) {
            Ok(()) => session.app.remark(format!("Removed {}.", path.display())),
            Err(why) => session.app.warn("Kubeconfig", None, format!("cannot remove {}: {why}", path.display())),
        }
    }
}

pub async fn print(app: &App, args: &KubeconfigArgs) -> Result<(), Failure> {
    if let Some(url) =
        args.server.as_ref().filter(|url| !url.starts_with("https://") && url.parse::<Endpoint>().is_err())
    {
        let message = format!("--server: `{url}` is not an address such as https://k8s.example.com:6443");
        return Err(Problem::usage("usage", message).into());
    }
    let mut inventory = app.load(&args.source)?;
    inventory.hosts.retain(|host| host.role == Role::Master);
    let session = Session::new(app, inventory)?;
    let facts = session.look().await;
    if args.user.is_some() {
        session.admit(&facts)?;
    }
    let via = session.world(&facts).running().map_err(Failure)?.via;
    let (mut ours, tunnel) = build(&session, &facts, via, args.server.as_deref()).await.in_step("kubeconfig")?;
    tunnel.into_iter().for_each(|line| app.warn("Tunnel", None, line));
    ours.config = for_user(app, &session.fleet.kube(via), ours.config, args).await.in_step("kubeconfig")?;
    if !args.merge {
        app.print_verbatim("kubeconfig", yaml(&ours.added_to(&Value::Null).in_step("kubeconfig")?));
        return Ok(());
    }
    let path = std::env::home_dir().context("set HOME").in_step("kubeconfig")?.join(".kube/config");
    let refusal = |why| {
        Problem::refused("Kubeconfig", format!("cannot merge into {}: {why}", path.display())).during("kubeconfig")
    };
    let existing = file::read(&path).map_err(refusal)?;
    let ours = ours.named_for(&existing);
    let both = ours.added_to(&existing).map_err(refusal)?;
    file::save(&path, &both).with_context(|| format!("cannot write {}", path.display())).in_step("kubeconfig")?;
    app.field("path", path.display().to_string());
    app.field("context", ours.context());
    git::warn_unless_ignored(app, &path);
    app.remark(format!("Added the context {} to {}.", ours.context(), path.display()));
    Ok(())
}

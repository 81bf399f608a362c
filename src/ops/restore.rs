//! `kbs restore`.

use super::backup::{dated, opened, usage};
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath};
use super::{kubeconfig, up};
use crate::artifacts::Blob;
use crate::backup::Contents;
use crate::backup::restore::{self, Source};
use crate::base::{Failure, InStep, Problem};
use crate::cluster::security::users;
use crate::cluster::up::Request;
use crate::facts::Facts;
use crate::graph::Consent;
use crate::host::upkeep;
use crate::model::spec::Spec;
use crate::model::{World, some_of};
use clap::Args;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct RestoreArgs {
    /// A file, - for standard input, or an s3:// object. For the newest: a folder, an s3:// prefix, or `latest` for where the scheduled ones go
    #[arg(value_name = "FILE", required_unless_present = "from", conflicts_with = "from")]
    pub backup: Option<PathBuf>,
    /// A file with the private age or SSH key that decrypts the backup
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    pub identity: Vec<PathBuf>,
    /// Only prove that the backup would restore, and change nothing
    #[arg(long, conflicts_with = "from")]
    pub verify: bool,
    /// Rebuild from this surviving master's own data
    #[arg(long, value_name = "HOST")]
    pub from: Option<String>,
    /// With --from, use the data in this folder there, such as one that was set aside, even if it is older
    #[arg(long, value_name = "FOLDER", requires = "from", conflicts_with = "backup")]
    pub data: Option<String>,
    /// Go on although a master cannot be reached, which must then stay off, or a move to new addresses is unfinished
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub write: KubeconfigPath,
}

/// The same restore, from any folder, and from the same backup though a newer one may have come.
fn command(args: &RestoreArgs, shown: Option<&str>) -> String {
    let whole = |path: &Path| path.canonicalize().unwrap_or(path.into()).display().to_string();
    let is_piped = args.backup.as_deref() == Some(Path::new("-"));
    let mut words = vec!["kbs".into(), "restore".into()];
    words.extend(shown.map(|shown| if is_piped { "-".into() } else { whole(Path::new(shown)) }));
    let identities = args.identity.iter().map(|path| ("--identity", Some(whole(path))));
    for (flag, value) in [("--from", args.from.clone()), ("--data", args.data.clone())].into_iter().chain(identities) {
        words.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
    }
    words.extend(args.force.then(|| "--force".into()));
    // The record has one line for it.
    crate::base::shell_line(words).replace(char::is_control, "?")
}

/// Logs in nowhere, so it works with every host lost, and with no inventory.
fn prove(app: &App, contents: &Contents, snapshot: &Blob, shown: &str) -> Result<(), Failure> {
    if let Some(path) = contents.lacking().next() {
        return Err(usage(format!("{shown} would not restore: it lacks {path}")).into());
    }
    let path = app.inventory_path(&InventoryArg::default());
    if path != Path::new("inventory.yaml") || path.exists() {
        let (inventory, described) = (app.load(&InventoryArg::default())?, restore::described(contents));
        let spec = Spec::new(&inventory, &Facts::default(), Some(&described), contents.kubernetes);
        Failure::unless_empty(spec.refusals(&inventory, &described))?;
    }
    app.field("version", contents.kubernetes.to_string());
    let size = indicatif::HumanBytes(snapshot.size);
    app.remark(format!(
        "{shown} would restore: Kubernetes {}, {size} of data, and the cluster's keys.",
        contents.kubernetes
    ));
    Ok(())
}

pub async fn restore(app: &App, args: &RestoreArgs) -> Result<(), Failure> {
    let backup = match &args.backup {
        Some(path) => Some(opened(app, path, &args.identity).await?),
        None => None,
    };
    if let Some((contents, snapshot, shown)) = backup.as_ref().filter(|_| args.verify) {
        return prove(app, contents, snapshot, shown);
    }
    let mut session = Session::for_backups(app, app.load(&InventoryArg::default())?)?.ending_a_restore();
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    app.extend_field("changes", []);
    let facts = session.survey(&|_| false).await?;

    let shown = backup.as_ref().map(|(.., shown)| shown.as_str());
    let command = command(args, shown);
    let mut plan = match &backup {
        Some((contents, snapshot, _)) => {
            let (inventory, described) = (session.inventory(), restore::described(contents));
            let spec = Spec::new(inventory, &facts, Some(&described), contents.kubernetes);
            Failure::unless_empty(spec.refusals(inventory, &described))?;
            let world = World::with_spec(inventory, &facts, spec, session.setting(contents.kubernetes));
            restore::plan(&world, &Source::Backup(contents, snapshot), args.force, &command)?
        }
        None => {
            let (world, name) = (session.world(&facts), args.from.as_deref().unwrap_or(""));
            let survivor = session
                .find(&world, name)?
                .ok_or_else(|| Problem::usage("usage", format!("--from: `{name}` is not in the inventory")))?;
            // With every master reset, only the survivor's kubeadm still tells the version.
            let installed = facts.host(survivor).and_then(|host| host.version_of("kubeadm"));
            let version = facts.running_version().or(installed).unwrap_or(world.spec.version);
            let world = World::new(session.inventory(), &facts, session.setting(version));
            restore::plan(&world, &Source::Survivor(survivor, args.data.as_deref()), args.force, &command)?
        }
    };
    if let Some(step) = plan.steps.iter_mut().find(|step| step.name == "restore") {
        step.consent.extend(shown.map(|shown| Consent::new("go back to", dated(shown), "")));
    }
    up::vet_fields(&session, &facts).await?;
    session.apply(&facts, &plan).await?;
    let knew_the_users = facts.cluster.is_some();

    // From here on the restored cluster decides the version, and hosts that are away are left for `up`.
    session.fleet.inventory.version = None;
    let reached: Vec<_> = facts.reached().map(|(index, _)| index).collect();
    let facts = session.survey(&|_| false).await?;
    let world = session.world(&facts);
    let has_moved = |index: &usize| world.machine(*index).is_some_and(|one| upkeep::moved(&world, one).is_some());
    let (moved, reached): (BTreeSet<_>, _) = reached.into_iter().partition(has_moved);
    for index in moved {
        app.warn(Some(&session.inventory().hosts[index].host), "is left out, since it has moved. Run `kbs readdress`");
    }
    let (facts, rejoin) = up::prepared(&session, facts, &Request { only: Some(reached), ..Request::default() }).await?;
    session.apply(&facts, &rejoin).await?;
    let facts = session.survey(&|_| false).await?;
    session.execute(&facts, &restore::hear_from_nodes(&session.world(&facts))).await?;
    let mut names: Vec<_> = users::all(&session.fleet.kube(rejoin.via))
        .await
        .in_step("users")?
        .into_iter()
        .map(|grant| grant.name)
        .collect();
    names.dedup();
    if backup.is_some() && !knew_the_users && !names.is_empty() {
        app.warn(
            None,
            format!(
                "the backup's users have their access again: {}. Revoke those whom you had revoked since",
                some_of(names)
            ),
        );
    }
    app.remark("The cluster is restored.");
    shown.inspect(|shown| app.remark(format!("It holds the state of {}.", dated(shown))));
    Ok(kubeconfig::write(&session, &facts, rejoin.via, &path).await.map(drop)?)
}

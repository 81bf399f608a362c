//! `kbs restore`.

use super::backup::{dated, opened, usage};
use super::kubeconfig;
use super::session::Session;
use super::session::app::App;
use super::session::flags::{InventoryArg, KubeconfigPath};
use crate::artifacts::Blob;
use crate::backup::Contents;
use crate::backup::restore::{self, Source};
use crate::base::{Failure, InStep, Problem};
use crate::cluster::security::users;
use crate::facts::Facts;
use crate::host::upkeep;
use crate::model::spec::Spec;
use crate::model::{Scope, World, some_of};
use crate::procedure::driver::Driver;
use crate::procedure::restore::Restore;
use clap::Args;
use itertools::Itertools;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct RestoreArgs {
    /// A file, - for standard input, or an s3:// object. For the newest: a folder, an s3:// prefix, or `latest` for where the scheduled ones go
    #[arg(value_name = "FILE", required_unless_present = "from", conflicts_with = "from")]
    pub backup: Option<PathBuf>,
    /// A file with the private age or SSH key that decrypts the backup
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    pub identity: Vec<PathBuf>,
    /// Only check the backup, and change nothing
    #[arg(long, conflicts_with = "from")]
    pub verify: bool,
    /// Only show the stages and their steps
    #[arg(long, conflicts_with = "verify")]
    pub plan: bool,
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
    let session =
        Session::for_backups(app, app.load(&InventoryArg::default())?)?.called("restore").previewing(args.plan);
    let path = kubeconfig::destination(session.inventory(), &args.write)?;
    let facts = session.survey(&|_| false).await?;

    let shown = backup.as_ref().map(|(.., shown)| shown.as_str());
    let source = match &backup {
        Some((contents, snapshot, _)) => Source::Backup(contents, snapshot),
        None => {
            let name = args.from.as_deref().unwrap_or("");
            let unknown = || Problem::usage("usage", format!("--from: `{name}` is not in the inventory"));
            Source::Survivor(session.find(&session.world(&facts), name)?.ok_or_else(unknown)?, args.data.as_deref())
        }
    };
    let forgets_revocations = backup.is_some() && facts.cluster.is_none();
    let command = command(args, shown);
    let restore = Restore { source: Some(source), shown: shown.map(dated), force: args.force, command };
    // Hosts that are away now have not been checked, and are left for `up`.
    let reached = Scope(Some(facts.reached().map(|(index, _)| index).collect()));
    let limit = |_: &World| Ok(reached.clone());
    let mut driver = Driver::new(&session, &restore, facts, &limit);
    session.drive(&mut driver).await?;
    if args.plan {
        return Ok(());
    }

    let world = session.world(&driver.facts);
    for machine in world.machines.iter().filter(|machine| upkeep::moved(&world, machine).is_some()) {
        app.warn("AddressChanged", Some(&machine.host.host), "is left out, since it has moved. Run `kbs readdress`");
    }
    let grants = users::all(&session.fleet.kube(driver.via())).await.in_step("users")?;
    if forgets_revocations && !grants.is_empty() {
        let names = some_of(grants.iter().map(|grant| &grant.name).dedup());
        let message =
            format!("the backup's users have their access again: {names}. Revoke those whom you had revoked since");
        app.warn("RevokedUser", None, message);
    }
    app.remark("The cluster is restored.");
    shown.inspect(|shown| app.remark(format!("It holds the state of {}.", dated(shown))));
    Ok(kubeconfig::write(&session, &driver.facts, driver.via(), &path).await.map(drop)?)
}

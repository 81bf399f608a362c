//! The commands, and what runs each. docs/reference/cli.md is generated from it.

use super::local;
use crate::base::{Exit, Failure};
use crate::inventory::Role;
use crate::ops::hosts::{adopt, exec, logs, migrate, outage, readdress, reboot, ssh};
use crate::ops::procedure::{self, ProcedureArgs};
use crate::ops::security::users;
use crate::ops::session::app::App;
use crate::ops::session::flags::{Global, InventoryArg};
use crate::ops::versions;
use crate::ops::{add, backup, bundle, certs, doctor, drain, etcd, kubeconfig, replace, restore, status, up, upgrade};
use crate::procedure::rotate;
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;

/// Builds and looks after kubeadm clusters over SSH
#[derive(Parser)]
#[command(name = "kbs", version, max_term_width = 100)]
#[command(after_help = "Examples:\n  kbs new > inventory.yaml\n  kbs plan\n  kbs up\n  kbs add-worker 192.0.2.23")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
pub struct NewArgs {
    /// Start from a Kubespray inventory, INI or YAML
    #[arg(long, value_name = "FILE", conflicts_with = "from_terraform")]
    pub from_ansible: Option<PathBuf>,
    /// Start from the output of `terraform output -json`
    #[arg(long, value_name = "FILE")]
    pub from_terraform: Option<PathBuf>,
    /// Describe the running kubeadm cluster that HOST is a master of. With -f, log in as that file's `ssh` says
    #[arg(long, value_name = "HOST", conflicts_with_all = ["from_ansible", "from_terraform"])]
    pub from: Option<String>,
}

#[derive(Subcommand)]
pub enum Certs {
    /// Renew certificates, one master at a time
    #[command(after_help = "Examples:\n  kbs certs renew -f prod.yaml\n  kbs certs renew --ca")]
    Renew(certs::RenewArgs),
    /// Replace the CAs and the service accounts' key, so that nothing signed by the old ones is accepted
    #[command(after_help = "Examples:\n  kbs certs rotate-ca --plan\n  kbs certs rotate-ca -y")]
    RotateCa(certs::RotateArgs),
}

#[derive(Subcommand)]
pub enum Etcd {
    /// Compact and defragment one member at a time, and clear a NOSPACE alarm
    #[command(after_help = "Example:\n  kbs etcd defrag -f prod.yaml")]
    Defrag(InventoryArg),
}

#[derive(Subcommand)]
pub enum Secrets {
    /// Replace the key that encrypts Secrets, with every Secret readable throughout
    #[command(after_help = "Example:\n  kbs secrets rotate -f prod.yaml")]
    Rotate(ProcedureArgs),
}

#[derive(Subcommand)]
pub enum Command {
    /// Make the hosts match the inventory
    #[command(after_help = "Examples:\n  kbs up prod.yaml\n  kbs up --prune -y")]
    Up(up::UpArgs),
    /// Show what `up` would do, and change nothing
    #[command(after_help = "Example:\n  kbs plan --check")]
    Plan {
        #[command(flatten)]
        up: up::UpArgs,
        /// Exit 5 when there is a change
        #[arg(long)]
        check: bool,
    },
    /// Check the inventory, without touching the network
    #[command(after_help = "Example:\n  kbs validate prod.yaml -o json")]
    Validate(InventoryArg),
    /// Show nodes, their components, etcd and certificates; exit 1 when unhealthy
    #[command(
        after_help = "Examples:\n  kbs status -o json\n  kbs status --wait --timeout 10m\n  kbs status -o prometheus"
    )]
    Status(status::StatusArgs),
    /// Print a kubeconfig that works from here, for an administrator or for one user
    #[command(
        after_help = "Examples:\n  kbs kubeconfig --merge\n  kbs kubeconfig --user ann --role edit --namespace shop"
    )]
    Kubeconfig(kubeconfig::KubeconfigArgs),
    /// Join masters, and add them to the inventory
    #[command(after_help = "Example:\n  kbs add-master 192.0.2.12 192.0.2.13")]
    AddMaster(add::AddArgs),
    /// Join workers, and add them to the inventory
    #[command(
        after_help = "Examples:\n  kbs add-worker ops@192.0.2.23 --nodename gpu1\n  kbs add-worker 192.0.2.33 --pool db"
    )]
    AddWorker(add::AddArgs),
    /// Take nodes out of the cluster, reset them, and drop them from the inventory
    #[command(after_help = "Examples:\n  kbs drain worker3\n  kbs drain 192.0.2.12 --force -y")]
    Drain(drain::DrainArgs),
    /// Keep new pods off nodes, and evict nothing
    #[command(after_help = "Examples:\n  kbs cordon worker3\n  kbs cordon --limit rack=b")]
    Cordon(drain::CordonArgs),
    /// Undo `cordon` or `drain --keep`
    #[command(after_help = "Example:\n  kbs uncordon worker3")]
    Uncordon(drain::CordonArgs),
    /// Join NEW with OLD's role and settings, then drain OLD. A dead OLD is removed first
    #[command(after_help = "Example:\n  kbs replace 192.0.2.11 192.0.2.14")]
    Replace(replace::ReplaceArgs),
    /// Reset every host
    #[command(after_help = "Example:\n  kbs down staging.yaml -y")]
    Down {
        #[command(flatten)]
        source: InventoryArg,
        /// Pass over hosts that cannot be reached
        #[arg(long)]
        force: bool,
        /// Leave the backups in /var/backups/kbs
        #[arg(long)]
        keep_backups: bool,
    },
    /// Roll the cluster to the inventory's version
    #[command(
        after_help = "Examples:\n  kbs upgrade --plan\n  kbs upgrade --limit worker1\n  kbs upgrade --through-minors --parallel 3\n  kbs upgrade --rollback"
    )]
    Upgrade(upgrade::UpgradeArgs),
    /// Show what runs, its newest patch and release, and the end of its support
    #[command(after_help = "Examples:\n  kbs versions\n  kbs versions --check -o json")]
    Versions(versions::VersionsArgs),
    /// Drain, reboot, check and uncordon each node in turn
    #[command(after_help = "Examples:\n  kbs reboot --patch --if-needed\n  kbs reboot --limit workers --parallel 3")]
    Reboot(reboot::RebootArgs),
    /// Take a backup, and end every pod in order, for a planned power cut
    #[command(after_help = "Examples:\n  kbs stop --plan\n  kbs stop --power-off -y")]
    Stop(outage::StopArgs),
    /// Wait for the hosts, and bring a stopped cluster back
    #[command(after_help = "Example:\n  kbs start --timeout 15m")]
    Start(outage::StartArgs),
    /// Apply the changes for which `up` exits 4: the endpoint, roles, names, ranges, the pod network and etcd's place
    #[command(after_help = "Examples:\n  kbs migrate --plan\n  kbs migrate")]
    Migrate(migrate::MigrateArgs),
    /// Turn a cluster that Kubespray built into a plain kubeadm one, node by node
    #[command(after_help = "Examples:\n  kbs adopt --plan\n  kbs adopt")]
    Adopt(adopt::AdoptArgs),
    /// Move nodes to the addresses that the inventory now gives them
    #[command(after_help = "Examples:\n  kbs readdress --plan\n  kbs readdress worker3")]
    Readdress(readdress::ReaddressArgs),
    /// Run a command as root on every host; exit 1 if it fails anywhere
    #[command(
        after_help = "Examples:\n  kbs exec -- uname -r\n  kbs exec --rolling --limit workers -- systemctl restart containerd"
    )]
    Exec(exec::ExecArgs),
    /// Log in to a host, with the inventory's user, key and jump host
    #[command(after_help = "Examples:\n  kbs ssh worker3\n  kbs ssh worker3 -- df -h")]
    Ssh(ssh::SshArgs),
    /// Print a unit's journal or a component's log, also with the API down
    #[command(after_help = "Examples:\n  kbs logs worker3 --follow\n  kbs logs master1 kube-apiserver --since 10m")]
    Logs(logs::LogsArgs),
    /// Look after certificates
    #[command(subcommand, after_help = "Example:\n  kbs certs renew")]
    Certs(Certs),
    /// Look after etcd
    #[command(subcommand, after_help = "Example:\n  kbs etcd defrag")]
    Etcd(Etcd),
    /// Look after the encryption of Secrets
    #[command(subcommand, after_help = "Example:\n  kbs secrets rotate")]
    Secrets(Secrets),
    /// List or revoke the kubeconfigs from `kubeconfig --user`
    #[command(after_help = "Examples:\n  kbs users\n  kbs users revoke ann")]
    Users(users::UsersArgs),
    /// Save etcd's data and the cluster's keys
    #[command(after_help = "Examples:\n  kbs backup prod.backup\n  kbs backup s3://backups/prod\n  kbs backup --list")]
    Backup(backup::BackupArgs),
    /// Bring the cluster back from a backup, or from one surviving master
    #[command(
        after_help = "Examples:\n  kbs restore prod.backup\n  kbs restore latest --identity key.txt\n  kbs restore --from 192.0.2.12 --force"
    )]
    Restore(restore::RestoreArgs),
    /// Find what is wrong with hosts, network and storage; exit 1 on an error
    #[command(after_help = "Example:\n  kbs doctor --archive report.tar.gz")]
    Doctor(doctor::DoctorArgs),
    /// Save all files and images for a site with no internet
    #[command(after_help = "Example:\n  kbs bundle site.bundle --arch amd64,arm64")]
    Bundle(bundle::BundleArgs),
    /// Print a starting inventory
    #[command(after_help = "Example:\n  terraform output -json | kbs new --from-terraform - > inventory.yaml")]
    New(NewArgs),
    /// Print the inventory's JSON Schema
    #[command(after_help = "Example:\n  kbs schema > kbs.schema.json")]
    Schema,
    /// Print shell completions
    #[command(after_help = "Example:\n  kbs completions bash > /etc/bash_completion.d/kbs")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(after_help = "Example:\n  kbs man > /usr/local/share/man/man1/kbs.1")]
    Man,
}

impl Command {
    pub async fn run(&self, app: &App) -> Result<Exit, Failure> {
        match self {
            Self::Plan { up, check } => return up::plan(app, up, *check).await,
            Self::Ssh(args) => return ssh::ssh(app, args).await,
            Self::Versions(args) => return versions::versions(app, args).await,
            Self::Up(args) => up::up(app, args).await,
            Self::Validate(source) => local::validate(app, source),
            Self::Status(args) => status::status(app, args).await,
            Self::Kubeconfig(args) => kubeconfig::print(app, args).await,
            Self::AddMaster(args) => add::add(app, args, Role::Master).await,
            Self::AddWorker(args) => add::add(app, args, Role::Worker).await,
            Self::Drain(args) => drain::drain(app, args).await,
            Self::Cordon(args) => drain::cordon(app, args, true).await,
            Self::Uncordon(args) => drain::cordon(app, args, false).await,
            Self::Replace(args) => replace::replace(app, args).await,
            Self::Down { source, force, keep_backups } => drain::down(app, source, *force, *keep_backups).await,
            Self::Upgrade(args) => upgrade::upgrade(app, args).await,
            Self::Reboot(args) => reboot::reboot(app, args).await,
            Self::Stop(args) => outage::stop(app, args).await,
            Self::Start(args) => outage::start(app, args).await,
            Self::Migrate(args) => migrate::migrate(app, args).await,
            Self::Adopt(args) => adopt::adopt(app, args).await,
            Self::Readdress(args) => readdress::readdress(app, args).await,
            Self::Exec(args) => exec::exec(app, args).await,
            Self::Logs(args) => logs::logs(app, args).await,
            Self::Certs(Certs::Renew(args)) => certs::renew(app, args).await,
            Self::Certs(Certs::RotateCa(args)) => certs::rotate(app, args).await,
            Self::Etcd(Etcd::Defrag(source)) => etcd::defrag(app, source).await,
            Self::Secrets(Secrets::Rotate(args)) => procedure::run(app, args, &rotate::Rotate, rotate::DONE).await,
            Self::Users(args) => users::users(app, args).await,
            Self::Backup(args) => backup::backup(app, args).await,
            Self::Restore(args) => restore::restore(app, args).await,
            Self::Doctor(args) => doctor::doctor(app, args).await,
            Self::Bundle(args) => bundle::bundle(app, args).await,
            Self::New(args) => local::new(app, args).await,
            Self::Schema => local::schema(app),
            Self::Completions { shell } => local::completions(app, *shell),
            Self::Man => local::man(app),
        }
        .map(|()| Exit::Done)
    }
}

//! The flags that several commands share.

use crate::cluster::membership::remove::Removal;
use crate::cluster::roll::Pace;
use crate::inventory::ignorable_check;
use clap::{Args, ValueEnum};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Prometheus,
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok()
}

pub fn duration(text: &str) -> Result<Duration, String> {
    parse_time(text)
        .filter(|time| time.as_secs() <= 7 * 86_400)
        .ok_or("give a time of up to a week, such as 90s or 5m".into())
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The inventory, or - for standard input [default: $KBS_INVENTORY, else ./inventory.yaml]
    #[arg(short = 'f', long = "file", global = true, value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// With json, print one JSON document on standard output, on failure too. Only `status` has prometheus
    #[arg(short, long, global = true, value_enum, default_value = "text", value_name = "FORMAT")]
    pub output: Format,
    /// Show remote commands and their output
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Show errors only
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Consent to removing or overwriting
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Bound each wait [default: 1m for a login, 5m for a condition, 30m for a download or a hook]
    #[arg(long, global = true, value_parser = duration, value_name = "TIME")]
    pub timeout: Option<Duration>,
    /// Hosts to work on at once [default: 40; for rolling work, 1 worker]
    #[arg(long, global = true, value_name = "N")]
    pub parallel: Option<NonZeroUsize>,
    /// Wait this long for another run, instead of exiting 4
    #[arg(long, global = true, value_parser = duration, value_name = "TIME")]
    pub wait_lock: Option<Duration>,
    /// Add to every host's ignore_checks
    #[arg(long, global = true, value_delimiter = ',', value_parser = ignorable_check, value_name = "A,B")]
    pub ignore_checks: Vec<String>,
    /// Override a host's nodename. A bare NAME where the command has one host
    #[arg(long, global = true, value_name = "HOST=NAME")]
    pub nodename: Vec<String>,
    /// Take files and images from this bundle
    #[arg(long, global = true, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    /// A newer table of releases [default: $KBS_RELEASES]
    #[arg(long, global = true, value_name = "FILE")]
    pub releases: Option<PathBuf>,
    /// Ask for the sudo password, instead of reading $KBS_SUDO_PASSWORD
    #[arg(long, global = true)]
    pub ask_sudo_password: bool,
    /// Print the run's critical path
    #[arg(long, global = true)]
    pub timings: bool,
    /// Write a trace that Perfetto opens
    #[arg(long, global = true, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

#[derive(Args, Default)]
pub struct InventoryArg {
    /// The inventory; the same as -f
    pub inventory: Option<PathBuf>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct RemovalArgs {
    /// Remove a node that is dead, unless etcd would lose its quorum
    #[arg(long)]
    pub force: bool,
    /// Delete pods that a disruption budget holds
    #[arg(long)]
    pub ignore_budgets: bool,
}

#[derive(Args, Clone, Copy)]
pub struct RollArgs {
    /// Leave each node's pods where they are
    #[arg(long)]
    pub no_drain: bool,
    /// Delete pods that a disruption budget holds
    #[arg(long)]
    pub ignore_budgets: bool,
}

impl RollArgs {
    pub fn pace(self, global: &Global) -> Pace {
        let workers_at_once = global.parallel.map_or(1, usize::from);
        Pace { drain: !self.no_drain, ignore_budgets: self.ignore_budgets, workers_at_once }
    }
}

#[derive(Args, Default)]
pub struct KubeconfigPath {
    /// Where to write the kubeconfig [default: NAME.kubeconfig beside the inventory]
    #[arg(long, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
}

impl From<RemovalArgs> for Removal {
    fn from(args: RemovalArgs) -> Self {
        Self { force: args.force, ignore_budgets: args.ignore_budgets }
    }
}

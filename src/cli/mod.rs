//! Arguments in, exit code out.

pub mod args;
mod local;
mod watchdog;

use crate::base::{Exit, Failure, Outcome, Problem};
use crate::inventory::{Needs, Role};
use crate::ops::hosts::{exec, logs, readdress, reboot, ssh};
use crate::ops::security::{secrets, users};
use crate::ops::session::app::App;
use crate::ops::session::flags::Format;
use crate::ops::{add, backup, bundle, certs, doctor, drain, etcd, kubeconfig, replace, restore, status, up, upgrade};
use crate::report::{Options, Reporter, Verbosity};
use args::{Certs, Cli, Command, Etcd, Secrets};
use clap::Parser;
use std::process::ExitCode;
use std::time::Duration;

pub fn main() -> ExitCode {
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return bad_usage(&error),
    };
    let verbosity = match (global.quiet, global.verbose) {
        (true, _) => Verbosity::Quiet,
        (_, true) => Verbosity::Verbose,
        _ => Verbosity::Normal,
    };
    let reporter = Reporter::new(Options {
        json: global.output == Format::Json,
        verbosity,
        timings: global.timings,
        trace: global.trace.clone(),
    });
    let app = App::new(global, needs(&command), reporter.clone());
    let ending = watchdog::Ending::default();
    let watched = |runtime: tokio::runtime::Runtime| {
        watchdog::start(runtime.handle().clone(), grace(&command), reporter.clone(), ending.clone()).map(|()| runtime)
    };
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(watched) {
        Ok(runtime) => {
            let result = runtime.block_on(app.until_interrupted(run(&app, &command)));
            // Drops every connection, without waiting for a prompt that was never answered.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Problem::failed("start", error.to_string()).into()),
    };
    let (exit, problems) = match result {
        Ok(exit) => (exit, Vec::new()),
        Err(failure) => (failure.exit().max(Exit::Failed), failure.0),
    };
    while !ending.take() {
        // The watchdog is reporting, and ends the process.
        std::thread::park();
    }
    let delivered = reporter.finish(app.into_outcome(), &problems, exit);
    exit.max(if delivered { Exit::Done } else { Exit::Failed }).code().into()
}

/// A command that has connections to close gets longer to notice a signal, since a busy machine may hold it up.
fn grace(command: &Command) -> Duration {
    match command {
        Command::Validate(_) => Duration::from_millis(200),
        Command::New(args) if args.from.is_none() => Duration::from_millis(200),
        _ => Duration::from_secs(2),
    }
}

/// A command that writes none of the inventory's settings can do without the files that hold them.
fn needs(command: &Command) -> Needs {
    use Command::*;
    match command {
        Backup(_) => Needs::Backups,
        // An archive hides only the secrets that the inventory has named.
        Doctor(args) if args.archive.is_some() => Needs::All,
        Status { .. }
        | Doctor(_)
        | Kubeconfig(_)
        | Users(_)
        | Exec(_)
        | Ssh(_)
        | Logs(_)
        | Cordon(_)
        | Uncordon(_)
        | Etcd(_)
        | New(_) => Needs::Logins,
        _ => Needs::All,
    }
}

/// A pipeline that asked for JSON gets it even for a command line that cannot be read.
fn bad_usage(error: &clap::Error) -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let asks = |word: &std::ffi::OsString, forms: &[&str]| forms.iter().any(|form| word == form);
    let json = words.iter().any(|word| asks(word, &["-ojson", "-o=json", "--output=json"]))
        || words.windows(2).any(|pair| asks(&pair[0], &["-o", "--output"]) && pair[1] == "json");
    if !json || !error.use_stderr() {
        error.exit();
    }
    let reporter = Reporter::new(Options { json, verbosity: Verbosity::Normal, timings: false, trace: None });
    let message = error.render().to_string();
    let problem = Problem::usage("usage", message.trim_start_matches("error: ").trim());
    reporter.finish(Outcome::default(), &[problem], Exit::Usage);
    Exit::Usage.code().into()
}

async fn run(app: &App, command: &Command) -> Result<Exit, Failure> {
    loop {
        let result = dispatch(app, command).await;
        if !app.must_restart.take() {
            return result;
        }
        app.warn(None, "the inventory changed before the lock was taken, so kbs reads it again");
    }
}

async fn dispatch(app: &App, command: &Command) -> Result<Exit, Failure> {
    match command {
        Command::Plan { up, check } => return up::plan(app, up, *check).await,
        Command::Ssh(args) => return ssh::ssh(app, args).await,
        Command::Up(args) => up::up(app, args).await,
        Command::Validate(source) => local::validate(app, source),
        Command::Status { source, limit } => status::status(app, source, limit).await,
        Command::Kubeconfig(args) => kubeconfig::print(app, args).await,
        Command::AddMaster(args) => add::add(app, args, Role::Master).await,
        Command::AddWorker(args) => add::add(app, args, Role::Worker).await,
        Command::Drain(args) => drain::drain(app, args).await,
        Command::Cordon(args) => drain::cordon(app, args, true).await,
        Command::Uncordon(args) => drain::cordon(app, args, false).await,
        Command::Replace(args) => replace::replace(app, args).await,
        Command::Down { source, force, keep_backups } => drain::down(app, source, *force, *keep_backups).await,
        Command::Upgrade(args) => upgrade::upgrade(app, args).await,
        Command::Reboot(args) => reboot::reboot(app, args).await,
        Command::Readdress(args) => readdress::readdress(app, args).await,
        Command::Exec(args) => exec::exec(app, args).await,
        Command::Logs(args) => logs::logs(app, args).await,
        Command::Certs(Certs::Renew { source, limit, write }) => certs::renew(app, source, limit, write).await,
        Command::Etcd(Etcd::Defrag(source)) => etcd::defrag(app, source).await,
        Command::Secrets(Secrets::Rotate(source)) => secrets::rotate(app, source).await,
        Command::Users(args) => users::users(app, args).await,
        Command::Backup(args) => backup::backup(app, args).await,
        Command::Restore(args) => restore::restore(app, args).await,
        Command::Doctor(args) => doctor::doctor(app, args).await,
        Command::Bundle(args) => bundle::bundle(app, args).await,
        Command::New(args) => local::new(app, args).await,
        Command::Schema => local::schema(app),
        Command::Completions { shell } => local::completions(app, *shell),
        Command::Man => local::man(app),
    }
    .map(|()| Exit::Done)
}

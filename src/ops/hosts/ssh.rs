//! `kbs ssh`.

use crate::base::{Event, Exit, Failure, InStep, Problem};
use crate::ops::session::Session;
use crate::ops::session::app::App;
use crate::ops::session::flags::{Format, InventoryArg};
use clap::Args;
use std::io::IsTerminal;

#[derive(Args)]
pub struct SshArgs {
    /// A node name or a host
    pub node: String,
    /// A program and its arguments, in place of a shell. It runs as the login's user
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

pub async fn ssh(app: &App, args: &SshArgs) -> Result<Exit, Failure> {
    if app.global.output == Format::Json {
        return Err(
            Problem::usage("usage", "a login has no JSON. Use `kbs exec --limit NODE -o json -- COMMAND`").into()
        );
    }
    let session = Session::new(app, app.load(&InventoryArg::default())?)?;
    let remote = &session.fleet.remotes[session.host_called(&args.node).await?];
    let terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    app.events.emit(Event::Asking(true));
    let status = remote.session(&args.command, terminal).await.in_step("connect")?;
    Ok(match status.code().and_then(|code| code.try_into().ok()) {
        Some(0) => Exit::Done,
        Some(code) => Exit::OfCommand(code),
        None => Exit::Interrupted,
    })
}

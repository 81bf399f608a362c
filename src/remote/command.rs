//! The operator's own command on a host, with all that it says.

use super::{Remote, script};
use crate::base::shell_line;
use anyhow::{Context, Result};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Answer {
    pub exit: u8,
    pub stdout: String,
    pub stderr: String,
}

impl Remote {
    /// Runs `words` as root, each as one argument. No shell reads them.
    pub async fn command(&self, words: &[String]) -> Result<Answer> {
        let (limit, boundary) = (self.dialer.timeouts.step, format!("kbs-{:x}", getrandom::u64()?));
        let script = script!("remote/exec")
            .var("words", shell_line(words))
            .var("limit", limit.as_secs().max(1))
            .var("boundary", &boundary);
        let output = self.read_slowly(&script).await?;
        let parts = || {
            let (stdout, rest) = output.rsplit_once(&boundary)?;
            let (stderr, exit) = rest.rsplit_once('\n')?;
            Some(Answer { exit: exit.parse().ok()?, stdout: stdout.into(), stderr: stderr.into() })
        };
        parts().context("the command's answer was cut short")
    }

    /// A session of the operator's own, over this connection. With no `words` it is a shell.
    pub async fn session(&self, words: &[String], terminal: bool) -> Result<std::process::ExitStatus> {
        let connection = self.connection(None).await?;
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.arg("-F").arg(self.dialer.workspace.config_for(&self.host.settings.ssh)?);
        ssh.arg("-S").arg(connection.session.control_socket());
        // Without the connection it would log in by itself, as another user or past the jump host.
        ssh.args(["-oProxyCommand=false", if terminal { "-t" } else { "-T" }, "--", self.name()]);
        ssh.args((!words.is_empty()).then(|| shell_line(words)));
        Ok(ssh.env_remove("KBS_SUDO_PASSWORD").kill_on_drop(true).status().await?)
    }
}

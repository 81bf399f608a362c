//! A script that is running on a host.

use super::connection::{Connection, Sudo};
use super::login_error::LoginError;
use crate::base::{Exit, Problem};
use anyhow::Result;
use openssh::{Child, ChildStdin, ChildStdout, Session, Stdio};
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

/// Drops the host's environment, whose proxy kubeadm would copy into the control plane. Then skips a password
/// that sudo did not want, reads exactly the script, and leaves the rest of the input to it.
const LOADER: &str = "sh -c 'exec env -i \"PATH=$PATH\" HOME=/root USER=root LOGNAME=root sh -c \"$0\"' \
                      'while read -r k n && [ x$k != xkbs-script ]; do :; done; \
                      eval \"$(dd bs=$n count=1 iflag=fullblock 2>/dev/null)\"'";
const BEGIN: &str = "kbs-begin";
/// The status of `refuse` in lib.sh.
const REFUSED: i32 = 94;
const TAIL_LINES: usize = 25;

pub struct Process {
    child: Child<Arc<Session>>,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    stderr: AbortOnDropHandle<String>,
    host: String,
    _held: (Arc<Connection>, OwnedSemaphorePermit),
}

impl Process {
    pub(super) async fn start(
        connection: Arc<Connection>,
        permit: OwnedSemaphorePermit,
        text: &str,
        host: &str,
    ) -> Result<Self> {
        let (sudo, password) = match &connection.sudo {
            Sudo::NotNeeded => ("", ""),
            Sudo::NoPassword => ("env LC_ALL=C sudo -n ", ""),
            Sudo::Password(password) => ("sudo -S -k ", password.expose()),
        };
        // A script that arrives cut short lacks the closing bracket, so none of it runs.
        let whole = format!(
            "(echo; echo {BEGIN}\n{text}\n)\ncase $? in 0) ;; {REFUSED}) exit {REFUSED} ;; *) exit 1 ;; esac\n"
        );
        let input = format!("{password}\nkbs-script {}\n{whole}", whole.len());

        let mut command = connection.session.clone().arc_raw_command(format!("{sudo}{LOADER}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().await.map_err(|_| lost(host))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin().take(), child.stdout().take(), child.stderr().take())
        else {
            return Err(lost(host).into());
        };
        let stderr = AbortOnDropHandle::new(tokio::spawn(read_text(stderr)));
        let had_password = matches!(connection.sudo, Sudo::Password(_));
        let stdout = BufReader::new(stdout);
        let mut process =
            Self { child, stdin: Some(stdin), stdout, stderr, host: host.into(), _held: (connection, permit) };

        // A refusing sudo closes the input early; what it said is the better error.
        let _ = process.send(input.as_bytes()).await;
        while let Some(line) = process.next_line().await? {
            if line == BEGIN {
                return Ok(process);
            }
        }
        let said = process.stderr.await.unwrap_or_default();
        let refusal =
            || Problem::new(Exit::Unreachable, "connect", LoginError::from_sudo(&said, had_password).message).on(host);
        Err(if said.contains("sudo") { refusal() } else { lost(host) }.into())
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let stdin = self.stdin.as_mut().ok_or_else(|| lost(&self.host))?;
        Ok(stdin.write_all(bytes).await.map_err(|_| lost(&self.host))?)
    }

    pub async fn next_line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        let read = self.stdout.read_until(b'\n', &mut line).await.map_err(|_| lost(&self.host))?;
        Ok((read > 0).then(|| String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned()))
    }

    pub async fn output(mut self) -> Result<String> {
        self.stdin = None;
        let text = read_text(&mut self.stdout).await;
        self.finish(String::new()).await?;
        Ok(text)
    }

    pub(super) async fn follow(mut self, on_line: &(dyn Fn(&str) + Sync)) -> Result<()> {
        self.stdin = None;
        let mut tail = VecDeque::new();
        while let Some(line) = self.next_line().await? {
            on_line(&line);
            if tail.len() == TAIL_LINES {
                tail.pop_front();
            }
            tail.push_back(line.trim_start_matches("kbs-note: ").to_owned());
        }
        self.finish(super::cause::cause_first(&Vec::from(tail).join("\n"))).await
    }

    async fn finish(self, tail: String) -> Result<()> {
        let status = self.child.wait().await.map_err(|_| lost(&self.host))?;
        if status.success() {
            return Ok(());
        }
        let said = format!("{tail}\n{}", self.stderr.await.unwrap_or_default());
        let exit = if status.code() == Some(REFUSED) { Exit::Refused } else { Exit::Failed };
        let said = if said.trim().is_empty() { "it failed with no output" } else { said.trim() };
        Err(Problem::new(exit, "", said).on(&self.host).into())
    }
}

async fn read_text(mut from: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    // A broken pipe shows as a lost connection when the status is read.
    let _ = from.read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into()
}

fn lost(host: &str) -> Problem {
    let message = "the connection was lost. Run the command again when the host is back; it carries on from here";
    Problem::new(Exit::Unreachable, "connect", message).on(host)
}

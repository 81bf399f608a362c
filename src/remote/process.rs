//! A script that is running on a host.

use super::connection::{Connection, Sudo};
use super::login_error::LoginError;
use super::shell::{Input, Piece, Shell};
use super::{Remote, Script};
use crate::base::{Exit, Problem};
use anyhow::Result;
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;

/// The status of `refuse` in lib.sh.
const REFUSED: u8 = 94;
const TAIL_LINES: usize = 25;

pub struct Process {
    shell: Shell,
    input: Input,
    /// Once the output has ended: the script's status, unless the connection was lost.
    ending: Option<Option<u8>>,
    host: String,
    connection: Arc<Connection>,
    _session: OwnedSemaphorePermit,
}

impl Process {
    pub(super) async fn start(remote: &Remote, script: &Script, input: Input) -> Result<Self> {
        let permit = remote.sessions.clone().acquire_owned().await?;
        let connection = remote.connection(None).await?;
        let (host, text) = (remote.name(), script.text(&remote.host));
        remote.trace(format!("$ {}", script.name()));
        let shell = loop {
            let idle = connection.idle_shell();
            // The host may have ended a shell that was idle.
            let may_be_stale = idle.is_some();
            let mut shell = match idle {
                Some(shell) => shell,
                None => Shell::open(&connection).await.ok_or_else(|| lost(host))?,
            };
            if shell.begin(&text, input).await {
                break shell;
            } else if !may_be_stale {
                return Err(unbegun(&shell.errors().await, &connection.sudo, host).into());
            }
        };
        Ok(Self { shell, input, ending: None, host: host.into(), connection, _session: permit })
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.shell.send(bytes).await.then_some(()).ok_or_else(|| lost(&self.host))?)
    }

    /// With its line break, if it has one.
    async fn next_bytes(&mut self) -> Option<Vec<u8>> {
        if self.ending.is_some() {
            return None;
        }
        let bytes;
        (bytes, self.ending) = match self.shell.next().await {
            Piece::Line(bytes) => (bytes, None),
            Piece::End(bytes, status) => (bytes, Some(Some(status))),
            Piece::Cut(bytes) => (bytes, Some(None)),
        };
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    pub async fn next_line(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.next_bytes().await?).trim_end_matches(['\n', '\r']).to_owned())
    }

    pub async fn output(mut self) -> Result<String> {
        if self.input == Input::TheRest {
            self.shell.close_input();
        }
        let mut all = Vec::new();
        while let Some(bytes) = self.next_bytes().await {
            all.extend(bytes);
        }
        self.finish(String::new()).await?;
        Ok(String::from_utf8_lossy(&all).into())
    }

    pub(super) async fn follow(mut self, on_line: &(dyn Fn(&str) + Sync)) -> Result<()> {
        let mut tail = VecDeque::new();
        while let Some(line) = self.next_line().await {
            on_line(&line);
            if tail.len() == TAIL_LINES {
                tail.pop_front();
            }
            tail.push_back(line.trim_start_matches("kbs-note: ").to_owned());
        }
        self.finish(super::cause::cause_first(&Vec::from(tail).join("\n"))).await
    }

    async fn finish(mut self, tail: String) -> Result<()> {
        let status = self.ending.flatten().ok_or_else(|| lost(&self.host))?;
        let said = format!("{tail}\n{}", self.shell.errors().await);
        // A script that failed may have left a job that still writes.
        if status == 0 && self.input == Input::Nothing {
            self.connection.keep_idle(self.shell).await;
        } else {
            self.shell.end().await;
        }
        if status == 0 {
            return Ok(());
        }
        let exit = if status == REFUSED { Exit::Refused } else { Exit::Failed };
        let said = if said.trim().is_empty() { "it failed with no output" } else { said.trim() };
        Err(Problem::new(exit, "", said).on(&self.host).into())
    }
}

fn unbegun(said: &str, sudo: &Sudo, host: &str) -> Problem {
    if !said.contains("sudo") {
        return lost(host);
    }
    Problem::new(Exit::Unreachable, "connect", LoginError::from_sudo(said, matches!(sudo, Sudo::Password(_))).message)
        .coded("Login")
        .on(host)
}

fn lost(host: &str) -> Problem {
    let message = "the connection was lost. Run the command again when the host is back; it carries on from here";
    Problem::new(Exit::Unreachable, "connect", message).on(host)
}

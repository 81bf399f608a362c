//! Runs scripts as root on hosts, over one OpenSSH connection each.

mod budget;
mod cause;
mod command;
mod config;
mod connection;
mod lock;
mod login_error;
mod process;
mod script;
mod shell;

pub use budget::{Budget, raise_open_files};
pub use command::Answer;
pub use config::Traffic;
pub use connection::Login;
pub use lock::{ClusterLock, Held, lock_probe, seat};
pub use process::Process;
pub(crate) use script::script;
pub use script::{Script, sections};

use crate::base::secret::Secret;
use crate::base::{Event, Events, Exit, Problem};
use crate::inventory::Host;
use anyhow::Result;
use config::Workspace;
use connection::Connection;
use futures_util::future::join_all;
use shell::{Input, Shell};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};

/// sshd allows ten sessions on a connection, and the connection itself uses one.
const SESSIONS_PER_HOST: usize = 8;
/// sshd starts to drop logins at ten unfinished ones.
const LOGINS_PER_JUMP: usize = 8;
const LOGIN_ATTEMPT: Duration = Duration::from_secs(10);
const THROTTLED_ATTEMPTS: u32 = 8;
const STEP: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub login: Duration,
    /// For a condition, such as a node turning Ready.
    pub wait: Duration,
    /// For a transfer, or a script that is safe to cut.
    pub step: Duration,
}

impl Timeouts {
    pub fn new(timeout: Option<Duration>) -> Self {
        let or = |seconds| timeout.unwrap_or(Duration::from_secs(seconds));
        Self { login: or(60), wait: or(300), step: timeout.unwrap_or(STEP) }
    }

    /// How long a script that changes a host may run.
    pub fn limit_of(&self, script: &Script) -> Duration {
        // A script that waits needs time afterwards to roll back and to say what it waited for.
        let patience = script.value("patience").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let least = if script.safe_to_cut { Duration::ZERO } else { STEP };
        self.step.max(least).max(patience.map_or(Duration::ZERO, |wait| wait * 4 + LOGIN_ATTEMPT))
    }
}

/// What all of a command's connections share.
pub struct Dialer {
    workspace: Workspace,
    sudo_password: Option<Secret>,
    jump_logins: Semaphore,
    open: Arc<AtomicUsize>,
    kept: usize,
    idle_shells: Arc<Semaphore>,
    changes: Semaphore,
    timeouts: Timeouts,
    events: Events,
}

impl Dialer {
    pub fn new(
        sudo_password: Option<Secret>,
        timeouts: Timeouts,
        budget: Budget,
        traffic: Traffic,
        events: Events,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            workspace: Workspace::new(traffic)?,
            sudo_password,
            jump_logins: Semaphore::new(LOGINS_PER_JUMP),
            open: Arc::default(),
            kept: budget.kept,
            idle_shells: Arc::new(Semaphore::new(budget.idle_shells)),
            changes: Semaphore::new(budget.changes),
            timeouts,
            events,
        }))
    }

    pub fn remote(self: &Arc<Self>, host: &Host) -> Arc<Remote> {
        Arc::new(Remote {
            host: host.clone(),
            dialer: self.clone(),
            connection: Mutex::default(),
            sessions: Arc::new(Semaphore::new(SESSIONS_PER_HOST)),
        })
    }
}

pub struct Remote {
    pub host: Host,
    dialer: Arc<Dialer>,
    connection: Mutex<Option<Arc<Connection>>>,
    sessions: Arc<Semaphore>,
}

impl Remote {
    pub fn name(&self) -> &str {
        &self.host.host
    }

    /// Logs in unless already connected.
    /// A host that may still be booting is tried again until `deadline`.
    pub async fn connect(&self, deadline: Option<Instant>) -> Result<Login, Problem> {
        Ok(self.connection(deadline).await?.login.clone())
    }

    async fn connection(&self, deadline: Option<Instant>) -> Result<Arc<Connection>, Problem> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_alive()) {
            return Ok(connection.clone());
        }
        let mut attempts: u32 = 0;
        loop {
            attempts += 1;
            let error = match self.log_in(deadline).await {
                Ok(connection) => return Ok(slot.insert(Arc::new(connection)).clone()),
                Err(error) => error,
            };
            let jitter = getrandom::u32().unwrap_or(0) % 200;
            let pause = Duration::from_millis((attempts.min(5) * 200 + jitter).into());
            let again = match deadline {
                Some(deadline) => error.may_pass && Instant::now() + pause * 2 < deadline,
                None => error.throttled && attempts < THROTTLED_ATTEMPTS,
            };
            if !again {
                let code = if error.may_pass { "Unreachable" } else { "Login" };
                return Err(Problem::new(Exit::Unreachable, "connect", error.message).coded(code).on(self.name()));
            }
            if attempts == 3 && deadline.is_some() {
                let notice = format!("{}: no answer yet, trying until the timeout", self.name());
                self.dialer.events.emit(Event::Info(notice));
            }
            sleep(pause).await;
        }
    }

    async fn log_in(&self, deadline: Option<Instant>) -> Result<Connection, login_error::LoginError> {
        let _paced = match self.host.settings.ssh.jump {
            Some(_) => self.dialer.jump_logins.acquire().await.ok(),
            None => None,
        };
        // In a large fleet a host's turn may come after the deadline; it still gets one fair attempt.
        let left = deadline.and_then(|deadline| deadline.checked_duration_since(Instant::now()));
        let limit = left.unwrap_or(LOGIN_ATTEMPT / 2).min(LOGIN_ATTEMPT).min(self.dialer.timeouts.login);
        Connection::open(&self.host, &self.dialer, limit.max(Duration::from_secs(1))).await
    }

    /// Side by side, for scripts that would otherwise wait for theirs one after the other. A failure shows in those.
    pub async fn open_shells(&self, count: usize) {
        let Some(connection) = self.connection.lock().await.clone() else { return };
        let opened =
            join_all((0..count.min(self.dialer.idle_shells.available_permits())).map(|_| Shell::open(&connection)));
        let shells = tokio::time::timeout(LOGIN_ATTEMPT, opened).await.unwrap_or_default();
        join_all(shells.into_iter().flatten().map(|shell| connection.keep_idle(shell))).await;
    }

    /// Starts `script`, whose standard input and output the caller then holds.
    pub async fn start(&self, script: &Script) -> Result<Process> {
        Process::start(self, script, Input::TheRest).await
    }

    /// Runs a script that is safe to cut off, and returns its output, which is never logged.
    pub async fn read(&self, script: &Script) -> Result<String> {
        self.read_within(self.dialer.timeouts.wait, script).await
    }

    /// The same for one that may download, or wait for another program.
    pub async fn read_slowly(&self, script: &Script) -> Result<String> {
        self.read_within(self.dialer.timeouts.step + LOGIN_ATTEMPT * 2, script).await
    }

    async fn read_within(&self, limit: Duration, script: &Script) -> Result<String> {
        let work = async { Process::start(self, script, Input::Nothing).await?.output().await };
        self.bounded(limit.max(LOGIN_ATTEMPT * 3), work).await
    }

    /// Waits for room under the limit on open files. The wait does not count against a step's time.
    pub async fn permit_to_change(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.dialer.changes.acquire().await?)
    }

    /// Runs a script that changes the host. It runs to its end even if the connection does not.
    pub async fn change(&self, script: &Script, on_said: &(dyn Fn(&str) + Sync)) -> Result<()> {
        let _permit = self.permit_to_change().await?;
        let limit = self.dialer.timeouts.limit_of(script);
        let job = script!("remote/job")
            .var("job", script.text(&self.host))
            .var("step", script.name())
            .var("limit", limit.as_secs().max(1));
        let on_line = |line: &str| match line.strip_prefix("kbs-note: ") {
            Some(text) => on_said(text),
            None => self.trace(line.into()),
        };
        let work =
            async { Process::start(self, &job.named(script.name()), Input::Nothing).await?.follow(&on_line).await };
        self.bounded(limit + LOGIN_ATTEMPT * 2, work).await
    }

    async fn bounded<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            || Problem::failed("", format!("no answer within {}", humantime::format_duration(limit))).on(self.name());
        let result = tokio::time::timeout(limit, work).await;
        self.release();
        result.map_err(|_| late())?
    }

    fn trace(&self, text: String) {
        self.dialer.events.emit(Event::Trace { host: self.name().into(), text });
    }

    fn release(&self) {
        if self.dialer.open.load(Ordering::Relaxed) > self.dialer.kept
            && let Ok(mut slot) = self.connection.try_lock()
        {
            slot.take_if(|connection| Arc::strong_count(connection) == 1);
        }
    }
}

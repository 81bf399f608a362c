//! One OpenSSH master process. kbs starts it itself, because the `openssh` crate's own would
//! outlive a killed kbs and would override the user's host key policy.

use super::Dialer;
use super::login_error::LoginError;
use super::shell::Shell;
use crate::base::secret::Secret;
use crate::inventory::Host;
use anyhow::Result;
use openssh::Session;
use rustix::process::{Pid, Signal, kill_process_group};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Greets, then reads until kbs closes its input or dies, so no `ssh` is left behind. Like every
/// remote command line it is a constant that any login shell reads alike.
const GREETER: &str =
    "sh -c 'read -r m </etc/machine-id; echo; echo kbs-hello $(id -u) x$m $SSH_CONNECTION; exec cat >/dev/null'";
/// Time for authentication and the login shell, on top of ssh's own limit on connecting.
const LOGIN_GRACE: Duration = Duration::from_secs(30);

pub enum Sudo {
    NotNeeded,
    NoPassword,
    Password(Secret),
}

#[derive(Clone)]
pub struct Login {
    pub machine_id: String,
    /// The host's end of the connection.
    pub address: Option<std::net::IpAddr>,
    /// The other end, as the host sees it: this machine, its NAT, or the jump host.
    pub caller: Option<std::net::IpAddr>,
}

pub struct Connection {
    pub login: Login,
    pub sudo: Sudo,
    pub session: Arc<Session>,
    idle: Mutex<Vec<(Shell, OwnedSemaphorePermit)>>,
    /// For idle shells, over all hosts.
    room: Arc<Semaphore>,
    master: Master,
}

struct Master {
    child: Mutex<Child>,
    log: PathBuf,
    open: Arc<AtomicUsize>,
}

impl Drop for Master {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Ordering::Relaxed);
        let id = self.child.get_mut().ok().and_then(|child| child.id());
        // The group also holds the `ssh` to a jump host.
        if let Some(group) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Connection {
    pub async fn open(host: &Host, dialer: &Dialer, limit: Duration) -> Result<Self, LoginError> {
        let socket = dialer.workspace.new_path();
        let mut master =
            spawn(host, dialer, &socket, limit).map_err(|error| LoginError::lasting(format!("{error:#}")))?;
        let greeting = tokio::time::timeout(limit + LOGIN_GRACE, greeting(&mut master)).await.ok().flatten();
        let Some((is_root, login)) = greeting else {
            return Err(LoginError::from_ssh(&std::fs::read_to_string(&master.log).unwrap_or_default(), &host.host));
        };
        let sudo = match &dialer.sudo_password {
            _ if is_root => Sudo::NotNeeded,
            _ if host.settings.prevent_sudo => {
                return Err(LoginError::lasting(
                    "`prevent_sudo` is set, but the login is not root. Set `ssh.user: root`",
                ));
            }
            Some(password) => Sudo::Password(password.clone()),
            None => Sudo::NoPassword,
        };
        let session = Arc::new(Session::resume_mux(socket.into(), None));
        if let Sudo::Password(password) = &sudo {
            let silent = |_| LoginError::lasting("sudo does not answer. Try `sudo true` on the host");
            let answer = tokio::time::timeout(LOGIN_GRACE, try_password(&session, password)).await.map_err(silent)?;
            answer.map_err(|said| LoginError::from_sudo(&said.to_string(), true))?;
        }
        Ok(Self { login, sudo, session, idle: Mutex::default(), room: dialer.idle_shells.clone(), master })
    }

    pub fn idle_shell(&self) -> Option<Shell> {
        self.idle.lock().ok()?.pop().map(|(shell, _)| shell)
    }

    /// Ends it where there is no room.
    pub async fn keep_idle(&self, shell: Shell) {
        let Ok(room) = self.room.clone().try_acquire_owned() else { return shell.end().await };
        if let Ok(mut idle) = self.idle.lock() {
            idle.push((shell, room));
        }
    }

    pub fn is_alive(&self) -> bool {
        self.master.child.lock().is_ok_and(|mut child| matches!(child.try_wait(), Ok(None)))
    }
}

fn spawn(host: &Host, dialer: &Dialer, socket: &std::path::Path, limit: Duration) -> Result<Master> {
    let log = socket.with_extension("log");
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(dialer.workspace.config_for(&host.settings.ssh)?).arg("-M").arg("-S").arg(socket);
    ssh.arg(format!("-oConnectTimeout={}", limit.as_secs())).arg("-oConnectionAttempts=1");
    if let Some(user) = &host.user {
        ssh.args(["-l", user]);
    }
    if let Some(port) = host.port {
        ssh.args(["-p", &port.to_string()]);
    }
    if let Some(jump) = host.settings.ssh.jump.as_ref().filter(|jump| **jump != host.host) {
        ssh.args(["-J", jump]);
    }
    ssh.args(["--", &host.host, GREETER]).env_remove("KBS_SUDO_PASSWORD").process_group(0);
    ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(&log)?);
    let child = ssh.spawn().map_err(|error| anyhow::anyhow!("cannot run `ssh`: {error}. Install OpenSSH's client"))?;
    dialer.open.fetch_add(1, Ordering::Relaxed);
    Ok(Master { child: Mutex::new(child), log, open: dialer.open.clone() })
}

/// Whether the login is root, and to what. A profile's banner is passed over.
async fn greeting(master: &mut Master) -> Option<(bool, Login)> {
    let mut lines = BufReader::new(master.child.get_mut().ok()?.stdout.take()?).split(b'\n');
    while let Some(line) = lines.next_segment().await.ok()? {
        if let Some(rest) = String::from_utf8_lossy(&line).strip_prefix("kbs-hello ") {
            let mut words = rest.split_whitespace();
            let is_root = words.next() == Some("0");
            let machine_id = words.next().unwrap_or("").trim_start_matches('x').into();
            // Each address has its port after it.
            let mut ends = words.step_by(2).map(|word| word.parse().ok());
            let (caller, address) = (ends.next().flatten(), ends.next().flatten());
            return Some((is_root, Login { machine_id, caller, address }));
        }
    }
    None
}

/// Alone on its input, so that a wrong password counts as one attempt against a lockout.
async fn try_password(session: &Session, password: &Secret) -> Result<()> {
    let mut command = session.raw_command("sh -c 'LC_ALL=C sudo -S -k -p \"\" true || exit 1'");
    command.stdin(openssh::Stdio::piped()).stdout(openssh::Stdio::null()).stderr(openssh::Stdio::piped());
    let mut child = command.spawn().await?;
    if let Some(mut stdin) = child.stdin().take() {
        // sudo may need no password, and be gone already.
        let _ = stdin.write_all(format!("{}\n", password.expose()).as_bytes()).await;
    }
    let output = child.wait_with_output().await?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

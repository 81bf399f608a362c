//! The cluster lock: `flock` on every reachable master, held for as long as heartbeats arrive.

use super::{Login, Process, Remote, Script, script};
use crate::base::{Exit, InStep, Problem};
use crate::inventory::Host;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long a host keeps the lock of a holder that has gone silent.
const SILENCE: Duration = Duration::from_secs(40);

/// The masters that hold the lock for this run, each by its [`seat`].
pub type Held = BTreeSet<String>;

/// Clones share a machine id, so a master's part is known by the login that leads to it.
pub fn seat(host: &Host) -> String {
    format!("{}:{}", host.host, host.port.unwrap_or(22))
}

/// Adds the section `lock` to a host's probe. It has text only while a run holds the lock there.
pub fn lock_probe() -> Script {
    script!("remote/probe-lock")
}

#[derive(Default)]
pub struct ClusterLock {
    state: watch::Sender<State>,
    /// The machine id of each seat that has a keeper.
    taken: BTreeMap<String, String>,
    keepers: JoinSet<()>,
}

/// Since the facts were read.
#[derive(Default)]
struct State {
    held: Held,
    /// What was held before each change, so that a lapse shows even after the lock is back.
    earlier: Vec<Held>,
    /// Whether another run had a master's part between its loss and its return.
    disturbed: bool,
}

impl ClusterLock {
    /// Adds those of `masters` that it lacks. Every run goes in the same order, so that of two exactly one wins.
    pub async fn take(
        &mut self,
        mut masters: Vec<(Login, Arc<Remote>)>,
        wait: Duration,
        on_wait: impl Fn(&str),
        on_unusable: impl Fn(&Arc<Remote>, Problem),
    ) -> Result<(), Problem> {
        masters.sort_by_cached_key(|(login, master)| (login.machine_id.clone(), login.address, seat(&master.host)));
        let deadline = Instant::now() + wait;
        for (login, master) in masters {
            if self.taken.contains_key(&seat(&master.host)) {
                continue;
            }
            let mut outcome = match attempt(&master, Duration::ZERO).await {
                Ok(outcome) => outcome,
                Err(problem) => {
                    on_unusable(&master, problem);
                    continue;
                }
            };
            // One machine that is listed under two names has one part.
            if matches!(&outcome, Err(holder) if *holder == *HOLDER)
                && self.taken.values().any(|id| *id == login.machine_id)
            {
                continue;
            }
            if let (Err(holder), false) = (&outcome, wait.is_zero()) {
                on_wait(&format!("waiting for the lock, held by {holder}"));
                outcome = attempt(&master, deadline.saturating_duration_since(Instant::now())).await?;
            }
            let held = |holder| format!("the cluster is locked by {holder}. Wait for that run, or pass --wait-lock 5m");
            let (process, _) =
                outcome.map_err(|holder| Problem::refused("Locked", held(holder)).during("lock").on(master.name()))?;
            publish(&self.state, &master, true);
            self.taken.insert(seat(&master.host), login.machine_id);
            self.keepers.spawn(keep(process, master, self.state.clone()));
        }
        Ok(())
    }

    /// Earlier lapses do not matter to facts that are read from now on.
    pub fn forget_lapses(&self) {
        self.state.send_modify(|state| (state.earlier, state.disturbed) = Default::default());
    }

    pub fn held(&self) -> Held {
        self.state.borrow().held.clone()
    }

    /// Ends when what was `enough` has stopped being so, however briefly.
    pub async fn lost(&self, enough: impl Fn(&Held) -> bool) {
        let has_lapsed = |state: &State| {
            state.earlier.iter().chain([&state.held]).skip_while(|held| !enough(held)).any(|held| !enough(held))
        };
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.state.subscribe().wait_for(has_lapsed).await;
    }

    /// Waits until `enough` is held again, and says whether the facts still stand, since no other run came between.
    pub async fn retaken(&self, enough: impl Fn(&Held) -> bool) -> bool {
        let stands =
            self.state.subscribe().wait_for(|state| enough(&state.held)).await.is_ok_and(|state| !state.disturbed);
        self.forget_lapses();
        stands
    }
}

fn publish(state: &watch::Sender<State>, master: &Remote, holds: bool) {
    state.send_modify(|State { held, earlier, .. }| {
        earlier.push(held.clone());
        _ = if holds { held.insert(seat(&master.host)) } else { held.remove(&seat(&master.host)) };
    });
}

/// Holds one master's part, and takes it again when that master comes back.
async fn keep(mut process: Process, master: Arc<Remote>, state: watch::Sender<State>) {
    loop {
        beat(process).await;
        publish(&state, &master, false);
        process = loop {
            sleep(HEARTBEAT).await;
            if let Ok(Ok((process, previous))) = attempt(&master, Duration::ZERO).await {
                state.send_modify(|state| state.disturbed |= !previous.is_empty() && previous != *HOLDER);
                break process;
            }
        };
        publish(&state, &master, true);
    }
}

/// The process that holds the lock and who held it last, or who else holds it.
type Attempt = Result<(Process, String), String>;

async fn attempt(master: &Remote, patience: Duration) -> Result<Attempt, Problem> {
    let silent = |_| Problem::new(Exit::Unreachable, "lock", "sudo or flock does not answer").on(master.name());
    tokio::time::timeout(patience + SILENCE, try_lock(master, patience)).await.map_err(silent).flatten()
}

async fn try_lock(master: &Remote, patience: Duration) -> Result<Attempt, Problem> {
    let script = script!("remote/lock")
        .var("holder", &*HOLDER)
        .var("patience", patience.as_secs())
        .var("silence", SILENCE.as_secs());
    let mut process = master.start(&script).await.in_step("lock")?;
    let Some(line) = process.next_line().await else {
        process.output().await.in_step("lock")?;
        return Err(Problem::failed("lock", "flock gave no answer"));
    };
    Ok(line.strip_prefix("locked ").map(String::from).map(|previous| (process, previous)).ok_or(line))
}

async fn beat(mut process: Process) {
    while process.send(b"\n").await.is_ok() {
        tokio::select! {
            () = sleep(HEARTBEAT) => {}
            _ = process.next_line() => return,
        }
    }
}

static HOLDER: LazyLock<String> = LazyLock::new(|| {
    let user = std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let since = crate::base::timestamp(SystemTime::now());
    format!("{user}@{machine} (pid {}) since {since}", std::process::id())
});

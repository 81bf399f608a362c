//! The cluster lock: `flock` on every reachable master, held for as long as heartbeats arrive.

use super::{Process, Remote, script};
use crate::base::{Exit, InStep, Problem};
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long a host keeps the lock of a holder that has gone silent.
const SILENCE: Duration = Duration::from_secs(40);

/// The machine ids of the masters that hold the lock for this run.
pub type Held = BTreeSet<String>;

#[derive(Default)]
pub struct ClusterLock {
    state: watch::Sender<State>,
    taken: BTreeSet<String>,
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
    /// Adds those of `masters` that it lacks. Every run goes in machine-id order, so that of two exactly one wins.
    pub async fn take(
        &mut self,
        mut masters: Vec<(String, Arc<Remote>)>,
        wait: Duration,
        on_wait: impl Fn(&str),
        on_unusable: impl Fn(&Arc<Remote>, Problem),
    ) -> Result<(), Problem> {
        masters.sort_by(|a, b| a.0.cmp(&b.0));
        let deadline = Instant::now() + wait;
        for (machine_id, master) in masters {
            if self.taken.contains(&machine_id) {
                continue;
            }
            let mut outcome = match attempt(&master, Duration::ZERO).await {
                Ok(outcome) => outcome,
                Err(problem) => {
                    on_unusable(&master, problem);
                    continue;
                }
            };
            if let (Err(holder), false) = (&outcome, wait.is_zero()) {
                on_wait(&format!("waiting for the lock, held by {holder}"));
                outcome = attempt(&master, deadline.saturating_duration_since(Instant::now())).await?;
            }
            let held = |holder| format!("the cluster is locked by {holder}. Wait for that run, or pass --wait-lock 5m");
            let (process, _) = outcome.map_err(|holder| Problem::refused("lock", held(holder)).on(master.name()))?;
            note(&self.state, &machine_id, true);
            self.taken.insert(machine_id.clone());
            self.keepers.spawn(keep(process, master, machine_id, self.state.clone()));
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

fn note(state: &watch::Sender<State>, machine_id: &str, holds: bool) {
    state.send_modify(|State { held, earlier, .. }| {
        earlier.push(held.clone());
        _ = if holds { held.insert(machine_id.into()) } else { held.remove(machine_id) };
    });
}

/// Holds one master's part, and takes it again when that master comes back.
async fn keep(mut process: Process, master: Arc<Remote>, machine_id: String, state: watch::Sender<State>) {
    loop {
        beat(process).await;
        note(&state, &machine_id, false);
        process = loop {
            sleep(HEARTBEAT).await;
            if let Ok(Ok((process, previous))) = attempt(&master, Duration::ZERO).await {
                state.send_modify(|state| state.disturbed |= !previous.is_empty() && previous != *HOLDER);
                break process;
            }
        };
        note(&state, &machine_id, true);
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
    match process.next_line().await {
        Some(line) => {
            Ok(line.strip_prefix("locked ").map(String::from).map(|previous| (process, previous)).ok_or(line))
        }
        None => {
            Err(process.output().await.in_step("lock").err().unwrap_or(Problem::failed("lock", "flock gave no answer")))
        }
    }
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

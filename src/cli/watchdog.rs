//! Ends kbs at a signal that its one working thread cannot answer, since that computes or waits for input.

use crate::base::{Exit, Outcome, Problem};
use crate::report::Reporter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

const LAST_WORDS: Duration = Duration::from_secs(2);

/// Lets one of the two threads report the end.
#[derive(Clone, Default)]
pub struct Ending(Arc<AtomicBool>);

impl Ending {
    /// Whether the caller is the first to ask.
    pub fn take(&self) -> bool {
        !self.0.swap(true, Ordering::SeqCst)
    }
}

/// After SIGINT or SIGTERM, the command winds up by itself for as long as `working` answers within `grace`.
pub fn start(working: Handle, grace: Duration, reporter: Arc<Reporter>, ending: Ending) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let watch = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        while let Ok(answer) = timeout(grace, working.spawn(async {})).await {
            sleep(grace).await;
            // The work has ended, and its result is stuck in a pipe that nobody reads.
            if answer.is_err() {
                sleep(LAST_WORDS).await;
                break;
            }
        }
        if ending.take() {
            let problem = Problem::new(Exit::Interrupted, "interrupted", "stopped. Run the command again to carry on");
            reporter.finish(Outcome::default(), &[problem], Exit::Interrupted);
        }
        std::process::exit(Exit::Interrupted.code().into());
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(watch)).map(drop)
}

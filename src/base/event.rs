//! The one channel from work to every display.

use super::Code;
use super::secret::Secret;
use serde::Serialize;
use serde_json::{Map, Value};
use std::sync::Arc;

/// Tells steps apart across all the rounds of a command.
pub type TaskId = usize;

/// What the operator should know, though the command goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub host: Option<String>,
    pub code: Code,
    pub message: String,
}

impl Warning {
    pub fn new(code: Code, host: Option<&str>, message: impl Into<String>) -> Self {
        Self { host: host.map(Into::into), code, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// So many more steps are about to run.
    Planned {
        steps: usize,
    },
    /// `waited_for` are the steps that it could not start before, which gives the critical path.
    Started {
        id: TaskId,
        host: Option<String>,
        step: String,
        summary: String,
        waited_for: Vec<TaskId>,
    },
    /// What a running step is waiting for, which everyone sees.
    Said {
        id: TaskId,
        text: String,
    },
    Transferred {
        id: TaskId,
        bytes: u64,
        total: Option<u64>,
    },
    Finished {
        id: TaskId,
        ok: bool,
    },
    /// So many steps will not run, since one that they need failed.
    Skipped {
        steps: usize,
    },
    /// A remote command or a line of its output, for `-v`.
    Trace {
        host: String,
        text: String,
    },
    /// A line of a result that is too long, or too slow, to wait for its end.
    Output(String),
    Info(String),
    Warning(Warning),
    /// Whether the operator is being asked something, which the live display must not draw over.
    Asking(bool),
    /// A value to keep out of all later output.
    Conceal(Secret),
}

pub trait Sink: Send + Sync {
    fn emit(&self, event: Event);

    fn warn(&self, code: Code, host: Option<&str>, message: &str) {
        self.emit(Event::Warning(Warning::new(code, host, message)));
    }

    /// False once standard output is closed, as by `head`.
    fn has_a_reader(&self) -> bool {
        true
    }
}

pub type Events = Arc<dyn Sink>;

/// One piece of work as the displays see it. Dropped before `end`, it counts as failed.
pub struct Activity {
    id: TaskId,
    events: Events,
    ok: bool,
}

impl Activity {
    pub fn start(events: &Events, host: Option<&str>, step: &str, summary: &str, waited_for: Vec<TaskId>) -> Self {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let id = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        events.emit(Event::Started {
            id,
            host: host.map(Into::into),
            step: step.into(),
            summary: summary.into(),
            waited_for,
        });
        Self { id, events: events.clone(), ok: false }
    }

    pub fn id(&self) -> TaskId {
        self.id
    }

    pub fn say(&self, text: &str) {
        self.events.emit(Event::Said { id: self.id, text: text.into() });
    }

    pub fn progress(&self) -> Progress {
        let (id, events) = (self.id, self.events.clone());
        Arc::new(move |bytes, total| events.emit(Event::Transferred { id, bytes, total }))
    }

    pub fn end<T, E>(mut self, result: Result<T, E>) -> Result<T, E> {
        self.ok = result.is_ok();
        result
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.events.emit(Event::Finished { id: self.id, ok: self.ok });
    }
}

/// Told how many bytes have arrived, and the total where it is known.
pub type Progress = Arc<dyn Fn(u64, Option<u64>) + Send + Sync>;

/// What a command has to say on stdout.
#[derive(Default)]
pub struct Outcome {
    /// Printed without `-o json`.
    pub text: String,
    /// Commands to run next. With any, the run's warnings are repeated before them.
    pub next: Vec<String>,
    pub fields: Map<String, Value>,
    /// Not redacted: a kubeconfig that the user asked for.
    pub verbatim: bool,
}

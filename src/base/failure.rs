//! What went wrong, where, and the exit code that it earns.

use serde::Serialize;
use std::fmt;

/// The contract's exit codes. Where problems of several classes meet, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    Changes,
    /// What `kbs ssh` passes on.
    OfCommand(u8),
    Failed,
    Unreachable,
    Refused,
    Usage,
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Unreachable => 3,
            Self::Refused => 4,
            Self::Changes => 5,
            Self::OfCommand(code) => code,
            Self::Interrupted => 130,
        }
    }
}

/// A place in a file, with the lines around it drawn for a person to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    #[serde(skip)]
    pub snippet: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(skip)]
    pub exit: Exit,
    pub host: Option<String>,
    pub step: String,
    /// The cause, then the next thing to do.
    pub message: String,
    #[serde(flatten)]
    pub location: Option<Box<Location>>,
}

impl Problem {
    pub fn new(exit: Exit, step: &str, message: impl Into<String>) -> Self {
        Self { exit, host: None, step: step.into(), message: message.into(), location: None }
    }

    pub fn failed(step: &str, message: impl Into<String>) -> Self {
        Self::new(Exit::Failed, step, message)
    }

    pub fn usage(step: &str, message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, step, message)
    }

    pub fn refused(step: &str, message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, step, message)
    }

    pub fn on(mut self, host: &str) -> Self {
        self.host = Some(host.into());
        self
    }

    /// Keeps the class of a `Problem` that travelled inside `error`; anything else is a failed step.
    pub fn from_error(step: &str, error: &anyhow::Error) -> Self {
        let inner = error.downcast_ref::<Self>();
        Self {
            host: inner.and_then(|problem| problem.host.clone()),
            ..Self::new(inner.map_or(Exit::Failed, |problem| problem.exit), step, format!("{error:#}"))
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// Every problem that stopped a command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure(pub Vec<Problem>);

impl Failure {
    pub fn exit(&self) -> Exit {
        self.0.iter().map(|problem| problem.exit).max().unwrap_or(Exit::Done)
    }

    pub fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|problem| writeln!(f, "{problem}"))
    }
}

impl std::error::Error for Failure {}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// Names the step that an ordinary error belongs to.
pub trait InStep<T> {
    fn in_step(self, step: &str) -> Result<T, Problem>;
}

impl<T, E: Into<anyhow::Error>> InStep<T> for Result<T, E> {
    fn in_step(self, step: &str) -> Result<T, Problem> {
        self.map_err(|error| Problem::from_error(step, &error.into()))
    }
}

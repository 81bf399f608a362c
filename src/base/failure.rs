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

/// What kind of thing happened, for a pipeline to act on. docs/reference/codes.md lists them all, and none may change.
pub type Code = &'static str;

/// For a problem of which no more is known than its class and its step.
fn usual_code(exit: Exit, step: &str) -> Code {
    match (exit, step) {
        (Exit::Usage, "inventory") => "Inventory",
        (Exit::Usage, "bundle") => "Bundle",
        (Exit::Usage, _) => "Usage",
        (Exit::Unreachable, _) => "Unreachable",
        (Exit::Refused, _) => "StepRefused",
        (Exit::Interrupted, _) => "Interrupted",
        _ => "StepFailed",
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
    pub code: Code,
    /// The cause, then the next thing to do.
    pub message: String,
    #[serde(flatten)]
    pub location: Option<Box<Location>>,
}

impl Problem {
    pub fn new(exit: Exit, step: &str, message: impl Into<String>) -> Self {
        let code = usual_code(exit, step);
        Self { exit, host: None, step: step.into(), code, message: message.into(), location: None }
    }

    pub fn failed(step: &str, message: impl Into<String>) -> Self {
        Self::new(Exit::Failed, step, message)
    }

    pub fn usage(step: &str, message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, step, message)
    }

    /// Its step is `plan`, unless `during` names another.
    pub fn refused(code: Code, message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, "plan", message).coded(code)
    }

    pub fn coded(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub fn during(self, step: &str) -> Self {
        Self { step: step.into(), ..self }
    }

    pub fn on(mut self, host: &str) -> Self {
        self.host = Some(host.into());
        self
    }

    /// Keeps the class and code of a `Problem` that travelled inside `error`; anything else is a failed step.
    pub fn from_error(step: &str, error: &anyhow::Error) -> Self {
        let failed = Self::failed(step, format!("{error:#}"));
        match error.downcast_ref::<Self>() {
            Some(inner) => Self { exit: inner.exit, code: inner.code, host: inner.host.clone(), ..failed },
            None => failed,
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

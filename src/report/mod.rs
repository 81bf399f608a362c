//! Events to progress bars, plain lines or JSON.

mod board;
mod document;
mod problems;
mod progress;
mod screen;
#[cfg(test)]
mod tests;
mod text;
mod timeline;

pub use text::ending;

use crate::base::{Event, Exit, Outcome, Problem, Sink, Warning};
use console::Color;
use progress::Progress;
use screen::Screen;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

const FRAME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    #[default]
    Normal,
    Verbose,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub json: bool,
    pub verbosity: Verbosity,
    pub timings: bool,
    pub trace: Option<PathBuf>,
}

pub struct Reporter {
    options: Options,
    began: Instant,
    progress: Mutex<Progress>,
}

impl Reporter {
    pub fn new(options: Options) -> Arc<Self> {
        Self::on(Screen::detect(), options)
    }

    fn on(screen: Screen, options: Options) -> Arc<Self> {
        let animated = screen.live && options.verbosity != Verbosity::Quiet;
        let progress = Mutex::new(Progress::new(screen, options.verbosity));
        let reporter = Arc::new(Self { options, began: Instant::now(), progress });
        if animated {
            let weak = Arc::downgrade(&reporter);
            let animate = move || {
                thread::sleep(FRAME);
                weak.upgrade().map(|reporter| reporter.progress().draw(reporter.began.elapsed()))
            };
            if thread::Builder::new().spawn(move || while animate().is_some() {}).is_err() {
                reporter.progress().screen.live = false;
            }
        }
        reporter
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The text without secrets or control characters.
    pub fn redact(&self, text: &str) -> String {
        self.progress().clean(text)
    }

    /// Returns false if the result could not be written.
    pub fn finish(&self, outcome: Outcome, problems: &[Problem], exit: Exit) -> bool {
        let total = self.began.elapsed();
        self.progress().stop(total);
        if let Some(path) = &self.options.trace {
            self.write_trace(path);
        }
        let problems: Vec<_> = problems.iter().map(|problem| self.clean_problem(problem)).collect();
        let output = if self.options.json { self.json(outcome, &problems, exit) } else { self.text(outcome) };

        let Progress { screen, timeline, .. } = &mut *self.progress();
        let delivered = screen.print(&output);
        if self.options.timings {
            screen.say(&timeline.timings(total));
        }
        for problem in problems::fold(&problems) {
            screen.say(&format!("{} {}", screen.paint("error:", Color::Red), problem.text()));
            if screen.github {
                screen.annotate(&problem.annotation());
            }
        }
        delivered
    }

    fn write_trace(&self, path: &Path) {
        let mut trace = self.progress().timeline.trace();
        document::clean_strings(&mut trace, &|text| self.redact(text));
        if let Err(error) = fs::write(path, format!("{trace}\n")) {
            let message = format!("cannot write the trace to {}: {error}; choose another path", path.display());
            self.warn("Trace", None, &message);
        }
    }

    fn clean_problem(&self, problem: &Problem) -> Problem {
        let mut problem = problem.clone();
        for text in [&mut problem.step, &mut problem.message].into_iter().chain(&mut problem.host) {
            *text = self.redact(text);
        }
        if let Some(at) = &mut problem.location {
            at.file = self.redact(&at.file);
            at.snippet = problems::without_passwords(&self.redact(&at.snippet));
        }
        problem
    }

    fn text(&self, mut outcome: Outcome) -> String {
        if !outcome.next.is_empty() {
            outcome.text += &ending(&self.progress().warnings, &outcome.next);
        }
        let text = if outcome.verbatim { outcome.text } else { self.redact(&outcome.text) };
        if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
    }

    fn json(&self, mut outcome: Outcome, problems: &[Problem], exit: Exit) -> String {
        let progress = self.progress();
        let clean = |text: &str| progress.clean(text);
        if !outcome.verbatim {
            document::clean_fields(&mut outcome.fields, &clean);
        }
        // A code stays whole, even where a Secret happens to hold the same word.
        let shown =
            |one: &Warning| Warning::new(one.code, one.host.as_deref().map(clean).as_deref(), clean(&one.message));
        let warnings = progress.warnings.iter().map(|warning| json!(shown(warning))).collect();
        format!("{:#}\n", document::document(outcome.fields, warnings, problems, exit))
    }
}

impl Sink for Reporter {
    fn emit(&self, event: Event) {
        // The clock is read under the lock, which keeps the timeline in order.
        let mut progress = self.progress();
        progress.handle(event, self.began.elapsed());
    }

    fn has_a_reader(&self) -> bool {
        !self.progress().screen.closed
    }
}

//! Follows the events of a run, and says what a person should hear of them.

use super::Verbosity;
use super::board::Board;
use super::screen::Screen;
use super::text::duration;
use super::timeline::{Span, Timeline};
use crate::base::secret::{LineFilter, Redactor, Secret};
use crate::base::{Event, TaskId, Warning, one_line, printable};
use console::Color;
use std::collections::HashMap;
use std::time::Duration;

/// Every command does these on every host, so they are not news.
const ROUTINE_STEPS: [&str; 3] = ["connect", "probe", "lock"];

pub struct Progress {
    pub screen: Screen,
    pub board: Board,
    pub timeline: Timeline,
    pub warnings: Vec<Warning>,
    /// Whether a question has the terminal to itself.
    asking: bool,
    verbosity: Verbosity,
    redactor: Redactor,
    traces: HashMap<String, LineFilter>,
}

impl Progress {
    pub fn new(screen: Screen, verbosity: Verbosity) -> Self {
        let (board, timeline, warnings, redactor, traces) = Default::default();
        Self { screen, board, timeline, warnings, asking: false, verbosity, redactor, traces }
    }

    /// Strips first, since an escape sequence in the middle of a secret would hide it from the redactor.
    pub fn clean(&self, text: &str) -> String {
        self.redactor.redact(&printable(text))
    }

    pub fn handle(&mut self, event: Event, now: Duration) {
        match event {
            Event::Planned { steps } => self.board.planned += steps,
            Event::Started { id, host, step, summary, waited_for } => {
                let [step, summary] = [step, summary].map(|text| one_line(&self.clean(&text)));
                let host = host.map(|host| one_line(&self.clean(&host)));
                let span = Span { host, step, summary, start: now, waited_for, ..Span::default() };
                if self.is_news(&span) {
                    self.tell(&span, if span.summary.is_empty() { "started" } else { &span.summary });
                }
                self.board.running.insert(id, span);
            }
            Event::Said { id, text } => self.show_said(id, self.clean(&text), now),
            Event::Transferred { id, bytes, total } => {
                if let Some(step) = self.board.running.get_mut(&id) {
                    step.transferred = Some((bytes, total));
                }
            }
            Event::Finished { id, ok } => self.end(id, ok, now),
            Event::Skipped { steps: 0 } => {}
            Event::Skipped { steps } => {
                self.board.skipped += steps;
                self.say(&format!("skipped {steps} {} after a failure", if steps == 1 { "step" } else { "steps" }));
            }
            Event::Trace { host, text } if self.verbosity == Verbosity::Verbose => self.trace(host, &text),
            Event::Trace { .. } => {}
            Event::Output(line) => self.output(&line),
            Event::Info(text) => self.say(&self.clean(&text)),
            Event::Warning(warning) => {
                let place = warning.host.as_ref().map_or_else(String::new, |host| format!("{}: ", self.clean(host)));
                let text = self.clean(&warning.message).trim_end().replace('\n', "\n  ");
                self.say(&format!("{} {place}{text}", self.screen.paint("warning:", Color::Yellow)));
                self.warnings.push(warning);
            }
            Event::Asking(asking) => {
                self.asking = asking;
                self.screen.clear();
            }
            Event::Conceal(secret) => {
                self.redactor.conceal(&secret);
                self.redactor.conceal(&Secret::new(printable(secret.expose())));
            }
        }
    }

    pub fn draw(&mut self, now: Duration) {
        if !self.asking {
            self.screen.draw(|height, width| self.board.frame(now, height, width));
        }
    }

    /// Ends the steps that an interrupt cut short, so that the timeline has them.
    pub fn stop(&mut self, now: Duration) {
        for (id, step) in std::mem::take(&mut self.board.running) {
            self.timeline.spans.insert(id, Span { end: now, ..step });
        }
        self.screen.clear();
    }

    fn show_said(&mut self, id: TaskId, text: String, now: Duration) {
        let Some(mut step) = self.board.running.remove(&id) else { return self.say(&text) };
        if self.logs_steps() && step.said.as_ref().is_none_or(|(_, last)| *last != text) {
            self.tell(&step, &text);
        }
        step.said = Some((now, text));
        self.board.running.insert(id, step);
    }

    fn end(&mut self, id: TaskId, ok: bool, now: Duration) {
        let Some(step) = self.board.running.remove(&id) else { return };
        let span = Span { end: now, ok, ..step };
        *(if ok { &mut self.board.done } else { &mut self.board.failed }) += 1;
        if self.is_news(&span) || (self.screen.live && !ok) {
            let (word, colour) = if ok { ("done in", Color::Green) } else { ("failed after", Color::Red) };
            self.tell(&span, &format!("{} {}", self.screen.paint(word, colour), duration(span.length())));
        }
        self.timeline.spans.insert(id, span);
    }

    fn trace(&mut self, host: String, text: &str) {
        let name = one_line(&self.clean(&host));
        let filter = self.traces.entry(host).or_default();
        for line in printable(text).lines() {
            self.screen.say(&format!("[{name}] | {}", filter.redact(&self.redactor, line)));
        }
    }

    fn output(&mut self, line: &str) {
        let line = self.traces.entry(String::new()).or_default().redact(&self.redactor, &printable(line));
        self.screen.clear();
        self.screen.print(&(line + "\n"));
    }

    fn logs_steps(&self) -> bool {
        !self.screen.live || self.verbosity == Verbosity::Verbose
    }

    fn is_news(&self, span: &Span) -> bool {
        self.verbosity == Verbosity::Verbose || (self.logs_steps() && !ROUTINE_STEPS.contains(&span.step.as_str()))
    }

    fn tell(&mut self, span: &Span, text: &str) {
        for line in text.lines() {
            self.say(&format!("[{}] {}: {line}", span.host(), span.step));
        }
    }

    fn say(&mut self, text: &str) {
        if self.verbosity != Verbosity::Quiet {
            self.screen.say(text);
        }
    }
}

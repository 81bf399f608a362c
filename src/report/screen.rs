//! The two output streams, and the live area at the foot of a terminal.

use console::{Color, Term, style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::env;
use std::io::{self, IsTerminal, Write};

pub struct Screen {
    pub live: bool,
    pub github: bool,
    /// Whether a write to standard output has failed.
    pub closed: bool,
    lost: bool,
    colour: bool,
    stdout: Box<dyn Write + Send>,
    stderr: Box<dyn Write + Send>,
    bar: Option<ProgressBar>,
    /// Lines for above the live area wait for the next frame, so that a flood of them costs one redraw.
    pending: String,
}

impl Screen {
    pub fn plain(stdout: impl Write + Send + 'static, stderr: impl Write + Send + 'static) -> Self {
        let (stdout, stderr) = (Box::new(stdout), Box::new(stderr));
        let (live, github, closed, lost, colour) = Default::default();
        Self { live, github, closed, lost, colour, stdout, stderr, bar: None, pending: String::new() }
    }

    pub fn detect() -> Self {
        let live = io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            live,
            colour: live && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            github: env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true"),
            ..Self::plain(io::stdout(), io::stderr())
        }
    }

    pub fn paint(&self, text: &str, colour: Color) -> String {
        style(text).fg(colour).bold().force_styling(self.colour).to_string()
    }

    pub fn say(&mut self, text: &str) {
        for line in text.lines() {
            // GitHub's runner would take such a line from a host as a command to itself.
            if self.github && (line.trim_start().starts_with("::") || line.contains("##[")) {
                self.pending += &format!("> {}\n", line.replace("##[", "## ["));
            } else {
                self.pending += &format!("{line}\n");
            }
        }
        if self.bar.is_none() {
            self.clear();
        }
    }

    pub fn annotate(&mut self, command: &str) {
        self.pending += &format!("{command}\n");
        self.clear();
    }

    /// Returns false if this or earlier text was lost. A reader that has stopped reading, as `head` does, is no loss.
    pub fn print(&mut self, text: &str) -> bool {
        let written = self.stdout.write_all(text.as_bytes()).and_then(|()| self.stdout.flush());
        self.closed |= written.is_err();
        let loss = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        self.lost |=
            loss.inspect(|error| self.say(&format!("error: cannot write to standard output: {error}"))).is_some();
        !self.lost
    }

    /// Redraws the live area with what `frame` gives for the terminal's height and width.
    pub fn draw(&mut self, frame: impl FnOnce(usize, usize) -> Vec<String>) {
        let (height, width) = Term::stderr().size();
        let lines = frame(height.into(), width.into());
        if lines.is_empty() {
            return self.clear();
        }
        // One bar holds every line, so a frame costs the same however many hosts come and go.
        let bar = self.bar.get_or_insert_with(|| {
            let target = ProgressDrawTarget::term_like(Box::new(Term::buffered_stderr()));
            let look = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::with_draw_target(None, target).with_style(look)
        });
        if !self.pending.is_empty() {
            bar.println(std::mem::take(&mut self.pending));
        }
        bar.set_message(lines.join("\n"));
    }

    /// Removes the live area and writes the lines that were waiting.
    pub fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
        // With stderr closed there is nobody to tell.
        let _ = self.stderr.write_all(std::mem::take(&mut self.pending).as_bytes());
    }
}

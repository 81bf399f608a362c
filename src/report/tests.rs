use super::*;
use crate::base::secret::Secret;
use crate::base::{Location, table};
use serde_json::Value;
use std::io::{self, Write};

#[derive(Clone, Default)]
struct Stream(Arc<Mutex<Vec<u8>>>);

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    fn text(&self) -> String {
        let text = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        regex::Regex::new(r"[0-9]+\.[0-9]s").unwrap().replace_all(&text, "TIME").into_owned()
    }
}

fn reporter(options: Options) -> (Arc<Reporter>, Stream, Stream) {
    let (stdout, stderr) = (Stream::default(), Stream::default());
    let reporter = Reporter::on(Screen::plain(stdout.clone(), stderr.clone()), options);
    reporter.emit(Event::Conceal(Secret::new("hunter2")));
    (reporter, stdout, stderr)
}

fn started(id: usize, step: &str) -> Event {
    Event::Started { id, host: Some("a".into()), step: step.into(), summary: "begin".into(), waited_for: vec![] }
}

fn log_at(verbosity: Verbosity) -> String {
    let (reporter, stdout, stderr) = reporter(Options { verbosity, ..Options::default() });
    let said = || Event::Said { id: 0, text: "held by hun\x1b[1mter2\x07".into() };
    for event in [started(0, "lock"), said(), said(), Event::Finished { id: 0, ok: true }, started(1, "join")] {
        reporter.emit(event);
    }
    for text in ["-----BEGIN PRIVATE KEY-----", "Ym9keQ==", "-----END PRIVATE KEY-----", "bye\r"] {
        reporter.emit(Event::Trace { host: "a".into(), text: text.into() });
    }
    reporter.emit(Event::Finished { id: 1, ok: false });
    for event in [Event::Asking(true), Event::Warning(Warning::new("Swap", None, "careful")), Event::Asking(false)] {
        reporter.emit(event);
    }
    reporter.finish(Outcome::default(), &[Problem::failed("join", "no\nretry").on("a")], Exit::Failed);
    assert_eq!(stdout.text(), "");
    stderr.text()
}

#[test]
fn verbosity_picks_the_lines() {
    let error = "error: a: join: no\n  retry\n";
    let end = format!("[a] join: failed after TIME\nwarning: careful\n{error}");
    let said = "[a] lock: held by [redacted]\n";
    let key = "[a] | [redacted]\n".repeat(3);
    assert_eq!(log_at(Verbosity::Quiet), error);
    assert_eq!(log_at(Verbosity::Normal), format!("{said}[a] join: begin\n{end}"));
    assert_eq!(
        log_at(Verbosity::Verbose),
        format!("[a] lock: begin\n{said}[a] lock: done in TIME\n[a] join: begin\n{key}[a] | bye\n{end}")
    );
}

#[test]
fn json_is_one_redacted_document() {
    let (reporter, stdout, _) = reporter(Options { json: true, timings: true, ..Options::default() });
    reporter.warn("Swap", Some("a"), "hunter2");
    let fields = serde_json::from_value(json!({"ok": true, "x": ["hunter2", {"certificateKey": "ab"}]})).unwrap();
    let outcome = Outcome { text: "unused".into(), fields, ..Outcome::default() };
    reporter.finish(outcome, &[Problem::failed("init", "bad hunter2")], Exit::Failed);
    assert_eq!(
        serde_json::from_str::<Value>(&stdout.text()).unwrap(),
        json!({
            "schema": 1, "ok": false, "x": ["[redacted]", {"certificateKey": "[redacted]"}],
            "warnings": [{"host": "a", "code": "Swap", "message": "[redacted]"}],
            "errors": [{"host": null, "step": "init", "code": "StepFailed", "message": "bad [redacted]"}],
        })
    );
}

#[test]
fn json_hides_values_by_name_and_keeps_paths_and_labels() {
    let fields = |secret: &str| {
        json!({
            "client_secret": secret, "flags": [{"name": "DB_PASSWD", "value": secret}, {"name": "v", "value": "2"}],
            "ssh": {"key": "id"}, "kubelet-client-key": "/etc/a", "labels": {"example.com/auth": "ldap"},
        })
    };
    let mut shown = fields("abc");
    document::clean_strings(&mut shown, &str::to_owned);
    assert_eq!(shown, fields("[redacted]"));
}

#[test]
fn only_a_verbatim_outcome_keeps_its_secrets() {
    for (verbatim, expected) in [(true, "hunter2\n"), (false, "[redacted]\n")] {
        let (reporter, stdout, _) = reporter(Options::default());
        reporter.finish(Outcome { text: "hunter2".into(), verbatim, ..Outcome::default() }, &[], Exit::Done);
        assert_eq!(stdout.text(), expected);
    }
}

#[test]
fn the_same_problem_on_many_hosts_is_told_once() {
    let (reporter, _, stderr) = reporter(Options::default());
    let mut problems = ["a", "b", "c", "d", "d"].map(|host| Problem::failed("pull", "no route").on(host)).to_vec();
    problems.extend(["e", "f"].map(|host| Problem::failed("pull", "disk full").on(host)));
    reporter.finish(Outcome::default(), &problems, Exit::Failed);
    assert_eq!(stderr.text(), "error: 4 hosts: pull: no route\n  hosts: a, b, c, d\nerror: e, f: pull: disk full\n");
}

#[test]
fn github_gets_escaped_annotations_and_no_other_command() {
    let (reporter, _, stderr) = reporter(Options::default());
    reporter.progress().screen.github = true;
    let location = Location { file: "./a,b.yaml".into(), line: 3, column: 2, snippet: "3 | password: open".into() };
    let problem = Problem { location: Some(location.into()), ..Problem::usage("inventory", "100%\n::1 is local") };
    reporter.finish(Outcome::default(), &[problem], Exit::Usage);
    assert_eq!(
        stderr.text(),
        "error: inventory: 100%\n>   ::1 is local\n3 | password: [redacted]\n\
         ::error file=a%2Cb.yaml,line=3,col=2,title=inventory::100%25%0A::1 is local\n"
    );
}

#[test]
fn the_trace_has_interrupted_steps_and_a_bad_path_warns() {
    let folder = tempfile::tempdir().unwrap();
    for (name, warns) in [("trace.json", false), ("missing/trace.json", true)] {
        let (reporter, _, stderr) = reporter(Options { trace: Some(folder.path().join(name)), ..Options::default() });
        reporter.emit(started(0, "join"));
        reporter.finish(Outcome::default(), &[], Exit::Interrupted);
        assert_eq!(stderr.text().contains("cannot write the trace"), warns);
    }
    let trace: Value = serde_json::from_slice(&fs::read(folder.path().join("trace.json")).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"][2]["args"], json!({"summary": "begin", "ok": false}));
}

#[test]
fn a_closed_stream_leaves_the_other_working() {
    let closed = || io::pipe().unwrap().1;
    let open = Stream::default();
    for screen in [Screen::plain(closed(), open.clone()), Screen::plain(open.clone(), closed())] {
        let outcome = Outcome { text: "out".into(), ..Outcome::default() };
        Reporter::on(screen, Options::default()).finish(outcome, &[Problem::failed("x", "y")], Exit::Failed);
    }
    assert_eq!(open.text(), "error: x: y\nout\n");
}

#[test]
fn tables_align_wide_and_ragged_rows() {
    let rows = [vec!["日本語".into(), "x\ny".into()], vec!["a".into()]];
    assert_eq!(table(&["NAME", "NOTE"], &rows), "NAME    NOTE\n日本語  x y\na\n");
}

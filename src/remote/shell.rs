//! A root shell on a host, which runs one script after another.
//! A new one costs two round trips, a login shell and a sudo.

use super::connection::{Connection, Sudo};
use openssh::{Child, ChildStdin, ChildStdout, Session, Stdio};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Drops the host's environment, whose proxy kubeadm would copy into the control plane. Then skips a password
/// that sudo did not want, and reads exactly one script at a time, so that the input after it can be the script's own.
const LOADER: &str = "sh -c 'exec env -i \"PATH=$PATH\" HOME=/root USER=root LOGNAME=root sh -c \"$0\"' \
                      'while read -r k n; do [ x$k != xkbs-script ] || \
                      eval \"$(dd bs=$n count=1 iflag=fullblock 2>/dev/null)\"; done'";
const BEGIN: &str = "kbs-begin";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Nothing,
    /// All that is sent after the script, so the shell ends with it.
    TheRest,
}

pub struct Shell {
    child: Child<Arc<Session>>,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    /// One text for each script.
    errors: mpsc::UnboundedReceiver<String>,
    _error_reader: AbortOnDropHandle<()>,
    /// Follows each script's output and its errors. Random, so that no output can pose as it.
    mark: String,
}

/// A part of a script's output.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    /// With its line break.
    Line(Vec<u8>),
    /// What follows the last line break, and the script's status.
    End(Vec<u8>, u8),
    /// The shell or the connection has gone.
    Cut(Vec<u8>),
}

impl Shell {
    pub async fn open(connection: &Connection) -> Option<Self> {
        let (sudo, password) = match &connection.sudo {
            Sudo::NotNeeded => ("", ""),
            Sudo::NoPassword => ("env LC_ALL=C sudo -n ", ""),
            Sudo::Password(password) => ("sudo -S -k ", password.expose()),
        };
        let mark = format!("kbs-end-{:x}", getrandom::u64().ok()?);
        let mut command = connection.session.clone().arc_raw_command(format!("{sudo}{LOADER}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().await.ok()?;
        let (stdin, stdout) = (child.stdin().take(), BufReader::new(child.stdout().take()?));
        let (sender, errors) = mpsc::unbounded_channel();
        let reader = tokio::spawn(read_errors(BufReader::new(child.stderr().take()?), mark.clone(), sender));
        let mut shell = Self { child, stdin, stdout, errors, _error_reader: AbortOnDropHandle::new(reader), mark };
        // A refusing sudo closes the input early; what it said is the better error.
        shell.send(format!("{password}\n").as_bytes()).await;
        Some(shell)
    }

    /// Whether the script has begun. If not, none of it has run.
    pub async fn begin(&mut self, script: &str, input: Input) -> bool {
        self.send(framed(script, input, &self.mark).as_bytes()).await;
        while let Piece::Line(line) = self.next().await {
            if line.trim_ascii_end() == BEGIN.as_bytes() {
                return true;
            }
        }
        false
    }

    pub async fn send(&mut self, bytes: &[u8]) -> bool {
        let Some(stdin) = &mut self.stdin else { return false };
        stdin.write_all(bytes).await.is_ok()
    }

    pub fn close_input(&mut self) {
        self.stdin = None;
    }

    /// sshd counts its session until it has ended.
    pub async fn end(mut self) {
        self.close_input();
        let _ = tokio::time::timeout(Duration::from_secs(2), self.child.wait()).await;
    }

    pub async fn next(&mut self) -> Piece {
        next_piece(&mut self.stdout, &self.mark).await
    }

    /// What the script that has just ended wrote to its standard error.
    pub async fn errors(&mut self) -> String {
        self.errors.recv().await.unwrap_or_default()
    }
}

/// A script that arrives cut short lacks the closing bracket, so none of it runs.
fn framed(script: &str, input: Input, mark: &str) -> String {
    let (from, then) = if input == Input::Nothing { ("</dev/null", "") } else { ("", "exit\n") };
    let whole = format!("(echo; echo {BEGIN}\n{script}\n) {from}\necho {mark} $?\necho {mark} 0 >&2\n{then}");
    format!("kbs-script {}\n{whole}", whole.len())
}

async fn next_piece(from: &mut (impl AsyncBufRead + Unpin), mark: &str) -> Piece {
    let mut line = Vec::new();
    if from.read_until(b'\n', &mut line).await.is_err() || !line.ends_with(b"\n") {
        return Piece::Cut(line);
    }
    let ending = || {
        let mut words = line.trim_ascii_end().rsplitn(2, |byte| *byte == b' ');
        let status = str::from_utf8(words.next()?).ok()?.parse().ok()?;
        Some(Piece::End(words.next()?.strip_suffix(mark.as_bytes())?.into(), status))
    };
    ending().unwrap_or(Piece::Line(line))
}

async fn read_errors(mut from: impl AsyncBufRead + Unpin, mark: String, to: mpsc::UnboundedSender<String>) {
    let mut text = Vec::new();
    loop {
        let piece = next_piece(&mut from, &mark).await;
        let (Piece::Line(bytes) | Piece::End(bytes, _) | Piece::Cut(bytes)) = &piece;
        text.extend(bytes);
        if matches!(piece, Piece::Line(_)) {
            continue;
        }
        let is_unheard = to.send(String::from_utf8_lossy(&std::mem::take(&mut text)).into()).is_err();
        if is_unheard || matches!(piece, Piece::Cut(_)) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Stdio;

    /// The pieces that the real loader gives for `input`.
    async fn pieces(input: &str) -> Vec<Piece> {
        let mut command = tokio::process::Command::new("sh");
        command.args(["-c", LOADER]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let (mut stdout, mut all) = (BufReader::new(child.stdout.take().unwrap()), Vec::new());
        loop {
            match next_piece(&mut stdout, "MARK").await {
                Piece::Cut(_) => return all,
                Piece::Line(line) if line == b"\n" || line.starts_with(BEGIN.as_bytes()) => {}
                piece => all.push(piece),
            }
        }
    }

    #[tokio::test]
    async fn a_script_leaves_nothing_to_the_next_and_cannot_read_it() {
        let scripts = ["set -e; left=over; cd /proc; cat; printf 'no break'; exit 94", "echo \"${left:-} 0\"; false"];
        let input: String = scripts.map(|script| framed(script, Input::Nothing, "MARK")).concat();
        let wanted = [Piece::End("no break".into(), 94), Piece::Line(" 0\n".into()), Piece::End("".into(), 1)];
        assert_eq!(pieces(&format!("a password\n{input}")).await, wanted);
    }

    #[tokio::test]
    async fn input_that_a_script_leaves_unread_never_runs() {
        let input = framed("read -r line; echo $line", Input::TheRest, "MARK")
            + "data\n"
            + &framed("echo ran", Input::Nothing, "MARK");
        assert_eq!(pieces(&input).await, [Piece::Line("data\n".into()), Piece::End("".into(), 0)]);
    }

    #[tokio::test]
    async fn a_script_that_is_cut_short_does_not_start() {
        let whole = framed("echo first\necho second", Input::Nothing, "MARK");
        assert_eq!(pieces(whole.split("echo second").next().unwrap()).await, []);
    }
}

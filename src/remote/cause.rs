//! Puts the cause of a failed step before the rest of what it printed.

use itertools::Itertools;
use regex::{Regex, regex};

const MOST_CAUSES: usize = 4;

/// How apt, dnf, zypper, curl, kubeadm and Go programs begin an error, the most telling first.
fn patterns() -> [&'static Regex; 3] {
    [
        regex!(r"^[ \t]*\[ERROR "),
        regex!(r"^(E: |No match for argument|No provider of|Problem: |curl: \([0-9]+\))"),
        regex!(r"^([Ee]rror|ERROR|[Ff]atal|panic)[: ]|^[EF][0-9]{4} "),
    ]
}

/// A script ends with its own verdict, after the words of the program that failed.
pub fn cause_first(output: &str) -> String {
    let progress = regex!(r"^((Get|Hit|Ign):[0-9]|Fetched |Reading (package|state)|Building dependency|[ \t]*$)");
    let lines: Vec<_> = output.lines().filter(|line| !progress.is_match(line)).collect();
    let Some((verdict, said)) = lines.split_last() else { return output.into() };
    // What a script has looked up in a log says more than the program that gave up.
    let quoted = said.iter().rposition(|line| line.ends_with(" says:")).map(|start| (start..said.len()).collect_vec());
    let matching = |cause: &Regex| said.iter().positions(|line| cause.is_match(line)).collect_vec();
    let causes = quoted.or_else(|| patterns().into_iter().map(matching).find(|found| !found.is_empty()));
    if causes.is_none() && said.len() < MOST_CAUSES {
        return output.into();
    }
    let causes: Vec<_> = causes.into_iter().flatten().take(MOST_CAUSES).collect();
    let rest = (0..said.len()).filter(|at| !causes.contains(at)).map(|at| format!("\n  {}", said[at])).join("");
    let lead = causes.iter().map(|at| said[*at].trim()).chain([*verdict]).join("\n");
    if rest.is_empty() { lead } else { format!("{lead}\nIt also printed:{rest}") }
}

#[cfg(test)]
mod tests {
    use super::cause_first;

    #[test]
    fn the_cause_comes_first_then_the_verdict_and_nothing_else_is_lost() {
        let apt = "Get:1 http://example.com\nReading package lists...\nW: old\nE: Unable to locate package x\ncannot install x";
        assert_eq!(cause_first(apt), "E: Unable to locate package x\ncannot install x\nIt also printed:\n  W: old");
        let kubeadm = "error execution phase preflight:\n\t[ERROR Port-6443]: in use\nkubeadm's preflight failed";
        assert!(cause_first(kubeadm).starts_with("[ERROR Port-6443]: in use\nkubeadm's preflight failed\n"));
        let kubelet = "error: timed out\nkubelet says:\nunknown flag\nthe kubelet does not stay up";
        assert!(cause_first(kubelet).starts_with("kubelet says:\nunknown flag\nthe kubelet does not stay up\n"));
        assert!(cause_first("a\nb\nc\nd\ne\nthe hook failed").starts_with("the hook failed\n"));
        assert_eq!(cause_first("cannot mount a\ncannot mount b"), "cannot mount a\ncannot mount b");
    }
}

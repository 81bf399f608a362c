//! A shell file from `install-scripts/` with the values of its variables.

use crate::inventory::Host;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

const LIBRARY: &str = include_str!("../../install-scripts/lib.sh");

macro_rules! script {
    ($name:literal) => {
        $crate::remote::Script::new(
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/install-scripts/", $name, ".sh")),
        )
    };
}
pub(crate) use script;

/// Values travel on standard input as quoted, unexported shell variables, so that they stay text
/// and reach no command line.
#[derive(Clone, PartialEq, Eq)]
pub struct Script {
    name: &'static str,
    bodies: Vec<&'static str>,
    vars: Vec<(&'static str, Arc<str>)>,
    pub(super) safe_to_cut: bool,
}

impl Script {
    pub fn new(path: &'static str, body: &'static str) -> Self {
        Self { name: path.rsplit('/').next().unwrap_or(path), bodies: vec![body], vars: Vec::new(), safe_to_cut: false }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Lets a short `--timeout` end it.
    pub fn safe_to_cut(self) -> Self {
        Self { safe_to_cut: true, ..self }
    }

    pub fn var(mut self, name: &'static str, value: impl ToString) -> Self {
        self.vars.push((name, value.to_string().into()));
        self
    }

    /// `yes`, or empty.
    pub fn flag(self, name: &'static str, on: bool) -> Self {
        self.var(name, if on { "yes" } else { "" })
    }

    /// One item on each line.
    pub fn list<T: fmt::Display>(self, name: &'static str, items: impl IntoIterator<Item = T>) -> Self {
        let text: String = items.into_iter().map(|item| format!("{item}\n")).collect();
        self.var(name, text.trim_end_matches('\n'))
    }

    /// Both in one run, sharing their variables.
    pub fn then(mut self, next: Self) -> Self {
        self.bodies.extend(next.bodies);
        self.vars.extend(next.vars);
        self.safe_to_cut &= next.safe_to_cut;
        self
    }

    /// After `library`, and under its own name.
    pub fn behind(self, library: Self) -> Self {
        library.named(self.name).then(self)
    }

    pub fn bodies(&self) -> &[&'static str] {
        &self.bodies
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.vars.iter().rev().find(|(key, _)| *key == name).map(|(_, value)| &**value)
    }

    /// All that a shell needs to run it.
    pub fn text(&self, host: &Host) -> String {
        let install = &host.settings.install;
        let tools = [("kubeadm_path", &install.kubeadm_path), ("kubectl_path", &install.kubectl_path)];
        let tools = tools.into_iter().map(|(name, path)| (name, path.as_deref().unwrap_or("")));
        let mut text = String::new();
        for (name, value) in tools.chain(self.vars.iter().map(|(name, value)| (*name, &**value))) {
            let _ = writeln!(text, "{name}={}", quote(value));
        }
        text.push_str(LIBRARY);
        text.extend(self.bodies.iter().copied());
        text
    }
}

/// Values may be secret, so only the name shows.
impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\0', "").replace('\'', r"'\''"))
}

/// Splits a script's output at its `@@name` lines.
pub fn sections(output: &str) -> BTreeMap<&str, &str> {
    output.split("\n@@").skip(1).map(|section| section.split_once('\n').unwrap_or((section, ""))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_value_becomes_a_command(value in r#"(['"`\\$;&|(){}<>*!# \n\t-]|\$\(exit 9\)|echo|é){0,24}"#) {
            let script = Script::new("echo", "printf %s \"$value\"\n").var("value", &value);
            let output = std::process::Command::new("sh").args(["-c", &script.text(&Host::default())]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), value);
            prop_assert!(output.status.success() && output.stderr.is_empty());
        }
    }
}

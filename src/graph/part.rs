//! A host's wanted state, in pieces that are compared and applied alike.

use crate::base::sha256;
use crate::facts::HostFacts;
use crate::remote::{Script, script};
use std::sync::Arc;

/// The text of a file in `install-scripts/`, under kbs's header and with each `{name}` filled in.
macro_rules! template {
    ($path:literal, $($name:ident),*) => {
        String::from($crate::base::HEADER)
            + &format!(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/install-scripts/", $path)), $($name = $name),*)
    };
}
pub(crate) use template;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: String,
    pub content: Arc<[u8]>,
    /// Of `content`. A file that all hosts share may grow with their number, so it is hashed once.
    pub sha256: String,
    pub mode: u32,
    /// Never shown in a diff.
    pub secret: bool,
    /// Holds `@PAUSE_TAG@` or `@KUBELET@`, which only the host can fill in, once kubeadm is installed.
    pub template: bool,
}

impl File {
    pub fn new(path: impl Into<String>, text: impl AsRef<str>) -> Self {
        Self::of_bytes(path, text.as_ref().as_bytes().into())
    }

    pub fn of_bytes(path: impl Into<String>, content: Arc<[u8]>) -> Self {
        Self { path: path.into(), sha256: sha256(&content), content, mode: 0o644, secret: false, template: false }
    }

    pub fn secret(self, secret: bool) -> Self {
        Self { mode: if secret { 0o600 } else { self.mode }, secret, ..self }
    }

    /// For a file that only root reads: one that was closed to others stays so.
    pub fn private_where_it_is(self, host: &HostFacts) -> Self {
        let is_private = host.files.get(&self.path).is_some_and(|found| found.mode == 0o600);
        Self { mode: if is_private { 0o600 } else { self.mode }, ..self }
    }

    pub fn template(self, template: bool) -> Self {
        Self { template, ..self }
    }
}

/// Files that belong together, and what makes them take effect. A file that the host's record
/// lists under `name` and that is not in `files` is removed, or put back as kbs found it.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// One word. It names the step too.
    pub name: &'static str,
    pub files: Vec<File>,
    /// A folder whose files stay when they are no longer among `files`.
    pub keeps: Option<&'static str>,
    /// Runs first. `$writing` and `$removing` list the paths that are about to change.
    pub before: Option<Script>,
    /// Runs last. `$changed` is not empty if files changed, now or in a run that was cut off.
    pub activate: Option<Script>,
    /// What `activate` must fix even if every file is right, such as `start kubelet.service`.
    pub fault: Option<String>,
    /// The service that a change restarts. Members then take the change one at a time.
    pub restarts: Option<&'static str>,
    /// Whether fixing the fault restarts that service too.
    pub restarts_for_fault: bool,
    /// The devices that `before` formats, which its step asks consent for.
    pub formats: Vec<String>,
}

impl Part {
    /// Stops `unit`, and removes the files that the host has under `name`.
    pub fn removing(name: &'static str, unit: &str) -> Self {
        Self { name, before: Some(script!("graph/stop-unit").var("unit", unit)), ..Self::default() }
    }
}

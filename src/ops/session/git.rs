//! Warns of a file with the cluster's keys that Git would pick up.

use super::app::App;
use std::path::Path;
use std::process::{Command, Stdio};

pub fn warn_unless_ignored(app: &App, path: &Path) {
    let Ok(path) = path.canonicalize() else { return };
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return };
    let mut git = Command::new("git");
    git.current_dir(folder).args(["check-ignore", "--quiet", "--"]).arg(name).stdin(Stdio::null());
    // It exits with 128 outside a repository.
    if git.output().is_ok_and(|output| output.status.code() == Some(1)) {
        let advice = "Add it to .gitignore, or keep it elsewhere";
        let message = format!("{} holds the cluster's keys, and Git does not ignore it. {advice}", path.display());
        app.warn("GitIgnore", None, message);
    }
}

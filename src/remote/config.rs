//! The `ssh_config` files and control sockets of one command.

use crate::inventory::{HostKeys, Ssh};
use anyhow::{Context, Result, anyhow};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use tempfile::TempDir;

/// A socket's path holds about 100 bytes, and ssh adds 17 to the name while it binds.
const LONGEST_FOLDER: usize = 50;

const FORCED: &str = "\
BatchMode yes
ControlMaster no
ControlPath none
ControlPersist no
RemoteCommand none
RequestTTY no
ClearAllForwardings yes
PermitLocalCommand no
LogLevel ERROR
";

const DEFAULTS: &str = "
Match all
StrictHostKeyChecking accept-new
ServerAliveInterval 5
ServerAliveCountMax 6
";

/// What a command mostly sends and receives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Scripts and JSON. Compressed, they need fewer round trips while TCP's window is still small.
    Text,
    /// Releases, images or backups, which would only wait for the compression.
    LargeFiles,
}

pub struct Workspace {
    folder: TempDir,
    configs: Mutex<HashMap<Ssh, PathBuf>>,
    names: AtomicUsize,
    traffic: Traffic,
}

impl Workspace {
    pub fn new(traffic: Traffic) -> Result<Self> {
        let usual = std::env::temp_dir();
        let parent = if usual.as_os_str().len() <= LONGEST_FOLDER && usual.is_dir() { usual } else { "/tmp".into() };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("kbs-").permissions(private).tempdir_in(&parent);
        let folder = folder.with_context(|| format!("cannot make a folder in {}; set TMPDIR", parent.display()))?;
        Ok(Self { folder, configs: Mutex::default(), names: AtomicUsize::default(), traffic })
    }

    pub fn new_path(&self) -> PathBuf {
        self.folder.path().join(self.names.fetch_add(1, Ordering::Relaxed).to_string())
    }

    pub fn config_for(&self, ssh: &Ssh) -> Result<PathBuf> {
        let mut configs = self.configs.lock().map_err(|_| anyhow!("an earlier login crashed"))?;
        if let Some(path) = configs.get(ssh) {
            return Ok(path.clone());
        }
        // The text is copied, since `Include` refuses a group-writable file that `ssh -F` accepts.
        let own = match &ssh.config {
            Some(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?,
            None => "Include ~/.ssh/config\nInclude /etc/ssh/ssh_config\n".into(),
        };
        let path = self.new_path();
        std::fs::write(&path, render(ssh, &own, self.traffic))?;
        configs.insert(ssh.clone(), path.clone());
        Ok(path)
    }
}

/// Options go in a file because only `-F` reaches a jump host. ssh takes the first value that it reads.
fn render(ssh: &Ssh, own: &str, traffic: Traffic) -> String {
    let mut text = FORCED.to_owned();
    if let Some(key) = &ssh.key {
        text += &format!("IdentitiesOnly yes\nIdentityFile {}\n", quote(key));
    }
    text += match ssh.host_keys {
        Some(HostKeys::AcceptNew) => "StrictHostKeyChecking accept-new\n",
        Some(HostKeys::Strict) => "StrictHostKeyChecking yes\n",
        Some(HostKeys::Off) => {
            "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nGlobalKnownHostsFile /dev/null\n"
        }
        None => "",
    };
    if let Some(known_hosts) = &ssh.known_hosts {
        text += &format!("UserKnownHostsFile {}\n", quote(known_hosts));
    }
    text + own.trim_start_matches('\u{feff}')
        + DEFAULTS
        + if traffic == Traffic::Text { "Compression yes\n" } else { "" }
}

fn quote(path: &Path) -> String {
    let text = path.to_string_lossy().replace(char::is_control, "?");
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effective(ssh: &Ssh, own: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, render(ssh, own, Traffic::Text)).unwrap();
        let output = std::process::Command::new("ssh").arg("-GF").arg(file.path()).arg("node").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn the_inventory_beats_the_users_config_which_beats_the_default() {
        let own = "Host node\n StrictHostKeyChecking yes\n Port 2222\nHost other\n Port 1";
        assert!(effective(&Ssh::default(), "Host other\n Port 1").contains("stricthostkeychecking accept-new"));
        assert!(effective(&Ssh::default(), own).contains("stricthostkeychecking true"));
        let off = effective(&Ssh { host_keys: Some(HostKeys::Off), ..Ssh::default() }, own);
        assert!(off.contains("stricthostkeychecking false") && off.contains("port 2222"));
    }

    #[test]
    fn text_is_compressed_unless_the_users_config_says_otherwise() {
        assert!(effective(&Ssh::default(), "").contains("compression yes"));
        assert!(effective(&Ssh::default(), "Compression no").contains("compression no"));
        assert!(!render(&Ssh::default(), "", Traffic::LargeFiles).contains("Compression"));
    }

    #[test]
    fn a_path_never_becomes_an_option() {
        for (path, read) in
            [("/a b/\"\nProxyCommand x", "/a b/\"?ProxyCommand x"), ("/a\\\" #b", "/a\\\" #b"), ("/a\\", "/a\\")]
        {
            let options = effective(&Ssh { key: Some(path.into()), ..Ssh::default() }, "");
            let values = |name| options.lines().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>();
            assert_eq!((values("identityfile "), values("proxycommand ")), (vec![read], vec![]));
        }
    }
}

//! Renders charts on this machine, to see which images they use.

use crate::artifacts::Blob;
use crate::base::Version;
use crate::inventory::Chart;
use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use std::fs;
use std::process::Stdio;
use std::time::Duration;
use tempfile::TempDir;

pub struct Helm(TempDir);

impl Helm {
    pub fn unpack(archive: &Blob) -> Result<Self> {
        let (folder, mut archive) = (TempDir::new()?, tar::Archive::new(GzDecoder::new(archive.reader()?)));
        let mut entries = archive.entries()?.map_while(Result::ok);
        let program = entries.find(|entry| entry.path().is_ok_and(|path| path.ends_with("helm")));
        program.context("its archive holds no helm")?.unpack(folder.path().join("helm"))?;
        Ok(Self(folder))
    }

    /// Hooks are included. Helm asks no cluster, and has no kubeconfig.
    pub async fn render(
        &self,
        chart: &Chart,
        package: &Blob,
        kubernetes: Version,
        timeout: Duration,
    ) -> Result<String> {
        let folder = self.0.path();
        fs::write(folder.join("chart.tgz"), package.bytes()?)?;
        fs::write(folder.join("values"), serde_json::to_vec(&chart.values)?)?;
        let mut command = tokio::process::Command::new(folder.join("helm"));
        command.current_dir(folder).env_clear().env("HOME", folder).stdin(Stdio::null()).kill_on_drop(true);
        command.args(["template", "--skip-tests", "--values=values", "--kube-version", &kubernetes.to_string()]);
        command.args(["--namespace", &chart.namespace, "--", &chart.name, "./chart.tgz"]);
        let output = tokio::time::timeout(timeout, command.output()).await??;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", said.lines().next().unwrap_or("helm failed"));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

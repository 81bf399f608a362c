//! Keeps a release at the version that runs, where the inventory names no other.

use super::index;
use crate::artifacts::{Blob, Store};
use crate::inventory::{Chart, ChartSource};
use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde::Deserialize;
use std::slice;

/// What a Chart.yaml says of its chart.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Edition {
    pub name: String,
    pub version: String,
}

impl Edition {
    pub fn of(package: &Blob) -> Result<Self> {
        let mut archive = tar::Archive::new(GzDecoder::new(package.reader()?));
        for entry in archive.entries()? {
            let entry = entry?;
            if entry.path()?.iter().skip(1).eq(["Chart.yaml"]) {
                return Ok(serde_yaml::from_reader(entry)?);
            }
        }
        anyhow::bail!("it has no Chart.yaml")
    }

    /// `chart` at this version, if it is the same chart and its own `version` allows that among others.
    fn pinned(&self, chart: &Chart) -> Option<Chart> {
        let ChartSource::Remote { repo, chart: name, version } = &chart.source else { return None };
        let is_allowed = |wanted: &str| {
            wanted != self.version && index::choose(slice::from_ref(&self.version), |own| own, Some(wanted)).is_ok()
        };
        let stays = name.rsplit('/').next() == Some(&self.name) && version.as_deref().is_none_or(is_allowed);
        let source =
            ChartSource::Remote { repo: repo.clone(), chart: name.clone(), version: Some(self.version.clone()) };
        stays.then(|| Chart { source, ..chart.clone() })
    }
}

impl Store {
    /// As [`Self::chart`], for a release that has `running` now.
    pub async fn chart_over(&self, chart: &Chart, running: Option<&Edition>) -> Result<Blob> {
        let Some((running, pinned)) = running.and_then(|running| Some((running, running.pinned(chart)?))) else {
            return self.chart(chart).await;
        };
        let stays =
            format!("the release {} stays at {}; give it a `version` to change that", chart.name, running.version);
        match self.chart(&pinned).await {
            Ok(package) => Ok(package),
            // A checksum names one version by itself.
            Err(_) if chart.sha256.is_some() => self.chart(chart).await,
            // A bundle knows a chart by what the inventory says.
            Err(_) if self.has_bundle() => {
                let package = self.chart(chart).await?;
                let bundled = Edition::of(&package).with_context(|| format!("cannot read the chart {}", chart.name))?;
                let held = &bundled.version;
                ensure!(bundled == *running, "the bundle holds {held}, and {stays}. Then run `kbs bundle` again");
                Ok(package)
            }
            Err(error) => Err(error.context(stays)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::artifacts::{archive, cache::Cache};

    #[test]
    fn an_archive_names_its_own_version_and_not_a_subcharts() {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for (path, text) in
            [("web/charts/db/Chart.yaml", "version: 9.0.0"), ("web/Chart.yaml", "name: web\nversion: 1.2.0")]
        {
            let mut header = archive::header("chart", text.len() as u64).unwrap();
            tar.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        let package = Cache::open(None).unwrap().put(&tar.into_inner().unwrap().finish().unwrap()).unwrap();
        assert_eq!(Edition::of(&package).unwrap(), Edition { name: "web".into(), version: "1.2.0".into() });
    }
}

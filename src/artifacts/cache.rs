//! Downloads, kept under their checksums. An entry is checked each time a run first uses it.

use super::checksum::{is_sha256, measure};
use super::{Blob, Home};
use crate::base::{Progress, sha256};
use anyhow::{Context, Result, ensure};
use futures_util::{Stream, StreamExt};
use sha2::{Digest, Sha256};
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::{NamedTempFile, TempDir};

pub struct Cache {
    folder: PathBuf,
    temporary: Option<Arc<TempDir>>,
}

/// `$XDG_CACHE_HOME/kbs`, else `~/.cache/kbs`.
pub fn default_folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("kbs"))
}

impl Cache {
    /// Where `folder` cannot be written, as under a read-only home, the cache lasts for this run only.
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let writable = |folder: &PathBuf| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
                && tempfile::tempfile_in(folder).is_ok()
        };
        if let Some(folder) = folder.map(|folder| folder.join("v1")).filter(writable) {
            return Ok(Self { folder, temporary: None });
        }
        let temporary = TempDir::with_prefix("kbs-cache-")
            .context("there is nowhere to keep downloads; set XDG_CACHE_HOME to a folder that you can write")?;
        Ok(Self { folder: temporary.path().into(), temporary: Some(Arc::new(temporary)) })
    }

    /// A corrupt entry counts as absent, and the next download replaces it.
    pub async fn get(&self, sha256: &str) -> Option<Blob> {
        let file = File::open(is_sha256(sha256).then(|| self.folder.join(sha256))?).ok()?;
        let (size, found) = tokio::task::spawn_blocking(|| measure(file)).await.ok()?.ok()?;
        (found == sha256).then(|| self.blob(size, found))
    }

    /// Streams `chunks` to disk, and keeps them only if they have the `expected` checksum.
    pub async fn receive(
        &self,
        chunks: impl Stream<Item = Result<impl AsRef<[u8]>>>,
        total: Option<u64>,
        expected: Option<&str>,
        progress: &Progress,
    ) -> Result<Blob> {
        let (mut chunks, mut file) = (std::pin::pin!(chunks), self.scratch()?);
        let (mut hasher, mut size) = (Sha256::new(), 0);
        while let Some(chunk) = chunks.next().await.transpose()? {
            let chunk = chunk.as_ref();
            file.write_all(chunk).context("cannot write to the cache; free some space, or set XDG_CACHE_HOME")?;
            hasher.update(chunk);
            size += chunk.len() as u64;
            progress(size, total);
        }
        let found = hex::encode(hasher.finalize());
        check(&found, expected)?;
        self.keep(file, size, found)
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let mut file = self.scratch()?;
        file.write_all(bytes).context("cannot write to the cache")?;
        self.keep(file, bytes.len() as u64, sha256(bytes))
    }

    fn scratch(&self) -> Result<NamedTempFile> {
        NamedTempFile::with_prefix_in("partial-", &self.folder).context("cannot write to the cache")
    }

    fn keep(&self, file: NamedTempFile, size: u64, sha256: String) -> Result<Blob> {
        file.persist(self.folder.join(&sha256)).context("cannot write to the cache")?;
        Ok(self.blob(size, sha256))
    }

    fn blob(&self, size: u64, sha256: String) -> Blob {
        Blob { size, home: Home::Path(self.folder.join(&sha256)), sha256, offset: 0, _folder: self.temporary.clone() }
    }
}

pub fn check(found: &str, expected: Option<&str>) -> Result<()> {
    let expected = expected.unwrap_or(found);
    ensure!(
        found.eq_ignore_ascii_case(expected),
        "checksum mismatch: expected sha256 {expected}, got {found}; \
         the file is corrupt or was changed, so check its source and any mirror or proxy on the way"
    );
    Ok(())
}

//! Writes and reads the archive.

use super::Contents;
use super::database::Reader as Database;
use crate::artifacts::archive::{self, Format};
use crate::artifacts::{Blob, Home};
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::io::{Read, Write};
use std::path::Path;

const FORMAT: Format = Format { kind: "backup", version: 1 };
const CONTENTS: &str = "cluster.json";
const SNAPSHOT: &str = "etcd.db";
/// etcd ends a snapshot with the SHA-256 of all that came before.
const TRAILER: u64 = 32;

/// Takes a snapshot's bytes, and tells whether they were all of it.
struct Tally {
    /// Bytes still to come before the trailer.
    left: u64,
    database: Sha256,
    trailer: Vec<u8>,
}

impl Tally {
    fn new(database_size: u64) -> Self {
        Self { left: database_size, database: Sha256::new(), trailer: Vec::new() }
    }

    fn add(&mut self, bytes: &[u8]) {
        let (database, rest) = bytes.split_at(bytes.len().min(self.left.try_into().unwrap_or(usize::MAX)));
        self.database.update(database);
        self.left -= database.len() as u64;
        self.trailer.extend(rest.iter().take((TRAILER as usize + 1).saturating_sub(self.trailer.len())));
    }

    fn was_whole(self) -> bool {
        self.database.finalize()[..] == self.trailer[..]
    }
}

/// Takes the snapshot's bytes. What it has written is no backup until `finish` succeeds.
pub struct Writer<W> {
    archive: archive::Writer<W>,
    tally: Tally,
}

impl<W: Write> Writer<W> {
    /// `database_size` is that of the snapshot without its trailer.
    pub fn new(out: W, contents: &Contents, database_size: u64) -> Result<Self> {
        ensure!(database_size > 0, "etcd's snapshot is empty, so no backup was written; run `kbs backup` again");
        let (json, mut archive) = (contents.to_json()?, archive::Writer::new(out, FORMAT)?);
        archive.add(CONTENTS, &json)?;
        archive.begin(SNAPSHOT, database_size + TRAILER)?;
        Ok(Self { archive, tally: Tally::new(database_size) })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.tally.add(bytes);
        Ok(self.archive.write(bytes)?)
    }

    pub fn finish(self) -> Result<W> {
        ensure!(
            self.tally.was_whole(),
            "etcd's snapshot arrived incomplete or corrupt, so no backup was written; run `kbs backup` again"
        );
        Ok(self.archive.finish()?)
    }
}

/// Checks every byte of a plain backup, and returns its contents and the snapshot.
pub fn open(path: impl AsRef<Path>) -> Result<(Contents, Blob)> {
    read(&Home::Path(path.as_ref().into()), &path.as_ref().display().to_string())
}

pub(super) fn read(home: &Home, shown: &str) -> Result<(Contents, Blob)> {
    let entries = archive::read(home, shown, FORMAT)?;
    let entry = |name| entries.get(name).with_context(|| format!("{shown} lacks {name}; use another backup"));
    let contents = Contents::from_json(&entry(CONTENTS)?.bytes()?)
        .with_context(|| format!("cannot read {CONTENTS} in {shown}; use another backup"))?;
    Ok((contents, entry(SNAPSHOT)?.clone()))
}

/// Reads all of the snapshot, as etcd would only on a master.
pub fn verify(snapshot: &Blob) -> Result<()> {
    let mut tally = Tally::new(snapshot.size.saturating_sub(TRAILER));
    let (mut reader, mut database, mut buffer) = (snapshot.reader()?, Database::default(), Vec::new());
    while (&mut reader).take(1 << 20).read_to_end(&mut buffer)? > 0 {
        tally.add(&buffer);
        database.add(&buffer);
        buffer.clear();
    }
    let is_whole = tally.was_whole().then_some(()).context("its checksum does not match");
    is_whole.and_then(|()| database.finish()).with_context(|| format!("its {SNAPSHOT} is not a whole snapshot of etcd"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Version;
    use crate::base::secret::Secret;
    use serde_json::json;
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use tokio::io::AsyncReadExt;

    fn contents() -> Contents {
        Contents {
            kubernetes: Version::new(1, 34, 3),
            cluster_id: "6f1c".into(),
            cluster_config: json!({"clusterName": "prod"}),
            kubelet_config: json!({"maxPods": 200}),
            proxy_config: json!(null),
            settings: [("cni".into(), "bridge".into())].into(),
            files: [("/etc/kubernetes/pki/ca.key".into(), Secret::new("private\nkey\n"))].into(),
        }
    }

    fn snapshot() -> Vec<u8> {
        let database: Vec<u8> = (0..=250).cycle().take(4096).collect();
        [&database[..], &Sha256::digest(&database)[..]].concat()
    }

    fn save(path: &Path, snapshot: &[u8], chunk: usize) -> Result<u64> {
        let mut pending = archive::Pending::create(path)?;
        let mut writer = Writer::new(&mut pending.file, &contents(), 4096)?;
        snapshot.chunks(chunk).try_for_each(|bytes| writer.write(bytes))?;
        writer.finish()?;
        pending.finish()
    }

    #[tokio::test]
    async fn reads_back_what_was_written_in_pieces_of_any_size() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backup");
        for chunk in [1, 31, 32, 33, 4097, 1 << 16] {
            assert_eq!(save(&path, &snapshot(), chunk).unwrap(), fs::metadata(&path).unwrap().len());
            let (found, blob) = open(&path).unwrap();
            let mut bytes = Vec::new();
            blob.open().await.unwrap().read_to_end(&mut bytes).await.unwrap();
            assert_eq!((found, bytes), (contents(), snapshot()));
        }
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!format!("{:?}", contents()).contains("private"));
    }

    #[test]
    fn a_bad_snapshot_leaves_the_older_backup_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backup");
        save(&path, &snapshot(), 512).unwrap();
        let older = fs::read(&path).unwrap();
        let mut corrupt = snapshot();
        corrupt[100] ^= 1;
        for bad in [&[][..], &Sha256::digest([])[..], &snapshot()[..4096], &corrupt, &snapshot().repeat(2)] {
            assert!(save(&path, bad, 512).unwrap_err().to_string().contains("incomplete or corrupt"));
        }
        assert_eq!(fs::read(&path).unwrap(), older);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_damaged_page_is_found_under_checksums_that_are_right() {
        let (folder, real) = (tempfile::tempdir().unwrap(), super::super::database::tests::snapshot());
        let verified = |database: &[u8]| {
            let path = folder.path().join("backup");
            let mut writer = Writer::new(fs::File::create(&path).unwrap(), &contents(), database.len() as u64).unwrap();
            writer.write(&[database, &Sha256::digest(database)[..]].concat()).unwrap();
            writer.finish().unwrap();
            verify(&open(&path).unwrap().1)
        };
        let mut database = real[..real.len() - 32].to_vec();
        verified(&database).unwrap();
        let root = usize::from(database[32]);
        database[root * 4096..][..4096].fill(0);
        assert!(format!("{:#}", verified(&database).unwrap_err()).contains(&format!("its page {root} is damaged")));
    }

    #[test]
    fn a_truncated_altered_or_newer_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backup");
        save(&path, &snapshot(), 512).unwrap();
        let whole = fs::read(&path).unwrap();
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        for bad in [&whole[..whole.len() - 1], &whole[..whole.len() / 2], &altered] {
            fs::write(&path, bad).unwrap();
            assert!(open(&path).unwrap_err().to_string().contains("truncated or altered"));
        }
        archive::Writer::new(fs::File::create(&path).unwrap(), Format { version: 2, ..FORMAT })
            .unwrap()
            .finish()
            .unwrap();
        assert!(open(&path).unwrap_err().to_string().contains("use a newer kbs"));
    }

    #[test]
    fn a_bad_destination_or_host_path_is_refused_before_the_snapshot() {
        let folder = tempfile::tempdir().unwrap();
        let error = |path: &Path| archive::Pending::create(path).err().unwrap().to_string();
        assert!(error(folder.path()).contains("is a folder"));
        assert!(error(&folder.path().join("missing/backup")).contains("its folder exists"));
        let relative = Contents { files: [("ca.key".into(), Secret::new(""))].into(), ..contents() };
        assert!(Writer::new(Vec::new(), &relative, 1).err().unwrap().to_string().contains("not an absolute path"));
    }
}

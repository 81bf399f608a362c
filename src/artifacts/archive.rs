//! The container that bundles and backups share: a plain tar that starts with `FORMAT` and ends with `SHA256SUMS`, so
//! that `tar` and `sha256sum` can open it without kbs. Only one tar is valid for given contents, which lets the reader
//! check every byte, headers and padding included.

use super::checksum::measure;
use super::{Blob, Home};
use crate::base::sha256;
use anyhow::{Context, Result, anyhow, bail, ensure};
use derive_more::Display;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub(super) const BLOCK: usize = 512;
pub(super) const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];
const FORMAT: &str = "FORMAT";
const SUMS: &str = "SHA256SUMS";

#[derive(Clone, Copy, Display)]
#[display("kbs-{kind} {version}\n")]
pub struct Format {
    /// `bundle` or `backup`.
    pub kind: &'static str,
    pub version: u32,
}

/// A file with mode 0600, which appears only on `finish`. Dropped before, it leaves an older file as it was.
pub struct Pending {
    path: PathBuf,
    pub file: NamedTempFile,
}

impl Pending {
    pub fn create(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "{} is a folder; give the name of a file", path.display());
        // Renaming over a device or a pipe would replace it, not write to it.
        ensure!(path.is_file() || !path.exists(), "{} is not a regular file; give the name of one", path.display());
        let file = tempfile::Builder::new()
            .prefix(".kbs-partial-")
            .tempfile_in(folder_of(path))
            .with_context(|| format!("cannot write {}; check that its folder exists and is yours", path.display()))?;
        Ok(Self { path: path.into(), file })
    }

    /// Moves the file into place, and returns its size.
    pub fn finish(self) -> Result<u64> {
        let failed = || format!("cannot write {}", self.path.display());
        self.file.as_file().sync_all().with_context(failed)?;
        let file = self.file.persist(&self.path).map_err(io::Error::from).with_context(failed)?;
        // Makes the rename durable. Some network filesystems cannot sync a folder, and the file is whole regardless.
        let _ = File::open(folder_of(&self.path)).and_then(|folder| folder.sync_all());
        Ok(file.metadata()?.len())
    }
}

/// Each entry's size is known beforehand, so that `out` need not seek. Bytes go to the entry that was begun last.
pub struct Writer<W> {
    out: W,
    /// The entry's name, and its size.
    entry: Option<(String, u64)>,
    hasher: Sha256,
    sums: String,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, format: Format) -> io::Result<Self> {
        let mut writer = Self { out, entry: None, hasher: Sha256::new(), sums: String::new() };
        writer.add(FORMAT, format.to_string().as_bytes()).map(|()| writer)
    }

    pub fn begin(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.end_entry()?;
        self.entry = Some((name.into(), size));
        self.out.write_all(header(name, size)?.as_bytes())
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.out.write_all(bytes)
    }

    pub fn add(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.begin(name, bytes.len() as u64)?;
        self.write(bytes)
    }

    fn end_entry(&mut self) -> io::Result<()> {
        let Some((name, size)) = self.entry.take() else { return Ok(()) };
        self.sums += &sum_line(&hex::encode(self.hasher.finalize_reset()), &name);
        self.out.write_all(padding(size))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.end_entry()?;
        self.add(SUMS, self.sums.clone().as_bytes())?;
        self.end_entry()?;
        self.out.write_all(&END).map(|()| self.out)
    }
}

/// Checks the whole file, and returns its entries by name.
pub fn open(path: &Path, format: Format) -> Result<BTreeMap<String, Blob>> {
    read(&Home::Path(path.into()), &path.display().to_string(), format)
}

/// `shown` is the file's name in errors.
pub fn read(home: &Home, shown: &str, format: Format) -> Result<BTreeMap<String, Blob>> {
    let Format { kind, version: newest } = format;
    let start = || home.open_at(0).map(BufReader::new).with_context(|| format!("cannot read the {kind} {shown}"));
    let Some(version) = format_version(&mut start()?, home, kind) else {
        bail!("{shown} is not a kbs {kind}, or its start is damaged; give a file that `kbs {kind}` wrote");
    };
    ensure!(
        version <= newest,
        "{shown} is a {kind} of format {version}, and this kbs reads up to format {newest}; use a newer kbs"
    );
    entries(&mut start()?, home)
        .map_err(|cause| anyhow!("the {kind} {shown} is truncated or altered: {cause:#}; use another copy of it"))
}

fn format_version(file: &mut BufReader<File>, home: &Home, kind: &str) -> Option<u32> {
    let (_, blob) = entry(file, home).ok().filter(|(name, blob)| name == FORMAT && blob.size < 64)?;
    String::from_utf8(blob.bytes().ok()?).ok()?.strip_prefix(&format!("kbs-{kind} "))?.trim_end().parse().ok()
}

fn entries(file: &mut BufReader<File>, home: &Home) -> Result<BTreeMap<String, Blob>> {
    let (mut entries, mut sums) = (BTreeMap::new(), String::new());
    loop {
        let (name, blob) = entry(file, home)?;
        if name == SUMS {
            ensure!(blob.sha256 == sha256(&sums), "its checksums do not match its contents");
            ensure!(up_to(file, END.len() + 1)? == END, "it does not end where it should");
            return Ok(entries);
        }
        sums += &sum_line(&blob.sha256, &name);
        entries.insert(name, blob);
    }
}

fn entry(file: &mut BufReader<File>, home: &Home) -> Result<(String, Blob)> {
    let block = up_to(file, BLOCK)?;
    ensure!(block.len() == BLOCK, "it ends early");
    let (name, size) = parse_header(&block).context("an entry's header is damaged")?;
    let offset = file.stream_position()?;
    let (found, sha256) = measure(file.take(size))?;
    ensure!(found == size, "it ends inside {name}");
    ensure!(up_to(file, padding(size).len())? == padding(size), "it is damaged after {name}");
    Ok((name, Blob { size, sha256, home: home.clone(), offset, _folder: None }))
}

fn up_to(file: &mut BufReader<File>, count: usize) -> io::Result<Vec<u8>> {
    file.bytes().take(count).collect()
}

fn parse_header(block: &[u8]) -> Option<(String, u64)> {
    let found = tar::Header::from_byte_slice(block);
    let (name, size) = (String::from_utf8(found.path_bytes().into()).ok()?, found.entry_size().ok()?);
    (header(&name, size).ok()?.as_bytes() == block).then_some((name, size))
}

/// With no time or owner, so that equal contents give equal archives.
pub(super) fn header(name: &str, size: u64) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_cksum();
    Ok(header)
}

pub(super) fn padding(size: u64) -> &'static [u8] {
    &END[..(size.wrapping_neg() % BLOCK as u64) as usize]
}

fn sum_line(sha256: &str, name: &str) -> String {
    format!("{sha256}  {name}\n")
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::FileExt;

    const BUNDLE: Format = Format { kind: "bundle", version: 1 };

    fn write(path: &Path, format: Format) -> Vec<u8> {
        let mut pending = Pending::create(path).unwrap();
        let mut writer = Writer::new(&mut pending.file, format).unwrap();
        writer.add("a/one", b"hello").unwrap();
        writer.add("empty", b"").unwrap();
        writer.finish().unwrap();
        assert_eq!(pending.finish().unwrap(), fs::metadata(path).unwrap().len());
        fs::read(path).unwrap()
    }

    #[test]
    fn is_a_plain_tar() {
        let file = NamedTempFile::new().unwrap();
        let bytes = write(file.path(), BUNDLE);
        let mut tar = tar::Archive::new(&bytes[..]);
        let names: Vec<_> = tar.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().into_owned()).collect();
        assert_eq!(names, [FORMAT, "a/one", "empty", SUMS].map(PathBuf::from));
        assert_eq!(open(file.path(), BUNDLE).unwrap()["a/one"].bytes().unwrap(), b"hello");
    }

    #[test]
    fn any_changed_missing_or_extra_byte_is_refused() {
        let file = NamedTempFile::new().unwrap();
        let bytes = write(file.path(), BUNDLE);
        let copy = File::options().write(true).open(file.path()).unwrap();
        for (at, byte) in (0..).zip(&bytes) {
            copy.write_all_at(&[byte ^ 1], at).unwrap();
            assert!(open(file.path(), BUNDLE).is_err(), "byte {at} changed");
            copy.write_all_at(&[*byte], at).unwrap();
        }
        assert!(open(file.path(), BUNDLE).is_ok());
        for length in [bytes.len() + 1].into_iter().chain((0..bytes.len()).rev()) {
            copy.set_len(length as u64).unwrap();
            assert!(open(file.path(), BUNDLE).is_err(), "{length} bytes long");
        }
    }

    #[test]
    fn a_newer_format_and_another_kind_are_named() {
        let file = NamedTempFile::new().unwrap();
        write(file.path(), Format { version: 2, ..BUNDLE });
        assert!(open(file.path(), BUNDLE).unwrap_err().to_string().contains("use a newer kbs"));
        write(file.path(), Format { kind: "backup", ..BUNDLE });
        assert!(open(file.path(), BUNDLE).unwrap_err().to_string().contains("is not a kbs bundle"));
    }
}

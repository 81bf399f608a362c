//! An inventory's text, and how it was stored.

use super::{STEP, limits};
use crate::base::{Failure, Problem, joined, sha256};
use anyhow::{Context, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

const BOM: char = '\u{feff}';

#[derive(Clone)]
pub struct Source {
    /// `None` for stdin.
    pub path: Option<PathBuf>,
    /// With no byte order mark, and with its line ends as they were.
    pub text: String,
    encoding: &'static Encoding,
    bom: bool,
    /// The digest of what was last read or saved. Edited copies share it, so each can be saved in turn.
    on_disk: Arc<Mutex<String>>,
    is_edited: bool,
    /// The files that it includes, by any route. [`super::with_included`] reads them.
    pub included: Vec<Source>,
}

/// Leaves out the text, which may hold passwords.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("path", &self.path).field("encoding", &self.encoding).finish_non_exhaustive()
    }
}

impl Source {
    /// `-` is stdin.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let path = (path != Path::new("-")).then(|| path.to_owned());
        let name = name_of(path.as_deref());
        let refuse = |why: String| Failure::from(Problem::usage(STEP, format!("cannot read {name}: {why}")));
        let bytes = match &path {
            Some(path) => File::open(path).and_then(read_bounded),
            None => read_bounded(io::stdin().lock()),
        };
        let bytes = bytes.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                refuse("there is no such file. Name the inventory with -f, or start one with `kbs new`".into())
            }
            _ => refuse(error.to_string()),
        })?;
        Self::from_bytes(path, &bytes).map_err(refuse)
    }

    pub(super) fn read_included(path: PathBuf) -> Result<Self, String> {
        // Opening a pipe could wait for ever.
        if !path.is_file() {
            return Err("it is not a regular file".into());
        }
        let bytes = File::open(&path).and_then(read_bounded).map_err(|error| error.to_string())?;
        Self::from_bytes(Some(path), &bytes)
    }

    fn from_bytes(path: Option<PathBuf>, bytes: &[u8]) -> Result<Self, String> {
        let (text, encoding, bom) = decode(bytes)?;
        let on_disk = Arc::new(Mutex::new(sha256(bytes)));
        Ok(Self { path, text, encoding, bom, on_disk, is_edited: false, included: Vec::new() })
    }

    /// Text with no file behind it, as from stdin.
    pub fn from_text(text: &str) -> Self {
        let bare = text.strip_prefix(BOM);
        let (text, bom) = (bare.unwrap_or(text).into(), bare.is_some());
        Self { path: None, text, encoding: UTF_8, bom, on_disk: Arc::default(), is_edited: false, included: Vec::new() }
    }

    pub(super) fn including(self, included: Vec<Self>) -> Self {
        Self { included, ..self }
    }

    /// The same files, to be saved with other text in one. Its `number` is 0 for this, and counts on in `included`.
    pub(super) fn with_text(mut self, number: usize, text: String) -> Self {
        let file = match number.checked_sub(1) {
            Some(index) => &mut self.included[index],
            None => &mut self,
        };
        (file.text, file.is_edited) = (text, true);
        self
    }

    /// The same by whichever links and `..` the file was reached.
    pub(super) fn real_path(&self) -> Option<PathBuf> {
        fs::canonicalize(self.path.as_ref()?).ok()
    }

    /// The files that [`Self::save`] writes. The inventory is last, since it alone may be a pipe.
    pub fn to_save(&self) -> Vec<&Self> {
        let mut files: Vec<_> = self.included.iter().filter(|file| file.is_edited).collect();
        files.extend((self.is_edited || files.is_empty()).then_some(self));
        files
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        name_of(self.path.as_deref())
    }

    /// The absolute folder that relative paths start from.
    pub fn folder(&self) -> PathBuf {
        let parent = self.path.as_deref().and_then(Path::parent).filter(|parent| *parent != Path::new(""));
        let folder = parent.unwrap_or(Path::new("."));
        std::path::absolute(folder).unwrap_or_else(|_| folder.into())
    }

    /// Whether someone else has changed any of its files since it was read.
    pub fn is_stale(&self) -> bool {
        self.has_changed() || self.included.iter().any(Self::has_changed)
    }

    /// A pipe cannot be read twice, so it never has.
    fn has_changed(&self) -> bool {
        let now = self
            .path
            .iter()
            .filter(|path| path.is_file())
            .find_map(|path| File::open(path).and_then(read_bounded).ok());
        now.is_some_and(|bytes| sha256(&bytes) != *self.on_disk.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Replaces each edited file in one step, unless someone else has changed any of the inventory's.
    pub fn save(&self) -> anyhow::Result<()> {
        let files = self.to_save();
        if let Some(other) = self.included.iter().chain([self]).find(|file| file.has_changed()) {
            let names = joined(files.iter().map(|file| file.name()), " and ");
            let who = if other.name() == names { "it".into() } else { other.name() };
            bail!("cannot save {names}: {who} has changed since kbs read it. Make this edit by hand");
        }
        files.into_iter().try_for_each(|file| {
            let path = file.path.as_deref().context("an inventory from stdin cannot be saved")?;
            file.replace(path).with_context(|| format!("cannot save {}", path.display()))
        })
    }

    fn replace(&self, path: &Path) -> anyhow::Result<()> {
        let mut on_disk = self.on_disk.lock().unwrap_or_else(PoisonError::into_inner);
        let target = fs::canonicalize(path)?;
        let metadata = fs::metadata(&target)?;
        ensure!(metadata.is_file(), "it is not a regular file. Use --no-save");
        let folder = target.parent().context("it is in no folder")?;
        let bytes = self.encoded();
        let mut draft = tempfile::Builder::new().prefix(".kbs-").tempfile_in(folder)?;
        draft.write_all(&bytes)?;
        // Only root may give a file away; for anyone else the new file is theirs.
        let _ = std::os::unix::fs::fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid()));
        draft.as_file().set_permissions(metadata.permissions())?;
        draft.as_file().sync_all()?;
        ensure!(
            sha256(&read_bounded(File::open(&target)?)?) == *on_disk,
            "it has changed since kbs read it. Make this edit by hand"
        );
        draft.persist(&target)?;
        *on_disk = sha256(&bytes);
        Ok(())
    }

    fn encoded(&self) -> Vec<u8> {
        let text: String = self.bom.then_some(BOM).into_iter().chain(self.text.chars()).collect();
        // The library reads UTF-16, and does not write it.
        let unit = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        if self.encoding == UTF_8 { text.into_bytes() } else { text.encode_utf16().flat_map(unit).collect() }
    }
}

/// A script, manifest or certificate as UTF-8 with Unix line ends.
pub fn unix_text(bytes: &[u8]) -> Result<String, String> {
    Ok(decode(bytes)?.0.replace("\r\n", "\n"))
}

fn name_of(path: Option<&Path>) -> String {
    path.map_or("<stdin>".into(), |path| path.display().to_string())
}

fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES / limits::MIB;
        return Err(io::Error::other(format!("it is over the limit of {limit} MiB. Use ranges and groups")));
    }
    Ok(bytes)
}

/// The text, its encoding, and whether it had a byte order mark.
fn decode(bytes: &[u8]) -> Result<(String, &'static Encoding, bool), String> {
    // With no mark, YAML's own rule tells UTF-16 by the zero in the first character.
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]).ok_or_else(|| {
        let line = bytes[..Encoding::utf8_valid_up_to(bytes)].split(|byte| *byte == b'\n').count();
        if encoding == UTF_8 { format!("line {line} is not valid UTF-8") } else { "it is not valid UTF-16".into() }
    });
    Ok((text.map_err(|why| why + ". Save it as UTF-8")?.into(), encoding, mark > 0))
}

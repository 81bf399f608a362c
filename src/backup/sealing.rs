//! A backup that is encrypted whole, in age's format.

use super::{Contents, file};
use crate::artifacts::{Blob, Home};
use crate::base::joined;
use crate::inventory::{age_recipient, unix_text};
use age::armor::ArmoredReader;
use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor, Identity, IdentityFile, ssh};
use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Either;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

/// A writer, as it is or behind the encryption.
pub type Sealed<W> = Either<W, StreamWriter<W>>;

/// Plain where there are no recipients.
pub fn seal<W: Write>(out: W, recipients: &[String]) -> Result<Sealed<W>> {
    if recipients.is_empty() {
        return Ok(Either::Left(out));
    }
    let keys = recipients.iter().map(|key| age_recipient(key)).collect::<Result<Vec<_>, _>>();
    let keys = keys.map_err(|why| anyhow!("a recipient {why}"))?;
    let encryptor = Encryptor::with_recipients(keys.iter().map(Box::as_ref)).context("backup.recipients")?;
    Ok(Either::Right(encryptor.wrap_output(out)?))
}

/// Without this, an encrypted backup lacks its end.
pub fn finish<W: Write>(sealed: Sealed<W>) -> Result<W> {
    Ok(sealed.either(Ok, StreamWriter::finish)?)
}

pub fn is_sealed(home: &Home) -> bool {
    let mut start = Vec::new();
    let is_read = home.open_at(0).and_then(|file| file.take(32).read_to_end(&mut start)).is_ok();
    is_read && [&b"age-encryption.org/"[..], b"-----BEGIN AGE ENCRYPTED"].iter().any(|mark| start.starts_with(mark))
}

/// The private keys in the files of `--identity`.
pub struct Identities {
    keys: Vec<Box<dyn Identity + Send + Sync>>,
    shown: String,
}

impl Identities {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let keys = paths.iter().map(|path| keys_in(path)).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        Ok(Self { keys, shown: joined(paths.iter().map(|path| path.display()), " or ") })
    }
}

fn keys_in(path: &Path) -> Result<Vec<Box<dyn Identity + Send + Sync>>> {
    let shown = path.display().to_string();
    ensure!(
        !shown.contains("AGE-SECRET-KEY-") && !shown.contains("-----BEGIN"),
        "--identity takes a file, not the key itself"
    );
    let bytes = std::fs::read(path).with_context(|| format!("--identity: cannot read {shown}"))?;
    let text = joined(unix_text(&bytes).unwrap_or_default().trim().lines().map(str::trim), "\n") + "\n";
    match ssh::Identity::from_buffer(text.as_bytes(), None) {
        Ok(key @ ssh::Identity::Unencrypted(_)) => return Ok(vec![Box::new(key)]),
        Ok(_) => bail!(
            "--identity: {shown} has a passphrase, or is no ed25519 or RSA key. Use `age -d -i KEY FILE | kbs restore -`"
        ),
        Err(_) => {}
    }
    let keys = IdentityFile::from_buffer(text.as_bytes()).ok().and_then(|file| file.into_identities().ok());
    keys.filter(|keys| !keys.is_empty()).with_context(|| {
        format!("--identity: {shown} holds no private key. Give the file from `age-keygen`, or an SSH private key")
    })
}

pub const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR to a folder with room for the backup, twice";

pub fn temporary_file() -> Result<File> {
    tempfile::tempfile().context(NO_ROOM)
}

/// Checks every byte of a backup of either kind, and returns its contents and the snapshot.
pub fn open(home: &Home, shown: &str, identities: &Identities) -> Result<(Contents, Blob)> {
    if !is_sealed(home) {
        return file::read(home, shown);
    }
    ensure!(
        !identities.keys.is_empty(),
        "{shown} is encrypted. Pass --identity FILE, with the private key of one of its recipients"
    );
    let damaged = |cause: &dyn std::fmt::Display| {
        anyhow!("the backup {shown} is truncated or altered: {cause}; use another copy of it")
    };
    let keys = identities.keys.iter().map(|key| key.as_ref() as &dyn Identity);
    let opened = Decryptor::new_buffered(ArmoredReader::new(home.open_at(0)?)).and_then(|file| file.decrypt(keys));
    ensure!(
        !matches!(opened, Err(DecryptError::NoMatchingKeys)),
        "{shown} is not encrypted to the key in {}. Pass the identity of one of its recipients",
        identities.shown
    );
    let mut plain = opened.map_err(|error| damaged(&error))?;
    let (mut copy, mut buffer) = (temporary_file()?, vec![0; 1 << 16]);
    loop {
        match plain.read(&mut buffer).map_err(|error| damaged(&error))? {
            0 => return file::read(&Home::Nameless(copy.into()), shown),
            count => copy.write_all(&buffer[..count]).context(NO_ROOM)?,
        }
    }
}

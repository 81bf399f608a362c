//! Results that take long to work out, each kept with a hash of all that it came from.

use super::Store;
use crate::base::sha256;
use anyhow::{Context, Result};
use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use tempfile::NamedTempFile;

const FOLDER: &str = "results";

/// It covers the result too, so that a damaged file counts as absent.
fn seal(inputs: &str, result: &str) -> String {
    sha256(format!("{inputs}\n{result}"))
}

impl Store {
    /// What was last kept under `name`, if that came from the same `inputs`.
    pub fn recall(&self, name: &str, inputs: &str) -> Option<String> {
        let text = std::fs::read_to_string(self.cache_folder.as_ref()?.join(FOLDER).join(sha256(name))).ok()?;
        let (found, result) = text.split_once('\n')?;
        (found == seal(inputs, result)).then(|| result.into())
    }

    pub fn remember(&self, name: &str, inputs: &str, result: &str) -> Result<()> {
        let folder = self.cache_folder.as_ref().context("there is no cache")?.join(FOLDER);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        write!(file, "{}\n{result}", seal(inputs, result))?;
        file.persist(folder.join(sha256(name)))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::Inventory;

    #[test]
    fn a_result_comes_back_only_whole_and_for_the_same_inputs() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::new(&Inventory::default(), None, std::time::Duration::ZERO).unwrap();
        store.cache_folder = Some(folder.path().into());
        store.remember("m1", "one", "12").unwrap();
        assert_eq!(store.recall("m1", "one").as_deref(), Some("12"));
        assert_eq!((store.recall("m1", "two"), store.recall("m2", "one")), (None, None));

        let path = folder.path().join(FOLDER).join(sha256("m1"));
        let whole = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, whole.strip_suffix('2').unwrap()).unwrap();
        assert_eq!(store.recall("m1", "one"), None);
    }
}

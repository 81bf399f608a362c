//! Files on the operator's machine.

use super::Builder;
use crate::base::secret::Secret;
use crate::inventory::diagnostics::{Diagnostics, masked};
use crate::inventory::source::unix_text;
use crate::inventory::tree::Node;
use crate::inventory::{Env, Needs, limits};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const DEEPEST_FOLDER: usize = 16;

impl Builder<'_> {
    pub fn path(&mut self, node: &Node) -> Option<PathBuf> {
        local_path(node, self.folders.get(node.start.file())?, self.env, self.diagnostics)
    }

    /// Passes a success on, and reports a failure to read `path`, which is `node` or is inside it.
    pub fn readable<T>(&mut self, node: &Node, path: &Path, outcome: io::Result<T>) -> Option<T> {
        if self.needs != Needs::All {
            return outcome.ok();
        }
        let report = |error| {
            let name = if node.is_expanded() { node.shown() } else { masked(&path.display().to_string()) };
            let whose = if node.start.file() == 0 { "inventory" } else { "included file" };
            let advice = format!("A relative path starts from the {whose}'s folder");
            self.diagnostics.at(node, format!("cannot read `{name}`: {error}. {advice}"));
        };
        outcome.map_err(report).ok()
    }

    pub fn existing_path(&mut self, node: &Node) -> Option<PathBuf> {
        let path = self.path(node)?;
        self.readable(node, &path, fs::metadata(&path)).map(|_| path)
    }

    pub fn ssh_path(&mut self, node: &Node) -> Option<PathBuf> {
        let path = self.path(node)?;
        // It goes between quotes in an ssh_config.
        let text = path.to_string_lossy();
        if text.contains(|c: char| c.is_control() || "\"\\".contains(c)) || text.contains("${") {
            self.diagnostics.at(node, "ssh cannot take a path with `\"`, `\\` or `${` in it. Move the file");
        }
        Some(path)
    }

    pub fn existing_ssh_path(&mut self, node: &Node) -> Option<PathBuf> {
        self.strictly(|builder| builder.existing_path(node))?;
        self.ssh_path(node)
    }

    pub fn bytes(&mut self, node: &Node, path: &Path) -> Option<Arc<[u8]>> {
        if let Some(bytes) = self.files.get(path) {
            return Some(bytes.clone());
        }
        let room = limits::NAMED_FILE_BYTES.saturating_sub(self.file_bytes);
        let bytes: Arc<[u8]> = self.readable(node, path, read_at_most(path, room as u64))?.into();
        self.file_bytes += bytes.len();
        self.files.insert(path.into(), bytes.clone());
        Some(bytes)
    }

    pub fn text_at(&mut self, node: &Node, path: &Path) -> Option<Arc<str>> {
        if let Some(text) = self.scripts.get(path) {
            return Some(text.clone());
        }
        let text = unix_text(&self.bytes(node, path)?).map_err(io::Error::other);
        let text: Arc<str> = self.readable(node, path, text)?.into();
        self.scripts.insert(path.into(), text.clone());
        Some(text)
    }

    pub fn text(&mut self, node: &Node) -> Option<Arc<str>> {
        let path = self.path(node)?;
        self.text_at(node, &path)
    }

    pub fn certificate(&mut self, node: &Node) -> Option<String> {
        let text = self.text(node)?;
        if !text.contains("-----BEGIN CERTIFICATE-----") {
            self.diagnostics.at(node, format!("`{}` holds no PEM certificate. Name a file that does", node.shown()));
        } else if text.contains("PRIVATE KEY-----") {
            let advice = "Certificates are shown and copied freely, so move the key to a file of its own";
            self.diagnostics.at(node, format!("`{}` holds a private key too. {advice}", node.shown()));
        }
        Some(text.to_string())
    }

    pub fn private_key(&mut self, node: &Node) -> Option<Secret> {
        let text = self.text(node)?;
        if !text.contains("PRIVATE KEY-----") || text.contains("ENCRYPTED PRIVATE") || text.contains("4,ENCRYPTED") {
            let message = format!("`{}` holds no unencrypted PEM private key. Name a file that does", node.shown());
            self.diagnostics.at(node, message);
        }
        self.secrets.insert(text.trim().into());
        Some(Secret::new(&*text))
    }
}

pub fn local_path(node: &Node, folder: &Path, env: Env, diagnostics: &mut Diagnostics) -> Option<PathBuf> {
    let text = node.text()?;
    if text.contains("-----BEGIN") {
        diagnostics.hide(node);
        diagnostics.at(node, "this takes a file's path, not its contents");
        return None;
    }
    let path = match text.strip_prefix("~/").or((text == "~").then_some("")) {
        None => folder.join(text),
        Some(rest) => {
            let Some(home) = env("HOME").filter(|home| !home.is_empty()) else {
                diagnostics.at(node, "`~` needs $HOME, which is not set. Write the whole path");
                return None;
            };
            folder.join(home).join(rest)
        }
    };
    Some(path.components().collect())
}

/// Takes out `.` and `NAME/..`, by the text alone.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}

fn read_at_most(path: &Path, room: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe could wait for ever.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > room {
        let limit = limits::NAMED_FILE_BYTES / limits::MIB;
        return Err(io::Error::other(format!("the inventory's files are over the limit of {limit} MiB together")));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(room).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The YAML and JSON files under `folder`, in order of name. Hidden ones and links to folders are left out.
pub fn documents_in(folder: &Path, recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![(folder.to_owned(), 0)];
    while let Some((folder, depth)) = pending.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let path = entry.path();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if !entry.file_type()?.is_dir() {
                let is_document = path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
                found.extend(is_document.then_some(path));
            } else if depth == DEEPEST_FOLDER {
                return Err(io::Error::other(format!("its folders are more than {DEEPEST_FOLDER} deep")));
            } else if recursive {
                pending.push((path, depth + 1));
            }
        }
    }
    found.sort();
    Ok(found)
}

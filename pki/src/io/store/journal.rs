//! The folder in which a change waits, and the list of what it is to do.
//!
//! It is `.staging` while it is built, `.commit` once it is decided, and `.discard` once it is in
//! place. Where a top folder, like `ca` or `nodes`, is on another file system, the journal has a
//! link to a folder inside that one, so that no key leaves it and every swap is still one rename.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::TOP;
use crate::base::error::Error;
use crate::base::text::hex;
use crate::model::inventory::File;
use crate::model::state;
use crate::x509::crypto::sha256;

pub(super) const STAGING: &str = ".staging";
pub(super) const COMMIT: &str = ".commit";
pub(super) const DISCARD: &str = ".discard";
pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const RECEIPT: &str = "receipt.json";

/// By folder: each changed path, with its new file or none.
pub(super) type Changes<'a> = BTreeMap<&'a str, Vec<(&'a str, Option<&'a File>)>>;

/// By folder: what to do to the live one.
pub(super) type Manifest = BTreeMap<String, Operation>;

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Operation {
    /// A swap is its own inverse, so these tell a staged folder from one that was swapped out:
    /// by path, the digest of each changed file, or none for a removed one.
    Swap(BTreeMap<String, Option<String>>),
    Create,
    Remove,
}

/// None if no change was decided and left unfinished.
pub(super) fn decided(dir: &Path) -> Result<Option<Manifest>, Error> {
    let path = dir.join(COMMIT).join(MANIFEST);
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.and_then(|bytes| Ok(Some(serde_json::from_slice(&bytes)?))),
    }
    .map_err(Error::io("read", &path))
}

pub(super) fn is_in_store(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    let is_plain = parts.iter().all(|part| !["", ".", ".."].contains(part));
    path == state::PATH || (parts.len() >= 3 && TOP.contains(&parts[0]) && is_plain)
}

pub(super) fn top_of(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

/// In the store's order: `ca` comes first, so no reader meets a leaf before its CA.
pub(super) fn tops_of<'a>(
    folders: impl Iterator<Item = &'a str> + Clone,
) -> impl Iterator<Item = &'static str> {
    (TOP.into_iter()).filter(move |top| folders.clone().any(|folder| top_of(folder) == *top))
}

pub(super) fn digest(file: &File) -> String {
    format!("{:o} {}", file.mode, hex(&sha256(file.bytes())))
}

/// Removes the journal under this name, with its parts on other file systems.
pub(super) fn discard(dir: &Path, name: &str) -> Result<(), Error> {
    let journal = dir.join(name);
    for top in TOP {
        let part = fs::read_link(journal.join(top)).ok();
        let part = part.as_deref().and_then(Path::file_name);
        if let Some(part) =
            part.filter(|name| name.as_encoded_bytes().starts_with(STAGING.as_bytes()))
        {
            remove_tree(&dir.join(top).join(part))?;
        }
    }
    remove_tree(&journal)
}

fn remove_tree(path: &Path) -> Result<(), Error> {
    absent_is_fine(fs::remove_dir_all(path)).map_err(Error::io("remove", path))
}

pub(super) fn absent_is_fine(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

//! Reading files without hanging on a FIFO or swallowing a huge one.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rayon::prelude::*;
use walkdir::{DirEntry, WalkDir};

use super::journal::STAGING;
use super::{TOP, in_shares};
use crate::base::error::Error;
use crate::base::progress::Stage;
use crate::io::file::capped;
pub(crate) use crate::io::file::named;
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory, MAX_FILE_BYTES};
use crate::model::profile::Profile;
use crate::model::state;

impl Cluster {
    /// Reads a cluster file, and any profile file that it names, relative to itself.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = named(path).map_err(|error| match error {
            Error::Io { source, .. } if source.kind() == ErrorKind::NotFound => Error::argument(
                format!("there is no cluster file {}", path.display()),
                "name it with --file, or write one with `certspan init`",
            ),
            other => other,
        })?;
        Self::parse_beside(path, &bytes)
    }

    /// Like [`Self::load`], for a text that is not yet written to `path`.
    #[doc(hidden)]
    pub fn parse_beside(path: &Path, text: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::parse_with(&path.to_string_lossy(), text, |name| {
            let profile = path.parent().unwrap_or(path).join(name);
            let parse = || Profile::parse(&profile.to_string_lossy(), named(&profile)?);
            profile.exists().then(parse).transpose()
        })
    }
}

/// Reads a certificate, key or configuration file, up to the limit of 16 MiB.
pub fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    named(path).map(|mut bytes| std::mem::take(&mut *bytes))
}

pub(super) fn store(dir: &Path) -> Result<Inventory, Error> {
    if let Err(error) = fs::read_dir(dir) {
        return match error.kind() {
            ErrorKind::NotFound => Ok(Inventory::new()),
            _ => Err(Error::io("read", dir)(error)),
        };
    }
    let mut inventory = Inventory::new();
    for top in TOP {
        tree(dir, top, &mut inventory);
        note_dangling(dir, top, &mut inventory);
    }
    note_dangling(dir, state::PATH, &mut inventory);
    // It grows with the cluster, so the limit on other files is not for it.
    add(
        &mut inventory,
        state::PATH.into(),
        regular(&dir.join(state::PATH), u64::from(u32::MAX)),
    );
    Ok(inventory)
}

/// A file system that is not mounted must not pass for a store without CAs.
fn note_dangling(dir: &Path, name: &str, inventory: &mut Inventory) {
    let path = dir.join(name);
    if let (Ok(target), Ok(false)) = (fs::read_link(&path), path.try_exists()) {
        let why = format!("it is a link to {}, which is not there", target.display());
        inventory.put_unreadable(name, why);
    }
}

/// Adds every file below `dir/top`, by its path relative to `dir`.
pub(crate) fn tree(dir: &Path, top: &str, inventory: &mut Inventory) {
    let name = |path: &Path| path.strip_prefix(dir).ok()?.to_str().map(str::to_owned);
    let read = |entry: walkdir::Result<DirEntry>| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) => Some((name(entry.path())?, regular(entry.path(), MAX_FILE_BYTES))),
        Err(error) => Some((name(error.path()?)?, Err(error.into_io_error()?))),
    };
    let listing = fs::read_dir(dir.join(top)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = match listing {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotADirectory => return,
        Err(error) => return add(inventory, top.to_owned(), Err(error)),
    };
    entries.retain(|entry| {
        !entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(STAGING.as_bytes())
    });
    for link in (entries.iter())
        .filter(|entry| !top.is_empty() && entry.file_type().is_ok_and(|kind| kind.is_symlink()))
    {
        note_dangling(dir, &name(&link.path()).unwrap_or_default(), inventory);
    }
    let stage = Stage::begin("reading folders", entries.len());
    let files = in_shares(&entries).flat_map_iter(|entry| {
        let walk = WalkDir::new(entry.path()).follow_links(true).max_depth(7);
        stage.step(walk).into_iter().filter_map(read)
    });
    for (path, file) in files.collect::<Vec<_>>() {
        add(inventory, path, file);
    }
}

pub(crate) fn add(inventory: &mut Inventory, path: String, file: io::Result<File>) {
    match file {
        Ok(file) => inventory.put(path, file),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => inventory.put_unreadable(path, error),
    }
}

pub(crate) fn regular(path: &Path, limit: u64) -> io::Result<File> {
    let no_waiting = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    let file = fs::File::options()
        .read(true)
        .custom_flags(no_waiting)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(File::new(
        capped(&file, metadata.len(), limit)?,
        metadata.permissions().mode() & 0o777,
    ))
}

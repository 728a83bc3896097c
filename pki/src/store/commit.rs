//! Changing a store so that a kill or a full disk at any moment leaves each folder whole.
//!
//! Each changed folder is built complete under `.staging`, and made durable. Renaming that to
//! `.commit` decides the change. Each staged folder is then swapped with the live one in one step.
//! The next writer throws a `.staging` away, and finishes a `.commit`.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use walkdir::WalkDir;

use super::sync::{sync, sync_all, sync_tree};
use super::{TOP, in_shares, read};
use crate::crypto::sha256;
use crate::error::Error;
use crate::inventory::{File, Inventory, folder_of};
use crate::progress::Stage;
use crate::state;
use crate::text::hex;

const STAGING: &str = ".staging";
const COMMIT: &str = ".commit";
const DISCARD: &str = ".discard";
const MANIFEST: &str = "manifest.json";

/// By folder: what to do to the live one.
type Manifest = BTreeMap<String, Operation>;

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Operation {
    /// A swap is its own inverse, so these tell a staged folder from one that was swapped out:
    /// by path, the digest of each changed file, or none for a removed one.
    Swap(BTreeMap<String, Option<String>>),
    Create,
    Remove,
}

/// Whether there was a change to finish.
pub(super) fn recover(dir: &Path) -> Result<bool, Error> {
    discard(&dir.join(STAGING))?;
    // Its change is all in place, but its command never got to say so.
    let was_ending = dir.join(DISCARD).exists();
    discard(&dir.join(DISCARD))?;
    let path = dir.join(COMMIT).join(MANIFEST);
    let manifest = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return discard(&dir.join(COMMIT)).map(|()| was_ending);
        }
        read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    tracing::info!(store = %dir.display(), "finishing an interrupted change");
    apply(dir, &manifest.map_err(Error::io("read", &path))?, true).map(|()| true)
}

pub(super) fn commit(dir: &Path, before: &Inventory, after: &Inventory) -> Result<(), Error> {
    let mut folders: BTreeMap<&str, Vec<(&str, Option<&File>)>> = BTreeMap::new();
    for (path, file) in after.changes_from(before) {
        if !is_in_store(path) {
            return Err(Error::argument(
                format!("{path:?} is not a path in a store"),
                "leave it out",
            ));
        }
        folders
            .entry(folder_of(path))
            .or_default()
            .push((path, file));
    }
    if folders.is_empty() {
        return Ok(());
    }
    let staging = dir.join(STAGING);
    let manifest = stage(dir, after, &folders).inspect_err(|_| drop(discard(&staging)))?;
    fs::rename(&staging, dir.join(COMMIT)).map_err(Error::io("rename", &staging))?;
    sync(dir)?;
    apply(dir, &manifest, false)
}

fn is_in_store(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    let is_plain = parts.iter().all(|part| !["", ".", ".."].contains(part));
    path == state::PATH || (parts.len() >= 3 && TOP.contains(&parts[0]) && is_plain)
}

fn stage(
    dir: &Path,
    after: &Inventory,
    folders: &BTreeMap<&str, Vec<(&str, Option<&File>)>>,
) -> Result<Manifest, Error> {
    let staging = dir.join(STAGING);
    DirBuilder::new()
        .mode(0o700)
        .create(&staging)
        .map_err(Error::io("create", &staging))?;
    let handle = fs::File::open(&staging).map_err(Error::io("open", &staging))?;
    tops_of(folders.keys().copied()).try_for_each(|top| create_top(&staging, top))?;
    let stage = Stage::begin("writing folders", folders.len());
    let folders = Vec::from_iter(folders.iter().map(|(folder, changes)| (*folder, changes)));
    let staged = in_shares(&folders).map(|(folder, changes)| {
        let live = dir.join(folder);
        let operation = match fs::symlink_metadata(&live) {
            _ if *folder != state::PATH && after.below(folder).next().is_none() => {
                Operation::Remove
            }
            Ok(found) if found.is_symlink() => {
                return Err(Error::Unusable {
                    path: live.display().to_string(),
                    cause: "it is a symbolic link, which cannot be changed in one step".into(),
                    help: "put the real folder in its place".into(),
                });
            }
            Ok(found) if found.is_dir() => {
                carry_over(dir, folder, changes)?;
                Operation::Swap(
                    changes
                        .iter()
                        .map(|(path, file)| ((*path).to_owned(), file.map(digest)))
                        .collect(),
                )
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::io("inspect", &live)(error));
            }
            _ => Operation::Create,
        };
        for (path, file) in changes
            .iter()
            .filter_map(|(path, file)| Some((path, (*file)?)))
        {
            let (new, old) = (staging.join(path), dir.join(path));
            let is_swap = matches!(operation, Operation::Swap(_));
            let like = is_swap.then(|| fs::metadata(&old).ok()).flatten();
            write(&new, file, like).map_err(Error::io("write", &old))?;
        }
        stage.step(Ok(((*folder).to_owned(), operation)))
    });
    let manifest: Manifest = staged.collect::<Result<_, Error>>()?;
    let path = staging.join(MANIFEST);
    let bytes = serde_json::to_vec(&manifest).map_err(io::Error::from);
    bytes
        .and_then(|bytes| fs::write(&path, bytes))
        .map_err(Error::io("write", &path))?;
    Stage::begin("syncing to disk", 0);
    sync_tree(&staging, &handle, folders.len())?;
    Ok(manifest)
}

/// Links what does not change into the staged folder, other people's files included, so that
/// each keeps its inode, owner and times.
fn carry_over(dir: &Path, folder: &str, changes: &[(&str, Option<&File>)]) -> Result<(), Error> {
    let live = dir.join(folder);
    let carry = |entry: walkdir::Result<walkdir::DirEntry>| -> io::Result<()> {
        let entry = entry?;
        let path = entry.path().strip_prefix(dir).map_err(io::Error::other)?;
        let new = dir.join(STAGING).join(path);
        if entry.file_type().is_dir() {
            let old = entry.metadata()?;
            fs::create_dir_all(&new)?;
            let _ = chown(&new, Some(old.uid()), Some(old.gid()));
            return fs::set_permissions(&new, old.permissions());
        }
        if changes
            .iter()
            .any(|(changed, _)| Path::new(changed) == path)
        {
            return Ok(());
        }
        // Some file systems have no hard links.
        fs::hard_link(entry.path(), &new).or_else(|error| match entry.file_type().is_file() {
            true => fs::copy(entry.path(), &new).map(drop),
            false => Err(error),
        })
    };
    WalkDir::new(&live)
        .into_iter()
        .try_for_each(carry)
        .map_err(Error::io("carry over", &live))
}

fn write(path: &Path, file: &File, old: Option<fs::Metadata>) -> io::Result<()> {
    let create = || {
        fs::File::options()
            .write(true)
            .create_new(true)
            .mode(file.mode & 0o666)
            .open(path)
    };
    let mut handle = create().or_else(|error| match (error.kind(), path.parent()) {
        (ErrorKind::NotFound, Some(parent)) => fs::create_dir_all(parent).and_then(|()| create()),
        _ => Err(error),
    })?;
    if let Some(old) = old {
        // Only root may give a file away; for anyone else it is theirs already.
        let _ = std::os::unix::fs::fchown(&handle, Some(old.uid()), Some(old.gid()));
    }
    // The umask may only have narrowed it.
    handle.set_permissions(Permissions::from_mode(file.mode))?;
    handle.write_all(file.bytes())
}

fn apply(dir: &Path, manifest: &Manifest, is_recovery: bool) -> Result<(), Error> {
    let commit = dir.join(COMMIT);
    let put = |(folder, operation): (&String, &Operation)| {
        put_in_place(dir, folder, operation, is_recovery)
    };
    let mut changed = vec![dir.to_owned()];
    // `ca` comes first, so no reader meets a leaf before its CA.
    for top in tops_of(manifest.keys().map(String::as_str)) {
        let live = dir.join(top);
        let is_absent = fs::symlink_metadata(&live).is_err_and(|e| e.kind() == ErrorKind::NotFound);
        if is_absent && !is_recovery {
            fs::rename(commit.join(top), &live).map_err(Error::io("create", &live))?;
        } else {
            create_top(dir, top)?;
            let is_inside = |path: &str| path.starts_with(top) && is_in_store(&format!("{path}/-"));
            (manifest.iter().filter(|(folder, _)| is_inside(folder))).try_for_each(put)?;
        }
        changed.push(live);
    }
    manifest.get_key_value(state::PATH).map_or(Ok(()), put)?;
    sync_all(&changed)?;
    // Renamed first, so that a half-deleted journal is never replayed.
    let done = dir.join(DISCARD);
    fs::rename(&commit, &done).map_err(Error::io("rename", &commit))?;
    sync(dir)?;
    discard(&done)
}

fn put_in_place(
    dir: &Path,
    folder: &str,
    operation: &Operation,
    is_recovery: bool,
) -> Result<(), Error> {
    let commit = dir.join(COMMIT);
    let (staged, live) = (commit.join(folder), dir.join(folder));
    let aside = commit.join(format!("old-{}", hex(&sha256(folder.as_bytes()))));
    let done = match operation {
        Operation::Create
            if is_recovery && !staged.try_exists().map_err(Error::io("inspect", &staged))? =>
        {
            Ok(())
        }
        Operation::Create => fs::rename(&staged, &live),
        Operation::Remove => absent_is_fine(fs::rename(&live, &aside)),
        Operation::Swap(files)
            if is_recovery
                && !is_staged(&commit, folder, files).map_err(Error::io("read", &staged))? =>
        {
            Ok(())
        }
        Operation::Swap(_) => swap(&staged, &live, &aside),
    };
    done.map_err(Error::io("replace", &live))
}

fn tops_of<'a>(
    folders: impl Iterator<Item = &'a str> + Clone,
) -> impl Iterator<Item = &'static str> {
    (TOP.into_iter()).filter(move |top| folders.clone().any(|folder| folder.starts_with(top)))
}

fn create_top(dir: &Path, top: &str) -> Result<(), Error> {
    let mode = match top {
        "ca" | "keys" => 0o700,
        _ => 0o777,
    };
    let path = dir.join(top);
    (DirBuilder::new().recursive(true).mode(mode).create(&path)).map_err(Error::io("create", &path))
}

fn is_staged(
    commit: &Path,
    folder: &str,
    files: &BTreeMap<String, Option<String>>,
) -> io::Result<bool> {
    for (path, wanted) in files {
        let found = match read::regular(&commit.join(path), u64::from(u32::MAX)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(digest(&found?)),
        };
        if found != *wanted {
            return Ok(false);
        }
    }
    commit.join(folder).try_exists()
}

fn digest(file: &File) -> String {
    format!("{:o} {}", file.mode, hex(&sha256(file.bytes())))
}

fn swap(staged: &Path, live: &Path, aside: &Path) -> io::Result<()> {
    match renameat_with(CWD, staged, CWD, live, RenameFlags::EXCHANGE) {
        // Without the one-step swap, as on NFS, the folder is absent for an instant, never partial.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::NOENT) => {
            absent_is_fine(fs::rename(live, aside))?;
            fs::rename(staged, live)
        }
        swapped => Ok(swapped?),
    }
}

fn discard(path: &Path) -> Result<(), Error> {
    absent_is_fine(fs::remove_dir_all(path)).map_err(Error::io("remove", path))
}

fn absent_is_fine(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

//! Changing a store so that a kill or a full disk at any moment leaves each folder whole.
//!
//! Each changed folder is built complete under `.staging`, and made durable. Renaming that to
//! `.commit` decides the change. Each staged folder is then swapped with the live one in one step.
//! The next writer throws a `.staging` away, and finishes a `.commit`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::journal::{
    self, COMMIT, Changes, DISCARD, Manifest, Operation, RECEIPT, STAGING, absent_is_fine, digest,
    discard, is_in_store, top_of, tops_of,
};
use super::owner::Owner;
use super::stage::{Staging, create_top};
use super::sync::{sync, sync_all};
use super::{in_place, layout, read, receipt};
use crate::base::error::Error;
use crate::base::text::hex;
use crate::model::inventory::{Inventory, folder_of};
use crate::model::state;
use crate::report::Report;
use crate::x509::crypto::sha256;

/// Finishes a change that was decided. Its receipt stays, for whoever announces it.
pub(super) fn recover(dir: &Path) -> Result<(), Error> {
    discard(dir, STAGING)?;
    receipt::make_up_for_none(dir)?;
    discard(dir, DISCARD)?;
    let Some(manifest) = journal::decided(dir)? else {
        return discard(dir, COMMIT);
    };
    tracing::info!(store = %dir.display(), "finishing an interrupted change");
    for top in tops_of(manifest.keys().map(String::as_str)) {
        let part = dir.join(COMMIT).join(top);
        if part.is_symlink() && !part.exists() {
            return Err(Error::Unusable {
                path: dir.join(top).display().to_string(),
                cause: "part of an interrupted change waits in it, and is not there now".into(),
                help: "mount the file system that it was on, and run this again".into(),
            });
        }
    }
    apply(dir, &manifest, Owner::of_store(dir)?, true)
}

/// `parents` are the directories in which the store itself is new.
pub(super) fn commit(
    dir: &Path,
    before: &Inventory,
    after: Inventory,
    report: &Report,
    parents: Vec<PathBuf>,
) -> Result<(), Error> {
    let mut changes = Changes::new();
    for (path, file) in after.changes_from(before) {
        if !is_in_store(path) {
            return Err(Error::argument(
                format!("{path:?} is not a path in a store"),
                "leave it out",
            ));
        }
        let folder = changes.entry(folder_of(path)).or_default();
        folder.push((path, file));
    }
    if changes.is_empty() {
        return Ok(());
    }
    let owner = Owner::of_store(dir)?;
    let apart = layout::check(dir, before, &after, &changes)?;
    let staging = Staging {
        dir,
        owner,
        apart,
        parents,
    };
    let built = staging.build(&after, &changes, &receipt::of(report));
    let manifest = rayon::in_place_scope(|scope| {
        // Wiping a fleet's keys takes a while, and the sync only waits.
        scope.spawn(|_| drop(after));
        built.and_then(|built| staging.sync(built))
    });
    let manifest = manifest.inspect_err(|_| drop(discard(dir, STAGING)))?;
    let staging = dir.join(STAGING);
    fs::rename(&staging, dir.join(COMMIT)).map_err(Error::io("rename", &staging))?;
    sync(dir)?;
    apply(dir, &manifest, owner, false)
}

fn apply(dir: &Path, manifest: &Manifest, owner: Owner, is_recovery: bool) -> Result<(), Error> {
    let commit = dir.join(COMMIT);
    let put = |(folder, operation): (&String, &Operation)| {
        let live = dir.join(folder);
        match put_in_place(dir, folder, operation, is_recovery) {
            Err(e)
                if matches!(
                    e.kind(),
                    ErrorKind::CrossesDevices | ErrorKind::ResourceBusy
                ) =>
            {
                in_place::apply(dir, folder, operation, owner)
            }
            done => done.map_err(Error::io("replace", &live)),
        }
    };
    let (leaving, staying): (Vec<_>, Vec<_>) = (manifest.iter())
        .filter(|(folder, _)| is_in_store(&format!("{folder}/-")))
        .partition(|(_, operation)| matches!(operation, Operation::Remove));
    let mut changed = vec![dir.to_owned()];
    for top in tops_of(manifest.keys().map(String::as_str)) {
        let live = dir.join(top);
        let is_absent = fs::symlink_metadata(&live).is_err_and(|e| e.kind() == ErrorKind::NotFound);
        if is_absent && !is_recovery {
            fs::rename(commit.join(top), &live).map_err(Error::io("create", &live))?;
        } else {
            create_top(dir, top, owner)?;
            let mut inside = staying.iter().filter(|(folder, _)| top_of(folder) == top);
            inside.try_for_each(|entry| put(*entry))?;
        }
        changed.push(live);
    }
    manifest.get_key_value(state::PATH).map_or(Ok(()), put)?;
    // Last, so that a folder never goes before the lists that revoke its certificates.
    leaving.into_iter().try_for_each(put)?;
    let staged = commit.join(RECEIPT);
    absent_is_fine(fs::rename(&staged, dir.join(receipt::UNANNOUNCED)))
        .map_err(Error::io("rename", &staged))?;
    sync_all(&changed)?;
    // Renamed first, so that a half-deleted journal is never replayed.
    fs::rename(&commit, dir.join(DISCARD)).map_err(Error::io("rename", &commit))?;
    sync(dir)?;
    discard(dir, DISCARD)
}

fn put_in_place(
    dir: &Path,
    folder: &str,
    operation: &Operation,
    is_recovery: bool,
) -> io::Result<()> {
    let commit = dir.join(COMMIT);
    let (staged, live) = (commit.join(folder), dir.join(folder));
    let aside = staged.with_file_name(format!(".old-{}", hex(&sha256(folder.as_bytes()))));
    match operation {
        Operation::Create if is_recovery && !staged.try_exists()? => Ok(()),
        Operation::Create => fs::rename(&staged, &live),
        Operation::Remove => absent_is_fine(fs::rename(&live, &aside)),
        Operation::Swap(files) if is_recovery && !is_staged(&commit, folder, files)? => Ok(()),
        Operation::Swap(_) => swap(&staged, &live, &aside),
    }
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

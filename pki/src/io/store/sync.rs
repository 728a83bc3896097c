//! Making what was written durable.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread;

use walkdir::{DirEntry, WalkDir};

use crate::base::error::Error;

/// A sync waits for the disk and not for a core, and a disk serves many with one flush.
const AT_ONCE: usize = 16;

/// `handle` is `root`, opened before anything was written, so that it hears of every write error.
/// `above` are further directories on its file system.
pub(super) fn sync_tree(
    root: &Path,
    handle: &File,
    folders: usize,
    above: &[PathBuf],
) -> Result<(), Error> {
    // One call beats thousands, but it also waits for every other program's writes.
    #[cfg(target_os = "linux")]
    if folders > 64 {
        return rustix::fs::syncfs(handle).map_err(|error| Error::io("sync", root)(error.into()));
    }
    let entries = WalkDir::new(root)
        .into_iter()
        .filter_entry(|e| e.file_type().is_dir() || e.file_type().is_file());
    let paths = entries.map(|e| e.map(DirEntry::into_path));
    let paths: Result<Vec<_>, _> = paths.chain(above.iter().cloned().map(Ok)).collect();
    sync_all(&paths.map_err(|error| Error::io("list", root)(error.into()))?)
}

pub(super) fn sync_all(paths: &[PathBuf]) -> Result<(), Error> {
    let in_turn = |share: &[PathBuf]| share.iter().try_for_each(|path| sync(path));
    if rayon::current_num_threads() == 1 {
        return in_turn(paths);
    }
    thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(AT_ONCE).max(1));
        let start = |share| thread::Builder::new().spawn_scoped(scope, move || in_turn(share));
        let started: Vec<_> = shares.map(|share| (share, start(share))).collect();
        started.into_iter().try_for_each(|(share, thread)| {
            let outcome = thread.ok().and_then(|thread| thread.join().ok());
            outcome.unwrap_or_else(|| in_turn(share))
        })
    })
}

pub(super) fn sync(path: &Path) -> Result<(), Error> {
    File::open(path)
        .and_then(|file| file.sync_all())
        .map_err(Error::io("sync", path))
}

//! The store on disk: read whole, and changed under a lock, all or nothing.

mod commit;
mod lock;
pub(crate) mod read;
mod sync;

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::error::Error;
use crate::inventory::Inventory;
use crate::issue::Outcome;
use crate::report::Report;
use lock::Lock;
pub use read::read_file;

/// The folders at the top of a store. Each folder inside one of them changes as a whole.
const TOP: [&str; 4] = ["ca", "keys", "nodes", "clients"];

/// One share of the items for each thread, since file operations cost about the same.
fn in_shares<T: Sync>(items: &[T]) -> impl IndexedParallelIterator<Item = &T> {
    (items.par_iter()).with_min_len(items.len() / rayon::current_num_threads())
}

/// A directory of CAs, node folders and client folders.
#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
}

impl Store {
    /// The store at `dir`, which need not exist yet.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// Its directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Reads every file, and writes nothing. A store that does not exist is empty.
    pub fn read(&self) -> Result<Inventory, Error> {
        let _lock = Lock::for_reading(&self.dir);
        read::store(&self.dir)
    }

    /// Finishes a change that was decided and then cut short, and says whether there was one.
    pub fn finish_interrupted(&self) -> Result<bool, Error> {
        let _lock = Lock::for_writing(&self.dir)?;
        commit::recover(&self.dir)
    }

    /// Locks the store, finishes any interrupted change, and durably writes what `change` makes
    /// of the files.
    pub fn update(
        &self,
        change: impl FnOnce(&Inventory) -> Result<Outcome, Error>,
    ) -> Result<Report, Error> {
        let _lock = Lock::for_writing(&self.dir)?;
        commit::recover(&self.dir)?;
        let before = read::store(&self.dir)?;
        before.require_listed()?;
        let Outcome { inventory, report } = change(&before)?;
        commit::commit(&self.dir, &before, &inventory)?;
        Ok(report)
    }
}

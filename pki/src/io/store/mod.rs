//! The store on disk: read whole, and changed under a lock, all or nothing.

mod commit;
mod in_place;
mod journal;
mod layout;
mod lock;
pub(crate) mod owner;
pub(crate) mod read;
mod receipt;
mod stage;
mod sync;

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::ca::issue::Outcome;
use crate::model::inventory::Inventory;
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

    /// A change that was decided and then cut short, as a plan: what it changes, how to finish
    /// it, and its steps. Until it is finished, [`Self::read`] may give folders from both sides.
    pub fn interrupted(&self) -> Option<Report> {
        let _lock = Lock::for_reading(&self.dir);
        receipt::unannounced(&self.dir).map(Report::into_unfinished)
    }

    /// The changes and steps of the last change that had steps.
    pub fn last_change(&self) -> Result<Option<Report>, Error> {
        match self.interrupted() {
            None => Ok(receipt::last(&self.dir)?.map(Report::into_repeat)),
            unfinished => Ok(unfinished),
        }
    }

    /// Finishes a change that was decided and then cut short, and says whether there was one.
    /// [`Self::last_change`] then has its steps.
    pub fn finish_interrupted(&self) -> Result<bool, Error> {
        Ok(self.finish_and_announce(Ok)?.is_some())
    }

    /// Like [`Self::finish_interrupted`], but gives the change's report to `announce`.
    pub fn finish_and_announce<T>(
        &self,
        announce: impl FnOnce(Report) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let _lock = Lock::for_writing(&self.dir)?;
        commit::recover(&self.dir)?;
        let finished = receipt::unannounced(&self.dir).map(|earlier| {
            let report = Report::new(&earlier.command, Timestamp::now()).after_finishing(earlier);
            self.announce(report, announce)
        });
        finished.transpose()
    }

    /// Locks the store, finishes any interrupted change, and durably writes what `change` makes
    /// of the files. The report begins with the interrupted change, and its steps.
    pub fn update(
        &self,
        change: impl FnOnce(&Inventory) -> Result<Outcome, Error>,
    ) -> Result<Report, Error> {
        self.update_and_announce(change, Ok)
    }

    /// Like [`Self::update`], but the change counts as interrupted until `announce` has succeeded,
    /// so that no kill loses its steps.
    pub fn update_and_announce<T>(
        &self,
        change: impl FnOnce(&Inventory) -> Result<Outcome, Error>,
        announce: impl FnOnce(Report) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _lock = Lock::for_writing(&self.dir)?;
        commit::recover(&self.dir)?;
        let before = read::store(&self.dir)?;
        before.require_listed()?;
        let Outcome { inventory, report } = change(&before)?;
        let report = match receipt::unannounced(&self.dir) {
            Some(earlier) => report.after_finishing(earlier),
            None => report,
        };
        commit::commit(&self.dir, &before, &inventory, &report)?;
        self.announce(report, announce)
    }

    fn announce<T>(
        &self,
        report: Report,
        announce: impl FnOnce(Report) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let has_steps = !report.steps.is_empty();
        announce(report).inspect(|_| receipt::mark_announced(&self.dir, has_steps))
    }
}

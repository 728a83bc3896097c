//! The store on disk: read whole, and changed under a lock, all or nothing.

mod commit;
#[cfg(feature = "age")]
mod encryption;
#[cfg(not(feature = "age"))]
#[path = "no_encryption.rs"]
mod encryption;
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
use crate::io::signers;
use crate::model::inventory::Inventory;
use crate::model::state::{self, State};
use crate::report::Report;
use crate::x509::crypto::PinPrompt;
use lock::Lock;
pub use read::read_file;

/// The folders at the top of a store. Each folder inside one of them changes as a whole.
const TOP: [&str; 5] = ["ca", "keys", "nodes", "clients", "requests"];

/// One share of the items for each thread, since file operations cost about the same.
fn in_shares<T: Sync>(items: &[T]) -> impl IndexedParallelIterator<Item = &T> {
    (items.par_iter()).with_min_len(items.len() / rayon::current_num_threads())
}

/// A directory of CAs, node folders and client folders.
///
/// The files that it hands out are ready for use: their key URIs are followed when there is
/// something to sign, and encrypted keys are decrypted in memory. It encrypts what it writes to the
/// recipients that the operation took from the cluster's `encrypt-to`.
#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
    identity_file: Option<PathBuf>,
    pin_prompt: Option<PinPrompt>,
}

impl Store {
    /// The store at `dir`, which need not exist yet.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            identity_file: None,
            pin_prompt: None,
        }
    }

    /// Decrypts with this age identity file, and not the one that `CERTSPAN_AGE_KEY_FILE` or
    /// `SOPS_AGE_KEY_FILE` names.
    #[must_use]
    pub fn identity_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.identity_file = Some(path.into());
        self
    }

    /// Has `prompt` asked for the PIN of a PKCS#11 token, by its label, if neither `pin-source`
    /// nor `CERTSPAN_PIN` gives one.
    #[must_use]
    pub fn pin_prompt(mut self, prompt: fn(&str) -> std::io::Result<String>) -> Self {
        self.pin_prompt = Some(prompt);
        self
    }

    /// Its directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Reads every file, and writes nothing. A store that does not exist is empty.
    ///
    /// With no identity, encrypted keys stay as they are. That does for [`plan`](crate::plan) and
    /// an audit; whatever needs a key refuses.
    pub fn read(&self) -> Result<Inventory, Error> {
        let _lock = Lock::for_reading(&self.dir);
        Ok(self.open()?.1)
    }

    /// The files as they are on disk, and as they are used.
    fn open(&self) -> Result<(encryption::Disk, Inventory), Error> {
        let files = read::store(&self.dir)?;
        let (disk, mut inventory) = encryption::open(files, self.identity_file.as_deref());
        inventory.access.is_stored = true;
        inventory.access.opener = Some(signers::opener(self.pin_prompt));
        Ok((disk, inventory))
    }

    /// Whether its record lists recipients.
    pub(crate) fn is_encrypted(&self) -> bool {
        let mut record = Inventory::new();
        let file = read::regular(&self.dir.join(state::PATH), u64::from(u32::MAX));
        read::add(&mut record, state::PATH.into(), file);
        !State::recipients(&record).is_empty()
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
        let lock = Lock::for_writing(&self.dir)?;
        commit::recover(&self.dir)?;
        let (disk, before) = self.open()?;
        before.require_listed()?;
        let Outcome { inventory, report } = change(&before)?;
        let report = match receipt::unannounced(&self.dir) {
            Some(earlier) => report.after_finishing(earlier),
            None => report,
        };
        // A refusal changes nothing, not even a plain key that ought to be encrypted.
        if !report.refused || inventory.changes_from(&before).next().is_some() {
            let after = disk.after(&before, inventory)?;
            commit::commit(&self.dir, &disk.files, after, &report, lock.parents())?;
        }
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

//! An advisory lock on the store's directory itself, so that a kill leaves nothing to clean up.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::base::error::Error;

/// Long enough to outwait a reader or an ordinary run.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Lock {
    _held: File,
    /// The directories made for it, deepest first; they go again if nothing was written.
    created: Vec<PathBuf>,
}

impl Lock {
    /// Each folder is whole even without it, so a reader goes on if it cannot be had.
    pub(super) fn for_reading(dir: &Path) -> Option<Self> {
        let held = File::open(dir).ok().filter(|_| dir.is_dir())?;
        wait(|| held.try_lock_shared()).ok()?;
        Some(Self {
            _held: held,
            created: Vec::new(),
        })
    }

    pub(super) fn for_writing(dir: &Path) -> Result<Self, Error> {
        loop {
            let absent = dir
                .ancestors()
                .take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists());
            let created: Vec<_> = absent.map(Path::to_owned).collect();
            super::owner::folders()
                .recursive(true)
                .create(dir)
                .map_err(Error::io("create", dir))?;
            let held = File::open(dir).map_err(Error::io("open", dir))?;
            wait(|| held.try_lock()).map_err(|error| match error {
                TryLockError::WouldBlock => Error::Locked {
                    path: dir.to_owned(),
                },
                TryLockError::Error(error) => Error::io("lock", dir)(error),
            })?;
            // The writer that we waited for may have removed the empty directory.
            let locked = held.metadata().map_err(Error::io("inspect", dir))?;
            if fs::metadata(dir).is_ok_and(|now| now.ino() == locked.ino()) {
                return Ok(Self {
                    _held: held,
                    created,
                });
            }
        }
    }

    /// The directories that gained an entry for it, which a commit must sync too.
    pub(super) fn parents(&self) -> Vec<PathBuf> {
        self.created.iter().map(|dir| dir.join("..")).collect()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Fails, as it should, on a directory with anything in it.
        let _ = self.created.iter().try_for_each(fs::remove_dir);
    }
}

fn wait(try_lock: impl Fn() -> Result<(), TryLockError>) -> Result<(), TryLockError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20))
            }
            settled => return settled,
        }
    }
}

//! Replacing the files of a running server, so that the change can be undone until it is proved.
//!
//! A file's successor and its predecessor lie beside it under hidden names. So a key stays on its
//! file system, and a container that has the folder mounted sees the change. A predecessor that is
//! still there is all that a later run needs, to know that the change was never proved.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::io::store::read;
use crate::model::inventory::{File, MAX_FILE_BYTES};

const NEXT: &str = "next";
const OLD: &str = "old";
/// In the place of [`OLD`], where there was no file.
const NONE: &str = "none";

/// Where a path leads. A link stays, and its target is replaced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target(PathBuf);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) user: u32,
    pub(crate) group: u32,
    pub(crate) mode: u32,
}

impl Target {
    pub(crate) fn of(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self(fs::canonicalize(path).unwrap_or_else(|_| {
            let path =
                fs::read_link(path).map_or(path.to_owned(), |to| path.with_file_name("").join(to));
            let folder = path
                .parent()
                .and_then(|folder| fs::canonicalize(folder).ok());
            (folder.zip(path.file_name())).map_or(path.clone(), |(folder, name)| folder.join(name))
        }))
    }

    pub(crate) fn read(&self) -> Result<Option<File>, Error> {
        match read::regular(&self.0, MAX_FILE_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map(Some).map_err(Error::io("read", &self.0)),
        }
    }

    pub(crate) fn access(&self) -> Option<Access> {
        fs::metadata(&self.0).ok().map(|file| Access {
            user: file.uid(),
            group: file.gid(),
            mode: file.mode() & 0o777,
        })
    }

    pub(crate) fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.0).ok()?.modified().ok()
    }

    pub(crate) fn is_unproved(&self) -> bool {
        self.beside(OLD).exists() || self.beside(NONE).exists()
    }

    /// What it held before a change that is not yet proved.
    pub(crate) fn predecessor(&self) -> Option<File> {
        read::regular(&self.beside(OLD), MAX_FILE_BYTES).ok()
    }

    pub(crate) fn stage(&self, file: &File, access: Access) -> Result<(), Error> {
        self.discard();
        let write = || {
            make_folder(self.folder())?;
            let mut next = (OpenOptions::new().write(true).create_new(true).mode(0o600))
                .open(self.beside(NEXT))?;
            next.write_all(file.bytes())?;
            fchown(&next, Some(access.user), Some(access.group))?;
            next.set_permissions(Permissions::from_mode(access.mode))?;
            next.sync_all()
        };
        write().map_err(Error::io("write", &self.0))
    }

    pub(crate) fn discard(&self) {
        let _ = fs::remove_file(self.beside(NEXT));
    }

    /// In place, so that no server seems to be older than the file.
    pub(crate) fn set_access(&self, access: Access) -> Result<(), Error> {
        chown(&self.0, Some(access.user), Some(access.group))
            .and_then(|()| fs::set_permissions(&self.0, Permissions::from_mode(access.mode)))
            .map_err(Error::io("set the owner and mode of", &self.0))
    }

    /// The oldest predecessor stays, since that one was the last to be proved.
    fn keep_predecessor(&self) -> io::Result<()> {
        // Its time must say when a server could first have read it.
        fs::File::open(self.beside(NEXT))?.set_modified(SystemTime::now())?;
        match self.0.exists() {
            _ if self.is_unproved() => Ok(()),
            true => fs::hard_link(&self.0, self.beside(OLD)),
            false => fs::write(self.beside(NONE), ""),
        }
    }

    fn forget_predecessor(&self) -> io::Result<()> {
        remove(&self.beside(OLD)).and(remove(&self.beside(NONE)))
    }

    fn restore(&self) -> io::Result<()> {
        match self.beside(NONE).exists() {
            true => remove(&self.0),
            false => fs::rename(self.beside(OLD), &self.0),
        }
    }

    fn beside(&self, kind: &str) -> PathBuf {
        let name = self.0.file_name().unwrap_or_default().display();
        self.0.with_file_name(format!(".{name}.certspan-{kind}"))
    }

    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }
}

/// Puts the staged files in place. Nothing comes between the renames, so a pair arrives together.
pub(crate) fn install(targets: &[&Target]) -> Result<(), Error> {
    each(targets, "keep a copy of", Target::keep_predecessor)?;
    each(targets, "replace", |target| {
        fs::rename(target.beside(NEXT), &target.0)
    })
}

pub(crate) fn commit(unproved: &[&Target]) -> Result<(), Error> {
    each(
        unproved,
        "remove the old copy of",
        Target::forget_predecessor,
    )
}

pub(crate) fn roll_back(unproved: &[&Target]) -> Result<(), Error> {
    each(unproved, "restore", Target::restore)?;
    commit(unproved)
}

/// Does `work` to each, and then makes it durable.
fn each(
    targets: &[&Target],
    action: &'static str,
    work: impl Fn(&Target) -> io::Result<()>,
) -> Result<(), Error> {
    for target in targets {
        work(target).map_err(Error::io(action, &target.0))?;
    }
    let sync = |folder| {
        fs::File::open(folder)
            .and_then(|open| open.sync_all())
            .map_err(Error::io("sync", folder))
    };
    distinct(targets.iter().map(|target| target.folder()))
        .into_iter()
        .try_for_each(sync)
}

/// Open to all whatever the umask, since each file has its own mode.
fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), make_folder)?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

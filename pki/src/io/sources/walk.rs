//! Lists and reads files without being led astray by links, pipes, devices or sheer size.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use walkdir::{DirEntry, WalkDir};

use crate::base::error::Error;
use crate::base::wiped::Wiped;
use crate::model::files::{self, Exposure, Files, Found, Item, Known, paths};

#[derive(Default)]
pub(super) struct Walker {
    pub(super) files: Vec<File>,
    /// Folders by device and inode, so that none is listed twice.
    seen: HashSet<(u64, u64)>,
}

pub(super) struct File {
    path: PathBuf,
    is_named: bool,
    is_link: bool,
}

impl Walker {
    pub(super) fn add(&mut self, root: &Path, sources: &mut Files) -> Result<(), Error> {
        if !fs::metadata(root)
            .map_err(Error::io("read", root))?
            .is_dir()
        {
            self.files.push(File::at(root.to_owned(), true));
            return Ok(());
        }
        let mut entries = WalkDir::new(root)
            .follow_links(true)
            .sort_by(|one, other| one.path().as_os_str().cmp(other.path().as_os_str()))
            .into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if !entry.file_type().is_dir() => self.files.push(File {
                    is_named: false,
                    is_link: entry.path_is_symlink(),
                    path: entry.into_path(),
                }),
                Ok(entry) if self.enters(&entry) => {
                    sources.folders.extend([paths::of(entry.path())])
                }
                Ok(_) => entries.skip_current_dir(),
                Err(error) => {
                    let path = paths::of(error.path().unwrap_or(root));
                    sources.folders.remove(&path);
                    // Without an I/O error it is a loop, which leads to nothing new.
                    if let Some(cause) = error.io_error() {
                        sources
                            .skipped
                            .push((path, format!("it cannot be read: {cause}")));
                    }
                }
            }
        }
        Ok(())
    }

    fn enters(&mut self, folder: &DirEntry) -> bool {
        let name = folder.file_name().as_encoded_bytes();
        // A mounted Secret keeps its files in `..data`, and links to each from the top.
        let is_hidden = name.starts_with(b"..") || name == b".git";
        let leads_up = || {
            let here = folder
                .path()
                .parent()
                .and_then(|here| here.canonicalize().ok());
            (here.zip(folder.path().canonicalize().ok()))
                .is_some_and(|(here, to)| here.starts_with(to))
        };
        let is_detour =
            folder.depth() > 0 && (is_hidden || (folder.path_is_symlink() && leads_up()));
        !is_detour
            && (folder.metadata()).is_ok_and(|found| self.seen.insert((found.dev(), found.ino())))
    }
}

impl File {
    pub(super) fn referenced(path: &str) -> Option<Self> {
        let is_absent =
            fs::metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        (!is_absent).then(|| Self::at(path.into(), false))
    }

    pub(super) fn at(path: PathBuf, is_named: bool) -> Self {
        Self {
            is_link: path.is_symlink(),
            path,
            is_named,
        }
    }

    pub(super) fn read(&self, known: Known) -> Result<Found, Error> {
        let path = paths::of(&self.path);
        let (start, rest, metadata) = match self.open() {
            Ok(opened) => opened,
            Err(error) => return Ok(unread(path, &error)),
        };
        let item = Item {
            is_named: self.is_named,
            ..Item::at(path, self.exposure(&metadata))
        };
        match files::is_past_limit(metadata.len(), &start) {
            true => past_limit(item.path, item.is_named, &start),
            false => read_on(item, &start, rest, known),
        }
    }

    /// Its start, which is all of it unless it is a large dump or past its limit, and the rest.
    pub(super) fn open(&self) -> io::Result<(Wiped, fs::File, Metadata)> {
        let metadata = fs::metadata(&self.path)?;
        // A named pipe is how a shell hands over `<(kubectl get ...)`.
        let is_pipe = self.is_named && metadata.file_type().is_fifo();
        if !metadata.is_file() && !is_pipe {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Opening a pipe would otherwise wait for a writer that may never come.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = fs::File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
        if is_pipe {
            rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        }
        // Files under /proc claim to be empty, and some never end.
        let size = (!is_pipe).then_some(metadata.len());
        Ok((start_of(&file, size)?, file, metadata))
    }

    fn exposure(&self, metadata: &Metadata) -> Option<Exposure> {
        let is_mounted = || {
            let target = self.path.canonicalize().unwrap_or_default();
            target
                .iter()
                .any(|name| name.as_encoded_bytes().starts_with(b".."))
        };
        metadata.is_file().then(|| Exposure {
            mode: metadata.mode() & 0o777,
            is_mounted_secret: self.is_link && is_mounted(),
        })
    }
}

/// What [`Found::read_any`] takes as the start. A stream has no `size`.
pub(super) fn start_of(mut file: impl Read, size: Option<u64>) -> io::Result<Wiped> {
    let head = size.unwrap_or(u64::MAX).min(files::HEAD as u64);
    let mut bytes = Wiped::with_capacity(head as usize + 32);
    file.by_ref().take(head).read_to_end(&mut bytes)?;
    if size.is_none_or(|size| size > head && !files::is_past_limit(size, &bytes)) {
        let most = files::limit(&bytes).min(files::WHOLE as u64) + 1;
        bytes.reserve_exact(size.map_or(0, |size| (size.min(most) - head) as usize + 1));
        file.take(most - head).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub(super) fn read_on(
    item: Item,
    start: &[u8],
    rest: impl Read,
    known: Known,
) -> Result<Found, Error> {
    let (path, is_named) = (item.path.clone(), item.is_named);
    match Found::read_any(item, start, rest, known) {
        Ok(found) => Ok(found),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            past_limit(path, is_named, start)
        }
        Err(error) => Ok(unread(path, &error)),
    }
}

fn past_limit(path: String, is_named: bool, start: &[u8]) -> Result<Found, Error> {
    if is_named {
        return Err(files::past_limit(path, start));
    }
    let why = files::past_limit("it".into(), start).to_string();
    Ok(Found::unread(Item::at(path, None), why))
}

fn unread(path: String, error: &io::Error) -> Found {
    Found::unread(Item::at(path, None), format!("it cannot be read: {error}"))
}

//! Lists and reads files without being led astray by links, pipes, devices or sheer size.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use walkdir::{DirEntry, WalkDir};
use zeroize::Zeroizing;

use crate::base::error::Error;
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

    pub(super) fn read(&self) -> Result<Found, Error> {
        let path = paths::of(&self.path);
        let why = match self.bytes() {
            Ok((bytes, metadata)) => {
                let exposure = self.exposure(&metadata);
                if files::is_past_limit(metadata.len().max(bytes.len() as u64), &bytes) {
                    if self.is_named {
                        return Err(files::past_limit(path, &bytes));
                    }
                    files::past_limit("it".into(), &bytes).to_string()
                } else if self.is_named {
                    return Found::named(path, &bytes, exposure);
                } else {
                    return Ok(Found::read(
                        Item::at(path, exposure),
                        &bytes,
                        Known::default(),
                    ));
                }
            }
            Err(error) => format!("it cannot be read: {error}"),
        };
        Ok(Found::unread(Item::at(path, None), why))
    }

    /// Stops early at a file that is past its limit.
    pub(super) fn bytes(&self) -> io::Result<(Zeroizing<Vec<u8>>, Metadata)> {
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
        let size = if is_pipe { u64::MAX } else { metadata.len() };
        let head = size.min(files::HEAD as u64);
        let mut bytes = Zeroizing::new(Vec::with_capacity(head as usize + 32));
        (&file).take(head).read_to_end(&mut bytes)?;
        if size > head && (is_pipe || !files::is_past_limit(size, &bytes)) {
            let rest = files::limit(&bytes) + 1 - head;
            file.take(rest).read_to_end(&mut bytes)?;
        }
        Ok((bytes, metadata))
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

//! The files of a store, in memory.

mod access;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::base::error::Error;
use crate::base::wiped::Wiped;
pub(crate) use access::Access;
use access::Seal;

pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;

/// Followed by a digest: the base name of a CA that a rotation has set aside.
pub(crate) const RETIRED: &str = "retired";

/// The files of a store by path, like `nodes/cp1/server.crt`, wherever they are kept.
///
/// It holds private keys. They are wiped when the last copy is dropped, and never show in `Debug`.
#[derive(Clone, Default)]
pub struct Inventory {
    files: BTreeMap<String, File>,
    /// Files and folders that are there but could not be read, with the reason.
    unreadable: BTreeMap<String, String>,
    pub(crate) access: Access,
}

impl Inventory {
    /// An inventory with no files, as for a new cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a file.
    pub fn insert(&mut self, path: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.put(path, File::public(bytes).guarded());
    }

    /// Removes a file, if it is there.
    pub fn remove(&mut self, path: &str) {
        self.files.remove(path);
    }

    /// A file's content.
    pub fn get(&self, path: &str) -> Option<&[u8]> {
        self.file(path).map(File::bytes)
    }

    /// Every path and content, in order of path.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        (self.files.iter()).map(|(path, file)| (path.as_str(), file.bytes()))
    }

    /// The files below a folder like `nodes/cp1`, with paths relative to it.
    pub fn folder(&self, folder: &str) -> impl Iterator<Item = (&str, &[u8])> + use<'_> {
        let skip = folder.trim_end_matches('/').len() + 1;
        (self.below(folder)).map(move |(path, file)| (&path[skip..], file.bytes()))
    }

    pub(crate) fn put(&mut self, path: impl Into<String>, file: File) {
        self.files.insert(path.into(), file);
    }

    #[cfg(feature = "net")]
    pub(crate) fn rename(&mut self, from: &str, to: String) {
        if let Some(file) = self.files.remove(from) {
            self.files.insert(to, file);
        }
    }

    pub(crate) fn put_unreadable(&mut self, path: impl Into<String>, why: impl ToString) {
        self.unreadable.insert(path.into(), why.to_string());
    }

    pub(crate) fn file(&self, path: &str) -> Option<&File> {
        self.files.get(path)
    }

    /// Why `path`, or a folder above it, could not be read.
    pub(crate) fn why_unreadable(&self, path: &str) -> Option<&str> {
        let folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        (folders.chain([path])).find_map(|path| self.unreadable.get(path).map(String::as_str))
    }

    /// For a writer, which must not take a file that it cannot read for a missing one.
    pub(crate) fn read(&self, path: &str) -> Result<Option<&File>, Error> {
        match self.why_unreadable(path) {
            None => Ok(self.file(path)),
            Some(why) => Err(Error::Unusable {
                path: path.to_owned(),
                cause: format!("cannot be read: {why}"),
                help: "mount or restore it, or make it readable; if it is another user's, `chown` it to the store's owner".into(),
            }),
        }
    }

    /// A writer that cannot list a folder would take it for absent.
    pub(crate) fn require_listed(&self) -> Result<(), Error> {
        let mut folders = (self.unreadable.keys()).filter(|path| folder_of(path) == *path);
        folders.try_for_each(|folder| self.read(folder).map(drop))
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &File)> {
        self.files.iter().map(|(path, file)| (path.as_str(), file))
    }

    /// The files below a folder, with their whole paths.
    pub(crate) fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &File)> + use<'_> {
        let folder = folder.trim_end_matches('/');
        // '0' is the character after '/'.
        let range = self.files.range(format!("{folder}/")..format!("{folder}0"));
        range.map(|(path, file)| (path.as_str(), file))
    }

    /// The names of the folders in `ca`, `nodes` or `clients`.
    pub(crate) fn subfolders(&self, top: &str) -> Vec<&str> {
        let mut names: Vec<_> = (self.folder(top))
            .filter_map(|(path, _)| Some(path.split_once('/')?.0))
            .collect();
        names.dedup();
        names
    }

    /// The same files inside `folder`.
    pub(crate) fn moved_to(&self, folder: &str) -> Self {
        self.renamed(|path| match folder.trim_end_matches('/') {
            "" => Some(path.to_owned()),
            folder => Some(format!("{folder}/{path}")),
        })
    }

    /// The files inside `folder`, by their paths from there.
    pub(crate) fn moved_from(&self, folder: &str) -> Self {
        self.renamed(|path| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned()))
    }

    fn renamed(&self, rename: impl Fn(&str) -> Option<String>) -> Self {
        let files = (self.files.iter()).filter_map(|(p, file)| Some((rename(p)?, file.clone())));
        let rest = (self.unreadable.iter()).filter_map(|(p, why)| Some((rename(p)?, why.clone())));
        Self {
            files: files.collect(),
            unreadable: rest.collect(),
            access: Access::default(),
        }
    }

    /// Each path that differs from `before`, with its new file or none.
    pub(crate) fn changes_from<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a str, Option<&'a File>)> {
        let written = (self.files.iter())
            .filter(|(path, file)| before.file(path) != Some(file))
            .map(|(path, file)| (path.as_str(), Some(file)));
        let removed = (before.files.keys())
            .filter(|path| !self.files.contains_key(*path))
            .map(|path| (path.as_str(), None));
        written.chain(removed)
    }
}

impl fmt::Debug for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.files.keys()).finish()
    }
}

impl<P: Into<String>, B: Into<Vec<u8>>> FromIterator<(P, B)> for Inventory {
    fn from_iter<I: IntoIterator<Item = (P, B)>>(files: I) -> Self {
        let mut inventory = Self::new();
        for (path, bytes) in files {
            inventory.insert(path, bytes);
        }
        inventory
    }
}

/// `nodes/NAME`, `clients/NAME` or `ca/NAME`.
pub(crate) fn folder_of(path: &str) -> &str {
    path.match_indices('/')
        .nth(1)
        .map_or(path, |(at, _)| &path[..at])
}

/// A file's content, shared among its copies, and its permission bits.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct File {
    bytes: Arc<Wiped>,
    pub(crate) mode: u32,
    seal: Seal,
}

impl File {
    pub(crate) fn new(bytes: impl Into<Wiped>, mode: u32) -> Self {
        let bytes = Arc::new(bytes.into());
        let seal = Seal::of(&bytes);
        Self { bytes, mode, seal }
    }

    pub(crate) fn public(bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(bytes.into(), 0o644)
    }

    pub(crate) fn secret(bytes: impl Into<Wiped>) -> Self {
        Self::new(bytes, 0o600)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn is_world_readable(&self) -> bool {
        self.mode & 0o004 != 0
    }

    pub(crate) fn holds_key(&self) -> bool {
        let holds = |mark: &[u8]| memchr::memmem::find(&self.bytes, mark).is_some();
        holds(b"PRIVATE KEY") || holds(b"client-key-data")
    }

    /// Closed to other users if it holds a key.
    pub(crate) fn guarded(&self) -> Self {
        match self.holds_key() {
            true => self.made_secret(),
            false => self.clone(),
        }
    }

    pub(crate) fn made_secret(&self) -> Self {
        Self {
            mode: 0o600,
            ..self.clone()
        }
    }
}

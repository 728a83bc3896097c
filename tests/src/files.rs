//! A test's own files.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Command, certspan};

/// A temporary folder, removed on drop.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("certspan-").expect("a temporary folder"))
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file, and any folders above it.
    #[track_caller]
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Replaces every `old` in a file, which must hold it.
    #[track_caller]
    pub fn edit(&self, name: impl AsRef<Path>, old: &str, new: &str) {
        let text = self.read(&name);
        assert!(text.contains(old), "no {old:?} in:\n{text}");
        self.write(name, text.replace(old, new));
    }

    /// `certspan`, run in this folder and on the machine's own network: dial only loopback.
    pub fn certspan(&self, args: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> Command {
        certspan(args).dir(self.dir())
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// Copies what `from` holds into `to`, with permissions. Each file is replaced in one step.
#[track_caller]
pub fn copy_folder(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    let (from, to) = (from.as_ref(), to.as_ref());
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap_or_else(|error| panic!("{}: {error}", from.display())) {
        let entry = entry.unwrap();
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(entry.path(), target);
        } else {
            let staged = to.join(".copying");
            fs::copy(entry.path(), &staged).unwrap();
            fs::rename(staged, target).unwrap();
        }
    }
}

//! Reading the files and folders that a user names.

mod walk;

use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::base::error::Error;
use crate::base::progress::Stage;
use crate::model::files::{Bundles, Files, Item, Known, KubeconfigPaths, paths};

/// Something that the user named.
#[derive(Clone)]
pub(crate) enum Input {
    Path(PathBuf),
    Standard,
    Bytes {
        name: String,
        bytes: zeroize::Zeroizing<Vec<u8>>,
    },
}

pub(crate) fn read<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Result<Files, Error> {
    let (mut files, mut walker) = (Files::default(), walk::Walker::default());
    let bundles = Bundles::default();
    let known = bundles.known();
    for input in inputs {
        let item = Item {
            is_named: true,
            ..Item::at(input.path(), None)
        };
        match input {
            Input::Path(path) => walker.add(path, &mut files)?,
            Input::Bytes { bytes, .. } => {
                files.add(walk::read_on(item, bytes, io::empty(), known)?)
            }
            Input::Standard => {
                let start = walk::start_of(io::stdin(), None)
                    .map_err(Error::io("read", "standard input".as_ref()))?;
                files.add(walk::read_on(item, &start, io::stdin(), known)?);
            }
        }
    }
    let stage = Stage::begin("reading files", walker.files.len());
    let found = walker
        .files
        .par_iter()
        .map(|file| stage.step(file.read(known)));
    let found: Result<Vec<_>, _> = found.collect();
    found?.into_iter().for_each(|found| files.add(found));
    follow_references(&mut files);
    Ok(files)
}

/// Reads the files that kubeconfigs point to, but follows nothing that those point to.
fn follow_references(files: &mut Files) {
    let referenced = files.kubeconfigs.values().flat_map(KubeconfigPaths::paths);
    for path in referenced.cloned().collect::<Vec<_>>() {
        if files.items.contains_key(&path) {
            continue;
        }
        let known = std::mem::take(&mut files.kubeconfigs);
        add_referenced(files, &path);
        files.kubeconfigs = known;
    }
}

/// Reads a file that a setting names, or notes that its folder lacks it.
pub(crate) fn add_referenced(files: &mut Files, path: &str) {
    if let Some(Ok(found)) = walk::File::referenced(path).map(|file| file.read(Known::default())) {
        files.add(found);
    } else if Path::new(&paths::join(paths::parent(path), ".")).is_dir() {
        files.folders.insert(paths::parent(path).to_owned());
    }
}

/// A regular file's contents, cut short if it is past its limit.
pub(crate) fn bytes(path: &str) -> io::Result<zeroize::Zeroizing<Vec<u8>>> {
    let (mut start, ..) = walk::File::at(path.into(), false).open()?;
    Ok(std::mem::take(&mut *start).into())
}

impl Input {
    pub(crate) fn bytes(name: String, bytes: Vec<u8>) -> Self {
        Self::Bytes {
            name,
            bytes: bytes.into(),
        }
    }

    /// The path of its item, or of the folder that holds its items.
    pub(crate) fn path(&self) -> String {
        match self {
            Self::Path(path) => paths::of(path),
            Self::Standard => "stdin".into(),
            Self::Bytes { name, .. } => paths::of(Path::new(name)),
        }
    }
}

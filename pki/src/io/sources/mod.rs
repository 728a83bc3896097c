//! Reading the files and folders that a user names.

mod walk;

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::base::error::Error;
use crate::base::progress::Stage;
use crate::model::files::{Files, Found, KubeconfigPaths, paths};

/// Something that the user named.
#[derive(Clone)]
pub(crate) enum Input {
    Path(PathBuf),
    Bytes {
        name: String,
        bytes: zeroize::Zeroizing<Vec<u8>>,
    },
}

pub(crate) fn read<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Result<Files, Error> {
    let (mut files, mut walker) = (Files::default(), walk::Walker::default());
    for input in inputs {
        match input {
            Input::Path(path) => walker.add(path, &mut files)?,
            Input::Bytes { bytes, .. } => files.add(Found::named(input.path(), bytes, None)?),
        }
    }
    let stage = Stage::begin("reading files", walker.files.len());
    let found = walker.files.par_iter().map(|file| stage.step(file.read()));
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
        if let Some(Ok(mut found)) = walk::File::referenced(&path).map(|file| file.read()) {
            found.kubeconfigs.clear();
            files.add(found);
        } else if Path::new(&paths::join(paths::parent(&path), ".")).is_dir() {
            files.folders.insert(paths::parent(&path).to_owned());
        }
    }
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
            Self::Bytes { name, .. } => paths::of(Path::new(name)),
        }
    }
}

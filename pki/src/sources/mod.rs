//! Other tools' files: folders, PEM and DER, kubeconfigs, and dumps of Secrets and ConfigMaps.
//!
//! Whatever is found becomes an [`Item`] with a path. A value inside a file gets a path below
//! that file's, so that one set of layouts serves folders and dumps alike.

mod item;
mod kubernetes;
pub(crate) mod paths;
mod walk;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

pub(crate) use item::{Content, Item, MAX_DUMP_BYTES};
pub(crate) use kubernetes::{Kubeconfig, NESTED};

use crate::error::Error;
use crate::progress::Stage;
use crate::settings::Settings;
use item::Found;

#[derive(Default)]
pub(crate) struct Sources {
    /// By path. It has every file that was seen, even those that hold nothing for us.
    pub(crate) items: BTreeMap<String, Item>,
    pub(crate) kubeconfigs: Vec<Kubeconfig>,
    /// The folders that were listed whole, so that what they lack is known to be missing.
    pub(crate) folders: HashSet<String>,
    /// What was not read, and why.
    pub(crate) skipped: Vec<(String, String)>,
}

/// Something that the user named.
#[derive(Clone)]
pub(crate) enum Input {
    Path(PathBuf),
    Bytes {
        name: String,
        bytes: zeroize::Zeroizing<Vec<u8>>,
    },
}

impl Sources {
    pub(crate) fn read<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Result<Self, Error> {
        let mut sources = Self::default();
        let mut walker = walk::Walker::default();
        for input in inputs {
            match input {
                Input::Path(path) => walker.add(path, &mut sources)?,
                Input::Bytes { bytes, .. } => sources.add(Found::named(input.path(), bytes, None)?),
            }
        }
        let stage = Stage::begin("reading files", walker.files.len());
        let found = walker.files.par_iter().map(|file| stage.step(file.read()));
        let found: Result<Vec<_>, _> = found.collect();
        found?.into_iter().for_each(|found| sources.add(found));
        sources.follow_references();
        Ok(sources)
    }

    pub(crate) fn starting_with(&self, prefix: String) -> impl Iterator<Item = &Item> {
        (self.items.range(prefix.clone()..).map(|(_, item)| item))
            .take_while(move |item| item.path.starts_with(&prefix))
    }

    /// The endpoint lists and proxy variables in every file of up to 16 MiB.
    #[cfg(feature = "net")]
    pub(crate) fn settings(&self) -> Vec<Settings> {
        self.settings_in(|_| true)
    }

    pub(crate) fn settings_in(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Settings> {
        let texts =
            (self.items.values()).filter_map(|item| Some((&item.path, item.settings.as_ref()?)));
        texts
            .filter(|(path, _)| is_wanted(path))
            .flat_map(|(path, text)| Settings::read(path, text))
            .collect()
    }

    fn add(&mut self, found: Found) {
        for item in found.items {
            if !self.items.get(&item.path).is_some_and(|held| held.is_named) {
                self.items.insert(item.path.clone(), item);
            }
        }
        self.kubeconfigs.extend(found.kubeconfigs);
        self.skipped.extend(found.skipped);
    }

    /// Reads the files that kubeconfigs point to, but follows nothing that those point to.
    fn follow_references(&mut self) {
        let referenced = self.kubeconfigs.iter().flat_map(Kubeconfig::paths);
        for path in referenced.cloned().collect::<Vec<_>>() {
            if self.items.contains_key(&path) {
                continue;
            }
            if let Some(Ok(mut found)) = walk::File::referenced(&path).map(|file| file.read()) {
                found.kubeconfigs.clear();
                self.add(found);
            } else if Path::new(&paths::join(paths::parent(&path), ".")).is_dir() {
                self.folders.insert(paths::parent(&path).to_owned());
            }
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

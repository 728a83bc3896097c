//! What a set of files holds, wherever it was read from: a store, folders, or dumps of Secrets.
//!
//! Each file is an [`Item`] with a path. A value inside a kubeconfig or a dump gets a path below
//! that file's, so that the same checks and layouts serve them all.

mod dump;
mod embedded;
mod item;
mod known;
pub(crate) mod paths;
mod stream;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;

pub(crate) use dump::{KubeconfigPaths, NESTED, embedded_path};
pub(crate) use item::{Content, Exposure, Found, HEAD, Item, MAX_DUMP_BYTES, WHOLE};
pub(crate) use item::{is_past_limit, limit, past_limit};
pub(crate) use known::{Bundles, Expected, Known};

use crate::base::progress::Stage;
use crate::model::inventory::Inventory;

#[derive(Default)]
pub(crate) struct Files {
    /// By path. It has every file that was seen, even those that hold nothing for us.
    pub(crate) items: BTreeMap<String, Item>,
    /// By path.
    pub(crate) kubeconfigs: BTreeMap<String, KubeconfigPaths>,
    /// The folders that were listed whole, so that what they lack is known to be missing.
    pub(crate) folders: HashSet<String>,
    /// What was not read, and why.
    pub(crate) skipped: Vec<(String, String)>,
}

impl Files {
    /// Reads `paths`, each with what it is expected to hold, and `shared`: bundles and revocation
    /// lists, of which every node has the same few.
    pub(crate) fn of_inventory(
        inventory: &Inventory,
        paths: &[(&str, Option<&Expected>)],
        shared: &[&str],
    ) -> Self {
        let bundles = Bundles::default();
        let read = |path: &str, expected| {
            let mut item = Item::at(path.to_owned(), None);
            if let Some(why) = inventory.why_unreadable(path) {
                return Some(Found::unread(item, format!("it cannot be read: {why}")));
            }
            let file = inventory.file(path)?;
            item.exposure = Some(Exposure {
                mode: file.mode,
                is_mounted_secret: false,
            });
            let bundles = Some(&bundles);
            Some(Found::read(item, file.bytes(), Known { bundles, expected }))
        };
        let stage = Stage::begin("reading certificates", paths.len());
        let own =
            (paths.par_iter()).filter_map(|(path, expected)| stage.step(read(path, *expected)));
        let shared = shared.par_iter().filter_map(|path| read(path, None));
        own.chain(shared).collect::<Vec<_>>().into()
    }

    /// Drops it on another thread, since a fleet's files take long to free.
    pub(crate) fn free(self) {
        rayon::spawn(|| drop(self));
    }

    pub(crate) fn starting_with(&self, prefix: String) -> impl Iterator<Item = &Item> {
        (self.items.range(prefix.clone()..).map(|(_, item)| item))
            .take_while(move |item| item.path.starts_with(&prefix))
    }

    /// The CAs that `--cacert` means by `path`: the file itself, a kubeconfig's current cluster's,
    /// or the only bundle inside any other document.
    pub(crate) fn trust_in(&self, path: &str) -> Option<&Item> {
        let file = self.items.get(path)?;
        if file.content != Content::Document {
            return Some(file);
        }
        if let Some(config) = self.kubeconfigs.get(path) {
            return self.items.get(&config.clusters.first()?.0);
        }
        let is_bundle = |item: &&Item| item.certificates().first().is_some_and(|one| one.is_ca());
        let mut bundles = self
            .starting_with(format!("{path}{NESTED}"))
            .filter(is_bundle);
        let first = bundles.next()?;
        (bundles.all(|other| other.certificates() == first.certificates())).then_some(first)
    }

    /// The paths that `--cert` and `--key` mean: for a kubeconfig, those of its current user.
    pub(crate) fn pair_in(&self, certificate: String, key: String) -> (String, String) {
        let user = |path: &str| self.kubeconfigs.get(path)?.users.first().cloned();
        (
            user(&certificate).map_or(certificate, |(own, _)| own),
            user(&key).and_then(|(_, own)| own).unwrap_or(key),
        )
    }

    /// Whether `path` is known not to exist, and was not merely left out.
    pub(crate) fn lacks(&self, path: &str) -> bool {
        !self.items.contains_key(path) && self.folders.contains(paths::parent(path))
    }

    pub(crate) fn add(&mut self, found: Found) {
        for item in found.items {
            match self.items.entry(item.path.clone()) {
                Entry::Occupied(held) if held.get().is_named => {}
                Entry::Occupied(mut held) => *held.get_mut() = item,
                Entry::Vacant(place) => _ = place.insert(item),
            }
        }
        let configs = found.kubeconfigs.into_iter();
        (self.kubeconfigs).extend(configs.map(|config| (config.path.clone(), config)));
        self.skipped.extend(found.skipped);
    }
}

/// For files of which none comes twice.
impl From<Vec<Found>> for Files {
    fn from(all: Vec<Found>) -> Self {
        let mut files = Self::default();
        let mut items = Vec::with_capacity(all.iter().map(|found| found.items.len()).sum());
        for mut found in all {
            items.extend(found.items.drain(..).map(|item| (item.path.clone(), item)));
            files.add(found);
        }
        // An item is large, and the map's own sort would move each many times.
        items.par_sort_by_cached_key(|(path, _)| path.clone());
        files.items = items.into_iter().collect();
        files
    }
}

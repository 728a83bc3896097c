//! A store's own folders among the files of an audit. The cluster file says all about those.

use std::collections::{HashMap, HashSet};

use crate::model::blueprint::{Blueprint, Folder};
use crate::model::files::{Files, paths};

/// Each of the blueprint's folders that is at hand, with where it is.
pub(super) fn find<'f>(blueprint: &Blueprint, files: &'f Files) -> Vec<(usize, &'f str)> {
    let indices: HashMap<_, _> = (blueprint.folders.iter().map(|f| f.path.as_str()))
        .zip(0..)
        .collect();
    let mut found = HashMap::new();
    for dir in &files.folders {
        let top = paths::file_name(paths::parent(dir));
        let index = indices.get(format!("{top}/{}", paths::file_name(dir)).as_str());
        let index = index.filter(|index| is_laid_out(&blueprint.folders[**index], dir, files));
        if let Some(index) = index {
            // Of several copies, the others are taken by their layout.
            let first: &mut &str = found.entry(*index).or_insert(dir.as_str());
            *first = std::cmp::min_by_key(*first, dir, |dir| (dir.len(), *dir));
        }
    }
    let mut found = Vec::from_iter(found);
    found.sort_unstable();
    found
}

/// A damaged folder of ours lacks a file or two. Another tool's, or a part of one, lacks more.
fn is_laid_out(folder: &Folder, dir: &str, files: &Files) -> bool {
    let is_there =
        |path: &str| (files.items).contains_key(&paths::join(dir, folder.relative(path)));
    let bundles = (folder.bundles.iter())
        .flat_map(|bundle| [&bundle.path].into_iter().chain(bundle.crl_among(is_there)));
    let wanted = bundles
        .map(String::as_str)
        .chain(folder.leaves.iter().map(|leaf| leaf.path()));
    let (held, lacking): (Vec<_>, Vec<_>) = wanted.partition(|path| is_there(path));
    lacking.len() <= 2 && held.len() >= lacking.len()
}

/// The files in those folders that the profile accounts for, but for its settings.
pub(super) fn claimed(blueprint: &Blueprint, found: &[(usize, &str)]) -> HashSet<String> {
    let claimed = found.iter().flat_map(|(index, dir)| {
        let folder = &blueprint.folders[*index];
        let mut names = blueprint.every_path(folder);
        for (path, _) in &folder.settings {
            names.remove(folder.relative(path));
        }
        let own_keys = folder
            .leaves
            .iter()
            .map(|leaf| leaf.packaging.own_key_path());
        names.extend(own_keys.map(|path| folder.relative(&path).to_owned()));
        names.into_iter().map(|name| paths::join(dir, &name))
    });
    claimed
        .chain(found.iter().map(|(_, dir)| (*dir).to_owned()))
        .collect()
}

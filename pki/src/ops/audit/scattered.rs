//! One namespace's Secrets and ConfigMaps, saved in several files.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::backups::Backups;
use crate::base::groups::Groups;
use crate::model::files::{Files, NESTED, paths};

/// Sets of folders like `FILE#/NAMESPACE` that are one namespace of one cluster, for the namespaces
/// that any of `marked` is in.
pub(super) fn namespaces<'a>(files: &'a Files, marked: &BTreeSet<&str>) -> Vec<Vec<&'a str>> {
    let wanted: HashSet<_> = marked
        .iter()
        .filter_map(|folder| namespace(folder))
        .collect();
    if wanted.is_empty() {
        return Vec::new();
    }
    let backups = Backups::find(files);
    let folders = (files.items.values())
        .filter(|item| !item.certificates().is_empty() && backups.holding(&item.path).is_none())
        .filter_map(|item| paths::above(&item.path).nth(2));
    let by_namespace: Groups<_, _> = (BTreeSet::from_iter(folders).into_iter())
        .filter_map(|folder| {
            Some((
                namespace(folder).filter(|name| wanted.contains(name))?,
                folder,
            ))
        })
        .collect();
    let mut sets = Vec::new();
    for (_, folders) in by_namespace {
        split(files, folders, 0, &mut sets);
    }
    sets
}

fn namespace(folder: &str) -> Option<&str> {
    Some(folder.split_once(NESTED)?.1).filter(|rest| !rest.contains('/'))
}

/// Files belong together unless they disagree about an object. Then they are two clusters, or two
/// times, and each folder at `depth` that takes part in that is taken by itself.
fn split<'a>(files: &Files, folders: Vec<&'a str>, depth: usize, sets: &mut Vec<Vec<&'a str>>) {
    let (mut holders, mut disputed) = (HashMap::new(), HashSet::new());
    let values = |folder: &'a str| {
        (files.starting_with(format!("{folder}/")))
            .filter(|item| !item.certificates().is_empty())
            .map(move |item| (&item.path[folder.len()..], item.certificates()))
    };
    for (name, held) in folders.iter().flat_map(|folder| values(folder)) {
        if *holders.entry(name).or_insert(held) != held {
            disputed.insert(name);
        }
    }
    let branches: Groups<_, _> = (folders.iter())
        .map(|folder| (folder.split('/').nth(depth), *folder))
        .collect();
    let mut together = Vec::new();
    for (step, branch) in branches {
        let mut held = branch.iter().flat_map(|folder| values(folder));
        match step.is_some() && held.any(|(name, _)| disputed.contains(name)) {
            true => split(files, branch, depth + 1, sets),
            false => together.extend(branch),
        }
    }
    sets.extend(Some(together).filter(|set| !set.is_empty()));
}

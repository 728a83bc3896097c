//! What each file is for, so that no advice makes a CA or a shared key anew.

use std::collections::{HashMap, HashSet};

use super::Presented;
use crate::audit::survey::Survey;
use crate::checks::files::{FileKind, is_authority};
use crate::sources::{Content, paths};

/// By path, whether the file is there or not.
pub(super) struct Kinds(HashMap<String, FileKind>);

impl Kinds {
    /// What comes later outranks what came before.
    pub(super) fn new(survey: &Survey<'_>, leaves: &[Presented<'_>]) -> Self {
        let mut kinds = HashMap::new();
        for presented in leaves {
            let kind = match (presented.leaf.usage, FileKind::holding(&presented.chain)) {
                (Some(_), FileKind::Unknown) => FileKind::Leaf,
                (_, kind) => kind,
            };
            kinds.extend(presented.leaf.key.clone().map(|key| (key, kind.key())));
            kinds.insert(paths::file_of(presented.path()).to_owned(), kind);
            kinds.insert(presented.path().to_owned(), kind);
        }
        // A dump holds all kinds at once.
        let kubeconfigs: HashSet<_> = survey.kubeconfigs().map(|config| &config.path).collect();
        let is_document = |path: &String| {
            (survey.sources.items.get(path)).is_some_and(|item| item.content == Content::Document)
        };
        kinds.retain(|path, _| kubeconfigs.contains(path) || !is_document(path));
        for site in &survey.sites {
            let layout = site.layout;
            let configs = layout.kubeconfigs.iter().flat_map(|rule| &rule.files);
            let leaves = configs.chain(layout.leaves.iter().map(|rule| &rule.file));
            kinds.extend(leaves.map(|file| (site.path(file), FileKind::Leaf)));
            let cas = layout.cas.iter().flat_map(|ca| &ca.files);
            kinds.extend(cas.map(|file| (site.path(file), FileKind::Bundle)));
            for pair in &layout.key_pairs {
                kinds.insert(site.path(&pair.key), FileKind::SharedKey);
                kinds.insert(site.path(&pair.public_key), FileKind::SharedPublicKey);
            }
        }
        let mut ca_keys = HashSet::new();
        for bundle in survey.bundles.values() {
            kinds.insert(bundle.item.path.clone(), FileKind::Bundle);
            kinds.extend(bundle.key.map(|key| (key.path.clone(), FileKind::CaKey)));
            let cas = bundle.item.certificates().iter();
            ca_keys.extend(cas.filter(|ca| is_authority(ca)).map(|ca| ca.public_key()));
        }
        for item in survey.sources.items.values() {
            if item.key.as_ref().is_ok_and(|key| ca_keys.contains(key)) {
                kinds.entry(item.path.clone()).or_insert(FileKind::CaKey);
            }
        }
        Self(kinds)
    }

    pub(super) fn of(&self, path: &str) -> FileKind {
        self.0.get(path).copied().unwrap_or(FileKind::Unknown)
    }
}

//! Keys that do not fit, cannot be loaded, or can be read by others.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::findings::{self, LEAF_FIRST, blank, damaged, out_of_order};
use super::{Findings, Review};
use crate::base::text::shell_word;
use crate::model::files::{Content, Item, NESTED, paths};
use crate::model::topology::{FileKind, FileRef, NamedBy, is_authority};
use crate::report::{Finding, Severity};
use crate::x509::DamageKind;
use crate::x509::crypto::{KeyError, PublicKey};

pub(super) fn check(review: &Review, findings: &mut Findings) {
    let pairing = Pairing {
        review,
        holders: OnceLock::new(),
    };
    for presented in &review.leaves {
        let (pair, kind) = (presented.pair, presented.kind());
        if let Some((item, position)) = presented.item.zip(presented.misplaced) {
            findings.add(out_of_order(&pair.certificate, item, position, LEAF_FIRST));
        }
        let Some(key) = &pair.key else { continue };
        let unusable = unusable(review, key, kind.key(), true, findings);
        let flaws = (unusable.into_iter()).chain(pairing.mismatch(&pair.certificate, key, kind));
        let missing = super::certificates::missing(review, key, kind.key(), findings);
        for flaw in flaws.chain(missing) {
            findings.add(match pair.is_key_node_made {
                true => flaw.fix(new_key_on_its_node(key)),
                false => flaw,
            });
        }
    }
    for bundle in &review.topology.bundles {
        let Some(item) = review.item(&bundle.file) else {
            continue;
        };
        let signing = (bundle.key.as_ref()).and_then(|key| review.item(key)?.key.as_ref().ok());
        let all = || item.certificates().iter();
        let meant = (all().position(|one| Some(one.public_key()) == signing))
            .or_else(|| all().position(is_authority));
        // Only what signs with it cares about a bundle's order.
        let is_read_in_order = signing.is_some() || bundle.role.is_some();
        if let Some(position) = meant.filter(|position| *position > 0 && is_read_in_order) {
            let why = "kubeadm and its like take the first for the CA";
            findings.add_harmless(out_of_order(&bundle.file, item, position, why));
        }
        let mismatch = |key| pairing.mismatch(&bundle.file, key, FileKind::Bundle);
        (bundle.key.iter().filter_map(mismatch)).for_each(|flaw| findings.add_harmless(flaw));
    }
    let topology = review.topology;
    let signing =
        (topology.bundles.iter()).filter_map(|b| Some((b.key.as_ref()?, FileKind::CaKey)));
    for (key, kind) in signing.chain(topology.others.iter().map(|(file, kind)| (file, *kind))) {
        let missing = super::certificates::missing(review, key, kind, findings);
        for flaw in
            (unusable(review, key, kind, key.is_loaded, findings).into_iter()).chain(missing)
        {
            findings.add_harmless(flaw);
        }
    }
}

fn new_key_on_its_node(key: &FileRef) -> String {
    let node = shell_word(key.origin.who());
    format!(
        "this key was made on its node. Restore it; or run `certspan csr --rekey --node {node}` \
         there, `certspan issue --csr DIR` with those requests, and `certspan csr --node {node} \
         --install FOLDER` with a copy of {}",
        key.origin.folder.as_deref().unwrap_or_default()
    )
}

/// Why Go would not load a key file. That others can read it is reported on the way.
pub(super) fn unusable(
    review: &Review,
    file: &FileRef,
    kind: FileKind,
    is_served: bool,
    findings: &mut Findings,
) -> Vec<Finding> {
    let Some(item) = review.item(file) else {
        return Vec::new();
    };
    if let Some(exposure) = item.exposure.filter(|_| item.key.is_ok()) {
        findings::exposed(file, kind, exposure).map(|flaw| findings.add_harmless(flaw));
    }
    let severity = |idle| if is_served { Severity::Error } else { idle };
    match (&item.key, &item.content) {
        _ if file.named_by == NamedBy::Backup => Vec::new(),
        (_, Content::Broken(damage)) => vec![damaged(&file.origin, item, Severity::Error, damage)],
        // One that shares a file with its certificate shares that one's finding.
        (Ok(_), _) if !item.file.damage.is_empty() => Vec::new(),
        (Ok(_), _) => (item.key_damage.iter())
            .map(|damage| match damage.kind {
                DamageKind::Der if !file.is_loaded => {
                    damaged(&file.origin, item, Severity::Note, damage)
                }
                _ => damaged(&file.origin, item, severity(Severity::Warning), damage),
            })
            .collect(),
        (Err(KeyError::Absent), content) if is_served && *content != Content::Unread => {
            vec![blank(file, Some(item), kind, "key")]
        }
        (Err(KeyError::Absent), _) => Vec::new(),
        (Err(KeyError::Sealed), _) if is_served && !is_in_store(file) => {
            vec![findings::sealed(&file.origin)]
        }
        (Err(KeyError::Sealed), _) => {
            findings.sealed.push(file.origin.name.clone());
            Vec::new()
        }
        (Err(error @ KeyError::Unsupported(_)), _) if !is_served => {
            findings.skip(&file.origin.name, error.to_string());
            Vec::new()
        }
        (Err(error), _) => {
            let idle = match error {
                KeyError::Encrypted => Severity::Note,
                _ => Severity::Warning,
            };
            vec![findings::unloadable(
                &file.origin,
                kind,
                is_plain(item),
                severity(idle),
                error,
            )]
        }
    }
}

/// Whether it lies where a store keeps files. An audit of paths knows that only by their names.
pub(super) fn is_in_store(file: &FileRef) -> bool {
    let name = paths::file_of(&file.origin.name);
    // A node's installed file is read under its path in the store, and named by its own.
    let is_installed = file.named_by == NamedBy::Server || name != paths::file_of(&file.path);
    let mut folders = name.rsplit('/').skip(2);
    !is_installed && folders.any(|name| ["ca", "keys", "nodes", "clients"].contains(&name))
}

/// Whether it is a file of its own, with no certificate in it.
fn is_plain(item: &Item) -> bool {
    item.certificates().is_empty() && !item.path.contains(NESTED)
}

struct Pairing<'a> {
    review: &'a Review<'a>,
    /// The files that hold each key. Worked out only when there is advice to give.
    holders: OnceLock<HashMap<&'a PublicKey, Vec<&'a Item>>>,
}

impl<'a> Pairing<'a> {
    fn mismatch(&self, file: &FileRef, key_file: &FileRef, kind: FileKind) -> Option<Finding> {
        let (item, key_item) = (self.review.item(file)?, self.review.item(key_file)?);
        let (key, first) = (key_item.key.as_ref().ok()?, item.certificates().first()?);
        if item
            .certificates()
            .iter()
            .any(|one| one.public_key() == key)
        {
            return None;
        }
        let (wanted, origin) = (first.public_key(), &key_file.origin);
        let finding = findings::mismatch(&file.origin, wanted, origin, key, kind.key());
        // In a store's folder, `issue` mends it.
        let fitting = origin
            .folder
            .is_none()
            .then(|| self.holder(&file.path, wanted));
        let fix =
            (fitting.flatten()).and_then(|fitting| self.use_instead(item, key_item, fitting, kind));
        Some(match fix {
            Some(fix) => finding.fix(fix),
            None => finding,
        })
    }

    /// A file with the private half of `key`, beside `path` if there is one.
    fn holder(&self, path: &str, key: &PublicKey) -> Option<&'a Item> {
        let holders = self.holders.get_or_init(|| {
            let mut holders = HashMap::<_, Vec<_>>::new();
            for item in self.review.files.items.values() {
                (item.key.iter()).for_each(|key| holders.entry(key).or_default().push(item));
            }
            holders
        });
        let holders = holders.get(key)?;
        let is_beside = |item: &&&Item| paths::parent(&item.path) == paths::parent(path);
        holders
            .iter()
            .take(100)
            .find(is_beside)
            .or(holders.first())
            .copied()
    }

    /// How to give `file` its `fitting` key, unless it is the certificate that is out of place.
    fn use_instead(
        &self,
        file: &Item,
        key_file: &Item,
        fitting: &Item,
        kind: FileKind,
    ) -> Option<String> {
        let (review, from, to) = (self.review, &fitting.path, &key_file.path);
        let mut pairs = (review
            .topology
            .pairs
            .iter()
            .map(|p| (&p.certificate, &p.key)))
        .chain(review.topology.bundles.iter().map(|b| (&b.file, &b.key)));
        let owner = pairs.find(|(_, key)| key.as_ref().is_some_and(|key| key.path == *from));
        let owners_key = owner
            .and_then(|(owner, _)| Some(review.item(owner)?.certificates().first()?.public_key()));
        if owners_key.is_some() && owners_key == key_file.key.as_ref().ok() {
            return Some(format!(
                "{from} is its key, and the two were exchanged: swap them back"
            ));
        }
        let mut below =
            (review.leaves.iter()).filter(|one| one.pair.trust.as_ref() == Some(&file.path));
        let is_in_place = match kind {
            FileKind::Leaf => owners_key != fitting.key.as_ref().ok(),
            _ => below.any(|presented| presented.is_trusted),
        };
        is_in_place.then(|| match is_plain(fitting) && is_plain(key_file) {
            true => format!(
                "{from} is its key: keep a copy of {to}, then run `cp {} {}`",
                shell_word(from),
                shell_word(to)
            ),
            false => format!("{from} has its key: keep a copy of {to}, then put that key in it"),
        })
    }
}

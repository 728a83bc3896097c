//! Keys that do not fit, cannot be loaded, or can be read by others.

use std::collections::HashSet;

use super::files::{blank, damaged, origin};
use super::{Findings, Review};
use crate::checks::files::is_authority;
use crate::checks::files::{self, FileKind};
use crate::crypto::KeyError;
use crate::report::{Finding, Severity};
use crate::sources::{Content, Item, NESTED, paths};
use crate::text::shell_word;
use crate::x509::{DamageKind, token_keys};

pub(super) fn check(review: &Review<'_>, findings: &mut Findings) {
    let survey = review.survey;
    let mut served = HashSet::new();
    for presented in &review.leaves {
        if let Some(position) = presented.misplaced {
            findings.add(out_of_order(
                presented.leaf.item,
                position,
                files::LEAF_FIRST,
            ));
        }
        if let Some(key) = presented.key {
            served.insert(&key.path);
            pair(review, presented.leaf.item, key, findings);
        }
    }
    for bundle in survey.bundles.values() {
        let certificates = bundle.item.certificates();
        let signing = bundle.key.and_then(|item| item.key.as_ref().ok());
        let meant = (certificates
            .iter()
            .position(|one| Some(one.public_key()) == signing))
        .or_else(|| certificates.iter().position(is_authority));
        // Only what signs with it cares about a bundle's order.
        let is_read_in_order = signing.is_some() || bundle.role.is_some();
        if let Some(position) = meant.filter(|position| *position > 0 && is_read_in_order) {
            findings.add(out_of_order(
                bundle.item,
                position,
                "kubeadm and its like take the first for the CA",
            ));
        }
        if let Some(key) = bundle.key {
            served.extend(bundle.role.map(|_| &key.path));
            pair(review, bundle.item, key, findings);
        }
    }
    for site in &survey.sites {
        for rule in &site.layout.key_pairs {
            let (key, public) = (site.item(&rule.key), site.item(&rule.public_key));
            served.extend(key.map(|key| &key.path));
            if let Some((key, public)) = key.zip(public) {
                bare_pair(review, key, public, findings);
            }
        }
    }
    for item in survey.sources.items.values() {
        if !survey.is_left_out(&item.path) {
            loadable(review, item, served.contains(&item.path), findings);
        }
        if let Some(finding) = exposure(review, item) {
            findings.add(finding);
        }
    }
}

fn pair(review: &Review<'_>, file: &Item, key_file: &Item, findings: &mut Findings) {
    let (Ok(key), [first, ..]) = (&key_file.key, file.certificates()) else {
        return;
    };
    if file
        .certificates()
        .iter()
        .any(|certificate| certificate.public_key() == key)
    {
        return;
    }
    let kind = review.kind_of(&file.path).key();
    let finding = files::mismatch(
        &origin(file),
        first.public_key(),
        &origin(key_file),
        key,
        kind,
    );
    let fitting = review.survey.index.key_for(&file.path, first.public_key());
    let fix = fitting.and_then(|fitting| use_instead(review, file, key_file, fitting));
    findings.add(match fix {
        Some(fix) => finding.fix(fix),
        None => finding,
    });
}

/// How to give `file` its `fitting` key, unless it is the certificate that is out of place.
fn use_instead(
    review: &Review<'_>,
    file: &Item,
    key_file: &Item,
    fitting: &Item,
) -> Option<String> {
    let (from, to) = (&fitting.path, &key_file.path);
    let bundles = review.survey.bundles.values();
    let mut pairs = (review.leaves.iter().map(|p| (p.leaf.item, p.key)))
        .chain(bundles.map(|bundle| (bundle.item, bundle.key)));
    let owner = pairs.find(|(_, key)| key.is_some_and(|key| key.path == *from));
    let owners_key = owner.and_then(|(owner, _)| Some(owner.certificates().first()?.public_key()));
    if owners_key.is_some() && owners_key == key_file.key.as_ref().ok() {
        return Some(format!(
            "{from} is its key, and the two were exchanged: swap them back"
        ));
    }
    let mut below = (review.leaves.iter())
        .filter(|presented| presented.leaf.trust.is_some_and(|ca| ca.path == file.path));
    let is_in_place = match review.kind_of(&file.path) {
        FileKind::Leaf => owners_key != fitting.key.as_ref().ok(),
        _ => below.any(|presented| presented.is_trusted),
    };
    let is_plain = |item: &Item| item.certificates().is_empty() && !item.path.contains(NESTED);
    is_in_place.then(|| match is_plain(fitting) && is_plain(key_file) {
        true => format!(
            "{from} is its key: keep a copy of {to}, then run `cp {} {}`",
            shell_word(from),
            shell_word(to)
        ),
        false => format!("{from} has its key: keep a copy of {to}, then put that key in it"),
    })
}

fn bare_pair(review: &Review<'_>, key_file: &Item, public: &Item, findings: &mut Findings) {
    let (bare, private) = (&public.public_keys, public.key.as_ref().ok());
    let held = token_keys(bare, public.certificates(), private, public.is_sec1);
    match (&key_file.key, held.first()) {
        (_, None) if public.content != Content::Unread => {
            findings.add(blank(review, public, "public key"))
        }
        (Ok(key), Some(first)) if !held.contains(&key) => {
            let (from, to) = (shell_word(&key_file.path), shell_word(&public.path));
            let fix = format!(
                "if the other nodes sign with another key, copy theirs here. If not, add this one \
                 with `(echo; openssl pkey -in {from} -pubout) >> {to}`, which keeps the tokens in \
                 use valid, and restart the API server"
            );
            findings.add(
                files::mismatch(
                    &origin(public),
                    first,
                    &origin(key_file),
                    key,
                    FileKind::SharedKey,
                )
                .logged_as("invalid bearer token")
                .fix(fix),
            );
        }
        _ => {}
    }
}

fn out_of_order(file: &Item, position: usize, why: &str) -> Finding {
    files::out_of_order(&origin(file), file.certificates(), position, why)
}

/// `is_served`: a server loads it, so it must be usable as it is.
fn loadable(review: &Review<'_>, item: &Item, is_served: bool, findings: &mut Findings) {
    let path = &item.path;
    let severity = |idle| if is_served { Severity::Error } else { idle };
    match &item.key {
        Ok(_) => {
            // One that shares a file with its certificate shares that one's finding.
            for damage in item
                .key_damage
                .iter()
                .filter(|_| item.file.damage.is_empty())
            {
                let is_der = damage.kind == DamageKind::Der;
                findings.add(damaged(
                    if is_der {
                        Severity::Note
                    } else {
                        severity(Severity::Warning)
                    },
                    item,
                    damage,
                ));
            }
        }
        Err(KeyError::Absent) if is_served && item.content.is_bare() => {
            findings.add(blank(review, item, "key"))
        }
        Err(KeyError::Absent) => {}
        Err(error @ KeyError::Unsupported(_)) if !is_served => {
            findings.skip(path, &error.to_string())
        }
        Err(error) => {
            let idle = match error {
                KeyError::Encrypted => Severity::Note,
                _ => Severity::Warning,
            };
            let is_alone = item.certificates().is_empty() && !path.contains(NESTED);
            let kind = review.kind_of(path).key();
            findings.add(files::unloadable(
                &origin(item),
                kind,
                is_alone,
                severity(idle),
                error,
            ));
        }
    }
}

fn exposure(review: &Review<'_>, item: &Item) -> Option<Finding> {
    let exposure = (item.exposure).filter(|e| item.key.is_ok() && e.mode & 0o044 != 0)?;
    let file = paths::file_of(&item.path);
    files::exposed(
        file,
        review.kind_of(file),
        exposure.mode,
        exposure.is_mounted_secret,
    )
}

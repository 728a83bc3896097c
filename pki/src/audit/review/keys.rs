//! Keys that do not fit, cannot be loaded, or can be read by others.

use std::collections::HashSet;
use std::mem::discriminant;

use super::files::{blank, damaged};
use super::{Findings, Review};
use crate::audit::index::is_authority;
use crate::crypto::{KeyError, PublicKey};
use crate::report::{Code, Finding, Severity};
use crate::sources::{Content, Item, NESTED};
use crate::text::{hex, shell_word};
use crate::x509::{Certificate, DamageKind};

pub(super) fn check(review: &Review<'_>, findings: &mut Findings) {
    let survey = review.survey;
    let mut served = HashSet::new();
    for presented in &review.leaves {
        if let Some(position) = presented.misplaced {
            findings.add(out_of_order(
                presented.leaf.item,
                position,
                "Go takes the first for the leaf",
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
                bare_pair(key, public, findings);
            }
        }
    }
    for item in survey.sources.items.values() {
        loadable(item, served.contains(&item.path), findings);
        exposure(item, findings);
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
    let fix = match review.survey.index.key_for(&file.path, first.public_key()) {
        Some(fitting) => format!(
            "{} is its key: put that in the place of {}",
            fitting.path, key_file.path
        ),
        None => {
            "restore the key that it was issued for, or issue a certificate for this key".into()
        }
    };
    let logged_as = match discriminant(&key.kind()) == discriminant(&first.public_key().kind()) {
        true => MISMATCH,
        false => "tls: private key type does not match public key type",
    };
    findings.add(
        mismatch(file, first.public_key(), key_file, key)
            .logged_as(logged_as)
            .fix(fix),
    );
}

fn bare_pair(key_file: &Item, public: &Item, findings: &mut Findings) {
    // Kubernetes also takes the public key from a certificate or a private key.
    let mut held = public.public_keys.clone();
    held.extend(
        public
            .certificates()
            .iter()
            .map(Certificate::public_key)
            .chain(&public.key)
            .cloned(),
    );
    match (&key_file.key, held.first()) {
        (_, None) if public.content != Content::Unread => findings.add(blank(public, "public key")),
        (Ok(key), Some(first)) if !held.contains(key) => {
            let (from, to) = (shell_word(&key_file.path), shell_word(&public.path));
            let fix = format!(
                "restore the right half; if the key is right, run `openssl pkey -in {from} -pubout -out {to}`"
            );
            findings.add(
                mismatch(public, first, key_file, key)
                    .logged_as("invalid bearer token")
                    .fix(fix),
            );
        }
        _ => {}
    }
}

fn mismatch(file: &Item, wanted: &PublicKey, key_file: &Item, held: &PublicKey) -> Finding {
    let describe = |key: &PublicKey| format!("{key} key {}", hex(&key.sha256()[..8]));
    let (path, key_path) = (&file.path, &key_file.path);
    Finding::error(
        Code::KeyMismatch,
        format!("{key_path} is not the key of {path}"),
    )
    .detail(format!("{path} is for {}", describe(wanted)))
    .detail(format!("{key_path} holds {}", describe(held)))
    .about([path, key_path])
    .evidence("wanted_key_sha256", hex(&wanted.sha256()))
    .evidence("held_key_sha256", hex(&held.sha256()))
}

fn out_of_order(file: &Item, position: usize, why: &str) -> Finding {
    let (path, number, certificates) = (&file.path, position + 1, file.certificates());
    let (first, meant) = (certificates[0].subject(), certificates[position].subject());
    Finding::error(
        Code::ChainOrder,
        format!("{path} has its certificates in the wrong order"),
    )
    .detail(format!("{why}, and that is {first}"))
    .detail(format!(
        "the one that is meant is certificate {number}, {meant}"
    ))
    .about([path])
    .logged_as(MISMATCH)
    .fix(format!(
        "move certificate {number} to the top of the file; do not make a new key"
    ))
    .evidence("position", number)
}

/// `is_served`: a server loads it, so it must be usable as it is.
fn loadable(item: &Item, is_served: bool, findings: &mut Findings) {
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
            findings.add(blank(item, "key"))
        }
        Err(KeyError::Absent) => {}
        Err(KeyError::Encrypted) => {
            let word = shell_word(path);
            let fix = format!(
                "if a server needs it, run `(umask 077; openssl pkey -in {word} -out plain.key) && mv plain.key {word}`"
            );
            let finding = Finding::new(
                Code::KeyEncrypted,
                severity(Severity::Note),
                format!("{path} has a passphrase"),
            )
            .detail("neither etcd nor Kubernetes can ask for one")
            .about([path]);
            findings.add(finding.logged_as(UNPARSABLE).fix(fix));
        }
        Err(error @ KeyError::Unsupported(_)) if !is_served => {
            findings.skip(path, &error.to_string())
        }
        Err(error) => {
            let finding = Finding::new(
                Code::FileDamaged,
                severity(Severity::Warning),
                format!("Go cannot load {path}"),
            )
            .detail(error.to_string())
            .about([path]);
            findings.add(
                finding
                    .logged_as(UNPARSABLE)
                    .fix("restore it from a backup, or issue a new key and certificate"),
            );
        }
    }
}

fn exposure(item: &Item, findings: &mut Findings) {
    let Some(exposure) = item.exposure.filter(|_| item.key.is_ok()) else {
        return;
    };
    let (severity, who) = match exposure.mode {
        mode if mode & 0o044 == 0 => return,
        _ if exposure.is_mounted_secret => (Severity::Note, "other users in the pod"),
        mode if mode & 0o004 == 0 => (Severity::Note, "its group"),
        _ => (Severity::Error, "every user"),
    };
    let (path, mode) = (
        item.path.split(NESTED).next().unwrap_or(&item.path),
        format!("{:04o}", exposure.mode),
    );
    let fix = match exposure.is_mounted_secret {
        true => "set the volume's defaultMode to 0400".into(),
        false => format!(
            "run `chmod 600 {}`, and replace the key if anyone may have read it",
            shell_word(path)
        ),
    };
    let finding = Finding::new(
        Code::KeyExposed,
        severity,
        format!("{who} can read the private key in {path}"),
    )
    .detail(format!("its mode is {mode}"))
    .about([path]);
    findings.add(finding.fix(fix).evidence("mode", mode));
}

const MISMATCH: &str = "tls: private key does not match public key";
const UNPARSABLE: &str = "tls: failed to parse private key";

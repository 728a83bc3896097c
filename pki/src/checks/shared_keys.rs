//! Keys that several nodes hold and no link uses: a CA's, and key pairs like kubeadm's `sa.key`.

use super::cluster_files::Reader;
use super::{Judge, Origin, files};
use crate::blueprint::{BundleSpec, KeyPairSpec};
use crate::crypto::PublicKey;
use crate::profile::Rules;
use crate::report::{Finding, Severity};
use crate::state::key_pair_path;
use crate::text::list;
use crate::x509::{read_all, read_certificates, read_key};

pub(super) fn check<'r>(
    judge: &mut Judge,
    profile: &Rules,
    readers: impl Iterator<Item = Reader<'r>>,
) {
    let (mut flaws, mut unreadable, mut uncompared) = (Vec::new(), Vec::new(), Vec::new());
    for reader in readers {
        let (folder, name) = (reader.folder, |path: &String| {
            reader.origin(path, false).name
        });
        for spec in &folder.bundles {
            ca_key(&reader, spec, &mut flaws);
        }
        for spec in &folder.key_pairs {
            let stored = key_pair_path(&profile.key_pairs[spec.rule].name);
            key_pair(&reader, spec, &stored, &mut flaws);
            uncompared.extend(
                reader
                    .inventory
                    .file(&stored)
                    .is_none()
                    .then(|| name(&spec.public_key)),
            );
        }
        let keys = (folder
            .bundles
            .iter()
            .filter_map(|spec| spec.ca_key.as_ref()))
        .chain(folder.key_pairs.iter().map(|spec| &spec.key));
        unreadable.extend(
            keys.filter(|path| reader.inventory.why_unreadable(path).is_some())
                .map(name),
        );
    }
    for flaw in flaws {
        judge.state(flaw);
    }
    if !unreadable.is_empty() {
        judge.skip(list(unreadable), "this user may not read such a key");
    }
    if !uncompared.is_empty() {
        let what = format!("whether {} is what the other nodes have", list(uncompared));
        judge.skip(what, "the store's key is not at hand");
    }
}

fn ca_key(reader: &Reader, spec: &BundleSpec, flaws: &mut Vec<Finding>) -> Option<()> {
    let path = spec.ca_key.as_ref()?;
    let held = public_half(reader, path, flaws)?;
    let bundle = read_certificates(reader.inventory.get(&spec.path)?).certificates;
    let wanted = bundle.first()?.public_key();
    let (file, key_file) = (reader.origin(&spec.path, false), reader.origin(path, false));
    flaws.extend((held != *wanted).then(|| files::mismatch(&file, wanted, &key_file, &held)));
    Some(())
}

fn key_pair(
    reader: &Reader,
    spec: &KeyPairSpec,
    stored: &str,
    flaws: &mut Vec<Finding>,
) -> Option<()> {
    let own = public_half(reader, &spec.key, flaws);
    let origin = reader.origin(&spec.public_key, false);
    let bytes = reader.file(&spec.public_key, &origin, flaws)?.bytes();
    let trusted = read_all(bytes).public_keys;
    let Some(first) = trusted.first() else {
        let is_empty = bytes.trim_ascii().is_empty();
        flaws.push(files::blank(&origin, "public key", is_empty));
        return None;
    };
    // The other nodes sign with the store's key, so a whole pair of its own is as wrong as half.
    let shared = (reader.inventory.get(stored)).and_then(|bytes| read_key(bytes).ok());
    let signers = [
        own.map(|key| (key, reader.origin(&spec.key, false))),
        shared.map(|file| {
            let name = stored.to_owned();
            let origin = Origin {
                name,
                ..origin.clone()
            };
            (file.key.public_key().clone(), origin)
        }),
    ];
    let (key, key_file) =
        (signers.into_iter().flatten()).find(|(key, _)| !trusted.contains(key))?;
    flaws.push(files::mismatch(&origin, first, &key_file, &key).logged_as("invalid bearer token"));
    Some(())
}

/// Someone who may not read a key can still judge the rest.
fn public_half(reader: &Reader, path: &str, flaws: &mut Vec<Finding>) -> Option<PublicKey> {
    if reader.inventory.why_unreadable(path).is_some() {
        return None;
    }
    let origin = reader.origin(path, false);
    let file = reader.file(path, &origin, flaws)?;
    flaws.extend(
        files::exposed(&origin.name, file.mode, false).filter(|_| file.is_world_readable()),
    );
    match read_key(file.bytes()) {
        Ok(found) => {
            let damage = found.damage.first();
            flaws.extend(damage.map(|damage| files::damaged(&origin, Severity::Error, damage)));
            Some(found.key.public_key().clone())
        }
        Err(error) => {
            flaws.push(files::unloadable(&origin, Severity::Error, &error));
            None
        }
    }
}

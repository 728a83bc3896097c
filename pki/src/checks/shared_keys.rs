//! Keys that several nodes hold and no link uses: a CA's, and key pairs like kubeadm's `sa.key`.

use super::cluster_files::Reader;
use super::files::FileKind;
use super::{Judge, Origin, files};
use crate::blueprint::{BundleSpec, KeyPairSpec};
use crate::crypto::PublicKey;
use crate::profile::Rules;
use crate::report::{Code, Finding, Severity};
use crate::state::key_pair_path;
use crate::text::list;
use crate::x509::{read_all, read_certificates, read_key, token_keys};

pub(super) fn check<'r>(
    judge: &mut Judge,
    profile: &Rules,
    readers: impl Iterator<Item = Reader<'r>> + Clone,
) {
    let mut found = Found::default();
    for reader in readers.clone() {
        for spec in &reader.folder.bundles {
            found.ca_key(&reader, spec);
        }
    }
    for (index, rule) in profile.key_pairs.iter().enumerate() {
        let stored = key_pair_path(&rule.name);
        let copies = readers.clone().filter_map(|reader| {
            let mut specs = reader.folder.key_pairs.iter();
            Some((specs.find(|spec| spec.rule == index)?, reader))
        });
        let (copies, before) = (Vec::from_iter(copies), found.flaws.len());
        for (spec, reader) in &copies {
            found.key_pair(reader, spec, &stored);
        }
        let flaws = &mut found.flaws[before..];
        if !flaws.is_empty()
            && let Some(fix) = unless_the_store_is_right(&copies, &stored)
        {
            let lost = flaws.iter_mut().filter(|f| f.code != Code::KeyExposed);
            lost.for_each(|flaw| flaw.fix.clone_from(&fix));
        }
    }
    for flaw in found.flaws {
        judge.state(flaw);
    }
    if !found.unreadable.is_empty() {
        judge.skip(list(found.unreadable), "this user may not read such a key");
    }
    if !found.uncompared.is_empty() {
        let files = list(found.uncompared);
        let what = format!("whether {files} is what the other nodes have");
        judge.skip(what, "the store's key is not at hand");
    }
}

/// `issue` spreads the key in `stored`, or makes a new one. This is the fix wherever that key is
/// not known to be the one in use.
fn unless_the_store_is_right(copies: &[(&KeyPairSpec, Reader)], stored: &str) -> Option<String> {
    let key_in = |reader: &Reader, path: &str| {
        let file = read_key(reader.inventory.get(path)?).ok()?;
        Some(file.key.public_key().clone())
    };
    let (spec, first) = copies.first()?;
    let name = first.folder.relative(&spec.key);
    let Some(ours) = key_in(first, stored) else {
        return Some(format!(
            "copy {name} and its public key from a control-plane node that works. Where the store \
             is, put that key in {stored} before anything is issued: a new key would void every token"
        ));
    };
    // One stray half does not count against the store; a pair, or all that is left of one, does.
    let votes = copies.iter().filter_map(|(spec, reader)| {
        let key = key_in(reader, &spec.key);
        let public = reader.inventory.get(&spec.public_key).unwrap_or_default();
        let trusted = read_all(public).public_keys;
        let agrees = match key {
            Some(key) if key == ours => true,
            Some(key) if trusted.contains(&key) => false,
            None if trusted.is_empty() => return None,
            _ => trusted.contains(&ours),
        };
        Some((agrees, reader.folder.name))
    });
    let (same, others): (Vec<_>, Vec<_>) = votes.partition(|(agrees, _)| *agrees);
    (!others.is_empty() && others.len() >= same.len()).then(|| {
        format!(
            "see which {name} the running API servers have. If it is not the store's, put theirs in \
             {stored} before anything is issued, since another key would void every token. Then \
             issue, and copy the folders of {}",
            list(others.iter().map(|(_, node)| node))
        )
    })
}

#[derive(Default)]
struct Found {
    flaws: Vec<Finding>,
    unreadable: Vec<String>,
    /// Public keys with no key of the store's to hold them to.
    uncompared: Vec<String>,
}

impl Found {
    fn ca_key(&mut self, reader: &Reader, spec: &BundleSpec) -> Option<()> {
        let (held, key_file) = self.public_half(reader, spec.ca_key.as_ref()?, FileKind::CaKey)?;
        let bundle = read_certificates(reader.inventory.get(&spec.path)?).certificates;
        let wanted = bundle.first()?.public_key();
        if held != *wanted {
            let file = reader.origin(&spec.path, false);
            self.flaws.push(files::mismatch(
                &file,
                wanted,
                &key_file,
                &held,
                FileKind::CaKey,
            ));
        }
        Some(())
    }

    fn key_pair(&mut self, reader: &Reader, spec: &KeyPairSpec, stored: &str) -> Option<()> {
        let own = self.public_half(reader, &spec.key, FileKind::SharedKey);
        let origin = reader.origin(&spec.public_key, false);
        let shared = reader.inventory.get(stored);
        if shared.is_none() {
            self.uncompared.push(origin.name.clone());
        }
        let file = reader.file(&spec.public_key, &origin, &mut self.flaws)?;
        let held = read_all(file.bytes());
        let private = held.key.as_ref().ok().map(|found| found.key.public_key());
        let certificates = &held.certificates.certificates;
        let trusted = token_keys(&held.public_keys, certificates, private, held.is_sec1);
        let Some(first) = trusted.first() else {
            let is_empty = file.bytes().trim_ascii().is_empty();
            self.flaws.push(files::blank(
                &origin,
                FileKind::SharedPublicKey,
                "public key",
                is_empty,
            ));
            return None;
        };
        // The other nodes sign with the store's key, so a whole pair of its own is as wrong as half.
        let shared = shared.and_then(|bytes| read_key(bytes).ok()).map(|file| {
            let name = stored.to_owned();
            (
                file.key.public_key().clone(),
                Origin {
                    name,
                    ..origin.clone()
                },
            )
        });
        let mut signers = own.into_iter().chain(shared);
        let (key, key_file) = signers.find(|(key, _)| !trusted.contains(&key))?;
        let mismatch = files::mismatch(&origin, first, &key_file, &key, FileKind::SharedKey);
        self.flaws.push(mismatch.logged_as("invalid bearer token"));
        Some(())
    }

    /// Someone who may not read a key can still judge the rest.
    fn public_half(
        &mut self,
        reader: &Reader,
        path: &str,
        kind: FileKind,
    ) -> Option<(PublicKey, Origin)> {
        let origin = reader.origin(path, false);
        if reader.inventory.why_unreadable(path).is_some() {
            self.unreadable.push(origin.name);
            return None;
        }
        let file = reader.file(path, &origin, &mut self.flaws)?;
        self.flaws
            .extend(files::open_in_folder(&origin, kind, file));
        match read_key(file.bytes()) {
            Ok(found) => {
                let damaged = |damage| files::damaged(&origin, Severity::Error, damage);
                self.flaws.extend(found.damage.first().map(damaged));
                Some((found.key.public_key().clone(), origin))
            }
            Err(error) => {
                self.flaws.push(files::unloadable(
                    &origin,
                    kind,
                    true,
                    Severity::Error,
                    &error,
                ));
                None
            }
        }
    }
}

//! What must change in a folder besides its leaves.

use std::collections::HashSet;

use super::key::LeafKey;
use super::leaf::LeafPlan;
use super::package::{bundle_of, package};
use super::plan::{Change, Inputs, Work};
use super::roster::Roster;
use super::settings::Renderer;
use super::shared::Shared;
use crate::base::error::Error;
use crate::ca::authority::{self, CURRENT, to_pem};
use crate::model::blueprint::{BundleSpec, Folder, LeafSpec};
use crate::model::inventory::File;
use crate::model::kubeconfig::Kubeconfig;
use crate::model::profile::Packaging;
use crate::model::state::key_pair_path;
use crate::report::{Action, ActionKind};
use crate::x509::{read_certificates, read_key};

/// New CAs and key pairs, and folders that leave.
pub(super) fn outside_folders(inputs: &Inputs, roster: &Roster) -> Vec<Change> {
    let mut changes = Changes::new(inputs, None);
    for ca in inputs.cas.iter().filter(|ca| ca.is_new) {
        changes.add(
            &authority::path(ca.name, CURRENT, "crt"),
            "a new CA",
            false,
            Work::Implied,
        );
    }
    for (path, _) in inputs
        .inventory
        .below("ca")
        .filter(|(path, _)| path.ends_with(".key"))
    {
        changes.protect(path);
    }
    for (index, rule) in inputs
        .blueprint
        .cluster
        .profile
        .key_pairs
        .iter()
        .enumerate()
    {
        let path = key_pair_path(&rule.name);
        match inputs.inventory.file(&path) {
            None => changes.add(&path, "new", false, Work::PrivateKey(index)),
            Some(_) => changes.protect(&path),
        }
    }
    for path in &roster.retired_folders {
        let mut theirs = (inputs.record.state.issued.iter()).filter(|i| i.holder == *path);
        let reason = match theirs.all(|issued| inputs.enforces_revocation(&issued.ca)) {
            true => "retired; its certificates are revoked",
            false => "retired; its certificates work until they expire",
        };
        changes.remove(path, reason);
    }
    changes.list
}

pub(super) fn changes(
    inputs: &Inputs,
    shared: &Shared,
    renderer: &Renderer,
    leaves: &[Option<Vec<LeafPlan>>],
    index: usize,
) -> Result<Vec<Change>, Error> {
    let folder = &inputs.blueprint.folders[index];
    let mut changes = Changes::new(inputs, Some(folder));
    for spec in &folder.bundles {
        changes.bundle(spec, shared)?;
    }
    for (spec, plan) in folder.leaves.iter().zip(leaves[index].iter().flatten()) {
        changes.leaf(folder, spec, plan)?;
    }
    for slot in &folder.copies {
        let (home, spec) = (
            &inputs.blueprint.folders[slot.folder],
            inputs.blueprint.leaf(*slot),
        );
        let plan = leaves[slot.folder].as_ref().map(|plans| &plans[slot.index]);
        let reason = format!("a copy of {}'s", home.name);
        for original in [spec.path(), spec.packaging.key_path()] {
            let path = format!("{}/{}", folder.path, home.relative(original));
            let is_key = original != spec.path();
            if is_key && plan.is_some_and(|plan| matches!(plan.key, LeafKey::Elsewhere(_))) {
                continue;
            }
            let is_changing = plan.is_some_and(|p| {
                p.reason.is_some()
                    && (!is_key || !matches!(p.key, LeafKey::Kept(..) | LeafKey::Sealed(..)))
            });
            match inputs.inventory.read(original)? {
                _ if is_changing => changes.add(&path, &reason, false, Work::Implied),
                Some(file) if is_key => {
                    changes.ensure(&path, file.made_secret(), &reason, false)?
                }
                Some(file) => changes.ensure(&path, file.clone(), &reason, false)?,
                None => {}
            }
        }
    }
    for spec in &folder.key_pairs {
        let reason = "the key pair that these nodes share";
        match &shared.key_pairs[spec.rule] {
            Some(pair) => {
                changes.ensure(&spec.key, pair.file.clone(), reason, true)?;
                match pair.public_file() {
                    Some(file) => changes.ensure(&spec.public_key, file, reason, true)?,
                    None => changes.require(&spec.public_key, reason)?,
                }
            }
            None => {
                changes.add(&spec.key, reason, true, Work::PrivateKey(spec.rule));
                changes.add(&spec.public_key, reason, true, Work::PublicKey(spec.rule));
            }
        }
    }
    let unlisted = (folder.bundles.iter()).filter(|b| inputs.cas[b.cas[0]].list_signer.is_none());
    let absent = Vec::from_iter(unlisted.filter_map(|b| Some(folder.relative(b.crl.as_ref()?))));
    for (path, rule) in &folder.settings {
        if let Some(file) = folder
            .node
            .map(|node| renderer.render(rule, node, &inputs.record.state, &absent))
            .transpose()?
            .flatten()
        {
            let old = inputs.inventory.get(path).unwrap_or_default();
            let changed = changed_settings(old, file.bytes());
            // etcd reads these only on its very first start.
            let restart =
                !rule.reloads && !changed.iter().all(|name| name.starts_with("ETCD_INITIAL_"));
            let reason = match rule.content {
                crate::model::profile::Content::Env(_) if !changed.is_empty() => {
                    format!("{} changed", crate::base::text::list(changed))
                }
                _ => "its settings changed".into(),
            };
            changes.ensure(path, file, &reason, restart)?;
        }
    }
    changes.sweep(folder);
    Ok(changes.list)
}

/// A folder that is left out still gets each revocation that its lists lack.
pub(super) fn revocations(
    inputs: &Inputs,
    shared: &Shared,
    index: usize,
) -> Result<Vec<Change>, Error> {
    let folder = &inputs.blueprint.folders[index];
    let mut changes = Changes::new(inputs, Some(folder));
    for spec in &folder.bundles {
        let list = &shared.lists[spec.cas[0]];
        let current = (spec.crl.as_ref()).and_then(|path| inputs.inventory.file(path));
        if !list.is_empty() && current.is_some_and(|file| !is_among(file, &list.complete)) {
            changes.revocation_list(spec, shared)?;
        }
    }
    Ok(changes.list)
}

fn is_among(file: &File, others: &[File]) -> bool {
    others.iter().any(|other| other.bytes() == file.bytes())
}

/// The names on the lines that only one side has.
fn changed_settings(old: &[u8], new: &[u8]) -> Vec<String> {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let only = |a: &str, b: &str| -> Vec<String> {
        let lines = a
            .lines()
            .filter(|line| b.lines().all(|other| other != *line));
        lines
            .map(|line| {
                line.split('=')
                    .next()
                    .unwrap_or_default()
                    .chars()
                    .take(64)
                    .collect()
            })
            .collect()
    };
    crate::base::groups::distinct([only(&new, &old), only(&old, &new)].concat())
}

struct Changes<'c> {
    inputs: &'c Inputs<'c>,
    folder: Option<&'c Folder<'c>>,
    list: Vec<Change>,
    wanted: HashSet<String>,
}

impl<'c> Changes<'c> {
    fn new(inputs: &'c Inputs<'c>, folder: Option<&'c Folder<'c>>) -> Self {
        Self {
            inputs,
            folder,
            list: Vec::new(),
            wanted: HashSet::new(),
        }
    }

    fn bundle(&mut self, spec: &BundleSpec, shared: &Shared) -> Result<(), Error> {
        let trusted = bundle_of(self.inputs, spec);
        let file = File::public(to_pem(trusted.iter().copied()));
        let old = self
            .inputs
            .inventory
            .get(&spec.path)
            .filter(|old| *old != file.bytes());
        let old = old
            .map(|old| read_certificates(old).certificates)
            .unwrap_or_default();
        let is_same_set = old.iter().collect::<HashSet<_>>() == trusted.iter().copied().collect();
        let reason = if is_same_set && !old.iter().eq(trusted.iter().copied()) {
            "its CAs are put in order"
        } else if is_same_set {
            "it is not as it was written"
        } else {
            "the trusted CAs change"
        };
        self.ensure(&spec.path, file, reason, !is_same_set && !spec.reloads)?;

        self.revocation_list(spec, shared)?;
        if let Some(path) = spec.signer.as_ref().filter(|_| trusted.len() > 1) {
            let file = File::public(to_pem(trusted.first().copied()));
            self.ensure(path, file, "the signing CA changes", false)?;
        }
        if let Some(path) = &spec.ca_key {
            let ca = &self.inputs.cas[spec.cas[0]];
            let stored = (self.inputs.inventory).file(&authority::path(ca.name, CURRENT, "key"));
            if stored.is_some_and(File::is_sealed) {
                return self.require(path, "the signing CA changes");
            }
            let key = ca.issuer.key.as_ref().ok_or_else(|| {
                let cause = format!(
                    "{path} needs the key of CA {:?}, which its signer keeps",
                    ca.name
                );
                Error::argument(cause, "set `external-ca = true`")
            })?;
            // An adopted file may hold the same key in another format.
            let same = self.inputs.inventory.read(path)?.filter(|file| {
                (read_key(file.bytes())
                    .ok()
                    .filter(|found| found.damage.is_empty()))
                .is_some_and(|found| found.key.public_key() == key.public_key())
            });
            let file = same.map_or_else(|| File::secret(key.to_pem()), File::made_secret);
            self.ensure(path, file, "the signing CA changes", true)?;
        }
        Ok(())
    }

    fn revocation_list(&mut self, spec: &BundleSpec, shared: &Shared) -> Result<(), Error> {
        let Some((path, note)) = spec.crl.as_ref().zip(spec.no_crl_note()) else {
            return Ok(());
        };
        let ca = &self.inputs.cas[spec.cas[0]];
        if ca.list_signer.is_none() {
            let text = format!(
                "CA {:?} only answers requests, so it gives no CRL.\n",
                ca.name
            );
            return self.ensure(&note, File::public(text), "its CA gives no CRL", false);
        }
        if self.inputs.inventory.file(&note).is_some() {
            self.remove(&note, "its CA gives a CRL now");
        }
        let (sound, reason) = (
            &shared.lists[spec.cas[0]].sound,
            "the revocation list changes",
        );
        let current = self.inputs.inventory.read(path)?;
        match current
            .filter(|file| is_among(file, sound))
            .or(sound.first())
        {
            Some(file) => self.ensure(path, file.clone(), reason, false)?,
            None => self.add(path, reason, false, Work::List(spec.cas[0])),
        }
        Ok(())
    }

    fn leaf(&mut self, folder: &Folder, spec: &LeafSpec, plan: &LeafPlan) -> Result<(), Error> {
        self.wanted.insert(spec.path().to_owned());
        let key_path = spec.packaging.key_path();
        if !matches!(plan.key, LeafKey::Elsewhere(_)) {
            self.wanted.insert(key_path.clone());
        }
        match (&spec.packaging, &plan.key, &plan.current) {
            _ if plan.reason.is_some() => {}
            (Packaging::Kubeconfig { path, .. }, key, Some(certificate)) => {
                let key = match key {
                    LeafKey::Kept(_, file) | LeafKey::Sealed(_, file) => Some(file),
                    _ => None,
                };
                let file = package(self.inputs, folder, spec, certificate, key);
                let old = self.inputs.inventory.get(path).unwrap_or_default();
                let parse = Kubeconfig::parse;
                match (old != file.bytes()).then(|| parse(old).change_to(&parse(file.bytes()))) {
                    Some(Some(reason)) => self.ensure(path, file, &reason, !spec.reloads)?,
                    _ => self.protect(path),
                }
            }
            _ => self.protect(key_path),
        }
        Ok(())
    }

    /// Takes out what the profile once put here, so that a change of role leaves no secret behind.
    fn sweep(&mut self, folder: &Folder) {
        let inventory = self.inputs.inventory;
        let strays: Vec<_> = inventory
            .below(&folder.path)
            .filter(|(path, _)| !self.wanted.contains(*path))
            .collect();
        if !strays.is_empty() {
            let ours = self.inputs.blueprint.every_path(folder);
            for (path, _) in strays
                .into_iter()
                .filter(|(path, _)| ours.contains(folder.relative(path)))
            {
                self.remove(path, "it no longer belongs here");
            }
        }
    }

    fn ensure(&mut self, path: &str, file: File, reason: &str, restart: bool) -> Result<(), Error> {
        self.wanted.insert(path.to_owned());
        match self.inputs.inventory.read(path)? {
            // Only a plan gets this far with one, and says that it could not compare.
            Some(old) if old.is_sealed() => {}
            Some(old) if old.bytes() == file.bytes() && file.is_world_readable() => {}
            Some(old) if old.bytes() == file.bytes() => self.protect(path),
            _ => self.add(path, reason, restart, Work::Write(file)),
        }
        Ok(())
    }

    /// For a plan that cannot know what belongs in `path`, since that follows from a sealed key.
    fn require(&mut self, path: &str, reason: &str) -> Result<(), Error> {
        self.wanted.insert(path.to_owned());
        if self.inputs.inventory.read(path)?.is_none() {
            self.add(path, reason, false, Work::Implied);
        }
        Ok(())
    }

    fn protect(&mut self, path: &str) {
        if let Some(file) = self
            .inputs
            .inventory
            .file(path)
            .filter(|file| file.is_world_readable())
        {
            self.add(
                path,
                "every user could read this secret",
                false,
                Work::Write(file.made_secret()),
            );
        }
    }

    fn add(&mut self, path: &str, reason: &str, restart: bool, work: Work) {
        let inventory = self.inputs.inventory;
        let (action, reason) = match (inventory.file(path), self.folder) {
            (Some(_), _) => (ActionKind::Update, reason),
            (None, Some(folder)) if inventory.below(&folder.path).next().is_none() => {
                (ActionKind::Create, "new")
            }
            (None, Some(_)) => (ActionKind::Create, "the file is missing"),
            (None, None) => (ActionKind::Create, reason),
        };
        self.wanted.insert(path.to_owned());
        self.push(
            path,
            action,
            reason,
            restart && action == ActionKind::Update,
            work,
        );
    }

    fn remove(&mut self, path: &str, reason: &str) {
        self.push(path, ActionKind::Retire, reason, false, Work::Remove);
    }

    fn push(&mut self, path: &str, action: ActionKind, reason: &str, restart: bool, work: Work) {
        let node = path
            .strip_prefix("nodes/")
            .and_then(|rest| rest.split('/').next());
        let (node, path, reason) = (node.map(str::to_owned), path.to_owned(), reason.to_owned());
        let action = Action {
            node,
            path,
            action,
            reason,
            restart,
        };
        self.list.push(Change { action, work });
    }
}

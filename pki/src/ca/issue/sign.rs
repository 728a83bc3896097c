//! Carrying a plan out, in memory.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::key::LeafKey;
use super::leaf::LeafPlan;
use super::package::package;
use super::plan::{Inputs, Plan, Work};
use crate::base::error::Error;
use crate::base::progress::Stage;
use crate::ca::authority::CURRENT;
use crate::judge::Expected;
use crate::model::blueprint::{MAX_CHAIN_BYTES, Slot, chain_too_large};
use crate::model::inventory::{File, Inventory};
use crate::model::profile::Packaging;
use crate::model::state::{self, Issued, key_digest};
use crate::x509::BACKDATE;
use crate::x509::crypto::PrivateKey;
use crate::x509::{Certificate, Template, mint};

/// The new files, and what each leaf's should hold.
pub(super) fn carry_out(plan: &Plan) -> Result<(Inventory, HashMap<Slot, Expected>), Error> {
    let inputs = &plan.inputs;
    let mut inventory = inputs.inventory.clone();
    for ca in inputs.cas.iter().filter(|ca| ca.is_new) {
        ca.issuer.save(&mut inventory, ca.name, CURRENT);
    }
    let leaves: Vec<_> = plan.each_leaf().collect();
    let due = leaves.iter().filter(|(_, leaf)| leaf.reason.is_some());
    let stage = Stage::begin("signing certificates", due.count());
    let sign_all = || {
        let signed = leaves.par_iter().with_max_len(1).map(|(slot, leaf)| {
            let signed = sign(plan, *slot, leaf);
            match leaf.reason {
                Some(_) => stage.step(signed),
                None => signed,
            }
        });
        signed.collect::<Result<Vec<_>, _>>()
    };
    let (signed, key_pairs) = rayon::join(sign_all, || key_pairs(plan));
    let (signed, key_pairs) = (signed?, key_pairs?);

    let mut lists: Vec<Option<File>> = vec![None; inputs.cas.len()];
    for change in &plan.changes {
        let path = &change.action.path;
        match &change.work {
            Work::Write(file) => inventory.put(path, file.clone()),
            Work::PrivateKey(rule) => inventory.put(path, key_pairs[*rule].1.clone()),
            Work::PublicKey(rule) => {
                inventory.put(path, File::public(key_pairs[*rule].0.public_key().to_pem()))
            }
            Work::List(ca) => {
                let list = lists[*ca]
                    .take()
                    .map_or_else(|| plan.shared.lists[*ca].sign(inputs, *ca), Ok)?;
                inventory.put(path, lists[*ca].insert(list).clone());
            }
            Work::Remove => {
                inventory.remove(path);
                inputs
                    .inventory
                    .below(path)
                    .for_each(|(path, _)| inventory.remove(path));
            }
            Work::Implied => {}
        }
    }
    let (mut records, mut expected) = (Vec::new(), HashMap::with_capacity(leaves.len()));
    for ((slot, _), signed) in leaves.iter().zip(signed) {
        let Some(signed) = signed else { continue };
        for (path, file) in signed.files {
            inventory.put(path, file);
        }
        records.push(signed.record);
        expected.insert(*slot, signed.expected);
    }
    copy_leaves(plan, &mut inventory);
    save_state(plan, records, &mut inventory);
    Ok((inventory, expected))
}

struct Signed {
    files: Vec<(String, File)>,
    record: Issued,
    expected: Expected,
}

fn sign(whole: &Plan, slot: Slot, plan: &LeafPlan) -> Result<Option<Signed>, Error> {
    let (inputs, mut private) = (&whole.inputs, plan.key.private().cloned());
    let (folder, spec) = (
        &inputs.blueprint.folders[slot.folder],
        inputs.blueprint.leaf(slot),
    );
    let (ca, now) = (&inputs.cas[spec.ca], inputs.options.now);
    let record = |certificate: &Certificate| Issued {
        key_elsewhere: matches!(plan.key, LeafKey::Elsewhere(_)),
        ..Issued::of(certificate, ca.name, &folder.path, spec.name)
    };
    if plan.reason.is_none() {
        return Ok(plan.current.as_ref().map(|kept| Signed {
            files: Vec::new(),
            record: record(kept),
            expected: whole.expect(slot, kept.clone(), private),
        }));
    }
    let (public, key_file) = match &plan.key {
        LeafKey::Kept(key, file) if file.is_world_readable() => {
            (key.public_key().clone(), Some(file.made_secret()))
        }
        LeafKey::Kept(key, file) => (key.public_key().clone(), Some(file.clone())),
        LeafKey::Elsewhere(key) => (key.clone(), None),
        LeafKey::New => {
            let key = private.insert(generate(inputs, spec.packaging.key_path())?);
            (key.public_key().clone(), Some(File::secret(key.to_pem())))
        }
    };
    let template = Template {
        subject: spec.subject.clone(),
        sans: plan.sans.clone(),
        purposes: spec.purposes.to_vec(),
        authority: None,
        not_before: now.minus(BACKDATE),
        not_after: ca.issuer.leaf_end(now, spec.validity),
    };
    let certificate = mint(
        &template,
        &public,
        Some(&ca.issuer.certificate),
        &*ca.issuer.signer,
    );
    let certificate = certificate.map_err(Error::crypto(spec.path()))?;
    let chain = [&certificate].into_iter().chain(ca.issuer.intermediates());
    if chain
        .map(|certificate| certificate.der().len())
        .sum::<usize>()
        > MAX_CHAIN_BYTES
    {
        return Err(chain_too_large(spec.path()));
    }
    let mut files = vec![(
        spec.path().to_owned(),
        package(inputs, folder, spec, &certificate, key_file.as_ref()),
    )];
    if let (Packaging::Pair { key, .. }, Some(file)) = (&spec.packaging, key_file) {
        files.push((key.clone(), file));
    }
    Ok(Some(Signed {
        files,
        record: record(&certificate),
        expected: whole.expect(slot, certificate, private),
    }))
}

fn generate(inputs: &Inputs, what: &str) -> Result<PrivateKey, Error> {
    PrivateKey::generate(inputs.blueprint.cluster.keys.algorithm).map_err(Error::crypto(what))
}

fn key_pairs(plan: &Plan) -> Result<Vec<(PrivateKey, File)>, Error> {
    let create = || {
        generate(&plan.inputs, "a key pair").map(|key| (key.clone(), File::secret(key.to_pem())))
    };
    (plan.shared.key_pairs.iter())
        .map(|found| found.clone().map_or_else(create, Ok))
        .collect()
}

fn copy_leaves(plan: &Plan, inventory: &mut Inventory) {
    let blueprint = plan.inputs.blueprint;
    for folder in plan
        .chosen_folders()
        .into_iter()
        .map(|index| &blueprint.folders[index])
    {
        for slot in &folder.copies {
            let (home, spec) = (&blueprint.folders[slot.folder], blueprint.leaf(*slot));
            for original in [spec.path(), spec.packaging.key_path()] {
                let path = format!("{}/{}", folder.path, home.relative(original));
                if let Some(file) = inventory
                    .file(original)
                    .filter(|file| inventory.get(&path) != Some(file.bytes()))
                {
                    inventory.put(path, file.clone());
                }
            }
        }
    }
}

fn save_state(plan: &Plan, records: Vec<Issued>, inventory: &mut Inventory) {
    let (record, now) = (&plan.inputs.record, plan.inputs.options.now);
    let mut state = record.state.clone();
    // A key that the store once held may since have gone to its node, or come back.
    let places: HashMap<_, _> = records.iter().map(|r| (&r.key, r.key_elsewhere)).collect();
    for issued in &mut state.issued {
        issued.key_elsewhere = *places.get(&issued.key).unwrap_or(&issued.key_elsewhere);
    }
    for (_, leaf) in plan.each_leaf() {
        let is_settled = leaf.is_requested || !matches!(leaf.key, LeafKey::Elsewhere(_));
        if let Some(old) =
            (leaf.current.as_ref()).filter(|_| is_settled && !state.presumed_elsewhere.is_empty())
        {
            state
                .presumed_elsewhere
                .remove(&key_digest(old.public_key()));
        }
    }
    // Forgetting is never the only thing that a run does.
    if plan.is_signing() {
        state.clock.note(now);
        let is_long_expired = state.clock.long_expired(now);
        // A revoked one is kept, so that it is listed again if the clock turns out to be wrong.
        state.issued.retain(|issued| {
            !is_long_expired(issued.not_after)
                || issued.revoked.is_some()
                || record.in_files.contains(&issued.serial)
        });
    }
    let known: HashSet<_> = record.state.issued.iter().map(|i| &i.serial).collect();
    (state.issued).extend(
        records
            .into_iter()
            .filter(|new| !known.contains(&new.serial)),
    );
    let file = state.to_file();
    if inventory.get(state::PATH) != Some(file.bytes()) {
        inventory.put(state::PATH, file);
    }
}

//! Carrying a plan out, in memory.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::answers::Answer;
use super::key::LeafKey;
use super::leaf::LeafPlan;
use super::package::package;
use super::plan::{Inputs, Plan, Work};
use super::shared::KeyPair;
use crate::base::error::Error;
use crate::base::groups::Groups;
use crate::base::progress::Stage;
use crate::ca::authority::CURRENT;
use crate::judge::Expected;
use crate::model::blueprint::{LeafSpec, MAX_CHAIN_BYTES, Slot, chain_too_large};
use crate::model::inventory::{File, Inventory};
use crate::model::profile::Packaging;
use crate::model::state::{Issued, key_digest, signature_digest};
use crate::x509::BACKDATE;
use crate::x509::crypto::PrivateKey;
use crate::x509::{Certificate, Draft, MintError, Template};

/// The new files, and what each leaf's should hold.
pub(super) fn carry_out(plan: &Plan) -> Result<(Inventory, HashMap<Slot, Expected>), Error> {
    let inputs = &plan.inputs;
    let mut inventory = inputs.inventory.clone();
    for ca in inputs.cas.iter().filter(|ca| ca.is_new) {
        ca.issuer.save(&mut inventory, ca.name, CURRENT);
    }
    let leaves: Vec<_> = plan.each_leaf().collect();
    let (signed, key_pairs) = rayon::join(|| sign_leaves(plan, &leaves), || key_pairs(plan));
    let (signed, key_pairs) = (signed?, key_pairs?);

    let mut lists: Vec<Option<File>> = vec![None; inputs.cas.len()];
    for change in &plan.changes {
        let path = &change.action.path;
        match &change.work {
            Work::Write(file) => inventory.put(path, file.clone()),
            Work::PrivateKey(rule) => inventory.put(path, key_pairs[*rule].file.clone()),
            Work::PublicKey(rule) => {
                if let Some(file) = key_pairs[*rule].public_file() {
                    inventory.put(path, file);
                }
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

/// A leaf's key, and its certificate as far as that has come.
struct Prepared {
    private: Option<PrivateKey>,
    key_file: Option<File>,
    certificate: Made,
}

enum Made {
    Kept(Certificate),
    Answered(Certificate),
    Drafted(Draft),
}

/// Each CA gets all its leaves in one call, since its signer may be a network away.
fn sign_leaves(plan: &Plan, leaves: &[(Slot, &LeafPlan)]) -> Result<Vec<Option<Signed>>, Error> {
    let inputs = &plan.inputs;
    let due = leaves.iter().filter(|(_, leaf)| leaf.reason.is_some());
    let stage = Stage::begin("signing certificates", due.count());
    let prepared = leaves.par_iter().with_max_len(1).map(|(slot, leaf)| {
        let prepared = prepare(inputs, *slot, leaf);
        match leaf.reason {
            Some(_) => stage.step(prepared),
            None => prepared,
        }
    });
    let prepared: Vec<_> = prepared.collect::<Result<_, _>>()?;

    let spec = |index: usize| inputs.blueprint.leaf(leaves[index].0);
    let drafts =
        prepared
            .iter()
            .enumerate()
            .filter_map(|(index, leaf)| match &leaf.as_ref()?.certificate {
                Made::Drafted(draft) => Some((spec(index).ca, (index, &draft.body[..]))),
                Made::Kept(_) | Made::Answered(_) => None,
            });
    let mut signatures = vec![Vec::new(); leaves.len()];
    for (ca, drafts) in Groups::from_iter(drafts) {
        let (indices, bodies): (Vec<_>, Vec<_>) = drafts.into_iter().unzip();
        let signed = inputs.cas[ca].issuer.signer.sign_all(&bodies);
        let signed =
            signed.map_err(|e| Error::crypto(spec(indices[0]).path())(MintError::from(e)))?;
        // One that is lacking stays empty, and does not verify.
        for (index, signature) in indices.into_iter().zip(signed) {
            signatures[index] = signature;
        }
    }
    let all = prepared
        .into_par_iter()
        .zip(signatures)
        .zip(leaves)
        .with_max_len(64);
    all.map(|((prepared, signature), (slot, leaf))| {
        (prepared.map(|prepared| finish(plan, (*slot, leaf), prepared, &signature))).transpose()
    })
    .collect()
}

fn prepare(inputs: &Inputs, slot: Slot, plan: &LeafPlan) -> Result<Option<Prepared>, Error> {
    let (spec, mut private) = (inputs.blueprint.leaf(slot), plan.key.private().cloned());
    if plan.reason.is_none() {
        return Ok(plan.current.clone().map(|kept| Prepared {
            private,
            key_file: None,
            certificate: Made::Kept(kept),
        }));
    }
    let (public, key_file) = match &plan.key {
        LeafKey::Kept(key, file) if file.is_world_readable() => {
            (key.public_key().clone(), Some(file.made_secret()))
        }
        LeafKey::Kept(key, file) => (key.public_key().clone(), Some(file.clone())),
        LeafKey::Elsewhere(key) => (key.clone(), None),
        LeafKey::Sealed(..) => {
            return Err(inputs.inventory.sealed_error(spec.packaging.key_path()));
        }
        LeafKey::New => {
            let key = private.insert(new_key(inputs, spec, plan)?);
            (key.public_key().clone(), Some(File::secret(key.to_pem())))
        }
    };
    let issuer = &inputs.cas[spec.ca].issuer;
    let certificate = match plan.answer.as_deref() {
        Some(Answer::Taken(certificate)) => Made::Answered(certificate.clone()),
        _ => {
            let template = template(inputs, spec, plan);
            let draft = Draft::new(
                &template,
                &public,
                Some(&issuer.certificate),
                &*issuer.signer,
            );
            Made::Drafted(draft.map_err(Error::crypto(spec.path()))?)
        }
    };
    Ok(Some(Prepared {
        private,
        key_file,
        certificate,
    }))
}

fn finish(
    whole: &Plan,
    (slot, plan): (Slot, &LeafPlan),
    prepared: Prepared,
    signature: &[u8],
) -> Result<Signed, Error> {
    let inputs = &whole.inputs;
    let (folder, spec) = (
        &inputs.blueprint.folders[slot.folder],
        inputs.blueprint.leaf(slot),
    );
    let (ca, mut files) = (&inputs.cas[spec.ca], Vec::new());
    let is_ours = matches!(prepared.certificate, Made::Drafted(_));
    let certificate = match prepared.certificate {
        Made::Kept(certificate) | Made::Answered(certificate) => certificate,
        Made::Drafted(draft) => draft
            .signed(signature)
            .map_err(Error::crypto(spec.path()))?,
    };
    if plan.reason.is_some() {
        let chain = [&certificate].into_iter().chain(ca.issuer.intermediates());
        if chain.map(|one| one.der().len()).sum::<usize>() > MAX_CHAIN_BYTES {
            return Err(chain_too_large(spec.path()));
        }
        let file = package(
            inputs,
            folder,
            spec,
            &certificate,
            prepared.key_file.as_ref(),
        );
        files.push((spec.path().to_owned(), file));
        if let (Packaging::Pair { key, .. }, Some(file)) = (&spec.packaging, prepared.key_file) {
            files.push((key.clone(), file));
        }
    }
    Ok(Signed {
        files,
        record: Issued {
            key_elsewhere: matches!(plan.key, LeafKey::Elsewhere(_)),
            verified: is_ours.then(|| signature_digest(&certificate, &ca.issuer.certificate)),
            ..Issued::of(&certificate, ca.name, &folder.path, spec.name)
        },
        expected: whole.expect(slot, certificate, prepared.private),
    })
}

pub(super) fn template(inputs: &Inputs, spec: &LeafSpec, plan: &LeafPlan) -> Template {
    let now = inputs.options.now;
    Template {
        subject: spec.subject.clone(),
        sans: plan.sans.clone(),
        purposes: spec.purposes.to_vec(),
        authority: None,
        not_before: now.minus(BACKDATE),
        not_after: inputs.cas[spec.ca].issuer.leaf_end(now, spec.validity),
    }
}

pub(super) fn new_key(
    inputs: &Inputs,
    spec: &LeafSpec,
    plan: &LeafPlan,
) -> Result<PrivateKey, Error> {
    (plan.waiting_key.clone()).map_or_else(|| generate(inputs, spec.packaging.key_path()), Ok)
}

fn generate(inputs: &Inputs, what: &str) -> Result<PrivateKey, Error> {
    PrivateKey::generate(inputs.blueprint.cluster.keys.algorithm).map_err(Error::crypto(what))
}

fn key_pairs(plan: &Plan) -> Result<Vec<KeyPair>, Error> {
    let create = || {
        generate(&plan.inputs, "a key pair")
            .map(|key| KeyPair::of(&key, File::secret(key.to_pem())))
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
    record.save(state, inventory);
}

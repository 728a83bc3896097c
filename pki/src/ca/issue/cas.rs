//! Which CA signs, and which are trusted, for each of a profile's CAs.

use rayon::prelude::*;

use super::IssueOptions;
use crate::base::error::{CaProblem, Error};
use crate::ca::authority::{CURRENT, Issuer, NEXT, PREVIOUS, list_signer, path};
use crate::ca::record::Record;
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::x509::crypto::KeyAlgorithm;
use crate::x509::{Certificate, read_certificates};

/// What to do about a CA that is not in the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    Refuse,
    Create,
    /// Stand a throwaway in for it, so that a plan can see what would follow.
    Pretend,
}

pub(super) struct Ca<'a> {
    pub(super) name: &'a str,
    pub(super) issuer: Issuer,
    /// Who signs its CRL, if anyone can.
    pub(super) list_signer: Option<Issuer>,
    /// The older first, so that a bundle does not change when the signer does.
    pub(super) trusted: Vec<Certificate>,
    /// The CAs above those.
    pub(super) above: Vec<Certificate>,
    pub(super) is_new: bool,
}

impl Ca<'_> {
    pub(super) fn list_issuer(&self) -> &Issuer {
        self.list_signer.as_ref().unwrap_or(&self.issuer)
    }
}

pub(super) fn load<'a>(
    blueprint: &Blueprint<'a>,
    inventory: &Inventory,
    record: &Record,
    options: &IssueOptions,
    missing: Missing,
) -> Result<Vec<Ca<'a>>, Error> {
    let (cluster, state) = (blueprint.cluster, &record.state);
    let names = cluster.profile.cas.iter().map(|rule| rule.name.as_str());
    if let Some(name) = options
        .signers
        .keys()
        .find(|name| names.clone().all(|n| n != *name))
    {
        return Err(Error::unknown("CA", name, names));
    }
    let algorithm = match missing {
        Missing::Create => cluster.keys.algorithm,
        Missing::Refuse | Missing::Pretend => KeyAlgorithm::default(),
    };
    let cas = cluster
        .profile
        .cas
        .par_iter()
        .enumerate()
        .map(|(index, rule)| {
            let name = rule.name.as_str();
            let refuse = |problem| Error::Ca {
                name: name.to_owned(),
                problem,
            };
            let stage = state.rotation.get(name);
            let found = Issuer::load(inventory, name, CURRENT, options.signers.get(name))?;
            let is_new = found.is_none();
            let issuer = match (found, missing) {
                (Some(issuer), _) => issuer,
                (None, _) if stage.is_some() || missing == Missing::Refuse => {
                    return Err(refuse(CaProblem::Missing));
                }
                (None, _) => Issuer::create(blueprint, state, index, algorithm, "", options.now)?,
            };
            issuer.check_fit(options.now).map_err(refuse)?;
            let neighbour = |base| {
                let path = path(name, base, "crt");
                let certificates = inventory
                    .read(&path)?
                    .map(|file| read_certificates(file.bytes()).certificates);
                let why = || {
                    refuse(CaProblem::Unreadable(format!(
                        "a rotation is under way, but {path} holds no certificate"
                    )))
                };
                certificates
                    .filter(|chain| !chain.is_empty())
                    .ok_or_else(why)
            };
            let own: Vec<_> = issuer.chain().cloned().collect();
            let chains = match stage {
                Some(1) => vec![own, neighbour(NEXT)?],
                Some(2) => vec![neighbour(PREVIOUS)?, own],
                _ => vec![own],
            };
            if let [old, new] = &chains[..] {
                let stays_at_first = [stage, record.stages_before.get(name)] == [Some(&1); 2];
                refuse_mixed_restore(name, record, stays_at_first, &old[0], &new[0])?;
            }
            let list_signer = match list_signer(inventory, name, state) {
                _ if !issuer.is_keyless() => Some(issuer.clone()),
                Some(base) => Issuer::load(inventory, name, base, None)?,
                None => None,
            };
            Ok(Ca {
                name,
                list_signer,
                issuer,
                trusted: chains.iter().map(|chain| chain[0].clone()).collect(),
                above: chains
                    .iter()
                    .flat_map(|chain| chain[1..].to_vec())
                    .collect(),
                is_new,
            })
        });
    // In order, so that the same store always gives the same error.
    cas.collect::<Vec<_>>().into_iter().collect()
}

/// Files from two stages of a rotation, as when a backup is unpacked over a later store.
fn refuse_mixed_restore(
    name: &str,
    record: &Record,
    is_first_stage: bool,
    old: &Certificate,
    new: &Certificate,
) -> Result<(), Error> {
    let refuse = |cause: &str, help: String| Error::Unusable {
        path: format!("ca/{name}"),
        cause: cause.to_owned(),
        help,
    };
    if old == new {
        return Err(refuse(
            "it holds one CA as both the old and the new one of a rotation",
            "move the store aside, and unpack the newest backup into an empty folder".into(),
        ));
    }
    let mut leaves = record.files.values().filter_map(|f| f.certificates.first());
    let is_by_new = |leaf: &Certificate| leaf.is_signed_by(new) && !leaf.is_signed_by(old);
    match is_first_stage && leaves.any(is_by_new) {
        true => Err(refuse(
            "it is at stage 1 of a rotation, but the folders have certificates from the new CA",
            format!(
                "copy nothing. Run `certspan ca rotate {name}` until the store is at the stage \
                 that the nodes are at, and follow only the last steps"
            ),
        )),
        false => Ok(()),
    }
}

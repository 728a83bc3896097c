//! What is the same in many folders: revocation lists and key pairs.

use std::collections::{BTreeMap, HashSet};

use super::plan::Inputs;
use crate::crypto::PrivateKey;
use crate::error::Error;
use crate::inventory::File;
use crate::state::key_pair_path;
use crate::text::unhex;
use crate::timestamp::Timestamp;
use crate::x509::{RevocationList, read_key};

pub(super) struct Shared {
    /// By CA.
    pub(super) lists: Vec<ListPlan>,
    /// By rule: the key that the nodes hold, with its file.
    pub(super) key_pairs: Vec<Option<(PrivateKey, File)>>,
}

pub(super) struct ListPlan {
    pub(super) revoked: BTreeMap<Vec<u8>, Timestamp>,
    /// The files in the store that are signed by this CA and list all of those.
    pub(super) sound: Vec<File>,
}

pub(super) fn survey(inputs: &Inputs) -> Result<Shared, Error> {
    let rules = 0..inputs.blueprint.cluster.profile.key_pairs.len();
    Ok(Shared {
        lists: (0..inputs.cas.len()).map(|ca| list(inputs, ca)).collect(),
        key_pairs: rules
            .map(|rule| key_pair(inputs, rule))
            .collect::<Result<_, _>>()?,
    })
}

fn list(inputs: &Inputs, ca: usize) -> ListPlan {
    let (now, authority) = (inputs.options.now, &inputs.cas[ca]);
    let records = inputs
        .state
        .issued
        .iter()
        .filter(|i| i.ca == authority.name && i.not_after >= now);
    let mut revoked: BTreeMap<_, _> = records
        .filter_map(|i| Some((unhex(&i.serial)?, i.revoked?)))
        .collect();

    let bundles = inputs
        .blueprint
        .folders
        .iter()
        .flat_map(|folder| &folder.bundles);
    let paths = bundles
        .filter(|bundle| bundle.cas[0] == ca)
        .filter_map(|bundle| bundle.crl.as_ref());
    let mut seen = HashSet::new();
    let found: Vec<_> = (paths.filter_map(|path| inputs.inventory.file(path)))
        .filter(|file| seen.insert(file.bytes()))
        .filter_map(|file| Some((file, RevocationList::parse(file.bytes()).ok()?)))
        .filter(|(_, list)| authority.trusted.iter().any(|ca| list.is_signed_by(ca)))
        .collect();
    // A revocation outlives a lost state file: only what is known to have expired is dropped.
    let expired = inputs
        .state
        .issued
        .iter()
        .filter(|issued| issued.not_after < now);
    let expired: HashSet<_> = expired.filter_map(|issued| unhex(&issued.serial)).collect();
    for serial in found
        .iter()
        .flat_map(|(_, list)| list.serials())
        .filter(|s| !expired.contains(*s))
    {
        revoked.entry(serial.to_vec()).or_insert(now);
    }
    let is_sound = |file: &File, list: &RevocationList| {
        let listed: HashSet<_> = list.serials().collect();
        file.bytes().starts_with(&[DER_SEQUENCE])
            && list.is_signed_by(&authority.issuer.certificate)
            && revoked
                .keys()
                .all(|serial| listed.contains(serial.as_slice()))
    };
    let sound = found
        .iter()
        .filter(|(file, list)| is_sound(file, list))
        .map(|(file, _)| (*file).clone());
    ListPlan {
        sound: sound.collect(),
        revoked,
    }
}

/// A new key would void every token that the old one signed, so a damaged one is never replaced.
fn key_pair(inputs: &Inputs, rule: usize) -> Result<Option<(PrivateKey, File)>, Error> {
    let name = &inputs.blueprint.cluster.profile.key_pairs[rule].name;
    let path = key_pair_path(name);
    let specs = inputs
        .blueprint
        .folders
        .iter()
        .flat_map(|folder| &folder.key_pairs);
    let copies = specs.filter(|spec| spec.rule == rule).map(|spec| &spec.key);
    let mut damaged = None;
    for path in [&path].into_iter().chain(copies) {
        let Some(file) = inputs.inventory.read(path)? else {
            continue;
        };
        match read_key(file.bytes()) {
            Ok(found) if found.damage.is_empty() => {
                return Ok(Some((found.key, file.made_secret())));
            }
            Ok(found) => return Ok(Some((found.key.clone(), File::secret(found.key.to_pem())))),
            Err(error) => damaged = damaged.or(Some((path.clone(), error.to_string()))),
        }
    }
    damaged.map_or(Ok(None), |(path, cause)| {
        let help =
            "restore it from a node or a backup; a new key would void all that it has signed"
                .into();
        Err(Error::Unusable { path, cause, help })
    })
}

const DER_SEQUENCE: u8 = 0x30;

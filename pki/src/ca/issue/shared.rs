//! What is the same in many folders: revocation lists and key pairs.

use super::lists::{self, ListPlan};
use super::plan::Inputs;
use crate::base::error::Error;
use crate::model::inventory::File;
use crate::model::state::key_pair_path;
use crate::x509::crypto::{KeyError, PrivateKey, PublicKey};
use crate::x509::read_key;

pub(super) struct Shared {
    /// By CA.
    pub(super) lists: Vec<ListPlan>,
    /// By rule: the key that the nodes hold.
    pub(super) key_pairs: Vec<Option<KeyPair>>,
}

#[derive(Clone)]
pub(super) struct KeyPair {
    /// None in a plan for which the file is sealed.
    pub(super) public: Option<PublicKey>,
    pub(super) file: File,
}

impl KeyPair {
    pub(super) fn of(key: &PrivateKey, file: File) -> Self {
        let public = Some(key.public_key().clone());
        Self { public, file }
    }

    pub(super) fn public_file(&self) -> Option<File> {
        Some(File::public(self.public.as_ref()?.to_pem()))
    }
}

pub(super) fn survey(inputs: &Inputs, may_shrink: bool) -> Result<Shared, Error> {
    let rules = 0..inputs.blueprint.cluster.profile.key_pairs.len();
    Ok(Shared {
        lists: (0..inputs.cas.len())
            .map(|ca| lists::plan(inputs, ca, may_shrink))
            .collect(),
        key_pairs: rules
            .map(|rule| key_pair(inputs, rule))
            .collect::<Result<_, _>>()?,
    })
}

/// A new key would void every token that the old one signed, so a damaged one is never replaced.
fn key_pair(inputs: &Inputs, rule: usize) -> Result<Option<KeyPair>, Error> {
    let name = &inputs.blueprint.cluster.profile.key_pairs[rule].name;
    let path = key_pair_path(name);
    let specs = inputs
        .blueprint
        .folders
        .iter()
        .flat_map(|folder| &folder.key_pairs);
    let copies = specs
        .clone()
        .filter(|spec| spec.rule == rule)
        .map(|spec| &spec.key);
    let mut damaged = None;
    for path in [&path].into_iter().chain(copies) {
        let Some(file) = inputs.inventory.read(path)? else {
            continue;
        };
        match read_key(file.bytes()) {
            Ok(found) if found.damage.is_empty() => {
                return Ok(Some(KeyPair::of(&found.key, file.made_secret())));
            }
            Ok(found) => {
                return Ok(Some(KeyPair::of(
                    &found.key,
                    File::secret(found.key.to_pem()),
                )));
            }
            Err(KeyError::Sealed) => {
                return Ok(Some(KeyPair {
                    public: None,
                    file: file.clone(),
                }));
            }
            Err(error) => damaged = damaged.or(Some((path.clone(), error.to_string()))),
        }
    }
    // A public half shows that there was a key, which may be in use.
    let mut halves = specs
        .filter(|spec| spec.rule == rule)
        .map(|spec| &spec.public_key);
    let was_there = halves.any(|half| inputs.inventory.file(half).is_some());
    let lost = (was_there && !inputs.options.create_ca).then(|| (path, "it is missing".to_owned()));
    damaged.or(lost).map_or(Ok(None), |(path, cause)| {
        let help =
            "restore it from a node or a backup; a new key would void all that it has signed"
                .into();
        Err(Error::Unusable { path, cause, help })
    })
}

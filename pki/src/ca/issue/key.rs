//! Which key a leaf is for: one that its node asks for, the one that is there, or a new one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::plan::Inputs;
use super::requests::Places;
use crate::base::error::Error;
use crate::base::text::suggest;
use crate::model::blueprint::{Folder, LeafSpec};
use crate::model::inventory::File;
use crate::model::state::{Issued, State, key_digest};
use crate::x509::crypto::{PrivateKey, PublicKey};
use crate::x509::{Certificate, read_key, read_request_key};

#[derive(Clone)]
pub(super) enum LeafKey {
    /// As it is saved.
    Kept(PrivateKey, File),
    /// The node has the private half.
    Elsewhere(PublicKey),
    /// Encrypted, so a plan takes it to be the certificate's.
    Sealed(PublicKey, File),
    New,
}

impl LeafKey {
    pub(super) fn private(&self) -> Option<&PrivateKey> {
        match self {
            Self::Kept(key, _) => Some(key),
            Self::Elsewhere(_) | Self::Sealed(..) | Self::New => None,
        }
    }

    pub(super) fn public(&self) -> Option<&PublicKey> {
        match self {
            Self::Kept(key, _) => Some(key.public_key()),
            Self::Elsewhere(key) | Self::Sealed(key, _) => Some(key),
            Self::New => None,
        }
    }
}

/// The state's certificates by key. A key is its first holder's.
pub(super) struct KeyOwners<'s> {
    by_key: HashMap<&'s str, &'s Issued>,
    /// The folders of the nodes that make their own keys.
    pub(super) self_keyed: HashSet<&'s str>,
}

impl<'s> KeyOwners<'s> {
    pub(super) fn of(state: &'s State) -> Self {
        let elsewhere = (state.issued.iter()).filter(|i| i.key_elsewhere && i.revoked.is_none());
        Self {
            by_key: (state.issued.iter().rev())
                .map(|issued| (issued.key.as_str(), issued))
                .collect(),
            self_keyed: elsewhere.map(|issued| issued.holder.as_str()).collect(),
        }
    }
}

pub(super) struct KeyChoice<'c> {
    pub(super) inputs: &'c Inputs<'c>,
    pub(super) owners: &'c KeyOwners<'c>,
    pub(super) folder: &'c Folder<'c>,
    pub(super) spec: &'c LeafSpec<'c>,
}

impl KeyChoice<'_> {
    /// The key to certify, and why the `current` certificate's will not do.
    pub(super) fn make(
        &self,
        current: Option<&Certificate>,
    ) -> Result<(LeafKey, Option<String>), Error> {
        let (packaging, certified) = (&self.spec.packaging, current.map(Certificate::public_key));
        let file = (self.inputs.inventory.read(packaging.key_path())?)
            .and_then(|file| packaging.key_in(file));
        if let Some(key) = self.requested()? {
            let why = (certified != Some(&key)).then(|| "the node sent a new key".into());
            // The store may be the very folder that the key was made in.
            let here = file.and_then(|file| Some((read_key(file.bytes()).ok()?.key, file)));
            return Ok(match here.filter(|(here, _)| *here.public_key() == key) {
                Some((key, file)) => (LeafKey::Kept(key, file), why),
                None => (LeafKey::Elsewhere(key), why),
            });
        }
        let stays_on_node = |key: &&PublicKey| self.owner(key).is_some_and(|o| o.key_elsewhere);
        match (file, certified.filter(stays_on_node)) {
            (Some(file), _) if file.is_sealed() => Ok(self.sealed(file, certified)),
            (Some(file), _) => Ok(self.stored(file)),
            (None, None) => Ok((LeafKey::New, Some("its key is missing".into()))),
            (None, Some(key)) => match self.reason_to_replace(key) {
                Some(why) if self.inputs.options.rekey && self.is_presumed_elsewhere(key) => {
                    Ok((LeafKey::New, Some(why)))
                }
                Some(why) => Err(self.refuse(format!("a request is needed, since {why}"))),
                None => Ok((LeafKey::Elsewhere(key.clone()), None)),
            },
        }
    }

    /// The one that was given, or else the one that went on to a CA and awaits its answer.
    pub(super) fn node_request(&self) -> Result<Option<&File>, Error> {
        let given = (self.inputs.options.requests).read(&self.folder.request_path(self.spec))?;
        let passed_on =
            || Places::of(self.inputs, self.folder, self.spec)?.node_request(self.inputs);
        Ok(given
            .or_else(passed_on)
            .filter(|_| self.folder.node.is_some()))
    }

    fn requested(&self) -> Result<Option<PublicKey>, Error> {
        let Some(request) = self.node_request()? else {
            return Ok(None);
        };
        let key = read_request_key(request.bytes()).map_err(|e| self.refuse(e.to_string()))?;
        let unusable = (!self.is_usable(&key)).then(|| format!("this profile takes no {key} key"));
        match unusable.or_else(|| self.objection(&key)) {
            Some(why) => Err(self.refuse(why)),
            None => Ok(Some(key)),
        }
    }

    fn stored(&self, file: File) -> (LeafKey, Option<String>) {
        let found = match read_key(file.bytes()) {
            Ok(found) => found,
            Err(error) => return (LeafKey::New, Some(format!("its key is unusable: {error}"))),
        };
        match self.reason_to_drop(found.key.public_key()) {
            Some(why) => (LeafKey::New, Some(why)),
            None if found.damage.is_empty() => (LeafKey::Kept(found.key, file), None),
            None => {
                let clean = File::secret(found.key.to_pem());
                (
                    LeafKey::Kept(found.key, clean),
                    Some("its key file is damaged".into()),
                )
            }
        }
    }

    fn sealed(&self, file: File, certified: Option<&PublicKey>) -> (LeafKey, Option<String>) {
        match certified.map(|key| (key, self.reason_to_drop(key))) {
            Some((key, None)) => (LeafKey::Sealed(key.clone(), file), None),
            other => (LeafKey::New, other.and_then(|(_, why)| why)),
        }
    }

    /// Why a key that the store holds gives way to a new one.
    fn reason_to_drop(&self, key: &PublicKey) -> Option<String> {
        let keys = &self.inputs.blueprint.cluster.keys;
        // A default is for new keys, and no reason to replace one that came with an adopted folder.
        let suits = match keys.is_algorithm_given {
            true => key.algorithm() == Some(keys.algorithm),
            false => self.is_usable(key),
        };
        let change =
            (!suits).then(|| format!("the algorithm changes from {key} to {}", keys.algorithm));
        self.reason_to_replace(key).or(change)
    }

    fn reason_to_replace(&self, key: &PublicKey) -> Option<String> {
        let is_asked = self.inputs.options.rekey;
        (self.objection(key)).or(is_asked.then(|| "a new key was asked for".into()))
    }

    /// Why this leaf may never have `key`.
    pub(super) fn objection(&self, key: &PublicKey) -> Option<String> {
        if self
            .inputs
            .record
            .state
            .revoked_keys
            .contains(&key_digest(key))
        {
            return Some("its key is revoked".into());
        }
        if (self.inputs.cas.iter()).any(|ca| ca.issuer.certificate.public_key() == key) {
            return Some("its key is a CA's".into());
        }
        let Issued {
            holder,
            certificate,
            ..
        } = self.owner(key)?;
        (*holder != self.folder.path || certificate != self.spec.name)
            .then(|| format!("its key is that of {certificate} in {holder}"))
    }

    fn owner(&self, key: &PublicKey) -> Option<&Issued> {
        self.owners.by_key.get(key_digest(key).as_str()).copied()
    }

    fn is_presumed_elsewhere(&self, key: &PublicKey) -> bool {
        (self.inputs.record.state.presumed_elsewhere).contains(&key_digest(key))
    }

    fn is_usable(&self, key: &PublicKey) -> bool {
        (key.algorithm()).is_some_and(|kind| self.inputs.blueprint.cluster.profile.takes(kind))
    }

    fn refuse(&self, cause: String) -> Error {
        Error::Unusable {
            path: self.folder.request_path(self.spec),
            cause,
            help: format!(
                "run `certspan csr --rekey --node {}` on the node, then `certspan issue --csr DIR`",
                self.folder.name
            ),
        }
    }
}

/// A request that nothing would read is a mistake, and its node would get keys made here.
pub(super) fn refuse_stray_requests(inputs: &Inputs) -> Result<(), Error> {
    let given = inputs.options.requests.iter().map(|(path, _)| path);
    let mut given = given.filter(|path| path.ends_with(".csr")).peekable();
    if given.peek().is_none() {
        return Ok(());
    }
    let nodes = inputs.blueprint.folders.iter().filter(|f| f.node.is_some());
    let wanted: BTreeSet<_> = nodes
        .flat_map(|folder| folder.leaves.iter().map(|spec| folder.request_path(spec)))
        .collect();
    given
        .find(|path| !wanted.contains(*path))
        .map_or(Ok(()), |path| {
            Err(Error::Unusable {
                path: path.to_owned(),
                cause: "it is not NODE/NAME.csr for any certificate of this cluster".into(),
                help: suggest(path, wanted.iter().map(String::as_str)),
            })
        })
}

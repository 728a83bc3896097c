//! Every CA that a store has or had, for telling its own certificates and lists from others.

use crate::ca::authority::{PREVIOUS, RETIRED};
use crate::model::inventory::Inventory;
use crate::model::state::{State, key_digest};
use crate::x509::{Certificate, RevocationList, read_certificates, read_key};

#[derive(Clone)]
pub(super) struct Signers(Vec<Signer>);

#[derive(Clone)]
pub(super) struct Signer {
    /// Its name in the profile.
    pub(super) name: String,
    pub(super) certificate: Certificate,
    pub(super) key: String,
    is_trusted: bool,
}

impl Signers {
    pub(super) fn of(inventory: &Inventory, state: &State) -> Self {
        let signers = inventory.folder("ca").filter_map(|(path, bytes)| {
            let (name, base) = path.strip_suffix(".crt")?.split_once('/')?;
            let chain = read_certificates(bytes).certificates;
            let key = inventory.get(&format!("ca/{name}/{base}.key"));
            let key = key.and_then(|bytes| read_key(bytes).ok());
            let fits = |one: &&Certificate| {
                (key.as_ref()).is_some_and(|file| file.key.public_key() == one.public_key())
            };
            let certificate = chain.iter().find(fits).or(chain.first())?.clone();
            let is_dropped = base == PREVIOUS && state.rotation.get(name) == Some(&3);
            Some(Signer {
                name: name.to_owned(),
                key: key_digest(certificate.public_key()),
                certificate,
                is_trusted: !is_dropped && !base.starts_with(RETIRED),
            })
        });
        Self(signers.collect())
    }

    /// One CA may have been imported under two names; then `expected` decides.
    pub(super) fn of_leaf(&self, leaf: &Certificate, expected: Option<&str>) -> Option<&Signer> {
        let (likely, others): (Vec<_>, Vec<_>) =
            (self.0.iter()).partition(|signer| Some(signer.name.as_str()) == expected);
        (likely.into_iter().chain(others)).find(|signer| leaf.is_signed_by(&signer.certificate))
    }

    pub(super) fn of_list(&self, list: &RevocationList) -> impl Iterator<Item = &Signer> {
        (self.0.iter()).filter(|signer| list.is_signed_by(&signer.certificate))
    }

    pub(super) fn is_trusted(&self, key: &str) -> bool {
        (self.0.iter()).any(|signer| signer.is_trusted && signer.key == key)
    }
}

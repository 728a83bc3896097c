//! A CA that the user brings, and finding its key.

use std::fmt;

use super::require_fit;
use crate::base::error::{CaProblem, Error};
use crate::base::groups::distinct;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, Issuer, REQUESTED, REQUESTS, held_at, lowest, path};
use crate::ca::held;
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::model::state::State;
use crate::x509::crypto::{KeyError, PrivateKey};
use crate::x509::{Certificate, read_certificates, read_encrypted_key, read_key};

/// A CA from elsewhere: a root, or an intermediate with the chain above it.
#[derive(Clone)]
pub struct SuppliedCa {
    file: String,
    pub(super) certificates: Vec<Certificate>,
    key: Key,
}

#[derive(Clone)]
enum Key {
    /// The one that the store has for it.
    Stored,
    /// With its file's name.
    File(String, PrivateKey),
    Uri(String),
    /// It only answers requests.
    None,
}

impl SuppliedCa {
    /// Reads its certificates, in PEM or DER and in any order. `file` is their name, for errors.
    ///
    /// Unless it is told where its key is, it is the answer to a request that the store has the key for.
    pub fn parse(file: &str, certificates: &[u8]) -> Result<Self, Error> {
        let found = read_certificates(certificates);
        let cause = match found.unparsable.first() {
            Some(damage) => format!("line {}: {}; {}", damage.line, damage.cause, damage.repair),
            None if found.certificates.is_empty() => "it holds no certificate".into(),
            None => {
                return Ok(Self {
                    file: file.to_owned(),
                    certificates: distinct(found.certificates),
                    key: Key::Stored,
                });
            }
        };
        let help = "give the CA's certificate and any above it, in PEM; `openssl pkcs7 \
                    -print_certs` and `openssl pkcs12` unpack other formats";
        Err(unusable(file, cause, help))
    }

    /// Adds its key: PKCS#8, PKCS#1 or SEC1, in PEM or DER. `passphrase` is called only for an
    /// encrypted key.
    pub fn with_key<P: AsRef<[u8]>>(
        mut self,
        file: &str,
        key: &[u8],
        passphrase: impl FnOnce() -> Result<P, Error>,
    ) -> Result<Self, Error> {
        self.key = Key::File(file.to_owned(), open_key(file, key, passphrase)?);
        Ok(self)
    }

    /// Says that its key is held at `uri`: see [`open_signer`](crate::open_signer).
    #[must_use]
    pub fn with_key_uri(mut self, uri: &str) -> Self {
        self.key = Key::Uri(uri.to_owned());
        self
    }

    /// Says that it only answers requests: see
    /// [`IssueOptions::signed`](crate::IssueOptions::signed).
    #[must_use]
    pub fn without_key(mut self) -> Self {
        self.key = Key::None;
        self
    }

    #[cfg(feature = "net")]
    pub(crate) fn holds(&self, ca: &Certificate) -> bool {
        self.certificates.contains(ca)
    }

    pub(crate) fn holding(self, file: &str, key: PrivateKey) -> Self {
        let key = Key::File(file.to_owned(), key);
        Self { key, ..self }
    }

    /// Pairs it with its key, and checks that it can be the profile's CA number `index`. With no
    /// key of its own it takes one from `inventory`: see [`super::forget_request`].
    pub(crate) fn vet(
        &self,
        blueprint: &Blueprint,
        index: usize,
        inventory: &Inventory,
        state: &State,
        now: Timestamp,
    ) -> Result<Issuer, Error> {
        let name = &blueprint.cluster.profile.cas[index].name;
        let issuer = self.paired(name, inventory)?;
        require_fit(&issuer, blueprint, state, index, now).map(|()| issuer)
    }

    fn paired(&self, name: &str, inventory: &Inventory) -> Result<Issuer, Error> {
        let certificates = || self.certificates.clone();
        let (issuer, file) = match &self.key {
            Key::Stored => return self.paired_in_store(name, inventory),
            Key::File(file, key) => (Issuer::with_key(certificates(), key.clone()), file),
            Key::Uri(uri) => (self.at_uri(inventory, uri)?, &self.file),
            Key::None => {
                let keys = distinct(lowest(&self.certificates).map(Certificate::public_key));
                let [public] = keys[..] else {
                    let cause = "it holds several chains, and no key says which is meant".into();
                    let help = "give only the CA that signs, and those above it";
                    return Err(unusable(&self.file, cause, help));
                };
                let held = Issuer::held(inventory, certificates(), public, REQUESTS.into());
                (held, &self.file)
            }
        };
        issuer.map_err(|_| {
            let cause = format!("this key does not match any certificate in {}", self.file);
            unusable(file, cause, "give the key of the CA that is to sign")
        })
    }

    fn at_uri(&self, inventory: &Inventory, uri: &str) -> Result<Result<Issuer, CaProblem>, Error> {
        let wanted = Vec::from_iter(self.certificates.iter().map(|c| c.public_key().clone()));
        let key = held::open(inventory, uri, &wanted)?;
        Ok(Issuer::opened(self.certificates.clone(), key))
    }

    fn paired_in_store(&self, name: &str, inventory: &Inventory) -> Result<Issuer, Error> {
        let certificates = || self.certificates.clone();
        let in_file = |base| {
            let key = read_key(inventory.get(&path(name, base, "key"))?).ok()?.key;
            Issuer::with_key(certificates(), key).ok()
        };
        let renewed = || {
            let old = Issuer::load(inventory, name, CURRENT, None).ok()??;
            let public = old.certificate.public_key();
            Issuer::held(inventory, certificates(), public, old.held?).ok()
        };
        let mut found = (in_file(REQUESTED).or_else(|| in_file(CURRENT))).or_else(renewed);
        if let Some(uri) = held_at(inventory, name, REQUESTED).filter(|_| found.is_none()) {
            found = self.at_uri(inventory, &uri)?.ok();
        }
        found.ok_or_else(|| {
            let cause = format!("no key in ca/{name} matches a certificate in this file");
            let help = format!(
                "give its key with --key, or have the request from `certspan ca csr {name}` signed; \
                 for a CA that only answers requests, add --no-key"
            );
            unusable(&self.file, cause, &help)
        })
    }
}

impl fmt::Debug for SuppliedCa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("SuppliedCa").field("file", &self.file)).finish_non_exhaustive()
    }
}

pub(crate) fn open_key<P: AsRef<[u8]>>(
    file: &str,
    key: &[u8],
    passphrase: impl FnOnce() -> Result<P, Error>,
) -> Result<PrivateKey, Error> {
    // An empty passphrase finds out, without asking, whether one would be of any use.
    let key = match read_encrypted_key(key, b"") {
        Err(KeyError::WrongPassphrase) => read_encrypted_key(key, passphrase()?.as_ref()),
        read => read,
    };
    key.map_err(|error| {
        let help = match error {
            KeyError::WrongPassphrase => "check the passphrase",
            _ => "give the CA's key as PKCS#8, PKCS#1 or SEC1, in PEM or DER",
        };
        unusable(file, error.to_string(), help)
    })
}

pub(super) fn unusable(file: &str, cause: String, help: &str) -> Error {
    Error::Unusable {
        path: file.to_owned(),
        cause,
        help: help.to_owned(),
    }
}

//! A CA that the user brings, and whether it can sign what the cluster needs.

use std::fmt;
use std::sync::Arc;

use crate::base::error::{CaProblem, Error};
use crate::base::groups::distinct;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, Issuer, REQUESTED, path};
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::model::state::State;
use crate::x509::crypto::{KeyAlgorithm, KeyError, PrivateKey};
use crate::x509::verify::{Fault, FaultKind, verify};
use crate::x509::{
    Certificate, DistinguishedName, Purpose, Template, mint, read_certificates, read_encrypted_key,
    read_key,
};

/// A CA from elsewhere: a root, or an intermediate with the chain above it.
#[derive(Clone)]
pub struct SuppliedCa {
    file: String,
    pub(super) certificates: Vec<Certificate>,
    /// With its file's name.
    key: Option<(String, PrivateKey)>,
}

impl SuppliedCa {
    /// Reads its certificates, in PEM or DER and in any order. `file` is their name, for errors.
    ///
    /// Without [`Self::with_key`], it is the answer to a request that the store has the key for.
    pub fn parse(file: &str, certificates: &[u8]) -> Result<Self, Error> {
        let found = read_certificates(certificates);
        let cause = match found.unparsable.first() {
            Some(damage) => format!("line {}: {}; {}", damage.line, damage.cause, damage.repair),
            None if found.certificates.is_empty() => "it holds no certificate".into(),
            None => {
                return Ok(Self {
                    file: file.to_owned(),
                    certificates: distinct(found.certificates),
                    key: None,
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
        self.key = Some((file.to_owned(), open_key(file, key, passphrase)?));
        Ok(self)
    }

    #[cfg(feature = "net")]
    pub(crate) fn holds(&self, ca: &Certificate) -> bool {
        self.certificates.contains(ca)
    }

    pub(crate) fn holding(self, file: &str, key: PrivateKey) -> Self {
        let key = Some((file.to_owned(), key));
        Self { key, ..self }
    }

    /// It as the profile's CA number `index`, if Go would accept all that it has to sign. With no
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
        let fit = (issuer.check_fit(now))
            .and_then(|()| try_signing(&issuer, blueprint, state, index, now));
        fit.map(|()| issuer).map_err(|problem| Error::Ca {
            name: name.clone(),
            problem,
        })
    }

    fn paired(&self, name: &str, inventory: &Inventory) -> Result<Issuer, Error> {
        let pair = |key: PrivateKey| {
            Issuer::new(self.certificates.clone(), Arc::new(key.clone()), Some(key)).ok()
        };
        if let Some((file, key)) = &self.key {
            return pair(key.clone()).ok_or_else(|| {
                let cause = format!("this key does not match any certificate in {}", self.file);
                unusable(file, cause, "give the key of the CA that is to sign")
            });
        }
        let stored = [REQUESTED, CURRENT].into_iter();
        let stored =
            stored.filter_map(|base| read_key(inventory.get(&path(name, base, "key"))?).ok());
        stored.filter_map(|file| pair(file.key)).next().ok_or_else(|| {
            let cause = format!("no key in ca/{name} matches a certificate in this file");
            let help = format!(
                "give its key with --key, or have the request from `certspan ca csr {name}` signed"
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

/// Signs, for each purpose, one throwaway certificate with every SAN that the cluster needs, and
/// verifies it from the top of the chain, where every constraint applies.
fn try_signing(
    issuer: &Issuer,
    blueprint: &Blueprint,
    state: &State,
    index: usize,
    now: Timestamp,
) -> Result<(), CaProblem> {
    let own = issuer.certificate.public_key();
    if (own.algorithm()).is_some_and(|algorithm| !blueprint.cluster.profile.takes(algorithm)) {
        let why = format!("this profile's servers cannot use its {own} key");
        return Err(CaProblem::Unfit(why));
    }
    let unfit = |error: &dyn fmt::Display| CaProblem::Unfit(error.to_string());
    let key = PrivateKey::generate(KeyAlgorithm::default()).map_err(|error| unfit(&error))?;
    let anchor = [issuer.above.last().unwrap_or(&issuer.certificate).clone()];
    for purpose in [Purpose::Server, Purpose::Client] {
        let leaves = blueprint.folders.iter().flat_map(|folder| &folder.leaves);
        let leaves = leaves.filter(|leaf| leaf.ca == index && leaf.purposes.contains(&purpose));
        if leaves.clone().next().is_none() {
            continue;
        }
        let template = Template {
            subject: DistinguishedName::new("certspan trial", &[]),
            sans: distinct(leaves.flat_map(|leaf| leaf.sans_with(state))),
            purposes: vec![purpose],
            authority: None,
            not_before: now,
            not_after: now,
        };
        let signed = mint(
            &template,
            key.public_key(),
            Some(&issuer.certificate),
            &*issuer.signer,
        );
        let mut chain = vec![signed.map_err(|error| unfit(&error))?];
        chain.extend(issuer.intermediates().cloned());
        if let Some(fault) = verify(&chain, &anchor, Some(purpose), now).faults.first() {
            return Err(CaProblem::Unfit(describe(fault)));
        }
    }
    Ok(())
}

fn describe(fault: &Fault) -> String {
    let offender = fault.certificate.subject();
    match &fault.kind {
        FaultKind::IssuerConstraint(rule) => format!("{offender} {rule}"),
        _ => format!("Go refuses {offender}: {}", fault.logged_as),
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

//! What we present and trust when we dial.

use std::time::Duration;

use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::Issuer;
use crate::io::probe::Credential;
use crate::judge::files::Review;
use crate::judge::{ClusterFiles, IdentityId, Judge, TrustId};
use crate::model::files::{Files, Found, Item, Known};
use crate::model::inventory::File;
use crate::model::topology::{Bundle, FileRef, NamedBy, Origin, Pair, Routes, Slot, Topology};
use crate::x509::crypto::{KeyAlgorithm, PrivateKey};
use crate::x509::{BACKDATE, Certificate, DistinguishedName, Purpose, Template, mint, read_key};

pub(super) const PROBE_NAME: &str = "certspan-probe";
const PROBE_LIFE: Duration = Duration::from_secs(300);

/// One side of every dial to one service.
#[derive(Clone, Default)]
pub(crate) struct Dialler {
    /// What links are said to come from.
    pub(crate) name: String,
    pub(crate) identity: Option<IdentityId>,
    /// None where another host made the dial.
    pub(crate) credential: Option<Credential>,
    pub(crate) trust: Option<TrustId>,
}

/// `--cacert`, `--cert` and `--key`, each with its name.
#[derive(Clone, Default)]
pub(super) struct Given {
    pub(super) cacert: Option<(String, File)>,
    pub(super) cert: Option<(String, File)>,
    pub(super) key: Option<(String, File)>,
}

impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Given").finish_non_exhaustive()
    }
}

impl Given {
    /// Puts what was given in the place of what `dialler` has.
    pub(super) fn apply(&self, judge: &mut Judge, dialler: &mut Dialler) -> Result<(), Error> {
        self.unpacked()?.apply_files(judge, dialler)
    }

    fn apply_files(&self, judge: &mut Judge, dialler: &mut Dialler) -> Result<(), Error> {
        if self.cert.is_some() != self.key.is_some() {
            return Err(Error::argument("--cert and --key go together", "give both"));
        }
        let (routes, mut files) = (Routes::default(), Files::default());
        let mut add = |flag: &str, given: &Option<(String, File)>| {
            let (name, file) = given.as_ref()?;
            files.add(Found::read(
                Item::at(flag.into(), None),
                file.bytes(),
                Known::default(),
            ));
            let origin = Origin::foreign(name);
            Some(FileRef {
                origin,
                ..FileRef::foreign(flag, NamedBy::Nothing, true)
            })
        };
        let (mut topology, slot) = (
            Topology::new(&routes),
            Slot {
                folder: 0,
                index: 0,
            },
        );
        topology
            .bundles
            .extend(add("--cacert", &self.cacert).map(|file| Bundle {
                slot: Some(slot),
                ..Bundle::new(file)
            }));
        let pair = add("--cert", &self.cert).map(|file| Pair {
            key: add("--key", &self.key),
            purposes: &[Purpose::Client],
            slot: Some(slot),
            ..Pair::new(file)
        });
        topology.pairs.extend(pair);
        let mut loaded = ClusterFiles::default();
        loaded.load(judge, &Review::new(&topology, &files, false, judge.at));

        if self.cacert.is_some() {
            dialler.trust = loaded.trust(slot);
        }
        if let Some((name, file)) = &self.key {
            let pair = loaded
                .identity(slot)
                .zip(read_key(file.bytes()).ok().map(|file| file.key));
            let pair = pair
                .filter(|(id, key)| judge.identity(*id).leaf().public_key() == key.public_key());
            let credential = |(id, key): (_, PrivateKey)| {
                Ok::<_, Error>((id, Credential::new(name, judge.identity(id).chain(), &key)?))
            };
            (dialler.identity, dialler.credential) = pair.map(credential).transpose()?.unzip();
        }
        Ok(())
    }
}

/// A live credential, so it is brief, has no groups and is never written down. With no SANs, etcd
/// takes it from any address.
pub(crate) fn probe_credential(issuer: &Issuer) -> Result<(Vec<Certificate>, Credential), Error> {
    probe_named(issuer, PROBE_NAME, Vec::new())
}

pub(crate) fn probe_named(
    issuer: &Issuer,
    common_name: &str,
    sans: Vec<Host>,
) -> Result<(Vec<Certificate>, Credential), Error> {
    const WHAT: &str = "a probe certificate";
    let (key, now) = (
        PrivateKey::generate(KeyAlgorithm::EcdsaP256).map_err(Error::crypto(WHAT))?,
        Timestamp::now(),
    );
    let template = Template {
        subject: DistinguishedName::new(common_name, &[]),
        sans,
        purposes: vec![Purpose::Client],
        authority: None,
        not_before: now.minus(BACKDATE),
        not_after: now.plus(PROBE_LIFE),
    };
    let leaf = mint(
        &template,
        key.public_key(),
        Some(&issuer.certificate),
        &*issuer.signer,
    );
    let chain: Vec<_> = [leaf.map_err(Error::crypto(WHAT))?]
        .into_iter()
        .chain(issuer.intermediates().cloned())
        .collect();
    let credential = Credential::of_probe(WHAT, &chain, &key)?;
    Ok((chain, credential))
}

//! What we present and trust when we dial.

use std::time::Duration;

use crate::authority::Issuer;
use crate::checks::{
    BACKDATE, Identity, IdentityId, Judge, KnownCa, Origin, Trust, TrustId, files,
};
use crate::crypto::{KeyAlgorithm, PrivateKey};
use crate::error::Error;
use crate::inventory::File;
use crate::probe::Credential;
use crate::timestamp::Timestamp;
use crate::x509::{Certificate, DistinguishedName, Purpose, Template, mint};

const PROBE_NAME: &str = "certspan-probe";
const PROBE_LIFE: Duration = Duration::from_secs(300);

/// One side of every dial to one service.
#[derive(Clone, Default)]
pub(super) struct Dialler {
    /// What links are said to come from.
    pub(super) name: String,
    pub(super) identity: Option<(IdentityId, Credential)>,
    pub(super) trust: Option<TrustId>,
}

impl Dialler {
    pub(super) fn credential(&self) -> Option<Credential> {
        self.identity
            .as_ref()
            .map(|(_, credential)| credential.clone())
    }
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
        if let Some((name, file)) = &self.cacert {
            let origin = Origin::foreign(name);
            let (roots, flaw) = files::certificates(&origin, file.bytes());
            flaw.map(|flaw| judge.state(flaw));
            let known = |certificate| KnownCa {
                origin: name.clone(),
                certificate,
                is_current: false,
            };
            judge.known.extend(roots.iter().cloned().map(known));
            dialler.trust = Some(judge.add_trust(Trust {
                origin,
                roots,
                revoked: None,
            }));
        }
        let ((name, certificate), (key_name, key)) = match (&self.cert, &self.key) {
            (Some(certificate), Some(key)) => (certificate, key),
            (None, None) => return Ok(()),
            _ => return Err(Error::argument("--cert and --key go together", "give both")),
        };
        let origin = Origin::foreign(name);
        let (chain, flaw) = files::certificates(&origin, certificate.bytes());
        let (key, key_flaw) = files::key(&Origin::foreign(key_name), key.bytes(), &origin, &chain);
        for finding in flaw.into_iter().chain(key_flaw) {
            judge.state(finding);
        }
        dialler.identity = match key.zip(Identity::new(origin, chain)) {
            Some((key, identity)) => {
                let credential = Credential::new(name, identity.chain(), &key)?;
                Some((judge.add_identity(identity), credential))
            }
            None => None,
        };
        Ok(())
    }
}

/// A live credential, so it is brief, has no groups and is never written down. With no SANs, etcd
/// takes it from any address.
pub(crate) fn probe_credential(issuer: &Issuer) -> Result<(Vec<Certificate>, Credential), Error> {
    const WHAT: &str = "a probe certificate";
    let (key, now) = (
        PrivateKey::generate(KeyAlgorithm::EcdsaP256).map_err(Error::crypto(WHAT))?,
        Timestamp::now(),
    );
    let template = Template {
        subject: DistinguishedName::new(PROBE_NAME, &[]),
        sans: Vec::new(),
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
    let credential = Credential::new(WHAT, &chain, &key)?;
    Ok((chain, credential))
}

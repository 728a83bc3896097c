//! Probe certificates with a real caller's names, for an etcd that allows only certain names.

use std::time::Duration;

use super::credentials::{PROBE_NAME, probe_named};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::ca::authority::Issuer;
use crate::io::probe::{Credential, Dial, Vantage};
use crate::model::observation::{Alert, Ending, Observation};
use crate::model::profile::Protocol;
use crate::x509::Certificate;

/// A dial whose plain probe was refused, to be made again with the names of `model`.
pub(crate) struct Retry<'a> {
    pub(crate) dial: Dial,
    pub(crate) protocol: Protocol,
    pub(crate) refused: &'a Observation,
    pub(crate) issuer: &'a Issuer,
    pub(crate) model: &'a Certificate,
}

/// A retry that was not refused for its certificate.
pub(crate) struct Attempt {
    pub(crate) chain: Vec<Certificate>,
    pub(crate) credential: Credential,
    pub(crate) observation: Observation,
}

/// Go sends this alert for a name that is not allowed. Older releases send it for any fault.
pub(crate) fn may_be_for_its_name(protocol: Protocol, seen: &Observation) -> bool {
    protocol.is_etcd() && seen.ending == Ending::Alert(Alert::BAD_CERTIFICATE)
}

/// For each retry, the first attempt that got past the list of names, if one did.
pub(crate) async fn dial(
    from: &impl Vantage,
    retries: &[Retry<'_>],
    timeout: Duration,
) -> Result<Vec<Option<Attempt>>, Error> {
    let mut attempts = Vec::from_iter(retries.iter().map(|_| None));
    // The common name goes first and alone, since SANs bring on the check of our address.
    for with_sans in [false, true] {
        let (mut dials, mut made) = (Vec::new(), Vec::new());
        for (index, retry) in retries.iter().enumerate() {
            let names = retry.names(with_sans);
            let Some((name, sans)) = names.filter(|_| attempts[index].is_none()) else {
                continue;
            };
            let (chain, credential) = probe_named(retry.issuer, name, sans)?;
            let mut dial = retry.dial.clone();
            dial.credential = Some(credential.clone());
            dials.push(dial);
            made.push((index, chain, credential));
        }
        if dials.is_empty() {
            continue;
        }
        let observations = from.dial_all(dials, timeout).await;
        for ((index, chain, credential), observation) in made.into_iter().zip(observations) {
            if !matches!(observation.ending, Ending::Alert(_)) {
                attempts[index] = Some(Attempt {
                    chain,
                    credential,
                    observation,
                });
            }
        }
    }
    Ok(attempts)
}

impl Retry<'_> {
    /// None if they would be the plain probe's.
    fn names(&self, with_sans: bool) -> Option<(&str, Vec<Host>)> {
        // On the client port a common name is a user's, and no list there goes by it.
        let is_peer = self.protocol == Protocol::EtcdPeer;
        let name = self.model.subject().common_name().filter(|_| is_peer);
        if !with_sans {
            return Some((name?, Vec::new()));
        }
        let sans = Vec::from_iter(self.model.sans().filter_map(|san| Host::from_san(&san)));
        if sans.is_empty() {
            return None;
        }
        let source = self.refused.source.filter(|_| is_peer).map(Host::Ip);
        let sans = distinct(sans.into_iter().chain(source));
        Some((name.unwrap_or(PROBE_NAME), sans))
    }
}

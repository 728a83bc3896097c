//! A certificate, as Go would understand it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use super::parse::{Fields, NewRule, ParseError, parse};
use super::signature::{SignatureAlgorithm, Signed};
use super::{DistinguishedName, Extensions};
use crate::base::timestamp::Timestamp;
use crate::x509::crypto::{self, PublicKey, SignatureError, der};

/// A certificate that may have any fault. Cheap to clone; equal when the DER is.
#[derive(Clone)]
pub(crate) struct Certificate(Arc<Parts>);

struct Parts {
    der: Box<[u8]>,
    sha256: [u8; 32],
    fields: Fields,
    /// Each key tried on the signature, so that many links cost one check.
    tried: Mutex<Vec<(PublicKey, Result<(), SignatureError>)>>,
}

/// The side of a TLS connection that a certificate is used on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Purpose {
    Server,
    Client,
}

impl Certificate {
    /// Fails only if not even the outline of a certificate is there.
    pub(crate) fn from_der(der: impl Into<Vec<u8>>) -> Result<Self, ParseError> {
        let der = der.into().into_boxed_slice();
        Ok(Self(Arc::new(Parts {
            fields: parse(&der)?,
            sha256: crypto::sha256(&der),
            der,
            tried: Mutex::default(),
        })))
    }

    /// Current Go's refusal to parse it.
    pub(crate) fn go_parse_error(&self) -> Option<&str> {
        self.0.fields.refusal.error.as_deref()
    }

    /// Why current Go does not parse it, if Go 1.19 does.
    pub(crate) fn only_new_rules(&self) -> &[NewRule] {
        self.0.fields.refusal.only_new_rules()
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.0.der
    }

    pub(crate) fn to_pem(&self) -> String {
        der::armour("CERTIFICATE", &self.0.der)
    }

    pub(crate) fn sha256(&self) -> &[u8; 32] {
        &self.0.sha256
    }

    /// Big-endian, without leading zeros.
    pub(crate) fn serial(&self) -> &[u8] {
        &self.0.fields.serial
    }

    /// 1, 2 or 3.
    pub(crate) fn version(&self) -> u8 {
        self.0.fields.version
    }

    pub(crate) fn subject(&self) -> &DistinguishedName {
        &self.0.fields.subject
    }

    pub(crate) fn issuer(&self) -> &DistinguishedName {
        &self.0.fields.issuer
    }

    pub(crate) fn not_before(&self) -> Timestamp {
        self.0.fields.not_before
    }

    pub(crate) fn not_after(&self) -> Timestamp {
        self.0.fields.not_after
    }

    /// Whether a date lacks its seconds or has a time zone, which only Go tolerates.
    pub(crate) fn has_unusual_dates(&self) -> bool {
        self.0.fields.has_unusual_dates
    }

    pub(crate) fn public_key(&self) -> &PublicKey {
        &self.0.fields.public_key
    }

    pub(crate) fn signature_algorithm(&self) -> SignatureAlgorithm {
        self.0.fields.signature_algorithm
    }

    pub(crate) fn extensions(&self) -> &Extensions {
        &self.0.fields.extensions
    }

    pub(crate) fn dns_names(&self) -> &[String] {
        &self.extensions().dns_names
    }

    /// As encoded: an IPv4-mapped address is not folded.
    pub(crate) fn ip_addresses(&self) -> &[IpAddr] {
        &self.extensions().ip_addresses
    }

    /// Its DNS names, then its addresses, as text.
    pub(crate) fn sans(&self) -> impl Iterator<Item = String> {
        let addresses = self.ip_addresses().iter().map(IpAddr::to_string);
        self.dns_names().iter().cloned().chain(addresses)
    }

    pub(crate) fn subject_key_id(&self) -> Option<&[u8]> {
        self.extensions().subject_key_id.as_deref()
    }

    pub(crate) fn authority_key_id(&self) -> Option<&[u8]> {
        self.extensions().authority_key_id.as_deref()
    }

    /// Whether its basic constraints say so.
    pub(crate) fn is_ca(&self) -> bool {
        self.extensions().is_ca == Some(true)
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.subject() == self.issuer()
    }

    /// Whether its own extended key usage allows `purpose`. None at all allows everything.
    pub(crate) fn allows(&self, purpose: Purpose) -> bool {
        self.extensions().usages.is_none_or(|usages| {
            usages.any
                || match purpose {
                    Purpose::Server => usages.server,
                    Purpose::Client => usages.client,
                }
        })
    }

    /// Whether `issuer`'s name and key signed it, even if Go would not honour the signature.
    pub(crate) fn is_signed_by(&self, issuer: &Self) -> bool {
        self.issuer() == issuer.subject() && self.check_signature(issuer.public_key()).is_ok()
    }

    pub(crate) fn check_signature(&self, key: &PublicKey) -> Result<(), SignatureError> {
        let mut tried = self.0.tried.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, outcome)) = tried.iter().find(|(tried, _)| tried == key) {
            return *outcome;
        }
        let outcome = Signed::parse(&self.0.der)
            .map_or(Err(SignatureError::Invalid), |signed| signed.verify(key));
        tried.reserve_exact(1);
        tried.push((key.clone(), outcome));
        outcome
    }

    /// For a signature that was verified in an earlier run.
    pub(crate) fn assume_signed_by(&self, key: &PublicKey) {
        let mut tried = self.0.tried.lock().unwrap_or_else(PoisonError::into_inner);
        tried.reserve_exact(1);
        tried.push((key.clone(), Ok(())));
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.0.sha256 == other.0.sha256
    }
}

impl Eq for Certificate {}

impl Hash for Certificate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.sha256.hash(state);
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({} by {})", self.subject(), self.issuer())
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Server => "serverAuth",
            Self::Client => "clientAuth",
        })
    }
}

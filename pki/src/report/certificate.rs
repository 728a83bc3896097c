//! A certificate, as a report lists it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::base::groups::distinct;
use crate::base::text::hex;
use crate::base::timestamp::Timestamp;
use crate::x509::{Certificate, DistinguishedName, Purpose};

/// The facts of one certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CertificateSummary {
    /// The file or endpoint that it came from.
    pub origin: String,
    /// What it is for: by its place in a known layout, or else by its own usages.
    #[serde(default)]
    pub purpose: Option<String>,
    /// The digest of its DER, in lower-case hex.
    pub sha256: String,
    /// Its serial number, in lower-case hex.
    pub serial: String,
    /// Its subject.
    pub subject: String,
    /// Its issuer.
    pub issuer: String,
    /// The `sha256` of the certificate whose key signed it, if that was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer_sha256: Option<String>,
    /// Its DNS names, then its addresses.
    pub sans: Vec<String>,
    /// Whether it is a CA.
    pub ca: bool,
    /// The start of its life.
    pub not_before: Timestamp,
    /// The end of its life.
    pub not_after: Timestamp,
    /// When the first certificate of its chain expires.
    pub chain_not_after: Timestamp,
    /// The bundles that trust it, if it is a CA.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trusted_by: Vec<String>,
}

impl CertificateSummary {
    pub(crate) fn new(origin: &str, certificate: &Certificate) -> Self {
        Self {
            origin: origin.to_owned(),
            purpose: Some(claimed_purpose(certificate).into()),
            sha256: hex(certificate.sha256()),
            serial: hex(certificate.serial()),
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            issuer_sha256: None,
            sans: certificate.sans().collect(),
            ca: certificate.is_ca(),
            not_before: certificate.not_before(),
            not_after: certificate.not_after(),
            chain_not_after: certificate.not_after(),
            trusted_by: Vec::new(),
        }
    }
}

/// The CAs among which a certificate's signer is looked for, by name and by key identifier.
pub(crate) struct Signers<'a>(
    HashMap<(&'a DistinguishedName, Option<&'a [u8]>), Vec<&'a Certificate>>,
);

impl<'a> Signers<'a> {
    pub(crate) fn of(cas: impl IntoIterator<Item = &'a Certificate>) -> Self {
        let mut all = HashMap::<_, Vec<_>>::new();
        for ca in distinct(cas) {
            for key_id in [None].into_iter().chain(ca.subject_key_id().map(Some)) {
                all.entry((ca.subject(), key_id)).or_default().push(ca);
            }
        }
        Self(all)
    }

    /// With its signer, which is likeliest to be on `path`.
    pub(crate) fn summary(
        &self,
        origin: &str,
        certificate: &'a Certificate,
        path: &'a [Certificate],
    ) -> CertificateSummary {
        let itself = certificate.is_ca().then_some(certificate);
        let key_ids = certificate
            .authority_key_id()
            .map(Some)
            .into_iter()
            .chain([None]);
        let named = key_ids.filter_map(|key_id| self.0.get(&(certificate.issuer(), key_id)));
        // A dump of many clusters holds as many CAs of one name, and each try costs a signature.
        let signer = (itself
            .into_iter()
            .chain(path)
            .chain(named.flatten().copied()))
        .filter(|ca| ca.subject() == certificate.issuer())
        .take(16)
        .find(|ca| certificate.is_signed_by(ca));
        CertificateSummary {
            issuer_sha256: signer.map(|ca| hex(ca.sha256())),
            ..CertificateSummary::new(origin, certificate)
        }
    }
}

fn claimed_purpose(certificate: &Certificate) -> &'static str {
    match [Purpose::Server, Purpose::Client].map(|purpose| certificate.allows(purpose)) {
        _ if certificate.is_ca() => "CA",
        [true, true] => "server, client",
        [true, false] => "server",
        [false, true] => "client",
        [false, false] => "not for TLS",
    }
}

//! Certificate revocation lists, read as etcd reads them.

use std::collections::BTreeMap;

use x509_parser::prelude::{CertificateRevocationList, FromDer};

use super::files::first_der;
use super::pem::blocks;
use super::signature::Signed;
use super::{Certificate, DistinguishedName, ParseError};
use crate::crypto::der;
use crate::timestamp::Timestamp;

#[derive(Clone, Debug)]
pub(crate) struct RevocationList {
    der: Vec<u8>,
    issuer: DistinguishedName,
    this_update: Timestamp,
    number: u64,
    /// When each was revoked.
    serials: BTreeMap<Vec<u8>, Timestamp>,
}

impl RevocationList {
    /// DER or PEM.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        Self::from_der(first_der(&blocks(bytes), "CRL").ok_or(MALFORMED)?)
    }

    pub(super) fn from_der(der: &[u8]) -> Result<Self, ParseError> {
        let (_, list) = CertificateRevocationList::from_der(der).map_err(|_| MALFORMED)?;
        Ok(Self {
            issuer: DistinguishedName::from_der(list.issuer().as_raw()),
            serials: (list.iter_revoked_certificates())
                .map(|revoked| {
                    let time = Timestamp::from_unix(revoked.revocation_date.timestamp());
                    (der::magnitude(revoked.raw_serial()).to_vec(), time)
                })
                .collect(),
            this_update: Timestamp::from_unix(list.last_update().timestamp()),
            number: (list.crl_number().and_then(|n| n.try_into().ok())).unwrap_or(0),
            der: der.to_vec(),
        })
    }

    /// In ascending byte order, in the form of [`Certificate::serial`].
    pub(crate) fn serials(&self) -> impl Iterator<Item = &[u8]> {
        self.serials.keys().map(Vec::as_slice)
    }

    /// Each serial, and when it was revoked.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&[u8], Timestamp)> {
        (self.serials.iter()).map(|(serial, time)| (serial.as_slice(), *time))
    }

    pub(crate) fn this_update(&self) -> Timestamp {
        self.this_update
    }

    /// 0 if it has none that fits.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// By serial alone, as in etcd.
    pub(crate) fn contains(&self, certificate: &Certificate) -> bool {
        self.serials.contains_key(certificate.serial())
    }

    pub(crate) fn is_signed_by(&self, issuer: &Certificate) -> bool {
        self.issuer == *issuer.subject()
            && Signed::parse(&self.der).is_some_and(|list| list.verify(issuer.public_key()).is_ok())
    }
}

const MALFORMED: ParseError = ParseError("x509: malformed crl");

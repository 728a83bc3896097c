//! Certificate revocation lists, read as etcd reads them.

use std::collections::BTreeMap;

use x509_parser::prelude::{CertificateRevocationList, FromDer};

use super::files::first_der;
use super::pem::{Block, blocks};
use super::signature::Signed;
use super::{Certificate, DistinguishedName, ParseError};
use crate::base::timestamp::Timestamp;
use crate::x509::crypto::der;

#[derive(Clone, Debug)]
pub(crate) struct RevocationList {
    pub(super) der: Vec<u8>,
    pub(super) encoding: Encoding,
    issuer: DistinguishedName,
    this_update: Timestamp,
    number: u64,
    /// When each was revoked.
    serials: BTreeMap<Vec<u8>, Timestamp>,
}

/// How a list's file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Encoding {
    Der,
    /// As Go's `ParseCRL` takes it: a sound block, at the file's first byte.
    Pem,
    /// Only we can read it.
    Other,
}

impl RevocationList {
    /// DER or PEM.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        Self::from_blocks(bytes, &blocks(bytes))
    }

    /// `blocks` are those of `file`.
    pub(super) fn from_blocks(file: &[u8], blocks: &[Block]) -> Result<Self, ParseError> {
        let der = first_der(blocks, "CRL").ok_or(MALFORMED)?;
        let is_sound = blocks.first().is_some_and(|block| block.damage.is_none());
        let encoding = if file.starts_with(der) {
            Encoding::Der
        } else if is_sound && file.starts_with(b"-----BEGIN X509 CRL-----") {
            Encoding::Pem
        } else {
            Encoding::Other
        };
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
            encoding,
        })
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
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

//! Certificate revocation lists, read as etcd reads them.

use std::collections::BTreeSet;

use x509_parser::prelude::{CertificateRevocationList, FromDer};

use super::files::first_der;
use super::pem::blocks;
use super::signature::Signed;
use super::{Certificate, DistinguishedName, ParseError};
use crate::crypto::der;

#[derive(Clone, Debug)]
pub(crate) struct RevocationList {
    der: Vec<u8>,
    issuer: DistinguishedName,
    serials: BTreeSet<Vec<u8>>,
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
                .map(|revoked| der::magnitude(revoked.raw_serial()).to_vec())
                .collect(),
            der: der.to_vec(),
        })
    }

    /// In ascending byte order, in the form of [`Certificate::serial`].
    pub(crate) fn serials(&self) -> impl Iterator<Item = &[u8]> {
        self.serials.iter().map(Vec::as_slice)
    }

    /// By serial alone, as in etcd.
    pub(crate) fn contains(&self, certificate: &Certificate) -> bool {
        self.serials.contains(certificate.serial())
    }

    pub(crate) fn is_signed_by(&self, issuer: &Certificate) -> bool {
        self.issuer == *issuer.subject()
            && Signed::parse(&self.der).is_some_and(|list| list.verify(issuer.public_key()).is_ok())
    }
}

const MALFORMED: ParseError = ParseError("x509: malformed crl");

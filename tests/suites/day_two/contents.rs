//! What certificates and revocation lists hold, by a reader that is not certspan's.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use x509_parser::prelude::{CertificateRevocationList, FromDer, Pem};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leaf {
    pub serial: String,
    pub subject: String,
    pub issuer: String,
    pub not_after: i64,
}

pub fn certificates(path: impl AsRef<Path>) -> Vec<Leaf> {
    let read = |pem: Pem| {
        let certificate = pem.parse_x509().unwrap();
        Leaf {
            serial: certificate.serial.to_str_radix(16),
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            not_after: certificate.validity().not_after.timestamp(),
        }
    };
    let bytes = fs::read(path).unwrap();
    Pem::iter_from_buffer(&bytes)
        .map(|pem| read(pem.unwrap()))
        .collect()
}

pub fn serial_of(path: impl AsRef<Path>) -> String {
    certificates(path).remove(0).serial
}

pub fn listed(path: impl AsRef<Path>) -> BTreeSet<String> {
    let bytes = fs::read(path).unwrap();
    let (_, list) = CertificateRevocationList::from_der(&bytes).unwrap();
    let entries = list.iter_revoked_certificates();
    entries
        .map(|entry| entry.serial().to_str_radix(16))
        .collect()
}

//! A stand-in's verdict on a caller's chain, which is Go's and not rustls's.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName};

use super::tls;
use crate::base::timestamp::Timestamp;
use crate::judge::Trust;
use crate::x509::verify::verify;
use crate::x509::{Certificate, Purpose};

#[derive(Debug)]
pub(super) struct ClientVerifier {
    pub(super) trust: Trust,
    pub(super) names: Vec<DistinguishedName>,
    pub(super) checks_source: bool,
    /// It stands in for an etcd of unknown version, so what only a later Go refuses may pass.
    pub(super) waives_new_rules: bool,
    pub(super) clock_offset: i64,
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.names
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let chain = tls::parse_chain(leaf, rest)?;
        let now = Timestamp::now().shifted(self.clock_offset);
        let faults = verify(&chain, &self.trust.roots, Some(Purpose::Client), now).faults;
        match (faults.iter()).find(|fault| !self.waives_new_rules || fault.new_rules.is_empty()) {
            None => Ok(ClientCertVerified::assertion()),
            Some(fault) if fault.kind.is_untrusted() => Err(CertificateError::UnknownIssuer.into()),
            Some(_) => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls13_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let leaf =
            Certificate::from_der(leaf.to_vec()).map_err(|_| CertificateError::BadEncoding)?;
        tls::check_possession(&leaf, message, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        tls::schemes()
    }
}

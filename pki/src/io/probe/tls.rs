//! rustls, set up to record what the other side presents and to check only that it holds the key.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, NamedGroup, SignatureScheme as Wire,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::base::error::Error;
use crate::x509::Certificate;
use crate::x509::crypto::SignatureScheme::{self, Ecdsa, Ed25519, RsaPkcs1, RsaPss};
use crate::x509::crypto::{Hash, PrivateKey, SignatureError};

/// A chain with its key, presented whether or not the other side names its issuer, as etcd does.
#[derive(Clone, Debug)]
pub(crate) struct Credential(
    pub(super) Arc<CertifiedKey>,
    Option<(Vec<Certificate>, PrivateKey)>,
);

impl Credential {
    pub(crate) fn new(name: &str, chain: &[Certificate], key: &PrivateKey) -> Result<Self, Error> {
        let der = PrivatePkcs8KeyDer::from(key.pkcs8_der()).into();
        let signer = ring::sign::any_supported_type(&der).map_err(|_| Error::Unusable {
            path: name.to_owned(),
            cause: format!(
                "certspan cannot dial with a key of kind {}",
                key.public_key()
            ),
            help: "use an ECDSA P-256 or P-384, Ed25519, or RSA key of at least 2,048 bits".into(),
        })?;
        let chain = chain.iter().map(|c| CertificateDer::from(c.der().to_vec()));
        Ok(Self(
            Arc::new(CertifiedKey::new(chain.collect(), signer)),
            None,
        ))
    }

    /// Only a probe's can be serialised and sent to a node, since it lives for just minutes.
    pub(crate) fn of_probe(
        name: &str,
        chain: &[Certificate],
        key: &PrivateKey,
    ) -> Result<Self, Error> {
        Ok(Self(
            Self::new(name, chain, key)?.0,
            Some((chain.to_vec(), key.clone())),
        ))
    }
}

impl Serialize for Credential {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (chain, key) =
            (self.1.as_ref()).ok_or_else(|| ser::Error::custom("it is no probe's"))?;
        (chain, key.pkcs8_der()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Credential {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (chain, key): (Vec<Certificate>, Vec<u8>) = Deserialize::deserialize(from)?;
        let key = PrivateKey::from_der(&zeroize::Zeroizing::new(key)).map_err(de::Error::custom)?;
        Self::new("a probe", &chain, &key).map_err(de::Error::custom)
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, which a probe does not need"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    let mut provider = ring::default_provider();
    // The first group gets a key share. Go picks X25519, so any other would cost a round trip.
    (provider.kx_groups).sort_by_key(|group| group.name() != NamedGroup::X25519);
    Arc::new(provider)
}

/// The verifier and the client certificate of one dial.
#[derive(Debug)]
pub(crate) struct Recorder {
    credential: Option<Credential>,
    seen: Mutex<Seen>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    pub(super) chain: Vec<Certificate>,
    pub(super) asked_for: Option<Vec<Vec<u8>>>,
    pub(super) tls: Option<&'static str>,
}

impl Recorder {
    pub(crate) fn new(credential: Option<Credential>) -> Arc<Self> {
        let seen = Mutex::default();
        Arc::new(Self { credential, seen })
    }

    /// What the other side presented, and showed that it has the key of.
    #[cfg(feature = "vault")]
    pub(crate) fn chain(&self) -> Vec<Certificate> {
        self.seen().chain.clone()
    }

    pub(crate) fn config(
        self: &Arc<Self>,
        (offers_1_2, offers_1_3): (bool, bool),
    ) -> Result<ClientConfig, rustls::Error> {
        let versions = [offers_1_3.then_some(&TLS13), offers_1_2.then_some(&TLS12)];
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&Vec::from_iter(versions.into_iter().flatten()))?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(super) fn seen(&self) -> std::sync::MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(
        &self,
        tls: &'static str,
        message: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let mut seen = self.seen();
        seen.tls = Some(tls);
        let leaf = seen.chain.first().ok_or(CertificateError::BadEncoding)?;
        check_possession(leaf, message, signed)
    }
}

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.seen().chain = parse_chain(leaf, intermediates)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check("1.2", message, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check("1.3", message, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<Wire> {
        schemes()
    }
}

impl ResolvesClientCert for Recorder {
    fn resolve(&self, names: &[&[u8]], _: &[Wire]) -> Option<Arc<CertifiedKey>> {
        self.seen().asked_for = Some(names.iter().map(|name| name.to_vec()).collect());
        Some(self.credential.as_ref()?.0.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub(super) fn parse_chain(
    leaf: &CertificateDer<'_>,
    rest: &[CertificateDer<'_>],
) -> Result<Vec<Certificate>, rustls::Error> {
    let parsed = [leaf]
        .into_iter()
        .chain(rest)
        .map(|der| Certificate::from_der(der.to_vec()));
    Ok(parsed
        .collect::<Result<_, _>>()
        .map_err(|_| CertificateError::BadEncoding)?)
}

/// By the bare key, since webpki would refuse certificates that Go takes.
pub(super) fn check_possession(
    leaf: &Certificate,
    message: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    let (_, scheme) = (SCHEMES.iter().find(|(wire, _)| *wire == signed.scheme))
        .ok_or(CertificateError::BadSignature)?;
    match leaf
        .public_key()
        .verify(*scheme, message, signed.signature())
    {
        Ok(()) => Ok(HandshakeSignatureValid::assertion()),
        Err(SignatureError::Unsupported) => Err(CertificateError::BadEncoding.into()),
        Err(_) => Err(CertificateError::BadSignature.into()),
    }
}

pub(super) fn schemes() -> Vec<Wire> {
    SCHEMES.iter().map(|(wire, _)| *wire).collect()
}

const SCHEMES: [(Wire, SignatureScheme); 10] = [
    (Wire::ECDSA_NISTP256_SHA256, Ecdsa(Hash::Sha256)),
    (Wire::ECDSA_NISTP384_SHA384, Ecdsa(Hash::Sha384)),
    (Wire::ECDSA_NISTP521_SHA512, Ecdsa(Hash::Sha512)),
    (Wire::ED25519, Ed25519),
    (Wire::RSA_PSS_SHA256, RsaPss(Hash::Sha256)),
    (Wire::RSA_PSS_SHA384, RsaPss(Hash::Sha384)),
    (Wire::RSA_PSS_SHA512, RsaPss(Hash::Sha512)),
    (Wire::RSA_PKCS1_SHA256, RsaPkcs1(Hash::Sha256)),
    (Wire::RSA_PKCS1_SHA384, RsaPkcs1(Hash::Sha384)),
    (Wire::RSA_PKCS1_SHA512, RsaPkcs1(Hash::Sha512)),
];

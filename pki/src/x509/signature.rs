//! The signed envelope that certificates, revocation lists and requests share.

use std::fmt;

use crate::x509::crypto::der::{self, Reader, SEQUENCE};
use crate::x509::crypto::{Hash, PublicKey, SignatureError, SignatureScheme};

pub(super) struct Signed<'a> {
    pub(super) body: &'a [u8],
    algorithm: SignatureAlgorithm,
    signature: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignatureAlgorithm {
    Scheme(SignatureScheme),
    Md5Rsa,
    DsaSha1,
    Unknown,
}

impl<'a> Signed<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        let mut fields = Reader::new(der).sequence()?;
        let body = fields.element(SEQUENCE)?.whole;
        let (oid, parameters) = fields.algorithm()?;
        Some(Self {
            body,
            algorithm: SignatureAlgorithm::new(oid, parameters),
            signature: fields.aligned_bits()?,
        })
    }

    pub(super) fn verify(&self, key: &PublicKey) -> Result<(), SignatureError> {
        match self.algorithm {
            SignatureAlgorithm::Scheme(scheme) => key.verify(scheme, self.body, &self.signature),
            _ => Err(SignatureError::Unsupported),
        }
    }
}

impl SignatureAlgorithm {
    pub(super) fn new(oid: &[u8], parameters: &[u8]) -> Self {
        match oid {
            b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x04" => Self::Md5Rsa,
            b"\x2a\x86\x48\xce\x38\x04\x03" => Self::DsaSha1,
            b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a" => pss_hash(parameters)
                .map_or(Self::Unknown, |hash| {
                    Self::Scheme(SignatureScheme::RsaPss(hash))
                }),
            _ => match SCHEMES.iter().find(|(known, _)| *known == oid) {
                Some((_, SignatureScheme::Ed25519)) if !parameters.is_empty() => Self::Unknown,
                Some((_, scheme)) => Self::Scheme(*scheme),
                None => Self::Unknown,
            },
        }
    }

    /// SHA-1 or MD5.
    pub(crate) fn is_weak(self) -> bool {
        use SignatureScheme::{Ecdsa, RsaPkcs1};
        matches!(
            self,
            Self::Md5Rsa | Self::DsaSha1 | Self::Scheme(Ecdsa(Hash::Sha1) | RsaPkcs1(Hash::Sha1))
        )
    }
}

/// Go's names.
impl fmt::Display for SignatureAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |hash: &Hash| match hash {
            Hash::Sha1 => "SHA1",
            Hash::Sha256 => "SHA256",
            Hash::Sha384 => "SHA384",
            Hash::Sha512 => "SHA512",
        };
        match self {
            Self::Scheme(SignatureScheme::Ecdsa(hash)) => write!(f, "ECDSA-{}", name(hash)),
            Self::Scheme(SignatureScheme::RsaPkcs1(hash)) => write!(f, "{}-RSA", name(hash)),
            Self::Scheme(SignatureScheme::RsaPss(hash)) => write!(f, "{}-RSAPSS", name(hash)),
            Self::Scheme(SignatureScheme::Ed25519) => f.write_str("Ed25519"),
            Self::Md5Rsa => f.write_str("MD5-RSA"),
            Self::DsaSha1 => f.write_str("DSA-SHA1"),
            Self::Unknown => f.write_str("an algorithm that Go does not implement"),
        }
    }
}

/// The AlgorithmIdentifier of a scheme that a signer may use.
pub(super) fn identifier(scheme: SignatureScheme) -> Option<Vec<u8>> {
    let (oid, _) = SCHEMES.iter().find(|(_, known)| *known == scheme)?;
    let parameters = match scheme {
        SignatureScheme::RsaPkcs1(_) => der::NULL,
        _ => &[],
    };
    Some(der::wrap_algorithm(oid, parameters))
}

/// Go takes PSS only with one SHA-2 hash throughout and a salt as long as that hash.
fn pss_hash(parameters: &[u8]) -> Option<Hash> {
    fn plain<'a>(mut reader: Reader<'a>) -> Option<&'a [u8]> {
        let (oid, parameters) = reader.algorithm()?;
        matches!(parameters, [] | der::NULL).then_some(oid)
    }
    let mut fields = Reader::new(parameters).sequence()?;
    let hash = plain(fields.enter(0xa0)?)?;
    let (mask, mask_parameters) = fields.enter(0xa1)?.algorithm()?;
    let salt = fields.enter(0xa2)?.small_integer()?;
    let trailer = (fields.optional(0xa3)?).map_or(Some(1), |t| Reader::new(t).small_integer())?;
    if mask != MGF1 || plain(Reader::new(mask_parameters))? != hash || trailer != 1 {
        return None;
    }
    match (hash.strip_prefix(NIST_HASHES)?, salt) {
        ([1], 32) => Some(Hash::Sha256),
        ([2], 48) => Some(Hash::Sha384),
        ([3], 64) => Some(Hash::Sha512),
        _ => None,
    }
}

const MGF1: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x08";
const NIST_HASHES: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02";

const SCHEMES: [(&[u8], SignatureScheme); 10] = {
    use Hash::{Sha1, Sha256, Sha384, Sha512};
    use SignatureScheme::{Ecdsa, Ed25519, RsaPkcs1};
    [
        (b"\x2a\x86\x48\xce\x3d\x04\x03\x02", Ecdsa(Sha256)),
        (b"\x2a\x86\x48\xce\x3d\x04\x03\x03", Ecdsa(Sha384)),
        (b"\x2a\x86\x48\xce\x3d\x04\x03\x04", Ecdsa(Sha512)),
        (b"\x2a\x86\x48\xce\x3d\x04\x01", Ecdsa(Sha1)),
        (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b", RsaPkcs1(Sha256)),
        (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c", RsaPkcs1(Sha384)),
        (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d", RsaPkcs1(Sha512)),
        (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x05", RsaPkcs1(Sha1)),
        (b"\x2b\x0e\x03\x02\x1d", RsaPkcs1(Sha1)),
        (b"\x2b\x65\x70", Ed25519),
    ]
};

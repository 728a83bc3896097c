//! Public keys, and every signature that Go can verify with them.

use std::fmt;
use std::sync::Arc;

use ring::digest;
use ring::signature::{self as by_ring, UnparsedPublicKey, VerificationAlgorithm};
use rsa::sha2::{Sha256, Sha384, Sha512};

use super::der::{self, Reader};
use super::{Curve, KeyAlgorithm, sha256};

/// A SubjectPublicKeyInfo of any algorithm, well formed or not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PublicKey {
    spki: Arc<[u8]>,
    kind: KeyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum KeyKind {
    Ecdsa(Curve),
    Rsa { bits: usize },
    Ed25519,
    Dsa,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignatureScheme {
    Ecdsa(Hash),
    RsaPkcs1(Hash),
    /// With a salt as long as the hash.
    RsaPss(Hash),
    Ed25519,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    /// Only to tell who made a signature that Go refuses.
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SignatureError {
    #[error("the signature is not this key's")]
    Invalid,
    #[error("the signature is by another kind of key")]
    OtherKind,
    #[error("signatures by such a key cannot be checked")]
    Unsupported,
}

impl PublicKey {
    pub(crate) fn from_spki(spki: &[u8]) -> Self {
        Self {
            kind: Self::decode(spki).map_or(KeyKind::Unknown, |(kind, _)| kind),
            spki: spki.into(),
        }
    }

    pub(super) fn from_parts(algorithm: &[u8], key: &[u8]) -> Self {
        let key = der::wrap(der::BIT_STRING, &[&[0], key]);
        Self::from_spki(&der::wrap(der::SEQUENCE, &[algorithm, &key]))
    }

    pub(crate) fn spki_der(&self) -> &[u8] {
        &self.spki
    }

    pub(crate) fn sha256(&self) -> [u8; 32] {
        sha256(&self.spki)
    }

    pub(crate) fn to_pem(&self) -> String {
        der::armour("PUBLIC KEY", &self.spki)
    }

    pub(crate) fn kind(&self) -> KeyKind {
        self.kind
    }

    pub(crate) fn algorithm(&self) -> Option<KeyAlgorithm> {
        Some(match self.kind() {
            KeyKind::Ecdsa(Curve::P256) => KeyAlgorithm::EcdsaP256,
            KeyKind::Ecdsa(Curve::P384) => KeyAlgorithm::EcdsaP384,
            KeyKind::Rsa { bits: 2048 } => KeyAlgorithm::Rsa2048,
            KeyKind::Rsa { bits: 3072 } => KeyAlgorithm::Rsa3072,
            KeyKind::Rsa { bits: 4096 } => KeyAlgorithm::Rsa4096,
            KeyKind::Ed25519 => KeyAlgorithm::Ed25519,
            _ => return None,
        })
    }

    /// The scheme that a [`Signer`](super::Signer) with this key uses.
    pub(crate) fn signing_scheme(&self) -> Option<SignatureScheme> {
        Some(match self.kind() {
            KeyKind::Ecdsa(Curve::P256) => SignatureScheme::Ecdsa(Hash::Sha256),
            KeyKind::Ecdsa(Curve::P384) => SignatureScheme::Ecdsa(Hash::Sha384),
            KeyKind::Ecdsa(Curve::P521) => SignatureScheme::Ecdsa(Hash::Sha512),
            KeyKind::Rsa { .. } => SignatureScheme::RsaPkcs1(Hash::Sha256),
            KeyKind::Ed25519 => SignatureScheme::Ed25519,
            _ => return None,
        })
    }

    /// Why Go would not parse a certificate with this key. It lets unknown algorithms pass.
    pub(crate) fn go_parse_error(&self) -> Option<&'static str> {
        match Self::decode(&self.spki) {
            Ok((KeyKind::Ecdsa(_), point)) if point.first() != Some(&4) => {
                Some("ecdsa: invalid uncompressed public key")
            }
            Ok((KeyKind::Ecdsa(curve), point)) if !curve.holds(&point) => Some(match curve {
                Curve::P224 => "P224 point not on curve",
                Curve::P256 => "P256 point not on curve",
                Curve::P384 => "P384 point not on curve",
                Curve::P521 => "P521 point not on curve",
            }),
            decoded => decoded.err(),
        }
    }

    pub(crate) fn verify(
        &self,
        scheme: SignatureScheme,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), SignatureError> {
        use SignatureScheme::{Ecdsa, Ed25519, RsaPkcs1, RsaPss};
        let (kind, key) = Self::decode(&self.spki).map_err(|_| SignatureError::Unsupported)?;
        let verified = match (ring_verifier(kind, scheme), kind, scheme) {
            // ring refuses some unusual RSA keys that Go takes, so its no is not final there.
            (Some(verifier), ..) => {
                let by_ring = UnparsedPublicKey::new(verifier, &key).verify(message, signature);
                (by_ring.ok()).or_else(|| verify_rsa(&key, scheme, message, signature))
            }
            (None, KeyKind::Ecdsa(curve), Ecdsa(hash)) => {
                curve.verify(&key, hash.digest(message).as_ref(), signature)
            }
            (None, KeyKind::Rsa { .. }, RsaPkcs1(_) | RsaPss(_)) => {
                verify_rsa(&key, scheme, message, signature)
            }
            (None, KeyKind::Dsa | KeyKind::Unknown, _) => return Err(SignatureError::Unsupported),
            (None, _, Ecdsa(_) | RsaPkcs1(_) | RsaPss(_) | Ed25519) => {
                return Err(SignatureError::OtherKind);
            }
        };
        verified.ok_or(SignatureError::Invalid)
    }

    fn decode(spki: &[u8]) -> Result<(KeyKind, Vec<u8>), &'static str> {
        let mut fields = (Reader::new(spki).sequence()).ok_or("x509: malformed spki")?;
        let (oid, parameters) =
            (fields.algorithm()).ok_or("x509: malformed public key algorithm identifier")?;
        let key = (fields.aligned_bits()).ok_or("x509: malformed subjectPublicKey")?;
        let kind = match oid {
            RSA if parameters != der::NULL => return Err("x509: RSA key missing NULL parameters"),
            RSA => {
                let (modulus, _) = rsa_numbers(&key).ok_or("x509: invalid RSA public key")?;
                let bits = 8 * modulus.len() - modulus[0].leading_zeros() as usize;
                KeyKind::Rsa { bits }
            }
            EC => {
                let oid =
                    (Reader::new(parameters).oid()).ok_or("x509: invalid ECDSA parameters")?;
                KeyKind::Ecdsa(Curve::from_oid(oid).ok_or("x509: unsupported elliptic curve")?)
            }
            ED25519 if !parameters.is_empty() => {
                return Err("x509: Ed25519 key encoded with illegal parameters");
            }
            ED25519 if key.len() != 32 => return Err("x509: wrong Ed25519 public key size"),
            ED25519 => KeyKind::Ed25519,
            DSA if !is_dsa_key(parameters, &key) => return Err("x509: invalid DSA public key"),
            DSA => KeyKind::Dsa,
            _ => KeyKind::Unknown,
        };
        Ok((kind, key))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            KeyKind::Ecdsa(curve) => f.pad(&format!("ecdsa-p{}", curve.bits())),
            KeyKind::Rsa { bits } => f.pad(&format!("rsa-{bits}")),
            KeyKind::Ed25519 => f.pad("ed25519"),
            KeyKind::Dsa => f.pad("dsa"),
            KeyKind::Unknown => f.pad("unknown"),
        }
    }
}

impl Hash {
    pub(crate) fn digest(self, message: &[u8]) -> digest::Digest {
        let algorithm = match self {
            Self::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        };
        digest::digest(algorithm, message)
    }
}

fn ring_verifier(
    kind: KeyKind,
    scheme: SignatureScheme,
) -> Option<&'static dyn VerificationAlgorithm> {
    use Hash::{Sha1, Sha256, Sha384, Sha512};
    use SignatureScheme::{Ecdsa, Ed25519, RsaPkcs1, RsaPss};
    Some(match (kind, scheme) {
        (KeyKind::Ecdsa(Curve::P256), Ecdsa(Sha256)) => &by_ring::ECDSA_P256_SHA256_ASN1,
        (KeyKind::Ecdsa(Curve::P256), Ecdsa(Sha384)) => &by_ring::ECDSA_P256_SHA384_ASN1,
        (KeyKind::Ecdsa(Curve::P384), Ecdsa(Sha256)) => &by_ring::ECDSA_P384_SHA256_ASN1,
        (KeyKind::Ecdsa(Curve::P384), Ecdsa(Sha384)) => &by_ring::ECDSA_P384_SHA384_ASN1,
        (KeyKind::Ed25519, Ed25519) => &by_ring::ED25519,
        (KeyKind::Rsa { bits: 1024.. }, RsaPkcs1(Sha1)) => {
            &by_ring::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY
        }
        (KeyKind::Rsa { bits: 2048.. }, RsaPkcs1(Sha256)) => &by_ring::RSA_PKCS1_2048_8192_SHA256,
        (KeyKind::Rsa { bits: 2048.. }, RsaPkcs1(Sha384)) => &by_ring::RSA_PKCS1_2048_8192_SHA384,
        (KeyKind::Rsa { bits: 2048.. }, RsaPkcs1(Sha512)) => &by_ring::RSA_PKCS1_2048_8192_SHA512,
        (KeyKind::Rsa { bits: 2048.. }, RsaPss(Sha256)) => &by_ring::RSA_PSS_2048_8192_SHA256,
        (KeyKind::Rsa { bits: 2048.. }, RsaPss(Sha384)) => &by_ring::RSA_PSS_2048_8192_SHA384,
        (KeyKind::Rsa { bits: 2048.. }, RsaPss(Sha512)) => &by_ring::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    })
}

fn verify_rsa(key: &[u8], scheme: SignatureScheme, message: &[u8], signature: &[u8]) -> Option<()> {
    use SignatureScheme::{RsaPkcs1, RsaPss};
    let verify = match scheme {
        RsaPkcs1(Hash::Sha256) => rsa::PublicKey::pkcs1v15_verify::<Sha256>,
        RsaPkcs1(Hash::Sha384) => rsa::PublicKey::pkcs1v15_verify::<Sha384>,
        RsaPkcs1(Hash::Sha512) => rsa::PublicKey::pkcs1v15_verify::<Sha512>,
        RsaPss(Hash::Sha256) => rsa::PublicKey::pss_verify::<Sha256>,
        RsaPss(Hash::Sha384) => rsa::PublicKey::pss_verify::<Sha384>,
        RsaPss(Hash::Sha512) => rsa::PublicKey::pss_verify::<Sha512>,
        _ => return None,
    };
    let (modulus, exponent) = rsa_numbers(key)?;
    if signature.len() != modulus.len() {
        return None;
    }
    let modulus = rsa::BoxedUint::from_be_slice_vartime(modulus);
    let exponent = u32::try_from(i32::try_from(exponent).ok()?).ok()?;
    let key = rsa::PublicKey::new_with_size_limits(modulus, exponent.into(), RSA_BITS).ok()?;
    verify(&key, message, signature).ok()
}

fn rsa_numbers(key: &[u8]) -> Option<(&[u8], i64)> {
    let mut numbers = Reader::new(key).sequence()?;
    let (modulus, exponent) = (numbers.integer()?, numbers.small_integer()?);
    (der::is_positive(modulus) && exponent > 0).then(|| (der::magnitude(modulus), exponent))
}

fn is_dsa_key(parameters: &[u8], key: &[u8]) -> bool {
    let is_positive = |numbers: &mut Reader<'_>| numbers.integer().is_some_and(der::is_positive);
    let group = Reader::new(parameters).sequence();
    is_positive(&mut Reader::new(key))
        && group.is_some_and(|mut group| (0..3).all(|_| is_positive(&mut group)))
}

pub(super) const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
pub(super) const EC: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";
pub(super) const ED25519: &[u8] = b"\x2b\x65\x70";
const DSA: &[u8] = b"\x2a\x86\x48\xce\x38\x04\x01";

/// Go sets no upper bound, but a key of megabytes would keep us busy for hours.
const RSA_BITS: std::ops::RangeInclusive<usize> = 1024..=16_384;

//! Private keys: made, loaded from any form that Go loads, and used to sign.

use std::fmt;
use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::elliptic_curve::common::getrandom::SysRng;
use rayon::prelude::*;
use ring::rand::SystemRandom;
use ring::signature::{self as by_ring, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};
use zeroize::Zeroizing;

use super::der::{self, OCTET_STRING, OID, Reader, SEQUENCE, wrap};
use super::public_key::{EC, ED25519, RSA};
use super::{Curve, KeyAlgorithm, KeyKind, PublicKey, SignError, Signer, random_bytes};

/// A private key, wiped from memory when its last clone is dropped.
///
/// ring does not wipe its own key types, so one is built for a few signatures and never kept.
#[derive(Clone)]
pub(crate) struct PrivateKey(Arc<Parts>);

struct Parts {
    pkcs8: Zeroizing<Vec<u8>>,
    public: PublicKey,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("it holds no private key")]
    Absent,
    #[error("the key is encrypted with a passphrase")]
    Encrypted,
    #[error("the key is encrypted with age")]
    Sealed,
    #[error("the passphrase does not open the key")]
    WrongPassphrase,
    #[error("the key is damaged: {0}")]
    Damaged(&'static str),
    #[error("the key is not usable: {0}")]
    Unsupported(&'static str),
    #[error("the system's random number generator failed")]
    NoRandomness,
}

impl PrivateKey {
    pub(crate) fn generate(algorithm: KeyAlgorithm) -> Result<Self, KeyError> {
        let ecdsa = |curve| {
            let key = EcdsaKeyPair::generate_pkcs8(curve, &SystemRandom::new());
            Self::load(key.map_err(|_| KeyError::NoRandomness)?.as_ref(), true)
        };
        let rsa = |bits| {
            let key = rsa::PrivateKey::new(&mut SysRng, bits).ok();
            let key = key.and_then(|key| key.to_pkcs1_der().ok());
            Self::from_pkcs1(key.ok_or(KeyError::NoRandomness)?.as_bytes())
        };
        match algorithm {
            KeyAlgorithm::EcdsaP256 => ecdsa(&by_ring::ECDSA_P256_SHA256_ASN1_SIGNING),
            KeyAlgorithm::EcdsaP384 => ecdsa(&by_ring::ECDSA_P384_SHA384_ASN1_SIGNING),
            KeyAlgorithm::Rsa2048 => rsa(2048),
            KeyAlgorithm::Rsa3072 => rsa(3072),
            KeyAlgorithm::Rsa4096 => rsa(4096),
            KeyAlgorithm::Ed25519 => Self::from_seed(&*Zeroizing::new(random_bytes::<32>()?)),
        }
    }

    /// PKCS#1, SEC1 or PKCS#8, told apart by shape: like Go, we ignore the PEM label.
    pub(crate) fn from_der(bytes: &[u8]) -> Result<Self, KeyError> {
        Self::load(bytes, false)
    }

    /// `is_fresh` means that ring has just made the key, so its public half needs no check.
    fn load(bytes: &[u8], is_fresh: bool) -> Result<Self, KeyError> {
        let whole = Reader::new(bytes).element(SEQUENCE).ok_or(MALFORMED)?;
        let mut fields = Reader::new(whole.content);
        if fields.at(SEQUENCE) {
            let is_encrypted = pkcs8::EncryptedPrivateKeyInfoRef::try_from(whole.whole).is_ok();
            return Err(if is_encrypted {
                KeyError::Encrypted
            } else {
                MALFORMED
            });
        }
        fields.small_integer().ok_or(MALFORMED)?;
        if fields.at(der::INTEGER) {
            return Self::from_pkcs1(whole.whole);
        }
        if fields.at(OCTET_STRING) {
            return Self::from_sec1(whole.whole, None, is_fresh);
        }
        let (oid, parameters) = fields.algorithm().ok_or(MALFORMED)?;
        let key = fields.read(OCTET_STRING).ok_or(MALFORMED)?;
        match oid {
            RSA => Self::from_pkcs1(key),
            EC => Self::from_sec1(key, Reader::new(parameters).oid(), is_fresh),
            ED25519 => Self::from_seed(Reader::new(key).read(OCTET_STRING).ok_or(MALFORMED)?),
            _ => Err(KeyError::Unsupported("it is not RSA, ECDSA or Ed25519")),
        }
    }

    pub(crate) fn from_encrypted_der(bytes: &[u8], passphrase: &[u8]) -> Result<Self, KeyError> {
        let sealed = pkcs8::EncryptedPrivateKeyInfoRef::try_from(bytes)
            .map_err(|_| KeyError::Unsupported("its cipher is not one of PBES2"))?;
        let opened = (sealed.decrypt(passphrase)).map_err(|_| KeyError::WrongPassphrase)?;
        Self::from_der(opened.as_bytes())
    }

    pub(crate) fn public_key(&self) -> &PublicKey {
        &self.0.public
    }

    /// Version 1, since OpenSSL 3.0 cannot read version 2.
    pub(crate) fn pkcs8_der(&self) -> &[u8] {
        &self.0.pkcs8
    }

    pub(crate) fn to_pem(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(der::armour("PRIVATE KEY", &self.0.pkcs8).into_bytes())
    }

    fn from_pkcs1(key: &[u8]) -> Result<Self, KeyError> {
        let mut numbers = Reader::new(key).sequence().ok_or(MALFORMED)?;
        let mut next = || numbers.element(der::INTEGER).ok_or(MALFORMED);
        let (_, modulus, exponent) = (next()?, next()?, next()?);
        let algorithm = der::wrap_algorithm(RSA, der::NULL);
        let public = wrap(SEQUENCE, &[modulus.whole, exponent.whole]);
        let loaded = Self::assemble(&algorithm, key, &public);
        match loaded.public_key().kind() {
            KeyKind::Rsa { bits: 1024..=8192 }
                if RsaKeyPair::from_der(key).is_err()
                    && rsa::PrivateKey::from_pkcs1_der(key).is_err() =>
            {
                Err(KeyError::Damaged("its numbers do not belong together"))
            }
            KeyKind::Rsa { .. } => Ok(loaded),
            _ => Err(MALFORMED),
        }
    }

    fn from_sec1(key: &[u8], curve: Option<&[u8]>, is_fresh: bool) -> Result<Self, KeyError> {
        let mut fields = Reader::new(key).sequence().ok_or(MALFORMED)?;
        fields
            .small_integer()
            .filter(|v| *v == 1)
            .ok_or(MALFORMED)?;
        let written = der::magnitude(fields.read(OCTET_STRING).ok_or(MALFORMED)?);
        let mut optional = |tag| fields.optional(tag).flatten().map(Reader::new);
        let own_curve = optional(0xa0).and_then(|mut parameters| parameters.oid());
        let stated_point = optional(0xa1).and_then(|mut point| point.aligned_bits());
        let curve = (curve.or(own_curve).and_then(Curve::from_oid))
            .ok_or(KeyError::Unsupported("its curve is not a named NIST curve"))?;

        let mut scalar = Zeroizing::new(vec![0; curve.bits().div_ceil(8)]);
        let start = scalar.len().checked_sub(written.len()).ok_or(MALFORMED)?;
        scalar[start..].copy_from_slice(written);
        // Go derives the point and ignores the stated one. ring confirms it far faster.
        let is_right = |point: &Vec<u8>| {
            ring_curve(curve).is_some_and(|curve| {
                let random = SystemRandom::new();
                EcdsaKeyPair::from_private_key_and_public_key(curve, &scalar, point, &random)
                    .is_ok()
            })
        };
        let point = (stated_point.filter(|point| is_fresh || is_right(point)))
            .or_else(|| curve.point_of(&scalar))
            .ok_or(KeyError::Damaged("its number is out of range"))?;

        let algorithm = der::wrap_algorithm(EC, &wrap(OID, &[curve.oid()]));
        let secret = Zeroizing::new(wrap(OCTET_STRING, &[&scalar]));
        let public = wrap(0xa1, &[&wrap(der::BIT_STRING, &[&[0], &point])]);
        let sec1 = Zeroizing::new(wrap(SEQUENCE, &[&[der::INTEGER, 1, 1], &secret, &public]));
        Ok(Self::assemble(&algorithm, &sec1, &point))
    }

    fn from_seed(seed: &[u8]) -> Result<Self, KeyError> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(|_| MALFORMED)?;
        let algorithm = der::wrap_algorithm(ED25519, &[]);
        let key = Zeroizing::new(wrap(OCTET_STRING, &[seed]));
        Ok(Self::assemble(&algorithm, &key, pair.public_key().as_ref()))
    }

    fn assemble(algorithm: &[u8], private: &[u8], public: &[u8]) -> Self {
        let private = Zeroizing::new(wrap(OCTET_STRING, &[private]));
        let pkcs8 = wrap(SEQUENCE, &[&[der::INTEGER, 1, 0], algorithm, &private]);
        Self(Arc::new(Parts {
            pkcs8: Zeroizing::new(pkcs8),
            public: PublicKey::from_parts(algorithm, public),
        }))
    }

    fn try_sign(&self, messages: &[&[u8]]) -> Option<Vec<Vec<u8>>> {
        let (pkcs8, random) = (self.pkcs8_der(), SystemRandom::new());
        let each = |sign: &dyn Fn(&[u8]) -> Option<Vec<u8>>| {
            messages.iter().map(|message| sign(message)).collect()
        };
        match self.0.public.kind() {
            KeyKind::Ecdsa(Curve::P521) => {
                use pkcs8::DecodePrivateKey;
                let key = p521::ecdsa::SigningKey::from_pkcs8_der(pkcs8).ok()?;
                each(&|message| {
                    let signature: p521::ecdsa::Signature = key.try_sign(message).ok()?;
                    Some(signature.to_der().as_bytes().to_vec())
                })
            }
            KeyKind::Ecdsa(curve) => {
                let key = EcdsaKeyPair::from_pkcs8(ring_curve(curve)?, pkcs8, &random).ok()?;
                each(&|message| Some(key.sign(&random, message).ok()?.as_ref().to_vec()))
            }
            KeyKind::Rsa { .. } => {
                let key = RsaKeyPair::from_pkcs8(pkcs8).ok()?;
                each(&|message| {
                    let mut signature = vec![0; key.public().modulus_len()];
                    (key.sign(&by_ring::RSA_PKCS1_SHA256, &random, message, &mut signature))
                        .ok()?;
                    Some(signature)
                })
            }
            KeyKind::Ed25519 => {
                let key = Ed25519KeyPair::from_pkcs8_maybe_unchecked(pkcs8).ok()?;
                each(&|message| Some(key.sign(message).as_ref().to_vec()))
            }
            KeyKind::Dsa | KeyKind::Unknown => None,
        }
    }

    fn cannot_sign(&self) -> SignError {
        SignError::new(format!(
            "cannot sign with this {} key; use P-256, P-384, P-521, Ed25519, or RSA of \
             2048, 3072 or 4096 bits",
            self.0.public
        ))
    }
}

impl Signer for PrivateKey {
    fn public_key_der(&self) -> &[u8] {
        self.0.public.spki_der()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        let signature = self.try_sign(&[message]).and_then(|mut one| one.pop());
        signature.ok_or_else(|| self.cannot_sign())
    }

    /// Loading the key costs most of what a signature does, so each share loads it once.
    fn sign_all(&self, messages: &[&[u8]]) -> Result<Vec<Vec<u8>>, SignError> {
        let size = messages.len().div_ceil(rayon::current_num_threads());
        let shares = messages.par_chunks(size.clamp(1, 64));
        let signed: Option<Vec<_>> = shares.map(|share| self.try_sign(share)).collect();
        let signed = signed.ok_or_else(|| self.cannot_sign())?;
        Ok(signed.into_iter().flatten().collect())
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({})", self.0.public)
    }
}

fn ring_curve(curve: Curve) -> Option<&'static by_ring::EcdsaSigningAlgorithm> {
    match curve {
        Curve::P256 => Some(&by_ring::ECDSA_P256_SHA256_ASN1_SIGNING),
        Curve::P384 => Some(&by_ring::ECDSA_P384_SHA384_ASN1_SIGNING),
        Curve::P224 | Curve::P521 => None,
    }
}

const MALFORMED: KeyError = KeyError::Damaged("it is not PKCS#1, SEC1 or PKCS#8");

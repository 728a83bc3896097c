//! Keys of every kind that Go verifies, signing with any hash.

use std::sync::Arc;

use p256::ecdsa::signature::hazmat::PrehashSigner;
use p256::elliptic_curve::Generate;
use p256::elliptic_curve::common::getrandom::SysRng;
use p256::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey};
use ring::digest;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair};
use rsa::sha2::Sha256;

use super::der::{self, NULL, bits, integer, oid, sequence, tagged};

#[derive(Clone)]
pub struct Key {
    pub spki: Vec<u8>,
    pkcs8: Vec<u8>,
    secret: Arc<Secret>,
}

enum Secret {
    P224(p224::ecdsa::SigningKey),
    P256(EcdsaKeyPair),
    P384(p384::ecdsa::SigningKey),
    P521(p521::ecdsa::SigningKey),
    Rsa(rsa::PrivateKey),
    Ed25519(Ed25519KeyPair),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hash {
    Sha1,
    Sha256,
    Sha384,
    Sha512,
    /// RSA-PSS with SHA-256. Other keys take it as plain SHA-256.
    Pss,
}

macro_rules! on_curve {
    ($curve:ident, $variant:ident) => {{
        let key = $curve::ecdsa::SigningKey::generate();
        Key {
            spki: key.verifying_key().to_public_key_der().unwrap().into_vec(),
            pkcs8: key.to_pkcs8_der().unwrap().as_bytes().into(),
            secret: Arc::new(Secret::$variant(key)),
        }
    }};
}

impl Key {
    pub fn p224() -> Self {
        on_curve!(p224, P224)
    }

    pub fn p256() -> Self {
        let (algorithm, random) = (
            &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
            SystemRandom::new(),
        );
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &random).unwrap();
        let algorithm = sequence([oid("1.2.840.10045.2.1"), oid("1.2.840.10045.3.1.7")]);
        Self {
            spki: sequence([algorithm, bits(pair.public_key().as_ref())]),
            pkcs8: pkcs8.as_ref().into(),
            secret: Arc::new(Secret::P256(pair)),
        }
    }

    pub fn p384() -> Self {
        on_curve!(p384, P384)
    }

    pub fn p521() -> Self {
        on_curve!(p521, P521)
    }

    pub fn rsa(size: usize) -> Self {
        let key = rsa::PrivateKey::new_unchecked(&mut SysRng, size).unwrap();
        Self {
            spki: key.to_public_key().to_public_key_der().unwrap().into_vec(),
            pkcs8: key.to_pkcs8_der().unwrap().as_bytes().into(),
            secret: Arc::new(Secret::Rsa(key)),
        }
    }

    pub fn ed25519() -> Self {
        let pkcs8 = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8.as_ref()).unwrap();
        Self {
            spki: sequence([
                sequence([oid("1.3.101.112")]),
                bits(pair.public_key().as_ref()),
            ]),
            pkcs8: pkcs8.as_ref().into(),
            secret: Arc::new(Secret::Ed25519(pair)),
        }
    }

    pub fn pem(&self) -> String {
        der::armour("PRIVATE KEY", &self.pkcs8)
    }

    pub fn id(&self) -> Vec<u8> {
        digest::digest(&digest::SHA256, &self.spki).as_ref()[..20].to_vec()
    }

    /// The AlgorithmIdentifier of [`Self::sign`].
    pub fn algorithm(&self, hash: Hash) -> Vec<u8> {
        let rsa = |arc| oid(&format!("1.2.840.113549.1.1.{arc}"));
        match (&*self.secret, hash) {
            (Secret::Ed25519(_), _) => sequence([oid("1.3.101.112")]),
            (Secret::Rsa(_), Hash::Pss) => {
                let mask = sequence([rsa(8), hash.identifier()]);
                let fields = [hash.identifier(), mask, integer(32)];
                let fields = (0xa0..).zip(fields).map(|(tag, field)| tagged(tag, field));
                sequence([rsa(10), sequence(fields)])
            }
            (Secret::Rsa(_), _) => sequence([rsa([5, 11, 12, 13][hash as usize]), NULL.into()]),
            _ => {
                let arcs = ["1", "3.2", "3.3", "3.4", "3.2"][hash as usize];
                sequence([oid(&format!("1.2.840.10045.4.{arcs}"))])
            }
        }
    }

    pub fn sign(&self, hash: Hash, message: &[u8]) -> Vec<u8> {
        let digest = hash.digest(message);
        macro_rules! ecdsa {
            ($curve:ident, $key:expr, $least:literal) => {{
                let padded = [vec![0; $least.saturating_sub(digest.len())], digest].concat();
                let signature: $curve::ecdsa::Signature = $key.sign_prehash(&padded).unwrap();
                signature.to_der().as_bytes().to_vec()
            }};
        }
        match &*self.secret {
            Secret::P256(key) if matches!(hash, Hash::Sha256 | Hash::Pss) => key
                .sign(&SystemRandom::new(), message)
                .unwrap()
                .as_ref()
                .into(),
            Secret::P256(_) => {
                let key = p256::ecdsa::SigningKey::from_pkcs8_der(&self.pkcs8).unwrap();
                ecdsa!(p256, key, 16_usize)
            }
            Secret::P224(key) => ecdsa!(p224, key, 14_usize),
            Secret::P384(key) => ecdsa!(p384, key, 24_usize),
            Secret::P521(key) => ecdsa!(p521, key, 33_usize),
            Secret::Ed25519(key) => key.sign(message).as_ref().into(),
            // A tiny key has no room for the larger digests, and Go refuses it unseen.
            Secret::Rsa(key) if hash == Hash::Pss => {
                key.pss_sign::<Sha256>(message).unwrap_or_default()
            }
            Secret::Rsa(key) => {
                let info = sequence([hash.identifier(), tagged(0x04, digest)]);
                key.sign(rsa::Pkcs1v15Sign::new_unprefixed(), &info)
                    .unwrap_or_default()
            }
        }
    }
}

impl Hash {
    fn details(self) -> (&'static digest::Algorithm, &'static str) {
        match self {
            Self::Sha1 => (&digest::SHA1_FOR_LEGACY_USE_ONLY, "1.3.14.3.2.26"),
            Self::Sha256 | Self::Pss => (&digest::SHA256, "2.16.840.1.101.3.4.2.1"),
            Self::Sha384 => (&digest::SHA384, "2.16.840.1.101.3.4.2.2"),
            Self::Sha512 => (&digest::SHA512, "2.16.840.1.101.3.4.2.3"),
        }
    }

    fn digest(self, message: &[u8]) -> Vec<u8> {
        digest::digest(self.details().0, message).as_ref().into()
    }

    fn identifier(self) -> Vec<u8> {
        sequence([oid(self.details().1), NULL.into()])
    }
}

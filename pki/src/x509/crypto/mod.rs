//! Keys, signatures and digests. No other module knows the cryptography crates.

#[cfg(feature = "age")]
pub(crate) mod age;
mod algorithm;
mod curve;
pub(crate) mod der;
#[cfg(any(feature = "vault", feature = "pkcs11"))]
mod foreign;
mod key_uri;
mod private_key;
mod public_key;
mod signer;

use ring::rand::{SecureRandom, SystemRandom};

pub use algorithm::{KeyAlgorithm, UnknownAlgorithm};
pub(crate) use curve::Curve;
#[cfg(feature = "pkcs11")]
pub(crate) use foreign::ecdsa_signature;
pub use key_uri::KeyUriError;
pub(crate) use key_uri::{Opened, Opener, PinPrompt};
pub(crate) use private_key::{KeyError, PrivateKey};
pub(crate) use public_key::{Hash, KeyKind, PublicKey, SignatureError, SignatureScheme};
pub use signer::{SignError, Signer};

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut digest = [0; 32];
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    (SystemRandom::new().fill(&mut bytes)).map_err(|_| KeyError::NoRandomness)?;
    Ok(bytes)
}

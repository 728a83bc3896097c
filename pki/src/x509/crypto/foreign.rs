//! Public keys and signatures in the bare forms that Vault and PKCS#11 give them.

use super::PublicKey;
use super::der::wrap_algorithm;
#[cfg(feature = "pkcs11")]
use super::der::{self, SEQUENCE, wrap};
use super::public_key as oid;

impl PublicKey {
    #[cfg(feature = "vault")]
    pub(crate) fn ed25519(key: &[u8]) -> Self {
        Self::from_parts(&wrap_algorithm(oid::ED25519, &[]), key)
    }

    #[cfg(feature = "pkcs11")]
    pub(crate) fn rsa(modulus: &[u8], exponent: &[u8]) -> Self {
        let numbers = wrap(SEQUENCE, &[&integer(modulus), &integer(exponent)]);
        Self::from_parts(&wrap_algorithm(oid::RSA, der::NULL), &numbers)
    }

    /// `curve` is a DER object identifier, and `point` is uncompressed.
    #[cfg(feature = "pkcs11")]
    pub(crate) fn ecdsa(curve: &[u8], point: &[u8]) -> Self {
        Self::from_parts(&wrap_algorithm(oid::EC, curve), point)
    }
}

/// An `Ecdsa-Sig-Value`, from its two numbers side by side.
#[cfg(feature = "pkcs11")]
pub(crate) fn ecdsa_signature(raw: &[u8]) -> Vec<u8> {
    let (r, s) = raw.split_at(raw.len() / 2);
    wrap(SEQUENCE, &[&integer(r), &integer(s)])
}

#[cfg(feature = "pkcs11")]
fn integer(unsigned: &[u8]) -> Vec<u8> {
    let digits = &unsigned[unsigned.iter().take_while(|byte| **byte == 0).count()..];
    match digits.first() {
        Some(..0x80) => wrap(der::INTEGER, &[digits]),
        _ => wrap(der::INTEGER, &[&[0], digits]),
    }
}

#[cfg(all(test, feature = "pkcs11"))]
mod tests {
    #[test]
    fn a_signatures_numbers_are_minimal_and_positive() {
        let der = super::ecdsa_signature(&[0, 0, 0x7f, 0x80, 0, 1]);
        assert_eq!(der, [0x30, 9, 2, 1, 0x7f, 2, 4, 0, 0x80, 0, 1]);
    }
}

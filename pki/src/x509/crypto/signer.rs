//! Signing with a key that may live elsewhere.

use std::error::Error;

use rayon::prelude::*;

/// A private key that can sign. Implement it to keep a CA's key in a KMS or an HSM.
///
/// The signature scheme follows from the key:
///
/// | Key | Scheme | Signature |
/// |---|---|---|
/// | P-256, P-384, P-521 | ECDSA with SHA-256, SHA-384, SHA-512 | an ASN.1 `Ecdsa-Sig-Value` |
/// | RSA | PKCS#1 v1.5 with SHA-256 | as long as the modulus |
/// | Ed25519 | pure Ed25519 | 64 bytes |
///
/// Every signature is checked before it is used. Calls block, and may come from several threads.
pub trait Signer: Send + Sync {
    /// The public key, as a DER `SubjectPublicKeyInfo`.
    fn public_key_der(&self) -> &[u8];

    /// Hashes and signs `message`.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError>;

    /// Signs each of `messages`, and keeps their order. Override it if the key's holder takes
    /// several in one call. By default, [`Self::sign`] runs on every core.
    fn sign_all(&self, messages: &[&[u8]]) -> Result<Vec<Vec<u8>>, SignError> {
        let each = messages.par_iter().with_max_len(1);
        each.map(|message| self.sign(message)).collect()
    }
}

/// Why a [`Signer`] did not sign. Its `source` is the signer's own error, which
/// [`Error::signer_error`](crate::Error::signer_error) hands back to the caller.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SignError(#[source] Box<dyn Error + Send + Sync>);

impl SignError {
    /// Wraps the signer's own error, or a message.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }

    /// The signer's own error, if it is an `E`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

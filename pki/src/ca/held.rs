//! Signers for a CA whose key is not at hand. None is called before there is something to sign.

use std::sync::{Arc, OnceLock};

use crate::base::error::Error;
use crate::model::inventory::Inventory;
use crate::x509::crypto::{KeyUriError, Opened, Opener, PublicKey, SignError, Signer};

/// Opens a key URI now. Unless `wanted` is empty, the key must be one of those.
pub(crate) fn open(
    inventory: &Inventory,
    uri: &str,
    wanted: &[PublicKey],
) -> Result<Opened, Error> {
    open_with(inventory.access.opener, uri, wanted).map_err(Error::crypto("use of the CA's key"))
}

fn open_with(
    opener: Option<Opener>,
    uri: &str,
    wanted: &[PublicKey],
) -> Result<Opened, KeyUriError> {
    let opener = opener.ok_or_else(|| {
        KeyUriError::new(
            "these files did not come from a `Store`, so no key URI in them is followed",
            "call `Inventory::allow_key_uris`, or give `IssueOptions::signers`",
        )
    })?;
    (opener.open)(uri, wanted, opener.prompt)
}

/// The key of a CA's certificate, behind the URI that the store keeps.
pub(crate) struct HeldKey {
    uri: String,
    public: PublicKey,
    opener: Option<Opener>,
    /// A failure is kept too, so that one run waits for a timeout only once.
    signer: OnceLock<Result<Arc<dyn Signer>, KeyUriError>>,
}

impl HeldKey {
    pub(crate) fn new(inventory: &Inventory, uri: &str, public: &PublicKey) -> Self {
        Self {
            uri: uri.to_owned(),
            public: public.clone(),
            opener: inventory.access.opener,
            signer: OnceLock::new(),
        }
    }

    fn signer(&self) -> Result<Arc<dyn Signer>, KeyUriError> {
        let wanted = std::slice::from_ref(&self.public);
        let open = || Ok(open_with(self.opener, &self.uri, wanted)?.signer);
        self.signer.get_or_init(open).clone()
    }
}

impl Signer for HeldKey {
    fn public_key_der(&self) -> &[u8] {
        self.public.spki_der()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        self.signer()?.sign(message)
    }

    fn sign_all(&self, messages: &[&[u8]]) -> Result<Vec<Vec<u8>>, SignError> {
        self.signer()?.sign_all(messages)
    }
}

/// Stands for a key that nothing here can reach, and says why if it is asked.
pub(crate) struct NoKey(pub(crate) PublicKey, pub(crate) &'static str);

impl Signer for NoKey {
    fn public_key_der(&self) -> &[u8] {
        self.0.spki_der()
    }

    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, SignError> {
        Err(SignError::new(self.1))
    }
}

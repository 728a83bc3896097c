//! What a key URI gives, and how it fails. `io::signers` has the back ends.

use std::io;
use std::sync::Arc;

use super::{PublicKey, SignError, Signer};
use crate::base::text::printable;

/// Asks a person for the PIN of the token with this label.
pub(crate) type PinPrompt = fn(&str) -> io::Result<String>;

/// Opens a URI. Unless the list is empty, its key must be one of those.
type Open = fn(&str, &[PublicKey], Option<PinPrompt>) -> Result<Opened, KeyUriError>;

/// The way from a URI to its signer, for the layers that may dial and run nothing themselves.
#[derive(Clone, Copy)]
pub(crate) struct Opener {
    pub(crate) open: Open,
    pub(crate) prompt: Option<PinPrompt>,
}

pub(crate) struct Opened {
    /// What the store keeps: it names this very key, whatever is added beside it later.
    pub(crate) uri: String,
    pub(crate) signer: Arc<dyn Signer>,
}

/// Why the key behind a URI cannot sign. [`Error::signer_error`](crate::Error::signer_error)
/// finds it. It never holds a token or a PIN.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}\n  help: {}", printable(.place), printable(.cause), printable(.help))]
pub struct KeyUriError {
    place: String,
    cause: String,
    help: String,
    is_temporary: bool,
}

impl KeyUriError {
    /// True if the key's holder is down, sealed, slow or busy, so that a later try may work.
    pub fn is_temporary(&self) -> bool {
        self.is_temporary
    }

    pub(crate) fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            place: String::new(),
            cause: cause.into(),
            help: help.into(),
            is_temporary: false,
        }
    }

    #[cfg(any(feature = "vault", feature = "pkcs11", feature = "command"))]
    pub(crate) fn temporary(mut self) -> Self {
        self.is_temporary = true;
        self
    }

    /// Only for a URI that has been parsed, and so is known to hold no secret.
    pub(crate) fn at(mut self, uri: &str) -> Self {
        self.place = format!("{uri}: ");
        self
    }
}

impl From<KeyUriError> for SignError {
    fn from(error: KeyUriError) -> Self {
        Self::new(error)
    }
}

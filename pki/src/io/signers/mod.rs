//! Turning a key's URI into a signer.

#[cfg(feature = "command")]
mod command;
#[cfg(feature = "pkcs11")]
mod pkcs11;
#[cfg(any(feature = "command", feature = "pkcs11"))]
mod timeout;
#[cfg(feature = "vault")]
mod vault;

use std::sync::Arc;

use crate::base::error::Error;
use crate::base::text::hex;
use crate::model::inventory::Inventory;
use crate::x509::crypto::{KeyKind, KeyUriError, Opened, Opener, PinPrompt, PublicKey, Signer};

/// The signer for a key that is held elsewhere. Each scheme is a cargo feature.
///
/// | URI | Feature | Signs through |
/// |---|---|---|
/// | `vault://MOUNT/KEY`, with an optional `?version=N` | `vault` | the Transit engine of Vault or OpenBao, set up by the `VAULT_*` or `BAO_*` variables |
/// | `pkcs11:token=T;object=O?module-path=FILE` | `pkcs11` | a PKCS#11 module; the PIN is from `pin-source` or `CERTSPAN_PIN` |
/// | `command:PATH`, with an optional `?key=NAME` | `command` | a program; the manual has its protocol |
///
/// It blocks while it fetches the public key. A store keeps the URI of each such CA, and every
/// operation on its files calls this when it has something to sign.
pub fn open_signer(uri: &str) -> Result<Arc<dyn Signer>, Error> {
    let opened = open(uri, &[], None).map_err(Error::crypto("use of the key"))?;
    Ok(opened.signer)
}

/// Whether `text` is meant as a key URI, and not as the path of a key file.
pub fn is_key_uri(text: &str) -> bool {
    scheme(text).is_some_and(|(name, rest)| SCHEMES.contains(&&*name) || rest.starts_with("//"))
}

impl Inventory {
    /// Lets operations on these files follow the key URIs in them, as on those of a
    /// [`Store`](crate::Store). Such a URI can name a program to run, so the files must be trusted.
    pub fn allow_key_uris(&mut self) {
        self.access.opener.get_or_insert(opener(None));
    }
}

pub(crate) fn opener(prompt: Option<PinPrompt>) -> Opener {
    Opener { open, prompt }
}

/// No error quotes a URI that has not been parsed, since someone may have put a secret into it.
#[cfg_attr(
    not(feature = "pkcs11"),
    allow(unused_variables, reason = "only a token has a PIN")
)]
fn open(uri: &str, wanted: &[PublicKey], prompt: Option<PinPrompt>) -> Result<Opened, KeyUriError> {
    if uri.len() > 4096 || uri.contains(char::is_control) {
        let cause = "the key URI is past the limit of 4,096 bytes, or is not one line";
        return Err(KeyUriError::new(cause, FORMS));
    }
    let (name, rest) = scheme(uri.trim()).unwrap_or_default();
    let opened: Result<Opened, KeyUriError> = match name.as_str() {
        #[cfg(feature = "vault")]
        "vault" => vault::open(rest, wanted),
        #[cfg(feature = "pkcs11")]
        "pkcs11" => pkcs11::open(rest, prompt),
        #[cfg(feature = "command")]
        "command" => command::open(rest),
        known if SCHEMES.contains(&known) => Err(KeyUriError::new(
            format!("certspan was built without its feature `{known}`"),
            "turn that feature on",
        )),
        _ => Err(KeyUriError::new(
            "that is no key URI that certspan knows",
            FORMS,
        )),
    };
    opened.and_then(|opened| vet(&opened, wanted).map(|()| opened))
}

/// The URI as the store would keep it. Nothing is dialled, loaded or run.
#[cfg(all(
    feature = "vault",
    feature = "pkcs11",
    feature = "command",
    any(test, fuzzing)
))]
pub(crate) fn as_kept(uri: &str) -> Option<String> {
    match scheme(uri)? {
        (name, rest) if name == "vault" => vault::Name::parse(rest).ok().map(|name| name.uri()),
        (name, rest) if name == "pkcs11" => pkcs11::uri::Uri::parse(rest).ok().map(|uri| uri.text),
        (_, rest) => command::Program::parse(rest)
            .ok()
            .map(|program| program.uri),
    }
}

fn vet(opened: &Opened, wanted: &[PublicKey]) -> Result<(), KeyUriError> {
    let key = PublicKey::from_spki(opened.signer.public_key_der());
    let describe = |key: &PublicKey| format!("{key} key {}", hex(&key.sha256()[..8]));
    let is_weak = matches!(key.kind(), KeyKind::Rsa { bits: ..2048 });
    let error = match wanted.first() {
        Some(first) if !wanted.contains(&key) => KeyUriError::new(
            format!(
                "it holds the wrong key: {}, but the CA's certificate is for {}",
                describe(&key),
                describe(first)
            ),
            "check the URI, and that this is the Vault, namespace or token that has the CA's key",
        ),
        _ if is_weak || key.signing_scheme().is_none() => KeyUriError::new(
            format!("its {key} key cannot be a CA's"),
            "use ECDSA P-256, P-384 or P-521, RSA of at least 2,048 bits, or Ed25519",
        ),
        _ => return Ok(()),
    };
    Err(error.at(&opened.uri))
}

/// In lower case, with what follows its colon.
fn scheme(uri: &str) -> Option<(String, &str)> {
    let (name, rest) = uri.split_once(':')?;
    let is_scheme = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
    is_scheme.then(|| (name.to_ascii_lowercase(), rest))
}

const SCHEMES: [&str; 3] = ["vault", "pkcs11", "command"];

const FORMS: &str = "write vault://MOUNT/KEY, pkcs11:token=TOKEN;object=KEY?module-path=FILE, or \
    command:PATH for any other KMS. A key file goes with --cert";

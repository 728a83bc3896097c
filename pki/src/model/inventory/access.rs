//! How an inventory's keys are reached: through their URIs, or by decrypting them.
//!
//! A file is *sealed* while it is still encrypted in memory, since no identity opened it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{File, Inventory};
use crate::base::error::Error;
use crate::x509::crypto::Opener;
use crate::x509::read_key;

#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(crate) opener: Option<Opener>,
    /// It was read from a store on disk, so [`Self::encrypted`] is known.
    pub(crate) is_stored: bool,
    /// The files that are encrypted on disk, opened or not.
    pub(crate) encrypted: BTreeSet<String>,
    /// Files to encrypt although they hold no key.
    pub(crate) secrets: BTreeSet<String>,
    /// The cluster file asks for a plain store in so many words.
    #[cfg_attr(
        not(feature = "age"),
        allow(dead_code, reason = "nothing is decrypted")
    )]
    pub(crate) may_decrypt: bool,
    /// Why no file could be opened.
    pub(crate) why_locked: Option<String>,
    /// The files that stay sealed although others opened, with the reason.
    pub(crate) damaged: BTreeMap<String, &'static str>,
}

impl Inventory {
    /// The paths of the files that are sealed, whole or in part.
    pub(crate) fn sealed(&self) -> impl Iterator<Item = &str> {
        let sealed = self.files().filter(|(path, file)| is_sealed(path, file));
        sealed.map(|(path, _)| path)
    }

    /// For a writer, which must not take a sealed key for a damaged one, and replace it.
    pub(crate) fn require_open(&self) -> Result<(), Error> {
        self.require_intact()?;
        (self.sealed().next()).map_or(Ok(()), |path| Err(self.sealed_error(path)))
    }

    /// For a reader that does without an identity, but not with a file that an identity lacks.
    pub(crate) fn require_intact(&self) -> Result<(), Error> {
        let first = self.access.damaged.keys().next();
        first.map_or(Ok(()), |path| Err(self.sealed_error(path)))
    }

    /// Like [`Self::read`], for a file that is to leave the store.
    pub(crate) fn read_plain(&self, path: &str) -> Result<Option<&File>, Error> {
        match self.read(path)? {
            Some(file) if is_sealed(path, file) => Err(self.sealed_error(path)),
            file => Ok(file),
        }
    }

    /// Whether an encrypted store encrypts this file.
    pub(crate) fn is_secret(&self, path: &str, file: &File) -> bool {
        let is_unarmoured_key =
            || !file.bytes().starts_with(b"-----") && read_key(file.bytes()).is_ok();
        path.contains('/')
            && !path.ends_with(OWN_AGE_FILE)
            && (path.ends_with(".key")
                || file.holds_key()
                || self.access.secrets.contains(path)
                || is_unarmoured_key())
    }

    /// A key that cannot be read cannot be encrypted, and would be left as it is.
    #[cfg(feature = "age")]
    pub(crate) fn require_keys_readable(&self) -> Result<(), Error> {
        let mut keys = (self.unreadable.keys()).filter(|path| path.ends_with(".key"));
        keys.try_for_each(|path| self.read(path).map(drop))
    }

    pub(crate) fn sealed_error(&self, path: &str) -> Error {
        let (cause, help) = match (self.access.damaged.get(path), &self.access.why_locked) {
            (Some(why), _) => ((*why).to_owned(), Access::MEND),
            (_, Some(why)) => (format!("it is encrypted, and {why}"), Access::UNLOCK),
            (None, None) => (
                "it is encrypted with age".to_owned(),
                "take the files from the store with `certspan export node`, or `Store::read`",
            ),
        };
        Error::Unusable {
            path: path.to_owned(),
            cause,
            help: help.to_owned(),
        }
    }
}

impl Access {
    pub(crate) const MEND: &str = "restore it from git or a backup. Only if it is a node's or a \
        client's own key: delete it, and `certspan issue` makes a new one";
    const UNLOCK: &str = "set CERTSPAN_AGE_KEY_FILE or SOPS_AGE_KEY_FILE to the identity file of \
        a recipient; `audit`, `plan` and `ca status` work without";
}

fn is_sealed(path: &str, file: &File) -> bool {
    file.seal != Seal::None && !path.ends_with(OWN_AGE_FILE)
}

/// How much of a file is in age's armour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Seal {
    None,
    Key,
    Whole,
}

impl Seal {
    pub(super) fn of(bytes: &[u8]) -> Self {
        static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(EMBEDDED_ARMOUR));
        if bytes.starts_with(b"-----BEGIN AGE ") {
            return Self::Whole;
        }
        KEY.find(bytes).map_or(Self::None, |_| Self::Key)
    }
}

impl File {
    /// Whether the whole file is in age's armour.
    pub(crate) fn is_sealed(&self) -> bool {
        self.seal == Seal::Whole
    }
}

/// How that armour starts as a kubeconfig's key, in base64.
const EMBEDDED_ARMOUR: &[u8] = b"client-key-data: LS0tLS1CRUdJTiBBR0Ug";

/// What the store's owner encrypted, perhaps to others. It is carried along as it is.
const OWN_AGE_FILE: &str = ".age";

//! What each side of a link brings: an identity, and the CAs that it trusts.

use std::sync::Arc;

use crate::name::Host;
use crate::x509::{Certificate, RevocationList};

/// Where something came from, and so what advice fits it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// A path or a URL.
    pub(crate) name: String,
    /// The node or client that holds it.
    pub(crate) holder: Option<String>,
    /// The store folder that `issue` keeps it in; none for other tools' files.
    pub(crate) folder: Option<String>,
    /// Whether its reader takes a new file without a restart.
    pub(crate) reloads: bool,
}

impl Origin {
    pub(crate) fn foreign(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            holder: None,
            folder: None,
            reloads: false,
        }
    }

    /// The same, where its reader must restart for more than this file.
    pub(super) fn restarted(&self) -> Self {
        Self {
            reloads: false,
            ..self.clone()
        }
    }

    /// Whether it is the store's copy of a holder's file, which the holder need not have.
    pub(super) fn is_in_store(&self) -> bool {
        (self.folder.as_ref()).is_some_and(|folder| self.name.starts_with(folder))
    }

    /// Its holder's name, or else its own.
    pub(crate) fn who(&self) -> &str {
        self.holder.as_deref().unwrap_or(&self.name)
    }
}

/// A chain as it is presented.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) origin: Origin,
    /// Leaf first; never empty.
    chain: Vec<Certificate>,
    /// The index of the cluster node that presents it.
    pub(crate) node: Option<usize>,
    /// Made for one dial, so its short life is no fault.
    pub(crate) is_probe: bool,
    /// A dial was shown it, and it is in no file at hand.
    pub(crate) is_only_served: bool,
    /// The origin of the CA that ought to have signed it.
    pub(crate) ca: Option<String>,
    /// The names and addresses that the cluster file wants in it.
    pub(crate) wanted: Vec<Wanted>,
}

#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(crate) host: Host,
    /// Whether something fails without it, even if no link in the report does.
    pub(crate) is_needed: bool,
}

impl Identity {
    pub(crate) fn new(origin: Origin, chain: Vec<Certificate>) -> Option<Self> {
        (!chain.is_empty()).then_some(Self {
            origin,
            chain,
            node: None,
            is_probe: false,
            is_only_served: false,
            ca: None,
            wanted: Vec::new(),
        })
    }

    #[cfg(feature = "net")]
    pub(crate) fn only_served(mut self) -> Self {
        self.is_only_served = true;
        self
    }

    pub(crate) fn leaf(&self) -> &Certificate {
        &self.chain[0]
    }

    pub(crate) fn chain(&self) -> &[Certificate] {
        &self.chain
    }
}

/// The CAs that one side trusts.
#[derive(Clone, Debug)]
pub(crate) struct Trust {
    pub(crate) origin: Origin,
    pub(crate) roots: Vec<Certificate>,
    pub(crate) revoked: Option<Arc<RevocationList>>,
}

/// A CA that is at hand, trusted or not, which may explain an unknown issuer.
#[derive(Clone, Debug)]
pub(crate) struct KnownCa {
    pub(crate) origin: String,
    pub(crate) certificate: Certificate,
    /// Whether it is one of the store's own CAs.
    pub(crate) is_current: bool,
}

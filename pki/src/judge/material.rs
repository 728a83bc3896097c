//! What each side of a link brings: an identity, and the CAs that it trusts.

use std::sync::Arc;

use crate::model::topology::{Expectation, Origin, Wanted};
use crate::x509::{Certificate, RevocationList};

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

    pub(crate) fn expecting(mut self, Expectation { node, ca, wanted }: Expectation) -> Self {
        (self.node, self.ca, self.wanted) = (node, ca, wanted);
        self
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

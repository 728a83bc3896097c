//! A leaf's file, as a handshake would present it.

use crate::Timestamp;
use crate::audit::survey::{Leaf, Survey};
use crate::sources::Item;
use crate::verify::verify;
use crate::x509::{Certificate, Purpose};

pub(super) struct Presented<'a> {
    pub(super) leaf: &'a Leaf<'a>,
    pub(super) key: Option<&'a Item>,
    /// Leaf first. Empty if the file has nothing to present.
    pub(super) chain: Vec<Certificate>,
    /// Where in the file the leaf is, if it is not first.
    pub(super) misplaced: Option<usize>,
    /// What it must be good for.
    pub(super) purposes: Vec<Option<Purpose>>,
    /// From the leaf to its anchor, or as far as that goes.
    pub(super) verified: Vec<Certificate>,
    /// Whether it reaches a CA of its own bundle.
    pub(super) is_trusted: bool,
}

impl<'a> Presented<'a> {
    /// With `is_strict` the first certificate is the leaf, as it is to Go, unless a key disagrees.
    pub(super) fn new(
        leaf: &'a Leaf<'a>,
        survey: &Survey<'a>,
        is_strict: bool,
        at: Timestamp,
    ) -> Self {
        let key = leaf
            .key
            .as_ref()
            .and_then(|path| survey.sources.items.get(path));
        let mut chain = leaf.item.certificates().to_vec();
        let meant = match key.map(|item| &item.key) {
            Some(Ok(key)) => chain.iter().position(|held| held.public_key() == key),
            _ if is_strict => None,
            _ => chain.iter().position(|held| !held.is_ca()),
        };
        let misplaced = meant.filter(|position| *position > 0);
        if let Some(position) = misplaced {
            chain[..=position].rotate_right(1);
        }

        let roots = leaf.trust.map(Item::certificates).unwrap_or_default();
        let purposes = match leaf.usage {
            Some(usage) => usage.purposes().iter().copied().map(Some).collect(),
            None => vec![likeliest_purpose(&chain, roots, at)],
        };
        let verdict = verify(&chain, roots, purposes[0], at);
        Self {
            is_trusted: !chain.is_empty()
                && !verdict.faults.iter().any(|fault| fault.kind.is_untrusted()),
            verified: verdict.path,
            leaf,
            key,
            chain,
            misplaced,
            purposes,
        }
    }

    pub(super) fn path(&self) -> &'a str {
        &self.leaf.item.path
    }
}

/// A leaf of unknown purpose is sound if it works for any that it claims.
fn likeliest_purpose(
    chain: &[Certificate],
    roots: &[Certificate],
    at: Timestamp,
) -> Option<Purpose> {
    let usages = chain.first()?.extensions().usages?;
    let works = |purpose| verify(chain, roots, Some(purpose), at).faults.is_empty();
    match (usages.server, usages.client) {
        (true, true) if !works(Purpose::Server) && works(Purpose::Client) => Some(Purpose::Client),
        (true, _) => Some(Purpose::Server),
        (false, true) => Some(Purpose::Client),
        (false, false) => None,
    }
}

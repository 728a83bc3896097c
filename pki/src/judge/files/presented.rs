//! A leaf's file, as a handshake would present it.

use crate::base::timestamp::Timestamp;
use crate::model::files::{Files, Item};
use crate::model::topology::{FileKind, Pair};
use crate::x509::verify::verify;
use crate::x509::{Certificate, Purpose};

pub(crate) struct Presented<'a> {
    pub(crate) pair: &'a Pair<'a>,
    /// None if its file is missing.
    pub(crate) item: Option<&'a Item>,
    /// What its own bundle holds.
    pub(crate) roots: &'a [Certificate],
    /// Leaf first. Empty if the file has nothing to present.
    pub(crate) chain: Vec<Certificate>,
    /// Where in the file the leaf is, if it is not first.
    pub(crate) misplaced: Option<usize>,
    /// What it must be good for.
    pub(crate) purposes: Vec<Option<Purpose>>,
    /// From the leaf to its anchor, or as far as that goes.
    pub(crate) verified: Vec<Certificate>,
    /// Whether it reaches a CA of its own bundle.
    pub(crate) is_trusted: bool,
}

impl<'a> Presented<'a> {
    /// With `is_strict` the first certificate is the leaf, as it is to Go, unless a key disagrees.
    pub(super) fn new(pair: &'a Pair, files: &'a Files, is_strict: bool, at: Timestamp) -> Self {
        let item = files.items.get(&pair.certificate.path);
        let key = pair.key.as_ref().and_then(|key| files.items.get(&key.path));
        let mut chain = item.map(Item::certificates).unwrap_or_default().to_vec();
        let meant = match key.map(|item| &item.key) {
            Some(Ok(key)) => chain.iter().position(|held| held.public_key() == key),
            _ if is_strict => None,
            _ => chain.iter().position(|held| !held.is_ca()),
        };
        let misplaced = meant.filter(|position| *position > 0);
        if let Some(position) = misplaced {
            chain[..=position].rotate_right(1);
        }

        let bundle = pair.trust.as_ref().and_then(|path| files.items.get(path));
        let roots = bundle.map(Item::certificates).unwrap_or_default();
        let purposes = match pair.purposes {
            [] => vec![likeliest_purpose(&chain, roots, at)],
            known => known.iter().copied().map(Some).collect(),
        };
        let verdict = verify(&chain, roots, purposes[0], at);
        Self {
            is_trusted: !chain.is_empty()
                && !verdict.faults.iter().any(|fault| fault.kind.is_untrusted()),
            verified: verdict.path,
            pair,
            item,
            roots,
            chain,
            misplaced,
            purposes,
        }
    }

    pub(crate) fn path(&self) -> &'a str {
        &self.pair.certificate.origin.name
    }

    pub(super) fn kind(&self) -> FileKind {
        match (self.pair.purposes, FileKind::holding(&self.chain)) {
            ([_, ..], FileKind::Unknown) => FileKind::Leaf,
            (_, kind) => kind,
        }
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

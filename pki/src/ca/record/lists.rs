//! The revocations that a store's lists show.

use std::collections::{HashMap, HashSet};

use super::Recovered;
use super::signers::Signers;
use crate::base::text::hex;
use crate::base::timestamp::Timestamp;
use crate::model::inventory::Inventory;
use crate::model::profile::{Protocol, Rules};
use crate::model::state::{Issued, State};
use crate::x509::RevocationList;

/// Revokes in `state` all that any list of the store's CAs holds, wherever in the store it lies.
/// Returns how many of those revocations the record should have known.
pub(super) fn recover(
    inventory: &Inventory,
    signers: &Signers,
    state: &mut State,
    now: Timestamp,
    recovered: &Recovered,
) -> usize {
    let mut seen = HashSet::new();
    let lists = (inventory.iter())
        .filter(|(path, bytes)| path.ends_with(".crl") && seen.insert(*bytes))
        .filter_map(|(_, bytes)| RevocationList::parse(bytes).ok())
        .filter(|list| list.serials().next().is_some());
    let mut missed = 0;
    for list in lists {
        for signer in signers.of_list(&list) {
            let places: HashMap<_, _> = (state.issued.iter().enumerate())
                .map(|(index, issued)| (issued.serial.clone(), index))
                .collect();
            for (serial, time) in list.entries() {
                let (serial, time) = (hex(serial), time.min(now));
                match places.get(&serial).map(|index| &mut state.issued[*index]) {
                    Some(known) if known.revoked.is_some() => {}
                    Some(known) => {
                        known.revoked = Some(time);
                        // The run that revoked it made a successor, which may be in no file here.
                        known.recovered = Some(signer.key.clone());
                        missed += 1;
                    }
                    None => {
                        // Nothing says when it ends, but it cannot outlast its CA.
                        let end = signer.certificate.not_after();
                        (state.issued).push(Issued::listed(serial, &signer.name, end, time));
                        missed += usize::from(!recovered.is_forgetful);
                    }
                }
            }
        }
    }
    state.revoke(now, |issued| issued.revoked.is_some());
    missed
}

impl Rules {
    /// Whether every service that trusts this CA reads its revocation list.
    pub(crate) fn enforces_revocation(&self, ca: &str) -> bool {
        self.ca_index(ca).is_ok_and(|ca| {
            let services = (self.services.iter()).map(|s| (s.protocol, &self.bundles[s.trust]));
            let mut trusting = services.filter(|(_, bundle)| bundle.cas.contains(&ca));
            self.has_revocation_list(ca)
                && trusting.all(|(protocol, bundle)| {
                    protocol != Protocol::Kubernetes && bundle.crl.is_some() && bundle.cas[0] == ca
                })
        })
    }
}

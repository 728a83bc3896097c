//! What each CA's revocation list must hold, and which of the store's lists do.

use std::collections::{BTreeMap, HashSet};

use super::plan::Inputs;
use crate::base::error::Error;
use crate::base::text::unhex;
use crate::base::timestamp::Timestamp;
use crate::model::inventory::File;
use crate::x509::BACKDATE;
use crate::x509::{Encoding, RevocationList, mint_crl};

pub(super) struct ListPlan {
    revoked: BTreeMap<Vec<u8>, Timestamp>,
    /// The files in the store that list all of those.
    pub(super) complete: Vec<File>,
    /// Those of them that can stay as they are.
    pub(super) sound: Vec<File>,
    highest_number: u64,
}

/// With `may_shrink`, a list that holds long-expired serials is signed again without them.
pub(super) fn plan(inputs: &Inputs, ca: usize, may_shrink: bool) -> ListPlan {
    let (now, authority, state) = (inputs.options.now, &inputs.cas[ca], &inputs.record.state);
    let bundles = (inputs.blueprint.folders.iter()).flat_map(|folder| &folder.bundles);
    let paths = (bundles.filter(|bundle| bundle.cas[0] == ca)).filter_map(|b| b.crl.as_ref());
    let mut seen = HashSet::new();
    let found: Vec<_> = (paths.filter_map(|path| inputs.inventory.file(path)))
        .filter(|file| seen.insert(file.bytes()))
        .filter_map(|file| Some((file, RevocationList::parse(file.bytes()).ok()?)))
        .filter(|(_, list)| authority.trusted.iter().any(|ca| list.is_signed_by(ca)))
        .collect();

    let is_long_expired = state.clock.long_expired(now);
    let listed: HashSet<_> = found.iter().flat_map(|(_, list)| list.serials()).collect();
    let revoked: BTreeMap<_, _> = (state.issued.iter())
        .filter(|issued| !is_long_expired(issued.not_after))
        .filter_map(|issued| Some((issued, issued.revoked?, unhex(&issued.serial)?)))
        // One CA that was imported under two names cannot tell whose a bare serial is.
        .filter(|(issued, _, serial)| issued.ca == authority.name || listed.contains(&serial[..]))
        .map(|(_, time, serial)| (serial, time.min(now)))
        .collect();

    let complete = found.iter().filter(|(_, list)| {
        let held = list
            .serials()
            .filter(|serial| revoked.contains_key(*serial));
        held.count() == revoked.len()
    });
    let sound = complete.clone().filter(|(_, list)| {
        list.encoding() == Encoding::Der
            && list.is_signed_by(&authority.list_issuer().certificate)
            && list.this_update() <= now
            && !(may_shrink && list.serials().count() > revoked.len())
    });
    ListPlan {
        sound: sound.map(|(file, _)| (*file).clone()).collect(),
        complete: complete.map(|(file, _)| (*file).clone()).collect(),
        highest_number: found.iter().map(|(_, l)| l.number()).max().unwrap_or(0),
        revoked,
    }
}

impl ListPlan {
    pub(super) fn is_empty(&self) -> bool {
        self.revoked.is_empty()
    }

    /// It lasts as long as its CA, so that no verifier ever finds it stale.
    pub(super) fn sign(&self, inputs: &Inputs, ca: usize) -> Result<File, Error> {
        let (issuer, now) = (inputs.cas[ca].list_issuer(), inputs.options.now);
        let revoked: Vec<_> = self.revoked.clone().into_iter().collect();
        // The time keeps it rising even if every earlier list is lost.
        let number = (now.unix().unsigned_abs()).max(self.highest_number.saturating_add(1));
        let list = mint_crl(
            &issuer.certificate,
            &*issuer.signer,
            &revoked,
            now.minus(BACKDATE),
            issuer.certificate.not_after(),
            number,
        );
        list.map(File::public)
            .map_err(Error::crypto("a revocation list"))
    }
}

//! `state.json`, held against the store's files. The files are the truth: the record may have been
//! lost, or restored from before they were written.

mod encryption;
mod leaves;
mod lists;
mod members;
mod rotations;
mod signers;
mod stale;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::model::blueprint::{Blueprint, Slot};
use crate::model::inventory::Inventory;
use crate::model::state::{self, Issued, State};
use crate::report::{Action, ActionKind, Finding};
use crate::x509::{Certificate, CertificateFile};
pub(crate) use encryption::Encryption;
use signers::Signers;
pub(crate) use stale::{Recovered, never_known};

/// The state with all that the files show, which is what every writer starts from.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) state: State,
    /// What `state.json` lacked; none if it was up to date.
    pub(crate) recovered: Option<Recovered>,
    /// The certificate file of each leaf that has one.
    pub(crate) files: HashMap<Slot, CertificateFile>,
    /// The serials of the certificates in the store.
    pub(crate) in_files: HashSet<String>,
    /// Certificate files that give no serial, and of which nothing is remembered.
    pub(crate) unidentified: Vec<String>,
    /// By CA: the stage that its rotation was at before this run.
    pub(crate) stages_before: BTreeMap<String, u8>,
    encryption: Encryption,
    revoked_before: HashSet<String>,
    /// The holders whose certificates this run was asked to revoke.
    targets: BTreeSet<String>,
    signers: Signers,
}

impl Record {
    pub(crate) fn load(
        blueprint: &Blueprint,
        inventory: &Inventory,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let (state, found) = rayon::join(
            || State::load(blueprint.cluster, inventory),
            || leaves::find(blueprint, inventory),
        );
        let mut state = state?;
        let encryption = Encryption::settle(blueprint, inventory, &mut state)?;
        let is_missing = inventory.file(state::PATH).is_none();
        let mut recovered = Recovered {
            is_missing,
            is_forgetful: !is_missing && state.clock.is_empty(),
            stages: rotations::recover(blueprint, inventory, &mut state),
            ..Recovered::default()
        };
        let signers = Signers::of(inventory, &state);
        leaves::recover(blueprint, &found, &signers, &mut state, &mut recovered, now);
        recovered.revocations = lists::recover(inventory, &signers, &mut state, now, &recovered);
        if !recovered.is_empty() {
            members::recover(blueprint, inventory, &found, &mut state, &mut recovered);
        }
        Ok(Self {
            recovered: (!recovered.is_empty()).then_some(recovered),
            in_files: found
                .iter()
                .filter_map(|leaf| leaf.serial.clone())
                .collect(),
            unidentified: leaves::unidentified(&found, &state),
            files: (found.into_iter())
                .filter_map(|leaf| Some((leaf.place.slot?, leaf.file?)))
                .collect(),
            stages_before: state.rotation.clone(),
            revoked_before: state.revoked_serials(),
            targets: BTreeSet::new(),
            encryption,
            signers,
            state,
        })
    }

    /// Takes in the serials of revocation lists that were brought into the store on purpose.
    pub(crate) fn adopt_lists(&mut self, inventory: &Inventory, now: Timestamp) {
        let signers = Signers::of(inventory, &self.state);
        lists::recover(
            inventory,
            &signers,
            &mut self.state,
            now,
            &Recovered::default(),
        );
    }

    /// The entry for a certificate from outside the store, made if there is none. None if no CA of
    /// the store signed it.
    pub(crate) fn admit(&mut self, certificate: &Certificate) -> Option<Issued> {
        let mut entry = Issued::of(certificate, "", state::NOBODY, "");
        let issued = &mut self.state.issued;
        let place = issued.iter().position(|known| known.serial == entry.serial);
        match place {
            Some(place) => entry.ca.clone_from(&issued[place].ca),
            None => entry
                .ca
                .clone_from(&self.signers.of_leaf(certificate, None)?.name),
        }
        if let Some(first) = issued.iter().find(|known| known.key == entry.key) {
            entry.belong_with(first);
        }
        match place {
            Some(place) => issued[place].complete(entry.clone()),
            None => issued.push(entry.clone()),
        }
        Some(entry)
    }

    /// Revokes each certificate that `chosen` picks, and every other one for the same key.
    pub(crate) fn revoke(&mut self, now: Timestamp, chosen: impl Fn(&Issued) -> bool) {
        let picked = self.state.issued.iter().filter(|issued| chosen(issued));
        self.targets
            .extend(picked.map(|issued| issued.holder.clone()));
        self.state.revoke(now, chosen);
    }

    /// What this run revokes.
    pub(crate) fn newly_revoked(&self) -> impl Iterator<Item = &Issued> + Clone {
        (self.state.issued.iter())
            .filter(|issued| issued.revoked.is_some())
            .filter(|issued| !self.revoked_before.contains(&issued.serial))
    }

    /// `state-stale`: for this run's recovery, or for an earlier one that leaves this run's
    /// revocations in doubt.
    pub(crate) fn finding(&self, now: Timestamp) -> Option<Finding> {
        let is_long_expired = self.state.clock.long_expired(now);
        let in_doubt = (self.state.issued.iter()).filter(|issued| {
            let signer = issued.recovered.as_deref();
            signer.is_some_and(|signer| self.signers.is_trusted(signer))
                && !is_long_expired(issued.not_after)
                && (self.recovered.is_some() || self.targets.contains(&issued.holder))
        });
        stale::finding(self.recovered.as_ref(), &in_doubt.collect::<Vec<_>>())
    }

    /// What this run's change of encryption leaves exposed.
    pub(crate) fn exposures(&self) -> Vec<Finding> {
        self.encryption.findings()
    }

    /// Puts `state` into `inventory`, with all that the store needs to encrypt it.
    pub(crate) fn save(&self, state: State, inventory: &mut Inventory) {
        (inventory.access.secrets).clone_from(&self.encryption.secrets);
        inventory.access.may_decrypt = state.encrypted_to.is_empty();
        state.save(inventory);
    }

    /// What any writer does to the store, whatever else it is there for.
    pub(crate) fn actions(&self) -> Vec<Action> {
        Vec::from_iter(
            self.rewriting()
                .into_iter()
                .chain(self.encryption.actions()),
        )
    }

    fn rewriting(&self) -> Option<Action> {
        self.recovered.as_ref().map(|recovered| Action {
            node: None,
            path: state::PATH.into(),
            action: match recovered.is_missing {
                true => ActionKind::Create,
                false => ActionKind::Update,
            },
            reason: "recovered from the store's files".into(),
            restart: false,
        })
    }
}

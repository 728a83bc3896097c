//! Telling whose certificate a dial was shown, and whether it is the one on disk.

use std::collections::{HashMap, HashSet};

use crate::base::groups::{Groups, distinct};
use crate::judge::{ClusterFiles, Identity, IdentityId, Judge, Loaded, Origin, served_differs};
use crate::model::blueprint::Blueprint;
use crate::model::topology::{Endpoint, Slot};
use crate::x509::Certificate;

#[derive(Default)]
pub(super) struct Served {
    /// By the node's leaf that it stands for, or none behind a shared address.
    known: HashMap<(Option<Slot>, Vec<Certificate>), IdentityId>,
    by_slot: Groups<Slot, IdentityId>,
}

impl Served {
    pub(super) fn identify(
        &mut self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        files: &ClusterFiles,
        endpoint: &Endpoint,
        chain: &[Certificate],
    ) -> Option<IdentityId> {
        let leaf = chain.first()?;
        let is_on_disk = |slot: &Slot| {
            files
                .identity(*slot)
                .is_some_and(|id| judge.identity(id).leaf() == leaf)
        };
        let mut slots = endpoint.servers.iter().map(|server| server.leaf);
        let slot = slots.find(|slot| {
            endpoint.node.is_some()
                || is_on_disk(slot)
                || self.known.contains_key(&(Some(*slot), chain.to_vec()))
        });
        let key = (slot, chain.to_vec());
        let on_disk = slot
            .and_then(|slot| files.identity(slot))
            .filter(|id| judge.identity(*id).chain() == chain);
        let id = match on_disk.or(self.known.get(&key).copied()) {
            Some(id) => id,
            None => judge.add_identity(
                unknown_chain(blueprint, files, slot, endpoint, chain)?.only_served(),
            ),
        };
        self.known.insert(key, id);
        slot.inspect(|slot| self.by_slot.add(*slot, id));
        Some(id)
    }

    /// Checks each served certificate in full, and puts it in the place of the one on disk: a
    /// member calls out with what it serves.
    pub(super) fn conclude(
        self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        files: &mut ClusterFiles,
        faulty: &HashSet<IdentityId>,
    ) {
        for (slot, served) in self.by_slot {
            let (served, disk) = (distinct(served), files.identity(slot));
            let before = judge.cause_count();
            served
                .iter()
                .for_each(|id| files.check_served(judge, blueprint, slot, *id));
            let is_faulty =
                judge.cause_count() > before || served.iter().any(|id| faulty.contains(id));
            if let Some(disk) = disk.filter(|id| judge.identity(*id).origin.is_in_store()) {
                let [uses, stored] = [served[0], disk].map(|id| judge.identity(id).leaf().clone());
                judge.compare_age(blueprint.folders[slot.folder].name, &uses, &stored);
            }
            // OpenSSL servers add the CAs from their bundle.
            let extends =
                |one, disk| (judge.identity(one).chain()).starts_with(judge.identity(disk).chain());
            let finding = match (served.as_slice(), disk) {
                ([one, other, ..], _) => Some(served_differs::from_itself(
                    judge.identity(*one),
                    judge.identity(*other),
                )),
                ([one], Some(disk)) if !extends(*one, disk) => Some(served_differs::from_disk(
                    judge,
                    judge.identity(*one),
                    judge.identity(disk),
                    is_faulty,
                )),
                _ => None,
            };
            finding.map(|finding| judge.state(finding));
            files.leaves.insert(
                slot,
                Loaded {
                    id: served.first().copied(),
                    flaws: Vec::new(),
                },
            );
        }
    }
}

/// A served chain that is in no file at hand.
fn unknown_chain(
    blueprint: &Blueprint,
    files: &ClusterFiles,
    slot: Option<Slot>,
    endpoint: &Endpoint,
    chain: &[Certificate],
) -> Option<Identity> {
    let url = endpoint.host.https_url(endpoint.port);
    let Some(slot) = slot else {
        return Identity::new(Origin::foreign(url), chain.to_vec());
    };
    let (folder, spec) = (&blueprint.folders[slot.folder], blueprint.leaf(slot));
    let origin = Origin {
        name: format!("served/{}/{}", folder.name, folder.relative(spec.path())),
        holder: Some(folder.name.to_owned()),
        folder: (!files.leaves.is_empty()).then(|| folder.path.clone()),
        reloads: spec.reloads,
    };
    Some(Identity::new(origin, chain.to_vec())?.expecting(blueprint.expectation(slot)))
}

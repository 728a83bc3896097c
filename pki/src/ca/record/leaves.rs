//! The certificates in a store's folders, and what those that the record lacks show.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::Recovered;
use super::signers::Signers;
use crate::base::name::Host;
use crate::base::text::hex;
use crate::base::timestamp::Timestamp;
use crate::model::blueprint::{Blueprint, Folder, Slot, client_pair};
use crate::model::cluster::{Description, Node};
use crate::model::inventory::Inventory;
use crate::model::profile::Packaging;
use crate::model::state::{Issued, State};
use crate::x509::verify::covers;
use crate::x509::{Certificate, CertificateFile, read_certificates};

/// Where a holder's certificate is kept.
pub(super) struct Place<'a> {
    pub(super) holder: String,
    pub(super) rule: &'a str,
    ca: Option<usize>,
    /// None for a client's, and for a copy in another node's folder.
    node: Option<&'a Node>,
    packaging: Packaging<String>,
    /// None if it is a copy, or the cluster file no longer asks for it.
    pub(super) slot: Option<Slot>,
}

pub(super) struct Found<'a> {
    pub(super) place: Place<'a>,
    /// None if it cannot be read.
    pub(super) file: Option<CertificateFile>,
    pub(super) serial: Option<String>,
    has_key: bool,
}

impl Found<'_> {
    pub(super) fn leaf(&self) -> Option<&Certificate> {
        self.file.as_ref()?.certificates.first()
    }

    fn path(&self) -> &str {
        self.place.packaging.certificate_path()
    }
}

pub(super) fn find<'a>(blueprint: &'a Blueprint, inventory: &Inventory) -> Vec<Found<'a>> {
    let listed = (blueprint.folders.par_iter().enumerate())
        .flat_map_iter(|(index, folder)| places_in(blueprint, inventory, index, folder));
    let places = listed.chain(places_of_the_departed(blueprint, inventory));
    let found = places.filter_map(|place| {
        let (path, key_path) = (
            place.packaging.certificate_path(),
            place.packaging.key_path(),
        );
        let file = inventory
            .read(path)
            .ok()
            .map_or(Some(None), |file| file.map(Some))?;
        let file =
            file.map(|file| read_certificates(place.packaging.certificates_in(file).bytes()));
        let leaf = file.as_ref().and_then(|file| file.certificates.first());
        let key = inventory.read(key_path);
        Some(Found {
            serial: leaf.map(|leaf| hex(leaf.serial())),
            has_key: key.map_or(true, |key| {
                key.is_some_and(|key| place.packaging.key_in(key).is_some())
            }),
            file,
            place,
        })
    });
    found.collect()
}

fn places_in<'a>(
    blueprint: &'a Blueprint,
    inventory: &Inventory,
    index: usize,
    folder: &'a Folder,
) -> Vec<Place<'a>> {
    let own = folder.leaves.iter().enumerate().map(|(leaf, spec)| Place {
        holder: folder.path.clone(),
        rule: spec.name,
        ca: Some(spec.ca),
        node: folder.node,
        packaging: spec.packaging.clone(),
        slot: Some(Slot {
            folder: index,
            index: leaf,
        }),
    });
    let copies = folder.copies.iter().map(|slot| {
        let (home, spec) = (&blueprint.folders[slot.folder], blueprint.leaf(*slot));
        let here = |path: &str| format!("{}/{}", folder.path, home.relative(path));
        Place {
            holder: home.path.clone(),
            rule: spec.name,
            ca: Some(spec.ca),
            node: None,
            packaging: spec.packaging.with_paths(here),
            slot: None,
        }
    });
    let mut places: Vec<_> = own.chain(copies).collect();
    // What an earlier role left behind. Few folders have any, and rendering paths is slow.
    let has_more = |_: &&Node| (inventory.below(&folder.path)).any(|(path, _)| !folder.has(path));
    if let Some(node) = folder.node.filter(has_more) {
        let is_taken = |place: &Place| folder.has(place.packaging.certificate_path());
        places.extend(places_of(blueprint, node).filter(|place| !is_taken(place)));
    }
    places
}

/// Retired nodes', and those of clients that are retired or no longer listed.
fn places_of_the_departed<'a>(blueprint: &'a Blueprint, inventory: &Inventory) -> Vec<Place<'a>> {
    let listed: HashSet<_> = blueprint.folders.iter().map(|f| f.path.as_str()).collect();
    let stored: HashSet<_> = inventory.subfolders("nodes").into_iter().collect();
    let nodes = (blueprint.cluster.retired.iter())
        .filter(|node| stored.contains(node.name.as_str()))
        .flat_map(|node| places_of(blueprint, node));
    let clients = inventory
        .subfolders("clients")
        .into_iter()
        .map(|name| Place {
            holder: format!("clients/{name}"),
            rule: "client",
            ca: None,
            node: None,
            packaging: client_pair(name),
            slot: None,
        });
    (nodes.chain(clients))
        .filter(|place| !listed.contains(place.holder.as_str()))
        .collect()
}

fn places_of<'a>(blueprint: &'a Blueprint, node: &'a Node) -> impl Iterator<Item = Place<'a>> {
    (blueprint.every_leaf(node).into_iter()).map(move |(rule, packaging)| Place {
        holder: format!("nodes/{}", node.name),
        rule: &rule.name,
        ca: Some(rule.ca),
        node: Some(node),
        packaging,
        slot: None,
    })
}

/// Enters each certificate that the record lacks.
pub(super) fn recover(
    blueprint: &Blueprint,
    found: &[Found],
    signers: &Signers,
    state: &mut State,
    recovered: &mut Recovered,
    now: Timestamp,
) {
    let known = state.issued.iter().filter(|issued| !issued.key.is_empty());
    let known: HashSet<_> = known.map(|issued| &issued.serial).collect();
    let mut unknown: Vec<_> = (found.par_iter())
        .filter(|found| found.serial.as_ref().is_some_and(|s| !known.contains(s)))
        .filter_map(|found| {
            let (leaf, place) = (found.leaf()?, &found.place);
            let ca = place.ca.map(|ca| &*blueprint.cluster.profile.cas[ca].name);
            let fits = fits(blueprint, place, leaf);
            let mut entry = Issued::of(leaf, ca.unwrap_or_default(), &place.holder, place.rule);
            match signers.of_leaf(leaf, ca) {
                Some(signer) => {
                    entry.ca.clone_from(&signer.name);
                    entry.recovered = Some(signer.key.clone());
                }
                // Its CA may have been lost with the record, and its key and SANs still count.
                None if recovered.is_missing && fits => {}
                None => return None,
            }
            Some((fits, found, leaf, entry))
        })
        .collect();
    if unknown.is_empty() {
        return;
    }
    // A pair that was copied into a second place belongs to the one that it fits.
    unknown.sort_by_key(|(fits, ..)| !fits);

    let mut by_key: HashMap<_, _> = (state.issued.iter().enumerate().rev())
        .map(|(index, issued)| (issued.key.clone(), index))
        .collect();
    let mut by_serial: HashMap<_, _> = (state.issued.iter().enumerate())
        .map(|(index, issued)| (issued.serial.clone(), index))
        .collect();
    for (_, found, leaf, mut entry) in unknown {
        if let Some(first) = by_key.get(&entry.key) {
            entry.belong_with(&state.issued[*first]);
        }
        let is_own = entry.holder == found.place.holder && entry.certificate == found.place.rule;
        let was_dropped = recovered.is_forgetful && entry.not_after < now;
        if found.place.slot.is_some() || !was_dropped {
            recovered.certificates.insert(entry.serial.clone());
            recovered.holders.insert(entry.holder.clone());
        }
        if let Some((slot, node)) = found.place.slot.zip(found.place.node).filter(|_| is_own) {
            if !found.has_key && !entry.key_elsewhere {
                state.presumed_elsewhere.insert(entry.key.clone());
                recovered.keys.push((slot, found.path().to_owned()));
            }
            if !is_anothers(blueprint.cluster, node, leaf) {
                keep_sans(blueprint, slot, leaf, state, recovered);
            }
        }
        let index = *by_serial
            .entry(entry.serial.clone())
            .or_insert(state.issued.len());
        by_key.entry(entry.key.clone()).or_insert(index);
        match state.issued.get_mut(index) {
            None => state.issued.push(entry),
            Some(known) => known.complete(entry),
        }
    }
    for issued in &mut state.issued {
        issued.key_elsewhere |= state.presumed_elsewhere.contains(&issued.key);
    }
}

fn fits(blueprint: &Blueprint, place: &Place, leaf: &Certificate) -> bool {
    let is_named =
        |slot| blueprint.leaf(slot).subject.common_name() == leaf.subject().common_name();
    place.slot.is_some_and(is_named)
        && (place.node).is_none_or(|node| !is_anothers(blueprint.cluster, node, leaf))
}

fn is_anothers(cluster: &Description, node: &Node, leaf: &Certificate) -> bool {
    node.hosts().all(|host| !covers(leaf, &host))
        && hosts_in(leaf).any(|host| cluster.owner_of(&host).is_some())
}

/// Nothing tells an adopted SAN from one that the cluster file has dropped since, so both stay.
fn keep_sans(
    blueprint: &Blueprint,
    slot: Slot,
    leaf: &Certificate,
    state: &mut State,
    recovered: &mut Recovered,
) {
    let spec = blueprint.leaf(slot);
    let listed: HashSet<_> = spec.sans.iter().map(|san| &san.host).collect();
    let adopted: HashSet<_> = state.adopted(spec.path()).collect();
    let kept = hosts_in(leaf).filter(|host| adopted.contains(host) || !listed.contains(host));
    let kept: Vec<_> = kept.collect();
    let guessed = kept.iter().filter(|host| !adopted.contains(host));
    (recovered.sans).extend(guessed.map(|host| (spec.path().to_owned(), host.to_string())));
    state.adopted_sans.remove(spec.path());
    if !kept.is_empty() {
        let kept = kept.iter().map(Host::to_string).collect();
        state.adopted_sans.insert(spec.path().to_owned(), kept);
    }
}

fn hosts_in(leaf: &Certificate) -> impl Iterator<Item = Host> {
    leaf.sans().filter_map(|san| Host::from_san(&san))
}

pub(super) fn unidentified(found: &[Found], state: &State) -> Vec<String> {
    let is_remembered = |place: &Place| {
        (state.issued.iter()).any(|i| i.holder == place.holder && i.certificate == place.rule)
    };
    (found.iter())
        .filter(|found| found.serial.is_none() && found.place.slot.is_none())
        // One that cannot be read may be later than any that is remembered.
        .filter(|found| found.file.is_none() || !is_remembered(&found.place))
        .map(|found| found.path().to_owned())
        .collect()
}

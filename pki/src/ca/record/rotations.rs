//! The stage of each rotation, as the CAs' files and the bundles show it.

use crate::base::groups::distinct;
use crate::ca::authority::{CURRENT, NEXT, PREVIOUS, path};
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::model::state::{SIGNER, State};
use crate::x509::{Certificate, read_certificates};

/// Returns each CA whose stage the record had wrong, with the true one.
pub(super) fn recover(
    blueprint: &Blueprint,
    inventory: &Inventory,
    state: &mut State,
) -> Vec<(String, u8)> {
    let mut corrected = Vec::new();
    for (index, rule) in blueprint.cluster.profile.cas.iter().enumerate() {
        let recorded = state.rotation.get(&rule.name).copied().unwrap_or(0);
        let stage = stage(blueprint, inventory, index, recorded);
        match stage {
            _ if stage == recorded => continue,
            0 => state.rotation.remove(&rule.name),
            _ => state.rotation.insert(rule.name.clone(), stage),
        };
        corrected.push((rule.name.clone(), stage));
    }
    corrected
}

fn stage(blueprint: &Blueprint, inventory: &Inventory, ca: usize, recorded: u8) -> u8 {
    let cas = &blueprint.cluster.profile.cas;
    let name = &cas[ca].name;
    let has = |base| {
        let is_there = |kind| !matches!(inventory.read(&path(name, base, kind)), Ok(None));
        ["crt", "key", SIGNER].into_iter().any(is_there)
    };
    let chain = |name, base| {
        read_certificates(inventory.get(&path(name, base, "crt")).unwrap_or_default()).certificates
    };
    if has(PREVIOUS) {
        let (old, bundles) = (chain(name, PREVIOUS), bundles(blueprint, inventory, ca));
        let trusts_old = |bundle: &Vec<_>| old.first().is_none_or(|old| bundle.contains(old));
        return match distinct(bundles.iter().map(trusts_old)).as_slice() {
            [true] => 2,
            [false] => 3,
            // Stage 2 trusts both CAs, so it is the safe reading.
            _ => recorded.clamp(2, 3),
        };
    }
    if has(NEXT) {
        return 1;
    }
    if recorded == 0 || !has(CURRENT) {
        return recorded;
    }
    // The rotation is over, unless the nodes trust a CA whose files have been lost.
    let kept: Vec<_> = (cas.iter())
        .flat_map(|ca| [CURRENT, NEXT, PREVIOUS].map(|base| chain(&ca.name, base)))
        .flatten()
        .collect();
    let bundles = bundles(blueprint, inventory, ca);
    match bundles.iter().flatten().all(|one| kept.contains(one)) {
        true => 0,
        false => recorded,
    }
}

/// The distinct bundles in the store that are to trust this CA.
fn bundles(blueprint: &Blueprint, inventory: &Inventory, ca: usize) -> Vec<Vec<Certificate>> {
    let specs = blueprint.folders.iter().flat_map(|folder| &folder.bundles);
    let files =
        (specs.filter(|spec| spec.cas.contains(&ca))).filter_map(|spec| inventory.get(&spec.path));
    (distinct(files).into_iter())
        .map(|bytes| read_certificates(bytes).certificates)
        .filter(|bundle| !bundle.is_empty())
        .collect()
}

//! certspan's own store, where nothing needs to be guessed.

use crate::Timestamp;
use crate::blueprint::{Blueprint, Slot};
use crate::checks::{ClusterFiles, Judge, Origin, check_settings, files, predict};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::inventory::Inventory;
use crate::membership::Survey;
use crate::report::Report;
use crate::state::State;

/// Judges a store: its CAs, and every file and link that the cluster file calls for.
pub fn store(cluster: &Cluster, inventory: &Inventory, at: Timestamp) -> Result<Report, Error> {
    if inventory.iter().next().is_none() {
        let why = "the store is empty; name the files to audit, or the store with --dir".into();
        return Err(Error::NothingToCheck { why });
    }
    State::check(&cluster.0, inventory)?;
    let blueprint = Blueprint::expand(&cluster.0)?;
    let folders = Vec::from_iter(0..blueprint.folders.len());
    let mut judge = Judge::new(Some(&cluster.0), at);
    let files = ClusterFiles::load_store(&mut judge, &blueprint, inventory, &folders);
    predict(&mut judge, &blueprint, &files);
    for ca in &cluster.0.profile.cas {
        check_ca(&mut judge, inventory, &ca.name);
    }
    let slots = folders.iter().flat_map(|&folder| {
        (0..blueprint.folders[folder].leaves.len()).map(move |index| Slot { folder, index })
    });
    for who in slots.filter_map(|slot| files.leaves.get(&slot)?.id) {
        judge.surplus(who);
    }
    check_settings(&mut judge, Some(&blueprint), &[], &Survey::default());
    Ok(judge.finish("audit"))
}

fn check_ca(judge: &mut Judge<'_>, inventory: &Inventory, name: &str) {
    let [certificate, key] =
        ["crt", "key"].map(|kind| Origin::foreign(format!("ca/{name}/ca.{kind}")));
    let (Some(bytes), Some(file)) = (inventory.get(&certificate.name), inventory.file(&key.name))
    else {
        return judge.skip(
            format!("the CA \"{name}\""),
            "its certificate and key are not both at hand",
        );
    };
    let (chain, damage) = files::certificates(&certificate, bytes);
    let (_, flaw) = files::key(&key, file.bytes(), &certificate, &chain);
    let exposure = files::open_to_all(&key, file);
    for finding in [damage, flaw, exposure].into_iter().flatten() {
        judge.state(finding);
    }
}

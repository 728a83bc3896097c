//! SANs that came with an adopted folder, which the cluster file's own checks cannot see.

use std::collections::HashMap;

use crate::base::error::Error;
use crate::ca::record::Record;
use crate::model::blueprint::Blueprint;
use crate::model::state::State;

/// Forgets those of the `chosen` folders.
pub(super) fn drop_sans(blueprint: &Blueprint, chosen: &[bool], record: &mut Record) {
    let folders = blueprint.folders.iter().zip(chosen).filter(|(_, is)| **is);
    for spec in folders.flat_map(|(folder, _)| &folder.leaves) {
        record.state.adopted_sans.remove(spec.path());
    }
    if let Some(recovered) = &mut record.recovered {
        (recovered.sans).retain(|(path, _)| record.state.adopted_sans.contains_key(path));
    }
}

/// A worker's certificate must hold nothing that clients may dial another server by.
pub(super) fn refuse_workers_that_hold_one(
    blueprint: &Blueprint,
    state: &State,
) -> Result<(), Error> {
    let leaves = |of_workers: bool| {
        (blueprint.folders.iter())
            .filter(move |folder| {
                folder
                    .node
                    .is_some_and(|node| node.is_worker() == of_workers)
            })
            .flat_map(|folder| folder.leaves.iter().map(move |spec| (folder.name, spec)))
    };
    let kept: HashMap<_, _> = leaves(false)
        .flat_map(|(_, spec)| {
            (state.adopted(spec.path())).map(|host| ((spec.ca, host), spec.path()))
        })
        .collect();
    if kept.is_empty() {
        return Ok(());
    }
    for (worker, spec) in leaves(true) {
        for san in &spec.sans {
            if let Some(path) = kept.get(&(spec.ca, san.host.clone())) {
                return Err(Error::argument(
                    format!(
                        "{path} keeps {} from its adopted folder, so {worker}'s certificate could pass for that one",
                        san.host
                    ),
                    format!(
                        "give {worker} another, or let go of it with `certspan issue --drop-sans`"
                    ),
                ));
            }
        }
    }
    Ok(())
}

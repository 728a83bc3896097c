//! What stands in for `encryption` without the feature `age`: an encrypted store is read as if
//! there were no identity, and is never written.

use std::path::Path;

use crate::base::error::Error;
use crate::model::inventory::Inventory;
use crate::model::state::State;

pub(super) struct Disk {
    pub(super) files: Inventory,
}

pub(super) fn open(files: Inventory, _: Option<&Path>) -> (Disk, Inventory) {
    let mut inventory = files.clone();
    for (path, file) in files
        .sealed()
        .filter_map(|path| Some((path, files.file(path)?)))
    {
        inventory.put(path, file.made_secret());
        inventory.access.encrypted.insert(path.to_owned());
        inventory.access.why_locked = Some(LACKING.into());
    }
    (Disk { files }, inventory)
}

impl Disk {
    pub(super) fn after(&self, before: &Inventory, after: Inventory) -> Result<Inventory, Error> {
        before.require_open()?;
        if State::recipients(&after).is_empty() {
            return Ok(after);
        }
        let cause = format!("the store is to be encrypted, and {LACKING}");
        Err(Error::argument(cause, "turn that feature on"))
    }
}

const LACKING: &str = "certspan was built without its feature `age`";

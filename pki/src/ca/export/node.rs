//! One folder of a store, as its node needs it.

use super::unissued;
use crate::base::error::Error;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::model::state::State;

/// The files of the node or client `name`, by their paths in its folder. No key among them is
/// encrypted. [`Inventory::save`] writes them.
pub fn export_node(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
) -> Result<Inventory, Error> {
    State::load(&cluster.0, inventory)?;
    let blueprint = Blueprint::expand(&cluster.0)?;
    let chosen = blueprint.choose(&[name.to_owned()])?;
    let mut files = Inventory::new();
    for (folder, _) in blueprint.folders.iter().zip(chosen).filter(|(_, is)| *is) {
        for spec in &folder.leaves {
            inventory.read(spec.packaging.key_path())?;
            (inventory.read(spec.path())?)
                .ok_or_else(|| unissued(spec.path(), "it is not in the store"))?;
        }
        for (path, file) in inventory.below(&folder.path) {
            inventory.read_plain(path)?;
            files.put(folder.relative(path), file.guarded());
        }
    }
    Ok(files)
}

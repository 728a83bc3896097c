//! The CAs and shared keys that this host already runs on, which a new store must not replace.

use std::path::Path;

use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::text::shell_word;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{self, CURRENT, first_certificate};
use crate::io::host;
use crate::io::store::read;
use crate::model::blueprint::{Blueprint, Folder};
use crate::model::cluster::Cluster;
use crate::model::inventory::{Inventory, MAX_FILE_BYTES};
use crate::model::state::key_pair_path;
use crate::x509::read_certificates;
use crate::x509::verify::covers;

/// Refuses if [`issue`](crate::issue) would have to make a CA or a shared key, while this host is
/// one of the cluster's nodes and has one in its `install-dir`. Copying the new files over those
/// would cut a running cluster off.
pub fn refuse_to_replace_installed(
    cluster: &Cluster,
    inventory: &Inventory,
    now: Timestamp,
) -> Result<(), Error> {
    let (dir, profile) = (Path::new(cluster.0.install_dir()), &cluster.0.profile);
    let lacks = |path: &str| matches!(inventory.read(path), Ok(None));
    let lacks_ca = |ca: usize| {
        let path = |base, kind| authority::path(&profile.cas[ca].name, base, kind);
        lacks(&path(CURRENT, "crt")) && lacks(&path(CURRENT, "key"))
    };
    let lacks_key = |rule: usize| lacks(&key_pair_path(&profile.key_pairs[rule].name));
    let lacks_any =
        (0..profile.cas.len()).any(lacks_ca) || (0..profile.key_pairs.len()).any(lacks_key);
    if !lacks_any || !dir.is_absolute() || !dir.exists() {
        return Ok(());
    }
    let blueprint = Blueprint::expand(&cluster.0)?;
    let Some(home) = own_folder(&blueprint, dir)? else {
        return Ok(());
    };
    let installed = |path: &str| dir.join(home.relative(path));
    let is_in_use = |path: &&String| match read::regular(&installed(path), MAX_FILE_BYTES) {
        Ok(file) => {
            let cas = read_certificates(file.bytes()).certificates;
            cas.is_empty() && !file.bytes().is_empty() || cas.iter().any(|ca| ca.not_after() >= now)
        }
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    };
    let cas = (home.bundles.iter()).filter(|spec| spec.cas.iter().copied().any(lacks_ca));
    let has_copy = |rule| {
        let mut specs = blueprint.folders.iter().flat_map(|f| &f.key_pairs);
        specs.any(|spec| spec.rule == rule && !lacks(&spec.key))
    };
    let keys = (home.key_pairs.iter()).filter(|spec| lacks_key(spec.rule) && !has_copy(spec.rule));
    let mut paths = (cas.map(|spec| &spec.path)).chain(keys.map(|spec| &spec.public_key));
    let Some(path) = paths.find(is_in_use) else {
        return Ok(());
    };
    Err(Error::Unusable {
        path: installed(path).display().to_string(),
        cause: format!(
            "this host is {} and has this already, but the store lacks it; a new one would cut a running cluster off",
            home.name
        ),
        help: format!(
            "adopt what is there with `certspan ca import --from {}`, or name the cluster's own store with --dir; to start over, add --replace-installed",
            shell_word(cluster.0.install_dir())
        ),
    })
}

/// By this host's addresses, or else by whom the installed certificates are for.
fn own_folder<'b>(blueprint: &'b Blueprint, dir: &Path) -> Result<Option<&'b Folder<'b>>, Error> {
    if let Some(node) = host::own_node(blueprint.cluster)? {
        return Ok(Some(&blueprint.folders[node]));
    }
    let is_certified = |folder: &&Folder| {
        let node = folder.node.filter(|node| !node.is_worker());
        node.is_some_and(|node| {
            let files = (folder.leaves.iter()).filter_map(|spec| {
                read::regular(&dir.join(folder.relative(spec.path())), MAX_FILE_BYTES).ok()
            });
            let mut leaves = files.filter_map(|file| first_certificate(file.bytes()));
            // Another cluster's nodes may well have the same names, or loopback.
            let own = node.addresses.iter().filter(|a| !a.is_loopback());
            leaves.any(|leaf| own.clone().any(|a| covers(&leaf, &Host::Ip(*a))))
        })
    };
    Ok(blueprint.folders.iter().find(is_certified))
}

//! Finding servers' settings, and the files that those name, on this host or in copies of hosts.

mod access;
mod disk;
mod find;
#[cfg(feature = "net")]
mod host;
mod kubeconfigs;
mod named;
#[cfg(feature = "net")]
mod processes;

#[cfg(feature = "net")]
pub(crate) use access::ids_of;
#[cfg(feature = "net")]
pub(crate) use host::{of_kubeconfig, on_this_host, once_installed, units_of_this_host};

use crate::base::groups::Groups;
use crate::model::files::{Files, paths};
use crate::model::servers::{Node, Place};
use disk::Disk;

/// The servers that were found, and what could not be read on the way.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Found {
    pub(crate) nodes: Vec<Node>,
    /// Manifests and the like that do not parse.
    pub(crate) garbled: Vec<Place>,
    pub(crate) skipped: Vec<(String, String)>,
}

/// The servers whose settings are among the `files` that are wanted. What they name is added to
/// `files`; the paths of those are returned too.
pub(crate) fn among(files: &mut Files, is_wanted: impl Fn(&str) -> bool) -> (Found, Vec<String>) {
    let disk = Disk::of_copies(files);
    let texts = (files.items.values())
        .filter(|item| item.settings.is_some() && is_wanted(&item.path))
        .filter_map(|item| Some((item.path.as_str(), item.settings.as_ref()?.as_str())));
    let mut found = Found::default();
    let servers = find::in_files(&Vec::from_iter(texts), &disk, &mut found);
    let by_root = servers
        .into_iter()
        .map(|server| (disk.root_of(&server), server));
    let by_root = Groups::from_iter(by_root);
    let is_alone = by_root.len() == 1;
    for (root, servers) in by_root {
        let mut node = Node {
            name: if is_alone { "" } else { paths::file_of(&root) }.to_owned(),
            servers,
            ..Node::default()
        };
        named::locate(&mut node, &disk);
        found.nodes.push(node);
    }
    let added = named::load(&found.nodes, files);
    (found, added)
}

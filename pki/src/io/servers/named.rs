//! The files that a node's settings name, and those that lie beside them.

use std::path::Path;

use super::disk::{Disk, names_in};
use super::{access, kubeconfigs};
use crate::base::groups::distinct;
use crate::io::sources;
use crate::model::files::{Files, paths};
use crate::model::servers::{Kind, Server, Setting, Syntax};

/// Gives each setting the path of its file, and each server its neighbours.
pub(super) fn locate(node: &mut super::Node, disk: &Disk) {
    kubeconfigs::add_those_in_use(node, disk);
    // Each folder as the host has it, and where it is to be found.
    let mut folders = Vec::new();
    for server in &mut node.servers {
        for index in 0..server.settings.len() {
            let setting = &server.settings[index];
            let value = Some(setting.value.clone())
                .filter(|_| setting.kind.is_file() && setting.is_known());
            server.settings[index].path =
                value.and_then(|value| disk.locate_for(server, &value, &mut folders));
        }
        kubeconfigs::read(server, disk, &mut folders);
    }
    let folders = with_kin(distinct(folders));
    for server in &mut node.servers {
        find_the_mistyped(server, &folders);
        server.settings.retain(|setting| {
            setting.syntax != Syntax::Default
                || setting.path.as_ref().is_some_and(|path| disk.has(path))
        });
        access::check(server, disk);
    }
    forget_keys_that_were_not_copied(node, disk);

    let files = folders.iter().flat_map(|(folder, located)| {
        let names = names_in(located).into_iter().filter(|name| may_fit(name));
        names
            .take(MOST_IN_A_FOLDER)
            .map(|name| (paths::join(folder, &name), paths::join(located, &name)))
    });
    let files = Vec::from_iter(files.filter(|(_, located)| is_small_file(located)));
    for server in &mut node.servers {
        let seen = files
            .iter()
            .filter_map(|(path, located)| Some((located.clone(), server.inside(path)?)));
        server.neighbours = seen.collect();
    }
}

/// Reads all that the nodes name or lie beside, and returns the paths that were not there before.
pub(super) fn load(nodes: &[super::Node], files: &mut Files) -> Vec<String> {
    let servers = nodes.iter().flat_map(|node| &node.servers);
    let named = servers.flat_map(|server| {
        let named = server
            .settings
            .iter()
            .filter_map(|setting| setting.path.as_deref());
        named.chain(
            server
                .neighbours
                .iter()
                .map(|(located, _)| located.as_str()),
        )
    });
    let mut new = distinct(named.map(paths::file_of));
    new.retain(|path| !files.items.contains_key(*path));
    let skipped = files.skipped.len();
    new.iter()
        .for_each(|path| sources::add_referenced(files, path));
    // The judge reports the unreadable files that matter.
    files.skipped.truncate(skipped);
    new.into_iter().map(str::to_owned).collect()
}

/// Also the folders within these, and the one above a folder that is not there.
fn with_kin(folders: Vec<(String, String)>) -> Vec<(String, String)> {
    let is_folder = |path: &str| Path::new(".").join(path).is_dir();
    let mut all = Vec::new();
    for (mut folder, mut located) in folders {
        if !is_folder(&located) {
            (folder, located) = (
                paths::parent(&folder).into(),
                paths::parent(&located).into(),
            );
        }
        // These hold everything else.
        if [
            "/", "/etc", "/var", "/var/lib", "/usr", "/run", "/tmp", "/etc/ssl",
        ]
        .contains(&folder.as_str())
        {
            continue;
        }
        let inner = (names_in(&located).into_iter())
            .filter(|name| ["etcd", "pki", "ssl", "tls", "certs"].contains(&name.as_str()))
            .map(|name| (paths::join(&folder, &name), paths::join(&located, &name)));
        let inner = Vec::from_iter(inner.filter(|(_, located)| is_folder(located)));
        all.extend([(folder, located)].into_iter().chain(inner));
    }
    distinct(all)
}

/// In a copy, a folder that is not there is missing if one beside it was copied.
fn find_the_mistyped(server: &mut Server, folders: &[(String, String)]) {
    for index in 0..server.settings.len() {
        let setting = &server.settings[index];
        let path = server
            .outside(&setting.value)
            .filter(|_| setting.kind.is_file() && setting.is_known());
        let Some(path) = path.filter(|_| setting.path.is_none()) else {
            continue;
        };
        let own = paths::parent(&path);
        let beside = folders.iter().find(|(folder, located)| {
            paths::parent(folder) == paths::parent(own)
                && paths::file_name(folder) == paths::file_name(located)
                && strsim::damerau_levenshtein(paths::file_name(folder), paths::file_name(own)) <= 2
        });
        server.settings[index].path = beside.and_then(|(folder, located)| {
            Some(paths::join(
                paths::parent(located),
                paths::below(&path, paths::parent(folder))?,
            ))
        });
    }
}

/// People copy certificates without their keys to have them looked at.
fn forget_keys_that_were_not_copied(node: &mut super::Node, disk: &Disk) {
    let is_bare_key = |setting: &Setting| {
        setting.kind == Kind::Key && !matches!(setting.syntax, Syntax::Embedded(_))
    };
    let keys = node
        .servers
        .iter()
        .flat_map(|server| &server.settings)
        .filter(|setting| is_bare_key(setting));
    let folders = distinct(keys.filter_map(|setting| Some(paths::parent(setting.path.as_ref()?))));
    let has_keys = folders
        .iter()
        .flat_map(|folder| names_in(folder))
        .any(|name| name.contains("key"));
    if !node.is_live && !has_keys {
        let keys = node
            .servers
            .iter_mut()
            .flat_map(|server| &mut server.settings)
            .filter(|setting| is_bare_key(setting));
        keys.for_each(|setting| drop(setting.path.take_if(|path| !disk.has(path))));
    }
}

/// No server is meant to load `ca.crt.old`.
fn may_fit(name: &str) -> bool {
    const KINDS: [&str; 9] = [
        "crt",
        "cer",
        "cert",
        "pem",
        "key",
        "pub",
        "crl",
        "conf",
        "kubeconfig",
    ];
    let is_set_aside = |word| ["old", "bak", "backup", "orig", "expired"].contains(&word);
    paths::has_extension(name, &KINDS) && !name.split(['.', '-', '_']).any(is_set_aside)
}

fn is_small_file(path: &str) -> bool {
    std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= 64 << 10)
}

const MOST_IN_A_FOLDER: usize = 200;

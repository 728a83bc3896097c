//! The files that a node's settings name, and those that lie beside them.

use std::path::Path;

use super::access;
use super::disk::{Disk, names_in};
use crate::base::groups::distinct;
use crate::base::url::without_credentials;
use crate::io::sources;
use crate::model::files::{self, Files, paths};
use crate::model::kubeconfig::{Credential, Kubeconfig};
use crate::model::servers::program::{self, KUBECTL};
use crate::model::servers::{Kind, Launch, Place, Runner, Server, Setting, Syntax, Word};

/// Gives each setting the path of its file, and each server its neighbours.
pub(super) fn locate(node: &mut super::Node, disk: &Disk) {
    add_kubeconfigs_in_use(node, disk);
    // Each folder as the host has it, and where it is to be found.
    let mut folders = Vec::new();
    for server in &mut node.servers {
        for index in 0..server.settings.len() {
            let setting = &server.settings[index];
            let value = Some(setting.value.clone())
                .filter(|_| setting.kind.is_file() && setting.is_known());
            server.settings[index].path =
                value.and_then(|value| locate_one(server, &value, disk, &mut folders));
        }
        read_kubeconfig(server, disk, &mut folders);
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

fn locate_one(
    server: &Server,
    value: &str,
    disk: &Disk,
    folders: &mut Vec<(String, String)>,
) -> Option<String> {
    let path = server.outside(value)?;
    let located = disk.locate(&server.source, &path)?;
    folders.push((
        paths::parent(&path).to_owned(),
        paths::parent(&located).to_owned(),
    ));
    Some(located)
}

/// kubeadm leaves these beside its manifests. No server names them, but people and joins need them.
fn add_kubeconfigs_in_use(node: &mut super::Node, disk: &Disk) {
    let pod = node
        .servers
        .iter()
        .find(|server| server.runner == Runner::StaticPod);
    let Some(source) = pod.map(|pod| pod.source.clone()) else {
        return;
    };
    for name in ["admin.conf", "super-admin.conf", "kubelet.conf"] {
        let path = paths::join("/etc/kubernetes", name);
        let mut settings = node.servers.iter().flat_map(|server| &server.settings);
        if settings.any(|setting| setting.value == path) {
            continue;
        }
        let is_there = disk
            .locate(&source, &path)
            .is_some_and(|located| disk.has(&located));
        node.servers
            .extend(user_of(&path, &source, disk).filter(|_| is_there));
    }
}

/// Whoever uses the kubeconfig at `path`, on the host that `source` is from.
pub(super) fn user_of(path: &str, source: &str, disk: &Disk) -> Option<Server> {
    let setting = Setting::new(
        "kubeconfig",
        Kind::Kubeconfig,
        "--kubeconfig",
        path,
        Place::new(source, 0),
    );
    let launch = Launch {
        words: vec![Word::new(KUBECTL, &Place::default())],
        given: vec![setting.written_as(Syntax::Default)],
        ..Launch::new(source, Runner::Person)
    };
    Server::of(launch, disk)
}

/// Adds what the server's kubeconfig sets, as settings of its own.
fn read_kubeconfig(server: &mut Server, disk: &Disk, folders: &mut Vec<(String, String)>) {
    let Some((named, file)) =
        (server.get("kubeconfig")).and_then(|s| Some((s.value.clone(), s.path.clone()?)))
    else {
        return;
    };
    let bootstrap = server.program.bootstrap.as_ref();
    let located = |server: &Server, path: &str| {
        disk.locate(&server.source, &server.outside(path)?)
            .filter(|path| disk.has(path))
    };
    let Ok(bytes) = disk.bytes(&file) else {
        let first = bootstrap.and_then(|rule| located(server, server.value(&rule.kubeconfig)?));
        if let Some(first) = first.filter(|_| !disk.has(&file)) {
            server
                .settings
                .retain(|setting| setting.flag != "kubeconfig");
            server.unread.push((
                first,
                "the kubelet has yet to get its own certificate with it".into(),
            ));
        }
        return;
    };
    let (config, text) = (Kubeconfig::parse(&bytes), String::from_utf8_lossy(&bytes));
    let place = |key: &str| {
        let line = text
            .lines()
            .position(|line| line.trim_start().starts_with(&format!("{key}:")));
        Place::new(&file, line.map_or(0, |index| index + 1))
    };
    let key = |flag, kind, value: &str| {
        Setting::new(flag, kind, flag, value, place(flag)).written_as(Syntax::Key)
    };
    let (cluster, user) = (config.clusters.first(), config.users.first());
    let mut found = Vec::from_iter(cluster.map(|own| {
        key(
            program::SERVER,
            Kind::Urls,
            &without_credentials(&own.server),
        )
    }));
    found.extend(cluster.and_then(|own| {
        Some(key(
            program::SERVER_NAME,
            Kind::Text,
            own.tls_server_name.as_ref()?,
        ))
    }));
    for (flag, kind, entry, inner) in [
        (
            program::AUTHORITY,
            Kind::Bundle,
            cluster.map(|own| (&own.name, &own.trust)),
            "ca.crt",
        ),
        (
            program::CLIENT_CERTIFICATE,
            Kind::Certificate,
            user.map(|own| (&own.name, &own.certificate)),
            "client.crt",
        ),
        (
            program::CLIENT_KEY,
            Kind::Key,
            user.map(|own| (&own.name, &own.key)),
            "client.key",
        ),
    ] {
        found.extend(entry.and_then(|(name, credential)| {
            Some(match credential.as_ref()? {
                Credential::File(path) => Setting {
                    path: locate_one(
                        server,
                        &paths::join(paths::parent(&named), path),
                        disk,
                        folders,
                    ),
                    ..key(flag, kind, path)
                },
                Credential::Data(_) => {
                    let written = format!("{flag}-data");
                    Setting {
                        path: Some(files::embedded_path(&file, &config, name, inner)),
                        ..Setting::new(flag, kind, &written, "embedded", place(&written))
                            .written_as(Syntax::Embedded(name.clone()))
                    }
                }
            })
        }));
    }
    // A kubelet that renews its certificate prefers the one that it got to its kubeconfig's.
    let renewed = (bootstrap.filter(|rule| server.is_on(&rule.rotates)))
        .and_then(|rule| Some(paths::join(server.value(&rule.folder)?, &rule.file)));
    if let Some((value, path)) =
        renewed.and_then(|value| Some((value.clone(), located(server, &value)?)))
    {
        let own = found
            .iter_mut()
            .filter(|setting| matches!(setting.kind, Kind::Certificate | Kind::Key));
        for setting in own.filter(|setting| setting.path.as_ref() != Some(&path)) {
            (setting.value, setting.path, setting.syntax) =
                (value.clone(), Some(path.clone()), Syntax::Default);
        }
    }
    server.settings.extend(found);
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

//! This host's servers: those that run, and those that are meant to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::disk::{Disk, names_in};
use super::{Found, find, kubeconfigs, named, processes};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::model::files::{Files, paths};
use crate::model::kubeconfig::Kubeconfig;
use crate::model::servers::{Node, Runner, Server, Service, Text, Texts};
use crate::x509::{Certificate, read_certificates};

/// `configs` are further files of settings. The result has one node.
pub(crate) fn on_this_host(configs: &[PathBuf]) -> Result<(Found, Files), Error> {
    look(configs, Disk::of_this_host(), None)
}

/// The same, as it will be once these `texts` are in place. A unit that names a file in `dir` is
/// meant to run, whether it is enabled or not.
pub(crate) fn once_installed(
    texts: HashMap<String, String>,
    dir: &str,
) -> Result<(Found, Files), Error> {
    let mut disk = Disk::of_this_host();
    disk.coming = texts;
    look(&[], disk, Some(dir))
}

fn look(configs: &[PathBuf], disk: Disk, dir: Option<&str>) -> Result<(Found, Files), Error> {
    let mut found = Found::default();
    let running = processes::all(&disk, &mut found.skipped);
    let mut servers = units(running.iter().filter_map(|one| one.unit.clone()), &disk);

    let mut texts = Vec::new();
    for path in configs {
        let path = absolute(path)?;
        match disk.read("/", &path) {
            Text::Read(file, text) => texts.push((file, text)),
            Text::Missing => {
                return Err(Error::io("read", path.as_ref())(
                    std::io::ErrorKind::NotFound.into(),
                ));
            }
            Text::Unread(why) => {
                return Err(Error::NothingToCheck {
                    why: format!("{path}: {why}"),
                });
            }
        }
    }
    let kubelets = servers.iter().chain(running.iter().map(|one| &one.server));
    let folders = kubelets.filter_map(|server| server.value("pod-manifest-path"));
    let folders = distinct(
        folders
            .chain([MANIFESTS])
            .map(|folder| paths::of(folder.as_ref())),
    );
    for folder in &folders {
        if let Err(error) = std::fs::read_dir(folder)
            && Path::new(folder).exists()
        {
            found
                .skipped
                .push((folder.clone(), format!("it cannot be read: {error}")));
        }
    }
    // The kubelet takes every file there, whatever its extension.
    let manifests = folders.iter().flat_map(|folder| disk.list("/", folder));
    let manifests = manifests
        .filter(|path| !paths::file_name(path).starts_with('.') && Path::new(path).is_file());
    for path in manifests.chain([KUBEADM.to_owned()]) {
        match disk.read("/", &path) {
            Text::Read(file, text) => texts.push((file, text)),
            Text::Unread(why) => found.skipped.push((path, why)),
            Text::Missing => {}
        }
    }
    disk.used
        .borrow_mut()
        .retain(|used| texts.iter().all(|(path, _)| path != used));
    let texts = Vec::from_iter(
        texts
            .iter()
            .map(|(path, text)| (path.as_str(), text.as_str())),
    );
    servers.extend(find::in_files(&texts, &disk, &mut found));

    for one in running {
        let free = servers
            .iter()
            .enumerate()
            .filter(|(_, server)| server.process.is_none());
        let likest = free
            .filter_map(|(index, server)| Some((one.likeness(server)?, std::cmp::Reverse(index))))
            .max();
        match likest {
            Some((_, index)) => one.merge_into(&mut servers[index.0]),
            None => servers.push(one.server),
        }
    }
    drop_the_idle(&mut servers, &mut found, dir);

    let addresses = crate::io::host::addresses()?
        .into_iter()
        .map(|(_, address)| address.addr());
    let mut node = Node {
        name: dns_lookup::get_hostname().unwrap_or_else(|_| "this host".into()),
        addresses: addresses.collect(),
        is_live: true,
        servers,
        ..Node::default()
    };
    named::locate(&mut node, &disk);
    node.servers.iter_mut().for_each(processes::note_changes);
    found.nodes.push(node);
    let mut files = Files::default();
    named::load(&found.nodes, &mut files);
    for node in &mut found.nodes {
        node.system_cas = system_cas(node, &files);
    }
    Ok((found, files))
}

/// One node, whose only server is whoever uses this kubeconfig.
pub(crate) fn of_kubeconfig(path: &Path) -> Result<(Found, Files), Error> {
    let (disk, name) = (Disk::of_this_host(), absolute(path)?);
    let bytes = crate::io::sources::bytes(&name).map_err(Error::io("read", path))?;
    if Kubeconfig::parse(&bytes).clusters.is_empty() || disk.bytes(&name).is_err() {
        return Err(Error::Unusable {
            path: name,
            cause: "it is no kubeconfig of up to 1 MiB with a cluster in it".into(),
            help: "name a file like ~/.kube/config".into(),
        });
    }
    let servers = Vec::from_iter(kubeconfigs::user_of(&name, &name, &disk));
    let (mut found, mut files) = (Found::default(), Files::default());
    found.nodes.push(live_node(servers, &disk));
    named::load(&found.nodes, &mut files);
    Ok((found, files))
}

/// Go's `certFiles`. It is read only if a server lacks a CA of its own.
fn system_cas(node: &Node, files: &Files) -> Vec<Certificate> {
    const BUNDLES: [&str; 2] = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
    ];
    let lacks_one = |server: &Server| {
        let mut callers = server
            .program
            .callers
            .iter()
            .filter(|rule| rule.service <= Service::EtcdClient);
        callers.any(|rule| !rule.trust.is_empty() && server.get(&rule.trust).is_none())
    };
    let bundles = BUNDLES
        .into_iter()
        .filter(|_| node.servers.iter().any(lacks_one));
    let mut cas = Vec::from_iter(
        bundles
            .flat_map(crate::io::sources::bytes)
            .flat_map(|bytes| read_certificates(&bytes).certificates),
    );
    cas.retain(|ca| {
        files
            .items
            .values()
            .any(|item| item.certificates().contains(ca))
    });
    cas
}

/// The servers of this host's units, whether they run or not, with the paths of their files.
pub(crate) fn units_of_this_host() -> Vec<Server> {
    let disk = Disk::of_this_host();
    live_node(units([].into_iter(), &disk), &disk).servers
}

/// A node of this host, with the files of its `servers` located.
fn live_node(servers: Vec<Server>, disk: &Disk) -> Node {
    let mut node = Node {
        servers,
        is_live: true,
        ..Node::default()
    };
    named::locate(&mut node, disk);
    node
}

fn absolute(path: &Path) -> Result<String, Error> {
    let whole = std::path::absolute(path).map_err(Error::io("read", path))?;
    Ok(paths::of(&whole))
}

fn units(of_processes: impl Iterator<Item = String>, disk: &Disk) -> Vec<Server> {
    let listed = find::UNIT_FOLDERS
        .into_iter()
        .enumerate()
        .flat_map(|(rank, folder)| {
            // An alias is a link to a unit of another name.
            let is_alias = move |name: &String| {
                std::fs::read_link(paths::join(folder, name))
                    .is_ok_and(|target| !target.ends_with(name))
            };
            let names = names_in(folder)
                .into_iter()
                .filter(move |name| !is_alias(name));
            names.filter(move |name| rank == 0 || name.contains("etcd") || name.contains("kube"))
        });
    let instances = processes::enabled_units()
        .into_iter()
        .filter(|name| name.contains('@'));
    let names = distinct(listed.chain(instances).chain(of_processes));
    let names = names
        .iter()
        .filter(|name| name.ends_with(".service") && !name.ends_with("@.service"));
    names
        .flat_map(|name| find::unit(name, find::UNIT_FOLDERS[0], disk))
        .collect()
}

/// A package's unit that nobody enabled is no server, nor is one that another has replaced.
fn drop_the_idle(servers: &mut Vec<Server>, found: &mut Found, dir: Option<&str>) {
    let enabled = processes::enabled_units();
    let has_files = |server: &Server| {
        server.settings.iter().any(|setting| setting.kind.is_file()) || !server.mistakes.is_empty()
    };
    let ports = |server: &Server| {
        let urls = (server.program.listeners.iter()).flat_map(|rule| server.bound(rule));
        Vec::from_iter(urls.map(|url| url.port))
    };
    // A server with no TLS, or on other ports, does not do the unit's work.
    let successors = servers.iter().filter(|other| {
        other.process.is_some()
            && !matches!(other.runner, Runner::Unit(_))
            && (has_files(other) || !other.unread.is_empty())
    });
    let successors = Vec::from_iter(successors.map(|other| (other.program, ports(other))));
    servers.retain(|server| {
        let Runner::Unit(unit) = &server.runner else {
            return true;
        };
        let uses = |dir| {
            server
                .settings
                .iter()
                .any(|own| paths::below(&own.value, dir).is_some())
        };
        let is_meant =
            enabled.contains(unit) || server.source.starts_with("/etc/") || dir.is_some_and(uses);
        let (has_files, own) = (has_files(server), ports(server));
        let is_replaced = successors.iter().any(|(program, ports)| {
            std::ptr::eq(*program, server.program)
                && (own.is_empty() || own.iter().any(|port| ports.contains(port)))
        });
        let is_kept = server.process.is_some() || (is_meant && has_files && !is_replaced);
        if !is_kept && has_files {
            let why = if is_replaced {
                "it is not running, and another such server has its ports"
            } else {
                "it is neither enabled nor running"
            };
            found.skipped.push((unit.clone(), why.into()));
        }
        is_kept
    });
}

const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// Where kubespray keeps it.
const KUBEADM: &str = "/etc/kubernetes/kubeadm-config.yaml";

//! Kubeconfigs, read as settings of whoever uses them.

use super::disk::Disk;
use crate::base::url::without_credentials;
use crate::model::files::{self, paths};
use crate::model::kubeconfig::{Credential, Kubeconfig};
use crate::model::servers::program::{self, KUBECTL};
use crate::model::servers::{Kind, Launch, Node, Place, Runner, Server, Setting, Syntax, Word};

/// kubeadm leaves these beside its manifests. No server names them, but people and joins need them.
pub(super) fn add_those_in_use(node: &mut Node, disk: &Disk) {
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
pub(super) fn read(server: &mut Server, disk: &Disk, folders: &mut Vec<(String, String)>) {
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
    let mut found = Vec::new();
    if let Some(cluster) = cluster {
        let url = without_credentials(&cluster.server);
        found.push(key(program::SERVER, Kind::Urls, &url));
        if let Some(name) = &cluster.tls_server_name {
            found.push(key(program::SERVER_NAME, Kind::Text, name));
        }
    }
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
                    path: disk.locate_for(
                        server,
                        &paths::join(paths::parent(&named), path),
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

//! Telling which files start or configure a server.

use std::collections::BTreeMap;

use super::Found;
use super::disk::{Disk, MAX_BYTES, PAST_THE_LIMIT};
use crate::base::document::{self, Value};
use crate::base::groups::distinct;
use crate::model::files::{NESTED, paths};
use crate::model::servers::{
    Launch, Place, Program, Runner, Server, Text, Texts, Word, containers, kubeadm, script, systemd,
};

/// In systemd's order of precedence.
pub(super) const UNIT_FOLDERS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// `files` are paths with their texts.
pub(super) fn in_files(files: &[(&str, &str)], disk: &Disk, found: &mut Found) -> Vec<Server> {
    let mut files = files.to_vec();
    files.retain(|(path, text)| {
        let is_meant = !path.contains(NESTED) && MARKS.iter().any(|mark| text.contains(mark));
        let is_dump = text.contains("kind: List") || text.contains("\"items\"");
        if is_meant
            && !is_dump
            && text.len() > MAX_BYTES
            && !paths::has_extension(path, &["log", "txt"])
        {
            found
                .skipped
                .push((format!("the settings in {path}"), PAST_THE_LIMIT.into()));
        }
        is_meant && text.len() <= MAX_BYTES
    });
    let units = files.iter().filter_map(|(path, _)| {
        let unit = (paths::parent(path)
            .strip_suffix(".d")
            .filter(|_| path.ends_with(".conf")))
        .unwrap_or(path);
        unit.ends_with(".service").then_some(unit)
    });
    let mut servers = Vec::<Server>::new();
    for path in distinct(units) {
        for server in unit(paths::file_name(path), path, disk) {
            // A vendor's unit and a drop-in elsewhere lead to the same.
            if !servers
                .iter()
                .any(|known| known.source == server.source && known.runner == server.runner)
            {
                servers.push(server);
            }
        }
    }
    let (mut configs, mut rest) = (Vec::new(), Vec::new());
    for (path, text) in files {
        let is_yaml = paths::has_extension(path, &["yaml", "yml", "json"])
            || ["kind:", "\"kind\"", "services:", "-urls:"]
                .iter()
                .any(|key| text.contains(key))
                && !text.starts_with("#!");
        if !is_yaml {
            rest.push((path, text));
            continue;
        }
        match document::parse_each(text) {
            Ok(documents) => {
                let launches = launches(path, &documents, disk).into_iter();
                servers.extend(launches.flat_map(|launch| resolve(launch, disk)));
                configs.extend(
                    documents
                        .first()
                        .cloned()
                        .filter(|_| documents.len() == 1)
                        .map(|one| (path, one)),
                );
            }
            // A template is not meant to parse.
            Err(_) if text.contains("{{") || disk.used.borrow().contains(path) => {}
            Err(line)
                if paths::file_name(paths::parent(path)) == "manifests"
                    || text.contains("-transport-security") =>
            {
                found.garbled.push(Place::new(path, line));
            }
            Err(line) if paths::has_extension(path, &["yaml", "yml"]) => {
                (found.skipped).push((
                    format!("the settings in {path}"),
                    format!("it is not valid YAML at line {line}"),
                ));
            }
            Err(_) => {}
        }
    }
    let is_unused = |path: &str| !disk.used.borrow().contains(path);
    for (path, text) in &rest {
        if is_unused(path) && (text.starts_with("#!") || path.ends_with(".sh")) {
            let launches = script::read(
                &Launch::new(path, Runner::Other),
                &Place::new(path, 1),
                text,
                disk,
            );
            servers.extend(
                launches
                    .into_iter()
                    .filter_map(|launch| Server::of(launch, disk)),
            );
        }
    }
    for (path, document) in configs.iter().filter(|(path, _)| is_unused(path)) {
        servers.extend(config(path, document, disk));
    }
    for (path, text) in rest.iter().filter(|(path, _)| is_unused(path)) {
        servers.extend(variables(path, text, disk));
    }
    servers.retain(|server| !server.settings.is_empty() || !server.mistakes.is_empty());
    servers
}

/// The servers of the unit `name`, on the host that the path `near` is from.
pub(super) fn unit(name: &str, near: &str, disk: &Disk) -> Vec<Server> {
    let template = name
        .split_once('@')
        .map(|(prefix, _)| format!("{prefix}@.service"));
    let names = Vec::from_iter([name.to_owned()].into_iter().chain(template));
    let read = |path: String| match disk.read(near, &path) {
        Text::Read(file, text) => Some((file, text)),
        _ => None,
    };
    // A relative path starts beside `near`.
    let folders = || UNIT_FOLDERS.into_iter().chain([""]);
    let mut main = names
        .iter()
        .flat_map(|name| folders().map(move |folder| paths::join(folder, name)));
    let mut drop_ins = BTreeMap::new();
    for (folder, name) in folders().flat_map(|folder| names.iter().map(move |name| (folder, name)))
    {
        for path in disk.list(near, &paths::join(folder, &format!("{name}.d"))) {
            drop_ins
                .entry(paths::file_name(&path).to_owned())
                .or_insert(path);
        }
    }
    let drop_ins = drop_ins
        .into_values()
        .filter(|path| path.ends_with(".conf"));
    let parts = Vec::from_iter(
        main.find_map(read)
            .into_iter()
            .chain(drop_ins.filter_map(read)),
    );
    let launch = systemd::read(name, &parts, disk);
    launch
        .into_iter()
        .flat_map(|launch| resolve(launch, disk))
        .collect()
}

fn resolve(launch: Launch, disk: &Disk) -> impl Iterator<Item = Server> {
    (script::unwrap(launch, disk).into_iter()).filter_map(|launch| Server::of(launch, disk))
}

fn launches(path: &str, documents: &[Value], disk: &Disk) -> Vec<Launch> {
    let mut launches = kubeadm::read(path, documents);
    for document in documents {
        match document.at("kind").text().as_str() {
            "Pod" => launches.extend(containers::pod(path, document)),
            "" => launches.extend(containers::compose(path, document, disk)),
            _ => {}
        }
    }
    launches
}

/// A server of which only the configuration file is at hand.
fn config(path: &str, document: &Value, disk: &Disk) -> Option<Server> {
    let kind = document.at("kind").text();
    let program = Program::all().iter().find(|program| {
        match program.config.as_ref().map(|rule| &rule.kind) {
            Some(Some(own)) => *own == kind,
            _ => {
                program.variables.is_some()
                    && document.entries().any(|(key, ..)| {
                        key.starts_with("listen-") && program.settings.contains_key(key)
                    })
            }
        }
    })?;
    let mut server = Server::of(alone(program, path), disk)?.with_config(path, document);
    if program.variables.is_some() {
        server.unread.clear();
    }
    Some(server)
}

/// etcd, of which only a file of variables is at hand. A store's folder has its own checks.
fn variables(path: &str, text: &str, disk: &Disk) -> Option<Server> {
    let is_stores =
        disk.has(&paths::join(paths::parent(path), "peer-ca.crt")) && path.ends_with("etcd.env");
    if is_stores || !text.contains("ETCD_CERT_FILE") && !text.contains("ETCD_PEER_CERT_FILE") {
        return None;
    }
    let mut launch = alone(Program::named("etcd")?, path);
    launch.variables = script::variables(&launch, path, text, disk);
    Server::of(launch, disk)
}

fn alone(program: &Program, path: &str) -> Launch {
    let what = format!("the flags that go with {path}");
    Launch {
        words: vec![Word::new(&program.name, &Place::new(path, 0))],
        unread: vec![(
            what,
            format!("what starts {} is not among the files", program.name),
        )],
        ..Launch::new(path, Runner::Other)
    }
}

const MARKS: [&str; 7] = [
    "etcd",
    "ETCD_",
    "kube-",
    "kubelet",
    "Kubelet",
    "ClusterConfiguration",
    "listen-",
];

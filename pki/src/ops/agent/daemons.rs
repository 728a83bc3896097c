//! Which of this host's servers use our files, and what each has yet to take up.

use std::time::Duration;

use super::home::Home;
use super::requests::Daemon;
use super::wanted::{Survey, Wanted};
use crate::base::groups::distinct;
use crate::base::text;
use crate::model::files::paths;
use crate::model::inventory::File;
use crate::model::profile::Protocol;
use crate::model::servers::{Kind, Process, Program, Runner, Server, Service, systemd};
use crate::x509::RevocationList;

pub(crate) const ETCD: &str = "etcd";
pub(crate) const KUBELET: &str = "kubelet";
pub(crate) const API_SERVER: &str = "kube-apiserver";

impl Home<'_> {
    pub(super) fn daemons(&self, survey: &Survey) -> Vec<Daemon> {
        let commands = &self.blueprint.cluster.deploy.restart;
        let has_command = |name: &str| commands.iter().any(|(own, _)| own == name);
        let found = Program::all()
            .iter()
            .filter_map(|program| self.server(survey, &program.name));
        let mut daemons = Vec::from_iter(found.map(|server| Daemon {
            name: server.program.name.clone(),
            can_restart: has_command(&server.program.name)
                || matches!(server.runner, Runner::Unit(_) | Runner::StaticPod),
            outdated: outdated(server, survey),
            server: Some(server.clone()),
        }));
        let unseen =
            Vec::from_iter(commands.iter().map(|(name, _)| name).filter(
                |name| match name.as_str() {
                    _ if daemons.iter().any(|daemon| daemon.name == **name) => false,
                    ETCD => self.serves(Protocol::EtcdPeer).is_some(),
                    _ => {
                        Program::named(name).is_none()
                            && self.folder().is_ok_and(|own| !own.leaves.is_empty())
                    }
                },
            ));
        daemons.extend(unseen.into_iter().map(|name| Daemon {
            name: name.clone(),
            server: None,
            can_restart: true,
            outdated: match self.visit.restarted.contains(name) {
                true => Vec::new(),
                false => self.read_at_start(survey),
            },
        }));
        daemons
    }

    /// The one of this program that is the cluster's, of several that a host may run.
    pub(super) fn server<'s>(&self, survey: &'s Survey, program: &str) -> Option<&'s Server> {
        let mut servers = survey
            .servers
            .iter()
            .filter(|server| server.program.name == program);
        if program == KUBELET {
            return servers.find(|server| self.visit.offer.kubelet.is_some() && has_joined(server));
        }
        let uses_ours = |server: &&Server| {
            server
                .settings
                .iter()
                .any(|own| survey.file_of(own).is_some())
        };
        let peers = self
            .blueprint
            .routes
            .iter()
            .find(|route| route.protocol == Protocol::EtcdPeer);
        let is_expected = self.visit.node.is_none() || self.serves(Protocol::EtcdPeer).is_some();
        let port = peers
            .filter(|_| is_expected)
            .map(|route| self.blueprint.cluster.ports[route.service]);
        let has_port = |server: &&Server| {
            let rules = server
                .program
                .listeners
                .iter()
                .filter(|rule| rule.service == Service::EtcdPeer);
            rules
                .flat_map(|rule| server.bound(rule))
                .any(|url| Some(url.port) == port)
        };
        (servers.clone().filter(uses_ours).max_by_key(has_port)).or_else(|| servers.find(has_port))
    }

    /// By the profile's word, for a server whose settings are not known.
    pub(super) fn read_at_start(&self, survey: &Survey) -> Vec<String> {
        let Ok(folder) = self.folder() else {
            return Vec::new();
        };
        let leaves = folder.leaves.iter().map(|leaf| (leaf.path(), leaf.reloads));
        let bundles = folder
            .bundles
            .iter()
            .map(|bundle| (bundle.path.as_str(), bundle.reloads));
        let settings = folder
            .settings
            .iter()
            .map(|(path, rule)| (path.as_str(), rule.reloads));
        let files = leaves
            .chain(bundles)
            .chain(settings)
            .filter(|(_, reloads)| !reloads);
        let files = files.filter_map(|(path, _)| survey.file_at(&self.place(path)));
        let changed = files.filter(|file| {
            (file.differs || file.target.is_unproved()) && !only_bootstrap_differs(file)
        });
        let lists = folder
            .bundles
            .iter()
            .filter_map(|bundle| survey.file_at(&self.place(bundle.crl.as_ref()?)));
        changed
            .chain(lists.filter(|file| revokes_more(file)))
            .map(name_of)
            .collect()
    }
}

/// Until `kubeadm` has configured it, a kubelet only crashes.
fn has_joined(kubelet: &Server) -> bool {
    let kubeconfig = kubelet.get("kubeconfig").and_then(|own| own.path.as_ref());
    kubelet.unread.is_empty()
        && kubelet.mistakes.is_empty()
        && kubeconfig.is_some_and(|path| std::path::Path::new(path).exists())
}

fn outdated(server: &Server, survey: &Survey) -> Vec<String> {
    let Some(process) = &server.process else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for setting in &server.settings {
        let reloads = (server.program.settings.get(&setting.flag)).is_some_and(|rule| rule.reloads);
        match survey.file_of(setting) {
            // A connection that is already open outlives its certificate's revocation.
            Some(file)
                if setting.kind == Kind::Crl && is_after(file, process) && revokes_more(file) =>
            {
                all.push(name_of(file))
            }
            Some(file) if !reloads && (setting.is_newer || is_after(file, process)) => {
                all.push(name_of(file))
            }
            _ => {}
        }
    }
    // etcd reads these only when it has no data.
    let flags = process
        .outdated
        .iter()
        .filter(|flag| !flag.starts_with("initial-"));
    all.extend(flags.map(|flag| server.get(flag).map_or(flag, |own| &own.name).clone()));
    let places = distinct(server.settings.iter().map(|setting| &setting.place.file));
    for file in places
        .into_iter()
        .filter_map(|path| survey.file_at(path))
        .filter(|_| server.program.variables.is_some())
    {
        all.extend(variables_not_taken(file, process));
    }
    distinct(all)
}

/// Whether the process started before this change was, or will be, in place.
fn is_after(file: &Wanted, process: &Process) -> bool {
    // A process's start is known to a hundredth of a second.
    let started = process.started.map(|time| time + Duration::from_millis(50));
    file.differs || (file.target.is_unproved() && file.target.modified() > started)
}

/// What it held when it was last proved.
fn proved(file: &Wanted) -> Option<File> {
    file.target.predecessor().or(file
        .installed
        .clone()
        .filter(|_| !file.target.is_unproved()))
}

fn revokes_more(file: &Wanted) -> bool {
    let old = proved(file).and_then(|old| RevocationList::parse(old.bytes()).ok());
    let new = RevocationList::parse(file.content.bytes()).ok();
    let old =
        std::collections::HashSet::<&[u8]>::from_iter(old.iter().flat_map(RevocationList::serials));
    new.iter()
        .flat_map(RevocationList::serials)
        .any(|serial| !old.contains(serial))
}

fn only_bootstrap_differs(file: &Wanted) -> bool {
    let rest = |file: &File| {
        let lines = text::lines(file.bytes()).filter(|line| !line.starts_with(b"ETCD_INITIAL_"));
        Vec::from_iter(lines.map(<[u8]>::to_vec))
    };
    proved(file).is_some_and(|old| rest(&old) == rest(&file.content))
}

/// A profile may set variables that we know nothing else of.
fn variables_not_taken(file: &Wanted, process: &Process) -> Vec<String> {
    let Ok(taken) = std::fs::read(format!("/proc/{}/environ", process.id)) else {
        return Vec::new();
    };
    let variables = systemd::environment_file(&file.path, &text::decode(file.content.bytes()));
    let missing = variables.into_iter().filter(|one| {
        let line = format!("{}={}", one.name, one.value);
        !one.name.starts_with("ETCD_INITIAL_")
            && taken
                .split(|byte| *byte == 0)
                .all(|own| own != line.as_bytes())
    });
    missing
        .filter(|_| is_after(file, process))
        .map(|one| one.name)
        .collect()
}

fn name_of(file: &Wanted) -> String {
    paths::file_name(&file.path).to_owned()
}

//! `setting-wrong`: a server's own settings go against the cluster file.

use super::correction::{Correction, absent, given_or_absent};
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::base::url::Url;
use crate::model::blueprint::Blueprint;
use crate::model::files::paths;
use crate::model::profile::Content;
use crate::model::servers::program::ListenerRule;
use crate::model::servers::{Runner, Server, Service, Setting};
use crate::model::topology::Route;
use crate::report::{Code, Finding, Severity};

/// What the cluster file expects of one node's servers.
pub(crate) struct Expectation<'a> {
    pub(crate) blueprint: &'a Blueprint<'a>,
    pub(crate) node: usize,
    pub(crate) is_same_file: fn(&str, &str) -> bool,
    pub(crate) will_exist: Box<dyn Fn(&str) -> bool + 'a>,
}

impl Expectation<'_> {
    pub(crate) fn check(&self, server: &Server) -> Vec<Finding> {
        if let Some(finding) = self.unread_settings(server) {
            return vec![self.on_node(finding)];
        }
        let mut findings = Vec::new();
        for rule in &server.program.listeners {
            let is_it = |route: &&Route| match rule.service.protocol() {
                protocol if protocol.is_etcd() => route.protocol == protocol,
                _ => route.name == rule.service.name(),
            };
            if let Some(route) = self.blueprint.routes.iter().find(is_it) {
                findings.extend(self.files(server, rule, route));
                findings.extend(
                    self.urls(server, rule, route)
                        .filter(|_| rule.service <= Service::EtcdClient),
                );
            }
        }
        if findings
            .iter()
            .all(|finding| finding.severity < Severity::Error)
        {
            findings.extend(self.fatal(server));
        }
        findings
            .into_iter()
            .map(|finding| self.on_node(finding))
            .collect()
    }

    /// One finding, where the profile writes all that a unit lacks.
    fn unread_settings(&self, server: &Server) -> Option<Finding> {
        let folder = &self.blueprint.folders[self.node];
        let variable = server.program.variable("cert-file")?;
        let sets_it = |content: &Content| matches!(content, Content::Env(all) if all.iter().any(|(name, _)| *name == variable));
        let (path, _) = folder
            .settings
            .iter()
            .find(|(_, rule)| sets_it(&rule.content))?;
        let path = self.installed(path);
        let has_none =
            server.settings.iter().all(|own| !own.kind.is_file()) && server.unread.is_empty();
        (has_none && matches!(server.runner, Runner::Unit(_))).then(|| {
            Finding::error(
                Code::SettingWrong,
                format!("{} does not read {path}", server.program.name),
            )
            .about([&server.source])
            .fix(format!(
                "under [Service] in {}, write `EnvironmentFile={path}`; then run `certspan apply`",
                server.source
            ))
        })
    }

    fn files(&self, server: &Server, rule: &ListenerRule, route: &Route) -> Vec<Finding> {
        let Some(own) = route.server(self.node) else {
            return Vec::new();
        };
        let folder = &self.blueprint.folders[self.node];
        let leaf = self.blueprint.leaf(own.leaf);
        let bundle = &folder.bundles[own.trust.index];
        let crl = bundle.crl_among(|path| (self.will_exist)(&self.installed(path)));
        let expected = [
            (&rule.certificate, Some(leaf.packaging.certificate_path())),
            (&rule.key, Some(leaf.packaging.key_path())),
            (&rule.trust, Some(&bundle.path)),
            (&rule.crl, crl),
        ];
        let check = |(flag, path): (&String, Option<&String>)| {
            let path = self.installed(path?);
            match server.get(flag) {
                Some(setting) => {
                    let is_other = !(self.is_same_file)(setting.path.as_ref()?, &path);
                    is_other.then(|| self.misnamed(server, setting, &path))
                }
                None if flag.is_empty() || !server.lacks(flag) => None,
                None => {
                    let setting = absent(server, flag);
                    // It works without these, though not as the cluster file has it.
                    let is_vital = rule.service <= Service::EtcdClient
                        && [&rule.certificate, &rule.key].contains(&flag);
                    let severity = if is_vital {
                        Severity::Error
                    } else {
                        Severity::Warning
                    };
                    let headline = format!(
                        "{} lacks {}, so it does not use {path}",
                        server.program.name, setting.name
                    );
                    let value = server.inside(&path).unwrap_or(path);
                    Some(
                        Finding::new(Code::SettingWrong, severity, headline)
                            .correcting_first(&[Correction::to_value(server, &setting, &value)]),
                    )
                }
            }
        };
        expected.into_iter().filter_map(check).collect()
    }

    /// `setting` must name `path`, and does not.
    pub(crate) fn other_file(&self, server: &Server, setting: &Setting, path: &str) -> Finding {
        self.on_node(self.misnamed(server, setting, path))
    }

    fn misnamed(&self, server: &Server, setting: &Setting, path: &str) -> Finding {
        let value = server.inside(path).unwrap_or(path.to_owned());
        Finding::error(
            Code::SettingWrong,
            format!("{} would not use {path}", server.program.name),
        )
        .detail(setting.cited())
        .correcting_first(&[Correction::to_value(server, setting, &value)])
    }

    fn urls(&self, server: &Server, rule: &ListenerRule, route: &Route) -> Option<Finding> {
        let (cluster, name) = (self.blueprint.cluster, &server.program.name);
        let (node, port) = (&cluster.nodes[self.node], cluster.ports[route.service]);
        let is_known = |flag: &str| {
            server.unread.is_empty() && !server.is_bridged && server.value(flag).is_some()
        };
        let set =
            |flag, value: &str| Correction::to_value(server, &given_or_absent(server, flag), value);
        let advertised = Url::https(node.advertised.clone(), port);
        let own = node
            .addresses
            .iter()
            .map(|address| Url::https(Host::Ip(*address), port));
        let unbound =
            Vec::from_iter(own.filter(|url| is_known(&rule.urls) && !server.binds(rule, url)));
        let mut corrections = Vec::new();
        if !unbound.is_empty() {
            let is_replaced = |entry: &&str| {
                Url::parse(entry).is_some_and(|own| unbound.iter().any(|url| url.host == own.host))
            };
            let kept = server
                .list(&rule.urls)
                .filter(|entry| !is_replaced(entry))
                .map(str::to_owned);
            let value = join(kept.chain(unbound.iter().map(Url::to_string)), ",");
            corrections.push(set(&rule.urls, &value));
        }
        let is_elsewhere =
            is_known(&rule.advertise) && !server.advertised(rule).contains(&advertised);
        if is_elsewhere {
            corrections.push(set(&rule.advertise, &advertised.to_string()));
        }
        let (severity, headline) = match (unbound.contains(&advertised), is_elsewhere) {
            (true, _) => (
                Severity::Error,
                format!(
                    "{name} does not listen on {advertised}, which the cluster file advertises"
                ),
            ),
            (_, true) => (
                Severity::Warning,
                format!("{name} does not advertise {advertised}"),
            ),
            _ if unbound.is_empty() => return None,
            _ => (
                Severity::Note,
                format!("{name} does not listen on {}", list(&unbound)),
            ),
        };
        Some(Finding::new(Code::SettingWrong, severity, headline).correcting_first(&corrections))
    }

    /// What would keep it from coming back after a restart.
    fn fatal(&self, server: &Server) -> Vec<Finding> {
        let all = server.settings.iter().chain(&server.mistakes);
        let check = |setting: &Setting| {
            let name = &server.program.name;
            if let Some(ignored) = setting.ignored.as_ref().filter(|own| own.fatal.is_some()) {
                let finding = Finding::error(
                    Code::SettingWrong,
                    format!("{}: {name} {}", setting.name, ignored.why),
                );
                return Some(finding.detail(setting.cited()).correcting_first(&[
                    Correction::to_line(server, setting, &ignored.corrected),
                ]));
            }
            let is_renewed = server.program.bootstrap.is_some()
                && !server.program.settings.contains_key(&setting.flag);
            let path = setting
                .path
                .as_ref()
                .filter(|path| !(self.will_exist)(path) && !is_renewed)?;
            let finding = Finding::error(
                Code::FileMissing,
                format!("{name} needs {path}, which is missing"),
            );
            Some(
                finding
                    .detail(setting.cited())
                    .fix("put that file there, or correct the path"),
            )
        };
        all.filter_map(check).collect()
    }

    /// Where the node keeps this file of its folder.
    fn installed(&self, path: &str) -> String {
        let folder = &self.blueprint.folders[self.node];
        paths::join(self.blueprint.cluster.install_dir(), folder.relative(path))
    }

    fn on_node(&self, finding: Finding) -> Finding {
        on(self.blueprint.folders[self.node].name, finding)
    }
}

/// A member that joins must list just those that etcd has by then, which are `members`, by name
/// and peer URL. Otherwise it exits, or starts a cluster of its own.
pub(crate) fn for_joining(
    node: &str,
    etcd: &Server,
    members: &[(String, String)],
) -> Option<Finding> {
    let set = |flag, value: &str| Correction::to_value(etcd, &given_or_absent(etcd, flag), value);
    let listed = etcd
        .list("initial-cluster")
        .filter_map(|entry| Url::parse(entry.split_once('=')?.1));
    let mut listed = Vec::from_iter(listed);
    let mut wanted = Vec::from_iter(members.iter().filter_map(|(_, url)| Url::parse(url)));
    listed.sort();
    wanted.sort();
    let mut corrections = Vec::new();
    if listed != wanted {
        let value = join(
            members.iter().map(|(name, url)| format!("{name}={url}")),
            ",",
        );
        corrections.push(set("initial-cluster", &value));
    }
    if etcd.value("initial-cluster-state") != Some("existing") {
        corrections.push(set("initial-cluster-state", "existing"));
    }
    let finding = Finding::error(
        Code::SettingWrong,
        "etcd is not set up to join the members that there are",
    );
    (!corrections.is_empty() && etcd.unread.is_empty())
        .then(|| on(node, finding.correcting_first(&corrections)))
}

fn on(node: &str, mut finding: Finding) -> Finding {
    finding.message = format!("on {node}, {}", finding.message);
    finding.fix = format!("on {node}, {}", finding.fix);
    finding.about([node])
}

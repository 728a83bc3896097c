//! Judging servers by their own settings.
//!
//! First each setting that names the wrong file is reported, and put right in our copy. The topology
//! of that copy then goes to the same checks as any other, so that one cause is one finding.

mod access;
mod advice;
mod allowed_names;
mod correction;
#[cfg(feature = "net")]
mod expectation;
mod links;
mod misnamed;
mod mistakes;
mod needs;
mod proxies;
mod repairs;
mod revocation;
mod staleness;
mod tls;
mod topology;
mod unseen;
mod urls;

use std::collections::HashMap;

#[cfg(feature = "net")]
pub(crate) use access::unreadable;
#[cfg(feature = "net")]
pub(crate) use expectation::{Expectation, for_joining};
#[cfg(feature = "net")]
pub(crate) use links::Forecast;

use super::files::Review;
use super::{CauseId, ClusterFiles, Judge};
use crate::model::files::{Files, Item, paths};
use crate::model::servers::calls::{self, Call};
use crate::model::servers::{Node, Place, Runner, Server, Setting};
use crate::model::topology::Routes;
use crate::report::{Code, Finding, Severity};
use crate::x509::Certificate;

/// A server's place among all, and one of its flags.
type Flag = (usize, &'static str);

/// What a dial of one call showed.
#[derive(Clone, Default)]
pub(crate) struct Dialled {
    pub(crate) chain: Vec<Certificate>,
    /// The server answered, and did not refuse the caller.
    pub(crate) is_accepted: bool,
    /// It shares no TLS version with the caller.
    pub(crate) is_version_refused: bool,
}

pub(crate) struct Servers<'a> {
    nodes: &'a [Node],
    files: &'a Files,
    /// Each with its node's place, and with misnamed files put right.
    all: Vec<(usize, Server)>,
    pub(crate) calls: Vec<Call>,
    /// One for each call.
    dialled: Vec<Option<Dialled>>,
    /// Why a link that depends on a setting fails. With no flag, why the server does not start.
    flaws: HashMap<Flag, Vec<CauseId>>,
    /// By call: what its two sides' settings hold against it.
    refusals: HashMap<usize, Vec<CauseId>>,
    /// By server: that it has yet to take up a change.
    stale: HashMap<usize, CauseId>,
    slots: topology::Slots,
    loaded: ClusterFiles,
}

impl<'a> Servers<'a> {
    /// Judges the settings and their files. The links are left to [`Self::forecast`].
    pub(crate) fn check(
        judge: &mut Judge,
        nodes: &'a [Node],
        files: &'a Files,
        dialled: impl Fn(&Call) -> Option<Dialled>,
    ) -> Self {
        let placed = Vec::from_iter(
            nodes
                .iter()
                .flat_map(|node| node.servers.iter().map(move |server| (node, server))),
        );
        let calls = calls::all(&placed);
        let all = nodes.iter().enumerate().flat_map(|(index, node)| {
            node.servers
                .iter()
                .map(move |server| (index, server.clone()))
        });
        let mut servers = Self {
            nodes,
            files,
            all: all.collect(),
            dialled: calls.iter().map(dialled).collect(),
            calls,
            flaws: HashMap::new(),
            refusals: HashMap::new(),
            stale: HashMap::new(),
            slots: topology::Slots::default(),
            loaded: ClusterFiles::default(),
        };
        servers.note_versions(judge);
        servers.check_mistakes(judge);
        servers.check_urls(judge);
        servers.check_named_files(judge);
        servers.check_access(judge);
        servers.check_allowed_names(judge);
        servers.check_revocation(judge);
        servers.check_tls(judge);
        servers.check_proxies(judge);
        servers.check_staleness(judge);

        let (routes, mut loaded) = (Routes::default(), ClusterFiles::default());
        let (topology, slots) = servers.topology(&routes);
        loaded.load(judge, &Review::new(&topology, files, false, judge.at));
        loaded.pairs.iter().for_each(|pair| pair.check(judge));
        drop(topology);
        (servers.slots, servers.loaded) = (slots, loaded);
        servers
    }

    pub(crate) fn server(&self, index: usize) -> &Server {
        &self.all[index].1
    }

    pub(crate) fn node(&self, index: usize) -> &'a Node {
        &self.nodes[self.all[index].0]
    }

    fn each(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.all.iter().map(|(_, server)| server).enumerate()
    }

    /// Every setting that names a file.
    fn file_flags(&self) -> impl Iterator<Item = Flag> {
        (self.each()).flat_map(|(index, server)| server.file_flags().map(move |flag| (index, flag)))
    }

    /// The calls that use TLS, each with its number.
    fn tls_calls(&self) -> impl Iterator<Item = (usize, &Call)> {
        (self.calls.iter().enumerate()).filter(|(_, call)| call.url.is_tls)
    }

    /// The settings for a caller's certificate, key and bundle.
    fn credentials(&self, call: &Call) -> [Flag; 3] {
        let flags = self.server(call.from).credentials(call.rule);
        flags.map(|flag| (call.from, flag))
    }

    /// The settings of every server on this one's node.
    fn node_settings(&self, index: usize) -> impl Iterator<Item = &'a Setting> {
        (self.node(index).servers.iter()).flat_map(|server| &server.settings)
    }

    /// The files that lie beside those that a server names.
    fn neighbours(&self, index: usize) -> impl Iterator<Item = &'a Item> {
        let paths = self.server(index).neighbours.iter();
        paths.filter_map(|(path, _)| self.files.items.get(path))
    }

    fn setting(&self, (index, flag): Flag) -> Option<&Setting> {
        self.server(index).get(flag)
    }

    fn item(&self, flag: Flag) -> Option<&'a Item> {
        self.files.items.get(self.setting(flag)?.path.as_ref()?)
    }

    fn leaf(&self, flag: Flag) -> Option<&'a Certificate> {
        self.item(flag)?.certificates().first()
    }

    /// Like `etcd`, or `cp1/etcd` among several nodes.
    pub(crate) fn name(&self, index: usize) -> String {
        let (server, node) = (self.server(index), self.node(index));
        let is_kin =
            |other: &&Server| std::ptr::eq(other.program, server.program) && other.is_daemon();
        let own = match (&server.runner, server.value("name")) {
            (Runner::Person, _) => {
                paths::file_name(server.value("kubeconfig").unwrap_or_default()).to_owned()
            }
            (Runner::Kubeadm, _) => format!("kubeadm's next {}", server.program.name),
            (_, Some(name)) if node.servers.iter().filter(is_kin).count() > 1 => {
                format!("{} {name}", server.program.name)
            }
            _ => server.program.name.clone(),
        };
        self.on_node(index, &own)
    }

    fn on_node(&self, index: usize, name: &str) -> String {
        match self.nodes.len() {
            1 => name.to_owned(),
            _ => format!("{}/{name}", self.node(index).name),
        }
    }

    /// Whether it is only planned, beside a server of its kind that is not.
    fn is_only_planned(&self, index: usize) -> bool {
        let server = self.server(index);
        let mut others = self.node(index).servers.iter();
        server.runner == Runner::Kubeadm
            && others.any(|other| std::ptr::eq(other.program, server.program) && other.is_daemon())
    }

    /// States a finding about these settings, which breaks what depends on them if it is an error.
    fn blame(&mut self, judge: &mut Judge, mut finding: Finding, flags: &[Flag]) -> CauseId {
        let is_planned =
            |(index, _): &Flag| self.is_only_planned(*index) && self.node(*index).is_live;
        if !flags.is_empty() && flags.iter().all(is_planned) {
            finding.severity = Severity::Warning;
        }
        let is_error = finding.severity == Severity::Error;
        let headline = finding.headline().to_owned();
        let cause = judge.state_once(&headline, finding);
        for flag in flags.iter().filter(|_| is_error) {
            self.flaws.entry(*flag).or_default().push(cause);
        }
        cause
    }

    /// States a finding that breaks these calls, and no others.
    fn refuse_calls(&mut self, judge: &mut Judge, finding: Finding, calls: Vec<usize>) {
        let cause = self.blame(judge, finding, &[]);
        for call in calls {
            self.refusals.entry(call).or_default().push(cause);
        }
    }

    fn note_versions(&self, judge: &mut Judge) {
        for (index, server) in self
            .each()
            .filter(|(_, server)| server.program.name == "etcd")
        {
            let Some(version) = server.version.as_ref().and_then(|text| text.parse().ok()) else {
                continue;
            };
            match self.node(index).name.as_str() {
                "" => drop(judge.etcd.stated.get_or_insert(version)),
                name => drop(judge.etcd.seen.insert(name.to_owned(), version)),
            }
        }
    }

    /// The URLs that a server dials or is dialled at.
    #[cfg(feature = "net")]
    pub(crate) fn own_urls(&self, index: usize) -> Vec<crate::base::url::Url> {
        let server = self.server(index);
        let rules = server.program.listeners.iter();
        rules.flat_map(|rule| server.advertised(rule)).collect()
    }
}

/// For a manifest, or a file of settings, that does not parse.
pub(crate) fn garbled(place: &Place) -> Finding {
    Finding::error(
        Code::SettingWrong,
        format!("{} is not valid YAML", place.file),
    )
    .detail(format!(
        "the first mistake is at {place}; no server is started from such a file"
    ))
    .about([&place.file])
    .evidence("line", place.line)
    .fix("correct its syntax there, or restore the file")
}

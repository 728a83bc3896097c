//! `stale-endpoint`: an endpoint list or a setting names a retired node or a non-member.

use super::member_drift::leads_to;
use crate::base::name::Host;
use crate::base::text::{list, shell_word};
use crate::base::url::Url;
use crate::model::cluster::Node;
use crate::model::membership::{Member, Roster, Survey};
use crate::model::profile::Role;
use crate::model::settings::{EndpointList, Entry, ListKind, Object, Settings, Target};
use crate::report::{Code, Finding, Severity};

/// What is known of the members: from the cluster file, from etcd itself, or from both.
#[derive(Clone, Copy)]
pub(crate) struct Members<'a> {
    pub(crate) roster: Option<Roster<'a>>,
    pub(crate) survey: &'a Survey,
}

impl Members<'_> {
    /// Each finding, with the URLs that it is about.
    pub(crate) fn check(self, settings: &Settings) -> Vec<(Finding, Vec<Url>)> {
        (settings.lists.iter())
            .filter_map(|endpoints| self.check_list(&settings.origin, endpoints))
            .collect()
    }

    fn check_list(self, origin: &str, endpoints: &EndpointList) -> Option<(Finding, Vec<Url>)> {
        let (key, kind) = (&endpoints.key, &endpoints.kind);
        let judged = endpoints
            .entries
            .iter()
            .map(|entry| (entry, self.why_stale(entry, kind)));
        let (stale, kept): (Vec<_>, Vec<_>) = judged.partition(|(_, why)| why.is_some());
        let names: Vec<&str> = stale
            .iter()
            .map(|(entry, _)| entry.written.as_str())
            .collect();
        let kept: Vec<&Entry> = kept.into_iter().map(|(entry, _)| entry).collect();
        let (model, _) = stale.first()?;

        let is_dormant = *kind == ListKind::InitialCluster;
        let severity = if is_dormant {
            Severity::Warning
        } else {
            Severity::Error
        };
        let headline = format!("{key} in {origin} still names {}", list(&names));
        let mut finding = Finding::new(Code::StaleEndpoint, severity, headline)
            .about([origin])
            .evidence("key", key)
            .evidence("stale", &names);
        for (entry, why) in &stale {
            finding = finding.detail(format!("{} {}", entry.written, why.as_deref()?));
        }
        if is_dormant {
            finding = finding
                .detail("etcd reads this only when it starts with no data, and would then fail");
        } else {
            let url = match &model.target {
                Target::Url(url) => url.to_string(),
                _ => model.host()?.https_url(self.port(kind)?),
            };
            finding = finding.logged_as(format!("{url} is unhealthy: failed to commit proposal"));
        }
        let quorum = self.survey.main_view().map(|view| self.survey.quorum(view));
        if let Some(quorum) = quorum.filter(|quorum| quorum.up == quorum.voters) {
            finding = finding.detail(format!("the cluster is healthy: {quorum}"));
        }
        let fix = match kind {
            _ if !is_dormant && self.has_only_retired_voters() => {
                "keep it until a node of the cluster file votes in etcd, since clients have nowhere else to go".into()
            }
            ListKind::Annotation(map) => kubectl(map, "annotate", &shell_word(&format!("{key}-"))),
            ListKind::Data(map) => {
                let patch = serde_json::json!({"data": {key: null}}).to_string();
                kubectl(
                    map,
                    "patch",
                    &format!("--type merge -p {}", shell_word(&patch)),
                )
            }
            ListKind::Clients | ListKind::InitialCluster => {
                let corrected = self.corrected(kind, &kept, model);
                finding = finding.evidence("corrected", &corrected);
                match key.starts_with("--") || key.starts_with(char::is_uppercase) {
                    true => format!("set `{key}={}`", shell_word(&corrected)),
                    false => format!("set {key} to `{corrected}`"),
                }
            }
        };
        let urls = stale.iter().filter_map(|(entry, _)| entry.url().cloned());
        Some((finding.fix(fix), urls.collect()))
    }

    /// None for an entry that is right, and for one that cannot be judged.
    fn why_stale(self, entry: &Entry, kind: &ListKind) -> Option<String> {
        let host = entry.host()?;
        let url = entry.url();
        let stored = self.survey.main_view().map(|view| &view.members[..]);
        let is_stored = |member: &Member| member.urls().any(|url| url.host == *host);
        let Some(roster) = self.roster else {
            let is_dead = url.is_some_and(|url| self.survey.is_up.get(url) == Some(&false));
            // Members on one host differ only in their ports.
            let is_listed = |member: &Member| member.urls().any(|own| Some(own) == url);
            let is_silent = |member: &Member| is_stored(member) && member.client_urls.is_empty();
            let is_member = stored?
                .iter()
                .any(|member| is_listed(member) || is_silent(member));
            return (is_dead && !is_member && !self.may_be_a_dead_member(url?))
                .then(|| "does not answer, and is not a member".to_owned());
        };
        if let Some(node) = roster.former_holder(host) {
            return Some(format!("belonged to {}, which is retired", described(node)));
        }
        let Some(node) = roster.holder(host) else {
            let is_known = roster.is_common(host)
                || stored.map_or(roster.may_be_unlisted(host), |all| {
                    all.iter().any(is_stored)
                });
            return (!is_known).then(|| "is not a member".to_owned());
        };
        let name = entry
            .written
            .split_once('=')
            .and_then(|(name, _)| Host::parse(name).ok());
        let named = name.and_then(|name| roster.holder(&name));
        if let Some(other) = named.filter(|named| named.name != node.name) {
            return Some(format!("gives {} the address of {}", other.name, node.name));
        }
        let is_at_node = |url: &Url| node.hosts().any(|own| own == url.host);
        let has_left = stored.is_some_and(|all| !all.iter().flat_map(Member::urls).any(is_at_node));
        let port = self.port(kind)?;
        match url {
            _ if has_left && node.role == Role::Bootstrap => Some(format!(
                "belongs to {}, which has left etcd",
                described(node)
            )),
            Some(url) if !url.is_tls => {
                Some(format!("is plain HTTP, but {} speaks TLS", node.name))
            }
            Some(url) if url.port != port => Some(format!("should have the port {port}")),
            _ => None,
        }
    }

    fn has_only_retired_voters(self) -> bool {
        let Some((roster, view)) = self.roster.zip(self.survey.main_view()) else {
            return false;
        };
        let is_retired = |url: &Url| roster.former_holder(&url.host).is_some();
        let mut voters = view.members.iter().filter(|member| !member.is_learner);
        voters.all(|member| member.urls().any(is_retired))
    }

    /// False if etcd has said that `node` is no member, or a learner, which serves no clients.
    fn may_serve(self, roster: Roster, node: &Node) -> bool {
        let is_at = |url: &Url| leads_to(roster, &url.host, node);
        self.survey.main_view().is_none_or(|view| {
            let mut voters = view.members.iter().filter(|member| !member.is_learner);
            node.addresses.is_empty() || voters.any(|member| member.urls().any(is_at))
        })
    }

    /// A member that is down cannot say what other addresses it has.
    fn may_be_a_dead_member(self, url: &Url) -> bool {
        let Some(view) = self.survey.main_view() else {
            return true;
        };
        let is_other_kind = |own: &Url| own.host.ip().is_some() != url.host.ip().is_some();
        view.members.iter().any(|member| {
            let was_dialled = member.urls().any(|own| self.survey.is_up.contains_key(own));
            self.survey.member_is_up(view, member).is_none()
                && (!was_dialled || member.urls().any(is_other_kind))
        })
    }

    /// The entries that are right, as they were written, and then each member that they lack.
    fn corrected(self, kind: &ListKind, kept: &[&Entry], model: &Entry) -> String {
        let mut entries: Vec<String> = kept.iter().map(|entry| entry.written.clone()).collect();
        let hosts: Vec<&Host> = kept.iter().filter_map(|entry| entry.host()).collect();
        let mut add = |name: &str, url: &Url| match kind {
            ListKind::InitialCluster => entries.push(format!("{name}={url}")),
            _ => entries.push(url.to_string()),
        };
        if let Some((roster, port)) = self.roster.zip(self.port(kind)) {
            let is_listed = |node: &Node| hosts.iter().any(|host| leads_to(roster, host, node));
            // Whoever reads this list reaches the network that it uses, and perhaps no other.
            let in_use = hosts.iter().copied().chain(model.host()).find_map(Host::ip);
            let network = in_use.and_then(|address| roster.cluster.network_of(address));
            let network = network.filter(|_| *kind == ListKind::Clients);
            for node in roster
                .members()
                .filter(|n| n.role != Role::Bootstrap && !is_listed(n))
                .filter(|n| *kind != ListKind::Clients || self.may_serve(roster, n))
            {
                let near =
                    network.and_then(|net| node.addresses.iter().find(|a| net.cidr.contains(*a)));
                let host = near.map_or(node.advertised.clone(), |address| Host::Ip(*address));
                add(node.name.as_str(), &Url::https(host, port));
            }
        } else if let Some(view) = self.survey.main_view() {
            let is_listed = |member: &Member| self.survey.member_is_up(view, member).is_some();
            for member in view
                .members
                .iter()
                .filter(|m| !m.is_learner && !is_listed(m))
            {
                if let Some(url) = member.client_urls.first() {
                    add(&member.name, url);
                }
            }
        }
        entries.join(",")
    }

    fn port(self, kind: &ListKind) -> Option<u16> {
        let roster = self.roster?;
        Some(match kind {
            ListKind::InitialCluster => roster.cluster.ports[roster.peer_service],
            _ => roster.cluster.ports[roster.client_service],
        })
    }
}

fn described(node: &Node) -> String {
    match node.role {
        Role::Bootstrap => format!("the bootstrap node {}", node.name),
        _ => node.name.to_string(),
    }
}

fn kubectl(map: &Object, verb: &str, rest: &str) -> String {
    let (namespace, name) = (shell_word(&map.namespace), shell_word(&map.name));
    format!("run `kubectl -n {namespace} {verb} configmap {name} {rest}`")
}

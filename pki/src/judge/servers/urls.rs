//! `setting-wrong`: a caller's URL is one that its server does not listen on.

use super::Servers;
use super::correction::{Correction, given_or_absent};
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::base::url::Url;
use crate::judge::Judge;
use crate::model::servers::Service;
use crate::model::servers::calls::Call;
use crate::model::servers::program::{ListenerRule, To};
use crate::report::{Code, Finding};

impl Servers<'_> {
    pub(super) fn check_urls(&mut self, judge: &mut Judge) {
        for number in 0..self.calls.len() {
            let call = &self.calls[number];
            let ([(index, rule)], To::Urls | To::Members | To::Kubeconfig) =
                (&call.to[..], call.rule.to)
            else {
                continue;
            };
            if let Some(finding) = self.unheard(number, *index, rule) {
                self.refuse_calls(judge, finding, vec![number]);
            }
        }
    }

    fn unheard(&self, number: usize, index: usize, rule: &'static ListenerRule) -> Option<Finding> {
        let (call, server) = (&self.calls[number], self.server(index));
        let (url, bound) = (&call.url, server.bound(rule));
        let is_known = server.unread.is_empty()
            && !server.is_bridged
            && !bound.is_empty()
            && !self.is_only_planned(call.from);
        if !is_known || call.is_presumed || server.binds(rule, url) {
            return None;
        }
        let is_another_service = (server.program.listeners.iter())
            .any(|other| other.service != rule.service && server.binds(other, url));
        let has_port = bound.iter().any(|own| own.port == url.port);
        // A proxy, or a translated address, may lead there.
        let is_wrong = match &self.dialled[number] {
            _ if is_another_service => true,
            Some(seen) => seen.chain.is_empty() && (has_port || server.process.is_some()),
            None => {
                has_port
                    && rule.service != Service::KubeApiserver
                    && (url.host.is_loopback()
                        || bound.iter().any(|own| own.host == url.host)
                        || server.advertised(rule).contains(url) && !url.is_tls)
            }
        };
        if !is_wrong {
            return None;
        }
        let (name, caller) = (self.name(index), self.server(call.from));
        let mut finding = Finding::error(
            Code::SettingWrong,
            format!(
                "{name} does not take {} calls at {url}",
                rule.service.name()
            ),
        )
        .detail(format!("it listens on {}", list(&bound)));
        if url.is_tls && !is_another_service {
            let is_plain = bound.iter().any(|own| own.port == url.port && !own.is_tls);
            finding = finding.logged_as(match is_plain {
                true => "tls: first record does not look like a TLS handshake",
                false => "connect: connection refused",
            });
        }
        // A URL that the server itself hands out is one that it must listen on.
        let correction = if server.advertised(rule).contains(url) && !rule.urls.is_empty() {
            let setting = given_or_absent(server, &rule.urls);
            let kept = server
                .list(&rule.urls)
                .filter(|entry| Url::parse(entry).is_none_or(|own| own.host != url.host));
            let own = if url.host.ip().is_some() {
                url.to_string()
            } else {
                url.on(Host::Ip([0; 4].into())).to_string()
            };
            finding = finding.detail(setting.cited());
            Correction::to_value(
                server,
                &setting,
                &join(kept.map(str::to_owned).chain([own]), ","),
            )
        } else {
            let setting = caller.get(caller.urls_flag(call.rule))?;
            finding = finding.detail(setting.cited());
            Correction::to_value(
                caller,
                setting,
                &replaced(call, &setting.value, &self.working_url(call, index, rule)?),
            )
        };
        Some(finding.correcting(&[correction]))
    }

    fn working_url(&self, call: &Call, index: usize, rule: &ListenerRule) -> Option<Url> {
        let server = self.server(index);
        let mut same_host = server
            .bound(rule)
            .into_iter()
            .map(|own| own.on(call.url.host.clone()));
        (same_host.find(|url| server.binds(rule, url)))
            .or_else(|| server.url_from(rule, self.node(index), self.node(call.from)))
    }
}

/// A list of URLs, with another in the place of the call's.
pub(super) fn replaced(call: &Call, value: &str, new: &Url) -> String {
    let entries = value.split(',').map(|entry| {
        let (name, url) = entry.split_at(entry.find('=').map_or(0, |at| at + 1));
        match Url::parse(url).is_some_and(|url| url == call.url) {
            true => format!("{name}{new}"),
            false => entry.to_owned(),
        }
    });
    join(entries, ",")
}

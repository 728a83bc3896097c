//! The links between servers, as their settings and files foretell them.

use super::Servers;
use super::needs::asks;
use crate::base::groups::distinct;
use crate::judge::predict::Prediction;
use crate::judge::{CauseId, IdentityId, Judge, TrustId};
use crate::model::servers::Service;
use crate::model::servers::program::To;
use crate::model::topology::{Caller, Endpoint, Listener, PlannedLink, Route, Routes, Terms};
use crate::report::{ITS_PEERS, Link};

/// What the settings and the files say of one call.
#[cfg_attr(
    not(feature = "net"),
    expect(dead_code, reason = "a dial reads the rest")
)]
pub(crate) struct Forecast {
    pub(crate) link: Link,
    pub(crate) causes: Vec<CauseId>,
    /// False if the call is of no account unless it works.
    pub(crate) is_vital: bool,
    /// A call that is only presumed, or that the server does without, is shown only if it fails.
    is_shown: bool,
    pub(crate) ours: Option<IdentityId>,
    pub(crate) trust: Option<TrustId>,
    /// The certificate and the bundle of its one listener, if that is known.
    pub(crate) theirs: Option<IdentityId>,
    pub(crate) their_trust: Option<TrustId>,
}

impl Servers<'_> {
    /// Records every link from the settings and the files alone.
    pub(crate) fn predict(&self, judge: &mut Judge) {
        for number in 0..self.calls.len() {
            if let Some(forecast) = self.forecast(judge, number) {
                forecast.record(judge);
            }
        }
    }

    /// None for a call that is not judged.
    pub(crate) fn forecast(&self, judge: &mut Judge, number: usize) -> Option<Forecast> {
        let (call, is_needed) = (&self.calls[number], self.is_needed(number, judge.at));
        let caller = self.server(call.from);
        let [certificate, key, trust] = self.credentials(call);
        let mut causes = self.refusals.get(&number).cloned().unwrap_or_default();
        let has_nothing = [certificate, trust]
            .iter()
            .all(|flag| self.setting(*flag).is_none())
            && call.rule.service > Service::EtcdClient;
        if (!call.url.is_tls && causes.is_empty()) || has_nothing || self.is_only_planned(call.from)
        {
            return None;
        }
        let mut used = vec![
            certificate,
            key,
            trust,
            (call.from, caller.urls_flag(call.rule)),
            (call.from, ""),
        ];
        used.extend((call.rule.to == To::Kubeconfig).then_some((call.from, "kubeconfig")));
        let to = match &call.to[..] {
            [_, ..] if call.rule.service == Service::FrontProxy => "aggregated APIs".into(),
            [_, ..] if call.is_presumed => ITS_PEERS.into(),
            [(index, _)] => self.name(*index),
            _ => call.url.host.with_port(call.url.port),
        };
        let mut endpoint = Endpoint {
            to,
            host: caller.server_name(call.rule, &call.url),
            port: call.url.port,
            node: None,
            servers: Vec::new(),
            advertised: true,
        };
        let (name, protocol) = (call.rule.service.name(), call.rule.service.protocol());
        let route = Route {
            service: 0,
            name,
            protocol,
            endpoints: Vec::new(),
            callers: Vec::new(),
        };
        let routes = Routes {
            all: vec![route],
            ..Routes::default()
        };
        let side = Caller {
            leaf: self.slots.of(certificate),
            trust: self.slots.of(trust),
            to: crate::model::profile::Targets::All,
        };
        let mut doubts = vec![
            (call.to.is_empty(), "the server's settings were not seen"),
            (call.is_presumed, "the server's address is only presumed"),
            (!is_needed, "the caller does not depend on it"),
        ];
        for (index, rule) in call.to.iter().filter(|_| is_needed && call.url.is_tls) {
            let server = self.server(*index);
            let [leaf, key, bundle, crl, urls] = [
                &rule.certificate,
                &rule.key,
                &rule.trust,
                &rule.crl,
                &rule.urls,
            ]
            .map(|flag| (*index, flag.as_str()));
            used.extend(
                [leaf, key, bundle, crl, urls, (*index, "")]
                    .into_iter()
                    .filter(|(own, flag)| !flag.is_empty() || *own != call.from),
            );
            let has_others = server.get(&rule.sni).is_some() && endpoint.host.ip().is_none();
            let terms = Terms {
                verifies_server: self.setting(trust).is_some() && !has_others,
                verifies_caller: self.setting(certificate).is_some() && asks(server, rule),
            };
            let must_verify = rule.service <= Service::KubeApiserver && !call.rule.is_optional;
            let may_ask = !server.unread.is_empty() && self.setting(certificate).is_some();
            doubts.extend([
                (
                    has_others,
                    "the server may have another certificate for this name",
                ),
                (
                    must_verify && !terms.verifies_server,
                    "no setting says which CAs the caller trusts",
                ),
                (
                    may_ask && !terms.verifies_caller,
                    "some of the server's settings were not read",
                ),
            ]);
            endpoint.servers = vec![Listener {
                leaf: self.slots.of(leaf),
                trust: self.slots.of(bundle),
            }];
            let link = PlannedLink {
                service: 0,
                caller: side,
                endpoint: &endpoint,
                sources: Vec::new(),
                terms,
            };
            let prediction = Prediction::of(judge, &routes, &self.loaded, &link, &[]);
            doubts.extend(prediction.doubt.map(|doubt| (true, doubt)));
            causes.extend(prediction.causes);
        }
        causes.extend(
            used.iter()
                .filter_map(|flag| self.flaws.get(flag))
                .flatten(),
        );
        let ours = self.loaded.leaves.get(&side.leaf);
        let trust = self.loaded.bundles.get(&side.trust);
        causes.extend(ours.iter().flat_map(|own| &own.flaws));
        causes.extend(trust.iter().flat_map(|own| &own.flaws));

        let from = call.rule.name.as_ref().map_or_else(
            || self.name(call.from),
            |name| self.on_node(call.from, name),
        );
        let mut link = routes.entry(&from, 0, &endpoint, None);
        let doubt = doubts
            .into_iter()
            .find_map(|(holds, why)| holds.then_some(why));
        link.predict(!causes.is_empty(), doubt);
        let listener = call.to.first().filter(|_| call.to.len() == 1);
        Some(Forecast {
            link,
            is_vital: is_needed,
            is_shown: is_needed
                && !(causes.is_empty() && (call.is_presumed || call.rule.is_optional)),
            causes: distinct(causes),
            ours: ours.and_then(|own| own.id),
            trust: trust.and_then(|own| own.id),
            theirs: listener.and_then(|(index, rule)| {
                let slot = self.slots.of((*index, &rule.certificate));
                self.loaded.leaves.get(&slot)?.id
            }),
            their_trust: listener.and_then(|(index, rule)| {
                let slot = self.slots.of((*index, &rule.trust));
                self.loaded.bundles.get(&slot)?.id
            }),
        })
    }

    /// That a server has yet to take up a change, if so.
    #[cfg(feature = "net")]
    pub(crate) fn stale(&self, index: usize) -> Option<CauseId> {
        self.stale.get(&index).copied()
    }

    /// Whether it is meant to run, and was seen not to.
    #[cfg(feature = "net")]
    pub(crate) fn is_stopped(&self, index: usize) -> bool {
        let server = self.server(index);
        self.node(index).is_live && server.is_daemon() && server.process.is_none()
    }

    #[cfg(feature = "net")]
    pub(crate) fn kubelet_beside(&self, index: usize) -> Option<usize> {
        let (kubelet, _) = self.each().find(|(other, server)| {
            server.program.bootstrap.is_some() && self.all[*other].0 == self.all[index].0
        })?;
        (kubelet != index).then_some(kubelet)
    }

    /// A cause that has been found, and that may keep this server from running or answering.
    #[cfg(feature = "net")]
    pub(crate) fn why_down(&self, judge: &Judge, index: usize) -> Option<CauseId> {
        let own = self
            .flaws
            .iter()
            .filter(|((flawed, _), _)| *flawed == index);
        let paths = self
            .server(index)
            .settings
            .iter()
            .filter_map(|setting| setting.path.as_deref());
        (own.flat_map(|(_, causes)| causes).min().copied())
            .or_else(|| judge.error_about(&Vec::from_iter(paths)))
            .or_else(|| judge.broken_link_of(&self.name(index)))
    }
}

impl Forecast {
    pub(crate) fn record(self, judge: &mut Judge) {
        if self.is_shown || (self.is_vital && !self.causes.is_empty()) {
            judge.link(self.link, self.causes);
        }
    }
}

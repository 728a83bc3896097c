//! `tls-mismatch`: two sides share no protocol version, or under TLS 1.2 no cipher suite.

use super::correction::Correction;
use super::{Flag, Servers};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{join, list};
use crate::judge::Judge;
use crate::model::servers::Server;
use crate::model::servers::program::TlsRule;
use crate::report::{Code, Finding};
use crate::x509::crypto::KeyKind;

impl Server {
    /// Whether it speaks TLS 1.2, and whether 1.3.
    pub(crate) fn tls_versions(&self, rule: &TlsRule) -> (bool, bool) {
        let ends_in = |flag, digit| self.value(flag).is_some_and(|value| value.ends_with(digit));
        (!ends_in(&rule.min, '3'), !ends_in(&rule.max, '2'))
    }
}

impl Servers<'_> {
    pub(super) fn check_tls(&mut self, judge: &mut Judge) {
        let mut odd = Groups::default();
        for (number, call) in self.tls_calls() {
            let ours = (call.from, &call.rule.tls);
            for (index, rule) in &call.to {
                let key = self
                    .leaf((*index, &rule.certificate))
                    .map(|leaf| leaf.public_key().kind());
                let clash = self
                    .clash(ours, (*index, &rule.tls), key)
                    .filter(|_| !call.rule.is_optional || call.from == *index);
                if let Some(clash) = clash {
                    odd.add(clash, number);
                }
            }
            // With the far side unseen, our own limit is the cause if every such server refuses it.
            let is_refused = |other: usize| {
                self.dialled[other]
                    .as_ref()
                    .is_some_and(|seen| seen.is_version_refused)
            };
            let mut alike = (0..self.calls.len()).filter(|other| {
                let other = &self.calls[*other];
                other.from == call.from
                    && other.to.is_empty()
                    && other.rule.service == call.rule.service
            });
            if call.to.is_empty() && is_refused(number) && alike.all(is_refused) {
                let (flag, digit) = match self.server(call.from).tls_versions(ours.1) {
                    (true, false) => (ours.1.max.as_str(), '3'),
                    (false, true) => (ours.1.min.as_str(), '2'),
                    _ => continue,
                };
                odd.add(((call.from, flag), Wanted::Version(digit)), number);
            }
        }
        for ((flag, wanted), calls) in odd {
            if let Some(finding) = self.mismatch(flag, &wanted, &calls) {
                self.refuse_calls(judge, finding, calls);
            }
        }
    }

    /// The setting to change, of the side that fewer servers agree with.
    fn clash(
        &self,
        caller: (usize, &'static TlsRule),
        listener: (usize, &'static TlsRule),
        key: Option<KeyKind>,
    ) -> Option<(Flag, Wanted)> {
        let [ours, theirs] =
            [caller, listener].map(|(index, rule)| self.server(index).tls_versions(rule));
        let sharing = |flag: Flag| {
            let value = self.server(flag.0).value(flag.1);
            self.each()
                .filter(|(_, other)| value.is_some() && other.value(flag.1) == value)
                .count()
        };
        if ours.1 && theirs.1 {
            return None;
        }
        if !(ours.0 && theirs.0) {
            let low = if ours.1 { listener } else { caller };
            let high = if ours.0 { listener } else { caller };
            let (max, min) = ((low.0, low.1.max.as_str()), (high.0, high.1.min.as_str()));
            return Some(match sharing(min) < sharing(max) {
                true => (min, Wanted::Version('2')),
                false => (max, Wanted::Version('3')),
            });
        }
        let suits_key = |suite: &&str| {
            key.is_none_or(|kind| matches!(kind, KeyKind::Rsa { .. }) != suite.contains("ECDSA"))
        };
        let [own, other] = [caller, listener].map(|(index, rule)| (index, rule.ciphers.as_str()));
        let [ours, theirs] =
            [own, other].map(|(index, flag)| Vec::from_iter(self.server(index).list(flag)));
        let usable = |suites: &[&str]| {
            Vec::from_iter(suites.iter().copied().filter(suits_key).map(str::to_owned))
        };
        let default = match key {
            Some(KeyKind::Rsa { .. }) => "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
            _ => "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        };
        let or_default = |suites: Vec<String>| {
            Wanted::Suite(suites.into_iter().next().unwrap_or(default.into()))
        };
        match (usable(&ours), usable(&theirs)) {
            (fit, none) if none.is_empty() && !theirs.is_empty() => Some((other, or_default(fit))),
            (none, fit) if none.is_empty() && !ours.is_empty() => Some((own, or_default(fit))),
            (a, b) if a.is_empty() || b.is_empty() || a.iter().any(|suite| b.contains(suite)) => {
                None
            }
            (_, fit)
                if sharing(own) < sharing(other)
                    || (sharing(own) == sharing(other) && own.0 > other.0) =>
            {
                Some((own, or_default(fit)))
            }
            (fit, _) => Some((other, or_default(fit))),
        }
    }

    fn mismatch(&self, flag: Flag, wanted: &Wanted, calls: &[usize]) -> Option<Finding> {
        let setting = self.setting(flag)?;
        let others = calls.iter().flat_map(|number| {
            let call = &self.calls[*number];
            let known = call
                .to
                .iter()
                .map(|(index, _)| *index)
                .chain([call.from])
                .filter(|index| *index != flag.0);
            known
                .map(|index| self.name(index))
                .chain(call.to.is_empty().then(|| call.url.to_string()))
        });
        let others = Some(list(distinct(others)))
            .filter(|names| !names.is_empty())
            .unwrap_or("its callers".into());
        let (what, value, logged) = match wanted {
            Wanted::Version(digit) => {
                let value = format!("{}{digit}", setting.value.trim_end_matches(['2', '3']));
                (
                    "TLS version",
                    value,
                    "remote error: tls: protocol version not supported",
                )
            }
            Wanted::Suite(suite) => {
                let value = join([&setting.value, suite], ",");
                (
                    "cipher suite that suits the server's key",
                    value,
                    "tls: no cipher suite supported by both client and server",
                )
            }
        };
        let headline = format!("{} shares no {what} with {others}", self.name(flag.0));
        let finding = Finding::error(Code::TlsMismatch, headline)
            .detail(setting.cited())
            .logged_as(logged);
        Some(finding.correcting(&[Correction::to_value(self.server(flag.0), setting, &value)]))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Wanted {
    /// The last digit of a version.
    Version(char),
    Suite(String),
}

//! What the files that settings name must be to each other. This only guides the search for a
//! misnamed file: the verdicts are the judge's.

use super::{Flag, Servers};
use crate::base::name::Host;
use crate::base::timestamp::Timestamp;
use crate::model::files::{Content, Item};
use crate::model::servers::calls::Call;
use crate::model::servers::program::{self, ListenerRule};
use crate::model::servers::{Kind, Server, Service};
use crate::x509::verify::{FaultKind, covers, verify};
use crate::x509::{Certificate, Purpose, token_keys};

pub(super) struct Need {
    pub(super) what: What,
    /// False if the server may work without it.
    pub(super) is_certain: bool,
}

pub(super) enum What {
    /// Its file is there, and of the right kind.
    Kind(Flag),
    /// It is set, for this reason.
    Set(Flag, &'static str),
    /// A certificate and its key.
    Pair(Flag, Flag),
    Chain {
        leaf: Leaf,
        trust: Flag,
        purpose: Option<Purpose>,
    },
    Covers(Flag, Host),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Leaf {
    Named(Flag),
    Served(Vec<Certificate>),
}

/// Settings, each with another file than it names.
pub(super) type Trial<'t, 'a> = &'t [(Flag, &'a Item)];

impl What {
    fn chain(leaf: Leaf, trust: Flag, purpose: Option<Purpose>) -> Self {
        Self::Chain {
            leaf,
            trust,
            purpose,
        }
    }

    pub(super) fn flags(&self) -> Vec<Flag> {
        match self {
            Self::Kind(flag) | Self::Set(flag, _) | Self::Covers(flag, _) => vec![*flag],
            Self::Pair(one, other)
            | Self::Chain {
                leaf: Leaf::Named(one),
                trust: other,
                ..
            } => vec![*one, *other],
            Self::Chain { trust, .. } => vec![*trust],
        }
    }
}

impl Server {
    /// The flags that are set and name a file.
    pub(super) fn file_flags(&self) -> impl Iterator<Item = &'static str> {
        let own = self.program.settings.keys().map(String::as_str);
        (own.chain([
            program::AUTHORITY,
            program::CLIENT_CERTIFICATE,
            program::CLIENT_KEY,
        ]))
        .filter(|flag| self.get(flag).is_some_and(|setting| setting.kind.is_file()))
    }
}

impl<'a> Servers<'a> {
    /// Those about one file come first, since the others depend on them.
    pub(super) fn needs(&self, at: Timestamp) -> Vec<Need> {
        let mut needs = Vec::new();
        let mut add = |what, is_certain| needs.push(Need { what, is_certain });
        for (index, server) in self.each() {
            server
                .file_flags()
                .for_each(|flag| add(What::Kind((index, flag)), true));
            for rule in &server.program.listeners {
                let is_https = server.bound(rule).iter().any(|url| url.is_tls);
                if is_https && !rule.self_signs.is_empty() && !server.is_on(&rule.self_signs) {
                    for flag in [&rule.certificate, &rule.key]
                        .into_iter()
                        .filter(|flag| server.lacks(flag))
                    {
                        let why =
                            "it has an https URL, and does not start without a certificate and key";
                        add(What::Set((index, flag), why), true);
                    }
                }
            }
            for (certificate, key) in server.program.pairs() {
                for (given, other) in [(certificate, key), (key, certificate)] {
                    let is_tokens = server
                        .program
                        .tokens
                        .as_ref()
                        .is_some_and(|rule| rule.key == key);
                    if server.get(given).is_some()
                        && server.lacks(other)
                        && !is_tokens
                        && server.program.settings.contains_key(other)
                    {
                        let why = "a certificate and its key go together";
                        add(What::Set((index, other), why), true);
                    }
                }
                let given = server.settings.iter().filter(|own| own.flag == certificate);
                if given.count() < 2 {
                    add(What::Pair((index, certificate), (index, key)), true);
                }
            }
        }
        for (number, call) in self.tls_calls() {
            let caller = self.server(call.from);
            let [ours, _, trust] = self.credentials(call);
            let is_certain = self.is_needed(number, at) && !self.is_only_planned(call.from);
            let served = self.dialled[number]
                .as_ref()
                .filter(|seen| call.to.is_empty() && !seen.chain.is_empty());
            let listeners = call
                .to
                .iter()
                .map(|(index, rule)| Leaf::Named((*index, &rule.certificate)));
            for leaf in listeners.chain(served.map(|seen| Leaf::Served(seen.chain.clone()))) {
                if caller.lacks(trust.1)
                    && !trust.1.is_empty()
                    && call.rule.service <= Service::EtcdClient
                    && self.is_private(call.from, &leaf)
                {
                    let why = "it then trusts only the system's CAs";
                    add(What::Set(trust, why), is_certain);
                }
                if let (Leaf::Named(flag), Some(_)) = (&leaf, self.setting(trust)) {
                    let host = caller.server_name(call.rule, &call.url);
                    add(What::Covers(*flag, host), false);
                }
                add(What::chain(leaf, trust, Some(Purpose::Server)), is_certain);
            }
            for (index, rule) in &call.to {
                let (listener, theirs) = (self.server(*index), (*index, rule.trust.as_str()));
                if self.setting(ours).is_none() {
                    if caller.lacks(ours.1)
                        && rule.service == Service::EtcdClient
                        && asks(listener, rule)
                        && !call.rule.is_optional
                    {
                        let why = "etcd asks for a client certificate";
                        add(What::Set(ours, why), is_certain);
                    }
                    continue;
                }
                if listener.lacks(theirs.1)
                    && (rule.service == Service::KubeApiserver || listener.is_on(&rule.requires))
                    && self.is_private(*index, &Leaf::Named(ours))
                {
                    let why = "it then refuses every certificate of the cluster";
                    add(What::Set(theirs, why), is_certain);
                }
                // The gateway dials with the serving certificate, whose first job is to serve.
                let allows = |purpose| self.leaf(ours).is_some_and(|leaf| leaf.allows(purpose));
                let purpose = match call.rule.is_optional {
                    true if ours.1 == rule.certificate
                        && allows(Purpose::Client)
                        && !allows(Purpose::Server) =>
                    {
                        Some(Purpose::Server)
                    }
                    true if !allows(Purpose::Client) => None,
                    _ => Some(Purpose::Client),
                };
                add(What::chain(Leaf::Named(ours), theirs, purpose), is_certain);
            }
            // One CA usually signs both sides.
            if call.to.is_empty() && served.is_none() {
                add(What::chain(Leaf::Named(ours), trust, None), false);
            }
        }
        needs.sort_by_key(|need| !matches!(need.what, What::Kind(_) | What::Set(..)));
        needs
    }

    /// Whether the server fails if this call does.
    pub(super) fn is_needed(&self, number: usize, at: Timestamp) -> bool {
        let call = &self.calls[number];
        let others = || (self.calls.iter().enumerate()).filter(|(other, _)| *other != number);
        if call.is_presumed {
            let mut peers = others().filter(|(_, other)| {
                other.from == call.from && other.rule.service == call.rule.service
            });
            let trust = (call.from, call.rule.trust.as_str());
            let works = |(other, _): (usize, _)| {
                self.dialled[other].as_ref().is_some_and(|seen| {
                    seen.is_accepted && self.trusts(trust, Leaf::Served(seen.chain.clone()), at)
                })
            };
            return match &self.server(call.from).members {
                Some(members) if members.len() == 1 => false,
                _ => !peers.any(works),
            };
        }
        // Where no caller is known to get in, the gateway is all that speaks for etcd's clients.
        let gets_in = |(_, other): (usize, &Call)| {
            let [ours, _, trust] = self.credentials(other);
            other.to.iter().any(|(index, rule)| {
                let holds = |leaf, trust| self.trusts(trust, Leaf::Named(leaf), at);
                *index == call.from
                    && rule.service == call.rule.service
                    && holds(ours, (*index, &rule.trust))
                    && holds((*index, &rule.certificate), trust)
            })
        };
        let [ours, ..] = self.credentials(call);
        let may_call = self
            .leaf(ours)
            .is_none_or(|leaf| leaf.allows(Purpose::Client));
        !call.rule.is_optional || (may_call && !others().any(gets_in))
    }

    fn trusts(&self, trust: Flag, leaf: Leaf, at: Timestamp) -> bool {
        self.is_met(&What::chain(leaf, trust, None), &[], at) == Some(true)
    }

    /// Whether a CA that lies beside the server's files signed `leaf`, and the system lacks that CA.
    fn is_private(&self, index: usize, leaf: &Leaf) -> bool {
        let top = self.chain(leaf, &[]).and_then(<[_]>::last);
        let beside = self.neighbours(index);
        let mut cas = beside.flat_map(Item::certificates).filter(|ca| ca.is_ca());
        top.is_some_and(|top| {
            cas.any(|ca| top.is_signed_by(ca) && !self.node(index).system_cas.contains(ca))
        })
    }

    fn tried(&self, flag: Flag, trial: Trial<'_, 'a>) -> Option<&'a Item> {
        let other = trial.iter().find(|(own, _)| *own == flag);
        other.map(|(_, item)| *item).or_else(|| self.item(flag))
    }

    pub(super) fn chain<'l>(
        &'l self,
        leaf: &'l Leaf,
        trial: Trial<'_, 'a>,
    ) -> Option<&'l [Certificate]> {
        let chain = match leaf {
            Leaf::Named(flag) => self.tried(*flag, trial)?.certificates(),
            Leaf::Served(chain) => chain,
        };
        Some(chain).filter(|chain| !chain.is_empty())
    }

    /// None if the files do not tell.
    pub(super) fn is_met(&self, what: &What, trial: Trial<'_, 'a>, at: Timestamp) -> Option<bool> {
        match what {
            What::Set(flag, _) => {
                Some(self.tried(*flag, trial).is_some() || self.setting(*flag).is_some())
            }
            What::Kind(flag) => {
                let setting = self.setting(*flag)?;
                match self.tried(*flag, trial) {
                    Some(item) if self.is_of_kind(item, setting.kind) => Some(true),
                    // A file that holds nothing, or only in part, is damaged rather than misnamed.
                    Some(item) if item.holds_nothing() && item.content != Content::Document => None,
                    Some(item) => (item.file.unparsable.is_empty()
                        && setting.kind != Kind::Kubeconfig
                        || item.content.is_bare() && !item.holds_nothing())
                    .then_some(false),
                    None => (setting.path.is_some() || self.server(flag.0).lacks_volume(setting))
                        .then_some(false),
                }
            }
            What::Pair(certificate, key) => {
                let item = self.tried(*certificate, trial)?;
                let key = self.tried(*key, trial)?.key.as_ref().ok()?;
                let is_for_tokens = self
                    .setting(*certificate)
                    .is_some_and(|own| own.kind == Kind::TokenKeys);
                let private = item.key.as_ref().ok().filter(|_| is_for_tokens);
                let fitting = token_keys(
                    &item.public_keys,
                    item.certificates(),
                    private,
                    item.is_sec1,
                );
                (!fitting.is_empty()).then(|| fitting.contains(&key))
            }
            What::Chain {
                leaf,
                trust,
                purpose,
            } => {
                let roots = Some(self.tried(*trust, trial)?.certificates())
                    .filter(|roots| !roots.is_empty())?;
                let faults = verify(self.chain(leaf, trial)?, roots, *purpose, at).faults;
                Some(!faults.iter().any(|fault| {
                    fault.kind.is_untrusted() || matches!(fault.kind, FaultKind::UsageMissing(_))
                }))
            }
            What::Covers(flag, host) => Some(covers(
                self.tried(*flag, trial)?.certificates().first()?,
                host,
            )),
        }
    }

    pub(super) fn is_of_kind(&self, item: &Item, kind: Kind) -> bool {
        let has_certificates = !item.certificates().is_empty();
        match kind {
            Kind::Key => item.has_key(),
            Kind::Crl => item.revocations.is_some(),
            Kind::Kubeconfig => self.files.kubeconfigs.contains_key(&item.path),
            Kind::TokenKeys => has_certificates || item.has_key() || !item.public_keys.is_empty(),
            _ => has_certificates,
        }
    }
}

/// Whether a listener verifies its callers' certificates.
pub(super) fn asks(server: &Server, rule: &ListenerRule) -> bool {
    server.get(&rule.trust).is_some() || server.is_on(&rule.requires)
}

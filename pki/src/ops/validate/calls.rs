//! Turning what one dial saw into a link.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use super::credentials::Dialler;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::url::Url;
use crate::judge::client_cert::{Admission, admission};
use crate::judge::{CauseId, IdentityId, Judge, ObservedCa, TrustId, client_cert, transport};
use crate::model::observation::{Ending, Observation};
use crate::model::profile::{Protocol, Rules};
use crate::report::{Basis, Link, Verdict};
use crate::x509::Purpose;

/// One dial, and all that is known of its far end.
pub(crate) struct Call<'a> {
    pub(crate) link: Link,
    pub(crate) host: &'a Host,
    pub(crate) address: SocketAddr,
    /// None for a bare URL.
    pub(crate) protocol: Option<Protocol>,
    pub(crate) dialler: Dialler,
    pub(crate) observation: Observation,
    pub(crate) served: Option<IdentityId>,
    pub(crate) server_trust: Option<TrustId>,
    /// True if the server need not listen on this address.
    pub(crate) is_incidental: bool,
}

pub(crate) struct Judged {
    pub(crate) verdict: Verdict,
    /// Why we would refuse the server.
    pub(crate) objections: Vec<CauseId>,
    /// Why it refused us.
    pub(crate) refusals: Vec<CauseId>,
}

/// Records each call's link, and returns what was found of each.
pub(crate) fn judge_all(judge: &mut Judge, calls: &[Call]) -> Vec<Judged> {
    note_etcd(judge, calls);
    let served = (calls.iter()).filter_map(|call| call.served.zip(call.dialler.trust));
    judge.check_signatures(&Vec::from_iter(served));
    let connected = calls.iter().filter(|call| call.has_connected());
    (judge.listening).extend(connected.map(|call| call.address.ip()));
    // A server that hangs, or is down, says nothing of our own certificate.
    let ours = |call: &Call| call.dialler.identity.zip(call.dialler.trust);
    for (ours, trust) in distinct(calls.iter().filter_map(ours)) {
        if !judge.identity(ours).is_probe {
            judge.dates(ours, trust);
        }
    }
    let alerting = calls.iter().filter(|call| {
        call.protocol == Some(Protocol::EtcdPeer)
            && matches!(call.observation.ending, Ending::Alert(_))
    });
    let alerting = distinct(alerting.map(|call| call.link.to.as_str()));
    let most_peers_refuse = alerting.len() > 1 && judge.is_majority(&alerting);

    let mut broken = transport_causes(judge, calls);
    let judged = (calls.iter().enumerate())
        .map(|(index, call)| judge_one(judge, call, broken.remove(&index), most_peers_refuse))
        .collect();
    note_observed_cas(judge, calls);
    judged
}

/// Tells the judge each server's version of etcd, and which certificates only etcd sees.
fn note_etcd(judge: &mut Judge, calls: &[Call]) {
    let is_peers_alone =
        (judge.cluster).is_some_and(|cluster| has_own_peer_certificates(&cluster.profile));
    for call in calls {
        let version = call
            .observation
            .etcd_version()
            .and_then(|text| text.parse().ok());
        (judge.etcd.seen).extend(version.map(|version| (call.link.to.clone(), version)));
        if is_peers_alone && call.protocol == Some(Protocol::EtcdPeer) {
            let ours = call.dialler.identity;
            judge
                .etcd
                .identities
                .extend(call.served.into_iter().chain(ours));
        }
    }
}

/// Whether no certificate that is used between etcd's peers is used on another service too.
fn has_own_peer_certificates(profile: &Rules) -> bool {
    let served = (profile.services.iter().enumerate()).map(|(index, s)| (index, s.certificate));
    let uses = served.chain(
        profile
            .links
            .iter()
            .map(|link| (link.service, link.certificate)),
    );
    let (peers, others): (Vec<_>, Vec<_>) =
        uses.partition(|(service, _)| profile.services[*service].protocol == Protocol::EtcdPeer);
    (peers.iter()).all(|(_, own)| others.iter().all(|(_, other)| other != own))
}

/// A server trusts our certificate's CA if it accepts us. Failing that it is taken to trust its
/// own certificate's, unless it names only others.
fn note_observed_cas(judge: &mut Judge, calls: &[Call]) {
    let members: Option<HashSet<_>> = judge.cluster.map(|cluster| {
        let members = cluster.nodes.iter().filter(|node| !node.is_worker());
        members.map(|node| node.name.as_str()).collect()
    });
    for call in calls {
        let (seen, server) = (&call.observation, call.link.to.as_str());
        let named = seen.asked_for.as_deref();
        let has_accepted = admission(seen, call.protocol) == Admission::Accepted;
        let ours = call.dialler.identity.filter(|_| has_accepted);
        let names_its_own = named.is_none_or(|names| {
            let mut issuers = seen.chain.iter().map(|one| one.issuer().der());
            names.is_empty() || issuers.any(|issuer| names.iter().any(|name| name == issuer))
        });
        judge.observed_cas.push(ObservedCa {
            server: server.to_owned(),
            is_member: members.as_ref().is_none_or(|all| all.contains(server)),
            ca: call.served.and_then(|id| judge.identity(id).ca.clone()),
            trusts: ours.or(call.served.filter(|_| names_its_own)),
        });
    }
}

/// A server that is down is one finding, on however many addresses and ports.
fn transport_causes(judge: &mut Judge, calls: &[Call]) -> HashMap<usize, CauseId> {
    let groups: Groups<_, _> = (calls.iter().enumerate())
        .filter_map(|(index, call)| {
            let kind = std::mem::discriminant(&call.observation.ending);
            Some((
                (
                    transport::code(&call.observation)?,
                    call.link.to.as_str(),
                    kind,
                    call.is_incidental,
                ),
                index,
            ))
        })
        .collect();
    let connected = calls.iter().filter(|call| call.has_connected());
    let running: HashSet<_> = connected
        .map(|call| (&call.link.to, call.address.port()))
        .collect();
    let mut causes = HashMap::new();
    for ((code, server, _, is_incidental), indices) in groups {
        let targets: Vec<_> = indices
            .iter()
            .map(|index| calls[*index].describe())
            .collect();
        let mut finding = transport::finding(
            code,
            server,
            &targets,
            &calls[indices[0]].observation.ending,
        );
        let missed = indices.iter().map(|index| &calls[*index]);
        let runs = |call: &Call| running.contains(&(&call.link.to, call.address.port()));
        if !is_incidental && judge.cluster.is_some() && missed.clone().all(runs) {
            let addresses = distinct(missed.map(|call| call.address.ip()));
            let ending = &calls[indices[0]].observation.ending;
            finding = transport::running_elsewhere(finding, server, &addresses, ending);
        }
        if is_incidental {
            finding.severity = crate::report::Severity::Warning;
            finding = finding.detail(
                "the cluster file does not give it this address, and nothing advertises this name",
            );
        }
        let cause = judge.state(finding);
        causes.extend(indices.into_iter().map(|index| (index, cause)));
    }
    causes
}

fn judge_one(
    judge: &mut Judge,
    call: &Call,
    broken: Option<CauseId>,
    most_peers_refuse: bool,
) -> Judged {
    let (observation, dialler) = (&call.observation, &call.dialler);
    let (mut objections, mut untrusted_issuer) = (Vec::new(), Vec::new());
    if let Some(served) = call.served {
        if let Some(trust) = dialler.trust {
            objections = judge.chain(served, trust, Some(Purpose::Server));
            if !judge.reaches_root(served, trust, Purpose::Server) {
                untrusted_issuer.clone_from(&objections);
            }
        }
        objections.extend(judge.name(served, call.host));
    }
    let refusals = match broken {
        None => client_cert::refusal(
            judge,
            &client_cert::Call {
                server: &call.link.to,
                target: call.host.with_port(call.address.port()),
                observation,
                ours: dialler.identity,
                trust: call.server_trust,
                protocol: call.protocol,
                untrusted_issuer,
                most_peers_refuse,
            },
        ),
        Some(_) => Vec::new(),
    };
    let can_tell = dialler.identity.is_some() || call.protocol.is_none();
    let verdict = match observation.ending {
        _ if !objections.is_empty() || !refusals.is_empty() => Verdict::Refused,
        Ending::BadSignature | Ending::Unparsable | Ending::ChainTooLarge => Verdict::Refused,
        Ending::NotDialled(_) => Verdict::Unknown,
        _ if broken.is_some() => Verdict::Unreachable,
        _ if can_tell && dialler.trust.is_some() => Verdict::Accepted,
        _ => Verdict::Unknown,
    };
    let reason = match (verdict, &observation.ending) {
        (_, Ending::NotDialled(why)) => Some(why.clone()),
        (Verdict::Unknown, _) if can_tell => Some("no CA is at hand to hold the server to".into()),
        (Verdict::Unknown, _) => Some("no client certificate is at hand to call with".into()),
        (Verdict::Accepted, _) => None,
        (_, ending @ (Ending::NoConnection(_) | Ending::Alert(_) | Ending::Failed(_))) => {
            Some(ending.to_string())
        }
        _ => None,
    };
    let link = Link {
        reason,
        source: observation.source,
        address: call.host.ip().is_none().then(|| call.address.ip()),
        basis: Basis::Dialled,
        verdict,
        tls: observation.tls.clone(),
        ..call.link.clone()
    };
    judge.link(
        link,
        objections
            .iter()
            .chain(&refusals)
            .copied()
            .chain(broken)
            .collect(),
    );
    Judged {
        verdict,
        objections,
        refusals,
    }
}

impl Call<'_> {
    pub(crate) fn url(&self) -> Url {
        Url::https(self.host.clone(), self.address.port())
    }

    /// A bare URL may speak anything.
    pub(crate) fn speaks(&self, protocol: Protocol) -> bool {
        self.protocol.is_none_or(|own| own == protocol)
    }

    fn has_connected(&self) -> bool {
        self.observation.source.is_some()
    }

    fn describe(&self) -> String {
        match self.host {
            Host::Ip(_) => self.address.to_string(),
            Host::Name(name) => format!("{name} at {}", self.address),
        }
    }
}

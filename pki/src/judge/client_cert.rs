//! `client-cert-required`, `client-cert-refused`, `name-not-allowed` and `trust-not-loaded`: why a
//! server turned us away.

use super::advice::IN_TURN;
use super::versions::Support;
use super::{
    CauseId, Identity, IdentityId, Judge, Lookups, Origin, SourceUse, Trust, TrustId,
    accepts_source, loaded_trust, transport,
};
use crate::base::text::list;
use crate::model::observation::{Alert, Ending, Observation};
use crate::model::profile::Protocol;
use crate::report::{Code, Finding, Fix};
use crate::x509::{DistinguishedName, Purpose};

/// A dial that got as far as the server's verdict on us.
pub(crate) struct Call<'a> {
    pub(crate) server: &'a str,
    /// `host:port`.
    pub(crate) target: String,
    pub(crate) observation: &'a Observation,
    pub(crate) ours: Option<IdentityId>,
    /// The server's bundle on disk, if that is at hand.
    pub(crate) trust: Option<TrustId>,
    /// None for a bare URL, which may be anything.
    pub(crate) protocol: Option<Protocol>,
    /// Why its own certificate is from a CA that we do not trust, if it is.
    pub(crate) untrusted_issuer: Vec<CauseId>,
    /// Whether a majority of the members refused our peer certificate.
    pub(crate) most_peers_refuse: bool,
}

/// What a server did with a caller's certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Accepted,
    Refused,
    /// It answered without asking for one.
    NotAsked,
    /// The dial ended before its verdict.
    Undecided,
}

/// `protocol` is none for a bare URL, which may be anything.
pub(crate) fn admission(seen: &Observation, protocol: Option<Protocol>) -> Admission {
    match seen.ending {
        _ if transport::code(seen).is_some() => Admission::Undecided,
        _ if seen.peer_report().is_some_and(|report| !report.accepted) => Admission::Refused,
        Ending::Answered(_) if seen.asked_for.is_none() => Admission::NotAsked,
        // Kubernetes finishes the handshake with any certificate, and refuses it in HTTP.
        Ending::Answered(Some(401)) if matches!(protocol, None | Some(Protocol::Kubernetes)) => {
            Admission::Refused
        }
        // So does nginx. A 400 for any other reason is `Ending::Foreign`.
        Ending::Answered(Some(400 | 495 | 496)) if protocol != Some(Protocol::Tls) => {
            Admission::Refused
        }
        Ending::Answered(_) => Admission::Accepted,
        _ => Admission::Refused,
    }
}

/// Why the server refused this call; nothing if it did not.
pub(crate) fn refusal(judge: &mut Judge, call: &Call) -> Vec<CauseId> {
    let usage = || SourceUse {
        to: call.server.to_owned(),
        target: call.target.clone(),
        matters: true,
    };
    let mut source = call.observation.source;
    if let Some((report, ours)) = call.observation.peer_report().zip(call.ours) {
        source = Some(report.source);
        if !report.accepted || !report.pointers.is_empty() {
            judge.lookups.reverse.insert(report.source, report.pointers);
        }
        if !report.accepted {
            return vec![judge.source(ours, report.source, usage())];
        }
    }
    match admission(call.observation, call.protocol) {
        Admission::Refused => {}
        Admission::Undecided => return Vec::new(),
        Admission::Accepted | Admission::NotAsked => {
            loaded_trust::check(judge, call);
            if let (Some(Protocol::EtcdPeer), Some(ours), Some(source)) =
                (call.protocol, call.ours, source)
            {
                judge.source_if_unsteady(ours, source, usage);
            }
            return Vec::new();
        }
    }
    let Some(ours) = call.ours else {
        // In a cluster, having no identity for a service is our own lack, and no fault of the server.
        let finding = call.protocol.is_none().then(|| required(call));
        return Vec::from_iter(finding.map(|finding| judge.state_once(call.server, finding)));
    };

    // With no bundle to go by, the certificate as its own root shows its own faults.
    let trust = call.trust.unwrap_or_else(|| {
        judge.add_trust(Trust {
            origin: Origin::foreign(call.server),
            roots: vec![judge.identity(ours).leaf().clone()],
            revoked: None,
        })
    });
    let objections = judge.objections.len();
    let mut causes = judge.chain(ours, trust, Some(Purpose::Client));
    if call.trust.is_none() {
        // That root was made up, so what other verifiers hold against it means nothing.
        judge.objections.truncate(objections);
    }
    let was_silent = call.observation.ending == Ending::ClosedAfterHandshake;
    if let Some(source) = call.observation.source
        && was_silent
        && matches!(call.protocol, None | Some(Protocol::EtcdPeer))
        && !accepts_source(judge.identity(ours).leaf(), source, &Lookups::default())
    {
        causes.push(judge.source(ours, source, usage()));
    }
    if causes.is_empty() {
        // It did refuse, so what only some releases refuse is the likely cause. etcd reads its CRL
        // after the handshake, and the chain during it.
        causes = match was_silent {
            true => Vec::from_iter(judge.unreadable_crl(trust, Support::Unknown)),
            false => judge.chain_causes(ours, trust, Some(Purpose::Client), Support::Unknown),
        };
    }
    if !causes.is_empty() {
        return causes;
    }
    if !was_silent && !call.untrusted_issuer.is_empty() {
        return call.untrusted_issuer.clone();
    }
    let identity = judge.identity(ours);
    let has_sans =
        !identity.leaf().ip_addresses().is_empty() || !identity.leaf().dns_names().is_empty();
    // A stand-in would have named the source, and a call to ourselves is not translated.
    let may_be_translated =
        call.observation.protocol.is_none() && identity.origin.who() != call.server;
    if was_silent && call.protocol == Some(Protocol::EtcdPeer) && has_sans && may_be_translated {
        let (subject, finding) = (identity.origin.name.clone(), translated(identity, call));
        return vec![judge.state_once(&subject, finding)];
    }
    let is_about_trust = matches!(
        call.observation.ending,
        Ending::Alert(Alert::UNKNOWN_CA | Alert::BAD_CERTIFICATE) | Ending::Answered(_)
    );
    let finding = match call.trust {
        Some(trust) if is_about_trust => not_loaded(judge, call, ours, trust),
        _ => refused(judge, call, ours),
    };
    vec![judge.state_once(call.server, finding)]
}

/// `servers` take certificates from the CA of `refused`, but none with its names.
pub(crate) fn name_not_allowed(
    servers: &[&str],
    protocol: Protocol,
    refused: &Identity,
) -> Finding {
    let (leaf, file, servers_named) = (refused.leaf(), &refused.origin.name, list(servers));
    let name = leaf.subject().common_name().unwrap_or_default();
    let hostname = match leaf.sans().next() {
        Some(san) => format!("add {san} to"),
        None => format!("reissue {file} with a SAN that is in"),
    };
    let change = match protocol {
        Protocol::EtcdPeer => format!(
            "add {name:?} to --peer-cert-allowed-cn, or {hostname} --peer-cert-allowed-hostname, whichever is set"
        ),
        _ => format!("{hostname} --client-cert-allowed-hostname"),
    };
    let headline = format!("the names in {file} are not allowed on {servers_named}");
    Finding::error(Code::NameNotAllowed, headline)
        .detail("a probe certificate with its names was refused, and one from the same CA with other names was not")
        .about([file])
        .about(servers)
        .logged_as("client certificate authentication failed")
        .fix(format!("{change}; then restart {servers_named}; {IN_TURN}"))
}

/// The certificate covers the address that we called from, so the server saw another.
fn translated(ours: &Identity, call: &Call) -> Finding {
    let (server, from, file) = (call.server, ours.origin.who(), &ours.origin.name);
    let source = list(call.observation.source);
    Finding::error(Code::PeerSourceUncovered, format!("{server} refuses {from} as a peer, and probably sees another source address"))
  .detail(format!("{from} reaches {} from {source}, which {file} covers,", call.target))
  .detail("but etcd closed as it does for a source that is not covered: with NAT, one that belongs to no node")
  .detail("it does the same for a revoked certificate, or when its CRL file is missing")
  .about([file])
  .logged_as("rejected connection")
  .fix(Fix::from_store(format!("take the address from that line of {server}'s log, add it to {from}'s `extra-sans`, run `certspan issue`, and copy {from}'s folder to it")))
}

fn required(call: &Call) -> Finding {
    let finding = Finding::error(
        Code::ClientCertRequired,
        format!("{} wants a client certificate", call.server),
    );
    (with_evidence(finding, call))
        .detail(
            "etcd wants one whenever it has a trusted CA file, even with --client-cert-auth=false",
        )
        .fix("give one from a CA that it names, with --cert and --key")
}

fn not_loaded(judge: &Judge, call: &Call, ours: IdentityId, trust: TrustId) -> Finding {
    let (server, bundle) = (call.server, &judge.trust(trust).origin);
    let finding = Finding::error(
        Code::TrustNotLoaded,
        format!("{server} does not trust what {} trusts", bundle.name),
    )
    .detail(format!(
        "it refused {}, which that bundle accepts",
        judge.identity(ours).origin.name
    ));
    let restart = format!(
        "see that {server} has this bundle, then restart {server}, since etcd reads its CAs only at start; \
         {IN_TURN}. If it has been restarted, check its clock and any allowed-cn or allowed-hostname setting"
    );
    with_evidence(finding, call).fix(match call.protocol {
        Some(Protocol::EtcdClient | Protocol::EtcdPeer) if call.most_peers_refuse => format!(
            "most members refuse the same, so the cluster may run on another CA than these files: a \
             restarted member could not rejoin, and the quorum would be lost until most had restarted. \
             Unless you mean that, put back the files that the members started with. Otherwise {restart}"
        ),
        None | Some(Protocol::EtcdClient | Protocol::EtcdPeer) => restart,
        _ => format!(
            "see that each server behind {} has this bundle, and that its settings name it as the clients' CA. If \
             so, check that server's clock, and restart it",
            call.target
        ),
    })
}

fn refused(judge: &Judge, call: &Call, ours: IdentityId) -> Finding {
    let ours = judge.identity(ours);
    let issuer = ours.chain().last().unwrap_or(ours.leaf()).issuer();
    let names = call.observation.asked_for.as_deref().unwrap_or_default();
    let is_named = names.is_empty()
        || ours
            .chain()
            .iter()
            .any(|c| names.iter().any(|name| name == c.issuer().der()));
    let fix = match call.observation.ending {
        Ending::ClosedAfterHandshake => {
            "it closed right after the handshake, as etcd does for a revoked certificate, a missing CRL file, or a \
             peer whose address was translated on the way; its log says which"
        }
        _ if is_named => {
            "its log says why: it may trust another CA of the same name, allow only certain names, or have a wrong clock"
        }
        _ => "use a certificate from a CA that it names",
    };
    let finding = Finding::error(
        Code::ClientCertRefused,
        format!("{} refused {}", call.server, ours.origin.name),
    );
    with_evidence(finding.detail(format!("that is signed by {issuer}")), call).fix(fix)
}

fn with_evidence(mut finding: Finding, call: &Call) -> Finding {
    let names = call.observation.asked_for.iter().flatten();
    let names: Vec<_> = names
        .map(|der| DistinguishedName::from_der(der).to_string())
        .collect();
    if !names.is_empty() {
        finding = finding.detail(format!(
            "at {} it asks for a certificate from {}",
            call.target,
            list(&names)
        ));
    }
    if let Ending::Answered(Some(status @ (400 | 495 | 496))) = call.observation.ending {
        finding = finding.detail(format!(
            "it finished the handshake, and refused with HTTP {status}, as nginx does"
        ));
    }
    finding.logged_as = match call.observation.ending {
        Ending::Alert(alert) => Some(alert.logged_as()),
        Ending::Answered(Some(401)) => Some("Unauthorized".into()),
        Ending::Answered(_) => None,
        _ => Some("EOF".into()),
    };
    finding
        .about([call.server])
        .evidence("acceptable_cas", names)
}

//! `client-cert-required`, `client-cert-refused` and `trust-not-loaded`: why a server turned us away.

use super::advice::IN_TURN;
use super::loaded_trust;
use super::{
    CauseId, Identity, IdentityId, Judge, Origin, SourceUse, Trust, TrustId, accepts_source,
};
use crate::observation::{Alert, Ending, Observation};
use crate::profile::Protocol;
use crate::report::{Code, Finding};
use crate::text::list;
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
    pub(crate) estranged_by: Vec<CauseId>,
    /// Whether a majority of the members refused our peer certificate.
    pub(crate) most_peers_refuse: bool,
}

/// Why the server refused this call; nothing if it did not.
pub(crate) fn refusal(judge: &mut Judge, call: &Call) -> Vec<CauseId> {
    if let Some((testimony, ours)) = call.observation.testimony().zip(call.ours)
        && !testimony.accepted
    {
        judge
            .lookups
            .reverse
            .insert(testimony.source, testimony.pointers);
        let usage = SourceUse {
            to: call.server.to_owned(),
            target: call.target.clone(),
            matters: true,
        };
        return vec![judge.source(ours, testimony.source, usage)];
    }
    let is_refused = match call.observation.ending {
        Ending::Answered(status) => {
            status == Some(401)
                && matches!(call.protocol, None | Some(Protocol::Kubernetes))
                && call.observation.asked_for.is_some()
        }
        _ => true,
    };
    if !is_refused {
        loaded_trust::check(judge, call);
        return Vec::new();
    }
    let Some(ours) = call.ours else {
        // In a cluster, having no identity for a service is our own lack, and no fault of the server.
        let finding = call.protocol.is_none().then(|| required(call));
        return Vec::from_iter(finding.map(|finding| judge.state_once(call.server, finding)));
    };

    // With no bundle to go by, the certificate as its own root shows its own faults.
    let trust = call.trust.unwrap_or_else(|| {
        let (origin, roots) = (
            Origin::foreign(call.server),
            vec![judge.identity(ours).leaf().clone()],
        );
        judge.add_trust(Trust {
            origin,
            roots,
            revoked: None,
        })
    });
    let objections = judge.objections.len();
    let mut causes = judge.chain(ours, trust, Some(Purpose::Client));
    if call.trust.is_none() {
        // What other verifiers make of that pretence is of no interest.
        judge.objections.truncate(objections);
    }
    let was_silent = call.observation.ending == Ending::ClosedAfterHandshake;
    if let Some(source) = call
        .observation
        .source
        .filter(|_| was_silent && matches!(call.protocol, None | Some(Protocol::EtcdPeer)))
        && !accepts_source(
            judge.identity(ours).leaf(),
            source,
            &super::Lookups::default(),
        )
    {
        let usage = SourceUse {
            to: call.server.to_owned(),
            target: call.target.clone(),
            matters: true,
        };
        causes.push(judge.source(ours, source, usage));
    }
    if !causes.is_empty() {
        return causes;
    }
    if !was_silent && !call.estranged_by.is_empty() {
        return call.estranged_by.clone();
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
        Ending::Alert(Alert::UNKNOWN_CA | Alert(42)) | Ending::Answered(_)
    );
    let finding = match call.trust {
        Some(trust) if is_about_trust => not_loaded(judge, call, ours, trust),
        _ => refused(judge, call, ours),
    };
    vec![judge.state_once(call.server, finding)]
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
  .fix(format!("take the address from that line of {server}'s log, add it to {from}'s `extra-sans`, run `certspan issue`, and copy {from}'s folder to it"))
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
    finding.logged_as = match call.observation.ending {
        Ending::Alert(alert) => Some(alert.logged_as()),
        Ending::Answered(_) => Some("Unauthorized".into()),
        _ => Some("EOF".into()),
    };
    finding
        .about([call.server])
        .evidence("acceptable_cas", names)
}

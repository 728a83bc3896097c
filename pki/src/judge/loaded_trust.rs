//! `trust-not-loaded` and `revoked`, where a server accepted us: what it has loaded may still
//! differ from its files.

use super::advice::{IN_TURN, issue_and_copy};
use super::client_cert::Call;
use super::versions::{GRPC_ONLY_CRL, Support};
use super::{IdentityId, Judge, TrustId, reissue_fix};
use crate::base::text::{count, hex, list};
use crate::model::profile::Protocol;
use crate::report::{Code, Finding, Fix, Severity};
use crate::x509::{DistinguishedName, Purpose};

pub(super) fn check(judge: &mut Judge, call: &Call) {
    let findings = match (&call.observation.asked_for, call.ours.zip(call.trust)) {
        (None, _) => [asks_for_nothing(call), None],
        (Some(named), Some((ours, trust))) => [
            outlives_its_bundle(judge, call, ours, trust)
                .or_else(|| names_other_cas(judge, call, named, trust)),
            ignores_revocation(judge, call, ours, trust),
        ],
        (Some(_), None) => return,
    };
    for finding in findings.into_iter().flatten() {
        judge.state_once(call.server, finding.about([call.server]));
    }
}

fn asks_for_nothing(call: &Call) -> Option<Finding> {
    let (severity, consequence) = match call.protocol? {
        Protocol::EtcdClient => (
            Severity::Error,
            "anyone who reaches it can read and write etcd",
        ),
        Protocol::EtcdPeer => (
            Severity::Error,
            "anyone can speak to it as a member, and it cannot verify the members that it dials",
        ),
        _ => (Severity::Warning, "no caller is known to it by certificate"),
    };
    let finding = Finding::new(
        Code::TrustNotLoaded,
        severity,
        format!("{} asks for no client certificate", call.server),
    )
    .detail(format!(
        "it has no trusted CA at {}, so {consequence}",
        call.target
    ))
    .fix(format!(
        "once its callers have certificates, set its trusted CA file as the generated settings do, then restart {}; {IN_TURN}",
        call.server
    ));
    Some(finding)
}

/// A server that accepts what its bundle does not will stop doing so when it restarts.
fn outlives_its_bundle(
    judge: &mut Judge,
    call: &Call,
    ours: IdentityId,
    trust: TrustId,
) -> Option<Finding> {
    if judge.reaches_root(ours, trust, Purpose::Client) {
        return None;
    }
    let bundle = &judge.trust(trust).origin.name;
    let ours = &judge.identity(ours).origin.name;
    let finding = Finding::warning(
        Code::TrustNotLoaded,
        format!("{} trusts more than {bundle} does", call.server),
    )
    .detail(format!(
        "it accepted {ours}, and will refuse it once it restarts with that bundle"
    ))
    .fix("do not restart it yet: put that certificate's CA back in the bundle or, if it was dropped on purpose, replace the certificate first");
    Some(finding)
}

/// A server lists the CAs that it has loaded when it asks for a certificate.
fn names_other_cas(
    judge: &Judge,
    call: &Call,
    named: &[Vec<u8>],
    trust: TrustId,
) -> Option<Finding> {
    let trust = judge.trust(trust);
    let named: Vec<_> = named
        .iter()
        .map(|der| DistinguishedName::from_der(der))
        .collect();
    let on_disk: Vec<_> = trust.roots.iter().map(|ca| ca.subject()).collect();
    // etcd lists just its bundle. Others list several, so only a CA that is in none stands out.
    let is_etcd = call.protocol.is_some_and(Protocol::is_etcd);
    let is_out_of_place = |name: &DistinguishedName| is_etcd || was_dropped(judge, name);
    let lacking = list(on_disk.iter().filter(|name| !named.contains(name)));
    let surplus = list(
        named
            .iter()
            .filter(|name| !on_disk.contains(name) && is_out_of_place(name)),
    );
    if named.is_empty() || (lacking.is_empty() && surplus.is_empty()) {
        return None;
    }
    let mut finding = Finding::warning(
        Code::TrustNotLoaded,
        format!("{} has not loaded {}", call.server, trust.origin.name),
    );
    for (names, what) in [(lacking, "does not yet trust"), (surplus, "still trusts")] {
        if !names.is_empty() {
            finding = finding.detail(format!("at {} it {what} {names}", call.target));
        }
    }
    let otherwise = format!("put that bundle in place, and restart it; {IN_TURN}");
    Some(finding.fix(reissue_fix(&[&trust.origin.restarted()], &otherwise)))
}

/// Whether the store has a CA of this name that no node's bundle holds any more.
fn was_dropped(judge: &Judge, name: &DistinguishedName) -> bool {
    let bundles = judge
        .trusts
        .iter()
        .filter(|(trust, _)| trust.origin.folder.is_some());
    let mut trusted = bundles.clone().flat_map(|(trust, _)| &trust.roots);
    (judge.known.iter()).any(|ca| ca.certificate.subject() == name)
        && bundles.count() > 0
        && trusted.all(|ca| ca.subject() != name)
}

fn ignores_revocation(
    judge: &Judge,
    call: &Call,
    ours: IdentityId,
    trust: TrustId,
) -> Option<Finding> {
    let (ours, trust) = (judge.identity(ours), judge.trust(trust));
    let revoked = trust.revoked.as_ref()?;
    let version = judge.etcd.version_of(call.server);
    let reading = match call.observation.is_grpc_only() {
        true => GRPC_ONLY_CRL.support(version),
        false => Support::Works,
    };
    if !revoked.contains(ours.leaf()) {
        let serials = revoked.serials().count();
        let headline = format!(
            "{} accepts revoked clients: it ignores a list of {}",
            call.server,
            count(serials, "serial")
        );
        return (serials > 0 && reading == Support::Fails)
            .then(|| grpc_only(Finding::warning(Code::Revoked, headline), call));
    }
    let copy = issue_and_copy(&[&trust.origin]);
    let is_stores = copy.is_some();
    let copy = copy.unwrap_or_else(|| "give it the current revocation list".into());
    let finding = Finding::error(
        Code::Revoked,
        format!(
            "{} is revoked, but {} still accepts it",
            ours.origin.name, call.server
        ),
    )
    .evidence("serial", hex(ours.leaf().serial()))
    .fix(Fix::new(format!(
        "{copy}, which stops new connections if its settings name the list. To end those that are \
         open, or after adding that setting, restart {}; {IN_TURN}",
        call.server
    ), is_stores));
    Some(match reading {
        Support::Works => finding,
        _ => grpc_only(finding, call),
    })
}

/// No new list helps where none is read.
fn grpc_only(finding: Finding, call: &Call) -> Finding {
    let (server, releases) = (call.server, GRPC_ONLY_CRL.fails_in);
    finding
        .detail(format!(
            "{} speaks only gRPC, and etcd {releases} reads no revocation list on such a port",
            call.target
        ))
        .fix(format!(
            "see that {server} has the current list; then upgrade its etcd, or remove its \
             --listen-client-http-urls, and restart {server}; {IN_TURN}. Failing both, rotate the CA"
        ))
}

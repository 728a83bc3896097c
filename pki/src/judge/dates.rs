//! `expired`, `not-yet-valid` and `expires-soon`, each naming the certificate in the chain.

use std::time::Duration;

use super::advice::{IN_TURN, names};
use super::kubelet::{is_rotated, kubelet_renewal};
use super::{Explained, Identity, Judge, Refusal, ids, presenters, reissue_fix};
use crate::base::groups::Groups;
use crate::base::text::{count, list};
use crate::base::timestamp::{DAY, Timestamp, describe_span};
use crate::report::{Code, Finding};
use crate::x509::verify::FaultKind;
use crate::x509::{BACKDATE, Certificate};

/// When a certificate falls due: `renew_before` its end, or else for the last third of its life.
pub(crate) fn renewal_time(
    start: Timestamp,
    end: Timestamp,
    renew_before: Option<Duration>,
) -> Timestamp {
    let life = end.since(start.plus(BACKDATE));
    end.minus(renew_before.unwrap_or(life / 3))
}

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups =
        judge.by_offender(|kind| matches!(kind, FaultKind::Expired | FaultKind::NotYetValid));
    let is_far_ahead =
        |certificate: &Certificate| certificate.not_before().since(judge.at).as_secs() > DAY;
    let (ahead, others): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|(one, _)| is_far_ahead(one));
    let outside = (others.into_iter()).map(|(certificate, refusals)| {
        (
            outside_its_life(judge, certificate, &refusals),
            ids(&refusals),
        )
    });
    outside
        .chain(clock_behind(judge, ahead))
        .chain(due(judge).into_iter().map(|finding| (finding, Vec::new())))
        .collect()
}

/// One slow clock is one cause, however many certificates it puts in the future.
fn clock_behind(judge: &Judge, ahead: Vec<(&Certificate, Vec<Refusal>)>) -> Option<Explained> {
    let (latest, refusals) = ahead.iter().max_by_key(|(one, _)| one.not_before())?;
    let mut finding = outside_its_life(judge, latest, refusals);
    let more = ahead.len() - 1;
    let all: Vec<_> = ahead
        .into_iter()
        .flat_map(|(_, refusals)| refusals)
        .collect();
    if more > 0 {
        finding = finding.detail(format!(
            "it is the same with {}",
            count(more, "more certificate")
        ));
    }
    Some((finding.about(names(&presenters(&all))), ids(&all)))
}

fn outside_its_life(judge: &Judge, certificate: &Certificate, refusals: &[Refusal]) -> Finding {
    let (first, presenters) = (&refusals[0], presenters(refusals));
    let origin = judge.origin_of(certificate, first);
    let is_leaf = certificate == first.identity.leaf();
    let what = if is_leaf {
        origin.to_owned()
    } else {
        format!("the CA {} in {origin}", certificate.subject())
    };
    let (start, end) = (certificate.not_before(), certificate.not_after());
    let finding = if first.fault.kind == FaultKind::Expired {
        Finding::error(Code::Expired, format!("{what} expired {} ago", describe_span(judge.at.since(end))))
            .fix(match is_leaf {
                true => reissue_fix(&presenters, &renewal(&[first.identity])).after("if this host's clock is right,"),
                false => format!(
                    "if this host's clock is right, renew the CA with the same name and key, which keeps its leaves valid, \
                     put it in every bundle, and restart; {IN_TURN}. New leaves alone will not help, and a new key cuts \
                     off every member and client until it has new files"
                ).into(),
            })
    } else {
        let early = start.since(judge.at);
        Finding::error(Code::NotYetValid, format!("{what} is not valid for another {}", describe_span(early)))
            .fix(match early.as_secs() <= DAY {
                true => "compare this host's clock with the issuer's, whose clock or time zone may be wrong; then wait, or reissue",
                false => "if this host's clock is behind, fix it, and do not reissue; if it is right, the issuer's was ahead: correct that one, and reissue",
            })
    };
    let finding = finding.detail(format!(
        "it is valid from {start} to {end}; judged at {}",
        judge.at
    ));
    let finding = match is_leaf {
        true if certificate.is_ca() && presenters.len() > 1 => finding
            .detail(format!("it is in {}", list(names(&presenters))))
            .about(names(&presenters)),
        true => finding.about(names(&presenters)),
        false => finding
            .detail(format!("so Go refuses {}", list(names(&presenters))))
            .about([origin]),
    };
    (finding.logged_as(&first.fault.logged_as))
        .evidence("not_before", start)
        .evidence("not_after", end)
}

fn due(judge: &Judge) -> Vec<Finding> {
    let groups: Groups<_, _> = (judge.accepted())
        .filter(|(identity, _)| !identity.is_probe)
        .filter_map(|(identity, path)| {
            // On a tie the CA is to blame, since renewing the leaf would gain nothing.
            let first_to_end = path.iter().rev().min_by_key(|c| c.not_after())?;
            let is_leaf = first_to_end == identity.leaf() && !first_to_end.is_ca();
            let notice = notice(judge, identity, first_to_end, is_leaf);
            let key = (first_to_end.not_after(), (!is_leaf).then_some(first_to_end));
            (judge.at >= renewal_time(first_to_end.not_before(), first_to_end.not_after(), notice))
                .then_some((key, identity))
        })
        .collect();
    let explain = |((end, ca), due): ((Timestamp, Option<&Certificate>), Vec<&Identity>)| {
        let origins = Vec::from_iter(due.iter().map(|identity| &identity.origin));
        let (left, leaves) = (describe_span(end.since(judge.at)), list(names(&origins)));
        let finding = match ca {
            None => Finding::warning(Code::ExpiresSoon, format!("{leaves}: {left} left"))
                .about(names(&origins))
                .fix(reissue_fix(&origins, &match due.iter().all(|one| is_rotated(&one.origin.name)) {
                    true => format!("the kubelet should have renewed it by now, and its log says why it has not. Failing that, {}", renewal(&due)),
                    false => renewal(&due),
                })),
            Some(ca) => Finding::warning(Code::ExpiresSoon, format!("the CA {} has {left} left", ca.subject()))
                .detail(format!("renewing leaves cannot extend {leaves}"))
                .about(judge.known.iter().find(|known| known.certificate == *ca).map(|known| &known.origin))
                .fix("before then, renew the CA with the same name and key, or rotate it: everyone must trust both CAs before any leaf changes. For a store's CA, `certspan ca rotate` does that with no downtime"),
        };
        finding
            .detail(format!("it expires at {end}"))
            .evidence("not_after", end)
    };
    groups.into_iter().map(explain).collect()
}

/// How long before its end `certificate` is due. None is the last third of its life.
fn notice(
    judge: &Judge,
    identity: &Identity,
    certificate: &Certificate,
    is_leaf: bool,
) -> Option<Duration> {
    let life = certificate.not_after().since(certificate.not_before());
    let is_foreign = identity.origin.folder.is_none();
    match judge.renew_before() {
        _ if is_leaf && is_rotated(&identity.origin.name) => Some(FOREIGN_NOTICE.min(life / 10)),
        // The cluster file's notice was not chosen for another tool's short-lived certificate.
        Some(given) if !is_foreign || given <= life - life / 3 => Some(given),
        _ if !is_leaf => Some(CA_NOTICE.min(life / 3)),
        _ => Some(FOREIGN_NOTICE).filter(|notice| is_foreign && *notice < life / 3),
    }
}

/// How to renew leaves that are not the store's.
fn renewal(leaves: &[&Identity]) -> String {
    let fixes = (leaves.iter()).map(|one| kubelet_renewal(&one.origin.name, one.leaf()));
    let first = (fixes.collect::<Option<Vec<_>>>()).and_then(|fixes| fixes.into_iter().next());
    first.unwrap_or_else(|| "renew it".into())
}

/// A year is time enough to rotate a CA; a third of ten years would be noise.
const CA_NOTICE: Duration = Duration::from_secs(365 * DAY);

/// Other tools renew late and by their own rules. A life of under 90 days gets less notice.
const FOREIGN_NOTICE: Duration = Duration::from_secs(30 * DAY);

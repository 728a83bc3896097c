//! Go's verdict on a certificate chain, and every cause of a refusal.
//!
//! [`path`] finds candidate paths and [`policy`] finds the faults of one. The verdict comes from a
//! search that prunes, orders and counts as Go's does. Only when that fails does a second, forgiving
//! search look for the path that the user meant.

mod certificate_policies;
mod fault;
mod host;
mod name_constraints;
mod others;
mod path;
mod policy;

pub(crate) use fault::{Constraint, Fault, FaultKind};
pub(crate) use host::{covers, verify_host};
pub(crate) use others::{Objection, ROOT_NOT_TRUSTED, STRICT_OPENSSL, host_objection, objections};

use std::cmp::Reverse;

use crate::base::timestamp::Timestamp;
use crate::x509::{Certificate, Purpose};
use path::{Path, Pools};

#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict {
    /// Leaf to anchor: the accepted path that lasts longest, or the most useful failed one.
    pub(crate) path: Vec<Certificate>,
    /// Empty if and only if Go accepts.
    pub(crate) faults: Vec<Fault>,
    /// The other paths that Go accepts.
    other_paths: Vec<Vec<Certificate>>,
}

/// Judges `chain`, leaf first as it is presented. An empty chain has nothing to judge.
pub(crate) fn verify(
    chain: &[Certificate],
    roots: &[Certificate],
    purpose: Option<Purpose>,
    at: Timestamp,
) -> Verdict {
    let Some((leaf, intermediates)) = chain.split_first() else {
        return Verdict::default();
    };
    let pools = Pools {
        roots,
        intermediates,
    };
    let judge = |path: Path<'_>| Verdict {
        faults: policy::faults(&path, &pools, purpose, at),
        path: path.certificates.into_iter().cloned().collect(),
        other_paths: Vec::new(),
    };

    let strict = pools.search(
        leaf,
        |certificate| certificate.go_parse_error().is_none(),
        |path, issuer, is_root| policy::may_extend(path, issuer, is_root, at),
    );
    let anchored = strict.paths.into_iter().filter(|path| path.is_anchored);
    let mut accepted: Vec<_> = anchored
        .map(judge)
        .filter(|verdict| verdict.faults.is_empty())
        .collect();
    accepted.sort_by_key(|verdict| (verdict.expiry(), Reverse(verdict.path.len())));
    let accepted = accepted.pop().map(|best| Verdict {
        other_paths: accepted.into_iter().map(|other| other.path).collect(),
        ..best
    });

    let mut verdict = accepted.unwrap_or_else(|| {
        let forgiving = pools.search(
            leaf,
            |_| true,
            |path, issuer, _| {
                path.last()
                    .is_some_and(|child| policy::is_likely_issuer(child, issuer))
            },
        );
        let mut verdict = (forgiving.paths.into_iter())
            .map(|path| (!path.is_anchored, judge(path)))
            .min_by_key(|(is_adrift, verdict)| {
                (*is_adrift, verdict.faults.len(), Reverse(verdict.expiry()))
            })
            .map(|(_, verdict)| verdict)
            .unwrap_or_default();
        if strict.is_spent || verdict.faults.is_empty() {
            verdict.faults.retain(|fault| !fault.kind.is_untrusted());
            verdict
                .faults
                .push(Fault::new(FaultKind::BudgetSpent, leaf, BUDGET_SPENT));
        }
        verdict
    });

    // A handshake parses all that is presented, needed or not.
    for certificate in intermediates {
        if let Some(error) = certificate.go_parse_error()
            && !verdict.path.contains(certificate)
        {
            verdict
                .faults
                .push(Fault::new(FaultKind::Malformed, certificate, error));
        }
    }
    verdict
}

impl Verdict {
    /// When the first certificate of the path expires.
    pub(crate) fn expiry(&self) -> Option<Timestamp> {
        self.path.iter().map(Certificate::not_after).min()
    }
}

const BUDGET_SPENT: &str =
    "x509: signature check attempts limit reached while verifying certificate chain";

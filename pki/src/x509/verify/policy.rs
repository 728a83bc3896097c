//! What Go demands of a path, and its words for each breach.

use super::path::{self, Path, Pools};
use super::{Constraint, Fault, FaultKind, certificate_policies, name_constraints};
use crate::base::timestamp::Timestamp;
use crate::x509::crypto::{KeyKind, SignatureError, SignatureScheme};
use crate::x509::{Certificate, NewRule, Purpose, SignatureAlgorithm};

/// Every fault of a path, leaf first.
pub(super) fn faults(
    path: &Path<'_>,
    pools: &Pools<'_>,
    purpose: Option<Purpose>,
    at: Timestamp,
) -> Vec<Fault> {
    let chain = &path.certificates[..];
    let mut faults = Vec::new();
    for (depth, certificate) in chain.iter().enumerate() {
        let is_root = path.is_anchored && depth > 0 && depth == chain.len() - 1;
        own_faults(certificate, is_root, at, &mut faults);
        if depth > 0 {
            issuer_faults(&chain[..depth], certificate, is_root, &mut faults);
        }
        if let Some(purpose) = purpose.filter(|purpose| !certificate.allows(*purpose)) {
            let kind = match depth {
                0 => FaultKind::UsageMissing(purpose),
                _ => FaultKind::IssuerConstraint(Constraint::Usage(purpose)),
            };
            faults.push(Fault::new(kind, certificate, INCOMPATIBLE_USAGE));
        }
        for detail in name_constraints::breaches(certificate, &chain[..depth]) {
            let logged_as = format!("{NAME_NOT_AUTHORIZED}: {detail}");
            let kind = FaultKind::IssuerConstraint(Constraint::Name(detail));
            faults.push(Fault::new(kind, certificate, logged_as));
        }
    }
    if !path.is_anchored {
        faults.push(untrusted(chain[chain.len() - 1], pools.roots));
    } else if let Some(offender) = certificate_policies::unmet(chain) {
        let kind = FaultKind::IssuerConstraint(Constraint::Policy);
        faults.push(Fault::new(kind, offender, INVALID_POLICIES));
    }
    faults
}

/// Whether Go would go on from `path` to `issuer`.
pub(super) fn may_extend(
    path: &[&Certificate],
    issuer: &Certificate,
    is_root: bool,
    at: Timestamp,
) -> bool {
    let mut faults = Vec::new();
    own_faults(issuer, is_root, at, &mut faults);
    issuer_faults(path, issuer, is_root, &mut faults);
    faults.is_empty() && path[path.len() - 1].is_signed_by(issuer)
}

/// Whether `issuer` signed `child`; where that cannot be checked, whether nothing says otherwise.
pub(super) fn is_likely_issuer(child: &Certificate, issuer: &Certificate) -> bool {
    let key_ids = child.authority_key_id().zip(issuer.subject_key_id());
    match child.check_signature(issuer.public_key()) {
        Ok(()) => true,
        Err(error) if error == SignatureError::Unsupported || is_tiny(issuer) => {
            key_ids.is_none_or(|(wanted, held)| wanted == held)
        }
        Err(_) => false,
    }
}

fn own_faults(certificate: &Certificate, is_root: bool, at: Timestamp, faults: &mut Vec<Fault>) {
    let mut add = |kind, logged_as: &str| faults.push(Fault::new(kind, certificate, logged_as));
    if let Some(error) = certificate.go_parse_error() {
        // A pool drops what it cannot parse, and says nothing.
        add(
            FaultKind::Malformed,
            if is_root { UNKNOWN_AUTHORITY } else { error },
        );
    }
    let oids = certificate.extensions().unhandled_critical.clone();
    if !oids.is_empty() {
        add(
            FaultKind::UnhandledCritical { oids },
            "x509: unhandled critical extension",
        );
    }
    faults.extend(date_fault(certificate, at));
}

/// Whether `at` is outside a certificate's life, both ends of which are inside.
fn date_fault(certificate: &Certificate, at: Timestamp) -> Option<Fault> {
    let (kind, relation, bound) = match (certificate.not_before(), certificate.not_after()) {
        (start, _) if at < start => (FaultKind::NotYetValid, "before", start),
        (_, end) if at > end => (FaultKind::Expired, "after", end),
        _ => return None,
    };
    let logged_as = format!("{OUT_OF_DATE}: current time {at} is {relation} {bound}");
    Some(Fault::new(kind, certificate, logged_as))
}

fn issuer_faults(
    below: &[&Certificate],
    issuer: &Certificate,
    is_root: bool,
    faults: &mut Vec<Fault>,
) {
    let extensions = issuer.extensions();
    let is_unreadable = issuer.go_parse_error().is_some() && issuer.only_new_rules().is_empty();
    let mut add = |constraint, logged_as: &str| {
        faults.push(Fault::new(
            FaultKind::IssuerConstraint(constraint),
            issuer,
            logged_as,
        ));
    };
    // Only a root may be too old to have basic constraints.
    if extensions.is_ca.is_none() && is_unreadable {
        // Its basic constraints may be in the part that cannot be read.
    } else if !issuer.is_ca() && issuer.version() == 3 {
        add(Constraint::NotCa, &hinted(CANNOT_SIGN, issuer));
    } else if !issuer.is_ca() && !is_root {
        add(
            Constraint::NotCa,
            "x509: certificate is not authorized to sign other certificates",
        );
    } else if !extensions.allows_cert_sign() {
        add(Constraint::NoCertSign, &hinted(CANNOT_SIGN, issuer));
    }
    let found = below.len() - 1;
    if let Some(allowed) = extensions.path_length.filter(|allowed| found > *allowed) {
        let logged_as = "x509: too many intermediates for path length constraint";
        add(Constraint::PathLength { allowed, found }, logged_as);
    }

    let child = below[found];
    let algorithm = child.signature_algorithm();
    let hint = match issuer.public_key().kind() {
        _ if algorithm.is_weak() => {
            format!("x509: cannot verify signature: insecure algorithm {algorithm}")
        }
        KeyKind::Rsa { bits } if is_tiny(issuer) => format!(
            "crypto/rsa: {bits}-bit keys are insecure (see \
             https://go.dev/pkg/crypto/rsa#hdr-Minimum_key_size)"
        ),
        KeyKind::Ecdsa(_) | KeyKind::Rsa { .. } | KeyKind::Ed25519
            if algorithm != SignatureAlgorithm::Unknown =>
        {
            return;
        }
        // A key that does not parse is a fault already.
        _ if is_unreadable => return,
        _ => "x509: cannot verify signature: algorithm unimplemented".into(),
    };
    let mut fault = Fault::new(FaultKind::WeakSignature, child, hinted(&hint, issuer));
    if is_tiny(issuer) && !algorithm.is_weak() && algorithm != SignatureAlgorithm::Unknown {
        fault.new_rules.push(NewRule::ShortRsaKey);
    }
    faults.push(fault);
}

fn is_tiny(issuer: &Certificate) -> bool {
    matches!(issuer.public_key().kind(), KeyKind::Rsa { bits: ..1024 })
}

fn untrusted(top: &Certificate, roots: &[Certificate]) -> Fault {
    let namesakes = path::candidates(top, roots, |root| !top.is_signed_by(root));
    let Some(trusted) = namesakes.first() else {
        return Fault::new(FaultKind::UnknownIssuer, top, UNKNOWN_AUTHORITY);
    };
    let (wanted, failure) = match top.signature_algorithm() {
        SignatureAlgorithm::Scheme(SignatureScheme::Ecdsa(_)) => {
            ("ECDSA", "x509: ECDSA verification failure")
        }
        SignatureAlgorithm::Scheme(SignatureScheme::Ed25519) => {
            ("Ed25519", "x509: Ed25519 verification failure")
        }
        _ => ("RSA", "crypto/rsa: verification error"),
    };
    let held = match trusted.public_key().kind() {
        KeyKind::Ecdsa(_) => "*ecdsa.PublicKey",
        KeyKind::Ed25519 => "ed25519.PublicKey",
        _ => "*rsa.PublicKey",
    };
    let hint = match top.check_signature(trusted.public_key()) {
        Err(SignatureError::OtherKind) => &format!(
            "x509: signature algorithm specifies an {wanted} public key, but have public key of \
             type {held}"
        ),
        _ => failure,
    };
    let logged_as = hinted(hint, trusted);
    let trusted = (*trusted).clone();
    Fault::new(FaultKind::KeyDiffers { trusted }, top, logged_as)
}

fn hinted(hint: &str, candidate: &Certificate) -> String {
    let subject = candidate.subject();
    let name = (subject.common_name().filter(|name| !name.is_empty()))
        .or_else(|| subject.organizations().first().copied())
        .unwrap_or("serial:...");
    format!(
        "{UNKNOWN_AUTHORITY} (possibly because of {hint:?} while trying to verify candidate \
         authority certificate {name:?})"
    )
}

const UNKNOWN_AUTHORITY: &str = "x509: certificate signed by unknown authority";
const CANNOT_SIGN: &str =
    "x509: invalid signature: parent certificate cannot sign this kind of certificate";
const OUT_OF_DATE: &str = "x509: certificate has expired or is not yet valid";
const INCOMPATIBLE_USAGE: &str = "x509: certificate specifies an incompatible key usage";
const NAME_NOT_AUTHORIZED: &str =
    "x509: a root or intermediate certificate is not authorized to sign for this name";
const INVALID_POLICIES: &str =
    "x509: no valid chains built: 1 candidate chains with invalid policies";

//! What `X509_V_FLAG_X509_STRICT` adds in OpenSSL's `check_extensions`. Python sets it from 3.13 on.

use super::{KEY_CERT_SIGN, Place, Rule};
use crate::x509::{Certificate, Purpose};

pub(crate) const STRICT_OPENSSL: &[&str] = &["Python 3.13's strict OpenSSL"];

/// In a cluster Python is only ever a client. OpenSSL spares a leaf that is its own anchor.
pub(super) fn rules(path: &[Certificate], purpose: Option<Purpose>) -> &'static [Rule] {
    match path.len() > 1 && purpose != Some(Purpose::Client) {
        true => &RULES,
        false => &[],
    }
}

static RULES: [Rule; 9] = [
    Rule {
        by: STRICT_OPENSSL,
        reason: "is a CA without a keyUsage extension",
        fix: "reissue it with keyUsage=critical,keyCertSign,cRLSign",
        applies: |at| at.certificate.is_ca() && at.certificate.extensions().key_usage.is_none(),
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "is a CA whose basic constraints are not critical",
        fix: "reissue it with basicConstraints=critical,CA:TRUE",
        applies: |at| at.certificate.is_ca() && !at.has_critical(&[BASIC_CONSTRAINTS]),
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "is a CA without a subject key identifier",
        fix: "reissue it with subjectKeyIdentifier=hash, and then its leaves",
        applies: |at| at.certificate.is_ca() && at.certificate.subject_key_id().is_none(),
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "is a root without basic constraints",
        fix: "reissue it as version 3, with basic constraints, a key usage and a key identifier",
        applies: |at| !at.is_leaf() && !at.certificate.is_ca(),
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "has no authority key identifier",
        fix: "reissue it with authorityKeyIdentifier=keyid",
        // Where the issuer has no identifier to name, that is the cause.
        applies: |at| {
            at.certificate.version() == 3
                && at.certificate.authority_key_id().is_none()
                && at.issuer.is_some_and(|ca| ca.subject_key_id().is_some())
        },
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "is no CA, but has certSign or a path length",
        fix: "reissue it without them",
        applies: |at| {
            let extensions = at.certificate.extensions();
            !at.certificate.is_ca() && (may_sign(at) || extensions.path_length.is_some())
        },
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "has a path length, but its key usage lacks certSign",
        fix: "reissue it without the path length",
        applies: |at| {
            let extensions = at.certificate.extensions();
            let is_limited = extensions.path_length.is_some() && extensions.key_usage.is_some();
            at.certificate.is_ca() && is_limited && !may_sign(at)
        },
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "is a CA with an empty name",
        fix: "use a CA that has a name",
        applies: |at| at.certificate.is_ca() && has_no_name(at),
    },
    Rule {
        by: STRICT_OPENSSL,
        reason: "has an empty subject, and no critical SANs in its place",
        fix: "reissue it with a common name",
        applies: |at| !at.certificate.is_ca() && has_no_name(at) && !at.has_critical(&[SANS]),
    },
];

fn may_sign(at: &Place<'_>) -> bool {
    (at.certificate.extensions().key_usage).is_some_and(|bits| bits & KEY_CERT_SIGN != 0)
}

fn has_no_name(at: &Place<'_>) -> bool {
    at.certificate.subject().der() == b"\x30\0"
}

const SANS: u8 = 17;
const BASIC_CONSTRAINTS: u8 = 19;

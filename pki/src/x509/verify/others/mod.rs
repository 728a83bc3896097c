//! Where Go 1.19, OpenSSL 3, Python or rustls would not agree with current Go.
//!
//! The end-to-end tests hold each rule against the real verifier.

mod strict;

pub(crate) use strict::STRICT_OPENSSL;

use super::{Verdict, name_constraints};
use crate::base::name::Host;
use crate::x509::crypto::{Curve, Hash, KeyKind, SignatureScheme};
use crate::x509::{Certificate, Purpose, SignatureAlgorithm, Subtrees};

/// Why some verifiers refuse a path that Go accepts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Objection {
    pub(crate) by: &'static [&'static str],
    pub(crate) certificate: Certificate,
    /// It reads on from the certificate's name.
    pub(crate) reason: &'static str,
    pub(crate) fix: &'static str,
}

pub(crate) const ROOT_NOT_TRUSTED: &str = "is an intermediate, trusted without its root";

/// The objections that no other path escapes.
pub(crate) fn objections(verdict: &Verdict, purpose: Option<Purpose>) -> Vec<Objection> {
    let mut found = objections_to(&verdict.path, purpose);
    for path in &verdict.other_paths {
        let there = objections_to(path, purpose);
        let objects = |verifier| {
            there
                .iter()
                .any(|objection| objection.by.contains(verifier))
        };
        found.retain(|objection| objection.by.iter().all(objects));
    }
    found
}

fn objections_to(path: &[Certificate], purpose: Option<Purpose>) -> Vec<Objection> {
    let mut found = Vec::new();
    let strict = strict::rules(path, purpose);
    for (depth, certificate) in path.iter().enumerate() {
        let place = Place {
            certificate,
            below: &path[..depth],
            issuer: path.get(depth + 1),
            purpose,
        };
        let broken = (RULES.iter().chain(strict)).filter(|rule| (rule.applies)(&place));
        found.extend(broken.map(|rule| Objection {
            by: rule.by,
            certificate: certificate.clone(),
            reason: rule.reason,
            fix: rule.fix,
        }));
    }
    found
}

/// `leaf` covers `host` to Go's satisfaction.
pub(crate) fn host_objection(leaf: &Certificate, host: &Host) -> Option<Objection> {
    let reason = match host {
        Host::Ip(address) if !leaf.ip_addresses().contains(address) => {
            "covers the address only as an IPv4-mapped IPv6 address"
        }
        Host::Name(name)
            if name.as_str().matches('.').count() == 1
                && !leaf
                    .dns_names()
                    .iter()
                    .any(|san| san.eq_ignore_ascii_case(name.as_str())) =>
        {
            "covers the name only by a wildcard over a whole top-level domain"
        }
        _ => return None,
    };
    Some(Objection {
        by: &[OPENSSL, RUSTLS],
        certificate: leaf.clone(),
        reason,
        fix: "reissue it with the name or the four-byte address itself",
    })
}

/// A certificate in its path.
struct Place<'a> {
    certificate: &'a Certificate,
    below: &'a [Certificate],
    issuer: Option<&'a Certificate>,
    purpose: Option<Purpose>,
}

struct Rule {
    by: &'static [&'static str],
    reason: &'static str,
    fix: &'static str,
    applies: fn(&Place<'_>) -> bool,
}

const OLD_GO: &str = "Go 1.19";
const OPENSSL: &str = "OpenSSL";
const RUSTLS: &str = "rustls";
const RUSTLS_ON_RING: &str = "rustls on ring";

const RULES: [Rule; 20] = [
    Rule {
        by: &["Go's TLS handshake"],
        reason: "has a key of a kind or size that crypto/tls does not use",
        fix: "replace the key with one on P-256, or with RSA of 2048 to 4096 bits",
        applies: |at| {
            at.is_leaf()
                && !matches!(
                    at.key(),
                    KeyKind::Rsa { bits: 1024..=8192 }
                        | KeyKind::Ecdsa(Curve::P256 | Curve::P384 | Curve::P521)
                        | KeyKind::Ed25519
                )
        },
    },
    Rule {
        by: &[RUSTLS],
        reason: "is a CA, used as a leaf",
        fix: "issue a leaf under it, and present that",
        applies: |at| at.is_leaf() && at.certificate.is_ca(),
    },
    Rule {
        by: &[RUSTLS],
        reason: "is older than X.509 version 3",
        fix: "reissue it with extensions; `openssl x509 -req` adds none unless told to",
        applies: |at| at.is_leaf() && at.certificate.version() < 3,
    },
    Rule {
        by: &[OPENSSL, RUSTLS],
        reason: "is trusted directly, and its issuer is not",
        fix: "trust the root that it chains to",
        applies: |at| at.is_leaf() && at.is_anchor() && !at.certificate.is_self_issued(),
    },
    Rule {
        by: &[OPENSSL],
        reason: ROOT_NOT_TRUSTED,
        fix: "add its root to the bundle, or have OpenSSL clients allow partial chains",
        applies: |at| !at.is_leaf() && at.is_anchor() && !at.certificate.is_self_issued(),
    },
    Rule {
        by: &[OPENSSL],
        reason: "names another key identifier than its issuer has",
        fix: "reissue it under the CA certificate that is trusted now",
        applies: |at| {
            let itself = Some(at.certificate).filter(|own| !at.is_leaf() && own.is_self_issued());
            let held = at.issuer.or(itself).and_then(Certificate::subject_key_id);
            (at.certificate.authority_key_id().zip(held)).is_some_and(|(named, held)| named != held)
        },
    },
    Rule {
        by: &[OPENSSL, RUSTLS],
        reason: "has an RSA key of under 2048 bits",
        fix: "replace the key",
        applies: |at| matches!(at.key(), KeyKind::Rsa { bits: ..2048 }),
    },
    Rule {
        by: &[RUSTLS],
        reason: "has a P-224 key",
        fix: "replace the key with one on P-256",
        applies: |at| at.key() == KeyKind::Ecdsa(Curve::P224),
    },
    Rule {
        by: &[RUSTLS_ON_RING],
        reason: "has a P-521 key",
        fix: "use P-256 or P-384, or build those clients on aws-lc-rs",
        applies: |at| at.key() == KeyKind::Ecdsa(Curve::P521),
    },
    Rule {
        by: &[RUSTLS_ON_RING],
        reason: "is signed with ECDSA and SHA-512",
        fix: "reissue it with SHA-256 or SHA-384",
        applies: |at| {
            let sha512 = SignatureAlgorithm::Scheme(SignatureScheme::Ecdsa(Hash::Sha512));
            at.certificate.signature_algorithm() == sha512
                && (at.issuer)
                    .is_some_and(|ca| ca.public_key().kind() != KeyKind::Ecdsa(Curve::P521))
        },
    },
    Rule {
        by: &[OPENSSL, RUSTLS],
        reason: "allows this use only through anyExtendedKeyUsage, or an empty list",
        fix: "reissue it with serverAuth and clientAuth spelt out",
        applies: |at| (at.is_leaf() || !at.is_anchor()) && at.lacks_explicit_usage(),
    },
    Rule {
        by: &[OPENSSL],
        reason: "allows this use only through anyExtendedKeyUsage, or an empty list",
        fix: "reissue it without an extended key usage",
        applies: |at| !at.is_leaf() && at.is_anchor() && at.lacks_explicit_usage(),
    },
    Rule {
        by: &[OPENSSL],
        reason: "has a key usage that does not allow this use",
        fix: "reissue it with digitalSignature if it is a leaf, or certSign if it is a CA",
        applies: |at| {
            let wanted = match (at.is_leaf(), at.purpose) {
                (false, _) => KEY_CERT_SIGN,
                (true, Some(Purpose::Client)) => DIGITAL_SIGNATURE | KEY_AGREEMENT,
                (true, _) => DIGITAL_SIGNATURE | KEY_AGREEMENT | KEY_ENCIPHERMENT,
            };
            (at.certificate.extensions().key_usage).is_some_and(|bits| bits & wanted == 0)
        },
    },
    Rule {
        by: &[OLD_GO],
        reason: "has a SAN that its own name constraints forbid",
        fix: "reissue it without SANs",
        applies: |at| {
            !at.is_leaf()
                && !name_constraints::breaches(at.certificate, &[at.certificate]).is_empty()
        },
    },
    Rule {
        by: &[OLD_GO],
        reason: "has critical policy constraints or mappings",
        fix: "reissue it without them",
        applies: |at| at.has_critical(&POLICY_RULES),
    },
    Rule {
        by: &[RUSTLS],
        reason: "has a critical policy extension",
        fix: "reissue it with that extension not critical",
        applies: |at| {
            (at.is_leaf() || !at.is_anchor())
                && (at.has_critical(&POLICY_RULES) || at.has_critical(&[POLICIES]))
        },
    },
    Rule {
        by: &[RUSTLS],
        reason: "constrains directory names, which Go ignores",
        fix: "constrain only DNS names and addresses",
        applies: |at| !at.is_leaf() && at.constrains(|rules| rules.has_directory_names),
    },
    Rule {
        by: &[RUSTLS],
        reason: "constrains the e-mail addresses or URIs that a certificate below it has",
        fix: "constrain only DNS names and addresses",
        applies: |at| {
            at.below.iter().map(Certificate::extensions).any(|names| {
                (!names.emails.is_empty() && at.constrains(|rules| !rules.emails.is_empty()))
                    || (!names.uris.is_empty() && at.constrains(|rules| !rules.uris.is_empty()))
            })
        },
    },
    Rule {
        by: &[OPENSSL, RUSTLS],
        reason: "has a date without seconds, or with a time zone",
        fix: "reissue it with dates in UTC",
        applies: |at| (at.is_leaf() || !at.is_anchor()) && at.certificate.has_unusual_dates(),
    },
    Rule {
        by: &[RUSTLS],
        reason: "is a root of X.509 version 2",
        fix: "reissue it as version 3, with the same name and key",
        applies: |at| !at.is_leaf() && at.certificate.version() == 2,
    },
];

impl Place<'_> {
    fn is_leaf(&self) -> bool {
        self.below.is_empty()
    }

    fn is_anchor(&self) -> bool {
        self.issuer.is_none()
    }

    fn key(&self) -> KeyKind {
        self.certificate.public_key().kind()
    }

    fn lacks_explicit_usage(&self) -> bool {
        (self.certificate.extensions().usages).is_some_and(|usages| match self.purpose {
            Some(Purpose::Server) => !usages.server,
            Some(Purpose::Client) => !usages.client,
            None => usages.any && !usages.server && !usages.client,
        })
    }

    fn constrains(&self, test: fn(&Subtrees) -> bool) -> bool {
        (self.certificate.extensions().name_constraints.as_ref())
            .is_some_and(|rules| test(&rules.permitted) || test(&rules.excluded))
    }

    fn has_critical(&self, arcs: &[u8]) -> bool {
        let critical = &self.certificate.extensions().critical;
        critical.iter().any(|arc| arcs.contains(arc))
    }
}

const POLICIES: u8 = 32;
const POLICY_RULES: [u8; 3] = [33, 36, 54];

const DIGITAL_SIGNATURE: u16 = 0x8000;
const KEY_ENCIPHERMENT: u16 = 0x2000;
const KEY_AGREEMENT: u16 = 0x0800;
const KEY_CERT_SIGN: u16 = 0x0400;

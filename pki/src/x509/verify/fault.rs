//! The reasons for which Go refuses a chain.

use std::fmt;

use crate::base::text;
use crate::x509::{Certificate, NewRule, Purpose};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    /// The offender.
    pub(crate) certificate: Certificate,
    /// What Go says when this is the only fault.
    pub(crate) logged_as: String,
    /// The rules of later Go releases that are its only cause; none if every release refuses.
    pub(crate) new_rules: Vec<NewRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FaultKind {
    /// Go does not parse it.
    Malformed,
    UnhandledCritical {
        oids: Vec<String>,
    },
    Expired,
    NotYetValid,
    /// Of the leaf.
    UsageMissing(Purpose),
    /// The offender is the issuer.
    IssuerConstraint(Constraint),
    /// The offender's signature is SHA-1 or MD5, or of a kind that Go does not implement.
    WeakSignature,
    /// A trusted CA has the name of the offender's issuer, but another key.
    KeyDiffers {
        trusted: Certificate,
    },
    /// The offender is the last certificate that the presented ones lead to.
    UnknownIssuer,
    /// Go gives up after 100 signature checks.
    BudgetSpent,
}

/// Why an issuer may not sign what it signed. It reads on from the issuer's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constraint {
    NotCa,
    NoCertSign,
    PathLength {
        allowed: usize,
        found: usize,
    },
    Usage(Purpose),
    /// In Go's words.
    Name(String),
    Policy,
}

impl Fault {
    pub(super) fn new(
        kind: FaultKind,
        offender: &Certificate,
        logged_as: impl Into<String>,
    ) -> Self {
        let new_rules = match kind {
            FaultKind::Malformed => offender.only_new_rules().to_vec(),
            _ => Vec::new(),
        };
        Self {
            kind,
            new_rules,
            certificate: offender.clone(),
            logged_as: logged_as.into(),
        }
    }
}

impl FaultKind {
    /// Whether the chain reaches no trusted CA.
    pub(crate) fn is_untrusted(&self) -> bool {
        matches!(self, Self::KeyDiffers { .. } | Self::UnknownIssuer)
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotCa => f.write_str("is not a CA: its basic constraints do not say CA:TRUE"),
            Self::NoCertSign => {
                f.write_str("may not sign certificates: its key usage lacks certSign")
            }
            Self::PathLength { allowed, found } => write!(
                f,
                "allows {} below it, but the path has {found}",
                text::count(*allowed, "intermediate")
            ),
            Self::Usage(purpose) => write!(f, "has an extended key usage without {purpose}"),
            Self::Name(detail) => write!(f, "has name constraints: {}", text::printable(detail)),
            Self::Policy => f.write_str("sets policy rules that the chain does not meet"),
        }
    }
}

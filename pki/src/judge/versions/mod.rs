//! Where releases of etcd, and of the Go that builds it, differ.
//!
//! A Go release's rule reaches etcd when etcd's `go.mod` moves to that release. Distributions keep
//! older defaults for longer, so for some versions the number alone does not tell.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::{IdentityId, TrustId};
use crate::base::error::Error;
use crate::x509::NewRule;

/// One row of the table.
pub(super) struct Difference {
    /// The first Go release that refuses it, if Go is the cause.
    pub(super) go: Option<&'static str>,
    works: &'static [Range<EtcdVersion>],
    fails: &'static [Range<EtcdVersion>],
    /// Reads on from "etcd".
    pub(super) fails_in: &'static str,
}

/// `checkCRL` went from Go's `ParseCRL`, which takes PEM too, to `ParseRevocationList`.
pub(super) const PEM_CRL: Difference = Difference {
    go: None,
    works: &[FIRST..v(3, 6, 0)],
    fails: &[v(3, 6, 0)..LAST],
    fails_in: "3.6 and later",
};

/// A client port that `--listen-client-http-urls` leaves to gRPC reads no CRL: GHSA-3wh4-j44w-pg92.
#[cfg(feature = "net")]
pub(super) const GRPC_ONLY_CRL: Difference = Difference {
    go: None,
    works: &[v(3, 5, 32)..v(3, 6, 0), v(3, 6, 13)..LAST],
    fails: &[FIRST..v(3, 5, 32), v(3, 6, 0)..v(3, 6, 13)],
    fails_in: "before 3.5.32 and 3.6.13",
};

/// `x509.ParseCertificate`: a negative serial, or a critical key identifier or AIA extension.
const STRICTER_PARSER: Difference = Difference {
    go: Some("1.23"),
    works: &[FIRST..v(3, 4, 36), v(3, 5, 0)..v(3, 5, 19)],
    fails: &[v(3, 6, 0)..LAST],
    fails_in: "3.6 and later, and some builds from 3.4.36 and 3.5.19 on",
};

/// `crypto/rsa`: a key of under 1024 bits.
const SHORT_RSA_KEY: Difference = Difference {
    go: Some("1.24"),
    works: &[
        FIRST..v(3, 4, 36),
        v(3, 5, 0)..v(3, 5, 23),
        v(3, 6, 0)..v(3, 6, 5),
    ],
    fails: &[v(3, 6, 5)..LAST],
    fails_in: "3.6.5 and later, and some builds from 3.4.36 and 3.5.23 on",
};

/// `MemberUpdate` on a learner lists it as a voter, while raft keeps a learner.
pub(super) const LEARNER_UPDATE: Difference = Difference {
    go: None,
    works: &[v(3, 5, 31)..v(3, 6, 0), v(3, 6, 12)..LAST],
    fails: &[FIRST..v(3, 5, 31), v(3, 6, 0)..v(3, 6, 12)],
    fails_in: "before 3.5.31 and 3.6.12",
};

/// A change of members can panic, since the v2 and v3 stores each hold a member list.
pub(super) const MEMBER_CHANGE: Difference = Difference {
    go: None,
    works: &[FIRST..v(3, 5, 0), v(3, 5, 1)..LAST],
    fails: &[v(3, 5, 0)..v(3, 5, 1)],
    fails_in: "3.5.0",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Support {
    Works,
    /// There is no version to go by, or it depends on the build.
    Unknown,
    Fails,
}

impl Difference {
    pub(super) fn of(rule: NewRule) -> &'static Self {
        match rule {
            NewRule::NegativeSerial | NewRule::CriticalExtension => &STRICTER_PARSER,
            NewRule::ShortRsaKey => &SHORT_RSA_KEY,
        }
    }

    /// The worst among `versions`.
    pub(super) fn support(&self, versions: impl IntoIterator<Item = EtcdVersion>) -> Support {
        let each = versions.into_iter().map(|version| {
            let is_in = |ranges: &[Range<_>]| ranges.iter().any(|range| range.contains(&version));
            match (is_in(self.works), is_in(self.fails)) {
                (_, true) => Support::Fails,
                (true, _) => Support::Works,
                _ => Support::Unknown,
            }
        });
        each.max().unwrap_or(Support::Unknown)
    }
}

/// What the judge knows of the etcd that reads the files.
#[derive(Default)]
pub(crate) struct Etcd {
    /// By server, from `/version`.
    pub(crate) seen: HashMap<String, EtcdVersion>,
    /// The user's word, for servers that have not said.
    pub(crate) stated: Option<EtcdVersion>,
    /// Certificates that nothing but etcd loads or verifies. Others are held to current Go.
    pub(crate) identities: HashSet<IdentityId>,
    /// Bundles whose CRL etcd reads.
    pub(crate) trusts: HashSet<TrustId>,
}

impl Etcd {
    pub(super) fn version_of(&self, server: &str) -> Option<EtcdVersion> {
        self.seen.get(server).copied().or(self.stated)
    }

    /// Those of all the members, in order.
    pub(super) fn versions(&self) -> Vec<EtcdVersion> {
        let mut versions = Vec::from_iter(self.seen.values().copied());
        versions.extend(self.stated.filter(|_| self.seen.is_empty()));
        versions.sort_unstable();
        versions.dedup();
        versions
    }
}

/// A release of etcd, parsed from text like `3.5.21` or `v3.6.0-rc.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EtcdVersion([u16; 3]);

impl EtcdVersion {
    /// Whether it is `first`, or a later release of the same line.
    pub(super) fn is_later_patch_of(self, first: Self) -> bool {
        self.0[..2] == first.0[..2] && self >= first
    }
}

impl FromStr for EtcdVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let release = text
            .strip_prefix('v')
            .unwrap_or(text)
            .split(['-', '+'])
            .next();
        let numbers = release
            .unwrap_or_default()
            .split('.')
            .map(|part| part.parse().ok());
        let numbers = numbers.collect::<Option<Vec<_>>>();
        (numbers
            .and_then(|numbers| numbers.try_into().ok())
            .map(Self))
        .ok_or_else(|| {
            Error::argument(
                format!("{text:?} is not a version of etcd"),
                "write all three numbers, like 3.5.21, as `etcd --version` does",
            )
        })
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

const fn v(major: u16, minor: u16, patch: u16) -> EtcdVersion {
    EtcdVersion([major, minor, patch])
}

const FIRST: EtcdVersion = v(0, 0, 0);
const LAST: EtcdVersion = v(u16::MAX, 0, 0);

#[cfg(test)]
mod tests;

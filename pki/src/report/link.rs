//! The verdict on one connection.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Report;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::list;

/// Where a member calls, if its peers are not known.
pub(crate) const ITS_PEERS: &str = "its peers";

/// One directed connection that must work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Link {
    /// The calling node or client.
    pub from: String,
    /// The address that it calls from, where that is known.
    pub source: Option<IpAddr>,
    /// The node, shared address or URL that is called.
    pub to: String,
    /// The service's name in the profile.
    pub service: String,
    /// The declared network that the call goes to, where that is known.
    pub network: Option<String>,
    /// The name or address that is dialled.
    pub host: String,
    /// The address behind `host`, if that is a name and it was dialled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The port that is dialled.
    pub port: u16,
    /// How the verdict was reached.
    pub basis: Basis,
    /// Whether it works.
    pub verdict: Verdict,
    /// This very link's error, or why its verdict is unknown. Its findings may say more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The TLS version that a dial agreed on, like `1.3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<String>,
    /// Indices into [`Report::findings`].
    pub findings: Vec<usize>,
}

/// How a link's verdict was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Basis {
    /// The connection was made.
    Dialled,
    /// It follows from the certificates and bundles on both sides.
    Predicted,
}

/// Whether a link works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Each side accepts the other.
    Accepted,
    /// One side refuses the other.
    Refused,
    /// No TLS conversation took place.
    Unreachable,
    /// There is too little evidence.
    Unknown,
}

impl Link {
    /// As yet unjudged.
    pub(crate) fn between(from: &str, to: &str, service: &str, host: &Host, port: u16) -> Self {
        Self {
            from: from.to_owned(),
            source: None,
            to: to.to_owned(),
            service: service.to_owned(),
            network: None,
            host: host.to_string(),
            address: None,
            port,
            basis: Basis::Predicted,
            verdict: Verdict::Unknown,
            reason: None,
            tls: None,
            findings: Vec::new(),
        }
    }

    /// A refusal is certain whatever else is in `doubt`.
    pub(crate) fn predict(&mut self, is_refused: bool, doubt: Option<&str>) {
        (self.verdict, self.reason) = match (is_refused, doubt) {
            (true, _) => (Verdict::Refused, None),
            (false, Some(doubt)) => (Verdict::Unknown, Some(doubt.to_owned())),
            (false, None) => (Verdict::Accepted, None),
        };
    }

    /// Follows the findings to their new `places`. A caller may have removed some.
    pub(super) fn renumber(&mut self, places: &[usize]) {
        let moved = self.findings.iter().filter_map(|old| places.get(*old));
        self.findings = moved.copied().collect();
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.verdict == Verdict::Accepted
    }

    /// `HOST:PORT`, as in a URL.
    pub(super) fn endpoint(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }

    /// Of several links, the greatest speaks for all.
    pub(super) fn severity_rank(&self) -> impl Ord + use<> {
        let rank = Verdict::ALL.iter().rev().position(|v| *v == self.verdict);
        (!self.is_accepted(), rank, self.basis == Basis::Dialled)
    }
}

/// `links` in the order of a matrix's columns. In a mesh the first caller would come last, since
/// it does not call itself, so there they go by name.
pub(super) fn by_target<'l>(links: &[&'l Link]) -> Vec<&'l Link> {
    let mut sorted = links.to_vec();
    if let Some(first) = links.first()
        && links.iter().any(|link| link.to == first.from)
        && links.iter().all(|link| link.to != link.from)
    {
        sorted.sort_by_key(|link| (link.to.len(), &link.to));
    }
    sorted
}

impl Verdict {
    /// After the good one, the gravest first.
    pub(super) const ALL: [Self; 4] = [
        Self::Accepted,
        Self::Refused,
        Self::Unreachable,
        Self::Unknown,
    ];
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Report {
    /// For each of the first `most` findings, the links that it breaks, like `cp1 ARROW cp2`.
    pub(super) fn broken_links(&self, most: usize, arrow: &str) -> Vec<String> {
        let mut broken = vec![Vec::new(); self.findings.len().min(most)];
        for link in self.links.iter().filter(|link| !link.is_accepted()) {
            for index in &link.findings {
                if let Some(pairs) = broken.get_mut(*index) {
                    pairs.push(format!("{} {arrow} {}", link.from, link.to));
                }
            }
        }
        broken.iter().map(|pairs| list(distinct(pairs))).collect()
    }

    /// Under each network's title, the links by service.
    pub(super) fn links_by_network(&self) -> Vec<(String, Groups<&str, &Link>)> {
        let mut networks: Groups<_, _> = (self.links.iter())
            .map(|link| (link.network.as_deref(), (link.service.as_str(), link)))
            .collect();
        networks.sort_by_key(|network| network.is_none());
        let title = |network| match network {
            Some(network) => format!("Network \"{network}\""),
            None if self.cluster.is_some() => "By name, or outside the declared networks".into(),
            None => "Endpoints".into(),
        };
        (networks.into_iter())
            .map(|(network, links)| (title(network), Groups::from_iter(links)))
            .collect()
    }
}

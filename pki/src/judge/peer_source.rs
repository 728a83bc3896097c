//! `peer-source-uncovered`: etcd holds a calling peer's source address against its certificate.

use std::collections::HashMap;
use std::net::IpAddr;

use super::advice::sans;
use super::{Cause, CauseId, CauseKey, Explained, IdentityId, Judge};
use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::model::cluster::Description;
use crate::report::{Code, Finding, Severity};
use crate::x509::Certificate;
use crate::x509::verify::verify_host;

/// DNS answers, as near to the accepting member's own as can be had.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lookups {
    /// By lower-case name.
    pub(crate) forward: HashMap<String, Vec<IpAddr>>,
    pub(crate) reverse: HashMap<IpAddr, Vec<String>>,
}

/// A call that is refused for its source address.
#[derive(Clone, Debug)]
pub(crate) struct SourceUse {
    pub(crate) to: String,
    /// `host:port`.
    pub(crate) target: String,
    /// Whether members really make this call, or it was seen to fail.
    pub(crate) matters: bool,
}

/// etcd's rule: IP SANs, then reverse DNS, then forward DNS.
pub(crate) fn accepts_source(leaf: &Certificate, source: IpAddr, lookups: &Lookups) -> bool {
    let (addresses, names) = (leaf.ip_addresses(), leaf.dns_names());
    let pointers = lookups.reverse.get(&source).map_or(&[][..], Vec::as_slice);
    let leads_there = |name: &String| {
        let found = lookups.forward.get(&name.to_ascii_lowercase());
        name.parse() == Ok(source) || found.is_some_and(|found| found.contains(&source))
    };
    (addresses.is_empty() && names.is_empty())
        || addresses
            .iter()
            .any(|address| address.to_canonical() == source)
        || pointers.iter().any(|name| covers_pointer(leaf, name))
        || names.iter().any(leads_there)
}

/// Unlike in a handshake, case matters, and a wildcard stands for any number of labels.
pub(crate) fn covers_pointer(leaf: &Certificate, pointer: &str) -> bool {
    (leaf.dns_names().iter()).any(|name| match name.strip_prefix('*') {
        Some(suffix) if suffix.starts_with('.') => pointer.ends_with(suffix),
        _ => name == pointer,
    })
}

/// The covered PTR names of `source` and the others, if the verdict hangs on which comes first.
fn rival_pointers<'l>(
    leaf: &Certificate,
    source: IpAddr,
    lookups: &'l Lookups,
) -> Option<(Vec<&'l String>, Vec<&'l String>)> {
    let (covered, others): (Vec<_>, Vec<_>) =
        (lookups.reverse.get(&source)?.iter()).partition(|name| covers_pointer(leaf, name));
    let without = Lookups {
        forward: lookups.forward.clone(),
        ..Lookups::default()
    };
    (!covered.is_empty() && !others.is_empty() && !accepts_source(leaf, source, &without))
        .then_some((covered, others))
}

#[cfg(feature = "net")]
impl Judge<'_> {
    /// Notes a call that was accepted, or would be, only by the luck of a reverse lookup.
    pub(crate) fn source_if_unsteady(
        &mut self,
        who: IdentityId,
        source: IpAddr,
        usage: impl FnOnce() -> SourceUse,
    ) {
        if rival_pointers(self.identity(who).leaf(), source, &self.lookups).is_some() {
            self.source(who, source, usage());
        }
    }
}

/// The causes that this check explains, each with its identity and address. A gap that no
/// member's own traffic meets is left to `san-missing`, so that it is reported once.
pub(super) fn absorbed(judge: &Judge) -> HashMap<CauseId, (IdentityId, IpAddr)> {
    let mut absorbed = HashMap::new();
    for (id, cause) in judge.causes() {
        let Cause::Source(who, source, usage) = cause else {
            continue;
        };
        if !usage.matters {
            continue;
        }
        let host = Host::Ip(*source);
        let node = judge.cluster.zip(judge.identity(*who).node);
        let is_advertised =
            node.is_some_and(|(cluster, node)| cluster.nodes[node].advertised == host);
        let idle = judge.numbered.get(&CauseKey::Source(*who, *source, false));
        let as_server = judge
            .numbered
            .get(&CauseKey::Name(*who, host))
            .filter(|_| !is_advertised);
        for id in [&id].into_iter().chain(idle).chain(as_server) {
            absorbed.insert(*id, (*who, *source));
        }
    }
    absorbed
}

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let absorbed = absorbed(judge);
    let groups: Groups<_, _> = (judge.causes())
        .filter_map(|(id, cause)| Some((*absorbed.get(&id)?, (id, cause))))
        .collect();
    (groups.into_iter())
        .filter_map(|((who, source), causes)| {
            let usage = causes.iter().find_map(|(_, cause)| match cause {
                Cause::Source(_, _, usage) if usage.matters => Some(usage),
                _ => None,
            })?;
            let ids = causes.iter().map(|(id, _)| *id).collect();
            Some((finding(judge, who, source, usage), ids))
        })
        .collect()
}

fn finding(judge: &Judge, who: IdentityId, source: IpAddr, usage: &SourceUse) -> Finding {
    let identity = judge.identity(who);
    let (leaf, from) = (identity.leaf(), identity.origin.who());
    let network = judge.cluster.and_then(|cluster| cluster.network_of(source));
    let network = network
        .map(|network| format!(" (network \"{}\")", network.name))
        .unwrap_or_default();
    let is_declared = identity
        .wanted
        .iter()
        .any(|wanted| wanted.host == Host::Ip(source));
    let fix = judge.readdress_fix(
        &[identity],
        &format!("reissue it with {source} as an IP SAN"),
    );
    let rivals = rival_pointers(leaf, source, &judge.lookups);
    let (severity, when) = match rivals {
        Some(_) => (Severity::Warning, ", now and then"),
        None => (Severity::Error, ""),
    };
    let mut finding = Finding::new(
        Code::PeerSourceUncovered,
        severity,
        format!("{} will refuse {from} as a peer{when}", usage.to),
    )
    .detail(format!(
        "{from} reaches {} from {source}{network},",
        usage.target
    ))
    .detail(format!(
        "but {} holds only {}",
        identity.origin.name,
        list(sans(leaf))
    ))
    .about([&identity.origin.name])
    .evidence("source", source)
    .evidence("sans", sans(leaf))
    .fix(match identity.origin.folder.is_some() && !is_declared {
        true => fix.after(format!(
            "add \"{source}\" to {from}'s `extra-sans` in the cluster file;"
        )),
        false => fix,
    });
    if let Some(whose) = judge.cluster.and_then(|cluster| whose(cluster, source)) {
        finding = finding.detail(whose);
    }
    let pointers = judge.lookups.reverse.get(&source);
    if let Some((covered, others)) = rivals {
        let (covered, others) = (list(covered), list(others));
        finding.fix = format!(
            "remove the PTR record of {source} for {others}; or {}",
            finding.fix
        );
        finding = finding
            .detail(format!(
                "{source} has several PTR names: {covered} is covered, and {others} is not"
            ))
            .detail("an etcd that uses the C library's resolver sees only the one that comes first")
            .evidence("pointers", pointers);
    } else if let Some(pointers) = pointers.filter(|names| !names.is_empty()) {
        finding = finding.detail(match pointers.as_slice() {
            [one] => format!("the PTR name of {source} is {one}, which matches none of them"),
            all => format!(
                "the PTR names of {source} are {}, and none matches",
                list(all)
            ),
        });
    }
    finding.logged_as = logged_as(leaf, source);
    finding
}

pub(super) fn logged_as(leaf: &Certificate, source: IpAddr) -> Option<String> {
    match leaf.dns_names() {
        [] => verify_host(leaf, &source.to_string()).err(),
        names => {
            let quoted = join(names.iter().map(|name| format!("{name:?}")), " ");
            Some(format!(
                "tls: \"{source}\" does not match any of DNSNames [{quoted}]"
            ))
        }
    }
}

/// What a source is, if it is no node's own address.
fn whose(cluster: &Description, source: IpAddr) -> Option<String> {
    if let Some(shared) = cluster
        .shared
        .iter()
        .find(|shared| shared.addresses.contains(&source))
    {
        return Some(format!(
            "{source} is the shared address \"{}\", which the kernel picks while this host holds it; DNS is not the problem",
            shared.name
        ));
    }
    let is_unowned = cluster.owner_of(&Host::Ip(source)).is_none();
    is_unowned.then(|| format!("{source} belongs to no node: NAT or a proxy is in between, or the address is undeclared"))
}

//! `san-missing` and `san-wrong-type`: a needed name is absent, or is there in a form that fails.

use std::collections::HashSet;

use super::advice::{holders, names, sans};
use super::{Cause, CauseId, Explained, Identity, Judge, peer_source};
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::list;
use crate::report::{Code, Finding, Severity};
use crate::x509::Certificate;
use crate::x509::verify::{covers, verify_host};

pub(super) fn lacking(identity: &Identity) -> Vec<Host> {
    let leaf = identity.leaf();
    // A covered subnet would make a plain search quadratic.
    let addresses: HashSet<_> = leaf
        .ip_addresses()
        .iter()
        .map(|a| a.to_canonical())
        .collect();
    let hosts = identity.wanted.iter().map(|wanted| &wanted.host);
    let is_covered = |host: &&Host| {
        host.ip()
            .map_or_else(|| covers(leaf, host), |a| addresses.contains(&a))
    };
    hosts.filter(|host| !is_covered(host)).cloned().collect()
}

struct Gap<'j> {
    id: CauseId,
    identity: &'j Identity,
    host: Host,
}

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let taken = peer_source::absorbed(judge);
    let gaps = judge.causes().filter_map(|(id, cause)| {
        let (who, host) = match cause {
            _ if taken.contains_key(&id) => return None,
            Cause::Name(who, host) => (who, host.clone()),
            Cause::Source(who, source, _) => (who, Host::Ip(*source)),
            _ => return None,
        };
        Some(Gap {
            id,
            identity: judge.identity(*who),
            host,
        })
    });
    // A node's own gaps are one finding; so is one shared address, across its backends.
    let groups: Groups<_, _> = gaps
        .map(|gap| {
            let code = match is_written_as_name(gap.identity.leaf(), &gap.host) {
                true => Code::SanWrongType,
                false => Code::SanMissing,
            };
            let owner = shared_name(judge, &gap.host).ok_or(gap.identity.origin.who());
            ((code, owner), gap)
        })
        .collect();
    (groups.into_iter())
        .map(|((code, _), gaps)| {
            (
                finding(judge, code, &gaps),
                gaps.iter().map(|gap| gap.id).collect(),
            )
        })
        .collect()
}

fn finding(judge: &Judge, code: Code, gaps: &[Gap]) -> Finding {
    let identities = Vec::from_iter(gaps.iter().map(|gap| gap.identity));
    let origins = distinct(gaps.iter().map(|gap| &gap.identity.origin));
    let hosts = distinct(gaps.iter().map(|gap| &gap.host));
    let (first, missing) = (&gaps[0], list(&hosts));
    let is_needed = |gap: &Gap| {
        let wanted = gap
            .identity
            .wanted
            .iter()
            .find(|wanted| wanted.host == gap.host);
        wanted.is_none_or(|wanted| wanted.is_needed)
    };
    let severity = if gaps.iter().any(is_needed) {
        Severity::Error
    } else {
        Severity::Warning
    };
    let mut finding = Finding::new(
        code,
        severity,
        format!(
            "clients that dial {missing} will refuse {}",
            holders(&origins)
        ),
    );
    let lines = hosts
        .iter()
        .take(4)
        .filter_map(|host| describe(judge, host));
    finding = lines.fold(finding, Finding::detail);
    let leaves: Groups<_, _> = (gaps.iter())
        .map(|gap| (gap.identity.leaf(), gap.identity.origin.name.as_str()))
        .collect();
    for (leaf, origins) in leaves.into_iter().take(4) {
        finding = finding.detail(match sans(leaf).as_slice() {
            [] => format!("{} has no SANs", list(distinct(origins))),
            held => format!("{} holds only {}", list(distinct(origins)), list(held)),
        });
    }
    let hints = (gaps.iter().take(64)).filter_map(|gap| hint(gap.identity.leaf(), &gap.host));
    finding = distinct(hints).iter().fold(finding, Finding::detail);
    finding.logged_as = verify_host(first.identity.leaf(), &first.host.to_string()).err();
    let kind = if code == Code::SanWrongType {
        "as IP SANs"
    } else {
        "among its SANs"
    };
    let otherwise = format!("reissue with {missing} {kind}, or dial something that it covers");
    let missing = Vec::from_iter(hosts.iter().map(ToString::to_string));
    (finding.about(names(&origins)))
        .evidence("missing", missing)
        .evidence("sans", sans(first.identity.leaf()))
        .fix(judge.readdress_fix(&identities, &otherwise))
}

/// For a host that is not a plain name or address.
pub(super) fn as_typed(identity: &Identity, host: &str, logged_as: String) -> Finding {
    let name = &identity.origin.name;
    let flaw = Host::parse(host).map_or_else(
        |error| error.cause,
        |_| "Go compares it as it is written".into(),
    );
    Finding::error(
        Code::SanMissing,
        format!("clients that dial {host:?} will refuse {name}"),
    )
    .detail(flaw)
    .detail(format!("{name} holds {}", list(sans(identity.leaf()))))
    .about([name])
    .logged_as(logged_as)
    .evidence("missing", [host])
    .fix("dial a bare name or address that the certificate holds")
}

fn shared_name<'j>(judge: &'j Judge, host: &Host) -> Option<&'j str> {
    let mut shared = judge.cluster?.shared.iter();
    let shared = shared.find(|shared| shared.hosts().any(|own| own == *host))?;
    Some(shared.name.as_str())
}

/// What the cluster file knows of `host`.
fn describe(judge: &Judge, host: &Host) -> Option<String> {
    let cluster = judge.cluster?;
    if let Some(name) = shared_name(judge, host) {
        return Some(format!(
            "{host} is the shared address \"{name}\", which every backend needs"
        ));
    }
    let owner = &cluster.nodes[cluster.owner_of(host)?].name;
    Some(
        match host.ip().and_then(|address| cluster.network_of(address)) {
            Some(network) => format!(
                "{host} is {owner}'s address on network \"{}\"",
                network.name
            ),
            None => format!("{host} is a name of {owner}"),
        },
    )
}

fn is_written_as_name(leaf: &Certificate, host: &Host) -> bool {
    host.ip().is_some()
        && (leaf.dns_names().iter()).any(|name| Host::parse(name).as_ref() == Ok(host))
}

/// Why something that looks like a match is not one.
fn hint(leaf: &Certificate, host: &Host) -> Option<String> {
    let wanted = host.to_string();
    if is_written_as_name(leaf, host) {
        return Some(format!(
            "{host} is there as a DNS name, which Go never matches with an address"
        ));
    }
    let is_common_name =
        (leaf.subject().common_name()).is_some_and(|name| name.eq_ignore_ascii_case(&wanted));
    if is_common_name && leaf.dns_names().is_empty() {
        return Some(format!("{host} is its common name, but Go ignores the CN"));
    }
    if host.ip().is_some() {
        let has_only_names = leaf.ip_addresses().is_empty() && !leaf.dns_names().is_empty();
        return has_only_names
            .then(|| "clients do not resolve SANs, so a name never covers its address".into());
    }
    let extends = |long: &str, short: &str| {
        long.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    let near = leaf.dns_names().iter().find(|name| {
        let name = name.to_ascii_lowercase();
        let is_wildcard_above = name
            .strip_prefix("*.")
            .is_some_and(|apex| wanted.ends_with(apex));
        extends(&name, &wanted) || extends(&wanted, &name) || is_wildcard_above
    })?;
    Some(format!(
        "{near} is a near miss for {host}: names must match exactly, and `*` stands for one label"
    ))
}

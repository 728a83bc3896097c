//! `name-illegal`, and `san-wrong-type` for what nobody has dialled yet: names that cannot work.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{Cause, Explained, IdentityId, Judge, Origin, reissue_fix};
use crate::base::name::{Host, Hostname};
use crate::report::{Code, Finding};
use crate::x509::Certificate;
use crate::x509::verify::{covers, verify_host};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let dialled: HashSet<_> = (judge.causes())
        .filter_map(|(_, cause)| match cause {
            Cause::Name(who, host) => Some((*who, host.ip()?)),
            _ => None,
        })
        .collect();
    let mut findings = Vec::new();
    for (index, identity) in judge.identities.iter().enumerate() {
        let (origin, leaf) = (&identity.origin, identity.leaf());
        // Installers put a CA's common name among its SANs, and nobody dials a CA.
        for name in leaf.dns_names().iter().filter(|_| !leaf.is_ca()) {
            findings.extend(match address_in(name) {
                Some(address) if dialled.contains(&(IdentityId(index), address)) => None,
                Some(address) => mistyped(origin, leaf, name, address),
                None => illegal(origin, name),
            });
        }
        findings.extend(capitals(origin, leaf));
    }
    findings
        .into_iter()
        .map(|finding| (finding, Vec::new()))
        .collect()
}

fn address_in(name: &str) -> Option<IpAddr> {
    (name.parse().ok())
        .or_else(|| Some(name.parse::<SocketAddr>().ok()?.ip()))
        .or_else(|| Some(name.parse::<IpNet>().ok()?.addr()))
}

/// An address in a DNS SAN is harmless if it is also there as an IP SAN.
fn mistyped(origin: &Origin, leaf: &Certificate, name: &str, address: IpAddr) -> Option<Finding> {
    let path = &origin.name;
    (!covers(leaf, &Host::Ip(address))).then(|| {
        Finding::warning(
            Code::SanWrongType,
            format!("{path} has {name} as a DNS name"),
        )
        .detail("Go matches an address only against IP SANs, each of which is one bare address")
        .about([path])
        .logged_as(
            verify_host(leaf, &address.to_string())
                .err()
                .unwrap_or_default(),
        )
        .fix(reissue_fix(
            &[origin],
            "reissue it with each address as an IP SAN",
        ))
    })
}

fn illegal(origin: &Origin, name: &str) -> Option<Finding> {
    let path = &origin.name;
    let flaw = match Hostname::parse(name.strip_prefix("*.").unwrap_or(name)) {
        Ok(_) if name.ends_with('.') => {
            "it ends in a dot, so it matches only if it is dialled with one".into()
        }
        Ok(_) if name.trim() != name => "it has a space at one end".into(),
        Ok(_) => return None,
        Err(error) => error.cause,
    };
    let finding = Finding::warning(
        Code::NameIllegal,
        format!("{path} has the DNS name {name:?}"),
    );
    Some(finding.detail(flaw).about([path]).fix(reissue_fix(
        &[origin],
        "reissue it with only legal hostnames, without a last dot",
    )))
}

fn capitals(origin: &Origin, leaf: &Certificate) -> Option<Finding> {
    let path = &origin.name;
    let identity = leaf
        .subject()
        .common_name()
        .filter(|name| name.starts_with("system:node:"))?;
    let lower = identity.to_ascii_lowercase();
    (lower != identity).then(|| {
        Finding::warning(
            Code::NameIllegal,
            format!("{path} names its node with capitals"),
        )
        .detail(format!(
            "it is {identity}, but the kubelet registers as {lower} and is then refused"
        ))
        .about([path])
        .logged_as("is not allowed to modify node")
        .fix(reissue_fix(&[origin], &format!("reissue it for {lower}")))
    })
}

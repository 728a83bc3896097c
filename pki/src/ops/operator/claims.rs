//! Whose each address is that a Node reports.

use std::collections::HashMap;
use std::net::IpAddr;

use serde_json::Value;

use super::memory::{Entry, Memory};
use crate::base::groups::distinct;
use crate::base::name::{Host, parse_address};
use crate::model::cluster::Description;
use crate::report::{Code, Finding};

fn reported_addresses(node: &Value) -> Vec<IpAddr> {
    let reported = node["status"]["addresses"].as_array().into_iter().flatten();
    distinct(
        reported
            .filter(|entry| entry["type"] == "InternalIP" || entry["type"] == "ExternalIP")
            .filter_map(|entry| parse_address(entry["address"].as_str()?).ok()),
    )
}

/// Each Node with those of its addresses that a node may have.
pub(super) fn claims(
    file: &Description,
    nodes: &[Value],
    findings: &mut Vec<Finding>,
) -> Vec<Entry> {
    let shared = file.shared.iter().flat_map(|shared| shared.hosts());
    let extra = (file.nodes.iter()).flat_map(|node| node.extra_sans.iter().cloned());
    let services = file.service_sans.iter().flatten().cloned();
    let reserved = Vec::from_iter(shared.chain(extra).chain(services));
    let claim = |node: &Value| {
        let name = node["metadata"]["name"].as_str()?.to_owned();
        let mut addresses = reported_addresses(node);
        addresses.sort_unstable();
        let mut room = MOST_ADDRESSES;
        addresses.retain(|address| {
            let (make, why): (fn(Code, String) -> Finding, _) = match () {
                () if file.network_of(*address).is_none() => {
                    (Finding::note, "it is in no declared network")
                }
                () if reserved.contains(&Host::Ip(*address)) => {
                    (Finding::warning, "it is a shared address, or a service's")
                }
                () if room == 0 => (Finding::warning, "a Node may have 64 addresses"),
                () => {
                    room -= 1;
                    return true;
                }
            };
            findings.push(refused(make, &name, *address, why));
            false
        });
        Some(Entry {
            name,
            addresses,
            ..Entry::default()
        })
    };
    nodes.iter().filter_map(claim).collect()
}

/// Whose each claimed address is. One that is contested stays with its holder, or goes to none.
pub(super) fn holders(
    claims: &[Entry],
    others: &[Value],
    before: &Memory,
    now: &Memory,
) -> HashMap<IpAddr, Option<String>> {
    let taken = others.iter().flat_map(reported_addresses);
    let mut holders: HashMap<_, _> = taken.map(|address| (address, None)).collect();
    for claim in claims {
        for address in &claim.addresses {
            (holders.entry(*address))
                .and_modify(|holder| *holder = None)
                .or_insert_with(|| Some(claim.name.clone()));
        }
    }
    let known = (claims.iter()).filter_map(|claim| Some((claim, before.node(&claim.name)?)));
    for (claim, old) in known.clone() {
        let kept = old.addresses.iter().filter(|a| claim.addresses.contains(a));
        holders.extend(kept.map(|address| (*address, Some(old.name.clone()))));
    }
    let declared = now.declared.iter().flat_map(Entry::holdings);
    holders.extend(declared.clone());
    // A status may be blank or wrong for a moment, which is no reason to end an identity.
    // Giving one Node its old addresses back may leave another bare in turn.
    let mut rest = Vec::from_iter(known);
    while let Some(bare) = rest.iter().position(|(claim, _)| {
        (claim.addresses.iter()).all(|address| holders[address].as_ref() != Some(&claim.name))
    }) {
        holders.extend(rest.swap_remove(bare).1.holdings().chain(declared.clone()));
    }
    holders
}

pub(super) fn refused(
    make: fn(Code, String) -> Finding,
    node: &str,
    address: IpAddr,
    why: &str,
) -> Finding {
    let headline = format!("{node} reports {address}, which is not certified for it: {why}");
    make(Code::AddressUndeclared, headline)
        .about([node.to_owned(), address.to_string()])
        .fix("if the address is the Node's own and is dialled, declare its network, and have no other Node report it")
}

/// So that one Node cannot swell the store, or its certificate past what Go accepts.
const MOST_ADDRESSES: usize = 64;

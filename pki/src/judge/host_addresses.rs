//! `address-absent` and `address-undeclared`: a host's addresses against its node's.

use std::net::IpAddr;

use crate::base::name::Host;
use crate::model::cluster::{Description, Node};
use crate::report::{Code, Finding, Fix, Severity};

pub(crate) fn absent(
    cluster: &Description,
    node: &Node,
    address: IpAddr,
    held: &[IpAddr],
) -> Finding {
    let name = &node.name;
    let network = cluster.network_of(address);
    let on = network
        .map(|network| format!(" on network \"{}\"", network.name))
        .unwrap_or_default();
    let mut finding = Finding::error(
        Code::AddressAbsent,
        format!("{name} does not hold its address {address}{on}"),
    );
    let is_beside = |other: &&IpAddr| network.is_some_and(|network| network.cidr.contains(*other));
    if let Some(other) = held
        .iter()
        .filter(is_beside)
        .find(|other| !node.addresses.contains(other))
    {
        finding = finding.detail(format!("it holds {other} there instead"));
    }
    (finding.about([name]).evidence("address", address))
        .logged_as("bind: cannot assign requested address")
        .fix(Fix::from_store(
            "bring the address up, or correct the cluster file and run `certspan issue`",
        ))
}

pub(crate) fn undeclared(cluster: &Description, node: &Node, held: &[IpAddr]) -> Vec<Finding> {
    let name = &node.name;
    let describe = |address: &IpAddr| {
        let (network, host) = (cluster.network_of(*address)?, Host::Ip(*address));
        let owner = cluster
            .owner_of(&host)
            .map(|owner| &cluster.nodes[owner].name);
        let is_expected = owner == Some(name)
            // Nodes on loopback share one host.
            || address.is_loopback()
            || (network.covers_subnet && owner.is_none())
            || node.extra_sans.contains(&host)
            || cluster.shared.iter().any(|shared| shared.addresses.contains(address));
        if is_expected {
            return None;
        }
        let (severity, why, fix) = match owner {
            Some(owner) => (
                Severity::Error,
                format!("it is {owner}'s, so calls to {owner} end here"),
                format!(
                    "correct the cluster file, or --node; remove it from this host only if {owner} holds it too"
                ),
            ),
            None => (
                Severity::Warning,
                "no certificate covers it, and the kernel may pick it as a source".to_owned(),
                format!(
                    "add it to {name}'s `addresses` or `extra-sans` and run `certspan issue`, or remove it if nothing listens or is dialled there"
                ),
            ),
        };
        let headline = format!(
            "{name} holds the undeclared address {address} on network \"{}\"",
            network.name
        );
        let finding = Finding::new(Code::AddressUndeclared, severity, headline).detail(why);
        Some(
            finding
                .about([name])
                .evidence("address", address)
                .fix(Fix::new(fix, owner.is_none())),
        )
    };
    held.iter().filter_map(describe).collect()
}

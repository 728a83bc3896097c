//! `bootstrap-off-network`: the bootstrap node advertises where the control plane is not.

use crate::base::text::list;
use crate::model::cluster::{Description, Network, Node};
use crate::model::profile::Role;
use crate::report::{Code, Finding, Fix, Severity};

pub(crate) fn check(cluster: &Description) -> Option<Finding> {
    let bootstrap = cluster.bootstrap()?;
    let (name, advertised) = (&bootstrap.name, bootstrap.advertised.ip()?);
    let network = cluster.network_of(advertised)?;
    let absent_from = |network: &Network| -> Vec<&Node> {
        let is_off = |node: &&Node| !node.addresses.iter().any(|a| network.cidr.contains(a));
        let nodes = cluster
            .nodes
            .iter()
            .filter(|node| node.role == Role::ControlPlane);
        nodes
            .filter(|node| !node.addresses.is_empty())
            .filter(is_off)
            .collect()
    };
    let absent = absent_from(network);
    if absent.is_empty() {
        return None;
    }
    let shared = bootstrap.addresses.iter().find(|address| {
        (cluster.network_of(**address)).is_some_and(|network| absent_from(network).is_empty())
    });
    // With no shared network, the user was asked, and a route may well be what they meant.
    let (severity, fix) = match shared {
        Some(address) => (
            Severity::Error,
            format!(
                "set `advertise = \"{address}\"` on {name}, and run `certspan issue` before its etcd first starts"
            ),
        ),
        None => (
            Severity::Warning,
            format!(
                "give {name} an address on a network of the control plane, or prove the route with `certspan preflight --wait 2m`"
            ),
        ),
    };
    let absent = list(absent.iter().map(|node| &node.name));
    let headline = format!(
        "the bootstrap node {name} advertises on a network that the control plane does not share"
    );
    let finding = Finding::new(Code::BootstrapOffNetwork, severity, headline)
        .detail(format!(
            "{advertised} is on network \"{}\"; not on it: {absent}",
            network.name
        ))
        .about([name])
        .logged_as("cannot fetch cluster info from peer urls")
        .evidence("advertised", advertised)
        .evidence("network", network.name.as_str());
    Some(finding.fix(Fix::new(fix, shared.is_some())))
}

//! Which endpoints of a cluster to dial, and at which addresses.

use std::net::IpAddr;

use super::Validation;
use super::local_host::LocalHost;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::list;
use crate::base::url::Url;
use crate::judge::Judge;
use crate::model::blueprint::Blueprint;
use crate::model::profile::Targets;
use crate::model::topology::{Endpoint, Route};
use crate::report::{Code, Finding, Severity};

pub(super) struct Target {
    pub(super) service: usize,
    pub(super) endpoint: Endpoint,
    /// Empty if it is not dialled from here, though other links to it are predicted.
    pub(super) addresses: Vec<IpAddr>,
}

pub(super) async fn choose(
    options: &Validation,
    blueprint: &Blueprint<'_>,
    local_host: &LocalHost,
    urls: &[Url],
    judge: &mut Judge<'_>,
) -> Result<Vec<Target>, Error> {
    let cluster = blueprint.cluster;
    let all = blueprint.routes.iter().flat_map(|route| {
        route
            .endpoints
            .iter()
            .map(move |endpoint| (route, endpoint.clone()))
    });
    let candidates: Vec<_> = match urls {
        [] => all.collect(),
        _ => {
            judge.skip("the cluster's other endpoints", "URLs were given");
            distinct(urls)
                .into_iter()
                .filter_map(|url| named(blueprint, url))
                .collect()
        }
    };
    let servers = cluster
        .nodes
        .iter()
        .map(|n| n.name.as_str())
        .chain(cluster.shared.iter().map(|s| s.name.as_str()));
    let only = known("active node or shared address", &options.only, servers)?;
    let networks = known(
        "network",
        &options.networks,
        cluster.networks.iter().map(|n| n.name.as_str()),
    )?;
    let (candidates, left_out): (Vec<_>, Vec<_>) = (candidates.into_iter())
        .partition(|(_, e)| only.is_empty() || only.contains(&e.to.as_str()));
    if !left_out.is_empty() {
        judge.skip(
            list(distinct(left_out.iter().map(|(_, endpoint)| &endpoint.to))),
            "left out by --only",
        );
    }
    for network in cluster
        .networks
        .iter()
        .filter(|n| !networks.is_empty() && !networks.contains(&n.name.as_str()))
    {
        judge.skip(
            format!("network \"{}\"", network.name),
            "left out by --network",
        );
    }

    let names = candidates
        .iter()
        .filter(|(_, e)| e.host.ip().is_none())
        .map(|(_, e)| e.host.to_string());
    judge.lookups.forward = options
        .resolver
        .resolve(names.collect(), options.timeout)
        .await;
    let (mut targets, mut unknown_names, mut unrouted) = (Vec::new(), Vec::new(), Vec::new());
    for (route, endpoint) in candidates {
        let mut addresses = match &endpoint.host {
            Host::Ip(address) => vec![*address],
            Host::Name(name) => behind(judge, blueprint, &endpoint, name.as_str()),
        };
        if addresses.is_empty() {
            unknown_names.push((endpoint.advertised, endpoint.host.to_string()));
        }
        addresses.retain(|address| {
            networks.is_empty()
                || cluster
                    .network_of(*address)
                    .is_some_and(|n| networks.contains(&n.name.as_str()))
        });
        if addresses.is_empty() {
            continue;
        }
        addresses
            .retain(|address| is_ours_to_dial(blueprint, local_host, route, &endpoint, *address));
        if addresses.is_empty() {
            unrouted.push(endpoint.host.with_port(endpoint.port));
        }
        targets.push(Target {
            service: route.service,
            endpoint,
            addresses,
        });
    }
    for (is_advertised, severity) in [(true, Severity::Error), (false, Severity::Note)] {
        let names = distinct(
            unknown_names
                .iter()
                .filter(|(is, _)| *is == is_advertised)
                .map(|(_, name)| name.clone()),
        );
        if !names.is_empty() {
            judge.state(unresolved(severity, &names));
        }
    }
    if !unrouted.is_empty() {
        judge.skip(
            list(unrouted),
            "this node does not call them; validate from one that does",
        );
    }
    Ok(targets)
}

pub(super) fn unresolved(severity: Severity, names: &[String]) -> Finding {
    let finding = Finding::new(
        Code::NameUnresolved,
        severity,
        format!("no address to dial for {}", list(names)),
    );
    finding.about(names).fix(match severity {
        Severity::Note => {
            "nothing advertises these names, so this matters only if your clients use them"
        }
        _ => "add them to DNS or the hosts file",
    })
}

/// The addresses of a name, less those that cannot be its server's.
fn behind(
    judge: &mut Judge,
    blueprint: &Blueprint,
    endpoint: &Endpoint,
    name: &str,
) -> Vec<IpAddr> {
    let cluster = blueprint.cluster;
    let mut addresses = judge.lookups.forward.get(name).cloned().unwrap_or_default();
    let Some(node) = endpoint
        .node
        .filter(|node| cluster.owner_of(&endpoint.host) == Some(*node))
    else {
        return addresses;
    };
    // Many hosts files give a host's own name a loopback address, where nothing is meant to listen.
    addresses.retain(|address| !address.is_loopback() || cluster.nodes[node].is_on_loopback());
    addresses.retain(|address| {
        let Some(other) = cluster
            .owner_of(&Host::Ip(*address))
            .filter(|owner| *owner != node)
        else {
            return true;
        };
        let severity = if endpoint.advertised {
            Severity::Error
        } else {
            Severity::Warning
        };
        let headline = format!(
            "{name} resolves to {address}, which is {}'s",
            cluster.nodes[other].name
        );
        let finding = Finding::new(Code::NameUnresolved, severity, headline).about([name]);
        judge.state_once(
            name,
            finding.fix(format!(
                "point it at {} in DNS or the hosts file",
                endpoint.to
            )),
        );
        false
    });
    addresses
}

/// A node dials what it really calls, and itself; any other host dials everything.
fn is_ours_to_dial(
    blueprint: &Blueprint,
    local_host: &LocalHost,
    route: &Route,
    endpoint: &Endpoint,
    address: IpAddr,
) -> bool {
    let Some(node) = local_host.node.filter(|node| endpoint.node != Some(*node)) else {
        return true;
    };
    let own = &blueprint.cluster.nodes[node].addresses;
    let network = blueprint.cluster.network_of(address);
    let is_routed = endpoint.advertised
        || own.is_empty()
        || network.is_none_or(|n| own.iter().any(|own| n.cidr.contains(own)));
    let has_family = own.is_empty()
        || endpoint.host.ip().is_some()
        || own.iter().any(|own| own.is_ipv4() == address.is_ipv4());
    is_routed
        && has_family
        && local_host
            .caller(blueprint, route)
            .is_some_and(|caller| caller.to != Targets::Itself)
}

/// The endpoint that `url` means, or one like it: the service is told by the port.
fn named<'b>(blueprint: &'b Blueprint, url: &Url) -> Option<(&'b Route<'b>, Endpoint)> {
    let all = blueprint.routes.iter().flat_map(|route| {
        route
            .endpoints
            .iter()
            .map(move |endpoint| (route, endpoint))
    });
    let (route, like) = all
        .rev()
        .max_by_key(|(_, endpoint)| (endpoint.port == url.port, endpoint.host == url.host))?;
    let mut endpoint = Endpoint {
        host: url.host.clone(),
        port: url.port,
        advertised: true,
        ..like.clone()
    };
    if like.host != url.host {
        (endpoint.to, endpoint.node) = (url.to_string(), None);
        endpoint.servers = distinct(
            route
                .endpoints
                .iter()
                .flat_map(|endpoint| endpoint.servers.iter().copied()),
        );
    }
    Some((route, endpoint))
}

fn known<'a>(
    kind: &str,
    asked: &[String],
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<Vec<&'a str>, Error> {
    let find = |asked: &String| {
        let found = names
            .clone()
            .find(|name| name.eq_ignore_ascii_case(asked.trim()));
        found.ok_or_else(|| Error::unknown(kind, asked, names.clone()))
    };
    asked.iter().map(find).collect()
}

//! What this host has, against what the cluster file gives its node. No packet is sent.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::{TcpListener, UdpSocket};

use super::super::targets::Target;
use crate::base::error::Error;
use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::io::host;
use crate::judge::{Judge, host_addresses, port_in_use, transport};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Description;
use crate::model::observation::Ending;
use crate::report::{Code, Finding, Severity};

/// Returns the node's addresses that the host lacks.
pub(super) fn addresses(
    judge: &mut Judge,
    cluster: &Description,
    node: usize,
) -> Result<Vec<IpAddr>, Error> {
    let node = &cluster.nodes[node];
    let held: Vec<IpAddr> = host::addresses()?
        .iter()
        .map(|(_, address)| address.addr())
        .collect();
    // Binding also tells of addresses that no interface lists, like 127.0.0.2.
    let is_held = |address: &IpAddr| {
        held.contains(address)
            || (address.is_loopback() && std::net::UdpSocket::bind((*address, 0)).is_ok())
    };
    let absent: Vec<IpAddr> = node
        .addresses
        .iter()
        .copied()
        .filter(|address| !is_held(address))
        .collect();
    let findings = absent
        .iter()
        .map(|address| host_addresses::absent(cluster, node, *address, &held));
    for finding in findings.chain(host_addresses::undeclared(cluster, node, &held)) {
        judge.state(finding);
    }
    Ok(absent)
}

/// Binds where each service will, and returns the sockets by service.
pub(super) async fn ports(
    judge: &mut Judge<'_>,
    blueprint: &Blueprint<'_>,
    node: usize,
) -> Vec<(usize, TcpListener)> {
    let (cluster, mut sockets) = (blueprint.cluster, Vec::new());
    let own = &cluster.nodes[node];
    for route in blueprint
        .routes
        .iter()
        .filter(|route| route.server(node).is_some())
    {
        let (service, mut taken) = (route.service, Vec::new());
        let name = &cluster.profile.services[service].name;
        for address in cluster.listen_addresses(own, service) {
            let address = SocketAddr::new(address, cluster.ports[service]);
            match bind(address).await {
                Ok(socket) => sockets.push((service, socket)),
                Err(error) if error.kind() == ErrorKind::AddrInUse => taken.push(address),
                Err(error) => {
                    judge.skip(format!("listening on {address}"), error.kind().to_string())
                }
            }
        }
        port_in_use::finding(own, name, &taken).map(|finding| judge.state(finding));
    }
    sockets
}

/// For the wildcard, Go binds both families where it can.
async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip().is_unspecified() {
        match TcpListener::bind((Ipv6Addr::UNSPECIFIED, address.port())).await {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {}
            bound => return bound,
        }
    }
    TcpListener::bind(address).await
}

/// Leaves out what cannot answer yet, or fails for a cause that has its own finding.
pub(super) fn narrow(
    judge: &mut Judge,
    cluster: &Description,
    absent: &[IpAddr],
    targets: &mut [Target],
) {
    for Target {
        endpoint,
        addresses,
        ..
    } in targets
    {
        let Some(node) = endpoint.node.map(|node| &cluster.nodes[node]) else {
            // Nothing holds a shared address before the servers start.
            addresses.clear();
            continue;
        };
        addresses.retain(|address| {
            let network = cluster.network_of(*address);
            let is_its_own = node.addresses.contains(address)
                || node.extra_sans.contains(&Host::Ip(*address))
                || network.is_some_and(|network| network.covers_subnet);
            if !is_its_own {
                let (name, owner) = (endpoint.host.to_string(), &node.name);
                let severity = if endpoint.advertised {
                    Severity::Error
                } else {
                    Severity::Warning
                };
                let headline =
                    format!("{name} resolves to {address}, which is not an address of {owner}");
                let fix = format!(
                    "point it at {owner} in DNS or the hosts file, or declare that address"
                );
                judge.state_once(
                    &name,
                    Finding::new(Code::NameUnresolved, severity, headline)
                        .about([&name])
                        .fix(fix),
                );
            }
            is_its_own
                && !network
                    .is_some_and(|network| absent.iter().any(|own| network.cidr.contains(own)))
        });
    }
}

/// The source addresses that the kernel picks for each host; none where it has no route.
pub(super) async fn sources(targets: &[Target]) -> HashMap<Host, Vec<IpAddr>> {
    let mut sources = HashMap::new();
    for target in targets.iter().filter(|target| !target.addresses.is_empty()) {
        let mut picked = Vec::new();
        for address in &target.addresses {
            picked.extend(source_for((*address, target.endpoint.port).into()).await);
        }
        sources.insert(target.endpoint.host.clone(), picked);
    }
    sources
}

/// Connecting a UDP socket only consults the routing table.
async fn source_for(target: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr = if target.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(target).await?;
    Ok(socket.local_addr()?.ip())
}

pub(super) fn routes(judge: &mut Judge, targets: &[Target], sources: &HashMap<Host, Vec<IpAddr>>) {
    let endpoints = targets.iter().map(|target| &target.endpoint);
    let unrouted =
        endpoints.filter(|endpoint| sources.get(&endpoint.host).is_some_and(Vec::is_empty));
    let unrouted: Groups<_, _> = unrouted
        .map(|e| (&e.to, e.host.with_port(e.port)))
        .collect();
    for (server, targets) in unrouted {
        let ending = Ending::NoRoute;
        judge.state(transport::finding(
            Code::Unreachable,
            server,
            &targets,
            &ending,
        ));
    }
}

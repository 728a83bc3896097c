//! Which server calls which, by their settings.

use std::net::IpAddr;

use super::program::{CallerRule, ListenerRule, To};
use super::urls::is_unspecified;
use super::{Node, Runner, Server, Service};
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::url::Url;

/// A server, and the node that it is on.
pub(crate) type Placed<'a> = (&'a Node, &'a Server);

/// One caller's connection to one URL.
pub(crate) struct Call {
    /// Its place among the servers.
    pub(crate) from: usize,
    pub(crate) rule: &'static CallerRule,
    pub(crate) url: Url,
    /// What may answer, of the servers that are known.
    pub(crate) to: Vec<(usize, &'static ListenerRule)>,
    /// The member's own peer port stands in for the others', which are not known.
    pub(crate) is_presumed: bool,
}

pub(crate) fn all(servers: &[Placed]) -> Vec<Call> {
    let listeners = Vec::from_iter(servers.iter().enumerate().flat_map(|(index, (_, server))| {
        let rules = server
            .program
            .listeners
            .iter()
            .filter(|_| server.is_daemon());
        rules.map(move |rule| (index, rule))
    }));
    let mut calls = Vec::new();
    for (from, (node, server)) in servers.iter().enumerate() {
        for rule in &server.program.callers {
            let of_service =
                || (listeners.iter().copied()).filter(|(_, own)| own.service == rule.service);
            let mut add = |url: Url, to, is_presumed| {
                calls.push(Call {
                    from,
                    rule,
                    url,
                    to,
                    is_presumed,
                })
            };
            let own = || of_service().find(|(index, _)| *index == from);
            if matches!(rule.to, To::Every | To::Itself) {
                let is_called = |(index, _): &(usize, _)| {
                    let is_near =
                        std::ptr::eq(servers[*index].0, *node) || servers.len() <= MOST_IN_A_MESH;
                    server.is_daemon() && (*index == from || (rule.to == To::Every && is_near))
                };
                for (index, listener) in of_service().filter(is_called) {
                    let url = as_its_node(servers[index], listener, server)
                        .or_else(|| servers[index].1.url_from(listener, servers[index].0, node));
                    if let Some(url) = url {
                        add(url, vec![(index, listener)], false);
                    }
                }
                continue;
            }
            let mut urls = server.targets(rule);
            if rule.to == To::Members && server.members.is_none() && server.is_daemon() {
                urls.extend(fellows(servers, from, of_service()));
            }
            let is_listed = |(_, own): (usize, &ListenerRule)| {
                server.advertised(own).iter().any(|url| urls.contains(url))
            };
            let knows_itself = server.members.is_some() || own().is_some_and(is_listed);
            let mut has_fellow = false;
            for url in distinct(urls) {
                let owns = |(index, listener): &(usize, &ListenerRule)| {
                    owns(servers[*index], listener, (node, server), &url)
                };
                let mut to = Vec::from_iter(of_service().filter(owns));
                let has_port = |(index, listener): &(usize, &ListenerRule)| {
                    let server = servers[*index].1;
                    (server
                        .bound(listener)
                        .iter()
                        .chain(&server.advertised(listener)))
                    .any(|own| own.port == url.port)
                };
                if to.iter().any(has_port) {
                    to.retain(has_port);
                }
                // Members on one host may differ only by address.
                let advertises = |(index, own): &(usize, &ListenerRule)| {
                    servers[*index].1.advertised(own).contains(&url)
                };
                let binds =
                    |(index, own): &(usize, &ListenerRule)| servers[*index].1.binds(own, &url);
                match rule.service <= Service::EtcdClient {
                    true if to.iter().any(advertises) => to.retain(advertises),
                    true if to.iter().any(binds) => to.retain(binds),
                    _ if rule.to == To::Members
                        && knows_itself
                        && to.iter().any(|(index, _)| *index == from) =>
                    {
                        to.clear()
                    }
                    _ => {}
                }
                // Any other address of the API is a load balancer's.
                if to.is_empty() && rule.service == Service::KubeApiserver {
                    to.extend(of_service());
                }
                if rule.to != To::Members || to.iter().all(|(index, _)| *index != from) {
                    has_fellow |= !to.is_empty();
                    add(url, to, false);
                }
            }
            if let Some((index, listener)) = own().filter(|_| rule.to == To::Members && !has_fellow)
                && let Some(url) = server.url_from(listener, node, node)
            {
                add(url, vec![(index, listener)], true);
            }
        }
    }
    calls.sort_by_key(|call| call.rule.service);
    calls
}

/// A kubelet is dialled at its Node's address, never at loopback. If it states none, it takes that
/// of its default route, as kubeadm's API server does. So we pick the one nearest to the API's.
fn as_its_node((node, kubelet): Placed, rule: &ListenerRule, api: &Server) -> Option<Url> {
    let bound = kubelet.bound(rule).into_iter().next()?;
    if rule.service != Service::Kubelet
        || !is_unspecified(&bound.host)
        || !kubelet.advertised(rule).is_empty()
    {
        return None;
    }
    let near = api.program.listeners.iter();
    let near = near
        .flat_map(|own| api.advertised(own))
        .find_map(|url| url.host.ip());
    let bits = |address: IpAddr| match address {
        IpAddr::V4(own) => own.to_ipv6_mapped().to_bits(),
        IpAddr::V6(own) => own.to_bits(),
    };
    let own = node.addresses.iter().filter(|own| !own.is_loopback());
    let own = own.min_by_key(|own| near.map(|near| bits(near) ^ bits(**own)))?;
    Some(bound.on(Host::Ip(*own)))
}

/// The peer URLs of the members that list this one. Those that joined later are in no list of its own.
fn fellows(
    servers: &[Placed],
    member: usize,
    peers: impl Iterator<Item = (usize, &'static ListenerRule)>,
) -> Vec<Url> {
    let urls = peers.flat_map(|(index, listener)| {
        let (own, other) = (servers[member].1.advertised(listener), servers[index].1);
        let rules = other
            .program
            .callers
            .iter()
            .filter(|rule| rule.to == To::Members);
        let lists_it = rules
            .flat_map(|rule| other.targets(rule))
            .any(|url| own.contains(&url));
        other
            .advertised(listener)
            .into_iter()
            .filter(move |_| lists_it && index != member)
    });
    urls.collect()
}

/// Whether `url`, dialled by `caller`, leads to the host or the container of `server`.
fn owns((node, server): Placed, rule: &ListenerRule, caller: Placed, url: &Url) -> bool {
    if url.host.is_loopback() {
        let is_apart = server.is_bridged || caller.1.is_bridged;
        return std::ptr::eq(node, caller.0) && (!is_apart || std::ptr::eq(server, caller.1));
    }
    let (bound, advertised) = (server.bound(rule), server.advertised(rule));
    let host = url.host.to_string();
    let resolved = caller.0.hosts.get(&host).into_iter().flatten().copied();
    let is_service = matches!(&server.runner, Runner::Compose(name) if *name == host);
    is_service
        || bound
            .iter()
            .chain(&advertised)
            .any(|own| own.host == url.host)
        || (url.host.ip().into_iter().chain(resolved))
            .any(|address| node.addresses.contains(&address))
}

/// Among more servers, a call to every listener is judged on the caller's own node alone.
const MOST_IN_A_MESH: usize = 500;

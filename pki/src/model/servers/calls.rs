//! Which server calls which, by their settings.

use std::net::{IpAddr, Ipv4Addr};

use super::program::{self, CallerRule, ListenerRule, To};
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
                    server.is_daemon()
                        && if rule.to == To::Every {
                            is_near
                        } else {
                            *index == from
                        }
                };
                for (index, listener) in of_service().filter(is_called) {
                    let url = as_its_node(servers[index], listener, server)
                        .or_else(|| servers[index].1.url_from(listener, servers[index].0, node));
                    url.into_iter()
                        .for_each(|url| add(url, vec![(index, listener)], false));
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
            {
                let url = server.url_from(listener, node, node);
                url.into_iter()
                    .for_each(|url| add(url, vec![(index, listener)], true));
            }
        }
    }
    calls.sort_by_key(|call| call.rule.service);
    calls
}

/// A kubelet is dialled at its Node's address, never at loopback. One that states none takes its
/// default route's, as kubeadm's API server does: so it is the one nearest to that.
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
    let resolved = caller
        .0
        .hosts
        .get(&url.host.to_string())
        .into_iter()
        .flatten()
        .copied();
    let is_service =
        matches!(&server.runner, Runner::Compose(name) if *name == url.host.to_string());
    is_service
        || bound
            .iter()
            .chain(&advertised)
            .any(|own| own.host == url.host)
        || (url.host.ip().into_iter().chain(resolved))
            .any(|address| node.addresses.contains(&address))
}

pub(crate) fn is_loopback(host: &Host) -> bool {
    host.is_loopback()
}

impl Server {
    fn urls(&self, flag: &str) -> Vec<Url> {
        let entries = self
            .list(flag)
            .map(|entry| entry.split_once('=').map_or(entry, |(_, url)| url));
        entries.filter_map(parse_url).collect()
    }

    pub(crate) fn bound(&self, rule: &ListenerRule) -> Vec<Url> {
        match rule.urls.is_empty() {
            true => self.at_own_port(rule, &rule.address),
            false => self.urls(&rule.urls),
        }
    }

    /// For etcd's peers, what the cluster has stored, if that is known.
    pub(crate) fn advertised(&self, rule: &ListenerRule) -> Vec<Url> {
        let stored = self.members.iter().flatten().find(|member| member.is_own);
        match stored.filter(|_| rule.service == Service::EtcdPeer) {
            Some(own) => own
                .peer_urls
                .iter()
                .filter_map(|url| Url::parse(url))
                .collect(),
            None if rule.urls.is_empty() => self.at_own_port(rule, &rule.advertise),
            None => self.urls(&rule.advertise),
        }
    }

    fn at_own_port(&self, rule: &ListenerRule, flag: &str) -> Vec<Url> {
        let port = self.value(&rule.port).and_then(|port| port.parse().ok());
        let url = |host: &str| {
            Some(Url::https(
                parse_host(host)?,
                port.filter(|port| *port != 0)?,
            ))
        };
        self.list(flag).filter_map(url).collect()
    }

    /// A URL by which a caller on `from` reaches this listener on `node`.
    pub(crate) fn url_from(&self, rule: &ListenerRule, node: &Node, from: &Node) -> Option<Url> {
        let (mut bound, advertised) = (self.bound(rule), self.advertised(rule));
        bound.sort_by_key(|url| !url.is_tls);
        let first = bound.first()?;
        let is_near = std::ptr::eq(node, from);
        let named = advertised
            .into_iter()
            .find(|url| !is_near || self.binds(rule, url));
        let any = || {
            let own = node
                .addresses
                .iter()
                .find(|address| !is_near && !address.is_loopback());
            let address = own.copied().unwrap_or(Ipv4Addr::LOCALHOST.into());
            first.on(Host::Ip(address))
        };
        named.or_else(|| {
            Some(if is_unspecified(&first.host) {
                any()
            } else {
                first.clone()
            })
        })
    }

    /// Whether it takes connections to this URL of its own host.
    pub(crate) fn binds(&self, rule: &ListenerRule, url: &Url) -> bool {
        let is_host = |own: &Url| match (own.host.ip(), url.host.ip()) {
            (Some(own), Some(address)) => own == address || own.is_unspecified(),
            _ => is_unspecified(&own.host) || own.host.is_loopback() == url.host.is_loopback(),
        };
        (self.bound(rule).iter())
            .any(|own| own.port == url.port && own.is_tls == url.is_tls && is_host(own))
    }

    /// The URLs that its own settings give this caller.
    pub(crate) fn targets(&self, rule: &CallerRule) -> Vec<Url> {
        match (rule.to, &self.members) {
            (To::Members, Some(members)) => {
                let others = members.iter().filter(|member| !member.is_own);
                others
                    .flat_map(|member| &member.peer_urls)
                    .filter_map(|url| Url::parse(url))
                    .collect()
            }
            _ => self.urls(self.urls_flag(rule)),
        }
    }

    pub(crate) fn urls_flag<'r>(&self, rule: &'r CallerRule) -> &'r str {
        match rule.to {
            To::Kubeconfig => program::SERVER,
            _ => &rule.urls,
        }
    }

    /// The flags of the certificate, key and bundle with which this caller dials.
    pub(crate) fn credentials(&self, rule: &'static CallerRule) -> [&'static str; 3] {
        if rule.to == To::Kubeconfig {
            return [
                program::CLIENT_CERTIFICATE,
                program::CLIENT_KEY,
                program::AUTHORITY,
            ];
        }
        let mut pairs = rule.certificate.iter().zip(&rule.key);
        let last = pairs.clone().next_back();
        let pair = pairs
            .find(|(certificate, _)| self.get(certificate).is_some())
            .or(last);
        let (certificate, key) = pair.map_or(("", ""), |(certificate, key)| (certificate, key));
        [certificate, key, &rule.trust]
    }

    /// The name that this caller holds its server to.
    pub(crate) fn server_name(&self, rule: &CallerRule, url: &Url) -> Host {
        let stated = self
            .value(program::SERVER_NAME)
            .filter(|_| rule.to == To::Kubeconfig);
        stated.and_then(parse_host).unwrap_or(url.host.clone())
    }

    /// The address of the `kubernetes` Service.
    pub(crate) fn service_address(&self, rule: &ListenerRule) -> Option<IpAddr> {
        let range: ipnet::IpNet = self.list(&rule.service_range).next()?.parse().ok()?;
        range.hosts().find(|address| *address != range.network())
    }
}

fn is_unspecified(host: &Host) -> bool {
    host.ip().is_some_and(|address| address.is_unspecified())
}

/// A host to listen on may be the unspecified address, which is none to dial.
fn parse_host(text: &str) -> Option<Host> {
    let address = text.trim_matches(['[', ']']).parse().ok();
    address.map(Host::Ip).or_else(|| Host::parse(text).ok())
}

fn parse_url(text: &str) -> Option<Url> {
    let unspecified = ["//0.0.0.0:", "//[::]:"]
        .into_iter()
        .find(|host| text.contains(host));
    match unspecified {
        Some(host) => Some(
            Url::parse(&text.replace(host, "//localhost:"))?
                .on(Host::Ip(Ipv4Addr::UNSPECIFIED.into())),
        ),
        None => Url::parse(text),
    }
}

/// Among more servers, a call to every listener is judged on the caller's own node alone.
const MOST_IN_A_MESH: usize = 500;

//! Where one server listens and calls, and with which files, by its own settings.

use std::net::{IpAddr, Ipv4Addr};

use super::program::{self, CallerRule, ListenerRule, To};
use super::{Node, Server, Service};
use crate::base::name::Host;
use crate::base::url::Url;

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

pub(super) fn is_unspecified(host: &Host) -> bool {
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

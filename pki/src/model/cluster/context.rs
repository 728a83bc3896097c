//! What a profile's templates may know about the cluster and a node.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use minijinja::{Value, context};

use super::{Description, Node};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::model::profile::{Role, SanSource};

impl Description {
    /// The values that are the same for every node.
    pub(crate) fn context(&self) -> Value {
        let services = (0..self.ports.len()).map(|service| {
            let name = self.profile.services[service].name.as_str();
            (name, self.service_context(service))
        });
        let ranges = &self.kubernetes.service_cidrs;
        let service_addresses = ranges
            .iter()
            .filter_map(|range| range.hosts().find(|address| *address != range.network()));
        context! {
            cluster => context! {
                name => self.name.as_str(),
                domain => self.domain.as_ref().map(|domain| domain.as_str()),
                install_dir => self.install_dir().trim_end_matches('/'),
            },
            services => services.collect::<BTreeMap<_, _>>(),
            kubernetes => context! {
                service_addresses => strings(service_addresses),
                dns_domain => self.kubernetes.dns_domain,
                external_ca => self.kubernetes.external_ca,
                kubelet_certs => self.kubernetes.kubelet_certs,
            },
        }
    }

    fn service_context(&self, service: usize) -> Value {
        let port = self.ports[service];
        let servers = (self.nodes.iter()).filter(|node| self.has_role_for(node, service));
        // A bootstrap node goes away, and a list that names it goes stale.
        let lasting = servers.clone().filter(|node| node.role != Role::Bootstrap);
        let url = |node: &Node| node.advertised.https_url(port);
        let shared = self.shared.iter().find(|shared| shared.service == service);
        let shared_url = shared.and_then(|shared| {
            // A name first: it outlives a change of address.
            let host = shared.hosts().min_by_key(|host| host.ip().is_some())?;
            Some(host.https_url(shared.port.unwrap_or(port)))
        });
        context! {
            port,
            url => lasting.clone().chain(servers).next().map(url),
            urls => strings(lasting.map(url)),
            shared_url,
        }
    }

    /// The value of `node` in a template.
    pub(crate) fn node_context(&self, node: &Node) -> Value {
        let first = self
            .nodes
            .iter()
            .find(|node| node.role == Role::ControlPlane);
        let services = (0..self.ports.len()).filter(|service| self.has_role_for(node, *service));
        let services = services.map(|service| {
            let port = self.ports[service];
            let listen = self.listen_addresses(node, service);
            let urls = listen
                .iter()
                .map(|address| Host::Ip(*address).https_url(port));
            let values = context! {
                url => node.advertised.https_url(port),
                listen => strings(&listen),
                listen_urls => strings(urls),
            };
            (self.profile.services[service].name.as_str(), values)
        });
        context! {
            name => node.name.as_str(),
            role => node.role.name(),
            runs_etcd => self.runs_etcd(node),
            first => first.is_none_or(|first| first.name == node.name),
            addresses => strings(&node.addresses),
            names => strings(&node.names),
            advertised => node.advertised.to_string(),
            services => services.collect::<BTreeMap<_, _>>(),
        }
    }

    fn has_role_for(&self, node: &Node, service: usize) -> bool {
        let service = &self.profile.services[service];
        let is_elsewhere =
            self.kubernetes.external_etcd && service.protocol.is_etcd() && !self.runs_etcd(node);
        let rule = &self.profile.certificates[service.certificate];
        rule.scope.roles.contains(&node.role) && !is_elsewhere
    }

    /// Where `node` should bind `service`.
    pub(crate) fn listen_addresses(&self, node: &Node, service: usize) -> Vec<IpAddr> {
        let mut addresses = node.addresses.clone();
        if node.is_on_loopback() {
            // Such nodes share one host, so none can have 127.0.0.1 or a wildcard to itself.
            return addresses;
        }
        let may_hold_vip = (self
            .shared
            .iter()
            .filter(|shared| shared.service == service))
        .flat_map(|shared| &shared.addresses)
        .any(|address| self.network_of(*address).is_some());
        if may_hold_vip || self.networks.iter().any(|network| network.covers_subnet) {
            // Go binds both families for this one.
            return vec![Ipv4Addr::UNSPECIFIED.into()];
        }
        let rule = &self.profile.certificates[self.profile.services[service].certificate];
        if rule.sans.contains(&SanSource::Loopback) {
            addresses.push(Ipv4Addr::LOCALHOST.into());
        }
        addresses
    }

    /// Each rule's `service-sans`. One template may give several, apart by white space.
    pub(super) fn render_service_sans(&self) -> Result<Vec<Vec<Host>>, Error> {
        let (templates, context) = (&self.profile.templates, self.context());
        let mut rendered = Vec::new();
        for rule in &self.profile.certificates {
            let mut hosts = Vec::new();
            for template in &rule.service_sans {
                for word in templates.render(template, &context)?.split_whitespace() {
                    let host = Host::parse(word);
                    hosts.push(host.map_err(|e| templates.blame(template, e.cause, &e.help))?);
                }
            }
            rendered.push(hosts);
        }
        Ok(rendered)
    }
}

fn strings(items: impl IntoIterator<Item = impl ToString>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect()
}

//! Who calls whom. Links are listed on demand, since their number is a product.

use std::net::IpAddr;

use super::{Blueprint, Folder, Slot};
use crate::cluster::{Description, Network};
use crate::error::Error;
use crate::name::Host;
use crate::profile::Targets;
use crate::report::{Basis, Link, Verdict};

/// A full mesh of about 500 members on two networks; etcd's own advice is at most seven.
const MAX_LINKS: usize = 2_000_000;

/// One service: where it is served, and who calls it.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) service: usize,
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) callers: Vec<Caller>,
}

impl Route {
    /// How this node serves it, if it does.
    #[cfg(feature = "net")]
    pub(crate) fn server(&self, node: usize) -> Option<Server> {
        let own = self
            .endpoints
            .iter()
            .find(|endpoint| endpoint.node == Some(node))?;
        own.servers.first().copied()
    }
}

/// One host and port that clients dial.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    /// The node's or the shared address's name.
    pub(crate) to: String,
    pub(crate) host: Host,
    pub(crate) port: u16,
    /// None for a shared address.
    pub(crate) node: Option<usize>,
    /// What may answer: one node, or each one behind a shared address.
    pub(crate) servers: Vec<Server>,
    /// Whether generated settings point at it.
    pub(crate) advertised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Server {
    pub(crate) leaf: Slot,
    /// What it checks clients against.
    pub(crate) trust: Slot,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) leaf: Slot,
    /// What it checks servers against. A kubeconfig carries its own copy.
    pub(crate) trust: Slot,
    pub(crate) to: Targets,
}

pub(crate) struct PlannedLink<'b> {
    pub(crate) service: usize,
    pub(crate) caller: Caller,
    pub(crate) endpoint: &'b Endpoint,
    /// The caller's addresses that the kernel may pick.
    pub(crate) sources: Vec<IpAddr>,
}

pub(super) fn routes(cluster: &Description, folders: &[Folder]) -> Result<Vec<Route>, Error> {
    let routes: Vec<Route> = (0..cluster.ports.len())
        .map(|service| Route {
            service,
            endpoints: endpoints(cluster, folders, service),
            callers: callers(cluster, folders, service),
        })
        .collect();
    let links = routes.iter().map(|r| r.endpoints.len() * r.callers.len());
    if links.sum::<usize>() > MAX_LINKS {
        return Err(Error::Limit {
            what: "the number of links, each caller to each address and name".into(),
            limit: "2,000,000 links",
        });
    }
    Ok(routes)
}

/// Each node that holds this certificate and this bundle.
fn holders(
    cluster: &Description,
    folders: &[Folder],
    certificate: usize,
    bundle: usize,
) -> Vec<(Slot, Slot)> {
    let profile = &cluster.profile;
    (folders[..cluster.nodes.len()].iter().enumerate())
        .filter_map(|(folder, contents)| {
            let leaf = contents.leaf_named(&profile.certificates[certificate].name)?;
            let trust = contents.bundle_named(&profile.bundles[bundle].name)?;
            Some((
                Slot {
                    folder,
                    index: leaf,
                },
                Slot {
                    folder,
                    index: trust,
                },
            ))
        })
        .collect()
}

fn endpoints(cluster: &Description, folders: &[Folder], service: usize) -> Vec<Endpoint> {
    let (rule, port) = (&cluster.profile.services[service], cluster.ports[service]);
    let servers: Vec<Server> = (holders(cluster, folders, rule.certificate, rule.trust)
        .into_iter())
    .map(|(leaf, trust)| Server { leaf, trust })
    .collect();
    let mut endpoints = Vec::new();
    for server in &servers {
        let node = &cluster.nodes[server.leaf.folder];
        let sans = &folders[server.leaf.folder].leaves[server.leaf.index].sans;
        // A profile that certifies no names does not mean them to be dialled.
        let is_meant =
            |host: &Host| *host == node.advertised || sans.iter().any(|s| s.host == *host);
        endpoints.extend(node.hosts().filter(is_meant).map(|host| Endpoint {
            to: node.name.to_string(),
            advertised: host == node.advertised,
            host,
            port,
            node: Some(server.leaf.folder),
            servers: vec![*server],
        }));
    }
    let shared = cluster.shared.iter();
    for shared in shared.filter(|shared| shared.service == service && !servers.is_empty()) {
        endpoints.extend(shared.hosts().map(|host| Endpoint {
            to: shared.name.to_string(),
            advertised: true,
            host,
            port: shared.port.unwrap_or(port),
            node: None,
            servers: servers.clone(),
        }));
    }
    endpoints
}

fn callers(cluster: &Description, folders: &[Folder], service: usize) -> Vec<Caller> {
    let rules = cluster
        .profile
        .links
        .iter()
        .filter(|r| r.service == service);
    let nodes = rules.flat_map(|rule| {
        let holders = holders(cluster, folders, rule.certificate, rule.trust).into_iter();
        holders.map(|(leaf, trust)| Caller {
            leaf,
            trust,
            to: rule.to,
        })
    });
    let clients = (cluster.clients.iter().filter(|client| !client.retired))
        .zip(cluster.nodes.len()..)
        .filter(|(client, _)| client.service == service)
        .map(|(_, folder)| Caller {
            leaf: Slot { folder, index: 0 },
            trust: Slot { folder, index: 0 },
            to: Targets::All,
        });
    nodes.chain(clients).collect()
}

impl<'a> Blueprint<'a> {
    pub(crate) fn links(&self) -> impl Iterator<Item = PlannedLink<'_>> {
        self.routes.iter().flat_map(move |route| {
            route.callers.iter().flat_map(move |caller| {
                let endpoints = route.endpoints.iter();
                endpoints.filter_map(move |endpoint| self.link(route.service, *caller, endpoint))
            })
        })
    }

    /// None if this caller is not meant to, or has no way to, call this endpoint.
    pub(crate) fn link<'b>(
        &self,
        service: usize,
        caller: Caller,
        endpoint: &'b Endpoint,
    ) -> Option<PlannedLink<'b>> {
        let is_own = endpoint.node == Some(caller.leaf.folder);
        let is_meant = match caller.to {
            Targets::All => true,
            Targets::Others => !is_own,
            Targets::Itself => is_own,
        };
        let sources = match self.folders[caller.leaf.folder].node {
            _ if !is_meant => return None,
            Some(node) => self.sources(&node.addresses, endpoint)?,
            None => Vec::new(),
        };
        Some(PlannedLink {
            service,
            caller,
            endpoint,
            sources,
        })
    }

    /// The kernel picks a source by destination, whatever the caller advertises.
    fn sources(&self, own: &[IpAddr], endpoint: &Endpoint) -> Option<Vec<IpAddr>> {
        let Host::Ip(target) = endpoint.host else {
            return Some(if endpoint.advertised {
                own.to_vec()
            } else {
                Vec::new()
            });
        };
        let network = self.cluster.network_of(target).map(|network| network.cidr);
        let only = |keep: &dyn Fn(&IpAddr) -> bool| own.iter().copied().filter(keep).collect();
        let neighbours: Vec<_> = only(&|own| network.is_some_and(|cidr| cidr.contains(own)));
        match neighbours.is_empty() {
            false => Some(neighbours),
            // Routed, from an address that only the host can tell.
            true if endpoint.advertised => Some(only(&|own| own.is_ipv4() == target.is_ipv4())),
            true => None,
        }
    }

    pub(crate) fn network_of(&self, endpoint: &Endpoint) -> Option<&'a Network> {
        self.cluster.network_of(endpoint.host.ip()?)
    }

    /// The report's entry for a call to `endpoint`, as yet predicted and unjudged.
    pub(crate) fn entry(&self, from: &str, service: usize, endpoint: &Endpoint) -> Link {
        Link {
            from: from.to_owned(),
            source: None,
            to: endpoint.to.clone(),
            service: self.cluster.profile.services[service].name.clone(),
            network: self.network_of(endpoint).map(|n| n.name.to_string()),
            host: endpoint.host.to_string(),
            address: None,
            port: endpoint.port,
            basis: Basis::Predicted,
            verdict: Verdict::Unknown,
            tls: None,
            findings: Vec::new(),
        }
    }
}

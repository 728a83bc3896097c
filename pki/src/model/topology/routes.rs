//! Who calls whom. Links are listed on demand, since their number is a product.

use std::net::IpAddr;
use std::ops::Deref;

use super::Slot;
use crate::base::name::Host;
use crate::model::cluster::Description;
use crate::model::profile::{Protocol, Targets};

/// Each service's route, in the profile's order if there is one.
#[derive(Debug, Default)]
pub(crate) struct Routes<'a> {
    pub(crate) cluster: Option<&'a Description>,
    /// By [`Slot::folder`].
    pub(crate) parties: Vec<Party<'a>>,
    pub(crate) all: Vec<Route<'a>>,
}

/// A node or a client.
#[derive(Debug)]
pub(crate) struct Party<'a> {
    pub(crate) name: &'a str,
    /// None if it may call from anywhere.
    pub(crate) addresses: Option<&'a [IpAddr]>,
}

/// One service: where it is served, and who calls it.
#[derive(Debug)]
pub(crate) struct Route<'a> {
    /// Its place among the routes.
    pub(crate) service: usize,
    pub(crate) name: &'a str,
    pub(crate) protocol: Protocol,
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) callers: Vec<Caller>,
}

impl Route<'_> {
    /// How this node serves it, if it does.
    #[cfg(feature = "net")]
    pub(crate) fn server(&self, node: usize) -> Option<Listener> {
        let own = (self.endpoints.iter()).find(|endpoint| endpoint.node == Some(node))?;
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
    pub(crate) servers: Vec<Listener>,
    /// Whether generated settings point at it.
    pub(crate) advertised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Listener {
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
    pub(crate) terms: Terms,
}

/// Which side checks the other. Servers' own settings may leave either out.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) verifies_server: bool,
    pub(crate) verifies_caller: bool,
}

impl<'a> Deref for Routes<'a> {
    type Target = [Route<'a>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Routes<'_> {
    pub(crate) fn links(&self) -> impl Iterator<Item = PlannedLink<'_>> {
        self.iter().flat_map(move |route| {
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
        let sources = match self.parties[caller.leaf.folder].addresses {
            _ if !is_meant => return None,
            Some(own) => self.sources(own, endpoint)?,
            None => Vec::new(),
        };
        Some(PlannedLink {
            service,
            caller,
            endpoint,
            sources,
            terms: Terms {
                verifies_server: true,
                verifies_caller: true,
            },
        })
    }

    /// The kernel picks a source by destination, whatever the caller advertises.
    fn sources(&self, own: &[IpAddr], endpoint: &Endpoint) -> Option<Vec<IpAddr>> {
        let only = |keep: &dyn Fn(&IpAddr) -> bool| own.iter().copied().filter(keep).collect();
        let Host::Ip(target) = endpoint.host else {
            return Some(only(&|_| endpoint.advertised));
        };
        let network = self.cluster.and_then(|cluster| cluster.network_of(target));
        let neighbours: Vec<_> = only(&|own| network.is_some_and(|net| net.cidr.contains(own)));
        match neighbours.is_empty() {
            false => Some(neighbours),
            // Routed, from an address that only the host can tell.
            true if endpoint.advertised => Some(only(&|own| own.is_ipv4() == target.is_ipv4())),
            true => None,
        }
    }
}

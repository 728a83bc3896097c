//! The members that the cluster file asks for.

use crate::base::name::Host;
use crate::base::url::Url;
use crate::model::cluster::{Description, Node};
use crate::model::profile::Protocol;

/// The etcd of a cluster file.
#[derive(Clone, Copy)]
pub(crate) struct Roster<'a> {
    pub(crate) cluster: &'a Description,
    pub(crate) client_service: usize,
    pub(crate) peer_service: usize,
}

impl<'a> Roster<'a> {
    /// None if the profile has no etcd.
    pub(crate) fn of(cluster: &'a Description) -> Option<Self> {
        let services = &cluster.profile.services;
        let speaking = |protocol| services.iter().position(|s| s.protocol == protocol);
        Some(Self {
            cluster,
            client_service: speaking(Protocol::EtcdClient)?,
            peer_service: speaking(Protocol::EtcdPeer)?,
        })
    }

    pub(crate) fn members(self) -> impl Iterator<Item = &'a Node> + Clone {
        self.cluster.etcd_members()
    }

    /// The member that `host` leads to.
    pub(crate) fn holder(self, host: &Host) -> Option<&'a Node> {
        let owner = self.cluster.owner_of(host).map(|n| &self.cluster.nodes[n]);
        (owner.filter(|node| self.cluster.runs_etcd(node)))
            .or_else(|| self.members().find(|node| node.extra_sans.contains(host)))
    }

    /// The retired node that had `host`, unless an active one has it now.
    pub(crate) fn former_holder(self, host: &Host) -> Option<&'a Node> {
        let mut retired = self.cluster.retired.iter().rev();
        let former = retired.find(|node| node.hosts().any(|own| own == *host));
        former.filter(|_| self.holder(host).is_none())
    }

    /// Whether `host` leads to etcd without being any one member's: loopback, a shared address,
    /// or a name of the service.
    pub(crate) fn is_common(self, host: &Host) -> bool {
        let certificate = self.cluster.profile.services[self.client_service].certificate;
        let mut shared = (self.cluster.shared.iter()).filter(|s| s.service == self.client_service);
        (host.is_loopback() && self.former_holder(host).is_none() && self.holder(host).is_none())
            || shared.any(|shared| shared.hosts().any(|own| own == *host))
            || self.cluster.service_sans[certificate].contains(host)
    }

    /// Whether `host` may be the address of a member that the file gives none.
    pub(crate) fn may_be_unlisted(self, host: &Host) -> bool {
        let network = host.ip().and_then(|ip| self.cluster.network_of(ip));
        network.is_some_and(|network| network.covers_subnet)
            && self.members().any(|node| node.addresses.is_empty())
            && self.former_holder(host).is_none()
    }

    pub(crate) fn peer_url(self, node: &Node) -> Url {
        Url::https(
            node.advertised.clone(),
            self.cluster.ports[self.peer_service],
        )
    }

    pub(crate) fn client_url(self, node: &Node) -> Url {
        Url::https(
            node.advertised.clone(),
            self.cluster.ports[self.client_service],
        )
    }
}

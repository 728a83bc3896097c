//! The listeners and callers among the layouts that were found.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::survey::{Leaf, Survey};
use super::{Usage, coverage};
use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::model::files::{Item, paths};
use crate::model::profile::{Protocol, Targets};
use crate::model::topology::{Caller, Endpoint, Listener, Party, Route, Routes, Slot};
use crate::x509::verify::covers;

/// Past this many links of one service, each node's calls to itself stand for the rest. The nodes'
/// CAs are still held against each other.
const MAX_LINKS: usize = 10_000;

/// The slots that the routes refer to.
#[derive(Default)]
pub(super) struct Slots<'a> {
    /// By the leaf's place in the survey.
    pub(super) leaves: HashMap<usize, Slot>,
    pub(super) bundles: HashMap<&'a str, Slot>,
}

pub(super) fn of<'a>(survey: &'a Survey) -> (Routes<'a>, Slots<'a>) {
    let mut builder = Builder {
        survey,
        slots: Slots::default(),
        parties: IndexSet::new(),
        nodes: (survey.leaves.iter().filter(|leaf| leaf.site.is_some()))
            .filter_map(|leaf| Some((place_of(survey, leaf), leaf.node?)))
            .collect(),
    };
    let mut services = Groups::default();
    for (index, leaf) in survey.leaves.iter().enumerate() {
        let Some(site) = leaf.site.map(|site| &survey.sites[site]) else {
            continue;
        };
        // A backup, or a revision that a node has kept, is no node of anyone's cluster.
        let cluster = (
            site.layout.family(),
            (!site.is_node()).then(|| place_of(survey, leaf).0),
        );
        let served = leaf.rule.and_then(|rule| rule.service.as_deref());
        for (service, is_listener) in [(served, true), (leaf.calls(), false)] {
            service.inspect(|service| services.add((cluster, *service), (index, is_listener)));
        }
    }
    let routes = (services.into_iter().enumerate())
        .map(|(service, ((_, name), ends))| builder.route(service, name, &ends));
    let all = routes.collect();
    let parties = builder.parties.iter().map(|place| {
        let node = (survey.cluster.zip(builder.nodes.get(place))).map(|(c, node)| &c.nodes[*node]);
        Party {
            name: node.map_or_else(|| name_of(*place), |node| node.name.as_str()),
            addresses: node.map(|node| &node.addresses[..]),
        }
    });
    let routes = Routes {
        cluster: survey.cluster,
        parties: parties.collect(),
        all,
    };
    (routes, builder.slots)
}

/// A node's outermost folder, and its name where one folder has several nodes' files.
type Place<'a> = (&'a str, &'a str);

fn place_of<'a>(survey: &'a Survey, leaf: &'a Leaf) -> Place<'a> {
    let folder = leaf.site.map_or("", |site| survey.outermost(site));
    (folder, leaf.variable)
}

fn name_of(place: Place<'_>) -> &str {
    match place {
        ("", "") => ".",
        (folder, "") => paths::file_of(folder),
        (_, name) => name,
    }
}

struct Builder<'a> {
    survey: &'a Survey<'a>,
    slots: Slots<'a>,
    parties: IndexSet<Place<'a>>,
    /// Which node of the cluster file is there.
    nodes: HashMap<Place<'a>, usize>,
}

impl<'a> Builder<'a> {
    fn route(&mut self, service: usize, name: &'a str, ends: &[(usize, bool)]) -> Route<'a> {
        let (protocol, port) = match name {
            "etcd-peer" => (Protocol::EtcdPeer, 2380),
            "etcd-client" => (Protocol::EtcdClient, 2379),
            "etcd-metrics" => (Protocol::Https, 9979),
            "kubelet" => (Protocol::Kubernetes, 10250),
            _ => (Protocol::Kubernetes, 6443),
        };
        let cluster = self.survey.cluster;
        let port = cluster
            .and_then(|c| Some(c.ports[coverage::service_in(c, name)?]))
            .unwrap_or(port);
        let of_kind = |kind| {
            ends.iter()
                .filter(move |(_, is)| *is == kind)
                .map(|(leaf, _)| *leaf)
        };
        let endpoints: Vec<_> = of_kind(true)
            .flat_map(|leaf| self.endpoints(leaf, port))
            .collect();
        let to = match protocol {
            _ if endpoints.len() * of_kind(false).count() > MAX_LINKS => Targets::Itself,
            Protocol::EtcdPeer => Targets::Others,
            _ => Targets::All,
        };
        let callers = of_kind(false).map(|index| {
            let leaf = &self.survey.leaves[index];
            Caller {
                leaf: self.leaf(index),
                trust: self.bundle(leaf.servers_trust.or(leaf.trust)),
                to,
            }
        });
        Route {
            service,
            name,
            protocol,
            callers: callers.collect(),
            endpoints,
        }
    }

    /// With no cluster file to say what is dialled, the certificate's first name stands for all.
    fn endpoints(&mut self, index: usize, port: u16) -> Vec<Endpoint> {
        let (survey, leaf) = (self.survey, &self.survey.leaves[index]);
        let listener = Listener {
            leaf: self.leaf(index),
            trust: self.bundle(leaf.clients_trust.or(leaf.trust)),
        };
        let endpoint = |to: &str, host, advertised| Endpoint {
            to: to.to_owned(),
            host,
            port,
            node: Some(listener.leaf.folder),
            servers: vec![listener],
            advertised,
        };
        if let Some((cluster, index)) = survey.cluster.zip(leaf.node) {
            let node = &cluster.nodes[index];
            let wanted = coverage::expectation(cluster, index, leaf).wanted;
            let own = node
                .hosts()
                .filter(|host| wanted.iter().any(|w| w.host == *host));
            let is_advertised = |host: &Host| *host == node.advertised;
            return own
                .map(|host| endpoint(node.name.as_str(), host.clone(), is_advertised(&host)))
                .collect();
        }
        let first = leaf.certificate().and_then(|certificate| {
            let hosts = certificate.sans().filter_map(|san| Host::parse(&san).ok());
            let rank = |host: &Host| {
                host.ip()
                    .map_or(1, |address| 2 * u8::from(address.is_loopback()))
            };
            hosts
                .filter(|host| covers(certificate, host))
                .min_by_key(rank)
        });
        Vec::from_iter(first.map(|host| endpoint(name_of(place_of(survey, leaf)), host, true)))
    }

    fn leaf(&mut self, index: usize) -> Slot {
        let (folder, _) =
            (self.parties).insert_full(place_of(self.survey, &self.survey.leaves[index]));
        *self
            .slots
            .leaves
            .entry(index)
            .or_insert(Slot { folder, index })
    }

    /// One that is not at hand gets a slot that stays empty, and leaves its links unknown.
    fn bundle(&mut self, bundle: Option<&'a Item>) -> Slot {
        let (path, index) = (
            bundle.map_or("", |item| &item.path),
            self.slots.bundles.len(),
        );
        *self
            .slots
            .bundles
            .entry(path)
            .or_insert(Slot { folder: 0, index })
    }
}

impl Leaf<'_> {
    /// The service that it is presented to.
    fn calls(&self) -> Option<&'static str> {
        match self.rule {
            Some(rule) if rule.purpose == Usage::Peer => rule.service.as_deref(),
            Some(rule) => rule.calls.as_deref(),
            None => self.servers_trust.map(|_| "kube-apiserver"),
        }
    }
}

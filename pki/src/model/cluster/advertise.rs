//! Choosing the one address or name that each node gives the others, without guessing.

use std::net::IpAddr;

use super::read::NodeEntry;
use super::{Network, network_of};
use crate::base::document::{Field, Mistakes};
use crate::base::name::Host;
use crate::base::text;
use crate::model::profile::Role;

/// One host for each node, or fewer with a mistake recorded.
pub(super) fn choose(
    setting: Option<Field>,
    networks: &[Network],
    nodes: &[NodeEntry],
    mistakes: &Mistakes,
) -> Vec<Host> {
    let default = match setting {
        Some(field) => match field.position("network", networks.iter().map(|n| n.name.as_str())) {
            Some(index) => Some(&networks[index]),
            None => return Vec::new(),
        },
        None => shared_network(networks, nodes.iter()),
    };
    // An external etcd may have a network to itself.
    let [of_kubernetes, of_etcd] = [false, true].map(|is_etcd| {
        let side = (nodes.iter()).filter(|node| (node.role == Role::Etcd) == is_etcd);
        default.or_else(|| shared_network(networks, side))
    });
    let chooser = AddressChoice { networks, mistakes };
    (nodes.iter())
        .filter_map(|node| match node.advertise {
            Some(field) => chooser.stated(node, field),
            None if node.role == Role::Etcd => chooser.by_default(node, of_etcd),
            None => chooser.by_default(node, of_kubernetes),
        })
        .collect()
}

/// The first network that every member is on or, failing that, every member that has not chosen.
fn shared_network<'a, 'n>(
    networks: &'a [Network],
    nodes: impl Iterator<Item = &'n NodeEntry<'n>> + Clone,
) -> Option<&'a Network> {
    let members = nodes.filter(|n| n.role != Role::Worker && !n.addresses.is_empty());
    let holds = |network: &Network, node: &NodeEntry| !addresses_on(network, node).is_empty();
    let undecided = members.clone().filter(|node| node.advertise.is_none());
    (networks.iter())
        .find(|network| members.clone().all(|node| holds(network, node)))
        .or_else(|| (networks.iter()).find(|network| undecided.clone().all(|n| holds(network, n))))
}

fn addresses_on(network: &Network, node: &NodeEntry) -> Vec<IpAddr> {
    let addresses = node.addresses.iter().map(|address| address.value);
    addresses.filter(|a| network.cidr.contains(a)).collect()
}

struct AddressChoice<'a> {
    networks: &'a [Network],
    mistakes: &'a Mistakes,
}

impl AddressChoice<'_> {
    fn stated(&self, node: &NodeEntry, field: Field) -> Option<Host> {
        let word = field.text()?;
        let host = Host::parse(word).ok();
        let is_named = |network: &&Network| host == Some(Host::Name(network.name.clone()));
        if let Some(network) = self.networks.iter().find(is_named) {
            return self.on_network(node, network, field.line());
        }
        (host.filter(|host| node.hosts().any(|own| own.value == *host))).or_else(|| {
            let networks = (node.addresses.iter())
                .filter_map(|address| network_of(self.networks, address.value))
                .map(|network| network.name.to_string());
            let hosts = node.hosts().map(|host| host.value.to_string());
            let choices: Vec<String> = networks.chain(hosts).collect();
            field.refuse(
                format!(
                    "{word:?} is not a network, nor an address or name of {}",
                    node.name.value
                ),
                text::suggest(word, choices.iter().map(String::as_str)),
            )
        })
    }

    fn by_default(&self, node: &NodeEntry, network: Option<&Network>) -> Option<Host> {
        let (line, name) = (node.name.line, &node.name.value);
        let Some(first) = node.addresses.first() else {
            let is_covered =
                node.role != Role::Worker && self.networks.iter().any(|n| n.covers_subnet);
            if let Some(name) = node.names.last().filter(|_| is_covered) {
                return Some(Host::Name(name.value.clone()));
            }
            self.mistakes.add(
                line,
                format!("node {name} has no address"),
                "add `addresses`; if a member's is not known yet, set `cover = \"subnet\"` on its network",
            );
            return None;
        };
        if node.role == Role::Worker {
            // Nothing stores a worker's choice, so any address will do.
            let preferred = network.and_then(|n| addresses_on(n, node).first().copied());
            return Some(Host::Ip(preferred.unwrap_or(first.value)));
        }
        let Some(network) = network else {
            self.mistakes.add(
                line,
                format!(
                    "no network holds every member, so it is unclear what {name} should advertise"
                ),
                format!(
                    "set `advertise` on this node to what the others can reach, like \"{}\"",
                    first.value
                ),
            );
            return None;
        };
        self.on_network(node, network, line)
    }

    fn on_network(&self, node: &NodeEntry, network: &Network, line: usize) -> Option<Host> {
        let (name, network_name) = (&node.name.value, &network.name);
        let (cause, help) = match addresses_on(network, node).as_slice() {
            [address] => return Some(Host::Ip(*address)),
            [] => (
                format!(
                    "{name} should advertise network \"{network_name}\" but has no address on it"
                ),
                "add its address there, or set `advertise` on this node to another".to_owned(),
            ),
            several => (
                format!(
                    "{name} has several addresses on network \"{network_name}\", so it is unclear which to advertise"
                ),
                format!(
                    "set `advertise` on this node to one of {}",
                    text::list(several)
                ),
            ),
        };
        self.mistakes.add(line, cause, help);
        None
    }
}
